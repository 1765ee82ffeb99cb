//! Rules: the index's own compact copy of each box, which settles what a leaf cannot.

use std::cmp::Reverse;
use std::ptr;
use std::sync::Arc;

use tamis_wire::filter::boxes::{Condition, Text, Values};
use tamis_wire::filter::{Filter, Term};
use tamis_wire::{Event, FieldId, FieldType, key};

use crate::InterfaceId;
use crate::anchor::Anchor;
use crate::derived::DerivedKeys;
use crate::heap::Block;
use crate::probe::{Span, word};
use crate::simd::{prefetch, prefetch_all};
use crate::slab::Slab;
use crate::snapshot::Table;

/// The work of fetching a rule and comparing its keys. A unit of work is one word of a residual.
const RULE_WORK: usize = 4;
/// A test may read through a string, so its work counts once more for each so many bytes of the event.
const WORK_BYTES: usize = 1024;

/// The size of event for which a residual's work is quoted.
const SMALL_EVENT_BYTES: usize = 64;

/// The work that a residual is charged for each small event in its box.
pub fn residual_work(residual: &Filter) -> usize {
    RULE_WORK + residual.weight() + residual.pattern_states() * SMALL_EVENT_BYTES
}

/// The work of evaluating so many words on an event.
#[inline]
pub fn work_of(words: usize, event: &Event<'_>) -> usize {
    words * (1 + event.as_bytes().len() / WORK_BYTES)
}

/// One thing that a rule asks. If `split` is set, each piece of the rule stands for one member of
/// the set, or for the absent value.
#[derive(Clone)]
pub enum Test {
    /// The field's key is in a span.
    Span { field: FieldId, span: Span },
    /// The field's key is in one of several ascending spans, or perhaps absent.
    Spans { field: FieldId, absent: bool, split: bool, spans: Arc<[Span]> },
    /// Strings that keys cannot stand for.
    Strings { field: FieldId, absent: bool, split: bool, condition: Arc<Condition> },
    /// What a box cannot say.
    Residual(Arc<Filter>),
}

impl Test {
    /// The tests of one term, with as many sets split as its size pays for. Those that `crowding`
    /// rates lowest come first, and then the longest.
    pub fn compile(table: &Table, term: Term, crowding: impl Fn(&Self) -> u32) -> Vec<Self> {
        let test =
            |condition: Condition| Self::of(table.derived.kind(table.schema(), condition.field), condition);
        let residual = term.residual.map(Self::Residual);
        let mut tests: Vec<_> = term.bounds.conditions.into_iter().map(test).chain(residual).collect();
        // The pieces multiply, so they are held to twice the members' sum.
        let most = (2 * tests.iter().map(Self::members).sum::<usize>()).max(8);
        let mut sets: Vec<_> = tests.iter_mut().filter(|test| test.is_set()).collect();
        sets.sort_by_key(|test| (crowding(test), Reverse(test.members())));
        let mut pieces = 1;
        for test in sets {
            let product = pieces * test.members();
            if let Self::Spans { split, .. } | Self::Strings { split, .. } = test
                && product <= most
            {
                (*split, pieces) = (true, product);
            }
        }
        tests
    }

    fn of(kind: FieldType, condition: Condition) -> Self {
        let Condition { field, absent, .. } = condition;
        let spans = match &condition.values {
            Values::Texts(texts)
                if !absent
                    && let [text] = &**texts
                    && let Some(key) = word(text) =>
            {
                return Self::Span { field, span: Span::point(key) };
            }
            &Values::Range { low, high } if !absent => {
                return Self::Span { field, span: open(kind, low, high) };
            }
            Values::Nothing => Some(vec![]),
            Values::Any => Some(vec![Span::ALL]),
            &Values::Range { low, high } => Some(vec![open(kind, low, high)]),
            Values::Keys(keys) => Some(keys.iter().copied().map(Span::point).collect()),
            Values::RangeExcept { low, high, except } => Some(gaps(open(kind, *low, *high), except)),
            Values::Texts(texts) => words(texts).map(|words| words.into_iter().map(Span::point).collect()),
            Values::TextsExcept(texts) => words(texts).map(|words| gaps(Span::ALL, &words)),
            Values::TextRange { .. } | Values::Suffix(_) | Values::Substring(_) => None,
        };
        match spans.as_deref() {
            Some(&[span]) if !absent => Self::Span { field, span },
            Some(spans) => Self::Spans { field, absent, split: false, spans: spans.into() },
            None => Self::Strings { field, absent, split: false, condition: Arc::new(condition) },
        }
    }

    #[inline]
    pub fn field(&self) -> Option<FieldId> {
        match *self {
            Self::Span { field, .. } | Self::Spans { field, .. } | Self::Strings { field, .. } => Some(field),
            Self::Residual(_) => None,
        }
    }

    /// How many pieces it would split into.
    #[inline]
    pub fn members(&self) -> usize {
        match self {
            Self::Spans { absent, spans, .. } => spans.len() + usize::from(*absent),
            Self::Strings { absent, condition, .. } => match &condition.values {
                Values::Texts(texts) => texts.len() + usize::from(*absent),
                _ => 1 + usize::from(*absent),
            },
            Self::Span { .. } | Self::Residual(_) => 1,
        }
    }

    #[inline]
    pub fn is_split(&self) -> bool {
        matches!(self, Self::Spans { split: true, .. } | Self::Strings { split: true, .. })
    }

    pub fn is_set(&self) -> bool {
        matches!(self, Self::Spans { .. } | Self::Strings { .. })
    }

    #[inline]
    fn passes(&self, derived: &DerivedKeys, event: &Event<'_>) -> bool {
        // Spans of strings tell words apart, and hold either all other strings or none.
        let of_text = |text: &[u8]| word(text).unwrap_or(u64::MAX);
        let key = |field| {
            let of_type = event.key(field).or_else(|| event.text(field).map(of_text));
            of_type.or_else(|| derived.get(field)?.read(event, of_text))
        };
        match self {
            Self::Span { field, span } => key(*field).is_some_and(|key| span.contains(key)),
            Self::Spans { field, absent, spans, .. } => key(*field).map_or(*absent, |key| {
                spans.get(spans.partition_point(|span| span.high < key)).is_some_and(|span| span.low <= key)
            }),
            Self::Strings { field, condition, .. } => match derived.get(*field) {
                Some(key) => key.passes(condition, event),
                None => condition.matches(event),
            },
            Self::Residual(filter) => filter.matches(event),
        }
    }

    /// The work of passing it, beyond [`RULE_WORK`].
    pub fn extra_work(&self) -> usize {
        match self {
            Self::Span { .. } | Self::Spans { .. } => 0,
            Self::Strings { .. } => RULE_WORK,
            Self::Residual(filter) => filter.weight(),
        }
    }

    /// What it holds outside its rule's block, as if it shared nothing. A residual is not counted.
    pub fn outer_bytes(&self) -> usize {
        let shared = |bytes| 2 * size_of::<usize>() + bytes;
        let text = |text: &Text| shared(text.len());
        match self {
            Self::Span { .. } | Self::Residual(_) => 0,
            Self::Spans { spans, .. } => shared(size_of_val(&**spans)),
            Self::Strings { condition, .. } => {
                let strings = match &condition.values {
                    Values::Texts(texts) | Values::TextsExcept(texts) => {
                        shared(size_of_val(&**texts)) + texts.iter().map(text).sum::<usize>()
                    }
                    Values::TextRange { low, high } => text(low) + high.as_ref().map_or(0, text),
                    Values::Suffix(part) | Values::Substring(part) => text(part),
                    _ => 0,
                };
                shared(size_of::<Condition>()) + strings
            }
        }
    }
}

/// A range, with the ends that bound no value of this type made open.
fn open(kind: FieldType, low: u64, high: u64) -> Span {
    let float = |value| key::of_float(value).unwrap_or_default();
    let (least, greatest) = match kind {
        FieldType::I32 => (key::of_signed(i32::MIN.into()), key::of_signed(i32::MAX.into())),
        FieldType::U32 => (0, u32::MAX.into()),
        FieldType::F64 => (float(f64::NEG_INFINITY), float(f64::INFINITY)),
        _ => (0, u64::MAX),
    };
    if low == high {
        return Span::point(low);
    }
    Span { low: if low <= least { 0 } else { low }, high: if high >= greatest { u64::MAX } else { high } }
}

/// What is left of a span without some ascending keys.
fn gaps(span: Span, except: &[u64]) -> Vec<Span> {
    let except = || except.iter().filter(|&&key| span.contains(key));
    let lows = [Some(span.low)].into_iter().chain(except().map(|key| key.checked_add(1)));
    let highs = except().map(|key| key.checked_sub(1)).chain([Some(span.high)]);
    let gap = |(low, high)| Some(Span { low: low?, high: high? }).filter(|gap| gap.low <= gap.high);
    lows.zip(highs).filter_map(gap).collect()
}

fn words(texts: &[Text]) -> Option<Vec<u64>> {
    let mut words = texts.iter().map(|text| word(text)).collect::<Option<Vec<_>>>()?;
    words.sort_unstable();
    Some(words)
}

/// What a rule holds beside its tests.
#[derive(Clone, Copy)]
pub struct RuleHead {
    pub interface: InterfaceId,
    /// The next rule of the same filter; the last one names itself.
    pub next: u32,
    pub anchor: Anchor,
    /// Whether it has so many pieces that it enters and leaves the tree in steps.
    pub gradual: bool,
    /// Set once it is removed, while its pieces are still being taken out of the tree.
    pub dead: bool,
    /// The sum of its tests' [extra work](Test::extra_work), as far as it fits.
    pub extra_work: u16,
}

/// One term of a filter, on one interface. It never changes.
pub type Rule = Block<RuleHead, Test>;

impl Rule {
    #[inline]
    pub fn matches(&self, table: &Table, event: &Event<'_>) -> bool {
        !self.head().dead && self.items().iter().all(|test| test.passes(&table.derived, event))
    }

    /// The work of asking it about an event.
    #[inline]
    pub fn work(&self, event: &Event<'_>) -> usize {
        let (words, pattern_states) = match self.items().last() {
            Some(Test::Residual(filter)) => (filter.weight(), filter.pattern_states()),
            _ => (0, 0),
        };
        let words = words.max(self.head().extra_work.into());
        RULE_WORK + work_of(words, event) + pattern_states * event.as_bytes().len()
    }

    pub fn pieces(&self) -> u32 {
        pieces(self.items())
    }

    #[inline]
    pub fn is_gradual(&self) -> bool {
        self.head().gradual
    }
}

impl Slab<Rule> {
    /// A rule is two dependent loads away. Each pass starts one of them for all ids.
    pub fn prefetch(&self, ids: impl Iterator<Item = u32> + Clone) {
        ids.clone().filter_map(|id| self.slot(id)).for_each(|slot| prefetch(ptr::from_ref(slot)));
        for rule in ids.filter_map(|id| self.get(id)) {
            prefetch_all(rule.address(), size_of::<Test>() * (1 + rule.items().len().min(8)));
        }
    }
}

pub fn pieces(tests: &[Test]) -> u32 {
    tests.iter().filter(|test| test.is_split()).map(|test| test.members() as u32).product()
}
