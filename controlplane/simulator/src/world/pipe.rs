//! One direction of a connection: reliable and in order, as TCP is, until it is reset.

use std::collections::VecDeque;
use std::time::Duration;

use tamis_wire::frame::{Frame, PREAMBLE};

/// What the network does to a connection's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The least time from a write to its arrival.
    pub delay: Duration,
    /// The most that is added to it.
    pub jitter: Duration,
    /// The most that a router may have written and the other end not read.
    pub window_bytes: usize,
    /// The rate in each direction, if it has a limit.
    pub bytes_per_second: Option<u64>,
}

impl Path {
    /// A path with this delay and no other limit.
    pub const fn with_delay(delay: Duration) -> Self {
        Self { delay, jitter: Duration::ZERO, window_bytes: usize::MAX, bytes_per_second: None }
    }

    /// How long so many bytes occupy it.
    pub(super) fn time_for(&self, bytes: usize) -> Duration {
        let nanos = self.bytes_per_second.map_or(0, |rate| bytes as u64 * 1_000_000_000 / rate);
        Duration::from_nanos(nanos)
    }
}

pub enum Segment {
    Bytes(Vec<u8>),
    Fin,
    Reset,
}

#[derive(Default)]
pub struct Pipe {
    segments: VecDeque<(Duration, Segment)>,
    unread_bytes: usize,
    greeted: bool,
    /// The start of a frame that has been read in part.
    partial: Vec<u8>,
}

impl Pipe {
    /// Returns when the segment arrives, unless it has joined the one before.
    pub fn push(&mut self, due: Duration, segment: Segment) -> Option<Duration> {
        if let Segment::Bytes(bytes) = &segment {
            self.unread_bytes += bytes.len();
        }
        match (self.segments.back_mut(), segment) {
            (Some((last, Segment::Bytes(bytes))), Segment::Bytes(more)) if *last >= due => {
                bytes.extend(more);
                None
            }
            (last, segment) => {
                let due = last.map_or(due, |(last, _)| due.max(*last));
                self.segments.push_back((due, segment));
                Some(due)
            }
        }
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes
    }

    pub fn has_arrived(&self, now: Duration) -> bool {
        self.segments.front().is_some_and(|(due, _)| *due <= now)
    }

    pub fn pop(&mut self, now: Duration) -> Option<Segment> {
        let (_, segment) = self.segments.pop_front_if(|(due, _)| *due <= now)?;
        if let Segment::Bytes(bytes) = &segment {
            self.unread_bytes -= bytes.len();
        }
        Some(segment)
    }

    /// Loses whatever has not been read.
    pub fn clear(&mut self) {
        (self.segments, self.unread_bytes) = (VecDeque::new(), 0);
    }

    /// Shows each frame that the bytes just read complete.
    pub fn frames(&mut self, bytes: &[u8], mut show: impl FnMut(Frame<'_>)) {
        self.partial.extend_from_slice(bytes);
        let skipped = if self.greeted { 0 } else { PREAMBLE.len() };
        let Some(mut rest) = self.partial.get(skipped..) else { return };
        self.greeted = true;
        while let Some(frame) = Frame::split_off(&mut rest) {
            show(frame);
        }
        self.partial.drain(..self.partial.len() - rest.len());
    }
}
