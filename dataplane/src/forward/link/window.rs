//! How much may be on its way over a link.
//!
//! Whatever has left the link's own queues can no longer be overtaken, whether it waits in the kernel, in a switch or
//! in a proxy. So the peer says how much it has read, and the window is what crosses in the least round trip and a
//! little more.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

/// The peer reports whenever it has read so much more.
pub const REPORT_BYTES: u64 = 8 << 10;
const PROBE_BYTES: usize = 2 * REPORT_BYTES as usize;
const LEAST_BYTES: usize = 32 << 10;
const FIRST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 64 << 20;
/// How long bytes may wait on the way, beyond half a round trip. With less, a path that jitters would stay part empty.
const QUEUEING: Duration = Duration::from_millis(50);
/// The least round trip is measured anew so often, since the path may have changed. The window then shrinks for one
/// round trip, or its own queue would count as part of the path, and grow with each period.
const PERIOD: Duration = Duration::from_secs(10);

pub struct Window {
    bytes: usize,
    /// How much of the connection the peer has read.
    taken: u64,
    /// What is on its way, oldest first.
    sends: VecDeque<Send>,
    /// The least round trips of the last period and of this one, and when this one began.
    least: [Duration; 2],
    period_began: Duration,
    /// The size to go back to, while it has shrunk for that.
    before_probe: Option<usize>,
}

struct Send {
    /// Where it lies in the connection.
    bytes: Range<u64>,
    at: Duration,
    /// What the peer had read by then.
    taken: u64,
}

impl Window {
    /// For a connection that has been given so many bytes.
    pub fn new(written: u64, now: Duration) -> Self {
        Self {
            bytes: FIRST_BYTES,
            taken: written,
            sends: VecDeque::new(),
            least: [Duration::MAX; 2],
            period_began: now,
            before_probe: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How much more may be written.
    #[inline]
    pub fn room(&self, written: u64) -> usize {
        self.bytes.saturating_sub(written.saturating_sub(self.taken) as usize)
    }

    /// These bytes of the connection are events, and have just been written.
    #[inline]
    pub fn handle_written(&mut self, bytes: Range<u64>, now: Duration) {
        match self.sends.back_mut() {
            Some(last) if last.at == now && last.taken == self.taken => last.bytes.end = bytes.end,
            _ => self.sends.push_back(Send { bytes, at: now, taken: self.taken }),
        }
    }

    /// The peer has read so much, of all that has been `written`.
    pub fn handle_taken(&mut self, taken: u64, written: u64, now: Duration) {
        self.taken = taken.min(written).max(self.taken);
        // The last send that it has begun to read times a round trip. A report may speak of control messages alone.
        let begun = self.sends.partition_point(|send| send.bytes.start < self.taken);
        let Some(send) = begun.checked_sub(1).map(|last| &self.sends[last]) else { return };
        let (sent, round_trip, crossed) = (send.at, now.saturating_sub(send.at), self.taken - send.taken);
        self.sends.drain(..begun - usize::from(send.bytes.end > self.taken));
        self.least[1] = self.least[1].min(round_trip);
        let least = self.least[0].min(self.least[1]);
        let target = least.mul_f32(1.5) + QUEUEING;
        if let Some(bytes) = self.before_probe {
            if sent > self.period_began {
                (self.bytes, self.before_probe) = (bytes, None);
            }
            return;
        }
        if now - self.period_began >= PERIOD {
            (self.least, self.period_began) = ([self.least[1], Duration::MAX], now);
            let half_the_path = (self.bytes as f64 * least.div_duration_f64(2 * target)) as usize;
            self.before_probe = Some(std::mem::replace(&mut self.bytes, half_the_path.max(PROBE_BYTES)));
            return;
        }
        let fitting = (crossed as f64 * target.div_duration_f64(round_trip)) as usize;
        // Little may have crossed only because there was little to send.
        let bytes = if round_trip > target { fitting.max(self.bytes / 2) } else { fitting.max(self.bytes) };
        self.bytes = bytes.min(2 * self.bytes).clamp(LEAST_BYTES, MOST_BYTES);
    }
}

#[test]
fn it_fills_the_path_and_keeps_the_queue_on_the_way_short() {
    for (bytes_per_ms, round_trip_ms) in [(1_250, 10), (125_000, 80), (1_250_000, 1)] {
        let (mut window, mut written, mut crossed) = (Window::new(0, Duration::ZERO), 0, 0);
        let mut reports = VecDeque::from(vec![0; round_trip_ms]);
        let mut settled = 0;
        for ms in 0..98_000 {
            let now = Duration::from_millis(ms);
            window.handle_taken(reports.pop_front().unwrap(), written, now);
            let room = window.room(written) as u64;
            if room > 0 {
                window.handle_written(written..written + room, now);
            }
            // A control message follows.
            written += room + room.min(20);
            crossed = written.min(crossed + bytes_per_ms);
            reports.push_back(crossed);
            settled = if ms == 7_999 { crossed } else { settled };
        }
        assert!(
            crossed - settled >= 89_000 * bytes_per_ms,
            "{} ms of 90,000",
            (crossed - settled) / bytes_per_ms
        );
        let wait_ms = (written - crossed) / bytes_per_ms;
        assert!(wait_ms <= 60 + round_trip_ms as u64 / 2, "{wait_ms} ms wait");
    }
}
