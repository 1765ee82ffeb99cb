//! `tamis sub` and `tamis pub`, as people use them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tamis_kit::network::await_links;
use tamis_kit::process::{Router, eventually, own_loopback, real_data};
use tamis_kit::site::Site;

/// Publishes a file while its subscriber is stopped, killed and resumed at random. Returns the subscriber's rows,
/// less the repeats that follow a kill.
fn resume_at_random(path: &Path, filter: &str) -> Vec<Value> {
    let (site, mut rng) = (Site::start(), StdRng::seed_from_u64(5));
    let args = ["row", filter, "--resume", "place", "--meta"];
    let (mut subscriber, mut _said) = site.subscribe(&args, "out");
    let mut publisher =
        site.command(&["pub", "row", path.to_str().unwrap(), "--rate", "10000"]).spawn().unwrap();
    let (mut all, mut was_killed, mut stops) = (Vec::<Value>::new(), false, 0);
    let mut gather = |rows: Vec<Value>, may_repeat: bool| {
        let last = all.last().map_or(0, |row| row["_number"].as_u64().unwrap());
        let repeats = rows.iter().take_while(|row| row["_number"].as_u64().unwrap() <= last).count();
        assert!(repeats == 0 || may_repeat, "{repeats} repeats after a clean end");
        all.extend_from_slice(&rows[repeats..]);
        may_repeat && repeats == rows.len()
    };
    while publisher.try_wait().unwrap().is_none() {
        // The moment is meant to be arbitrary.
        std::thread::sleep(Duration::from_millis(rng.random_range(0..250)));
        let signal = [Signal::TERM, Signal::INT, Signal::KILL][stops % 3];
        rustix::process::kill_process(Pid::from_child(&subscriber), signal).unwrap();
        assert_eq!(subscriber.wait().unwrap().code(), (signal != Signal::KILL).then_some(0));
        let is_still_behind = gather(site.output("out"), was_killed);
        (was_killed, stops) = (signal == Signal::KILL || is_still_behind, stops + 1);
        (subscriber, _said) = site.subscribe(&args, "out");
    }
    rustix::process::kill_process(Pid::from_child(&subscriber), Signal::TERM).unwrap();
    assert!(subscriber.wait().unwrap().success() && publisher.wait().unwrap().success() && stops >= 3);
    was_killed = gather(site.output("out"), was_killed);
    let last = site.run(&[&["sub"], &args[..], &["--until", "now"]].concat(), "");
    assert_eq!(last.status, Some(0), "{}", last.said);
    gather(last.rows, was_killed);
    all
}

#[test]
fn a_subscriber_that_is_stopped_killed_and_resumed_misses_nothing() {
    let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    fs::write(
        &file,
        String::from_iter(["n\n".to_owned()].into_iter().chain((0..15_000).map(|n| format!("{n}\n")))),
    )
    .unwrap();
    let rows = resume_at_random(file.path(), "n % 3 = 0");
    assert!(rows.iter().map(|row| row["n"].as_u64().unwrap()).eq((0..15_000).step_by(3)));
}

#[test]
#[ignore = "reads ../shared"]
fn so_it_is_with_the_real_ships() {
    const SQLITE_S_COUNT: usize = 4_970;
    let path = real_data("events/ships.csv");
    let rows = resume_at_random(&path, "NOT (Draft < 5)");
    let text = fs::read_to_string(path).unwrap();
    let lines = Vec::from_iter(text.lines());
    assert_eq!(rows.len(), SQLITE_S_COUNT);
    assert!(rows.is_sorted_by(|a, b| a["_number"].as_u64() < b["_number"].as_u64()));
    for row in rows {
        assert!(lines[row["_number"].as_u64().unwrap() as usize].starts_with(&format!("{},", row["MMSI"])));
        assert!(row["Draft"].as_f64() >= Some(5.0));
    }
}

#[test]
fn a_place_that_is_lost_or_damaged_is_never_passed_over_in_silence() {
    let mut site = Site::start();
    let args = ["sub", "t", "--resume", "place", "--until", "now"];
    site.publish("t", "{\"n\":1}");
    assert_eq!(site.run(&args, "").rows, [] as [Value; 0]);
    site.router = Router::start(&[]);
    site.publish("t", "{\"n\":2}");
    let ran = site.run(&args, "");
    assert!(
        ran.status == Some(3) && ran.said.contains("restarted") && ran.rows == [json!({"n": 2})],
        "{ran:?}"
    );
    assert_eq!(site.run(&args, "").status, Some(0));
    for (text, words) in [
        ("{\"version\":2}", "version 2"),
        ("{\"vers", "damaged"),
        ("{\"version\":1,\"cursor\":\"AQ\"}", "damaged"),
    ] {
        fs::write(site.folder.path().join("place"), text).unwrap();
        let ran = site.run(&args, "");
        assert!(ran.status == Some(1) && ran.said.contains(words), "{ran:?}");
    }
    assert!(
        site.run(&["sub", "t", "--resume", "no/such/place"], "")
            .said
            .contains("cannot write no/such/place: its folder does not exist")
    );
}

#[test]
fn several_types_come_in_order_live_and_from_history_those_declared_later_too() {
    let site = Site::start();
    site.publish("book.add", "{\"id\":0}");
    let args = ["--subscribe", "book.*: id > 0", "--subscribe", "trade"];
    let (mut subscriber, _said) = site.subscribe(&[&args[..], &["--count", "4"]].concat(), "out");
    let events = [("book.add", 1), ("book.cancel", 1), ("bookish", 1), ("trade", 0), ("book.add", 2)];
    site.publish("book.halt", "{\"why\":\"it has no id\"}");
    events.iter().for_each(|(name, id)| site.publish(name, &json!({ "id": id }).to_string()));
    let expected = Vec::from_iter(
        events.iter().filter(|it| it.0 != "bookish").map(|(name, id)| json!({ "_type": name, "id": id })),
    );
    assert!(subscriber.wait().unwrap().success());
    assert_eq!(site.output("out"), expected);
    let ran = site.run(&[&["sub", "--since", "start", "--until", "now"], &args[..]].concat(), "");
    assert!(ran.rows == expected && ran.said.contains("`book.halt` is left out"), "{ran:?}");
    assert_eq!(site.run(&["sub", "--subscribe", "book.*", "--format", "csv"], "").status, Some(2));
}

#[test]
fn copies_of_a_source_are_numbered_by_their_data() {
    let site = Site::start();
    let publish = |numbers: &[i64]| {
        let input = String::from_iter(numbers.iter().map(|seq| format!("{{\"seq\":{seq}}}\n")));
        site.run(&["pub", "t", "--source", "feed@1", "--number", "seq"], &input)
    };
    assert_eq!(publish(&[10, 11]).status, Some(0));
    assert!(publish(&[10, 11, 12, 15]).said.contains("2 repeats dropped"));
    assert!(publish(&[15, 13, 14]).said.contains("line 2: number 13 follows 15"));
    assert!(publish(&[-1]).said.contains("line 1: its number, -1, is negative"));
    let ran = site.run(&["sub", "t", "--since", "start", "--until", "now", "--meta"], "");
    assert!(ran.status == Some(3) && ran.said.contains("2 events of `t` were lost"), "{ran:?}");
    assert!(ran.rows.iter().map(|row| &row["_number"]).eq(&[10, 11, 12, 15]));
    assert_eq!(["_origin", "_source", "_stream"].map(|key| &ran.rows[0][key]), ["here", "feed", "feed@1"]);
}

#[test]
fn a_reconnection_is_no_gap() {
    use std::net::{Shutdown, TcpListener, TcpStream};
    let mut site = Site::start();
    site.publish("t", "{\"n\":0}");
    let (listener, router) = (TcpListener::bind("127.0.0.1:0").unwrap(), site.router.address.clone());
    let relay = || {
        let sockets = [listener.accept().unwrap().0, TcpStream::connect(&router).unwrap()];
        for (from, to) in [(0, 1), (1, 0)] {
            let [mut from, mut to] = [from, to].map(|nth| sockets[nth].try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to).ok());
        }
        sockets
    };
    site.router.address = listener.local_addr().unwrap().to_string();
    let (first, (mut subscriber, _said)) = std::thread::scope(|scope| {
        let first = scope.spawn(relay);
        let subscriber = site.subscribe(&["t", "--reconnect", "60", "--count", "3"], "out");
        (first.join().unwrap(), subscriber)
    });
    site.router.address.clone_from(&router);
    site.publish("t", "{\"n\":1}");
    eventually("the first has come", || (site.output("out").len() == 1).then_some(()));
    first.iter().for_each(|socket| socket.shutdown(Shutdown::Both).unwrap());
    site.publish("t", "{\"n\":2}\n{\"n\":3}");
    let _second = relay();
    assert_eq!(subscriber.wait().unwrap().code(), Some(0));
    assert_eq!(site.output("out"), [1, 2, 3].map(|n| json!({ "n": n })));
}

#[test]
fn a_read_from_the_start_announces_an_origin_that_is_down_and_resumes_with_its_events() {
    let (folder, address) = (tempfile::tempdir().unwrap(), format!("{}:0", own_loopback()));
    let start = |address: &str, history: &str| {
        Router::start(&["--listen", address, "--history", folder.path().join(history).to_str().unwrap()])
    };
    let mut origin = Site::at(start(&address, "kept"));
    let site = Site::at(Router::start(&["--peer", &origin.router.address, "--set", "repair.hold_ms=200"]));
    await_links(&site.router, 1, 0);
    assert_eq!(origin.run(&["pub", "t", "--durable"], "{\"n\":1}").status, Some(0));
    let all = ["sub", "t", "--since", "start", "--until", "now"];
    let resumed = [&all[..], &["--resume", "place"]].concat();
    assert_eq!(site.run(&all, "").rows, [json!({"n": 1})]);
    let stop = |origin: &mut Site| {
        origin.router.signal(Signal::TERM);
        origin.router.wait();
        // The first of these ends only when the origin has been given up.
        (0..2).for_each(|_| assert_eq!(site.run(&all, "").status, Some(3)));
    };
    stop(&mut origin);
    assert_eq!(site.run(&resumed, "").status, Some(3));
    origin.router = start(&origin.router.address, "kept");
    eventually("the origin is back", || (site.run(&all, "").rows.len() == 1).then_some(()));
    let ran = site.run(&resumed, "");
    assert!(ran.status == Some(0) && ran.rows == [json!({"n": 1})], "{ran:?}");

    stop(&mut origin);
    origin.router = start(&origin.router.address, "empty");
    eventually("what a restart has wiped out is no gap", || {
        (site.run(&all, "").status == Some(0)).then_some(())
    });
}

#[test]
fn a_read_of_the_past_resumes_with_the_past_of_an_origin_that_its_router_did_not_know() {
    let [origin, site] = [(); 2].map(|()| Site::at(Router::start(&[])));
    origin.publish("t", "{\"n\":1}");
    site.publish("t", "{\"n\":2}");
    let read = |place: &str, since: &[&str]| {
        site.run(&[&["sub", "t", "--until", "now", "--resume", place], since].concat(), "").rows
    };
    // A subscription that is less than a second younger gets the event anyway, since clocks may differ by that.
    std::thread::sleep(Duration::from_millis(1_200));
    let starts = [("start", &["--since", "start"][..]), ("ago", &["--since", "1h"]), ("now", &[])];
    assert_eq!(starts.map(|(place, since)| read(place, since).len()), [1, 1, 0]);
    site.router.request("POST", "/v1/links", &json!({ "peer": origin.router.address }).to_string());
    eventually("the origin is known", || {
        (site.run(&["sub", "t", "--since", "start", "--until", "now"], "").rows.len() == 2).then_some(())
    });
    for expected in [[vec![json!({"n": 1})], vec![json!({"n": 1})], vec![]], Default::default()] {
        assert_eq!(starts.map(|(place, since)| read(place, since)), expected);
    }
}
