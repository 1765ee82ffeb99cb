//! Networks to test on, and numbered events to send through them.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value as Json;
use tamis_client::{
    Client, EventBuilder, Field, FieldType, GapReason, Message, Options, Publication, Schema, Value,
};

use crate::process::{PATIENCE, Router, eventually, isolated, own_loopback};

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

/// Four, each linked to the next.
pub fn ring(programs: [&Path; 4]) -> [Router; 4] {
    let (any_port, mut routers) = (format!("{}:0", own_loopback()), Vec::<Router>::new());
    for program in programs {
        let peers = routers.last().into_iter().chain(routers.first().filter(|_| routers.len() == 3));
        let args =
            Vec::from_iter(peers.flat_map(|peer| ["--peer", &peer.address]).chain(["--listen", &any_port]));
        routers.push(Router::start_as(isolated(program), &args));
    }
    let routers = routers.try_into().ok().unwrap();
    await_ring(&routers);
    routers
}

/// Signals one router of a [`ring`], and starts this build in its place once it has ended.
pub fn replace_in_ring(routers: &mut [Router; 4], nth: usize, signal: Signal) {
    routers[nth].signal(signal);
    routers[nth].wait();
    let peers: &[usize] = [&[][..], &[0], &[1], &[2, 0]][nth];
    let args = peers.iter().flat_map(|&peer| ["--peer", &routers[peer].address]);
    routers[nth] = Router::start(&Vec::from_iter(args.chain(["--listen", &routers[nth].address])));
    await_ring(routers);
}

fn await_ring(routers: &[Router; 4]) {
    eventually("one link of the ring stands by", || {
        let mut states = routers.each_ref().map(link_states);
        states.sort_unstable();
        (states == [(1, 1), (1, 1), (2, 0), (2, 0)]).then_some(())
    });
}

/// A client that calls the `first` of these routers, and the others in turn when that fails.
pub fn roaming_client(routers: &[Router], first: usize, adjust: impl FnOnce(&mut Options)) -> Client {
    let list = routers.iter().cycle().skip(first).take(routers.len()).map(|router| &*router.address);
    let mut options = Options::default();
    (options.timeout, options.reconnect) = (PATIENCE, PATIENCE);
    adjust(&mut options);
    Client::connect_with(&Vec::from_iter(list).join(","), &options).unwrap()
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
        Self::with_client(router.client(), added)
    }

    pub fn with_client(mut client: Client, added: &[&str]) -> Self {
        let publication = client.advertise(schema(added)).unwrap();
        Self { client, publication, builder: EventBuilder::new(schema(added)), published: 0, padding: vec![] }
    }

    /// Publishes 100,000 a second, for as long as `goes_on` says, which is told how many there have been.
    pub fn publish_steadily(&mut self, mut goes_on: impl FnMut(u64) -> bool) {
        let (began, before) = (Instant::now(), self.published);
        while goes_on(self.published) {
            let due = Duration::from_micros(10 * (self.published - before));
            std::thread::sleep(due.saturating_sub(began.elapsed()));
            self.publish(500);
        }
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
        // A subscriber that has resumed gets this at no fixed place.
        Message::Level => return next_within(subscriber, wait),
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

/// Signals the router in the middle of a route while ticks flow, and returns their longest pause. None may be missing.
pub fn fail_over(signal: Signal) -> Duration {
    fail_over_in(&triangle(), signal)
}

/// The same for a [`triangle`] that may have other work.
pub fn fail_over_in([source, middle, sink]: &[Router; 3], signal: Signal) -> Duration {
    let (mut ticker, mut subscriber) = (Ticker::new(source, &[]), sink.client());
    subscriber.subscribe("tick", "", Default::default()).unwrap();
    ticker.publish(100);
    expect(&mut subscriber, 0..100);
    assert!(link_total(middle, "events_in") >= 100);

    let links_before = link_states(sink);
    ticker.publish(1_000);
    middle.signal(signal);
    let (mut due, mut heard, mut outage, mut end) = (100, Instant::now(), Duration::ZERO, None);
    while end.is_none_or(|end| due <= end) {
        assert!(heard.elapsed() < PATIENCE, "delivery did not resume");
        if let Some(got) = next_within(&mut subscriber, Duration::from_millis(1)) {
            assert_eq!(got, Got::Tick(due));
            (due, outage, heard) = (due + 1, outage.max(heard.elapsed()), Instant::now());
        } else {
            end = end.or_else(|| (link_states(sink) != links_before).then_some(ticker.published));
            ticker.publish(1);
        }
    }
    ticker.publish(100);
    expect(&mut subscriber, due..ticker.published);
    outage
}
