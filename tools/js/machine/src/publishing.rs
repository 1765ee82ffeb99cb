//! Builds events. Each value is its field's id, and then a parameter's value as the protocol has it, or bytes.

use tamis_session::{Publication, Session};
use tamis_wire::codec::{DecodeError, Reader};
use tamis_wire::{EventBuilder, FieldId, FieldType, Value, text};

use crate::failure::Failure;

#[derive(Default)]
pub struct Publishers(Vec<(Publication, EventBuilder)>);

impl Publishers {
    pub fn add(&mut self, publication: Publication) -> usize {
        let builder = EventBuilder::new(publication.schema().clone());
        let known = self.0.iter().position(|(held, _)| held.schema() == publication.schema());
        known.unwrap_or_else(|| {
            self.0.push((publication, builder));
            self.0.len() - 1
        })
    }

    pub fn publication(&self, publisher: usize) -> Result<&Publication, Failure> {
        Ok(&self.0.get(publisher).ok_or_else(Failure::closed)?.0)
    }

    pub fn publish(
        &mut self,
        session: &mut Session,
        publisher: usize,
        values: &[u8],
        deletes: bool,
    ) -> Result<(), Failure> {
        let (publication, builder) = self.0.get_mut(publisher).ok_or_else(Failure::closed)?;
        let mut reader = Reader::new(values);
        builder.clear();
        while !reader.is_empty() {
            let field = FieldId(reader.get().map_err(Failure::new)?);
            set(builder, field, read_value(&mut reader).map_err(Failure::new)?)?;
        }
        if deletes {
            session.delete(publication, builder.finish_key().map_err(Failure::new)?)?;
        } else {
            session.publish(publication, builder.finish().map_err(Failure::new)?)?;
        }
        Ok(())
    }
}

fn read_value<'a>(reader: &mut Reader<'a>) -> Result<Value<'a>, DecodeError> {
    Ok(match reader.get::<u8>()? {
        1 => Value::Bool(reader.get()?),
        2 => {
            let integer: i128 = reader.get()?;
            let fitted = integer.try_into().map(Value::Int).or_else(|_| integer.try_into().map(Value::UInt));
            fitted.map_err(|cause| reader.error(cause))?
        }
        3 => Value::Decimal(reader.get()?),
        4 => Value::Float(reader.get()?),
        5 => Value::Timestamp(reader.get()?),
        6 => Value::Str(str::from_utf8(reader.counted()?).map_err(|cause| reader.error(cause))?),
        8 => Value::Bytes(reader.counted()?),
        tag => return Err(reader.error(format_args!("{tag} is no value's tag"))),
    })
}

/// JavaScript has fewer kinds of value than types have, so a field takes those that mean one thing for it.
fn set(builder: &mut EventBuilder, field: FieldId, value: Value<'_>) -> Result<(), Failure> {
    let kind = builder.schema().fields().get(field.index()).map(|field| field.kind);
    let outcome = match (kind, value) {
        (Some(FieldType::Json), Value::Str(json)) => builder.set(field, Value::Json(json)).map(drop),
        (Some(FieldType::Decimal(_) | FieldType::Timestamp), Value::Str(written)) => {
            text::set(builder, field, written)
        }
        (Some(FieldType::Decimal(_)), Value::Float(float)) => text::set(builder, field, &float.to_string()),
        _ => builder.set(field, value).map(drop),
    };
    outcome.map_err(Failure::new)
}
