//! What happens when a subscriber falls behind: its policy, in front of its [`Sender`].

use std::sync::Arc;

use tamis_index::InterfaceId;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::history::Stamp;
use tamis_wire::message::{Code, GapReason, Loss, OnSlow, Refusal};

use super::conflate::Conflation;
use super::egress::Shared;
use super::fill::Fill;
use super::losses::Losses;
use super::marker::Marker;
use super::queue::{CHUNK_BYTES, Parcel};
use super::round::{CONFLATION_WORK, NOTICE_WORK, copy_work};
use super::runs::{Feeder, Run};
use super::sender::Sender;
use crate::Routes;
use crate::counters::Traffic;

/// Control frames are not dropped. An interface that lets this much of them pile onto a full
/// queue is disconnected.
const OVERDRAFT_BYTES: usize = 16 << 20;
/// So much of them is queued however short memory is, which leaves room for a goodbye.
const ASSURED_CONTROL_BYTES: usize = 2 << 10;
/// A queue that holds one part in so many of what it may is sent before more is read.
const URGENT_SHARE: usize = 16;

/// A reader of history goes on while no more than this waits for its subscriber.
const PAST_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It gets no more events, only its last control frames.
    Stopped,
    /// Its socket takes nothing more.
    Dead,
}

pub struct Output {
    sender: Sender,
    state: State,
    lag: Box<Lag>,
}

/// What only an interface that falls behind needs, kept out of the fast path's cache lines.
#[derive(Default)]
struct Lag {
    policy: OnSlow,
    /// A link is not ended for lack of memory.
    is_link: bool,
    /// There is one if its events come with marks.
    marker: Option<Marker>,
    /// No event is queued before these are announced.
    losses: Losses,
    conflation: Conflation,
    /// Those that follow the conflated events.
    answers: Vec<u8>,
    /// The length of the backlog in front.
    untested_bytes: usize,
    held: Vec<Feeder>,
    overdraft_bytes: usize,
}

/// Events and gaps.
impl Output {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        Self { sender: Sender::new(id, traffic), state: State::Open, lag: Box::default() }
    }

    #[inline]
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    #[inline]
    pub fn sender_mut(&mut self) -> &mut Sender {
        &mut self.sender
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// All that waits for the interface, tested or not.
    pub fn waiting_bytes(&self) -> usize {
        self.sender.bytes() + self.lag.untested_bytes
    }

    /// Queues `count` events of one type, or one gap. `from` says whom to hold back for them.
    #[inline]
    pub fn push(
        &mut self,
        routes: &Routes,
        from: impl FnOnce() -> Option<Feeder>,
        frames: &[u8],
        count: u32,
        shared: &mut Shared,
    ) {
        match Header::peek(frames).filter(|header| header.kind() == Kind::EVENT) {
            Some(_) if self.sender.try_push(frames, count) => {}
            Some(_) if self.is_keeping_up(frames.len(), shared) => self.push_run(frames, count, shared),
            // A stalled subscriber must cost the others little, so it loses a run at a time.
            Some(header) if self.is_dropping(frames.len(), shared) => {
                self.drop_events(header.type_id(), GapReason::QueueFull, count.into(), shared);
            }
            _ => self.push_singly(routes, from(), frames, shared),
        }
    }

    pub fn push_gap(&mut self, type_id: TypeId, loss: Loss, shared: &mut Shared) {
        if self.is_open() {
            shared.round.add(NOTICE_WORK);
            self.note_loss(type_id, loss);
            if self.sender.bytes() == 0 || (self.lag.conflation.is_empty() && !self.is_full(1, shared)) {
                self.catch_up(shared);
            }
        }
    }

    pub fn push_gap_frame(&mut self, mut frame: &[u8], shared: &mut Shared) {
        if let Some(frame) = Frame::split_off(&mut frame)
            && let Ok(loss) = frame.decode()
        {
            self.push_gap(frame.header.type_id(), loss, shared);
        }
    }

    /// Applies the policy to events that are about to wait. Returns whether they may.
    pub fn admit(&mut self, from: Option<Feeder>, fill: Fill, shared: &mut Shared) -> bool {
        match (&self.lag.policy, fill) {
            _ if !self.is_open() => {}
            (OnSlow::Block, Fill::OutOfMemory(refusal)) if !self.lag.is_link => self.evict(refusal, shared),
            (OnSlow::Block, fill) => {
                let is_behind =
                    !matches!(fill, Fill::Room) || self.waiting_bytes() >= shared.settings.block_bytes;
                if let Some(publisher) = from.filter(|_| is_behind) {
                    self.hold(publisher, shared);
                }
                return true;
            }
            (_, Fill::Room) => return true,
            (OnSlow::Disconnect, _) => {
                self.evict(self.too_slow("its queue is full, and it asked to be disconnected then"), shared);
            }
            _ => {}
        }
        false
    }

    /// Whether no limit and no policy has anything to say about this many more bytes.
    pub fn is_keeping_up(&self, more_bytes: usize, shared: &Shared) -> bool {
        let threshold = match self.lag.policy {
            OnSlow::Block | OnSlow::CatchUp => shared.settings.block_bytes,
            OnSlow::Conflate(_) if self.sender.is_lagging() => 0,
            OnSlow::Conflate(_) => shared.settings.conflate_bytes,
            _ => usize::MAX,
        };
        self.is_open()
            && self.lag.losses.is_empty()
            && self.lag.conflation.is_empty()
            && self.sender.bytes() + more_bytes <= threshold.min(shared.queue_capacity())
            && self.sender.can_afford(more_bytes, shared)
    }

    #[inline(never)]
    fn push_run(&mut self, frames: &[u8], count: u32, shared: &mut Shared) {
        self.sender.push(frames, count, shared);
        shared.urgent |= self.sender.bytes() >= shared.queue_capacity() / URGENT_SHARE;
    }

    #[inline(never)]
    fn push_singly(&mut self, routes: &Routes, from: Option<Feeder>, mut frames: &[u8], shared: &mut Shared) {
        while let (rest, Some(frame)) = (frames, Frame::split_off(&mut frames)) {
            let (type_id, whole) = (frame.header.type_id(), &rest[..frame.header.frame_bytes()]);
            if frame.header.kind() != Kind::EVENT {
                self.push_gap_frame(whole, shared);
            } else if self.sender.try_push(whole, 1) {
                continue;
            } else if self.is_conflating(whole.len(), shared) {
                return self.conflate(routes, type_id, rest, shared);
            } else {
                self.push_slowly(from, type_id, whole, shared);
            }
        }
    }

    /// Runs once a chunk, and so can afford the limits and the policy.
    fn push_slowly(&mut self, from: Option<Feeder>, type_id: TypeId, frame: &[u8], shared: &mut Shared) {
        shared.urgent = true;
        let is_too_long = shared.is_too_long(self.sender.bytes(), frame.len());
        let fill = Fill::of(is_too_long, self.sender.charge(), self.sender.need(frame.len(), shared));
        if self.admit(from, fill, shared) {
            self.catch_up(shared);
            self.sender.push(frame, 1, shared);
        } else if self.is_open() {
            self.drop_events(type_id, GapReason::QueueFull, 1, shared);
        } else {
            self.sender.count_drops(|drops| &drops.closing, 1, shared);
        }
    }

    fn is_full(&self, more_bytes: usize, shared: &Shared) -> bool {
        shared.is_too_long(self.sender.bytes(), more_bytes) || !self.sender.can_afford(more_bytes, shared)
    }

    fn is_dropping(&self, more_bytes: usize, shared: &Shared) -> bool {
        !self.lag.losses.is_empty() && self.lag.policy == OnSlow::Drop && self.is_full(more_bytes, shared)
    }

    fn is_conflating(&self, more_bytes: usize, shared: &Shared) -> bool {
        let (bytes, is_backed_up) = (self.sender.bytes(), self.sender.queue().is_backed_up());
        if !matches!(self.lag.policy, OnSlow::Conflate(_)) || !self.is_open() || bytes == 0 {
            return false;
        }
        let is_behind = if self.sender.is_lagging() {
            is_backed_up || bytes >= CHUNK_BYTES
        } else {
            is_backed_up && bytes >= shared.settings.conflate_bytes
        };
        is_behind || !self.lag.conflation.is_empty() || self.is_full(more_bytes, shared)
    }

    fn conflate(&mut self, routes: &Routes, type_id: TypeId, run: &[u8], shared: &mut Shared) {
        let OnSlow::Conflate(field) = &self.lag.policy else { return };
        let schema = routes.filters.table(type_id).map(|table| &**table.schema());
        let key_field = schema.and_then(|schema| Some((schema, schema.find(field)?)));
        let read = shared.digest.read(run, key_field);
        shared.round.add((read + shared.digest.len()) * CONFLATION_WORK);

        let (charged, term) = self.sender.need(0, shared);
        let affordable = self.sender.charge().ceiling(term).saturating_sub(charged);
        let room = shared.queue_capacity().saturating_sub(self.sender.bytes()).min(affordable);
        let max_bytes = self.lag.conflation.memory_bytes() + room;
        let lost = self.lag.conflation.merge(run, &shared.digest, key_field, max_bytes);
        self.sender.handle_lag(self.lag.conflation.memory_bytes() + self.lag.answers.capacity(), shared);
        for (reason, count) in [(GapReason::Conflated, lost.replaced), (GapReason::QueueFull, lost.refused)] {
            if count > 0 {
                self.drop_events(type_id, reason, count, shared);
            }
        }
    }

    fn drop_events(&mut self, type_id: TypeId, reason: GapReason, count: u64, shared: &mut Shared) {
        let conflated = reason == GapReason::Conflated;
        self.sender.count_drops(|it| if conflated { &it.conflated } else { &it.queue_full }, count, shared);
        self.note_loss(type_id, Loss { reason, count: Some(count) });
        // No send is coming that would announce it.
        if self.sender.queue().bytes() == 0 {
            self.catch_up(shared);
        }
    }

    fn note_loss(&mut self, type_id: TypeId, loss: Loss) {
        self.sender.shut_fast_path();
        self.lag.marker = self.lag.marker.map(|_| Marker::Unknown);
        self.lag.losses.note(type_id, loss);
    }

    /// Queues what was held back: gap notices, the events that conflation kept, and the answers behind those.
    fn catch_up(&mut self, shared: &mut Shared) {
        if !self.lag.losses.is_empty() {
            self.sender.write_gaps(&self.lag.losses.take_frames(), shared);
        }
        if self.lag.conflation.memory_bytes() > 0 {
            self.lag.conflation.drain(|frame| {
                self.sender.write(frame, 1, shared);
                shared.round.add(CONFLATION_WORK + copy_work(frame.len()));
            });
            self.sender.write(&std::mem::take(&mut self.lag.answers), 0, shared);
            self.sender.set_side_bytes(0, shared);
        }
    }
}

/// Events with marks. Such a connection never conflates, since that would reorder them.
impl Output {
    pub fn start_marking(&mut self) {
        self.lag.marker = Some(Marker::Unknown);
    }

    pub fn is_marking(&self) -> bool {
        self.lag.marker.is_some()
    }

    /// As [`push`](Self::push), behind a mark if it takes those. They are then kept or lost together.
    pub fn push_stamped(
        &mut self,
        routes: &Routes,
        from: Option<Feeder>,
        Run { stamp, frames, count, .. }: Run<'_>,
        shared: &mut Shared,
    ) {
        let Some(header) =
            Header::peek(frames).filter(|header| header.kind() == Kind::EVENT && self.is_marking())
        else {
            return self.push(routes, || from, frames, count, shared);
        };
        let is_too_long = shared.is_too_long(self.sender.bytes(), frames.len());
        let fill = Fill::of(is_too_long, self.sender.charge(), self.sender.need(frames.len(), shared));
        if self.admit(from, fill, shared) {
            self.write_marked(
                stamp,
                stamp.and_then(|stamp| shared.history().source_name(stamp.source)).as_ref(),
                frames,
                count,
                shared,
            );
        } else if self.is_open() {
            self.drop_events(header.type_id(), GapReason::QueueFull, count.into(), shared);
        } else {
            self.sender.count_drops(|drops| &drops.closing, count.into(), shared);
        }
    }

    /// Queues events behind their mark, whatever the limits.
    pub fn write_marked(
        &mut self,
        stamp: Option<Stamp>,
        source: Option<&Arc<str>>,
        frames: &[u8],
        count: u32,
        shared: &mut Shared,
    ) {
        self.catch_up(shared);
        let mut mark = std::mem::take(&mut shared.mark);
        mark.clear();
        self.lag.marker.get_or_insert_default().put(
            stamp,
            source,
            count,
            !shared.settings.is_networked,
            &mut mark,
        );
        if !mark.is_empty() {
            self.sender.write(&mark, 0, shared);
        }
        shared.mark = mark;
        self.push_run(frames, count, shared);
    }

    /// Whether its policy is to read these events from history, rather than to have them wait.
    pub fn would_rather_catch_up(&self, bytes: usize, is_tested: bool, shared: &Shared) -> bool {
        let has_room = self.is_keeping_up(bytes, shared)
            || self.sender.bytes() == 0 && self.sender.can_afford(bytes, shared);
        self.lag.policy == OnSlow::CatchUp && self.is_open() && !(is_tested && has_room)
    }

    /// Whether a reader of history may add a burst to so many bytes that it has ready.
    pub fn has_room_for_past(&self, ready_bytes: usize, shared: &Shared) -> bool {
        let bytes = self.sender.bytes() + ready_bytes;
        let is_short =
            bytes < PAST_BYTES.min(shared.queue_capacity()) && self.sender.can_afford(ready_bytes, shared);
        self.is_open() && (bytes == 0 || is_short)
    }
}

/// Control frames, and the socket.
impl Output {
    /// Queues control frames behind every event and gap so far.
    pub fn send(&mut self, frames: &[u8], shared: &mut Shared) {
        if self.state == State::Dead {
            return;
        }
        let (was_full, before) = (self.is_full(1, shared), self.sender.queue().bytes());
        self.catch_up(shared);
        let more_bytes = self.sender.bytes() - before + frames.len();
        self.lag.overdraft_bytes = if was_full { self.lag.overdraft_bytes + more_bytes } else { 0 };
        let (charge, (needed, _)) = (self.sender.charge(), self.sender.need(frames.len(), shared));
        let is_assured = |bytes| self.lag.is_link || bytes <= ASSURED_CONTROL_BYTES;
        if !is_assured(self.lag.overdraft_bytes.max(frames.len())) && !charge.is_possible(needed) {
            let is_kept = is_assured(frames.len());
            self.evict(charge.refusal(needed, "the answers that it has not read"), shared);
            if !is_kept {
                return;
            }
        }
        self.sender.write(frames, 0, shared);
        if self.lag.overdraft_bytes > OVERDRAFT_BYTES {
            self.evict(self.too_slow("it sends requests and does not read the answers"), shared);
        }
    }

    /// The same, except that later events go on replacing the conflated ones ahead of them.
    pub fn answer(&mut self, frames: &[u8], shared: &mut Shared) {
        if self.lag.conflation.is_empty() || self.lag.answers.len() + frames.len() > CHUNK_BYTES {
            return self.send(frames, shared);
        }
        self.lag.answers.extend_from_slice(frames);
        self.sender.set_side_bytes(self.lag.conflation.memory_bytes() + self.lag.answers.capacity(), shared);
    }

    /// A parcel is back, with this many of its bytes sent. None means that nothing can be sent again.
    pub fn sent(&mut self, parcel: Parcel, bytes: Option<usize>, shared: &mut Shared) {
        self.sender.handle_sent(parcel, bytes.unwrap_or(0), shared);
        if bytes.is_none() {
            return self.discard(shared);
        }
        let may_announce =
            !self.lag.losses.is_empty() && self.lag.conflation.is_empty() && !self.is_full(1, shared);
        if may_announce || self.sender.queue().bytes() == 0 {
            self.catch_up(shared);
        }
        self.release_if_relieved(shared);
    }

    pub fn set_policy(&mut self, policy: OnSlow, shared: &mut Shared) {
        self.lag.policy = policy;
        self.catch_up(shared);
        self.release(shared);
        self.sender.call_attention(shared);
    }

    pub fn is_link(&self) -> bool {
        self.lag.is_link
    }

    pub fn set_link(&mut self) {
        self.lag.is_link = true;
    }

    pub fn set_untested_bytes(&mut self, bytes: usize, shared: &mut Shared) {
        let is_shorter = bytes < std::mem::replace(&mut self.lag.untested_bytes, bytes);
        self.sender.traffic().untested_bytes.set(bytes as u64);
        if is_shorter {
            self.release_if_relieved(shared);
        }
    }

    pub fn stop(&mut self, shared: &mut Shared) {
        if self.is_open() {
            self.state = State::Stopped;
            self.catch_up(shared);
            self.sender.shut_fast_path();
            self.release(shared);
        }
        self.sender.call_attention(shared);
    }

    pub fn discard(&mut self, shared: &mut Shared) {
        self.stop(shared);
        self.state = State::Dead;
        self.sender.discard(shared);
    }

    /// Asks again for every chunk, since `publisher` may by now name a new connection.
    fn hold(&mut self, publisher: Feeder, shared: &mut Shared) {
        shared.handoff.hold(self.sender.id(), publisher, true);
        if let Err(at) = self.lag.held.binary_search(&publisher) {
            self.lag.held.insert(at, publisher);
            self.sender.traffic().holding.add(1);
        }
    }

    #[inline]
    fn release_if_relieved(&mut self, shared: &mut Shared) {
        if self.lag.held.is_empty() {
            return;
        }
        let bytes = self.waiting_bytes();
        if bytes == 0 || (bytes <= shared.settings.block_bytes / 2 && !self.is_full(1, shared)) {
            self.release(shared);
        }
    }

    fn release(&mut self, shared: &mut Shared) {
        for publisher in self.lag.held.drain(..) {
            shared.handoff.hold(self.sender.id(), publisher, false);
        }
        self.sender.traffic().holding.set(0);
    }

    fn too_slow(&self, cause: &str) -> Refusal {
        Refusal::new(Code::Slow, format!("the subscriber is {} bytes behind: {cause}", self.waiting_bytes()))
    }

    pub fn evict(&mut self, refusal: Refusal, shared: &mut Shared) {
        if self.is_open() {
            shared.evictions.push((self.sender.id(), refusal));
            self.stop(shared);
        }
    }
}
