//! When each event is due.
//!
//! A due time follows from the capture and the count alone, never from when an earlier event left.
//! So neither rounding nor lateness adds up, and a stall delays nothing that comes after it.

use std::fmt;

use crate::{Nanos, SECOND};

/// Interfaces of one capture disagree by less than this. A longer step back starts a new stretch.
pub(super) const JITTER: Nanos = SECOND;

/// How fast to replay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// This many times as fast as the capture.
    Speed(f64),
    /// This many events a second, evenly.
    Rate(f64),
    /// As fast as the router takes them.
    Max,
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Speed(1.0) => f.write_str("the capture's pace"),
            Self::Speed(times) => write!(f, "{times}× the capture's pace"),
            Self::Rate(per_second) => write!(f, "{per_second} events a second"),
            Self::Max => f.write_str("full speed"),
        }
    }
}

pub(super) struct Schedule {
    pace: Pace,
    events: u64,
    /// The capture's time that has gone by.
    elapsed: Nanos,
    /// The latest capture time of this stretch.
    reached: Option<Nanos>,
}

impl Schedule {
    pub fn new(pace: Pace) -> Self {
        Self { pace, events: 0, elapsed: 0, reached: None }
    }

    /// When the next event is due, counted from the first; none at full speed. It never decreases.
    #[inline]
    pub fn due(&mut self, captured: Nanos) -> Option<Nanos> {
        let due = match self.pace {
            Pace::Max => return None,
            Pace::Rate(per_second) => self.events as f64 * SECOND as f64 / per_second,
            Pace::Speed(times) => self.elapse(captured) as f64 / times,
        };
        self.events += 1;
        Some(due as Nanos)
    }

    pub fn is_flat_out(&self) -> bool {
        self.pace == Pace::Max
    }

    /// Makes the next event follow the last at once, as when the capture begins again.
    pub fn splice(&mut self) {
        self.reached = None;
    }

    #[inline]
    fn elapse(&mut self, captured: Nanos) -> Nanos {
        match self.reached {
            _ if captured == 0 => {}
            Some(reached) if captured < reached && reached - captured <= JITTER => {}
            reached => {
                self.elapsed =
                    self.elapsed.saturating_add(captured.saturating_sub(reached.unwrap_or(captured)));
                self.reached = Some(captured);
            }
        }
        self.elapsed
    }
}

/// Tells the lateness that the router caused from the replayer's own.
#[derive(Default)]
pub(super) struct Lateness {
    /// How much of the present backlog comes from waiting for the router.
    excused: Nanos,
    /// Events that left over [`Self::TOLERANCE`] late by the replayer's own doing.
    pub events: u64,
    pub worst: Nanos,
    recent: Late,
}

/// How late the latest of some events left.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Late {
    pub in_all: Nanos,
    /// Without waits for the router.
    pub own: Nanos,
}

impl Late {
    #[inline]
    pub fn include(&mut self, other: Self) {
        self.in_all = self.in_all.max(other.in_all);
        self.own = self.own.max(other.own);
    }
}

impl Lateness {
    pub const TOLERANCE: Nanos = SECOND / 1000;

    /// Notes time spent waiting for the router to take or deliver events.
    pub fn excuse(&mut self, waited: Nanos) {
        self.excused += waited;
    }

    /// Notes an event that leaves this long after it was due.
    #[inline]
    pub fn sent(&mut self, behind: Nanos) {
        self.excused = self.excused.min(behind);
        let own = behind - self.excused;
        self.events += u64::from(own > Self::TOLERANCE);
        self.worst = self.worst.max(own);
        self.recent.include(Late { in_all: behind, own });
    }

    /// That of the events sent since the last call.
    pub fn take_recent(&mut self) -> Late {
        std::mem::take(&mut self.recent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = SECOND / 1000;
    const MORNING: Nanos = 1_700_000_000 * SECOND;

    fn due_times(pace: Pace, captured_ms: &[u64]) -> Vec<Nanos> {
        let mut schedule = Schedule::new(pace);
        captured_ms.iter().map(|ms| schedule.due(MORNING + ms * MS).unwrap() / MS).collect()
    }

    #[test]
    fn a_speed_divides_the_captures_own_intervals() {
        assert_eq!(due_times(Pace::Speed(1.0), &[500, 510, 510, 900]), [0, 10, 10, 400]);
        assert_eq!(due_times(Pace::Speed(10.0), &[500, 510, 510, 900]), [0, 1, 1, 40]);
        assert_eq!(due_times(Pace::Speed(0.5), &[500, 510, 510, 900]), [0, 20, 20, 800]);
        assert_eq!(due_times(Pace::Rate(100.0), &[500, 510, 510, 900]), [0, 10, 20, 30]);
        assert_eq!(Schedule::new(Pace::Max).due(MORNING), None);
    }

    #[test]
    fn intervals_that_are_no_whole_nanosecond_do_not_drift() {
        let (mut rate, mut speed) = (Schedule::new(Pace::Rate(3e6)), Schedule::new(Pace::Speed(3.0)));
        let last = (0..=3_000_000).map(|nth| (rate.due(0), speed.due(MORNING + nth * 1000))).last();
        assert_eq!(last, Some((Some(SECOND), Some(SECOND))));
    }

    #[test]
    fn a_clock_that_steps_back_neither_reorders_nor_adds_time() {
        assert_eq!(due_times(Pace::Speed(1.0), &[100, 200, 150, 210]), [0, 100, 100, 110]);
        assert_eq!(due_times(Pace::Speed(1.0), &[9000, 9100, 0, 50]), [0, 100, 100, 150]);
    }

    #[test]
    fn a_packet_without_a_time_follows_the_one_before() {
        let mut schedule = Schedule::new(Pace::Speed(1.0));
        let due = [0, MORNING, 0, MORNING + 7].map(|captured| schedule.due(captured).unwrap());
        assert_eq!(due, [0, 0, 0, 7]);
    }

    #[test]
    fn a_loop_goes_on_where_the_last_one_ended() {
        let mut schedule = Schedule::new(Pace::Speed(1.0));
        let mut pass = || {
            schedule.splice();
            [MORNING, MORNING + 30].map(|captured| schedule.due(captured).unwrap())
        };
        assert_eq!([pass(), pass(), pass()], [[0, 30], [30, 60], [60, 90]]);
    }

    /// One second at 1,000 a second, in virtual time, with 200 ms in which nothing can be sent.
    fn stalled(by_the_router: bool) -> (Vec<Nanos>, Lateness) {
        let (mut schedule, mut lateness, mut now) =
            (Schedule::new(Pace::Rate(1000.0)), Lateness::default(), 0);
        let mut send = |nth| {
            let due = schedule.due(0).unwrap();
            now = due.max(now);
            if nth == 300 {
                now += 200 * MS;
                lateness.excuse(if by_the_router { 200 * MS } else { 0 });
            }
            lateness.sent(now - due);
            now - due
        };
        ((0..1000).map(&mut send).collect(), lateness)
    }

    #[test]
    fn a_stall_shows_in_every_event_that_was_due_during_it_and_in_no_other() {
        let (behind, _) = stalled(true);
        assert!(behind[300..500].iter().copied().eq((1..=200).rev().map(|ms| ms * MS)));
        assert!(behind[..300].iter().chain(&behind[500..]).all(|&late| late == 0));
    }

    #[test]
    fn only_the_replayers_own_stall_is_held_against_it() {
        let (router, own) = (stalled(true).1, stalled(false).1);
        assert_eq!((router.events, router.worst), (0, 0));
        assert_eq!((own.events, own.worst), (199, 200 * MS));
    }

    #[test]
    fn recent_lateness_tells_whose_it_was_and_is_given_once() {
        let (mut router, mut own) = (stalled(true).1, stalled(false).1);
        assert_eq!(router.take_recent(), Late { in_all: 200 * MS, own: 0 });
        assert_eq!(own.take_recent(), Late { in_all: 200 * MS, own: 200 * MS });
        assert_eq!(own.take_recent(), Late::default());
    }
}
