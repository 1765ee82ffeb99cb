//! Anchors and signatures, for rules that have little in common: sparse types and substrings.
//!
//! Where no one field tells such rules apart, each is filed under its anchor: the key of its rarest
//! condition. An event looks up every key that it has, and signatures weed out what it finds.

use std::num::NonZeroU32;

use tamis_wire::FieldId;
use tamis_wire::filter::boxes::Values;

use crate::heap::Heap;
use crate::piece::{Part, Piece};
use crate::probe::{GOLDEN, Hasher, Source, back, front, pair};
use crate::rule::{Rule, Test};
use crate::slab::Slab;

/// Counters for the runs of bytes that rules are anchored on, and for the members of sets.
const RUN_BITS: u8 = 18;
const MEMBER_BITS: u8 = 12;

/// Which of a rule's conditions is its anchor, and for a substring where its rarest run starts.
#[derive(Clone, Copy, Default)]
pub struct Anchor {
    part: u16,
    offset: u8,
}

/// How many rules are anchored on each run of bytes, by its hash. Most runs of an event's string are
/// nobody's, and this spares them the walk.
#[derive(Default)]
pub struct Runs(pub Slab<NonZeroU32>);

impl Runs {
    #[inline]
    pub fn uses(&self, hasher: &Hasher, run: u64) -> u32 {
        self.0.get(hasher.cell(run, 0, RUN_BITS) as u32).map_or(0, |uses| uses.get())
    }

    /// Counts a rule in with 1, or out with −1.
    pub fn count(&mut self, heap: &mut Heap, hasher: &Hasher, rule: &Rule, change: i32) {
        let anchor = rule.head().anchor;
        let Some(text) = rule.items().get(usize::from(anchor.part)).and_then(substring) else { return };
        let run = front(anchor.run(text));
        let (id, uses) =
            (hasher.cell(run, 0, RUN_BITS) as u32, self.uses(hasher, run).saturating_add_signed(change));
        match NonZeroU32::new(uses) {
            None => _ = self.0.take(heap, id),
            uses => *self.0.open(heap, id) = uses,
        }
    }
}

/// How often a table's rules name things. What few filters name, few events are taken to have.
#[derive(Default)]
pub struct Rarity {
    fields: Vec<u32>,
    /// By hash: the first members of each set, in rules that have several.
    members: Vec<u32>,
}

impl Rarity {
    /// Grows by one each time that other rules' use of a set's members grows fourfold.
    pub fn crowding(&self, set: &Test) -> u32 {
        let uses = first_members(set).filter_map(|counter| self.members.get(counter)).min();
        uses.and_then(|uses| uses.checked_ilog(4)).unwrap_or(0)
    }

    /// The best anchor for a rule: a substring's run, or else an equality, or else a field that must
    /// be present.
    pub fn choose(&self, tests: &[Test], run_uses: impl Fn(u64) -> u32) -> Anchor {
        let uses = |field: &FieldId| self.fields.get(field.index()).copied().unwrap_or(0);
        let rank = |test: &Test| match test {
            _ if let Some(text) = substring(test) => (0, u32::MAX - text.len().min(8) as u32),
            // An event lists its fields, and not its derived keys.
            _ if test.field().and_then(FieldId::as_derived).is_some() => (3, 0),
            Test::Span { field, span } => (if span.is_point() { 1 } else { 2 }, uses(field)),
            Test::Spans { field, absent: false, split, spans } => {
                (if *split && spans.first().is_some_and(|span| span.is_point()) { 1 } else { 2 }, uses(field))
            }
            Test::Strings { field, absent: false, split, condition } => {
                (if *split && matches!(condition.values, Values::Texts(_)) { 1 } else { 2 }, uses(field))
            }
            _ => (3, 0),
        };
        let Some((part, test)) = (0..).zip(tests).min_by_key(|(_, test)| rank(test)) else {
            return Anchor::default();
        };
        let rarest_run = |text: &[u8]| {
            let runs = (0..=u8::MAX).zip(text.windows(gram_len(text)));
            runs.min_by_key(|(_, run)| run_uses(front(run))).map(|(offset, _)| offset)
        };
        Anchor { part, offset: substring(test).and_then(rarest_run).unwrap_or(0) }
    }

    /// Counts a rule in with 1, or out with −1.
    pub fn count(&mut self, rule: &Rule, change: i32) {
        let bump = |counts: &mut Vec<u32>, at: usize, len: usize| {
            counts.resize(counts.len().max(len), 0);
            counts[at] = counts[at].saturating_add_signed(change);
        };
        for field in rule.items().iter().filter_map(Test::field) {
            bump(&mut self.fields, field.index(), field.index() + 1);
        }
        if rule.items().iter().filter(|test| test.is_set()).count() > 1 {
            for counter in rule.items().iter().flat_map(first_members) {
                bump(&mut self.members, counter, 1 << MEMBER_BITS);
            }
        }
    }
}

impl Anchor {
    fn run(self, text: &[u8]) -> &[u8] {
        &text[self.offset.into()..][..gram_len(text)]
    }
}

fn substring(test: &Test) -> Option<&[u8]> {
    let Test::Strings { condition, .. } = test else { return None };
    let Values::Substring(text) = &condition.values else { return None };
    (!text.is_empty()).then_some(text)
}

/// Each length in use costs an event one pass over its string, so there are few.
fn gram_len(text: &[u8]) -> usize {
    match text.len() {
        8.. => 8,
        4.. => 4,
        len => len,
    }
}

/// The counters of a set's first few members.
fn first_members(test: &Test) -> impl Iterator<Item = usize> {
    let (spans, texts) = match test {
        Test::Spans { spans, .. } => (&spans[..], &[][..]),
        Test::Strings { condition, .. } if let Values::Texts(texts) = &condition.values => {
            (&[][..], &texts[..])
        }
        _ => Default::default(),
    };
    let keys = spans.iter().map(|span| span.low).chain(texts.iter().map(|text| front(text) ^ back(text)));
    let field = test.field().unwrap_or(FieldId(0));
    keys.take(4).map(move |key| (pair(field, key).wrapping_mul(GOLDEN) >> (64 - MEMBER_BITS)) as usize)
}

impl Piece<'_> {
    /// A key that every event which it matches has among those of one source.
    pub fn anchor(self) -> Option<(Source, u64)> {
        let anchor = self.rule.head().anchor;
        let (field, part) = self.nth_part(anchor.part.into())?;
        if let (Part::Pattern(_), Some(text)) =
            (part, substring(&self.rule.items()[usize::from(anchor.part)]))
        {
            let run = anchor.run(text);
            return Some((Source::Grams { field: field.0.to_le_bytes(), len: run.len() as u8 }, front(run)));
        }
        match part.point(self.hasher) {
            _ if field.as_derived().is_some() => None,
            Some(key) => Some((Source::Values, pair(field, key))),
            None => part.needs_presence().then_some((Source::Fields, field.0.into())),
        }
    }

    pub fn signature(self) -> Signature {
        let mut signature = Signature::default();
        for (field, part) in
            self.parts().filter(|(field, part)| part.needs_presence() && field.as_derived().is_none())
        {
            signature.add(field, part.point(self.hasher));
        }
        signature
    }
}

/// Two small Bloom filters: of the fields that an event has or a piece needs, and of their values. A
/// piece can match only an event that has all of its bits.
#[derive(Clone, Copy, Default)]
pub struct Signature {
    pub fields: u64,
    pub values: u64,
}

impl Signature {
    #[inline]
    pub fn add(&mut self, field: FieldId, key: Option<u64>) {
        self.fields |= 1 << (field.0 % 64);
        self.values |= key.map_or(0, |key| 1 << (pair(field, key).wrapping_mul(GOLDEN) >> 58));
    }
}
