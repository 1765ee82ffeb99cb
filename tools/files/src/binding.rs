//! Which field each column fills.

use std::sync::Arc;
use std::time::Duration;

use tamis_wire::json::DELETES;
use tamis_wire::{Field, FieldId, FieldType, Schema, nearest};

use crate::FileError;
use crate::error::listed;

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

    /// Binds the names that are new. Those that match exactly choose first; the others take the one free
    /// field with the same letters and digits, so that `Vessel Name` fills `vessel_name`.
    pub fn extend(&mut self, names: &[String]) {
        let first = self.fields.len();
        let exact = |name: &String| {
            self.schema.find(name).filter(|id| self.schema.fields()[id.index()].name == *name)
        };
        self.fields.extend(names[first..].iter().map(exact));
        for (column, name) in names.iter().enumerate().skip(first) {
            if self.fields[column].is_none() {
                let alike = self.unbound().filter(|(_, field)| letters(&field.name).eq(letters(name)));
                let alike: Vec<_> = alike.map(|(id, _)| id).collect();
                self.fields[column] = (alike.len() == 1 && letters(name).next().is_some()).then(|| alike[0]);
            }
        }
    }

    /// Appends a field to the type for each of some columns.
    pub fn grow(&mut self, added: Vec<(usize, Field)>) -> Result<(), FileError> {
        let mut fields = self.schema.fields().to_vec();
        for (column, field) in added {
            self.fields[column] = Some(FieldId(fields.len() as u16));
            fields.push(field);
        }
        self.schema = self.schema.with_fields(fields).map_err(FileError::new)?.into();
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
        self.schema = keyed.map_err(FileError::new)?.into();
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

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}
