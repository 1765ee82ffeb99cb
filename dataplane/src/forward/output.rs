//! The sending side of an interface: its queue, and what happens when the subscriber falls behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_index::InterfaceId;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::{Code, GapReason, Loss, OnSlow, Refusal};

use super::conflate::Conflation;
use super::egress::Shared;
use super::queue::{Parcel, Queue};
use crate::Routes;
use crate::counters::{Counter, Drops, Traffic};

/// Control frames are never dropped. An interface that lets this much of them pile onto a full
/// queue is disconnected.
const OVERDRAFT_BYTES: usize = 16 << 20;

/// A run of events this long is worth a system call of its own, which spares it the copy.
const CUT_THROUGH_BYTES: usize = 24 << 10;

/// A queue that holds one part in so many of what it may is sent before more is read.
const URGENT_SHARE: usize = 16;

/// Sends two slices in a row without waiting, and says how many of their bytes were taken.
pub type Outlet = Box<dyn FnMut([&[u8]; 2]) -> usize + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It gets no more events, only its last control frames.
    Stopped,
    /// Its socket takes nothing more.
    Dead,
}

pub struct Output {
    queue: Queue,
    /// Events queued since the counters were last brought up to date.
    uncounted: u64,
    state: State,
    needs_attention: bool,
    id: InterfaceId,
    traffic: Arc<Traffic>,
    pub outlet: Option<Outlet>,
    lag: Box<Lag>,
}

/// What only an interface that falls behind needs, kept out of the fast path's cache lines.
#[derive(Default)]
struct Lag {
    policy: OnSlow,
    /// Losses not yet announced. No event is queued before they are.
    losses: BTreeMap<(TypeId, u8), Loss>,
    conflation: Conflation,
    held: Vec<InterfaceId>,
    overdraft_bytes: usize,
}

impl Output {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        let queue = Queue::default();
        Self {
            queue,
            uncounted: 0,
            state: State::Open,
            needs_attention: false,
            id,
            traffic,
            outlet: None,
            lag: Box::default(),
        }
    }

    /// Queues `count` events, or one gap.
    #[inline]
    pub fn push(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        frames: &[u8],
        count: u32,
        shared: &mut Shared,
    ) {
        match Header::peek(frames).filter(|header| header.kind() == Kind::EVENT) {
            Some(_) if self.queue.try_push(frames) => self.uncounted += u64::from(count),
            Some(_) if self.is_keeping_up(frames.len(), shared) => self.push_run(frames, count, shared),
            // A stalled subscriber must cost the others little, so it loses a run at a time.
            Some(header) if self.is_dropping(frames.len(), shared) => {
                self.drop_events(header.type_id(), GapReason::QueueFull, count.into(), shared);
            }
            _ => self.push_singly(routes, from, frames, shared),
        }
    }

    /// Whether no limit and no policy has anything to say about this many more bytes.
    fn is_keeping_up(&self, more_bytes: usize, shared: &Shared) -> bool {
        let threshold = match self.lag.policy {
            OnSlow::Block => shared.settings.block_bytes,
            OnSlow::Conflate(_) => shared.settings.conflate_bytes,
            _ => usize::MAX,
        };
        self.state == State::Open
            && self.lag.losses.is_empty()
            && self.lag.conflation.is_empty()
            && self.queue.bytes() + more_bytes <= threshold.min(Self::capacity_bytes(shared))
    }

    #[inline(never)]
    fn push_run(&mut self, mut frames: &[u8], count: u32, shared: &mut Shared) {
        if frames.len() >= CUT_THROUGH_BYTES
            && let Some((outlet, waiting)) = self.outlet.as_mut().zip(self.queue.only_chunk())
        {
            let sent = outlet([waiting, frames]);
            frames = &frames[sent.saturating_sub(waiting.len())..];
            self.queue.forget(sent, &mut shared.pool);
            self.count_sent(sent, shared);
        }
        self.queue.write(frames, &mut shared.pool);
        self.queue.set_fast_path(true);
        self.uncounted += u64::from(count);
        self.call_attention(shared);
        shared.urgent |= self.queue.bytes() >= Self::capacity_bytes(shared) / URGENT_SHARE;
    }

    fn count_sent(&self, bytes: usize, shared: &Shared) {
        self.traffic.flow.bytes_out.add(bytes as u64);
        shared.counters.flow.bytes_out.add(bytes as u64);
    }

    fn is_dropping(&self, more_bytes: usize, shared: &Shared) -> bool {
        !self.lag.losses.is_empty() && self.lag.policy == OnSlow::Drop && self.is_full(more_bytes, shared)
    }

    #[inline(never)]
    fn push_singly(&mut self, routes: &Routes, from: InterfaceId, mut frames: &[u8], shared: &mut Shared) {
        while let (whole, Some(frame)) = (frames, Frame::split_off(&mut frames)) {
            if frame.header.kind() != Kind::EVENT {
                frame
                    .decode()
                    .into_iter()
                    .for_each(|loss| self.push_gap(frame.header.type_id(), loss, shared));
            } else if self.queue.try_push(&whole[..frame.header.frame_bytes()]) {
                self.uncounted += 1;
            } else {
                self.push_slowly(routes, from, frame, shared);
            }
        }
    }

    /// Runs once a chunk, and so can afford the limits and the policy.
    fn push_slowly(&mut self, routes: &Routes, from: InterfaceId, frame: Frame<'_>, shared: &mut Shared) {
        if self.state != State::Open {
            return self.count_drops(|drops| &drops.closing, 1, shared);
        }
        self.call_attention(shared);
        shared.urgent = true;
        let full = self.is_full(frame.header.frame_bytes(), shared);
        match &self.lag.policy {
            OnSlow::Block if full || self.queue.bytes() >= shared.settings.block_bytes => {
                self.hold(from, shared)
            }
            OnSlow::Conflate(_) if full || self.is_conflating(shared) => {
                return self.conflate(routes, frame, full, shared);
            }
            OnSlow::Disconnect if full => {
                self.count_drops(|drops| &drops.closing, 1, shared);
                return self.evict("its queue is full, and it asked to be disconnected then", shared);
            }
            _ if full => return self.drop_events(frame.header.type_id(), GapReason::QueueFull, 1, shared),
            _ => {}
        }
        self.catch_up(shared);
        self.queue.write(&frame.header.to_bytes(), &mut shared.pool);
        self.queue.write(frame.body, &mut shared.pool);
        self.queue.set_fast_path(true);
        self.uncounted += 1;
    }

    fn push_gap(&mut self, type_id: TypeId, loss: Loss, shared: &mut Shared) {
        if self.state == State::Open {
            self.note_loss(type_id, loss);
            if self.lag.conflation.is_empty() && !self.is_full(0, shared) {
                self.catch_up(shared);
                self.call_attention(shared);
            }
        }
    }

    /// Queues control frames behind every event and gap so far.
    pub fn send(&mut self, frames: &[u8], shared: &mut Shared) {
        if self.state == State::Dead {
            return;
        }
        let before = self.queue.bytes();
        let full = self.is_full(0, shared);
        self.catch_up(shared);
        self.queue.write(frames, &mut shared.pool);
        self.call_attention(shared);
        self.lag.overdraft_bytes =
            if full { self.lag.overdraft_bytes + self.queue.bytes() - before } else { 0 };
        if self.lag.overdraft_bytes > OVERDRAFT_BYTES && self.state == State::Open {
            self.evict("it sends requests and does not read the answers", shared);
        }
    }

    pub fn take_parcel(&mut self, shared: &Shared) -> Option<Parcel> {
        self.queue.take(shared.settings.send_bytes)
    }

    pub fn sent(&mut self, parcel: Parcel, bytes: Option<usize>, shared: &mut Shared) {
        self.queue.restore(parcel, bytes.unwrap_or(0), &mut shared.pool);
        if bytes == Some(0) {
            return;
        }
        self.call_attention(shared);
        let Some(bytes) = bytes else { return self.discard(shared) };
        self.count_sent(bytes, shared);
        if !self.lag.held.is_empty() {
            let relieved = self.queue.bytes() <= shared.settings.block_bytes / 2 && !self.is_full(0, shared);
            if relieved {
                self.release(shared);
            }
        }
        let conflated = !self.lag.conflation.is_empty();
        if (conflated && self.queue.bytes() == 0)
            || (!conflated && !self.lag.losses.is_empty() && !self.is_full(0, shared))
        {
            self.catch_up(shared);
        }
    }

    pub fn set_policy(&mut self, policy: OnSlow, shared: &mut Shared) {
        self.lag.policy = policy;
        self.catch_up(shared);
        self.release(shared);
        self.call_attention(shared);
    }

    pub fn stop(&mut self, shared: &mut Shared) {
        if self.state == State::Open {
            self.state = State::Stopped;
            self.catch_up(shared);
            self.queue.set_fast_path(false);
            self.release(shared);
        }
        self.call_attention(shared);
    }

    pub fn discard(&mut self, shared: &mut Shared) {
        self.stop(shared);
        self.state = State::Dead;
        self.queue.discard(&mut shared.pool);
        self.bring_counters_up_to_date(shared);
    }

    pub fn is_drained(&self) -> bool {
        self.queue.bytes() == 0
    }

    pub fn call_attention(&mut self, shared: &mut Shared) {
        if !std::mem::replace(&mut self.needs_attention, true) {
            shared.attention.push_back(self.id);
        }
    }

    pub fn attend(&mut self, shared: &mut Shared) {
        self.needs_attention = false;
        self.bring_counters_up_to_date(shared);
    }

    fn bring_counters_up_to_date(&mut self, shared: &Shared) {
        let events = std::mem::take(&mut self.uncounted);
        self.traffic.flow.events_out.add(events);
        shared.counters.flow.events_out.add(events);
        self.traffic.queued_bytes.set(self.backlog_bytes() as u64);
    }

    fn backlog_bytes(&self) -> usize {
        self.queue.bytes() + self.lag.conflation.bytes()
    }

    /// A queue may hold no more than is still free of the total, as in a switch with dynamic
    /// thresholds: however many have stalled, as much as each holds is left for the healthy ones.
    fn capacity_bytes(shared: &Shared) -> usize {
        let free = shared.settings.queue_total_bytes.saturating_sub(shared.pool.memory.bytes());
        shared.settings.queue_bytes.min(free)
    }

    /// An empty queue takes any event.
    fn is_full(&self, more_bytes: usize, shared: &Shared) -> bool {
        let backlog = self.backlog_bytes();
        backlog > 0 && backlog + more_bytes > Self::capacity_bytes(shared)
    }

    fn is_conflating(&self, shared: &Shared) -> bool {
        !self.lag.conflation.is_empty()
            || (self.queue.is_backed_up() && self.queue.bytes() >= shared.settings.conflate_bytes)
    }

    fn conflate(&mut self, routes: &Routes, frame: Frame<'_>, full: bool, shared: &mut Shared) {
        let (type_id, Lag { policy, conflation, .. }) = (frame.header.type_id(), &mut *self.lag);
        let OnSlow::Conflate(field) = policy else { return };
        let schema = routes.filters.table(type_id).map(|table| &**table.schema());
        let key = schema.and_then(|schema| Some((schema, schema.find(field)?)));
        self.queue.set_fast_path(false);
        if let Some(reason) = conflation.push(frame, key, full, &shared.pool.memory) {
            self.drop_events(type_id, reason, 1, shared);
        }
    }

    fn drop_events(&mut self, type_id: TypeId, reason: GapReason, count: u64, shared: &Shared) {
        let conflated = reason == GapReason::Conflated;
        self.count_drops(|drops| if conflated { &drops.conflated } else { &drops.queue_full }, count, shared);
        self.note_loss(type_id, Loss { reason, count: Some(count) });
    }

    pub fn count_drops(&self, counter: impl Fn(&Drops) -> &Counter, events: u64, shared: &Shared) {
        counter(&self.traffic.drops).add(events);
        counter(&shared.counters.drops).add(events);
    }

    fn note_loss(&mut self, type_id: TypeId, loss: Loss) {
        self.queue.set_fast_path(false);
        // A known count is kept apart from an unknown one, which would swallow it.
        let class = (loss.reason as u8) << 1 | u8::from(loss.count.is_some());
        let add =
            |noted: &mut Loss| noted.count = noted.count.zip(loss.count).map(|(a, b)| a.saturating_add(b));
        self.lag.losses.entry((type_id, class)).and_modify(add).or_insert(loss);
    }

    /// Queues what was held back: gap notices, and then the events that conflation kept.
    fn catch_up(&mut self, shared: &mut Shared) {
        if !self.lag.losses.is_empty() {
            let mut frames = vec![];
            for ((type_id, _), loss) in std::mem::take(&mut self.lag.losses) {
                loss.put_frame(type_id, &mut frames);
            }
            self.queue.write(&frames, &mut shared.pool);
        }
        if !self.lag.conflation.is_empty() {
            let memory = shared.pool.memory.clone();
            self.lag.conflation.drain(&memory, |frame| {
                self.queue.write(frame, &mut shared.pool);
                self.uncounted += 1;
            });
        }
    }

    /// Asks again for every chunk, since `publisher` may by now name a new connection.
    fn hold(&mut self, publisher: InterfaceId, shared: &mut Shared) {
        shared.handoff.hold(self.id, publisher, true);
        if let Err(at) = self.lag.held.binary_search_by_key(&publisher.0, |held| held.0) {
            self.lag.held.insert(at, publisher);
            self.traffic.holding.add(1);
        }
    }

    fn release(&mut self, shared: &mut Shared) {
        self.lag.held.drain(..).for_each(|publisher| shared.handoff.hold(self.id, publisher, false));
        self.traffic.holding.set(0);
    }

    fn evict(&mut self, cause: &str, shared: &mut Shared) {
        let message = format!("the subscriber is {} bytes behind: {cause}", self.backlog_bytes());
        shared.evictions.push((self.id, Refusal::new(Code::Slow, message)));
        self.stop(shared);
    }
}
