//! What the other router holds of one box, and the edits that bring it up to date.
//!
//! Its lists are not copied. They are the tally's, but for the differences noted here as they arise.

use std::collections::BTreeSet;
use std::ops::Range;

use tamis_wire::FieldId;
use tamis_wire::summary::{Edit, Item, Step};

use crate::outline::Outline;
use crate::tally::Tally;

/// No edit takes more, apart from the items in it; nor does a change, apart from its edits.
pub const HEADER_BYTES: usize = 9;

type Items = BTreeSet<(FieldId, Item)>;

/// How a box as it was sent stands to the box as it is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lag {
    #[default]
    None,
    /// It passes more.
    Narrowed,
    /// It lacks something.
    Widened,
}

/// How far an update may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It takes nothing away.
    Widen,
    /// It ends with what is wanted, if room allows.
    Narrow,
    /// The same, and it widens in full whatever the room.
    Both,
}

pub struct Sent {
    /// By ascending field.
    outlines: Vec<Outline>,
    /// Listed here, and not there.
    missing: Items,
    /// Listed there, and no longer here.
    stale: Items,
}

impl Sent {
    /// The first edits of a box. Its lists may be incomplete, if room is short.
    pub fn first(wanted: &[Outline], tally: &Tally, reach: Reach, room: &mut usize) -> (Self, Vec<Edit>) {
        let missing = tally.all_listed().map(|(field, item)| (field, item.clone())).collect();
        let mut sent = Self { outlines: wanted.to_vec(), missing, stale: Items::new() };
        let mut edits = vec![];
        for outline in wanted {
            emit(outline.field, Outline::open(outline.field).steps_to(outline), &mut edits, room);
            sent.complete_list(outline, reach, &mut edits, room);
        }
        (sent, edits)
    }

    /// Notes that an item entered or left the tally's list.
    pub fn note(&mut self, field: FieldId, item: &Item, entered: bool) {
        let (undone, done) =
            if entered { (&mut self.stale, &mut self.missing) } else { (&mut self.missing, &mut self.stale) };
        let entry = (field, item.clone());
        if !undone.remove(&entry) {
            let is_new = done.insert(entry);
            debug_assert!(is_new, "an item enters and leaves a list by turns");
        }
    }

    pub fn lag(&self, wanted: &[Outline]) -> Lag {
        let mut is_same = self.outlines.len() == wanted.len();
        for sent in &self.outlines {
            let has_any = |items: &Items| sent.listed && items.range(on(sent.field)).next().is_some();
            match find(wanted, sent.field) {
                Some(wanted) if sent.covers(wanted) && !has_any(&self.missing) => {
                    is_same &= sent.is_like(wanted) && !has_any(&self.stale);
                }
                _ => return Lag::Widened,
            }
        }
        if is_same { Lag::None } else { Lag::Narrowed }
    }

    /// Takes from `room` the most that [`Reach::Both`] must send; false if it runs out.
    pub fn reserve(sent: Option<&Self>, wanted: &[Outline], tally: &Tally, room: &mut usize) -> bool {
        let mut take = |bytes: usize| room.checked_sub(bytes).map(|left| *room = left).is_some();
        take(HEADER_BYTES)
            && pairs(sent.map_or(&[], |sent| &sent.outlines), wanted).all(|(old, new)| {
                take(HEADER_BYTES + old.steps_to(&new).map(|step| step_bytes(&step)).sum::<usize>())
                    && match sent {
                        _ if !new.listed => true,
                        Some(sent) => {
                            sent.missing.range(on(new.field)).all(|(_, item)| take(item.encoded_bytes()))
                        }
                        None => tally.listed(new.field).all(|item| take(item.encoded_bytes())),
                    }
            })
    }

    /// The next edits toward `wanted`.
    pub fn update(&mut self, wanted: &[Outline], reach: Reach, room: &mut usize) -> Vec<Edit> {
        let (mut edits, before) = (vec![], std::mem::take(&mut self.outlines));
        for (old, new) in pairs(&before, wanted) {
            let mut new = if reach == Reach::Widen { old.lub(&new) } else { new };
            // A list that is to replace a range is filled first, while it is not yet in force.
            if !self.complete_list(&new, reach, &mut edits, room) && !old.listed {
                new = old.clone();
            }
            emit(new.field, old.steps_to(&new), &mut edits, room);
            if reach != Reach::Widen {
                let may_exceed = reach == Reach::Narrow && edits.is_empty();
                let items = take_items(&mut self.stale, new.field, *room, may_exceed);
                emit(new.field, (!items.is_empty()).then_some(Step::Unlist(items)), &mut edits, room);
            }
            if new.listed && reach != Reach::Widen && self.stale.range(on(new.field)).next().is_some() {
                new = new.without_span();
            }
            self.outlines.extend((!new.is_open()).then_some(new));
        }
        edits
    }

    /// Sends what `outline`'s list lacks, and says whether that was all.
    fn complete_list(
        &mut self,
        outline: &Outline,
        reach: Reach,
        edits: &mut Vec<Edit>,
        room: &mut usize,
    ) -> bool {
        if !outline.listed {
            return true;
        }
        let limit = if reach == Reach::Both { usize::MAX } else { *room };
        let items = take_items(&mut self.missing, outline.field, limit, true);
        emit(outline.field, (!items.is_empty()).then_some(Step::List(items)), edits, room);
        self.missing.range(on(outline.field)).next().is_none()
    }
}

pub fn find(outlines: &[Outline], field: FieldId) -> Option<&Outline> {
    outlines.binary_search_by_key(&field, |outline| outline.field).ok().map(|at| &outlines[at])
}

/// Each field that either box has a condition on, ascending.
fn pairs<'a>(old: &'a [Outline], new: &'a [Outline]) -> impl Iterator<Item = (Outline, Outline)> {
    let mut sides = [old.iter().peekable(), new.iter().peekable()];
    std::iter::from_fn(move || {
        let field = sides.iter_mut().filter_map(|side| Some(side.peek()?.field)).min()?;
        let next = sides.each_mut().map(|side| side.next_if(|next| next.field == field).cloned());
        Some(next.map(|outline| outline.unwrap_or(Outline::open(field))).into())
    })
}

fn on(field: FieldId) -> Range<(FieldId, Item)> {
    (field, Item::Key(0))..(FieldId(field.0 + 1), Item::Key(0))
}

/// As many of a field's items as fit. With `at_least_one`, every call makes progress.
fn take_items(items: &mut Items, field: FieldId, mut room: usize, at_least_one: bool) -> Vec<Item> {
    let mut taken = vec![];
    for (_, item) in items.range(on(field)) {
        if item.encoded_bytes() > room && !(at_least_one && taken.is_empty()) {
            break;
        }
        room = room.saturating_sub(item.encoded_bytes());
        taken.push(item.clone());
    }
    items.extract_if(on(field), |_| true).take(taken.len()).for_each(drop);
    taken
}

fn emit(field: FieldId, steps: impl IntoIterator<Item = Step>, edits: &mut Vec<Edit>, room: &mut usize) {
    for step in steps {
        *room = room.saturating_sub(step_bytes(&step));
        edits.push(Edit { field, step });
    }
}

fn step_bytes(step: &Step) -> usize {
    let items = match step {
        Step::Absent(_) | Step::Form(_) => &[],
        Step::Low(bound) | Step::High(bound) => bound.as_slice(),
        Step::List(items) | Step::Unlist(items) | Step::Except(items) | Step::Unexcept(items) => items,
    };
    HEADER_BYTES + items.iter().map(Item::encoded_bytes).sum::<usize>()
}
