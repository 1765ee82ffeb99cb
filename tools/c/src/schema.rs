//! Types: making one, and reading one.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use tamis_client::{Field, FieldId, FieldType, Schema};

use crate::error::{Failure, Status, guard, guard_or, guarded_drop};
use crate::pointer::{array, cleared, required, string};
use crate::value::{Kind, Text};

/// One field of a type.
#[repr(C)]
pub struct CField {
    /// Its name, which lasts until the schema is changed or gone.
    pub name: Text,
    /// The kind of its values.
    pub kind: Kind,
    /// For a decimal, how many digits follow the point.
    pub scale: u32,
    /// For an integer, 32 or 64.
    pub bits: u32,
    /// Whether an event may leave it out.
    pub is_optional: bool,
    /// Whether it is part of the type's key.
    pub is_key: bool,
}

/// A type with no fields yet. Free it with `tamis_schema_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_schema_new(
    name: *const c_char,
    out: Option<&mut MaybeUninit<Option<Box<Schema>>>>,
) -> Status {
    guard(|| {
        let out = cleared(out)?;
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        *out = Some(Box::new(Schema::new(unsafe { string(name, "name") }?, vec![])?));
        Ok(())
    })
}

/// Appends a field. `kind` is written as in a schema file: "i64", "string", "decimal(4)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_schema_add(
    schema: Option<&mut Schema>,
    name: *const c_char,
    kind: *const c_char,
    is_optional: bool,
) -> Status {
    guard(|| {
        let schema = required(schema, "schema")?;
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let (name, kind) = unsafe { (string(name, "name")?, string(kind, "kind")?.parse()?) };
        let field = if is_optional { Field::optional(name, kind) } else { Field::required(name, kind) };
        let grown = Schema::new(schema.name(), [schema.fields(), &[field]].concat())?;
        *schema = grown.with_key(schema.key_names(), schema.expiry())?;
        Ok(())
    })
}

/// Makes these fields the key. A key lasts for `expire_ms` without an update, or with 0 for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_schema_set_key(
    schema: Option<&mut Schema>,
    fields: *const *const c_char,
    count: usize,
    expire_ms: u64,
) -> Status {
    guard(|| {
        let schema = required(schema, "schema")?;
        // SAFETY: by the header's rules, the array is as long as `count` says, and its strings end in a zero.
        let names: Result<Vec<_>, _> =
            unsafe { array(fields, count, "fields")?.iter().map(|&name| string(name, "fields")).collect() };
        let expiry = (expire_ms > 0).then(|| Duration::from_millis(expire_ms));
        *schema = schema.clone().with_key(names?, expiry)?;
        Ok(())
    })
}

/// The type's name, which lasts until the schema is changed or gone. It is empty for null.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_schema_name(schema: Option<&Schema>) -> Text {
    guard_or(Text::of(""), || Ok(Text::of(schema.map_or("", Schema::name))))
}

/// How many fields it has, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_schema_count(schema: Option<&Schema>) -> usize {
    guard_or(0, || Ok(schema.map_or(0, |schema| schema.fields().len())))
}

/// The field at `index`, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_schema_field(
    schema: Option<&Schema>,
    index: usize,
    out: Option<&mut MaybeUninit<CField>>,
) -> Status {
    guard(|| {
        let schema = required(schema, "schema")?;
        let Some(field) = schema.fields().get(index) else {
            return Err(Failure::misuse(format_args!("type `{}` has no field {index}", schema.name())));
        };
        let (kind, scale, bits) = match field.kind {
            FieldType::Bool => (Kind::Bool, 0, 0),
            FieldType::I32 => (Kind::Int, 0, 32),
            FieldType::I64 => (Kind::Int, 0, 64),
            FieldType::U32 => (Kind::Uint, 0, 32),
            FieldType::U64 => (Kind::Uint, 0, 64),
            FieldType::F64 => (Kind::Float, 0, 0),
            FieldType::Decimal(scale) => (Kind::Decimal, scale.into(), 0),
            FieldType::Timestamp => (Kind::Timestamp, 0, 0),
            FieldType::String => (Kind::String, 0, 0),
            FieldType::Bytes => (Kind::Bytes, 0, 0),
            FieldType::Json => (Kind::Json, 0, 0),
            _ => (Kind::Absent, 0, 0),
        };
        let (name, is_key) = (Text::of(&field.name), schema.key().contains(&FieldId(index as u16)));
        required(out, "out")?.write(CField { name, kind, scale, bits, is_optional: field.optional, is_key });
        Ok(())
    })
}

/// The index of the field with this name, or -1. On one client it stays the same as the type grows or is revised.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_schema_find(schema: Option<&Schema>, name: *const c_char) -> i32 {
    guard_or(-1, || {
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let name = unsafe { string(name, "name") }?;
        Ok(required(schema, "schema")?.find(name).map_or(-1, |field| field.0.into()))
    })
}

/// Frees a schema from `tamis_schema_new` or `tamis_describe`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_schema_free(schema: Option<Box<Schema>>) {
    guarded_drop(schema)
}
