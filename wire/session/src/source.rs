//! A publisher's side of a named source: its numbers, and the recent events that it can send again.

use std::collections::VecDeque;

use tamis_wire::frame::{self, Frame, Kind, TypeId};
use tamis_wire::message::history::Mark;

const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_OVERHEAD_BYTES: usize = 64;

/// Events whose numbers follow one another. Their frames carry their advertisements' slots for type ids.
struct Chunk {
    first: u64,
    count: u64,
    /// The numbers from this one to `first` were declared empty.
    empty_from: Option<u64>,
    frames: Vec<u8>,
}

pub struct Source {
    /// The number of the next event.
    next: u64,
    window: VecDeque<Chunk>,
    window_bytes: usize,
    max_window_bytes: usize,
    /// How many events have left the window.
    forgotten: u64,
    /// What the router last said that it takes next.
    wanted: Option<u64>,
    /// Whether it said that subscribers drop the repeats of what another router has taken.
    is_shared: bool,
    /// Whether it is another router than that of the last connection.
    has_moved: bool,
    /// On earlier connections, and on this one.
    repeats: (u64, u64),
}

impl Source {
    pub fn new(max_window_bytes: usize) -> Self {
        Self {
            next: 1,
            window: VecDeque::new(),
            window_bytes: 0,
            max_window_bytes,
            forgotten: 0,
            wanted: None,
            is_shared: false,
            has_moved: false,
            repeats: (0, 0),
        }
    }

    pub fn repeats(&self) -> u64 {
        self.repeats.0.saturating_add(self.repeats.1)
    }

    /// How many of the first events it can no longer send again.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn handle_report(&mut self, wanted: Option<u64>, repeats: u64, is_shared: bool) {
        (self.wanted, self.repeats.1, self.is_shared) = (wanted, repeats, is_shared);
    }

    /// Goes on over the connection on which `greeted` has named the same source.
    pub fn handle_reconnection(&mut self, greeted: &Self, has_moved: bool) {
        (self.wanted, self.repeats) = (greeted.wanted, (self.repeats(), 0));
        (self.is_shared, self.has_moved) = (greeted.is_shared, has_moved);
    }

    /// Whether it can send its events again, and nobody gets one twice.
    pub fn may_resend(&self) -> bool {
        self.is_shared || (self.is_known() && !self.has_moved)
    }

    /// Gives the next event this number. Those passed over are a gap, unless they `are_empty`.
    pub fn set_number(&mut self, number: u64, are_empty: bool, output: &mut Vec<u8>) {
        if number != self.next {
            let empty_from = (are_empty && number > self.next).then_some(self.next);
            (if empty_from.is_some() { Mark::EmptyUntil(number) } else { Mark::Number(number) })
                .put_frame(output);
            self.next = number;
            self.open_chunk(empty_from);
        }
    }

    /// Says that it has surely come to this number, however far ahead. Those passed over are a gap from now on.
    pub fn leap_to(&mut self, number: u64, output: &mut Vec<u8>) {
        self.set_number(number, false, output);
        Mark::Resent(number).put_frame(output);
        Mark::EmptyUntil(number).put_frame(output);
    }

    /// The number that the router last said it takes next.
    pub fn wanted(&self) -> Option<u64> {
        self.wanted
    }

    #[inline]
    pub fn handle_event(&mut self, kind: Kind, slot: usize, event: &[u8]) {
        if self.max_window_bytes == 0 {
            self.forgotten += 1;
        } else {
            if self.window.back().is_none_or(|chunk| chunk.frames.len() >= CHUNK_BYTES) {
                self.open_chunk(None);
            }
            if let Some(chunk) = self.window.back_mut() {
                frame::put_frame(kind, TypeId(slot as u32), event, &mut chunk.frames);
                chunk.count += 1;
                self.window_bytes += frame::HEADER_BYTES + event.len();
            }
        }
        self.next = self.next.saturating_add(1);
    }

    /// How many numbers the router lacks that have left the window, as far as it can tell. Another router
    /// than the last may lack any number, and it is the subscribers who find out whether that is a loss.
    pub fn missing(&self) -> u64 {
        let oldest = self.window.front().map_or(self.next, |chunk| chunk.empty_from.unwrap_or(chunk.first));
        self.wanted
            .filter(|_| !self.has_moved)
            .map_or(0, |wanted| oldest.saturating_sub(wanted).min(self.forgotten))
    }

    /// Whether the router has heard of the source before.
    pub fn is_known(&self) -> bool {
        self.wanted.is_some()
    }

    /// Sends again what the router lacks, under the ids that the slots now have. Returns how many events that is.
    pub fn resend(&self, type_id: impl Fn(usize) -> Option<TypeId>, output: &mut Vec<u8>) -> u64 {
        let (wanted, mut expected, mut sent) = (self.wanted.unwrap_or(0), None, 0);
        for Chunk { first, count, empty_from, frames } in self.window.iter().filter(|_| self.may_resend()) {
            if let Some(from) = empty_from.filter(|_| *first > wanted) {
                Mark::Resent(from).put_frame(output);
                Mark::EmptyUntil(*first).put_frame(output);
            }
            let mut frames = &frames[..];
            for number in (0..*count).map(|nth| first.saturating_add(nth)) {
                let Some(Frame { header, body }) = Frame::split_off(&mut frames) else { break };
                let Some(type_id) = type_id(header.type_id().index()).filter(|_| number >= wanted) else {
                    continue;
                };
                if expected.replace(number.saturating_add(1)) != Some(number) {
                    Mark::Resent(number).put_frame(output);
                }
                frame::put_frame(header.kind(), type_id, body, output);
                sent += 1;
            }
        }
        Mark::Resent(self.next).put_frame(output);
        sent
    }

    fn open_chunk(&mut self, empty_from: Option<u64>) {
        if self.max_window_bytes == 0 {
            return;
        }
        while self.window_bytes > self.max_window_bytes
            && let Some(chunk) = self.window.pop_front()
        {
            self.window_bytes -= CHUNK_OVERHEAD_BYTES + chunk.frames.len();
            self.forgotten += chunk.count;
        }
        self.window.back_mut().into_iter().for_each(|chunk| chunk.frames.shrink_to_fit());
        self.window.push_back(Chunk { first: self.next, count: 0, empty_from, frames: vec![] });
        self.window_bytes += CHUNK_OVERHEAD_BYTES;
    }
}
