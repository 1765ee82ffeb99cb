//! The fewest marks that tell one connection the position of each of its events.

use std::sync::Arc;

use tamis_wire::message::history::{MAX_SKIP, Mark, Stamp};

/// What the connection takes the next event's position to be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Marker {
    #[default]
    Unknown,
    Unnumbered,
    At(Stamp),
}

impl Marker {
    /// Appends the mark, if any is needed, that must precede `count` events of which the first has this stamp.
    /// See [`Mark::At`] for `is_ordered`.
    #[inline]
    pub fn put(
        &mut self,
        stamp: Option<Stamp>,
        source: Option<&Arc<str>>,
        count: u32,
        is_ordered: bool,
        out: &mut Vec<u8>,
    ) {
        let next = stamp.map_or(Self::Unnumbered, |stamp| Self::At(stamp.after(count.into())));
        match (std::mem::replace(self, next), stamp) {
            (Self::Unnumbered, None) => {}
            (_, None) => Mark::Unnumbered.put_frame(out),
            (Self::At(expected), Some(stamp))
                if let skipped @ ..=MAX_SKIP = stamp.number.wrapping_sub(expected.number)
                    && expected.after(skipped) == stamp =>
            {
                if skipped > 0 {
                    Mark::put_skip(skipped, out);
                }
            }
            (_, Some(stamp)) => {
                Mark::At { stamp, source: source.map(ToString::to_string).unwrap_or_default(), is_ordered }
                    .put_frame(out);
            }
        }
    }
}
