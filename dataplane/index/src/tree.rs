//! Changing a tree: putting a piece in, taking one out, and building a subtree from its pieces.

use std::mem;

use crate::bitmap::Bitmap;
use crate::heap::Heap;
use crate::leaf::Leaf;
use crate::node::{Branch, BranchHead, Node};
use crate::piece::{Piece, PieceId, Pieces};
use crate::plan::{Fork, Place, Plan, Planner, SAMPLE};
use crate::simd::prefetch_all;
use crate::split::{MAIN, REST, Split};

/// More of a branch than this is not worth asking for: only roots are larger, and they are in the cache.
const MOST_PREFETCH: usize = 1040;

/// Copies the paths that it changes, and leaves snapshots as they were.
pub struct Editor<'a> {
    pub heap: &'a mut Heap,
    pub pieces: Pieces<'a>,
}

impl<'a> Editor<'a> {
    pub fn insert(&mut self, node: &mut Node, piece: Piece<'a>, place: Place) {
        let fits = match node {
            Node::Empty => false,
            Node::Leaf(leaf) => leaf.try_push(self.heap, piece),
            Node::Bitmap(bitmap) => bitmap.try_push(self.heap, piece),
            Node::Branch(Branch { split, has_rest, block }) => {
                let (head, children) = self.heap.edit(block);
                for nth in split.admit(&mut head.guide, piece).children() {
                    self.insert(&mut children[nth], piece, place.below(*split, head.copies, nth));
                    head.pending |= u64::from(children[nth].is_pending()) << (nth % 64);
                    *has_rest |= nth == REST;
                }
                (head.len, head.changes) = (head.len + 1, head.changes.saturating_add(1));
                true
            }
        };
        if !fits {
            self.rebuild(node, Some(piece.id), place);
        }
    }

    /// Says whether the piece was there.
    pub fn remove(&mut self, node: &mut Node, piece: Piece<'a>) -> bool {
        let was_there = match node {
            Node::Empty => false,
            Node::Leaf(leaf) => leaf.remove(self.heap, piece.id),
            Node::Bitmap(bitmap) => bitmap.remove(self.heap, piece.id),
            Node::Branch(Branch { split, has_rest, block }) => {
                let (head, children) = self.heap.edit(block);
                let mut was_there = false;
                for nth in split.route(&head.guide, piece).children() {
                    was_there |= self.remove(&mut children[nth], piece);
                    head.pending |= u64::from(children[nth].is_pending()) << (nth % 64);
                }
                if *split == Split::Moving && !was_there {
                    was_there = self.remove(&mut children[REST], piece);
                }
                *has_rest = !children[REST].is_empty();
                head.len -= u32::from(was_there);
                head.changes = head.changes.saturating_add(1);
                was_there
            }
        };
        if node.is_drained() {
            mem::take(node).retire(self.heap);
        }
        was_there
    }

    /// Builds a subtree anew, at once, and perhaps with one more piece.
    pub fn rebuild(&mut self, node: &mut Node, more: Option<PieceId>, place: Place) {
        let mut ids = Vec::with_capacity(node.len() + 1);
        node.collect(&mut ids);
        ids.extend(more);
        if let Node::Branch(_) = node {
            ids.sort_unstable();
            ids.dedup();
        }
        let built = self.build(&self.pieces.get_all(&ids), place);
        mem::replace(node, built).retire(self.heap);
    }

    fn build(&mut self, pieces: &[Piece<'a>], place: Place) -> Node {
        if pieces.is_empty() {
            return Node::Empty;
        }
        let plan = if pieces.len() <= Leaf::SMALL {
            Plan::Leaf
        } else {
            let sample: Vec<_> = sample_evenly(pieces).collect();
            Planner::new(&sample, pieces.len(), place).plan()
        };
        match plan {
            Plan::Leaf => Node::Leaf(Leaf::new(self.heap, pieces, place.is_anchored())),
            Plan::Bitmap(probes) => Node::Bitmap(Bitmap::new(self.heap, pieces, &probes)),
            Plan::Fork(mut fork) => {
                let mut hands = vec![vec![]; fork.split.children()];
                for &piece in pieces {
                    fork.split
                        .admit(&mut fork.guide, piece)
                        .children()
                        .for_each(|nth| hands[nth].push(piece));
                }
                let mut branch = self.branch(&fork, pieces.len(), pieces.len());
                branch.has_rest = !hands[REST].is_empty();
                for (nth, (child, hand)) in
                    self.heap.edit(&mut branch.block).1.iter_mut().zip(hands).enumerate()
                {
                    *child = self.build(&hand, place.below(fork.split, fork.copies, nth));
                }
                Node::Branch(branch)
            }
        }
    }

    /// Makes `node` the old half of a move, whose new half starts as an empty `fork`.
    pub fn begin_move(&mut self, node: &mut Node, fork: &Fork) {
        let len = node.len();
        let new = Node::Branch(self.branch(fork, 0, len));
        let mut moving = self.branch(&Fork::unjudged(Split::Moving), len, len);
        let halves = self.heap.edit(&mut moving.block).1;
        (halves[REST], halves[MAIN]) = (mem::take(node), new);
        *node = Node::Branch(Branch { has_rest: true, ..moving });
    }

    /// A branch with empty children.
    fn branch(&mut self, fork: &Fork, len: usize, planned_len: usize) -> Branch {
        let &Fork { split, guide, copies, .. } = fork;
        let head = BranchHead {
            guide,
            pending: 0,
            len: len as u32,
            reviewed_len: planned_len as u32,
            changes: 0,
            copies,
        };
        Branch { split, has_rest: false, block: self.heap.alloc(head, split.children(), Node::default) }
    }
}

/// All pieces if they are few, or else some from all along the slice. The steps are uneven, so as
/// not to fall in with a pattern in the order of subscriptions.
fn sample_evenly<'a>(pieces: &[Piece<'a>]) -> impl Iterator<Item = Piece<'a>> {
    let size = pieces.len().min(SAMPLE);
    (0..size).map(move |nth| {
        let stretch = &pieces[nth * pieces.len() / size..(nth + 1) * pieces.len() / size];
        stretch[pieces[0].hasher.cell(nth as u64, 0, 32) % stretch.len()]
    })
}

/// The leaf that a piece would go to first.
pub fn landing<'n>(mut node: &'n Node, piece: Piece<'_>) -> Option<&'n Leaf> {
    while let Node::Branch(Branch { split, block, .. }) = node {
        node = &block.items()[split.route(&block.head().guide, piece).first()];
    }
    if let Node::Leaf(leaf) = node { Some(leaf) } else { None }
}

/// Starts to load the nodes that changes to some pieces are about to copy. As in matching, all go
/// down one level at a time, so that their cache misses overlap.
pub fn warm<'a>(root: &Node, pieces: impl Iterator<Item = Piece<'a>>) {
    let mut level: Vec<_> = pieces.map(|piece| (root, piece)).collect();
    let mut next = Vec::with_capacity(2 * level.len());
    while !level.is_empty() {
        for (node, piece) in level.drain(..) {
            let Node::Branch(Branch { split, block, .. }) = node else { continue };
            for child in split.route(&block.head().guide, piece).children().map(|nth| &block.items()[nth]) {
                match child {
                    Node::Leaf(leaf) => leaf.warm(),
                    Node::Branch(Branch { block, .. }) => {
                        let bytes = size_of::<BranchHead>() + size_of_val(block.items()).min(MOST_PREFETCH);
                        prefetch_all(block.address(), bytes);
                        next.push((child, piece));
                    }
                    _ => {}
                }
            }
        }
        mem::swap(&mut level, &mut next);
    }
}
