//! Stamps on a link. Both ends keep the last stamp of recent streams in the same slots, so most marks are short.

use tamis_store::History;
use tamis_wire::message::history::{MAX_SKIP, Mark, Stamp};
use tamis_wire::message::repair::LinkMark;

const SLOT_BITS: u32 = 10;

/// What a run is known by: the fetch whose page it is of, unless it is live, and its stamp.
pub type Label = (Option<u64>, Stamp);

/// One end's slots, and what the next frame is taken to be.
#[derive(Default)]
pub struct Marks {
    /// Empty until the first stamp, as most links that stand by never have one.
    slots: Vec<Option<Label>>,
    next: Option<Label>,
    /// Whether nothing has passed since the mark that set it.
    is_fresh: bool,
}

impl Marks {
    #[inline]
    pub fn next(&self) -> Option<&Label> {
        self.next.as_ref()
    }

    pub fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    /// So many events have passed.
    #[inline]
    pub fn advance(&mut self, events: u64) {
        self.is_fresh = false;
        if let Some((_, stamp)) = &mut self.next {
            *stamp = stamp.after(events);
        }
    }

    /// The next frame has a mark of its own, or no stamp.
    pub fn reset(&mut self) {
        (self.next, self.is_fresh) = (None, false);
    }

    /// Appends the mark, if any is needed, that must precede a frame with this label.
    #[inline]
    pub fn put(&mut self, label: Label, history: &History, out: &mut Vec<u8>) {
        let (fetch, stamp) = label;
        if let Some((next_fetch, next)) = self.next.replace(label)
            && let skipped @ ..=MAX_SKIP = stamp.number.wrapping_sub(next.number)
            && (next_fetch, next.after(skipped)) == label
        {
            if skipped > 0 {
                Mark::put_skip(skipped, out);
            }
            return;
        }
        let key = stamp.epoch ^ fetch.map_or(0, |id| id << 32) ^ u64::from(stamp.stream);
        let slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as u16;
        let onward = self.slot(slot).and_then(|held| {
            let (held_fetch, held) = held.replace(label)?;
            let [number, arrival, time_ns] =
                [(stamp.number, held.number), (stamp.arrival, held.arrival), (stamp.time_ns, held.time_ns)]
                    .map(|(new, old)| u32::try_from(new.checked_sub(old)?).ok());
            let (number, arrival, time_ns) = (number?, arrival?, time_ns?);
            ((held_fetch, onward(held, number, arrival, time_ns)) == label).then_some(LinkMark::Onward {
                slot,
                number,
                arrival,
                time_ns,
            })
        });
        let source = || history.source_name(stamp.source).map(|name| name.to_string()).unwrap_or_default();
        onward.unwrap_or_else(|| LinkMark::At { slot, fetch, stamp, source: source() }).put_frame(out);
    }

    /// Takes an [`At`](LinkMark::At). Returns None if there is no such slot.
    pub fn handle_at(&mut self, slot: u16, label: Label) -> Option<()> {
        (self.next, self.is_fresh) = (Some(*self.slot(slot)?.insert(label)), true);
        Some(())
    }

    /// Takes an [`Onward`](LinkMark::Onward). Returns None if the slot is empty.
    pub fn handle_onward(&mut self, slot: u16, number: u32, arrival: u32, time_ns: u32) -> Option<()> {
        let (fetch, held) = (*self.slot(slot)?)?;
        self.handle_at(slot, (fetch, onward(held, number, arrival, time_ns)))
    }

    fn slot(&mut self, slot: u16) -> Option<&mut Option<Label>> {
        self.slots.resize(1 << SLOT_BITS, None);
        self.slots.get_mut(usize::from(slot))
    }
}

fn onward(stamp: Stamp, number: u32, arrival: u32, time_ns: u32) -> Stamp {
    Stamp {
        number: stamp.number.wrapping_add(number.into()),
        arrival: stamp.arrival.saturating_add(arrival.into()),
        time_ns: stamp.time_ns.saturating_add(time_ns.into()),
        ..stamp
    }
}
