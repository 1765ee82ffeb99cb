//! A link that numbers its events. `docs/routing.md` tells the whole story.
//!
//! - `output`: a trail for each origin that the peer has joined, and `pages` of this router's history.
//! - `flows`: a queue for each stream, taking turns by `round_robin`, while the `window` is open.
//! - `marks`: the stamps on the wire.
//! - `input`: the other end of all that, and `ingress` for its frames.
//!
//! Control messages go straight to the connection's queue, which holds only what the window has let out. So they
//! overtake the events.

mod commands;
mod flows;
mod ingress;
mod input;
mod marks;
mod output;
mod pages;
mod round_robin;
mod window;

pub use self::input::{LinkInput, Place};
pub use self::output::LinkOutput;
