//! What waits for a link: a queue for each stream, and for each page that passes through. Tokens take turns, and
//! within a token's turn its streams do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tamis_wire::frame::TypeId;
use tamis_wire::message::history::Stamp;

use super::round_robin::{QUANTUM_BYTES, RoundRobin};
use crate::forward::egress::Shared;
use crate::forward::runs::{Feeder, Run, Runs};
use crate::memory::Account;

/// Pages and values take their turns as if they had one token.
const PAGES_TOKEN: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlowId {
    Stream {
        origin: u64,
        stream: u32,
    },
    /// By the peer's number for its fetch.
    Page(u64),
    /// All that concerns current values.
    Values,
}

impl FlowId {
    #[inline]
    pub fn of(stamp: &Stamp) -> Self {
        Self::Stream { origin: stamp.epoch, stream: stamp.stream }
    }
}

/// It exists while anything of it waits, or is held or missing.
pub struct Flow {
    runs: Runs,
    /// The token under which it waits for a turn, while it does.
    turn: Option<u32>,
    token: u32,
    /// Whether the peer has asked for a pause.
    is_paused: bool,
    /// The core of its stream.
    pub core: u8,
    /// Those whom it holds back.
    pub feeders: Vec<Feeder>,
    /// The types of what it has been given or has missed. [`TypeId::ANY`] if those may be any.
    pub types: Vec<TypeId>,
    /// The live events that it has missed since it was last level.
    pub missed_events: u64,
    lag: Lag,
}

/// Whether a stream is losing ground.
#[derive(Default)]
struct Lag {
    since: Duration,
    /// The bytes that have come live, less those that have been sent; and the most that this was at a tick.
    debt: i64,
    peak: i64,
    /// When its newest event arrived at the origin, and the last that was sent.
    newest_ns: u64,
    sent_ns: Option<u64>,
}

impl Flow {
    pub fn bytes(&self) -> usize {
        self.runs.bytes()
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty() && !self.is_paused
    }

    /// The stamp of the oldest run that waits.
    pub fn first_stamp(&self) -> Option<Stamp> {
        self.runs.front()?.stamp
    }

    /// A live run has come, and has been queued or missed.
    pub fn handle_live(&mut self, run: &Run<'_>) {
        if let Some(stamp) = run.stamp.filter(Stamp::is_recorded) {
            (self.core, self.lag.newest_ns) = (stamp.core, stamp.time_ns);
            self.lag.sent_ns.get_or_insert(stamp.time_ns);
            self.lag.debt += run.frames.len() as i64;
            self.note_type(run.type_id());
        }
    }

    pub fn note_type(&mut self, type_id: TypeId) {
        if let Err(at) = self.types.binary_search(&type_id) {
            self.types.insert(at, type_id);
        }
    }

    /// Whether it is further behind than `bound`, has been behind for so long, and is still losing ground.
    pub fn poll_too_slow(&mut self, bound: Duration, now: Duration) -> bool {
        let Lag { since, debt, peak, newest_ns, sent_ns } = self.lag;
        self.lag.peak = peak.max(debt);
        let behind = Duration::from_nanos(newest_ns.saturating_sub(sent_ns.unwrap_or(newest_ns)));
        debt > peak && behind >= bound && now - since >= bound
    }
}

pub struct Flows {
    flows: BTreeMap<FlowId, Flow>,
    tokens: RoundRobin<u32>,
    by_token: BTreeMap<u32, RoundRobin<FlowId>>,
    bytes: usize,
    account: Arc<Account>,
}

impl Flows {
    pub fn new(account: Arc<Account>) -> Self {
        let (flows, tokens, by_token) = Default::default();
        Self { flows, tokens, by_token, bytes: 0, account }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether nothing waits for a turn, and nothing is known of this flow.
    #[inline]
    pub fn is_clear_for(&self, id: FlowId) -> bool {
        self.tokens.is_empty() && !self.flows.contains_key(&id)
    }

    /// Whether a flow has no room for so many more bytes. It may hold no more than is still free, so the longest
    /// gives way first.
    #[inline]
    pub fn is_full(&self, id: FlowId, bytes: usize, shared: &Shared) -> bool {
        self.flows.get(&id).is_some_and(|Flow { runs, .. }| {
            let free = shared.queue_capacity().saturating_sub(self.bytes);
            !runs.is_empty() && (runs.bytes() + bytes > free || !runs.can_afford(bytes))
        })
    }

    pub fn get(&mut self, id: FlowId) -> Option<&mut Flow> {
        self.flows.get_mut(&id)
    }

    pub fn open(&mut self, id: FlowId, now: Duration) -> &mut Flow {
        self.flows.entry(id).or_insert_with(|| Flow {
            runs: Runs::new(&self.account),
            turn: None,
            token: PAGES_TOKEN,
            is_paused: false,
            core: 0,
            feeders: vec![],
            types: vec![],
            missed_events: 0,
            lag: Lag { since: now, ..Lag::default() },
        })
    }

    /// Each of an origin's streams.
    pub fn of_origin(&self, origin: u64) -> impl Iterator<Item = (u32, &Flow)> {
        let [first, last] = [0, u32::MAX].map(|stream| FlowId::Stream { origin, stream });
        self.flows.range(first..=last).filter_map(|(id, flow)| match id {
            FlowId::Stream { stream, .. } => Some((*stream, flow)),
            FlowId::Page(_) | FlowId::Values => None,
        })
    }

    pub fn ids(&self) -> Vec<FlowId> {
        self.flows.keys().copied().collect()
    }

    pub fn push(&mut self, id: FlowId, run: Run<'_>, shared: &mut Shared) {
        let flow = self.open(id, shared.now);
        if let (FlowId::Stream { .. }, Some(stamp)) = (id, run.stamp.filter(Stamp::is_recorded)) {
            (flow.token, flow.core) = (stamp.token, stamp.core);
        }
        flow.runs.push(run, &mut shared.spares);
        self.resize(self.bytes + run.frames.len(), shared);
        self.review(id);
    }

    pub fn set_paused(&mut self, id: FlowId, is_paused: bool, now: Duration) {
        self.open(id, now).is_paused = is_paused;
        self.review(id);
    }

    /// Drops what waits of a flow, and starts to measure its lag anew. Returns how many events it has lost.
    pub fn clear(&mut self, id: FlowId, shared: &Shared) -> u64 {
        let Some(flow) = self.flows.get_mut(&id) else { return 0 };
        let (bytes, events) =
            (flow.runs.bytes(), flow.runs.clear() + std::mem::take(&mut flow.missed_events));
        flow.lag = Lag { since: shared.now, ..Lag::default() };
        self.resize(self.bytes - bytes, shared);
        self.review(id);
        events
    }

    pub fn remove(&mut self, id: FlowId, shared: &Shared) -> Option<Flow> {
        self.clear(id, shared);
        self.flows.remove(&id)
    }

    /// Gives `send` the next frames of the flow whose turn it is, about `room` bytes at most. Returns that flow.
    pub fn send_next(
        &mut self,
        room: usize,
        shared: &mut Shared,
        send: impl FnOnce(FlowId, Run<'_>, &mut Shared),
    ) -> Option<FlowId> {
        let turns = self.by_token.get_mut(&self.tokens.next()?)?;
        let (id, is_alone) = (turns.next()?, turns.has_one() && self.tokens.has_one());
        let flow = self.flows.get_mut(&id)?;
        let run = flow.runs.front()?.within(if is_alone { room } else { QUANTUM_BYTES });
        let (count, bytes, stamp) = (run.count, run.frames.len(), run.stamp.filter(Stamp::is_recorded));
        send(id, run, shared);
        flow.runs.advance(count, bytes, &mut shared.spares);
        flow.lag.debt -= bytes as i64;
        flow.lag.sent_ns = stamp.map(|stamp| stamp.time_ns).or(flow.lag.sent_ns);
        turns.charge(bytes);
        self.tokens.charge(bytes);
        self.resize(self.bytes - bytes, shared);
        self.review(id);
        Some(id)
    }

    /// A flow waits for a turn exactly while it has something that it may send.
    fn review(&mut self, id: FlowId) {
        let Some(flow) = self.flows.get_mut(&id) else { return };
        match (flow.turn, !flow.runs.is_empty() && !flow.is_paused) {
            (None, true) => {
                let turns = self.by_token.entry(*flow.turn.insert(flow.token)).or_default();
                if turns.is_empty() {
                    self.tokens.add(flow.token);
                }
                turns.add(id);
            }
            (Some(token), false) => {
                flow.turn = None;
                let turns = self.by_token.entry(token).or_default();
                turns.remove(id);
                if turns.is_empty() {
                    self.by_token.remove(&token);
                    self.tokens.remove(token);
                }
            }
            _ => {}
        }
    }

    fn resize(&mut self, bytes: usize, shared: &Shared) {
        shared.pool.memory.resize(std::mem::replace(&mut self.bytes, bytes), bytes);
    }
}
