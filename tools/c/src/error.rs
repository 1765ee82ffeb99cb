//! Failures and panics, as a status and a thread's last error.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use tamis_client::{BuildError, Error, SchemaError};

/// How a call went. Later releases may add failures.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Ok = 0,
    /// An argument is null, is not UTF-8 or makes no sense here. The client works on.
    Misuse = 1,
    /// A value does not fit its field. The client works on.
    Misfit = 2,
    /// The router refused a request. The client works on.
    Refused = 3,
    /// The router did not forward an event. The client works on.
    Rejected = 4,
    /// The client has reconnected, and some events may be lost. It works on.
    Unconfirmed = 5,
    /// No router could be reached.
    Unreachable = 6,
    /// The connection broke.
    Broken = 7,
    /// The router ended the connection.
    Closed = 8,
    /// The router did not answer in time.
    Silent = 9,
    /// The router sent something that is not the protocol.
    Protocol = 10,
    /// The events cannot travel the way that the `transport` option asks for.
    Transport = 11,
    /// The authorities could not be read, or the handshake failed.
    Tls = 12,
    /// The system refused a resource, such as a descriptor.
    System = 13,
    /// A bug in the library. The client can only be closed.
    Internal = 14,
}

/// Boxed, so that a result fits a register.
pub struct Failure(Box<Details>);

struct Details {
    status: Status,
    message: CString,
    code: Option<CString>,
    number: u64,
}

pub type Outcome<T = ()> = Result<T, Failure>;

thread_local! {
    static LAST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

impl Failure {
    #[cold]
    pub fn new(status: Status, message: impl Display) -> Self {
        Self(Box::new(Details { status, message: c_string(message), code: None, number: 0 }))
    }

    #[cold]
    pub fn misuse(message: impl Display) -> Self {
        Self::new(Status::Misuse, message)
    }

    /// Makes it the thread's last error, unless the thread is ending and has none.
    #[cold]
    fn report(self) -> Status {
        let status = self.0.status;
        LAST.try_with(|last| last.replace(Some(self))).ok();
        status
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let (status, number) = match error {
            Error::Misuse(_) | Error::TokenFile { .. } => (Status::Misuse, 0),
            Error::Misfit(_) => (Status::Misfit, 0),
            Error::Refused(_) | Error::Subscription { .. } => (Status::Refused, 0),
            Error::Rejected { nth, .. } => (Status::Rejected, nth),
            Error::Unconfirmed { events } => (Status::Unconfirmed, events),
            Error::Connect { .. } => (Status::Unreachable, 0),
            Error::Closed(_) => (Status::Closed, 0),
            Error::Silent(_) => (Status::Silent, 0),
            Error::Protocol(_) => (Status::Protocol, 0),
            Error::Transport(_) => (Status::Transport, 0),
            Error::Tls(_) => (Status::Tls, 0),
            _ => (Status::Broken, 0),
        };
        Self(Box::new(Details { status, code: error.code().map(word), message: c_string(error), number }))
    }
}

impl From<BuildError> for Failure {
    fn from(error: BuildError) -> Self {
        Self::new(Status::Misfit, error)
    }
}

impl From<SchemaError> for Failure {
    fn from(error: SchemaError) -> Self {
        Self::misuse(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(Status::System, format_args!("cannot prepare the client's descriptor: {error}"))
    }
}

pub fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

/// A code or a reason, as the HTTP API spells it.
pub fn word(variant: impl serde::Serialize) -> CString {
    c_string(serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default())
}

/// The body of every exported function runs in this.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Outcome) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Status::Ok,
        Ok(Err(failure)) => failure.report(),
        Err(panic) => describe_panic(panic).report(),
    }
}

/// The same for a function that has no status, and gives `fallback` if it fails.
#[inline(always)]
pub fn guard_or<T>(mut fallback: T, body: impl FnOnce() -> Outcome<T>) -> T {
    guard(|| body().map(|value| fallback = value));
    fallback
}

/// The same for a function that frees a handle.
pub fn guarded_drop<T>(handle: T) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

#[cold]
fn describe_panic(panic: Box<dyn std::any::Any + Send>) -> Failure {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    Failure::new(Status::Internal, format_args!("a bug in libtamis: {}", cause.unwrap_or("it panicked")))
}

/// Keeps C from using what a panic has left half changed.
#[derive(Default)]
pub struct Poison(bool);

impl Poison {
    #[inline(always)]
    pub fn run<T>(&mut self, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        if std::mem::replace(&mut self.0, true) {
            return Err(Failure::new(Status::Internal, "this client has met a bug in libtamis: close it"));
        }
        let outcome = body();
        self.0 = false;
        outcome
    }
}

fn last<T>(read: impl FnOnce(&Details) -> Option<T>) -> Option<T> {
    LAST.try_with(|last| read(&last.borrow().as_ref()?.0)).ok()?
}

/// Why this thread's last failed call failed, for people. It is never null, and lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_error_message() -> *const c_char {
    guard_or(c"".as_ptr(), || Ok(last(|it| Some(it.message.as_ptr())).unwrap_or(c"".as_ptr())))
}

/// The code of that failure if it was a refusal, such as "bad_filter" or "denied", and otherwise null. It lasts as long.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_error_code() -> *const c_char {
    guard_or(ptr::null(), || Ok(last(|it| Some(it.code.as_ref()?.as_ptr())).unwrap_or(ptr::null())))
}

/// After `TAMIS_REJECTED`, which of the client's events it was, from 1. After `TAMIS_UNCONFIRMED`, how many are in doubt.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_error_number() -> u64 {
    guard_or(0, || Ok(last(|it| Some(it.number)).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    extern "C" fn call(poison: &mut Poison, panics: bool) -> Status {
        guard(|| poison.run(|| if panics { panic!("out of\0{}", "bounds".len()) } else { Ok(()) }))
    }

    fn message() -> CString {
        last(|it| Some(it.message.clone())).unwrap()
    }

    #[test]
    fn a_panic_becomes_a_status_and_what_it_touched_is_not_used_again() {
        let mut poison = Poison::default();
        assert_eq!(call(&mut poison, false), Status::Ok);
        assert_eq!(call(&mut poison, true), Status::Internal);
        assert_eq!(message(), c"a bug in libtamis: out of\\06");
        assert_eq!(call(&mut poison, false), Status::Internal);
        assert_eq!(message(), c"this client has met a bug in libtamis: close it");
        assert_eq!(guard_or(7, || panic!("plain")), 7);
        assert_eq!(message(), c"a bug in libtamis: plain");
    }
}
