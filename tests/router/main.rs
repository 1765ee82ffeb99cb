//! One router process, held to its promises over every way in.

mod bad_input;
mod promises;
mod slow_subscribers;
mod ticks;

#[path = "../support/mod.rs"]
mod support;
