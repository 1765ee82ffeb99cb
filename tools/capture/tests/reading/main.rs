//! Generated captures, read through the library.

mod feeds;
mod files;
mod pcapng;
mod traffic;

use std::io::Cursor;

use tamis_capture::{Capture, Ending, Error, Item, Skip, Tally};
use tamis_wire::json;

/// All that a capture gave.
struct Read {
    /// Events as `decode` prints them, and gaps as `{"gap": count}`.
    items: Vec<serde_json::Value>,
    times: Vec<u64>,
    tally: Tally,
    ending: Ending,
    verdict: Result<(), Error>,
}

/// Reads a capture, in which every packet must be accounted for.
fn try_read(file: Vec<u8>, feed: Option<&str>) -> Result<Read, Error> {
    let mut capture = Capture::new("generated", Cursor::new(file), feed)?;
    let (mut items, mut times) = (vec![], vec![]);
    while capture.advance(7) {
        items.extend(capture.batch().items().map(|item| match item {
            Item::Gap { count, .. } => serde_json::json!({ "gap": count }),
            Item::Event { time, event, .. } => {
                let (name, mut text) = (format!("{:?}", event.schema().name()), vec![]);
                json::write_event(&event, &[("_type", &name)], &[], &mut text);
                times.push(time);
                serde_json::from_slice(&text).unwrap()
            }
        }));
    }
    let tally = capture.batch().tally().clone();
    assert_eq!(tally.packets, tally.used + tally.skipped.values().sum::<u64>(), "{tally:?}");
    Ok(Read { items, times, tally, ending: capture.ending().unwrap().clone(), verdict: capture.verdict() })
}

fn read(file: Vec<u8>) -> Read {
    try_read(file, None).unwrap()
}

impl Read {
    /// One field of each event, and a gap of `n` as `-n`.
    fn numbers(&self, field: &str) -> Vec<i64> {
        let gap = |item: &serde_json::Value| -item["gap"].as_i64().unwrap_or(0);
        self.items.iter().map(|item| item[field].as_i64().unwrap_or_else(|| gap(item))).collect()
    }

    fn orders(&self) -> Vec<i64> {
        self.numbers("order_ref")
    }

    fn skipped(&self) -> Vec<(Skip, u64)> {
        self.tally.skipped.clone().into_iter().collect()
    }
}
