//! How long a round has taken.
//!
//! A round that loses its CPU to another thread is not slow, and a shorter one would do no better. The thread's own
//! clock tells the two apart, but costs a system call. So it is used only while rounds are full enough to be timed.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub struct Stopwatch {
    started: Instant,
    started_cpu: Option<Duration>,
    is_read: bool,
}

impl Stopwatch {
    pub fn new(now: Instant) -> Self {
        Self { started: now, started_cpu: None, is_read: false }
    }

    /// A round begins.
    #[inline]
    pub fn restart(&mut self, now: Instant) {
        *self = Self { started_cpu: self.is_read.then(cpu_time), ..Self::new(now) };
    }

    pub fn read(&mut self) -> Duration {
        self.is_read = true;
        self.started_cpu.map_or_else(|| self.started.elapsed(), |started| cpu_time().saturating_sub(started))
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_timed_round_the_time_without_a_cpu_does_not_count() {
        const AWAY: Duration = Duration::from_secs(3_600);
        let (mut watch, hour_ago) = (Stopwatch::new(Instant::now()), || Instant::now() - AWAY);
        watch.restart(hour_ago());
        assert!(watch.read() >= AWAY);
        watch.restart(hour_ago());
        assert!(watch.read() < AWAY);
        (0..2).for_each(|_| watch.restart(hour_ago()));
        assert!(watch.read() >= AWAY);
    }
}
