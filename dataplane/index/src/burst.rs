//! The keys of a burst's events, each read from its bytes once, and only if some node asks.

use tamis_wire::filter::DerivedKey;
use tamis_wire::{Event, FieldId};

use crate::BURST;
use crate::anchor::Signature;
use crate::probe::{Probe, Source, View, back, front, pair};
use crate::rule::work_of;
use crate::snapshot::Table;

/// The first fields of a type are read for a whole burst at once, in a loop that the processor
/// predicts. Types with more are mostly sparse, and their events ask for different ones.
const KEPT_FIELDS: usize = u32::BITS as usize;
/// A derived string that is longer is computed again for each node that reads a part of it.
const KEPT_TEXT_BYTES: usize = 4 << 10;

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
    /// By slot, each with a bit for the events that it has been computed for.
    derived: Vec<(u32, FieldKeys)>,
    /// For each event, the derived string that was last computed.
    texts: [(Option<FieldId>, Vec<u8>); BURST],
}

/// Reads keys from the selected event of a burst.
pub struct Keys<'a, 'e> {
    events: &'a [Event<'e>],
    table: &'a Table,
    store: &'a mut KeyStore,
    /// What the store holds: a bit for each field, each derived key, and each event's signature and string.
    known_fields: u32,
    known_derived: u64,
    known_signatures: u32,
    known_texts: u32,
    nth: usize,
    anchor: u64,
    /// What computing derived keys has taken.
    work: usize,
}

impl<'a, 'e> Keys<'a, 'e> {
    #[inline]
    pub fn new(table: &'a Table, events: &'a [Event<'e>], store: &'a mut KeyStore) -> Self {
        Self {
            events,
            table,
            store,
            known_fields: 0,
            known_derived: 0,
            known_signatures: 0,
            known_texts: 0,
            nth: 0,
            anchor: 0,
            work: 0,
        }
    }

    #[inline(always)]
    pub fn work(&self) -> usize {
        self.work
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

    /// All bits if some rule that is dead still has pieces in the tree, and otherwise none.
    #[inline(always)]
    pub fn dead_mask(&self) -> u64 {
        u64::from(self.table.has_dead).wrapping_neg()
    }

    /// A bit for each event that has a value in one of the type's own fields.
    pub fn present(&mut self, field: FieldId) -> u32 {
        match self.of_all(Probe::new(field, View::Value, 0)) {
            Some(kept) => kept.present,
            None => self.table.schema().read_keys(field, self.events, &mut [0; BURST], |_| 0),
        }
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
    pub fn anchors(&mut self, source: Source, keys: &mut Vec<u64>) {
        let event = &self.events[self.nth];
        keys.clear();
        match source {
            Source::Values => {
                keys.extend(event.present().filter_map(|f| Some(pair(f, self.value(event, f)?))))
            }
            Source::Fields => keys.extend(event.present().map(|field| u64::from(field.0))),
            Source::Grams { field, len } => {
                let Table { runs, hasher, .. } = self.table;
                self.with_text(FieldId(u16::from_le_bytes(field)), |text| {
                    keys.extend(
                        text.windows(len.into()).map(front).filter(|&run| runs.uses(hasher, run) > 0),
                    );
                });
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
    fn read(&mut self, probe: Probe) -> Option<u64> {
        if probe == Probe::ANCHOR { Some(self.anchor) } else { self.read_field(probe) }
    }

    fn read_field(&mut self, probe: Probe) -> Option<u64> {
        let (field, skip) = (probe.field(), probe.skip());
        match (probe.view(), field.as_derived()) {
            (View::Value | View::Anchor, None) => self.value(&self.events[self.nth], field),
            (View::Value | View::Anchor, Some(slot)) => self.derived_value(slot),
            (View::Front, _) => self.with_text(field, |text| text.get(skip..).map(front))?,
            (View::Back, _) => {
                self.with_text(field, |text| Some(back(&text[..text.len().checked_sub(skip)?])))?
            }
        }
    }

    /// A derived key is computed for an event when a node first asks.
    #[inline]
    fn derived_value(&mut self, slot: usize) -> Option<u64> {
        if self.known_derived & 1 << slot == 0 {
            self.store.derived.resize(self.store.derived.len().max(slot + 1), Default::default());
            self.store.derived[slot].0 = 0;
            self.known_derived |= 1 << slot;
        }
        let (nth, Table { derived, hasher, .. }) = (self.nth(), self.table);
        let (known, FieldKeys { present, keys }) = &mut self.store.derived[slot];
        if *known & 1 << nth == 0 {
            let (derived, event) = (derived.get(FieldId::derived(slot)), &self.events[nth]);
            let key = derived.and_then(|key| key.read(event, |text| hasher.text(text)));
            self.work += work_of(derived.map_or(0, DerivedKey::weight), event);
            *known |= 1 << nth;
            *present = *present & !(1 << nth) | u32::from(key.is_some()) << nth;
            keys[nth] = key.unwrap_or(0);
        }
        (*present & 1 << nth != 0).then_some(keys[nth])
    }

    /// Lends the selected event's string in a field or a derived key.
    #[inline]
    fn with_text<R>(&mut self, field: FieldId, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let (nth, event) = (self.nth(), &self.events[self.nth]);
        let Some(key) = self.table.derived.get(field) else { return event.text(field).map(read) };
        let (held, kept) = &mut self.store.texts[nth];
        if self.known_texts & 1 << nth != 0 && *held == Some(field) {
            return Some(read(kept));
        }
        self.work += work_of(key.weight(), event);
        key.with_text(event, |text| {
            if text.len() <= KEPT_TEXT_BYTES {
                text.clone_into(kept);
                (*held, self.known_texts) = (Some(field), self.known_texts | 1 << nth);
            }
            read(text)
        })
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
