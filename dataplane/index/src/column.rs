//! Columns: one comparison, made for every slot of a leaf, on 64 bits a slot.

use bytemuck::{Pod, Zeroable};

use crate::burst::Keys;
use crate::piece::{Extent, Piece};
use crate::probe::{Probe, Span};
use crate::simd::{Kernel, LANES, Row};

/// The narrow keys that are no value's: an absent one, and the open ends of a span.
const ABSENT: u32 = 0;
const OPEN_LOW: u32 = 1;
const OPEN_HIGH: u32 = u32::MAX;
/// Keys outside a column's frame are clamped to these.
const BELOW: u32 = 2;
const ABOVE: u32 = u32::MAX - 1;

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
#[derive(Clone, Copy)]
pub struct Cell {
    pub halves: [u32; 2],
    /// Whether passing it, without a tie, satisfies one of the piece's conditions.
    pub settles: bool,
}

impl Column {
    /// A slot holds the narrowed ends of a span.
    const RANGE: u16 = 0;
    /// A slot holds the one key that passes, at full width.
    const POINT: u16 = 1;
    /// A slot holds a half of its piece's signature.
    const FIELDS: u16 = 2;
    const VALUES: u16 = 3;

    pub const SIGNATURE: [Self; 2] =
        [Self::of(Self::VALUES, Probe::ANCHOR), Self::of(Self::FIELDS, Probe::ANCHOR)];

    const fn of(kind: u16, probe: Probe) -> Self {
        Self { base: 0, probe, shift: 0, kind }
    }

    /// The column that holds these pieces' extents best.
    pub fn fitted(probe: Probe, pieces: &[Piece<'_>]) -> Self {
        let is_point = |piece: &Piece<'_>| point(piece.extent(probe)).is_some();
        if pieces.iter().all(is_point) { Self::of(Self::POINT, probe) } else { Self::range(probe, pieces) }
    }

    /// A range whose frame has these pieces' bounds in its middle half, and so has room for more.
    pub fn range(probe: Probe, pieces: &[Piece<'_>]) -> Self {
        let bounds = pieces.iter().filter_map(|piece| piece.span(probe)).flat_map(Span::bounds);
        let hull = bounds.map(Span::point).reduce(Span::hull).unwrap_or(Span::point(0));
        let shift = (u64::BITS - (hull.high - hull.low).leading_zeros()).saturating_sub(31);
        let base = hull.middle().saturating_sub(1_u64.unbounded_shl(31 + shift).wrapping_sub(1));
        Self { base, probe, shift: shift as u16, kind: Self::RANGE }
    }

    pub fn is_signature(&self) -> bool {
        self.kind >= Self::FIELDS
    }

    /// Keeps order. Two keys may fall together only if the frame shifts, or both lie outside it.
    #[inline(always)]
    pub fn narrow(&self, key: Option<u64>) -> u32 {
        key.map_or(ABSENT, |key| match key.checked_sub(self.base) {
            Some(offset) => (offset >> self.shift).min(u64::from(ABOVE - BELOW - 1)) as u32 + BELOW + 1,
            None => BELOW,
        })
    }

    /// The narrowed ends of an extent.
    pub fn ends(&self, extent: Option<Extent>) -> [u32; 2] {
        match extent {
            None => [ABSENT, OPEN_HIGH],
            Some(Extent::Absent) => [ABSENT, ABSENT],
            Some(Extent::Keys { span: Span { low, high }, .. }) => [
                if low == 0 { OPEN_LOW } else { self.narrow(Some(low)) },
                if high == u64::MAX { OPEN_HIGH } else { self.narrow(Some(high)) },
            ],
        }
    }

    /// A piece's slot; none if a column of points cannot hold it.
    pub fn cell(&self, piece: Piece<'_>) -> Option<Cell> {
        let halves = |value: u64| [value as u32, (value >> 32) as u32];
        if self.is_signature() {
            let signature = piece.signature();
            let bits = if self.kind == Self::FIELDS { signature.fields } else { signature.values };
            return Some(Cell { halves: halves(bits), settles: false });
        }
        let extent = piece.extent(self.probe);
        let exact = matches!(extent, Some(Extent::Absent | Extent::Keys { exact: true, .. }));
        if self.kind == Self::POINT {
            return Some(Cell { halves: halves(point(extent)?), settles: exact });
        }
        let ends = self.ends(extent);
        Some(Cell { halves: ends, settles: exact && !self.is_clamped(ends) })
    }

    /// Whether a slot has a bound outside the frame.
    pub fn is_clamped(&self, halves: [u32; 2]) -> bool {
        self.kind == Self::RANGE && halves.iter().any(|end| [BELOW, ABOVE].contains(end))
    }

    /// Whether every key that passes one slot passes another, as far as the column can tell.
    pub fn covers(&self, outer: [u32; 2], inner: [u32; 2]) -> bool {
        match self.kind {
            Self::RANGE => outer[0] <= inner[0] && inner[1] <= outer[1],
            Self::POINT => outer == inner,
            _ => outer[0] & !inner[0] == 0 && outer[1] & !inner[1] == 0,
        }
    }

    /// The slots that an event passes. Those that it passes only by a tie of narrowed keys are also
    /// added to `unsure`.
    #[inline(always)]
    pub fn scan(
        &self,
        kernel: impl Kernel,
        groups: &[[Row; 2]],
        keys: &mut Keys<'_, '_>,
        unsure: &mut u64,
    ) -> u64 {
        #[inline(always)]
        fn slots(groups: &[[Row; 2]], test: impl Fn(&[Row; 2]) -> u8) -> u64 {
            let mut slots = 0;
            for group in groups.iter().rev() {
                slots = slots << LANES | u64::from(test(group));
            }
            slots
        }
        match self.kind {
            Self::RANGE => {
                let key = self.narrow(keys.get(self.probe));
                if self.shift > 0 && key != ABSENT {
                    *unsure |= slots(
                        groups,
                        #[inline(always)]
                        |[low, high]| kernel.equal(low, key) | kernel.equal(high, key),
                    );
                }
                slots(
                    groups,
                    #[inline(always)]
                    |group| kernel.within(group, key),
                )
            }
            Self::POINT => {
                let Some(key) = keys.get(self.probe) else { return 0 };
                slots(
                    groups,
                    #[inline(always)]
                    |group| kernel.same(group, key),
                )
            }
            kind => {
                let signature = keys.signature();
                let bits = if kind == Self::FIELDS { signature.fields } else { signature.values };
                slots(
                    groups,
                    #[inline(always)]
                    |group| kernel.subset(group, bits),
                )
            }
        }
    }
}

fn point(extent: Option<Extent>) -> Option<u64> {
    let Extent::Keys { span, .. } = extent? else { return None };
    span.is_point().then_some(span.low)
}
