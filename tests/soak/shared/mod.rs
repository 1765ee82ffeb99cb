//! A ring that many share, with history on disk, views, a costly neighbour, a slow link and kills, all at once.
//!
//! The first router is never killed, so whatever it leaks adds up. The others are killed in turn, and then the slow
//! link carries the traffic.

mod cable;
mod things;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tamis_client::{Client, EventType, Message, Params, Since, Until};
use tamis_kit::network::{Got, Ticker, link_states, next_within, roaming_client};
use tamis_kit::process::{PATIENCE, Router, eventually, own_loopback};
use tamis_kit::ticks::number;
use tempfile::TempDir;

use self::things::{Things, View};
use crate::StopOnDrop;

const STEP: Duration = Duration::from_millis(20);
const STEP_EVENTS: u64 = 50;
/// So many events pass while a router is down, and again once it is back.
const PHASE_EVENTS: u64 = 10_000;
const RESIDUALS: u64 = 1_000;
/// Peaks are comparable only after so many.
const WARM_ROUNDS: usize = 12;
const TUNING: [&str; 5] = [
    "history.bytes=4000000",
    "queue.bytes=2000000",
    // On a busy machine, a router may get no CPU for longer than the defaults.
    "timeout.handshake_ms=30000",
    "timeout.ack_ms=30000",
    "log.level=error",
];

#[derive(EventType)]
struct Filler {
    text: String,
}

struct Ring {
    routers: Vec<Router>,
    args: Vec<Vec<String>>,
    folder: TempDir,
}

impl Ring {
    fn start() -> Self {
        let mut ring = Self { routers: vec![], args: vec![], folder: TempDir::new().unwrap() };
        for nth in 0..4 {
            let mut args = vec![format!("--history={}/{nth}", ring.folder.path().display())];
            args.extend(TUNING.map(|setting| format!("--set={setting}")));
            args.extend(ring.routers.last().map(|last| format!("--peer={}", last.address)));
            if nth == 3 {
                args.push(format!("--peer={},cost=10", cable::lay(ring.routers[0].address.clone())));
            }
            ring.routers.push(start_at(&format!("{}:0", own_loopback()), &args));
            ring.args.push(args);
        }
        ring.await_links();
        ring
    }

    fn kill(&mut self, nth: usize) {
        assert_eq!(self.routers[nth].process.try_wait().unwrap(), None, "a router has ended by itself");
        self.routers[nth].signal(Signal::KILL);
        self.routers[nth].wait();
    }

    fn restart(&mut self, nth: usize) {
        self.routers[nth] = start_at(&self.routers[nth].address, &self.args[nth]);
        self.await_links();
    }

    fn await_links(&self) {
        let has_both = |(forwarding, standby)| forwarding + standby == 2;
        eventually("the ring is whole", || self.routers.iter().map(link_states).all(has_both).then_some(()));
    }
}

fn start_at(address: &str, args: &[String]) -> Router {
    Router::start(&Vec::from_iter(args.iter().map(String::as_str).chain(["--listen", address])))
}

pub fn lose_nothing(length: Duration) {
    let mut ring = Ring::start();
    fill_write_buffer(&ring.routers[0]);
    let publisher = roaming_client(&ring.routers[1..], 0, |options| options.source = Some("feed".to_owned()));
    let (mut ticker, things) = (Ticker::with_client(publisher, &[]), Things::new(ring.routers[0].client()));
    let mut subscribers =
        [ring.routers[0].client(), roaming_client(&ring.routers[1..], 1, |options| options.resume = true)];
    subscribers.iter_mut().for_each(|it| _ = it.subscribe("tick", "", Params::new()).unwrap());
    let (due, is_over) = ([0, 0].map(AtomicU64::new), AtomicBool::new(false));
    // This thread starts the routers, since they end with the one that has.
    thread::scope(|scope| {
        let (is_over, _stop) = (&is_over, StopOnDrop(&is_over));
        scope.spawn(|| repeat(is_over, STEP, || ticker.publish(STEP_EVENTS)));
        scope.spawn(|| repeat(is_over, STEP, || things.move_some()));
        for (subscriber, due) in subscribers.iter_mut().zip(&due) {
            scope.spawn(move || {
                repeat(is_over, Duration::ZERO, || {
                    if let Some(got) = next_within(subscriber, STEP) {
                        assert_eq!(got, Got::Tick(due.fetch_add(1, SeqCst)));
                    }
                });
            });
        }
        let delivered = || due.iter().map(|it| it.load(SeqCst)).min().unwrap();
        let await_phase = || {
            let end = delivered() + PHASE_EVENTS;
            eventually("a phase's events have come", || {
                assert!(!is_over.load(SeqCst), "another thread has failed");
                (delivered() >= end).then_some(())
            });
        };
        let (began, mut peaks_mib, mut reread) = (Instant::now(), vec![], 0);
        while peaks_mib.len() < 3 || began.elapsed() < length {
            let (victim, bystander) = (1 + peaks_mib.len() % 3, 1 + (peaks_mib.len() + 1) % 3);
            let _neighbours = [0, bystander].map(|nth| costly_neighbour(&ring.routers[nth]));
            let mut view = View::open(&ring.routers[bystander], &things);
            ring.kill(victim);
            await_phase();
            view.pan_and_check(&things);
            ring.restart(victim);
            await_phase();
            view.pan_and_check(&things);
            reread += read_past(&ring.routers[0]);
            peaks_mib.push(ring.routers[0].memory_mib("VmHWM"));
            let sizes = Vec::from_iter(ring.routers.iter().map(|router| router.memory_mib("VmRSS")));
            println!("round {}, {:.0?}: MiB {sizes:?}", peaks_mib.len(), began.elapsed());
        }
        println!(
            "the shared ring: {} kills, {} events in order, {reread} read again",
            peaks_mib.len(),
            delivered()
        );
        let (half, last) = (peaks_mib[peaks_mib.len() / 2], peaks_mib[peaks_mib.len() - 1]);
        assert!(
            peaks_mib.len() < 2 * WARM_ROUNDS || last <= half + half / 10,
            "memory grows: {peaks_mib:?} MiB"
        );
    });
}

/// History's 64 MiB of it would otherwise fill over an hour, which looks like a leak.
fn fill_write_buffer(router: &Router) {
    let mut client = router.client_with(|options| options.durable = true);
    for _ in 0..80 {
        (0..1_000).for_each(|_| client.send(&Filler { text: "x".repeat(1_000) }).unwrap());
        client.sync().unwrap();
    }
}

fn repeat(is_over: &AtomicBool, pause: Duration, mut step: impl FnMut()) {
    let _stop = StopOnDrop(is_over);
    while !is_over.load(SeqCst) {
        step();
        thread::sleep(pause);
    }
}

/// It has filters that no index helps, and never reads.
fn costly_neighbour(router: &Router) -> Client {
    let mut client = router.client();
    for nth in 0..RESIDUALS {
        let filter = format!("(n * {} + digit) % {} = digit + 1", 3 + nth, 10_007 + nth);
        client.begin_subscribe("tick", &filter, Params::new()).unwrap();
    }
    client.sync().unwrap();
    client
}

/// Reads the last second from the origins' history, which must have no hole. Returns how many events that was.
fn read_past(router: &Router) -> usize {
    let mut client =
        router.client_with(|it| (it.since, it.until) = (Since::Ago(Duration::from_secs(1)), Until::Now));
    client.subscribe("tick", "", Params::new()).unwrap();
    let mut ticks = vec![];
    loop {
        match client.recv_timeout(PATIENCE).unwrap().expect("the past has no end") {
            Message::Event(delivery) => ticks.push(number(delivery.event(), "n")),
            Message::Gap(gap) => panic!("the last second has a gap: {gap}"),
            Message::End => break,
            _ => {}
        }
    }
    assert!(ticks.is_sorted_by(|a, b| a + 1 == *b), "{ticks:?}");
    ticks.len()
}
