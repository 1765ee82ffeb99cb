//! The index over a table's values: a grid file on up to three fields.
//!
//! A value that changes moves between two cells in constant time, which no tree could do at a publisher's rate. Grids
//! are made for the fields that scans ask about, so a type that nobody views pays for none.

use tamis_index::{BURST, prefetch};
use tamis_wire::{Event, FieldId, Schema};

use super::Slot;
use super::axis::Axis;
use super::table::Slots;

pub const MAX_AXES: usize = 3;
const MAX_GRIDS: usize = 8;
const VALUES_PER_CELL: usize = 16;
const MAX_CELLS: usize = 1 << 17;
const SAMPLE: usize = 8_192;
/// A value's place and its entry in a cell, with the room that both keep to grow.
const VALUE_BYTES: usize = 20;

#[derive(Clone, Copy)]
struct Place {
    cell: u32,
    position: u32,
}

pub struct Grid {
    id: u64,
    axes: Vec<Axis>,
    cells: Vec<Vec<Slot>>,
    /// By slot.
    places: Vec<Place>,
    /// The slots below this have been entered. It is past them all once the grid is complete.
    entered: u32,
    /// The number of values, and of those in the fullest cell: when it became complete, and the most since.
    fresh: (usize, usize),
    fullest: usize,
    moves: usize,
    is_used: bool,
}

impl Grid {
    const NOWHERE: Place = Place { cell: u32::MAX, position: 0 };

    fn new(id: u64, fields: &[FieldId], schema: &Schema, slots: &Slots) -> Self {
        let sampled = Vec::from_iter((0..slots.end()).step_by(1 + slots.end() as usize / SAMPLE).map(Slot));
        let sample = Vec::from_iter(sampled.iter().filter_map(|&slot| slots.event(schema, slot)));
        let (wanted, mut axes, mut cells) = ((slots.len() / VALUES_PER_CELL).min(MAX_CELLS), vec![], 1);
        for (nth, &field) in fields.iter().enumerate() {
            let stripes = (wanted as f64 / cells as f64).powf(1.0 / (fields.len() - nth) as f64);
            axes.push(Axis::new(field, &sample, (stripes as usize).min(SAMPLE)));
            cells *= axes[nth].stripes();
        }
        let (cells, places) = (vec![vec![]; cells], Vec::with_capacity(slots.end() as usize));
        Self { id, axes, cells, places, entered: 0, fresh: (0, 0), fullest: 0, moves: 0, is_used: true }
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// A value that leaves a cell is replaced by the cell's last. So a walk from the end misses none that stays.
    pub fn cell(&self, number: usize) -> &[Slot] {
        &self.cells[number]
    }

    /// Enters up to so many more values. Returns whether it was complete before.
    pub fn complete(&mut self, schema: &Schema, slots: &Slots, most: u32) -> bool {
        self.is_used = true;
        if self.entered == u32::MAX {
            return true;
        }
        let end = slots.end().min(self.entered + most);
        (self.entered..end).map(Slot).for_each(|slot| self.place(slot, slots.event(schema, slot)));
        self.entered = if end == slots.end() { u32::MAX } else { end };
        (self.fresh, self.moves) = ((slots.len(), self.fullest), 0);
        false
    }

    /// Whether its stripes no longer suit the values. It has then had enough changes to pay for a new one.
    fn is_stale(&self, values: usize) -> bool {
        let (fresh_values, fresh_fullest) = self.fresh;
        let is_uneven = self.fullest > 4 * (fresh_fullest + VALUES_PER_CELL);
        let is_resized = values > 2 * fresh_values || values < fresh_values / 4;
        self.entered == u32::MAX && self.moves >= fresh_values / 4 && (is_uneven || is_resized)
    }

    fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.axes.iter().map(Axis::field)
    }

    #[inline]
    fn cell_of(&self, event: &Event<'_>) -> u32 {
        self.axes.iter().fold(0, |cell, axis| cell * axis.stripes() + axis.stripe(event)) as u32
    }

    /// Has the processor fetch what it takes to move a burst of slots to where these events lie, a step at a time.
    fn prefetch(&self, slots: &[Slot], events: &[Event<'_>]) {
        let place_of = |slot: &Slot| self.places.as_ptr().wrapping_add(slot.0 as usize);
        slots.iter().for_each(|slot| prefetch(place_of(slot)));
        let mut moves = [None; BURST];
        for ((slot, event), cells) in slots.iter().zip(events).zip(&mut moves) {
            let (new, old) = (self.cell_of(event), self.places.get(slot.0 as usize));
            let Some(old) = old.filter(|old| old.cell != new) else { continue };
            let Some((from, to)) = self.cells.get(old.cell as usize).zip(self.cells.get(new as usize)) else {
                continue;
            };
            prefetch(from);
            prefetch(to);
            *cells = Some((from, old.position, to));
        }
        for (from, position, to) in moves.iter().flatten() {
            prefetch(from.as_ptr().wrapping_add(*position as usize));
            prefetch(from.as_ptr_range().end.wrapping_sub(1));
            prefetch(to.as_ptr_range().end);
        }
        moves.iter().flatten().filter_map(|(from, ..)| from.last()).for_each(|last| prefetch(place_of(last)));
    }

    #[inline]
    fn place(&mut self, slot: Slot, event: Option<Event<'_>>) {
        let cell = event.map_or(Self::NOWHERE.cell, |event| self.cell_of(&event));
        if self.places.len() <= slot.0 as usize {
            self.places.resize(slot.0 as usize + 1, Self::NOWHERE);
        }
        let old = self.places[slot.0 as usize];
        if old.cell == cell {
            return;
        }
        self.moves += 1;
        if let Some(members) = self.cells.get_mut(old.cell as usize) {
            members.swap_remove(old.position as usize);
            if let Some(moved) = members.get(old.position as usize) {
                self.places[moved.0 as usize].position = old.position;
            }
            if members.capacity() > 4 * (members.len() + VALUES_PER_CELL) {
                members.shrink_to_fit();
            }
        }
        self.places[slot.0 as usize] = self.cells.get_mut(cell as usize).map_or(Self::NOWHERE, |members| {
            members.push(slot);
            self.fullest = self.fullest.max(members.len());
            Place { cell, position: members.len() as u32 - 1 }
        });
    }
}

/// One table's grids.
#[derive(Default)]
pub struct Grids {
    grids: Vec<Grid>,
    last_id: u64,
}

impl Grids {
    /// A burst of slots is about to have these events.
    #[inline]
    pub fn prefetch(&self, slots: &[Slot], events: &[Event<'_>]) {
        self.grids.iter().for_each(|grid| grid.prefetch(slots, events));
    }

    /// A slot has this event now, or none.
    #[inline]
    pub fn handle_change(&mut self, slot: Slot, event: Option<Event<'_>>) {
        for grid in self.grids.iter_mut().filter(|grid| slot.0 < grid.entered) {
            grid.place(slot, event);
        }
    }

    /// The id of a grid for these fields, ascending. It is a new one if there is room for that, or else the one that
    /// has most of them.
    pub fn choose(
        &mut self,
        fields: &[FieldId],
        schema: &Schema,
        slots: &Slots,
        room_bytes: usize,
    ) -> Option<u64> {
        self.grids.retain(|grid| !grid.is_stale(slots.len()));
        let is_known = self.grids.iter().any(|grid| grid.fields().eq(fields.iter().copied()));
        if !is_known && self.grids.len() < MAX_GRIDS && slots.end() as usize * VALUE_BYTES <= room_bytes {
            self.last_id += 1;
            self.grids.push(Grid::new(self.last_id, fields, schema, slots));
        }
        let shared = |grid: &Grid| grid.fields().filter(|field| fields.contains(field)).count();
        let useful = self.grids.iter().filter(|grid| shared(grid) > 0);
        useful.max_by_key(|grid| (shared(grid), MAX_AXES - grid.axes.len())).map(|grid| grid.id)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Grid> {
        self.grids.iter_mut().find(|grid| grid.id == id)
    }

    pub fn memory_bytes(&self) -> usize {
        self.grids.iter().map(|grid| grid.places.len() * VALUE_BYTES).sum()
    }

    pub fn drop_idle(&mut self) {
        self.grids.retain_mut(|grid| std::mem::take(&mut grid.is_used));
    }

    pub fn clear(&mut self) {
        self.grids.clear();
    }
}
