//! The types that are declared, and the names that subscriptions wait for.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use slab::Slab;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal};

use crate::tuning::{Tuning, past_limit};

#[derive(Default)]
pub(crate) struct Types {
    by_id: Slab<Type>,
    by_name: BTreeMap<String, TypeId>,
    /// How many of the names have a definition.
    declared: usize,
}

struct Type {
    name: String,
    /// Each definition that it has had, oldest first. A name that is waited for has none.
    stages: Vec<Arc<Schema>>,
    /// The clients here that advertise it.
    publishers: usize,
}

/// One of the definitions that a type has had as it grew and was revised.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stage(u16);

impl Types {
    /// The id of the declared type with this name.
    pub fn declared(&self, name: &str) -> Result<TypeId, Refusal> {
        self.find(name).filter(|&id| self.schema(id).is_some()).ok_or_else(|| no_type(name))
    }

    /// The declared types from this name on, by name.
    pub fn iter_from(&self, name: Bound<&str>) -> impl Iterator<Item = (TypeId, &Arc<Schema>)> {
        let ids = self.by_name.range::<str, _>((name, Bound::Unbounded));
        ids.filter_map(|(_, &id)| Some((id, self.schema(id)?)))
    }

    /// How many are declared.
    pub fn count(&self) -> usize {
        self.declared
    }

    pub fn name(&self, id: TypeId) -> &str {
        &self.by_id[id.index()].name
    }

    /// The latest definition, unless the name is only waited for.
    pub fn schema(&self, id: TypeId) -> Option<&Arc<Schema>> {
        self.by_id[id.index()].stages.last()
    }

    /// Whether a type still has its name.
    pub fn is_current(&self, id: TypeId) -> bool {
        self.find(self.name(id)) == Some(id)
    }

    /// A plain definition of a revised type as that type, if it has the fields that the type has now. Any other as it is.
    pub fn fitted(&self, offered: Arc<Schema>) -> Arc<Schema> {
        let held = self.find(offered.name()).and_then(|id| self.schema(id));
        let held = held.filter(|held| held.revision() > 0 && held.reconcile(&offered).is_err());
        held.and_then(|held| held.fitted_to(&offered)).unwrap_or(offered)
    }

    pub fn publishers(&self, id: TypeId) -> usize {
        self.by_id[id.index()].publishers
    }

    pub(super) fn find(&self, name: &str) -> Option<TypeId> {
        self.by_name.get(name).copied()
    }

    /// The latest stage of a declared type.
    pub(super) fn stage(&self, id: TypeId) -> Stage {
        let stages = self.by_id[id.index()].stages.len();
        debug_assert!(
            (1..=usize::from(u16::MAX)).contains(&stages),
            "each stage adds a field, the key or a revision"
        );
        Stage(stages as u16 - 1)
    }

    pub(super) fn schema_at(&self, id: TypeId, stage: Stage) -> &Arc<Schema> {
        &self.by_id[id.index()].stages[usize::from(stage.0)]
    }

    /// Adds or grows a type, with a definition that has been [judged](super::declaring::judge).
    pub(super) fn define(&mut self, schema: Arc<Schema>) -> TypeId {
        let id = self.intern(schema.name());
        let stages = &mut self.by_id[id.index()].stages;
        debug_assert!(stages.last().is_none_or(|last| last.stage() < schema.stage()));
        self.declared += usize::from(stages.is_empty());
        stages.push(schema);
        id
    }

    /// Frees the name of a type that nothing uses. Its id is never used again, as clients may know it, and
    /// stands for the small `placeholder` from now on.
    pub(super) fn undeclare(&mut self, id: TypeId, placeholder: Arc<Schema>) {
        let of_type = &mut self.by_id[id.index()];
        debug_assert!(!of_type.stages.is_empty() && of_type.publishers == 0);
        of_type.stages = vec![placeholder];
        self.free_name(id);
    }

    /// The same for one that is still in use, and so keeps its definitions.
    pub(super) fn free_name(&mut self, id: TypeId) {
        self.by_name.remove(&self.by_id[id.index()].name);
        self.declared -= 1;
    }

    /// Refuses a new name to wait for that is malformed, or one too many.
    pub(super) fn check_new_name(&self, name: &str, tuning: &Tuning) -> Result<(), Refusal> {
        Schema::check_name(name).map_err(|error| Refusal::new(Code::NotFound, error))?;
        let waited_for = self.by_name.len() - self.declared;
        if waited_for as u64 >= tuning.types { Err(past_limit("types", tuning.types)) } else { Ok(()) }
    }

    /// The id of a name, which it is given if it has none.
    pub(super) fn intern(&mut self, name: &str) -> TypeId {
        if let Some(id) = self.find(name) {
            return id;
        }
        let id =
            TypeId(self.by_id.insert(Type { name: name.to_owned(), stages: vec![], publishers: 0 }) as u32);
        self.by_name.insert(name.to_owned(), id);
        id
    }

    /// Nobody has an interest in the name any more. If it was never declared, it is forgotten.
    pub(super) fn handle_unwanted(&mut self, id: TypeId) {
        if self.schema(id).is_none() {
            let name = self.by_id.remove(id.index()).name;
            self.by_name.remove(&name);
        }
    }

    pub(super) fn add_publisher(&mut self, id: TypeId) {
        debug_assert!(self.schema(id).is_some());
        self.by_id[id.index()].publishers += 1;
    }

    pub(super) fn remove_publisher(&mut self, id: TypeId) {
        debug_assert!(self.publishers(id) > 0);
        self.by_id[id.index()].publishers -= 1;
    }
}

pub(crate) fn no_type(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("type `{name}` is not declared"))
}
