//! A client's handle: making it, lending it to a call, and ending it.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::NonNull;

use tamis_client::{Client, Options, Schema};

use crate::error::{Outcome, Poison, Status, c_string, guard, guard_or, guarded_drop};
use crate::message::CMessage;
use crate::pointer::{cleared, required, string};
use crate::waker::Waker;

/// One connection to a router, for any number of publications and subscriptions.
pub struct CClient {
    /// An allocation of its own, since C holds a pointer to it across calls that borrow the client.
    message: NonNull<CMessage>,
    client: Client,
    /// There is one once C has asked for it.
    waker: Option<Waker>,
    /// The last string that C was given.
    answer: CString,
    poison: Poison,
}

impl CClient {
    /// Runs a call on the client. That may change what the last message points into, so the message is forgotten first.
    #[inline(always)]
    pub fn enter<T>(
        &mut self,
        call: impl FnOnce(&mut Client, &mut Option<Waker>, &mut CMessage) -> Outcome<T>,
    ) -> Outcome<T> {
        // SAFETY: the message lives as long as the client, and by the header's rules no other call is using it.
        let message = unsafe { self.message.as_mut() };
        message.clear();
        self.poison.run(|| call(&mut self.client, &mut self.waker, message))
    }

    /// The same for a call that may leave output to send or messages to take, which the caller's loop must hear of.
    #[inline(always)]
    pub fn with<T>(this: Option<&mut Self>, call: impl FnOnce(&mut Client) -> Outcome<T>) -> Outcome<T> {
        required(this, "client")?.enter(|client, waker, _| {
            if let Some(waker) = waker {
                waker.ring()?;
            }
            call(client)
        })
    }

    /// The same for a call that only looks.
    pub fn look<T>(&mut self, call: impl FnOnce(&Client) -> T) -> Outcome<T> {
        self.enter(|client, _, _| Ok(call(client)))
    }

    pub fn message(&self) -> *mut CMessage {
        self.message.as_ptr()
    }

    /// Keeps a string for C, until the next one.
    pub fn lend(&mut self, text: &str) -> *const c_char {
        self.answer = c_string(text);
        self.answer.as_ptr()
    }
}

impl Drop for CClient {
    fn drop(&mut self) {
        // SAFETY: `tamis_connect` leaked this box, and only this frees it.
        drop(unsafe { Box::from_raw(self.message.as_ptr()) });
    }
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tamis_version() -> *const c_char {
    guard_or(c"".as_ptr(), || Ok(concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()))
}

/// Connects to the first router that answers, of "HOST:PORT,HOST:PORT,...". `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_connect(
    routers: *const c_char,
    options: Option<&Options>,
    out: Option<&mut MaybeUninit<Option<Box<CClient>>>>,
) -> Status {
    guard(|| {
        let out = cleared(out)?;
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let routers = unsafe { string(routers, "routers") }?;
        let client = Client::connect_with(routers, options.unwrap_or(&Options::default()))?;
        let message = NonNull::from(Box::leak(Box::default()));
        let (answer, poison) = Default::default();
        *out = Some(Box::new(CClient { message, client, waker: None, answer, poison }));
        Ok(())
    })
}

/// Sends what is left of the batch, and frees the client. Only `tamis_sync` tells whether the router took it.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_close(client: Option<Box<CClient>>) {
    guarded_drop(client)
}

/// A descriptor for the caller's own loop. Whenever it is readable, call `tamis_recv` with a timeout of 0 until that
/// gives `TAMIS_NOTHING`. It stays the same until `tamis_close`, which closes it. Do not read from it.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_fd(client: Option<&mut CClient>, out: Option<&mut MaybeUninit<c_int>>) -> Status {
    guard(|| {
        let out = required(out, "out")?;
        required(client, "client")?.enter(|_, waker, _| {
            let waker = match waker {
                Some(waker) => waker,
                None => waker.insert(Waker::new()?),
            };
            out.write(waker.as_fd().as_raw_fd());
            Ok(())
        })
    })
}

/// The router's definition of a type, or null if it has none. Free it with `tamis_schema_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_describe(
    client: Option<&mut CClient>,
    type_name: *const c_char,
    out: Option<&mut MaybeUninit<Option<Box<Schema>>>>,
) -> Status {
    guard(|| {
        let out = cleared(out)?;
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let type_name = unsafe { string(type_name, "type_name") }?.to_owned();
        let schema = CClient::with(client, |client| Ok(client.describe(&type_name)?))?;
        *out = schema.map(|schema| Box::new(Schema::clone(&schema)));
        Ok(())
    })
}

/// Adds a type, or appends optional fields to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_declare(client: Option<&mut CClient>, schema: *const Schema) -> Status {
    guard(|| {
        // SAFETY: by the header's rules it is null or live. It may be a message's, so it is copied before the call.
        let schema = required(unsafe { schema.as_ref() }, "schema")?.clone();
        CClient::with(client, |client| Ok(client.declare(schema)?))
    })
}
