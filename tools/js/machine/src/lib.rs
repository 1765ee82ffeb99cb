//! `tamis-session` as a WebAssembly module that imports nothing. Each JavaScript client has an instance of its own, and
//! `src/machine.ts` is the only caller.
//!
//! - `commands`: requests, and all else that is seldom done. They and their answers are JSON.
//! - `publishing`: builds events from JavaScript's values.
//! - `records`: lays each message out for JavaScript to read.
//!
//! An address that a function returns holds until the next call. The caller writes only to the room that it asked for.

mod commands;
mod failure;
mod publishing;
mod records;

use std::cell::RefCell;

use serde_json::{Value as Json, json};
use tamis_session::Session;

use crate::failure::Failure;
use crate::publishing::Publishers;
use crate::records::Records;

const LEAST_READ_BYTES: usize = 256 << 10;

/// By handle. The first lasts as long as the client, and the others are of connections that are being made.
#[derive(Default)]
struct Sessions(Vec<Option<Session>>);

impl Sessions {
    const MAIN: usize = 0;

    fn add(&mut self, session: Session) -> usize {
        let handle = self.0.iter().position(Option::is_none).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        });
        self.0[handle] = Some(session);
        handle
    }

    #[inline]
    fn get(&mut self, handle: usize) -> Result<&mut Session, Failure> {
        self.0.get_mut(handle).and_then(Option::as_mut).ok_or_else(Failure::closed)
    }

    fn take(&mut self, handle: usize) -> Result<Session, Failure> {
        self.0.get_mut(handle).and_then(Option::take).ok_or_else(Failure::closed)
    }
}

#[derive(Default)]
struct Machine {
    sessions: Sessions,
    publishers: Publishers,
    records: Records,
    argument: Vec<u8>,
    answer: Vec<u8>,
}

impl Machine {
    fn set_answer(&mut self, answer: &Json) {
        self.answer = answer.to_string().into_bytes();
    }
}

thread_local! {
    static MACHINE: RefCell<Machine> = RefCell::default();
}

// SAFETY, of each `no_mangle` below: the module is linked with nothing else, so no other symbol has these names.

/// Room for the argument of [`tamis_command`] or [`tamis_publish`].
#[unsafe(no_mangle)]
pub extern "C" fn tamis_argument(bytes: usize) -> *mut u8 {
    MACHINE.with_borrow_mut(|machine| {
        machine.argument.resize(bytes, 0);
        machine.argument.as_mut_ptr()
    })
}

/// Where the JSON of the last answer is.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_answer() -> *const u8 {
    MACHINE.with_borrow(|machine| machine.answer.as_ptr())
}

/// How long that is.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_answer_bytes() -> usize {
    MACHINE.with_borrow(|machine| machine.answer.len())
}

/// Runs the command in the argument.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_command(handle: usize) {
    MACHINE.with_borrow_mut(|machine| {
        let answer = match commands::run(machine, handle) {
            Ok(value) => json!({ "value": value }),
            Err(failure) => json!({ "failure": failure }),
        };
        machine.set_answer(&answer);
    });
}

/// Publishes the values in the argument, or deletes their key. With 0, the answer says why not.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_publish(publisher: usize, deletes: u32) -> u32 {
    MACHINE.with_borrow_mut(|machine| {
        let session = machine.sessions.get(Sessions::MAIN);
        let outcome =
            session.and_then(|it| machine.publishers.publish(it, publisher, &machine.argument, deletes != 0));
        outcome.map_err(|failure| machine.set_answer(&json!(failure))).is_ok().into()
    })
}

/// Moves to the next message and gives its record, or null if none has arrived.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_next() -> *const u8 {
    MACHINE.with_borrow_mut(|machine| {
        let Ok(session) = machine.sessions.get(Sessions::MAIN) else { return std::ptr::null() };
        machine.records.next(session, &mut machine.answer).map_or(std::ptr::null(), <[u8]>::as_ptr)
    })
}

/// The caller has read so many bytes of the run that followed the last record.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_run_read(bytes: usize) {
    MACHINE.with_borrow_mut(|machine| {
        if let Ok(session) = machine.sessions.get(Sessions::MAIN) {
            session.handle_plain_read(bytes.min(session.plain_input().len()));
        }
    });
}

/// Room for so many bytes from the router, or null if there is no such session. The command `received` takes them.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_input(handle: usize, bytes: usize) -> *mut u8 {
    let wanted = bytes.saturating_mul(2).max(LEAST_READ_BYTES);
    MACHINE.with_borrow_mut(|machine| {
        machine.sessions.get(handle).map_or(std::ptr::null_mut(), |it| it.input_buffer(wanted).as_mut_ptr())
    })
}

/// Where the bytes for the router are.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_output(handle: usize) -> *const u8 {
    MACHINE.with_borrow_mut(|machine| {
        machine.sessions.get(handle).map_or(std::ptr::null(), |it| it.poll_output().as_ptr())
    })
}

/// How many there are.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_output_bytes(handle: usize) -> usize {
    MACHINE.with_borrow_mut(|machine| machine.sessions.get(handle).map_or(0, |it| it.poll_output().len()))
}

/// They have been copied.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_output_sent(handle: usize) {
    MACHINE.with_borrow_mut(|machine| {
        if let Ok(session) = machine.sessions.get(handle) {
            session.handle_output_sent();
        }
    });
}
