//! The BPF program, assembled here so that building needs no C compiler.
//!
//! It redirects only what [`Path`](crate::Path) can read and answer: a whole UDP datagram with plain
//! headers, to this port on one of this host's addresses. In any doubt it passes the packet to the
//! kernel, where an ordinary socket on the same port still gets it.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::socket::MAX_RECEIVED_BYTES;
use crate::sys::Mode;

const XDP_PASS: i32 = 2;
const REDIRECT_MAP: i32 = 51;
const UDP: u8 = 17;

// Registers. The kernel gives the first three their meaning.
const RESULT: u8 = 0;
const ARGUMENTS: [u8; 3] = [1, 2, 3];
const CONTEXT: u8 = 1;
/// The frame's start, moved on past a VLAN tag.
const FRAME: u8 = 2;
const END: u8 = 3;
const WORD: u8 = 4;
const SUM: u8 = 5;
const QUEUE: u8 = 6;
const TAGGED: u8 = 7;

// Operations, on a constant unless combined with `REGISTER`.
const REGISTER: u8 = 0x08;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const SHIFT_RIGHT: u8 = 0x77;
const MOVE: u8 = 0xb7;
const LOAD_WIDE: u8 = 0x18;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const ALWAYS: u8 = 0x05;
const IF_EQUAL: u8 = 0x15;
const IF_ABOVE: u8 = 0x25;
const IF_ANY_BIT: u8 = 0x45;
const IF_NOT_ABOVE: u8 = 0xb5;
const IF_LOW_HALF_DIFFERS: u8 = 0x56;

/// Offsets in an untagged frame.
struct Version {
    ether_type: [u8; 2],
    protocol: i16,
    source: i16,
    destination: i16,
    udp: i16,
}

const IPV4: Version =
    Version { ether_type: [0x08, 0x00], protocol: 23, source: 26, destination: 30, udp: 34 };
const IPV6: Version =
    Version { ether_type: [0x86, 0xdd], protocol: 20, source: 22, destination: 38, udp: 54 };

/// An address to receive on.
pub(crate) struct Local {
    pub ip: IpAddr,
    /// Whether the device itself has it. If not, an untagged frame may be one whose tag the card
    /// took off, and only the kernel could put that back on the answer.
    pub on_device: bool,
}

/// The kernel's `struct bpf_insn`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Instruction {
    operation: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

pub(crate) fn assemble(locals: &[Local], port: u16, mode: Mode, sockets: BorrowedFd<'_>) -> Vec<Instruction> {
    let mut code = Assembler::default();
    let (pass, redirect, untagged) = (code.label(), code.label(), code.label());
    // The fields of `struct xdp_md`.
    code.load(FRAME, CONTEXT, 0, 4);
    code.load(END, CONTEXT, 4, 4);
    code.load(QUEUE, CONTEXT, 16, 4);
    // A frame that is too large for the socket would vanish.
    code.compare_with_end(MAX_RECEIVED_BYTES as i16 + 1, IF_NOT_ABOVE, pass);
    code.compare_with_end(18, IF_ABOVE, pass);
    // An answer comes from the MAC address that was asked, which must then not be a group's.
    code.forbid_bits(0, &[0x01], pass);
    code.emit(MOVE, TAGGED, 0, 0);
    code.expect(12, &[0x81, 0x00], untagged);
    code.emit(MOVE, TAGGED, 0, 1);
    code.emit(ADD, FRAME, 0, 4);
    code.place(untagged);

    for local in locals {
        let (version, address) = match local.ip {
            IpAddr::V4(ip) => (IPV4, ip.octets().to_vec()),
            IpAddr::V6(ip) => (IPV6, ip.octets().to_vec()),
        };
        let next = code.label();
        code.compare_with_end(version.udp + 8, IF_ABOVE, next);
        code.expect(12, &version.ether_type, next);
        code.expect(version.destination, &address, next);
        if local.ip.is_ipv4() {
            // No options; and no fragment, since the first one has the port too.
            code.expect(14, &[0x45], pass);
            code.forbid_bits(20, &[0x3f, 0xff], pass);
        }
        code.expect(version.protocol, &[UDP], pass);
        code.expect(version.udp + 2, &port.to_be_bytes(), pass);
        if !local.on_device {
            code.jump(IF_EQUAL, TAGGED, 0, 0, pass);
        }
        // Here a sender's GSO batch looks like one datagram, and only an unfinished checksum betrays it.
        if mode == Mode::Generic {
            code.forbid_unfinished_checksum(&version, pass);
        }
        code.jump(ALWAYS, 0, 0, 0, redirect);
        code.place(next);
    }

    code.place(pass);
    code.emit(MOVE, RESULT, 0, XDP_PASS);
    code.emit(EXIT, 0, 0, 0);

    code.place(redirect);
    let [map, key, without_socket] = ARGUMENTS;
    // A source of 1 marks the constant as a map's descriptor. It takes two instructions.
    code.emit(LOAD_WIDE, map, 1, sockets.as_raw_fd());
    code.emit(0, 0, 0, 0);
    code.emit(MOVE | REGISTER, key, QUEUE, 0);
    code.emit(MOVE, without_socket, 0, XDP_PASS);
    code.emit(CALL, 0, 0, REDIRECT_MAP);
    code.emit(EXIT, 0, 0, 0);
    code.finish()
}

#[derive(Clone, Copy)]
struct Label(usize);

#[derive(Default)]
struct Assembler {
    instructions: Vec<Instruction>,
    places: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn label(&mut self) -> Label {
        self.places.push(0);
        Label(self.places.len() - 1)
    }

    fn place(&mut self, label: Label) {
        self.places[label.0] = self.instructions.len();
    }

    fn emit(&mut self, operation: u8, to: u8, from: u8, constant: i32) -> &mut Instruction {
        self.instructions.push_mut(Instruction { operation, registers: from << 4 | to, offset: 0, constant })
    }

    fn jump(&mut self, condition: u8, left: u8, right: u8, constant: i32, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.emit(condition, left, right, constant);
    }

    fn load(&mut self, to: u8, base: u8, offset: i16, bytes: usize) {
        let operation = match bytes {
            1 => 0x71,
            2 => 0x69,
            _ => 0x61,
        };
        self.emit(operation, to, base, 0).offset = offset;
    }

    fn compare_with_end(&mut self, offset: i16, condition: u8, to: Label) {
        self.emit(MOVE | REGISTER, WORD, FRAME, 0);
        self.emit(ADD, WORD, 0, offset.into());
        self.jump(condition | REGISTER, WORD, END, 0, to);
    }

    fn expect(&mut self, offset: i16, bytes: &[u8], otherwise: Label) {
        for (word, offset) in bytes.chunks(4).zip((offset..).step_by(4)) {
            self.load(WORD, FRAME, offset, word.len());
            self.jump(IF_LOW_HALF_DIFFERS, WORD, 0, as_loaded(word), otherwise);
        }
    }

    fn forbid_bits(&mut self, offset: i16, mask: &[u8], otherwise: Label) {
        self.load(WORD, FRAME, offset, mask.len());
        self.jump(IF_ANY_BIT, WORD, 0, as_loaded(mask), otherwise);
    }

    /// An unfinished checksum is the sum of the pseudo-header alone.
    fn forbid_unfinished_checksum(&mut self, version: &Version, otherwise: Label) {
        self.emit(MOVE, SUM, 0, as_loaded(&[0, UDP]));
        for offset in (version.source..version.udp).step_by(2).chain([version.udp + 4]) {
            self.load(WORD, FRAME, offset, 2);
            self.emit(ADD | REGISTER, SUM, WORD, 0);
        }
        for _carry in 0..2 {
            self.emit(MOVE | REGISTER, WORD, SUM, 0);
            self.emit(SHIFT_RIGHT, WORD, 0, 16);
            self.emit(AND, SUM, 0, 0xffff);
            self.emit(ADD | REGISTER, SUM, WORD, 0);
        }
        self.load(WORD, FRAME, version.udp + 6, 2);
        self.jump(IF_EQUAL | REGISTER, WORD, SUM, 0, otherwise);
    }

    fn finish(mut self) -> Vec<Instruction> {
        for (at, label) in self.jumps {
            self.instructions[at].offset = (self.places[label.0] - at - 1) as i16;
        }
        self.instructions
    }
}

/// The value that a little-endian machine loads from these bytes.
fn as_loaded(bytes: &[u8]) -> i32 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | i32::from(byte))
}
