//! Word of `block` subscribers. A link holds publishers back, and loses nothing, exactly while one is beyond it: a
//! numbered link for the types that those want, and any other for all.

use std::collections::{BTreeMap, BTreeSet};

use tamis_dataplane::{Command, InterfaceId, LinkCommand};
use tamis_wire::frame::TypeId;
use tamis_wire::message::OnSlow;
use tamis_wire::message::link::LinkMessage;

use super::link::{Link, Links};
use crate::outbox::Outbox;

/// What the `block` subscribers of one side want.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Blockers {
    /// Whether there is any.
    pub any: bool,
    pub types: BTreeSet<TypeId>,
}

#[derive(Default)]
pub(super) struct Blocking {
    here: Blockers,
    /// What each peer has told of its side, and has been told of this one.
    beyond: BTreeMap<InterfaceId, Blockers>,
    told: BTreeMap<InterfaceId, Blockers>,
    has_changed: bool,
}

impl Blocking {
    pub fn handle_clients(&mut self, here: Blockers) {
        self.has_changed |= self.here != here;
        self.here = here;
    }

    /// A peer without the right to block is not believed.
    pub fn handle_peer(&mut self, link: &Link, any: bool, outbox: &mut Outbox) {
        let (id, any) = (link.interface(), any && link.grant().block);
        if std::mem::replace(&mut self.beyond.entry(id).or_default().any, any) != any {
            outbox.after().push(id, Command::OnSlow(if any { OnSlow::Block } else { OnSlow::Drop }));
            self.has_changed = true;
        }
    }

    /// The same for their types.
    pub fn handle_peer_types(&mut self, link: &Link, types: BTreeSet<TypeId>, outbox: &mut Outbox) {
        let (id, types) = (link.interface(), if link.grant().block { types } else { BTreeSet::new() });
        outbox.after().link(id, LinkCommand::Block(types.iter().copied().collect()));
        self.beyond.entry(id).or_default().types = types;
        self.has_changed = true;
    }

    /// All that a peer has told is void.
    pub fn handle_void(&mut self, link: &Link, outbox: &mut Outbox) {
        self.handle_peer(link, false, outbox);
        self.handle_peer_types(link, BTreeSet::new(), outbox);
        self.beyond.remove(&link.interface());
    }

    /// A link has begun to number its events, and its core knows nothing yet.
    pub fn handle_numbered(&self, link: InterfaceId, outbox: &mut Outbox) {
        let types = self.beyond.get(&link).into_iter().flat_map(|beyond| &beyond.types);
        outbox.after().link(link, LinkCommand::Block(types.copied().collect()));
    }

    /// A link has joined the tree, or left it. Either way its peer holds nothing that it was told.
    pub fn handle_tree_change(&mut self, link: InterfaceId) {
        self.told.remove(&link);
        self.has_changed = true;
    }

    /// Tells each peer in the tree what has changed on this side of its link.
    pub fn poll_transmit(&mut self, links: &mut Links, outbox: &mut Outbox) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        let beyond = Vec::from_iter(self.beyond.iter().filter(|(id, _)| links[**id].is_in_tree()));
        for link in links.in_tree_mut() {
            let mut side = self.here.clone();
            for (_, other) in beyond.iter().filter(|(id, _)| **id != link.interface()) {
                side.any |= other.any;
                side.types.extend(&other.types);
            }
            let told = self.told.entry(link.interface()).or_default();
            if told.any != side.any {
                link.send(&LinkMessage::Blocking { blocking: side.any }, outbox);
            }
            if told.types != side.types && link.has_repair() {
                link.send(&LinkMessage::BlockingTypes { ids: side.types.iter().copied().collect() }, outbox);
            }
            *told = side;
        }
    }
}
