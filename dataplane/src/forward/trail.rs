//! How far one interface has got with one origin's events, and how it makes up for what it lacks.
//!
//! An interface that is behind fetches the origin's history a page at a time. A page reaches at most to what had
//! arrived when it was asked for, so the live events that come meanwhile are held, and those that came before are
//! not needed. When a page reaches that far and all of them could be held, the interface is level again.
//!
//! A fetch travels behind the interface's interest. So the live events that follow a page are complete.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tamis_wire::message::progress::{Progress, Stamp, StreamProgress};
use tamis_wire::message::repair::{Begin, Fetch, Page};

use super::egress::Shared;
use super::runs::{Run, Runs};
use crate::Ticket;
use crate::memory::Account;

/// The most live events that one replay holds, and the part of a queue's limit that they may be.
const HELD_BYTES: usize = 4 << 20;
const HELD_SHARE: usize = 4;
/// Pages grow from this. Most interfaces lack little, and a link has room for only so many large pages at once.
const FIRST_PAGE_BYTES: usize = 64 << 10;

pub struct Trail {
    origin: u64,
    /// It holds for the streams that have no replay of their own.
    progress: Progress,
    /// By stream. While there is one for [`Stamp::ALL_STREAMS`], the others wait.
    replays: BTreeMap<u32, Replay>,
    begin: Begin,
    /// The times of arrival of the live events that count.
    times: Range<u64>,
    live_since_ns: u64,
    ending: Ending,
    account: Arc<Account>,
}

#[derive(PartialEq, Eq)]
enum Ending {
    Never,
    /// A live event has come too late to be wanted, so its progress must stay before that.
    Passed,
    /// It stops at these arrivals, which the first page tells.
    At(Vec<u64>),
}

struct Replay {
    /// That of its one stream.
    progress: Option<Progress>,
    /// That of the page on its way.
    ticket: Option<u64>,
    held: Runs,
    has_overflowed: bool,
    page_bytes: usize,
}

impl Trail {
    /// One that takes live events from `progress` on.
    pub fn new(origin: u64, progress: Progress, account: Arc<Account>) -> Self {
        Self {
            origin,
            progress,
            replays: BTreeMap::new(),
            begin: Begin::Progress { forgiven: vec![] },
            times: 0..u64::MAX,
            live_since_ns: 0,
            ending: Ending::Never,
            account,
        }
    }

    /// Says which live events count, and what its fetches ask for; see [`Fetch`].
    pub fn with_terms(self, times: Range<u64>, begin: Begin, live_since_ns: u64) -> Self {
        Self { times, begin, live_since_ns, ..self }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The arrival before which it has had all of a core's streams, those that are behind included.
    pub fn covered(&self, core: u8) -> u64 {
        let behind = self.replays.values().filter_map(|replay| replay.progress.as_ref()?.ahead.first());
        behind
            .filter(|stream| stream.core == core)
            .map(|stream| stream.next)
            .fold(self.progress.of_core(core), u64::min)
    }

    #[inline]
    pub fn is_level(&self) -> bool {
        self.replays.is_empty()
    }

    /// Whether this stream is being fetched by itself or, for [`Stamp::ALL_STREAMS`], all are together.
    pub fn is_fetching(&self, stream: u32) -> bool {
        self.replays.contains_key(&stream)
    }

    /// The streams for which a page may be asked now.
    pub fn unasked(&self) -> impl Iterator<Item = u32> {
        let turn = if self.is_fetching(Stamp::ALL_STREAMS) { 1 } else { usize::MAX };
        self.replays
            .iter()
            .take(turn)
            .filter(|(_, replay)| replay.ticket.is_none())
            .map(|(&stream, _)| stream)
    }

    /// The stream whose page has this ticket.
    pub fn stream_of(&self, ticket: Ticket) -> Option<u32> {
        self.replays.iter().find(|(_, replay)| replay.ticket == Some(ticket.id)).map(|(&stream, _)| stream)
    }

    /// It fetches all that it lacks.
    pub fn fall_behind(&mut self) {
        self.add_replay(Stamp::ALL_STREAMS, None);
    }

    /// It fetches one stream by itself, from this arrival on or from where it is if that is further.
    pub fn fall_behind_in(&mut self, core: u8, stream: u32, arrival: u64) {
        let next = self.progress.of_stream(core, stream).max(arrival);
        let mut progress = Progress::since(self.progress.epoch, self.progress.since_ns);
        progress.ahead.push(StreamProgress { stream, core, next });
        self.add_replay(stream, Some(progress));
    }

    /// It gives up what it lacks of one stream, and takes that stream's live events again.
    pub fn skip(&mut self, stream: u32) {
        let own = self.replays.remove(&stream).and_then(|replay| replay.progress);
        self.absorb(own);
    }

    /// It fetches what has arrived by now, and then takes nothing more.
    pub fn finish(&mut self) {
        if !matches!(self.ending, Ending::At(_)) {
            self.ending = Ending::At(vec![]);
            self.fall_behind();
        }
    }

    /// Takes live events or a gap. Returns what is due of them now.
    #[inline]
    pub fn take_live<'a>(&mut self, run: Run<'a>, shared: &mut Shared) -> Option<Run<'a>> {
        let stamp = run.stamp?;
        if (self.ending != Ending::Never || !self.times.contains(&stamp.time_ns)) && !self.is_wanted(&stamp) {
            return None;
        }
        if !self.replays.is_empty() && self.hold(run, stamp.stream, shared) {
            return None;
        }
        admit(&mut self.progress, run)
    }

    /// Takes events or a gap of a stream's page. Returns what is new in them.
    pub fn take_fetched<'a>(&mut self, stream: u32, run: Run<'a>) -> Option<Run<'a>> {
        let own = self.replays.get_mut(&stream)?.progress.as_mut();
        admit(own.unwrap_or(&mut self.progress), run)
    }

    /// This core has been offered all of the origin's arrivals before these.
    pub fn handle_heads(&mut self, heads: &[u64]) {
        if self.is_level() && self.ending == Ending::Never && self.progress.epoch == self.origin {
            self.progress.raise(heads);
        }
    }

    /// The request for a stream's next page, of so many bytes at most.
    pub fn ask(&mut self, stream: u32, id: u64, bytes: usize) -> Option<(Ticket, Fetch)> {
        let replay = self.replays.get_mut(&stream)?;
        (replay.ticket, replay.has_overflowed) = (Some(id), false);
        replay.held.clear();
        let bytes = bytes.min(replay.page_bytes);
        replay.page_bytes = replay.page_bytes.saturating_mul(4);
        let mut from = replay.progress.as_ref().unwrap_or(&self.progress).clone();
        if stream == Stamp::ALL_STREAMS {
            for apart in self.replays.values().filter_map(|replay| replay.progress.as_ref()?.ahead.first()) {
                from.raise_stream(apart.core, apart.stream, u64::MAX);
            }
        }
        let end = if let Ending::At(end) = &self.ending { end.clone() } else { vec![] };
        let (origin, until_ns, live_since_ns) = (self.origin, self.times.end, self.live_since_ns);
        let fetch = Fetch {
            origin,
            begin: self.begin.clone(),
            from,
            stream,
            until_ns,
            end,
            live_since_ns,
            bytes: bytes as u32,
        };
        Some((Ticket { origin, id, is_relayed: false }, fetch))
    }

    /// A stream's page has ended, or failed. If that makes it level, `pass` is given the live events that were held.
    pub fn handle_page(
        &mut self,
        stream: u32,
        page: Option<Page>,
        shared: &mut Shared,
        pass: impl FnMut(Run<'_>, &mut Shared),
    ) {
        let Some(replay) = self.replays.get_mut(&stream) else { return };
        replay.ticket = None;
        let Some(Page { epoch, arrivals, end, is_last, forgiven }) = page else { return };
        match replay.progress.as_mut().and_then(|own| own.ahead.first_mut()) {
            Some(own) => own.next = own.next.max(arrivals.get(usize::from(own.core)).copied().unwrap_or(0)),
            None if epoch == self.progress.epoch => self.progress.raise(&arrivals),
            None => self.progress = Progress { arrivals, ..Progress::since(epoch, self.progress.since_ns) },
        }
        self.begin = Begin::Progress { forgiven };
        if self.ending == Ending::At(vec![]) {
            self.ending = Ending::At(end);
        }
        if is_last && !replay.has_overflowed {
            self.go_live(stream, shared, pass);
        }
    }

    /// Ends a replay where it is, and gives `pass` the live events that it held.
    pub fn go_live(&mut self, stream: u32, shared: &mut Shared, mut pass: impl FnMut(Run<'_>, &mut Shared)) {
        let Some(Replay { progress: mut own, mut held, .. }) = self.replays.remove(&stream) else { return };
        if self.progress.epoch != self.origin {
            self.progress = Progress::since(self.origin, self.progress.since_ns);
        }
        while let Some(run) = held.front() {
            if let Some(run) = admit(own.as_mut().unwrap_or(&mut self.progress), run) {
                pass(run, shared);
            }
            held.pop(&mut shared.spares);
        }
        self.absorb(own);
    }

    fn add_replay(&mut self, stream: u32, progress: Option<Progress>) {
        let new = || Replay {
            progress,
            ticket: None,
            held: Runs::new(&self.account),
            has_overflowed: false,
            page_bytes: FIRST_PAGE_BYTES,
        };
        self.replays.entry(stream).or_insert_with(new);
    }

    /// A stream goes on with the others.
    fn absorb(&mut self, own: Option<Progress>) {
        for stream in own.iter().flat_map(|own| &own.ahead) {
            self.progress.raise_stream(stream.core, stream.stream, stream.next);
        }
    }

    #[cold]
    fn is_wanted(&mut self, stamp: &Stamp) -> bool {
        if matches!(self.ending, Ending::At(_)) {
            return false;
        }
        if stamp.time_ns >= self.times.end {
            self.ending = Ending::Passed;
        }
        self.times.contains(&stamp.time_ns) || !stamp.is_recorded()
    }

    /// Returns whether a replay stands in the way of a live run. A notice about all streams goes into each.
    fn hold(&mut self, run: Run<'_>, stream: u32, shared: &mut Shared) -> bool {
        let most_bytes = HELD_BYTES.min(shared.queue_capacity() / HELD_SHARE);
        let owner = [stream, Stamp::ALL_STREAMS].into_iter().find(|stream| self.replays.contains_key(stream));
        let concerned =
            if stream == Stamp::ALL_STREAMS { Some(0..=u32::MAX) } else { owner.map(|it| it..=it) };
        let Some(concerned) = concerned else { return false };
        for (_, replay) in self.replays.range_mut(concerned) {
            if replay.ticket.is_none() || replay.has_overflowed {
                continue;
            }
            let held = &mut replay.held;
            replay.has_overflowed = !held.is_empty()
                && (held.bytes() + run.frames.len() > most_bytes || !held.can_afford(run.frames.len()));
            if replay.has_overflowed {
                held.clear();
            } else {
                held.push(run, &mut shared.spares);
            }
        }
        owner.is_some()
    }
}

/// Counts a run in, and returns what is new in it.
#[inline]
fn admit<'a>(progress: &mut Progress, run: Run<'a>) -> Option<Run<'a>> {
    match run.stamp.filter(Stamp::is_recorded) {
        None => Some(run),
        Some(stamp) => run.without(progress.take(&stamp, run.count)),
    }
}
