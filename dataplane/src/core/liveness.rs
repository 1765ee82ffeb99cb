//! Whether the host at the other end of a connection is still there.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tamis_wire::message::{Code, Refusal};

use crate::counters::Traffic;
use crate::io::{probe_within, tcp_state};

#[derive(Default)]
pub struct Liveness {
    /// The time-out for which the socket's probes are set.
    timeout: Duration,
    /// Whether the kernel may hold something that has not been acknowledged.
    is_sending: bool,
}

impl Liveness {
    #[inline]
    pub fn handle_activity(&mut self) {
        self.is_sending = true;
    }

    /// An error says that the host has gone. While nothing is sent, keepalives break the connection instead.
    pub fn check(
        &mut self,
        socket: BorrowedFd<'_>,
        timeout: Duration,
        traffic: &Traffic,
    ) -> Result<(), Refusal> {
        // Both calls fail, harmlessly, on a connection from inside the process.
        if self.timeout != timeout {
            self.timeout = timeout;
            probe_within(socket, timeout).ok();
        }
        if !self.is_sending {
            return Ok(());
        }
        let state = tcp_state(socket).ok();
        self.is_sending = state.as_ref().is_some_and(|state| !state.is_settled);
        let Some(state) = state else { return Ok(()) };
        traffic.bytes_acknowledged.set(state.bytes_acknowledged);
        match state.unanswered_for.filter(|&silence| silence >= timeout) {
            None => Ok(()),
            Some(silence) => {
                let message = format!(
                    "its host has acknowledged nothing for {} ms (`timeout.client_ms`)",
                    silence.as_millis()
                );
                Err(Refusal::new(Code::Timeout, message))
            }
        }
    }
}
