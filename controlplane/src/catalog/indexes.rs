//! The two indexes that cores read: filters, for events, and audiences, for gap notices.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use tamis_dataplane::{InterfaceId, Origin, Routes};
use tamis_index::{Entry, KeySlots, Snapshot, Writer};
use tamis_wire::Schema;
use tamis_wire::filter::{FilterBox, NormalForm};
use tamis_wire::frame::TypeId;

pub(super) struct Indexes {
    filters: Writer,
    audiences: Writer,
    members: BTreeMap<(InterfaceId, TypeId), Member>,
    /// The last snapshot of `audiences`, unless they have changed since.
    audiences_snapshot: Option<Arc<Snapshot>>,
    /// Whether the cores need new routes.
    has_changed: bool,
    needs_upkeep: bool,
    links: Arc<[InterfaceId]>,
    origins: Arc<[Origin]>,
    /// By type, how often an interface has joined its audience.
    joins: BTreeMap<TypeId, u64>,
    /// How often an interface has joined or left an audience.
    audience_changes: u64,
    /// That of the next routes.
    version: u64,
}

/// An interface in a type's audience.
struct Member {
    /// How many filters it has on the type.
    filters: usize,
    entry: Entry,
}

impl Indexes {
    /// `seed` keys their hashes.
    pub fn new(seed: u64) -> Self {
        Self {
            filters: Writer::with_seed(seed),
            audiences: Writer::with_seed(seed),
            members: BTreeMap::new(),
            audiences_snapshot: None,
            has_changed: false,
            needs_upkeep: false,
            links: Arc::default(),
            origins: Arc::default(),
            joins: BTreeMap::new(),
            audience_changes: 0,
            version: 0,
        }
    }

    /// The version of the routes that will have the changes made now.
    pub fn next_version(&self) -> u64 {
        self.version
    }

    /// Says whether an interface is a link. The next routes tell the cores, so none has filters before that.
    pub fn set_link(&mut self, interface: InterfaceId, is_link: bool) {
        if self.links.contains(&interface) != is_link {
            let others = self.links.iter().copied().filter(|&other| other != interface);
            self.links = others.chain(is_link.then_some(interface)).collect();
        }
    }

    pub fn set_origins(&mut self, origins: Arc<[Origin]>) {
        (self.origins, self.has_changed) = (origins, true);
    }

    /// A count that grows whenever [`types_of`](Self::types_of) may give something else.
    pub fn audience_changes(&self) -> u64 {
        self.audience_changes
    }

    pub fn joins(&self, type_id: TypeId) -> u64 {
        self.joins.get(&type_id).copied().unwrap_or(0)
    }

    /// Adds a type, or notes that it has grown.
    pub fn declare(&mut self, id: TypeId, schema: &Arc<Schema>) {
        self.filters.declare(id, schema.clone());
        self.audiences.declare(id, schema.clone());
        self.audiences_snapshot = None;
        self.has_changed = true;
    }

    /// Adds a filter, in the place of `old` if there is one.
    pub fn put(
        &mut self,
        type_id: TypeId,
        interface: InterfaceId,
        old: Option<Entry>,
        form: NormalForm,
    ) -> Entry {
        match old {
            Some(old) => self.filters.remove(old),
            None => self.join_audience(type_id, interface),
        }
        self.has_changed = true;
        self.filters.insert(type_id, interface, form)
    }

    pub fn remove(&mut self, type_id: TypeId, interface: InterfaceId, entry: Entry) {
        self.filters.remove(entry);
        self.leave_audience(type_id, interface);
        self.has_changed = true;
    }

    /// The types that an interface has a filter on.
    pub fn types_of(&self, interface: InterfaceId) -> impl Iterator<Item = TypeId> {
        self.members
            .range((interface, TypeId(0))..=(interface, TypeId::ANY))
            .map(|(&(_, type_id), _)| type_id)
    }

    pub fn key_slots(&self, type_id: TypeId) -> KeySlots {
        self.filters.key_slots(type_id)
    }

    /// Up to so many bounded steps of upkeep. Returns whether more is to do.
    pub fn maintain(&mut self, steps: usize) -> bool {
        // The last step of upkeep, too, takes effect only with a snapshot.
        self.has_changed |= self.needs_upkeep;
        if self.has_changed {
            for _ in 0..steps {
                let (filters, audiences) = (self.filters.maintain(), self.audiences.maintain());
                if audiences {
                    self.audiences_snapshot = None;
                }
                self.needs_upkeep = filters || audiences;
                if !self.needs_upkeep {
                    break;
                }
            }
        }
        self.needs_upkeep
    }

    /// New routes, if anything has changed since the last.
    pub fn poll_routes(&mut self) -> Option<Routes> {
        self.has_changed.then(|| self.routes())
    }

    pub fn routes(&mut self) -> Routes {
        self.has_changed = false;
        let audiences = self.audiences_snapshot.get_or_insert_with(|| Arc::new(self.audiences.snapshot()));
        let version = self.version;
        self.version += 1;
        Routes {
            filters: self.filters.snapshot(),
            audiences: audiences.clone(),
            links: self.links.clone(),
            origins: self.origins.clone(),
            version,
        }
    }

    fn join_audience(&mut self, type_id: TypeId, interface: InterfaceId) {
        match self.members.entry((interface, type_id)) {
            btree_map::Entry::Occupied(member) => member.into_mut().filters += 1,
            btree_map::Entry::Vacant(member) => {
                *self.joins.entry(type_id).or_default() += 1;
                let all = NormalForm::of_box(FilterBox::default());
                member.insert(Member { filters: 1, entry: self.audiences.insert(type_id, interface, all) });
                (self.audiences_snapshot, self.audience_changes) = (None, self.audience_changes + 1);
            }
        }
    }

    fn leave_audience(&mut self, type_id: TypeId, interface: InterfaceId) {
        let member = self.members.get_mut(&(interface, type_id)).expect("a filter's interface is a member");
        member.filters -= 1;
        if member.filters == 0 {
            self.audiences.remove(member.entry);
            self.members.remove(&(interface, type_id));
            (self.audiences_snapshot, self.audience_changes) = (None, self.audience_changes + 1);
        }
    }
}
