//! Which field each column fills.

use std::sync::Arc;
use std::time::Duration;

use tamis_wire::json::DELETES;
use tamis_wire::{Field, FieldId, FieldType, Schema, SchemaError, nearest};

use crate::FileError;
use crate::error::listed;

#[derive(Clone)]
pub struct Binding {
    schema: Arc<Schema>,
    /// By column.
    fields: Vec<Option<FieldId>>,
}

impl Binding {
    pub fn new(schema: Arc<Schema>, names: &[String]) -> Self {
        let mut binding = Self { schema, fields: vec![] };
        binding.extend(names);
        binding
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    pub fn columns(&self) -> usize {
        self.fields.len()
    }

    pub fn field(&self, column: usize) -> Option<(FieldId, &Field)> {
        let id = (*self.fields.get(column)?)?;
        Some((id, &self.schema.fields()[id.index()]))
    }

    pub fn kind(&self, column: usize) -> Option<FieldType> {
        self.field(column).map(|(_, field)| field.kind)
    }

    /// Binds the names that are new. One that matches exactly has its field, even if that was another's until now. The others
    /// take the one free field that differs only in case and spacing, so that `Vessel Name` fills `vessel_name`.
    pub fn extend(&mut self, names: &[String]) {
        let first = self.fields.len();
        for exact in names[first..].iter().map(|name| self.schema.exact(name)) {
            self.fields.iter_mut().filter(|field| **field == exact).for_each(|field| *field = None);
            self.fields.push(exact);
        }
        for (column, name) in names.iter().enumerate().skip(first) {
            if self.fields[column].is_none() {
                let core = essentials(name);
                let alike = self.unbound().filter(|(_, field)| essentials(&field.name) == core);
                let alike: Vec<_> = alike.map(|(id, _)| id).collect();
                self.fields[column] = (alike.len() == 1 && !core.is_empty()).then(|| alike[0]);
            }
        }
    }

    /// What to say of a column that fills a field of another name.
    pub fn inexact(&self, column: usize, names: &[String]) -> Option<String> {
        let (_, field) = self.field(column).filter(|(_, field)| field.name != names[column])?;
        Some(format!("{} is taken for the field `{}`", listed([&names[column][..]]), field.name))
    }

    pub fn widen(&mut self, field: FieldId, kind: FieldType) -> Result<(), SchemaError> {
        self.schema = self.schema.widened(field, kind)?;
        Ok(())
    }

    /// Appends a field to the type for each of some columns.
    pub fn grow(&mut self, added: Vec<(usize, Field)>) -> Result<(), FileError> {
        let (first, (columns, fields)): (_, (Vec<_>, _)) =
            (self.schema.fields().len(), added.into_iter().unzip());
        self.schema = self.schema.grown(fields).map_err(FileError::new)?;
        (first..).zip(columns).for_each(|(id, column)| self.fields[column] = Some(FieldId(id as u16)));
        Ok(())
    }

    /// Gives the type a key, by the names of fields or of their columns. Without any, it is the key that it has.
    pub fn set_key(
        &mut self,
        key: &[String],
        expiry: Option<Duration>,
        columns: &[String],
    ) -> Result<(), FileError> {
        let of_column =
            |name: &String| Some(&self.field(columns.iter().position(|column| column == name)?)?.1.name[..]);
        let names = Vec::from_iter(key.iter().map(|name| of_column(name).unwrap_or(name.trim())));
        let keyed = Schema::clone(&self.schema)
            .with_key(if key.is_empty() { self.schema.key_names() } else { names }, expiry);
        let keyed = keyed.and_then(|keyed| self.schema.reconcile(&keyed).map(|_| self.schema.merged(&keyed)));
        self.schema = Arc::new(keyed.map_err(FileError::new)?).by_fields(Some(&self.schema));
        Ok(())
    }

    /// Whether a column says which rows delete their keys.
    pub fn is_delete_flag(&self, column: usize, names: &[String]) -> bool {
        !self.schema.key().is_empty() && self.field(column).is_none() && DELETES.contains(&&names[column][..])
    }

    /// The fields that no column fills.
    pub fn unbound(&self) -> impl Iterator<Item = (FieldId, &Field)> {
        self.schema.iter().filter(|&(id, _)| !self.fields.contains(&Some(id)))
    }

    /// What to say of columns that fill no field.
    pub fn strangers(&self, names: &[&str]) -> String {
        let unbound = || self.unbound().map(|(_, field)| field.name.as_str());
        let meant = names.iter().take(8).find_map(|name| Some((name, nearest(name, unbound())?)));
        let guess = meant.map(|(name, field)| format!(" (is {} meant to be `{field}`?)", listed([*name])));
        format!(
            "type `{}` has no field {}{}",
            self.schema.name(),
            listed(names.iter().copied()),
            guess.unwrap_or_default()
        )
    }
}

/// A name in lower case, without what only parts its words. A sign is kept, and a hyphen is one unless it follows a word.
fn essentials(name: &str) -> String {
    let is_spacing = |before: char, c: char| {
        c.is_whitespace() || "_.,:;/()[]{}'\"’".contains(c) || (c == '-' && before.is_alphanumeric())
    };
    let is_dash = |at: usize, c: char| c == '-' && name[at + 1..].starts_with(' ');
    let chars = std::iter::once(' ').chain(name.chars()).zip(name.char_indices());
    let kept = chars.filter(|&(before, (at, c))| !is_spacing(before, c) && !is_dash(at, c));
    kept.flat_map(|(_, (_, c))| c.to_lowercase()).collect()
}
