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
