//! How some bytes that are about to wait stand with the limits.

use tamis_wire::message::Refusal;

use crate::memory::{Charge, Term};

pub enum Fill {
    Room,
    Full,
    /// Not even the reserve has room for them.
    OutOfMemory(Refusal),
}

impl Fill {
    /// With them, a queue `is_too_long` or not, and its `charge` would come to `bytes`.
    pub fn of(is_too_long: bool, charge: &Charge, (bytes, term): (usize, Term)) -> Self {
        match (charge.allows(bytes, term), is_too_long) {
            (true, false) => Self::Room,
            (false, _) if !charge.is_possible(bytes) => Self::OutOfMemory(charge.refusal(bytes, "its queue")),
            _ => Self::Full,
        }
    }
}
