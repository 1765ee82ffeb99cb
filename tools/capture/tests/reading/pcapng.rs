//! The corners of the pcapng specification.

use tamis_capture::Skip;
use tamis_kit::captures::*;

use crate::read;

const STYLES: [Style; 2] = [PLAIN, Style { big_endian: true, ..PLAIN }];

/// A section whose comment is not UTF-8, and an interface whose reserved field is not zero.
fn start(style: Style, major_version: u16, snapshot_bytes: u32, options: &[u8]) -> Vec<u8> {
    let section = [0x1a2b_3c4d, style.pair(major_version, 0), u32::MAX, u32::MAX, style.pair(1, 1)];
    let interface = [style.pair(style.link, 7), snapshot_bytes];
    [style.block(0x0a0d_0d0a, &section, &[0xff]), style.block(1, &interface, options)].concat()
}

fn order(number: u64) -> Vec<u8> {
    datagram(9, &orders(number..number + 1))
}

#[test]
fn a_clock_may_have_any_resolution_and_an_offset() {
    for style in STYLES {
        for (resolution, ticks, offset) in
            [(12, 1_500_000_000_000_u64, 100_i64), (0x80 | 32, 7 << 31, 98), (3, 103_500, -2)]
        {
            let offset = if style.big_endian { offset.to_be_bytes() } else { offset.to_le_bytes() };
            let [first, second] =
                [(9, 1), (14, 8)].map(|(code, length)| style.words(&[style.pair(code, length)]));
            let options = [&first[..], &[resolution, 0, 0, 0], &second, &offset].concat();
            let length = order(1).len() as u32;
            let packet = style.block(6, &[0, (ticks >> 32) as u32, ticks as u32, length, length], &order(1));
            assert_eq!(read([start(style, 1, 0, &options), packet].concat()).times, [101_500 * MS]);
        }
    }
}

#[test]
fn every_kind_of_packet_block_is_read_and_other_blocks_are_passed_over() {
    for style in STYLES {
        let length = order(1).len() as u32;
        let blocks = [
            start(style, 1, length, &[]),
            style.block(2, &[style.pair(0, 5), 0, 0, length, length], &order(1)),
            style.block(0xbad, &[1, 2], b"custom"),
            style.block(3, &[length], &order(2)),
            style.block(3, &[length + 38], &datagram(9, &orders(3..5))[..length as usize]),
        ];
        let read = read(blocks.concat());
        assert_eq!((read.orders(), read.skipped()), (vec![1, 2], vec![(Skip::Truncated, 1)]));
    }
}

#[test]
fn a_later_major_version_is_refused_by_name() {
    let error = read(start(PLAIN, 2, 0, &[])).verdict.unwrap_err().to_string();
    assert!(error.ends_with("it is pcapng of version 2, not 1"), "{error}");
}
