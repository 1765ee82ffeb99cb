//! The types that the router has described on this connection.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::frame::TypeId;

use crate::Error;

#[derive(Default)]
pub struct Types {
    by_id: BTreeMap<TypeId, Arc<Schema>>,
    by_name: HashMap<String, TypeId>,
}

impl Types {
    /// Returns whether `schema` is now what `id` stands for. Filters have been compiled against what it
    /// stood for, so that may only grow.
    pub fn handle_type(&mut self, id: TypeId, schema: &Arc<Schema>) -> Result<bool, Error> {
        if id.0 >= TypeId::ANY.0 {
            return Err(Error::protocol(format_args!("{} is too high for a type's id", id.0)));
        }
        match self.by_id.get(&id) {
            Some(held) if held.name() != schema.name() || held.reconcile(schema).is_err() => {
                return Err(Error::protocol(format_args!("it redefines type `{}`", held.name())));
            }
            Some(held) if held.stage() > schema.stage() => return Ok(false),
            _ => {}
        }
        self.by_id.insert(id, schema.clone());
        self.by_name.insert(schema.name().to_owned(), id);
        Ok(true)
    }

    #[inline]
    pub fn schema(&self, id: TypeId) -> Result<&Arc<Schema>, Error> {
        self.by_id.get(&id).ok_or_else(|| Error::protocol(format_args!("type {} was never described", id.0)))
    }

    pub fn id(&self, name: &str) -> Option<TypeId> {
        self.by_name.get(name).copied()
    }

    /// The id of a type whose advertisement the router has accepted.
    pub fn advertised_id(&self, name: &str) -> Result<TypeId, Error> {
        self.id(name).ok_or_else(|| Error::protocol("an advertised type was never described"))
    }
}
