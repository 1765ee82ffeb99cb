//! Generated captures. They are written byte by byte from the specifications, with no code shared with the reader.

pub const MS: u64 = 1_000_000;
/// 2023-11-14, in nanoseconds.
pub const MORNING: u64 = 1_700_000_000_000 * MS;

pub fn padded(symbol: &str) -> Vec<u8> {
    format!("{symbol:<8}").into_bytes()
}

pub fn itch(kind: u8, locate: u16, timestamp: u64, body: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &locate.to_be_bytes(), &[0, 0], &timestamp.to_be_bytes()[2..], &body.concat()].concat()
}

/// An order to buy 100 AAPL at 150.25, `order` microseconds after 09:30.
pub fn add_order(order: u64) -> Vec<u8> {
    let body =
        [&order.to_be_bytes()[..], b"B", &100_u32.to_be_bytes(), b"AAPL    ", &1_502_500_u32.to_be_bytes()];
    itch(b'A', 13, 34_200_000 * MS + order * 1000, &body)
}

/// Messages for 8,000 stocks in no order, in about a trading day's mix: 44% adds, 42% deletes, 8%
/// replacements, and the rest executions, cancels and trades.
pub fn trading_day(messages: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..messages).map(|nth| {
        let random = (nth + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let random = (random ^ random >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16;
        let (locate, order) = (1 + (random % 8000) as u16, &nth.to_be_bytes());
        let (shares, price) =
            (&(1 + random as u32 % 900).to_be_bytes(), &(random as u32 % 5_000_000).to_be_bytes());
        let (stock, time) = (&padded(&format!("S{locate}")), 34_200_000 * MS + nth * 1000);
        match (random >> 20) % 100 {
            0..44 => itch(b'A', locate, time, &[order, b"B", shares, stock, price]),
            44..86 => itch(b'D', locate, time, &[order]),
            86..94 => itch(b'U', locate, time, &[order, order, shares, price]),
            94..97 => itch(b'E', locate, time, &[order, shares, order]),
            97..99 => itch(b'X', locate, time, &[order, shares]),
            _ => itch(b'P', locate, time, &[order, b"S", shares, stock, price, order]),
        }
    })
}

/// Messages, each after its big-endian length.
pub fn itch_file(messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    messages.into_iter().flat_map(|it| [&(it.len() as u16).to_be_bytes()[..], &it].concat()).collect()
}

pub fn mold(session: &[u8; 10], first: u64, messages: &[Vec<u8>]) -> Vec<u8> {
    let count = (messages.len() as u16).to_be_bytes();
    [&session[..], &first.to_be_bytes(), &count, &itch_file(messages.to_vec())].concat()
}

/// A MoldUDP64 packet whose orders have the numbers of their messages.
pub fn orders(numbers: std::ops::Range<u64>) -> Vec<u8> {
    mold(b"SESSION001", numbers.start, &Vec::from_iter(numbers.map(add_order)))
}

pub fn iex(protocol: u16, first: u64, messages: &[Vec<u8>]) -> Vec<u8> {
    let blocks: Vec<_> =
        messages.iter().flat_map(|it| [&(it.len() as u16).to_le_bytes()[..], it].concat()).collect();
    let sizes = [blocks.len(), messages.len()].map(|size| (size as u16).to_le_bytes()).concat();
    let (channel_and_session, offset) = ([1, 0, 0, 0, 0, 0, 0x7e, 0x44], [0; 8]);
    let start = [&[1, 0][..], &protocol.to_le_bytes(), &channel_and_session, &sizes, &offset].concat();
    [&start[..], &first.to_le_bytes(), &MORNING.to_le_bytes(), &blocks].concat()
}

pub fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    [&[4000, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes).concat(), payload].concat()
}

pub fn tcp(ports: [u16; 2], sequence: u32, syn: bool, payload: &[u8]) -> Vec<u8> {
    let rest = [0, 0, 0, 0, 0x50, if syn { 0x02 } else { 0x10 }, 0xff, 0xff, 0, 0, 0, 0];
    [&ports.map(u16::to_be_bytes).concat()[..], &sequence.to_be_bytes(), &rest, payload].concat()
}

pub const UDP: u8 = 17;
pub const TCP: u8 = 6;

/// From 127.0.0.1 to itself. `fragment` is the word with the flags and the offset.
pub fn ipv4(protocol: u8, fragment: u16, payload: &[u8]) -> Vec<u8> {
    let words = [0x4500, 20 + payload.len() as u16, 7, fragment].map(u16::to_be_bytes).concat();
    [&words[..], &[64, protocol, 0, 0, 127, 0, 0, 1, 127, 0, 0, 1], payload].concat()
}

pub fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let (length, host) = ((payload.len() as u16).to_be_bytes(), 1_u128.to_be_bytes());
    [&[0x60, 0, 0, 0][..], &length, &[next_header, 64], &host, &host, payload].concat()
}

pub fn ethernet(ip: &[u8]) -> Vec<u8> {
    [&[2; 12][..], if ip[0] >> 4 == 4 { &[0x08, 0x00] } else { &[0x86, 0xdd] }, ip].concat()
}

/// A datagram in Ethernet and IPv4.
pub fn datagram(port: u16, payload: &[u8]) -> Vec<u8> {
    ethernet(&ipv4(UDP, 0, &udp(port, payload)))
}

/// How a file is written.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub big_endian: bool,
    pub nanos: bool,
    pub link: u16,
}

pub const PLAIN: Style = Style { big_endian: false, nanos: true, link: 1 };

/// A time and a packet.
pub type Stamped = (u64, Vec<u8>);

/// The packets, a millisecond apart.
pub fn evenly(packets: impl IntoIterator<Item = Vec<u8>>) -> Vec<Stamped> {
    (0..).map(|nth| MORNING + nth * MS).zip(packets).collect()
}

impl Style {
    pub fn words(self, words: &[u32]) -> Vec<u8> {
        words
            .iter()
            .flat_map(if self.big_endian { |it: &u32| it.to_be_bytes() } else { |it: &u32| it.to_le_bytes() })
            .collect()
    }

    /// Two 16-bit numbers as one word.
    pub fn pair(self, first: u16, second: u16) -> u32 {
        let (high, low) = if self.big_endian { (first, second) } else { (second, first) };
        u32::from(high) << 16 | u32::from(low)
    }

    fn tick(self) -> u64 {
        if self.nanos { 1 } else { 1000 }
    }

    pub fn pcap(self, packets: &[Stamped]) -> Vec<u8> {
        let magic = if self.nanos { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, 1 << 18, self.link.into()]);
        for (time, packet) in packets {
            let (seconds, ticks, length) =
                (time / (1000 * MS), time % (1000 * MS) / self.tick(), packet.len() as u32);
            file.extend(self.words(&[seconds as u32, ticks as u32, length, length]));
            file.extend(packet);
        }
        file
    }

    /// A pcapng block.
    pub fn block(self, kind: u32, words: &[u32], rest: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(words), rest].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = 12 + body.len() as u32;
        [self.words(&[kind, length]), body, self.words(&[length])].concat()
    }

    /// One section, with the packets on the second of its two interfaces.
    pub fn pcapng(self, packets: &[Stamped]) -> Vec<u8> {
        let block = |kind, words: &[u32], rest: &[u8]| self.block(kind, words, rest);
        let resolution = [if self.nanos { 9 } else { 6 }, 0, 0, 0, 0, 0, 0, 0];
        let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), u32::MAX, u32::MAX], &[]);
        file.extend(block(1, &[self.pair(147, 0), 0], &[]));
        // Before the resolution comes a MAC address of one byte, which Wireshark forgives.
        file.extend(block(
            1,
            &[self.pair(self.link, 0), 0, self.pair(6, 1), 0, self.pair(9, 1)],
            &resolution,
        ));
        for (time, packet) in packets {
            let (ticks, length) = (time / self.tick(), packet.len() as u32);
            file.extend(block(6, &[1, (ticks >> 32) as u32, ticks as u32, length, length], packet));
        }
        file
    }
}

/// A section with two Ethernet interfaces, and each packet on the one that is given with it.
pub fn two_interfaces(packets: &[(u32, Stamped)]) -> Vec<u8> {
    let mut file = PLAIN.block(0x0a0d_0d0a, &[0x1a2b_3c4d, PLAIN.pair(1, 0), u32::MAX, u32::MAX], &[]);
    file.extend(PLAIN.block(1, &[PLAIN.pair(1, 0), 0], &[]).repeat(2));
    for (interface, (time, packet)) in packets {
        let (micros, length) = (time / 1000, packet.len() as u32);
        file.extend(PLAIN.block(
            6,
            &[*interface, (micros >> 32) as u32, micros as u32, length, length],
            packet,
        ));
    }
    file
}

/// A capture of [`trading_day`] in MoldUDP64, sixteen messages to a packet.
pub fn trading_day_pcap(messages: u64) -> Vec<u8> {
    let messages: Vec<_> = trading_day(messages).collect();
    let packets = messages.chunks(16).zip((1..).step_by(16));
    PLAIN.pcap(&evenly(
        packets.map(|(messages, first)| datagram(26477, &mold(b"SESSION001", first, messages))),
    ))
}
