//! What this router says of its own links: their costs, and when a change is worth a new state.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_wire::message::link::Adjacency;

use super::link::Links;
use super::topology::LAST_RESORT;

/// Links that join no new routers are announced together, no more often than this.
const HOLD_DOWN: Duration = Duration::from_millis(100);
/// A router with no more links than this announces each at once.
const FEW_LINKS: usize = 4;

#[derive(Default)]
pub(super) struct OwnLinks {
    costs: BTreeMap<InterfaceId, Cost>,
    is_stopping: bool,
    announced: Option<Instant>,
    due: Option<Instant>,
}

struct Cost {
    /// As it is configured. The end that does not dial has 0.
    own: u32,
    /// A link that has been mended has a higher one, until it has stayed up.
    probation: Option<(u32, Instant)>,
}

impl OwnLinks {
    /// A link is up, perhaps on `probation`: at a cost, and until a time. It `is_urgent` if it may join a new router.
    pub fn handle_link_up(
        &mut self,
        id: InterfaceId,
        own: u32,
        probation: Option<(u32, Instant)>,
        is_urgent: bool,
        now: Instant,
    ) {
        self.costs.insert(id, Cost { own, probation: probation.filter(|&(cost, _)| cost > own) });
        let may_wait = !is_urgent && self.costs.len() > FEW_LINKS;
        let earliest = self.announced.filter(|_| may_wait).map_or(now, |announced| announced + HOLD_DOWN);
        self.announce_by(earliest);
    }

    pub fn handle_link_down(&mut self, id: InterfaceId, now: Instant) {
        self.costs.remove(&id);
        self.announce_by(now);
    }

    /// The operator has given a link another cost.
    pub fn set_cost(&mut self, id: InterfaceId, own: u32, now: Instant) {
        if self.costs.get(&id).is_some_and(|cost| cost.own != own) {
            self.costs.insert(id, Cost { own, probation: None });
            self.announce_by(now);
        }
    }

    pub fn handle_stop(&mut self, now: Instant) {
        self.is_stopping = true;
        self.announce_by(now);
    }

    pub fn handle_tick(&mut self, now: Instant) {
        let served =
            self.costs.values_mut().filter_map(|cost| cost.probation.take_if(|(_, until)| now >= *until));
        if served.count() > 0 {
            self.announce_by(now);
        }
    }

    /// When [`poll_links`](Self::poll_links) has something.
    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// The links with their costs, if a new state is due.
    pub fn poll_links(&mut self, links: &Links, now: Instant) -> Option<Vec<(Adjacency, u32)>> {
        self.due.take_if(|due| *due <= now)?;
        self.announced = Some(now);
        let cost = |Cost { own, probation }: &Cost| {
            if self.is_stopping { LAST_RESORT } else { probation.map_or(*own, |it| it.0) }
        };
        Some(self.costs.iter().map(|(&id, own)| (links[id].adjacency(), cost(own))).collect())
    }

    fn announce_by(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }
}
