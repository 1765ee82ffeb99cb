//! The position of each event that a subscriber is given, and how far it has got.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use tamis_wire::frame::Frame;
use tamis_wire::message::history::{Cursor, Mark, Pass, Progress, Since, SourceProgress, Stamp, Until};

use crate::{Error, Notice};

/// A cursor remembers so many sources.
const MAX_SOURCES: usize = 64;

/// What an event is known by.
#[derive(Clone, Copy, Debug)]
pub struct Position<'a> {
    origin: &'a str,
    source: &'a str,
    stamp: Stamp,
}

impl<'a> Position<'a> {
    /// The name of the router at which it entered.
    pub fn origin(&self) -> &'a str {
        self.origin
    }

    /// The name of its source, if it is of one: without the run, and after its token's name and a `/`.
    pub fn source(&self) -> Option<&'a str> {
        let name = self.source.rsplit_once('@').map_or(self.source, |(name, _)| name);
        (!self.source.is_empty()).then_some(name)
    }

    /// Its stream's name, as `GET /v1/streams` has it.
    pub fn stream(&self) -> impl fmt::Display + use<'a> {
        let Self { source, stamp: Stamp { epoch, stream, .. }, .. } = *self;
        fmt::from_fn(
            move |f| {
                if source.is_empty() { write!(f, "{epoch:016x}.{stream}") } else { f.write_str(source) }
            },
        )
    }

    /// Its number in that stream.
    pub fn number(&self) -> u64 {
        self.stamp.number
    }

    /// When it arrived at its origin.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.stamp.time_ns)
    }
}

/// Reads a connection's marks, and keeps its cursor.
pub struct Tracker {
    cursor: Cursor,
    /// The stamp of the next event, as far as it is known, and its source.
    next: Option<Stamp>,
    source: String,
    /// The place of its origin in the cursor, and whether that core's events come in the order of their arrival.
    origin: usize,
    is_ordered: bool,
    /// The names of the routers, other than the client's own, by their epochs.
    names: BTreeMap<u64, String>,
    /// The stamp of the last event.
    last: Option<Stamp>,
    /// Whether it begins in the past.
    goes_back: bool,
    /// Whether the router has yet to be told to go ahead.
    needs_read: bool,
}

#[allow(missing_docs)]
impl Tracker {
    pub fn new(since: &Since, until: Until) -> Self {
        let cursor = if let Since::Cursor(cursor) = since { cursor.clone() } else { Cursor::default() };
        let goes_back = *since != Since::Now;
        Self {
            cursor,
            next: None,
            source: String::new(),
            origin: 0,
            is_ordered: false,
            names: BTreeMap::new(),
            last: None,
            goes_back,
            needs_read: goes_back || until == Until::Now,
        }
    }

    /// None until the router has said where it stands, and has given it a pass.
    pub fn cursor(&self) -> Option<&Cursor> {
        Some(&self.cursor).filter(|cursor| cursor.pass.is_some() && !cursor.origins.is_empty())
    }

    pub fn goes_back(&self) -> bool {
        self.goes_back
    }

    pub fn needs_read(&self) -> bool {
        self.needs_read
    }

    pub fn handle_read_sent(&mut self) {
        self.needs_read = false;
    }

    /// That of the last event, on a connection to the `router` with this name.
    pub fn position<'a>(&'a self, router: &'a str) -> Option<Position<'a>> {
        let stamp = self.last?;
        let origin = self.names.get(&stamp.epoch).map_or(router, String::as_str);
        Some(Position { origin, source: &self.source, stamp })
    }

    pub fn handle_pass(&mut self, pass: Pass) {
        self.cursor.pass = Some(pass);
    }

    /// Events are missing, so counting on would give wrong positions.
    pub fn handle_gap(&mut self) {
        self.next = None;
    }

    /// Returns whether the event is new. A source's is not if another router, or an earlier run, has delivered it.
    #[inline]
    pub fn handle_event(&mut self) -> bool {
        self.last = self.next;
        let Some(stamp) = self.next else { return true };
        let after = stamp.after(1);
        self.next = Some(after);
        match self.cursor.origins.get_mut(self.origin) {
            Some(progress) if self.is_ordered => {
                progress.time_ns = stamp.time_ns.max(progress.time_ns);
                progress.raise_core(stamp.core, after.arrival);
            }
            Some(progress) => progress.raise_stream(stamp.core, stamp.stream, after.arrival),
            None => {}
        }
        let Some(source) = self.cursor.sources.last_mut().filter(|_| !self.source.is_empty()) else {
            return true;
        };
        let is_new = stamp.number >= source.next;
        source.next = after.number.max(source.next);
        is_new
    }

    pub fn handle_mark(&mut self, frame: Frame<'_>) -> Result<Option<Notice>, Error> {
        if frame.body.is_empty() {
            self.next = self.next.map(|stamp| stamp.after(frame.header.type_id().0.into()));
            return Ok(None);
        }
        match frame.decode().map_err(Error::protocol)? {
            Mark::At { stamp, source, is_ordered } => {
                self.put_last(&source);
                (self.next, self.source, self.is_ordered) = (Some(stamp), source, is_ordered);
                self.find_origin();
            }
            Mark::Unnumbered => self.next = None,
            Mark::Covered { origins, sources, forgotten } => {
                self.handle_covered(origins, sources, &forgotten)
            }
            Mark::Origin { epoch, name } => _ = self.names.insert(epoch, name),
            Mark::Level => return Ok(Some(Notice::Level)),
            Mark::End => return Ok(Some(Notice::End)),
            Mark::Current | Mark::Number(_) | Mark::EmptyUntil(_) | Mark::Resent(_) => {
                return Err(Error::protocol("it is a publisher's mark"));
            }
        }
        Ok(None)
    }

    fn handle_covered(&mut self, origins: Vec<Progress>, sources: Vec<SourceProgress>, forgotten: &[u64]) {
        let held = &mut self.cursor.origins;
        held.retain(|origin| !forgotten.contains(&origin.epoch));
        self.names.retain(|epoch, _| !forgotten.contains(epoch));
        for progress in origins {
            match held.iter_mut().find(|origin| origin.epoch == progress.epoch) {
                Some(origin) => *origin = progress,
                None => held.push(progress),
            }
        }
        for SourceProgress { name, next } in sources.into_iter().filter(|source| !source.name.is_empty()) {
            self.put_last(&name);
            self.cursor.sources.last_mut().into_iter().for_each(|source| source.next = next.max(source.next));
        }
        self.put_last(&self.source.clone());
        self.find_origin();
    }

    fn find_origin(&mut self) {
        let is_next = |origin: &Progress| self.next.is_some_and(|stamp| stamp.epoch == origin.epoch);
        self.origin = self.cursor.origins.iter().position(is_next).unwrap_or(usize::MAX);
    }

    /// Makes a source the last in the cursor.
    fn put_last(&mut self, name: &str) {
        let sources = &mut self.cursor.sources;
        if name.is_empty() {
            return;
        }
        match sources.iter().rposition(|source| source.name == name) {
            Some(at) => sources[at..].rotate_left(1),
            None => {
                sources.drain(..(sources.len() + 1).saturating_sub(MAX_SOURCES));
                sources.push(SourceProgress { name: name.to_owned(), next: 0 });
            }
        }
    }
}
