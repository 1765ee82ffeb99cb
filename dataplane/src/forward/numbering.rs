//! The stream that a publisher's events belong to.

use std::sync::Arc;

use tamis_store::{Recorder, Stream, TrackId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal};

/// A source's number that is further ahead than this is believed only if the next bears it out.
const MAX_JUMP: u64 = 1 << 16;
/// Numbers stay clear of the end of their type.
const MAX_NUMBER: u64 = i64::MAX as u64;

#[derive(Default)]
pub enum Numbering {
    /// It has published nothing, or has ended.
    #[default]
    None,
    /// The router numbers its events.
    Track(TrackId),
    Source(Box<SourceCopy>),
}

impl Numbering {
    /// Takes a stream for a client whose first event is of this type.
    pub fn join(&mut self, token: &Arc<str>, type_id: TypeId, recorder: &mut Recorder) -> TrackId {
        let track = recorder.join(token, type_id);
        recorder.stream(track).add_publisher();
        *self = Self::Track(track);
        track
    }

    #[inline]
    pub fn copy(&mut self) -> Option<&mut SourceCopy> {
        if let Self::Source(copy) = self { Some(copy) } else { None }
    }

    pub fn stream<'a>(&'a self, recorder: &'a Recorder) -> Option<&'a Arc<Stream>> {
        match self {
            Self::None => None,
            Self::Track(track) => Some(recorder.stream(*track)),
            Self::Source(copy) => Some(&copy.stream),
        }
    }

    pub fn leave(&mut self, recorder: &mut Recorder) {
        if let Self::Track(track) = std::mem::take(self) {
            recorder.stream(track).remove_publisher();
            recorder.leave(track);
        }
    }
}

/// One publisher of a source. Its events go to the source's home core, which merges the copies.
pub struct SourceCopy {
    stream: Arc<Stream>,
    home: usize,
    /// The number of its next event.
    next: u64,
    /// The number after its last event, and after the last that was passed on.
    last_end: u64,
    passed_end: u64,
    /// How many types it had advertised when its home last heard of them.
    introduced_types: usize,
    repeats: u64,
}

impl SourceCopy {
    pub fn new(stream: Arc<Stream>, home: usize) -> Self {
        Self { stream, home, next: 1, last_end: 0, passed_end: 0, introduced_types: 0, repeats: 0 }
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    pub fn home(&self) -> usize {
        self.home
    }

    /// Notes how many types it has advertised, and returns whether that is news to its home.
    pub fn handle_types(&mut self, count: usize) -> bool {
        std::mem::replace(&mut self.introduced_types, count) != count
    }

    pub fn set_number(&mut self, number: u64) {
        self.next = number;
    }

    /// It sends its events again from this number, which is no jump however far ahead it is: it had been at
    /// another router meanwhile.
    pub fn believe(&mut self, number: u64) {
        self.last_end = number;
    }

    /// So many of its events were rejected, or lost on the way. They leave a hole.
    pub fn pass_over(&mut self, events: u64) {
        self.next = self.next.saturating_add(events);
    }

    /// Refuses its next number if that could silence the source.
    pub fn check_jump(&mut self) -> Result<(), Refusal> {
        let (number, last_end) =
            (self.next, std::mem::replace(&mut self.last_end, self.next.saturating_add(1)));
        let expected = self.stream.next().unwrap_or(0).max(self.passed_end);
        let is_near = |known: u64| known > 0 && number <= known.saturating_add(MAX_JUMP);
        if number > MAX_NUMBER {
            Err(Refusal::new(Code::BadEvent, format!("a source's number is at most {MAX_NUMBER}")))
        } else if expected == 0 || is_near(expected) || (number >= last_end && is_near(last_end)) {
            Ok(())
        } else {
            let cause = format!("its number, {number}, is far ahead of the source's {expected}");
            Err(Refusal::new(
                Code::BadEvent,
                format!("{cause}: it is believed if the next number follows it"),
            ))
        }
    }

    /// Numbers so many events, and returns the first's number.
    pub fn take(&mut self, events: u64) -> u64 {
        let first = self.next;
        self.pass_over(events);
        (self.last_end, self.passed_end) = (self.next, self.passed_end.max(self.next));
        first
    }

    /// How many numbers lie before `number`, if it may declare them empty: they are few, and follow one that it
    /// has used and that is no jump.
    pub fn empty_until(&mut self, number: u64) -> Option<u64> {
        let count =
            number.checked_sub(self.next).filter(|&count| count <= MAX_JUMP && number <= MAX_NUMBER)?;
        (self.last_end > 0 && self.check_jump().is_ok()).then_some(count)
    }

    /// Whether none of its events waits for a hole to be filled.
    pub fn is_merged(&self) -> bool {
        self.stream.next().unwrap_or(0) >= self.passed_end
    }

    pub fn repeats(&self) -> u64 {
        self.repeats
    }

    pub fn add_repeats(&mut self, events: u64) {
        self.repeats += events;
    }
}
