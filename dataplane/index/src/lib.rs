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
pub use simd::prefetch;
pub use snapshot::{Snapshot, Table};
pub use trial::{Progress, Trial};
pub use writer::{Entry, Writer};

/// The most events that one [`Matcher::run`] takes.
pub const BURST: usize = 32;

/// Where matching events go. Ids are small and dense: a matcher keeps 12 bytes for each up to the
/// greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterfaceId(pub u32);
