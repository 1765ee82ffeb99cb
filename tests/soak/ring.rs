//! A source and a subscriber with lists of routers, while one router after another is killed and started again.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tamis_client::Params;
use tamis_kit::network::{Got, Ticker, next_within, replace_in_ring, ring, roaming_client};
use tamis_kit::process::{eventually, program};

use crate::StopOnDrop;

/// So many events pass between two kills.
const ROUND_EVENTS: u64 = 100_000;

pub fn lose_nothing(length: Duration) {
    let mut routers = ring([&program(); 4].map(AsRef::as_ref));
    let mut subscriber = roaming_client(&routers, 2, |options| options.resume = true);
    let publisher = roaming_client(&routers, 0, |options| options.source = Some("feed".to_owned()));
    let mut ticker = Ticker::with_client(publisher, &[]);
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    let (due, is_over, began) = (AtomicU64::new(0), AtomicBool::new(false), Instant::now());
    // This thread starts the routers, since they end with the one that has.
    thread::scope(|scope| {
        scope.spawn(|| ticker.publish_steadily(|_| !is_over.load(SeqCst)));
        scope.spawn(|| {
            let _stop = StopOnDrop(&is_over);
            while !is_over.load(SeqCst) {
                if let Some(got) = next_within(&mut subscriber, Duration::from_millis(100)) {
                    assert_eq!(got, Got::Tick(due.fetch_add(1, SeqCst)));
                }
            }
        });
        let (_stop, mut kills) = (StopOnDrop(&is_over), 0);
        let await_round = || {
            let end = due.load(SeqCst) + ROUND_EVENTS;
            eventually("a round's events have come", || (due.load(SeqCst) >= end).then_some(()));
        };
        await_round();
        while kills < routers.len() || began.elapsed() < length {
            replace_in_ring(&mut routers, kills % 4, Signal::KILL);
            await_round();
            kills += 1;
        }
        println!("the ring: {kills} routers killed, and {} events in order", due.load(SeqCst));
    });
}
