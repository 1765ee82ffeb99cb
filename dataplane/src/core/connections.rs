//! A core's connections, and the upkeep of their lanes.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use tamis_index::InterfaceId;
use tamis_lane::shm::Rings;
use tamis_lane::{Datagram, Terms};
use tamis_wire::message::lane::LaneKey;

use tamis_xdp::Path;

use super::carriers::Destination;
use super::connection::{Connection, Turn};
use super::lane::{Carrier, Lane};
use crate::Placement;
use crate::io::Io;

/// How often the deadlines of datagrams are looked at, while there are any.
const TICK: Duration = Duration::from_millis(2);
/// About how long it takes to look at every connection's host, so many at a time.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const CHECKS_PER_TURN: usize = 512;
const CHECK_PAUSES: RangeInclusive<Duration> = Duration::from_millis(25)..=Duration::from_millis(250);

pub struct Connections {
    placement: Placement,
    /// By slot.
    slots: Vec<Option<Connection>>,
    /// The lanes whose rings are read every turn.
    awake: Vec<InterfaceId>,
    /// The lanes with a deadline running.
    timed: Vec<InterfaceId>,
    next_tick: Option<Instant>,
    /// Those who have shown a key from an address, which is checked once the sockets are free to look at.
    claims: Vec<(LaneKey, Path)>,
    /// When hosts are looked at next, and from which slot on.
    next_check: (Instant, usize),
}

impl Connections {
    pub fn new(placement: Placement, now: Instant) -> Self {
        let (slots, awake, timed, claims) = Default::default();
        Self { placement, slots, awake, timed, next_tick: None, claims, next_check: (now, 0) }
    }

    /// When [`check_hosts`](Self::check_hosts) is due.
    pub fn next_check(&self) -> Instant {
        self.next_check.0
    }

    /// Looks at the next few connections, and ends those whose host has gone.
    pub fn check_hosts(&mut self, io: &impl Io, timeout: Duration, turn: &mut Turn<'_>) {
        let (start, slots) = (self.next_check.1, self.slots.len());
        for connection in self.slots[start..].iter_mut().take(CHECKS_PER_TURN).flatten() {
            connection.check_host(io, timeout, turn);
        }
        let pause = CHECK_PERIOD / slots.div_ceil(CHECKS_PER_TURN).max(1) as u32;
        let next = Some(start + CHECKS_PER_TURN).filter(|&next| next < slots).unwrap_or(0);
        self.next_check = (turn.now + pause.clamp(*CHECK_PAUSES.start(), *CHECK_PAUSES.end()), next);
    }

    pub fn insert(&mut self, id: InterfaceId, connection: Connection) -> &mut Connection {
        let slot = self.placement.slot(id);
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.slots[slot].insert(connection)
    }

    pub fn remove(&mut self, id: InterfaceId) -> Option<Connection> {
        let connection = self.slots.get_mut(self.placement.slot(id))?.take()?;
        if connection.lane.as_ref().is_some_and(|lane| lane.listed) {
            self.awake.retain(|&other| other != id);
            self.timed.retain(|&other| other != id);
        }
        Some(connection)
    }

    #[inline]
    pub fn get(&mut self, id: InterfaceId) -> Option<&mut Connection> {
        self.slots.get_mut(self.placement.slot(id))?.as_mut()
    }

    /// Takes one or more datagrams.
    pub fn datagrams(&mut self, from: &Path, mut bytes: &[u8], turn: &mut Turn<'_>) {
        while let Some(datagram) = Datagram::split_off(&mut bytes) {
            self.datagram(from, datagram, turn);
        }
        if !bytes.is_empty() {
            turn.forwarder.counters().datagrams.malformed.add(1);
        }
    }

    /// Only a datagram with a lane's key, from its address, reaches the lane.
    fn datagram(&mut self, from: &Path, datagram: Datagram<'_>, turn: &mut Turn<'_>) {
        let denied = &turn.forwarder.counters().datagrams.denied;
        let Some(connection) = self.get(InterfaceId(datagram.key.interface)) else { return denied.add(1) };
        match connection.lane.as_deref_mut() {
            Some(lane) if lane.key == datagram.key => match &mut lane.carrier {
                Carrier::Datagrams(to) if to.path.has_remote_of(from) => {
                    // The next hop may change. A datagram that the kernel took says nothing of it.
                    if !from.is_kernel() {
                        to.path = *from;
                    }
                    lane.datagram(datagram, turn);
                }
                _ => denied.add(1),
            },
            _ if connection.offered.is_some_and(|terms| terms.key == datagram.key) => {
                self.claims.push((datagram.key, *from))
            }
            _ => denied.add(1),
        }
    }

    /// Opens the lanes that were claimed from the host at the other end of their session. So the
    /// router sends to no address that the session's own handshake has not proved.
    pub fn open_claimed(&mut self, io: &impl Io, turn: &mut Turn<'_>) {
        while let Some((key, path)) = self.claims.pop() {
            let Some(connection) = self.get(InterfaceId(key.interface)) else { continue };
            if let Some([source, peer]) = connection.addresses(io)
                && peer == path.remote().ip().to_canonical()
            {
                self.open(key, Carrier::Datagrams(Destination { path, source }), turn);
            }
        }
    }

    /// Opens this end of a link's lane, toward a port of the host at the other end of its connection.
    pub fn dial_lane(&mut self, terms: Terms, port: u16, io: &impl Io, turn: &mut Turn<'_>) {
        let id = InterfaceId(terms.key.interface);
        // A connection that has no addresses has broken, and is about to end.
        if let Some(connection) = self.get(id)
            && let Some([source, peer]) = connection.addresses(io)
        {
            let to = Destination { path: Path::kernel((peer, port).into()), source };
            connection.lane = Some(Box::new(Lane::dialling(terms, to, turn)));
            turn.forwarder.call_attention(id);
        }
    }

    pub fn open_rings(&mut self, key: LaneKey, rings: Rings, turn: &mut Turn<'_>) {
        self.open(key, Carrier::Memory(rings), turn);
    }

    fn open(&mut self, key: LaneKey, carrier: Carrier, turn: &mut Turn<'_>) {
        let id = InterfaceId(key.interface);
        let Some(connection) = self.get(id) else { return };
        let is_ring = matches!(carrier, Carrier::Memory(_));
        if let Some(terms) =
            connection.offered.take_if(|terms| terms.key == key && terms.window.is_none() == is_ring)
        {
            connection.lane = Some(Box::new(Lane::new(terms, carrier, turn.now)));
            turn.forwarder.call_attention(id);
        }
    }

    /// A lane that has just been attended to may have more in its ring, or a deadline.
    pub fn list_lane(&mut self, id: InterfaceId, now: Instant) {
        let Some(lane) = self.lane(id).filter(|lane| !lane.listed) else { return };
        lane.listed = true;
        if matches!(lane.carrier, Carrier::Memory(_)) {
            self.awake.push(id);
        } else {
            self.timed.push(id);
            self.next_tick.get_or_insert(now + TICK);
        }
    }

    /// Reads the rings and acts on deadlines. Returns whether a ring had anything.
    pub fn poll_lanes(&mut self, socket_is_drained: bool, turn: &mut Turn<'_>) -> bool {
        let mut any = false;
        for nth in 0..self.awake.len() {
            any |= self.lane(self.awake[nth]).is_some_and(|lane| lane.poll_ring(turn));
        }
        if self.next_tick.is_some_and(|due| due <= turn.now) {
            let timed = std::mem::take(&mut self.timed);
            self.timed = self.keep_listed(timed, |lane| lane.tick(socket_is_drained, turn));
            self.next_tick = (!self.timed.is_empty()).then_some(turn.now + TICK);
        }
        any
    }

    /// Has every ring's writer wake the core. Returns when it must wake by itself.
    pub fn park(&mut self, turn: &Turn<'_>) -> Option<Instant> {
        let awake = std::mem::take(&mut self.awake);
        self.awake = self.keep_listed(awake, |lane| !lane.park(turn));
        if self.awake.is_empty() { self.next_tick } else { Some(turn.now) }
    }

    fn keep_listed(
        &mut self,
        mut list: Vec<InterfaceId>,
        mut keep: impl FnMut(&mut Lane) -> bool,
    ) -> Vec<InterfaceId> {
        list.retain(|&id| {
            self.lane(id).is_some_and(|lane| {
                lane.listed = keep(lane);
                lane.listed
            })
        });
        list
    }

    fn lane(&mut self, id: InterfaceId) -> Option<&mut Lane> {
        self.get(id)?.lane.as_deref_mut()
    }
}
