//! A type with a field of every kind, and events and filters for it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tamis_wire::testing::Generator;
use tamis_wire::{Field, FieldType, Schema};

/// Field names are short, so that the fuzzer can find them.
pub static SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| {
    let fields = vec![
        Field::required("s", FieldType::String),
        Field::required("i", FieldType::I64),
        Field::optional("j", FieldType::I32),
        Field::optional("u", FieldType::U64),
        Field::optional("v", FieldType::U32),
        Field::optional("f", FieldType::F64),
        Field::optional("d", FieldType::Decimal(2)),
        Field::optional("e", FieldType::Decimal(18)),
        Field::optional("t", FieldType::Timestamp),
        Field::optional("b", FieldType::Bool),
        Field::optional("r", FieldType::String),
        Field::optional("y", FieldType::Bytes),
        Field::optional("n", FieldType::Json),
    ];
    Schema::new("sample", fields).unwrap().into()
});

/// The same with a key, which expires.
pub static KEYED: LazyLock<Arc<Schema>> = LazyLock::new(|| {
    Schema::clone(&SCHEMA).with_key(["s", "i"], Some(Duration::from_millis(200))).unwrap().into()
});

/// Their values are small, or at the ends of their ranges.
pub static EVENTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut make = Generator::new(1);
    (0..32).map(|_| make.event(&SCHEMA)).collect()
});

/// A filter with any of the language in it.
pub fn filter(seed: u64) -> String {
    Generator::new(seed).filter(&SCHEMA)
}
