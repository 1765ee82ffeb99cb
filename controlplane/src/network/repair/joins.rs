//! The one link by which each origin's events come: the first of the tree's way to it.
//!
//! How far they have come is kept by that link's core. When the way changes, the old link gives it back, and the
//! peer on the new one is asked to go on from there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tamis_dataplane::{InterfaceId, LinkCommand};
use tamis_wire::message::history::{Progress, whole_nanos};
use tamis_wire::message::link::{LinkMessage, RouterId};
use tamis_wire::message::repair::{OriginNews, OriginState};

use super::origins::Origins;
use super::{FIRST_CONTACT, tell};
use crate::network::link::Links;
use crate::network::topology::Tree;
use crate::outbox::Outbox;

#[derive(Default)]
pub(super) struct Joins {
    /// By epoch.
    origins: BTreeMap<u64, Join>,
    last_serial: u64,
    /// For each origin that is stopping, the links whose far sides have had its last events, in this tree.
    finished: BTreeMap<u64, BTreeSet<InterfaceId>>,
    has_work: bool,
}

struct Join {
    router: RouterId,
    way: Way,
    /// Whether some events of it were never asked for, and nobody has been told.
    is_cut: bool,
    last_events: LastEvents,
}

enum Way {
    None(Progress),
    Link(InterfaceId),
    /// The old link has yet to give the progress back.
    Leaving,
}

/// How far this router is with the last events of an origin that is stopping.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastEvents {
    Unwatched,
    Watched,
    Here,
    Reported,
}

impl Joins {
    /// The link by which an origin's events come.
    pub fn link(&self, origin: u64) -> Option<InterfaceId> {
        if let Way::Link(link) = self.origins.get(&origin)?.way { Some(link) } else { None }
    }

    /// How far they had come, while they come by none.
    pub fn progress(&self, origin: u64) -> Option<&Progress> {
        if let Way::None(progress) = &self.origins.get(&origin)?.way { Some(progress) } else { None }
    }

    /// Whether the far side of each of the tree's links, but for one, has had an origin's last events.
    pub fn are_finished(&self, origin: u64, links: &Links, except: Option<InterfaceId>) -> bool {
        let mut others = links.iter().filter(|link| link.is_in_tree() && Some(link.interface()) != except);
        others.all(|link| {
            self.finished.get(&origin).is_some_and(|finished| finished.contains(&link.interface()))
        })
    }

    /// Of an origin that is new to it, a router with this `uptime` wants what has arrived while it has been running.
    pub fn handle_origin(&mut self, OriginNews { state, clock_ns, .. }: &OriginNews, uptime: Duration) {
        self.has_work = true;
        self.origins.entry(state.epoch).or_insert_with(|| {
            let since_ns = state
                .active_since_ns
                .map_or(0, |_| clock_ns.saturating_sub(whole_nanos(uptime.min(FIRST_CONTACT))));
            Join {
                router: state.router,
                way: Way::None(Progress::since(state.epoch, since_ns)),
                is_cut: uptime > FIRST_CONTACT
                    && state.active_since_ns.is_some_and(|active_ns| active_ns < since_ns),
                last_events: LastEvents::Unwatched,
            }
        });
    }

    pub fn handle_tree(&mut self) {
        self.finished.clear();
        for join in self.origins.values_mut().filter(|join| join.last_events == LastEvents::Reported) {
            join.last_events = LastEvents::Here;
        }
        self.has_work = true;
    }

    /// Leaves each origin whose router and link `have_parted`.
    pub fn leave(
        &mut self,
        have_parted: impl Fn(RouterId, InterfaceId) -> bool,
        links: &mut Links,
        outbox: &mut Outbox,
    ) {
        for (&origin, join) in &mut self.origins {
            if let Way::Link(link) = join.way
                && have_parted(join.router, link)
            {
                join.way = Way::Leaving;
                outbox.after().link(link, LinkCommand::Leave { origin });
                tell(links, link, &LinkMessage::Leave { origin }, outbox);
            }
        }
    }

    pub fn handle_left(&mut self, progress: Progress) {
        if let Some(join) = self.origins.get_mut(&progress.epoch) {
            (join.way, join.last_events, self.has_work) = (Way::None(progress), LastEvents::Unwatched, true);
        }
    }

    pub fn handle_reached(&mut self, origin: u64) {
        self.origins.entry(origin).and_modify(|join| join.last_events = LastEvents::Here);
        self.has_work = true;
    }

    pub fn handle_finished(&mut self, from: InterfaceId, origin: u64) {
        self.finished.entry(origin).or_default().insert(from);
        self.has_work = true;
    }

    pub fn forget(&mut self, origin: u64) {
        self.origins.remove(&origin);
        self.finished.remove(&origin);
    }

    /// Joins each origin that has had a publisher. Returns the links that bring one of which some events were
    /// never asked for.
    pub fn poll_transmit(
        &mut self,
        origins: &Origins,
        tree: &Tree,
        links: &mut Links,
        outbox: &mut Outbox,
    ) -> Vec<InterfaceId> {
        let mut cut = vec![];
        if !std::mem::take(&mut self.has_work) {
            return cut;
        }
        for state in origins.reachable().filter(|state| state.active_since_ns.is_some()) {
            let way =
                links.iter().find(|link| tree.next_hops.get(&state.router) == Some(&link.adjacency().link));
            let Some(link) = way.filter(|link| link.is_forwarding()).map(|link| link.interface()) else {
                continue;
            };
            let Some(join) = self.origins.get_mut(&state.epoch) else { continue };
            if let Way::None(progress) = &join.way {
                self.last_serial += 1;
                let (serial, progress) = (self.last_serial, progress.clone());
                outbox.after().link(link, LinkCommand::Join { serial, progress: progress.clone() });
                tell(links, link, &LinkMessage::Join { serial, progress }, outbox);
                cut.extend(std::mem::take(&mut join.is_cut).then_some(link));
                join.way = Way::Link(link);
            }
            self.see_off(state, link, links, outbox);
        }
        cut
    }

    /// Tells the way to an origin that is stopping when this router, and all beyond it, have had its last events.
    fn see_off(&mut self, state: &OriginState, link: InterfaceId, links: &mut Links, outbox: &mut Outbox) {
        let (origin, Some(arrivals)) = (state.epoch, state.last.clone()) else { return };
        let are_finished = self.are_finished(origin, links, Some(link));
        let Some(join) = self.origins.get_mut(&origin).filter(|join| matches!(join.way, Way::Link(_))) else {
            return;
        };
        match join.last_events {
            LastEvents::Unwatched => {
                join.last_events = LastEvents::Watched;
                outbox.after().link(link, LinkCommand::Watch { origin, arrivals });
            }
            LastEvents::Here if are_finished => {
                join.last_events = LastEvents::Reported;
                tell(links, link, &LinkMessage::Finished { origin }, outbox);
            }
            _ => {}
        }
    }
}
