//! Connects again, in a thread, since looking up a name and connecting both block.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::routers::{Routers, may_pass};
use crate::{Error, Options};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Redial {
    /// One end of a pair. The thread closes its end when it has an outcome, and stops when this one closes.
    bell: UnixStream,
    outcome: Arc<Mutex<Option<Result<Connection, Error>>>>,
    is_spent: bool,
}

impl Redial {
    pub fn start(routers: Routers, options: Options) -> io::Result<Self> {
        let (bell, other_end) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let outcome = Arc::new(Mutex::new(None));
        let shared = outcome.clone();
        std::thread::Builder::new().name("tamis-redial".to_owned()).spawn(move || {
            let dialled = dial(&routers, &options, &other_end);
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = dialled;
        })?;
        Ok(Self { bell, outcome, is_spent: false })
    }

    /// The new connection or the last error, once there is one.
    pub fn outcome(&mut self) -> Option<Result<Connection, Error>> {
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.is_spent |= outcome.is_some();
        outcome
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }
}

/// Is readable once there is an outcome.
impl AsFd for Redial {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// None if the client has gone.
fn dial(routers: &Routers, options: &Options, mut bell: &UnixStream) -> Option<Result<Connection, Error>> {
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    // In a rotation, the router and the file get the new secret at different times.
    let is_worth_another_try =
        |error: &Error| may_pass(error) || (options.token_file.is_some() && error.is_about_token());
    loop {
        // A router that restarts would otherwise have all its clients back in the same instant.
        let jitter = 0.5 + f64::from(RandomState::new().hash_one(start) as u8) / 512.0;
        let left = options.reconnect.saturating_sub(start.elapsed()).max(Duration::from_millis(1));
        if let Err(error) = bell.set_read_timeout(Some(pause.mul_f64(jitter).min(left))) {
            return Some(Err(Error::Broken(error)));
        }
        if bell.read(&mut [0]).is_ok() {
            return None;
        }
        match Connection::open_any(routers.clone(), options) {
            Err(error) if is_worth_another_try(&error) && start.elapsed() < options.reconnect => {}
            outcome => return Some(outcome),
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
