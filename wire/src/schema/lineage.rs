//! How a type changes without any of its events becoming unreadable. `docs/architecture.md` has the design.
//!
//! A type's **columns** are the slots of its events. They are only ever appended, so an old event is an event of every later
//! definition. A **revision** renames a column, drops it, or replaces it by a new one, which inherits its values.
//!
//! Programs see a revised type by its fields, each of which is the newest of its columns. Routers see it
//! [by its columns](Schema::by_columns), so that a box that was made before a revision still means what it meant.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Field, FieldId, FieldType, Schema, SchemaError};
use crate::layout::{Inheritance, Layout};
use crate::{codec_enum, codec_struct};

pub(super) const MAX_REVISIONS: usize = 256;

/// One change to a type, other than growth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Revision {
    /// An operator's may change anything. A publisher's only widens fields.
    pub by_operator: bool,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Edit {
    Rename {
        column: u16,
        name: String,
    },
    Drop {
        column: u16,
    },
    /// The new column is optional, as every appended one is. `optional` is for its field.
    Replace {
        column: u16,
        by: u16,
        optional: bool,
    },
}

codec_struct!(Revision { by_operator, edits });
codec_enum!(Edit { 1 => Rename { column, name }, 2 => Drop { column }, 3 => Replace { column, by, optional } });

#[derive(Debug)]
pub(super) struct Lineage {
    /// As each was declared.
    pub columns: Vec<Field>,
    pub revisions: Vec<Revision>,
    /// By column, what has become of it.
    states: Vec<State>,
}

#[derive(Debug)]
struct State {
    field: Field,
    earlier: Option<u16>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Live,
    Dropped,
    ReplacedBy(u16),
}

impl Lineage {
    /// None if a revision edits a column that is not there to be edited.
    fn new(columns: Vec<Field>, revisions: Vec<Revision>) -> Option<Self> {
        let state = |field: &Field| State { field: field.clone(), earlier: None, fate: Fate::Live };
        let mut states = Vec::from_iter(columns.iter().map(state));
        for edit in revisions.iter().flat_map(|revision| &revision.edits) {
            let (Edit::Rename { column, .. } | Edit::Drop { column } | Edit::Replace { column, .. }) = *edit;
            let state = states.get_mut(usize::from(column)).filter(|state| state.fate == Fate::Live)?;
            match *edit {
                Edit::Rename { ref name, .. } => state.field.name.clone_from(name),
                Edit::Drop { .. } => state.fate = Fate::Dropped,
                Edit::Replace { by, optional, .. } => {
                    state.fate = Fate::ReplacedBy(by);
                    let name = state.field.name.clone();
                    let is_new = |it: &&mut State| by > column && it.earlier.is_none() && it.field.optional;
                    let heir = states.get_mut(usize::from(by)).filter(is_new)?;
                    (heir.earlier, heir.field.name, heir.field.optional) = (Some(column), name, optional);
                }
            }
        }
        Some(Self { columns, revisions, states })
    }

    fn state(&self, column: u16) -> &State {
        &self.states[usize::from(column)]
    }

    /// The last of the columns that have replaced this one, or else itself.
    fn newest(&self, mut column: u16) -> u16 {
        while let Fate::ReplacedBy(heir) = self.state(column).fate {
            column = heir;
        }
        column
    }

    /// The newest column of each field that has not been dropped, in the order in which the fields first came.
    fn live(&self) -> impl Iterator<Item = u16> {
        let firsts = (0..self.states.len() as u16).filter(|&column| self.state(column).earlier.is_none());
        firsts.map(|column| self.newest(column)).filter(|&column| self.state(column).fate == Fate::Live)
    }
}

impl Schema {
    /// The type with these columns and revisions, by its columns.
    pub(crate) fn assemble(
        name: String,
        columns: Vec<Field>,
        revisions: Vec<Revision>,
        (key, expiry): (Vec<FieldId>, Option<Duration>),
    ) -> Result<Self, SchemaError> {
        if revisions.is_empty() {
            return Self::new(name, columns)?.with_key_ids(key, expiry);
        }
        let refuse = |cause: &str| SchemaError::Revision { name: name.clone(), cause: cause.to_owned() };
        if columns.len() > Self::MAX_FIELDS || revisions.len() > MAX_REVISIONS {
            return Err(refuse(
                "a type has at most 256 revisions and 1,024 fields, those that it has had included",
            ));
        }
        let lineage =
            Lineage::new(columns, revisions).ok_or_else(|| refuse("its revisions are malformed"))?;
        Self::check_fields(&name, &Vec::from_iter(lineage.live().map(|it| lineage.state(it).field.clone())))?;
        lineage.states.iter().map(|state| &state.field).chain(&lineage.columns).try_for_each(Field::check)?;
        let is_first = |id: &FieldId| {
            lineage.states.get(id.index()).is_some_and(|it| it.fate == Fate::Live && it.earlier.is_none())
        };
        if !key.iter().all(is_first) {
            let cause = "a field of it can be renamed, and cannot change in any other way".to_owned();
            return Err(SchemaError::Key { name, cause });
        }
        Self::of_columns(name, Arc::new(lineage)).with_key_ids(key, expiry)
    }

    /// How many times the type has been revised: had a field widened, renamed, dropped or given another type.
    pub fn revision(&self) -> usize {
        self.revisions().len()
    }

    /// As routers have it: with a field for each column. Those that are out of use have names that no user can give.
    #[doc(hidden)]
    pub fn by_columns(self: Arc<Self>) -> Arc<Self> {
        let Some(lineage) = self.lineage.clone() else { return self };
        Self { key: self.key_columns(), expiry: self.expiry, ..Self::of_columns(self.name.clone(), lineage) }
            .into()
    }

    /// As programs have it. The fields of an `earlier` definition keep their ids, even those that have been dropped.
    #[doc(hidden)]
    pub fn by_fields(self: Arc<Self>, earlier: Option<&Self>) -> Arc<Self> {
        let Some(lineage) = &self.lineage else { return self };
        let earlier = earlier.filter(|it| it.stage() <= self.stage() && self.reconcile(it).is_ok());
        let kept = earlier.into_iter().flat_map(|it| it.iter().map(|(id, _)| it.layout.column(id)));
        let mut shown = vec![];
        for column in kept.filter(|&it| usize::from(it) < lineage.states.len()).chain(lineage.live()) {
            let column = lineage.newest(column);
            shown.extend((!shown.contains(&column)).then_some(column));
        }
        let field = |&column: &u16| match lineage.state(column) {
            State { field, fate: Fate::Live, .. } => field.clone(),
            State { field, .. } if lineage.live().any(|it| lineage.state(it).field.name == field.name) => {
                Field::optional(format!("{} (dropped {column})", field.name), field.kind)
            }
            State { field, .. } => Field::optional(&field.name, field.kind),
        };
        let (fields, key) = (shown.iter().map(field).collect(), self.key_columns());
        let key = (0..).zip(&shown).filter(|&(_, &it)| key.contains(&FieldId(it))).map(|(id, _)| FieldId(id));
        let key = key.collect();
        Self { key, expiry: self.expiry, ..Self::showing(self.name.clone(), lineage.clone(), shown, fields) }
            .into()
    }

    /// The name of the field that was once called so, if it has another now.
    #[doc(hidden)]
    pub fn new_name(&self, old: &str) -> Option<&str> {
        let lineage = self.lineage.as_ref()?;
        let edits = lineage.revisions.iter().flat_map(|revision| &revision.edits);
        let given = edits.filter_map(|edit| match edit {
            Edit::Rename { column, name } => Some((*column, name)),
            _ => None,
        });
        let names = (0..).zip(lineage.columns.iter().map(|field| &field.name)).chain(given);
        let (column, _) = names.filter(|&(_, name)| name == old).last()?;
        let state = lineage.state(lineage.newest(column));
        (state.fate == Fate::Live && state.field.name != old).then_some(&state.field.name)
    }

    /// A field to which the events of an earlier definition give values that it cannot hold, as it was and as it is.
    #[doc(hidden)]
    pub fn outgrown_field(&self, earlier: &Self) -> Option<(&Field, &Field)> {
        let lineage = self.lineage.as_ref()?;
        let count = earlier.columns().len().min(lineage.states.len()) as u16;
        let is_filled =
            |&column: &u16| earlier.lineage.as_ref().is_none_or(|it| it.state(column).fate == Fate::Live);
        let pairs =
            (0..count).filter(is_filled).map(|it| (lineage.state(it), lineage.state(lineage.newest(it))));
        let mut outgrown =
            pairs.filter(|(old, new)| new.fate == Fate::Live && !old.field.kind.widens_to(new.field.kind));
        outgrown.next().map(|(old, new)| (&old.field, &new.field))
    }

    /// Whether any field has been renamed, dropped or replaced.
    #[doc(hidden)]
    pub fn is_edited(&self) -> bool {
        self.revisions().iter().any(|revision| !revision.edits.is_empty())
    }

    /// Whether release 1 has all that it takes to forward its events.
    #[doc(hidden)]
    pub fn suits_release_1(&self) -> bool {
        !self.is_edited() && self.fields.iter().all(|field| field.kind != FieldType::Json)
    }

    /// As much as release 1 can be told: the columns that came before any replacement, with JSON as a string.
    #[doc(hidden)]
    pub fn for_release_1(self: &Arc<Self>) -> Arc<Self> {
        if self.lineage.is_none() && self.suits_release_1() {
            return self.clone();
        }
        let mut names = std::collections::HashSet::new();
        let is_first = |nth: usize| self.lineage.as_ref().is_none_or(|it| it.states[nth].earlier.is_none());
        let columns = self.columns().iter().enumerate();
        let stated = columns.take_while(|&(nth, field)| is_first(nth) && names.insert(&field.name));
        let plain = |(_, field): (_, &Field)| match field.kind {
            FieldType::Json => Field { kind: FieldType::String, ..field.clone() },
            _ => field.clone(),
        };
        let fields = Vec::from_iter(stated.map(plain));
        Self::unchecked(self.name.clone(), Layout::of(&fields), fields).into()
    }

    pub(crate) fn columns(&self) -> &[Field] {
        self.lineage.as_ref().map_or(&self.fields, |lineage| &lineage.columns)
    }

    pub(crate) fn revisions(&self) -> &[Revision] {
        self.lineage.as_ref().map_or(&[], |lineage| &lineage.revisions)
    }

    pub(crate) fn key_columns(&self) -> Vec<FieldId> {
        self.key.iter().map(|&id| FieldId(self.layout.column(id))).collect()
    }

    /// Whether a field stands for a column that is out of use.
    pub(crate) fn is_retired(&self, field: FieldId) -> bool {
        self.layout.is_retired(self.layout.column(field))
    }

    fn of_columns(name: String, lineage: Arc<Lineage>) -> Self {
        let field = |(nth, (state, column)): (usize, (&State, &Field))| match state.fate {
            Fate::Live => Field { optional: column.optional, ..state.field.clone() },
            _ => Field::optional(format!("{}\u{1}{nth}", state.field.name), column.kind),
        };
        let fields = Vec::from_iter(lineage.states.iter().zip(&lineage.columns).enumerate().map(field));
        Self::showing(name, lineage, (0..fields.len() as u16).collect(), fields)
    }

    /// `shown` has the column of each of `fields`.
    fn showing(name: String, lineage: Arc<Lineage>, shown: Vec<u16>, fields: Vec<Field>) -> Self {
        let inheritance = Inheritance {
            columns: shown,
            earlier: lineage.states.iter().map(|state| state.earlier).collect(),
            is_retired: lineage.states.iter().map(|state| state.fate != Fate::Live).collect(),
        };
        let layout = Layout::revised(&lineage.columns, inheritance);
        Self { lineage: Some(lineage), ..Self::unchecked(name, layout, fields) }
    }
}
