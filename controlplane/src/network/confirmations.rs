//! Learning that what this router has said is in force at every router that it concerns.
//!
//! A probe follows the changes over each tree link that has had any. The far router passes the
//! changes on, probes its own links in turn, and echoes when they have. A link over which nothing
//! has changed is not probed, so a change that leaves a summary as it is costs no message.

use std::collections::{BTreeMap, VecDeque};

use tamis_dataplane::InterfaceId;
use tamis_wire::message::link::LinkMessage;

use super::link::Links;
use crate::outbox::Outbox;

/// A peer that probes faster than it can be answered shares the last of this many echoes.
const MAX_ECHOES: usize = 64;

/// One wait for the network.
#[derive(Default)]
pub(crate) struct Confirmation {
    /// The tree in which the probes were requested. In another, they are requested again.
    epoch: Option<u64>,
    /// The probe that each link must have echoed.
    probes: Vec<(InterfaceId, u64)>,
}

impl Confirmation {
    fn poll(&mut self, epoch: u64, links: &mut Links, except: Option<InterfaceId>) -> bool {
        if self.epoch != Some(epoch) {
            let links = links.in_tree_mut().filter(|link| Some(link.interface()) != except);
            self.probes = links.map(|link| (link.interface(), link.probes_mut().request())).collect();
            self.epoch = Some(epoch);
        }
        // Losing a link changes the tree, so a link that is missing here has confirmed nothing.
        self.probes
            .iter()
            .all(|&(id, probe)| links.get(id).is_some_and(|link| link.probes().is_echoed(probe)))
    }
}

#[derive(Default)]
pub(super) struct Confirmations {
    /// How many trees there have been.
    epoch: u64,
    /// Each peer's probes that are yet to be echoed, oldest first.
    unechoed: BTreeMap<InterfaceId, VecDeque<(u64, Confirmation)>>,
}

impl Confirmations {
    /// What was confirmed in the old tree may not have reached the routers of the new one.
    pub fn handle_new_tree(&mut self, links: &mut Links) {
        self.epoch += 1;
        for link in links.iter_mut() {
            link.probes_mut().handle_news();
        }
    }

    pub fn handle_probe(&mut self, from: InterfaceId, version: u64) {
        let probes = self.unechoed.entry(from).or_default();
        probes.truncate(MAX_ECHOES - 1);
        probes.push_back((version, Confirmation::default()));
    }

    pub fn handle_link_down(&mut self, link: InterfaceId) {
        self.unechoed.remove(&link);
    }

    pub fn owes_echoes(&self) -> bool {
        !self.unechoed.is_empty()
    }

    /// Whether all that was said before `confirmation` was first polled is now in force beyond every
    /// link. Call it only while the tree is settled, after the summaries have been sent.
    pub fn poll_confirmed(&self, confirmation: &mut Confirmation, links: &mut Links) -> bool {
        confirmation.poll(self.epoch, links, None)
    }

    /// Echoes each peer's newest probe that all other links have confirmed. An echo also follows this
    /// side's interest, which is what a new publisher waits for. The same conditions hold as above.
    pub fn poll_echoes(&mut self, links: &mut Links, outbox: &mut Outbox) {
        for (&from, probes) in &mut self.unechoed {
            let mut newest = None;
            for (nth, (version, confirmation)) in probes.iter_mut().enumerate() {
                if confirmation.poll(self.epoch, links, Some(from)) {
                    newest = Some((nth, *version));
                }
            }
            if let Some((nth, version)) = newest
                && !links[from].probes().is_behind()
            {
                links[from].send(&LinkMessage::Echo { version }, outbox);
                probes.drain(..=nth);
            }
        }
        self.unechoed.retain(|_, probes| !probes.is_empty());
    }
}
