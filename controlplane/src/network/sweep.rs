//! Changing from one tree to another without doubling or reordering an event.
//!
//! A link that leaves the tree stops at once. A link that joins it forwards only after three rounds
//! have gone from the leaves to the root and back, in the same queues as events, among routers that
//! all hold the same view:
//!
//! 1. Every old link has stopped, and offers have reached the root.
//! 2. Every event that crossed an old link is ahead of the sweep; offers are everywhere, and
//!    interest has reached the root.
//! 3. Interest is everywhere, so a stream that resumes is whole from its gap notice on.
//!
//! A link that is in both trees forwards throughout.
//!
//! Where events are numbered, numbers rule out doubles and reordering, and the rounds overtake the events. They then
//! only tell that every router holds this view, and that its interest is in force.

use std::collections::BTreeMap;

use tamis_dataplane::InterfaceId;
use tamis_wire::message::link::{LinkMessage, View};

use super::link::{Link, Links};
use super::topology::Tree;
use crate::outbox::Outbox;

const ROUNDS: u8 = 3;

pub(super) struct Sweep {
    tree: Tree,
    /// How many rounds are over here.
    rounds: u8,
    stage: Stage,
    /// The last round that each peer has reported as a child. It may be of a view that is yet to be held here.
    reports: BTreeMap<InterfaceId, (View, u8)>,
}

/// How far the next round has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    WaitingForChildren,
    WaitingForParent,
    Returned,
}

impl Sweep {
    pub fn new(is_numbered: bool) -> Self {
        let (links, next_hops) = Default::default();
        let tree = Tree { view: View(0), is_numbered, parent: None, links, next_hops };
        Self { tree, rounds: 0, stage: Stage::WaitingForChildren, reports: BTreeMap::new() }
    }

    /// The tree that is being changed to, or has been.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn is_over(&self) -> bool {
        self.rounds == ROUNDS
    }

    /// Whether the last round has come back from the parent, and only the links are left to open.
    pub fn is_ending(&self) -> bool {
        self.stage == Stage::Returned && self.rounds + 1 == ROUNDS
    }

    /// Starts again, for a new tree.
    pub fn handle_tree(&mut self, tree: Tree) {
        debug_assert_ne!(tree.view, self.tree.view);
        (self.tree, self.rounds, self.stage) = (tree, 0, Stage::WaitingForChildren);
    }

    /// A child and everything below it has finished a round.
    pub fn handle_swept(&mut self, from: InterfaceId, view: View, round: u8) {
        self.reports.insert(from, (view, round));
    }

    /// The whole tree has finished a round, if that is what the parent was to say.
    pub fn handle_sweep(&mut self, from: &Link, view: View, round: u8) {
        let is_awaited =
            self.stage == Stage::WaitingForParent && (view, round) == (self.tree.view, self.rounds + 1);
        if is_awaited && self.is_parent(from) {
            self.stage = Stage::Returned;
        }
    }

    pub fn handle_link_down(&mut self, link: InterfaceId) {
        self.reports.remove(&link);
    }

    /// Takes the sweep as far as it can go. All that this router has to say must have been sent.
    pub fn poll_transmit(&mut self, links: &mut Links, outbox: &mut Outbox) {
        while !self.is_over() {
            match self.stage {
                Stage::WaitingForChildren if self.have_children_reported(links) => self.report(links, outbox),
                Stage::WaitingForChildren | Stage::WaitingForParent => return,
                Stage::Returned => self.finish_round(links, outbox),
            }
        }
    }

    fn have_children_reported(&self, links: &Links) -> bool {
        let is_current = |&(view, round): &(View, u8)| view == self.tree.view && round > self.rounds;
        let mut children = links.iter().filter(|link| link.is_in_tree() && !self.is_parent(link));
        children.all(|child| self.reports.get(&child.interface()).is_some_and(is_current))
    }

    /// At the root, the round turns back.
    fn report(&mut self, links: &mut Links, outbox: &mut Outbox) {
        self.stage = Stage::Returned;
        if let Some(parent) = links.iter_mut().find(|link| self.is_parent(link)) {
            parent.send(&LinkMessage::Swept { view: self.tree.view, round: self.rounds + 1 }, outbox);
            self.stage = Stage::WaitingForParent;
        }
    }

    fn finish_round(&mut self, links: &mut Links, outbox: &mut Outbox) {
        self.rounds += 1;
        self.stage = Stage::WaitingForChildren;
        debug_assert!(self.rounds <= ROUNDS);
        if self.is_over() {
            for link in links.in_tree_mut() {
                link.set_forwarding(true, outbox);
            }
        }
        for child in links.in_tree_mut().filter(|link| !self.is_parent(link)) {
            child.send(&LinkMessage::Sweep { view: self.tree.view, round: self.rounds }, outbox);
        }
    }

    fn is_parent(&self, link: &Link) -> bool {
        Some(link.adjacency().link) == self.tree.parent
    }
}
