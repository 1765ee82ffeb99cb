//! A block's events in brief: their least upper bound, and a Bloom filter of their strings. A summary tells a
//! router which events its neighbour wants; this tells a reader which blocks it does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::frame::TypeId;
use tamis_wire::{Event, FieldId, FieldType, Schema, codec_struct};
use xxhash_rust::xxh64::xxh64;

use crate::block::Block;
use crate::run::Run;

/// Only a type's first fields are outlined.
const FIELDS: usize = 32;
const FILTER_BYTES: usize = 256;
/// Only so much of a string is hashed.
const HASHED_BYTES: usize = 64;
const BATCH: usize = 32;

/// One type's events in a block.
#[derive(Clone, Debug)]
pub struct Outline {
    pub type_id: TypeId,
    /// A gap concerns every filter.
    has_gap: bool,
    fields: Vec<Span>,
    /// Empty if it would pass nearly every string.
    strings: Vec<u8>,
}

/// The keys of one field. Those of strings say only whether there is any.
#[derive(Clone, Copy, Debug)]
struct Span {
    low: u64,
    high: u64,
    has_absent: bool,
}

codec_struct!(Outline { type_id, has_gap, fields, strings });
codec_struct!(Span { low, high, has_absent });

impl Outline {
    /// One for each type in a block's bytes.
    pub fn of_block(bytes: &[u8], schema: impl Fn(TypeId) -> Option<Arc<Schema>>) -> Vec<Self> {
        let mut by_type = BTreeMap::<TypeId, Vec<Run<'_>>>::new();
        Run::all(bytes)
            .flat_map(Run::by_type)
            .for_each(|run| by_type.entry(run.type_id).or_default().push(run));
        by_type
            .into_iter()
            .map(|(type_id, runs)| Self::of(type_id, schema(type_id).as_deref(), &runs))
            .collect()
    }

    fn of(type_id: TypeId, schema: Option<&Schema>, runs: &[Run<'_>]) -> Self {
        let has_gap = runs.iter().any(|run| run.count == 0);
        let Some(schema) = schema else { return Self { type_id, has_gap, fields: vec![], strings: vec![] } };
        let empty = Span { low: u64::MAX, high: 0, has_absent: false };
        let fields = vec![empty; schema.fields().len().min(FIELDS)];
        let mut outline = Self { type_id, has_gap, fields, strings: vec![0; FILTER_BYTES] };
        let mut batch = Vec::with_capacity(BATCH);
        for event in runs.iter().flat_map(|run| run.events(schema)) {
            batch.push(event);
            if batch.len() == BATCH {
                outline.add(schema, &batch);
                batch.clear();
            }
        }
        outline.add(schema, &batch);
        let bits: u32 = outline.strings.iter().map(|byte| byte.count_ones()).sum();
        if bits == 0 || bits as usize > 7 * FILTER_BYTES {
            outline.strings = vec![];
        }
        outline
    }

    fn add(&mut self, schema: &Schema, events: &[Event<'_>]) {
        let mut keys = [0; BATCH];
        for ((id, field), span) in schema.iter().zip(&mut self.fields) {
            let is_string = field.kind == FieldType::String;
            let present =
                schema.read_keys(id, events, &mut keys, |text| if is_string { hash(id, text) } else { 0 });
            span.has_absent |= present.count_ones() as usize != events.len();
            for (_, &key) in
                keys[..events.len()].iter().enumerate().filter(|(nth, _)| present >> nth & 1 == 1)
            {
                (span.low, span.high) = (span.low.min(key), span.high.max(key));
                if is_string {
                    probes(key).into_iter().for_each(|(byte, bit)| self.strings[byte] |= bit);
                }
            }
        }
    }

    fn may_meet(&self, bounds: &FilterBox) -> bool {
        bounds.conditions.iter().all(|condition| self.may_pass(condition))
    }

    fn may_pass(&self, Condition { field, absent, values }: &Condition) -> bool {
        let Some(&Span { low, high, has_absent }) = self.fields.get(field.index()) else { return true };
        let has_string = |text: &[u8]| {
            probes(hash(*field, text))
                .iter()
                .all(|&(byte, bit)| self.strings.get(byte).is_none_or(|it| it & bit != 0))
        };
        match values {
            _ if *absent && has_absent => true,
            _ if low > high => false,
            Values::Nothing => false,
            Values::Keys(keys) => {
                keys.get(keys.partition_point(|&key| key < low)).is_some_and(|&key| key <= high)
            }
            Values::Texts(texts) => texts.iter().any(|text| has_string(text)),
            _ => values.key_span().is_none_or(|(least, most)| least <= high && low <= most),
        }
    }
}

fn hash(field: FieldId, text: &[u8]) -> u64 {
    xxh64(&text[..text.len().min(HASHED_BYTES)], field.0.into())
}

fn probes(hash: u64) -> [(usize, u8); 2] {
    [hash, hash >> 32].map(|bits| ((bits >> 3) as usize % FILTER_BYTES, 1 << (bits % 8)))
}

/// The types that a subscriber wants, each with boxes that cover its filters.
#[derive(Debug, Default)]
pub struct Wants(BTreeMap<TypeId, Vec<FilterBox>>);

impl Wants {
    /// It may want the events in this box.
    pub fn add(&mut self, type_id: TypeId, bounds: FilterBox) {
        self.0.entry(type_id).or_default().push(bounds);
    }

    /// It has an interest in this type, if perhaps in none of its events.
    pub fn add_type(&mut self, type_id: TypeId) {
        self.0.entry(type_id).or_default();
    }

    /// Whether it has any interest in a type. [`TypeId::ANY`] concerns everybody.
    #[inline]
    pub fn has_type(&self, type_id: TypeId) -> bool {
        type_id == TypeId::ANY || self.0.contains_key(&type_id)
    }

    /// False only if it wants nothing in the block.
    pub(crate) fn may_want(&self, block: &Block) -> bool {
        let may_meet = |outline: &Outline| {
            let boxes = self.0.get(&outline.type_id);
            boxes.is_some_and(|boxes| outline.has_gap || boxes.iter().any(|bounds| outline.may_meet(bounds)))
        };
        match (block.outlines(), block.contents()) {
            (Some(outlines), _) => outlines.iter().any(may_meet),
            (None, Some(contents)) => contents.types.iter().any(|&type_id| self.has_type(type_id)),
            (None, None) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use tamis_wire::frame::put_event;
    use tamis_wire::message::history::Stamp;
    use tamis_wire::testing::{Generator, compile};

    use super::*;

    #[test]
    fn a_block_is_passed_over_often_and_never_if_an_event_of_it_is_in_the_box() {
        let mut passed_over = 0;
        for seed in 0..1_000 {
            let mut make = Generator::new(seed);
            let schema = make.schema_of(1 + seed as usize % 4);
            let events = Vec::from_iter((0..make.pick(&[1, 3, 40])).map(|_| make.event(&schema)));
            let mut frames = vec![];
            events.iter().for_each(|event| put_event(TypeId(0), event, &mut frames));
            let run = Run::new(TypeId(0), Stamp::default(), events.len() as u32, &frames);
            let outline = Outline::of(TypeId(0), Some(&schema), &[run]);
            let text = make.filter(&schema);
            let filter = compile(&schema, &text);
            if !filter.normalize().terms.iter().any(|term| outline.may_meet(&term.bounds)) {
                assert!(!run.events(&schema).any(|event| filter.matches(&event)), "seed {seed}: {text}");
                passed_over += 1;
            }
        }
        assert!(passed_over > 100, "{passed_over}");
    }
}
