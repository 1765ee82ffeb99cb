//! The router's own values on their way to the journal, and back from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_store::values::Label;
use tamis_store::{Entry, History};
use tamis_wire::codec::{Bytes, Codec, Reader, put_counted};
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::values::Version;
use tamis_wire::{Event, Schema, codec_struct};

use super::holders::Holders;

/// Damage costs a whole entry, so none is larger than about this.
const ENTRY_BYTES: usize = 64 << 10;
/// The journal is rewritten once it has grown by the size of the values, and by this.
const SLACK_BYTES: usize = 4 << 20;

/// What the journal says of a value. A key that has gone has none.
#[derive(Clone, Copy)]
pub(super) struct Saved {
    pub version: Version,
    pub due_ns: u64,
    pub is_deleted: bool,
}

codec_struct!(Saved { version, due_ns, is_deleted });

/// The items of an entry: each an event, or only a key.
pub(super) fn items(bytes: &[u8]) -> impl Iterator<Item = (Option<Saved>, &[u8])> {
    let mut from = Reader::new(bytes);
    std::iter::from_fn(move || Some((from.get().ok()?, from.counted().ok()?)))
}

pub(super) struct Saver {
    history: Arc<History>,
    is_on: bool,
    open: Option<Open>,
    /// The stage of each type that the newest file has.
    stages: BTreeMap<TypeId, usize>,
    /// Since the last rewrite began.
    changed_bytes: usize,
}

/// The entry that is being filled.
struct Open {
    /// Its type, its holder, and whether it is part of a rewrite.
    subject: (TypeId, u32, bool),
    type_name: String,
    token: String,
    items: Vec<u8>,
}

impl Saver {
    /// It saves nothing until it is [started](Self::start).
    pub fn new(history: Arc<History>) -> Self {
        Self { history, is_on: false, open: None, stages: BTreeMap::new(), changed_bytes: 0 }
    }

    /// The journal has been read.
    pub fn start(&mut self) {
        self.is_on = self.history.is_on_disk();
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn handle_put(
        &mut self,
        of_type: (TypeId, &Arc<Schema>),
        holders: &Holders,
        event: &[u8],
        label: Label,
    ) {
        self.add(of_type, holders, (label.holder, false), Some(label), event);
    }

    pub fn handle_removal(
        &mut self,
        of_type: (TypeId, &Arc<Schema>),
        holders: &Holders,
        event: &Event<'_>,
        label: Label,
    ) {
        self.add(of_type, holders, (label.holder, false), None, Key::of(event).as_bytes());
    }

    pub fn handle_type_removed(&mut self, type_name: &str) {
        self.flush();
        self.history
            .journal()
            .into_iter()
            .for_each(|it| it.append(Entry::Removed { type_name: type_name.to_owned() }));
    }

    /// Whether the journal lacks something, or is much larger than values of so many bytes.
    pub fn needs_rewrite(&self, value_bytes: usize) -> bool {
        let is_long = self.changed_bytes > 2 * value_bytes + SLACK_BYTES;
        self.history.journal().is_some_and(|journal| is_long || journal.is_incomplete())
    }

    pub fn begin_rewrite(&mut self) {
        self.flush();
        (self.stages, self.changed_bytes) = Default::default();
        self.history.journal().into_iter().for_each(|journal| journal.begin_rewrite());
    }

    /// Whether the disk is ready for more of a rewrite.
    pub fn may_rewrite(&self) -> bool {
        self.history.journal().is_some_and(|journal| journal.may_rewrite())
    }

    pub fn rewrite(
        &mut self,
        of_type: (TypeId, &Arc<Schema>),
        holders: &Holders,
        event: &[u8],
        label: Label,
    ) {
        self.add(of_type, holders, (label.holder, true), Some(label), event);
    }

    pub fn end_rewrite(&mut self) {
        self.flush();
        self.history.journal().into_iter().for_each(|journal| journal.end_rewrite());
    }

    /// Hands all so far to the disk's thread. A durable sync that is asked for later covers it.
    pub fn flush(&mut self) {
        let Some((Open { subject: (.., is_rewrite), type_name, token, items }, journal)) =
            self.open.take().zip(self.history.journal())
        else {
            return;
        };
        self.changed_bytes += if is_rewrite { 0 } else { items.len() + type_name.len() + token.len() };
        let entry = Entry::Values { type_name, token, items: Bytes(items) };
        if is_rewrite { journal.rewrite(entry) } else { journal.append(entry) }
    }

    fn add(
        &mut self,
        (type_id, schema): (TypeId, &Arc<Schema>),
        holders: &Holders,
        (holder, is_rewrite): (u32, bool),
        label: Option<Label>,
        bytes: &[u8],
    ) {
        let subject = (type_id, holder, is_rewrite);
        if self.open.as_ref().is_some_and(|open| open.subject != subject || open.items.len() >= ENTRY_BYTES) {
            self.flush();
        }
        if self.stages.get(&type_id) != Some(&schema.stage()) {
            self.stages.insert(type_id, schema.stage());
            self.history
                .journal()
                .into_iter()
                .for_each(|it| it.append(Entry::Type { schema: schema.clone() }));
        }
        let Open { items, .. } = self.open.get_or_insert_with(|| Open {
            subject,
            type_name: schema.name().to_owned(),
            token: holders.token(holder).to_owned(),
            items: vec![],
        });
        label
            .map(|Label { version, due_ns, is_deleted, .. }| Saved { version, due_ns, is_deleted })
            .put(items);
        put_counted(bytes, items);
    }
}
