//! What can go wrong in a session.

use tamis_wire::message::{Refusal, SubscriptionId};

/// Why a call or a request failed. After `Refused` and the variants that follow it, the session works on.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the router ended the connection: {0}")]
    Closed(Refusal),
    #[error("{0}")]
    Protocol(String),
    /// A request that concerns no subscription was refused.
    #[error("{0}")]
    Refused(Refusal),
    /// The router refused to make or change this subscription.
    #[error("{refusal}")]
    Subscription { id: SubscriptionId, refusal: Refusal },
    /// The router did not forward the session's `nth` event, counted from 1.
    #[error("the router rejected event {nth}: {refusal}")]
    Rejected { nth: u64, refusal: Refusal },
    /// These events had not been confirmed when a connection broke.
    #[error("up to {events} of the events published may be lost")]
    Unconfirmed { events: u64 },
    #[error("{0}")]
    Misuse(String),
}

impl Error {
    /// The router did not keep to the protocol.
    pub fn protocol(cause: impl std::fmt::Display) -> Self {
        Self::Protocol(format!("the router sent a malformed frame: {cause}"))
    }
}
