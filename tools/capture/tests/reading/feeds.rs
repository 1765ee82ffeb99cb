//! Messages, and their order.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tamis_capture::Skip;
use tamis_kit::captures::*;

use crate::{Read, read};

const A: u16 = 1001;
const B: u16 = 1002;

fn lines(packets: impl IntoIterator<Item = (u16, Vec<u8>)>) -> Read {
    read(PLAIN.pcap(&evenly(packets.into_iter().map(|(port, payload)| datagram(port, &payload)))))
}

fn one_line(packets: impl IntoIterator<Item = Vec<u8>>) -> Read {
    lines(packets.into_iter().map(|payload| (A, payload)))
}

/// Other orders under numbers that begin at `first`.
fn renumbered(first: u64, orders: Range<u64>) -> Vec<u8> {
    mold(b"SESSION001", first, &Vec::from_iter(orders.map(add_order)))
}

#[test]
fn an_order_has_its_fields_and_only_an_attributed_one_has_a_participant() {
    let attributed = [b"F", &add_order(2)[1..], b"GS  "].concat();
    let read = read(itch_file([add_order(1), attributed]));
    let expected = json!({
        "_type": "itch.add_order", "timestamp": 34_200_000_001_000_u64, "locate": 13, "tracking": 0,
        "stock": "AAPL", "order_ref": 1, "side": "B", "shares": 100, "price": 150.25, "mpid": null,
    });
    assert_eq!((&read.items[0], &read.items[1]["mpid"]), (&expected, &json!("GS")));
    assert_eq!(read.times, [34_200_000_001_000, 34_200_000_002_000]);
}

#[test]
fn a_stock_is_filled_in_from_its_own_sessions_locate_code() {
    let delete = |locate| itch(b'D', locate, 1, &[&[0; 8]]);
    let executed = itch(b'E', 13, 1, &[&[0; 20]]);
    let cancel = itch(b'X', 13, 1, &[&[0; 12]]);
    let today = mold(b"SESSION001", 1, &[delete(13), add_order(1), executed, cancel, delete(13), delete(14)]);
    let read = one_line([today, mold(b"SESSION002", 1, &[delete(13)])]);
    let stocks = json!(Vec::from_iter(read.items.iter().map(|item| &item["stock"])));
    assert_eq!(stocks, json!([null, "AAPL", "AAPL", "AAPL", "AAPL", null, null]));
}

#[test]
fn a_file_may_leave_lengths_zero_have_unknown_messages_and_end_with_an_empty_one() {
    let read =
        read([&[0, 0][..], &add_order(1), &itch_file([b"z123".to_vec(), add_order(2)]), &[0, 0]].concat());
    assert_eq!((read.orders(), read.skipped()), (vec![1, 2], vec![(Skip::UnknownMessage, 1)]));
    assert_eq!(read.ending, tamis_capture::Ending::Complete);
}

#[test]
fn tops_and_deep_are_separate_sequences_and_a_message_may_have_grown() {
    let message = |start: [u8; 2], rest: &[u8]| {
        [
            &start[..],
            &MORNING.to_le_bytes(),
            b"ZIEXT   ",
            &100_u32.to_le_bytes(),
            &990_500_u64.to_le_bytes(),
            rest,
        ]
        .concat()
    };
    let trade = message([b'T', 0xa0], &[7, 0, 0, 0, 0, 0, 0, 0, b'n', b'e', b'w']);
    let read = lines([
        (A, iex(0x8003, 1, &[trade])),
        (B, iex(0x8004, 1, &[message([b'5', 1], &[]), message([b'8', 0], &[])])),
    ]);
    let expected = json!({
        "_type": "iex.trade", "timestamp": "2023-11-14T22:13:20Z", "symbol": "ZIEXT", "size": 100, "price": 99.05,
        "trade_id": 7, "intermarket_sweep": true, "extended_hours": false, "odd_lot": true,
        "trade_through_exempt": false, "single_price_cross": false,
    });
    assert_eq!(read.items[0], expected);
    let levels = json!(Vec::from_iter(read.items[1..].iter().map(|it| [&it["side"], &it["event_complete"]])));
    assert_eq!((levels, read.tally.faults()), (json!([["S", true], ["B", false]]), String::new()));
}

#[test]
fn a_gap_is_announced_in_its_place_and_a_heartbeat_reveals_one_at_the_end() {
    let read = one_line([orders(500..502), orders(505..506), orders(506..506), orders(508..508)]);
    assert_eq!(read.orders(), [500, 501, -3, 505, -2]);
    assert_eq!((read.tally.gaps, read.tally.missing, read.skipped()), (2, 5, vec![(Skip::Heartbeat, 2)]));
}

#[test]
fn a_message_that_comes_after_its_gap_is_kept_once() {
    let at = |ms, numbers| (MORNING + ms * MS, datagram(A, &orders(numbers)));
    let read = read(PLAIN.pcap(&[at(0, 1..2), at(1, 3..4), at(500, 2..3), at(501, 2..3), at(502, 4..5)]));
    assert_eq!(read.orders(), [1, -1, 3, 2, 4]);
    assert_eq!([read.tally.late, read.tally.duplicates, read.tally.restarts], [1, 1, 0]);
}

#[test]
fn the_same_bytes_under_the_same_number_are_a_duplicate() {
    let read = one_line([orders(1..3), orders(1..3), orders(3..4), orders(2..5)]);
    assert_eq!(read.orders(), [1, 2, 3, 4]);
    assert_eq!((read.tally.duplicates, read.skipped()), (4, vec![(Skip::Duplicate, 1)]));
}

#[test]
fn other_bytes_under_a_used_number_are_a_restart() {
    let read = one_line([orders(1..4), renumbered(1, 11..13), renumbered(3, 13..15)]);
    assert_eq!((read.orders(), read.tally.faults()), (vec![1, 2, 3, 11, 12, 13, 14], "1 restart".to_owned()));
    let joined_late = one_line([orders(900..902), renumbered(1, 11..13)]);
    assert_eq!((joined_late.orders(), joined_late.tally.restarts), (vec![900, 901, 11, 12], 1));
}

#[test]
fn a_feed_that_is_played_again_is_not_a_duplicate() {
    let packets = evenly([orders(1..3), orders(3..5)].map(|it| datagram(A, &it)));
    let slowly = packets
        .iter()
        .cycle()
        .zip(0..4)
        .map(|((_, packet), nth)| (MORNING + nth * 60_000 * MS, packet.clone()));
    for packets in [slowly.collect(), [&packets[..], &packets].concat()] {
        let read = read(PLAIN.pcap(&packets));
        assert_eq!((read.orders(), read.tally.restarts), (vec![1, 2, 3, 4, 1, 2, 3, 4], 1));
    }
}

#[test]
fn nothing_is_dropped_when_headers_are_zeroed() {
    let read = one_line([7, 7, 8].map(|order| mold(&[0; 10], 0, &[add_order(order)])));
    assert_eq!((read.orders(), read.tally.faults()), (vec![7, 7, 8], String::new()));
}

#[test]
fn a_restart_counts_once_though_both_lines_make_it() {
    let (old, new) = (|at| orders(at..at + 1), |at| renumbered(at, 10 + at..11 + at));
    let read =
        lines([(A, old(1)), (B, old(1)), (A, old(2)), (B, old(2)), (A, new(1)), (B, new(1)), (B, new(2))]);
    assert_eq!((read.orders(), read.tally.restarts, read.tally.gaps), (vec![1, 2, 11, 12], 1, 0));
}

#[test]
fn a_packet_whose_count_is_wrong_is_malformed() {
    let mut short = orders(2..4);
    short.truncate(short.len() - 5);
    let read = one_line([orders(1..2), short, orders(4..5)]);
    assert_eq!((read.orders(), read.skipped()), (vec![1, -2, 4], vec![(Skip::Malformed, 1)]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// The lines cut the stream into packets differently, each loses some, and B lags.
    #[test]
    fn two_lossy_lines_merge_into_all_that_either_had(
        sizes in [1..5_u64, 1..5_u64],
        losses in [any::<u64>(), any::<u64>()],
        lag_ms in 0..20_u64,
    ) {
        let (mut packets, mut had) = (vec![], std::collections::BTreeSet::new());
        for (line, port) in [A, B].into_iter().enumerate() {
            for first in (1..60).step_by(sizes[line] as usize).filter(|first| losses[line] >> first & 1 == 0) {
                let numbers = first..first + sizes[line];
                had.extend(numbers.clone().map(u64::cast_signed));
                packets.push((MORNING + (numbers.end + line as u64 * lag_ms) * MS, datagram(port, &orders(numbers))));
            }
        }
        packets.sort_by_key(|&(time, _)| time);
        let mut expected: Vec<i64> = vec![];
        for number in had {
            let gap = expected.last().map(|last| last + 1 - number).filter(|&gap| gap < 0);
            expected.extend(gap.into_iter().chain([number]));
        }
        prop_assert_eq!(read(PLAIN.pcap(&packets)).orders(), expected);
    }
}
