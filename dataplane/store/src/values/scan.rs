//! A search of a table for the values in some boxes, a few at a time, while the table goes on changing.

use std::sync::Arc;

use tamis_wire::FieldId;
use tamis_wire::filter::FilterBox;

use super::axis::Axis;
use super::grid::{Grid, MAX_AXES};
use super::{Slot, Table};

/// A table of fewer slots is read through.
const SMALL_TABLE: u32 = 256;
/// What one step looks at: slots or cells, or else the values that it enters into a new grid.
const STEP: usize = 64;
const BUILDING_STEP: u32 = 256;

/// It finds every value that lies in one of its boxes throughout, perhaps more than once, and some others.
pub struct Scan {
    boxes: Arc<[FilterBox]>,
    /// The one that it is in.
    nth: usize,
    walk: Option<Walk>,
}

enum Walk {
    /// Through the whole table, for all boxes at once.
    Slots {
        next: u32,
    },
    Cells(Cells),
}

struct Cells {
    grid: u64,
    /// For each axis, the stripes that the box meets.
    stripes: Vec<Vec<usize>>,
    /// How many of their crossings it has been through, and how far down it has come in the next.
    crossed: usize,
    left: usize,
}

impl Scan {
    /// One that has found nothing yet.
    pub fn new(boxes: Arc<[FilterBox]>) -> Self {
        let walk = boxes.iter().any(|bounds| fields_of(bounds).is_empty()).then_some(Walk::Slots { next: 0 });
        Self { boxes, nth: 0, walk }
    }

    /// Whether it has come to its end.
    pub fn is_done(&self) -> bool {
        self.nth >= self.boxes.len()
    }

    /// Does one bounded step, and makes `found` the slots that it came upon. A new grid may take `room_bytes`.
    pub fn step(&mut self, table: &mut Table, room_bytes: usize, found: &mut Vec<Slot>) {
        found.clear();
        let ((schema, slots, grids), Some(bounds)) = (table.parts(), self.boxes.get(self.nth)) else {
            return;
        };
        let walk = self.walk.get_or_insert_with(|| {
            let is_large = slots.end() >= SMALL_TABLE;
            let id = is_large.then(|| grids.choose(&fields_of(bounds), schema, slots, room_bytes)).flatten();
            let Some((id, grid)) = id.and_then(|id| Some((id, grids.get_mut(id)?))) else {
                return Walk::Slots { next: 0 };
            };
            let stripes = grid.axes().iter().map(|axis| axis.stripes_of(bounds.condition(axis.field())));
            Walk::Cells(Cells { grid: id, stripes: stripes.collect(), crossed: 0, left: usize::MAX })
        });
        match walk {
            Walk::Slots { next } => {
                found.extend((*next..slots.end()).take(STEP).map(Slot));
                *next += STEP as u32;
                self.nth = if *next >= slots.end() { self.boxes.len() } else { self.nth };
            }
            Walk::Cells(cells) => match grids.get_mut(cells.grid) {
                // The box begins again, in the grid that replaces this one.
                None => self.walk = None,
                Some(grid) => {
                    if grid.complete(schema, slots, BUILDING_STEP) && !cells.step(grid, found) {
                        (self.nth, self.walk) = (self.nth + 1, None);
                    }
                }
            },
        }
        slots.prefetch(found);
    }
}

impl Cells {
    /// Returns whether there are more.
    fn step(&mut self, grid: &Grid, found: &mut Vec<Slot>) -> bool {
        let crossings: usize = self.stripes.iter().map(Vec::len).product();
        let end = crossings.min(self.crossed + STEP);
        while self.crossed < end && found.len() < STEP {
            let members = grid.cell(self.cell(grid));
            let unseen = &members[..self.left.min(members.len())];
            let (rest, taken) = unseen.split_at(unseen.len().saturating_sub(STEP - found.len()));
            found.extend_from_slice(taken);
            (self.crossed, self.left) =
                if rest.is_empty() { (self.crossed + 1, usize::MAX) } else { (self.crossed, rest.len()) };
        }
        self.crossed < crossings
    }

    fn cell(&self, grid: &Grid) -> usize {
        let (mut crossing, mut cell, mut stride) = (self.crossed, 0, 1);
        for (stripes, axis) in self.stripes.iter().zip(grid.axes()).rev() {
            cell += stripes[crossing % stripes.len()] * stride;
            (crossing, stride) = (crossing / stripes.len(), stride * axis.stripes());
        }
        cell
    }
}

/// The fields on which a grid would serve a box best, ascending.
fn fields_of(bounds: &FilterBox) -> Vec<FieldId> {
    let mut ranked =
        Vec::from_iter(bounds.conditions.iter().filter_map(|it| Some((Axis::rank(it)?, it.field))));
    ranked.sort_unstable();
    let mut fields = Vec::from_iter(ranked.into_iter().take(MAX_AXES).map(|(_, field)| field));
    fields.sort_unstable();
    fields
}
