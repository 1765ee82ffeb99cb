//! Strips the pcapng options that are of no use here.
//!
//! pcap-file refuses a block for any option that is out of shape, such as a MAC address of the
//! wrong length or a comment that is not UTF-8. Wireshark reads on, and so should this.

use std::borrow::Cow;

use pcap_file::Endianness;
use pcap_file::pcapng::RawBlock;
use pcap_file::pcapng::blocks::{ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK};

const TIME_RESOLUTION: usize = 9;
const TIME_OFFSET: usize = 14;

/// If `window` begins with a whole interface description: what follows it, and a copy of it with
/// only the options that concern time.
pub(super) fn plain_interface(window: &[u8], order: Endianness) -> Option<(&[u8], Vec<u8>)> {
    let kind = number(window.get(..4)?, order);
    let (block, rest) = window.split_at_checked(number(window.get(4..8)?, order))?;
    let (body, trailer) = block.split_last_chunk::<4>()?;
    if kind != INTERFACE_DESCRIPTION_BLOCK as usize || number(trailer, order) != block.len() {
        return None;
    }
    let (fixed, mut options) = body.split_at_checked(16)?;
    let mut plain = fixed.to_vec();
    while let Some(head) = options.first_chunk::<4>() {
        let option = options.split_off(..4 + number(&head[2..], order).next_multiple_of(4))?;
        if matches!(number(&head[..2], order), TIME_RESOLUTION | TIME_OFFSET) {
            plain.extend_from_slice(option);
        }
    }
    let length = plain.len() as u32 + 4;
    let length = if order == Endianness::Big { length.to_be_bytes() } else { length.to_le_bytes() };
    plain[4..8].copy_from_slice(&length);
    plain.extend(length);
    Some((rest, plain))
}

/// Ends an enhanced packet block's body after the packet.
pub(super) fn drop_from_packet(block: &mut RawBlock<'_>, order: Endianness) {
    if let (ENHANCED_PACKET_BLOCK, Cow::Borrowed(body)) = (block.type_, &mut block.body)
        && let Some(captured) = body.get(12..16)
    {
        *body = body.get(..20 + number(captured, order).next_multiple_of(4)).unwrap_or(body);
    }
}

fn number(bytes: &[u8], order: Endianness) -> usize {
    let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
    if order == Endianness::Big { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}
