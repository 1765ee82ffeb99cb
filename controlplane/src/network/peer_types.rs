//! One peer's types: what each is here, whether the peer offers it, and what the peer's side wants of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_summary::{Mirror, Piece, PieceId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, REVISIONS, Refusal};
use tamis_wire::summary::Change;
use tamis_wire::{Growth, Schema};

use crate::access::Grant;
use crate::catalog::Catalog;
use crate::tuning::{Tuning, past_limit};

/// A frame's header has room for this much of a type's id. The rest of a key numbers the piece.
const TYPE_ID_BITS: u32 = 24;

/// What the network must act on. `remote` is the peer's id of a type, and `local` this router's.
pub(super) enum Event {
    /// The peer offers the type over the tree: take its events, and send it a summary.
    Admitted { remote: TypeId, local: TypeId },
    /// No longer.
    Withdrawn { remote: TypeId, local: TypeId },
    /// The type cannot be used here.
    Conflict(String),
}

pub(crate) struct PeerTypes {
    link: InterfaceId,
    grant: Arc<Grant>,
    has_revisions: bool,
    in_tree: bool,
    /// By the peer's id.
    types: BTreeMap<TypeId, PeerType>,
    by_name: BTreeMap<String, TypeId>,
    conflicting: BTreeSet<TypeId>,
    events: VecDeque<Event>,
}

impl PeerTypes {
    pub(super) fn new(link: InterfaceId, grant: Arc<Grant>, features: u64) -> Self {
        let (types, by_name, conflicting, events) = Default::default();
        Self {
            link,
            grant,
            has_revisions: features & REVISIONS != 0,
            in_tree: false,
            types,
            by_name,
            conflicting,
            events,
        }
    }

    /// The types here as which the peer's events are taken.
    pub fn admitted(&self) -> impl Iterator<Item = TypeId> {
        self.types.values().filter_map(|held| held.admitted_as)
    }

    /// The type here that one of the peer's is.
    pub fn local(&self, remote: TypeId) -> Option<TypeId> {
        self.types.get(&remote)?.local
    }

    /// Why each of the types that cannot be used here cannot.
    pub fn conflicts(&self) -> impl Iterator<Item = &str> {
        self.conflicting.iter().filter_map(|remote| self.types[remote].conflict.as_deref())
    }

    pub fn has_conflict(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|remote| self.types[remote].conflict.is_some())
    }

    /// The name of each of those types, whether the peer offers it over the tree, and how often it has changed its interest.
    pub(super) fn conflicting(&self) -> impl Iterator<Item = (&str, bool, u64)> {
        self.conflicting.iter().map(|remote| &self.types[remote]).map(|held| {
            let name = held.schema.name();
            (name, held.is_offered && self.in_tree && self.grant.may_publish(name), held.wishes)
        })
    }

    /// The peer has described a type, new or grown.
    pub(super) fn handle_type(
        &mut self,
        remote: TypeId,
        schema: Arc<Schema>,
        catalog: &mut Catalog,
        tuning: &Tuning,
    ) -> Result<(), Refusal> {
        if self.types.len() as u64 >= 2 * tuning.types || remote.0 >> TYPE_ID_BITS != 0 {
            return Err(past_limit("types", tuning.types));
        }
        let is_consistent = match (self.by_name.get(schema.name()), self.types.get(&remote)) {
            (None, None) => true,
            (Some(named), None) => self.has_revisions && schema.supersedes(&self.types[named].schema),
            (Some(&named), Some(held)) => named == remote && held.schema.reconcile(&schema).is_ok(),
            _ => false,
        };
        if !is_consistent {
            return Err(Refusal::new(Code::Protocol, format!("the peer redefined its type {}", remote.0)));
        }
        if let Some(old) = self.by_name.insert(schema.name().to_owned(), remote).filter(|&old| old != remote)
        {
            let held = self.get(old)?;
            held.unbind(catalog);
            held.conflict = None;
            self.conflicting.remove(&old);
            self.review(old);
        }
        let may_subscribe = self.grant.may_subscribe(schema.name());
        let new = || PeerType::new(self.link, remote, schema.clone(), may_subscribe);
        let held = self.types.entry(remote).or_insert_with(new);
        // Its interest was checked against the latest stage, so an earlier one must not replace that.
        if held.schema.reconcile(&schema) == Ok(Growth::Grown) {
            held.schema = held.schema.merged(&schema).into();
        }
        self.reconcile(remote, catalog, tuning);
        Ok(())
    }

    /// The type with this name is new here, or has grown.
    pub(super) fn handle_local_type(&mut self, name: &str, catalog: &mut Catalog, tuning: &Tuning) {
        if let Some(&remote) = self.by_name.get(name) {
            self.reconcile(remote, catalog, tuning);
        }
    }

    pub(super) fn handle_offer(&mut self, remote: TypeId, offered: bool) -> Result<(), Refusal> {
        self.get(remote)?.is_offered = offered;
        self.review(remote);
        Ok(())
    }

    pub(super) fn handle_interest(
        &mut self,
        remote: TypeId,
        changes: Vec<Change>,
        catalog: &mut Catalog,
    ) -> Result<(), Refusal> {
        let held = self.get(remote)?;
        held.wishes += 1;
        for change in changes {
            let pieces = held.mirror.apply(&held.schema, change);
            for piece in pieces.map_err(|error| Refusal::new(Code::Protocol, error))? {
                held.enforce(piece, catalog)?;
            }
        }
        Ok(())
    }

    pub(super) fn handle_forget(&mut self, remote: TypeId, catalog: &mut Catalog) -> Result<(), Refusal> {
        self.get(remote)?.forget(catalog);
        Ok(())
    }

    /// The link has left the peer's tree, so its offers and its interest are void.
    pub(super) fn handle_standby(&mut self, catalog: &mut Catalog) {
        for held in self.types.values_mut() {
            held.is_offered = false;
            held.forget(catalog);
        }
        self.review_all();
    }

    /// The link has joined this router's tree, or left it.
    pub(super) fn handle_tree_change(&mut self, in_tree: bool) {
        self.in_tree = in_tree;
        self.review_all();
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn get(&mut self, remote: TypeId) -> Result<&mut PeerType, Refusal> {
        let undescribed =
            || Refusal::new(Code::Protocol, format!("the peer never described its type {}", remote.0));
        self.types.get_mut(&remote).ok_or_else(undescribed)
    }

    /// Works out which type here the peer's is, declaring it if need be. Definitions that conflict
    /// are reported, and exchange neither events nor interest.
    fn reconcile(&mut self, remote: TypeId, catalog: &mut Catalog, tuning: &Tuning) {
        let Some(held) = self.types.get_mut(&remote) else { return };
        let (types, name) = (catalog.types(), held.schema.name());
        let own = types.declared(name).ok().and_then(|local| types.schema(local));
        let declared = if !self.has_revisions && own.is_some_and(|own| !own.suits_release_1()) {
            let message =
                format!("type `{name}` is revised or has a `json` field, and the peer is of release 1");
            Err(Refusal::new(Code::Conflict, message))
        } else {
            catalog.declare(held.schema.clone(), Some(self.link), tuning)
        };
        let bound =
            declared.map_err(|refusal| refusal.to_string()).and_then(|local| held.bind(local, catalog));
        let conflict = bound.err();
        if let Some(problem) = conflict.clone().filter(|_| conflict != held.conflict) {
            held.unbind(catalog);
            self.events.push_back(Event::Conflict(problem));
        }
        _ = if conflict.is_some() {
            self.conflicting.insert(remote)
        } else {
            self.conflicting.remove(&remote)
        };
        held.conflict = conflict;
        self.review(remote);
    }

    fn review_all(&mut self) {
        for remote in Vec::from_iter(self.types.keys().copied()) {
            self.review(remote);
        }
    }

    /// Admits a type exactly while the peer offers it over the tree, and may.
    fn review(&mut self, remote: TypeId) {
        let Some(held) = self.types.get_mut(&remote) else { return };
        debug_assert!(held.local.is_none() || held.conflict.is_none());
        let is_usable = held.is_offered && self.in_tree && self.grant.may_publish(held.schema.name());
        let admitted_as = held.local.filter(|_| is_usable);
        if held.admitted_as != admitted_as {
            self.events.extend(held.admitted_as.map(|local| Event::Withdrawn { remote, local }));
            self.events.extend(admitted_as.map(|local| Event::Admitted { remote, local }));
            held.admitted_as = admitted_as;
        }
    }
}

/// A type as the peer has it.
struct PeerType {
    link: InterfaceId,
    id: TypeId,
    schema: Arc<Schema>,
    may_subscribe: bool,
    /// The same type here. Without one, `conflict` says why, unless another of the peer's has superseded it.
    local: Option<TypeId>,
    conflict: Option<String>,
    is_offered: bool,
    admitted_as: Option<TypeId>,
    /// What the peer's side wants of it.
    mirror: Mirror,
    wishes: u64,
}

impl PeerType {
    fn new(link: InterfaceId, id: TypeId, schema: Arc<Schema>, may_subscribe: bool) -> Self {
        let (local, conflict, is_offered, admitted_as, mirror, wishes) = Default::default();
        Self { link, id, schema, may_subscribe, local, conflict, is_offered, admitted_as, mirror, wishes }
    }

    /// Makes the catalog agree with a piece of the mirror. What the peer may not have is left out.
    fn enforce(&self, (piece, bounds): Piece, catalog: &mut Catalog) -> Result<(), Refusal> {
        if let (Some(bounds), Some(local), true) = (bounds, self.local, self.may_subscribe) {
            match catalog.put_box(self.link, self.key(piece), local, bounds, self.mirror.keys()) {
                // The token's filter does not fit the type. The piece's old box must go as well.
                Err(refusal) if refusal.code == Code::Denied => {}
                outcome => return outcome,
            }
        }
        catalog.remove(self.link, self.key(piece));
        Ok(())
    }

    /// Puts the peer's interest into the catalog, under the type that its own is here.
    fn bind(&mut self, local: TypeId, catalog: &mut Catalog) -> Result<(), String> {
        if self.local == Some(local) {
            return Ok(());
        }
        self.unbind(catalog);
        self.local = Some(local);
        let moved = self.mirror.iter().try_for_each(|(id, bounds)| self.enforce((id, Some(bounds)), catalog));
        moved.map_err(|refusal| {
            self.unbind(catalog);
            format!("type `{}` is not forwarded: {refusal}", self.schema.name())
        })
    }

    /// Takes that interest out again.
    fn unbind(&mut self, catalog: &mut Catalog) {
        self.remove_boxes(catalog);
        self.local = None;
    }

    fn forget(&mut self, catalog: &mut Catalog) {
        self.remove_boxes(catalog);
        self.mirror = Mirror::default();
    }

    fn remove_boxes(&self, catalog: &mut Catalog) {
        for (piece, _) in self.mirror.iter() {
            catalog.remove(self.link, self.key(piece));
        }
    }

    fn key(&self, piece: PieceId) -> u64 {
        piece.0 << TYPE_ID_BITS | u64::from(self.id.0)
    }
}
