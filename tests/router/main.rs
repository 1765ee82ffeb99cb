//! One router process, held to its promises over every way in.

mod bad_input;
mod lanes;
mod promises;
mod raw;
mod slow_subscribers;
mod ticks;

#[path = "../support/mod.rs"]
mod support;
