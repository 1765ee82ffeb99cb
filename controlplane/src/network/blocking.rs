//! Word of `block` subscribers. A link holds publishers back, and loses nothing, exactly while one is beyond it.

use std::collections::BTreeSet;

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::message::OnSlow;
use tamis_wire::message::link::LinkMessage;

use super::link::{Link, Links};
use crate::outbox::Outbox;

#[derive(Default)]
pub(super) struct Blocking {
    /// Whether this router has such a subscriber.
    is_here: bool,
    /// The links whose peers have told of one on their side.
    beyond: BTreeSet<InterfaceId>,
    /// The links whose peers have been told of one on this side.
    told: BTreeSet<InterfaceId>,
    has_changed: bool,
}

impl Blocking {
    pub fn handle_clients(&mut self, blocking: bool) {
        self.is_here = blocking;
        self.has_changed = true;
    }

    /// A peer without the right to block is not believed.
    pub fn handle_peer(&mut self, link: &Link, blocking: bool, outbox: &mut Outbox) {
        let (id, blocking) = (link.interface(), blocking && link.grant().block);
        let has_changed = set(&mut self.beyond, id, blocking);
        if has_changed {
            outbox.after().push(id, Command::OnSlow(if blocking { OnSlow::Block } else { OnSlow::Drop }));
            self.has_changed = true;
        }
    }

    /// A link has joined the tree, or left it. Either way its peer holds nothing that it was told.
    pub fn handle_tree_change(&mut self, link: InterfaceId) {
        self.told.remove(&link);
        self.has_changed = true;
    }

    /// Tells each peer in the tree what has changed on this side of its link.
    pub fn poll_transmit(&mut self, links: &mut Links, outbox: &mut Outbox) {
        if !self.has_changed {
            return;
        }
        self.has_changed = false;
        let beyond: Vec<InterfaceId> =
            self.beyond.iter().copied().filter(|&id| links[id].is_in_tree()).collect();
        for link in links.in_tree_mut() {
            let blocking = self.is_here || beyond.iter().any(|&other| other != link.interface());
            let is_news = set(&mut self.told, link.interface(), blocking);
            if is_news {
                link.send(&LinkMessage::Blocking { blocking }, outbox);
            }
        }
    }
}

/// Puts a link into a set, or takes it out. Returns whether that changed the set.
fn set(links: &mut BTreeSet<InterfaceId>, link: InterfaceId, is_member: bool) -> bool {
    if is_member { links.insert(link) } else { links.remove(&link) }
}
