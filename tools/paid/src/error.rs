//! What can go wrong for a seller, a buyer or an audit.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::Denial;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] tamis_client::Error),
    #[error("the network refused: {0}")]
    Denied(Denial),
    #[error(
        "the network did not answer. Is the router with `--billing` that this key file is for reachable?"
    )]
    Unanswered,
    /// An audit log or a statement cannot be used.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn bad_network_key(_: tamis_seal::Unreadable) -> Self {
        Self::Invalid("the network's key in the key file is not a valid one".to_owned())
    }
}
