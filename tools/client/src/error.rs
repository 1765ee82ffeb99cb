//! What can go wrong for a client.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tamis_session::Error as SessionError;

use crate::{Code, Refusal, SubscriptionId};

/// Why a call failed. After `Refused` and the variants that follow it, the client works on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot reach a router at {address}: {cause}. Is `tamis run` listening there?")]
    Connect { address: String, cause: io::Error },
    #[error("the connection to the router broke: {0}")]
    Broken(io::Error),
    #[error("the router ended the connection: {0}")]
    Closed(Refusal),
    #[error("{0}")]
    Protocol(String),
    /// The events cannot travel the way that the options ask for.
    #[error("{0}")]
    Transport(String),
    #[error("TLS: {0}")]
    Tls(String),
    #[error("cannot read the token in {}: {cause}", path.display())]
    TokenFile { path: PathBuf, cause: io::Error },
    #[error("the router did not answer within {0:?}")]
    Silent(Duration),
    /// The router refused a request.
    #[error("{0}")]
    Refused(Refusal),
    /// The router refused to make or change this subscription.
    #[error("{refusal}")]
    Subscription { id: SubscriptionId, refusal: Refusal },
    /// The router did not forward this connection's `nth` event, counted from 1.
    #[error("the router rejected event {nth}: {refusal}")]
    Rejected { nth: u64, refusal: Refusal },
    /// The connection broke and was made again. These events had not been confirmed, and are not sent again.
    #[error("the connection to the router broke, and up to {events} of the events published may be lost")]
    Unconfirmed { events: u64 },
    /// A struct and an event, or a struct and its type, do not fit each other.
    #[error("{0}")]
    Misfit(String),
    #[error("{0}")]
    Misuse(String),
}

impl Error {
    /// The kind of refusal, if this is one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Closed(refusal)
            | Self::Refused(refusal)
            | Self::Subscription { refusal, .. }
            | Self::Rejected { refusal, .. } => Some(refusal.code),
            _ => None,
        }
    }

    /// Whether the network or a restart is to blame, and not something that this client did.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Broken(_) => true,
            Self::Closed(refusal) => refusal.code == Code::Shutdown,
            _ => false,
        }
    }

    /// Whether the router ended the connection over its token, or there is no token to show.
    pub(crate) fn is_about_token(&self) -> bool {
        matches!(self, Self::TokenFile { .. } | Self::Closed(Refusal { code: Code::Denied, .. }))
    }

    pub(crate) fn protocol(cause: impl std::fmt::Display) -> Self {
        SessionError::protocol(cause).into()
    }
}

#[doc(hidden)]
impl From<SessionError> for Error {
    #[cold]
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Closed(refusal) => Self::Closed(refusal),
            SessionError::Protocol(cause) => Self::Protocol(cause),
            SessionError::Refused(refusal) => Self::Refused(refusal),
            SessionError::Subscription { id, refusal } => Self::Subscription { id, refusal },
            SessionError::Rejected { nth, refusal } => Self::Rejected { nth, refusal },
            SessionError::Unconfirmed { events } => Self::Unconfirmed { events },
            SessionError::Misuse(cause) => Self::Misuse(cause),
        }
    }
}
