//! An R-tree over the sketches of a summary's boxes.

use std::collections::BTreeSet;

use slab::Slab;
use smallvec::SmallVec;
use tamis_wire::summary::BoxId;

use crate::sketch::{Ruler, Sketch};

const MAX_CHILDREN: usize = 8;
/// A search for covering gives up after this many nodes, which is all of a default budget's.
const COVER_VISITS: usize = 8192;
/// A search for a close box settles for the best under this many of the lowest inner nodes.
const CLOSE_VISITS: usize = 4;

type Children = SmallVec<[usize; MAX_CHILDREN + 1]>;

/// A box's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf(usize);

#[derive(Default)]
pub struct Tree {
    nodes: Slab<Node>,
    root: Option<usize>,
    leaves: usize,
}

struct Node {
    /// It contains those of all nodes below.
    sketch: Sketch,
    parent: Option<usize>,
    children: Children,
    /// What a leaf stands for. All leaves are equally deep.
    id: Option<BoxId>,
}

impl Tree {
    pub fn len(&self) -> usize {
        self.leaves
    }

    pub fn sketch(&self, leaf: Leaf) -> &Sketch {
        &self.nodes[leaf.0].sketch
    }

    pub fn insert(&mut self, id: BoxId, sketch: Sketch, ruler: &Ruler) -> Leaf {
        let mut parent = self.root.unwrap_or_else(|| self.new_parent(&[], None));
        self.root.get_or_insert(parent);
        while !self.is_lowest(parent) {
            let costs =
                self.nodes[parent].children.iter().map(|&child| (self.growth(child, &sketch, ruler), child));
            parent = costs.min().map_or(parent, |(_, child)| child);
        }
        let leaf =
            self.nodes.insert(Node { sketch, parent: Some(parent), children: Children::new(), id: Some(id) });
        self.nodes[parent].children.push(leaf);
        self.leaves += 1;
        self.refit(parent);
        self.split(parent, ruler);
        Leaf(leaf)
    }

    pub fn remove(&mut self, Leaf(mut gone): Leaf) {
        debug_assert!(self.nodes[gone].id.is_some(), "only a leaf is removed by name");
        self.leaves -= 1;
        while let Some(parent) = self.nodes.remove(gone).parent {
            self.nodes[parent].children.retain(|child| *child != gone);
            if !self.nodes[parent].children.is_empty() {
                return self.refit(parent);
            }
            gone = parent;
        }
        debug_assert!(self.leaves == 0 && self.nodes.is_empty(), "the root goes with the last leaf");
        self.root = None;
    }

    /// Changes a sketch in place, which suits one that grew or shrank, but did not move.
    pub fn resize(&mut self, leaf: Leaf, sketch: Sketch) {
        self.nodes[leaf.0].sketch = sketch;
        if let Some(parent) = self.nodes[leaf.0].parent {
            self.refit(parent);
        }
    }

    /// The first box whose sketch contains `inner` and that `accept` takes.
    pub fn find_around(&self, inner: &Sketch, mut accept: impl FnMut(BoxId) -> bool) -> Option<BoxId> {
        let mut visits = COVER_VISITS;
        self.search(self.root?, &mut visits, &|node| node.sketch.contains(inner), &mut accept)
    }

    /// The boxes whose sketches `outer` contains.
    pub fn within(&self, outer: &Sketch) -> Vec<BoxId> {
        let (mut found, mut visits) = (vec![], COVER_VISITS);
        let enter = |node: &Node| {
            if node.id.is_some() { outer.contains(&node.sketch) } else { outer.meets(&node.sketch) }
        };
        let mut collect = |id| {
            found.push(id);
            false
        };
        self.root.and_then(|root| self.search(root, &mut visits, &enter, &mut collect));
        found
    }

    /// A box other than `except` that merges with `sketch` at little waste, and that waste.
    pub fn closest(&self, sketch: &Sketch, except: Option<BoxId>, ruler: &Ruler) -> Option<(Cost, BoxId)> {
        let (mut best, mut visits) = (None, 0);
        let mut frontier = vec![(Default::default(), self.root?)];
        while visits < CLOSE_VISITS
            && let Some(next) = (0..frontier.len()).min_by_key(|&at| frontier[at])
        {
            let (_, at) = frontier.swap_remove(next);
            visits += usize::from(self.is_lowest(at));
            for &child in &self.nodes[at].children {
                match self.nodes[child].id {
                    None => frontier.push((self.growth(child, sketch, ruler), child)),
                    Some(id) if Some(id) == except => {}
                    Some(id) => {
                        let candidate = (Cost::of(ruler.waste(&self.nodes[child].sketch, sketch)), id);
                        best = Some(best.map_or(candidate, |best| candidate.min(best)));
                    }
                }
            }
        }
        best
    }

    fn search(
        &self,
        at: usize,
        visits: &mut usize,
        enter: &impl Fn(&Node) -> bool,
        accept: &mut impl FnMut(BoxId) -> bool,
    ) -> Option<BoxId> {
        *visits = visits.checked_sub(1)?;
        let mut entered = self.nodes[at].children.iter().filter(|&&child| enter(&self.nodes[child]));
        entered.find_map(|&child| match self.nodes[child].id {
            Some(id) => accept(id).then_some(id),
            None => self.search(child, visits, enter, accept),
        })
    }

    fn is_lowest(&self, at: usize) -> bool {
        self.nodes[at].children.first().is_none_or(|&child| self.nodes[child].id.is_some())
    }

    /// How much a node would grow to take `sketch`, and then how large it is.
    fn growth(&self, at: usize, sketch: &Sketch, ruler: &Ruler) -> (Cost, Cost) {
        let volume = ruler.volume(&self.nodes[at].sketch);
        (Cost::of(ruler.joint_volume(&self.nodes[at].sketch, sketch) - volume), Cost::of(volume))
    }

    /// Redraws a node from its children, and then its ancestors while that changes anything.
    fn refit(&mut self, at: usize) {
        let sketch = self.around(&self.nodes[at].children);
        if sketch != self.nodes[at].sketch {
            self.nodes[at].sketch = sketch;
            if let Some(parent) = self.nodes[at].parent {
                self.refit(parent);
            }
        }
    }

    fn around(&self, nodes: &[usize]) -> Sketch {
        let mut sketches = nodes.iter().map(|&at| &self.nodes[at].sketch);
        let mut all = sketches.next().cloned().unwrap_or_default();
        sketches.for_each(|sketch| all.widen(sketch));
        all
    }

    /// Halves a full node across the field that leaves the least volume.
    fn split(&mut self, at: usize, ruler: &Ruler) {
        if self.nodes[at].children.len() <= MAX_CHILDREN {
            return;
        }
        let children = &self.nodes[at].children;
        let fields: BTreeSet<_> =
            children.iter().flat_map(|&child| self.nodes[child].sketch.fields()).collect();
        let orders = fields.into_iter().take(2 * MAX_CHILDREN).map(|field| {
            let mut order = children.clone();
            order.sort_by_key(|&child| Cost::of(ruler.middle(&self.nodes[child].sketch, field)));
            order
        });
        let volume = |order: &Children| {
            let (low, high) = order.split_at(order.len() / 2);
            Cost::of(ruler.volume(&self.around(low)) + ruler.volume(&self.around(high)))
        };
        let order = orders.min_by_key(volume).unwrap_or_else(|| children.clone());
        let (low, high) = order.split_at(order.len() / 2);
        self.nodes[at].sketch = self.around(low);
        self.nodes[at].children = low.into();
        let parent = self.nodes[at].parent;
        let sibling = self.new_parent(high, parent);
        match parent {
            Some(parent) => {
                self.nodes[parent].children.push(sibling);
                self.split(parent, ruler);
            }
            None => self.root = Some(self.new_parent(&[at, sibling], None)),
        }
    }

    fn new_parent(&mut self, children: &[usize], parent: Option<usize>) -> usize {
        let at = self.nodes.vacant_key();
        children.iter().for_each(|&child| self.nodes[child].parent = Some(at));
        self.nodes.insert(Node { sketch: self.around(children), parent, children: children.into(), id: None })
    }
}

/// A volume with a total order: the bits of floats that are not negative ascend as they do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(u64);

impl Cost {
    pub const MAX: Self = Self(u64::MAX);

    #[inline]
    pub fn of(volume: f64) -> Self {
        Self(if volume > 0.0 { volume.to_bits() } else { 0 })
    }
}
