//! What only the writer knows of a table, and the changes that it makes to one.

use std::collections::BTreeMap;

use tamis_wire::filter::boxes::Values;
use tamis_wire::filter::{DerivedKey, Term};

use crate::InterfaceId;
use crate::anchor::Rarity;
use crate::blocklist::{BlocklistWriter, Group};
use crate::cover::Covers;
use crate::derived::KeySlots;
use crate::heap::Heap;
use crate::node::Node;
use crate::piece::{PieceId, Pieces};
use crate::plan::Place;
use crate::rule::{Rule, RuleHead, Test, pieces};
use crate::snapshot::Table;
use crate::tree::{Editor, warm};

/// The pieces of a gradual rule that one step puts in or takes out.
const STRIDE: u32 = 64;

/// The pieces of one rule whose way is loaded ahead of a change.
const WARMED_PIECES: u32 = 4;

/// What a filter, named by its first rule, has yet to do to the tree.
#[derive(Clone, Copy)]
pub enum Change {
    Enter(u32),
    Leave(u32),
}

impl Change {
    fn rule(&self) -> u32 {
        let (Self::Enter(rule) | Self::Leave(rule)) = *self;
        rule
    }
}

#[derive(Default)]
pub struct TableWriter {
    /// Rule ids from here on were never used.
    pub ids: u32,
    free: Vec<u32>,
    rarity: Rarity,
    pub covers: Covers,
    pub keys: KeySlots,
    pub blocklists: Option<Box<BlocklistWriter>>,
    /// How many of the rules under way are dead.
    dead: usize,
    /// Gradual rules on their way in or out, with the number of their pieces that the tree holds.
    /// On the way in, one piece stands for the whole rule. On the way out, the rule is dead.
    under_way: BTreeMap<u32, u32>,
}

impl Table {
    pub(crate) fn open<'a>(&'a mut self, heap: &'a mut Heap) -> (Editor<'a>, &'a mut Node) {
        (Editor { heap, pieces: Pieces { rules: &self.rules, hasher: &self.hasher } }, &mut self.root)
    }

    fn put_rule(&mut self, heap: &mut Heap, id: u32, head: RuleHead, tests: Vec<Test>) {
        let mut tests = tests.into_iter();
        let rule = heap.alloc(head, tests.len(), || tests.next().expect("as many as were counted"));
        if let Some(replaced) = self.rules.open(heap, id).replace(rule) {
            heap.retire(replaced);
        }
    }
}

impl TableWriter {
    pub fn bytes(&self) -> usize {
        let blocklists = self.blocklists.as_ref().map_or(0, |lists| lists.bytes());
        size_of::<Self>() + self.free.capacity() * size_of::<u32>() + self.covers.bytes() + blocklists
    }

    /// Puts a block list into force, and gives its id.
    pub fn add_blocklist(&mut self, heap: &mut Heap, table: &mut Table, group: Group, listed: Values) -> u32 {
        table.interfaces = table.interfaces.max(group.interface.0 as usize + 1);
        let lists = table.open_blocklists(heap);
        self.blocklists.get_or_insert_default().insert(heap, lists, group, listed)
    }

    pub fn remove_blocklist(&mut self, heap: &mut Heap, table: &mut Table, list: u32) {
        let lists = table.open_blocklists(heap);
        self.blocklists.as_mut().expect("the list was added").remove(heap, lists, list);
    }

    /// The table of its block lists' exceptions, with that table's writer.
    pub fn exceptions<'a>(&'a self, table: &'a Table) -> Option<(&'a Table, &'a Self)> {
        Some((&table.blocklists()?.exceptions, &self.blocklists.as_ref()?.exceptions))
    }

    /// Makes a rule of one term of a filter, before the term `next`, and gives its id. It is not in
    /// the tree yet. `keys` are the filter's derived keys.
    pub fn add(
        &mut self,
        heap: &mut Heap,
        table: &mut Table,
        interface: InterfaceId,
        mut term: Term,
        keys: &[DerivedKey],
        next: Option<u32>,
    ) -> u32 {
        let id = self.free.pop().unwrap_or(self.ids);
        self.ids = self.ids.max(id + 1);
        if term.bounds.has_derived() {
            term.move_keys(keys, |key| {
                self.keys.place(key).inspect(|&slot| table.derived.fill(heap, slot, key))
            });
            for slot in term.bounds.conditions.iter().filter_map(|condition| condition.field.as_derived()) {
                self.keys.count(slot, 1);
            }
        }
        let tests = Test::compile(table, term, |set| self.rarity.crowding(set));
        let head = RuleHead {
            interface,
            next: next.unwrap_or(id),
            anchor: self.rarity.choose(&tests, |run| table.runs.uses(&table.hasher, run)),
            gradual: pieces(&tests) > 2 * STRIDE,
            dead: false,
            extra_work: tests.iter().map(Test::extra_work).sum::<usize>().try_into().unwrap_or(u16::MAX),
        };
        table.put_rule(heap, id, head, tests);
        self.count(heap, table, id, 1);
        table.interfaces = table.interfaces.max(interface.0 as usize + 1);
        id
    }

    /// Makes changes in their order, after starting to load what all of them touch.
    pub fn apply(&mut self, heap: &mut Heap, table: &mut Table, changes: &[Change]) {
        let (ids, rules) = (changes.iter().map(Change::rule), &table.rules);
        if changes.len() > 2 {
            rules.prefetch(ids.clone());
            let pieces = ids.filter_map(|id| Some((id, rules.get(id)?))).flat_map(|(id, rule)| {
                let piece = move |member| PieceId { rule: id, member };
                (0..rule.pieces().min(WARMED_PIECES)).map(piece)
            });
            warm(&table.root, pieces.map(|id| Pieces { rules, hasher: &table.hasher }.get(id)));
        }
        for change in changes {
            let mut next = Some(change.rule());
            while let Some(id) = next {
                let Some(&head) = table.rules.get(id).map(Rule::head).filter(|head| !head.dead) else {
                    break;
                };
                match change {
                    Change::Enter(_) => self.enter(heap, table, id),
                    Change::Leave(_) => self.leave(heap, table, id, head),
                }
                next = (head.next != id).then_some(head.next);
            }
        }
    }

    fn enter(&mut self, heap: &mut Heap, table: &mut Table, id: u32) {
        let (mut editor, root) = table.open(heap);
        let whole = editor.pieces.get(PieceId { rule: id, member: PieceId::WHOLE });
        if whole.rule.is_gradual() {
            editor.insert(root, whole, Place::ROOT);
            self.under_way.insert(id, 0);
        } else {
            (0..whole.rule.pieces()).for_each(|nth| self.covers.place(&mut editor, root, whole.member(nth)));
        }
    }

    fn leave(&mut self, heap: &mut Heap, table: &mut Table, id: u32, head: RuleHead) {
        self.count(heap, table, id, -1);
        let (mut editor, root) = table.open(heap);
        let whole = editor.pieces.get(PieceId { rule: id, member: PieceId::WHOLE });

        if whole.rule.is_gradual() {
            editor.remove(root, whole);
            self.under_way.entry(id).or_insert(whole.rule.pieces());
            let tests = whole.rule.items().to_vec();
            (self.dead, table.has_dead) = (self.dead + 1, true);
            table.put_rule(heap, id, RuleHead { dead: true, ..head }, tests);
        } else {
            (0..whole.rule.pieces())
                .for_each(|nth| self.covers.withdraw(&mut editor, root, whole.member(nth)));
            self.release(heap, table, id);
        }
    }

    pub fn is_pending(&self, table: &Table) -> bool {
        table.root.is_pending()
            || !self.under_way.is_empty()
            || self.exceptions(table).is_some_and(|(table, writer)| writer.is_pending(table))
    }

    /// One bounded step of upkeep.
    pub fn tend(&mut self, heap: &mut Heap, table: &mut Table) {
        let (mut editor, root) = table.open(heap);
        if root.is_pending() {
            return editor.tend(root, Place::ROOT);
        }
        let Some((id, held)) = self.under_way.pop_first() else {
            if let Some(lists) = &mut self.blocklists {
                let exceptions = &mut table.open_blocklists(heap).exceptions;
                lists.exceptions.tend(heap, exceptions);
            }
            return;
        };
        let whole = editor.pieces.get(PieceId { rule: id, member: PieceId::WHOLE });
        if whole.rule.head().dead {
            let left = held.saturating_sub(STRIDE);
            (left..held).for_each(|nth| _ = editor.remove(root, whole.member(nth)));
            match left {
                0 => self.release(heap, table, id),
                _ => _ = self.under_way.insert(id, left),
            }
        } else {
            let done = whole.rule.pieces().min(held + STRIDE);
            (held..done).for_each(|nth| editor.insert(root, whole.member(nth), Place::ROOT));
            if done == whole.rule.pieces() {
                editor.remove(root, whole);
            } else {
                self.under_way.insert(id, done);
            }
        }
    }

    fn count(&mut self, heap: &mut Heap, table: &mut Table, id: u32, change: i32) {
        if let Some(rule) = table.rules.get(id) {
            self.rarity.count(rule, change);
            if let Some(Test::Residual(_)) = rule.items().last() {
                table.residuals = table.residuals.strict_add_signed(change as isize);
            }
            table.runs.count(heap, &table.hasher, rule, change);
        }
    }

    fn release(&mut self, heap: &mut Heap, table: &mut Table, id: u32) {
        if let Some(rule) = table.rules.take(heap, id) {
            self.dead -= usize::from(rule.head().dead);
            table.has_dead = self.dead > 0;
            for slot in rule.items().iter().filter_map(|test| test.field()?.as_derived()) {
                let is_vacant = self.keys.count(slot, -1);
                if is_vacant {
                    table.derived.vacate(heap, slot);
                }
            }
            heap.retire(rule);
            self.covers.forget(id);
            self.free.push(id);
        }
    }
}
