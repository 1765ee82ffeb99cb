//! A generated subscription. It knows what it matches without the filter language, so that
//! deliveries can be checked against something that shares no code with the router.

use std::fmt::{self, Display, Write};

use tamis_wire::{Decimal, Event, FieldId, FieldType, Schema, Value};

/// A conjunction of conditions, and who asks for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// The interface, from 0.
    pub interface: u32,
    /// At most one for each field.
    pub conditions: Vec<Condition>,
}

/// What a subscription asks of one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The field.
    pub field: FieldId,
    /// What its value must pass.
    pub test: Test,
}

/// A test of one value. Numbers are integers, or a decimal's units; bounds are included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Test {
    Equals(i64),
    AtLeast(i64),
    AtMost(i64),
    Between(i64, i64),
    /// A sorted list.
    Among(Vec<i64>),
    AmongTexts(Vec<String>),
    Prefix(String),
}

impl Subscription {
    /// Whether the event should be delivered for this subscription.
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.conditions.iter().all(|c| event.get(c.field).is_some_and(|value| c.test.passes(value)))
    }

    /// How many literals the filter has.
    pub fn value_count(&self) -> usize {
        let count = |condition: &Condition| match &condition.test {
            Test::Equals(_) | Test::AtLeast(_) | Test::AtMost(_) | Test::Prefix(_) => 1,
            Test::Between(..) => 2,
            Test::Among(numbers) => numbers.len(),
            Test::AmongTexts(texts) => texts.len(),
        };
        self.conditions.iter().map(count).sum()
    }

    /// The filter as a user would write it.
    pub fn filter(&self, schema: &Schema) -> String {
        let mut text = String::with_capacity(96);
        for Condition { field, test } in &self.conditions {
            let field = &schema.fields()[field.index()];
            let scale = if let FieldType::Decimal(scale) = field.kind { scale } else { 0 };
            text.push_str(if text.is_empty() { "" } else { " AND " });
            text.push_str(&field.name);
            test.write(scale, &mut text).expect("a string takes any text");
        }
        text
    }
}

impl Test {
    fn passes(&self, value: Value<'_>) -> bool {
        match (self, number(value), value) {
            (Self::Equals(wanted), Some(number), _) => number == *wanted,
            (Self::AtLeast(low), Some(number), _) => number >= *low,
            (Self::AtMost(high), Some(number), _) => number <= *high,
            (Self::Between(low, high), Some(number), _) => (*low..=*high).contains(&number),
            (Self::Among(list), Some(number), _) => list.binary_search(&number).is_ok(),
            (Self::AmongTexts(list), _, Value::Str(text)) => list.iter().any(|member| member == text),
            (Self::Prefix(prefix), _, Value::Str(text)) => text.starts_with(prefix),
            _ => false,
        }
    }

    fn write(&self, scale: u8, out: &mut String) -> fmt::Result {
        let literal = |&units: &i64| Decimal::new(units, scale);
        match self {
            Self::Equals(wanted) => write!(out, " = {}", literal(wanted)),
            Self::AtLeast(low) => write!(out, " >= {}", literal(low)),
            Self::AtMost(high) => write!(out, " <= {}", literal(high)),
            Self::Between(low, high) => write!(out, " BETWEEN {} AND {}", literal(low), literal(high)),
            Self::Among(list) => write_list(list.iter().map(literal), out),
            Self::AmongTexts(list) => match &list[..] {
                [only] => write!(out, " = '{only}'"),
                _ => write_list(list.iter().map(|text| format!("'{text}'")), out),
            },
            Self::Prefix(prefix) => write!(out, " LIKE '{prefix}%'"),
        }
    }
}

fn write_list(members: impl Iterator<Item: Display>, out: &mut String) -> fmt::Result {
    for (nth, member) in members.enumerate() {
        write!(out, "{}{member}", if nth == 0 { " IN (" } else { ", " })?;
    }
    out.write_char(')')
}

/// A value as [`Test`]s see numbers.
#[inline]
pub fn number(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Int(number) | Value::Decimal(Decimal { units: number, .. }) => Some(number),
        Value::UInt(number) => number.try_into().ok(),
        _ => None,
    }
}
