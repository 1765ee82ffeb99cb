//! Puts a workload through a server, from one thread, and checks every byte that comes back.
//!
//! A [`Plan`] says what is published and who must get it. A [`Dialect`] turns both into bytes before
//! the clock starts, so that a [`Load`] has little to do but write, read and compare.

mod connection;
mod dialect;
mod plan;
mod sockets;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use hdrhistogram::Histogram;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::connection::{Lap, Tally};
pub use self::dialect::{Dialect, Notice, Role, Tamis};
pub use self::plan::Plan;
use self::sockets::{PUBLISHER, Sockets};
use crate::{Kind, latency};

const WRITE_BYTES: u64 = 256 << 10;
/// What may be on its way to one subscriber, and to all. Both are well within any server's queues.
const SUBSCRIBER_WINDOW_BYTES: u64 = 2 << 20;
const WINDOW_BYTES: u64 = 32 << 20;
const REPLACEMENTS_PER_BATCH: usize = 100;
/// An answer queues behind its subscriber's events, so this must cover the whole window's delay.
const BATCHES_IN_FLIGHT: u64 = 256;

/// How fast events are published, or subscriptions replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Not at all.
    Off,
    /// Each once the one before has arrived.
    OneInFlight,
    /// On a schedule that does not slip when the server is late.
    PerSecond(f64),
    /// As fast as the server takes them.
    Max,
}

impl Pace {
    /// How many should have been started, `elapsed` into a run, if `arrived` are complete.
    pub fn due(self, elapsed: Duration, arrived: u64) -> u64 {
        match self {
            Self::Off => 0,
            Self::OneInFlight => arrived + 1,
            Self::PerSecond(rate) => (elapsed.as_secs_f64() * rate) as u64 + 1,
            Self::Max => u64::MAX,
        }
    }

    /// Records the latency of the `events` of a run that have just come. Of very many, evenly spaced
    /// ones stand for the rest. `last_begun` is how far into the run the latest was published.
    pub fn record(self, events: Range<u64>, began: Instant, last_begun: Duration, into: &mut Histogram<u64>) {
        if events.is_empty() {
            return;
        }
        let (now, step) = (began.elapsed(), (events.end - events.start).div_ceil(32));
        for nth in events.clone().step_by(step as usize) {
            let due = match self {
                Self::PerSecond(rate) => Duration::from_secs_f64(nth as f64 / rate),
                _ => last_begun,
            };
            into.saturating_record_n(now.saturating_sub(due).as_nanos() as u64, step.min(events.end - nth));
        }
    }
}

/// What happened in one run.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Events sent to the server.
    pub published: u64,
    /// Deliveries that the plan has for them.
    pub expected: u64,
    /// Deliveries that came, each the right event in the right place.
    pub delivered: u64,
    /// Deliveries that the server announced as lost.
    pub lost: u64,
    /// Subscriptions replaced.
    pub updates: u64,
    /// From the first event to the last delivery.
    pub elapsed: Duration,
    /// Of paced `plain` events to the first subscriber, from the moment that each was due.
    pub latency_ns: Histogram<u64>,
}

impl Default for Outcome {
    fn default() -> Self {
        let (elapsed, latency_ns) = (Duration::ZERO, latency::histogram());
        Self { published: 0, expected: 0, delivered: 0, lost: 0, updates: 0, elapsed, latency_ns }
    }
}

/// Replacements for one subscriber, ending in a fence.
struct Batch {
    connection: usize,
    requests: Vec<u8>,
    count: u64,
}

/// A publisher and its subscribers, connected and subscribed.
pub struct Load<'a> {
    plan: &'a Plan,
    sockets: Sockets,
    publications: Lap,
    /// Events begun since the load connected, and how many of their bytes the socket has taken.
    published: u64,
    written_bytes: u64,
    /// What has yet to be written ahead of the last of them.
    envelope: Vec<u8>,
    /// The most events that are begun at once, and the most deliveries that may then be on their way.
    stride: u64,
    window: u64,
    churn: Vec<Batch>,
    next_batch: usize,
}

impl<'a> Load<'a> {
    /// Publishes to the server at one address, and subscribes at the same or another.
    pub fn connect(
        plan: &'a Plan,
        dialect: Box<dyn Dialect>,
        [source, sink]: [&str; 2],
    ) -> anyhow::Result<Self> {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let mut sockets = Sockets::new(dialect)?;
        sockets.open(source)?;
        sockets.settle(PUBLISHER..PUBLISHER + 1)?;
        let publications =
            Lap::new(0..plan.lap() as u32, |nth, out| sockets.dialect.publication(plan.event(nth), out));

        plan.wanted.iter().try_for_each(|_| sockets.open(sink))?;
        let (dialect, subscribers) = (&*sockets.dialect, &mut sockets.connections[PUBLISHER + 1..]);
        for (nth, subscription) in plan.workload.subscriptions().enumerate() {
            dialect.subscribe(nth, &subscription, &mut subscribers[subscription.interface as usize].output);
        }
        sockets.settle(PUBLISHER + 1..sockets.connections.len())?;

        let (dialect, subscribers) = (&*sockets.dialect, &mut sockets.connections[PUBLISHER + 1..]);
        for (nth, wanted) in plan.wanted.iter().enumerate() {
            // Subscribers that want the same share one copy, which then stays in the cache.
            subscribers[nth].expected = match nth.checked_sub(1) {
                Some(before) if plan.wanted[before] == *wanted => subscribers[before].expected.clone(),
                _ => Lap::new(wanted.iter().copied(), |nth, out| dialect.delivery(plan.event(nth), out)),
            };
        }

        let frame_bytes = publications.frame_bytes as u64;
        let window = WINDOW_BYTES.min(SUBSCRIBER_WINDOW_BYTES * subscribers.len() as u64) / frame_bytes;
        let fan_out = plan.deliveries(plan.lap()).div_ceil(plan.lap()).max(1);
        let write_bytes = WRITE_BYTES.min(sockets.dialect.envelope_bytes() as u64);
        let stride = (write_bytes / frame_bytes).min(window / fan_out / 2).max(1);
        Ok(Self {
            plan,
            sockets,
            publications,
            published: 0,
            written_bytes: 0,
            envelope: vec![],
            stride,
            window,
            churn: vec![],
            next_batch: 0,
        })
    }

    /// Works out the replacements, which a run needs before it can churn: each subscription that
    /// has one changes to it, and on the next pass changes back.
    pub fn prepare_churn(&mut self) -> anyhow::Result<()> {
        let (workload, dialect) = (&self.plan.workload, &*self.sockets.dialect);
        let mut shares = vec![vec![]; workload.interfaces()];
        for (nth, new) in self.plan.replacements() {
            shares[new.interface as usize].push((nth, new));
        }
        let mut batches: Vec<_> =
            shares.iter().flat_map(|share| share.chunks(REPLACEMENTS_PER_BATCH)).collect();
        batches.sort_by_key(|batch| batch[0].0);
        for (batch, back) in
            [false, true].into_iter().flat_map(|back| batches.iter().map(move |&batch| (batch, back)))
        {
            let mut requests = vec![];
            for (nth, new) in batch {
                let old = back.then(|| workload.subscription(*nth, 0));
                dialect.replace(*nth, old.as_ref().unwrap_or(new), &mut requests);
            }
            ensure!(
                dialect.fence(Role::Subscriber, &mut requests),
                "this server has no subscriptions to replace"
            );
            let connection = PUBLISHER + 1 + batch[0].1.interface as usize;
            self.churn.push(Batch { connection, requests, count: batch.len() as u64 });
        }
        ensure!(!self.churn.is_empty(), "no subscription can change and still get the same events: use more");
        Ok(())
    }

    /// Publishes and churns for `duration`, and waits for all that is then due. An event that is
    /// wrong, out of order, surplus, or missing without a notice is an error.
    pub fn run(&mut self, duration: Duration, events: Pace, churn: Pace) -> anyhow::Result<Outcome> {
        let (first, before) = (self.published, self.sockets.tally);
        let is_timed = self.plan.workload.kind() == Kind::Plain && events != Pace::Max;
        let (mut updates, mut latency_ns) = (0, latency::histogram());
        let (began, mut last_begun) = (Instant::now(), Duration::ZERO);
        self.sockets.note_activity();
        loop {
            let (now, arrived) = (began.elapsed(), self.arrived(first));
            if now < duration {
                if self.begin_events(first.saturating_add(events.due(now, arrived)))? {
                    last_begun = now;
                }
                updates += self.begin_batches(churn.due(now, updates).saturating_sub(updates));
            } else if self.is_drained() {
                break;
            }
            self.write_events()?;
            self.sockets.poll()?;
            if is_timed {
                events.record(arrived..self.arrived(first), began, last_begun, &mut latency_ns);
            }
        }
        self.sockets.settle(PUBLISHER..PUBLISHER + 1)?;
        let elapsed = began.elapsed();
        self.check_totals()?;
        let Tally { delivered, lost, .. } = self.sockets.tally;
        Ok(Outcome {
            published: self.published - first,
            expected: self.plan.deliveries(self.published) - self.plan.deliveries(first),
            delivered: delivered - before.delivered,
            lost: lost - before.lost,
            updates,
            elapsed,
            latency_ns,
        })
    }

    /// How many of a `plain` run's events the first subscriber has had.
    fn arrived(&self, first: u64) -> u64 {
        self.sockets.connections[PUBLISHER + 1].accounted.saturating_sub(first)
    }

    fn in_flight(&self) -> u64 {
        self.plan
            .deliveries(self.published)
            .saturating_sub(self.sockets.tally.delivered + self.sockets.tally.lost)
    }

    fn unwritten_bytes(&self) -> u64 {
        self.published * self.publications.frame_bytes as u64 - self.written_bytes
    }

    fn is_drained(&self) -> bool {
        self.unwritten_bytes() == 0 && self.in_flight() == 0 && self.sockets.tally.open_fences == 0
    }

    /// Commits to further events, up to `due` in all, if there is room for them.
    fn begin_events(&mut self, due: u64) -> anyhow::Result<bool> {
        if self.is_drained() {
            self.sockets.note_activity();
        }
        let has_room = self.unwritten_bytes() == 0 && self.in_flight() <= self.window;
        let begins = has_room && self.sockets.connections[PUBLISHER].flush()? && due > self.published;
        if begins {
            self.published = due.min(self.published + self.stride);
            self.sockets.dialect.envelope(self.unwritten_bytes() as usize, &mut self.envelope);
        }
        Ok(begins)
    }

    fn write_events(&mut self) -> anyhow::Result<()> {
        let rest = self.publications.rest(self.written_bytes);
        let bytes = &rest[..rest.len().min(self.unwritten_bytes() as usize)];
        if !bytes.is_empty() {
            self.written_bytes +=
                self.sockets.connections[PUBLISHER].write_after(&mut self.envelope, bytes)? as u64;
        }
        Ok(())
    }

    /// Sends the replacements that are due, as far as there is room, and says how many they were.
    fn begin_batches(&mut self, due: u64) -> u64 {
        let mut sent = 0;
        while sent < due && self.sockets.tally.open_fences < BATCHES_IN_FLIGHT {
            let batch = self.churn.get(self.next_batch).expect("churn is prepared before it is run");
            self.next_batch = (self.next_batch + 1) % self.churn.len();
            self.sockets.send_fenced(batch.connection, &batch.requests);
            sent += batch.count;
        }
        sent
    }

    /// Lets any surplus event arrive, and holds each subscriber to its own count.
    fn check_totals(&mut self) -> anyhow::Result<()> {
        self.sockets.settle(PUBLISHER + 1..self.sockets.connections.len())?;
        for (nth, subscriber) in self.sockets.connections[PUBLISHER + 1..].iter().enumerate() {
            let (came, due) = (subscriber.accounted, self.plan.deliveries_to(nth, self.published));
            ensure!(came == due, "subscriber {nth} got {came} events, where {due} were due");
        }
        Ok(())
    }
}
