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
    /// As earlier connections had them, so that their fields keep their ids.
    earlier: HashMap<String, Arc<Schema>>,
}

impl Types {
    pub fn handle_reconnection(&mut self, old: Self) {
        let known =
            old.by_name.into_iter().filter_map(|(name, id)| Some((name, old.by_id.get(&id)?.clone())));
        self.earlier = old.earlier.into_iter().chain(known).collect();
    }

    /// Returns what `id` stands for now, if that is `schema`. Filters have been compiled against what it
    /// stood for, so that may only grow.
    pub fn handle_type(&mut self, id: TypeId, schema: Arc<Schema>) -> Result<Option<Arc<Schema>>, Error> {
        if id.0 >= TypeId::ANY.0 {
            return Err(Error::protocol(format_args!("{} is too high for a type's id", id.0)));
        }
        match self.by_id.get(&id) {
            Some(held) if held.name() != schema.name() || held.reconcile(&schema).is_err() => {
                return Err(Error::protocol(format_args!("it redefines type `{}`", held.name())));
            }
            Some(held) if held.stage() > schema.stage() => return Ok(None),
            _ => {}
        }
        let earlier = self.by_id.get(&id).or(self.earlier.get(schema.name()));
        let schema = schema.by_fields(earlier.map(Arc::as_ref));
        self.by_id.insert(id, schema.clone());
        self.by_name.insert(schema.name().to_owned(), id);
        Ok(Some(schema))
    }

    /// The definition by which a type is published, once the router has accepted `offered`. That may have been only a plain
    /// description of a revised type, whose events are laid out otherwise.
    pub fn published_as(&self, offered: Arc<Schema>) -> Arc<Schema> {
        let held = self.id(offered.name()).and_then(|id| self.by_id.get(&id));
        held.filter(|held| held.revision() > 0 && held.reconcile(&offered).is_err())
            .cloned()
            .unwrap_or(offered)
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
