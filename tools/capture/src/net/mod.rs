//! From a captured packet down to a UDP datagram or a TCP segment.

mod fragments;
pub(crate) mod tcp;

use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, IpNumber, NetSlice, SlicedPacket, TcpSlice, UdpSlice};
use pcap_file::DataLink;

use self::fragments::Fragments;
use crate::file::Packet;
use crate::{Nanos, Skip, Tally};

/// How and when a payload came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub time: Nanos,
    pub to: SocketAddr,
    /// The capture's interface, or the place of a live feed's socket.
    pub interface: u32,
    /// The packets that carried it: several, if they were fragments.
    pub packets: u64,
}

/// What tells a feed's A line from its B line: the address that it is sent to, or the interface on which it comes.
pub(crate) type LineId = (SocketAddr, u32);

impl Arrival {
    pub fn line(&self) -> LineId {
        (self.to, self.interface)
    }
}

pub(crate) enum Payload<'a> {
    Udp(&'a [u8]),
    Tcp { from: SocketAddr, segment: TcpSlice<'a> },
}

#[derive(Default)]
pub(crate) struct Network {
    fragments: Fragments,
}

impl Network {
    /// The packet's payload. Without one, the packet is settled in `tally` or held as a fragment.
    pub fn peel<'a>(
        &'a mut self,
        packet: &'a Packet<'_>,
        tally: &mut Tally,
    ) -> Option<(Arrival, Payload<'a>)> {
        let unreadable = if packet.truncated { Skip::Truncated } else { Skip::Malformed };
        let sliced = slice(packet.link, &packet.bytes, unreadable);
        let sliced = sliced.map_err(|reason| tally.settle(1, Err(reason))).ok()?;
        let (from, to, ip): (IpAddr, IpAddr, _) = match &sliced.net {
            Some(NetSlice::Ipv4(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.payload())
            }
            Some(NetSlice::Ipv6(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.payload())
            }
            _ => {
                tally.settle(1, Err(Skip::NotIp));
                return None;
            }
        };
        let (bytes, packets) = match ip.fragmented {
            true => self.fragments.add((from, to), &sliced, packet.time, tally)?,
            false => (ip.payload, 1),
        };
        let transport = match ip.ip_number {
            IpNumber::UDP => UdpSlice::from_slice(bytes)
                .map(|udp| (udp.destination_port(), Payload::Udp(udp.payload())))
                .or(Err(unreadable)),
            IpNumber::TCP => TcpSlice::from_slice(bytes)
                .map(|tcp| {
                    (
                        tcp.destination_port(),
                        Payload::Tcp { from: (from, tcp.source_port()).into(), segment: tcp },
                    )
                })
                .or(Err(unreadable)),
            _ => Err(Skip::OtherProtocol),
        };
        let (port, payload) = transport.map_err(|reason| tally.settle(packets, Err(reason))).ok()?;
        Some((
            Arrival { time: packet.time, to: (to, port).into(), interface: packet.interface, packets },
            payload,
        ))
    }

    pub fn finish(&mut self, tally: &mut Tally) {
        self.fragments.abandon(tally, |_| true);
    }
}

fn slice(link: DataLink, bytes: &[u8], unreadable: Skip) -> Result<SlicedPacket<'_>, Skip> {
    // A cooked header is taken by its length alone: etherparse knows only the first version, and
    // refuses devices other than Ethernet.
    let cooked = |type_at: usize, length: usize| {
        let (header, rest) = bytes.split_at_checked(length)?;
        let ether_type = EtherType(u16::from_be_bytes([header[type_at], header[type_at + 1]]));
        SlicedPacket::from_ether_type(ether_type, rest).ok()
    };
    let sliced = match link {
        DataLink::ETHERNET => SlicedPacket::from_ethernet(bytes).ok(),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        // 12 and 14 are what Linux and OpenBSD called raw IP before 101 was agreed on.
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => {
            SlicedPacket::from_ip(bytes).ok()
        }
        // The address family differs between systems, and the IP header says as much.
        DataLink::NULL | DataLink::LOOP => bytes.get(4..).and_then(|ip| SlicedPacket::from_ip(ip).ok()),
        _ => return Err(Skip::UnknownLink),
    };
    sliced.ok_or(unreadable)
}
