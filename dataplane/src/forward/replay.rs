//! The past on its way to one subscriber: tested against its filters in the index, and queued at its pace.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tamis_index::{BURST, Matcher, Table};
use tamis_store::{Pause, Sink, Taken};
use tamis_wire::frame::{Frame, TypeId};
use tamis_wire::message::history::{Mark, Progress, Stamp};
use tamis_wire::message::{GapReason, Loss};

use super::burst::Burst;
use super::egress::Shared;
use super::recipient::Recipient;
use super::round::{EVENT_WORK, copy_work};
use super::runs::Run;
use super::tester::Tester;
use crate::Routes;

/// After a burst that was too costly to test in one go, so many events are tested one at a time.
const SINGLY_TESTED: u32 = 256;

/// How a reader's events are being tested. It lasts from one slice to the next.
#[derive(Default)]
pub struct Testing {
    tester: Tester,
    /// The event that the tester was last given, by its core and its arrival.
    subject: (u8, u64),
    singly_left: u32,
}

/// One slice of a reader's work.
pub struct Replay<'a> {
    pub routes: &'a Routes,
    pub matcher: &'a mut Matcher,
    pub testing: &'a mut Testing,
    pub recipient: &'a mut Recipient,
    pub shared: &'a mut Shared,
    /// It ends when the round's work has come to this.
    pub until: usize,
}

impl Replay<'_> {
    /// Takes a burst off `frames`, and says which of its events are wanted. None if that takes another turn.
    fn test<'e>(
        &mut self,
        (type_id, table): (TypeId, &'e Table),
        stamp: Stamp,
        frames: &'e [u8],
    ) -> Option<(Burst<'e>, u32)> {
        let (budget, mut events) = (self.until.saturating_sub(self.shared.round.work()), ArrayVec::new());
        if self.testing.singly_left == 0 {
            let burst = Burst::trusted(table.schema(), frames, BURST, &mut events);
            let wanted =
                self.matcher.route_for(table, &events, self.recipient.output().sender().id(), budget);
            self.shared.round.add(events.len() * EVENT_WORK + self.matcher.work());
            self.testing.singly_left = if wanted.is_some() { 0 } else { SINGLY_TESTED };
            return Some((burst, wanted?));
        }
        if std::mem::replace(&mut self.testing.subject, (stamp.core, stamp.arrival)) != self.testing.subject {
            self.testing.tester = Tester::default();
        }
        let burst = Burst::trusted(table.schema(), frames, 1, &mut events);
        let (parts, subject) = ((self.routes, &mut *self.matcher), (type_id, table, *events.first()?));
        let is_wanted =
            self.testing.tester.test(parts, subject, budget, self.recipient.output(), self.shared)?;
        self.testing.singly_left -= 1;
        Some((burst, is_wanted.into()))
    }

    /// Sends what lies between two places in the `frames` whose first has this stamp.
    fn send(&mut self, (stamp, source, frames): (Stamp, Option<&Arc<str>>, &[u8]), from: Taken, to: Taken) {
        let (stamp, frames, count) =
            (stamp.after(from.count.into()), &frames[from.bytes..to.bytes], to.count - from.count);
        if count > 0 {
            self.shared.round.add(copy_work(frames.len()));
            self.recipient.output().sender().count(|flow| &flow.events_replayed, count.into(), self.shared);
            self.recipient.push_past(
                Run { frames, count, is_tested: true, stamp: Some(stamp) },
                source,
                self.shared,
            );
        }
    }
}

impl Sink for Replay<'_> {
    fn spend(&mut self, work: usize) -> bool {
        self.shared.round.add(work);
        self.shared.round.work() < self.until
    }

    /// Bursts that are wanted whole are sent together, which may spare them a copy.
    fn events(
        &mut self,
        type_id: TypeId,
        stamp: Stamp,
        source: Option<&Arc<str>>,
        frames: &[u8],
    ) -> (Taken, Option<Pause>) {
        let (mut taken, mut sent, all) = (Taken::default(), Taken::default(), (stamp, source, frames));
        let Some(table) = self.routes.filters.table(type_id) else { return (taken, None) };
        let pause = loop {
            let rest = &frames[taken.bytes..];
            if Frame::split_off(&mut { rest }).is_none() {
                break None;
            } else if !self.recipient.output().has_room_for_past(taken.bytes - sent.bytes, self.shared) {
                break Some(Pause::Queue);
            } else if !self.spend(0) || self.recipient.is_waiting_in(stamp.epoch) {
                break Some(Pause::Work);
            }
            if self.testing.singly_left > 0 {
                self.send(all, std::mem::replace(&mut sent, taken), taken);
            }
            let first = stamp.after(taken.count.into());
            let Some((burst, wanted)) = self.test((type_id, table), first, rest) else { continue };
            let before = taken;
            taken += Taken { count: burst.len() as u32, bytes: burst.frames().len() };
            if wanted != burst.all() {
                self.send(all, std::mem::replace(&mut sent, taken), before);
                for (nth, frames, count) in burst.placed_runs(wanted) {
                    let whole = Taken { count, bytes: frames.len() };
                    self.send((first.after(nth.into()), source, frames), Taken::default(), whole);
                }
            }
        };
        self.send(all, sent, taken);
        (taken, pause)
    }

    fn gap_frame(&mut self, stamp: Stamp, frame: &[u8]) {
        self.recipient.push_past(Run::notice(frame, Some(stamp)), None, self.shared);
    }

    fn gap(&mut self, type_id: TypeId, reason: GapReason) {
        self.recipient.output().push_gap(type_id, Loss { reason, count: None }, self.shared);
    }

    fn epoch(&mut self, last: u64, progress: Progress) {
        let covered = Mark::Covered { origins: vec![progress], sources: vec![], forgotten: vec![last] };
        self.recipient.send_mark(&covered, self.shared);
    }
}
