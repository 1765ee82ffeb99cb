//! The receiving half of a lane.

use std::collections::VecDeque;

use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::lane::Signal;
use tamis_wire::message::{GapReason, Loss};

use crate::datagram::{Datagram, Position, ahead};
use crate::lookahead::{Found, Lookahead};
use crate::{Terms, put_signal};

/// Once this much of the connection waits behind a missing datagram, that is given up.
const HELD_STREAM_BYTES: usize = 8 << 20;
pub(crate) const MAX_SIGNAL_BYTES: usize = 256;
/// A datagram that has been asked for is given up after so many more [`GRACE`](crate::GRACE)s.
const PATIENCE: u32 = 250;

/// The other side's connection carried something that is no signal.
#[derive(Debug, thiserror::Error)]
#[error("a lane's signal is malformed")]
pub struct Malformed;

/// What became of a datagram. Only one that is due or early is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It has no events and no number: it only shows the key.
    Proof,
    /// Its number has been handed on, or given up.
    Late,
    /// It has the next number.
    Due,
    /// It is in the window, and waits for those before it.
    Early,
    /// It is past the window.
    Overrun,
    /// One with its number is waiting already.
    Repeated,
    /// It is larger than was agreed, or holds something other than whole events.
    Malformed,
}

/// Where a datagram's number stands to the next one, and to the window.
enum Order {
    Late,
    Due,
    /// So many after the next one, which is fewer than the window.
    Early {
        place: usize,
    },
    Overrun,
}

/// A datagram that waits for its turn.
struct Held {
    position: Position,
    payload: Vec<u8>,
    events: u32,
}

/// Joins a lane's datagrams and its connection's bytes into the stream that was split, which it
/// hands to `each`. Whatever the other side sends, it holds at most a window of datagrams of the agreed size.
pub struct Merger {
    terms: Terms,
    /// After everything that has been handed on.
    position: Position,
    acknowledged: u32,
    lost: u32,
    /// Datagrams that came early, from the next one on.
    early: VecDeque<Option<Held>>,
    /// The connection's bytes that have not been dealt with.
    stream: Vec<u8>,
    /// The datagrams and events that those wait for.
    awaited: Option<(u32, u32)>,
    /// What is left of the connection's frame that is being handed on.
    passing_bytes: usize,
    confirmed: bool,
    peer_acknowledged: u32,
    peer_lost: u64,
    lookahead: Lookahead,
    /// How many datagrams the newest mark speaks of, and before which all that are missing have been asked for.
    marked: u32,
    asked: u32,
    /// The datagram that was missing at the last [`mend`](Self::mend), and at how many before that.
    waited: (u32, u32),
    /// The ranges that the other side has asked for.
    peer_missing: VecDeque<(u32, u32)>,
}

impl Merger {
    /// The merger at the start of a lane.
    pub fn new(terms: Terms) -> Self {
        Self::starting_at(terms, Position::default())
    }

    /// The merger of a lane that has carried so much each way. Tests start near the wrap with it.
    pub fn starting_at(terms: Terms, position: Position) -> Self {
        Self {
            terms,
            position,
            acknowledged: position.datagrams,
            lost: 0,
            early: VecDeque::new(),
            stream: vec![],
            awaited: None,
            passing_bytes: 0,
            confirmed: false,
            peer_acknowledged: position.datagrams,
            peer_lost: 0,
            lookahead: Lookahead::default(),
            marked: position.datagrams,
            asked: position.datagrams,
            waited: (position.datagrams, 0),
            peer_missing: VecDeque::new(),
        }
    }

    /// Takes a datagram whose key has been checked, and says what became of it.
    pub fn datagram(
        &mut self,
        datagram: Datagram<'_>,
        each: &mut impl FnMut(&[u8]),
    ) -> Result<Arrival, Malformed> {
        let Datagram { position, payload, .. } = datagram;
        if payload.is_empty() {
            return Ok(Arrival::Proof);
        }
        let (arrival, place) = match self.classify(position.datagrams) {
            Order::Late => return Ok(Arrival::Late),
            Order::Due => (Arrival::Due, 0),
            Order::Early { place } => (Arrival::Early, place),
            Order::Overrun => return Ok(Arrival::Overrun),
        };
        let Some(events) = datagram.count_events(&self.terms) else {
            return Ok(Arrival::Malformed);
        };
        if matches!(self.early.get(place), Some(Some(_))) {
            return Ok(Arrival::Repeated);
        }
        if arrival == Arrival::Due && self.stream_has_reached(position) {
            self.deliver(payload, events, each);
        } else {
            self.hold(place, Held { position, payload: payload.to_vec(), events });
        }
        if !self.early.is_empty() || self.awaited.is_some() {
            self.advance(each)?;
        }
        Ok(arrival)
    }

    /// Takes the next bytes of the connection.
    pub fn stream(&mut self, bytes: &[u8], each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        if self.terms.resends {
            self.look_ahead(bytes, each)?;
        } else {
            self.stream.extend_from_slice(bytes);
        }
        self.advance(each)?;
        if self.stream.len() > HELD_STREAM_BYTES { self.give_up(each) } else { Ok(()) }
    }

    /// Whether the next datagram is here, and waits for the connection.
    pub fn needs_stream(&self) -> bool {
        matches!(self.early.front(), Some(Some(_)))
    }

    /// Whether a datagram is missing. If that lasts for [`GRACE`](crate::GRACE), [`mend`](Self::mend).
    pub fn is_stalled(&self) -> bool {
        self.end_of_hole().is_some()
    }

    /// A number that changes whenever a datagram is handed on.
    pub fn progress(&self) -> u32 {
        self.position.datagrams
    }

    /// Asks, on this side's `stream`, for each datagram that is known to be missing. If the lane sends none again,
    /// or has been waited for too long, they are [given up](Self::give_up).
    pub fn mend(&mut self, stream: &mut Vec<u8>, each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        let next = self.position.datagrams;
        self.waited = (next, if self.waited.0 == next { self.waited.1 + 1 } else { 0 });
        if !self.terms.resends || self.waited.1 >= PATIENCE {
            return self.give_up(each);
        }
        // A mark may lie, and either may have been passed, so only a place in the window is believed.
        let place_of = |number: u32| Some(number.wrapping_sub(next)).filter(|&place| place <= self.room());
        let end = place_of(self.marked).unwrap_or(0).max(self.early.len() as u32);
        let is_here = |place: u32| matches!(self.early.get(place as usize), Some(Some(_)));
        let mut from = place_of(self.asked).unwrap_or(0);
        while let Some(first) = (from..end).find(|&place| !is_here(place)) {
            from = (first..end).find(|&place| is_here(place)).unwrap_or(end);
            put_signal(
                Signal::Missing { from: next.wrapping_add(first), until: next.wrapping_add(from) },
                stream,
            );
        }
        self.asked = next.wrapping_add(from);
        Ok(())
    }

    /// Puts a gap notice in the place of each datagram that is known to be missing.
    pub fn give_up(&mut self, each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        while let Some((datagrams, events)) = self.end_of_hole() {
            let lost = events.wrapping_sub(self.position.events);
            let mut gap = vec![];
            Loss { reason: GapReason::Datagram, count: Some(lost.into()) }.put_frame(TypeId::ANY, &mut gap);
            each(&gap);
            let skipped = datagrams.wrapping_sub(self.position.datagrams) as usize;
            self.early.drain(..skipped.min(self.early.len()));
            self.position = Position { datagrams, events, ..self.position };
            self.lost = self.lost.saturating_add(lost);
            self.advance(each)?;
        }
        Ok(())
    }

    /// Opens the other side's window, once a quarter of it has been used or something was lost.
    pub fn acknowledge(&mut self, stream: &mut Vec<u8>) {
        let unacknowledged = self.unacknowledged();
        if self.lost > 0 || self.terms.window.is_some_and(|window| unacknowledged >= window.div_ceil(4)) {
            self.acknowledged = self.position.datagrams;
            put_signal(
                Signal::Ack { datagrams: self.acknowledged, lost: std::mem::take(&mut self.lost) },
                stream,
            );
        }
    }

    /// Whether a signal has come, which shows that the other side has the lane too.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    /// The other side's last acknowledgement, for the splitter.
    pub fn peer_acknowledged(&self) -> u32 {
        self.peer_acknowledged
    }

    /// The events that the other side has reported lost since the last call.
    pub fn take_peer_lost(&mut self) -> u64 {
        std::mem::take(&mut self.peer_lost)
    }

    pub(crate) fn poll_peer_missing(&mut self) -> Option<(u32, u32)> {
        self.peer_missing.pop_front()
    }

    fn look_ahead(&mut self, mut bytes: &[u8], each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        let mut lookahead = std::mem::take(&mut self.lookahead);
        while let Some(found) = lookahead.next(&mut bytes, self.terms.datagram_bytes, &mut self.stream)? {
            match found {
                Found::Resent(mut datagram) => {
                    self.datagram(Datagram::split_off(&mut datagram).ok_or(Malformed)?, each)?;
                }
                Found::Signal(Signal::Mark { datagrams, .. }) => self.marked = datagrams,
                // A window has no more holes than that.
                Found::Signal(Signal::Missing { from, until })
                    if self.peer_missing.len() < self.terms.window.unwrap_or(0) as usize =>
                {
                    self.peer_missing.push_back((from, until));
                }
                Found::Signal(_) => {}
            }
        }
        self.lookahead = lookahead;
        Ok(())
    }

    /// The one place where a datagram's number is judged. It measures a single distance, from the
    /// next number: distances from two numbers can wrap differently, and let a far one through.
    fn classify(&self, number: u32) -> Order {
        match u32::try_from(ahead(number, self.position.datagrams)) {
            Err(_) => Order::Late,
            Ok(distance) if distance >= self.room() => Order::Overrun,
            Ok(0) => Order::Due,
            Ok(distance) => Order::Early { place: distance as usize },
        }
    }

    /// How many datagrams the other side may send, from the next one on. A ring keeps its order,
    /// so only the next one can come from it.
    fn room(&self) -> u32 {
        self.terms.window.map_or(1, |window| window.saturating_sub(self.unacknowledged()))
    }

    fn unacknowledged(&self) -> u32 {
        self.position.datagrams.wrapping_sub(self.acknowledged)
    }

    fn hold(&mut self, place: usize, datagram: Held) {
        debug_assert!(place < self.terms.window.unwrap_or(1) as usize, "only a window is held");
        if self.early.len() <= place {
            self.early.resize_with(place + 1, || None);
        }
        self.early[place] = Some(datagram);
    }

    /// Whether all of the connection that precedes a datagram has been handed on.
    fn stream_has_reached(&self, datagram: Position) -> bool {
        ahead(datagram.frames, self.position.frames) <= 0 && self.passing_bytes == 0
    }

    /// The datagrams and events before the next thing that is here, if a missing datagram is in its way.
    fn end_of_hole(&self) -> Option<(u32, u32)> {
        let next = self
            .early
            .iter()
            .flatten()
            .next()
            .map(|held| held.position)
            .filter(|&next| self.stream_has_reached(next));
        let ends = next.map(|next| (next.datagrams, next.events)).into_iter().chain(self.awaited);
        ends.min_by_key(|&(datagrams, _)| ahead(datagrams, self.position.datagrams))
    }

    /// Hands on the next datagram.
    fn deliver(&mut self, payload: &[u8], events: u32, each: &mut impl FnMut(&[u8])) {
        each(payload);
        self.early.pop_front();
        if self.asked == self.position.datagrams {
            self.asked = self.asked.wrapping_add(1);
        }
        self.position.datagrams = self.position.datagrams.wrapping_add(1);
        self.position.events = self.position.events.wrapping_add(events);
    }

    /// The next datagram, if it is held and waits for nothing more.
    fn take_deliverable(&mut self) -> Option<Held> {
        let position = self.early.front()?.as_ref()?.position;
        if self.stream_has_reached(position) { self.early[0].take() } else { None }
    }

    /// Hands on whatever is next, for as long as it is here.
    fn advance(&mut self, each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        let stream = std::mem::take(&mut self.stream);
        let mut rest = &stream[..];
        loop {
            while let Some(held) = self.take_deliverable() {
                self.deliver(&held.payload, held.events, each);
            }
            self.awaited.take_if(|(datagrams, _)| ahead(*datagrams, self.position.datagrams) <= 0);
            if self.awaited.is_some() || !self.take_stream(&mut rest, each)? {
                break;
            }
        }
        let taken = stream.len() - rest.len();
        self.stream = stream;
        self.stream.drain(..taken);
        Ok(())
    }

    /// Takes a signal, or what is here of a frame. Returns false if there was too little.
    fn take_stream(&mut self, bytes: &mut &[u8], each: &mut impl FnMut(&[u8])) -> Result<bool, Malformed> {
        if self.passing_bytes == 0 {
            match Header::peek(bytes) {
                None => return Ok(false),
                Some(header) if header.kind() != Kind::LANE => self.passing_bytes = header.frame_bytes(),
                Some(header) if header.body_bytes() > MAX_SIGNAL_BYTES => return Err(Malformed),
                Some(_) => {
                    return Frame::split_off(bytes)
                        .map_or(Ok(false), |frame| self.signal(frame).map(|()| true));
                }
            }
        }
        let (passed, rest) = bytes.split_at(self.passing_bytes.min(bytes.len()));
        each(passed);
        (*bytes, self.passing_bytes) = (rest, self.passing_bytes - passed.len());
        self.position.frames = self.position.frames.wrapping_add((self.passing_bytes == 0).into());
        Ok(self.passing_bytes == 0)
    }

    fn signal(&mut self, frame: Frame<'_>) -> Result<(), Malformed> {
        self.confirmed = true;
        match frame.decode().map_err(|_| Malformed)? {
            Signal::Mark { datagrams, events } => self.awaited = Some((datagrams, events)),
            Signal::Ack { datagrams, lost } => {
                self.peer_acknowledged = datagrams;
                self.peer_lost = self.peer_lost.saturating_add(lost.into());
            }
            Signal::Wake => {}
            Signal::Missing { .. } => return Err(Malformed),
        }
        Ok(())
    }
}
