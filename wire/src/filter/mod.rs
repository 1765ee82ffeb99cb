//! The filter language: SQL's `WHERE` over one event. `docs/filters.md` is its manual.
//!
//! A filter's text is cut into tokens (`lexer`), parsed (`parser`) and checked against a type
//! (`check`). The result is a `predicate`, which a client evaluates as it stands and a router
//! turns into boxes (`normal`, `bounds`) on fields and `derived` keys. An everyday filter gets there by a
//! `shortcut`. What is valid but likely a mistake gets `warnings`.

mod bounds;
#[doc(hidden)]
pub mod boxes;
mod check;
#[doc(hidden)]
pub mod derived;
mod describe;
pub(crate) mod error;
mod functions;
mod grade;
mod lexer;
mod like;
mod normal;
pub(crate) mod number;
mod params;
mod parser;
mod predicate;
mod region;
mod shortcut;
mod sum;
mod typed;
mod values;
mod warnings;

use std::sync::Arc;

#[doc(hidden)]
pub use boxes::FilterBox;
#[doc(hidden)]
pub use derived::DerivedKey;
#[doc(hidden)]
pub use describe::{TermText, Verdict};
pub use error::FilterError;
#[doc(hidden)]
pub use normal::{NormalForm, Term};
pub use params::{Param, Params};
use predicate::Predicate;
#[doc(hidden)]
pub use typed::typed_params;
pub use warnings::{Warning, warnings};
#[doc(hidden)]
pub use warnings::{parameters, unused_parameters};

use crate::{Event, Schema};

/// How deep parentheses may go, unless a router is tuned otherwise.
#[doc(hidden)]
pub const DEFAULT_NESTING: usize = 256;

/// No tuning allows deeper parentheses: this many fit a thread's 2 MiB stack in any build.
#[doc(hidden)]
pub const MAX_NESTING: usize = 512;

/// A filter that fits a type, with its parameters filled in. Clones share it.
///
/// ```
/// use tamis_wire::filter::{Filter, Params};
/// use tamis_wire::{EventBuilder, Field, FieldType, Schema};
///
/// let quote = Schema::new("quote", vec![Field::required("price", FieldType::Decimal(2))])?;
/// let filter = Filter::compile(&quote, "price > :floor", &Params::new().with("floor", 99.5))?;
/// assert!(filter.matches(&EventBuilder::new(quote).put("price", 100)?.finish()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Filter {
    predicate: Arc<Predicate>,
    weight: u32,
    pattern_states: u32,
}

impl Filter {
    /// Parses `text` and checks it against a type. The empty filter matches every event.
    pub fn compile(schema: &Schema, text: &str, params: &Params) -> Result<Self, FilterError> {
        Self::compile_within(schema, text, params, DEFAULT_NESTING)
    }

    /// The same with another limit on nesting, which [`MAX_NESTING`] caps.
    #[doc(hidden)]
    pub fn compile_within(
        schema: &Schema,
        text: &str,
        params: &Params,
        max_nesting: usize,
    ) -> Result<Self, FilterError> {
        let syntax = parser::parse(text, max_nesting)?;
        check::check(&syntax, text, schema, params).map(Self::new)
    }

    /// Whether the filter is true of an event of its type, or of a later stage of it.
    /// This takes no lock, and allocates nothing once the thread has met its longest computed string.
    #[inline]
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.predicate.truth(event) == Some(true)
    }

    /// The filter that matches what both match.
    #[doc(hidden)]
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        Self::new(Predicate::All(vec![(*self.predicate).clone(), (*other.predicate).clone()]))
    }

    /// The memory that evaluating it reads first, for an index to load ahead: its start and its size.
    #[doc(hidden)]
    #[inline]
    pub fn first_block(&self) -> (*const u8, usize) {
        (Arc::as_ptr(&self.predicate).cast(), size_of::<Predicate>())
    }

    /// The same for the block that the first leads to, if there is one that matters.
    #[doc(hidden)]
    #[inline]
    pub fn second_block(&self) -> Option<(*const u8, usize)> {
        match &*self.predicate {
            Predicate::InRegion(region, _) => {
                region.corners().map(|it| (it.as_ptr().cast(), size_of_val(it)))
            }
            Predicate::All(parts) => Some((parts.as_ptr().cast(), size_of_val(&parts[..]))),
            _ => None,
        }
    }

    /// The filter as boxes.
    #[doc(hidden)]
    pub fn normalize(&self) -> NormalForm {
        normal::normalize(&self.predicate)
    }

    /// About how many words it takes to write. Its memory and the time to evaluate it follow that.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        self.weight as usize
    }

    /// The states of its regular expressions. Each may be visited for each byte of a string.
    #[doc(hidden)]
    #[inline]
    pub fn pattern_states(&self) -> usize {
        self.pattern_states as usize
    }

    fn new(predicate: Predicate) -> Self {
        let [weight, pattern_states] = [predicate.weight(), predicate.pattern_states()]
            .map(|count| count.try_into().unwrap_or(u32::MAX));
        Self { predicate: Arc::new(predicate), weight, pattern_states }
    }
}

/// Finds the errors that need no type, for a subscription whose type is not declared yet.
#[doc(hidden)]
pub fn check_syntax(text: &str, max_nesting: usize) -> Result<(), FilterError> {
    parser::parse(text, max_nesting).map(drop)
}

/// Whether a text has nothing but white space and comments, and so matches every event.
#[doc(hidden)]
pub fn is_blank(text: &str) -> bool {
    lexer::next(text, 0).is_ok_and(|(token, _)| token == lexer::Token::End)
}
