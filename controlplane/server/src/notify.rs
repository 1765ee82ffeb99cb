//! Telling a service manager, such as systemd, how the router is doing. The protocol is `sd_notify(3)`.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A manager that does not read must not keep the router from its signals.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn ready() {
    tell("READY=1\n");
}

pub fn reloading() {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    tell(&format!("RELOADING=1\nMONOTONIC_USEC={}\n", now.as_micros()));
}

pub fn alive() {
    tell("WATCHDOG=1\n");
}

pub fn stopping() {
    tell("STOPPING=1\n");
}

fn tell(message: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(error) = send(&socket, message) {
        tracing::warn!(?socket, %error, "cannot notify the service manager");
    }
}

fn send(to: &OsStr, message: &str) -> io::Result<()> {
    let address = match to.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(to)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.send_to_addr(message.as_bytes(), &address).map(drop)
}
