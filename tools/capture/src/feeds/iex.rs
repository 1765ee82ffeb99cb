//! IEX TOPS 1.5 and 1.6, DEEP 1.0 and DEEP+ 1.0, in IEX-TP 1. A kind of message is laid out alike in all that have it,
//! except that TOPS 1.5 ends a trade with four reserved bytes.

use tamis_wire::FieldType;

use super::columns::{Column, Epoch, Fixed, Flag, Le, ROOM_BYTES, Row, Text, messages};
use super::{Feed, Segment, Symbols};
use crate::SECOND;

const HEADER_BYTES: usize = 40;
/// By the id in a packet's header.
const PROTOCOLS: [(u16, &str); 4] =
    [(0x8002, "tops1.5"), (0x8003, "tops"), (0x8004, "deep"), (0x8005, "deepplus")];

pub(crate) struct Iex;

impl Feed for Iex {
    const NAME: &str = "iex";

    fn session_name(session: u128) -> String {
        let (protocol, id, channel) = ((session >> 64) as u16, (session >> 32) as u32, session as u32);
        let name = PROTOCOLS.iter().find(|&&(known, _)| known == protocol).map_or("", |&(_, name)| name);
        format!("{name}-{channel}-{id}")
    }

    fn segment(datagram: &[u8]) -> Option<Segment<'_>> {
        let (header, blocks) = datagram.split_at_checked(HEADER_BYTES)?;
        let short = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
        let long = |at: usize| header[at..].first_chunk().copied().map(u64::from_le_bytes);
        let (version, protocol) = (header[0], short(2));
        if version != 1 || !PROTOCOLS.iter().any(|&(id, _)| id == protocol) {
            return None;
        }
        let channel_and_session = long(4)?;
        Some(Segment {
            session: u128::from(protocol) << 64 | u128::from(channel_and_session),
            first: long(24)?,
            count: short(14),
            blocks,
            convincing: true,
        })
    }

    #[inline]
    fn block_length(prefix: [u8; 2]) -> u16 {
        u16::from_le_bytes(prefix)
    }
}

type Price = Fixed<Le<8>, 4>;
type Symbol = Text<8>;
type Code = Text<1>;

/// `B` or `S`, which the feed writes as `8` and `5`.
struct Side;

impl Column for Side {
    const KIND: FieldType = FieldType::String;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put_text(if row.message[at] == b'8' { b'B' } else { b'S' }.into());
    }
}

messages! {
    Iex, each { timestamp: Epoch<Le<8>, 1> = 2 }

    system_event [b'S' = 10] { event_code: Code = 1 }
    security_directory [b'D' = 31] {
        symbol: Symbol = 10, round_lot_size: Le<4> = 18, previous_close: Price = 22,
        luld_tier: Le<1> = 30, test_security: Flag<0x80> = 1, when_issued: Flag<0x40> = 1,
        etp: Flag<0x20> = 1,
    }
    trading_status [b'H' = 22] { symbol: Symbol = 10, status: Code = 1, reason: Text<4> = 18 }
    retail_liquidity [b'I' = 18] { symbol: Symbol = 10, indicator: Code = 1 }
    operational_halt [b'O' = 18] { symbol: Symbol = 10, status: Code = 1 }
    short_sale_test [b'P' = 19] { symbol: Symbol = 10, in_effect: Flag<0x01> = 1, detail: Code = 18 }
    security_event [b'E' = 18] { symbol: Symbol = 10, event_code: Code = 1 }
    quote [b'Q' = 42] {
        symbol: Symbol = 10, bid_size: Le<4> = 18, bid_price: Price = 22, ask_price: Price = 30,
        ask_size: Le<4> = 38, halted: Flag<0x80> = 1, extended_hours: Flag<0x40> = 1,
    }
    price_level [b'8' = 30, b'5' = 30] {
        symbol: Symbol = 10, side: Side = 0, size: Le<4> = 18, price: Price = 22,
        event_complete: Flag<0x01> = 1,
    }
    trade [b'T' = 38] {
        symbol: Symbol = 10, size: Le<4> = 18, price: Price = 22, trade_id: Le<8> = 30,
        intermarket_sweep: Flag<0x80> = 1, extended_hours: Flag<0x40> = 1, odd_lot: Flag<0x20> = 1,
        trade_through_exempt: Flag<0x10> = 1, single_price_cross: Flag<0x08> = 1,
    }
    trade_break [b'B' = 38] {
        symbol: Symbol = 10, size: Le<4> = 18, price: Price = 22, trade_id: Le<8> = 30,
        intermarket_sweep: Flag<0x80> = 1, extended_hours: Flag<0x40> = 1, odd_lot: Flag<0x20> = 1,
        trade_through_exempt: Flag<0x10> = 1, single_price_cross: Flag<0x08> = 1,
    }
    official_price [b'X' = 26] { symbol: Symbol = 10, price_type: Code = 1, price: Price = 18 }
    auction [b'A' = 80] {
        symbol: Symbol = 10, auction_type: Code = 1, paired_shares: Le<4> = 18,
        reference_price: Price = 22, indicative_price: Price = 30, imbalance_shares: Le<4> = 38,
        imbalance_side: Code = 42, extension: Le<1> = 43, scheduled_time: Epoch<Le<4>, SECOND> = 44,
        book_price: Price = 48, collar_reference_price: Price = 56, lower_collar: Price = 64,
        upper_collar: Price = 72,
    }
    add_order [b'a' = 38] {
        symbol: Symbol = 10, order_id: Le<8> = 18, side: Side = 1, size: Le<4> = 26, price: Price = 30,
    }
    order_modify [b'M' = 38] {
        symbol: Symbol = 10, order_id: Le<8> = 18, size: Le<4> = 26, price: Price = 30,
        keeps_priority: Flag<0x01> = 1,
    }
    order_delete [b'R' = 26] { symbol: Symbol = 10, order_id: Le<8> = 18 }
    order_executed [b'L' = 46] {
        symbol: Symbol = 10, order_id: Le<8> = 18, size: Le<4> = 26, price: Price = 30, trade_id: Le<8> = 38,
        intermarket_sweep: Flag<0x80> = 1, extended_hours: Flag<0x40> = 1, odd_lot: Flag<0x20> = 1,
        trade_through_exempt: Flag<0x10> = 1, single_price_cross: Flag<0x08> = 1,
    }
    clear_book [b'C' = 18] { symbol: Symbol = 10 }
}
