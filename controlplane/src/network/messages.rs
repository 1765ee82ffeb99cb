//! Which part of the network each of a peer's messages is for.

use tamis_dataplane::{InterfaceId, LinkCommand};
use tamis_wire::message::link::{CostedState, LinkMessage};
use tamis_wire::message::{Code, Refusal};

use super::Context;
use super::blocking::Blocking;
use super::confirmations::Confirmations;
use super::link::Links;
use super::peer_types::PeerTypes;
use super::repair::Repair;
use super::summary_sender::SummarySender;
use super::sweep::Sweep;
use super::topology::{State, Topology};

/// One link, with the parts that its messages reach.
pub(super) struct Messages<'a> {
    pub from: InterfaceId,
    pub types: &'a mut PeerTypes,
    pub links: &'a mut Links,
    pub topology: &'a mut Topology,
    pub sweep: &'a mut Sweep,
    pub repair: &'a mut Repair,
    pub summary_sender: &'a mut SummarySender,
    pub blocking: &'a mut Blocking,
    pub confirmations: &'a mut Confirmations,
}

impl Messages<'_> {
    /// An error ends the link.
    pub fn handle_message(self, message: LinkMessage, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (from, link, types) = (self.from, &mut self.links[self.from], self.types);
        match message {
            LinkMessage::Hello { .. } | LinkMessage::Lane { .. } | LinkMessage::Welcome { .. } => {
                return Err(Refusal::new(Code::Protocol, "the peer greeted twice"));
            }
            LinkMessage::Heartbeat { interval_ms } => link.handle_heartbeat(interval_ms),
            LinkMessage::States { states } => {
                for links in states {
                    self.topology.handle_state(State { links, costs: None }, context.now)?;
                }
            }
            LinkMessage::Swept { view, round } => self.sweep.handle_swept(from, view, round),
            LinkMessage::Sweep { view, round } => {
                self.sweep.handle_sweep(link, view, round);
                // The last round needs nothing more said. An offer right behind it is from a publisher
                // that has waited for it, and must find the links open, or they would announce a gap.
                if self.sweep.is_ending() {
                    self.sweep.poll_transmit(self.links, context.outbox);
                }
            }
            LinkMessage::Standby => {
                link.set_forwarding(false, context.outbox);
                types.handle_standby(context.catalog);
                self.blocking.handle_void(link, context.outbox);
                self.repair.handle_link_left(from, self.links, context);
            }
            LinkMessage::Type { id, schema } => {
                types.handle_type(id, schema, context.catalog, context.tuning)?
            }
            LinkMessage::Offer { id, offered } => types.handle_offer(id, offered)?,
            LinkMessage::Interest { id, changes } => types.handle_interest(id, changes, context.catalog)?,
            LinkMessage::Forget { id } => types.handle_forget(id, context.catalog)?,
            LinkMessage::Mark => _ = link.send(&LinkMessage::Marked, context.outbox),
            LinkMessage::Marked => self.summary_sender.handle_marked(from),
            LinkMessage::Blocking { blocking } => self.blocking.handle_peer(link, blocking, context.outbox),
            LinkMessage::Probe { version } => self.confirmations.handle_probe(from, version),
            LinkMessage::Echo { version } => link.probes_mut().handle_echo(version),
            // With their feature, those two do not come here.
            LinkMessage::Ask { .. } | LinkMessage::Answer { .. } => return Err(unnamed_feature()),
            _ if !link.has_repair() => return Err(unnamed_feature()),
            LinkMessage::CostedStates { states } => {
                for CostedState { state, costs } in states {
                    self.topology
                        .handle_state(State { links: state, costs: Some(costs.into()) }, context.now)?;
                }
            }
            LinkMessage::Origins { origins } => self.repair.handle_origins(from, origins, context)?,
            LinkMessage::Join { serial, progress } => {
                self.repair.handle_join(from, serial, progress, context)?
            }
            LinkMessage::Leave { origin } => {
                context.outbox.before().link(from, LinkCommand::StopSupply { origin })
            }
            LinkMessage::Fetch { id, fetch } => self.repair.handle_fetch(from, id, *fetch)?,
            LinkMessage::Finished { origin } => self.repair.handle_finished(from, origin),
            LinkMessage::BlockingTypes { ids } => {
                self.blocking.handle_peer_types(
                    link,
                    ids.into_iter().filter_map(|id| types.local(id)).collect(),
                    context.outbox,
                );
            }
        }
        Ok(())
    }
}

fn unnamed_feature() -> Refusal {
    Refusal::new(Code::Protocol, "a message needs a feature that the greeting did not name")
}
