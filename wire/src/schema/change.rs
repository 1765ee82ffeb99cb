//! Comparing two definitions of a type, and making the next one.

use std::sync::Arc;

use super::lineage::{Edit, Revision};
use super::{Field, FieldId, FieldType, Schema, SchemaError, excerpt};
use crate::text;

/// How an offered definition stands to the one that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// It is the same, or an earlier stage of it.
    Known,
    /// It appends optional fields, gives a key to a type that had none, or has more revisions.
    Grown,
}

impl FieldType {
    /// Whether a field of the other type is meant for every value of this one. A few integers are too large for that all the
    /// same, and [stay what they were](crate::Event::get).
    #[doc(hidden)]
    pub fn widens_to(self, wider: Self) -> bool {
        use FieldType::*;
        match (self, wider) {
            (Decimal(scale), Decimal(wider)) => scale <= wider,
            (I32 | U32, I64) | (U32, U64) | (String, Bytes) => true,
            (I32 | I64 | U32 | U64, Decimal(_) | F64) | (Decimal(_), F64) => true,
            (_, Json) => !matches!(self, Timestamp | Bytes),
            _ => self == wider,
        }
    }
}

/// Comparing.
impl Schema {
    /// A number that rises whenever the type grows or is revised.
    #[doc(hidden)]
    #[inline]
    pub fn stage(&self) -> usize {
        self.columns().len() + usize::from(!self.key.is_empty()) + self.revision()
    }

    /// Compares another definition of this type with this one. It may leave out the key, and the expiry.
    #[doc(hidden)]
    pub fn reconcile(&self, offered: &Self) -> Result<Growth, SchemaError> {
        let difference = self.differing_column(offered).or_else(|| self.differing_revision(offered));
        match difference {
            Some(_) if self.revision() > offered.revision() => {
                let difference = format!("it has been revised, and is now {}", self.listed());
                return Err(SchemaError::Conflict { name: self.name.clone(), difference });
            }
            Some(difference) => return Err(SchemaError::Conflict { name: self.name.clone(), difference }),
            None => self.reconcile_key(offered)?,
        }
        let is_longer =
            offered.columns().len() > self.columns().len() || offered.revision() > self.revision();
        if !is_longer && (!self.key.is_empty() || offered.key.is_empty()) {
            return Ok(Growth::Known);
        }
        // One may have given a name that the other has taken.
        if self.revision() != offered.revision() {
            self.try_merging(offered)?;
        }
        Ok(Growth::Grown)
    }

    /// All that this definition and another say, which has been [reconciled](Self::reconcile) with it; by its columns.
    #[doc(hidden)]
    #[must_use]
    pub fn merged(&self, offered: &Self) -> Self {
        self.try_merging(offered).unwrap_or_else(|_| self.clone())
    }

    /// A revised type, if a plain definition describes its fields as they now are. It has grown by the optional ones that
    /// it lacked. The events of the two have different layouts.
    #[doc(hidden)]
    pub fn fitted_to(self: &Arc<Self>, plain: &Self) -> Option<Arc<Self>> {
        let held = (self.revision() > 0 && plain.revision() == 0).then(|| self.clone().by_fields(None))?;
        let mut added = vec![];
        for field in &plain.fields {
            match held.exact(&field.name) {
                Some(id) if held.fields[id.index()].kind == field.kind => {}
                None if field.optional && held.new_name(&field.name).is_none() => added.push(field.clone()),
                _ => return None,
            }
        }
        let is_whole = held.fields.iter().all(|field| field.optional || plain.exact(&field.name).is_some());
        let has_key =
            plain.key.iter().all(|id| held.key_names().contains(&&plain.fields[id.index()].name[..]));
        let is_keyed_alike = has_key && (plain.key.is_empty() || plain.key.len() == held.key.len());
        (is_whole && is_keyed_alike).then(|| held.grown(added).ok()).flatten()
    }

    /// Whether it takes the place of a definition with which it conflicts. It does if operators have replaced it more often,
    /// or if the other is only a fresh copy of it.
    #[doc(hidden)]
    pub fn supersedes(self: &Arc<Self>, held: &Self) -> bool {
        self.replacements() > held.replacements()
            || self.fitted_to(held).is_some_and(|fitted| fitted.stage() == self.stage())
    }

    /// Whether it has a revision that `held` lacks, and that only an operator may make.
    #[doc(hidden)]
    pub fn needs_operator(&self, held: Option<&Self>) -> bool {
        let is_widening = |edit: &Edit| match *edit {
            Edit::Replace { column, by, .. } => {
                let [old, new] = [column, by].map(|column| &self.columns()[usize::from(column)]);
                old.kind.widens_to(new.kind)
            }
            _ => false,
        };
        let mut new = self.revisions().iter().skip(held.map_or(0, Self::revision));
        new.any(|revision| revision.by_operator || !revision.edits.iter().all(is_widening))
    }

    fn replacements(&self) -> usize {
        self.revisions().iter().filter(|revision| revision.by_operator).count()
    }

    fn differing_column(&self, offered: &Self) -> Option<String> {
        let (held, offered) = (self.columns(), offered.columns());
        let shared = held.len().min(offered.len());
        let required = |columns: &[Field]| columns[shared..].iter().find(|field| !field.optional).cloned();
        let differing = (1..).zip(held.iter().zip(offered)).find(|(_, (held, new))| held != new);
        differing
            .map(|(place, (held, new))| format!("field {place} is {held}, not {new}"))
            .or_else(|| required(held).map(|field| format!("it also has {field}")))
            .or_else(|| required(offered).map(|field| format!("the added field {field} is not optional")))
    }

    /// A column that one has as a replacement cannot be a field of its own in the other.
    fn differing_revision(&self, offered: &Self) -> Option<String> {
        let (shorter, longer) =
            if self.revision() < offered.revision() { (self, offered) } else { (offered, self) };
        let is_taken = |edit: &Edit| matches!(*edit, Edit::Replace { by, .. } if usize::from(by) < shorter.columns().len());
        let later = longer.revisions().strip_prefix(shorter.revisions());
        let is_alike = later.is_some_and(|later| !later.iter().flat_map(|it| &it.edits).any(is_taken));
        (!is_alike).then(|| format!("it has been changed in another way, and is now {}", self.listed()))
    }

    fn reconcile_key(&self, offered: &Self) -> Result<(), SchemaError> {
        if self.key.is_empty() || offered.key.is_empty() {
            return Ok(());
        }
        if self.key_columns() != offered.key_columns() {
            return Err(
                self.bad_key(format!("it is declared with the key `{}`", self.key_names().join("`, `")))
            );
        }
        let is_other = offered.expiry.is_some_and(|expiry| self.expiry != Some(expiry));
        if is_other && self.replacements() == offered.replacements() {
            let held = self.expiry.map_or("never".to_owned(), |it| format!("after {}", text::duration(it)));
            return Err(self.bad_key(format!("it is declared to expire {held}")));
        }
        Ok(())
    }

    fn try_merging(&self, offered: &Self) -> Result<Self, SchemaError> {
        let longer = if offered.columns().len() > self.columns().len() { offered } else { self };
        let later = if offered.revision() > self.revision() { offered } else { self };
        let is_replaced = offered.replacements() > self.replacements() && !offered.key.is_empty();
        let keyed = if self.key.is_empty() || is_replaced { offered } else { self };
        let key = (keyed.key_columns(), keyed.expiry);
        Self::assemble(self.name.clone(), longer.columns().to_vec(), later.revisions().to_vec(), key)
    }

    fn listed(&self) -> String {
        let fields = self.iter().filter(|&(id, _)| !self.is_retired(id)).map(|(_, field)| field.to_string());
        Vec::from_iter(fields.take(32)).join(", ")
    }
}

/// Making the next definition. Each takes a type by its fields and gives one, in which those keep their ids.
impl Schema {
    /// With more fields, which are optional.
    #[doc(hidden)]
    pub fn grown(&self, added: Vec<Field>) -> Result<Arc<Self>, SchemaError> {
        self.extended(added, None)
    }

    /// With a field of a type that its own [widens to](FieldType::widens_to).
    #[doc(hidden)]
    pub fn widened(&self, id: FieldId, kind: FieldType) -> Result<Arc<Self>, SchemaError> {
        let (field, by) = (&self.fields[id.index()], self.columns().len() as u16);
        let edits = vec![Edit::Replace { column: self.layout.column(id), by, optional: field.optional }];
        self.extended(vec![Field::optional(&field.name, kind)], Some(Revision { by_operator: false, edits }))
    }

    /// As an operator wants it, with each change in words. `renames` are pairs of an old name and a new one. It has one more
    /// revision if growth would not do, or if it `must_revise`.
    #[doc(hidden)]
    pub fn replaced(
        &self,
        wanted: &Self,
        renames: &[(String, String)],
        must_revise: bool,
    ) -> Result<(Arc<Self>, Vec<String>), SchemaError> {
        let successors = self.successors(wanted, renames)?;
        let (mut added, mut edits, mut said) = (vec![], vec![], vec![]);
        for ((id, old), successor) in self.iter().zip(&successors) {
            let column = self.layout.column(id);
            let Some(new) = successor.map(|id| &wanted.fields[id.index()]) else {
                edits.push(Edit::Drop { column });
                said.push(format!("dropped `{}`", old.name));
                continue;
            };
            if new.name != old.name {
                edits.push(Edit::Rename { column, name: new.name.clone() });
                said.push(format!("renamed `{}` to `{}`", old.name, new.name));
            }
            // The events so far may lack a value for it.
            let optional = old.optional || new.optional || !old.kind.widens_to(new.kind);
            if (new.kind, optional) != (old.kind, old.optional) {
                edits.push(Edit::Replace {
                    column,
                    by: (self.columns().len() + added.len()) as u16,
                    optional,
                });
                added.push(Field::optional(&new.name, new.kind));
                let verb = if old.kind.widens_to(new.kind) { "widened" } else { "changed" };
                said.push(format!("{verb} {old} to {}", Field { optional, ..new.clone() }));
            }
        }
        for (_, new) in wanted.iter().filter(|(id, _)| !successors.contains(&Some(*id))) {
            added.push(Field::optional(&new.name, new.kind));
            said.push(format!("added {}", added[added.len() - 1]));
        }
        let is_rekeyed = !self.key.is_empty() && !wanted.key.is_empty() && self.expiry != wanted.expiry;
        said.extend(is_rekeyed.then(|| "changed the expiry".to_owned()));
        let is_revised = must_revise || is_rekeyed || !edits.is_empty();
        let next = self.extended(added, is_revised.then_some(Revision { by_operator: true, edits }))?;
        if wanted.key.is_empty() {
            return Ok((next, said));
        }
        let keyed = Arc::unwrap_or_clone(next).with_key(wanted.key_names(), wanted.expiry)?;
        said.extend(self.key.is_empty().then(|| "added the key".to_owned()));
        self.reconcile_key(&keyed).map(|()| (Arc::new(keyed), said))
    }

    /// As an operator wants it, with nothing kept of this definition, which it [supersedes](Self::supersedes).
    #[doc(hidden)]
    pub fn discarded_for(&self, wanted: &Self) -> Result<Arc<Self>, SchemaError> {
        let mut revisions = vec![Revision { by_operator: true, edits: vec![] }; self.replacements() + 1];
        // One that happens to continue this definition would be taken for its growth.
        if self.revisions().first().is_none_or(|first| first.by_operator && first.edits.is_empty()) {
            revisions.insert(0, Revision { by_operator: false, edits: vec![] });
        }
        Self::assemble(
            self.name.clone(),
            wanted.fields.clone(),
            revisions,
            (wanted.key.clone(), wanted.expiry),
        )
        .map(Arc::new)
    }

    /// For each field, the one of `wanted` that it becomes: as `renames` says, or that of its name, or else a new one in its
    /// place that holds its values.
    fn successors(
        &self,
        wanted: &Self,
        renames: &[(String, String)],
    ) -> Result<Vec<Option<FieldId>>, SchemaError> {
        let refuse = |cause: String| SchemaError::Revision { name: self.name.clone(), cause };
        let mut successors = vec![None; self.fields.len()];
        for (old, new) in renames {
            let from = self
                .exact(old)
                .ok_or_else(|| refuse(format!("it has no field `{}` to rename", excerpt(old))))?;
            let to = wanted.exact(new).filter(|&to| !successors.contains(&Some(to)));
            let lacking = || refuse(format!("the new definition has no field `{}` to spare", excerpt(new)));
            successors[from.index()] = Some(to.ok_or_else(lacking)?);
        }
        let by_name = |_, old: &Field| wanted.exact(&old.name);
        let by_place = |id: FieldId, old: &Field| {
            wanted.fields.get(id.index()).filter(|new| old.kind.widens_to(new.kind)).map(|_| id)
        };
        for find in [&by_name as &dyn Fn(FieldId, &Field) -> Option<FieldId>, &by_place] {
            for (id, old) in self.iter() {
                let found = find(id, old).filter(|&found| !successors.contains(&Some(found)));
                successors[id.index()] = successors[id.index()].or(found);
            }
        }
        Ok(successors)
    }

    fn extended(&self, added: Vec<Field>, revision: Option<Revision>) -> Result<Arc<Self>, SchemaError> {
        let columns = [self.columns(), &added].concat();
        let revisions = self.revisions().iter().cloned().chain(revision).collect();
        let next = Self::assemble(self.name.clone(), columns, revisions, (self.key_columns(), self.expiry))?;
        Ok(Arc::new(next).by_fields(Some(self)))
    }
}
