//! The walks through the tables that no request asks for, each a few slots at a time.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::{Duration, Instant};

use tamis_store::values::Slot;
use tamis_wire::frame::TypeId;

use super::tables::Tables;

/// The slots of one step, and the work that it counts as at least.
const STEP_SLOTS: u32 = 256;
const STEP_WORK: usize = 8;
/// A journal that cannot be mended is tried again so often.
const REWRITE_PAUSE: Duration = Duration::from_secs(1);
/// A grid is kept for one to two of these after its last use.
const GRID_PATIENCE: Duration = Duration::from_secs(300);

/// How far a walk through all tables has come.
type Cursor = (Bound<TypeId>, Slot);
const START: Cursor = (Bound::Unbounded, Slot(0));

/// The copies that a feed had brought before it closed. They stay for a while, so that a view does not empty during
/// a failover. They enter no view, since they may be out of date.
struct Orphans {
    type_id: TypeId,
    holder: u32,
    closed: Instant,
    /// The origins that could be reached when the views were last asked for again.
    asked: Option<BTreeSet<u16>>,
    /// Whether their copies are going.
    has_been_thinned: bool,
}

/// A walk that drops such copies: all, or those from these origins.
struct Purge {
    type_id: TypeId,
    holder: u32,
    origins: Option<BTreeSet<u16>>,
    next: u32,
}

#[derive(Default)]
pub(super) struct Upkeep {
    expiry: Option<Cursor>,
    rewrite: Option<Cursor>,
    rewritten: Option<Instant>,
    grids_reviewed: Option<Instant>,
    /// Oldest first.
    orphans: VecDeque<Orphans>,
    purges: VecDeque<Purge>,
}

impl Upkeep {
    pub fn handle_tick(&mut self, now: Instant, hold: Duration, tables: &mut Tables) {
        self.expiry.get_or_insert(START);
        while let Some(Orphans { type_id, holder, .. }) =
            self.orphans.pop_front_if(|it| now - it.closed >= hold)
        {
            self.purges.push_back(Purge { type_id, holder, origins: None, next: 0 });
        }
        tables.holders().drop_idle_tokens();
        let value_bytes = tables.holders().token_bytes();
        if self.rewritten.is_none_or(|at| now - at >= REWRITE_PAUSE)
            && tables.saver().needs_rewrite(value_bytes)
        {
            self.begin_rewrite(now, tables);
        }
        if now - *self.grids_reviewed.get_or_insert(now) >= GRID_PATIENCE {
            self.grids_reviewed = Some(now);
            tables.drop_idle_grids();
        }
    }

    pub fn begin_rewrite(&mut self, now: Instant, tables: &mut Tables) {
        if self.rewrite.is_none() && tables.saver().is_on() {
            (self.rewrite, self.rewritten) = (Some(START), Some(now));
            tables.saver().begin_rewrite();
        }
    }

    pub fn handle_feed_closed(&mut self, type_id: TypeId, holder: u32, now: Instant) {
        self.orphans.push_back(Orphans {
            type_id,
            holder,
            closed: now,
            asked: None,
            has_been_thinned: false,
        });
    }

    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    pub fn is_purging(&self) -> bool {
        !self.purges.is_empty()
    }

    /// No view awaits an answer, and these origins can be reached. An origin's orphans go once it has answered every view.
    /// Returns the types whose views must be asked for again to learn that.
    pub fn handle_level(&mut self, origins: &BTreeSet<u16>) -> BTreeSet<TypeId> {
        let mut again = BTreeSet::new();
        for Orphans { type_id, holder, asked, has_been_thinned, .. } in &mut self.orphans {
            if asked.as_ref() != Some(origins) {
                (*asked, *has_been_thinned) = (Some(origins.clone()), false);
                again.insert(*type_id);
            } else if !std::mem::replace(has_been_thinned, true) {
                self.purges.push_back(Purge {
                    type_id: *type_id,
                    holder: *holder,
                    origins: asked.clone(),
                    next: 0,
                });
            }
        }
        again
    }

    /// Takes a step that may remove values. Returns their type and the work, unless there is nothing to do.
    pub fn poll_removals(&mut self, now_ns: u64, tables: &mut Tables) -> Option<(TypeId, usize)> {
        self.purge(tables).or_else(|| self.expire(now_ns, tables))
    }

    /// Takes a step of a rewrite, if one is under way and the disk is ready. Returns the work.
    pub fn poll_rewrite(&mut self, tables: &mut Tables) -> Option<usize> {
        let (from, Slot(next)) = self.rewrite.filter(|_| tables.saver().may_rewrite())?;
        let Some((type_id, mut editor)) = tables.next_type(from).and_then(|id| Some((id, tables.edit(id)?)))
        else {
            self.rewrite = None;
            tables.saver().end_rewrite();
            return None;
        };
        let end = editor.table().end().0.min(next + STEP_SLOTS);
        (next..end).for_each(|slot| editor.rewrite(Slot(slot)));
        self.rewrite = Some(onward(type_id, Some(Slot(end)).filter(|&end| end < editor.table().end())));
        Some(STEP_WORK + end.saturating_sub(next) as usize / 2)
    }

    fn expire(&mut self, now_ns: u64, tables: &mut Tables) -> Option<(TypeId, usize)> {
        let (from, slot) = self.expiry.take()?;
        let type_id = tables.next_type(from)?;
        let (mut editor, mut due) = (tables.edit(type_id)?, vec![]);
        let next = editor.find_due(slot, now_ns, &mut due);
        due.iter().for_each(|&slot| editor.remove(slot));
        self.expiry = Some(onward(type_id, next));
        Some((type_id, 1 + due.len() + if next.is_some() { 4 * STEP_WORK } else { 0 }))
    }

    fn purge(&mut self, tables: &mut Tables) -> Option<(TypeId, usize)> {
        let Purge { type_id, holder, origins, next } = self.purges.front_mut()?;
        let (type_id, holder, mut editor, mut work) = (*type_id, *holder, tables.edit(*type_id)?, STEP_WORK);
        for slot in (*next..*next + STEP_SLOTS).map(Slot) {
            let label =
                editor.table().get(slot).map(|value| value.label()).filter(|label| label.holder == holder);
            if label.is_some_and(|label| origins.as_ref().is_none_or(|it| it.contains(&label.version.origin)))
            {
                editor.remove(slot);
                work += 1;
            }
        }
        *next += STEP_SLOTS;
        if (*next >= editor.table().end().0 || editor.holders().bytes(holder) == 0)
            && let Some(Purge { origins: None, .. }) = self.purges.pop_front()
        {
            tables.holders().remove(holder);
        }
        Some((type_id, work))
    }
}

/// The cursor at a slot of a type, or without one at the next type.
fn onward(type_id: TypeId, slot: Option<Slot>) -> Cursor {
    slot.map_or((Bound::Excluded(type_id), Slot(0)), |slot| (Bound::Included(type_id), slot))
}
