//! File formats, link types, fragments and damage.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tamis_capture::{Ending, Skip};
use tamis_kit::captures::*;

use crate::{read, try_read};

fn ten_orders() -> Vec<Stamped> {
    evenly((1..=10).map(|number| datagram(9, &orders(number..number + 1))))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn every_format_byte_order_resolution_and_compression_gives_the_same_events() {
    let packets: Vec<_> = ten_orders().into_iter().map(|(time, packet)| (time + 1234, packet)).collect();
    for (big_endian, nanos) in [(false, false), (false, true), (true, false), (true, true)] {
        let style = Style { big_endian, nanos, ..PLAIN };
        for file in [style.pcap(&packets), style.pcapng(&packets)] {
            let (front, back) = file.split_at(100);
            for stored in
                [[gzip(front), gzip(back)].concat(), [zstd(front), zstd(back)].concat(), file.clone()]
            {
                let read = read(stored);
                assert_eq!((read.orders(), read.ending), ((1..=10).collect(), Ending::Complete));
                assert_eq!(read.times[1], MORNING + MS + if nanos { 1234 } else { 1000 }, "{style:?}");
            }
        }
    }
}

#[test]
fn each_section_has_its_own_byte_order_and_interfaces() {
    let raw = Style { big_endian: true, nanos: false, link: 101 };
    let second = raw.pcapng(&[(MORNING + 20 * MS, ipv4(UDP, 0, &udp(9, &orders(11..12))))]);
    assert_eq!(read([PLAIN.pcapng(&ten_orders()), second].concat()).orders(), Vec::from_iter(1..=11));
}

#[test]
fn every_link_type_carries_both_versions_of_ip() {
    let payload = udp(9, &orders(1..3));
    for (ip, ether_type) in [(ipv4(UDP, 0, &payload), [0x08, 0x00]), (ipv6(UDP, &payload), [0x86, 0xdd])] {
        let headers: [(u16, Vec<u8>); 8] = [
            (1, [&[2; 12][..], &ether_type].concat()),
            (1, [&[2; 12][..], &[0x81, 0, 0, 5], &ether_type].concat()),
            (1, [&[2; 12][..], &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6], &ether_type].concat()),
            (113, [&[0, 0, 3, 4, 0, 6][..], &[0; 8], &ether_type].concat()),
            (276, [&ether_type[..], &[0; 18]].concat()),
            (101, vec![]),
            (0, vec![2, 0, 0, 0]),
            (108, vec![0, 0, 0, 2]),
        ];
        for (link, header) in headers {
            // Ethernet pads short frames, and some cards keep the checksum.
            let file = Style { link, ..PLAIN }.pcap(&evenly([[&header[..], &ip, &[0xaa; 4]].concat()]));
            assert_eq!(read(file).orders(), [1, 2], "link type {link} with {header:?}");
        }
    }
}

#[test]
fn fragments_are_joined_in_any_order_and_lone_ones_are_counted() {
    let whole = udp(9, &orders(1..61));
    let fragments = |version| {
        let fragment = move |(nth, part): (usize, &[u8])| {
            let (eighths, more) = (nth as u16 * 100, u16::from(nth < 2));
            let extension =
                [&[UDP, 0][..], &(eighths << 3 | more).to_be_bytes(), &[0, 0, 0, 7], part].concat();
            ethernet(&if version == 4 { ipv4(UDP, more << 13 | eighths, part) } else { ipv6(44, &extension) })
        };
        Vec::from_iter(whole.chunks(800).enumerate().map(fragment))
    };
    for parts in [fragments(4), fragments(6)] {
        let read = read(PLAIN.pcap(&evenly([2, 0, 1, 0].map(|nth| parts[nth].clone()))));
        assert_eq!(read.orders(), Vec::from_iter(1..61));
        assert_eq!((read.tally.used, read.skipped()), (3, vec![(Skip::LoneFragment, 1)]));
    }
}

#[test]
fn a_capture_cut_anywhere_yields_every_whole_packet_and_the_offset_of_the_rest() {
    let packets = ten_orders();
    let messages = |count| itch_file((1..=count as u64).map(add_order));
    let formats: [&dyn Fn(usize) -> Vec<u8>; 3] =
        [&|count| PLAIN.pcap(&packets[..count]), &|count| PLAIN.pcapng(&packets[..count]), &messages];
    for first in formats {
        let (file, start) = (first(4), first(3).len());
        for end in start + 1..file.len() {
            let read = read(file[..end].to_vec());
            assert_eq!(read.orders(), [1, 2, 3]);
            assert_eq!(read.ending, Ending::CutShort { offset: start as u64, compressed: false });
            assert!(read.verdict.is_ok());
        }
    }
}

#[test]
fn a_compressed_capture_that_is_cut_short_is_not_damaged() {
    let file = trading_day_pcap(20_000);
    for stored in [gzip(&file), zstd(&file)] {
        let read = read(stored[..stored.len() * 2 / 3].to_vec());
        assert!(matches!(read.ending, Ending::CutShort { compressed: true, .. }), "{}", read.ending);
        assert!(read.verdict.is_ok() && read.tally.events > 10_000, "{}", read.tally);
        assert_eq!(
            crate::read(stored[..12].to_vec()).ending,
            Ending::CutShort { offset: 0, compressed: true }
        );
    }
}

#[test]
fn a_zstd_frame_may_ask_for_a_window_of_128_mib_and_no_more() {
    let file = trading_day_pcap(10);
    let with_window = |bits: u8| {
        let last_raw_block = ((file.len() as u32) << 3 | 1).to_le_bytes();
        read([&[0x28, 0xb5, 0x2f, 0xfd, 0, (bits - 10) << 3], &last_raw_block[..3], &file].concat()).ending
    };
    assert_eq!(with_window(27), Ending::Complete);
    for bits in [28, 31] {
        assert!(matches!(with_window(bits), Ending::Damaged { offset: 0, .. }), "{}", with_window(bits));
    }
}

#[test]
fn a_damaged_length_fails_with_its_offset_after_all_that_came_before() {
    let packets = ten_orders();
    let files = [
        (PLAIN.pcap(&packets), PLAIN.pcap(&packets[..6]).len(), 10),
        (PLAIN.pcapng(&packets), PLAIN.pcapng(&packets[..6]).len(), 4),
        (itch_file((1..=10).map(add_order)), 6 * 38, 1),
    ];
    for (mut file, start, length_at) in files {
        file[start + length_at] ^= 0x70;
        let read = read(file);
        assert_eq!(read.orders(), Vec::from_iter(1..=6));
        let error = read.verdict.unwrap_err().to_string();
        assert!(error.starts_with(&format!("generated is unreadable from offset {start}: ")), "{error}");
    }
}

#[test]
fn a_capture_with_no_feed_fails_with_what_it_holds() {
    let arp = [&[2; 12][..], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &[0; 20]].concat();
    let web = ethernet(&ipv4(TCP, 0, &tcp([5000, 80], 1, false, b"GET / HTTP/1.1\r\n")));
    let packets =
        [datagram(53, &[0; 20]), datagram(53, b"a name to look up, and more"), web, arp, vec![1; 9]];
    let error = read(PLAIN.pcap(&evenly(packets))).verdict.unwrap_err().to_string();
    let expected =
        "5 packets (1 not_ip, 2 other_udp, 1 other_tcp, 1 malformed)\n        2  UDP to 127.0.0.1:53";
    assert!(error.contains(expected), "{error}");

    let other_feed = try_read(PLAIN.pcap(&ten_orders()), Some("iex")).unwrap();
    assert!(other_feed.verdict.unwrap_err().to_string().contains("holds no iex feed: it has 10 packets"));
    let text = try_read(b"symbol,price\n".to_vec(), None).err().unwrap().to_string();
    assert!(text.ends_with("begins `symbol,price\\n`"), "{text}");
}

#[test]
fn a_packet_that_the_snapshot_length_cut_is_counted_and_leaves_a_gap() {
    let mut packets = ten_orders();
    packets[1].1.truncate(70);
    let mut file = PLAIN.pcap(&packets[..3]);
    file[PLAIN.pcap(&packets[..1]).len() + 12] = 100;
    let read = read(file);
    assert_eq!((read.orders(), read.skipped()), (vec![1, -1, 3], vec![(Skip::Truncated, 1)]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// `try_read` checks the accounts.
    #[test]
    fn changed_bytes_cause_no_panic_and_no_packet_goes_uncounted(
        which in 0..5_usize,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
    ) {
        let mut file = match which {
            0 => PLAIN.pcap(&ten_orders()),
            1 => PLAIN.pcapng(&ten_orders()),
            2 => itch_file(trading_day(20)),
            3 => PLAIN.pcap(&evenly(crate::traffic::published(0..6, 40))),
            _ => crate::traffic::recording(&[3, 4, 5]),
        };
        for (place, byte) in changes {
            *place.get_mut(&mut file) = byte;
        }
        try_read(file, None).ok();
    }
}
