//! Matching a burst: all of its events walk the tree together, one level at a time.
//!
//! A large index does not fit in the cache, and a lone event would wait for memory at every level.
//! Here each step only starts to load the next node, and other events' steps fill the wait.

use std::{mem, ptr};

use tamis_wire::Event;

use crate::blocklist::{Blocklists, Group};
use crate::burst::{KeyStore, Keys};
use crate::found::{Delivery, Focus, Found, ones};
use crate::node::{Branch, BranchHead, Node};
use crate::simd::{Job, Kernel, Portable, dispatch, prefetch, prefetch_all};
use crate::snapshot::Table;
use crate::split::{MAIN, REST, SPREAD_BITS, Split};
use crate::{BURST, InterfaceId, Meter, Progress, Trial};

/// How many leaves ahead of the one being compared are being loaded.
const LEAVES_AHEAD: usize = 8;
/// The work of reaching a leaf and scanning it.
const LEAF_WORK: usize = 8;

/// One event at one node.
#[derive(Clone, Copy)]
struct Visit<'t> {
    node: &'t Node,
    /// The key by which it came through an anchor node.
    anchor: u64,
    nth: usize,
}

impl Visit<'_> {
    #[inline(always)]
    fn load_leaf(&self) {
        match self.node {
            Node::Leaf(leaf) => leaf.prefetch(),
            Node::Bitmap(bitmap) => bitmap.prefetch(),
            _ => {}
        }
    }
}

/// The visits that wait for each stage. They are empty between bursts, and kept for their capacity.
#[derive(Default)]
struct Queues<'t> {
    level: Vec<Visit<'t>>,
    next: Vec<Visit<'t>>,
    bands: Vec<Visit<'t>>,
    leaves: Vec<Visit<'t>>,
    owners: Vec<Visit<'t>>,
}

impl Queues<'_> {
    /// The same memory for another table. Collecting a vector's own iterator reuses its allocation.
    #[inline]
    fn recycled<'u>(self) -> Queues<'u> {
        let recycle =
            |queue: Vec<Visit<'_>>| queue.into_iter().map(|_| unreachable!("it is empty")).collect();
        let Self { level, next, bands, leaves, owners } = self;
        Queues {
            level: recycle(level),
            next: recycle(next),
            bands: recycle(bands),
            leaves: recycle(leaves),
            owners: recycle(owners),
        }
    }
}

/// A core's scratch space. It allocates nothing once it has met the largest burst.
#[derive(Default)]
pub struct Matcher {
    found: Found,
    keys: Box<KeyStore>,
    anchors: Vec<u64>,
    queues: Queues<'static>,
    by_event: [Vec<InterfaceId>; BURST],
    exceptions: Option<Box<Exceptions>>,
}

impl Matcher {
    /// Finds where a burst of events of the table's type goes: each interface once, in no particular
    /// order.
    ///
    /// # Panics
    /// If there are more than [`BURST`] events.
    pub fn route(&mut self, table: &Table, events: &[Event<'_>]) -> &[Delivery] {
        dispatch(Run { matcher: self, table, events, focus: None });
        self.found.deliveries()
    }

    /// What the last [`Self::route`] returned.
    #[inline]
    pub fn deliveries(&self) -> &[Delivery] {
        self.found.deliveries()
    }

    /// The interfaces that it left out because they are past their [share](Meter::set_share), each
    /// with all the events that it may want.
    #[inline]
    pub fn deferred(&self) -> &[Delivery] {
        self.found.deferred()
    }

    /// The work that it took.
    #[inline]
    pub fn work(&self) -> usize {
        self.found.work()
    }

    /// The interfaces' shares.
    #[inline]
    pub fn meter(&mut self) -> &mut Meter {
        self.found.meter()
    }

    /// A bit for each event of a burst that one interface wants, at no cost to the others' shares. None if its
    /// rules take more than about `budget` work.
    pub fn route_for(
        &mut self,
        table: &Table,
        events: &[Event<'_>],
        interface: InterfaceId,
        budget: usize,
    ) -> Option<u32> {
        dispatch(Run {
            matcher: self,
            table,
            events,
            focus: Some(Focus { interface, budget, lists_unasked: false }),
        });
        let delivery = self.found.deliveries().iter().find(|delivery| delivery.interface == interface);
        (!self.found.has_given_up()).then(|| delivery.map_or(0, |delivery| delivery.events))
    }

    /// Starts to work out whether an interface wants an event. The rules that `budget` does not reach are
    /// left in `trial`.
    pub fn begin(
        &mut self,
        trial: &mut Trial,
        table: &Table,
        event: Event<'_>,
        interface: InterfaceId,
        budget: usize,
    ) -> Progress {
        trial.clear();
        self.found.swap_unasked(trial.rules_mut());
        let focus = Some(Focus { interface, budget, lists_unasked: true });
        dispatch(Run { matcher: self, table, events: &[event], focus });
        self.found.swap_unasked(trial.rules_mut());
        let is_found = self.found.deliveries().iter().any(|delivery| delivery.interface == interface);
        let unasked = trial.rules_mut().len();
        Progress { is_wanted: (is_found || unasked == 0).then_some(is_found), work: self.work() + unasked }
    }

    /// As [`Self::route`], for reading event by event through [`Self::matched`].
    pub fn run(&mut self, table: &Table, events: &[Event<'_>]) {
        self.route(table, events);
        self.list_by_event(events.len());
    }

    /// As [`Self::run`], without the processor's vector instructions.
    pub fn run_portably(&mut self, table: &Table, events: &[Event<'_>]) {
        Run { matcher: self, table, events, focus: None }.run(Portable);
        self.list_by_event(events.len());
    }

    /// Where the `nth` event of the last [`Self::run`] goes: each interface once, in no particular order.
    #[inline]
    pub fn matched(&self, nth: usize) -> &[InterfaceId] {
        &self.by_event[nth]
    }

    fn list_by_event(&mut self, events: usize) {
        self.by_event[..events].iter_mut().for_each(Vec::clear);
        for &Delivery { interface, events } in self.found.deliveries() {
            ones(events.into()).for_each(|nth| self.by_event[nth].push(interface));
        }
    }
}

/// Scratch space for a table's block lists.
#[derive(Default)]
struct Exceptions {
    matcher: Matcher,
    /// For each group, the events that it does not want. All are clear between bursts.
    by_group: Vec<u32>,
}

impl Exceptions {
    /// Sends a burst to each group, less the events that are on all of its lists or lack its field.
    #[inline(never)]
    fn route(
        &mut self,
        lists: &Blocklists,
        events: &[Event<'_>],
        keys: &mut Keys<'_, '_>,
        found: &mut Found,
    ) {
        self.by_group.resize(self.by_group.len().max(lists.exceptions.interfaces), 0);
        for excepted in self.matcher.route(&lists.exceptions, events) {
            self.by_group[excepted.interface.0 as usize] = excepted.events;
        }
        let mut last_read = None;
        lists.groups.for_each(|id, &Group { interface, field }| {
            let (_, present) = *last_read.insert(
                last_read.filter(|&(read, _)| read == field).unwrap_or_else(|| (field, keys.present(field))),
            );
            let wanted = present & !self.by_group.get_mut(id as usize).map_or(0, mem::take);
            if wanted != 0 {
                found.accept(wanted, [interface]);
            }
            found.add_work(1);
        });
        found.add_work(self.matcher.work());
    }
}

struct Run<'a, 'e> {
    matcher: &'a mut Matcher,
    table: &'a Table,
    events: &'a [Event<'e>],
    focus: Option<Focus>,
}

impl Job for Run<'_, '_> {
    #[inline(always)]
    fn run(self, kernel: impl Kernel) {
        let Self { matcher: Matcher { found, keys, anchors, queues, exceptions, .. }, table, events, focus } =
            self;
        assert!(events.len() <= BURST, "a burst has at most {BURST} events");
        found.begin(table.interfaces, events.len(), focus);
        let mut keys = Keys::new(table, events, keys);
        if let Some(lists) = table.blocklists() {
            exceptions.get_or_insert_default().route(lists, events, &mut keys, found);
        }
        if let Node::Leaf(leaf) = &table.root {
            leaf.scan_burst(kernel, &mut keys, found);
            found.verify(table, events);
            found.add_work(keys.work());
        } else {
            let mut walk = Walk { table, events, keys, found, anchors, queues: mem::take(queues) };
            walk.queues.next.extend((0..events.len()).map(|nth| Visit { node: &table.root, anchor: 0, nth }));
            walk.descend();
            walk.scan_leaves(kernel);
            walk.search_owners(kernel);
            walk.found.add_work(walk.keys.work());
            *queues = walk.queues.recycled();
        }
        found.end();
    }
}

struct Walk<'a, 'e> {
    table: &'a Table,
    events: &'a [Event<'e>],
    keys: Keys<'a, 'e>,
    found: &'a mut Found,
    anchors: &'a mut Vec<u64>,
    queues: Queues<'a>,
}

impl<'a> Walk<'a, '_> {
    /// Breadth first, until every visit has reached a leaf or an owner.
    #[inline(always)]
    fn descend(&mut self) {
        while !self.queues.next.is_empty() {
            mem::swap(&mut self.queues.level, &mut self.queues.next);
            for at in 0..self.queues.level.len() {
                self.step(self.queues.level[at]);
            }
            self.queues.level.clear();
            self.enter_bands();
        }
    }

    /// Takes a visit from a node's handle to the queue of its next stage.
    #[inline(always)]
    fn step(&mut self, visit: Visit<'a>) {
        let Branch { split, has_rest, block } = match visit.node {
            Node::Empty => return,
            Node::Leaf(_) | Node::Bitmap(_) => {
                if self.queues.leaves.len() < LEAVES_AHEAD {
                    visit.load_leaf();
                }
                return self.queues.leaves.push(visit);
            }
            Node::Branch(branch) => branch,
        };
        let children = block.items();
        self.keys.select(visit.nth, visit.anchor);
        match *split {
            Split::Cut { probe, shift, bits } => {
                let cell = (self.keys.get(probe).unwrap_or(0) >> shift) as usize & ((1 << bits) - 1);
                self.enter(&children[1 + cell], visit);
            }
            Split::Hash { probe, salt, bits } => {
                let cell = self.table.hasher.cell(self.keys.get(probe).unwrap_or(0), salt, bits);
                self.enter(&children[1 + cell], visit);
            }
            Split::Bands { .. } => {
                prefetch_all(block.address(), size_of::<BranchHead>() + size_of_val(children));
                self.queues.bands.push(visit);
            }
            Split::Anchor(source) => {
                self.keys.anchors(source, self.anchors);
                let visits =
                    self.anchors.iter().map(|&anchor| Visit { node: &children[MAIN], anchor, ..visit });
                self.queues.next.extend(visits);
            }
            Split::Owner => self.queues.owners.push(visit),
            Split::Spread { by_interface: true, salt } if let Some(interface) = self.found.focus() => {
                let cell = self.table.hasher.cell(interface.0.into(), salt, SPREAD_BITS);
                self.enter(&children[1 + cell], visit);
            }
            Split::Spread { .. } | Split::Moving => {
                children[1..].iter().for_each(|child| self.enter(child, visit))
            }
        }
        if *has_rest {
            self.enter(&children[REST], visit);
        }
    }

    #[inline(always)]
    fn enter(&mut self, node: &'a Node, from: Visit<'a>) {
        prefetch(ptr::from_ref(node));
        self.queues.next.push(Visit { node, ..from });
    }

    /// Bands take a stage of their own, as their hulls are not in their handles.
    #[inline(always)]
    fn enter_bands(&mut self) {
        for at in 0..self.queues.bands.len() {
            let visit = self.queues.bands[at];
            let Node::Branch(Branch { split: Split::Bands { probe }, block, .. }) = visit.node else {
                continue;
            };
            self.keys.select(visit.nth, visit.anchor);
            let key = self.keys.get(*probe).unwrap_or(0);
            for (hull, child) in block.head().guide.hulls.iter().zip(&block.items()[1..]) {
                if hull.contains(key) {
                    self.enter(child, visit);
                }
            }
        }
        self.queues.bands.clear();
    }

    #[inline(always)]
    fn scan_leaves(&mut self, kernel: impl Kernel) {
        let leaves = &mut self.queues.leaves;
        for (at, visit) in leaves.iter().enumerate() {
            if let Some(ahead) = leaves.get(at + LEAVES_AHEAD) {
                ahead.load_leaf();
            }
            self.keys.select(visit.nth, visit.anchor);
            match visit.node {
                Node::Leaf(leaf) => leaf.scan(kernel, &mut self.keys, self.found),
                Node::Bitmap(bitmap) => bitmap.scan(kernel, &mut self.keys, self.found),
                _ => {}
            }
            if self.found.has_batch() {
                self.found.verify(self.table, self.events);
            }
        }
        self.found.add_work(leaves.len() * LEAF_WORK);
        leaves.clear();
        self.found.verify(self.table, self.events);
    }

    /// An interface is a disjunction, so each owner's subtree is searched depth first, and left at
    /// the first match. No owner lies below another.
    #[inline(always)]
    fn search_owners(&mut self, kernel: impl Kernel) {
        while let Some(visit) = self.queues.owners.pop() {
            let Node::Branch(Branch { block, .. }) = visit.node else { continue };
            let owner = InterfaceId(block.head().guide.owner);
            self.enter(&block.items()[MAIN], visit);
            while !self.found.has(visit.nth, owner)
                && let Some(visit) = self.queues.next.pop()
            {
                self.step(visit);
                self.enter_bands();
                self.scan_leaves(kernel);
            }
            self.queues.next.clear();
        }
    }
}

#[test]
fn recycled_queues_keep_their_memory() {
    let queues = Queues { leaves: Vec::with_capacity(100), ..Queues::default() };
    assert_eq!(queues.recycled().leaves.capacity(), 100);
}
