//! The summary of a type's interest for one link that leads to its publishers.

use std::sync::Arc;

use smallvec::SmallVec;
use tamis_dataplane::InterfaceId;
use tamis_summary::{Member, Summary};
use tamis_wire::filter::FilterBox;
use tamis_wire::frame::TypeId;

use super::Catalog;

pub(crate) struct Upstream {
    pub link: InterfaceId,
    pub summary: Summary,
    /// By the interest's slot.
    members: Vec<SmallVec<[Member; 1]>>,
    /// The slots of the interests that are older than the summary, and not yet in it.
    backlog: Vec<usize>,
}

impl Upstream {
    pub fn is_complete(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Whether some interest may not be covered by what has been sent.
    pub fn is_behind(&self) -> bool {
        !self.is_complete() || self.summary.has_widened()
    }

    pub(super) fn set_members(&mut self, slot: usize, boxes: &[Arc<FilterBox>]) {
        self.members.resize_with(self.members.len().max(slot + 1), SmallVec::new);
        let mut old = std::mem::take(&mut self.members[slot]).into_iter();
        for bounds in boxes.iter().cloned() {
            self.members[slot].push(match old.next() {
                Some(member) => self.summary.replace(member, bounds),
                None => self.summary.insert(bounds),
            });
        }
        old.for_each(|member| self.summary.remove(member));
    }
}

impl Catalog {
    /// Starts a summary of all other interfaces' interest. [`build_summaries`](Self::build_summaries) fills it.
    pub fn add_upstream(&mut self, type_id: TypeId, link: InterfaceId, budget: usize) {
        let of_type = &mut self[type_id];
        let Some(schema) = of_type.schema().cloned() else { return };
        let others = of_type.interests.iter().filter(|(_, interest)| interest.interface != link);
        let backlog = others.map(|(slot, _)| slot).rev().collect();
        of_type.upstreams.push(Upstream {
            link,
            summary: Summary::new(schema, budget),
            members: vec![],
            backlog,
        });
        self.stirred.insert(type_id);
    }

    pub fn remove_upstream(&mut self, type_id: TypeId, link: InterfaceId) {
        self[type_id].upstreams.retain(|upstream| upstream.link != link);
    }

    pub fn set_summary_budget(&mut self, budget: usize) {
        for (id, of_type) in &mut self.types {
            for upstream in &mut of_type.upstreams {
                upstream.summary.set_budget(budget);
                self.stirred.insert(TypeId(id as u32));
            }
        }
    }

    /// Adds older interests to new summaries, until that has been `limit` work. Returns whether it reached that limit.
    pub fn build_summaries(&mut self, mut limit: usize) -> bool {
        for type_id in &self.stirred {
            let of_type = &mut self.types[type_id.index()];
            for upstream in &mut of_type.upstreams {
                while let Some(slot) = upstream.backlog.pop_if(|_| limit > 0) {
                    limit -= 1;
                    // A slot that has changed since is in the summary already, and setting it again is harmless.
                    let Some(interest) = of_type.interests.get(slot) else { continue };
                    if interest.is_waiting() || interest.interface == upstream.link {
                        continue;
                    }
                    limit = limit.saturating_sub(interest.source.work() - 1);
                    let entitlement = self.holdings[interest.interface.0 as usize].entitlement.as_deref();
                    let schema = of_type.stages.get(usize::from(interest.stage));
                    if let Ok(Some(form)) = interest.source.compile(None, schema, entitlement, usize::MAX) {
                        upstream.set_members(slot, &interest.source.boxes(&form));
                    }
                }
            }
        }
        limit == 0
    }
}
