//! The receiving side of a link: which origins it brings, how far each has come, and whom its pages are for.

use std::collections::BTreeMap;

use tamis_index::InterfaceId;
use tamis_wire::frame::Frame;
use tamis_wire::message::history::{Progress, Stamp};
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::repair::{LinkMark, Page};

use super::marks::Marks;
use super::window::REPORT_BYTES;
use crate::forward::egress::Shared;
use crate::forward::runs::Feeder;
use crate::{LinkNotice, Notice, Ticket};

/// A tag and an interval.
const HEARTBEAT_BYTES: usize = 5;

/// What the next frame of a link is.
#[derive(Clone, Copy)]
pub enum Place {
    Live(Stamp),
    /// One of the page that this interface waits for.
    Fetched(Stamp, InterfaceId, Ticket),
    /// It has been had, or is no longer asked for.
    Unwanted,
}

pub struct LinkInput {
    id: InterfaceId,
    /// None until the control plane has said.
    is_numbered: Option<bool>,
    marks: Marks,
    joined: BTreeMap<u64, Joined>,
    /// By this router's number for the fetch.
    fetches: BTreeMap<u64, Expected>,
    /// How much of the connection the peer knows to have been read.
    reported_bytes: u64,
    /// That of the last heartbeat.
    interval_ms: Option<u32>,
}

struct Joined {
    progress: Progress,
    /// That of the `Join`, until the peer has said that it answers it.
    serial: Option<u64>,
    /// The arrivals at which the control plane wants to be told.
    awaited: Option<Vec<u64>>,
    /// The `block` subscribers and links that hold each stream back.
    holders: BTreeMap<u32, Vec<InterfaceId>>,
}

struct Expected {
    to: InterfaceId,
    ticket: Ticket,
    bytes: u32,
}

impl LinkInput {
    pub fn new(id: InterfaceId) -> Self {
        let (marks, joined, fetches) = Default::default();
        Self { id, is_numbered: None, marks, joined, fetches, reported_bytes: 0, interval_ms: None }
    }

    #[inline]
    pub fn is_numbered(&self) -> bool {
        self.is_numbered == Some(true)
    }

    /// None if the link has ended.
    pub fn set_numbered(&mut self, is_numbered: Option<bool>, shared: &mut Shared) {
        if std::mem::replace(&mut self.is_numbered, is_numbered) == Some(false) {
            shared.history().note_unnumbered(shared.time_ns);
        }
        while let Some(&origin) = self.joined.keys().next() {
            self.leave(origin, shared);
        }
    }

    pub fn id(&self) -> InterfaceId {
        self.id
    }

    pub fn marks(&mut self) -> &mut Marks {
        &mut self.marks
    }

    /// Whether this is a heartbeat like the last, for which the control thread need not wake.
    pub fn is_repeated_heartbeat(&mut self, frame: Frame<'_>) -> bool {
        let Some(Ok(LinkMessage::Heartbeat { interval_ms })) =
            (frame.body.len() == HEARTBEAT_BYTES).then(|| frame.decode())
        else {
            return false;
        };
        self.interval_ms.replace(interval_ms) == Some(interval_ms)
    }

    /// None if the link numbers nothing.
    #[inline]
    pub fn place(&self) -> Option<Place> {
        self.is_numbered().then(|| match self.marks.next() {
            Some(&(None, stamp)) => match self.joined.get(&stamp.epoch) {
                Some(Joined { progress, serial: None, .. })
                    if stamp.arrival >= progress.of_stream(stamp.core, stamp.stream) =>
                {
                    Place::Live(stamp)
                }
                _ => Place::Unwanted,
            },
            Some(&(Some(fetch), stamp)) => {
                self.fetches.get(&fetch).map_or(Place::Unwanted, |it| Place::Fetched(stamp, it.to, it.ticket))
            }
            None => Place::Unwanted,
        })
    }

    /// A gap has a place only if it comes right behind a mark. One without goes by none of the streams.
    pub fn place_of_gap(&self) -> Option<Place> {
        self.place().filter(|_| self.marks.is_fresh())
    }

    pub fn pass_gap(&mut self, place: &Place) {
        self.advance(place, 1);
        self.marks.reset();
    }

    /// So many frames at this place have been dealt with.
    #[inline]
    pub fn advance(&mut self, place: &Place, count: u32) {
        self.marks.advance(count.into());
        if let Place::Live(stamp) = place
            && let Some(joined) = self.joined.get_mut(&stamp.epoch).filter(|_| stamp.is_recorded())
        {
            joined.progress.take(stamp, count);
        }
    }

    /// An origin's events come this way, once the peer has answered the `Join` with this number.
    pub fn join(&mut self, serial: u64, progress: Progress, shared: &mut Shared) {
        let origin = progress.epoch;
        self.joined.insert(
            origin,
            Joined { progress, serial: Some(serial), awaited: None, holders: BTreeMap::new() },
        );
        if !self.is_numbered() {
            self.leave(origin, shared);
        }
    }

    /// Gives the origin's progress back to the control plane, and fails the fetches that went to it.
    pub fn leave(&mut self, origin: u64, shared: &mut Shared) {
        let Some(Joined { progress, .. }) = self.joined.remove(&origin) else { return };
        self.tell(LinkNotice::Left(progress), shared);
        let failed = self.fetches.iter().filter(|(_, expected)| expected.ticket.origin == origin);
        for fetch in Vec::from_iter(failed.map(|(&fetch, _)| fetch)) {
            self.handle_page(fetch, None, shared);
        }
    }

    /// Has it tell the control plane when an origin has come to these arrivals.
    pub fn watch(&mut self, origin: u64, arrivals: Vec<u64>, shared: &mut Shared) {
        self.joined.entry(origin).and_modify(|joined| joined.awaited = Some(arrivals));
        self.check_awaited(origin, shared);
    }

    /// The page with this number, of about so many bytes, is for an interface.
    pub fn expect(
        &mut self,
        fetch: u64,
        (to, ticket): (InterfaceId, Ticket),
        bytes: u32,
        shared: &mut Shared,
    ) {
        self.fetches.insert(fetch, Expected { to, ticket, bytes });
        if !self.joined.contains_key(&ticket.origin) {
            self.handle_page(fetch, None, shared);
        }
    }

    pub fn handle_page(&mut self, fetch: u64, page: Option<Page>, shared: &mut Shared) {
        if let Some(Expected { to, ticket, bytes }) = self.fetches.remove(&fetch) {
            shared.handoff.pass_page(to, ticket, &page);
            self.tell(LinkNotice::Fetched { bytes }, shared);
        }
    }

    pub fn handle_joined(&mut self, origin: u64, serial: u64) {
        self.joined.entry(origin).and_modify(|joined| _ = joined.serial.take_if(|own| *own == serial));
    }

    pub fn handle_covered(&mut self, origin: u64, core: u8, arrival: u64, shared: &mut Shared) {
        if let Some(joined) = self.joined.get_mut(&origin).filter(|joined| joined.serial.is_none()) {
            joined.progress.raise_core(core, arrival);
            shared.handoff.report_head(origin, core, arrival);
            self.check_awaited(origin, shared);
        }
    }

    /// An interface holds a stream back, or lets it go. Returns what to tell the peer, if that is news to it.
    pub fn set_held(
        &mut self,
        holder: InterfaceId,
        Feeder { origin, stream, .. }: Feeder,
        is_held: bool,
    ) -> Option<LinkMark> {
        let holders = &mut self.joined.get_mut(&origin)?.holders;
        let mut own = holders.remove(&stream).unwrap_or_default();
        let was_held = !own.is_empty();
        own.retain(|&other| other != holder);
        own.extend(is_held.then_some(holder));
        let is_held = !own.is_empty();
        holders.extend(is_held.then_some((stream, own)));
        (is_held != was_held).then_some(LinkMark::Hold { origin, stream, is_held })
    }

    /// What to tell the peer now that so many bytes have been read, if that is due.
    pub fn poll_report(&mut self, bytes: u64) -> Option<LinkMark> {
        let is_due = self.is_numbered() && bytes - self.reported_bytes >= REPORT_BYTES;
        self.reported_bytes = if is_due { bytes } else { self.reported_bytes };
        is_due.then_some(LinkMark::Taken { bytes })
    }

    fn check_awaited(&mut self, origin: u64, shared: &mut Shared) {
        let Some(Joined { progress, awaited, .. }) = self.joined.get_mut(&origin) else { return };
        if awaited.take_if(|arrivals| progress.has_reached(arrivals)).is_some() {
            self.tell(LinkNotice::Reached { origin }, shared);
        }
    }

    fn tell(&self, notice: LinkNotice, shared: &mut Shared) {
        shared.notices.push((self.id, Notice::Link(Box::new(notice))));
    }
}
