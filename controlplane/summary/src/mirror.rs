//! The receiving side: another router's summary, rebuilt from its changes.
//!
//! A box with a long list comes out in pieces, each with a stretch of the list. An edit to the list
//! then changes one small piece, and the index and the next summary need not read the rest again.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tamis_wire::filter::boxes::{BoxError, Condition, Values};
use tamis_wire::filter::derived::{Reading, kind_of};
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::summary::{BoxId, Change, Edit, Form, Item, MAX_KEYS, Step};
use tamis_wire::{FieldId, FieldType, Schema};

use crate::outline::{self, key, text};

/// A piece that grows past this is cut into pieces of half as many.
const MAX_PIECE_ITEMS: usize = 64;
const MAX_REPEATED_ITEMS: usize = 128;

/// A piece's name within one mirror. Names count up from 1, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PieceId(pub u64);

/// A piece as it now is: new or changed, or else gone.
pub type Piece = (PieceId, Option<Arc<FilterBox>>);

/// Why a change does not apply. The mirror is then out of step, and must be started afresh.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum MirrorError {
    #[error("the summary adds box {}, which it already has", .0.0)]
    Duplicate(BoxId),
    #[error("the summary changes box {}, which it does not have", .0.0)]
    Unknown(BoxId),
    #[error("the summary's edit to field {} {cause}", field.0)]
    Edit { field: FieldId, cause: &'static str },
    #[error("the summary's derived key {} {cause}", field.0)]
    Key { field: FieldId, cause: &'static str },
    #[error(transparent)]
    Box(#[from] BoxError),
}

/// The boxes that one link has sent for one type. An event is wanted if any piece passes it.
#[derive(Default)]
pub struct Mirror {
    boxes: BTreeMap<BoxId, Replica>,
    pieces: BTreeMap<PieceId, Arc<FilterBox>>,
    pieces_named: u64,
    keys: Arc<[DerivedKey]>,
}

#[derive(Default)]
struct Replica {
    fields: BTreeMap<FieldId, Registers>,
    /// The field whose list is cut.
    cut: Option<FieldId>,
    /// By where their stretches start. The first starts at none, and is all there is without a cut.
    pieces: BTreeMap<Option<Item>, PieceId>,
}

#[derive(Default)]
struct Registers {
    needs_value: bool,
    form: Form,
    low: Option<Item>,
    high: Option<Item>,
    list: BTreeSet<Item>,
    exceptions: BTreeSet<Item>,
}

impl Mirror {
    /// How many boxes it holds.
    pub fn len(&self) -> usize {
        self.boxes.len()
    }

    /// Whether it holds no box.
    pub fn is_empty(&self) -> bool {
        self.boxes.is_empty()
    }

    /// Every piece of every box.
    pub fn iter(&self) -> impl Iterator<Item = (PieceId, Arc<FilterBox>)> {
        self.pieces.iter().map(|(&id, bounds)| (id, bounds.clone()))
    }

    /// The derived keys that the pieces name.
    pub fn keys(&self) -> &Arc<[DerivedKey]> {
        &self.keys
    }

    /// Checks and applies a change, and gives the pieces that it affects.
    pub fn apply(&mut self, schema: &Schema, change: Change) -> Result<Vec<Piece>, MirrorError> {
        let mut pieces = self.redraw(schema, change)?;
        pieces.retain(|(id, bounds)| match bounds {
            Some(bounds) => self.pieces.insert(*id, bounds.clone()).is_none_or(|old| old != *bounds),
            None => self.pieces.remove(id).is_some(),
        });
        Ok(pieces)
    }

    fn redraw(&mut self, schema: &Schema, change: Change) -> Result<Vec<Piece>, MirrorError> {
        let (replica, edits) = match change {
            Change::Add { id, edits } => match self.boxes.entry(id) {
                Entry::Vacant(entry) => (entry.insert(Replica::default()), edits),
                Entry::Occupied(_) => return Err(MirrorError::Duplicate(id)),
            },
            Change::Edit { id, edits } => (self.boxes.get_mut(&id).ok_or(MirrorError::Unknown(id))?, edits),
            Change::Key { field, reading, expression } => {
                return self.define(schema, field, reading, &expression).map(|()| vec![]);
            }
            Change::Remove { id } => {
                let replica = self.boxes.remove(&id).ok_or(MirrorError::Unknown(id))?;
                return Ok(replica.pieces.into_values().map(|piece| (piece, None)).collect());
            }
        };
        let mut name = || {
            self.pieces_named += 1;
            PieceId(self.pieces_named)
        };
        replica.pieces.entry(None).or_insert_with(&mut name);
        let mut touched = replica.touched_by(&edits);
        for Edit { field, step } in edits {
            let refuse = |cause| MirrorError::Edit { field, cause };
            let kind = kind_of(field, schema, &self.keys).ok_or(refuse("is beyond the type's fields"))?;
            replica.fields.entry(field).or_default().apply(kind, step).map_err(refuse)?;
        }
        let (mut pieces, cut) = (vec![], replica.field_to_cut());
        if std::mem::replace(&mut replica.cut, cut) != cut {
            pieces.extend(
                replica.pieces.extract_if(.., |start, _| start.is_some()).map(|(_, piece)| (piece, None)),
            );
            touched = [None].into();
        }
        let shared = replica.uncut_conditions()?;
        for start in touched {
            replica.rebuild(start, &shared, &mut name, &mut pieces);
        }
        pieces
            .iter()
            .flat_map(|(_, bounds)| bounds)
            .try_for_each(|bounds| bounds.validate_with(schema, &self.keys))?;
        Ok(pieces)
    }

    fn define(
        &mut self,
        schema: &Schema,
        field: FieldId,
        reading: Reading,
        text: &str,
    ) -> Result<(), MirrorError> {
        let refuse = |cause| MirrorError::Key { field, cause };
        let nth = field.as_derived().filter(|&nth| nth <= self.keys.len() && nth < MAX_KEYS);
        let nth = nth.ok_or(refuse("has a number that is out of turn"))?;
        let key =
            DerivedKey::parse(schema, reading, text).ok_or(refuse("is no expression that a key can be"))?;
        let mut keys = self.keys.to_vec();
        match keys.get_mut(nth) {
            None => keys.push(key),
            Some(old) if old.kind() == key.kind() => *old = key,
            Some(_) => return Err(refuse("changes its type")),
        }
        self.keys = keys.into();
        Ok(())
    }
}

impl Replica {
    /// The starts of the pieces that some edits change.
    fn touched_by(&self, edits: &[Edit]) -> BTreeSet<Option<Item>> {
        let mut starts = BTreeSet::from_iter(self.cut.is_none().then_some(None));
        for edit in edits {
            match &edit.step {
                Step::List(items) | Step::Unlist(items) if Some(edit.field) == self.cut => {
                    let pieces =
                        items.iter().filter_map(|item| self.pieces.range(..=Some(item.clone())).next_back());
                    starts.extend(pieces.map(|(start, _)| start.clone()));
                }
                _ => return self.pieces.keys().cloned().collect(),
            }
        }
        starts
    }

    /// Every piece repeats the other conditions, so a list is cut only if those are short.
    fn field_to_cut(&self) -> Option<FieldId> {
        let (&field, longest) = self.fields.iter().max_by_key(|(_, registers)| registers.item_count())?;
        let all: usize = self.fields.values().map(Registers::item_count).sum();
        let is_long = longest.form == Form::Listed && longest.item_count() > MAX_PIECE_ITEMS;
        (is_long && all - longest.item_count() <= MAX_REPEATED_ITEMS).then_some(field)
    }

    fn uncut_conditions(&self) -> Result<Vec<Condition>, MirrorError> {
        let mut conditions = Vec::with_capacity(self.fields.len());
        for (&field, registers) in self.fields.iter().filter(|&(&field, _)| Some(field) != self.cut) {
            let values =
                registers.values().ok_or(MirrorError::Edit { field, cause: "leaves no condition" })?;
            conditions.push(Condition { field, absent: !registers.needs_value, values });
        }
        conditions.retain(|condition| !condition.passes_all());
        Ok(conditions)
    }

    /// Gives the piece that begins at `start`, cut further if it has grown too long.
    fn rebuild(
        &mut self,
        start: Option<Item>,
        shared: &[Condition],
        name: &mut impl FnMut() -> PieceId,
        out: &mut Vec<Piece>,
    ) {
        let piece = |conditions: Vec<Condition>| {
            (!conditions.iter().any(Condition::passes_none)).then(|| Arc::new(FilterBox { conditions }))
        };
        let Some(field) = self.cut else { return out.push((self.pieces[&start], piece(shared.to_vec()))) };
        let registers = &self.fields[&field];
        let end = self
            .pieces
            .range((Bound::Excluded(&start), Bound::Unbounded))
            .next()
            .and_then(|(end, _)| end.as_ref());
        let stretch = (
            start.as_ref().map_or(Bound::Unbounded, Bound::Included),
            end.map_or(Bound::Unbounded, Bound::Excluded),
        );
        let items: Vec<_> = registers.list.range(stretch).collect();
        let with_items = |items: &[&Item], is_first: bool| {
            let condition = Condition {
                field,
                absent: is_first && !registers.needs_value,
                values: listed(items.iter().copied()),
            };
            let (before, after) = shared.split_at(shared.partition_point(|other| other.field < field));
            piece([before, &[condition], after].concat())
        };
        let mut parts =
            items.chunks(if items.len() > MAX_PIECE_ITEMS { MAX_PIECE_ITEMS / 2 } else { MAX_PIECE_ITEMS });
        out.push((self.pieces[&start], with_items(parts.next().unwrap_or_default(), start.is_none())));
        for part in parts {
            let id = name();
            self.pieces.insert(Some(part[0].clone()), id);
            out.push((id, with_items(part, false)));
        }
        if items.is_empty() && start.is_some() {
            self.pieces.remove(&start);
        }
    }
}

impl Registers {
    fn apply(&mut self, kind: FieldType, step: Step) -> Result<(), &'static str> {
        let checked = |item: Item| match (&item, kind) {
            (Item::Text(_), FieldType::String) => Ok(item),
            (Item::Key(_), _) if !kind.is_variable() => Ok(item),
            _ => Err("does not suit the field's type"),
        };
        let add = |set: &mut BTreeSet<Item>, items: Vec<Item>| {
            items
                .into_iter()
                .try_for_each(|item| set.insert(checked(item)?).then_some(()).ok_or("adds an item twice"))
        };
        let take = |set: &mut BTreeSet<Item>, items: Vec<Item>| {
            items.iter().all(|item| set.remove(item)).then_some(()).ok_or("takes an item that is not there")
        };
        match step {
            Step::Absent(passes) => self.needs_value = !passes,
            Step::Form(form) => self.form = form,
            Step::Low(bound) => self.low = bound.map(checked).transpose()?,
            Step::High(bound) => self.high = bound.map(checked).transpose()?,
            Step::List(items) => add(&mut self.list, items)?,
            Step::Unlist(items) => take(&mut self.list, items)?,
            Step::Except(items) => add(&mut self.exceptions, items)?,
            Step::Unexcept(items) => take(&mut self.exceptions, items)?,
        }
        Ok(())
    }

    fn item_count(&self) -> usize {
        if self.form == Form::Listed { self.list.len() } else { self.exceptions.len() }
    }

    /// None if the registers contradict each other.
    fn values(&self) -> Option<Values> {
        let range = || outline::range(self.low.as_ref(), self.high.as_ref());
        match (self.form, self.exceptions.first()) {
            (Form::Listed, None) => Some(listed(self.list.iter())),
            (Form::Suffix, None) => self.low.as_ref().and_then(text).map(Values::Suffix),
            (Form::Substring, None) => self.low.as_ref().and_then(text).map(Values::Substring),
            (Form::Range, None) => match range() {
                Values::TextRange { low, high } => Some(Values::text_range(low, high)),
                keys => Some(keys),
            },
            (Form::Range, Some(Item::Text(_))) if range() == Values::Any => {
                Some(Values::texts_except(self.exceptions.iter().filter_map(text).collect()))
            }
            (Form::Range, Some(Item::Key(_))) => {
                let [low, high] = [&self.low, &self.high].map(|bound| bound.as_ref().and_then(key));
                let except = self.exceptions.iter().filter_map(key).collect();
                Some(Values::range_except(low.unwrap_or(0), high.unwrap_or(u64::MAX), except))
            }
            _ => None,
        }
    }
}

/// One field's items are all keys or all strings.
fn listed<'a>(items: impl Iterator<Item = &'a Item> + Clone) -> Values {
    match items.clone().next() {
        Some(Item::Text(_)) => Values::texts(items.filter_map(text).collect()),
        _ => Values::keys(items.filter_map(key).collect()),
    }
}
