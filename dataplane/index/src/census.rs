//! A count of the structures that an index has chosen, for tests and benchmarks.

use crate::node::Node;
use crate::probe::Source;
use crate::split::Split;

/// How many there are of each thing. `docs/matching.md` explains them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Census {
    /// The pieces in the trees, each counted once.
    pub pieces: usize,
    /// The same with their copies.
    pub slots: usize,
    /// The pieces that are covered, and so in no tree.
    pub hidden: usize,
    /// The derived keys that have a slot.
    pub derived_keys: usize,
    /// The filters that are block lists. The pieces of their exceptions count among all others.
    pub blocklists: usize,
    /// The most inner nodes above one leaf.
    pub depth: usize,
    pub leaves: usize,
    pub bitmaps: usize,
    pub cuts: usize,
    pub hashes: usize,
    pub bands: usize,
    pub field_anchors: usize,
    pub substring_anchors: usize,
    pub owners: usize,
    pub spreads: usize,
    pub moves: usize,
}

impl Census {
    pub(crate) fn count(&mut self, node: &Node, depth: usize) {
        *match node {
            Node::Empty => return,
            Node::Leaf(_) => &mut self.leaves,
            Node::Bitmap(_) => &mut self.bitmaps,
            Node::Branch(branch) => match branch.split {
                Split::Cut { .. } => &mut self.cuts,
                Split::Hash { .. } => &mut self.hashes,
                Split::Bands { .. } => &mut self.bands,
                Split::Anchor(Source::Grams { .. }) => &mut self.substring_anchors,
                Split::Anchor(_) => &mut self.field_anchors,
                Split::Owner => &mut self.owners,
                Split::Spread { .. } => &mut self.spreads,
                Split::Moving => &mut self.moves,
            },
        } += 1;
        if node.children().is_empty() {
            (self.slots, self.depth) = (self.slots + node.len(), self.depth.max(depth));
        }
        node.children().iter().for_each(|child| self.count(child, depth + 1));
    }
}
