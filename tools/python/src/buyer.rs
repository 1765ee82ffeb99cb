//! Opens a paid stream. Buying a key can block, so a thread does it, and events wait in line for that.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use tamis_client::Options;
use tamis_paid::{Buyer, Denial, Error, Received, Terms, Unopened, Wallet};

use crate::error::paid_exception;
use crate::link::Stop;
use crate::message::{Gap, Kept};
use crate::settings::parse;

/// Past either, events are left with the router, where the subscriber's policy for slowness applies.
const MAX_WAITING: usize = 4096;
const MAX_WAITING_BYTES: usize = 16 << 20;
/// How often the thread and those who wait for it look up.
pub const TICK: Duration = Duration::from_millis(100);

/// The members of `tamis.Buy`.
#[derive(FromPyObject)]
pub struct Buy {
    key_file: PathBuf,
    publisher: String,
    max_price: Option<u64>,
    count: Option<u64>,
    sealed: Option<String>,
}

pub fn read_wallet(path: &Path) -> PyResult<Wallet> {
    let name = path.display();
    let text =
        std::fs::read_to_string(path).map_err(|cause| PyOSError::new_err(format!("{name}: {cause}")))?;
    text.parse().map_err(|cause| PyValueError::new_err(format!("{name}: {cause}")))
}

enum Waiting {
    /// An event of so many bytes, which the thread has.
    Sealed(usize),
    Stop(Stop),
}

/// An opened event, or the gap that stands for one that could not be opened.
type Outcome = Result<Kept, Box<Gap>>;

/// Dropping it ends the thread.
pub struct Purchase {
    sealed: Sender<Kept>,
    outcomes: Receiver<Result<Outcome, Error>>,
    /// Is readable when there may be a new outcome.
    bell: UnixStream,
    line: VecDeque<Waiting>,
    line_bytes: usize,
    /// How many more events are to be opened.
    wanted: u64,
    is_awaited: bool,
}

impl Purchase {
    pub fn start(address: &str, options: &Options, buy: Buy) -> PyResult<Self> {
        let mut terms = Terms::new(parse("publisher", &buy.publisher)?);
        terms.field = buy.sealed;
        terms.max_price = buy.max_price.unwrap_or(u64::MAX);
        terms.max_events = buy.count.unwrap_or(u64::MAX);
        let (wanted, wallet) = (terms.max_events, read_wallet(&buy.key_file)?);
        let buyer =
            Buyer::connect(address, options, wallet, terms).map_err(|error| paid_exception(&error))?;
        let (sealed, arrivals) = mpsc::channel();
        let (report, outcomes) = mpsc::channel();
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ringer.set_nonblocking(true)?;
        std::thread::Builder::new().name("tamis-buyer".to_owned()).spawn(move || {
            let tell = |outcome| {
                let is_heard = report.send(outcome).is_ok();
                // A bell that is full is ringing already.
                (&ringer).write_all(&[0]).ok();
                is_heard
            };
            if let Err(error) = open_all(buyer, &arrivals, |outcome| tell(Ok(outcome))) {
                tell(Err(error));
            }
        })?;
        Ok(Self { sealed, outcomes, bell, line: VecDeque::new(), line_bytes: 0, wanted, is_awaited: false })
    }

    pub fn is_busy(&self) -> bool {
        !self.line.is_empty()
    }

    /// Nothing is read past an error or the end until that has been given out.
    pub fn has_room(&self) -> bool {
        self.line.len() < MAX_WAITING
            && self.line_bytes < MAX_WAITING_BYTES
            && (self.line.len() as u64) < self.wanted
            && !matches!(self.line.back(), Some(Waiting::Stop(Stop::End | Stop::Failed(_))))
    }

    pub fn push_event(&mut self, event: Kept) {
        self.line_bytes += event.bytes.len();
        self.line.push_back(Waiting::Sealed(event.bytes.len()));
        // A thread that has ended has left its reason among the outcomes.
        self.sealed.send(event).ok();
    }

    pub fn push_stop(&mut self, stop: Stop) {
        self.line.push_back(Waiting::Stop(stop));
    }

    /// What is first in line, unless that still waits for its key.
    pub fn pop(&mut self) -> Result<Option<Kept>, Stop> {
        if self.wanted == 0 {
            return Err(Stop::End);
        }
        let bytes = match self.line.pop_front() {
            Some(Waiting::Sealed(bytes)) => bytes,
            Some(Waiting::Stop(stop)) => return Err(stop),
            None => return Ok(None),
        };
        let outcome = self.outcomes.try_recv();
        if !matches!(outcome, Ok(Ok(_))) {
            self.line.push_front(Waiting::Sealed(bytes));
        }
        let outcome = match outcome {
            Ok(outcome) => outcome.map_err(|error| Stop::Unpaid(Box::new(error)))?,
            Err(mpsc::TryRecvError::Empty) => return Ok(None),
            Err(mpsc::TryRecvError::Disconnected) => {
                let cause = "it has stopped buying, after an earlier error: subscribe again";
                return Err(tamis_client::Error::Misuse(cause.to_owned()).into());
            }
        };
        self.line_bytes -= bytes;
        let event = outcome.map_err(Stop::Gap)?;
        self.wanted -= 1;
        Ok(Some(event))
    }

    /// Silences the bell. An outcome that comes after this rings it again.
    pub fn silence(&mut self) {
        while self.bell.read(&mut [0; 4096]).is_ok_and(|bytes| bytes > 0) {}
    }

    /// Says whether the caller that is about to sleep wants an outcome. Nobody else silences the bell.
    pub fn set_awaited(&mut self, is_awaited: bool) {
        self.is_awaited = is_awaited;
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }
}

impl AsFd for Purchase {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// Runs until the other side has gone.
fn open_all(
    mut buyer: Buyer,
    arrivals: &Receiver<Kept>,
    tell: impl Fn(Outcome) -> bool,
) -> Result<(), Error> {
    let (mut schemas, mut next) = (VecDeque::new(), None);
    loop {
        loop {
            if next.is_none() {
                match arrivals.recv_timeout(if buyer.is_busy() { Duration::ZERO } else { TICK }) {
                    Ok(event) => next = Some(event),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
            let Some(event) = next.take_if(|_| buyer.has_room()) else { break };
            buyer.admit_sealed(event.schema.clone(), event.event())?;
            schemas.push_back(event.schema);
        }
        let patience = if buyer.is_busy() || next.is_some() { TICK } else { Duration::ZERO };
        let Some(received) = buyer.recv_admitted(patience)? else { continue };
        let Some(schema) = schemas.pop_front() else { continue };
        let outcome = match received {
            Received::Opened { event, .. } => Ok(Kept::new(&schema, event)),
            // Every later key would be refused too.
            Received::Unopened(Unopened::Denied(
                denial @ (Denial::NoAccount | Denial::Balance { .. } | Denial::Price { .. }),
            )) => return Err(Error::Denied(denial)),
            Received::Unopened(cause) => Err(Gap::unopened(schema.name(), &cause)),
            _ => continue,
        };
        if !tell(outcome) {
            return Ok(());
        }
    }
}
