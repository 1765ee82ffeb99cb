//! Boxes as plain geometry: one interval of floats per field, quick to compare and to measure.
//!
//! If a box covers another, its sketch contains the other's. So sketches rule covering out, and
//! guide the choice of what to merge, but nothing that is sent rests on them.

use smallvec::SmallVec;
use tamis_wire::filter::boxes::{Text, Values};
use tamis_wire::{FieldId, FieldType, Schema, Value, key};

const OPEN: f64 = f64::INFINITY;
/// Floats beyond this count as open ends, which keeps widths finite.
const FAR: f64 = 1e150;
/// The width of one value, as a share of the span of all values, where the type gives none.
const GRAIN: f64 = 1e-9;
/// The share of events taken to have one listed item.
const ITEM_SHARE: f64 = 1.0 / 1024.0;
/// Lists merge without loss wherever their items lie, so the tree counts each as this much wider,
/// and sorts boxes by their ranges first.
const LIST_MARGIN: f64 = 1.0 / 4.0;
/// How much of a start shared with a field's origin is skipped.
const MAX_SHARED_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Span {
    field: FieldId,
    low: f64,
    high: f64,
    /// How many items are listed between the two; 0 for a range.
    items: u32,
}

impl Span {
    /// It keeps no count, only whether both are lists.
    #[inline]
    fn joined(&self, other: &Self) -> Self {
        let items = self.items.min(other.items).min(1);
        Self { field: self.field, low: self.low.min(other.low), high: self.high.max(other.high), items }
    }
}

/// Spans by ascending field. A field without one is open at both ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sketch(SmallVec<[Span; 3]>);

impl Sketch {
    #[inline]
    pub fn contains(&self, inner: &Self) -> bool {
        self.0.iter().all(|outer| {
            inner.span(outer.field).is_some_and(|inner| outer.low <= inner.low && inner.high <= outer.high)
        })
    }

    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().all(|a| other.span(a.field).is_none_or(|b| a.low <= b.high && b.low <= a.high))
    }

    /// Grows to contain `other`.
    pub fn widen(&mut self, other: &Self) {
        self.0.retain_mut(|span| {
            let Some(other) = other.span(span.field) else { return false };
            *span = span.joined(other);
            true
        });
    }

    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.0.iter().map(|span| span.field)
    }

    #[inline]
    fn span(&self, field: FieldId) -> Option<&Span> {
        self.0.iter().find(|span| span.field == field)
    }
}

/// Draws sketches, and measures them against the bounds that it has seen.
#[derive(Default)]
pub struct Ruler {
    scales: Vec<Scale>,
    derived: Vec<Scale>,
}

/// One field's axis.
struct Scale {
    kind: FieldType,
    /// Strings lie at their distance from the first one seen, where floats are finest.
    origin: Option<Text>,
    /// The least and the greatest bound seen.
    seen: Option<(f64, f64)>,
    /// Where open ends are taken to be.
    floor: f64,
    ceiling: f64,
    grain: f64,
    per_unit: f64,
}

impl Ruler {
    /// Learns the fields that `schema` adds.
    pub fn extend(&mut self, schema: &Schema) {
        self.scales
            .extend(schema.fields().iter().skip(self.scales.len()).map(|field| Scale::new(field.kind)));
    }

    /// Learns a derived key's number, which keeps its type. They come in order.
    pub fn add_key(&mut self, nth: usize, kind: FieldType) {
        if nth == self.derived.len() {
            self.derived.push(Scale::new(kind));
        }
    }

    /// Sketches conditions, each given as its field, whether absence passes, its values and the
    /// length of its list. Absence lies below every value.
    pub fn sketch<'a>(
        &mut self,
        conditions: impl Iterator<Item = (FieldId, bool, &'a Values, usize)>,
    ) -> Sketch {
        let spans = conditions.filter_map(|(field, absent, values, items)| {
            let scale = field
                .as_derived()
                .map_or(self.scales.get_mut(field.index()), |nth| self.derived.get_mut(nth));
            let (low, high) = scale?.span(values);
            let (low, items) = (if absent { -OPEN } else { low }, items as u32);
            ((low, high) != (-OPEN, OPEN)).then_some(Span { field, low, high, items })
        });
        Sketch(spans.collect())
    }

    /// How much room the sketch takes in a tree.
    #[inline]
    pub fn volume(&self, sketch: &Sketch) -> f64 {
        sketch.0.iter().map(|span| self.room(span)).product()
    }

    /// The volume of the least sketch that contains both.
    #[inline]
    pub fn joint_volume(&self, a: &Sketch, b: &Sketch) -> f64 {
        a.0.iter().filter_map(|a| Some(self.room(&a.joined(b.span(a.field)?)))).product()
    }

    /// The share of events that a merge would pass and neither box does, were they spread evenly.
    pub fn waste(&self, a: &Sketch, b: &Sketch) -> f64 {
        let of_a = a.0.iter().map(|span| (Some(span), b.span(span.field)));
        let only_of_b = b.0.iter().filter(|span| a.span(span.field).is_none()).map(|span| (None, Some(span)));
        let (mut in_a, mut in_b, mut in_both, mut in_merged) = (1.0, 1.0, 1.0, 1.0);
        for (a, b) in of_a.chain(only_of_b) {
            let [share_a, share_b] = [a, b].map(|span| span.map_or(1.0, |span| self.share(span)));
            let (lesser, greater) = (share_a.min(share_b), share_a.max(share_b));
            let (both, merged) = match (a, b) {
                // Of two lists, only the ends are known, and the rest are taken to differ.
                (Some(a), Some(b)) if a.items > 0 && b.items > 0 => {
                    let ends = u32::from(a.low == b.low) + u32::from(a.high == b.high);
                    let both = f64::from(ends.min(a.items).min(b.items)) * ITEM_SHARE;
                    (both, share_a + share_b - both)
                }
                (Some(a), Some(b)) => {
                    let inner = Span { low: a.low.max(b.low), high: a.high.min(b.high), ..*a };
                    let both = if inner.low <= inner.high { self.width(&inner).min(lesser) } else { 0.0 };
                    (both, self.width(&a.joined(b)).max(greater))
                }
                _ => (lesser, greater),
            };
            (in_a, in_b, in_both, in_merged) =
                (in_a * share_a, in_b * share_b, in_both * both, in_merged * merged);
        }
        in_merged - in_a + (in_both - in_b)
    }

    /// Where the middle of the sketch lies on a field's axis, from 0 to 1.
    pub fn middle(&self, sketch: &Sketch, field: FieldId) -> f64 {
        let scale = self.scale(field);
        let Some(span) = sketch.span(field) else { return 0.0 };
        (scale.clamp(span.low).midpoint(scale.clamp(span.high)) - scale.floor) * scale.per_unit
    }

    #[inline]
    fn scale(&self, field: FieldId) -> &Scale {
        self.scales.get(field.index()).unwrap_or_else(|| &self.derived[field.index() - Schema::MAX_FIELDS])
    }

    #[inline]
    fn width(&self, span: &Span) -> f64 {
        let scale = self.scale(span.field);
        (scale.clamp(span.high) - scale.clamp(span.low) + scale.grain) * scale.per_unit
    }

    #[inline]
    fn room(&self, span: &Span) -> f64 {
        if span.items > 0 { self.width(span) * (1.0 - LIST_MARGIN) + LIST_MARGIN } else { self.width(span) }
    }

    #[inline]
    fn share(&self, span: &Span) -> f64 {
        if span.items > 0 { f64::from(span.items) * ITEM_SHARE } else { self.width(span) }
    }
}

impl Scale {
    fn new(kind: FieldType) -> Self {
        Self { kind, origin: None, seen: None, floor: 0.0, ceiling: 0.0, grain: 1.0, per_unit: 0.5 }
    }

    fn span(&mut self, values: &Values) -> (f64, f64) {
        let span = match values {
            Values::Nothing => (-OPEN, -OPEN),
            Values::Texts(texts) => {
                (self.text_position(&texts[0]), self.text_position(&texts[texts.len() - 1]))
            }
            Values::TextRange { low, high } => {
                (self.text_position(low), high.as_ref().map_or(OPEN, |high| self.text_position(high)))
            }
            _ => values
                .key_span()
                .map_or((-OPEN, OPEN), |(low, high)| (self.key_position(low), self.key_position(high))),
        };
        self.see(span.0);
        self.see(span.1);
        span
    }

    fn key_position(&self, key: u64) -> f64 {
        match key::to_value(self.kind, key) {
            Some(Value::Float(float)) if float.abs() < FAR => float,
            Some(Value::Float(float)) => OPEN.copysign(float),
            Some(Value::Bool(_) | Value::UInt(_)) if key < u64::MAX => key as f64,
            _ if key == 0 => -OPEN,
            _ if key == u64::MAX => OPEN,
            _ => key.wrapping_sub(key::of_signed(0)).cast_signed() as f64,
        }
    }

    /// Reads strings as fractions in base 256, to eight bytes past what they share with the origin.
    fn text_position(&mut self, text: &Text) -> f64 {
        if text.is_empty() {
            return -OPEN;
        }
        let origin = self.origin.get_or_insert_with(|| text.clone());
        let byte = |text: &[u8], at: usize| text.get(at).copied().unwrap_or(0);
        let longest = text.len().max(origin.len()).min(MAX_SHARED_BYTES);
        let shared = (0..longest).take_while(|&at| byte(text, at) == byte(origin, at)).count();
        let word = |text| i128::from(u64::from_be_bytes(std::array::from_fn(|at| byte(text, shared + at))));
        (word(text) - word(origin)) as f64 * 0.5_f64.powi(8 * shared as i32)
    }

    /// The axis is twice as long as the bounds seen, so that no condition seems to pass everything.
    fn see(&mut self, position: f64) {
        let (least, greatest) = self.seen.unwrap_or((OPEN, -OPEN));
        if position.is_infinite() || (least..=greatest).contains(&position) {
            return;
        }
        let (least, greatest) = *self.seen.insert((least.min(position), greatest.max(position)));
        let length = greatest - least;
        let is_discrete = !matches!(self.kind, FieldType::F64 | FieldType::String);
        self.grain = if is_discrete || length < f64::MIN_POSITIVE {
            (length * GRAIN).max(1.0)
        } else {
            length * GRAIN
        };
        (self.floor, self.ceiling) = (least - length / 2.0, greatest + length / 2.0);
        self.per_unit = 0.5 / (length + self.grain);
    }

    #[inline]
    fn clamp(&self, position: f64) -> f64 {
        position.max(self.floor).min(self.ceiling)
    }
}
