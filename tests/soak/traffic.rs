//! The clients that run throughout: on each router, a publisher and a subscriber for each transport.
//! The first router also has a publisher that trickles, and subscribers that stall.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{Client, Code, Error, Message, Params, SubscriptionId, Transport};
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::raw::{Raw, tick};
use tamis_kit::ticks::{Publisher, number};

use crate::account::{Account, STEADY_DIGITS, Totals};
use crate::site::Site;

const TRANSPORTS: [Transport; 3] = [Transport::Tcp, Transport::Udp, Transport::Shm];
/// The one that trickles, which is source 0, and three on each router.
const SOURCES: usize = 10;
/// Each publisher sends a batch in this time, and each subscriber reads what has come.
const BEAT: Duration = Duration::from_millis(100);
const BATCH: u64 = 10;
/// Some ticks are too large for a datagram, and so take the connection.
const MAX_PADDING: usize = 4_000;
const STALLER: &str = "staller";

/// A tick's number for each source.
type Marks = [AtomicU64; SOURCES];

#[derive(Default)]
struct Signals {
    /// No tick from here on has been published yet.
    unpublished: Marks,
    stall: AtomicBool,
    stop: AtomicBool,
}

pub struct Traffic {
    signals: Arc<Signals>,
    /// For each subscriber, the last tick that it got.
    seen: Vec<Arc<Marks>>,
    threads: Vec<JoinHandle<Totals>>,
}

impl Traffic {
    pub fn start(sites: &[Site; 3]) -> Self {
        let mut traffic = Self { signals: Arc::default(), seen: vec![], threads: vec![] };
        let places = || sites.iter().flat_map(|site| TRANSPORTS.map(|transport| (&site.router, transport)));
        // Subscribers come first, so that they are owed every tick.
        places().for_each(|(router, transport)| traffic.subscribe(router, transport, "steady"));
        TRANSPORTS.into_iter().for_each(|transport| traffic.subscribe(&sites[0].router, transport, STALLER));
        for (source, (router, transport)) in (1..).zip(places()) {
            let publisher = Publisher::new(connect(router, transport, "publisher"), source);
            traffic.spawn(format!("source {source}"), move |signals| {
                publish(publisher, source as usize, signals)
            });
        }
        let raw = Raw::publisher(&sites[0].router);
        traffic.spawn("source 0".to_owned(), |signals| trickle(raw, signals));
        traffic.await_fresh_events();
        traffic
    }

    fn subscribe(&mut self, router: &Router, transport: Transport, name: &'static str) {
        let subscriber = Subscriber::new(connect(router, transport, name), self.seen.len() as u64);
        self.seen.push(subscriber.seen.clone());
        let place = format!("{name} on {} by {transport}", router.get("/v1/stats")["name"]);
        self.spawn(place, move |signals| subscriber.run(name == STALLER, signals));
    }

    fn spawn(&mut self, name: String, work: impl FnOnce(&Signals) -> Totals + Send + 'static) {
        let signals = self.signals.clone();
        self.threads.push(thread::Builder::new().name(name).spawn(move || work(&signals)).unwrap());
    }

    /// Has the stallers stop reading until each has overflowed its queue.
    pub fn stall_until_dropped(&self, router: &Router) {
        let dropped = || -> Vec<u64> {
            let all = router.get("/v1/connections");
            let stallers = all["items"].as_array().unwrap().iter().filter(|item| item["name"] == STALLER);
            stallers.map(|item| item["events_dropped"].as_u64().unwrap()).collect()
        };
        let before = dropped();
        assert_eq!(before.len(), TRANSPORTS.len());
        self.signals.stall.store(true, SeqCst);
        self.await_that("each stalled queue overflows", || {
            dropped().iter().zip(&before).all(|(now, before)| now > before)
        });
        self.signals.stall.store(false, SeqCst);
    }

    /// Waits until each subscriber has a tick from each source that is published after this call. All ticks
    /// before the call are then accounted for.
    pub fn await_fresh_events(&self) {
        let fresh = self.signals.unpublished.each_ref().map(|mark| mark.load(SeqCst));
        self.await_that("every source reaches every subscriber", || {
            self.seen.iter().all(|seen| seen.iter().zip(fresh).all(|(seen, fresh)| seen.load(SeqCst) > fresh))
        });
    }

    fn await_that(&self, what: &str, is_so: impl Fn() -> bool) {
        eventually(what, || {
            assert!(!self.threads.iter().any(JoinHandle::is_finished), "a client has failed");
            thread::sleep(BEAT);
            is_so().then_some(())
        });
    }

    pub fn finish(self) -> Totals {
        self.await_fresh_events();
        self.signals.stop.store(true, SeqCst);
        let mut totals = Totals::default();
        self.threads.into_iter().for_each(|thread| totals.add(thread.join().unwrap()));
        totals
    }
}

fn connect(router: &Router, transport: Transport, name: &str) -> Client {
    router.client_with(|options| {
        (options.transport, options.name, options.reconnect) = (transport, name.to_owned(), PATIENCE);
    })
}

fn publish(mut publisher: Publisher, source: usize, signals: &Signals) -> Totals {
    let mut random = StdRng::seed_from_u64(source as u64);
    while !signals.stop.load(SeqCst) {
        signals.unpublished[source].store(publisher.next + BATCH, SeqCst);
        publisher.padding.resize(random.random_range(0..MAX_PADDING), 0);
        publisher.send(BATCH);
        match publisher.client.sync() {
            Ok(()) | Err(Error::Unconfirmed { .. }) => {}
            Err(error) => assert_eq!(error.code(), Some(Code::Lost), "{error}"),
        }
        thread::sleep(BEAT);
    }
    Totals { published: publisher.next, ..Totals::default() }
}

/// Sends ticks a byte at a time.
fn trickle(mut raw: Raw, signals: &Signals) -> Totals {
    raw.socket.set_nodelay(true).unwrap();
    let mut published = 0;
    while !signals.stop.load(SeqCst) {
        signals.unpublished[0].store(published + 1, SeqCst);
        for byte in tick(published) {
            raw.socket.write_all(&[byte]).unwrap();
            thread::sleep(BEAT / 10);
        }
        published += 1;
    }
    Totals { published, ..Totals::default() }
}

struct Subscriber {
    client: Client,
    subscription: SubscriptionId,
    /// One that matches nothing, and is replaced all the time.
    passing: Option<SubscriptionId>,
    account: Account,
    seen: Arc<Marks>,
    random: StdRng,
}

impl Subscriber {
    fn new(mut client: Client, seed: u64) -> Self {
        client.declare(tamis_kit::ticks::schema()).unwrap();
        let filter = format!("digit < {STEADY_DIGITS} OR digit = :other");
        let subscription = client.subscribe("tick", &filter, Params::new().with("other", 9)).unwrap();
        let (account, random) = (Account::new(SOURCES, 9), StdRng::seed_from_u64(seed));
        Self { client, subscription, passing: None, account, seen: Arc::default(), random }
    }

    fn run(mut self, stalls: bool, signals: &Signals) -> Totals {
        while !signals.stop.load(SeqCst) {
            thread::sleep(BEAT);
            if stalls && signals.stall.load(SeqCst) {
                continue;
            }
            self.read();
            match self.random.random_range(0..6) {
                0 => self.update(signals),
                1 => self.replace_passing(),
                _ => {}
            }
        }
        self.account.totals
    }

    fn read(&mut self) {
        while let Some(message) = self.client.recv_timeout(Duration::ZERO).unwrap() {
            match message {
                Message::Event(delivery) => {
                    let [source, n] = ["source", "n"].map(|field| number(delivery.event(), field));
                    self.account.tick(source as usize, n);
                    self.seen[source as usize].store(n, SeqCst);
                }
                Message::Gap(gap) => self.account.gap(&gap),
                Message::Active(_) => {}
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    fn update(&mut self, signals: &Signals) {
        let other = self.random.random_range(STEADY_DIGITS..10);
        let updated = self.client.update_params(self.subscription, Params::new().with("other", other));
        let in_force = is_confirmed(updated) && !self.client.is_waiting(self.subscription);
        let owed_from = |mark: &AtomicU64| if in_force { mark.load(SeqCst) } else { u64::MAX };
        self.account.updated(other, signals.unpublished.iter().map(owed_from));
    }

    fn replace_passing(&mut self) {
        self.passing.take().into_iter().for_each(|id| self.client.begin_unsubscribe(id).unwrap());
        let filter = format!("digit > 9 AND n BETWEEN {0} AND {0} + 5", self.random.random::<u32>());
        self.passing = Some(self.client.begin_subscribe("tick", &filter, Params::new()).unwrap());
        is_confirmed(self.client.settle());
    }
}

/// While the tree changes, a time-out is a true answer. No other refusal is.
fn is_confirmed(answer: Result<(), Error>) -> bool {
    answer.map_err(|error| assert_eq!(error.code(), Some(Code::Timeout), "{error}")).is_ok()
}
