//! The folder of a router that has run twice, with a revised type, a source, a mixed feed, current values and a sale.

use std::fs;

use serde_json::{Value, json};
use tamis_kit::process::Router;
use tamis_kit::site::rows;
use tamis_seal::Wallet;

use crate::Folder;

const PAST: &str = "--since start --until now";

struct Restarted {
    router: Router,
    folder: Folder,
}

impl Restarted {
    fn new() -> Self {
        let folder = Folder::of("v2");
        Self { router: folder.router(), folder }
    }

    /// What a client's command prints.
    fn rows(&self, line: &str) -> Vec<Value> {
        rows(self.folder.run(&format!("{line} --router {}", self.router.address)).unwrap().as_bytes())
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path(name)).unwrap()
    }
}

#[test]
fn the_configuration_the_tokens_and_the_types_are_valid() {
    Folder::of("v2").run("run --config tamis.toml --tokens tokens.toml --check").unwrap();
}

#[test]
fn history_is_read_under_the_newest_revision_and_a_resume_file_goes_on_in_it() {
    let site = Restarted::new();
    let readings = [("roof", 21.0), ("cellar", 12.0), ("yard", 7.5)]
        .map(|(site, celsius)| json!({"site": site, "celsius": celsius}));
    assert_eq!(site.rows(&format!("sub reading {PAST}")), readings);
    assert_eq!(site.rows("sub reading --resume place.json --until now"), readings[2..]);
}

#[test]
fn a_run_of_mixed_types_keeps_its_order() {
    let orders = Restarted::new().rows(&format!("sub --subscribe itch.* {PAST}"));
    let read =
        orders[1..].iter().map(|it| (it["_type"].as_str().unwrap(), it["order_ref"].as_u64().unwrap()));
    let stored = (1..=6).flat_map(|order| [("itch.add_order", order), ("itch.order_delete", order)]);
    assert_eq!(Vec::from_iter(read), Vec::from_iter(stored));
}

#[test]
fn a_source_goes_on_from_its_numbers() {
    let site = Restarted::new();
    fs::write(site.folder.path("meter.csv"), "seq,watts\n1,0\n2,0\n3,75\n").unwrap();
    site.rows("pub meter meter.csv --source meter@monday --number seq");
    let watts = site.rows(&format!("sub meter {PAST}")).into_iter().map(|row| row["watts"].clone());
    assert_eq!(Vec::from_iter(watts), [40, 60, 75]);
}

#[test]
fn the_journal_has_the_newest_values_and_not_the_deleted_one() {
    let mut ships = Restarted::new().rows("sub ship --current --once");
    ships.sort_by_key(|ship| ship["mmsi"].as_u64());
    assert_eq!(
        ships,
        [
            json!({"mmsi": 1, "knots": 3.0, "cargo": {"tea": [1, 2]}}),
            json!({"mmsi": 2, "knots": 4.5, "cargo": null})
        ]
    );
}

#[test]
fn sealed_events_open_with_the_keys_that_were_paid_for() {
    let site = Restarted::new();
    let publisher = site.text("newsroom.key").parse::<Wallet>().unwrap().public_key();
    let reports = site.rows(&format!("sub report {PAST} --buy reader.key --publisher {publisher}"));
    assert_eq!(reports, rows(site.text("reports.jsonl").as_bytes()));
    assert_eq!(site.router.get("/v1/accounts/reader")["balance"], 90);
}
