//! `tamis sub`.

use std::io::{BufRead, BufReader};

use serde_json::json;
use tamis_client::Client;
use tamis_kit::process::Router;

use crate::{Site, lines_of, next};

const QUOTES: &str = "symbol,price\nIBM,90\nIBM,110\n=SUM(A1),120\nAAPL,130\n";

fn site_with_quotes() -> Site {
    let site = Site::new();
    site.publish(QUOTES, &[]).is(0, &[]);
    site
}

#[test]
fn parameters_take_values_and_lists() {
    let site = site_with_quotes();
    let filter = "symbol IN :watched AND price > :floor";
    let sub = site.start(&[
        "sub",
        "t",
        filter,
        "--param",
        "watched=IBM,AAPL",
        "--param",
        "floor=100",
        "--idle",
        "0.2",
    ]);
    let sub = sub.says("subscribed");
    site.publish(QUOTES, &[]).is(0, &[]);
    assert_eq!(
        sub.finish().events(),
        [json!({"symbol": "IBM", "price": 110}), json!({"symbol": "AAPL", "price": 130})]
    );
}

#[test]
fn a_file_of_filters_gives_one_copy_with_the_lines_that_matched() {
    let site = site_with_quotes();
    site.save("filters", "\u{feff}symbol = 'IBM'\r\n\r\nprice BETWEEN :low AND 125\r\n");
    let sub = site
        .start(&["sub", "t", "--filters", "filters", "--param", "low=100", "--count", "3"])
        .says("subscribed");
    site.publish(QUOTES, &[]).is(0, &[]);
    let matched: Vec<_> = sub.finish().events().iter().map(|event| event["_matched"].clone()).collect();
    assert_eq!(matched, [json!([1]), json!([1, 3]), json!([3])]);
}

#[test]
fn csv_and_tables_are_for_people() {
    let site = site_with_quotes();
    let [csv, table] = ["csv", "table"].map(|format| {
        site.start(&["sub", "t", "price = 120", "--count", "1", "--format", format]).says("subscribed")
    });
    site.publish(QUOTES, &[]).is(0, &[]);
    assert_eq!(csv.finish().stdout, ["symbol,price", "'=SUM(A1),120"]);
    assert_eq!(table.finish().stdout, ["symbol    price", "=SUM(A1)    120"]);
}

#[test]
fn a_bad_filter_is_refused_now_or_when_its_type_comes() {
    let site = Site::new();
    let early = site.start(&["sub", "t", "prise > 1"]).says("waiting");
    site.publish(QUOTES, &[]).is(0, &[]);
    early.finish().is(1, &["prise", "price"]);
    site.save("filters", "price > 1\nprice >\n");
    site.run(&["sub", "t", "--filters", "filters"]).is(1, &["filters, line 2"]);
    site.run(&["sub", "t", "--on-slow", "wait"]).is(2, &["conflate:FIELD"]);
    site.run(&["sub", "t", "--on-slow", "conflate:nope", "--count", "0"])
        .is(0, &["no field `nope` to conflate by"]);
}

#[test]
fn a_gap_is_reported_and_makes_the_status_3() {
    let site = site_with_quotes();
    let sub = site.start(&["sub", "t", "--count", "1"]).says("subscribed");
    let mut client = Client::connect(&site.address).unwrap();
    let schema = client.describe("t").unwrap().unwrap();
    let publication = client.advertise(schema).unwrap();
    client.announce_gap(&publication, Some(5)).and_then(|()| client.sync()).unwrap();
    let sub = sub.says("gap: 5 events");
    site.publish(QUOTES, &[]).is(0, &[]);
    sub.finish().is(3, &[]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let site = site_with_quotes();
    let mut sub = site.command(&["sub", "t", "price = 90"]).spawn().unwrap();
    let (mut stdout, stderr) =
        (BufReader::new(sub.stdout.take().unwrap()), lines_of(sub.stderr.take().unwrap()));
    assert!(next(&stderr).unwrap().starts_with("subscribed"));
    site.publish(QUOTES, &[]).is(0, &[]);
    stdout.read_line(&mut String::new()).unwrap();
    drop(stdout);
    site.publish(QUOTES, &[]).is(0, &[]);
    assert_eq!((next(&stderr), sub.wait().unwrap().code()), (None, Some(0)));
}

#[test]
fn it_outlasts_a_restart_of_the_router_if_asked() {
    let mut site = site_with_quotes();
    let sub = site.start(&["sub", "t", "price = 90", "--count", "1", "--reconnect", "60"]).says("subscribed");
    site.router = None;
    site.router = Some(Router::start(&["--listen", &site.address]));
    let sub = sub.says("gap");
    site.publish(QUOTES, &[]).is(0, &[]);
    assert_eq!(sub.finish().is(3, &[]).stdout, [r#"{"symbol":"IBM","price":90}"#]);
}

#[test]
fn likely_mistakes_are_named_also_when_the_type_comes_later() {
    let site = Site::new();
    site.save("filters", "/* no filter */\n'red' IN (tags)\nid = 2 -- OR id = 1\n");
    let sub = site.start(&["sub", "t", "--filters", "filters", "--count", "1"]).says("waiting");
    site.publish("{\"id\": 1, \"tags\": [\"red\"]}\n{\"id\": 2, \"tags\": []}\n", &[]).is(0, &[]);
    let ended = sub.finish().is(0, &["line 2", "`tags` is one string", "--nest"]);
    assert_eq!(ended.events()[0]["id"], 2);
}
