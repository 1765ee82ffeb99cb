//! The keys of a burst's events, each read from its bytes once, and only if some node asks.

use tamis_wire::{Event, FieldId};

use crate::BURST;
use crate::anchor::Signature;
use crate::probe::{Probe, Source, View, back, front, pair};
use crate::snapshot::Table;

/// The first fields of a type are read for a whole burst at once, in a loop that the processor
/// predicts. Types with more are mostly sparse, and their events ask for different ones.
const KEPT_FIELDS: usize = u32::BITS as usize;

#[derive(Clone, Copy, Default)]
pub struct FieldKeys {
    /// A bit for each event.
    pub present: u32,
    pub keys: [u64; BURST],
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
    table: &'a Table,
    store: &'a mut KeyStore,
    /// What the store holds: a bit for each field, and for each event's signature.
    known_fields: u32,
    known_signatures: u32,
    nth: usize,
    anchor: u64,
}

impl<'a, 'e> Keys<'a, 'e> {
    #[inline]
    pub fn new(table: &'a Table, events: &'a [Event<'e>], store: &'a mut KeyStore) -> Self {
        Self { events, table, store, known_fields: 0, known_signatures: 0, nth: 0, anchor: 0 }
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
    pub fn events(&self) -> usize {
        self.events.len()
    }

    #[inline(always)]
    pub fn get(&mut self, probe: Probe) -> Option<u64> {
        let nth = self.nth();
        match self.of_all(probe) {
            Some(kept) => (kept.present & 1 << nth != 0).then_some(kept.keys[nth]),
            None => self.read(probe),
        }
    }

    /// Every event's key, if the probe is one that is kept.
    #[inline(always)]
    pub fn of_all(&mut self, probe: Probe) -> Option<&FieldKeys> {
        let field = probe.value_field_below(KEPT_FIELDS)?;
        if self.known_fields & 1 << field == 0 {
            self.read_all(field);
        }
        Some(&self.store.fields[field])
    }

    #[inline(always)]
    pub fn signature(&mut self) -> Signature {
        if self.known_signatures & 1 << self.nth() == 0 {
            self.sign();
        }
        self.store.signatures[self.nth()]
    }

    /// The event's distinct keys from one source, less some that are nobody's anchor.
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
                let Table { runs, hasher, .. } = self.table;
                keys.extend(text.windows(len.into()).map(front).filter(|&run| runs.uses(hasher, run) > 0));
                keys.sort_unstable();
                keys.dedup();
            }
        }
    }

    #[inline]
    fn value(&self, event: &Event<'_>, field: FieldId) -> Option<u64> {
        event.key(field).or_else(|| event.text(field).map(|text| self.table.hasher.text(text)))
    }

    #[inline(always)]
    fn read(&self, probe: Probe) -> Option<u64> {
        if probe == Probe::ANCHOR { Some(self.anchor) } else { self.read_field(probe) }
    }

    fn read_field(&self, probe: Probe) -> Option<u64> {
        let (event, field) = (&self.events[self.nth], probe.field());
        match probe.view() {
            View::Value | View::Anchor => self.value(event, field),
            View::Front => event.text(field)?.get(probe.skip()..).map(front),
            View::Back => {
                event.text(field).and_then(|text| Some(back(&text[..text.len().checked_sub(probe.skip())?])))
            }
        }
    }

    fn read_all(&mut self, field: usize) {
        let (FieldKeys { present, keys }, of_text) =
            (&mut self.store.fields[field], |text: &_| self.table.hasher.text(text));
        *present = self.table.schema().read_keys(FieldId(field as u16), self.events, keys, of_text);
        self.known_fields |= 1 << field;
    }

    fn sign(&mut self) {
        let (event, mut signature) = (&self.events[self.nth], Signature::default());
        event.present().for_each(|field| signature.add(field, self.value(event, field)));
        self.store.signatures[self.nth()] = signature;
        self.known_signatures |= 1 << self.nth();
    }
}
