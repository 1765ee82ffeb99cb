//! Puts fragmented IP datagrams together, in bounded memory.
//!
//! etherparse's own pool does not tell how many packets a datagram took, which the tally needs.

use std::net::IpAddr;

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber, Ipv6ExtensionSlice, NetSlice, SlicedPacket};

use crate::{Nanos, SECOND, Skip, Tally};

const MAX_PARTIAL: usize = 256;
/// As long as Linux waits. Identifications are reused, so an old fragment must not linger.
const LIFETIME: Nanos = 30 * SECOND;

type Key = ((IpAddr, IpAddr), IpNumber, u32);

struct Partial {
    key: Key,
    began: Nanos,
    packets: u64,
    buffer: IpDefragBuf,
}

#[derive(Default)]
pub(super) struct Fragments {
    /// Oldest first.
    partial: Vec<Partial>,
    whole: Vec<u8>,
}

impl Fragments {
    /// Takes a fragment. If it was the last one lacking, gives the payload and its packet count.
    pub fn add(
        &mut self,
        hosts: (IpAddr, IpAddr),
        packet: &SlicedPacket<'_>,
        time: Nanos,
        tally: &mut Tally,
    ) -> Option<(&[u8], u64)> {
        let (Some((id, offset, more)), Some(ip)) = (place(packet), packet.ip_payload()) else {
            tally.settle(1, Err(Skip::Malformed));
            return None;
        };
        self.abandon(tally, |began| began.abs_diff(time) > LIFETIME);
        let key = (hosts, ip.ip_number, id);
        let at = self.partial.iter().rposition(|partial| partial.key == key).unwrap_or_else(|| {
            if self.partial.len() == MAX_PARTIAL {
                tally.settle(self.partial.remove(0).packets, Err(Skip::LoneFragment));
            }
            let buffer = IpDefragBuf::new(ip.ip_number, vec![], vec![]);
            self.partial.push(Partial { key, began: time, packets: 0, buffer });
            self.partial.len() - 1
        });
        let partial = &mut self.partial[at];
        if partial.buffer.add(offset, more, ip.payload).is_err() {
            tally.settle(1, Err(Skip::Malformed));
            return None;
        }
        partial.packets += 1;
        partial.buffer.is_complete().then(|| {
            let Partial { buffer, packets, .. } = self.partial.remove(at);
            self.whole = buffer.take_bufs().0;
            (&self.whole[..], packets)
        })
    }

    /// Gives up the datagrams whose first fragment's time is `too_old`.
    pub fn abandon(&mut self, tally: &mut Tally, too_old: impl Fn(Nanos) -> bool) {
        for partial in self.partial.extract_if(.., |partial| too_old(partial.began)) {
            tally.settle(partial.packets, Err(Skip::LoneFragment));
        }
    }
}

/// A fragment's identification, its offset, and whether more follow.
fn place(packet: &SlicedPacket<'_>) -> Option<(u32, IpFragOffset, bool)> {
    match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            let header = ip.header();
            Some((header.identification().into(), header.fragments_offset(), header.more_fragments()))
        }
        NetSlice::Ipv6(ip) => ip.extensions().clone().into_iter().find_map(|extension| match extension {
            Ipv6ExtensionSlice::Fragment(it) => {
                Some((it.identification(), it.fragment_offset(), it.more_fragments()))
            }
            _ => None,
        }),
        NetSlice::Arp(_) => None,
    }
}
