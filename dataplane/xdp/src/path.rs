//! The way by which a datagram came, and so the way back.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use bytemuck::{Pod, Zeroable};
use etherparse::checksum::Sum16BitWords;
use etherparse::{
    EtherType, Ethernet2Slice, IpNumber, Ipv4Header, Ipv4Slice, Ipv6Header, Ipv6Slice, SingleVlanSlice,
    UdpHeader, UdpSlice,
};

const HOP_LIMIT: u8 = 64;

const IPV4: u16 = 1;
const TAGGED: u16 = 2;
const KERNEL: u16 = 4;

/// A peer, with all that is needed to answer it. The next hop is whoever handed over its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    /// IPv4 addresses are mapped.
    remote_ip: [u8; 16],
    local_ip: [u8; 16],
    scope: u32,
    remote_mac: [u8; 6],
    local_mac: [u8; 6],
    remote_port: u16,
    local_port: u16,
    /// The VLAN's id and priority.
    tag: [u8; 2],
    flags: u16,
}

impl Path {
    /// The path of a datagram that came through an ordinary socket.
    pub fn kernel(remote: SocketAddr) -> Self {
        let (ip, scope, flags) = match remote {
            SocketAddr::V4(remote) => (remote.ip().to_ipv6_mapped(), 0, KERNEL | IPV4),
            SocketAddr::V6(remote) => (*remote.ip(), remote.scope_id(), KERNEL),
        };
        Self { remote_ip: ip.octets(), remote_port: remote.port(), scope, flags, ..Self::zeroed() }
    }

    /// Whether it is such a path, on which a [`Queue`](crate::Queue) cannot send.
    pub fn is_kernel(&self) -> bool {
        self.flags & KERNEL != 0
    }

    /// The peer's address. An IPv4 peer on a queue has an IPv4 one, even where a socket would map it.
    pub fn remote(&self) -> SocketAddr {
        let ip = Ipv6Addr::from(self.remote_ip);
        match self.flags & IPV4 {
            0 => SocketAddrV6::new(ip, self.remote_port, 0, self.scope).into(),
            _ => (ip.to_canonical(), self.remote_port).into(),
        }
    }

    /// Whether both lead to one address and port, by whatever way.
    #[inline]
    pub fn has_remote_of(&self, other: &Self) -> bool {
        (&self.remote_ip, self.remote_port) == (&other.remote_ip, other.remote_port)
    }

    /// Takes a frame apart, with the checks that the kernel would have made.
    pub fn read(frame: &[u8], device: u32) -> Option<(Self, &[u8])> {
        let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).ok()?;
        let mut path =
            Self { remote_mac: ethernet.source(), local_mac: ethernet.destination(), ..Self::zeroed() };
        let mut network = ethernet.payload();
        if network.ether_type == EtherType::VLAN_TAGGED_FRAME {
            (path.tag, path.flags) = (*network.payload.first_chunk()?, TAGGED);
            network = SingleVlanSlice::from_slice(network.payload).ok()?.payload();
        }
        let transport = if network.ether_type == EtherType::IPV4 {
            let ip = Ipv4Slice::from_slice(network.payload).ok()?;
            let header = ip.header();
            (Sum16BitWords::new().add_slice(header.slice()).ones_complement() == 0).then_some(())?;
            path.remote_ip = header.source_addr().to_ipv6_mapped().octets();
            path.local_ip = header.destination_addr().to_ipv6_mapped().octets();
            path.flags |= IPV4;
            ip.payload().payload
        } else {
            let ip = Ipv6Slice::from_slice(network.payload).ok()?;
            (path.remote_ip, path.local_ip) = (ip.header().source(), ip.header().destination());
            path.scope = if ip.header().source_addr().is_unicast_link_local() { device } else { 0 };
            ip.payload().payload
        };
        let udp = UdpSlice::from_slice(transport).ok()?;
        (path.remote_port, path.local_port) = (udp.source_port(), udp.destination_port());
        (path.has_plausible_source() && path.is_intact(&udp)).then(|| (path, udp.payload()))
    }

    /// A peer may not pose as this host, nor have answers go to a group.
    fn has_plausible_source(&self) -> bool {
        let ip = self.remote().ip();
        let is_odd = match ip {
            IpAddr::V4(ip) => ip.is_broadcast(),
            IpAddr::V6(ip) => ip.to_ipv4_mapped().is_some(),
        };
        let is_group = ip.is_multicast() || self.remote_mac[0] & 1 != 0;
        !(is_odd || is_group || ip.is_loopback() || ip.is_unspecified() || self.remote_ip == self.local_ip)
    }

    fn is_intact(&self, udp: &UdpSlice<'_>) -> bool {
        let pseudo_header = self.pseudo_header(udp.length());
        match udp.checksum() {
            0 => self.flags & IPV4 != 0,
            // A veth peer leaves the rest of the sum to hardware that its packet never meets.
            stated if stated == !pseudo_header.ones_complement().to_be() => true,
            _ => summed(pseudo_header, udp.slice()).ones_complement() == 0,
        }
    }

    /// It is the same in both directions; and for both versions, since the mapped prefix adds nothing.
    fn pseudo_header(&self, udp_length: u16) -> Sum16BitWords {
        let addresses = Sum16BitWords::new().add_16bytes(self.remote_ip).add_16bytes(self.local_ip);
        addresses.add_2bytes([0, IpNumber::UDP.0]).add_2bytes(udp_length.to_be_bytes())
    }

    /// Writes the frame that takes `payload` to the peer, and gives its length.
    pub fn write(&self, payload: &[u8], frame: &mut [u8]) -> usize {
        let mut end = 0;
        let mut put = |bytes: &[u8]| {
            frame[end..end + bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        };
        put(&self.remote_mac);
        put(&self.local_mac);
        if self.flags & TAGGED != 0 {
            put(&EtherType::VLAN_TAGGED_FRAME.0.to_be_bytes());
            put(&self.tag);
        }
        let length = (UdpHeader::LEN + payload.len()) as u16;
        if self.flags & IPV4 != 0 {
            let [from, to] = [self.local_ip, self.remote_ip].map(|[.., a, b, c, d]| [a, b, c, d]);
            let mut header =
                Ipv4Header::new(length, HOP_LIMIT, IpNumber::UDP, from, to).expect("it fits a frame");
            header.header_checksum = header.calc_header_checksum();
            put(&EtherType::IPV4.0.to_be_bytes());
            put(&header.to_bytes());
        } else {
            let header = Ipv6Header {
                payload_length: length,
                next_header: IpNumber::UDP,
                hop_limit: HOP_LIMIT,
                source: self.local_ip,
                destination: self.remote_ip,
                ..Ipv6Header::default()
            };
            put(&EtherType::IPV6.0.to_be_bytes());
            put(&header.to_bytes());
        }
        let mut udp = UdpHeader {
            source_port: self.local_port,
            destination_port: self.remote_port,
            length,
            checksum: 0,
        };
        let sum = summed(self.pseudo_header(length).add_8bytes(udp.to_bytes()), payload);
        udp.checksum = sum.to_ones_complement_with_no_zero().to_be();
        put(&udp.to_bytes());
        put(payload);
        end
    }
}

/// `add_slice`, with the carries left until the end so that the loop is vectorized.
fn summed(mut sum: Sum16BitWords, bytes: &[u8]) -> Sum16BitWords {
    let (words, rest) = bytes.as_chunks();
    let wide: u64 = words.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum();
    sum.add_8bytes(wide.to_ne_bytes()).add_slice(rest)
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};

    use super::*;

    /// A frame from one host to another, as etherparse's own builder makes it.
    fn frame([from, to]: [u8; 2], ipv4: bool, tagged: bool, payload: &[u8]) -> Vec<u8> {
        let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, from], [2, 0, 0, 0, 0, to]);
        let v4 = |host| [192, 0, 2, host];
        let v6 = |host: u8| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).octets();
        let vlan = VlanId::try_new(7).unwrap();
        let ip = match (ipv4, tagged) {
            (true, false) => ethernet.ipv4(v4(from), v4(to), HOP_LIMIT),
            (true, true) => ethernet.single_vlan(vlan).ipv4(v4(from), v4(to), HOP_LIMIT),
            (false, false) => ethernet.ipv6(v6(from), v6(to), HOP_LIMIT),
            (false, true) => ethernet.single_vlan(vlan).ipv6(v6(from), v6(to), HOP_LIMIT),
        };
        let mut frame = vec![];
        ip.udp(1000 + u16::from(from), 1000 + u16::from(to)).write(&mut frame, payload).unwrap();
        frame
    }

    #[test]
    fn an_answer_is_the_frame_that_the_other_direction_would_have() {
        for (ipv4, tagged) in [(true, false), (true, true), (false, false), (false, true)] {
            let padded = [frame([1, 2], ipv4, tagged, b"ask"), vec![0; 15]].concat();
            let (path, payload) = Path::read(&padded, 1).unwrap();
            let remote = if ipv4 { "192.0.2.1:1001" } else { "[2001:db8::1]:1001" };
            assert_eq!((path.remote(), payload), (remote.parse().unwrap(), &b"ask"[..]));
            for length in [0, 1, 6, crate::MAX_PAYLOAD] {
                let (answer, mut out) = (Vec::from_iter((0..=255).cycle().take(length)), [0; 2048]);
                let end = path.write(&answer, &mut out);
                assert_eq!(out[..end], frame([2, 1], ipv4, tagged, &answer));
            }
        }
    }

    #[test]
    fn a_frame_that_is_cut_or_has_a_flipped_bit_is_rejected() {
        // IPv6 has no checksum over the fields before its addresses.
        for (ipv4, checked_from) in [(true, 14), (false, 22)] {
            let good = frame([1, 2], ipv4, false, b"some payload");
            assert!((0..good.len()).all(|end| Path::read(&good[..end], 1).is_none()));
            for bit in 8 * checked_from..8 * good.len() {
                let mut bad = good.clone();
                bad[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(Path::read(&bad, 1), None, "bit {bit}");
            }
        }
    }

    #[test]
    fn a_source_that_no_peer_can_have_is_rejected() {
        for source in [[127, 0, 0, 1], [0; 4], [255; 4], [224, 0, 0, 1], [192, 0, 2, 2]] {
            let (builder, mut frame) = (PacketBuilder::ethernet2([2; 6], [4; 6]), vec![]);
            builder.ipv4(source, [192, 0, 2, 2], 9).udp(1, 2).write(&mut frame, b"").unwrap();
            assert_eq!(Path::read(&frame, 1), None, "{source:?}");
        }
    }

    #[test]
    fn a_kernel_path_gives_its_address_back_unchanged() {
        for remote in ["192.0.2.1:5", "[::ffff:192.0.2.1]:5", "[fe80::1%3]:5"].map(|it| it.parse().unwrap()) {
            assert_eq!((Path::kernel(remote).remote(), Path::kernel(remote).is_kernel()), (remote, true));
        }
    }
}
