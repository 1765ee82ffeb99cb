//! Made-up quotes for a few well-known symbols.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_wire::{BuildError, Decimal, Event, EventBuilder, Field, FieldId, FieldType, Schema, Value};

/// Each symbol, and the price in dollars around which it moves.
const SYMBOLS: [(&str, i64); 8] = [
    ("AAPL", 190),
    ("AMD", 120),
    ("AMZN", 180),
    ("IBM", 150),
    ("INTC", 35),
    ("KO", 60),
    ("MSFT", 410),
    ("ORCL", 140),
];
const VENUES: [&str; 3] = ["XNAS", "XNYS", "IEXG"];

/// An endless run of quotes, which is the same each time but for their `time`.
#[derive(Debug)]
pub struct Market {
    builder: EventBuilder,
    rng: Xoshiro256PlusPlus,
    published: u64,
}

impl Default for Market {
    fn default() -> Self {
        let fields = vec![
            Field::required("id", FieldType::U64),
            Field::required("time", FieldType::Timestamp),
            Field::required("symbol", FieldType::String),
            Field::required("price", FieldType::Decimal(2)),
            Field::required("size", FieldType::U32),
            Field::optional("venue", FieldType::String),
        ];
        let schema = Schema::new("quote", fields).expect("the type is valid");
        Self { builder: EventBuilder::new(schema), rng: Xoshiro256PlusPlus::seed_from_u64(0), published: 0 }
    }
}

impl Market {
    /// The field that numbers the quotes, from 0.
    pub const ID: FieldId = FieldId(0);
    /// The field that holds what [`quote`](Self::quote) was given.
    pub const TIME: FieldId = FieldId(1);

    /// The type `quote`.
    pub fn schema(&self) -> &std::sync::Arc<Schema> {
        self.builder.schema()
    }

    /// How many quotes there have been.
    pub fn published(&self) -> u64 {
        self.published
    }

    /// The next quote.
    pub fn quote(&mut self, time_ns: i64) -> Event<'_> {
        self.draw(time_ns).and_then(|()| self.builder.finish()).expect("the values fit the type")
    }

    fn draw(&mut self, time_ns: i64) -> Result<(), BuildError> {
        let (symbol, dollars) = SYMBOLS[self.rng.random_range(0..SYMBOLS.len())];
        let cents = dollars * 100;
        let price = cents + self.rng.random_range(-cents / 20..=cents / 20);
        self.builder
            .set(Self::ID, self.published)?
            .set(Self::TIME, Value::Timestamp(time_ns))?
            .set(FieldId(2), symbol)?
            .set(FieldId(3), Decimal::new(price, 2))?
            .set(FieldId(4), 100 * self.rng.random_range(1..=50_u32))?;
        if let Some(&venue) = VENUES.get(self.rng.random_range(0..=VENUES.len())) {
            self.builder.set(FieldId(5), venue)?;
        }
        self.published += 1;
        Ok(())
    }
}
