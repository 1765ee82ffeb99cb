//! A cable of 10 Mb/s, with 5 ms of delay and a buffer of 50 ms. Threads carry its frames, since not every kernel has netem.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tamis_kit::hosts::{DEVICE, Host};

const BYTE_TIME: Duration = Duration::from_nanos(800);
const DELAY: Duration = Duration::from_millis(5);
const BUFFER: Duration = Duration::from_millis(50);

/// It carries frames until it is dropped.
pub struct SlowCable {
    _middle: Arc<Host>,
}

impl SlowCable {
    /// With the hosts 1 and 2 at its ends.
    pub fn new() -> (Self, [Host; 2]) {
        let (middle, hosts) = (Arc::new(Host::new()), [Host::new(), Host::new()]);
        let taps = [0, 1].map(|nth| {
            let end = format!("end{nth}");
            hosts[nth].connect(&middle, &end, 1);
            hosts[nth].configure(nth as u8 + 1);
            // So that frames are as they would be on a wire: whole checksums, and no batches.
            hosts[nth].run(&format!("ethtool -K {DEVICE} tx off"));
            middle.tap(&end, BUFFER)
        });
        for [from, to] in [[0, 1], [1, 0]] {
            let ([from, to], cable) =
                ([from, to].map(|nth| taps[nth].try_clone().unwrap()), Arc::downgrade(&middle));
            thread::spawn(move || carry(from, to, &cable));
        }
        (Self { _middle: middle }, hosts)
    }
}

fn carry(mut from: File, mut to: File, cable: &Weak<Host>) {
    let (on_the_wire, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        for (due, frame) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&frame).ok();
        }
    });
    let (mut frame, mut busy_until) = ([0; 2_048], Instant::now());
    while cable.strong_count() > 0 {
        let Ok(length) = from.read(&mut frame) else { continue };
        let now = Instant::now();
        if busy_until <= now + BUFFER {
            busy_until = busy_until.max(now) + BYTE_TIME * length as u32;
            on_the_wire.send((busy_until + DELAY, frame[..length].to_vec())).unwrap();
        }
    }
}
