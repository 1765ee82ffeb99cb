//! A ring of release 1 routers is upgraded one router at a time, while a subscriber on each takes a steady stream.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tamis_client::{Client, Error, Message, Params};
use tamis_kit::network::{replace_in_ring, ring, roaming_client};
use tamis_kit::process::eventually;
use tamis_kit::ticks::{Publisher, number};

/// So many events reach every subscriber between two steps.
const ROUND_EVENTS: u64 = 10_000;

pub fn run(release_1: &Path) {
    let mut routers = ring([release_1; 4]);
    let mut publisher = Publisher::new(roaming_client(&routers, 0, |_| {}), 0);
    let subscribers = [0, 1, 2, 3].map(|nth| {
        let mut client = roaming_client(&routers, nth, |_| {});
        client.subscribe("tick", "", Params::new()).unwrap();
        client
    });
    let (is_over, due, missing) = (AtomicBool::new(false), <[AtomicU64; 4]>::default(), AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                publisher.send(100);
                assert!(matches!(publisher.client.sync(), Ok(()) | Err(Error::Unconfirmed { .. })));
                thread::sleep(Duration::from_millis(5));
            }
        });
        for (subscriber, due) in subscribers.into_iter().zip(&due) {
            scope.spawn(|| watch(subscriber, due, &missing, &is_over));
        }
        let await_round = || {
            let end = due.iter().map(|due| due.load(SeqCst)).max().unwrap_or(0) + ROUND_EVENTS;
            eventually("every subscriber goes on", || {
                due.iter().all(|due| due.load(SeqCst) >= end).then_some(())
            });
            missing.load(SeqCst)
        };
        for nth in 0..4 {
            await_round();
            // That also waits until there is one tree again.
            replace_in_ring(&mut routers, nth, Signal::TERM);
        }
        let missing = await_round();
        println!(
            "Upgrade: no event doubled or out of order; {missing} deliveries missing, each behind a notice\n"
        );
        is_over.store(true, SeqCst);
    });
}

fn watch(mut subscriber: Client, due: &AtomicU64, missing: &AtomicU64, is_over: &AtomicBool) {
    let mut is_announced = false;
    while !is_over.load(SeqCst) {
        match subscriber.recv_timeout(Duration::from_millis(100)).unwrap() {
            Some(Message::Event(delivery)) => {
                let n = number(delivery.event(), "n");
                let next = due.swap(n + 1, SeqCst);
                assert!(n == next || (n > next && is_announced), "tick {n} came where {next} was due");
                missing.fetch_add(n - next, SeqCst);
                is_announced = false;
            }
            Some(Message::Gap(_)) => is_announced = true,
            _ => {}
        }
    }
}
