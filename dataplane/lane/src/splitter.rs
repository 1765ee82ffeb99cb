//! The sending half of a lane.

use tamis_wire::frame::{Frame, HEADER_BYTES as FRAME_HEADER_BYTES, Header};
use tamis_wire::message::lane::Signal;

use crate::datagram::{self, Batch, HEADER_BYTES, Position};
use crate::unacknowledged::Unacknowledged;
use crate::{Merger, Terms, put_signal};

/// Datagrams are sent once about this much has gathered: what one offloaded send takes.
const BATCH_BYTES: usize = 60 << 10;

/// Cuts a stream of frames in two. An event that fits a datagram goes into one; any other frame,
/// a larger event included, goes onto the connection behind a mark that gives its place.
///
/// `send` is offered a [`Batch`], and says how many of its datagrams it took.
pub struct Splitter {
    terms: Terms,
    /// After everything that has been taken.
    position: Position,
    acknowledged: u32,
    marked: u32,
    batch: Vec<u8>,
    /// The size of the batch's datagrams.
    stride: usize,
    kept: Option<Unacknowledged>,
    /// The last datagram of the batch, which can take more: where it starts, and its position.
    open: Option<(usize, Position)>,
    /// A frame that came in pieces.
    partial: Vec<u8>,
}

impl Splitter {
    /// The splitter at the start of a lane.
    pub fn new(terms: Terms) -> Self {
        Self::starting_at(terms, Position::default())
    }

    /// The splitter of a lane that has carried so much. Tests start near the wrap with it.
    pub fn starting_at(terms: Terms, position: Position) -> Self {
        Self {
            terms,
            position,
            acknowledged: position.datagrams,
            marked: position.datagrams,
            batch: vec![],
            stride: terms.datagram_bytes.into(),
            kept: terms.resends.then(|| Unacknowledged::new(position.datagrams, terms.datagram_bytes)),
            open: None,
            partial: vec![],
        }
    }

    /// Takes as much of `bytes` as the window and the carrier allow, and returns how much that was.
    /// [`flush`](Self::flush) sends the last datagrams.
    pub fn write(
        &mut self,
        bytes: &[u8],
        stream: &mut Vec<u8>,
        send: &mut impl FnMut(Batch<'_>) -> usize,
    ) -> usize {
        let mut rest = bytes;
        loop {
            if self.partial.is_empty() {
                while self.place(&mut rest, stream, send) {}
                if rest.is_empty() || Frame::split_off(&mut &*rest).is_some() {
                    break;
                }
            }
            self.gather(&mut rest);
            let mut partial = std::mem::take(&mut self.partial);
            if self.place(&mut &partial[..], stream, send) {
                partial.clear();
            }
            self.partial = partial;
            if !self.partial.is_empty() {
                break;
            }
        }
        bytes.len() - rest.len()
    }

    /// Sends all that it can of what was written.
    pub fn flush(&mut self, stream: &mut Vec<u8>, send: &mut impl FnMut(Batch<'_>) -> usize) {
        self.write(&[], stream, send);
        self.send_batch(send);
    }

    /// Whether everything that was written has been passed on.
    pub fn is_flushed(&self) -> bool {
        self.batch.is_empty() && self.partial.is_empty()
    }

    /// Whether datagrams wait for the carrier.
    pub fn is_blocked(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Whether the last datagrams could be lost without the other side knowing.
    pub fn is_unmarked(&self) -> bool {
        self.marked != self.position.datagrams
    }

    /// Tells the other side how many datagrams there have been, if they have all been sent.
    pub fn mark(&mut self, stream: &mut Vec<u8>) {
        if self.is_unmarked() && self.batch.is_empty() {
            self.marked = self.position.datagrams;
            put_signal(Signal::Mark { datagrams: self.marked, events: self.position.events }, stream);
        }
    }

    /// Acts on what the other side has told this side's merger: sends again what it lacks, and opens the window.
    pub fn answer(&mut self, merger: &mut Merger, stream: &mut Vec<u8>) {
        while let Some((kept, (from, until))) = self.kept.as_mut().zip(merger.poll_peer_missing()) {
            kept.resend(from, until, stream);
        }
        self.acknowledge(merger.peer_acknowledged());
    }

    /// Opens the window past this many datagrams. A count that goes back, or past what was sent, is ignored.
    pub fn acknowledge(&mut self, datagrams: u32) {
        if datagrams.wrapping_sub(self.acknowledged) <= self.unacknowledged() {
            self.acknowledged = datagrams;
            self.kept.iter_mut().for_each(|kept| kept.handle_arrived(datagrams));
        }
    }

    fn unacknowledged(&self) -> u32 {
        self.position.datagrams.wrapping_sub(self.acknowledged)
    }

    /// Moves bytes into `partial` until it holds a whole frame.
    fn gather(&mut self, bytes: &mut &[u8]) {
        for _ in 0..2 {
            let wanted = Header::peek(&self.partial).map_or(FRAME_HEADER_BYTES, Header::frame_bytes);
            let (taken, rest) = bytes.split_at((wanted - self.partial.len()).min(bytes.len()));
            self.partial.extend_from_slice(taken);
            *bytes = rest;
        }
    }

    /// Takes one or more whole frames off `bytes`. Returns false if there is none, or no room for it.
    fn place(
        &mut self,
        bytes: &mut &[u8],
        stream: &mut Vec<u8>,
        send: &mut impl FnMut(Batch<'_>) -> usize,
    ) -> bool {
        let Some(Frame { header, .. }) = Frame::split_off(&mut &**bytes) else { return false };
        if let Some(kept) = self.kept.as_ref().filter(|_| self.batch.is_empty()) {
            self.stride = kept.fitting_bytes().into();
        }
        let stride = self.stride;
        if !self.terms.carries(header.kind()) || HEADER_BYTES + header.frame_bytes() > stride {
            if !self.send_batch(send) {
                return false;
            }
            self.mark(stream);
            stream.extend_from_slice(bytes.split_off(..header.frame_bytes()).unwrap_or_default());
            self.position.frames = self.position.frames.wrapping_add(1);
            return true;
        }
        let has_room =
            |&(start, _): &(usize, Position)| self.batch.len() + header.frame_bytes() <= start + stride;
        let Some((start, _)) = self.open.filter(has_room).or_else(|| self.open_datagram(send)) else {
            return false;
        };
        let (room, mut rest) = (start + stride - self.batch.len(), *bytes);
        let mut run_bytes = 0;
        while let Some(Frame { header, .. }) = Frame::split_off(&mut rest)
            && self.terms.carries(header.kind())
            && run_bytes + header.frame_bytes() <= room
        {
            run_bytes += header.frame_bytes();
            self.position.events = self.position.events.wrapping_add(1);
        }
        self.batch.extend_from_slice(bytes.split_off(..run_bytes).unwrap_or_default());
        true
    }

    fn open_datagram(&mut self, send: &mut impl FnMut(Batch<'_>) -> usize) -> Option<(usize, Position)> {
        let stride = self.stride;
        if self.terms.window.is_some_and(|window| self.unacknowledged() >= window)
            || (self.batch.len() + stride > BATCH_BYTES && !self.send_batch(send))
        {
            return None;
        }
        let start = self.batch.len().next_multiple_of(stride);
        self.write_header(start - self.batch.len());
        self.batch.resize(start + HEADER_BYTES, 0);
        self.open = Some((start, self.position));
        self.position.datagrams = self.position.datagrams.wrapping_add(1);
        debug_assert!(self.terms.window.is_none_or(|window| self.unacknowledged() <= window));
        self.open
    }

    fn write_header(&mut self, padding_bytes: usize) {
        if let Some((start, position)) = self.open {
            let header = datagram::header(
                self.terms.sending_key(),
                position,
                self.batch.len() - start - HEADER_BYTES,
                padding_bytes,
            );
            self.batch[start..start + HEADER_BYTES].copy_from_slice(&header);
        }
    }

    /// Returns whether the carrier has taken every datagram.
    fn send_batch(&mut self, send: &mut impl FnMut(Batch<'_>) -> usize) -> bool {
        if !self.batch.is_empty() {
            self.write_header(0);
            let stride = self.stride;
            let sent_bytes = send(Batch { bytes: &self.batch, stride }) * stride;
            let sent = Batch { bytes: &self.batch[..sent_bytes.min(self.batch.len())], stride };
            self.kept.iter_mut().for_each(|kept| kept.handle_sent(sent));
            self.batch.drain(..sent.bytes.len());
            self.open =
                self.open.and_then(|(start, position)| Some((start.checked_sub(sent_bytes)?, position)));
        }
        self.batch.is_empty()
    }
}
