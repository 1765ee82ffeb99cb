//! Market feeds: numbered messages in UDP datagrams.
//!
//! To add one, write a module like [`iex`], with a [`Feed`] for its packet header and a
//! [`messages!`](columns::messages) table, and list it in [`FEEDS`].

mod columns;
mod iex;
pub(crate) mod itch;
mod lines;
mod sequence;
mod session;
mod sessions;
mod stored;
mod symbols;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;
use std::ops::Range;

use tamis_wire::Schema;

use self::columns::ROOM_BYTES;
use self::sessions::Sessions;
use self::symbols::Symbols;
pub use self::symbols::{Directory, EntryError};
use crate::net::Arrival;
use crate::{Batch, Kind, Nanos, Skip};

/// Every feed, in the order in which a datagram is tried.
pub(crate) const FEEDS: [Entry; 2] = [Entry::of::<iex::Iex>(), Entry::of::<itch::Itch>()];

pub(crate) struct Entry {
    pub name: &'static str,
    pub types: fn() -> Vec<Schema>,
    pub receiver: fn(Merge) -> Box<dyn Receiver>,
    pub session_name: fn(u128) -> String,
    pub has_requests: bool,
}

impl Entry {
    const fn of<F: Feed>() -> Self {
        Self {
            name: F::NAME,
            types: F::types,
            receiver: |merge| Box::new(Sessions::<F>::new(merge)),
            session_name: F::session_name,
            has_requests: F::REQUEST.is_some(),
        }
    }
}

/// How lines are merged.
#[derive(Clone, Copy)]
pub(crate) struct Merge {
    /// How long a packet waits for those before it.
    pub patience: Nanos,
    /// How much longer, if there is a re-request server to ask.
    pub asking: Option<Nanos>,
    /// Whether each item gets a [`Place`], and a message whose place has been passed is dropped.
    pub is_live: bool,
}

/// One numbering of a session. A session that uses its numbers again begins another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub(crate) session: u128,
    pub(crate) restarts: u64,
}

/// Where an item of a live feed belongs.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its run.
    pub run: Run,
    /// An event's sequence number, or 0 if its header had none. For a gap, the number that follows it.
    pub number: u64,
}

/// A datagram for a re-request server.
pub(crate) struct Request {
    pub datagram: Vec<u8>,
    /// Whether the same was asked before, in vain.
    pub is_repeat: bool,
}

/// Writes the request for some numbers of a session.
type WriteRequest = fn(u128, Range<u64>) -> Vec<u8>;

/// A feed's transport: how a datagram divides into numbered messages.
pub(crate) trait Feed: Messages + Sized + Send + 'static {
    /// The name that `--feed` takes, and the prefix of the feed's types.
    const NAME: &str;

    /// How its re-request servers are asked, if they can be.
    const REQUEST: Option<WriteRequest> = None;

    /// A [`Segment::session`] as it can stand in a source's name.
    fn session_name(session: u128) -> String;

    /// Reads a datagram's header, if it can be this feed's.
    fn segment(datagram: &[u8]) -> Option<Segment<'_>>;

    /// Reads the length that precedes each message.
    fn block_length(prefix: [u8; 2]) -> u16;
}

/// A feed's messages, whose first byte tells their kind. [`columns::messages`] implements it.
pub(crate) trait Messages {
    fn types() -> Vec<Schema>;

    /// The length of this kind of message. Later versions of a feed may append to it.
    fn length(tag: u8) -> Option<usize>;

    /// Writes a message's event, and gives the place of its type and its length.
    fn transcode(message: &[u8], symbols: &mut Symbols, out: &mut [u8; ROOM_BYTES])
    -> Option<(usize, usize)>;
}

/// A datagram's run of messages.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    /// Whatever names the space in which the messages are numbered.
    pub session: u128,
    /// The first message's number, from 1. A heartbeat has that of the next message.
    pub first: u64,
    pub count: u16,
    /// The messages, each after its length.
    pub blocks: &'a [u8],
    /// Whether the datagram is surely of this feed, even if its session has not been seen.
    pub convincing: bool,
}

impl<'a> Segment<'a> {
    /// The number after its last message.
    #[inline]
    fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    #[inline]
    fn messages<F: Feed>(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.blocks;
        std::iter::from_fn(move || {
            let (&prefix, after) = rest.split_first_chunk()?;
            let message;
            (message, rest) = after.split_at_checked(F::block_length(prefix).into())?;
            Some(message)
        })
        .take(self.count.into())
    }
}

/// A feed's state, as a machine: datagrams and the time go in, and items come out in the batch.
pub(crate) trait Receiver: Send {
    /// Adds the feed's types to the batch, if they are not there yet.
    fn introduce(&mut self, batch: &mut Batch);

    /// Takes a datagram, unless it is not of this feed.
    fn receive(&mut self, datagram: &[u8], arrival: Arrival, batch: &mut Batch) -> bool;

    /// The same for a datagram from a re-request server.
    fn receive_answer(&mut self, datagram: &[u8], arrival: Arrival, batch: &mut Batch) -> bool;

    /// Gives the sessions that begin from now on these symbols.
    fn set_directory(&mut self, directory: Directory);

    /// A live session that has begun since the last call, and its first number.
    fn poll_joined(&mut self) -> Option<(Run, u64)>;

    /// Has a session that was joined part-way go on from `next`.
    fn resume(&mut self, run: Run, next: u64, now: Nanos);

    /// The next request that is due.
    fn poll_request(&mut self, now: Nanos) -> Option<Request>;

    /// When [`expire`](Self::expire) or [`poll_request`](Self::poll_request) next has something to do.
    fn deadline(&self) -> Option<Nanos>;

    /// Stops waiting for messages that are overdue at `now`.
    fn expire(&mut self, now: Nanos, batch: &mut Batch);

    /// Ends every wait.
    fn finish(&mut self, batch: &mut Batch);
}

/// Puts one feed's messages into a batch.
struct Transcoder<F> {
    /// The feed's places among the batch's types.
    kinds: Range<usize>,
    feed: PhantomData<F>,
}

impl<F> Default for Transcoder<F> {
    fn default() -> Self {
        Self { kinds: 0..0, feed: PhantomData }
    }
}

impl<F: Feed> Transcoder<F> {
    fn introduce(&mut self, batch: &mut Batch) {
        if self.kinds.is_empty() {
            self.kinds = batch.add_types(F::types());
        }
    }

    #[inline(always)]
    fn emit(
        &self,
        message: &[u8],
        symbols: &mut Symbols,
        time: Nanos,
        batch: &mut Batch,
    ) -> Result<(), Skip> {
        let room = batch.room(ROOM_BYTES).first_chunk_mut().expect("room was made");
        let Some((place, length)) = F::transcode(message, symbols, room) else {
            batch.tally.undecoded += 1;
            let known = message.first().is_some_and(|&tag| F::length(tag).is_some());
            return Err(if known { Skip::Malformed } else { Skip::UnknownMessage });
        };
        batch.commit(time, Kind(self.kinds.start + place), length);
        Ok(())
    }
}
