//! One page of this router's history, read for a link: the events that its side wants, up to so many bytes.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tamis_index::{BURST, InterfaceId, Matcher};
use tamis_store::{History, Pause, Range, Reader, Sink, Start, Taken, Wants};
use tamis_wire::frame::{Frame, Header, TypeId};
use tamis_wire::message::history::{Progress, Stamp};
use tamis_wire::message::repair::{Begin, Fetch, Page};
use tamis_wire::message::{GapReason, Loss};

use crate::forward::burst::Burst;
use crate::forward::egress::Shared;
use crate::forward::readers::SLICE;
use crate::forward::round::EVENT_WORK;
use crate::forward::runs::Run;
use crate::{Routes, Ticket};

/// A link's filters are boxes, so they are tested whatever that takes.
pub const LINK_BUDGET: usize = u32::MAX as usize;

pub struct PageReader {
    ticket: Ticket,
    reader: Reader,
    wants: Arc<Wants>,
    end: Vec<u64>,
    /// Why events are missing before its start, if they are.
    gap: Option<GapReason>,
    bytes_left: usize,
}

impl PageReader {
    pub fn new(ticket: Ticket, fetch: Fetch, wants: Arc<Wants>, history: &History) -> Self {
        let Fetch { begin, mut from, stream, until_ns, end, live_since_ns, bytes, .. } = fetch;
        let (times, present) = (from.since_ns..until_ns, history.epochs().len() - 1);
        let at = |start| Reader::new(history, Range { start, times: times.clone() });
        let (mut reader, gap, bytes_left) = match begin {
            Begin::Oldest => (at(Start::Oldest), None, 0),
            Begin::Time { is_owed } => {
                let is_missing = is_owed && times.start < history.epochs()[0].started_ns;
                (at(Start::of_epoch(0)), is_missing.then_some(GapReason::History), 0)
            }
            Begin::Progress { forgiven } => {
                // What other streams have lost is of no concern to one that is read by itself.
                if let Some(own) = from.ahead.first().copied().filter(|_| stream != Stamp::ALL_STREAMS) {
                    from.arrivals = history.epoch().heads();
                    from.arrivals
                        .get_mut(usize::from(own.core))
                        .into_iter()
                        .for_each(|next| *next = own.next);
                }
                let is_unnumbered = history.pass_unnumbered(&mut from, live_since_ns);
                let (start, gap) = match history.place_of(from.epoch) {
                    Some(place) => (Start::At(place, from), is_unnumbered.then_some(GapReason::Route)),
                    None => (Start::of_epoch(present), Some(GapReason::Restart)),
                };
                (at(start).resuming(history, stream, forgiven), gap, bytes.max(1) as usize)
            }
        };
        let end = if end.is_empty() { history.epoch().heads() } else { end };
        reader.end_at(end.clone());
        Self { ticket, reader, wants, end, gap, bytes_left }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Reads a slice for a `link`, and gives `send` what that wants. Returns the page's end once it has come to it.
    pub fn read(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        link: InterfaceId,
        shared: &mut Shared,
        send: impl FnMut(Run<'_>, &mut Shared),
    ) -> Result<Page, Pause> {
        let (history, until, bytes_left) =
            (shared.history().clone(), shared.round.work() + SLICE, self.bytes_left);
        let epoch = self.reader.epoch(&history);
        let mut slice =
            Slice { routes, matcher, link, shared, send, epoch, until, bytes_left, next_epoch: None };
        if let Some(reason) = self.gap.take() {
            slice.gap(TypeId::ANY, reason);
        }
        let outcome = if bytes_left > 0 {
            self.reader.read(&history, &self.wants, &mut slice)
        } else {
            Err(Pause::Queue)
        };
        self.bytes_left = slice.bytes_left;
        let is_last = outcome.is_ok() && slice.next_epoch.is_none();
        if self.bytes_left > 0 {
            outcome?;
        }
        let Progress { epoch, arrivals, .. } =
            slice.next_epoch.unwrap_or_else(|| self.reader.progress(&history));
        Ok(Page {
            epoch,
            arrivals,
            end: self.end.clone(),
            is_last,
            forgiven: self.reader.forgiven().to_vec(),
        })
    }
}

struct Slice<'a, F> {
    routes: &'a Routes,
    matcher: &'a mut Matcher,
    link: InterfaceId,
    shared: &'a mut Shared,
    send: F,
    epoch: u64,
    /// It ends when the round's work has come to this.
    until: usize,
    bytes_left: usize,
    /// A page ends with its epoch. This is where the next begins.
    next_epoch: Option<Progress>,
}

impl<F: FnMut(Run<'_>, &mut Shared)> Sink for Slice<'_, F> {
    fn spend(&mut self, work: usize) -> bool {
        self.shared.round.add(work);
        self.shared.round.work() < self.until && self.bytes_left > 0
    }

    fn events(
        &mut self,
        type_id: TypeId,
        stamp: Stamp,
        _: Option<&Arc<str>>,
        frames: &[u8],
    ) -> (Taken, Option<Pause>) {
        let (mut taken, mut events) = (Taken::default(), ArrayVec::new());
        let Some(table) = self.routes.filters.table(type_id) else { return (taken, None) };
        while Frame::split_off(&mut &frames[taken.bytes..]).is_some() {
            if !self.spend(0) {
                return (taken, Some(Pause::Work));
            }
            let rest = &frames[taken.bytes..];
            // Large events are taken a few at a time, so that a page stays near its size.
            let most = self.bytes_left / Header::peek(rest).map_or(1, Header::frame_bytes);
            let burst = Burst::trusted(table.schema(), rest, most.clamp(1, BURST), &mut events);
            let wanted =
                self.matcher.route_for(table, &events, self.link, LINK_BUDGET).unwrap_or(burst.all());
            self.shared.round.add(events.len() * EVENT_WORK + self.matcher.work());
            for (nth, frames, count) in burst.placed_runs(wanted) {
                let stamp = Some(stamp.after((taken.count + nth).into()));
                (self.send)(Run { frames, count, is_tested: true, stamp }, self.shared);
                self.bytes_left = self.bytes_left.saturating_sub(frames.len());
            }
            taken += Taken { count: burst.len() as u32, bytes: burst.frames().len() };
        }
        (taken, None)
    }

    fn gap_frame(&mut self, stamp: Stamp, frame: &[u8]) {
        if self.next_epoch.is_none() {
            (self.send)(Run::notice(frame, Some(stamp)), self.shared);
        }
    }

    fn gap(&mut self, type_id: TypeId, reason: GapReason) {
        let mut frame = vec![];
        Loss { reason, count: None }.put_frame(type_id, &mut frame);
        self.gap_frame(Stamp::of_notice(self.epoch, Stamp::ALL_STREAMS), &frame);
    }

    fn epoch(&mut self, _: u64, progress: Progress) {
        self.next_epoch.get_or_insert(progress);
        self.bytes_left = 0;
    }
}
