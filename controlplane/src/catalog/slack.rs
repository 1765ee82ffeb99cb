//! Boxes that keep moving get an envelope: one more member of the summary, which hides most of their moves.
//!
//! Slack must pay for itself. Each move earns what it would cost to send, and each unwanted event that the link brings
//! meanwhile spends its size. A client's move costs little, since the next router gives slack too. A move that has come
//! over a link may go on to every router. So next to a subscriber, where the events are, a summary stays tight, and
//! further off it does not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_summary::{Member, Summary};
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};

/// What a move costs on one link: a change, a probe and an echo, with their packets' headers.
const HOP_BYTES: i64 = 256;
/// What may be saved up, for each link that a move may cross.
const SAVINGS_BYTES: i64 = 256 << 10;
/// An envelope goes when nothing in it has moved for so long.
const STILLNESS: Duration = Duration::from_secs(5);
/// For so long after the last has gone, unwanted events may still be of its making.
const AFTERMATH: Duration = Duration::from_millis(250);
/// A subscription's box keeps moving once it has taken so many small steps in a row.
const STEPS: u8 = 3;
/// There are no larger envelopes, and no more than so many.
const MAX_WEIGHT: usize = 32;
const MAX_MOVERS: usize = 8_192;
/// How many movers one tick looks at, and how many envelopes it takes away for lack of credit.
const REVIEWS_PER_TICK: usize = 64;
const REPAYMENTS_PER_TICK: usize = 4;

/// What one envelope is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mover {
    /// By its slot.
    Subscription(u32),
    /// All of its boxes. They hide and show one another as they move, so none has a course of its own.
    Link(InterfaceId),
}

#[derive(Default)]
pub(super) struct Slack {
    movers: BTreeMap<Mover, Movement>,
    envelopes: usize,
    credit_bytes: i64,
    /// As of the last tick: how many routers there are, and until when unwanted events are charged.
    routers: usize,
    charged_until: Option<Instant>,
    /// Where the next review begins.
    cursor: Option<Mover>,
}

struct Movement {
    envelope: Option<Member>,
    steps: u8,
    /// None if it has moved since its last review.
    still_since: Option<Instant>,
}

impl Slack {
    pub fn is_idle(&self) -> bool {
        self.movers.is_empty()
    }

    /// One of a mover's boxes is about to be `new`. It has a member for its `old` one, unless it has just appeared.
    pub fn handle_box(&mut self, mover: Mover, old: Option<Member>, new: &FilterBox, summary: &mut Summary) {
        let has_moved = old.is_some_and(|old| !summary.bounds(old).covers(new));
        let is_link = matches!(mover, Mover::Link(_));
        if !is_link && old.is_none_or(|old| !is_step(summary.bounds(old), new)) {
            return self.forget(mover, summary);
        }
        let Some(movement) = self.movers.get_mut(&mover) else {
            if has_moved && self.movers.len() < MAX_MOVERS {
                self.movers.insert(mover, Movement { envelope: None, steps: 1, still_since: None });
            }
            return;
        };
        movement.still_since.take_if(|_| has_moved);
        let hops = if is_link { self.routers.max(2) as i64 } else { 2 };
        if self.credit_bytes < hops * SAVINGS_BYTES {
            self.credit_bytes += hops * HOP_BYTES;
        }
        movement.steps = movement.steps.saturating_add(1);
        if !is_link && movement.steps < STEPS {
            return;
        }
        let held = movement.envelope.map_or(new, |envelope| summary.bounds(envelope));
        let is_covered = movement.envelope.is_some() && held.covers(new);
        if is_covered
            || self.credit_bytes <= 0
            || new.has_derived()
            || held.weight() + new.weight() > MAX_WEIGHT
        {
            return;
        }
        let course = old.filter(|_| !is_link).map(|old| summary.bounds(old));
        let wider = Arc::new(widen(held, new, course, summary));
        self.envelopes += usize::from(movement.envelope.is_none());
        movement.envelope = Some(match movement.envelope {
            Some(envelope) => summary.replace(envelope, wider),
            None => summary.insert(wider),
        });
    }

    /// Its boxes are sent as they are from now on.
    pub fn forget(&mut self, mover: Mover, summary: &mut Summary) {
        if let Some(envelope) = self.movers.remove(&mover).and_then(|movement| movement.envelope) {
            self.envelopes -= 1;
            summary.remove(envelope);
        }
    }

    /// The link has brought so many bytes of unwanted events since the last tick. Takes slack away where it is no
    /// longer needed, or does not pay.
    pub fn handle_tick(&mut self, now: Instant, unwanted_bytes: u64, routers: usize, summary: &mut Summary) {
        self.routers = routers;
        if self.envelopes > 0 {
            self.charged_until = Some(now + AFTERMATH);
        }
        if self.charged_until.is_some_and(|until| now <= until) {
            self.credit_bytes = self.credit_bytes.saturating_sub_unsigned(unwanted_bytes);
        }
        let (mut still, mut repayments) =
            (vec![], if self.credit_bytes < 0 { REPAYMENTS_PER_TICK } else { 0 });
        let mut movers = self.movers.range_mut(self.cursor.unwrap_or(Mover::Subscription(0))..);
        for (&mover, movement) in movers.by_ref().take(REVIEWS_PER_TICK) {
            if now - *movement.still_since.get_or_insert(now) >= STILLNESS {
                still.push(mover);
            } else if let Some(envelope) = movement.envelope.take_if(|_| repayments > 0) {
                (self.envelopes, repayments) = (self.envelopes - 1, repayments - 1);
                summary.remove(envelope);
            }
        }
        self.cursor = movers.next().map(|(&mover, _)| mover);
        still.into_iter().for_each(|mover| self.forget(mover, summary));
    }
}

/// Whether nothing has changed but bounds, each by no more than half the width of its range.
fn is_step(old: &FilterBox, new: &FilterBox) -> bool {
    let is_near = |(old, new): (&Condition, &Condition)| match (&old.values, &new.values) {
        (&Values::Range { low, high }, &Values::Range { low: new_low, high: new_high }) => {
            old.field == new.field && low.abs_diff(new_low).max(high.abs_diff(new_high)) <= (high - low) / 2
        }
        _ => old == new,
    };
    old.conditions.len() == new.conditions.len()
        && old.conditions.iter().zip(&new.conditions[..]).all(is_near)
}

/// A box that covers both. Where `new` has left what is `held`, it is rounded outward; and where the box has shifted
/// from its `last` place, it reaches two such steps further. Rounding, unlike a margin, does not add up from hop to hop.
fn widen(held: &FilterBox, new: &FilterBox, last: Option<&FilterBox>, summary: &Summary) -> FilterBox {
    let reach = |condition: &Condition| {
        let range = |of: &FilterBox| match of.condition(condition.field)?.values {
            Values::Range { low, high } => Some((low, high)),
            _ => None,
        };
        let ((held_low, held_high), (low, high)) = range(held).zip(range(new))?;
        let (last_low, last_high) = last.and_then(range).unwrap_or((low, high));
        let growth = (high - low).abs_diff(last_high - last_low);
        let ahead = |from: u64, to: u64| {
            to.saturating_sub(from).saturating_sub(growth.saturating_mul(2)).saturating_mul(2)
        };
        let (low, high) = (low.checked_sub(ahead(low, last_low))?, high.checked_add(ahead(last_high, high))?);
        let grain = |excess: u64| {
            let keys = excess.saturating_mul(8).min((held_high - held_low) / 16);
            keys.checked_ilog2().map_or(0, |bits| (1 << bits) - 1)
        };
        let low = held_low.min(low & !grain(held_low.saturating_sub(low)));
        let high = held_high.max(high | grain(high.saturating_sub(held_high)));
        let wider = Condition { values: Values::Range { low, high }, ..condition.clone() };
        summary.is_valid(&FilterBox { conditions: [wider.clone()].into_iter().collect() }).then_some(wider)
    };
    let both = held.lub(new);
    FilterBox {
        conditions: both.conditions.iter().map(|it| reach(it).unwrap_or_else(|| it.clone())).collect(),
    }
}
