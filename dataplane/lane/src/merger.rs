//! The receiving half of a lane.

use std::collections::VecDeque;

use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::lane::Signal;
use tamis_wire::message::{GapReason, Loss};

use crate::datagram::{Datagram, Position, ahead};
use crate::{Terms, put_signal};

/// Once this much of the connection waits behind a missing datagram, that is given up.
const HELD_STREAM_BYTES: usize = 8 << 20;
const MAX_SIGNAL_BYTES: usize = 256;

/// The other side's connection carried something that is no signal.
#[derive(Debug, thiserror::Error)]
#[error("a lane's signal is malformed")]
pub struct Malformed;

/// Joins a lane's datagrams and its connection's bytes into the stream that was split, which it
/// hands to `each`. A datagram that is late, repeated or malformed is dropped.
pub struct Merger {
    window: Option<u32>,
    /// After everything that has been handed on.
    position: Position,
    acknowledged: u32,
    lost: u32,
    /// Datagrams that came early, from the next one on.
    early: VecDeque<Option<(Position, Vec<u8>)>>,
    /// The connection's bytes that have not been dealt with.
    stream: Vec<u8>,
    /// The datagrams and events that those wait for.
    awaited: Option<(u32, u32)>,
    /// What is left of the connection's frame that is being handed on.
    passing_bytes: usize,
    /// Whether a signal has come, which shows that the other side has the lane too.
    pub confirmed: bool,
    /// The last acknowledgement, for the splitter.
    pub peer_acknowledged: u32,
    /// The events that the other side has reported lost, for the caller to take.
    pub peer_lost: u64,
}

impl Merger {
    /// The merger at the start of a lane.
    pub fn new(terms: Terms) -> Self {
        Self {
            window: terms.window,
            position: Position::default(),
            acknowledged: 0,
            lost: 0,
            early: VecDeque::new(),
            stream: vec![],
            awaited: None,
            passing_bytes: 0,
            confirmed: false,
            peer_acknowledged: 0,
            peer_lost: 0,
        }
    }

    /// Takes a datagram whose key has been checked.
    pub fn datagram(
        &mut self,
        datagram: Datagram<'_>,
        each: &mut impl FnMut(&[u8]),
    ) -> Result<(), Malformed> {
        let Datagram { position, payload, .. } = datagram;
        let in_window = self
            .window
            .is_none_or(|window| ahead(position.datagrams, self.acknowledged) < window.cast_signed());
        let Ok(place) = usize::try_from(ahead(position.datagrams, self.position.datagrams)) else {
            return Ok(());
        };
        if payload.is_empty() || !in_window || (self.window.is_none() && place > 0) {
            return Ok(());
        }
        if place == 0 && self.is_due(position) {
            self.deliver(payload, each);
        } else {
            self.early.resize(self.early.len().max(place + 1), None);
            self.early[place] = Some((position, payload.to_vec()));
        }
        if self.early.is_empty() && self.awaited.is_none() { Ok(()) } else { self.advance(each) }
    }

    /// Takes the next bytes of the connection.
    pub fn stream(&mut self, bytes: &[u8], each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        self.stream.extend_from_slice(bytes);
        self.advance(each)?;
        if self.stream.len() > HELD_STREAM_BYTES { self.give_up(each) } else { Ok(()) }
    }

    /// Whether the next datagram is here, and waits for the connection.
    pub fn needs_stream(&self) -> bool {
        matches!(self.early.front(), Some(Some(_)))
    }

    /// Whether a datagram is missing. If that lasts for [`GRACE`](crate::GRACE), [`give_up`](Self::give_up).
    pub fn is_stalled(&self) -> bool {
        self.end_of_hole().is_some()
    }

    /// A number that changes whenever a datagram is handed on.
    pub fn progress(&self) -> u32 {
        self.position.datagrams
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
        let unacknowledged = self.position.datagrams.wrapping_sub(self.acknowledged);
        if self.lost > 0 || self.window.is_some_and(|window| unacknowledged >= window.div_ceil(4)) {
            self.acknowledged = self.position.datagrams;
            put_signal(
                Signal::Ack { datagrams: self.acknowledged, lost: std::mem::take(&mut self.lost) },
                stream,
            );
        }
    }

    /// Whether all of the connection that precedes a datagram has been handed on.
    fn is_due(&self, datagram: Position) -> bool {
        ahead(datagram.frames, self.position.frames) <= 0 && self.passing_bytes == 0
    }

    /// The datagrams and events before the next thing that is here, if a missing datagram is in its way.
    fn end_of_hole(&self) -> Option<(u32, u32)> {
        let next = self
            .early
            .iter()
            .flatten()
            .next()
            .map(|&(position, _)| position)
            .filter(|&next| self.is_due(next));
        let ends = next.map(|next| (next.datagrams, next.events)).into_iter().chain(self.awaited);
        ends.min_by_key(|&(datagrams, _)| ahead(datagrams, self.position.datagrams))
    }

    fn deliver(&mut self, payload: &[u8], each: &mut impl FnMut(&[u8])) {
        let mut rest = payload;
        let frames = std::iter::from_fn(|| Frame::split_off(&mut rest));
        let (events, bytes) = frames
            .take_while(|frame| frame.header.kind() == Kind::EVENT)
            .fold((0, 0), |(events, bytes), frame| (events + 1, bytes + frame.header.frame_bytes()));
        if bytes == payload.len() {
            each(payload);
            self.early.pop_front();
            self.position.datagrams = self.position.datagrams.wrapping_add(1);
            self.position.events = self.position.events.wrapping_add(events);
        }
    }

    /// Hands on whatever is next, for as long as it is here.
    fn advance(&mut self, each: &mut impl FnMut(&[u8])) -> Result<(), Malformed> {
        let stream = std::mem::take(&mut self.stream);
        let mut rest = &stream[..];
        loop {
            while let Some(Some((position, _))) = self.early.front()
                && self.is_due(*position)
                && let Some((_, payload)) = self.early[0].take()
            {
                self.deliver(&payload, each);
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
                self.peer_lost += u64::from(lost);
            }
            Signal::Wake => {}
        }
        Ok(())
    }
}
