//! Columns: one comparison, made for every slot of a leaf.
//!
//! A large index is as fast as it is small, so a column takes the fewest 32-bit *strips* that serve
//! its pieces: none, one or two. Ranges are narrowed to fit, and where that makes a key tie with a
//! bound, the piece's rule decides.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};

use crate::BURST;
use crate::burst::{FieldKeys, Keys};
use crate::piece::{Extent, Piece};
use crate::probe::{GOLDEN, Probe, Span};
use crate::simd::{Kernel, LANES, Row};

/// Every slot wants the one key in `base`.
const SAME: u16 = 0;
/// A slot holds a hash of its one key. It is for keys that do not settle a condition anyway.
const TAG: u16 = 1;
/// A slot holds both ends of a span, narrowed to 16 bits.
const SHORT: u16 = 2;
/// A slot holds both ends of a span, narrowed to 32 bits.
const LONG: u16 = 3;
/// A slot holds its one key.
const POINT: u16 = 4;
/// A slot holds a half of its piece's signature.
const FIELDS: u16 = 5;
const VALUES: u16 = 6;

/// The lowest narrow keys: an absent value, an open end, and any key below the frame. The highest
/// two are for any key above it, and the other open end.
const ABSENT: u32 = 0;
const OPEN_LOW: u32 = 1;
const BELOW: u32 = 2;

/// Spans must be this many narrow keys wide for ties to be rare enough.
const LEAST_WIDTH: u64 = 32;

/// Rows are compared this many at a time, whether or not the strip has them all: a loop that
/// stopped at its end would be mispredicted in most leaves.
const STRIDE: usize = BURST / LANES;

/// A column's strips of `groups` rows each, and after them enough rows to fill a [`STRIDE`].
#[derive(Clone, Copy)]
pub struct Strips<'a> {
    pub rows: &'a [Row],
    pub groups: usize,
}

/// What a column compares, and how.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Column {
    /// The frame of a range: it narrows a key to `(key - base) >> shift`.
    base: u64,
    pub probe: Probe,
    shift: u16,
    kind: u16,
}

/// One slot of a column.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// What goes into each strip.
    pub lanes: [u32; 2],
    /// Whether passing it, without a tie, satisfies one of the piece's conditions.
    pub settles: bool,
    /// Whether a bound lies outside the frame.
    pub is_clamped: bool,
}

/// For one slot, a bit for each event of a burst.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub passed: u32,
    pub unsure: u32,
}

impl Column {
    pub const SIGNATURE: [Self; 2] = [Self::of(VALUES, Probe::ANCHOR), Self::of(FIELDS, Probe::ANCHOR)];

    const fn of(kind: u16, probe: Probe) -> Self {
        Self { base: 0, probe, shift: 0, kind }
    }

    /// The smallest column that holds some pieces' extents well.
    pub fn fitted(probe: Probe, extents: &[Option<Extent>]) -> Self {
        let short = Self::framed(SHORT, probe, extents);
        let Some(first) = point(extents[0]).filter(|_| extents.iter().all(|&extent| point(extent).is_some()))
        else {
            let is_thin = |span: &Span| (span.high - span.low) >> short.shift < LEAST_WIDTH;
            let is_fine = short.shift == 0 || 4 * spans(extents).filter(is_thin).count() <= extents.len();
            return if is_fine { short } else { Self::long(probe, extents) };
        };
        if extents.iter().all(|&extent| point(extent) == Some(first)) {
            Self { base: first, ..Self::of(SAME, probe) }
        } else if short.shift == 0 {
            short
        } else {
            Self::of(if extents.iter().any(|&extent| is_exact(extent)) { POINT } else { TAG }, probe)
        }
    }

    pub fn long(probe: Probe, extents: &[Option<Extent>]) -> Self {
        Self::framed(LONG, probe, extents)
    }

    /// A range whose frame has all bounds in its middle half, and so has room for more.
    fn framed(kind: u16, probe: Probe, extents: &[Option<Extent>]) -> Self {
        let bounds = spans(extents).flat_map(Span::bounds).map(Span::point);
        let hull = bounds.reduce(Span::hull).unwrap_or(Span::point(0));
        let half = Self::of(kind, probe).top().ilog2();
        let shift = (u64::BITS - (hull.high - hull.low).leading_zeros()).saturating_sub(half);
        let base = hull.middle().saturating_sub(1_u64.unbounded_shl(half + shift).wrapping_sub(1));
        Self { base, probe, shift: shift as u16, kind }
    }

    #[inline(always)]
    pub fn strips(&self) -> usize {
        usize::from(self.kind > SAME) + usize::from(self.kind > SHORT)
    }

    pub fn is_signature(&self) -> bool {
        self.kind >= FIELDS
    }

    /// The highest narrow key.
    #[inline(always)]
    fn top(&self) -> u32 {
        if self.kind == SHORT { u16::MAX.into() } else { u32::MAX }
    }

    /// Keeps order. Two keys may fall together only if the frame shifts, or both lie outside it.
    #[inline(always)]
    pub fn narrow(&self, key: Option<u64>) -> u32 {
        key.map_or(ABSENT, |key| {
            let offset = (key.wrapping_sub(self.base) >> self.shift).min(u64::from(self.top() - BELOW - 2));
            select_unpredictable(key < self.base, BELOW, offset as u32 + BELOW + 1)
        })
    }

    /// The narrowed ends of an extent.
    #[inline]
    pub fn ends(&self, extent: Option<Extent>) -> [u32; 2] {
        match extent {
            None => [ABSENT, self.top()],
            Some(Extent::Absent) => [ABSENT, ABSENT],
            Some(Extent::Keys { span: Span { low, high }, .. }) => [
                if low == 0 { OPEN_LOW } else { self.narrow(Some(low)) },
                if high == u64::MAX { self.top() } else { self.narrow(Some(high)) },
            ],
        }
    }

    /// The ends that a slot of a range holds.
    #[inline(always)]
    fn ends_in(&self, lanes: [u32; 2]) -> [u32; 2] {
        if self.kind == SHORT { [lanes[0] & 0xffff, !lanes[0] >> 16] } else { lanes }
    }

    /// A piece's slot; none if the column cannot hold it.
    #[inline]
    pub fn cell(&self, piece: Piece<'_>) -> Option<Cell> {
        let signed = |bits| Some(Cell { lanes: halves(bits), ..Cell::default() });
        match self.kind {
            FIELDS => signed(piece.signature().fields),
            VALUES => signed(piece.signature().values),
            _ => self.cell_of(piece.extent(self.probe)),
        }
    }

    /// As [`Self::cell`], for a column that is no signature.
    #[inline]
    pub fn cell_of(&self, extent: Option<Extent>) -> Option<Cell> {
        let mut is_clamped = false;
        let lanes = match self.kind {
            SAME => (point(extent)? == self.base).then_some([0; 2])?,
            TAG => [tag(point(extent)?), 0],
            POINT => halves(point(extent)?),
            _ => {
                let [low, high] = self.ends(extent);
                is_clamped = [low, high].iter().any(|&end| end == BELOW || end == self.top() - 1);
                if self.kind == SHORT { [packed(low, high), 0] } else { [low, high] }
            }
        };
        Some(Cell { lanes, settles: is_exact(extent) && self.kind != TAG && !is_clamped, is_clamped })
    }

    /// Whether every key that passes one slot passes another, as far as the column can tell.
    pub fn covers(&self, outer: [u32; 2], inner: [u32; 2]) -> bool {
        match self.kind {
            SHORT | LONG => {
                let (outer, inner) = (self.ends_in(outer), self.ends_in(inner));
                outer[0] <= inner[0] && inner[1] <= outer[1]
            }
            FIELDS | VALUES => outer[0] & !inner[0] == 0 && outer[1] & !inner[1] == 0,
            _ => outer == inner,
        }
    }

    /// What a slot holds. `strips` start with the column's own, of `groups` rows each.
    #[inline(always)]
    pub fn lanes(&self, strips: &[Row], groups: usize, slot: usize) -> [u32; 2] {
        let lane = |strip: usize| strips[strip * groups + slot / LANES].0[slot % LANES];
        [0, 1].map(|strip| if strip < self.strips() { lane(strip) } else { 0 })
    }

    /// The slots that an event passes, among which may be some past the last. Those that it passes
    /// only by a tie are also added to `unsure`.
    #[inline(always)]
    pub fn scan(
        &self,
        kernel: impl Kernel,
        strips: Strips<'_>,
        keys: &mut Keys<'_, '_>,
        unsure: &mut u64,
    ) -> u64 {
        if self.is_signature() {
            let signature = keys.signature();
            let bits = if self.kind == FIELDS { signature.fields } else { signature.values };
            return gather!(strips, |low, high| kernel.subset(low, high, bits));
        }
        let may_tie = |key| u64::from((self.shift > 0) & (key != ABSENT)).wrapping_neg();
        match (self.kind, keys.get(self.probe)) {
            (SHORT, key) => {
                let key = self.narrow(key);
                *unsure |=
                    may_tie(key) & gather!(strips, |ends| kernel.either_half_equal(ends, packed(key, key)));
                gather!(strips, |ends| kernel.both_halves_at_most(ends, packed(key, key)))
            }
            (LONG, key) => {
                let key = self.narrow(key);
                if may_tie(key) != 0 {
                    *unsure |= gather!(strips, |low, high| kernel.equal(low, key) | kernel.equal(high, key));
                }
                gather!(strips, |low, high| kernel.within(low, high, key))
            }
            (_, None) => 0,
            (SAME, Some(key)) => u64::from(key == self.base).wrapping_neg(),
            (TAG, Some(key)) => gather!(strips, |tags| kernel.equal(tags, tag(key))),
            (_, Some(key)) => gather!(strips, |low, high| kernel.same(low, high, key)),
        }
    }

    /// As [`Self::scan`], turned round: each slot is compared with eight events at a time, and its
    /// verdict narrowed. False if the column cannot be read so.
    #[inline(always)]
    pub fn sweep(
        &self,
        kernel: impl Kernel,
        strips: &[Row],
        keys: &mut Keys<'_, '_>,
        verdicts: &mut [Verdict],
    ) -> bool {
        let Some(&FieldKeys { present, ref keys }) = keys.of_all(self.probe) else { return false };
        let is_range = matches!(self.kind, SHORT | LONG);
        let mut rows = [Row::default(); 2 * STRIDE];
        let (lows, highs) = rows.split_at_mut(STRIDE);
        for (nth, keys) in keys.as_chunks::<LANES>().0.iter().enumerate() {
            match self.kind {
                SHORT | LONG => lows[nth].0 = keys.map(|key| self.narrow(Some(key))),
                TAG => lows[nth].0 = keys.map(tag),
                _ => [lows[nth].0, highs[nth].0] = [0, 1].map(|half| keys.map(|key| halves(key)[half])),
            }
        }
        let (events, groups) = (Strips { rows: &rows, groups: STRIDE }, strips.len() / self.strips().max(1));
        for (slot, verdict) in verdicts.iter_mut().enumerate() {
            let [low, high] = self.ends_in(self.lanes(strips, groups, slot));
            let passed = if is_range {
                if self.shift > 0 {
                    let ties = gather!(events, |keys| kernel.equal(keys, low) | kernel.equal(keys, high));
                    verdict.unsure |= ties as u32 & present;
                }
                gather!(events, |keys| kernel.at_most(keys, high)
                    & !kernel.at_most(keys, low.saturating_sub(1)))
            } else {
                let key = if self.kind == SAME { self.base } else { u64::from(high) << 32 | u64::from(low) };
                gather!(events, |lows, highs| kernel.same(lows, highs, key))
            };
            verdict.passed &= passed as u32 & present | if is_range && low == ABSENT { !present } else { 0 };
        }
        true
    }
}

/// Tests each row of one strip or two, and joins their bits. It is a macro because a closure would
/// not be compiled with the kernel's instructions.
macro_rules! gather {
    ($strips:expr, |$first:ident $(, $second:ident)?| $test:expr) => {{
        let (mut bits, mut row) = (0_u64, 0);
        loop {
            let $first = &$strips.rows[row..][..STRIDE];
            $(let $second = &$strips.rows[$strips.groups + row..][..STRIDE];)?
            let mut stride = 0_u32;
            for nth in 0..STRIDE {
                let $first = &$first[nth];
                $(let $second = &$second[nth];)?
                stride |= u32::from($test) << (LANES * nth);
            }
            bits |= u64::from(stride) << (LANES * row);
            row += STRIDE;
            if row >= $strips.groups {
                break bits;
            }
        }
    }};
}
use gather;

/// The high end is inverted, so that a key passes if both halves are at most its own.
#[inline(always)]
fn packed(low: u32, high: u32) -> u32 {
    low | !high << 16
}

#[inline(always)]
fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

#[inline(always)]
fn tag(key: u64) -> u32 {
    (key.wrapping_mul(GOLDEN) >> 32) as u32
}

fn spans(extents: &[Option<Extent>]) -> impl Iterator<Item = Span> {
    extents
        .iter()
        .filter_map(|extent| if let Extent::Keys { span, .. } = (*extent)? { Some(span) } else { None })
}

fn point(extent: Option<Extent>) -> Option<u64> {
    let Extent::Keys { span, .. } = extent? else { return None };
    span.is_point().then_some(span.low)
}

fn is_exact(extent: Option<Extent>) -> bool {
    matches!(extent, Some(Extent::Absent | Extent::Keys { exact: true, .. }))
}
