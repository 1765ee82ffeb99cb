//! `pub`, `sub` and `ctl`, as types change under them.

use std::fs;
use std::io::{BufRead, Write};
use std::process::Child;

use rustix::process::Signal;
use serde_json::{Value, json};
use tamis_kit::process::{Router, eventually};
use tamis_kit::site::Site;

use crate::{Publisher, assert_says, schema};

/// Writes a row to a running `pub`, and waits until the router has had it.
fn feed(site: &Site, publisher: &mut Child, row: &str) {
    let before = site.router.stat("events_in");
    writeln!(publisher.stdin.as_mut().unwrap(), "{row}").unwrap();
    eventually("the row is published", || (site.router.stat("events_in") > before).then_some(()));
}

fn end(publisher: Child) -> String {
    let output = publisher.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn column(site: &Site, output: &str, field: &str) -> Value {
    site.output(output).iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_pipe_whose_first_row_misleads_loses_nothing() {
    for (rows, warm, all) in [
        ([r#"{"id": 1, "t": 25}"#, r#"{"id": 2, "t": 24.6}"#], json!([25, 24.6]), json!([25, 24.6])),
        ([r#"{"id": 1, "t": null}"#, r#"{"id": 2, "t": 24.6}"#], json!([24.6]), json!([null, 24.6])),
        (["id,t\n1,", "2,24.6"], json!([24.6]), json!([null, 24.6])),
    ] {
        let site = Site::start();
        let count = warm.as_array().unwrap().len().to_string();
        let mut subscribers = [
            site.subscribe(&["t", "t > 20", "--count", &count], "warm"),
            site.subscribe(&["t", "--count", "2"], "all"),
        ];
        let mut publisher = site.command(&["pub", "t"]).spawn().unwrap();
        feed(&site, &mut publisher, rows[0]);
        eventually("the first row is printed", || (site.output("all").len() == 1).then_some(()));
        feed(&site, &mut publisher, rows[1]);
        end(publisher);
        assert!(subscribers.iter_mut().all(|(child, _)| child.wait().unwrap().success()));
        let numbers = |values: Value| Vec::from_iter(values.as_array().unwrap().iter().map(Value::as_f64));
        assert_eq!(
            [column(&site, "warm", "t"), column(&site, "all", "t")].map(numbers),
            [warm, all].map(numbers)
        );
    }
}

#[test]
fn pipes_that_change_one_type_in_different_ways_both_go_on() {
    let site = Site::start();
    site.publish("t", r#"{"a": 1, "b": 1}"#);
    let mut pipes = [(); 2].map(|()| site.command(&["pub", "t", "--grow"]).spawn().unwrap());
    for (nth, row) in [
        (0, r#"{"a": 2}"#),
        (1, r#"{"b": 3}"#),
        (0, r#"{"a": 0.5, "c": 4}"#),
        (1, r#"{"b": 1.5, "d": 5}"#),
        (0, r#"{"b": 2.5}"#),
    ] {
        feed(&site, &mut pipes[nth], row);
    }
    assert_says(&pipes.map(end)[1], "widened `b` of `t` from i64 to f64");
    let rows = site.run(&["sub", "t", "b > 1 OR a < 1", "--since", "start", "--until", "now"], "").rows;
    let row = |a: Option<f64>, b: Option<f64>, c: Option<i64>, d: Option<i64>| json!({"a": a, "b": b, "c": c, "d": d});
    assert_eq!(
        rows,
        [
            row(None, Some(3.0), None, None),
            row(Some(0.5), None, Some(4), None),
            row(None, Some(1.5), None, Some(5)),
            row(None, Some(2.5), None, None)
        ]
    );
}

#[test]
fn bad_rows_are_reported_and_skipped() {
    let site = Site::at(Router::start(&["--set", "limit.event_bytes=1024"]));
    let input = format!("{{\"n\":1}}\n{{\"n\":\n{{\"n\":2,\"s\":\"{}\"}}\n{{\"n\":3}}\n", "s".repeat(2_000));
    let ran = site.run(&["pub", "t", "--skip-bad", "--json"], &input);
    assert_eq!(
        (ran.status, &ran.rows[..]),
        (Some(3), &[json!({"type": "t", "published": 2, "skipped": 2})][..]),
        "{ran:?}"
    );
    ["line 2", "line 3", "2 bad rows skipped"].iter().for_each(|words| assert_says(&ran.said, words));
    assert_eq!(site.run(&["pub", "t", "--skip-bad"], "{\"n\":4}").status, Some(0));
}

#[test]
fn a_late_field_is_absent_until_its_first_event() {
    let far = Router::start(&[]);
    let site = Site::at(Router::start(&["--peer", &far.address]));
    Publisher::new(&far, "n i64");
    eventually("the type spreads", || (site.router.request("GET", "/v1/types/t", "").0 == 200).then_some(()));
    assert_eq!(site.run(&["sub", "t", "level > 3"], "").status, Some(1));
    let output = fs::File::create(site.folder.path().join("out")).unwrap();
    let mut subscriber = site
        .command(&["sub", "t", "level > 3 OR n = 0", "--late-fields", "--count", "2"])
        .stdout(output)
        .spawn()
        .unwrap();
    let mut said = std::io::BufReader::new(subscriber.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_says(
        said.by_ref().take_while(|line| !line.starts_with("subscribed")).collect::<String>(),
        "no field `level` yet",
    );
    [0, 1].into_iter().for_each(|n| Publisher::new(&far, "n i64").publish(json!({"n": n})));
    Publisher::new(&far, "n i64, level i64").publish(json!({"n": 2, "level": 4}));
    assert!(subscriber.wait().unwrap().success());
    assert_eq!(column(&site, "out", "n"), json!([0, 2]));
}

#[test]
fn a_subscriber_reconnects_to_a_type_that_has_changed_or_gone_back_meanwhile() {
    for (before, after, filter) in [
        ("n i64", "n i64, more i64", "n > 0"),
        ("n i64, more i64", "n i64", "n > 0"),
        ("n i64, more i64", "n i64, other string, more i64", "n > 0 OR more > 0"),
    ] {
        let mut site =
            Site::at(Router::start(&["--listen", &format!("{}:0", tamis_kit::process::own_loopback())]));
        Publisher::new(&site.router, before);
        let (mut subscriber, _said) =
            site.subscribe(&["t", filter, "--reconnect", "60", "--count", "1"], "out");
        site.router.signal(Signal::KILL);
        site.router.wait();
        let path = site.folder.path().join("t.toml");
        fs::write(&path, tamis_files::schema_to_toml(&schema(after))).unwrap();
        site.router =
            Router::start(&["--listen", &site.router.address.clone(), "--schema", path.to_str().unwrap()]);
        eventually("it is back", || (site.router.stat("subscriptions") == 1).then_some(()));
        Publisher::new(&site.router, after).publish(json!({"n": 1}));
        assert!(matches!(subscriber.wait().unwrap().code(), Some(0 | 3)));
        assert_eq!(column(&site, "out", "n"), json!([1]));
    }
}

#[test]
fn nested_data_is_filtered_and_comes_out_as_it_went_in() {
    let (site, filter) = (Site::start(), "'red' IN tags AND cart.items[1].price > 5");
    let row = |tag: &str, price: f64| json!({"id": 1, "tags": [tag], "cart": {"items": [{"sku": "=a", "price": 2}, {"sku": "b", "price": price}]}});
    let (mut subscriber, _said) = site.subscribe(&["t", filter, "--count", "2"], "out");
    let input = [row("blue", 9.5), row("red", 1.0), row("red", 9.5)].map(|row| row.to_string()).join("\n");
    assert_eq!(site.run(&["pub", "t", "--nest"], &input).status, Some(0));
    assert_eq!(site.router.request("POST", "/v1/events/t", &row("red", 7.0).to_string()).0, 200);
    assert!(subscriber.wait().unwrap().success());
    assert_eq!(site.output("out"), [row("red", 9.5), row("red", 7.0)]);
    for twice in [r#"{"id": 1, "ID": 2}"#, r#"{"ID": 1, "id": 2}"#] {
        assert_says(site.router.request("POST", "/v1/events/t", twice).1, "no field `ID`");
    }
}

#[test]
fn ctl_replaces_a_type_and_a_table_keeps_its_columns() {
    let site = Site::start();
    site.publish("t", "a,b,c\n1,x,3\n");
    let (mut subscriber, _said) = site.subscribe(&["t", "--format", "csv", "--count", "2"], "out");
    site.publish("t", "a,b,c\n1,x,3\n");
    let path = site.folder.path().join("t.toml");
    eventually("the header is out", || {
        fs::read_to_string(site.folder.path().join("out")).unwrap().contains('x').then_some(())
    });
    fs::write(&path, tamis_files::schema_to_toml(&schema("a f64, d i64"))).unwrap();
    let output = site.router.ctl(&["types", "replace", path.to_str().unwrap(), "--rename", "c=d"]);
    assert!(output.status.success(), "{output:?}");
    assert_says(String::from_utf8_lossy(&output.stderr), "renamed `c` to `d`");
    assert_eq!(site.run(&["pub", "t", "--schema", "t.toml"], "a,d\n0.5,4\n").status, Some(0));
    assert!(subscriber.wait().unwrap().success());
    assert_eq!(fs::read_to_string(site.folder.path().join("out")).unwrap(), "a,b,c\n1,x,3\n0.5,,4\n");
}
