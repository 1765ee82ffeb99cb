//! Every [`Upstream`], by type. A router without links has none, since nothing would read them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::InterfaceId;
use tamis_wire::Schema;
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::frame::TypeId;

use super::interests::{Interest, Interests, Place};
use super::slack::Mover;
use super::types::Types;
use super::upstream::Upstream;

#[derive(Default)]
pub(crate) struct Summaries {
    /// No list is empty.
    by_type: BTreeMap<TypeId, Vec<Upstream>>,
    /// The types that may have a summary with interests to add, and those with one that needs ticks.
    building: BTreeSet<TypeId>,
    watched: BTreeSet<TypeId>,
    changed: BTreeSet<TypeId>,
    /// The links that have begun or ceased to lead to a type's publishers, oldest first.
    admissions: VecDeque<(InterfaceId, TypeId, bool)>,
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

    /// The next link that has been given a summary of a type, or has lost it.
    pub fn poll_admission(&mut self) -> Option<(InterfaceId, TypeId, bool)> {
        self.admissions.pop_front()
    }

    pub(super) fn add(&mut self, type_id: TypeId, upstream: Upstream) {
        self.admissions.push_back((upstream.link(), type_id, true));
        let upstreams = self.by_type.entry(type_id).or_default();
        debug_assert!(upstreams.iter().all(|other| other.link() != upstream.link()));
        upstreams.push(upstream);
        self.building.insert(type_id);
        self.watched.insert(type_id);
        self.changed.insert(type_id);
    }

    pub(super) fn remove(&mut self, type_id: TypeId, link: InterfaceId) {
        self.admissions.push_back((link, type_id, false));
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

    /// An interest, one of so many in its type, has these boxes now: none, if it is gone. They are worked out only if there is a
    /// summary. A link is never sent its own interest.
    pub(super) fn handle_interest(
        &mut self,
        (place, interest): (Place, &Interest),
        interests: usize,
        keys: &[DerivedKey],
        boxes: impl FnOnce() -> Vec<Arc<FilterBox>>,
    ) {
        let Some(upstreams) = self.by_type.get_mut(&place.type_id) else { return };
        let (boxes, holder) = (boxes(), interest.interface());
        let mover =
            if interest.source().is_box() { Mover::Link(holder) } else { Mover::Subscription(place.slot) };
        for upstream in upstreams.iter_mut().filter(|upstream| upstream.link() != holder) {
            upstream.handle_change((place.slot, mover), interests, &boxes, keys);
        }
        self.changed.insert(place.type_id);
        self.watched.insert(place.type_id);
    }

    /// The network has so many routers.
    pub fn handle_tick(&mut self, now: Instant, routers: usize) {
        for type_id in std::mem::take(&mut self.watched) {
            for upstream in self.by_type.get_mut(&type_id).into_iter().flatten() {
                self.watched.extend(upstream.handle_tick(now, routers).then_some(type_id));
                self.building.extend(upstream.has_backlog().then_some(type_id));
                self.changed.insert(type_id);
            }
        }
    }

    /// Adds older interests to new summaries, until that has been `limit` work. Returns the work.
    pub(super) fn build(&mut self, limit: usize, interests: &Interests, types: &Types) -> usize {
        let mut work = 0;
        while work < limit {
            let Some((place, upstream)) = self.poll_backlog() else { break };
            let interest = interests.get(place).filter(|_| !upstream.has(place.slot));
            let Some(interest) =
                interest.filter(|it| it.entry().is_some() && it.interface() != upstream.link())
            else {
                work += 1;
                continue;
            };
            work += interest.work();
            let (source, schema) = (interest.source(), types.schema_at(place.type_id, interest.stage()));
            let entitlement = interests.entitlement(interest.interface());
            match entitlement.and_then(|entitlement| source.compile(schema, entitlement)) {
                Ok(form) => upstream.set_boxes(place.slot, &source.boxes(&form), &form.keys),
                Err(refusal) => tracing::error!(%refusal, "an interest is left out of a summary"),
            }
        }
        work
    }

    /// The next place whose interest is to be added to a summary, with that summary.
    fn poll_backlog(&mut self) -> Option<(Place, &mut Upstream)> {
        loop {
            let type_id = *self.building.first()?;
            let Some(nth) = self.of_type(type_id).iter().position(Upstream::has_backlog) else {
                self.building.remove(&type_id);
                continue;
            };
            self.changed.insert(type_id);
            if let Some(slot) = self.of_type_mut(type_id)[nth].poll_backlog() {
                return Some((Place { type_id, slot }, &mut self.of_type_mut(type_id)[nth]));
            }
        }
    }
}
