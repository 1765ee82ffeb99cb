//! What links cost, and how they bear a flood, a million subscriptions and a mesh. All with real processes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tamis_client::{Client, EventBuilder, Field, FieldType, Params, Schema};
use tamis_kit::hosts::ROUTER_V4;
use tamis_kit::network::{
    Got, Ticker, await_links, expect, fail_over, fail_over_in, link_states, next, triangle,
};
use tamis_kit::process::{Router, eventually};
use tamis_load::score::{Scorecard, TURNS, Target, median};

use crate::cable::SlowCable;

const SUBSCRIPTIONS: u64 = 1_000_000;
const ALARMS: u32 = 3_000;
const ALARM_INTERVAL: Duration = Duration::from_millis(10);
const MESH_ROUTERS: usize = 36;
const MESH_TIME: Duration = Duration::from_secs(10);

pub fn failover(card: &mut Scorecard) {
    for (name, signal, limit_ms) in [("-9", Signal::KILL, 1_000.0), ("-STOP", Signal::STOP, 5_000.0)] {
        let worst = (0..TURNS).map(|_| fail_over(signal)).max().unwrap_or_default();
        card.judge(
            format!("Outage after `kill {name}`, worst of {TURNS}"),
            ms(worst),
            Target::AtMost(limit_ms),
            " ms",
        );
    }
}

/// A flood over a slow cable, between two network namespaces.
pub fn congestion(card: &mut Scorecard) {
    let (_cable, [near, far]) = SlowCable::new();
    near.enter(|| {
        let door = Router::start(&["--listen", &format!("{ROUTER_V4}:7420"), "--insecure"]);
        let leaf = far.enter(|| Router::start(&["--peer", &door.address]));
        await_links(&door, 1, 0);
        let [mut drain, mut watcher] = far.enter(|| [leaf.client(), leaf.client()]);
        let mut flood = door.client();
        let quotes = flood.advertise(quote()).unwrap();
        drain.subscribe("quote", "", Params::new()).unwrap();
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut builder = EventBuilder::new(quote());
                let event = builder
                    .put("symbol", &*"S".repeat(48))
                    .unwrap()
                    .put("price", 1)
                    .unwrap()
                    .finish()
                    .unwrap();
                while !is_over.load(Relaxed) {
                    (0..1_000).for_each(|_| flood.publish(&quotes, event).unwrap());
                    flood.flush().unwrap();
                    thread::sleep(Duration::from_millis(10));
                }
            });
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    drain.recv_timeout(Duration::from_millis(100)).unwrap();
                }
            });
            let p99 = alarms(Ticker::new(&door, &[]), &mut watcher);
            card.judge("Alarms beside a flood, none lost: p99", ms(p99), Target::AtMost(150.0), " ms");
            drop(watcher);
            let outage = fail_over_beside(&door);
            card.judge(
                "Outage after `kill -9`, with that link congested",
                ms(outage),
                Target::AtMost(1_000.0),
                " ms",
            );
            is_over.store(true, Relaxed);
        });
    });
}

/// Returns the 99th percentile of their delay. Each must come.
fn alarms(mut ticker: Ticker, watcher: &mut Client) -> Duration {
    watcher.subscribe("tick", "", Params::new()).unwrap();
    let began = Instant::now();
    let mut delays = thread::scope(|scope| {
        scope.spawn(|| {
            for nth in 0..ALARMS {
                thread::sleep((ALARM_INTERVAL * nth).saturating_sub(began.elapsed()));
                ticker.publish(1);
            }
        });
        Vec::from_iter((0..ALARMS).map(|nth| {
            assert_eq!(next(watcher), Got::Tick(nth.into()));
            began.elapsed() - ALARM_INTERVAL * nth
        }))
    });
    delays.sort_unstable();
    delays[delays.len() * 99 / 100]
}

/// In a triangle that hangs on this router.
fn fail_over_beside(door: &Router) -> Duration {
    let routers = triangle();
    let peer = format!(r#"{{"peer": "{}"}}"#, door.address);
    assert!(routers[0].request("POST", "/v1/links", &peer).0 < 300);
    await_links(&routers[0], 2, 1);
    fail_over_in(&routers, Signal::KILL)
}

pub fn million(card: &mut Scorecard) {
    let turns = Vec::from_iter((0..3).map(|_| [false, true].map(cost_of_a_million)));
    let [cpu, memory] =
        [0, 1].map(|nth| median(turns.iter().map(|[alone, linked]| linked[nth] / alone[nth])));
    card.judge("A million subscriptions with a link, against none: CPU", cpu, Target::AtMost(3.0), "×");
    card.judge("The same: peak memory", memory, Target::AtMost(1.5), "×");

    let routers = triangle();
    let mut subscriber = load(&routers[2]);
    let began = Instant::now();
    let _publisher = publish_a_quote(&routers[1]);
    subscriber.recv().unwrap();
    card.judge(
        "A publisher's first event, with those one link away",
        ms(began.elapsed()),
        Target::AtMost(50.0),
        " ms",
    );
    let _publisher = publish_a_quote(&routers[0]);
    let outage = fail_over_in(&routers, Signal::KILL);
    card.judge("Outage after `kill -9`, with those", ms(outage), Target::AtMost(1_000.0), " ms");
}

/// The CPU seconds and the peak MiB of the router that takes them, until an event has reached the last.
fn cost_of_a_million(is_linked: bool) -> [f64; 2] {
    let router = Router::start(&[]);
    let peer = is_linked.then(|| Router::start(&["--peer", &router.address]));
    await_links(&router, is_linked.into(), 0);
    let source = peer.as_ref().unwrap_or(&router);
    // With a publisher there from the start, the summary is kept up while they are loaded.
    let _publisher = publish_a_quote(source);
    let mut subscriber = load(&router);
    publish_a_quote(source);
    subscriber.recv().unwrap();
    [router.cpu_time("").as_secs_f64(), router.memory_mib("VmHWM") as f64]
}

fn quote() -> Schema {
    let fields = vec![Field::required("symbol", FieldType::String), Field::required("price", FieldType::I64)];
    Schema::new("quote", fields).unwrap()
}

/// The `keyed` workload: each subscription has a symbol of its own, and a band of prices.
fn load(router: &Router) -> Client {
    let mut client = router.client();
    client.declare(quote()).unwrap();
    for k in 0..SUBSCRIPTIONS {
        let params = Params::new().with("s", format!("S{k}")).with("a", k % 1_000).with("b", k % 1_000 + 100);
        client.begin_subscribe("quote", "symbol = :s AND price BETWEEN :a AND :b", params).unwrap();
        if k % 10_000 == 9_999 {
            client.settle().unwrap();
        }
    }
    client
}

/// It matches the last of those.
fn publish_a_quote(router: &Router) -> Client {
    let (mut client, mut builder) = (router.client(), EventBuilder::new(quote()));
    let quotes = client.advertise(quote()).unwrap();
    builder.put("symbol", &*format!("S{}", SUBSCRIPTIONS - 1)).unwrap().put("price", 1_000).unwrap();
    client.publish(&quotes, builder.finish().unwrap()).unwrap();
    client.sync().unwrap();
    client
}

pub fn mesh(card: &mut Scorecard) {
    let ratio = median((0..TURNS).map(|_| cost_of_a_network(true) / cost_of_a_network(false)));
    card.judge(
        format!("A mesh of {MESH_ROUTERS} routers, against a tree: CPU"),
        ratio,
        Target::AtMost(3.0),
        "×",
    );
}

/// The CPU seconds of all routers while they start, link up, carry some events and stand idle.
fn cost_of_a_network(is_mesh: bool) -> f64 {
    let (began, mut routers) = (Instant::now(), Vec::<Router>::new());
    for nth in 0..MESH_ROUTERS {
        let peers = routers.iter().enumerate().filter(|(other, _)| is_mesh || *other == (nth - 1) / 2);
        let args = Vec::from_iter(
            peers.flat_map(|(_, peer)| ["--peer", &peer.address]).chain(["--set", "log.level=error"]),
        );
        routers.push(Router::start(&args));
    }
    let (mut ticker, mut subscriber) = (Ticker::new(&routers[0], &[]), routers[MESH_ROUTERS - 1].client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    thread::sleep(MESH_TIME.saturating_sub(began.elapsed()));
    ticker.publish(1_000);
    expect(&mut subscriber, 0..1_000);
    let seconds = routers.iter().map(|router| router.cpu_time("").as_secs_f64()).sum();
    let standby = if is_mesh { (MESH_ROUTERS - 1) * (MESH_ROUTERS - 2) } else { 0 };
    eventually("there is one tree", || {
        let ends = routers.iter().map(link_states).fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
        (ends == (2 * (MESH_ROUTERS - 1), standby)).then_some(())
    });
    eprintln!("  {}: {seconds:.2} CPU seconds", if is_mesh { "mesh" } else { "tree" });
    seconds
}

fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
