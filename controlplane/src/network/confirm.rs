//! Learning that what this router has said is in force at every router that it concerns.
//!
//! A probe follows the changes over each tree link that has had any. The far router passes the
//! changes on, probes its own links in turn, and echoes when they have. A link over which nothing
//! has changed is not probed, so a change that leaves a summary as it is costs no message.

use tamis_dataplane::InterfaceId;
use tamis_wire::message::link::LinkMessage;

use super::Network;
use crate::outbox::Outbox;

/// A peer that probes faster than it can be answered shares the last of this many echoes.
const MAX_ECHOES: usize = 64;

/// One wait for the network.
#[derive(Default)]
pub(crate) struct Confirmation {
    /// The tree in which the probes were counted. In another, they are counted again.
    epoch: Option<u64>,
    /// The probe that each link must have echoed.
    probes: Vec<(InterfaceId, u64)>,
}

impl Network {
    /// Whether all that was said before `confirmation` was first shown here is now in force beyond
    /// every link but `except`. Call it after the summaries have been sent, and before `send_probes`.
    pub fn is_confirmed(&mut self, confirmation: &mut Confirmation, except: Option<InterfaceId>) -> bool {
        if !self.is_settled() {
            return false;
        }
        if confirmation.epoch.replace(self.epoch) != Some(self.epoch) {
            let links =
                self.links.values_mut().filter(|link| link.attached && Some(link.interface) != except);
            let needs = links.map(|link| {
                link.probes.wanted |= link.probes.unprobed;
                (link.interface, link.probes.sent + u64::from(link.probes.unprobed))
            });
            confirmation.probes = needs.collect();
        }
        confirmation
            .probes
            .iter()
            .all(|(id, probe)| self.links.get(&id.0).is_none_or(|link| link.probes.echoed >= *probe))
    }

    pub(super) fn handle_probe(&mut self, from: InterfaceId, version: u64) {
        let echoes = &mut self.link(from).echoes;
        echoes.truncate(MAX_ECHOES - 1);
        echoes.push_back((version, Confirmation::default()));
    }

    /// An echo also follows this side's interest, which is what a new publisher waits for.
    pub fn send_echoes(&mut self, outbox: &mut Outbox) {
        let probed: Vec<_> =
            self.links.values().filter(|link| !link.echoes.is_empty()).map(|link| link.interface).collect();
        for id in probed {
            let mut echoes = std::mem::take(&mut self.link(id).echoes);
            let confirmed =
                echoes.iter_mut().map(|(_, confirmation)| self.is_confirmed(confirmation, Some(id)));
            let done = confirmed.enumerate().filter_map(|(nth, confirmed)| confirmed.then_some(nth)).last();
            let link = self.link(id);
            if let Some(nth) = done.filter(|_| !link.probes.behind) {
                link.tell(&LinkMessage::Echo { version: echoes[nth].0 }, outbox);
                echoes.drain(..=nth);
            }
            link.echoes = echoes;
        }
    }

    pub fn send_probes(&mut self, outbox: &mut Outbox) {
        for link in self.links.values_mut().filter(|link| link.probes.wanted && !link.probes.behind) {
            link.probes.sent += 1;
            (link.probes.wanted, link.probes.unprobed) = (false, false);
            link.tell(&LinkMessage::Probe { version: link.probes.sent }, outbox);
        }
    }
}
