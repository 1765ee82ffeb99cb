//! The thread that publishes and receives. It keeps no statistics, so that they cannot delay it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use tamis_client::{Client, Code, Message, Params, Publication};
use tamis_wire::{Event, Schema};

use super::excerpt::Excerpt;
use super::schedule::{Lateness, Schedule};
use super::tracker::Tracker;
use super::{Clients, Plan, Sample, Status, Update};
use crate::report::Lag;
use crate::{Batch, Capture, Ending, Error, Item, Kind, Nanos, SECOND, Tally};

/// Events decoded at once: few while keeping time, since nothing is received meanwhile.
const PUNCTUAL_BATCH: usize = 32;
const HURRIED_BATCH: usize = 1024;
/// A sleep may overshoot by about this much, so the last of each wait is spent polling.
const SPIN: Nanos = 200_000;
const UPDATE_INTERVAL: Nanos = SECOND / 10;
const UPDATE_SAMPLES: usize = 2048;
/// Once the router has taken an event, a silence this long means that it is not coming.
const GRACE: Nanos = 2 * SECOND;

pub(super) struct Player {
    publisher: Client,
    subscriber: Option<Client>,
    /// By kind.
    publications: Vec<Publication>,
    excerpt: Excerpt,
    schedule: Schedule,
    tracker: Tracker,
    lateness: Lateness,
    origin: Instant,
    /// The clock as it was last read.
    now: Nanos,
    /// What the clock said when the replay began to pass over events that it does not play.
    paused_at: Option<Nanos>,
    next_due: Nanos,
    unflushed: u64,
    /// When the latest event was sent or delivered.
    last_activity: Nanos,
    /// The counts of the passes that are over, and of this one.
    tallies: (Tally, Tally),
    progress: Option<f64>,
    samples: Vec<Sample>,
    updates: SyncSender<Update>,
    updated: Nanos,
    stop: Arc<AtomicBool>,
}

impl Player {
    pub fn new(plan: &Plan, clients: Clients, updates: SyncSender<Update>, stop: Arc<AtomicBool>) -> Self {
        let Clients { publisher, subscriber } = clients;
        let tracker =
            if subscriber.is_some() { Tracker::new(&plan.subscriptions) } else { Tracker::of_nothing() };
        Self {
            publisher,
            subscriber,
            publications: vec![],
            schedule: Schedule::new(plan.pace),
            tracker,
            excerpt: Excerpt::new(&plan.span),
            lateness: Lateness::default(),
            origin: Instant::now(),
            now: 0,
            paused_at: None,
            next_due: 0,
            unflushed: 0,
            last_activity: 0,
            tallies: Default::default(),
            progress: None,
            samples: Vec::with_capacity(UPDATE_SAMPLES),
            updates,
            updated: 0,
            stop,
        }
    }

    pub fn run(mut self, capture: Capture, plan: &Plan) -> Result<Option<Ending>, Error> {
        let outcome = self.play(capture, plan);
        self.tracker.count_lost(self.tracker.awaited());
        self.update();
        outcome
    }

    fn play(&mut self, mut capture: Capture, plan: &Plan) -> Result<Option<Ending>, Error> {
        for pass in 0..plan.loops {
            if pass > 0 {
                capture = Capture::open(&plan.path, plan.feed.as_deref())?;
                capture.set_directory(&plan.directory);
                let (past, present) = &mut self.tallies;
                *past += &std::mem::take(present);
                self.schedule.splice();
                self.excerpt = Excerpt::new(&plan.span);
            }
            while !self.is_stopped() && !self.excerpt.is_over() && self.step(&mut capture)? {
                self.progress =
                    capture.progress().map(|share| (f64::from(pass) + share) / f64::from(plan.loops));
            }
            if self.is_stopped() || capture.verdict().is_err() {
                break;
            }
        }
        self.drain(0)?;
        self.publisher.sync()?;
        capture.verdict()?;
        if !self.is_stopped() {
            if self.tracker.deliveries.published == 0 && !plan.span.is_all() {
                return Err(Error::EmptySpan {
                    name: capture.name().to_owned(),
                    span: plan.span.to_string(),
                });
            }
            // A type may have its first event after the span.
            self.tracker.check_types(capture.ending().is_none())?;
        }
        Ok(capture.ending().cloned())
    }

    /// Decodes one batch and publishes it. False at the end of the capture.
    fn step(&mut self, capture: &mut Capture) -> Result<bool, Error> {
        if capture.may_wait() {
            self.drain(0)?;
            self.update();
        }
        let is_behind = self.now > self.next_due.saturating_add(Lateness::TOLERANCE)
            || self.schedule.is_flat_out()
            || self.paused_at.is_some();
        let more = capture.advance(if is_behind { HURRIED_BATCH } else { PUNCTUAL_BATCH });
        let batch = capture.batch();
        self.tallies.1.clone_from(batch.tally());
        if batch.types().len() > self.publications.len() {
            self.set_up(batch, capture.has_fixed_types())?;
        }
        self.read_clock();
        for item in batch.items() {
            match item {
                Item::Event { time, kind, event } => match self.excerpt.admits(time)? {
                    true => self.publish(time, kind, event)?,
                    false => self.pause()?,
                },
                Item::Gap { .. } if !self.excerpt.is_playing() => {}
                Item::Gap { kinds, count } => {
                    self.publications[kinds]
                        .iter()
                        .try_for_each(|it| self.publisher.announce_gap(it, count))?;
                }
            }
            if self.is_stopped() {
                break;
            }
        }
        self.flush()?;
        self.receive(0)?;
        Ok(more)
    }

    /// Advertises and subscribes to the new types. The clock stands still meanwhile.
    fn set_up(&mut self, batch: &Batch, are_all: bool) -> Result<(), Error> {
        self.drain(0)?;
        let began = if self.publications.is_empty() { self.origin } else { Instant::now() };
        let types = &batch.types()[self.publications.len()..];
        let filters =
            types.iter().map(|schema| self.tracker.add_type(schema)).collect::<Result<Vec<_>, _>>()?;
        if are_all {
            self.tracker.check_types(true)?;
        }
        for schema in types {
            self.publications.push(self.publisher.advertise(schema.clone())?);
        }
        if let Some(subscriber) = &mut self.subscriber {
            subscribe(subscriber, types, &filters)?;
        }
        self.origin += began.elapsed();
        Ok(())
    }

    /// Stops the clock, so that reading what is not played counts as neither latency nor lateness.
    fn pause(&mut self) -> Result<(), Error> {
        if self.paused_at.is_none() {
            let began = self.read_clock();
            self.drain(0)?;
            self.lateness.excuse(self.now - began);
            self.paused_at = Some(self.now);
        }
        Ok(())
    }

    fn resume(&mut self, paused_at: Nanos) {
        self.origin = Instant::now() - Duration::from_nanos(paused_at);
        (self.now, self.updated) = (paused_at, paused_at);
    }

    #[inline]
    fn publish(&mut self, captured: Nanos, kind: Kind, event: Event<'_>) -> Result<(), Error> {
        if let Some(paused_at) = self.paused_at.take() {
            self.resume(paused_at);
        }
        if self.tracker.is_full() {
            let began = self.read_clock();
            self.drain(self.tracker.awaited() - 1)?;
            self.lateness.excuse(self.now - began);
        }
        self.next_due = self.schedule.due(captured).unwrap_or(self.now);
        if self.next_due > self.now && !self.wait()? {
            return Ok(());
        }
        let publication = &self.publications[kind.0];
        // Each pass has its own copy of the type, and the client is quickest with the one it knows.
        self.publisher.publish(publication, Event::trusted(publication.schema(), event.as_bytes()))?;
        self.tracker.published(kind, event, self.next_due);
        self.lateness.sent(self.now - self.next_due);
        self.unflushed += 1;
        Ok(())
    }

    /// Receives until the next event is due. False if the replay was stopped first.
    fn wait(&mut self) -> Result<bool, Error> {
        self.flush()?;
        while self.now < self.next_due {
            if self.is_stopped() {
                return Ok(false);
            }
            let sleep = (self.next_due - self.now).saturating_sub(SPIN).min(UPDATE_INTERVAL);
            if sleep == 0 {
                // The router may be waiting for this very core.
                std::thread::yield_now();
            }
            self.receive(sleep)?;
        }
        Ok(true)
    }

    fn flush(&mut self) -> Result<(), Error> {
        let began = self.read_clock();
        self.publisher.flush()?;
        // A write that takes this long was waiting for room.
        if self.read_clock() - began > Lateness::TOLERANCE {
            self.lateness.excuse(self.now - began);
        }
        if self.unflushed > 0 {
            let late = (!self.schedule.is_flat_out()).then(|| self.lateness.take_recent());
            self.samples.push(Sample::Sent { at: began, count: std::mem::take(&mut self.unflushed), late });
            self.last_activity = self.now;
        }
        Ok(())
    }

    /// Receives until at most `left` events are awaited. Those that never come are lost.
    fn drain(&mut self, left: usize) -> Result<(), Error> {
        self.flush()?;
        let (mut heard, mut confirmed) = (self.now, false);
        while self.tracker.awaited() > left {
            self.receive(UPDATE_INTERVAL)?;
            heard = heard.max(self.last_activity);
            match (self.now - heard > GRACE, confirmed) {
                (false, _) => {}
                (true, true) => self.tracker.count_lost(self.tracker.awaited()),
                (true, false) => {
                    self.publisher.sync()?;
                    (heard, confirmed) = (self.read_clock(), true);
                }
            }
        }
        Ok(())
    }

    /// Waits at most `timeout` for one read's worth of deliveries, which all get the same time.
    fn receive(&mut self, timeout: Nanos) -> Result<(), Error> {
        let Some(subscriber) = &mut self.subscriber else {
            std::thread::sleep(Duration::from_nanos(timeout));
            self.read_clock();
            self.update_if_due();
            return Ok(());
        };
        for is_first in std::iter::once(true).chain(std::iter::repeat(false)) {
            let received = match is_first {
                true => subscriber.recv_timeout(Duration::from_nanos(timeout)),
                false => subscriber.recv_buffered(),
            };
            if is_first {
                self.now = self.origin.elapsed().as_nanos() as Nanos;
            }
            // By reference, since moving the message out costs as much as all the rest.
            let Ok(Some(Message::Event(delivery))) = &received else {
                if received?.is_none() {
                    break;
                }
                continue;
            };
            let Some(due) = self.tracker.delivered(delivery.event()) else { continue };
            self.last_activity = self.now;
            match self.samples.last_mut() {
                Some(Sample::Delivered { due: same, at, count }) if (*same, *at) == (due, self.now) => {
                    *count += 1
                }
                _ => self.samples.push(Sample::Delivered { due, at: self.now, count: 1 }),
            }
        }
        self.update_if_due();
        Ok(())
    }

    fn update_if_due(&mut self) {
        if self.samples.len() >= UPDATE_SAMPLES / 2
            || self.now.saturating_sub(self.updated) >= UPDATE_INTERVAL
        {
            self.update();
        }
    }

    fn update(&mut self) {
        let mut tally = self.tallies.0.clone();
        tally += &self.tallies.1;
        let status = Status {
            tally,
            deliveries: self.tracker.snapshot(),
            lag: Lag { late_events: self.lateness.events, worst_ns: self.lateness.worst },
            elapsed: self.last_activity,
            next_due_in: self.next_due.saturating_sub(self.now),
            progress: self.progress,
        };
        let samples = std::mem::replace(&mut self.samples, Vec::with_capacity(UPDATE_SAMPLES));
        if self.updates.send(Update { samples, status }).is_err() {
            self.stop.store(true, Relaxed);
        }
        self.updated = self.now;
    }

    fn read_clock(&mut self) -> Nanos {
        self.now = self.origin.elapsed().as_nanos() as Nanos;
        self.now
    }

    #[inline]
    fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

/// Subscribes to each of the advertised `types` with its `filters`.
fn subscribe(subscriber: &mut Client, types: &[Arc<Schema>], filters: &[Vec<String>]) -> Result<(), Error> {
    let mut made = vec![];
    for (schema, filters) in types.iter().zip(filters) {
        for filter in filters {
            made.push((schema.name(), subscriber.begin_subscribe(schema.name(), filter, Params::new())?));
        }
    }
    subscriber.settle().map_err(|error| match error.code() {
        Some(Code::Denied) => Error::MayNotSubscribe(error),
        _ => error.into(),
    })?;
    // An advertisement is in force on every router that the publisher's can reach.
    match made.into_iter().find(|&(_, id)| subscriber.is_waiting(id)) {
        None => Ok(()),
        Some((type_name, _)) => Err(Error::Subscribe {
            type_name: type_name.to_owned(),
            cause: "the subscriber's router has not heard of it. Is it linked to the publisher's?".to_owned(),
        }),
    }
}
