//! Types whose events cannot cross a link. They are lost for as long as that lasts, so their subscribers are told again and
//! again: at once when a router or a client begins to want the type, and otherwise every few seconds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{GapReason, Loss};

use super::Context;
use super::offers::Offers;
use super::peer_types::PeerTypes;

const REMINDER: Duration = Duration::from_secs(10);

/// A type that is declared here, and conflicts with a peer's.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Conflict {
    /// Whether the peer has publishers of it, and whether it has been told that this side has.
    is_incoming: bool,
    is_outgoing: bool,
    /// These change when somebody here begins to want it, and somebody beyond the link.
    wishes: (u64, u64),
}

#[derive(Default)]
pub(super) struct Conflicts(BTreeMap<(InterfaceId, TypeId), (Conflict, Instant)>);

impl Conflicts {
    /// Announces those of a link's that are due. The link goes on forwarding, so nothing else would tell either side.
    pub fn review(
        &mut self,
        link: InterfaceId,
        types: &PeerTypes,
        offers: &mut Offers,
        context: &mut Context<'_>,
    ) {
        let Context { now, catalog, outbox, .. } = context;
        let all = types.conflicting().filter_map(|(name, is_incoming, wishes)| {
            let type_id = catalog.types().declared(name).ok()?;
            let (is_outgoing, wishes) =
                (offers.is_offered(link, type_id), (catalog.audience_joins(type_id), wishes));
            Some((type_id, Conflict { is_incoming, is_outgoing, wishes }))
        });
        let (all, now) = (BTreeMap::from_iter(all), *now);
        offers.set_blocked(link, &all.iter().filter(|(_, it)| it.is_incoming).map(|(&id, _)| id).collect());
        self.0.retain(|(own, type_id), _| *own != link || all.contains_key(type_id));
        for (type_id, conflict) in all {
            let told = self.0.get(&(link, type_id));
            if told.is_some_and(|&(told, at)| told == conflict && now - at < REMINDER) {
                continue;
            }
            self.0.insert((link, type_id), (conflict, now));
            if conflict.is_incoming {
                outbox.after().push(link, Command::Interrupt(type_id));
            }
            if conflict.is_outgoing {
                let mut gap = vec![];
                Loss { reason: GapReason::Route, count: None }.put_frame(type_id, &mut gap);
                outbox.after().push(link, Command::Send(gap));
            }
        }
    }

    pub fn handle_link_down(&mut self, link: InterfaceId) {
        self.0.retain(|&(own, _), _| own != link);
    }
}
