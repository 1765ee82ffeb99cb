//! Telling a router that has nothing to say from one that has frozen.
//!
//! After a third of its patience, a waiting client asks for a heartbeat. A router does not read a publisher
//! that is held back, so a publisher then asks once more, by making a second connection.

use std::io::{self, ErrorKind};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::{Error, OnSlow, Options, Transport};

/// A router may be this busy, however short the client's time-out for answers is.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
const PROBE_POLL: Duration = Duration::from_millis(100);

/// Each stage has its full time from when it began, however seldom the client is polled.
#[derive(Default)]
pub enum Silence {
    #[default]
    Heard,
    Quiet(Instant),
    Asked(Instant),
    /// The thread says whether the router answered.
    Probing(JoinHandle<bool>),
}

pub enum Verdict {
    Wait(Option<Instant>),
    /// Ask for a heartbeat, if that can be sent, and come again.
    Ask,
}

impl Silence {
    pub fn handle_heard(&mut self) {
        *self = Self::Heard;
    }

    /// Nothing has come, again. `may_be_held` says that the router may not be reading this connection.
    pub fn poll(&mut self, may_be_held: bool, address: &str, options: &Options) -> Result<Verdict, Error> {
        let (now, patience) = (Instant::now(), options.timeout.max(LEAST_PATIENCE));
        let third = patience / 3;
        let is_frozen = match std::mem::take(self) {
            Self::Heard => false,
            Self::Quiet(since) if now - since < third => return self.stay(Self::Quiet(since), since, third),
            Self::Quiet(_) => {
                *self = Self::Asked(now);
                return Ok(Verdict::Ask);
            }
            Self::Asked(at) => {
                let wait = if may_be_held { third } else { 2 * third };
                if now - at < wait {
                    return self.stay(Self::Asked(at), at, wait);
                }
                if may_be_held && let Ok(probe) = probe(address, options, third) {
                    return self.stay(Self::Probing(probe), now, PROBE_POLL);
                }
                !may_be_held
            }
            Self::Probing(probe) if !probe.is_finished() => {
                return self.stay(Self::Probing(probe), now, PROBE_POLL);
            }
            Self::Probing(probe) => probe.join().is_ok_and(|has_answered| !has_answered),
        };
        if is_frozen {
            let cause = format!("it has shown no sign of life for {patience:?}");
            return Err(Error::Broken(io::Error::new(ErrorKind::TimedOut, cause)));
        }
        self.stay(Self::Quiet(now), now, third)
    }

    fn stay(&mut self, stage: Self, from: Instant, wait: Duration) -> Result<Verdict, Error> {
        *self = stage;
        Ok(Verdict::Wait(from.checked_add(wait)))
    }
}

/// A refusal is an answer too.
fn probe(address: &str, options: &Options, timeout: Duration) -> io::Result<JoinHandle<bool>> {
    let (transport, on_slow, heartbeat) = (Transport::Tcp, OnSlow::Drop, Duration::ZERO);
    let (address, options) =
        (address.to_owned(), Options { transport, on_slow, heartbeat, timeout, ..options.clone() });
    std::thread::Builder::new().name("tamis-probe".to_owned()).spawn(move || {
        match Connection::open(&address, &options) {
            Err(Error::Silent(_) | Error::Tls(_)) => false,
            Err(Error::Connect { cause, .. }) => !matches!(
                cause.kind(),
                ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable
            ),
            _ => true,
        }
    })
}
