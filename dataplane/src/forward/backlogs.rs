//! Whose backlog a core tests next.
//!
//! Interfaces take turns. As with new flows in fq_codel, one that had no backlog goes first for one
//! slice, so a subscriber that is only now and then past its share does not wait for those that always are.

use std::collections::VecDeque;

use tamis_index::InterfaceId;

use super::backlog::Backlog;
use super::output::Output;

/// The work of one turn.
pub const SLICE: usize = 8_000;
const SPARE_BACKLOGS: usize = 16;

#[derive(Default)]
pub struct Backlogs {
    new: VecDeque<InterfaceId>,
    old: VecDeque<InterfaceId>,
    #[expect(clippy::vec_box, reason = "it is the boxes that are kept")]
    spare: Vec<Box<Backlog>>,
}

impl Backlogs {
    pub fn has_work(&self) -> bool {
        !self.new.is_empty() || !self.old.is_empty()
    }

    /// An empty backlog for an interface, which then waits for a turn.
    pub fn open(&mut self, output: &Output) -> Box<Backlog> {
        self.new.push_back(output.sender().id());
        let Some(mut backlog) = self.spare.pop() else { return Box::new(Backlog::new(output)) };
        backlog.reassign(output);
        backlog
    }

    /// Takes back one that was emptied in its turn.
    pub fn close(&mut self, backlog: Box<Backlog>) {
        if self.spare.len() < SPARE_BACKLOGS {
            self.spare.push(backlog);
        }
    }

    /// Whose turn it is. A round's first goes to an old backlog, so that new ones cannot starve those.
    pub fn poll_turn(&mut self, is_first: bool) -> Option<InterfaceId> {
        let (first, second) =
            if is_first { (&mut self.old, &mut self.new) } else { (&mut self.new, &mut self.old) };
        first.pop_front().or_else(|| second.pop_front())
    }

    /// An interface has had its turn, and needs another.
    pub fn requeue(&mut self, id: InterfaceId) {
        self.old.push_back(id);
    }

    pub fn withdraw(&mut self, id: InterfaceId) {
        self.new.retain(|&other| other != id);
        self.old.retain(|&other| other != id);
    }
}
