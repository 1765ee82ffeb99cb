//! Bitmaps: leaves for boxes that are wide in many fields, which no cut can separate.
//!
//! Each field's keys fall into 32 buckets, and a bucket has one bit per piece: set if the piece
//! reaches into it. An event reads one bucket per field and intersects them, so 512 pieces cost one
//! cache line a field. The few that remain are checked against their rules.
//!
//! ```text
//! head | each field's bucket edges | each field's buckets | interfaces | rules | members
//! ```

use std::ops::RangeInclusive;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use crate::InterfaceId;
use crate::burst::Keys;
use crate::column::Column;
use crate::found::{Found, ones};
use crate::heap::{Block, Heap};
use crate::piece::{Piece, PieceId};
use crate::probe::Probe;
use crate::simd::{Kernel, LANES, Portable, Row, prefetch_all};

const BUCKETS: usize = 32;
const EDGE_ROWS: usize = BUCKETS / LANES;
const SLOTS_PER_ROW: usize = 8 * size_of::<Row>();
const WORDS: usize = Bitmap::CAPACITY / 64;
const TAIL_STRIPS: usize = 3;

#[derive(Clone, Copy)]
struct Head {
    /// The slots in use. A removal clears its bit here and leaves the buckets alone.
    live: [u64; WORDS],
    columns: [Column; Bitmap::MOST_FIELDS],
    fields: usize,
    /// The rows of one bucket.
    width: usize,
}

impl Head {
    #[inline(always)]
    fn bucket_row(&self, field: usize, bucket: usize) -> usize {
        self.fields * EDGE_ROWS + (field * BUCKETS + bucket) * self.width
    }

    #[inline(always)]
    fn tail_row(&self, strip: usize) -> usize {
        self.bucket_row(self.fields, 0) + strip * self.width * SLOTS_PER_ROW / LANES
    }

    /// The buckets of one field that a piece reaches into.
    fn reach(&self, rows: &[Row], field: usize, piece: Piece<'_>) -> RangeInclusive<usize> {
        let column = &self.columns[field];
        let [low, high] =
            column.ends(piece.extent(column.probe)).map(|end| bucket(Portable, rows, field, end));
        low..=high
    }
}

/// The last bucket whose lower edge is at most `key`. The first edge is 0.
#[inline(always)]
fn bucket(kernel: impl Kernel, rows: &[Row], field: usize, key: u32) -> usize {
    let mut edges = 0;
    for row in &rows[field * EDGE_ROWS..][..EDGE_ROWS] {
        edges += kernel.at_most(row, key).count_ones();
    }
    edges as usize - 1
}

pub struct Bitmap(Block<Head, Row>);

impl Bitmap {
    pub const CAPACITY: usize = 512;
    pub const MOST_FIELDS: usize = 8;

    pub fn new(heap: &mut Heap, pieces: &[Piece<'_>], probes: &[Probe]) -> Self {
        let width = (pieces.len() + LANES).min(Self::CAPACITY).div_ceil(SLOTS_PER_ROW);
        let head = Head { live: [0; WORDS], columns: Zeroable::zeroed(), fields: probes.len(), width };
        let mut block = heap.alloc(head, head.tail_row(TAIL_STRIPS), Row::default);
        let (head, rows) = heap.edit(&mut block);
        for (field, &probe) in probes.iter().enumerate() {
            let extents: Vec<_> = pieces.iter().map(|piece| piece.extent(probe)).collect();
            let column = Column::long(probe, &extents);
            head.columns[field] = column;
            // Edges at the quantiles of the pieces' own ends suit any distribution.
            let mut ends: Vec<_> = extents.iter().flat_map(|&extent| column.ends(extent)).collect();
            ends.sort_unstable();
            let edges: &mut [u32] = cast_slice_mut(&mut rows[field * EDGE_ROWS..][..EDGE_ROWS]);
            (1..BUCKETS).for_each(|nth| edges[nth] = ends[nth * ends.len() / BUCKETS]);
        }
        pieces.iter().enumerate().for_each(|(slot, &piece)| fill(head, rows, slot, piece));
        Self(block)
    }

    pub fn retire(self, heap: &mut Heap) {
        heap.retire(self.0);
    }

    pub fn len(&self) -> usize {
        self.0.head().live.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn ids(&self) -> impl Iterator<Item = PieceId> {
        self.slots().map(|slot| self.id(slot))
    }

    fn slots(&self) -> impl Iterator<Item = usize> {
        let words = self.0.head().live.iter().enumerate();
        words.flat_map(|(nth, &word)| ones(word).map(move |bit| 64 * nth + bit))
    }

    fn id(&self, slot: usize) -> PieceId {
        PieceId { rule: self.tail(1)[slot], member: self.tail(2)[slot] }
    }

    #[inline(always)]
    fn tail(&self, strip: usize) -> &[u32] {
        cast_slice(&self.0.items()[self.0.head().tail_row(strip)..])
    }

    /// Adds a piece, unless every slot is in use.
    pub fn try_push(&mut self, heap: &mut Heap, piece: Piece<'_>) -> bool {
        let Head { live, width, .. } = self.0.head();
        let free = live.iter().enumerate().find_map(|(nth, word)| Some(64 * nth + ones(!word).next()?));
        let Some(slot) = free.filter(|&slot| slot < width * SLOTS_PER_ROW) else { return false };
        let (head, rows) = heap.edit(&mut self.0);
        let buckets = &mut rows[head.bucket_row(0, 0)..head.tail_row(0)];
        for bucket in buckets.chunks_exact_mut(head.width) {
            cast_slice_mut::<_, u64>(bucket)[slot / 64] &= !(1 << (slot % 64));
        }
        fill(head, rows, slot, piece);
        true
    }

    /// Takes a piece out, and says whether it was there.
    pub fn remove(&mut self, heap: &mut Heap, id: PieceId) -> bool {
        let rules = self.tail(1);
        let Some(slot) = self.slots().find(|&slot| rules[slot] == id.rule && self.id(slot) == id) else {
            return false;
        };
        heap.edit(&mut self.0).0.live[slot / 64] &= !(1 << (slot % 64));
        true
    }

    /// Starts to load the head and the edges.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch_all(
            self.0.address(),
            size_of::<Head>() + (1 + Self::MOST_FIELDS * EDGE_ROWS) * size_of::<Row>(),
        );
    }

    #[inline(always)]
    pub fn scan(&self, kernel: impl Kernel, keys: &mut Keys<'_, '_>, found: &mut Found) {
        let (head, rows) = (self.0.head(), self.0.items());
        // All buckets are found before any is read, so that their cache misses overlap.
        let mut buckets = [0; Self::MOST_FIELDS];
        for (field, column) in head.columns[..head.fields].iter().enumerate() {
            let key = column.narrow(keys.get(column.probe));
            buckets[field] = head.bucket_row(field, bucket(kernel, rows, field, key));
        }
        for (nth, live) in head.live.as_chunks::<4>().0[..head.width].iter().enumerate() {
            let mut passed = *live;
            for first in &buckets[..head.fields] {
                let bits: [u64; 4] = bytemuck::cast(rows[first + nth]);
                passed = std::array::from_fn(|word| passed[word] & bits[word]);
            }
            if passed == [0; 4] {
                continue;
            }
            for (word, bits) in passed.into_iter().enumerate() {
                for slot in ones(bits).map(|bit| nth * SLOTS_PER_ROW + word * 64 + bit) {
                    found.suspect(keys.nth(), InterfaceId(self.tail(0)[slot]), &self.tail(1)[slot]);
                }
            }
        }
    }
}

/// Writes a piece into a slot whose bits are clear.
fn fill(head: &mut Head, rows: &mut [Row], slot: usize, piece: Piece<'_>) {
    let (word, bit) = (slot / 64, 1 << (slot % 64));
    head.live[word] |= bit;
    for field in 0..head.fields {
        for bucket in head.reach(rows, field, piece) {
            cast_slice_mut::<_, u64>(&mut rows[head.bucket_row(field, bucket)..])[word] |= bit;
        }
    }
    for (strip, value) in [piece.interface().0, piece.id.rule, piece.id.member].into_iter().enumerate() {
        cast_slice_mut::<_, u32>(&mut rows[head.tail_row(strip)..])[slot] = value;
    }
}
