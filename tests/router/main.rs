//! One router process, held to its promises over every way in.

mod bad_input;
mod lanes;
mod promises;
mod slow_subscribers;
