//! `tamis pub --number`: a source's numbers, taken from its rows.

use anyhow::{Context, bail};
use tamis_wire::{Event, FieldId, FieldType, Schema, Value};

pub struct Numbers {
    field: FieldId,
    highest: u64,
    has_warned: bool,
}

impl Numbers {
    pub fn new(schema: &Schema, name: &str) -> anyhow::Result<Self> {
        let field = schema
            .find(name)
            .with_context(|| format!("--number: type `{}` has no field {name:?}", schema.name()))?;
        match schema.fields()[field.index()].kind {
            FieldType::I32 | FieldType::I64 | FieldType::U32 | FieldType::U64 => {
                Ok(Self { field, highest: 0, has_warned: false })
            }
            kind => bail!("--number takes a field of whole numbers, and {name:?} is {kind}"),
        }
    }

    /// The number of the row on a line of a file. The router cannot tell unsorted rows from repeats, so this warns of them.
    pub fn read(&mut self, event: Event<'_>, (file, line): (&str, u64)) -> anyhow::Result<u64> {
        let number = match event.get(self.field) {
            Some(Value::UInt(number)) => number,
            Some(Value::Int(number)) => {
                number.try_into().ok().with_context(|| format!("its number, {number}, is negative"))?
            }
            _ => bail!("it has no value for --number"),
        };
        if number < self.highest && !self.has_warned {
            let highest = self.highest;
            say!(
                "warning: {file}, line {line}: number {number} follows {highest}, and such rows are dropped: sort the input"
            );
            self.has_warned = true;
        }
        self.highest = self.highest.max(number);
        Ok(number)
    }
}
