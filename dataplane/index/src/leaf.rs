//! Leaves: up to 64 pieces in columns, compared eight at a time.
//!
//! ```text
//! head | columns | the columns' strips | interfaces | rules | members
//! ```
//!
//! A strip holds 32 bits for each slot, in rows of eight. Matching reads the last two only when it is
//! unsure.

use std::mem;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::burst::Keys;
use crate::column::{Cell, Column, Strips, Verdict};
use crate::found::{Found, ones};
use crate::heap::{Block, Heap};
use crate::piece::{Piece, PieceId, probes};
use crate::probe::Probe;
use crate::simd::{Kernel, LANES, Row, prefetch, prefetch_all};
use crate::{BURST, InterfaceId};

/// The most fields that get a column. Signatures stand in for the others.
const MOST_FIELDS: usize = 8;
const MOST_COLUMNS: usize = MOST_FIELDS + 1 + Column::SIGNATURE.len();

/// The most cache lines that are asked for ahead of a scan. Asking for more holds up the next leaves.
const HOT_LINES: usize = 12;

/// The strips after those of the columns.
const INTERFACES: usize = 0;
const RULES: usize = 1;
const MEMBERS: usize = 2;
const TAIL_STRIPS: usize = 3;

#[derive(Clone, Copy)]
struct Head {
    /// The slots whose columns do not say all, so that their rule has the last word.
    unsure: u64,
    /// The slots of gradual rules. Those are unsure while any such rule is dead, since it may be theirs.
    gradual: u64,
    len: u8,
    /// The length past which the planner looks at it again.
    limit: u8,
    columns: u8,
    /// The strips of all columns.
    strips: u8,
    /// The rows of each strip.
    groups: u8,
}

impl Head {
    #[inline(always)]
    fn unsure(&self, keys: &Keys<'_, '_>) -> u64 {
        self.unsure | self.gradual & keys.dead_mask()
    }

    /// The first row of a strip.
    #[inline(always)]
    fn row(&self, strip: usize) -> usize {
        let columns = (usize::from(self.columns) * size_of::<Column>()).div_ceil(size_of::<Row>());
        columns + strip * usize::from(self.groups)
    }

    #[inline(always)]
    fn tail_row(&self, strip: usize) -> usize {
        self.row(usize::from(self.strips) + strip)
    }

    fn all_strips(&self) -> usize {
        usize::from(self.strips) + TAIL_STRIPS
    }
}

pub struct Leaf {
    block: Block<Head, Row>,
}

impl Leaf {
    /// So few pieces are compared faster than any node could tell them apart.
    pub const SMALL: usize = 32;
    pub const CAPACITY: usize = u64::BITS as usize;

    /// `anchored` says that it lies under an anchor node.
    pub fn new(heap: &mut Heap, pieces: &[Piece<'_>], anchored: bool) -> Self {
        let mut used = probes(pieces);
        let is_mixed = used.len() > MOST_FIELDS;
        if is_mixed {
            used.retain(|&(_, count)| 2 * count > pieces.len());
            used.truncate(MOST_FIELDS);
        }
        let mut columns = Vec::with_capacity(MOST_COLUMNS);
        let mut cells = Vec::with_capacity((used.len() + 1) * pieces.len());
        let mut extents = Vec::with_capacity(pieces.len());
        for probe in anchored.then_some(Probe::ANCHOR).into_iter().chain(used.iter().map(|&(probe, _)| probe))
        {
            extents.clear();
            extents.extend(pieces.iter().map(|piece| piece.extent(probe)));
            let column = Column::fitted(probe, &extents);
            cells.extend(extents.iter().map(|&extent| column.cell_of(extent).expect("it was fitted")));
            columns.push(column);
        }
        if is_mixed {
            // Signatures rule out most, so they come before the fields.
            let at = usize::from(anchored);
            let signed = Column::SIGNATURE
                .iter()
                .flat_map(|column| pieces.iter().filter_map(|&piece| column.cell(piece)));
            cells.splice(at * pieces.len()..at * pieces.len(), signed);
            columns.splice(at..at, Column::SIGNATURE);
        }

        let mut leaf = Self::blank(
            heap,
            Head {
                unsure: 0,
                gradual: 0,
                len: 0,
                limit: if pieces.len() <= Self::SMALL { Self::SMALL } else { Self::CAPACITY } as u8,
                columns: columns.len() as u8,
                strips: columns.iter().map(Column::strips).sum::<usize>() as u8,
                groups: pieces.len().div_ceil(LANES) as u8,
            },
        );
        let (head, rows) = heap.edit(&mut leaf.block);
        cast_slice_mut(rows)[..columns.len()].copy_from_slice(&columns);
        for (nth, &piece) in pieces.iter().enumerate() {
            append(head, rows, piece, |column| cells[column * pieces.len() + nth]);
        }
        leaf
    }

    fn blank(heap: &mut Heap, head: Head) -> Self {
        Self { block: heap.alloc(head, head.tail_row(TAIL_STRIPS), Row::default) }
    }

    pub fn retire(self, heap: &mut Heap) {
        heap.retire(self.block);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.block.head().len.into()
    }

    /// Starts to load what a scan reads: all but the last two strips, which are about a quarter. A small leaf's last
    /// line is asked for again and again, since a loop that stopped there would be mispredicted.
    #[inline(always)]
    pub fn prefetch(&self) {
        let last = size_of::<Row>() + size_of_val(self.block.items()) * 3 / 4;
        (0..HOT_LINES).for_each(|line| prefetch(self.block.address().wrapping_add(last.min(64 * line))));
    }

    /// Starts to load all of it, for a change.
    pub fn warm(&self) {
        prefetch_all(self.block.address(), size_of::<Row>() + size_of_val(self.block.items()));
    }

    #[inline(always)]
    fn columns(&self) -> &[Column] {
        &cast_slice(self.block.items())[..self.block.head().columns.into()]
    }

    /// Each column with its strips.
    #[inline(always)]
    fn strips(&self) -> impl Iterator<Item = (&Column, &[Row])> {
        let head = self.block.head();
        let (groups, mut rest) = (usize::from(head.groups), &self.block.items()[head.row(0)..]);
        self.columns().iter().map(move |column| {
            let own;
            (own, rest) = rest.split_at(column.strips() * groups);
            (column, own)
        })
    }

    #[inline(always)]
    fn tail(&self, strip: usize) -> &[u32] {
        &cast_slice(&self.block.items()[self.block.head().tail_row(strip)..])[..self.len()]
    }

    pub fn id(&self, slot: usize) -> PieceId {
        PieceId { rule: self.tail(RULES)[slot], member: self.tail(MEMBERS)[slot] }
    }

    /// Adds a piece, unless the leaf is at its limit or the piece calls for other columns.
    pub fn try_push(&mut self, heap: &mut Heap, piece: Piece<'_>) -> bool {
        let (Head { len, limit, groups, .. }, columns) = (*self.block.head(), self.columns());
        let has_column =
            |field, view| columns.iter().any(|c| (c.probe.field(), c.probe.view()) == (field, view));
        let is_served = columns.iter().any(Column::is_signature)
            || piece.parts().all(|(field, part)| part.view().is_none_or(|(view, _)| has_column(field, view)));
        if len == limit || !is_served {
            return false;
        }
        let mut cells = [Cell::default(); MOST_COLUMNS];
        for (column, cell) in columns.iter().zip(&mut cells) {
            let Some(fitting) = column.cell(piece).filter(|cell| !cell.is_clamped) else { return false };
            *cell = fitting;
        }
        if usize::from(len) == usize::from(groups) * LANES {
            self.regroup(heap, groups + 1);
        }
        let (head, rows) = heap.edit(&mut self.block);
        append(head, rows, piece, |column| cells[column]);
        true
    }

    /// Takes a piece out, and says whether it was there. The last slot moves into its place.
    pub fn remove(&mut self, heap: &mut Heap, id: PieceId) -> bool {
        let mut ids = self.tail(RULES).iter().zip(self.tail(MEMBERS));
        let Some(slot) = ids.position(|(&rule, &member)| PieceId { rule, member } == id) else {
            return false;
        };
        let (head, rows) = heap.edit(&mut self.block);
        head.len -= 1;
        let (last, groups) = (usize::from(head.len), head.groups);
        for strip in
            cast_slice_mut::<_, u32>(&mut rows[head.row(0)..]).chunks_exact_mut(usize::from(groups) * LANES)
        {
            strip[slot] = strip[last];
        }
        for bits in [&mut head.unsure, &mut head.gradual] {
            *bits = (*bits & !(1 << slot) | (*bits >> last) << slot) & !(1 << last);
        }
        // A few spare slots are kept, so that a leaf at the edge of a group is not moved to and fro.
        if last + LANES + 2 <= usize::from(groups) * LANES {
            self.regroup(heap, groups - 1);
        }
        true
    }

    fn regroup(&mut self, heap: &mut Heap, groups: u8) {
        let (old, from) = (*self.block.head(), self.block.items());
        let mut moved = Self::blank(heap, Head { groups, ..old });
        let (new, to) = heap.edit(&mut moved.block);
        to[..old.row(0)].copy_from_slice(&from[..old.row(0)]);
        let kept = usize::from(groups.min(old.groups));
        for strip in 0..old.all_strips() {
            to[new.row(strip)..][..kept].copy_from_slice(&from[old.row(strip)..][..kept]);
        }
        mem::replace(self, moved).retire(heap);
    }

    /// The pieces on the same interface that, by their columns, may cover this one or be covered by it.
    pub fn relatives(&self, piece: Piece<'_>, found: &mut Vec<PieceId>) {
        let (interfaces, interface) = (self.tail(INTERFACES), piece.interface().0);
        if !interfaces.contains(&interface) {
            return;
        }
        let same =
            interfaces.iter().rev().fold(0, |slots, &other| slots << 1 | u64::from(other == interface));
        let (mut outer, mut inner) = (same, same);
        for (column, strips) in self.strips() {
            let Some(Cell { lanes, .. }) = column.cell(piece) else { continue };
            for slot in ones(outer | inner) {
                let other = column.lanes(strips, self.block.head().groups.into(), slot);
                outer &= !(u64::from(!column.covers(other, lanes)) << slot);
                inner &= !(u64::from(!column.covers(lanes, other)) << slot);
            }
        }
        found.extend(ones(outer | inner).map(|slot| self.id(slot)));
    }

    #[inline(always)]
    pub fn scan(&self, kernel: impl Kernel, keys: &mut Keys<'_, '_>, found: &mut Found) {
        let (head, groups) = (self.block.head(), usize::from(self.block.head().groups));
        let (mut passed, mut unsure) = (u64::MAX >> (Self::CAPACITY - self.len()), head.unsure(keys));
        // The tail's three strips follow the last column, and fill its stride.
        let mut rest = &self.block.items()[head.row(0)..];
        for column in self.columns() {
            passed &= column.scan(kernel, Strips { rows: rest, groups }, keys, &mut unsure);
            if passed == 0 {
                return;
            }
            rest = &rest[column.strips() * groups..];
        }
        let tail: &[u32] = cast_slice(rest);
        found.accept(1 << keys.nth(), ones(passed & !unsure).map(|slot| InterfaceId(tail[slot])));
        for slot in ones(passed & unsure) {
            found.suspect(keys.nth(), InterfaceId(tail[slot]), &tail[RULES * groups * LANES + slot]);
        }
    }

    /// Scans a whole burst, for a table that is only this leaf. Where there are more events than
    /// slots, it is the events that are compared eight at a time.
    #[inline(always)]
    pub fn scan_burst(&self, kernel: impl Kernel, keys: &mut Keys<'_, '_>, found: &mut Found) {
        if self.len() < keys.events() && self.sweep(kernel, keys, found) {
            return;
        }
        for nth in 0..keys.events() {
            keys.select(nth, 0);
            self.scan(kernel, keys, found);
        }
    }

    /// False, with nothing found, if some column cannot be swept.
    #[inline(always)]
    fn sweep(&self, kernel: impl Kernel, keys: &mut Keys<'_, '_>, found: &mut Found) -> bool {
        let everything = Verdict { passed: u32::MAX >> (BURST - keys.events()), unsure: 0 };
        let verdicts = &mut [everything; BURST][..self.len()];
        for (column, strips) in self.strips() {
            if !column.sweep(kernel, strips, keys, verdicts) {
                return false;
            }
        }
        let unsure_slots = self.block.head().unsure(keys);
        for (slot, (&Verdict { passed, unsure }, &interface)) in
            verdicts.iter().zip(self.tail(INTERFACES)).enumerate()
        {
            let unsure = if unsure_slots & 1 << slot == 0 { unsure } else { u32::MAX };
            if passed & !unsure != 0 {
                found.accept(passed & !unsure, [InterfaceId(interface)]);
            }
            for nth in ones((passed & unsure).into()) {
                found.suspect(nth, InterfaceId(interface), &self.tail(RULES)[slot]);
            }
        }
        true
    }
}

/// Writes a piece into the next slot, with its cell in each column.
fn append(head: &mut Head, rows: &mut [Row], piece: Piece<'_>, cell: impl Fn(usize) -> Cell) {
    let (slot, mut settled) = (usize::from(head.len), 0);
    let (columns, strips) = rows.split_at_mut(head.row(0));
    let mut lanes =
        cast_slice_mut::<_, u32>(strips)[slot..].iter_mut().step_by(usize::from(head.groups) * LANES);
    let mut write = |values: &[u32]| values.iter().zip(&mut lanes).for_each(|(&value, lane)| *lane = value);
    for (nth, column) in cast_slice::<_, Column>(columns)[..head.columns.into()].iter().enumerate() {
        write(&cell(nth).lanes[..column.strips()]);
        settled += usize::from(cell(nth).settles);
    }
    write(&[piece.interface().0, piece.id.rule, piece.id.member]);
    head.unsure |= u64::from(settled < piece.rule.items().len()) << slot;
    head.gradual |= u64::from(piece.rule.is_gradual()) << slot;
    head.len += 1;
}
