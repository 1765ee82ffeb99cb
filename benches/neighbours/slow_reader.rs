//! How old the values are that a slow conflating reader gets. Its turn is the time that it takes for all keys.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use tamis_client::{Client, Message, OnSlow, Options, Params};

use crate::quotes::{Metronome, OWN, Publisher, Quote};
use crate::{milliseconds, verdict};

const KEYS: u32 = 100;
const EVENTS_PER_MS: i64 = 100;
const UPDATE_INTERVAL: Duration = Duration::from_millis(50);
const SLACK: Duration = Duration::from_millis(100);

/// A row of the table, for a reader that takes `event_time` for each event and perhaps `updates` its filter.
pub fn measure(
    address: &str,
    event_time: Duration,
    updates: bool,
    duration: Duration,
) -> anyhow::Result<String> {
    let mut publisher = Publisher::connect(address, OWN, 0, KEYS.into())?;
    let mut options = Options::default();
    options.on_slow = OnSlow::Conflate("key".to_owned());
    let mut client = Client::connect_with(address, &options)?;
    let ceiling = |nth: u32| Params::new().with("ceiling", 1_000_000 + nth);
    let id = client.subscribe(OWN, "price < :ceiling", ceiling(0))?;
    let start = Instant::now();
    let publishing = std::thread::spawn(move || {
        let mut metronome = Metronome::new(Duration::from_millis(1));
        while start.elapsed() < duration {
            metronome.wait();
            publisher.send(EVENTS_PER_MS)?;
        }
        anyhow::Ok(())
    });

    let (mut oldest, mut events, mut changes) = (Duration::ZERO, 0, 0);
    while start.elapsed() < duration {
        if let Some(Message::Event(delivery)) = client.recv_timeout(SLACK)? {
            oldest = oldest.max(Quote::read(delivery.event()).age);
            events += 1;
            std::thread::sleep(event_time);
        }
        if updates && start.elapsed() > UPDATE_INTERVAL * changes {
            changes += 1;
            client.update_params(id, ceiling(changes))?;
        }
    }
    publishing.join().map_err(|_| anyhow!("the publisher panicked"))??;
    let turn = duration * KEYS / events.max(1);
    let (allowed, title) = (3 * turn + SLACK, if updates { ", with 20 updates/s" } else { "" });
    let [turn, oldest_ms, allowed_ms] = [turn, oldest, allowed].map(milliseconds);
    Ok(format!(
        "| {event_time:?} an event{title} | {turn} | {oldest_ms} | {allowed_ms} | {} |",
        verdict(oldest <= allowed)
    ))
}
