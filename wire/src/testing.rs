//! Internal. Seeded generators of types, events and filters, for property tests.
//!
//! Events and filters draw on the same few values, so that filters often match and values often
//! fall exactly on a bound.

mod computed;

use std::sync::Arc;

pub use fastrand::Rng;

use crate::filter::{Filter, Params};
use crate::text::Plain;
use crate::{Decimal, EventBuilder, Field, FieldType, Schema, Value};

const KINDS: [FieldType; 11] = [
    FieldType::Bool,
    FieldType::I32,
    FieldType::I64,
    FieldType::U32,
    FieldType::U64,
    FieldType::F64,
    FieldType::Decimal(2),
    FieldType::Timestamp,
    FieldType::String,
    FieldType::String,
    FieldType::Bytes,
];

#[rustfmt::skip]
const STRINGS: [&str; 18] = [
    "", "a", "A", "b", "aa", "ab", "ba", "abab", "a%", "a_b", "it's", "é", "éa", "aé", "日本", "🦀",
    "a long string that shares its start", "a long string that shares its start and goes on",
];

#[rustfmt::skip]
const EXTREME_LITERALS: [&str; 22] = [
    "2147483647", "-2147483648", "4294967295", "4294967296", "9007199254740993", "9223372036854775807",
    "9223372036854775808", "-9223372036854775808", "-9223372036854775809", "18446744073709551615",
    "18446744073709551616", "92233720368547758.07", "-9.223372036854775808", "1e30", "1e400", "-1e400",
    "1e-400", "-5e-324", "1.7976931348623157e308", "-0.0", "0.1", "1.00000000000000000000000000000000000000001",
];

const DAY_NANOS: i64 = 86_400_000_000_000;

/// The same seed gives the same sequence.
pub struct Generator {
    /// For a test's own choices.
    pub rng: Rng,
    /// Ordinary numbers lie between minus this and this. A wider spread makes matches rarer.
    pub spread: i64,
    /// Whether to keep to what SQLite computes alike: no overflow, and no decimal that a double rounds.
    pub tame: bool,
}

impl Generator {
    /// A generator that includes extreme values.
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), spread: 4, tame: false }
    }

    /// One of `items`.
    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    /// True once in `times`.
    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// A type of one to six fields, named `f0` and so on.
    pub fn schema(&mut self) -> Arc<Schema> {
        let count = self.rng.usize(1..=6);
        self.schema_of(count)
    }

    /// A type of `count` fields. With many, nearly all are optional and most events are sparse.
    pub fn schema_of(&mut self, count: usize) -> Arc<Schema> {
        let fields = (0..count)
            .map(|nth| Field { optional: !self.one_in(2.max(count as u32 / 2)), ..self.field(nth) });
        Arc::new(Schema::new("generated", fields.collect()).expect("a valid type"))
    }

    /// The same type with one to three more fields.
    pub fn grown(&mut self, schema: &Schema) -> Arc<Schema> {
        let added = (schema.fields().len()..).take(self.rng.usize(1..=3)).map(|nth| self.field(nth));
        let fields = schema.fields().iter().cloned().chain(added).collect();
        Arc::new(Schema::new(schema.name(), fields).expect("a valid type"))
    }

    /// A value that a field of type `kind` can hold.
    pub fn value(&mut self, kind: FieldType) -> Value<'static> {
        let is_extreme = !self.tame && self.one_in(6);
        let mut integer = |extremes: &[i64]| if is_extreme { self.pick(extremes) } else { self.small() };
        let wide = [i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX, (1 << 53) + 1];
        match kind {
            FieldType::Bool => Value::Bool(self.rng.bool()),
            FieldType::I32 => Value::Int(integer(&[i32::MIN.into(), i32::MAX.into()])),
            FieldType::U32 => Value::UInt(integer(&[u32::MAX.into()]).unsigned_abs()),
            FieldType::I64 => Value::Int(integer(&wide)),
            FieldType::U64 if is_extreme => {
                Value::UInt(self.pick(&[u64::MAX, u64::MAX - 1, 1 << 63, (1 << 53) + 1]))
            }
            FieldType::U64 => Value::UInt(self.small().unsigned_abs()),
            FieldType::Decimal(scale) if is_extreme => Decimal::new(integer(&wide), scale).into(),
            FieldType::Decimal(scale) => {
                Decimal::new(integer(&[]).saturating_mul((10_i64.pow(scale.into()) + 1) / 2), scale).into()
            }
            FieldType::Timestamp => Value::Timestamp(integer(&wide).saturating_mul(DAY_NANOS)),
            FieldType::F64 if is_extreme => {
                Value::Float(self.pick(&[f64::MAX, f64::MIN, -5e-324, 0.1, 9007199254740992.0, 2e63]))
            }
            FieldType::F64 if self.one_in(5) => {
                Value::Float(self.pick(&[f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY]))
            }
            FieldType::F64 => Value::Float(self.small() as f64 / 2.0),
            FieldType::String if is_extreme => Value::Str(self.pick(&["\0", "a\0", "\u{10FFFF}", "a\u{7F}"])),
            FieldType::String => Value::Str(self.pick(&STRINGS)),
            FieldType::Json => Value::Json(self.pick(&["1", "\"a\"", "[]", r#"{"a":[2.5,"b"]}"#])),
            FieldType::Bytes => Value::Bytes(self.pick(&[&b""[..], b"a", b"\xFF\0"])),
        }
    }

    /// A value for each field, or none where an event leaves it out.
    pub fn values(&mut self, schema: &Schema) -> Vec<Option<Value<'static>>> {
        let presence = self.pick(&[0.1, 0.7, 0.9, 1.0]);
        let mut value =
            |field: &Field| (!field.optional || self.rng.f64() < presence).then(|| self.value(field.kind));
        schema.fields().iter().map(&mut value).collect()
    }

    /// The bytes of an event.
    pub fn event(&mut self, schema: &Arc<Schema>) -> Vec<u8> {
        build(schema, &self.values(schema))
    }

    /// A filter with any of the language in it.
    pub fn filter(&mut self, schema: &Schema) -> String {
        let depth = self.rng.u32(..4);
        self.nested(schema, depth)
    }

    /// One to three tests of a field against constants: most often one box, and no residual.
    pub fn conjunction(&mut self, schema: &Schema) -> String {
        let tests: Vec<_> = (0..self.rng.u32(1..=3)).map(|_| self.field_test(schema)).collect();
        tests.join(" AND ")
    }

    fn small(&mut self) -> i64 {
        self.rng.i64(-self.spread..=self.spread)
    }

    fn field(&mut self, nth: usize) -> Field {
        let kind = match self.pick(&KINDS) {
            FieldType::Decimal(_) => {
                FieldType::Decimal(self.pick(&[2, 4, 0, 18][..if self.tame { 2 } else { 4 }]))
            }
            kind => kind,
        };
        Field::optional(format!("f{nth}"), kind)
    }

    fn nested(&mut self, schema: &Schema, depth: u32) -> String {
        if depth == 0 || self.one_in(4) {
            return match self.rng.u32(..8) {
                0 => self.residual_test(schema),
                1 | 2 => self.computed_test(schema),
                _ => self.field_test(schema),
            };
        }
        let parts: Vec<_> = (0..self.rng.u32(1..=4)).map(|_| self.nested(schema, depth - 1)).collect();
        let joined = parts.join(self.pick(&[" AND ", " OR ", " and ", " Or "]));
        match self.rng.u32(..4) {
            0 => format!("NOT ({joined})"),
            1 => joined,
            _ => format!("({joined})"),
        }
    }

    fn field_test(&mut self, schema: &Schema) -> String {
        let Field { name, kind, .. } = &schema.fields()[self.rng.usize(..schema.fields().len())];
        let not = self.pick(&["", "", "NOT "]);
        match (self.rng.u32(..12), kind) {
            (0, _) | (_, FieldType::Bytes) => format!("{name} IS {not}NULL"),
            (1..=4, FieldType::String) => format!("{name} {not}LIKE {}", self.pattern()),
            (1..=4, FieldType::Bool) => format!("{not}{name}"),
            (1..=2, _) => format!("{name} = {}", self.literal(*kind)),
            (3..=5, _) => format!("{name} {not}BETWEEN {} AND {}", self.literal(*kind), self.literal(*kind)),
            (6..=7, _) => {
                let items: Vec<_> = (0..self.rng.u32(..6)).map(|_| self.literal(*kind)).collect();
                format!("{name} {not}IN ({})", items.join(", "))
            }
            (8, _) => format!("{} {} {name}", self.literal(*kind), self.relation()),
            _ => format!("{name} {} {}", self.relation(), self.literal(*kind)),
        }
    }

    fn residual_test(&mut self, schema: &Schema) -> String {
        let Field { name, kind, .. } = &schema.fields()[self.rng.usize(..schema.fields().len())];
        let peer = self.field_name(schema, |other| other == *kind).unwrap_or_default();
        match (self.rng.u32(..6), kind) {
            (0, _) => format!("{} IS NULL", self.arithmetic(schema, 2, false)),
            (1..=2, _) | (_, FieldType::Bytes) => {
                format!(
                    "{} {} {}",
                    self.arithmetic(schema, 2, false),
                    self.relation(),
                    self.arithmetic(schema, 1, false)
                )
            }
            (3, _) => format!("{name} IN ({peer}, {})", self.literal(*kind)),
            (4, _) => format!("{} IN ({name}, {peer})", self.literal(*kind)),
            _ => format!("{name} {} {peer}", self.relation()),
        }
    }

    /// SQLite's `%` truncates its operands and its `/` rounds, so tame ones take only integers.
    fn arithmetic(&mut self, schema: &Schema, depth: u32, integers_only: bool) -> String {
        use FieldType::{Decimal, F64, I32, I64, U32, U64};
        if depth == 0 || self.one_in(4) {
            let is_number = |kind| {
                matches!(kind, I32 | I64 | U32 | U64) || (!integers_only && matches!(kind, F64 | Decimal(_)))
            };
            return match self.field_name(schema, is_number).filter(|_| !self.one_in(3)) {
                Some(name) => format!("{}{name}", self.pick(&["", "", "", "-"])),
                None if integers_only => self.small().to_string(),
                None => self.literal(I64),
            };
        }
        let operator = self.pick(&['+', '-', '*', '/', '%']);
        let integers_only = integers_only || (self.tame && matches!(operator, '/' | '%'));
        let [left, right] = [(); 2].map(|()| self.arithmetic(schema, depth - 1, integers_only));
        if self.tame && matches!(operator, '/' | '%') || self.rng.bool() {
            format!("({left} {operator} {right})")
        } else {
            format!("{left} {operator} {right}")
        }
    }

    fn field_name<'a>(&mut self, schema: &'a Schema, suits: impl Fn(FieldType) -> bool) -> Option<&'a str> {
        let fields: Vec<_> = schema.fields().iter().filter(|field| suits(field.kind)).collect();
        self.rng.choice(fields).map(|field| field.name.as_str())
    }

    fn relation(&mut self) -> &'static str {
        self.pick(&["=", "=", "<>", "!=", "<", "<=", ">", ">="])
    }

    fn literal(&mut self, kind: FieldType) -> String {
        if self.one_in(30) {
            return "NULL".to_owned();
        }
        match self.value(kind) {
            Value::Bool(flag) => flag.to_string(),
            Value::Timestamp(_) if !self.tame && self.one_in(10) => {
                self.pick(&["'0001-01-01'", "'9999-01-01'"]).to_owned()
            }
            value @ (Value::Str(_) | Value::Timestamp(_)) => {
                format!("'{}'", Plain(value).to_string().replace('\'', "''"))
            }
            _ if !self.tame && self.one_in(8) => self.pick(&EXTREME_LITERALS).to_owned(),
            Value::Float(float) if !float.is_finite() => self.small().to_string(),
            _ if self.one_in(5) => format!("{:.2}", self.small() as f64 / 4.0),
            value => Plain(value).to_string(),
        }
    }

    fn pattern(&mut self) -> String {
        let text = self.pick(&STRINGS).replace('\'', "''");
        match self.rng.u32(..5) {
            0 => format!("'{text}%'"),
            1 => format!("'%{text}'"),
            2 => format!("'%{text}%'"),
            _ => {
                let pieces = ["%", "%", "_", "a", "b", "é", "本", "!%", "!_"];
                let pattern: String = (0..self.rng.u32(..6)).map(|_| self.pick(&pieces)).collect();
                format!("'{pattern}' ESCAPE '!'")
            }
        }
    }
}

/// The bytes of the event with these values, one for each field.
pub fn build(schema: &Arc<Schema>, values: &[Option<Value<'_>>]) -> Vec<u8> {
    let mut builder = EventBuilder::new(schema.clone());
    for ((id, _), value) in schema.iter().zip(values) {
        if let Some(value) = value {
            builder.set(id, *value).expect("a value of the field's type");
        }
    }
    builder.finish().expect("every required field").as_bytes().to_vec()
}

/// Compiles a filter that has no parameters, or panics with its error.
pub fn compile(schema: &Schema, text: &str) -> Filter {
    Filter::compile(schema, text, &Params::new()).unwrap_or_else(|error| panic!("{error}"))
}
