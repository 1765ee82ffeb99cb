//! Events as the buffers of Arrow's columnar format, which pyarrow wraps and unwraps.
//!
//! Decimals are `decimal128`, strings and bytes have 64-bit offsets, and the rest is as wide as on the wire.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use tamis_client::{
    BuildError, Decimal, Event, EventBuilder, FieldId, FieldType, Publication, Schema, Value,
};

use crate::message::{Extras, Place};
use crate::request::{field_of, fields_of};
use crate::rows::Publisher;
use crate::values::bad_event;

/// Received events of one type, which may grow among them.
pub struct Columns {
    pub rows: usize,
    pub bytes: usize,
    schema: Option<Arc<Schema>>,
    columns: Vec<Column>,
    extras: Extras,
    extra_columns: Vec<Column>,
}

impl Columns {
    pub fn new(extras: Extras) -> Self {
        let extra_columns = extras.fields().map(|field| Column::new(field.kind)).collect();
        Self { rows: 0, bytes: 0, schema: None, columns: vec![], extras, extra_columns }
    }

    /// With a type's columns, before any row.
    pub fn of(schema: &Arc<Schema>, extras: Extras) -> Self {
        let mut columns = Self::new(extras);
        columns.grow(schema);
        columns
    }

    /// Returns false if the event is of another type or revision than the first, and so needs other columns.
    #[inline]
    pub fn push(&mut self, schema: &Arc<Schema>, event: Event<'_>, place: Option<&Place>) -> bool {
        let differs = |first: &Arc<Schema>| {
            !Arc::ptr_eq(first, schema)
                && (first.name(), first.revision()) != (schema.name(), schema.revision())
        };
        if self.schema.as_ref().is_some_and(differs) {
            return false;
        }
        if self.schema.is_none() || schema.fields().len() > self.columns.len() {
            self.grow(schema);
        }
        for (id, column) in (0..).map(FieldId).zip(&mut self.columns) {
            column.push(self.rows, event.typed(id));
        }
        if !self.extras.is_empty() {
            self.push_extras(schema, place);
        }
        self.rows += 1;
        self.bytes += event.as_bytes().len();
        true
    }

    #[inline(never)]
    fn push_extras(&mut self, schema: &Schema, place: Option<&Place>) {
        for (column, value) in self.extra_columns.iter_mut().zip(self.extras.values(schema, place)) {
            column.push(self.rows, value);
        }
    }

    #[cold]
    fn grow(&mut self, schema: &Arc<Schema>) {
        for field in &schema.fields()[self.columns.len()..] {
            let mut column = Column::new(field.kind);
            (0..self.rows).for_each(|row| column.push(row, None));
            self.columns.push(column);
        }
        self.schema = Some(schema.clone());
    }
}

/// As the number of rows, the fields, and each field's buffers.
impl<'py> IntoPyObject<'py> for Columns {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let buffers = self.columns.iter().chain(&self.extra_columns).map(|column| {
            let heap = column.kind.is_variable().then_some(&column.heap);
            let buffers = [&column.validity, &column.slots].into_iter().chain(heap);
            buffers.map(|buffer| PyBytes::new(py, buffer)).collect::<Vec<_>>()
        });
        let mut fields = self.schema.as_deref().map(fields_of).unwrap_or_default();
        fields.extend(self.extras.fields().map(|field| field_of(&field)));
        Ok((self.rows, fields, buffers.collect::<Vec<_>>()).into_pyobject(py)?.into_any())
    }
}

struct Column {
    kind: FieldType,
    validity: Vec<u8>,
    /// The values, or the offsets into `heap`.
    slots: Vec<u8>,
    heap: Vec<u8>,
}

impl Column {
    fn new(kind: FieldType) -> Self {
        let first_offset = vec![0; if kind.is_variable() { size_of::<i64>() } else { 0 }];
        Self { kind, validity: vec![], slots: first_offset, heap: vec![] }
    }

    #[inline(always)]
    fn push(&mut self, row: usize, value: Option<Value<'_>>) {
        push_bit(&mut self.validity, row, value.is_some());
        let word = match value {
            Some(value) if self.kind == FieldType::Json => {
                tamis_wire::json::write_value(Some(value), &mut self.heap);
                self.append(&[])
            }
            Some(Value::Bool(flag)) => flag.into(),
            Some(Value::Int(word) | Value::Timestamp(word) | Value::Decimal(Decimal { units: word, .. })) => {
                word
            }
            Some(Value::UInt(word)) => word.cast_signed(),
            Some(Value::Float(float)) => float.to_bits().cast_signed(),
            Some(Value::Str(text)) => self.append(text.as_bytes()),
            Some(Value::Bytes(bytes)) => self.append(bytes),
            _ => self.append(&[]),
        };
        match self.kind {
            FieldType::Bool => push_bit(&mut self.slots, row, word != 0),
            FieldType::I32 | FieldType::U32 => self.slots.extend_from_slice(&(word as i32).to_ne_bytes()),
            FieldType::Decimal(_) => self.slots.extend_from_slice(&i128::from(word).to_ne_bytes()),
            _ => self.slots.extend_from_slice(&word.to_ne_bytes()),
        }
    }

    /// Returns the offset of the end, which stays 0 in a column without a heap.
    #[inline]
    fn append(&mut self, bytes: &[u8]) -> i64 {
        self.heap.extend_from_slice(bytes);
        self.heap.len() as i64
    }
}

#[inline]
fn push_bit(bits: &mut Vec<u8>, nth: usize, bit: bool) {
    if nth.is_multiple_of(8) {
        bits.push(0);
    }
    bits[nth / 8] |= u8::from(bit) << (nth % 8);
}

/// Rows to publish, and how many of them have been.
#[pyclass(module = "tamis._native")]
pub struct Batch {
    pub publication: Publication,
    pub builder: EventBuilder,
    pub rows: usize,
    #[pyo3(get)]
    pub published: usize,
    sources: Vec<Source>,
}

#[pymethods]
impl Batch {
    #[new]
    fn new(publisher: &Publisher, rows: usize, sources: Vec<Source>) -> Self {
        let publication = publisher.publication.clone();
        let builder = EventBuilder::new(publication.schema().clone());
        Self { publication, builder, rows, published: 0, sources }
    }

    /// The next row as an encoded event, for a seller.
    fn encode_next(&mut self) -> PyResult<Option<Vec<u8>>> {
        if self.published == self.rows {
            return Ok(None);
        }
        self.load().map_err(bad_event)?;
        let bytes = self.builder.finish().map_err(bad_event)?.as_bytes().to_vec();
        self.published += 1;
        Ok(Some(bytes))
    }
}

impl Batch {
    /// Puts the next row's values into the builder.
    #[inline]
    pub fn load(&mut self) -> Result<(), BuildError> {
        self.builder.clear();
        for source in &self.sources {
            let (id, row) = (FieldId(source.0), self.published);
            if source.1.as_ref().is_some_and(|validity| bit(validity, row) != Some(true)) {
                continue;
            }
            let field = &self.publication.schema().fields()[id.index()];
            let misfit = || BuildError::Misfit { field: field.clone(), value: "this row's value".into() };
            self.builder.set(id, source.value(field.kind, row).ok_or_else(misfit)?)?;
        }
        Ok(())
    }
}

/// A field's position, and the validity bits, slots and heap of an array with no offset.
#[derive(FromPyObject)]
struct Source(u16, Option<PyBackedBytes>, PyBackedBytes, Option<PyBackedBytes>);

impl Source {
    #[inline]
    fn value(&self, kind: FieldType, row: usize) -> Option<Value<'_>> {
        let offset = |row| usize::try_from(i64::from_ne_bytes(self.slot(row)?)).ok();
        let span = || self.3.as_deref().unwrap_or_default().get(offset(row)?..offset(row + 1)?);
        Some(match kind {
            FieldType::Bool => bit(&self.2, row)?.into(),
            FieldType::I32 => i32::from_ne_bytes(self.slot(row)?).into(),
            FieldType::I64 => i64::from_ne_bytes(self.slot(row)?).into(),
            FieldType::U32 => u32::from_ne_bytes(self.slot(row)?).into(),
            FieldType::U64 => u64::from_ne_bytes(self.slot(row)?).into(),
            FieldType::F64 => f64::from_ne_bytes(self.slot(row)?).into(),
            FieldType::Decimal(scale) => {
                Decimal::new(i128::from_ne_bytes(self.slot(row)?).try_into().ok()?, scale).into()
            }
            FieldType::Timestamp => Value::Timestamp(i64::from_ne_bytes(self.slot(row)?)),
            FieldType::String => str::from_utf8(span()?).ok()?.into(),
            FieldType::Bytes => span()?.into(),
            FieldType::Json => Value::Json(str::from_utf8(span()?).ok()?),
            _ => return None,
        })
    }

    #[inline]
    fn slot<const WIDTH: usize>(&self, row: usize) -> Option<[u8; WIDTH]> {
        self.2.as_chunks().0.get(row).copied()
    }
}

#[inline]
fn bit(bits: &[u8], nth: usize) -> Option<bool> {
    bits.get(nth / 8).map(|byte| byte >> (nth % 8) & 1 == 1)
}
