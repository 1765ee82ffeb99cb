//! A trial's events and filters. A filter knows what it matches without the filter language.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rand::{Rng, RngExt};
use tamis_wire::{BuildError, Event, EventBuilder, Field, FieldType, Schema, Value};

pub const TYPES: [&str; 3] = ["red", "green", "blue"];
const TAGS: [&str; 4] = ["a", "b", "c", "d"];

/// A type as first declared, or with a field added.
pub fn schema(of_type: usize, grown: bool) -> Arc<Schema> {
    let mut fields = vec![
        Field::required("publisher", FieldType::U32),
        Field::required("number", FieldType::U32),
        Field::required("x", FieldType::I32),
        Field::optional("y", FieldType::I32),
        Field::required("tag", FieldType::String),
        Field::required("padding", FieldType::Bytes),
    ];
    fields.extend(grown.then(|| Field::optional("extra", FieldType::I64)));
    Arc::new(Schema::new(TYPES[of_type], fields).expect("the type is valid"))
}

pub fn type_of(schema: &Schema) -> usize {
    TYPES.iter().position(|name| *name == schema.name()).expect("there are no other types")
}

/// Which event it is.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub publisher: usize,
    pub number: usize,
}

impl Stamp {
    pub fn of(event: Event<'_>) -> Self {
        let [publisher, number] = ["publisher", "number"].map(|name| match event.field(name) {
            Some(Value::UInt(value)) => value as usize,
            other => panic!("an event's {name} is {other:?}"),
        });
        Self { publisher, number }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Content {
    x: i32,
    y: Option<i32>,
    tag: usize,
}

impl Content {
    pub fn draw(random: &mut impl Rng) -> Self {
        let y = random.random_bool(0.7).then(|| random.random_range(0..100));
        Self { x: random.random_range(0..100), y, tag: random.random_range(0..TAGS.len()) }
    }

    pub fn build<'a>(
        self,
        stamp: Stamp,
        padding: &[u8],
        builder: &'a mut EventBuilder,
    ) -> Result<Event<'a>, BuildError> {
        builder.put("publisher", stamp.publisher as u32)?.put("number", stamp.number as u32)?;
        builder.put("x", self.x)?.put("tag", TAGS[self.tag])?.put("padding", padding)?;
        if let Some(y) = self.y {
            builder.put("y", y)?;
        }
        if builder.schema().find("extra").is_some() {
            builder.put("extra", -1)?;
        }
        builder.finish()
    }
}

/// A filter: one box, or two where `y` may be absent or high.
#[derive(Clone, Debug)]
pub struct Wish {
    x: RangeInclusive<i32>,
    least_y: Option<i32>,
    absent_y: bool,
    /// One bit for each tag that passes.
    tags: u8,
    /// Whether it also has a condition that is always true, and that no index can serve.
    pub has_residual: bool,
}

impl Wish {
    const ALL_TAGS: u8 = (1 << TAGS.len()) - 1;

    pub fn draw(random: &mut impl Rng) -> Self {
        let low = random.random_range(-20..90);
        Self {
            x: low..=low + random.random_range(5..80),
            least_y: random.random_bool(0.3).then(|| random.random_range(0..60)),
            absent_y: random.random_bool(0.2),
            tags: if random.random() { Self::ALL_TAGS } else { random.random_range(1..Self::ALL_TAGS) },
            has_residual: random.random_bool(0.2),
        }
    }

    /// A filter that shares most of its events with this one.
    pub fn shifted(&self, random: &mut impl Rng) -> Self {
        let by = random.random_range(-10..=10);
        Self { x: self.x.start() + by..=self.x.end() + by, ..self.clone() }
    }

    pub fn matches(&self, content: Content) -> bool {
        let y_passes = match (self.least_y, content.y) {
            (None, _) if !self.absent_y => true,
            (_, None) => self.absent_y,
            (least, Some(y)) => least.is_some_and(|least| y >= least),
        };
        self.x.contains(&content.x) && y_passes && self.tags >> content.tag & 1 == 1
    }

    pub fn filter(&self) -> String {
        let mut filter = format!("x BETWEEN {} AND {}", self.x.start(), self.x.end());
        match (self.least_y, self.absent_y) {
            (None, false) => {}
            (None, true) => filter += " AND y IS NULL",
            (Some(least), false) => filter += &format!(" AND y >= {least}"),
            (Some(least), true) => filter += &format!(" AND (y >= {least} OR y IS NULL)"),
        }
        if self.tags != Self::ALL_TAGS {
            let tags = (0..TAGS.len()).filter(|nth| self.tags >> nth & 1 == 1).map(|nth| TAGS[nth]);
            filter += &format!(" AND tag IN ('{}')", tags.collect::<Vec<_>>().join("', '"));
        }
        if self.has_residual {
            filter += &format!(" AND (x * {} + number) % 7 < x + 7", self.x.end() + 20);
        }
        filter
    }
}
