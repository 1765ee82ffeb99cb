//! The tree's nodes.

use crate::bitmap::Bitmap;
use crate::heap::{Block, Heap};
use crate::leaf::Leaf;
use crate::piece::PieceId;
use crate::split::{Guide, Split};

/// A handle to a subtree. It holds all that a walk needs to pick a child, so that each level costs
/// one cache line.
#[derive(Default)]
pub enum Node {
    #[default]
    Empty,
    Leaf(Leaf),
    Bitmap(Bitmap),
    Branch(Branch),
}

const _: () = assert!(size_of::<Node>() == 16);

pub struct Branch {
    pub split: Split,
    pub has_rest: bool,
    pub block: Block<BranchHead, Node>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct BranchHead {
    pub guide: Guide,
    /// The children under which some node is due, as bits of their index modulo 64.
    pub pending: u64,
    /// The pieces below, each counted once.
    pub len: u32,
    /// Its length when the planner last looked at it, and the changes since.
    pub reviewed_len: u32,
    pub changes: u32,
    /// The copies that it was expected to make of each piece.
    pub copies: f32,
}

impl BranchHead {
    /// Whether it has changed so much that the planner should look again. Each look is paid for by
    /// changes in proportion to the subtree's size.
    pub fn is_due(&self) -> bool {
        self.len / 2 >= self.reviewed_len
            || self.len <= self.reviewed_len / 3
            || self.changes / 8 >= self.reviewed_len
    }
}

impl Node {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// Whether its last piece has just gone, so that it should give way to [`Self::Empty`].
    pub fn is_drained(&self) -> bool {
        matches!(self.len(), 0)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Leaf(leaf) => leaf.len(),
            Self::Bitmap(bitmap) => bitmap.len(),
            Self::Branch(branch) => branch.block.head().len as usize,
        }
    }

    pub fn children(&self) -> &[Self] {
        if let Self::Branch(branch) = self { branch.block.items() } else { &[] }
    }

    /// Whether upkeep has work here or below.
    pub fn is_pending(&self) -> bool {
        let Self::Branch(Branch { split, block, .. }) = self else { return false };
        *split == Split::Moving || block.head().pending != 0 || block.head().is_due()
    }

    /// Adds the ids below, with each copy.
    pub fn collect(&self, ids: &mut Vec<PieceId>) {
        match self {
            Self::Leaf(leaf) => ids.extend((0..leaf.len()).map(|slot| leaf.id(slot))),
            Self::Bitmap(bitmap) => ids.extend(bitmap.ids()),
            _ => self.children().iter().for_each(|child| child.collect(ids)),
        }
    }

    /// Frees the whole subtree.
    pub fn retire(self, heap: &mut Heap) {
        match self {
            Self::Empty => {}
            Self::Leaf(leaf) => leaf.retire(heap),
            Self::Bitmap(bitmap) => bitmap.retire(heap),
            Self::Branch(Branch { mut block, .. }) => {
                heap.edit(&mut block).1.iter_mut().for_each(|child| std::mem::take(child).retire(heap));
                heap.retire(block);
            }
        }
    }
}
