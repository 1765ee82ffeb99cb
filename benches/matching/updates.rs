//! Matching on one core while another replaces 100,000 subscriptions a second.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};
use std::{mem, thread};

use hdrhistogram::Histogram;
use tamis_contenders::{Beretta, Tamis, compile};
use tamis_index::{BURST, Entry, InterfaceId, Snapshot, Writer};
use tamis_load::score::{Scorecard, Target};
use tamis_load::{Kind, Workload, latency};
use tamis_wire::filter::NormalForm;
use tamis_wire::frame::TypeId;

use crate::timing::{Feed, cpu_time, medians, pin};

const UPDATE_INTERVAL: Duration = Duration::from_micros(10);
const UPDATES_PER_TURN: usize = 50_000;
const SWAP_INTERVAL: Duration = Duration::from_micros(250);

/// A snapshot, and the updates of this turn that it is the first to have.
struct Publication {
    snapshot: Snapshot,
    updates: Range<u32>,
    turn_began: Instant,
}

/// New bounds for the `nth` subscription.
struct Update {
    nth: usize,
    interface: InterfaceId,
    form: NormalForm,
}

struct Churn {
    workload: Workload,
    writer: Writer,
    entries: Vec<Entry>,
    revisions: Vec<u32>,
    next: usize,
}

pub fn measure(size: usize, card: &mut Scorecard) {
    let workload = Workload::new(Kind::Trading, size);
    let mut writer = Writer::new();
    let entries = Tamis::load(&mut writer, TypeId(0), workload.schema(), workload.subscriptions());
    let (mut feed, mut tamis) = (Feed::new(&workload), Tamis::new(writer.snapshot()));
    let mut churn = Churn { workload, writer, entries, revisions: vec![0; size], next: 0 };

    let [calm_ns, churned_ns, p99_ns, host_ns] = medians(|| {
        let updates = churn.draw(UPDATES_PER_TURN);
        let calm_ns = feed.turn::<BURST>(&mut tamis);
        let ((publish, published), (retire, retired)) = (channel(), channel());
        let (churned_ns, delays) = thread::scope(|scope| {
            scope.spawn(|| churn.turn(updates, publish, retired));
            match_while_published(&mut feed, &mut tamis, &published, &retire)
        });
        [calm_ns, churned_ns, delays.value_at_quantile(0.99) as f64, host_p99_ns()]
    });
    card.judge(
        "100k updates/s: matching speed kept",
        100.0 * calm_ns / churned_ns,
        Target::AtLeast(85.0),
        "%",
    );
    let what = format!(
        "100k updates/s: p99 until visible, beyond the host's own {}",
        latency::nanos(host_ns as u64)
    );
    card.judge(what, (p99_ns - host_ns).max(0.0) / 1e6, Target::AtMost(1.0), " ms");

    // Memory may settle at a new level while the first subscriptions are replaced, but not go on rising.
    let [once, twice] = [(); 2].map(|()| {
        churn.replace_all(&mut tamis);
        churn.writer.memory_bytes() as f64
    });
    card.judge("memory after replacing all twice, against once", twice / once, Target::AtMost(1.05), "×");

    let current = churn.revisions.iter().enumerate().map(|(nth, &r)| churn.workload.subscription(nth, r));
    feed.check(&mut [&mut Beretta::new(churn.workload.schema(), current), &mut tamis]);
}

/// How late a thread that only reads the clock sees a turn's updates fall due, at the p99, on the worse of both CPUs.
fn host_p99_ns() -> f64 {
    let watch = |core| {
        pin(core);
        let (began, mut seen, mut delays) = (Instant::now(), 0, latency::histogram());
        while seen < UPDATES_PER_TURN as u32 {
            if let Some(delay) = began.elapsed().checked_sub(UPDATE_INTERVAL * seen) {
                delays.saturating_record(delay.as_nanos() as u64);
                seen += 1;
            }
        }
        delays.value_at_quantile(0.99)
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| watch(0));
        watch(1).max(other.join().expect("it only reads the clock")) as f64
    })
}

/// Gives nanoseconds per event, and how long after it was due each update could be seen.
fn match_while_published(
    feed: &mut Feed,
    tamis: &mut Tamis,
    published: &Receiver<Publication>,
    retire: &Sender<Snapshot>,
) -> (f64, Histogram<u64>) {
    let (mut events, mut seen, cpu_began) = (0, vec![], cpu_time());
    loop {
        match published.try_recv() {
            Ok(Publication { snapshot, updates, turn_began }) => {
                seen.push((updates, turn_began.elapsed()));
                _ = retire.send(mem::replace(&mut tamis.snapshot, snapshot));
            }
            Err(TryRecvError::Empty) => {
                feed.step::<BURST>(tamis);
                events += BURST;
            }
            Err(TryRecvError::Disconnected) => break,
        }
    }
    let event_ns = (cpu_time() - cpu_began).as_nanos() as f64 / events as f64;
    let mut delays = latency::histogram();
    for (updates, at) in seen {
        updates.for_each(|nth| delays.saturating_record((at - UPDATE_INTERVAL * nth).as_nanos() as u64));
    }
    (event_ns, delays)
}

impl Churn {
    /// Applies updates as they fall due, maintains the index in between, and publishes each batch.
    fn turn(&mut self, updates: Vec<Update>, publish: Sender<Publication>, retired: Receiver<Snapshot>) {
        pin(0);
        let (turn_began, mut done, mut updates) = (Instant::now(), 0, updates.into_iter().peekable());
        while updates.peek().is_some() {
            let (first, batch_began) = (done, Instant::now());
            self.writer.maintain();
            while batch_began.elapsed() < SWAP_INTERVAL {
                if let Some(update) = updates.next_if(|_| turn_began.elapsed() >= UPDATE_INTERVAL * done) {
                    self.apply(update);
                    done += 1;
                }
            }
            let snapshot = self.writer.snapshot();
            publish
                .send(Publication { snapshot, updates: first..done, turn_began })
                .expect("the matcher waits");
            retired.try_iter().for_each(drop);
        }
    }

    fn replace_all(&mut self, tamis: &mut Tamis) {
        let batch = SWAP_INTERVAL.div_duration_f64(UPDATE_INTERVAL) as usize;
        for _ in 0..self.entries.len().div_ceil(batch) {
            self.draw(batch).into_iter().for_each(|update| self.apply(update));
            self.writer.maintain();
            tamis.snapshot = self.writer.snapshot();
        }
    }

    /// Subscriptions are drawn independently, so taking them in order scatters updates over the index.
    fn draw(&mut self, count: usize) -> Vec<Update> {
        let update = |_| {
            let nth = self.next;
            self.next = (nth + 1) % self.entries.len();
            self.revisions[nth] += 1;
            let subscription = self.workload.subscription(nth, self.revisions[nth]);
            let form = compile(self.workload.schema(), &subscription).normalize();
            Update { nth, interface: InterfaceId(subscription.interface), form }
        };
        (0..count).map(update).collect()
    }

    fn apply(&mut self, Update { nth, interface, form }: Update) {
        let entry = self.writer.insert(TypeId(0), interface, form);
        self.writer.remove(mem::replace(&mut self.entries[nth], entry));
    }
}
