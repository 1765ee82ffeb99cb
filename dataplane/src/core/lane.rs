//! The router's end of a lane: an interface's events over UDP or shared memory.

use std::time::Instant;

use tamis_index::InterfaceId;
use tamis_lane::shm::Rings;
use tamis_lane::{Batch, Datagram, GRACE, Malformed, Merger, Splitter, Terms, put_signal};
use tamis_wire::message::lane::{LaneKey, Signal};

use super::carriers::Destination;
use super::connection::Turn;

/// How much of a ring one turn takes, so that a busy client leaves time for the others.
const RING_TURN_BYTES: usize = 256 << 10;

pub enum Carrier {
    Datagrams(Destination),
    Memory(Rings),
}

pub struct Lane {
    id: InterfaceId,
    pub key: LaneKey,
    pub carrier: Carrier,
    splitter: Splitter,
    merger: Merger,
    /// What the splitter has for the connection, and whether the caller has had it.
    stream: (Vec<u8>, bool),
    last_sent: Instant,
    /// On a link that this router has dialled, the key that it shows until the peer answers.
    shown_key: Option<LaneKey>,
    /// The merger's progress when it was found stalled, and when that was.
    stalled: Option<(u32, Instant)>,
    /// Whether the connection has ended, so that nothing can be sent again.
    has_ended: bool,
    /// Whether the core has it on its list of lanes to look at.
    pub listed: bool,
}

impl Lane {
    /// Its first signal tells the client that the lane is open.
    pub fn new(terms: Terms, carrier: Carrier, now: Instant) -> Self {
        let mut stream = vec![];
        put_signal(Signal::Wake, &mut stream);
        Self {
            id: InterfaceId(terms.key.interface),
            key: terms.key,
            carrier,
            splitter: Splitter::new(terms),
            merger: Merger::new(terms),
            stream: (stream, false),
            last_sent: now,
            shown_key: None,
            stalled: None,
            has_ended: false,
            listed: false,
        }
    }

    /// The end of a link's lane that shows the key, as a client's does.
    pub fn dialling(terms: Terms, to: Destination, turn: &mut Turn<'_>) -> Self {
        let mut lane = Self { shown_key: terms.peer, ..Self::new(terms, Carrier::Datagrams(to), turn.now) };
        lane.show_key(turn);
        lane
    }

    pub fn stream(&mut self, bytes: &[u8], turn: &mut Turn<'_>) {
        self.merge(turn, |merger, mut each| merger.stream(bytes, &mut each));
    }

    pub fn datagram(&mut self, datagram: Datagram<'_>, turn: &mut Turn<'_>) {
        if let Some(arrival) = self.merge(turn, |merger, mut each| merger.datagram(datagram, &mut each)) {
            turn.forwarder.counters().datagrams.count(arrival);
        }
    }

    /// Takes what waits in the ring, unless the publisher is held back. Returns whether there was anything.
    pub fn poll_ring(&mut self, turn: &mut Turn<'_>) -> bool {
        turn.forwarder.wants_bytes(self.id) && self.read_ring(turn)
    }

    /// Returns whether the core may sleep without looking at the ring again until it attends to it.
    pub fn park(&self, turn: &Turn<'_>) -> bool {
        let Carrier::Memory(rings) = &self.carrier else { return true };
        !turn.forwarder.wants_bytes(self.id) || self.merger.needs_stream() || rings.consumer.park()
    }

    /// Acts on the deadlines of datagrams. Returns whether any is still running.
    pub fn tick(&mut self, socket_is_drained: bool, turn: &mut Turn<'_>) -> bool {
        if self.is_dialling() {
            if turn.now - self.last_sent >= GRACE {
                self.show_key(turn);
            }
            return true;
        }
        let progress = self.merger.is_stalled().then(|| self.merger.progress());
        self.stalled =
            progress.map(|now| self.stalled.filter(|(then, _)| *then == now).unwrap_or((now, turn.now)));
        // What seems missing may be in the socket, behind other publishers' datagrams.
        let patience = if socket_is_drained { GRACE } else { 10 * GRACE };
        // The connection of a publisher that is held back is not read, so its answer could not come.
        let may_mend = self.has_ended || turn.forwarder.wants_bytes(self.id);
        if let Some((_, since)) =
            self.stalled.as_mut().filter(|(_, since)| may_mend && turn.now - *since >= patience)
        {
            *since = turn.now;
            let (mut stream, has_ended) = (std::mem::take(fresh(&mut self.stream)), self.has_ended);
            self.merge(turn, |merger, mut each| {
                if has_ended { merger.give_up(&mut each) } else { merger.mend(&mut stream, &mut each) }
            });
            self.stream.0 = stream;
        }
        let is_quiet = self.splitter.is_unmarked() && turn.now - self.last_sent >= GRACE;
        if is_quiet {
            self.splitter.mark(fresh(&mut self.stream));
        }
        if is_quiet || self.splitter.is_blocked() {
            turn.forwarder.call_attention(self.id);
        }
        self.stalled.is_some() || self.splitter.is_unmarked()
    }

    /// The connection has ended. Returns whether all that the client sent before has been dealt with.
    pub fn finish(&mut self, turn: &mut Turn<'_>) -> bool {
        if matches!(self.carrier, Carrier::Memory(_)) {
            // A ring holds only so much; the bound is for a client that goes on writing.
            (0..8).all(|_| self.read_ring(turn));
            return true;
        }
        self.has_ended = true;
        !self.merger.is_stalled()
    }

    pub fn is_flushed(&self) -> bool {
        self.splitter.is_flushed()
    }

    /// Returns how much of `bytes` was taken, and what goes onto the connection. No bytes at all
    /// send the last datagrams, and the signals if the connection has room for those.
    pub fn write(&mut self, bytes: &[u8], has_room: bool, turn: &mut Turn<'_>) -> (usize, &[u8]) {
        if self.is_dialling() {
            return (0, &[]);
        }
        let Self { carrier, splitter, merger, last_sent, .. } = self;
        let stream = fresh(&mut self.stream);
        let mut send = |batch: Batch<'_>| {
            *last_sent = turn.now;
            match carrier {
                Carrier::Datagrams(to) => turn.carriers.send(batch, to),
                Carrier::Memory(rings) => rings.send(batch),
            }
        };
        splitter.answer(merger, stream);
        let taken = splitter.write(bytes, stream, &mut send);
        if bytes.is_empty() {
            splitter.flush(stream, &mut send);
            // Withholding the window is how a publisher is held back.
            if has_room && turn.forwarder.wants_bytes(self.id) {
                merger.acknowledge(stream);
            }
            if has_room && matches!(carrier, Carrier::Memory(rings) if rings.wakes_peer()) {
                put_signal(Signal::Wake, stream);
            }
        }
        self.stream.1 = true;
        (taken, &self.stream.0)
    }

    /// Whether the peer has yet to open its end. Until then it would take a lane's signal for an error.
    fn is_dialling(&self) -> bool {
        self.shown_key.is_some() && !self.merger.is_confirmed()
    }

    fn show_key(&mut self, turn: &mut Turn<'_>) {
        if let (Some(key), Carrier::Datagrams(to)) = (self.shown_key, &self.carrier) {
            self.last_sent = turn.now;
            turn.carriers.send(Batch { bytes: &Datagram::proof(key), stride: tamis_lane::HEADER_BYTES }, to);
        }
    }

    fn read_ring(&mut self, turn: &mut Turn<'_>) -> bool {
        let mut buffer = std::mem::take(&mut turn.carriers.ring_buffer);
        let mut bytes = 0;
        while let Carrier::Memory(rings) = &mut self.carrier
            && bytes < RING_TURN_BYTES
            && !self.merger.needs_stream()
        {
            match rings
                .consumer
                .pop(&mut buffer)
                .map(|record| record.map(|mut record| Datagram::split_off(&mut record)))
            {
                Ok(None) => break,
                Ok(Some(Some(datagram))) => {
                    bytes += tamis_lane::HEADER_BYTES + datagram.payload.len();
                    self.datagram(datagram, turn);
                }
                Ok(Some(None)) | Err(_) => {
                    turn.forwarder.handle_end(
                        turn.routes,
                        self.id,
                        Some(tamis_lane::shm::Corrupt.to_string()),
                    );
                    // Nothing that it holds counts from now on.
                    rings.consumer.abandon();
                    break;
                }
            }
        }
        turn.carriers.ring_buffer = buffer;
        bytes > 0
    }

    /// Runs a step of the merger into the forwarder. Gives nothing if that ended the session.
    fn merge<T>(
        &mut self,
        turn: &mut Turn<'_>,
        step: impl FnOnce(&mut Merger, &mut dyn FnMut(&[u8])) -> Result<T, Malformed>,
    ) -> Option<T> {
        let Turn { routes, forwarder, .. } = turn;
        let outcome = step(&mut self.merger, &mut |bytes| forwarder.handle_bytes(routes, self.id, bytes));
        if let Err(error) = &outcome {
            forwarder.handle_end(routes, self.id, Some(error.to_string()));
        }
        let lost = self.merger.take_peer_lost();
        if lost > 0 {
            forwarder.handle_lost(self.id, lost);
        }
        forwarder.call_attention(self.id);
        outcome.ok()
    }
}

/// The buffer, less what the caller has had.
fn fresh((stream, taken): &mut (Vec<u8>, bool)) -> &mut Vec<u8> {
    if std::mem::take(taken) {
        stream.clear();
    }
    stream
}
