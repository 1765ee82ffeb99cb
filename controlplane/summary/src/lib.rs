//! Internal to Tamis. The summaries that routers send upstream: a few boxes that cover many.
//!
//! There is no I/O and no clock here, and the same calls always give the same changes.
//! `docs/summaries.md` describes the algorithm. In the order that a box meets them:
//!
//! - `summary`: takes members in and out, and gives the changes to send.
//! - `keys`: numbers the derived keys that their boxes name.
//! - `grouping`: decides which members share a box, and which boxes are left out.
//! - `membership`: records those decisions, and indexes the groups.
//! - `tree` and `sketch`: find the boxes that cover another, or lie close to it.
//! - `group` and `tally`: keep the least upper bound of one box's members.
//! - `outline` and `sent`: work out what the other router does not know yet.
//! - `mirror`: is that router's copy.
//!
//! The waste of a merge is the volume that its least upper bound passes and neither box did. Each range is measured
//! against the span of the bounds seen on its field, and each list by its length, since lists merge without loss. The
//! R-tree's closeness is a heuristic, and covering is always checked on the boxes themselves.
//!
//! The mirror hands on a box with a long list in pieces of at most 64 items, so a change to the list costs one piece. A
//! change to the box's other conditions touches every piece, and a box that also has more than 128 items on other
//! fields stays whole.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod group;
mod grouping;
mod keys;
mod membership;
mod mirror;
mod outline;
mod sent;
mod sketch;
mod summary;
mod tally;
mod tree;

pub use mirror::{Mirror, MirrorError, Piece, PieceId};
pub use summary::{Member, Summary};
