//! Pieces: what the tree holds. A piece is a rule with one member chosen from each of its sets, so
//! that to every node it is just a span of keys, however long its `IN` list was.

use tamis_wire::FieldId;
use tamis_wire::filter::boxes::{Condition, Values};

use crate::InterfaceId;
use crate::probe::{Hasher, Probe, Span, View, back, front, word};
use crate::rule::{Rule, Test, pieces};
use crate::slab::Slab;

/// A rule's id, and which members of its sets are meant, as the digits of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PieceId {
    pub rule: u32,
    pub member: u32,
}

impl PieceId {
    pub const MIN: Self = Self { rule: 0, member: 0 };
    pub const MAX: Self = Self { rule: u32::MAX, member: u32::MAX };
    /// The member that stands for a whole rule, while its pieces are being put in.
    pub const WHOLE: u32 = u32::MAX;
}

/// What a piece asks of one field.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Absent,
    Keys(Span),
    /// One string that has no word.
    Text(&'a [u8]),
    /// The present values of a range of strings, a suffix, a substring or a negation.
    Pattern(&'a Condition),
    /// A set that was not split. Its keys lie in `hull`, unless an absent value may pass.
    Set {
        hull: Option<Span>,
    },
}

/// The keys at one probe of the events that a piece matches.
#[derive(Clone, Copy)]
pub enum Extent {
    Absent,
    /// If `exact`, every key in the span also satisfies the piece's condition on that field.
    Keys {
        span: Span,
        exact: bool,
    },
}

/// All that is needed to turn ids into pieces.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    pub rules: &'a Slab<Rule>,
    pub hasher: &'a Hasher,
}

impl<'a> Pieces<'a> {
    #[inline]
    pub fn get(self, id: PieceId) -> Piece<'a> {
        Piece { id, rule: self.rules.get(id.rule).expect("a piece's rule is kept"), hasher: self.hasher }
    }

    /// Many at once, so that their cache misses overlap.
    pub fn get_all(self, ids: &[PieceId]) -> Vec<Piece<'a>> {
        self.rules.prefetch(ids.iter().map(|id| id.rule));
        ids.iter().map(|&id| self.get(id)).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub id: PieceId,
    pub rule: &'a Rule,
    pub hasher: &'a Hasher,
}

impl<'a> Piece<'a> {
    pub fn interface(self) -> InterfaceId {
        self.rule.head().interface
    }

    /// Another piece of the same rule.
    pub fn member(self, member: u32) -> Self {
        Self { id: PieceId { member, ..self.id }, ..self }
    }

    /// Whether its parts are all there is to it. If not, only its rule can tell a match.
    fn is_plain(self) -> bool {
        !matches!(self.rule.items().last(), Some(Test::Residual(_))) && !self.rule.is_gradual()
    }

    /// Its conditions, by ascending field.
    #[inline]
    pub fn parts(self) -> impl Iterator<Item = (FieldId, Part<'a>)> {
        (0..self.rule.items().len()).filter_map(move |nth| self.nth_part(nth))
    }

    #[inline(always)]
    pub fn nth_part(self, nth: usize) -> Option<(FieldId, Part<'a>)> {
        match self.rule.items().get(nth)? {
            &Test::Span { field, span } => Some((field, Part::Keys(span))),
            test => Part::of(test, self.digit(nth)),
        }
    }

    /// Which member of the `nth` test it stands for, if that is split.
    fn digit(self, nth: usize) -> Option<usize> {
        let tests = self.rule.items();
        let is_one_member = tests[nth].is_split() && self.id.member != PieceId::WHOLE;
        is_one_member.then(|| (self.id.member / pieces(&tests[..nth]) % tests[nth].members() as u32) as usize)
    }

    #[inline(always)]
    fn part(self, field: FieldId) -> Option<Part<'a>> {
        let nth = self.rule.items().iter().position(|test| test.field() == Some(field))?;
        Some(self.nth_part(nth)?.1)
    }

    /// None if the probe tells nothing about this piece.
    #[inline(always)]
    pub fn extent(self, probe: Probe) -> Option<Extent> {
        let inexact = |span| Some(Extent::Keys { span, exact: false });
        if probe.view() == View::Anchor {
            return inexact(Span::point(self.anchor()?.1));
        }
        match (probe.view(), self.part(probe.field())?) {
            (View::Value, Part::Absent) => Some(Extent::Absent),
            (View::Value, Part::Keys(span)) => Some(Extent::Keys { span, exact: true }),
            (View::Value, Part::Text(text)) => inexact(Span::point(self.hasher.text(text))),
            (View::Value, Part::Set { hull }) => inexact(hull?),
            (view, Part::Pattern(condition)) => window(&condition.values, view, probe.skip()),
            _ => None,
        }
    }

    /// The extent as inner nodes see it: to them an absent value is the key 0.
    #[inline]
    pub fn span(self, probe: Probe) -> Option<Span> {
        self.extent(probe).map(|extent| match extent {
            Extent::Absent => Span::point(0),
            Extent::Keys { span, .. } => span,
        })
    }

    /// Whether it matches every event that `other` matches. It may miss that, never invent it.
    pub fn covers(self, other: Self) -> bool {
        let covers = |(field, part): (_, Part<'_>)| other.part(field).is_some_and(|inner| part.covers(inner));
        self.parts().all(covers) && self.is_plain()
    }
}

impl<'a> Part<'a> {
    fn of(test: &'a Test, member: Option<usize>) -> Option<(FieldId, Self)> {
        Some(match (test, member) {
            (&Test::Span { field, span }, _) => (field, Self::Keys(span)),
            (Test::Spans { field, spans, .. }, Some(nth)) => {
                (*field, spans.get(nth).map_or(Self::Absent, |&span| Self::Keys(span)))
            }
            (Test::Spans { field, absent, spans, .. }, None) => {
                let ends = spans.first().zip(spans.last()).filter(|_| !absent);
                (*field, Self::Set { hull: ends.map(|(first, &last)| first.hull(last)) })
            }
            (Test::Strings { field, condition, .. }, Some(nth)) => {
                let one =
                    |text: &'a [u8]| word(text).map_or(Self::Text(text), |key| Self::Keys(Span::point(key)));
                let part = match &condition.values {
                    Values::Texts(texts) => texts.get(nth).map(|text| one(text)),
                    _ => (nth == 0).then_some(Self::Pattern(condition)),
                };
                (*field, part.unwrap_or(Self::Absent))
            }
            (Test::Strings { field, absent, .. }, None) => {
                (*field, Self::Set { hull: (!absent).then_some(Span::ALL) })
            }
            (Test::Residual(_), _) => return None,
        })
    }

    /// The one key that passes, if there is just one.
    pub fn point(self, hasher: &Hasher) -> Option<u64> {
        match self {
            Self::Keys(span) if span.is_point() => Some(span.low),
            Self::Text(text) => Some(hasher.text(text)),
            _ => None,
        }
    }

    pub fn needs_presence(self) -> bool {
        !matches!(self, Self::Absent | Self::Set { hull: None })
    }

    /// The view that bounds it, if any does, and the bytes that its strings all start or end with.
    #[inline]
    pub fn view(self) -> Option<(View, &'a [u8])> {
        match self {
            Self::Pattern(condition) => match &condition.values {
                Values::TextRange { low, high } => Some((View::Front, &low[..stem(low, high.as_deref())])),
                Values::Suffix(suffix) => Some((View::Back, suffix)),
                _ => None,
            },
            Self::Set { hull: None } => None,
            _ => Some((View::Value, &[])),
        }
    }

    fn covers(self, inner: Self) -> bool {
        match (self, inner) {
            (Self::Keys(Span::ALL), _) => inner.needs_presence(),
            (Self::Keys(outer), Self::Keys(inner) | Self::Set { hull: Some(inner) }) => outer.covers(inner),
            (Self::Absent, Self::Absent) => true,
            (Self::Text(outer), Self::Text(inner)) => outer == inner,
            (Self::Pattern(outer), Self::Pattern(inner)) => outer.covers(inner),
            _ => false,
        }
    }
}

/// How many leading bytes all strings from `low` up to `high` share, at the least.
fn stem(low: &[u8], high: Option<&[u8]>) -> usize {
    low.iter().zip(high.unwrap_or_default()).take_while(|(a, b)| a == b).count()
}

/// The keys that a pattern's strings have in eight bytes of theirs.
fn window(values: &Values, view: View, skip: usize) -> Option<Extent> {
    match (values, view) {
        (Values::TextRange { low, high }, View::Front) if skip <= stem(low, high.as_deref()) => {
            // Padding with zeros loses nothing of a bound that ends within the window, and not in a zero.
            let is_whole = |bound: &[u8]| bound.len() <= 8 && bound.last() != Some(&0);
            let (low, high) = (&low[skip..], high.as_ref().map(|high| &high[skip..]));
            let last = high.map_or(u64::MAX, |high| front(high).saturating_sub(is_whole(high).into()));
            let exact = skip == 0 && is_whole(low) && high.is_none_or(is_whole);
            (front(low) <= last).then(|| Extent::Keys { span: Span { low: front(low), high: last }, exact })
        }
        (Values::Suffix(suffix), View::Back) if skip < suffix.len() => {
            let known = &suffix[..suffix.len() - skip];
            let unknown = u64::MAX.unbounded_shr(8 * known.len().min(8) as u32);
            let exact = skip == 0 && known.len() <= 8 && known[0] != 0;
            Some(Extent::Keys { span: Span { low: back(known), high: back(known) | unknown }, exact })
        }
        _ => None,
    }
}

/// The probes that bound some pieces, each with the number that it bounds, most used first.
pub fn probes(pieces: &[Piece<'_>]) -> Vec<(Probe, usize)> {
    let mut uses = Vec::<(Probe, usize)>::with_capacity(16);
    for (field, part) in pieces.iter().flat_map(|piece| piece.parts()) {
        let Some((view, _)) = part.view() else { continue };
        let probe = Probe::new(field, view, 0);
        match uses.iter_mut().find(|(used, _)| *used == probe) {
            Some((_, count)) => *count += 1,
            None => uses.push((probe, 1)),
        }
    }
    uses.sort_unstable_by_key(|&(probe, count)| (std::cmp::Reverse(count), probe));
    for (probe, _) in uses.iter_mut().filter(|(probe, _)| probe.view() != View::Value) {
        *probe = Probe::new(probe.field(), probe.view(), shared_bytes(pieces, *probe));
    }
    uses
}

/// How far a window should skip: past the bytes that a typical pair of patterns has in common, but
/// no further than is needed to see the end of the longest.
fn shared_bytes(pieces: &[Piece<'_>], probe: Probe) -> usize {
    let views = pieces.iter().filter_map(|piece| piece.part(probe.field())?.view());
    let stems: Vec<_> = views.filter(|&(view, _)| view == probe.view()).map(|(_, stem)| stem).collect();
    let shared = |(a, b): (&&[u8], &&[u8])| match probe.view() {
        View::Back => a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count(),
        _ => stem(a, Some(b)),
    };
    let mut lengths: Vec<_> = stems.iter().zip(&stems[stems.len().div_ceil(2)..]).map(shared).collect();
    lengths.sort_unstable();
    let longest = stems.iter().map(|stem| stem.len()).max().unwrap_or(0);
    lengths.get(lengths.len() / 2).map_or(0, |&typical| typical.min(longest.saturating_sub(7)))
}
