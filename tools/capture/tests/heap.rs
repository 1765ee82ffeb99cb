//! Alone in its process, since it counts every allocation.

use std::io::Cursor;

use peak_alloc::PeakAlloc;
use tamis_capture::Capture;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn peak_heap(file: Vec<u8>, events: u64) -> usize {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let mut capture = Capture::new("generated", Cursor::new(file), None).unwrap();
    while capture.advance(256) {}
    assert_eq!(capture.batch().tally().events, events);
    HEAP.peak_usage() - before
}

#[test]
fn a_capture_ten_times_as_large_takes_no_more_heap() {
    // The smaller one is enough to fill the window in which duplicates are looked for.
    let messages = vec![tamis_kit::captures::add_order(1); 100];
    let [small, large] = [700, 7000].map(|packets| {
        let packet = |nth| {
            tamis_kit::captures::datagram(
                9,
                &tamis_kit::captures::mold(b"SESSION001", 1 + 100 * nth, &messages),
            )
        };
        peak_heap(
            tamis_kit::captures::PLAIN.pcap(&tamis_kit::captures::evenly((0..packets).map(packet))),
            100 * packets,
        )
    });
    assert!(large <= small && small < 4 << 20, "{small} bytes, and then {large}");
}
