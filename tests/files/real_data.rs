//! Ship reports and earthquakes, against counts that SQLite gave.

use serde_json::Value;

use crate::Site;

const SHIPS: &[(&str, usize)] = &[
    ("LAT BETWEEN 29.5 AND 30 AND LON BETWEEN -95.5 AND -94.5 AND SOG > 5", 79),
    ("VesselType IN (70, 80) AND Draft >= 10", 1794),
    ("NOT (Draft < 5)", 4970),
    ("Draft IS NULL AND VesselName LIKE 'MISS %'", 361),
    ("Length > 6 * Width AND TransceiverClass <> 'B'", 3420),
];
const EARTHQUAKES: &[(&str, usize)] =
    &[("mag >= 4.5 OR felt > 100", 87), ("place LIKE '%, Alaska' AND NOT (felt > 0)", 5)];

/// What tells a row from the others, taken from the file's text by other means than the product's.
fn key_in_file(line: &str) -> String {
    match serde_json::from_str::<Value>(line) {
        Ok(earthquake) => key_of_event(&earthquake),
        Err(_) => line.split(',').take(2).collect::<Vec<_>>().join(",") + "Z",
    }
}

fn key_of_event(event: &Value) -> String {
    event["id"].as_str().map_or_else(
        || format!("{},{}", event["MMSI"], event["BaseDateTime"].as_str().unwrap()),
        str::to_owned,
    )
}

fn check(flags: &[&str]) {
    let site = Site::with(flags);
    for (name, file, cases) in
        [("ships", "ships.csv", SHIPS), ("earthquakes", "earthquakes.jsonl", EARTHQUAKES)]
    {
        let path = tamis_kit::process::real_data("events").join(file);
        let rows: Vec<_> = std::fs::read_to_string(&path).unwrap().lines().map(key_in_file).collect();
        // The first round's subscribers start before the type is declared.
        for first_words in ["waiting", "subscribed"] {
            let start = |&(filter, _): &(&str, _)| {
                site.start(&["sub", name, filter, "--idle", "3"]).says(first_words)
            };
            let subscribers: Vec<_> = cases.iter().map(start).collect();
            site.run(&["pub", name, path.to_str().unwrap()]).is(0, &[]);
            for (subscriber, (filter, count)) in subscribers.into_iter().zip(cases) {
                let events = subscriber.finish().events();
                assert_eq!(events.len(), *count, "{filter}");
                let mut later_rows = rows.iter();
                let is_in_order =
                    events.iter().map(key_of_event).all(|key| later_rows.any(|row| *row == key));
                assert!(is_in_order, "{filter}");
            }
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn counts_and_order_are_right_on_io_uring() {
    check(&["--io", "uring"]);
}

#[test]
#[ignore = "reads ../shared"]
fn counts_and_order_are_right_on_epoll() {
    check(&["--io", "epoll"]);
}

#[test]
#[ignore = "reads ../shared"]
fn counts_and_order_are_right_on_two_cores() {
    check(&["--cores", "0,1"]);
}
