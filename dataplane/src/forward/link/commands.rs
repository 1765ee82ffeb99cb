//! What the control plane has a core do about its links, and what a core does for them each round.

use tamis_index::InterfaceId;

use crate::forward::Forwarder;
use crate::forward::runs::Feeder;
use crate::{LinkCommand, Routes};

/// Links hear how far this core has got once it has had so many more arrivals, and not only with each tick. A
/// failover reads history from there, which must still hold it.
const HEAD_ARRIVALS: u64 = 4_096;

impl Forwarder {
    pub(in crate::forward) fn handle_link_command(
        &mut self,
        routes: &Routes,
        id: InterfaceId,
        command: LinkCommand,
    ) {
        let Some((inbound, parts)) = self.inbound(routes, id) else { return };
        let (has_ended, egress) = (inbound.input().has_ended(), parts.egress);
        let Some(input) = inbound.input_mut().link() else { return };
        match command {
            LinkCommand::Number(_) if has_ended => {}
            LinkCommand::Number(is_numbered) => {
                input.set_numbered(Some(is_numbered), &mut egress.shared);
                egress.with_outbound(id, |outbound, shared| outbound.set_numbered(is_numbered, shared));
                self.links.insert(id);
            }
            LinkCommand::Join { serial, progress } => input.join(serial, progress, &mut egress.shared),
            LinkCommand::Leave { origin } => input.leave(origin, &mut egress.shared),
            LinkCommand::Watch { origin, arrivals } => input.watch(origin, arrivals, &mut egress.shared),
            LinkCommand::Expect { fetch, to, ticket, bytes } => {
                input.expect(fetch, (to, ticket), bytes, &mut egress.shared)
            }
            LinkCommand::Supply { .. } | LinkCommand::Serve { .. } if has_ended => {}
            LinkCommand::Supply { serial, progress, ticket } => {
                egress.with_link(id, |link, sender, shared| {
                    link.handle_join(serial, progress, ticket, sender, shared)
                });
            }
            LinkCommand::StopSupply { origin } => {
                egress.with_link(id, |link, sender, shared| link.handle_leave(origin, sender, shared))
            }
            LinkCommand::Serve { ticket, fetch, wants } => {
                egress.with_link(id, |link, sender, shared| link.serve(ticket, fetch, wants, sender, shared));
            }
            LinkCommand::Block(types) => {
                egress.with_link(id, |link, sender, shared| link.set_blocking(types, sender, shared))
            }
        }
    }

    /// An interface holds back a publisher or a link's stream, or lets it go.
    pub(in crate::forward) fn set_held(&mut self, holder: InterfaceId, feeder: Feeder, is_held: bool) {
        let mut mark = None;
        self.with_input(feeder.interface, |input| {
            let link = input.link().filter(|link| link.is_numbered());
            let is_whole = link.is_none();
            mark = link.and_then(|link| link.set_held(holder, feeder, is_held));
            // A link may have been held as a whole before it was numbered.
            input.set_held(holder, is_held && is_whole);
        });
        if let Some(mark) = mark {
            self.egress.with_link(feeder.interface, |_, sender, shared| sender.send_mark(&mark, shared));
        }
    }

    /// Tells each peer how much has been read from it, and how far the origins have come.
    pub(in crate::forward) fn report_to_links(&mut self, routes: &Routes) {
        self.egress.report_head(HEAD_ARRIVALS);
        self.settle(routes);
        let Self { links, inputs, placement, egress, .. } = self;
        while let Some(origin) = egress.shared.heads.poll_moved() {
            for &id in &*links {
                egress.with_link(id, |link, sender, shared| link.cover(origin, sender, shared));
            }
        }
        for &id in &*links {
            let Some(input) = inputs[placement.slot(id)].as_mut().map(|inbound| inbound.input_mut()) else {
                continue;
            };
            let bytes = input.traffic().flow.bytes_in.get();
            if let Some(mark) = input.link().and_then(|link| link.poll_report(bytes)) {
                egress.with_link(id, |_, sender, shared| sender.send_mark(&mark, shared));
            }
        }
    }
}
