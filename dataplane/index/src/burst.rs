//! The keys of a burst's events, each read from its bytes once, and only if some node asks.

use tamis_wire::{Event, FieldId};

use crate::BURST;
use crate::anchor::Signature;
use crate::probe::{Hasher, Probe, Source, View, back, front, pair};

/// The first fields of a type are read for a whole burst at once, in a loop that the processor
/// predicts. Types with more are mostly sparse, and their events ask for different ones.
const KEPT_FIELDS: usize = u32::BITS as usize;

#[derive(Clone, Copy, Default)]
struct FieldKeys {
    /// A bit for each event.
    present: u32,
    keys: [u64; BURST],
}

/// Room for [`Keys`].
#[derive(Default)]
pub struct KeyStore {
    fields: [FieldKeys; KEPT_FIELDS],
    signatures: [Signature; BURST],
}

/// Reads keys from the selected event of a burst.
pub struct Keys<'a, 'e> {
    events: &'a [Event<'e>],
    hasher: &'a Hasher,
    store: &'a mut KeyStore,
    /// What the store holds: a bit for each field, and for each event's signature.
    known_fields: u32,
    known_signatures: u32,
    nth: usize,
    anchor: u64,
}

impl<'a, 'e> Keys<'a, 'e> {
    #[inline]
    pub fn new(events: &'a [Event<'e>], hasher: &'a Hasher, store: &'a mut KeyStore) -> Self {
        Self { events, hasher, store, known_fields: 0, known_signatures: 0, nth: 0, anchor: 0 }
    }

    #[inline(always)]
    pub fn select(&mut self, nth: usize, anchor: u64) {
        (self.nth, self.anchor) = (nth, anchor);
    }

    #[inline(always)]
    pub fn nth(&self) -> usize {
        self.nth % BURST
    }

    #[inline(always)]
    pub fn get(&mut self, probe: Probe) -> Option<u64> {
        let Some(field) = probe.value_field_below(KEPT_FIELDS) else { return self.read(probe) };
        if self.known_fields & 1 << field == 0 {
            self.read_all(field);
        }
        let kept = &self.store.fields[field];
        (kept.present & 1 << self.nth() != 0).then_some(kept.keys[self.nth()])
    }

    #[inline(always)]
    pub fn signature(&mut self) -> Signature {
        if self.known_signatures & 1 << self.nth() == 0 {
            self.sign();
        }
        self.store.signatures[self.nth()]
    }

    /// The event's distinct keys from one source.
    pub fn anchors(&self, source: Source, keys: &mut Vec<u64>) {
        let event = &self.events[self.nth];
        keys.clear();
        match source {
            Source::Values => {
                keys.extend(event.present().filter_map(|f| Some(pair(f, self.value(event, f)?))))
            }
            Source::Fields => keys.extend(event.present().map(|field| u64::from(field.0))),
            Source::Grams { field, len } => {
                let text = event.text(FieldId(u16::from_le_bytes(field))).unwrap_or_default();
                keys.extend(text.windows(len.into()).map(front));
                keys.sort_unstable();
                keys.dedup();
            }
        }
    }

    #[inline]
    fn value(&self, event: &Event<'_>, field: FieldId) -> Option<u64> {
        event.key(field).or_else(|| event.text(field).map(|text| self.hasher.text(text)))
    }

    fn read(&self, probe: Probe) -> Option<u64> {
        let (event, field) = (&self.events[self.nth], probe.field());
        match probe.view() {
            View::Anchor => Some(self.anchor),
            View::Value => self.value(event, field),
            View::Front => event.text(field)?.get(probe.skip()..).map(front),
            View::Back => {
                event.text(field).and_then(|text| Some(back(&text[..text.len().checked_sub(probe.skip())?])))
            }
        }
    }

    fn read_all(&mut self, nth: usize) {
        let (field, hasher, kept) = (FieldId(nth as u16), self.hasher, &mut self.store.fields[nth]);
        let mut present = 0;
        for (nth, (event, slot)) in self.events.iter().zip(&mut kept.keys).enumerate() {
            if let Some(key) = event.key(field).or_else(|| event.text(field).map(|text| hasher.text(text))) {
                (*slot, present) = (key, present | 1 << nth);
            }
        }
        kept.present = present;
        self.known_fields |= 1 << nth;
    }

    fn sign(&mut self) {
        let (event, mut signature) = (&self.events[self.nth], Signature::default());
        event.present().for_each(|field| signature.add(field, self.value(event, field)));
        self.store.signatures[self.nth()] = signature;
        self.known_signatures |= 1 << self.nth();
    }
}
