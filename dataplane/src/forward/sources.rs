//! The sources whose home is this core. Each number of one is passed on once, and in order, whichever copy has it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use tamis_index::{BURST, InterfaceId};
use tamis_store::{Stream, TrackId};
use tamis_wire::frame::{Frame, Header, Kind, TypeId, put_message, split_off_type};
use tamis_wire::message::history::Stamp;
use tamis_wire::message::repair::Hole;
use tamis_wire::message::{GapReason, Loss};

use super::burst::Burst;
use super::inbound::Parts;
use super::mixed::Mixed;
use super::round::{DELIVERY_WORK, EVENT_WORK};
use crate::KeyedRun;

/// The most that may wait on one core for another copy to fill a hole.
const MAX_HELD_BYTES: usize = 16 << 20;
const HELD_OVERHEAD_BYTES: usize = 128;
/// In a network, subscribers hear how far a source has got so often, and after so many numbers. Its publisher must
/// be able to send so many again.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_NUMBERS: u64 = 1 << 14;

/// What a copy has sent, from `number` on.
///
/// | `frames` | `count` | It is |
/// |---|---|---|
/// | Events of one type or of several without keys, or one delete | So many | Those |
/// | None | Any, even 0 | So many empty numbers, which tell how far the copy has come |
/// | One gap | 0 | That gap, with no number |
/// | One empty event | 0 | A type that the copy may send |
#[derive(Clone, Copy)]
pub struct Stretch<F> {
    pub from: InterfaceId,
    pub number: u64,
    pub count: u64,
    /// The place of its first event among all that its connection has sent.
    pub nth: u64,
    pub frames: F,
}

/// A stretch, and the time at which it waits no longer.
type Held = (Stretch<Vec<u8>>, Duration);

struct Source {
    stream: Arc<Stream>,
    track: TrackId,
    /// What came after a hole, by its number and then by its turn.
    held: BTreeMap<(u64, u64), Held>,
    /// The types that its copies have advertised. A hole may be of any.
    types: BTreeSet<TypeId>,
    /// The number that its subscribers were last told it had come to, and when.
    reported: (u64, Duration),
    /// The time that its next keyed event gets at least.
    next_ns: u64,
}

#[derive(Default)]
pub struct Sources {
    by_stream: BTreeMap<u32, Source>,
    /// Those that hold anything.
    waiting: BTreeSet<u32>,
    held_bytes: usize,
    turn: u64,
}

impl Sources {
    pub fn handle_stretch(&mut self, stream: u32, stretch: Stretch<&[u8]>, parts: &mut Parts<'_>) {
        let shared = &mut parts.egress.shared;
        let source = match self.by_stream.entry(stream) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let Some(stream) = shared.history().stream(stream) else { return };
                let track = shared.recorder.join_source(&stream);
                let (held, types, reported) = Default::default();
                place.insert(Source { stream, track, held, types, reported, next_ns: 0 })
            }
        };
        let has_no_place = stretch.count == 0 && !stretch.frames.is_empty();
        if has_no_place || source.stream.next().is_none_or(|next| stretch.number <= next) {
            source.pass(stretch, parts);
        } else {
            let wait =
                if source.stream.publishers() > 1 { shared.settings.source_wait } else { Duration::ZERO };
            let Stretch { from, number, count, nth, frames } = stretch;
            (self.turn, self.held_bytes) =
                (self.turn + 1, self.held_bytes + HELD_OVERHEAD_BYTES + frames.len());
            let held = Stretch { from, number, count, nth, frames: frames.to_vec() };
            source.held.insert((number, self.turn), (held, shared.now + wait));
        }
        self.release(stream, parts);
    }

    /// Gives up the holes that nobody has filled in time.
    pub fn handle_time(&mut self, parts: &mut Parts<'_>) {
        for stream in std::mem::take(&mut self.waiting) {
            self.release(stream, parts);
        }
    }

    /// When that is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let firsts =
            self.waiting.iter().filter_map(|stream| self.by_stream.get(stream)?.held.first_key_value());
        firsts.map(|(_, &(_, deadline))| deadline).min()
    }

    pub fn has_any(&self) -> bool {
        !self.by_stream.is_empty()
    }

    /// Says how far each has got, and forgets those that have no publisher. Their streams know where they were.
    pub fn handle_tick(&mut self, parts: &mut Parts<'_>) {
        if parts.egress.shared.settings.is_networked {
            self.by_stream.values_mut().for_each(|source| source.report(parts));
        }
        let idle = self.by_stream.extract_if(.., |_, it| it.stream.publishers() == 0 && it.held.is_empty());
        idle.for_each(|(_, source)| parts.egress.shared.recorder.leave(source.track));
    }

    fn release(&mut self, stream: u32, parts: &mut Parts<'_>) {
        let Some(source) = self.by_stream.get_mut(&stream) else { return };
        while let Some(first) = source.held.first_entry() {
            let ((Stretch { number, .. }, deadline), next) = (first.get(), source.stream.next().unwrap_or(0));
            if *number > next && parts.egress.shared.now < *deadline && self.held_bytes <= MAX_HELD_BYTES {
                self.waiting.insert(stream);
                return;
            }
            let (Stretch { from, number, count, nth, frames }, _) = first.remove();
            self.held_bytes -= HELD_OVERHEAD_BYTES + frames.len();
            if number > next {
                if let Some(first) = Header::peek(&frames) {
                    source.meet(from, first.type_id(), number, parts);
                }
                let loss = Loss { reason: GapReason::Source, count: Some(number - next) };
                for &type_id in &source.types {
                    parts.announce(
                        from,
                        true,
                        Some(source.track),
                        type_id,
                        &Hole { loss, from: next, until: number },
                    );
                }
            }
            source.pass(Stretch { from, number, count, nth, frames: &frames }, parts);
        }
    }
}

impl Source {
    /// Before a type's first event, its subscribers hear where this copy begins: at `number`, if it has not yet.
    fn meet(&mut self, from: InterfaceId, type_id: TypeId, number: u64, parts: &mut Parts<'_>) {
        let is_new = self.types.insert(type_id);
        if is_new {
            parts.announce(
                from,
                true,
                Some(self.track),
                type_id,
                &Hole::harmless(0, self.stream.begin(number)),
            );
        }
    }

    /// Tells its subscribers how far it has got, if that is due, since their filters may pass none of its events.
    fn report(&mut self, parts: &mut Parts<'_>) {
        let (shared, next) = (&parts.egress.shared, self.stream.next().unwrap_or(0));
        let is_due = shared.now - self.reported.1 >= REPORT_INTERVAL || self.stream.publishers() == 0;
        if next < self.reported.0 + if is_due { 1 } else { REPORT_NUMBERS } {
            return;
        }
        self.reported = (next, shared.now);
        let stamp = Stamp { arrival: Stamp::UNRECORDED, ..shared.recorder.stamp(self.track, shared.time_ns) };
        for &type_id in &self.types {
            let mut frame = vec![];
            put_message(Kind::GAP, type_id, &Hole::harmless(next, next), &mut frame);
            parts.deliver_notice(InterfaceId(0), |_| true, &frame, Some(stamp));
        }
    }

    /// Passes new events of a keyed type to the control plane, by way of their publisher's core.
    fn keep(&mut self, Stretch { from, count, nth, frames, .. }: Stretch<&[u8]>, parts: &mut Parts<'_>) {
        let shared = &mut parts.egress.shared;
        let time_ns = self.next_ns.max(shared.time_ns);
        self.next_ns = time_ns + count;
        parts.scratch.clear();
        KeyedRun { token: self.stream.token(), nth, time_ns, is_of_source: true, frames }
            .put_frame(parts.scratch);
        shared.handoff.pass_control(from, self.stream.id(), parts.scratch);
    }

    /// Forwards and records what is new in a stretch, which no hole precedes any more.
    fn pass(
        &mut self,
        Stretch { from, number, count, nth, mut frames }: Stretch<&[u8]>,
        parts: &mut Parts<'_>,
    ) {
        let (next, end) = (self.stream.next().unwrap_or(number), number.saturating_add(count));
        let Some(first) = Frame::split_off(&mut { frames }) else {
            return self.stream.skip_to(next.max(end));
        };
        let type_id = first.header.type_id();
        if first.header.kind() == Kind::GAP {
            return first
                .decode::<Loss>()
                .into_iter()
                .for_each(|loss| parts.announce(from, true, Some(self.track), type_id, &loss));
        }
        if count == 0 {
            return self.meet(from, type_id, number, parts);
        }
        let repeats = next.saturating_sub(number).min(count);
        if repeats > 0 {
            parts.egress.shared.handoff.report_repeats(from, repeats);
            (0..repeats).for_each(|_| _ = Frame::split_off(&mut frames));
        }
        let type_id = match split_off_type(&mut { frames }) {
            Some((_, first, _)) if first.len() < frames.len() => {
                return self.pass_mixed(from, number + repeats, frames, parts);
            }
            first => first.map_or(type_id, |(type_id, ..)| type_id),
        };
        let Some(table) = parts.routes.filters.table(type_id).filter(|_| repeats < count) else { return };
        if !table.schema().key().is_empty() {
            self.keep(Stretch { from, number, count: count - repeats, nth: nth + repeats, frames }, parts);
        }
        if first.header.kind() == Kind::LEFT {
            // To the subscribers of events, its number stands for none.
            return self.stream.skip_to(end);
        }
        self.meet(from, type_id, number, parts);
        let shared = &parts.egress.shared;
        let stamp = Stamp { number: number + repeats, ..shared.recorder.stamp(self.track, shared.time_ns) };
        parts.matcher.meter().set_share(shared.settings.residual_share, &parts.routes.links);
        let (mut rest, mut sent, mut events) = (frames, 0, ArrayVec::new());
        while !rest.is_empty() {
            let burst =
                Burst::trusted(table.schema(), rest, BURST, &mut events).stamped(Some(stamp.after(sent)));
            let found = parts.matcher.route(table, &events).len();
            parts.egress.deliver(parts.routes, from, parts.matcher.deliveries().iter().copied(), &burst);
            parts.egress.defer(parts.routes, from, parts.matcher.deferred().iter().copied(), &burst);
            parts
                .egress
                .shared
                .round
                .add(events.len() * EVENT_WORK + parts.matcher.work() + found * DELIVERY_WORK);
            (rest, sent) = (&rest[burst.frames().len()..], sent + burst.len() as u64);
        }
        parts.egress.shared.record(self.track, &[(type_id, table.schema())], stamp, sent as u32, frames);
    }

    /// The same for new events of several types, none of them keyed, of which the first has this number.
    fn pass_mixed(&mut self, from: InterfaceId, number: u64, frames: &[u8], parts: &mut Parts<'_>) {
        let (mut mixed, routes) = (Mixed::new(), parts.routes);
        mixed.gather(frames, usize::MAX, usize::MAX, |header| {
            Some((header.type_id(), routes.filters.table(header.type_id())?))
        });
        if mixed.len() == 0 {
            return;
        }
        let types = mixed.types();
        types.iter().for_each(|&(type_id, _)| self.meet(from, type_id, number, parts));
        let shared = &parts.egress.shared;
        let stamp = Stamp { number, ..shared.recorder.stamp(self.track, shared.time_ns) };
        parts.matcher.meter().set_share(shared.settings.residual_share, &routes.links);
        mixed.forward((from, true), Some(stamp), (frames, 0), parts);
        parts.egress.flush_run(routes, from, frames);
        parts.egress.shared.record(self.track, &types, stamp, mixed.len() as u32, mixed.frames());
    }
}
