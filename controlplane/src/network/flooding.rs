//! Passing link state on. A router that every peer can hear by itself is not repeated to them, or a mesh would carry
//! each state over each of its links. If the routers then fail to agree, all that was withheld is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_wire::message::link::{CostedState, LinkMessage, RouterId};

use super::link::{Link, Links};
use super::topology::{State, Topology};
use crate::outbox::Outbox;

/// A view that has stood for so long without being agreed on may be known to nobody else.
const STALL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Flooding {
    withheld: BTreeMap<InterfaceId, BTreeSet<RouterId>>,
    view_since: Option<Instant>,
}

impl Flooding {
    /// A peer that is in this router's network already has its states.
    pub fn handle_link_up(
        &mut self,
        link: &mut Link,
        is_in_network: bool,
        topology: &Topology,
        outbox: &mut Outbox,
    ) {
        let (me, withheld) = (topology.own().router, self.withheld.entry(link.interface()).or_default());
        let (kept, sent): (Vec<_>, Vec<_>) =
            topology.reachable().partition(|it| is_in_network && link.has_repair() && it.links.router != me);
        withheld.extend(kept.into_iter().map(|state| state.links.router));
        send(link, sent, outbox);
    }

    pub fn handle_link_down(&mut self, link: InterfaceId) {
        self.withheld.remove(&link);
    }

    /// Passes on the states that are news, with which the view has changed.
    pub fn handle_news(
        &mut self,
        news: &[State],
        me: RouterId,
        now: Instant,
        links: &mut Links,
        outbox: &mut Outbox,
    ) {
        self.view_since = Some(now);
        for link in links.iter_mut() {
            let (peer, withheld) =
                (link.adjacency().peer, self.withheld.entry(link.interface()).or_default());
            let hears_itself = |state: &&State| {
                let is_neighbour = state.links.links.iter().any(|adjacency| adjacency.peer == peer);
                link.has_repair() && state.costs.is_some() && state.links.router != me && is_neighbour
            };
            let is_needed = |state: &&State| state.links.router != peer || !link.has_repair();
            let (kept, sent): (Vec<_>, Vec<_>) = news.iter().filter(is_needed).partition(hears_itself);
            withheld.extend(kept.into_iter().map(|state| state.links.router));
            send(link, sent, outbox);
        }
    }

    /// The routers have yet to agree on a tree.
    pub fn handle_unswept(
        &mut self,
        now: Instant,
        topology: &Topology,
        links: &mut Links,
        outbox: &mut Outbox,
    ) {
        if self.view_since.is_some_and(|since| now - since >= STALL) {
            for (id, withheld) in
                std::mem::take(&mut self.withheld).into_iter().filter(|(_, it)| !it.is_empty())
            {
                send(
                    &mut links[id],
                    topology.reachable().filter(|it| withheld.contains(&it.links.router)).collect(),
                    outbox,
                );
            }
        }
    }
}

fn send(link: &mut Link, states: Vec<&State>, outbox: &mut Outbox) {
    let (mut plain, mut costed) = (vec![], vec![]);
    for State { links, costs } in states {
        match costs.as_ref().filter(|_| link.has_repair()) {
            Some(costs) => costed.push(CostedState { state: links.clone(), costs: costs.to_vec() }),
            None => plain.push(links.clone()),
        }
    }
    if !plain.is_empty() {
        link.send(&LinkMessage::States { states: plain }, outbox);
    }
    if !costed.is_empty() {
        link.send(&LinkMessage::CostedStates { states: costed }, outbox);
    }
}
