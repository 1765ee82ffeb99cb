//! The types that a client has declared and advertised, and how many of its events are confirmed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;
use tamis_wire::{Growth, Schema};

use crate::Error;

/// The right to publish one type on one client, from `Client::advertise`.
/// It outlasts a reconnection.
#[derive(Clone, Debug)]
pub struct Publication {
    owner: Serial,
    /// Its advertisement, unless that had no answer yet.
    slot: Option<usize>,
    /// The connection that it was made on and the type's number there, which save a look-up.
    first: Option<(Serial, TypeId)>,
    schema: Arc<Schema>,
}

impl Publication {
    /// The type as it was advertised.
    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    #[inline]
    pub(crate) fn slot(&self) -> Option<usize> {
        self.slot
    }
}

/// Tells a client or a connection from every other in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Serial(u64);

impl Default for Serial {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

struct Advertisement {
    schema: Arc<Schema>,
    /// The type's number on this connection, or why this connection may not publish it.
    type_id: Result<TypeId, Refusal>,
    /// Whether its subscribers have yet to be told that events may have been lost in a reconnection.
    unannounced: bool,
}

#[derive(Default)]
pub struct Publications {
    owner: Serial,
    connection: Serial,
    declared: BTreeMap<String, Arc<Schema>>,
    advertised: Vec<Advertisement>,
    slots: HashMap<String, usize>,
    published: u64,
    /// How many of those went to earlier connections.
    published_earlier: u64,
    /// The first so many are confirmed, or have been counted as in doubt.
    accounted: u64,
    in_doubt: u64,
}

impl Publications {
    pub fn declared(&mut self, schema: Arc<Schema>) {
        keep_longer(self.declared.entry(schema.name().to_owned()).or_insert(schema.clone()), schema);
    }

    pub fn advertised(&mut self, type_id: TypeId, schema: Arc<Schema>) {
        let slot = *self.slots.entry(schema.name().to_owned()).or_insert(self.advertised.len());
        match self.advertised.get_mut(slot) {
            Some(held) if held.type_id.is_ok() => keep_longer(&mut held.schema, schema),
            Some(refused) => (refused.schema, refused.type_id) = (schema, Ok(type_id)),
            None => self.advertised.push(Advertisement { schema, type_id: Ok(type_id), unannounced: false }),
        }
    }

    /// For a type whose advertisement the router has accepted.
    pub fn publication(&self, schema: Arc<Schema>) -> Result<Publication, Error> {
        let Some(&slot) = self.slots.get(schema.name()) else {
            return Err(Error::Misuse(format!("type `{}` has not been advertised", schema.name())));
        };
        let first = self.advertised[slot].type_id.as_ref().ok().map(|&type_id| (self.connection, type_id));
        Ok(Publication { owner: self.owner, slot: Some(slot), first, schema })
    }

    /// For the present connection only.
    pub fn unconfirmed(&self, type_id: TypeId, schema: Arc<Schema>) -> Publication {
        Publication { owner: self.owner, slot: None, first: Some((self.connection, type_id)), schema }
    }

    #[inline]
    pub fn count_event(&mut self) {
        self.published += 1;
    }

    /// How many events have been published, over all connections.
    pub fn published(&self) -> u64 {
        self.published
    }

    /// The place among those of the present connection's `nth`.
    pub fn nth_of_session(&self, nth: u64) -> u64 {
        nth.saturating_add(self.published_earlier)
    }

    #[inline]
    pub fn type_id(&self, publication: &Publication) -> Result<TypeId, Error> {
        match publication.first {
            Some((connection, type_id)) if connection == self.connection => Ok(type_id),
            _ => self.look_up(publication),
        }
    }

    fn look_up(&self, publication: &Publication) -> Result<TypeId, Error> {
        match publication
            .slot
            .filter(|_| publication.owner == self.owner)
            .and_then(|slot| self.advertised.get(slot))
        {
            Some(&Advertisement { type_id: Ok(type_id), .. }) => Ok(type_id),
            held => Err(unusable(held)),
        }
    }

    /// The router has taken the first `count` events, but for those already in doubt.
    pub fn confirm(&mut self, count: u64) {
        debug_assert!(count <= self.published);
        self.accounted = self.accounted.max(count);
    }

    pub fn take_doubt(&mut self) -> Result<(), Error> {
        match std::mem::take(&mut self.in_doubt) {
            0 => Ok(()),
            events => Err(Error::Unconfirmed { events }),
        }
    }

    /// The connection has broken. Unless events `are_resent`, whatever was not confirmed may be lost.
    pub fn interrupt(&mut self, are_resent: bool) {
        (self.connection, self.published_earlier) = (Serial::default(), self.published);
        if !are_resent {
            let unconfirmed = self.published - std::mem::replace(&mut self.accounted, self.published);
            self.in_doubt += unconfirmed;
            self.advertised.iter_mut().for_each(|held| held.unannounced |= unconfirmed > 0);
        }
    }

    /// At least so many events are in doubt.
    pub fn raise_doubt(&mut self, events: u64) {
        self.in_doubt = self.in_doubt.max(events);
    }

    /// The present connection begins with so many events of earlier ones.
    pub fn handle_resent(&mut self, events: u64) {
        self.published_earlier = self.published_earlier.saturating_sub(events);
    }

    /// The id that an advertisement's type has on the present connection.
    pub fn id_of_slot(&self, slot: usize) -> Option<TypeId> {
        self.advertised.get(slot)?.type_id.as_ref().ok().copied()
    }

    pub fn declarations(&self) -> Vec<Arc<Schema>> {
        self.declared.values().cloned().collect()
    }

    /// By slot.
    pub fn advertisements(&self) -> Vec<Arc<Schema>> {
        self.advertised.iter().map(|held| held.schema.clone()).collect()
    }

    pub fn name(&self, slot: usize) -> &str {
        self.advertised[slot].schema.name()
    }

    pub fn restored(&mut self, slot: usize, type_id: Result<TypeId, Refusal>) {
        self.advertised[slot].type_id = type_id;
    }

    pub fn take_unannounced(&mut self, slot: usize) -> bool {
        std::mem::take(&mut self.advertised[slot].unannounced)
    }
}

/// Keeps all that two stages of a type say.
fn keep_longer(held: &mut Arc<Schema>, offered: Arc<Schema>) {
    if held.reconcile(&offered) == Ok(Growth::Grown) {
        *held = held.merged(&offered).into();
    }
}

#[cold]
fn unusable(held: Option<&Advertisement>) -> Error {
    match held {
        Some(Advertisement { type_id: Err(refusal), .. }) => Error::Refused(refusal.clone()),
        _ => Error::Misuse("a publication is only for the client that advertised it".to_owned()),
    }
}
