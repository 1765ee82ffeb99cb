//! Offers, which flow over the tree away from publishers, and so tell interest where to go.

use std::collections::{BTreeMap, BTreeSet};

use tamis_dataplane::InterfaceId;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;

use super::link::Links;
use crate::catalog::Catalog;
use crate::outbox::Outbox;

#[derive(Default)]
pub(super) struct Offers {
    /// The types newly advertised here, of which other routers are yet to hear.
    unannounced: BTreeSet<TypeId>,
    /// The types that other routers are told are published here.
    announced: BTreeSet<TypeId>,
    /// The types of which it has had events. Others may ask its history for those at any time, so they stay offered.
    published: BTreeSet<TypeId>,
    /// The types that are published beyond a link, and cannot cross it. They are offered so that their gaps are wanted.
    blocked: BTreeSet<(TypeId, InterfaceId)>,
    /// What each peer has been offered.
    offered: BTreeMap<InterfaceId, BTreeSet<TypeId>>,
    /// The types whose offers may be out of date.
    reviews: Vec<(TypeId, Review)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Review {
    /// Offers may be missing.
    Extend,
    /// Those that are no longer true are taken back, too.
    Retract,
}

impl Offers {
    /// A client here has advertised a type. That is kept back until [`announce`](Self::announce).
    pub fn handle_publisher(&mut self, type_id: TypeId) {
        self.unannounced.insert(type_id);
    }

    /// Events of a type have entered here.
    pub fn handle_published(&mut self, type_id: TypeId) {
        self.published.insert(type_id);
    }

    pub fn announce(&mut self, catalog: &Catalog) {
        while let Some(type_id) = self.unannounced.pop_first() {
            if self.is_published(type_id, catalog) {
                self.announced.insert(type_id);
            }
            self.extend(type_id);
        }
    }

    /// A type may have a publisher on a new side of some link.
    pub fn extend(&mut self, type_id: TypeId) {
        self.reviews.push((type_id, Review::Extend));
    }

    /// A type may have lost its last publisher on some side of a link.
    pub fn retract(&mut self, type_id: TypeId, catalog: &Catalog) {
        if !self.is_published(type_id, catalog) {
            self.announced.remove(&type_id);
        }
        self.reviews.push((type_id, Review::Retract));
    }

    /// A type has been removed. The router has no links.
    pub fn forget(&mut self, type_id: TypeId) {
        self.announced.remove(&type_id);
    }

    /// A link has left the tree, which voids all that its peer was offered.
    pub fn handle_link_left(&mut self, link: InterfaceId) {
        self.offered.remove(&link);
        self.blocked.retain(|&(_, own)| own != link);
    }

    /// These are the types that cannot come in by a link.
    pub fn set_blocked(&mut self, link: InterfaceId, types: &BTreeSet<TypeId>) {
        self.blocked.retain(|(type_id, own)| *own != link || types.contains(type_id));
        let new = types.iter().filter(|&&type_id| self.blocked.insert((type_id, link)));
        self.reviews.extend(new.map(|&type_id| (type_id, Review::Extend)));
    }

    pub fn is_offered(&self, link: InterfaceId, type_id: TypeId) -> bool {
        self.offered.get(&link).is_some_and(|offered| offered.contains(&type_id))
    }

    /// Offers a type over each tree link that has a publisher on this side of it, and may subscribe to it.
    pub fn poll_transmit(&mut self, catalog: &Catalog, links: &mut Links, outbox: &mut Outbox) {
        for (id, review) in self.reviews.drain(..) {
            let (name, upstreams) = (catalog.types().name(id), catalog.summaries().of_type(id));
            for link in links.in_tree_mut() {
                let is_published = self.announced.contains(&id)
                    || upstreams.iter().any(|upstream| upstream.link() != link.interface())
                    || self
                        .blocked
                        .range((id, InterfaceId(0))..=(id, InterfaceId(u32::MAX)))
                        .any(|(_, own)| *own != link.interface());
                let offered = is_published && link.grant().may_subscribe(name);
                let sent = self.offered.entry(link.interface()).or_default();
                let is_news = match (offered, review) {
                    (true, _) => sent.insert(id),
                    (false, Review::Retract) => sent.remove(&id),
                    (false, Review::Extend) => false,
                };
                if is_news {
                    link.send(&LinkMessage::Offer { id, offered }, outbox);
                }
            }
        }
    }

    /// An operator may have removed the type since.
    fn is_published(&self, type_id: TypeId, catalog: &Catalog) -> bool {
        let types = catalog.types();
        types.publishers(type_id) > 0 || (self.published.contains(&type_id) && types.is_current(type_id))
    }
}
