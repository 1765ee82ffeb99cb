//! One router process, held to its promises over every way in.

mod accounts;
mod bad_input;
mod lanes;
mod liveness;
mod promises;
mod slow_subscribers;
