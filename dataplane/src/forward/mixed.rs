//! Events of several types in a row, as a market feed sends them.
//!
//! Its types change with nearly every event, so a burst of one type would be one event long. Here a longer stretch
//! is sorted by type and matched type by type. Then it is delivered in bursts again, in the order that it came.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tamis_index::{BURST, Delivery, InterfaceId, Table};
use tamis_wire::frame::{Frame, HEADER_BYTES, Header, Kind, TypeId};
use tamis_wire::message::history::Stamp;
use tamis_wire::{Event, Schema};

use super::burst::Burst;
use super::inbound::Parts;
use super::round::{DELIVERY_WORK, EVENT_WORK};

/// So many bursts are sorted together, which leaves the common types a full burst each.
pub const BURSTS: usize = 8;
const EVENTS: usize = BURSTS * BURST;
const TYPES: usize = 16;
/// Longer runs of one type are bursts enough as they are.
const SHORT_RUN: usize = BURST / 2;

/// A bit for each event, burst by burst.
type Bits = [u32; BURSTS];

/// A stretch of events, sorted by type.
pub struct Mixed<'a> {
    /// Starts with the first frame, and may go on past the last.
    bytes: &'a [u8],
    /// Where each frame starts, and then where the last ends.
    starts: [u32; EVENTS + 1],
    len: usize,
    groups: ArrayVec<Group<'a>, TYPES>,
}

/// The events of one type.
struct Group<'a> {
    first: Header,
    /// This router's id for it, which a link's frames may not have.
    type_id: TypeId,
    table: &'a Table,
    /// Their places among all, ascending.
    places: ArrayVec<u8, EVENTS>,
}

/// What matching a stretch has come to.
pub struct Outcome {
    /// How many of its events nobody wants.
    pub unwanted: u32,
    pub matching_work: usize,
}

impl<'a> Mixed<'a> {
    /// Whether the event that starts `bytes` is soon followed by one of another type.
    #[inline]
    pub fn begins(first: Header, mut bytes: &[u8]) -> bool {
        let headers = std::iter::from_fn(|| Some(Frame::split_off(&mut bytes)?.header));
        let other = headers.take(SHORT_RUN).find(|header| !header.continues(first));
        other.is_some_and(|other| other.kind() == Kind::EVENT)
    }

    #[inline]
    pub fn new() -> Self {
        Self { bytes: &[], starts: [0; _], len: 0, groups: ArrayVec::new() }
    }

    /// Becomes the events that start `bytes`, up to `most`, for as long as `admit` knows their types.
    #[inline]
    pub fn gather(
        &mut self,
        bytes: &'a [u8],
        most: usize,
        max_bytes: usize,
        admit: impl Fn(Header) -> Option<(TypeId, &'a Table)>,
    ) {
        // By the low byte of a type's id. Two types that share one end the stretch.
        let (mut group_of, mut rest, mut len) = ([u8::MAX; 256], bytes, 0);
        self.groups.clear();
        while len < most.min(EVENTS)
            && let Some(Frame { header, body }) = Frame::split_off(&mut rest)
            && body.len() <= max_bytes
        {
            let nth = &mut group_of[usize::from(header.type_id().0 as u8)];
            if *nth == u8::MAX {
                let may_join = header.kind() == Kind::EVENT && !self.groups.is_full();
                let Some((type_id, table)) = may_join.then(|| admit(header)).flatten() else { break };
                *nth = self.groups.len() as u8;
                self.groups.push(Group { first: header, type_id, table, places: ArrayVec::new() });
            }
            let group = &mut self.groups[usize::from(*nth)];
            if !header.continues(group.first) {
                break;
            }
            group.places.push(len as u8);
            len += 1;
            self.starts[len] = (bytes.len() - rest.len()) as u32;
        }
        (self.bytes, self.len) = (bytes, len);
    }

    /// Ends before the first event that does not fit its type.
    #[inline]
    pub fn check(&mut self) {
        let misfits = self.groups.iter().filter_map(|group| {
            let schema = &**group.table.schema();
            group.places.iter().find(|&&place| Event::parse(schema, self.body(place)).is_err())
        });
        if let Some(&misfit) = misfits.min() {
            self.len = misfit.into();
            self.groups.retain(|group| {
                group.places.retain(|place| *place < misfit);
                !group.places.is_empty()
            });
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has more than one type after all.
    #[inline]
    pub fn is_mixed(&self) -> bool {
        self.groups.len() > 1
    }

    #[inline]
    pub fn frames(&self) -> &'a [u8] {
        &self.bytes[..self.starts[self.len] as usize]
    }

    pub fn types(&self) -> ArrayVec<(TypeId, &'a Arc<Schema>), TYPES> {
        self.groups.iter().map(|group| (group.type_id, group.table.schema())).collect()
    }

    /// Matches the events, and delivers them, perhaps with an `echo` to the interface that they came `from`. They lie
    /// `at` that place in `input`, and [`flush_run`](super::egress::Egress::flush_run) must follow the last of that.
    pub fn forward(
        &self,
        (from, echo): (InterfaceId, bool),
        stamp: Option<Stamp>,
        (input, at): (&[u8], usize),
        parts: &mut Parts<'_>,
    ) -> Outcome {
        let mut matches = std::mem::take(&mut parts.egress.shared.matches);
        let matching_work = self.route(&mut matches, parts);
        let is_retagged = self.groups.iter().any(|group| group.type_id != group.first.type_id());
        let Parts { routes, scratch, egress, .. } = parts;
        if is_retagged {
            egress.flush_run(routes, from, input);
            self.retag(scratch);
        }
        let (frames, at) = if is_retagged { (&scratch[..], 0) } else { (input, at) };
        let mut wanted_events = 0;
        for (nth, first) in (0..self.len).step_by(BURST).enumerate() {
            let starts = &self.starts[first..=self.len.min(first + BURST)];
            let at = at + starts[0] as usize;
            let burst = Burst::mixed(&frames[at..], starts).stamped(stamp.map(|it| it.after(first as u64)));
            let of_burst = |is_deferred| matches.of_burst(nth, is_deferred);
            let deliveries = of_burst(false).filter(|delivery| echo || delivery.interface != from);
            let wanted = deliveries.clone().chain(of_burst(true)).fold(0, |all, it| all | it.events);
            wanted_events += wanted.count_ones();
            egress.deliver_in_place(routes, from, deliveries, (frames, at), &burst);
            if matches.has_deferred {
                egress.defer(routes, from, of_burst(true), &burst);
            }
        }
        if is_retagged {
            egress.flush_run(routes, from, frames);
        }
        egress.shared.round.add(self.len * EVENT_WORK + matching_work);
        matches.clear();
        egress.shared.matches = matches;
        Outcome { unwanted: self.len as u32 - wanted_events, matching_work }
    }

    /// Returns the work.
    fn route(&self, matches: &mut Matches, parts: &mut Parts<'_>) -> usize {
        let (mut events, mut work) = (ArrayVec::<_, BURST>::new(), 0);
        for Group { table, places, .. } in &self.groups {
            let schema = &**table.schema();
            for places in places.chunks(parts.egress.shared.settings.burst_events) {
                events.clear();
                events.extend(places.iter().map(|&place| Event::trusted(schema, self.body(place))));
                work += parts.matcher.route(table, &events).len() * DELIVERY_WORK + parts.matcher.work();
                matches.add(parts.matcher.deliveries(), places, false);
                matches.add(parts.matcher.deferred(), places, true);
            }
        }
        work
    }

    #[inline]
    fn body(&self, place: u8) -> &'a [u8] {
        let place = usize::from(place);
        &self.bytes[self.starts[place] as usize + HEADER_BYTES..self.starts[place + 1] as usize]
    }

    /// Copies the frames under this router's ids for their types.
    fn retag(&self, copy: &mut Vec<u8>) {
        self.frames().clone_into(copy);
        for Group { type_id, places, .. } in &self.groups {
            for &place in places {
                let header = Header::new(Kind::EVENT, *type_id, self.body(place).len()).to_bytes();
                copy[self.starts[usize::from(place)] as usize..][..HEADER_BYTES].copy_from_slice(&header);
            }
        }
    }
}

/// The interfaces that want any of a stretch, each once. It is empty between stretches, and kept for its capacity.
#[derive(Default)]
pub struct Matches {
    found: Vec<Match>,
    /// By interface, its place among those.
    places: Vec<Option<u32>>,
    has_deferred: bool,
}

struct Match {
    interface: InterfaceId,
    events: Bits,
    /// If any of its events has to wait for its test, all do, so that they keep their order.
    is_deferred: bool,
}

impl Matches {
    /// Takes what was found for the events at these places.
    #[inline]
    fn add(&mut self, deliveries: &[Delivery], places: &[u8], is_deferred: bool) {
        for &Delivery { interface, mut events } in deliveries {
            let slot = interface.0 as usize;
            if self.places.len() <= slot {
                self.places.resize(slot + 1, None);
            }
            let nth = *self.places[slot].get_or_insert_with(|| {
                self.found.push(Match { interface, events: Bits::default(), is_deferred: false });
                self.found.len() as u32 - 1
            });
            let found = &mut self.found[nth as usize];
            found.is_deferred |= is_deferred;
            self.has_deferred |= is_deferred;
            while events != 0 {
                let place = usize::from(places[events.trailing_zeros() as usize]);
                found.events[place / BURST] |= 1 << (place % BURST);
                events &= events - 1;
            }
        }
    }

    #[inline]
    fn of_burst(&self, nth: usize, is_deferred: bool) -> impl Iterator<Item = Delivery> + Clone {
        let found = self.found.iter().filter(move |it| it.events[nth] != 0 && it.is_deferred == is_deferred);
        found.map(move |it| Delivery { interface: it.interface, events: it.events[nth] })
    }

    fn clear(&mut self) {
        self.found.drain(..).for_each(|found| self.places[found.interface.0 as usize] = None);
        self.has_deferred = false;
    }
}
