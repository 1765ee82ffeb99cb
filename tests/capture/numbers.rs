//! Sequence numbers and captures that mislead, and the choice of what `decode` prints.

use serde_json::{Value, json};
use tamis_kit::captures::*;

use crate::Desk;

/// The orders' numbers, and the counts.
fn decode(file: &[u8], flags: &[&str]) -> (Vec<u64>, Value) {
    let desk = Desk::with("file", file);
    let events = desk.run("decode file", flags).exits(0).objects();
    let orders = events.iter().filter_map(|event| event["order_ref"].as_u64());
    (orders.collect(), desk.run("decode file --counts", flags).json())
}

/// Each payload at its millisecond, on one line.
fn timed(packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    PLAIN.pcap(&Vec::from_iter(
        packets.into_iter().map(|(ms, payload)| (MORNING + ms * MS, datagram(9, &payload))),
    ))
}

fn faults(counts: &Value) -> [u64; 3] {
    ["gaps", "late", "restarts"].map(|key| counts[key].as_u64().unwrap())
}

#[test]
fn one_heartbeat_that_is_ahead_is_not_believed() {
    for wrong in [500, 1 << 40] {
        for before in [orders(1..3), orders(1..1)] {
            let file =
                timed([(0, before), (1, orders(wrong..wrong)), (900, orders(1..4)), (901, orders(4..5))]);
            let (orders, counts) = decode(&file, &[]);
            assert_eq!((orders, faults(&counts)), (vec![1, 2, 3, 4], [0, 0, 0]), "{wrong}");
        }
    }
}

#[test]
fn one_packet_that_is_far_ahead_takes_no_place_but_a_real_leap_is_followed() {
    let stray =
        timed([(0, orders(1..3)), (1, orders(90_000..90_001)), (900, orders(3..5)), (901, orders(5..6))]);
    let (numbers, counts) = decode(&stray, &[]);
    assert_eq!(
        (numbers, faults(&counts), &counts["strays"]),
        (vec![1, 2, 90_000, 3, 4, 5], [0, 1, 0], &json!(1))
    );
    for next in [orders(90_001..90_002), orders(90_001..90_001)] {
        let (numbers, counts) =
            decode(&timed([(0, orders(1..3)), (1, orders(90_000..90_001)), (900, next)]), &[]);
        assert_eq!((&numbers[..3], &counts["missing"]), (&[1, 2, 90_000][..], &json!(89_997)));
    }
}

#[test]
fn an_old_retransmission_is_no_restart() {
    for again in [1..3, 3..5] {
        let packets = [(0, 1..3), (1, 3..5), (60_000, 5..6), (60_001, again), (60_900, 6..6), (70_000, 6..7)];
        let (numbers, counts) = decode(&timed(packets.map(|(ms, numbers)| (ms, orders(numbers)))), &[]);
        assert_eq!(
            (numbers, faults(&counts), &counts["duplicates"]),
            (vec![1, 2, 3, 4, 5, 6], [0, 0, 0], &json!(2))
        );
    }
}

#[test]
fn a_retransmission_from_before_the_capture_is_late_and_a_reset_is_a_restart() {
    let packets = [(0, 9000..9001), (100, 9001..9002), (101, 10..12), (102, 12..13), (103, 9002..9003)];
    let (numbers, counts) = decode(&timed(packets.map(|(ms, numbers)| (ms, orders(numbers)))), &[]);
    assert_eq!((numbers, faults(&counts)), (vec![9000, 9001, 10, 11, 12, 9002], [0, 3, 0]));
    let packets = [(0, 9000..9001), (100, 9001..9002), (101, 2..4), (102, 4..5), (9000, 5..6)];
    let (numbers, counts) = decode(&timed(packets.map(|(ms, numbers)| (ms, orders(numbers)))), &[]);
    assert_eq!((numbers, faults(&counts)), (vec![9000, 9001, 2, 3, 4, 5], [0, 0, 1]));
}

/// Each line lacks every tenth packet, and the file has 250 ms of one and then 250 ms of the other.
#[test]
fn two_interfaces_that_were_written_in_turns_have_no_gap() {
    let turns = (0..4).flat_map(|turn| [0, 1].map(|line| (line, 1 + turn * 250..251 + turn * 250)));
    let packets = turns.flat_map(|(line, numbers)| {
        let had = numbers.filter(move |number| number % 10 != 3 + 4 * u64::from(line));
        had.map(move |n| (line, (MORNING + n * MS, datagram(9 + line as u16, &orders(n..n + 1)))))
    });
    let (numbers, counts) = decode(&two_interfaces(&Vec::from_iter(packets)), &[]);
    assert_eq!((numbers, faults(&counts)), (Vec::from_iter(1..=1000), [0, 0, 0]));
}

#[test]
fn a_record_that_holds_more_than_its_packet_had_is_read() {
    const ORIGINAL_LENGTH_AT: usize = 24 + 12;
    let mut file = timed([(0, orders(1..2)), (1, orders(2..3))]);
    file[ORIGINAL_LENGTH_AT] -= 4;
    assert_eq!(decode(&file, &[]).0, [1, 2]);
}

#[test]
fn tops_1_5_and_deep_plus_are_read() {
    let message =
        |start: &[u8], rest: &[&[u8]]| [start, &MORNING.to_le_bytes(), b"ZIEXT   ", &rest.concat()].concat();
    let [order, price, trade] = [429_974_u64, 990_500, 167_830].map(u64::to_le_bytes);
    let size = 100_u32.to_le_bytes();
    let book = [
        message(b"a8", &[&order, &size, &price]),
        message(b"M\x01", &[&order, &size, &price]),
        message(b"L\x20", &[&order, &size, &price, &trade]),
        message(b"R\0", &[&order]),
        message(b"C\0", &[]),
    ];
    let old_trade = message(b"T\x80", &[&size, &price, &trade, &[0; 4]]);
    let desk = Desk::with("file", &timed([(0, iex(0x8002, 1, &[old_trade])), (1, iex(0x8005, 1, &book))]));
    let events = desk.run("decode file", &[]).exits(0).objects();
    let facts = |nth: usize, keys: &[&str]| json!(Vec::from_iter(keys.iter().map(|&key| &events[nth][key])));
    assert_eq!(
        facts(0, &["_type", "price", "trade_id", "intermarket_sweep"]),
        json!(["iex.trade", 99.05, 167_830, true])
    );
    assert_eq!(
        facts(1, &["_type", "order_id", "side", "size", "price"]),
        json!(["iex.add_order", 429_974, "B", 100, 99.05])
    );
    assert_eq!(facts(2, &["_type", "keeps_priority", "price"]), json!(["iex.order_modify", true, 99.05]));
    assert_eq!(
        facts(3, &["_type", "trade_id", "odd_lot", "size"]),
        json!(["iex.order_executed", 167_830, true, 100])
    );
    assert_eq!(facts(4, &["_type", "order_id"]), json!(["iex.order_delete", 429_974]));
    assert_eq!(facts(5, &["_type", "symbol"]), json!(["iex.clear_book", "ZIEXT"]));
}

#[test]
fn stocks_that_nothing_named_are_warned_of_and_another_days_directory_is_set_aside() {
    let delete = |locate| itch(b'D', locate, 1, &[&[0; 8]]);
    let desk = Desk::with("file", &itch_file([delete(14), add_order(1), delete(14)]));
    desk.run("decode file", &[]).exits(0).says("`stock` is absent from 2 events");
    let stocks = |directory: &str| {
        desk.write("directory", directory.as_bytes());
        let decoded = desk.run("decode file --directory directory", &[]).exits(0);
        (
            json!(Vec::from_iter(decoded.objects().iter().map(|it| &it["stock"]))),
            decoded.stderr.contains("another day's"),
        )
    };
    let printed = "{\"_type\":\"itch.stock_directory\",\"locate\":14,\"stock\":\"IBM\",\"inverse\":\"N\"}\n";
    assert_eq!(stocks(printed), (json!(["IBM", "AAPL", "IBM"]), false));
    assert_eq!(stocks("locate,stock\n13,MSFT\n14,IBM\n"), (json!(["IBM", "AAPL", null]), true));
    for (directory, words) in
        [("locate,stock\n70000,IBM\n", "line 2: a locate code"), ("a,b\n1,IBM\n", "directory")]
    {
        desk.write("directory", directory.as_bytes());
        desk.run("decode file --directory directory", &[]).exits(1).says(words);
    }
}

#[test]
fn decode_prints_what_a_filter_and_a_stretch_of_time_select() {
    let file = timed((1..=9).map(|n| (n * 1000, orders(n..n + 1))));
    for (flags, expected) in [
        (&["itch.add_order", "order_ref % 4 = 0"][..], &[4, 8][..]),
        (
            &["--subscribe", "itch.*: order_ref = 1", "--subscribe", "itch.add_order: order_ref IN (1, 9)"],
            &[1, 9],
        ),
        (&["--since", "2s", "--until", "4s"], &[3, 4]),
        (&["--since", "22:13:28"], &[8, 9]),
        (&["itch.add_order", "order_ref > 1", "--until", "2023-11-14T17:13:23-05:00"], &[2]),
        (&["itch.trade"], &[]),
    ] {
        let (numbers, counts) = decode(&file, flags);
        assert_eq!((&numbers[..], &counts["selected"]), (expected, &json!(expected.len())), "{flags:?}");
    }
    let desk = Desk::with("file", &file);
    desk.write("bare", &itch_file([add_order(1)]));
    desk.run("decode file itch.add_ordr", &[]).exits(1).says("did you mean `itch.add_order`");
    desk.run("decode file itch.add_order size>1", &[]).exits(1).says("size");
    desk.run("decode bare --since 2024-01-01", &[]).exits(1).says("no dates");
    assert_eq!(desk.run("decode bare --since 09:30", &[]).exits(0).objects().len(), 1);
}
