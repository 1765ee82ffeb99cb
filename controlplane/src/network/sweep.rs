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

use tamis_dataplane::{Command, InterfaceId, Role};
use tamis_wire::message::link::{LinkMessage, View};

use super::topology::Tree;
use super::{Context, Link, Network};
use crate::outbox::Outbox;

const ROUNDS: u8 = 3;

pub(crate) struct Sweep {
    pub tree: Tree,
    /// How many rounds are over here.
    rounds: u8,
    stage: Stage,
}

/// How far the next round has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    WaitingForChildren,
    WaitingForParent,
    Returned,
}

impl Sweep {
    pub fn new(tree: Tree) -> Self {
        Self { tree, rounds: 0, stage: Stage::WaitingForChildren }
    }

    pub fn is_over(&self) -> bool {
        self.rounds == ROUNDS
    }
}

impl Network {
    pub(super) fn adopt(&mut self, tree: Tree, context: &mut Context<'_>) {
        if tree.view == self.sweep.tree.view {
            return;
        }
        self.epoch += 1;
        for id in self.link_ids() {
            let link = self.link(id);
            let attached = tree.links.contains(&link.peer.link);
            // What was confirmed in the old tree may not have reached the routers of the new one.
            link.probes.unprobed = true;
            if std::mem::replace(&mut link.attached, attached) == attached {
                continue;
            }
            if !attached {
                set_forwarding(link, false, context.outbox);
                link.offers.clear();
                link.told_blocking = false;
                link.tell(&LinkMessage::Standby, context.outbox);
            }
            self.review_link(id, context);
        }
        self.sweep = Sweep::new(tree);
    }

    pub(super) fn handle_sweep(&mut self, from: InterfaceId, view: View, round: u8, outbox: &mut Outbox) {
        let from_parent = Some(self.link(from).peer.link) == self.sweep.tree.parent;
        let sweep = &mut self.sweep;
        if from_parent
            && (view, round, sweep.stage) == (sweep.tree.view, sweep.rounds + 1, Stage::WaitingForParent)
        {
            sweep.stage = Stage::Returned;
            // The last round needs nothing more said. An offer right behind it is from a publisher
            // that has waited for it, and must find the links open, or they would announce a gap.
            if round == ROUNDS {
                self.advance_sweep(outbox);
            }
        }
    }

    /// Takes the sweep as far as it can go. All that this router has to say must have been sent.
    pub(super) fn advance_sweep(&mut self, outbox: &mut Outbox) {
        let Self { sweep, links, .. } = self;
        let (view, parent) = (sweep.tree.view, sweep.tree.parent);
        let is_child = |link: &Link| link.attached && Some(link.peer.link) != parent;
        while !sweep.is_over() {
            let round = sweep.rounds + 1;
            let has_swept = |link: &Link| link.swept.is_some_and(|swept| swept.0 == view && swept.1 >= round);
            match sweep.stage {
                Stage::WaitingForChildren if links.values().filter(|link| is_child(link)).all(has_swept) => {
                    sweep.stage = match links.values_mut().find(|link| Some(link.peer.link) == parent) {
                        Some(parent) => {
                            parent.tell(&LinkMessage::Swept { view, round }, outbox);
                            Stage::WaitingForParent
                        }
                        None => Stage::Returned,
                    };
                }
                Stage::WaitingForChildren | Stage::WaitingForParent => return,
                Stage::Returned => {
                    (sweep.rounds, sweep.stage) = (round, Stage::WaitingForChildren);
                    for link in links.values_mut().filter(|link| link.attached && round == ROUNDS) {
                        set_forwarding(link, true, outbox);
                    }
                    for child in links.values_mut().filter(|link| is_child(link)) {
                        child.tell(&LinkMessage::Sweep { view, round }, outbox);
                    }
                }
            }
        }
    }
}

pub(super) fn set_forwarding(link: &mut Link, forwarding: bool, outbox: &mut Outbox) {
    if std::mem::replace(&mut link.forwarding, forwarding) != forwarding {
        tracing::info!(peer = link.peer.name, "a link {}", if forwarding { "forwards" } else { "stands by" });
        outbox.after.push(link.interface, Command::Role(Role::Link { forwarding }));
    }
}
