//! Anchors and signatures, for rules that have little in common: sparse types and substrings.
//!
//! Where no one field tells such rules apart, each is filed under its anchor: the key of its rarest
//! condition. An event looks up every key that it has, and signatures weed out what it finds.

use tamis_wire::FieldId;
use tamis_wire::filter::boxes::Values;

use crate::piece::{Part, Piece};
use crate::probe::{GOLDEN, Source, front, pair};
use crate::rule::{Rule, Test};

const GRAM_COUNTERS: usize = 1 << 12;

/// Which of a rule's conditions is its anchor, and for a substring where its rarest run starts.
#[derive(Clone, Copy, Default)]
pub struct Anchor {
    part: u16,
    offset: u8,
}

/// How often a table's rules use each field and run of bytes. What few filters name, few events are
/// taken to have.
#[derive(Default)]
pub struct Rarity {
    fields: Vec<u32>,
    /// By hash. A rule counts only for the run that it is anchored on.
    grams: Vec<u32>,
}

impl Rarity {
    /// The best anchor for a rule: a substring's run, or else an equality, or else a field that must
    /// be present.
    pub fn choose(&self, tests: &[Test]) -> Anchor {
        let uses = |field: &FieldId| self.fields.get(field.index()).copied().unwrap_or(0);
        let rank = |test: &Test| match test {
            _ if let Some(text) = substring(test) => (0, u32::MAX - text.len().min(8) as u32),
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
            runs.min_by_key(|(_, run)| self.grams.get(counter(run))).map(|(offset, _)| offset)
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
        let anchor = rule.head().anchor;
        if let Some(text) = rule.items().get(usize::from(anchor.part)).and_then(substring) {
            bump(&mut self.grams, counter(anchor.run(text)), GRAM_COUNTERS);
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

fn counter(run: &[u8]) -> usize {
    (front(run).swap_bytes().wrapping_mul(GOLDEN) >> (64 - GRAM_COUNTERS.ilog2())) as usize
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
            Some(key) => Some((Source::Values, pair(field, key))),
            None => part.needs_presence().then_some((Source::Fields, field.0.into())),
        }
    }

    pub fn signature(self) -> Signature {
        let mut signature = Signature::default();
        for (field, part) in self.parts().filter(|(_, part)| part.needs_presence()) {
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
