//! Networks in virtual time: a sample of the random trials, and scenes that count messages.

mod busy;
mod limits;
mod messages;
mod scene;
mod slow_links;
mod summaries;
mod trials;
mod waits;
