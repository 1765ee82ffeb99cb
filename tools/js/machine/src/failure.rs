//! Errors, as JavaScript is told of them.

use std::fmt::{Debug, Display};

use serde::Serialize;
use tamis_session::Error;
use tamis_wire::message::Refusal;

#[derive(Serialize)]
pub struct Failure {
    message: String,
    code: Option<String>,
    /// Whether it concerns an event that was published, and no request.
    of_event: bool,
}

impl Failure {
    pub fn new(cause: impl Display) -> Self {
        Self { message: cause.to_string(), code: None, of_event: false }
    }

    #[cold]
    pub fn closed() -> Self {
        Self::new("the connection is closed")
    }

    pub fn refused(refusal: &Refusal) -> Self {
        Self { code: Some(snake_case(refusal.code)), ..Self::new(refusal) }
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Closed(refusal)
            | Error::Refused(refusal)
            | Error::Subscription { refusal, .. }
            | Error::Rejected { refusal, .. } => Some(snake_case(refusal.code)),
            Error::Protocol(_) | Error::Unconfirmed { .. } | Error::Misuse(_) => None,
        };
        Self { code, of_event: matches!(error, Error::Rejected { .. }), message: error.to_string() }
    }
}

/// A variant's name, as all clients spell it.
pub fn snake_case(variant: impl Debug) -> String {
    let mut word = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_ascii_uppercase() && !word.is_empty() {
            word.push('_');
        }
        word.push(letter.to_ascii_lowercase());
    }
    word
}
