//! The workloads whose events are quotes.

use rand::RngExt;
use tamis_wire::{BuildError, Decimal, EventBuilder, Field, FieldId, FieldType, Schema, SchemaError, Value};

use super::{Kind, Rng, Stream, Workload, band, distinct_zipf, gaussian, on, spread, zipf};
use crate::{Condition, Test};

const SYMBOL: FieldId = FieldId(1);
const PRICE: FieldId = FieldId(2);
const VOLUME: FieldId = FieldId(3);
const VENUE: FieldId = FieldId(4);
const ACCOUNT: FieldId = FieldId(5);
const ORDER: FieldId = FieldId(6);
const TIME: FieldId = FieldId(7);

/// 56 of slots, and the symbol's 8 characters.
pub const FIELD_BYTES: usize = 64;
const SYMBOLS: u32 = 8_000;
const SYMBOL_BYTES: usize = 8;
const PRICE_SCALE: u8 = 4;
const PRICE_SIGMA_TICKS: f64 = 20_000.0;
/// How far a `keyed` event strays from its symbol's base price. Every band is at least as wide.
const KEYED_REACH_TICKS: i64 = 10_000;
const MAX_VOLUME: i64 = 10_000;
const LIST_LENGTH: usize = 10_000;
/// So many that an event is on four of a thousand lists.
const ACCOUNTS: usize = 2_500_000;

pub fn schema() -> Result<Schema, SchemaError> {
    let fields = [
        ("id", FieldType::U64),
        ("symbol", FieldType::String),
        ("price", FieldType::Decimal(PRICE_SCALE)),
        ("volume", FieldType::U32),
        ("venue", FieldType::U32),
        ("account", FieldType::U64),
        ("order_id", FieldType::U64),
        ("time", FieldType::Timestamp),
    ];
    Schema::new("bench.quote", fields.map(|(name, kind)| Field::required(name, kind)).into())
}

pub fn event(workload: &Workload, id: u64, rng: &mut Rng, out: &mut EventBuilder) -> Result<(), BuildError> {
    let (rank, price) = if workload.kind == Kind::Keyed {
        let rank = rng.random_range(0..workload.size as u32);
        (rank, base_price(workload, rank) + rng.random_range(-KEYED_REACH_TICKS..=KEYED_REACH_TICKS))
    } else {
        trade(workload, rng)
    };
    let symbol = match workload.kind {
        Kind::Plain => symbol(rank) + &".".repeat(workload.padding_bytes),
        Kind::Prefixes => hex_symbol(rng),
        _ => symbol(rank),
    };
    out.set(Workload::ID, id)?
        .set(SYMBOL, symbol.as_str())?
        .set(PRICE, Decimal::new(price, PRICE_SCALE))?
        .set(VOLUME, volume(rng))?
        .set(VENUE, rng.random_range(0..16_u32))?
        .set(ACCOUNT, rng.random_range(0..ACCOUNTS as u64))?
        .set(ORDER, rng.random::<u64>())?
        .set(TIME, Value::Timestamp(1_700_000_000_000_000_000 + id.cast_signed() * 1_000))?;
    Ok(())
}

pub fn plain_filter(rng: &mut Rng) -> Vec<Condition> {
    vec![on(PRICE, Test::AtLeast(rng.random_range(1..10_000))), on(VOLUME, Test::AtMost(MAX_VOLUME))]
}

pub fn keyed_filter(workload: &Workload, nth: usize, rng: &mut Rng) -> Vec<Condition> {
    let base = base_price(workload, nth as u32);
    let mut reach = || rng.random_range(KEYED_REACH_TICKS..2 * KEYED_REACH_TICKS);
    vec![
        on(SYMBOL, Test::AmongTexts(vec![symbol(nth as u32)])),
        on(PRICE, Test::Between(base - reach(), base + reach())),
    ]
}

pub fn trading_filter(workload: &Workload, rng: &mut Rng) -> Vec<Condition> {
    let (rank, price) = trade(workload, rng);
    let symbol_count = if rng.random_bool(0.2) { rng.random_range(2..=4) } else { 1 };
    let symbols = distinct_zipf(rng, SYMBOLS, vec![rank], symbol_count).into_iter().map(symbol).collect();
    let price = match workload.kind {
        Kind::Thresholds if rng.random() => Test::AtLeast(price),
        Kind::Thresholds => Test::AtMost(price),
        _ => band(price, 2e7 / workload.size as f64 * spread(rng)),
    };
    let always = [on(SYMBOL, Test::AmongTexts(symbols)), on(PRICE, price)];
    always.into_iter().chain(maybe_volume(rng)).collect()
}

/// Prefixes of five lengths, the shortest of which are shared by a few subscriptions each.
pub fn prefix_filter(workload: &Workload, rng: &mut Rng) -> Vec<Condition> {
    let shortest = (workload.size.ilog(16) as usize).clamp(1, SYMBOL_BYTES);
    let mut prefix = hex_symbol(rng);
    prefix.truncate(rng.random_range(shortest..shortest + 5));
    [on(SYMBOL, Test::Prefix(prefix))].into_iter().chain(maybe_volume(rng)).collect()
}

pub fn list_filter(rng: &mut Rng) -> Vec<Condition> {
    let drawn = rand::seq::index::sample(rng, ACCOUNTS, LIST_LENGTH);
    let mut accounts: Vec<_> = drawn.iter().map(|account| account as i64).collect();
    accounts.sort_unstable();
    [on(ACCOUNT, Test::Among(accounts))].into_iter().chain(maybe_volume(rng)).collect()
}

fn maybe_volume(rng: &mut Rng) -> Option<Condition> {
    rng.random::<bool>().then(|| on(VOLUME, Test::AtLeast(volume(rng))))
}

fn volume(rng: &mut Rng) -> i64 {
    rng.random_range(1..=MAX_VOLUME)
}

/// A symbol's rank, and a price for it.
fn trade(workload: &Workload, rng: &mut Rng) -> (u32, i64) {
    let rank = zipf(rng, SYMBOLS);
    (rank, base_price(workload, rank) + gaussian(rng, PRICE_SIGMA_TICKS))
}

/// From 20.0000 to 1000.0000: ten standard deviations above zero at the least.
fn base_price(workload: &Workload, rank: u32) -> i64 {
    workload.rng(Stream::World, rank.into()).random_range(200_000..10_000_000)
}

fn symbol(rank: u32) -> String {
    format!("S{rank:07}")
}

fn hex_symbol(rng: &mut Rng) -> String {
    format!("{:08X}", rng.random::<u32>())
}
