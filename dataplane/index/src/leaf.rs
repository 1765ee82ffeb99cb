//! Leaves: up to 64 pieces in columns, compared eight at a time.
//!
//! ```text
//! head | columns | each column's slots | interfaces | rules | members
//! ```
//!
//! All but the head are rows of eight slots. Matching reads the rules only when it is unsure.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::InterfaceId;
use crate::burst::Keys;
use crate::column::{Cell, Column};
use crate::found::{Found, ones};
use crate::heap::{Block, Heap};
use crate::piece::{Piece, PieceId, probes};
use crate::probe::Probe;
use crate::simd::{Kernel, LANES, Row, prefetch_all};

/// The most fields that get a column. Signatures stand in for the others.
const MOST_FIELDS: usize = 8;
const MOST_COLUMNS: usize = MOST_FIELDS + 1 + Column::SIGNATURE.len();
/// The interfaces, the rules and the members.
const TAIL_STRIPS: usize = 3;

#[derive(Clone, Copy)]
struct Head {
    /// The slots whose columns do not say all, so that their rule has the last word.
    unsure: u64,
    len: u8,
    /// The length past which the planner looks at it again.
    limit: u8,
    columns: u8,
    groups: u8,
}

impl Head {
    /// The rows that describe the columns.
    #[inline(always)]
    fn column_rows(&self) -> usize {
        (usize::from(self.columns) * size_of::<Column>()).div_ceil(size_of::<Row>())
    }

    /// The first row of a column's slots; with the number of columns, of the interfaces.
    #[inline(always)]
    fn row_of(&self, column: usize) -> usize {
        self.column_rows() + 2 * column * usize::from(self.groups)
    }

    #[inline(always)]
    fn tail_row(&self, strip: usize) -> usize {
        self.row_of(self.columns.into()) + strip * usize::from(self.groups)
    }

    /// The rows that hold some of one group of slots, always in the same order.
    fn rows_of(self, group: usize) -> impl Iterator<Item = usize> {
        let halves =
            (0..2 * usize::from(self.columns)).map(move |nth| self.row_of(nth / 2) + 2 * group + nth % 2);
        halves.chain((0..TAIL_STRIPS).map(move |strip| self.tail_row(strip) + group))
    }
}

pub struct Leaf(Block<Head, Row>);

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
        let probes =
            anchored.then_some(Probe::ANCHOR).into_iter().chain(used.iter().map(|&(probe, _)| probe));
        let mut columns: Vec<_> = probes.map(|probe| Column::fitted(probe, pieces)).collect();
        if is_mixed {
            columns.splice(usize::from(anchored)..usize::from(anchored), Column::SIGNATURE);
        }

        let limit = (pieces.len() + Self::SMALL / 2).clamp(Self::SMALL, Self::CAPACITY) as u8;
        let groups = pieces.len().div_ceil(LANES) as u8;
        let mut leaf =
            Self::blank(heap, Head { unsure: 0, len: 0, limit, columns: columns.len() as u8, groups });
        let (head, rows) = heap.edit(&mut leaf.0);
        cast_slice_mut(rows)[..columns.len()].copy_from_slice(&columns);
        for &piece in pieces {
            let cells = columns.iter().map(|column| column.cell(piece).expect("the column was fitted to it"));
            append(head, rows, piece, cells);
        }
        leaf
    }

    fn blank(heap: &mut Heap, head: Head) -> Self {
        Self(heap.alloc(head, head.tail_row(TAIL_STRIPS), Row::default))
    }

    pub fn retire(self, heap: &mut Heap) {
        heap.retire(self.0);
    }

    pub fn len(&self) -> usize {
        self.0.head().len.into()
    }

    #[inline(always)]
    fn columns(&self) -> &[Column] {
        &cast_slice(self.0.items())[..self.0.head().columns.into()]
    }

    #[inline(always)]
    fn tail(&self, strip: usize) -> &[u32] {
        &cast_slice(&self.0.items()[self.0.head().tail_row(strip)..])[..self.len()]
    }

    pub fn id(&self, slot: usize) -> PieceId {
        PieceId { rule: self.tail(1)[slot], member: self.tail(2)[slot] }
    }

    /// Adds a piece, unless the leaf is at its limit or the piece calls for other columns.
    pub fn try_push(&mut self, heap: &mut Heap, piece: Piece<'_>) -> bool {
        let Head { len, limit, groups, .. } = *self.0.head();
        let columns = self.columns();
        let has_column =
            |field, view| columns.iter().any(|c| (c.probe.field(), c.probe.view()) == (field, view));
        let is_served = columns.iter().any(Column::is_signature)
            || piece.parts().all(|(field, part)| part.view().is_none_or(|(view, _)| has_column(field, view)));
        if len == limit || !is_served {
            return false;
        }
        let mut cells = [Cell { halves: [0; 2], settles: false }; MOST_COLUMNS];
        for (column, cell) in columns.iter().zip(&mut cells) {
            let Some(fitting) = column.cell(piece).filter(|cell| !column.is_clamped(cell.halves)) else {
                return false;
            };
            *cell = fitting;
        }
        let cells = cells.into_iter().take(columns.len());
        if usize::from(len) == usize::from(groups) * LANES {
            self.regroup(heap, groups + 1);
        }
        let (head, rows) = heap.edit(&mut self.0);
        append(head, rows, piece, cells);
        true
    }

    /// Takes a piece out, and says whether it was there. The last slot moves into its place.
    pub fn remove(&mut self, heap: &mut Heap, id: PieceId) -> bool {
        let mut ids = self.tail(1).iter().zip(self.tail(2));
        let Some(slot) = ids.position(|(&rule, &member)| PieceId { rule, member } == id) else {
            return false;
        };
        let (head, rows) = heap.edit(&mut self.0);
        head.len -= 1;
        let last = usize::from(head.len);
        for (to, from) in head.rows_of(slot / LANES).zip(head.rows_of(last / LANES)) {
            rows[to].0[slot % LANES] = rows[from].0[last % LANES];
        }
        head.unsure = (head.unsure & !(1 << slot) | (head.unsure >> last) << slot) & !(1 << last);
        // A few spare slots are kept, so that a leaf at the edge of a group is not moved to and fro.
        let groups = head.groups;
        if last + LANES + 2 <= usize::from(groups) * LANES {
            self.regroup(heap, groups - 1);
        }
        true
    }

    fn regroup(&mut self, heap: &mut Heap, groups: u8) {
        let (old, from) = (*self.0.head(), self.0.items());
        let mut moved = Self::blank(heap, Head { groups, ..old });
        let (new, to) = heap.edit(&mut moved.0);
        to[..old.column_rows()].copy_from_slice(&from[..old.column_rows()]);
        for group in 0..groups.min(old.groups).into() {
            new.rows_of(group).zip(old.rows_of(group)).for_each(|(new, old)| to[new] = from[old]);
        }
        std::mem::replace(self, moved).retire(heap);
    }

    /// The pieces on the same interface that, by their columns, may cover this one or be covered by it.
    pub fn relatives(&self, piece: Piece<'_>, found: &mut Vec<PieceId>) {
        let (head, rows, interface) = (self.0.head(), self.0.items(), piece.interface().0);
        let same =
            self.tail(0).iter().rev().fold(0, |slots, &other| slots << 1 | u64::from(other == interface));
        let (mut outer, mut inner) = (same, same);
        for (nth, column) in self.columns().iter().enumerate() {
            if outer | inner == 0 {
                return;
            }
            let Some(Cell { halves, .. }) = column.cell(piece) else { continue };
            for slot in ones(outer | inner) {
                let other =
                    [0, 1].map(|half| rows[head.row_of(nth) + slot / LANES * 2 + half].0[slot % LANES]);
                outer &= !(u64::from(!column.covers(other, halves)) << slot);
                inner &= !(u64::from(!column.covers(halves, other)) << slot);
            }
        }
        found.extend(ones(outer | inner).map(|slot| self.id(slot)));
    }

    /// Starts to load about as much as a scan reads.
    #[inline(always)]
    pub fn prefetch(&self) {
        let bytes = size_of_val(self.0.items());
        prefetch_all(self.0.address(), bytes - bytes / 8);
    }

    #[inline(always)]
    pub fn scan(&self, kernel: impl Kernel, keys: &mut Keys<'_, '_>, found: &mut Found) {
        let head = self.0.head();
        let (mut passed, mut unsure) = (u64::MAX >> (Self::CAPACITY - self.len()), head.unsure);
        let mut groups = self.0.items()[head.column_rows()..].as_chunks().0;
        for column in self.columns() {
            let own;
            (own, groups) = groups.split_at(head.groups.into());
            passed &= column.scan(kernel, own, keys, &mut unsure);
            if passed == 0 {
                return;
            }
        }
        let interfaces = self.tail(0);
        for slot in ones(passed & !unsure) {
            found.accept(keys.nth(), InterfaceId(interfaces[slot]));
        }
        for slot in ones(passed & unsure) {
            found.suspect(keys.nth(), InterfaceId(interfaces[slot]), &self.tail(1)[slot]);
        }
    }
}

fn append(head: &mut Head, rows: &mut [Row], piece: Piece<'_>, cells: impl Iterator<Item = Cell>) {
    let (slot, mut settled) = (usize::from(head.len), 0);
    let (group, lane) = (slot / LANES, slot % LANES);
    for (column, Cell { halves, settles }) in cells.enumerate() {
        let first = head.row_of(column) + 2 * group;
        [rows[first].0[lane], rows[first + 1].0[lane]] = halves;
        settled += usize::from(settles);
    }
    for (strip, value) in [piece.interface().0, piece.id.rule, piece.id.member].into_iter().enumerate() {
        rows[head.tail_row(strip) + group].0[lane] = value;
    }
    head.unsure |= u64::from(settled < piece.rule.items().len() || piece.rule.is_gradual()) << slot;
    head.len += 1;
}
