//! Tells the service manager that the router is alive, for as long as it is.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::{RouterInfo, notify};

/// How many reports fit in the manager's patience.
const REPORTS: u32 = 4;

/// Returns when `stopped` closes, or at once if no manager watches this process.
pub fn run(router: &RouterInfo, stopped: &Receiver<()>) {
    let number = |name| std::env::var(name).ok().and_then(|text| text.parse::<u64>().ok());
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    let Some(patience) = number("WATCHDOG_USEC").filter(|&micros| micros > 0 && is_ours) else { return };
    while stopped.recv_timeout(Duration::from_micros(patience) / REPORTS) == Err(RecvTimeoutError::Timeout) {
        match router.stall(Instant::now()) {
            None => notify::alive(),
            Some(stall) => tracing::error!("{stall}, so the watchdog is not told that the router is alive"),
        }
    }
}
