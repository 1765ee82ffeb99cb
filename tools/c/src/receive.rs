//! Waits for the next message.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use tamis_client::polled::{Connection, Ready, Step};
use tamis_client::{Error, Message};

use crate::client::CClient;
use crate::error::{Outcome, Status, guard};
use crate::message::CMessage;
use crate::pointer::required;
use crate::waker::Waker;

/// Waits for the next message, for at most `timeout_ms`: with 0 not at all, and with -1 for ever. If none has come, the
/// message's kind is `TAMIS_NOTHING`. The message belongs to the client, and lasts until the next call on that.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_recv(
    client: Option<&mut CClient>,
    timeout_ms: c_int,
    out: Option<&mut MaybeUninit<*mut CMessage>>,
) -> Status {
    guard(|| {
        let out = required(out, "out")?.write(std::ptr::null_mut());
        let client = required(client, "client")?;
        client.enter(|client, waker, message| {
            let connection = client.connection();
            let ready = match connection.poll_message() {
                Ok(Some(ready)) => ready,
                polled => match fetch(connection, polled.err(), timeout_ms, waker)? {
                    Some(ready) => ready,
                    None => return Ok(()),
                },
            };
            // SAFETY: only the lifetime changes. The client stays in its box, and `enter` forgets the message before
            // anything else touches the client.
            message.set(unsafe {
                std::mem::transmute::<Message<'_>, Message<'static>>(connection.message(ready)?)
            });
            Ok(())
        })?;
        *out = client.message();
        Ok(())
    })
}

/// Nothing was buffered. After a failure the caller's loop is woken again, since messages may follow it.
#[inline(never)]
fn fetch(
    connection: &mut Connection,
    failure: Option<Error>,
    timeout_ms: c_int,
    waker: &mut Option<Waker>,
) -> Outcome<Option<Ready>> {
    let fetched = failure.map_or_else(|| wait(connection, timeout_ms, waker), |error| Err(error.into()));
    if let (Err(_), Some(waker)) = (&fetched, waker) {
        waker.ring()?;
    }
    fetched
}

fn wait(connection: &mut Connection, timeout_ms: c_int, waker: &mut Option<Waker>) -> Outcome<Option<Ready>> {
    let deadline = u64::try_from(timeout_ms).ok().map(|ms| Instant::now() + Duration::from_millis(ms));
    loop {
        let step = connection.receive()?;
        match (step, waker.as_mut()) {
            (Step::Done(ready), _) => return Ok(Some(ready)),
            (step, waker) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                match (step, waker) {
                    (Step::Wait(ready, due), Some(waker)) => waker.watch(connection, ready, due)?,
                    (_, Some(waker)) => waker.ring()?,
                    (_, None) => {}
                }
                return Ok(None);
            }
            (Step::Wait(ready, due), _) => connection.wait(ready, deadline.into_iter().chain(due).min())?,
            (Step::Again, _) => {}
        }
    }
}
