//! The client's errors as the exceptions of `tamis._errors`.

use std::fmt::Debug;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use tamis_client::{Code, Error};

pyo3::import_exception!(tamis._errors, ClosedError);
pyo3::import_exception!(tamis._errors, ConnectError);
pyo3::import_exception!(tamis._errors, EndOfStream);
pyo3::import_exception!(tamis._errors, EventError);
pyo3::import_exception!(tamis._errors, FilterError);
pyo3::import_exception!(tamis._errors, RefusedError);
pyo3::import_exception!(tamis._errors, UnconfirmedError);

pub fn exception(error: &Error) -> PyErr {
    let (message, code) = (error.to_string(), error.code().map(snake_case));
    match (error, error.code()) {
        (Error::Unconfirmed { .. }, _) => UnconfirmedError::new_err(message),
        (Error::TokenFile { cause, .. }, _) => std::io::Error::new(cause.kind(), message).into(),
        (Error::Misuse(_), _) => RefusedError::new_err(message),
        (Error::Closed(_), _) | (_, None) => ConnectError::new_err((message, code)),
        (_, Some(Code::BadFilter)) => FilterError::new_err((message, code)),
        (_, Some(_)) => RefusedError::new_err((message, code)),
    }
}

pub fn paid_exception(error: &tamis_paid::Error) -> PyErr {
    let message = error.to_string();
    match error {
        tamis_paid::Error::Client(error) => exception(error),
        tamis_paid::Error::Denied(_) => RefusedError::new_err((message, "denied")),
        tamis_paid::Error::Unanswered => ConnectError::new_err(message),
        tamis_paid::Error::File { .. } => PyOSError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// `QueueFull` as `queue_full`.
pub fn snake_case(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}
