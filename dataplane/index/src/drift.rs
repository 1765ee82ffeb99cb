//! Upkeep: looking again at nodes whose pieces have drifted, and rebuilding them in bounded steps.
//!
//! A small subtree is rebuilt at once. A large one becomes a *move*: events search both the old
//! subtree and the new, insertions go to the new, and each step carries a few pieces across.

use std::mem;

use crate::found::ones;
use crate::leaf::Leaf;
use crate::node::{Branch, Node};
use crate::piece::PieceId;
use crate::plan::{Fork, Place, Plan, Planner, SAMPLE};
use crate::probe::Hasher;
use crate::split::{MAIN, REST, Split};
use crate::tree::Editor;

/// The most pieces that are rebuilt at once.
const AT_ONCE: usize = 192;
/// The pieces that one step moves.
const MOVES: usize = 48;
/// A new split must score this much of the old one's score, or less, to be worth a rebuild.
const GAIN: f32 = 0.7;

impl Editor<'_> {
    /// One step of upkeep at or below a node that [`Node::is_pending`].
    pub fn tend(&mut self, node: &mut Node, place: Place) {
        match node {
            Node::Branch(Branch { split: Split::Moving, .. }) => self.carry(node, place),
            Node::Branch(branch) if branch.block.head().is_due() => self.review(node, place),
            Node::Branch(branch) => self.tend_child(branch, place),
            _ => {}
        }
    }

    fn tend_child(&mut self, branch: &mut Branch, place: Place) {
        let (head, children) = self.heap.edit(&mut branch.block);
        let Some(bit) = ones(head.pending).next() else { return };
        let marked = || (bit..branch.split.children()).step_by(64);
        if let Some(nth) = marked().find(|&nth| children[nth].is_pending()) {
            self.tend(&mut children[nth], place.below(branch.split, head.copies, nth));
        }
        if !marked().any(|nth| children[nth].is_pending()) {
            head.pending &= !(1 << bit);
        }
    }

    fn review(&mut self, node: &mut Node, place: Place) {
        let (len, sample) = (node.len(), self.sample(node));
        let Node::Branch(Branch { split, block, .. }) = node else { return };
        let head = self.heap.edit(block).0;
        let has_shrunk = head.len < head.reviewed_len / 2;
        (head.reviewed_len, head.changes) = (head.len, 0);
        if len <= Leaf::SMALL || has_shrunk && len <= AT_ONCE {
            return self.rebuild(node, None, place);
        }
        let sample = self.pieces.get_all(&sample);
        let planner = Planner::new(&sample, len, place);
        let now = planner.judge(*split, &head.guide);
        match planner.plan() {
            Plan::Fork(fork) if !is_worth_a_rebuild(&now, &fork) => head.copies = now.copies,
            Plan::Fork(fork) if len > AT_ONCE => self.begin_move(node, &fork),
            _ => self.rebuild(node, None, place),
        }
    }

    /// One step of a move. The new half's own upkeep comes first, lest it grow lopsided.
    fn carry(&mut self, node: &mut Node, place: Place) {
        let Node::Branch(Branch { block, has_rest, .. }) = node else { return };
        let Ok([old, new]) = self.heap.edit(block).1.get_disjoint_mut([REST, MAIN]) else { return };
        if let Node::Branch(branch) = new
            && branch.block.head().pending != 0
        {
            return self.tend_child(branch, place);
        }
        let (mut ids, mut moved, mut dice) = (vec![], 0, Dice::new(self.pieces.hasher, old));
        while moved < MOVES && !old.is_empty() {
            ids.clear();
            some_leaf(old, &mut dice).collect(&mut ids);
            for piece in self.pieces.get_all(&ids[..ids.len().min(MOVES)]) {
                self.remove(old, piece);
                self.insert(new, piece, place);
                moved += 1;
            }
        }
        *has_rest = !old.is_empty();
        if old.is_empty() {
            let new = mem::take(new);
            mem::replace(node, new).retire(self.heap);
        }
    }

    /// Distinct pieces of a subtree: all if it is small, or else some found by random descents.
    fn sample(&self, node: &Node) -> Vec<PieceId> {
        let mut ids = Vec::with_capacity(2 * SAMPLE);
        if node.len() <= SAMPLE {
            node.collect(&mut ids);
        } else {
            draw(node, SAMPLE, &mut Dice::new(self.pieces.hasher, node), &mut ids);
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

fn is_worth_a_rebuild(now: &Fork, new: &Fork) -> bool {
    new.score() < GAIN * now.score()
        || match (now.split, new.split) {
            (Split::Spread { .. }, Split::Spread { .. }) => false,
            (Split::Spread { .. }, _) => true,
            // Ever-rising thresholds all go to the last band, and would grow a chain below it.
            (Split::Bands { .. }, Split::Bands { .. }) => {
                now.heaviest > 0.5 && new.heaviest < GAIN * now.heaviest
            }
            _ => false,
        }
}

/// Any leaf of a subtree that is not empty. Taking them in order would fill bands from one end.
fn some_leaf<'n>(node: &'n Node, dice: &mut Dice<'_>) -> &'n Node {
    let (before, after) = node.children().split_at(dice.below(node.children().len() + 1));
    after.iter().chain(before).find(|child| !child.is_empty()).map_or(node, |child| some_leaf(child, dice))
}

struct Dice<'a> {
    hasher: &'a Hasher,
    rolls: u64,
}

impl<'a> Dice<'a> {
    fn new(hasher: &'a Hasher, node: &Node) -> Self {
        Self { hasher, rolls: (node.len() as u64) << 32 }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.rolls += 1;
        self.hasher.cell(self.rolls, 0, 48) % bound
    }
}

/// Draws `count` pieces from a subtree that is not empty, from each child in proportion to its length.
fn draw(node: &Node, count: usize, dice: &mut Dice<'_>, ids: &mut Vec<PieceId>) {
    let children = match node {
        Node::Empty => return,
        Node::Leaf(leaf) => return ids.extend((0..count).map(|_| leaf.id(dice.below(leaf.len())))),
        Node::Bitmap(bitmap) => {
            let all: Vec<_> = bitmap.ids().collect();
            return ids.extend((0..count).map(|_| all[dice.below(all.len())]));
        }
        Node::Branch(branch) => branch.block.items(),
    };
    let (rest, cells) = (&children[REST], &children[MAIN..]);
    let from_rest = (0..count).filter(|_| !rest.is_empty() && dice.below(node.len()) < rest.len()).count();
    if from_rest > 0 {
        draw(rest, from_rest, dice, ids);
    }
    // Each length costs a cache miss, so for a few draws only a run of the cells is weighed.
    let (count, start) = (count - from_rest, dice.below(cells.len()));
    let run = cells[start..].iter().chain(&cells[..start]).filter(|cell| !cell.is_empty()).take(4 * count);
    let lengths: Vec<_> = run.map(|cell| (cell, cell.len())).collect();
    let total: usize = lengths.iter().map(|&(_, len)| len).sum();
    let mut marks: Vec<_> = (0..count).filter(|_| total > 0).map(|_| dice.below(total)).collect();
    marks.sort_unstable();
    let (mut marks, mut end) = (&marks[..], 0);
    for (cell, len) in lengths {
        end += len;
        let own = marks.iter().take_while(|&&mark| mark < end).count();
        if own > 0 {
            draw(cell, own, dice, ids);
            marks = &marks[own..];
        }
    }
}
