//! A slow way to a router.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// Each direction carries at most so much in each pause, which is 3.3 Mb/s.
const PIECE_BYTES: usize = 2_048;
const PAUSE: Duration = Duration::from_millis(5);

/// Returns the address of its near end.
pub fn lay(far: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&far) else { continue };
            for ends in [[&near, &far], [&far, &near]] {
                let [from, to] = ends.map(|end| end.try_clone().unwrap());
                thread::spawn(|| carry(from, to));
            }
        }
    });
    address
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    let mut piece = [0; PIECE_BYTES];
    to.set_nodelay(true).ok();
    while let Ok(length @ 1..) = from.read(&mut piece) {
        thread::sleep(PAUSE);
        if to.write_all(&piece[..length]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
