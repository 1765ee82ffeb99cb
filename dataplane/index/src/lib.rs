//! Internal to Tamis. The matching index: which interfaces want an event.
//!
//! One [`Writer`] takes changes and makes immutable [`Snapshot`]s. Any number of cores, each with its
//! own [`Matcher`], read them without a lock. `docs/matching.md` tells how and why.
//!
//! ```
//! # use std::sync::Arc;
//! # use tamis_index::{InterfaceId, Matcher, Writer};
//! # use tamis_wire::filter::{Filter, Params};
//! # use tamis_wire::{EventBuilder, Field, FieldType, Schema, frame::TypeId};
//! let quote = Arc::new(Schema::new("quote", vec![Field::required("price", FieldType::I64)])?);
//! let filter = Filter::compile(&quote, "price > 100", &Params::default())?;
//!
//! let mut writer = Writer::new();
//! writer.declare(TypeId(0), quote.clone());
//! writer.insert(TypeId(0), InterfaceId(7), filter.normalize());
//! let snapshot = writer.snapshot();
//!
//! let (mut matcher, mut builder) = (Matcher::default(), EventBuilder::new(quote));
//! matcher.run(snapshot.table(TypeId(0)).unwrap(), &[builder.put("price", 101)?.finish()?]);
//! assert_eq!(matcher.matched(0), [InterfaceId(7)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A filter's way in:
//!
//! - `writer`, `table_writer`: take changes, and pace the upkeep.
//! - `derived`: gives each derived key a slot. `blocklist`: takes the filters that only say `NOT IN`.
//! - `rule`, `piece`, `probe`, `anchor`: turn each box into pieces, which are spans of 64-bit keys.
//! - `cover`: keeps out the pieces that another one on their interface covers.
//! - `tree`, `node`, `split`: deal a piece down to its `leaf` (made of `column`s) or `bitmap`.
//! - `plan`, `drift`: choose each node from a sample, and choose again as its pieces change.
//!
//! An event's way through:
//!
//! - `snapshot`: finds its type's table.
//! - `matcher`: walks the tree, with the keys of `burst`, and gathers interfaces in `found`.
//! - `preload`: fetches the rules that have the last word.
//! - `meter`: defers an interface whose rules cost more than its share. A `trial` asks them later.
//!
//! Beneath both lie `slab`, and the two modules with unsafe code: `heap` and `simd`.
//!
//! # Keys
//!
//! | Condition on | Its key |
//! |---|---|
//! | An integer, decimal, float or timestamp | The value, mapped so that order is kept |
//! | A string of up to 7 bytes, or of 8 that ends in an ASCII character | The bytes themselves |
//! | A longer string | A hash with a random secret key, so that values cannot be chosen to collide |
//! | A prefix, or a range of strings | Eight bytes, from where the node's prefixes begin to differ |
//! | A suffix | The same, read backwards |
//! | A substring | The run of up to 8 of its bytes that the fewest other rules use |
//! | `IS NULL` | A key of its own |
//!
//! Substrings use runs instead of an Aho-Corasick automaton, because runs can be added and removed one by one. `x <> 5`
//! is the two ranges beside 5. A derived key is computed when a node first asks for it, and again only by a rule that
//! must settle a tie or compare a long string. The residual of a circle or a polygon starts with a test in floats, and
//! evaluates the filter's own expression only for an event that is too close to the edge. The exceptions of a group of
//! block lists are the intersection of its lists, which the writer keeps in a binary tree.
//!
//! # Planning
//!
//! - A cut puts a piece into each cell of `(key >> shift) % cells` that it touches, three at most. Bands take a piece
//!   by its middle, and a spread by its hash.
//! - The planner samples up to 200 pieces, and weighs what a split saves against the copies that it makes. Only cuts
//!   copy. The cuts on one path may make four copies of a typical piece between them, and a path has at most five. Past
//!   that, the planner must use bands.
//! - A node is planned again when its pieces have doubled, have shrunk to a third, or have changed eight times over. It
//!   is rebuilt if the new plan is at least 30% better. Up to 192 pieces are rebuilt at once, and a larger subtree
//!   moves about 50 pieces in each step.
//! - Where a leaf's pieces name many different fields, 128-bit signatures stand in for columns. A table that is one
//!   small leaf is turned round: each piece is compared with eight events at a time.
//!
//! # Updates and covering
//!
//! - Changes go down the tree up to 32 at a time, so that their cache misses overlap.
//! - A box of more than 128 pieces is in force at once as a single piece, and upkeep inserts its members 64 at a time.
//!   Its removal is in force at once too: until upkeep has taken the members out, the pieces of all long lists ask
//!   their rule. Otherwise a member that is a number or a short string settles a match alone.
//! - A new piece is checked for covering against those in its leaf, and a threshold also against those that share its
//!   interface and equalities. A covered piece that is not found stays in the tree. A piece hides at most 32 others
//!   directly. An owner's subtree is searched last.
//!
//! # Why there is no selectivity table
//!
//! Carzaniga and Wolf's table rules out the interfaces whose every filter needs a field that the event lacks. With many
//! filters on an interface, no field is needed by all of them, and the table is empty. With one filter each, a round of
//! it is a pass over one bit for every interface, which at a million costs about as much as the whole match. Anchors
//! and signatures use the same fact for each box, without such a pass.

#![doc(hidden)]

mod anchor;
mod bitmap;
mod blocklist;
mod burst;
mod census;
mod column;
mod cover;
mod derived;
mod drift;
mod found;
mod heap;
mod leaf;
mod matcher;
mod meter;
mod node;
mod piece;
mod plan;
mod preload;
mod probe;
mod rule;
mod simd;
mod slab;
mod snapshot;
mod split;
mod table_writer;
mod tree;
mod trial;
mod writer;

pub use census::Census;
pub use derived::KeySlots;
pub use found::Delivery;
pub use matcher::Matcher;
pub use meter::Meter;
pub use rule::residual_work;
pub use simd::{prefetch, prefetch_all};
pub use snapshot::{Snapshot, Table};
pub use trial::{Progress, Trial};
pub use writer::{Entry, Writer};

/// The most events that one [`Matcher::run`] takes.
pub const BURST: usize = 32;

/// Where matching events go. Ids are small and dense: a matcher keeps 12 bytes for each up to the
/// greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterfaceId(pub u32);
