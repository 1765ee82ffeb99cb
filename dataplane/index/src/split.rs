//! The ways in which an inner node deals pieces to its children.
//!
//! Child 0 is always the *rest*: the pieces that the split has no place for. Every event visits it.

use std::ops::RangeInclusive;

use crate::piece::Piece;
use crate::probe::{Probe, Source, Span};

pub const REST: usize = 0;
/// The one other child of an anchor, an owner or a move.
pub const MAIN: usize = 1;
pub const BANDS: usize = 4;
pub const SPREAD_BITS: u8 = 2;

/// A piece that would lie in more cells of a cut than this goes to the rest.
const MOST_CELLS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Narrow ranges, by `(key >> shift) % 2^bits`. A piece is copied to each cell that it touches,
    /// and an event visits one. The cells wrap round, so no key is out of range.
    Cut { probe: Probe, shift: u8, bits: u8 },
    /// Single keys, by their hash. An event visits one cell.
    Hash { probe: Probe, salt: u8, bits: u8 },
    /// Wide or open ranges, by their middle, with no copies. An event visits each band whose hull
    /// holds its key.
    Bands { probe: Probe },
    /// Pieces anchored in one source. An event visits the main child once for each key that it has.
    Anchor(Source),
    /// One interface's pieces. They are visited last and depth first, only until one matches.
    Owner,
    /// Pieces that no key tells apart, by a hash of their interface or else of their id. An event
    /// visits every child; the node only keeps leaves short enough to copy.
    Spread { by_interface: bool, salt: u8 },
    /// A subtree being rebuilt: the rest is the old one, which drains into the main child.
    Moving,
}

/// What a split needs that does not fit into a node's handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Guide {
    /// For each band, a span that covers all that was ever put into it.
    pub hulls: [Span; BANDS],
    /// The least middle of each band after the first.
    pub pivots: [u64; BANDS - 1],
    pub owner: u32,
}

impl Guide {
    pub const NONE: Self = Self { hulls: [Span::NONE; BANDS], pivots: [0; BANDS - 1], owner: 0 };

    pub fn band(&self, span: Span) -> usize {
        self.pivots.iter().filter(|&&pivot| pivot <= span.middle()).count()
    }

    pub fn widen(&mut self, span: Span) {
        let band = self.band(span);
        self.hulls[band] = self.hulls[band].hull(span);
    }
}

/// The children that one piece goes to.
#[derive(Clone, Copy)]
pub struct Route {
    children: [u16; MOST_CELLS as usize],
    len: u16,
}

impl Route {
    const REST: Self = Self { children: [REST as u16; _], len: 1 };

    fn cell(cell: usize) -> Self {
        Self { children: [1 + cell as u16; _], len: 1 }
    }

    pub fn first(self) -> usize {
        self.children[0].into()
    }

    pub fn children(self) -> impl Iterator<Item = usize> {
        self.children.into_iter().take(self.len.into()).map(usize::from)
    }
}

/// The cells of a cut that a span touches, before they wrap; none if they are too many.
pub fn cells(span: Span, shift: u8, bits: u8) -> Option<RangeInclusive<u64>> {
    let (first, last) = (span.low >> shift, span.high >> shift);
    (last - first < MOST_CELLS.min((1 << bits) - 1)).then_some(first..=last)
}

impl Split {
    /// How many children it has, with the rest.
    pub fn children(self) -> usize {
        1 + match self {
            Self::Cut { bits, .. } | Self::Hash { bits, .. } => 1 << bits,
            Self::Bands { .. } => BANDS,
            Self::Spread { .. } => 1 << SPREAD_BITS,
            Self::Anchor(_) | Self::Owner | Self::Moving => 1,
        }
    }

    /// Where a piece goes. It depends on nothing that changes, so a removal finds the same way.
    #[inline]
    pub fn route(self, guide: &Guide, piece: Piece<'_>) -> Route {
        let main_if = |condition: bool| condition.then(|| Route::cell(0));
        let route = match self {
            Self::Cut { probe, shift, bits } => {
                piece.span(probe).and_then(|span| cells(span, shift, bits)).map(|cells| Route {
                    children: [0, 1, 2].map(|nth| 1 + (cells.start().wrapping_add(nth) % (1 << bits)) as u16),
                    len: 1 + (cells.end() - cells.start()) as u16,
                })
            }
            Self::Hash { probe, salt, bits } => {
                let point = piece.span(probe).filter(|span| span.is_point());
                point.map(|point| Route::cell(piece.hasher.cell(point.low, salt, bits)))
            }
            Self::Bands { probe } => piece.span(probe).map(|span| Route::cell(guide.band(span))),
            Self::Anchor(source) => main_if(piece.anchor().is_some_and(|(own, _)| own == source)),
            Self::Owner => main_if(piece.interface().0 == guide.owner),
            Self::Spread { by_interface, salt } => {
                let id = u64::from(piece.id.rule) << 32 | u64::from(piece.id.member);
                let key = if by_interface { piece.interface().0.into() } else { id };
                Some(Route::cell(piece.hasher.cell(key, salt, SPREAD_BITS)))
            }
            Self::Moving => main_if(true),
        };
        route.unwrap_or(Route::REST)
    }

    /// As [`Self::route`], for a piece that is being put in.
    #[inline]
    pub fn admit(self, guide: &mut Guide, piece: Piece<'_>) -> Route {
        if let Self::Bands { probe } = self
            && let Some(span) = piece.span(probe)
        {
            guide.widen(span);
        }
        self.route(guide, piece)
    }
}
