//! The calls for which there is no safe wrapper: `bpf`, and a device's `ioctl`s.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::filter::Instruction;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GRXFHINDIR: u32 = 0x38;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
/// The longest RSS table that is read.
const MAX_TABLE: usize = 4096;

/// Room for the answer to any of these requests.
type Words = [u32; 2 + MAX_TABLE];

/// Where a program runs. The values are the kernel's `XDP_FLAGS_*_MODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// In the network stack, on any device.
    Generic = 1 << 1,
    /// In the driver.
    Native = 1 << 2,
}

/// # Safety
///
/// `attributes` must be the start of `union bpf_attr` as `command` reads it, and each pointer in
/// it must be valid for what the command does with it.
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads only the stated size, and the caller vouches for the content.
    match unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], with a command that returns a new descriptor.
unsafe fn create<T>(command: u32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and a new descriptor has no other owner.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// A map from a queue's number to its socket.
pub(crate) fn create_socket_map(queues: u32) -> io::Result<OwnedFd> {
    let (key_bytes, value_bytes) = (4, 4);
    // SAFETY: these are the command's first four fields, and none is a pointer.
    unsafe { create(MAP_CREATE, &[MAP_TYPE_XSKMAP, key_bytes, value_bytes, queues]) }
}

/// The kernel takes the entry out again when the socket is closed.
pub(crate) fn insert_socket(map: BorrowedFd<'_>, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
    #[repr(C)]
    struct Update {
        map: [u32; 2],
        key: u64,
        value: u64,
    }
    let socket = number(socket);
    let update =
        Update { map: [number(map), 0], key: &raw const queue as u64, value: &raw const socket as u64 };
    // SAFETY: the key and the value are the four bytes each that the map was made with, and outlive the call.
    unsafe { bpf(MAP_UPDATE_ELEM, &update).map(drop) }
}

pub(crate) fn load_program(instructions: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
        log_version_and_flags: [u32; 6],
        name: [u8; 16],
    }
    let load = Load {
        kind: PROG_TYPE_XDP,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
        log_version_and_flags: [0; _],
        name: *b"tamis\0\0\0\0\0\0\0\0\0\0\0",
    };
    // SAFETY: the kernel reads `count` instructions and a terminated string, and has no log to write.
    unsafe { create(PROG_LOAD, &load) }
}

/// The program stays attached for as long as the returned link is open, and so no longer than this process.
pub(crate) fn attach(program: BorrowedFd<'_>, device: u32, mode: Mode) -> io::Result<OwnedFd> {
    // SAFETY: these are the command's first four fields, and none is a pointer.
    unsafe { create(LINK_CREATE, &[number(program), device, ATTACH_TYPE_XDP, mode as u32]) }
}

/// Asks about a device. A request that takes data gets `words`, and the answer is the request's
/// union as it was left.
fn ask(
    socket: BorrowedFd<'_>,
    device: &str,
    request: libc::Ioctl,
    words: &mut Words,
) -> io::Result<[u8; 24]> {
    #[repr(C, align(8))]
    struct Request {
        name: [u8; libc::IFNAMSIZ],
        union: [u8; 24],
    }
    let mut asked = Request { name: [0; _], union: [0; _] };
    asked.name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()).for_each(|(to, byte)| *to = byte);
    asked.union[..size_of::<usize>()].copy_from_slice(&(words.as_mut_ptr() as usize).to_ne_bytes());
    // SAFETY: `asked` is at least as large as `struct ifreq`. Of this module's requests only ethtool's
    // follow the pointer. `words` is larger than their structs, and the one for a table states its room.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut asked) } {
        0 => Ok(asked.union),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn is_ethernet(socket: BorrowedFd<'_>, device: &str) -> io::Result<bool> {
    let [low, high, ..] = ask(socket, device, libc::SIOCGIFHWADDR as _, &mut [0; _])?;
    Ok(u16::from_ne_bytes([low, high]) == libc::ARPHRD_ETHER)
}

pub(crate) fn mtu(socket: BorrowedFd<'_>, device: &str) -> io::Result<u32> {
    let [a, b, c, d, ..] = ask(socket, device, libc::SIOCGIFMTU as _, &mut [0; _])?;
    Ok(u32::from_ne_bytes([a, b, c, d]))
}

/// The answer to a request that begins with these words.
fn ethtool(socket: BorrowedFd<'_>, device: &str, start: &[u32]) -> Option<Words> {
    let mut words = [0; _];
    words[..start.len()].copy_from_slice(start);
    ask(socket, device, libc::SIOCETHTOOL as _, &mut words).ok().map(|_| words)
}

pub(crate) fn driver(socket: BorrowedFd<'_>, device: &str) -> Option<String> {
    let words = ethtool(socket, device, &[ETHTOOL_GDRVINFO])?;
    Some(CStr::from_bytes_until_nul(bytemuck::cast_slice(&words[1..9])).ok()?.to_string_lossy().into_owned())
}

/// A driver that cannot say has one.
pub(crate) fn receive_queues(socket: BorrowedFd<'_>, device: &str) -> u32 {
    let channels = ethtool(socket, device, &[ETHTOOL_GCHANNELS]);
    channels.map_or(0, |[_, _, _, _, _, receive_only, _, _, combined, ..]| receive_only + combined).max(1)
}

/// The RSS table: the queues that the card picks from by a flow's hash.
pub(crate) fn spread(socket: BorrowedFd<'_>, device: &str) -> Option<Vec<u32>> {
    let [_, length, table @ ..] = ethtool(socket, device, &[ETHTOOL_GRXFHINDIR, MAX_TABLE as u32])?;
    table.get(..length as usize).filter(|table| !table.is_empty()).map(<[u32]>::to_vec)
}
