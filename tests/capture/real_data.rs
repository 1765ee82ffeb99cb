//! Public captures from `../shared/data`, against the answers that come with them.

use std::fs;
use std::io::Read;

use serde_json::{Value, json};

use crate::Desk;
use crate::handlers::{Packet, through_two_handlers};

fn data(name: &str) -> String {
    tamis_kit::process::real_data(name).display().to_string()
}

fn files_in(directory: &str) -> Vec<String> {
    let paths = fs::read_dir(data(directory)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).map(|path| path.display().to_string()).collect()
}

fn counts(file: &str) -> Value {
    Desk::new().run("decode --counts", &[file]).json()
}

#[test]
#[ignore = "reads ../shared"]
fn filters_deliver_the_right_answers() {
    let itch = "side = 'B' AND shares >= 100 AND price BETWEEN 320 AND 321.5";
    for (file, type_name, filter, expected) in [
        ("itch-aapl.bin", "itch.add_order", itch, [10_000, 10_000, 4760, 528]),
        ("iex-tops.pcapng.gz", "iex.trade", "size >= 100 AND price < 50", [13_022, 57_674, 6390, 3414]),
    ] {
        let (path, filtered) = (data(&format!("market/{file}")), format!("{type_name}: {filter}"));
        let replay = |subscription| {
            Desk::new().run("replay --speed max --json", &[&path, "--subscribe", subscription])
        };
        let [all, some] = [type_name, &filtered].map(|subscription| replay(subscription).exits(0).json());
        assert_eq!([&all["packets"], &all["published"], &all["delivered"], &some["delivered"]], expected);
    }
}

#[test]
#[ignore = "reads ../shared"]
fn every_message_of_a_file_for_one_stock_names_it() {
    let events = Desk::new().run("decode", &[&data("market/itch-aapl.bin")]).exits(0).objects();
    assert_eq!(events.iter().filter(|event| event["stock"] == "AAPL").count(), 10_000);
}

#[test]
#[ignore = "reads ../shared"]
fn the_mold_captures_hold_46_messages() {
    let events: Vec<_> =
        files_in("market/mold").iter().map(|file| counts(file)["events"].as_u64().unwrap()).collect();
    assert_eq!((events.len(), events.iter().sum()), (8, 46));
}

#[test]
#[ignore = "reads ../shared"]
fn a_capture_that_ends_inside_its_third_packet_gives_two() {
    let decoded = Desk::new().run("decode --counts", &[&data("market/iex-cut-short.pcap")]);
    let counts = decoded.exits(0).says("cut short").json();
    assert_eq!([&counts["packets"], &counts["events"]], [2, 53]);
}

#[test]
#[ignore = "reads ../shared, and needs capinfos"]
fn each_capture_has_the_packets_that_capinfos_counts() {
    let files = [files_in("captures"), files_in("captures/pcapng-le")].concat();
    assert!(files.len() >= 32);
    for file in files {
        let listed = Desk::new().start_program("capinfos", "-T -r -c", &[&file]).finish().exits(0).stdout;
        let packets: u64 = listed.split_whitespace().last().unwrap().parse().unwrap();
        let counts = Desk::new().run("decode --counts", &[&file]).exits(1).says("holds no known feed").json();
        let skipped: u64 = counts["skipped"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        assert_eq!((&counts["packets"], skipped), (&json!(packets), packets), "{file}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn two_handlers_on_lossy_lines_give_each_message_of_the_iex_capture_once() {
    let (path, mut file) = (data("market/iex-tops.pcapng.gz"), vec![]);
    flate2::read::GzDecoder::new(fs::File::open(&path).unwrap()).read_to_end(&mut file).unwrap();
    let (mut rest, mut packets) = (&file[24..], vec![]);
    while let Some(header) = rest.split_off(..16) {
        let frame = rest.split_off(..u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize).unwrap();
        let payload = frame[42..].to_vec();
        let first = u64::from_le_bytes(payload[24..32].try_into().unwrap());
        let count = u16::from_le_bytes([payload[14], payload[15]]);
        packets.push(Packet { payload, numbers: first..first + u64::from(count) });
    }
    let events = through_two_handlers("iex", &packets, 26490);
    assert_eq!(events.len(), 57_674);
    assert!(events.iter().eq(Desk::new().run("decode", &[&path]).stdout.lines()));
}
