//! The events in one direction of a Tamis connection.

use std::collections::HashMap;
use std::net::SocketAddr;

use tamis_wire::frame::{self, Frame, Header, PREAMBLE, TypeId};
use tamis_wire::message::{Loss, Reply};
use tamis_wire::{Event, Schema};

use crate::file::MAX_BLOCK_BYTES;
use crate::{Batch, Kind, Nanos, Skip};

const MAX_TYPES: usize = 1 << 16;

/// A router's address; none in a recording.
type Router = Option<SocketAddr>;

/// The types that routers have described, on any of their connections.
#[derive(Default)]
pub(super) struct Catalog {
    /// A type's latest definition, and its place in `published`.
    by_name: HashMap<String, (Kind, usize)>,
    by_id: foldhash::HashMap<(Router, TypeId), (Kind, usize)>,
    /// Whether a publisher of the type was captured. Its deliveries are then copies.
    published: Vec<bool>,
    pub greeted: bool,
}

impl Catalog {
    fn learn(&mut self, router: Router, id: TypeId, schema: &Schema, batch: &mut Batch) {
        if self.by_id.len().max(batch.types().len()) > MAX_TYPES {
            return;
        }
        let known = self.by_name.get(schema.name()).copied();
        let entry = known.filter(|(kind, _)| *batch.types()[kind.0] == *schema).unwrap_or_else(|| {
            let family = known.map_or(self.published.len(), |(_, family)| family);
            self.published.resize(self.published.len().max(family + 1), false);
            (Kind(batch.add_types([schema.clone()]).start), family)
        });
        self.by_name.insert(schema.name().to_owned(), entry);
        self.by_id.insert((router, id), entry);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforePreamble,
    InStep,
    /// Bytes are missing, so it is not known where a frame begins.
    Lost,
    Foreign,
}

pub(super) struct Frames {
    ends: Option<(SocketAddr, SocketAddr)>,
    place: Place,
    from_client: bool,
    /// The start of a frame whose end is yet to come.
    partial: Vec<u8>,
}

impl Frames {
    pub fn between(ends: (SocketAddr, SocketAddr)) -> Self {
        Self { ends: Some(ends), place: Place::BeforePreamble, from_client: false, partial: vec![] }
    }

    pub fn of_recording() -> Self {
        Self { ends: None, place: Place::InStep, from_client: false, partial: vec![] }
    }

    pub fn has_begun(&self) -> bool {
        self.place != Place::BeforePreamble
    }

    pub fn is_foreign(&self) -> bool {
        self.place == Place::Foreign
    }

    pub fn lose_place(&mut self, batch: &mut Batch) {
        match self.place {
            Place::InStep => {
                batch.gap(0..batch.types().len(), None);
                (self.place, self.partial) = (Place::Lost, vec![]);
            }
            Place::BeforePreamble => self.place = Place::Foreign,
            Place::Lost | Place::Foreign => {}
        }
    }

    /// Takes the stream's next bytes, and tells what became of their packet.
    pub fn take(
        &mut self,
        bytes: &[u8],
        time: Nanos,
        catalog: &mut Catalog,
        batch: &mut Batch,
    ) -> Result<(), Skip> {
        match self.place {
            Place::Foreign => return Err(Skip::OtherTcp),
            Place::Lost if !self.begins_with_event(bytes, catalog, batch) => return Err(Skip::AfterTcpHole),
            Place::Lost => self.place = Place::InStep,
            Place::BeforePreamble | Place::InStep => {}
        }
        let mut stream = std::mem::take(&mut self.partial);
        stream.extend_from_slice(bytes);
        let mut rest = &stream[..];
        if self.place == Place::BeforePreamble {
            if let Some(frames) = rest.strip_prefix(&PREAMBLE) {
                (rest, self.place, catalog.greeted) = (frames, Place::InStep, true);
            } else if !PREAMBLE.starts_with(rest) {
                self.place = Place::Foreign;
                return Err(Skip::OtherTcp);
            }
        }
        let mut fate = None;
        while let Some(frame) = Frame::split_off(&mut rest) {
            let taken = self.frame(frame, time, catalog, batch);
            fate = Some(fate.map_or(taken, |so_far: Result<(), Skip>| so_far.or(taken)));
        }
        if Header::peek(rest).is_some_and(|header| header.body_bytes() > MAX_BLOCK_BYTES) {
            self.lose_place(batch);
            return Err(Skip::Malformed);
        }
        stream.drain(..stream.len() - rest.len());
        self.partial = stream;
        fate.unwrap_or(Ok(()))
    }

    fn router(&self) -> Router {
        self.ends.map(|(from, to)| if self.from_client { to } else { from })
    }

    /// Senders write whole frames, so sooner or later a segment begins with one.
    fn begins_with_event(&self, mut bytes: &[u8], catalog: &Catalog, batch: &Batch) -> bool {
        Frame::split_off(&mut bytes).is_some_and(|Frame { header, body }| {
            let known = catalog.by_id.get(&(self.router(), header.type_id()));
            header.kind() == frame::Kind::EVENT
                && known.is_some_and(|(kind, _)| Event::parse(&batch.types()[kind.0], body).is_ok())
        })
    }

    fn frame(
        &mut self,
        frame: Frame<'_>,
        time: Nanos,
        catalog: &mut Catalog,
        batch: &mut Batch,
    ) -> Result<(), Skip> {
        match frame.header.kind() {
            frame::Kind::REQUEST => self.from_client = true,
            frame::Kind::REPLY => {
                if let Ok(Reply::Type { id, schema }) = frame.decode() {
                    catalog.learn(self.router(), id, &schema.by_fields(None), batch);
                }
            }
            frame::Kind::EVENT => {
                let Kind(kind) = self.admit(frame.header.type_id(), catalog, batch)?;
                if Event::parse(&batch.types()[kind], frame.body).is_err() {
                    batch.tally.undecoded += 1;
                    return Err(Skip::Malformed);
                }
                batch.room(frame.body.len()).copy_from_slice(frame.body);
                batch.commit(time, Kind(kind), frame.body.len());
            }
            frame::Kind::GAP => {
                let kinds = match frame.header.type_id() {
                    TypeId::ANY => 0..batch.types().len(),
                    id => self.admit(id, catalog, batch).map(|Kind(kind)| kind..kind + 1)?,
                };
                let Loss { count, .. } = frame.decode().or(Err(Skip::Malformed))?;
                batch.gap(kinds, count);
            }
            _ => {}
        }
        Ok(())
    }

    /// The type of an event or a gap, unless it is unknown or the frame is a copy.
    fn admit(&self, id: TypeId, catalog: &mut Catalog, batch: &mut Batch) -> Result<Kind, Skip> {
        let Some(&(kind, family)) = catalog.by_id.get(&(self.router(), id)) else {
            batch.tally.undecoded += 1;
            return Err(Skip::UnknownMessage);
        };
        let published = &mut catalog.published[family];
        *published |= self.from_client;
        if *published && !self.from_client && self.ends.is_some() { Err(Skip::Delivery) } else { Ok(kind) }
    }
}
