//! Everything that a trial's clients said and heard.

use std::sync::Arc;
use std::time::Duration;

use tamis_wire::message::{Code, Loss, OnSlow, Reply, RequestId};
use tamis_wire::{Event, EventBuilder, Schema};

use super::content::{Content, Stamp, Wish, schema, type_of};
use crate::{ClientId, Heard, Observer};

/// A request, and what became of it.
#[derive(Clone, Copy, Debug)]
pub struct Asked {
    pub request: RequestId,
    pub at: Duration,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub at: Duration,
    /// How much of the client's stream came before it.
    pub place: usize,
    pub timed_out: bool,
}

impl Asked {
    pub fn acknowledged(&self) -> Option<Answer> {
        self.answer.filter(|answer| !answer.timed_out)
    }
}

#[derive(Debug)]
pub struct Published {
    pub at: Duration,
    pub content: Content,
    /// When a router last read it. Filters that change later cannot have stopped it.
    pub last_read: Option<Duration>,
}

pub struct Publication {
    pub of_type: usize,
    pub builder: EventBuilder,
    pub advertised: Asked,
    pub events: Vec<Published>,
    /// Whether it names a source. When its router dies, it sends all its events again at another.
    pub is_source: bool,
    /// The router that has been sent all of them, and since when. None while a source is on its way to the next.
    pub origin: Option<(usize, Duration)>,
}

/// One filter that a subscription has had. Without a wish, it is the subscription's end.
#[derive(Debug)]
pub struct Version {
    pub wish: Option<Wish>,
    pub asked: Asked,
}

#[derive(Debug)]
pub struct Subscription {
    pub of_type: usize,
    pub versions: Vec<Version>,
    pub waiting: bool,
}

impl Subscription {
    pub fn wish(&self) -> Option<&Wish> {
        self.versions.last()?.wish.as_ref()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Item {
    Event(Stamp),
    Gap { of_type: Option<usize>, loss: Loss },
}

#[derive(Default)]
pub struct Client {
    pub router: usize,
    pub publication: Option<Publication>,
    /// By id.
    pub subscriptions: Vec<Subscription>,
    pub on_slow: OnSlow,
    pub stream: Vec<(Duration, Item)>,
    /// Whether it has ever stopped reading.
    pub has_stalled: bool,
    /// Whether it has asked for positions. When its router dies, it resumes at another.
    pub is_following: bool,
    /// When it has gone on at another router, and at which.
    pub moves: Vec<(Duration, usize)>,
    /// The subscriptions that it has made again there, and has no answer for.
    pub restoring: Vec<RequestId>,
    /// Whether it has yet to have that router go ahead.
    pub needs_read: bool,
    pub closed: bool,
    /// Whether that was its own doing.
    pub has_left: bool,
    /// Why its router ended the connection.
    pub farewell: Option<Code>,
}

impl Client {
    /// Whether it can go on over another connection.
    pub fn may_move(&self) -> bool {
        let is_source = self.publication.as_ref().is_some_and(|publication| publication.is_source);
        (self.is_following || is_source) && !self.has_left && self.farewell.is_none()
    }

    /// Whether any filter that it has had is not all boxes.
    pub fn has_residual(&self) -> bool {
        let mut wishes = self.subscriptions.iter().flat_map(|it| &it.versions).flat_map(|it| &it.wish);
        wishes.any(|wish| wish.has_residual)
    }

    pub fn requests(&self) -> impl Iterator<Item = &Asked> {
        let versions = self.subscriptions.iter().flat_map(|subscription| &subscription.versions);
        versions.map(|version| &version.asked).chain(self.publication.iter().map(|it| &it.advertised))
    }

    fn answer(&mut self, request: RequestId, at: Duration, timed_out: bool, waiting: bool) {
        let answer = Some(Answer { at, place: self.stream.len(), timed_out });
        self.restoring.retain(|&other| other != request);
        for subscription in &mut self.subscriptions {
            if let Some(version) = subscription.versions.iter_mut().find(|it| it.asked.request == request) {
                version.asked.answer = answer;
                subscription.waiting |= waiting;
            }
        }
        if let Some(publication) = self.publication.as_mut().filter(|it| it.advertised.request == request) {
            publication.advertised.answer = answer;
        }
    }
}

pub struct History {
    /// By id.
    pub clients: Vec<Client>,
    /// Reads the stamp of an event of any type.
    schema: Arc<Schema>,
}

impl Default for History {
    fn default() -> Self {
        Self { clients: vec![], schema: schema(0, true) }
    }
}

impl Observer for History {
    fn hear(&mut self, now: Duration, id: ClientId, heard: Heard<'_>) {
        let client = &mut self.clients[id.0];
        match heard {
            Heard::Event(event) => client.stream.push((now, Item::Event(Stamp::of(event)))),
            Heard::Gap(schema, loss) => {
                client.stream.push((now, Item::Gap { of_type: schema.map(type_of), loss }))
            }
            Heard::Reply(Reply::Done { request }) => client.answer(request, now, false, false),
            Heard::Reply(Reply::Waiting { request }) => client.answer(request, now, false, true),
            Heard::Reply(Reply::Refused { request, refusal }) if refusal.code == Code::Timeout => {
                client.answer(request, now, true, false);
            }
            Heard::Reply(Reply::Active { id }) => client.subscriptions[id.0 as usize].waiting = false,
            Heard::Reply(Reply::Bye { refusal }) => client.farewell = Some(refusal.code),
            Heard::Reply(
                Reply::Welcome { .. } | Reply::Type { .. } | Reply::Pass(_) | Reply::Source { .. },
            ) => {}
            Heard::Reply(other) => panic!("client {} asked for nothing that deserves {other:?}", id.0),
            Heard::Left(_) | Heard::Current => unreachable!("no client of this trial has a view"),
            Heard::Closed => client.closed = true,
        }
    }

    fn overhear(&mut self, now: Duration, event: &[u8]) {
        let stamp = Stamp::of(Event::trusted(&self.schema, event));
        if let Some(publication) = &mut self.clients[stamp.publisher].publication {
            publication.events[stamp.number].last_read = Some(now);
        }
    }
}
