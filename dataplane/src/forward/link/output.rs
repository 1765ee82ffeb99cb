//! The sending side of a numbered link. Each stream reaches the peer once and in order, or with a gap in its place.
//!
//! A stream whose queue is full falls behind, and is fetched from its origin as the link makes room.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tamis_index::Matcher;
use tamis_store::{Pause, Wants};
use tamis_wire::frame::{Header, TypeId};
use tamis_wire::message::history::{Progress, Stamp};
use tamis_wire::message::repair::{Fetch, LinkMark, Page};
use tamis_wire::message::{GapReason, Loss};

use super::flows::{FlowId, Flows};
use super::marks::Marks;
use super::pages::PageReader;
use super::window::Window;
use crate::forward::egress::Shared;
use crate::forward::round::copy_work;
use crate::forward::runs::{Feeder, Run};
use crate::forward::sender::Sender;
use crate::forward::trail::Trail;
use crate::{Routes, Ticket};

/// The least and the most that is asked for in one page.
const PAGE_BYTES: [usize; 2] = [16 << 10, 1 << 20];

pub struct LinkOutput {
    /// The origins that the peer has joined.
    trails: BTreeMap<u64, Supply>,
    /// Those of them that are not level.
    behind: BTreeSet<u64>,
    queues: Queues,
    /// The pages of this router's history that are being read for it.
    readers: VecDeque<PageReader>,
    is_reading: bool,
    /// The types that a `block` subscriber beyond it wants, ascending. Their streams are held back, and lose nothing.
    blocking: Vec<TypeId>,
}

struct Supply {
    trail: Trail,
    /// The arrivals that the peer has been told are covered.
    told: Vec<u64>,
}

/// All that lies between a trail and the connection.
struct Queues {
    flows: Flows,
    window: Window,
    marks: Marks,
}

impl LinkOutput {
    pub fn new(sender: &Sender, shared: &mut Shared) -> Self {
        shared.readers.add(sender.id());
        let (flows, window) =
            (Flows::new(sender.traffic().account.clone()), Window::new(sender.written_bytes(), shared.now));
        let (trails, behind, readers, blocking) = Default::default();
        Self {
            trails,
            behind,
            queues: Queues { flows, window, marks: Marks::default() },
            readers,
            is_reading: false,
            blocking,
        }
    }

    /// The link numbers its events no longer.
    pub fn close(mut self, sender: &mut Sender, shared: &mut Shared) {
        self.stop(sender, shared);
        sender.send_mark(&LinkMark::Unnumbered, shared);
    }

    /// Drops all that waits. The peer knows how far it has got, and asks for the rest elsewhere.
    pub fn stop(&mut self, sender: &mut Sender, shared: &mut Shared) {
        (self.trails, self.behind, self.readers) = Default::default();
        self.queues.flows.ids().into_iter().for_each(|id| self.queues.remove(id, sender, shared));
        shared.readers.forget(sender.id());
        self.is_reading = false;
        sender.traffic().stream_bytes.set(0);
    }

    /// The peer asks for an origin's events. The first page, with this `ticket`, has been asked for.
    pub fn handle_join(
        &mut self,
        serial: u64,
        progress: Progress,
        ticket: u64,
        sender: &mut Sender,
        shared: &mut Shared,
    ) {
        let origin = progress.epoch;
        self.handle_leave(origin, sender, shared);
        let mut trail = Trail::new(origin, progress, sender.traffic().account.clone());
        trail.fall_behind();
        trail.ask(Stamp::ALL_STREAMS, ticket, 0);
        self.trails.insert(origin, Supply { trail, told: vec![] });
        self.behind.insert(origin);
        sender.send_mark(&LinkMark::Joined { origin, serial }, shared);
    }

    pub fn handle_leave(&mut self, origin: u64, sender: &mut Sender, shared: &mut Shared) {
        self.trails.remove(&origin);
        self.behind.remove(&origin);
        for stream in self.queues.streams_of(origin) {
            self.queues.remove(FlowId::Stream { origin, stream }, sender, shared);
        }
    }

    pub fn set_blocking(&mut self, types: Vec<TypeId>, sender: &mut Sender, shared: &mut Shared) {
        self.blocking = types;
        for id in self.queues.flows.ids() {
            self.queues.release(id, sender, shared);
        }
    }

    /// The peer wants no more of a stream for now, or wants it again.
    pub fn handle_hold(
        &mut self,
        origin: u64,
        stream: u32,
        is_held: bool,
        sender: &mut Sender,
        shared: &mut Shared,
    ) {
        if self.trails.contains_key(&origin) {
            self.queues.flows.set_paused(FlowId::Stream { origin, stream }, is_held, shared.now);
            self.advance(sender, shared);
            self.tidy(FlowId::Stream { origin, stream }, sender, shared);
        }
    }

    /// The peer has read so much of the connection.
    pub fn handle_taken(&mut self, bytes: u64, sender: &mut Sender, shared: &mut Shared) {
        self.queues.window.handle_taken(bytes, sender.written_bytes(), shared.now);
        self.advance(sender, shared);
    }

    /// Whether these live events would be sent at once.
    #[inline]
    pub fn is_clear_for(&self, run: Run<'_>, sender: &Sender, shared: &Shared) -> bool {
        run.stamp.is_some_and(|stamp| {
            self.trails.get(&stamp.epoch).is_some_and(|supply| supply.trail.is_level())
                && self.queues.is_clear_for(FlowId::of(&stamp), run.frames.len(), sender, shared)
        })
    }

    /// Takes live events that the peer wants, or one gap.
    #[inline]
    pub fn take(&mut self, from: Feeder, run: Run<'_>, sender: &mut Sender, shared: &mut Shared) {
        let Some((stamp, Supply { trail, .. })) = run.stamp.zip(self.trails.get_mut(&from.origin)) else {
            if run.stamp.is_none() && !run.is_events() && !self.trails.is_empty() {
                write(&mut self.queues.window, &mut self.queues.marks, None, run, sender, shared);
            }
            return;
        };
        let id = FlowId::of(&stamp);
        if trail.is_level() && self.queues.is_clear_for(id, run.frames.len(), sender, shared) {
            if let Some(run) = trail.take_live(run, shared) {
                write(&mut self.queues.window, &mut self.queues.marks, None, run, sender, shared);
            }
            return;
        }
        let is_blocking = self.blocking.binary_search(&run.type_id()).is_ok();
        let is_full = self.queues.flows.is_full(id, run.frames.len(), shared);
        if is_full && !is_blocking && stamp.is_recorded() && !trail.is_fetching(Stamp::ALL_STREAMS) {
            trail.fall_behind_in(stamp.core, stamp.stream, stamp.arrival);
            self.behind.insert(stamp.epoch);
        }
        let is_missed = trail.is_fetching(stamp.stream) || trail.is_fetching(Stamp::ALL_STREAMS);
        if let Some(run) = trail.take_live(run, shared) {
            self.queues.push(run, sender, shared);
        }
        if run.is_events() {
            let flow = self.queues.flows.open(id, shared.now);
            flow.handle_live(&run);
            flow.missed_events += if is_missed { u64::from(run.count) } else { 0 };
            if is_blocking && (is_missed || is_full || flow.bytes() >= shared.settings.block_bytes) {
                // It asks each time, since the feeder may by now be a new connection.
                shared.handoff.hold(sender.id(), from, true);
                flow.feeders.extend((!flow.feeders.contains(&from)).then_some(from));
            }
        }
        self.advance(sender, shared);
        self.tidy(id, sender, shared);
    }

    /// Takes events that the peer wants, or one gap, of a page for one of its trails or for the peer's.
    pub fn take_fetched(&mut self, ticket: Ticket, run: Run<'_>, sender: &mut Sender, shared: &mut Shared) {
        let events = |run: &Run<'_>| if run.is_events() { run.count.into() } else { 0 };
        if ticket.is_relayed {
            sender.count(|flow| &flow.events_replayed, events(&run), shared);
            return self.queues.flows.push(FlowId::Page(ticket.id), run, shared);
        }
        let Some(Supply { trail, .. }) = self.trails.get_mut(&ticket.origin) else { return };
        let Some(stream) = trail.stream_of(ticket) else { return };
        let Some(run) = trail.take_fetched(stream, run) else { return };
        if stream != Stamp::ALL_STREAMS && run.stamp.is_some_and(|stamp| !stamp.is_recorded()) {
            return self.queues.push_lost(ticket.origin, stream, run.type_id(), GapReason::History, shared);
        }
        sender.count(|flow| &flow.events_repaired, events(&run), shared);
        self.queues.push(run, sender, shared);
    }

    /// That page has ended, or failed.
    pub fn handle_page(
        &mut self,
        ticket: Ticket,
        page: Option<Page>,
        sender: &mut Sender,
        shared: &mut Shared,
    ) {
        if ticket.is_relayed {
            let mut frame = vec![];
            LinkMark::Page { fetch: ticket.id, page }.put_frame(&mut frame);
            self.queues.flows.push(FlowId::Page(ticket.id), Run::notice(&frame, None), shared);
            return self.advance(sender, shared);
        }
        let (origin, page_bytes) = (ticket.origin, self.page_bytes(shared));
        let Some(Supply { trail, .. }) = self.trails.get_mut(&origin) else { return };
        let Some(stream) = trail.stream_of(ticket) else { return };
        trail.handle_page(stream, page, shared, |run, shared| self.queues.push(run, sender, shared));
        // A stream that the link cannot take as fast as it is fetched goes on by itself, and the others need not wait.
        for stream in self.queues.streams_of(origin) {
            let flow = self.queues.flows.open(FlowId::Stream { origin, stream }, shared.now);
            if trail.is_fetching(Stamp::ALL_STREAMS)
                && flow.bytes() >= page_bytes
                && !trail.is_fetching(stream)
            {
                trail.fall_behind_in(flow.core, stream, 0);
                flow.note_type(TypeId::ANY);
            }
        }
        self.advance(sender, shared);
        for stream in self.queues.streams_of(origin) {
            self.tidy(FlowId::Stream { origin, stream }, sender, shared);
        }
        self.cover(origin, sender, shared);
    }

    /// Queues messages about current values.
    pub fn send_values(&mut self, mut frames: &[u8], sender: &mut Sender, shared: &mut Shared) {
        while let Some((frame, rest)) = Header::peek(frames).map(|it| frames.split_at(it.frame_bytes())) {
            self.queues.flows.push(FlowId::Values, Run::notice(frame, None), shared);
            frames = rest;
        }
        self.advance(sender, shared);
    }

    /// Reads a page of this router's history, for one of its trails or for the peer's.
    pub fn serve(
        &mut self,
        ticket: Ticket,
        fetch: Fetch,
        wants: Arc<Wants>,
        sender: &Sender,
        shared: &mut Shared,
    ) {
        self.readers.push_back(PageReader::new(ticket, fetch, wants, shared.history()));
        if !std::mem::replace(&mut self.is_reading, true) {
            shared.readers.schedule(sender.id());
        }
    }

    /// Reads a slice of the next of those.
    pub fn work(&mut self, routes: &Routes, matcher: &mut Matcher, sender: &mut Sender, shared: &mut Shared) {
        let Some(mut reader) = self.readers.pop_front() else { return };
        let (ticket, link) = (reader.ticket(), sender.id());
        let outcome = reader.read(routes, matcher, link, shared, |run, shared| {
            self.take_fetched(ticket, run, sender, shared)
        });
        let waits_for_disk = matches!(outcome, Err(Pause::Disk));
        match outcome {
            Ok(page) => self.handle_page(ticket, Some(page), sender, shared),
            Err(_) => self.readers.push_back(reader),
        }
        self.advance(sender, shared);
        self.is_reading = !self.readers.is_empty();
        match (self.is_reading, waits_for_disk) {
            (true, true) => shared.readers.postpone(link),
            (true, false) => shared.readers.schedule(link),
            (false, _) => {}
        }
    }

    /// Sends what the window has room for, and asks for the pages that the queues have room for.
    pub fn advance(&mut self, sender: &mut Sender, shared: &mut Shared) {
        while let Some(id) = self.queues.send_next(sender, shared) {
            self.tidy(id, sender, shared);
        }
        sender.traffic().stream_bytes.set(self.queues.flows.bytes() as u64);
        let page_bytes = self.page_bytes(shared);
        self.behind.retain(|&origin| {
            let Some(Supply { trail, .. }) = self.trails.get_mut(&origin) else { return false };
            let ready =
                trail.unasked().filter(|&stream| self.queues.has_room_for_page(origin, stream, page_bytes));
            for stream in Vec::from_iter(ready) {
                let request = trail.ask(stream, shared.next_ticket(), page_bytes);
                shared.fetch(sender.id(), request);
            }
            !trail.is_level()
        });
    }

    /// Tells the peer how far it has had all of an origin's streams, if that has moved.
    pub fn cover(&mut self, origin: u64, sender: &mut Sender, shared: &mut Shared) {
        let Some(Supply { trail, told }) = self.trails.get_mut(&origin) else { return };
        trail.handle_heads(shared.heads.of(origin));
        told.resize(trail.progress().arrivals.len(), 0);
        for (told, core) in told.iter_mut().zip(0..=u8::MAX) {
            // A notice that waits may stand for any arrival.
            let waiting = self.queues.flows.of_origin(origin).filter_map(|(_, flow)| flow.first_stamp());
            let limit = |stamp: Stamp| {
                if stamp.is_recorded() { (stamp.core == core).then_some(stamp.arrival) } else { Some(0) }
            };
            let arrival = waiting.filter_map(limit).fold(trail.covered(core), u64::min);
            if arrival > *told {
                *told = arrival;
                sender.send_mark(&LinkMark::Covered { origin, core, arrival }, shared);
            }
        }
    }

    /// Has the streams that keep losing ground skip ahead.
    pub fn handle_tick(&mut self, sender: &mut Sender, shared: &mut Shared) {
        for id in self.queues.flows.ids() {
            let (FlowId::Stream { origin, stream }, Some(flow)) = (id, self.queues.flows.get(id)) else {
                continue;
            };
            let Some(Supply { trail, .. }) = self.trails.get_mut(&origin) else { continue };
            let is_blocking =
                |type_id: &TypeId| self.blocking.binary_search(type_id).is_ok() || *type_id == TypeId::ANY;
            let may_skip = !trail.is_fetching(Stamp::ALL_STREAMS)
                && (self.blocking.is_empty() || !flow.types.iter().any(is_blocking));
            if flow.poll_too_slow(shared.settings.repair_hold, shared.now) && may_skip {
                trail.skip(stream);
                let events = self.queues.flows.clear(id, shared);
                sender.count_drops(|drops| &drops.queue_full, events, shared);
                self.queues.push_lost(origin, stream, TypeId::ANY, GapReason::QueueFull, shared);
            }
        }
        self.advance(sender, shared);
        for origin in Vec::from_iter(self.trails.keys().copied()) {
            self.cover(origin, sender, shared);
        }
    }

    fn page_bytes(&self, shared: &Shared) -> usize {
        let [least, most] = PAGE_BYTES;
        (self.queues.window.bytes().min(shared.queue_capacity() / 4) / self.behind.len().max(1))
            .clamp(least, most)
    }

    /// Lets go of a flow's feeders once it is short, and forgets it once it is empty.
    fn tidy(&mut self, id: FlowId, sender: &Sender, shared: &mut Shared) {
        if let FlowId::Stream { origin, stream } = id
            && self
                .trails
                .get(&origin)
                .is_some_and(|it| it.trail.is_fetching(stream) || it.trail.is_fetching(Stamp::ALL_STREAMS))
        {
            return;
        }
        let Some(flow) = self.queues.flows.get(id) else { return };
        flow.missed_events = 0;
        if flow.is_idle() {
            self.queues.remove(id, sender, shared);
        } else if flow.bytes() <= shared.settings.block_bytes.min(shared.queue_capacity() / 4) / 2 {
            self.queues.release(id, sender, shared);
        }
    }
}

impl Queues {
    /// The connection's own queue stays well within its limit, whatever the window.
    #[inline]
    fn room(&self, sender: &Sender, shared: &Shared) -> usize {
        let unsent = (shared.settings.queue_bytes / 2).saturating_sub(sender.bytes());
        self.window.room(sender.written_bytes()).min(unsent)
    }

    #[inline]
    fn is_clear_for(&self, id: FlowId, bytes: usize, sender: &Sender, shared: &Shared) -> bool {
        self.flows.is_clear_for(id) && bytes <= self.room(sender, shared)
    }

    /// A page of all streams always has room: each stream that fills its queue is left out of the next.
    fn has_room_for_page(&mut self, origin: u64, stream: u32, bytes: usize) -> bool {
        self.flows.get(FlowId::Stream { origin, stream }).is_none_or(|flow| flow.bytes() <= bytes)
    }

    fn streams_of(&self, origin: u64) -> Vec<u32> {
        self.flows.of_origin(origin).map(|(stream, _)| stream).collect()
    }

    /// A notice about all of an origin's streams goes out at once, and again behind what waits of each.
    fn push(&mut self, run: Run<'_>, sender: &mut Sender, shared: &mut Shared) {
        let Some(stamp) = run.stamp else { return };
        if stamp.stream != Stamp::ALL_STREAMS {
            shared.round.add(copy_work(run.frames.len()));
            return self.flows.push(FlowId::of(&stamp), run, shared);
        }
        write(&mut self.window, &mut self.marks, None, run, sender, shared);
        let waiting = self.flows.of_origin(stamp.epoch).filter(|(_, flow)| flow.bytes() > 0);
        for stream in Vec::from_iter(waiting.map(|(stream, _)| stream)) {
            self.push(Run { stamp: Some(Stamp { stream, ..stamp }), ..run }, sender, shared);
        }
    }

    /// Queues a gap in one stream, for a type or for any, as far as the stream may have had that.
    fn push_lost(&mut self, origin: u64, stream: u32, lost: TypeId, reason: GapReason, shared: &mut Shared) {
        let id = FlowId::Stream { origin, stream };
        let known = self
            .flows
            .get(id)
            .map(|flow| flow.types.clone())
            .filter(|it| !it.is_empty() && !it.contains(&TypeId::ANY));
        for type_id in known.unwrap_or(vec![lost]).into_iter().filter(|&it| [TypeId::ANY, it].contains(&lost))
        {
            let mut frame = vec![];
            Loss { reason, count: None }.put_frame(type_id, &mut frame);
            self.flows.push(id, Run::notice(&frame, Some(Stamp::of_notice(origin, stream))), shared);
        }
    }

    fn send_next(&mut self, sender: &mut Sender, shared: &mut Shared) -> Option<FlowId> {
        let (room, Self { flows, window, marks }) =
            (Some(self.room(sender, shared)).filter(|&room| room > 0)?, self);
        flows.send_next(room, shared, |id, run, shared| {
            let fetch = if let FlowId::Page(fetch) = id { Some(fetch) } else { None };
            write(window, marks, fetch, run, sender, shared);
        })
    }

    fn release(&mut self, id: FlowId, sender: &Sender, shared: &mut Shared) {
        for feeder in self.flows.get(id).into_iter().flat_map(|flow| flow.feeders.drain(..)) {
            shared.handoff.hold(sender.id(), feeder, false);
        }
    }

    fn remove(&mut self, id: FlowId, sender: &Sender, shared: &mut Shared) {
        self.release(id, sender, shared);
        self.flows.remove(id, shared);
    }
}

/// Puts a run behind its mark. A gap with a stamp always has one.
#[inline]
fn write(
    window: &mut Window,
    marks: &mut Marks,
    fetch: Option<u64>,
    run: Run<'_>,
    sender: &mut Sender,
    shared: &mut Shared,
) {
    let (start, mut mark) = (sender.written_bytes(), std::mem::take(&mut shared.mark));
    mark.clear();
    let events = if run.is_events() { run.count } else { 0 };
    if let Some(stamp) = run.stamp {
        if events == 0 {
            marks.reset();
        }
        marks.put((fetch, stamp), shared.history(), &mut mark);
    }
    for (frames, count) in [(&mark[..], 0), (run.frames, events)] {
        if !frames.is_empty() && !sender.try_push(frames, count) {
            sender.push(frames, count, shared);
        }
    }
    shared.mark = mark;
    match events {
        0 if run.stamp.is_some() => marks.reset(),
        events => marks.advance(events.into()),
    }
    window.handle_written(start..sender.written_bytes(), shared.now);
}
