//! Networks to test on, and numbered events to send through them.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value as Json;
use tamis_client::{Client, EventBuilder, Field, FieldType, GapReason, Message, Publication, Schema, Value};

use crate::process::{PATIENCE, Router, eventually};

/// The CPUs that this process may use.
pub fn cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Three in a row, each of another make: one core, two, and two on epoll.
pub fn chain(args: &[&str]) -> [Router; 3] {
    let cpus = cpus();
    let cores = format!("{},{}", cpus[0], cpus[cpus.len() - 1]);
    let first = Router::start(args);
    let middle = Router::start(&[args, &["--peer", &first.address, "--cores", &cores]].concat());
    let last =
        Router::start(&[args, &["--peer", &middle.address, "--cores", &cores, "--io", "epoll"]].concat());
    await_links(&middle, 2, 0);
    await_links(&first, 1, 0);
    await_links(&last, 1, 0);
    [first, middle, last]
}

/// Three that are all linked. The tree joins the first and the last through the second.
pub fn triangle() -> [Router; 3] {
    let a = Router::start(&[]);
    let b = Router::start(&["--peer", &a.address]);
    let c = Router::start(&["--peer", &a.address, "--peer", &b.address]);
    let mut routers = [a, b, c];
    let middle = eventually("one link stands by", || {
        let states = routers.each_ref().map(link_states);
        let is_settled = states.iter().filter(|&&states| states == (1, 1)).count() == 2;
        states.iter().position(|&states| states == (2, 0)).filter(|_| is_settled)
    });
    routers.swap(1, middle);
    routers
}

pub fn links(router: &Router) -> Vec<Json> {
    serde_json::from_value(router.get("/v1/links")).unwrap()
}

/// How many of a router's links forward, and how many stand by.
pub fn link_states(router: &Router) -> (usize, usize) {
    let links = links(router);
    ["forwarding", "standby"].map(|state| links.iter().filter(|link| link["state"] == state).count()).into()
}

pub fn await_links(router: &Router, forwarding: usize, standby: usize) {
    let what = format!("{forwarding} links forward and {standby} stand by");
    eventually(&what, || (link_states(router) == (forwarding, standby)).then_some(()));
}

/// The sum of one count over a router's links.
pub fn link_total(router: &Router, count: &str) -> u64 {
    links(router).iter().map(|link| link[count].as_u64().unwrap()).sum()
}

/// The type `tick`, with these optional fields added.
pub fn schema(added: &[&str]) -> Schema {
    let mut fields = vec![
        Field::required("n", FieldType::U64),
        Field::required("digit", FieldType::U64),
        Field::required("padding", FieldType::Bytes),
    ];
    fields.extend(added.iter().map(|&name| Field::optional(name, FieldType::U64)));
    Schema::new("tick", fields).unwrap()
}

/// Publishes ticks, numbered from 0. Every added field holds the number too.
pub struct Ticker {
    client: Client,
    publication: Publication,
    builder: EventBuilder,
    pub published: u64,
    pub padding: Vec<u8>,
}

impl Ticker {
    pub fn new(router: &Router, added: &[&str]) -> Self {
        let mut client = router.client();
        let publication = client.advertise(schema(added)).unwrap();
        Self { client, publication, builder: EventBuilder::new(schema(added)), published: 0, padding: vec![] }
    }

    /// Returns once the router has taken them.
    pub fn publish(&mut self, count: u64) {
        let schema = self.builder.schema().clone();
        for n in self.published..self.published + count {
            self.builder
                .put("n", n)
                .unwrap()
                .put("digit", n % 10)
                .unwrap()
                .put("padding", &self.padding[..])
                .unwrap();
            schema.iter().skip(3).for_each(|(added, _)| _ = self.builder.set(added, n).unwrap());
            self.client.publish(&self.publication, self.builder.finish().unwrap()).unwrap();
        }
        self.published += count;
        self.client.sync().unwrap();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Got {
    Tick(u64),
    Gap(GapReason),
    Active,
}

pub fn next_within(subscriber: &mut Client, wait: Duration) -> Option<Got> {
    Some(match subscriber.recv_timeout(wait).unwrap()? {
        Message::Event(delivery) => match delivery.event().field("n") {
            Some(Value::UInt(n)) => Got::Tick(n),
            _ => panic!("{delivery:?} is no tick"),
        },
        Message::Gap(gap) => Got::Gap(gap.reason),
        Message::Active(_) => Got::Active,
        other => panic!("unexpected {other:?}"),
    })
}

pub fn next(subscriber: &mut Client) -> Got {
    next_within(subscriber, PATIENCE).expect("nothing came")
}

/// The next messages are exactly these ticks.
pub fn expect(subscriber: &mut Client, ticks: impl IntoIterator<Item = u64>) {
    ticks.into_iter().for_each(|n| assert_eq!(next(subscriber), Got::Tick(n)));
}

/// Signals the router in the middle of a route while ticks flow, and returns how long it was until
/// they flowed again. They must stay in order, and a notice must stand where any are missing.
pub fn fail_over(signal: Signal) -> Duration {
    let [source, middle, sink] = triangle();
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.subscribe("tick", "", Default::default()).unwrap();
    ticker.publish(100);
    expect(&mut subscriber, 0..100);
    assert_eq!(link_total(&middle, "events_in"), 100);

    ticker.publish(1_000);
    let (struck, mut due, mut announced) = (Instant::now(), 100, false);
    middle.signal(signal);
    let mut rerouted = false;
    let outage = loop {
        assert!(struck.elapsed() < PATIENCE, "delivery did not resume");
        match next_within(&mut subscriber, Duration::from_millis(1)) {
            None => ticker.publish(1),
            Some(Got::Tick(n)) => {
                assert!(n == due || (n > due && announced), "tick {n} came where {due} was due");
                (due, announced) = (n + 1, false);
                if rerouted {
                    break struck.elapsed();
                }
            }
            Some(got) => {
                assert_eq!(got, Got::Gap(GapReason::Route));
                (announced, rerouted) = (true, true);
            }
        }
    };
    ticker.publish(100);
    expect(&mut subscriber, due..ticker.published);
    outage
}
