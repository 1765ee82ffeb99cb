//! Every [`Upstream`], by type. A router without links has none, since nothing would read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_wire::Schema;
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::frame::TypeId;

use super::interests::Place;
use super::upstream::Upstream;

#[derive(Default)]
pub(crate) struct Summaries {
    /// No list is empty.
    by_type: BTreeMap<TypeId, Vec<Upstream>>,
    /// The types that may have a summary which is not complete.
    building: BTreeSet<TypeId>,
    changed: BTreeSet<TypeId>,
}

impl Summaries {
    pub fn of_type(&self, type_id: TypeId) -> &[Upstream] {
        self.by_type.get(&type_id).map_or(&[], Vec::as_slice)
    }

    pub fn of_type_mut(&mut self, type_id: TypeId) -> &mut [Upstream] {
        self.by_type.get_mut(&type_id).map_or(&mut [], Vec::as_mut_slice)
    }

    /// The next type whose summaries have changed since it was last named.
    pub fn poll_changed(&mut self) -> Option<TypeId> {
        self.changed.pop_first()
    }

    pub(super) fn add(&mut self, type_id: TypeId, upstream: Upstream) {
        let upstreams = self.by_type.entry(type_id).or_default();
        debug_assert!(upstreams.iter().all(|other| other.link() != upstream.link()));
        upstreams.push(upstream);
        self.building.insert(type_id);
        self.changed.insert(type_id);
    }

    pub(super) fn remove(&mut self, type_id: TypeId, link: InterfaceId) {
        let Some(upstreams) = self.by_type.get_mut(&type_id) else { return };
        upstreams.retain(|upstream| upstream.link() != link);
        if upstreams.is_empty() {
            self.by_type.remove(&type_id);
        }
    }

    pub(super) fn handle_growth(&mut self, type_id: TypeId, schema: &Arc<Schema>) {
        for upstream in self.of_type_mut(type_id) {
            upstream.set_schema(schema.clone());
        }
    }

    pub(super) fn handle_budget(&mut self, budget: usize) {
        for upstream in self.by_type.values_mut().flatten() {
            upstream.set_budget(budget);
        }
        self.changed.extend(self.by_type.keys());
    }

    /// An interest has these boxes now: none, if it is gone. They are worked out only if there is a
    /// summary. A link is never sent its own interest.
    pub(super) fn handle_interest(
        &mut self,
        place: Place,
        holder: InterfaceId,
        keys: &[DerivedKey],
        boxes: impl FnOnce() -> Vec<Arc<FilterBox>>,
    ) {
        let Some(upstreams) = self.by_type.get_mut(&place.type_id) else { return };
        let boxes = boxes();
        for upstream in upstreams.iter_mut().filter(|upstream| upstream.link() != holder) {
            upstream.set_boxes(place.slot, &boxes, keys);
        }
        self.changed.insert(place.type_id);
    }

    /// The next place whose interest is older than a summary, with that summary.
    pub(super) fn poll_backlog(&mut self) -> Option<(Place, &mut Upstream)> {
        loop {
            let type_id = *self.building.first()?;
            let Some(nth) = self.of_type(type_id).iter().position(|upstream| !upstream.is_complete()) else {
                self.building.remove(&type_id);
                continue;
            };
            let upstream = &mut self.of_type_mut(type_id)[nth];
            return Some((Place { type_id, slot: upstream.poll_backlog()? }, upstream));
        }
    }
}
