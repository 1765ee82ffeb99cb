//! Nasdaq TotalView-ITCH 5.0, in MoldUDP64 or in a file of length-prefixed messages.

use std::ops::Range;

use tamis_wire::FieldType;

use super::columns::{Be, Column, Fixed, ROOM_BYTES, Row, Text, messages};
use super::{Directory, Feed, Messages, Segment, Symbols, Transcoder, WriteRequest};
use crate::file::Stop;
use crate::{Batch, Skip};

const LOCATE_AT: usize = 1;
const SESSION_BYTES: usize = 10;
const END_OF_SESSION: u16 = 0xffff;

pub(crate) struct Itch;

impl Feed for Itch {
    const NAME: &str = "itch";
    const REQUEST: Option<WriteRequest> = Some(request);

    fn session_name(session: u128) -> String {
        let plain = |&byte: &u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02x}"),
        };
        session.to_be_bytes()[16 - SESSION_BYTES..].trim_ascii().iter().map(plain).collect()
    }

    /// MoldUDP64 has no magic number: a session's name, a sequence number and a count.
    fn segment(datagram: &[u8]) -> Option<Segment<'_>> {
        let (session, rest) = datagram.split_first_chunk::<SESSION_BYTES>()?;
        let (first, rest) = rest.split_first_chunk()?;
        let (count, blocks) = rest.split_first_chunk()?;
        let count = Some(u16::from_be_bytes(*count)).filter(|&count| count != END_OF_SESSION).unwrap_or(0);
        let convincing = match *blocks {
            [] => session.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b' '),
            [0, length, tag, ..] => Self::length(tag) == Some(length.into()),
            _ => false,
        };
        let session = session.iter().fold(0, |name, &byte| name << 8 | u128::from(byte));
        Some(Segment { session, first: u64::from_be_bytes(*first), count, blocks, convincing })
    }

    #[inline]
    fn block_length(prefix: [u8; 2]) -> u16 {
        u16::from_be_bytes(prefix)
    }
}

/// A request is a packet's header alone. The answer has as many of the messages as fit one packet.
fn request(session: u128, numbers: Range<u64>) -> Vec<u8> {
    let count = (numbers.end - numbers.start).min((END_OF_SESSION - 1).into()) as u16;
    [&session.to_be_bytes()[16 - SESSION_BYTES..], &numbers.start.to_be_bytes(), &count.to_be_bytes()]
        .concat()
}

type Price = Fixed<Be<4>, 4>;
type Code = Text<1>;

/// A symbol, which also tells what its message's locate code stands for.
struct Stock;
/// The symbol of a message that has only the locate code. Absent until another has named it.
struct Located;
/// The participant that only an `F` message names.
struct Attribution;

impl Column for Stock {
    const KIND: FieldType = FieldType::String;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        let (locate, symbol) = (row.big::<2>(LOCATE_AT) as u16, row.little::<8>(at));
        if locate != 0 {
            row.symbols.learn(locate, symbol);
        }
        row.put_text(symbol);
    }
}

impl Column for Located {
    const KIND: FieldType = FieldType::String;
    const OPTIONAL: bool = true;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        let locate = row.big::<2>(at) as u16;
        let symbol = row.symbols.look_up(locate);
        row.put_optional_text(symbol);
    }
}

impl Column for Attribution {
    const KIND: FieldType = FieldType::String;
    const OPTIONAL: bool = true;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put_optional_text((row.message[0] == b'F').then(|| row.little::<4>(at)));
    }
}

messages! {
    Itch, each { timestamp: Be<6> = 5, locate: Be<2> = 1, tracking: Be<2> = 3 }

    system_event [b'S' = 12] { event_code: Code = 11 }
    stock_directory [b'R' = 39] {
        stock: Stock = 11, market_category: Code = 19, financial_status: Code = 20,
        round_lot_size: Be<4> = 21, round_lots_only: Code = 25, issue_classification: Code = 26,
        issue_subtype: Text<2> = 27, authenticity: Code = 29, short_sale_threshold: Code = 30,
        ipo_flag: Code = 31, luld_tier: Code = 32, etp_flag: Code = 33, etp_leverage: Be<4> = 34,
        inverse: Code = 38,
    }
    trading_action [b'H' = 25] { stock: Stock = 11, trading_state: Code = 19, reason: Text<4> = 21 }
    reg_sho [b'Y' = 20] { stock: Stock = 11, action: Code = 19 }
    participant_position [b'L' = 26] {
        stock: Stock = 15, mpid: Text<4> = 11, primary_market_maker: Code = 23, mode: Code = 24,
        state: Code = 25,
    }
    mwcb_levels [b'V' = 35] {
        level1: Fixed<Be<8>, 8> = 11, level2: Fixed<Be<8>, 8> = 19, level3: Fixed<Be<8>, 8> = 27,
    }
    mwcb_status [b'W' = 12] { breached_level: Code = 11 }
    ipo_quoting [b'K' = 28] {
        stock: Stock = 11, release_time: Be<4> = 19, qualifier: Code = 23, price: Price = 24,
    }
    luld_collar [b'J' = 35] {
        stock: Stock = 11, reference_price: Price = 19, upper_price: Price = 23,
        lower_price: Price = 27, extension: Be<4> = 31,
    }
    operational_halt [b'h' = 21] { stock: Stock = 11, market_code: Code = 19, action: Code = 20 }
    add_order [b'A' = 36, b'F' = 40] {
        stock: Stock = 24, order_ref: Be<8> = 11, side: Code = 19, shares: Be<4> = 20,
        price: Price = 32, mpid: Attribution = 36,
    }
    order_executed [b'E' = 31] {
        stock: Located = 1, order_ref: Be<8> = 11, shares: Be<4> = 19, match_number: Be<8> = 23,
    }
    order_executed_with_price [b'C' = 36] {
        stock: Located = 1, order_ref: Be<8> = 11, shares: Be<4> = 19, match_number: Be<8> = 23,
        printable: Code = 31, price: Price = 32,
    }
    order_cancel [b'X' = 23] { stock: Located = 1, order_ref: Be<8> = 11, shares: Be<4> = 19 }
    order_delete [b'D' = 19] { stock: Located = 1, order_ref: Be<8> = 11 }
    order_replace [b'U' = 35] {
        stock: Located = 1, order_ref: Be<8> = 11, new_order_ref: Be<8> = 19, shares: Be<4> = 27,
        price: Price = 31,
    }
    trade [b'P' = 44] {
        stock: Stock = 24, order_ref: Be<8> = 11, side: Code = 19, shares: Be<4> = 20,
        price: Price = 32, match_number: Be<8> = 36,
    }
    cross_trade [b'Q' = 40] {
        stock: Stock = 19, shares: Be<8> = 11, price: Price = 27, match_number: Be<8> = 31,
        cross_type: Code = 39,
    }
    broken_trade [b'B' = 19] { stock: Located = 1, match_number: Be<8> = 11 }
    imbalance [b'I' = 50] {
        stock: Stock = 28, paired_shares: Be<8> = 11, imbalance_shares: Be<8> = 19,
        direction: Code = 27, far_price: Price = 36, near_price: Price = 40,
        reference_price: Price = 44, cross_type: Code = 48, price_variation: Code = 49,
    }
    retail_interest [b'N' = 20] { stock: Stock = 11, interest: Code = 19 }
    direct_listing [b'O' = 48] {
        stock: Stock = 11, open_eligibility: Code = 19, minimum_price: Price = 20,
        maximum_price: Price = 24, near_price: Price = 28, near_time: Be<8> = 32,
        lower_collar: Price = 40, upper_collar: Price = 44,
    }
}

/// Whether a file's first bytes are a message's length, which some writers leave zero, and its kind.
pub(crate) fn begins_file(start: &[u8]) -> bool {
    matches!(*start, [0, length, tag, ..] if Itch::length(tag).is_some_and(|it| length == 0 || it == usize::from(length)))
}

/// Decodes a file of length-prefixed messages. Their own timestamps stand in for capture times.
#[derive(Default)]
pub(crate) struct File {
    transcoder: Transcoder<Itch>,
    symbols: Symbols,
}

impl File {
    pub fn set_directory(&mut self, directory: Directory) {
        self.symbols = Symbols::new(Some(directory));
    }

    /// Consumes messages from the start of `window` until the batch has `limit` items.
    pub fn read(&mut self, window: &mut &[u8], limit: usize, batch: &mut Batch) -> Result<(), Stop> {
        self.transcoder.introduce(batch);
        let outcome = self.read_messages(window, limit, batch);
        self.symbols.report(&mut batch.tally);
        outcome
    }

    fn read_messages(&mut self, window: &mut &[u8], limit: usize, batch: &mut Batch) -> Result<(), Stop> {
        while batch.len() < limit {
            let &[high, low, tag, ..] = *window else { return Err(Stop::NeedMore) };
            let stated = usize::from(u16::from_be_bytes([high, low]));
            let length = match Itch::length(tag) {
                Some(length) if stated == length || stated == 0 => length,
                None if high == 0 && (stated == 0 || tag.is_ascii_alphabetic()) => stated,
                _ => {
                    return Err(Stop::Damaged(format!(
                        "no ITCH message of kind {tag:#04x} has {stated} bytes"
                    )));
                }
            };
            let message = &window.split_off(..2 + length).ok_or(Stop::NeedMore)?[2..];
            let time = message.get(3..).and_then(<[u8]>::first_chunk).map_or(0, |&it| u64::from_be_bytes(it));
            let fate = match length {
                0 => Err(Skip::Heartbeat),
                _ => self.transcoder.emit(message, &mut self.symbols, time & ((1 << 48) - 1), batch),
            };
            batch.tally.packets += 1;
            batch.tally.settle(1, fate);
        }
        Ok(())
    }

    /// What may follow the last message: the empty one that ends a session.
    pub const TRAILER: &[u8] = &[0, 0];
}
