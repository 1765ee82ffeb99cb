//! One socket, and what may stand between it and the forwarder: TLS, and a lane.
//!
//! With neither, the forwarder's parcels go to the kernel as they are. With either, the bytes for
//! the socket are staged here first.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{SockAddr, SockRef};
use tamis_index::InterfaceId;
use tamis_lane::Terms;
use tamis_wire::message::OnSlow;

use super::carriers::Carriers;
use super::lane::Lane;
use super::liveness::Liveness;
use crate::counters::Traffic;
use crate::io::{Io, Key};
use crate::memory::{Charge, Term};
use crate::tls::Tls;
use crate::{Forwarder, Parcel, Routes};

/// How much is staged ahead of the socket.
const STAGED_BYTES: usize = 256 << 10;
/// So much may be, however short memory is.
const LEAST_STAGED_BYTES: usize = 4 << 10;
/// What TLS keeps for a connection: its keys, and a record that has come in part.
const TLS_BYTES: usize = 24 << 10;

/// What the kernel may hold unsent. It is less than a socket's buffer grows to, which keeps room for a goodbye.
const UNSENT_BYTES: u32 = 1 << 20;
/// The same for a subscriber whose lag the router must notice early,
const BLOCKING_UNSENT_BYTES: u32 = 128 << 10;
/// and for one that would rather have newer events.
const CONFLATING_UNSENT_BYTES: u32 = 16 << 10;

/// A core's parts, as one connection uses them in one turn.
pub struct Turn<'a> {
    pub now: Instant,
    pub routes: &'a Routes,
    pub forwarder: &'a mut Forwarder,
    pub carriers: &'a mut Carriers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    Nothing,
    Parcel,
    Staged,
    Failed,
}

pub struct Connection {
    id: InterfaceId,
    pub key: Key,
    tls: Option<Box<Tls>>,
    /// A lane that the client has yet to take up.
    pub offered: Option<Terms>,
    pub lane: Option<Box<Lane>>,
    staged: Vec<u8>,
    /// The staged bytes that the socket has not taken yet, and a buffer to stage the next in.
    unsent: (Parcel, Vec<u8>),
    sending: Sending,
    /// How many staged bytes are being sent.
    sending_bytes: usize,
    /// For those two, and for TLS.
    charge: Charge,
    liveness: Liveness,
    traffic: Arc<Traffic>,
    /// Its queue is being cut short, and the socket is to take the rest once no parcel is out.
    is_truncating: bool,
    /// The control plane has said its last words.
    pub closing: bool,
    /// The other side has, for this cause.
    ended: Option<Option<String>>,
}

impl Connection {
    pub fn new(
        id: InterfaceId,
        key: Key,
        tls: Option<Box<rustls::Connection>>,
        traffic: Arc<Traffic>,
    ) -> Self {
        Self {
            id,
            key,
            tls: tls.map(|connection| Box::new(Tls::new(*connection))),
            offered: None,
            lane: None,
            staged: vec![],
            unsent: Default::default(),
            sending: Sending::Nothing,
            sending_bytes: 0,
            charge: Charge::new(traffic.account.clone()),
            liveness: Liveness::default(),
            traffic,
            is_truncating: false,
            closing: false,
            ended: None,
        }
    }

    /// The IP addresses of this end and of the other.
    pub fn addresses(&self, io: &impl Io) -> Option<[IpAddr; 2]> {
        let socket = io.socket(self.key);
        let ip = |address: io::Result<SockAddr>| Some(address.ok()?.as_socket()?.ip().to_canonical());
        Some([ip(SockRef::from(&socket).local_addr())?, ip(SockRef::from(&socket).peer_addr())?])
    }

    /// Keeps as little in the kernel as the policy calls for. It fails, harmlessly, inside the process.
    pub fn limit_unsent(&self, io: &impl Io, policy: &OnSlow) {
        let bytes = match policy {
            OnSlow::Block => BLOCKING_UNSENT_BYTES,
            OnSlow::Conflate(_) => CONFLATING_UNSENT_BYTES,
            _ => UNSENT_BYTES,
        };
        SockRef::from(&io.socket(self.key)).set_tcp_notsent_lowat(bytes).ok();
    }

    /// Its views are conflated, as the events of a subscriber with that policy are.
    pub fn keep_fresh(&self, io: &impl Io) {
        self.limit_unsent(io, &OnSlow::Conflate(String::new()));
    }

    /// Takes back the parcel that is out, which would otherwise fill the room that was kept for the goodbye.
    pub fn truncate(&mut self, io: &mut impl Io) {
        self.is_truncating = true;
        if self.sending == Sending::Parcel {
            io.recall(self.key);
        }
    }

    /// Ends the interface if its host has gone.
    pub fn check_host(&mut self, io: &impl Io, timeout: Duration, turn: &mut Turn<'_>) {
        if let Err(refusal) = self.liveness.check(io.socket(self.key), timeout, &self.traffic) {
            turn.forwarder.handle_vanished(turn.routes, self.id, refusal);
        }
    }

    pub fn received(&mut self, bytes: &[u8], turn: &mut Turn<'_>) {
        let (id, lane) = (self.id, &mut self.lane);
        let mut plain = |bytes: &[u8]| match lane {
            None => turn.forwarder.handle_bytes(turn.routes, id, bytes),
            Some(lane) => lane.stream(bytes, turn),
        };
        match &mut self.tls {
            None => plain(bytes),
            Some(tls) => {
                if let Err(error) = tls.open(bytes, plain) {
                    turn.forwarder.handle_end(turn.routes, id, Some(format!("TLS: {error}")));
                }
            }
        }
    }

    /// The forwarder hears of it in [`attend`](Self::attend), after what a lane still holds.
    pub fn ended(&mut self, error: Option<io::Error>, turn: &mut Turn<'_>) {
        self.ended = Some(error.map(|error| error.to_string()));
        turn.forwarder.call_attention(self.id);
    }

    pub fn sent(&mut self, mut parcel: Parcel, bytes: Option<usize>, turn: &mut Turn<'_>) {
        let next = if bytes.is_some() { Sending::Nothing } else { Sending::Failed };
        if std::mem::replace(&mut self.sending, next) == Sending::Parcel {
            turn.forwarder.handle_sent(turn.routes, self.id, parcel, bytes);
        } else {
            parcel.advance(bytes.unwrap_or(0), |buffer| self.unsent.1 = buffer);
            self.unsent.0 = parcel;
        }
        turn.forwarder.call_attention(self.id);
    }

    /// Sends what there is to send. Returns whether the connection is over.
    pub fn attend(&mut self, io: &mut impl Io, turn: &mut Turn<'_>) -> bool {
        let over = self.ended.is_some() && self.lane.as_mut().is_none_or(|lane| lane.finish(turn));
        if over {
            turn.forwarder.handle_end(turn.routes, self.id, self.ended.replace(None).flatten());
        }
        if self.is_truncating && self.sending != Sending::Parcel {
            self.is_truncating = false;
            self.make_room_for_goodbye(io);
        }
        self.liveness.handle_activity();
        io.set_receiving(self.key, turn.forwarder.wants_bytes(self.id));
        if self.tls.is_some() || self.lane.is_some() {
            self.send_staged(io, turn);
        } else if let Some(parcel) = turn.forwarder.poll_parcel(self.id) {
            self.sending = Sending::Parcel;
            io.send(self.key, parcel);
        }
        let flushed = match self.sending {
            Sending::Nothing => self.lane.as_ref().is_none_or(|lane| lane.is_flushed()),
            sending => sending == Sending::Failed,
        };
        if !(self.closing && flushed && turn.forwarder.is_drained(self.id)) {
            return false;
        }
        rustix::net::shutdown(io.socket(self.key), rustix::net::Shutdown::Write).ok();
        over
    }

    /// Lifts the limit on unsent bytes, and widens a buffer that has stayed small. The kernel may refuse both.
    fn make_room_for_goodbye(&self, io: &impl Io) {
        let socket = io.socket(self.key);
        let socket = SockRef::from(&socket);
        socket.set_tcp_notsent_lowat(0).ok();
        if let Ok(bytes) = socket.send_buffer_size()
            && bytes < UNSENT_BYTES as usize / 4
        {
            socket.set_send_buffer_size(UNSENT_BYTES as usize).ok();
        }
    }

    fn send_staged(&mut self, io: &mut impl Io, turn: &mut Turn<'_>) {
        // Two buffers take turns, and each may be twice as large as what it holds.
        let affordable = self.charge.ceiling(Term::Brief).saturating_sub(TLS_BYTES) / 4;
        let most = affordable.clamp(LEAST_STAGED_BYTES, STAGED_BYTES);
        if let Some(parcel) = turn.forwarder.poll_parcel(self.id) {
            let mut taken = 0;
            for slice in parcel.slices() {
                let bytes = if self.staged.len() < most { self.write(slice, turn) } else { 0 };
                taken += bytes;
                if bytes < slice.len() {
                    break;
                }
            }
            // A lane's window never opens again once the other side has gone.
            let failed = self.sending == Sending::Failed
                || (self.lane.is_some() && self.ended.is_some() && taken == 0);
            turn.forwarder.handle_sent(turn.routes, self.id, parcel, Some(taken).filter(|_| !failed));
        }
        self.write(&[], turn);
        let capacity = self.staged.capacity();
        if self.sending == Sending::Failed {
            self.staged.clear();
        }
        if self.sending == Sending::Nothing && self.unsent.0.is_empty() && !self.staged.is_empty() {
            let mut spare = std::mem::take(&mut self.unsent.1);
            spare.clear();
            self.unsent.0.push(std::mem::replace(&mut self.staged, spare));
        }
        if self.sending == Sending::Nothing && !self.unsent.0.is_empty() {
            (self.sending, self.sending_bytes) =
                (Sending::Staged, self.unsent.0.slices().map(<[u8]>::len).sum());
            io.send(self.key, std::mem::take(&mut self.unsent.0));
        }
        let sending_bytes = if self.sending == Sending::Staged { self.sending_bytes } else { 0 };
        self.traffic.staged_bytes.set((self.staged.len() + sending_bytes) as u64);
        let tls_bytes = if self.tls.is_some() { TLS_BYTES } else { 0 };
        self.charge.resize(self.charge.bytes().max(tls_bytes + 2 * capacity));
    }

    /// Returns how much was taken. No bytes at all flush the lane.
    fn write(&mut self, bytes: &[u8], turn: &mut Turn<'_>) -> usize {
        let (taken, stream) = match &mut self.lane {
            None => (bytes.len(), bytes),
            Some(lane) => lane.write(bytes, self.staged.len() < STAGED_BYTES, turn),
        };
        match &mut self.tls {
            None => self.staged.extend_from_slice(stream),
            Some(tls) => {
                if tls.seal(stream, &mut self.staged).is_err() && self.sending == Sending::Nothing {
                    self.sending = Sending::Failed;
                }
            }
        }
        taken
    }
}
