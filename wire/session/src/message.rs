//! What a subscriber receives.

use std::fmt;
use std::sync::Arc;

use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::{GapReason, Refusal, SubscriptionId};
use tamis_wire::{Event, Schema};

use crate::inbox::Offset;
use crate::subscriptions::Subscriptions;
use crate::tracker::Tracker;
use crate::{Matcher, Position};

/// The next thing in a subscriber's stream. It borrows nothing, so a driver can loop until it has one.
pub enum Ready {
    /// An event, which [`Session::delivery`](crate::Session::delivery) reads.
    Event(EventPlace),
    /// Anything else.
    Notice(Box<Notice>),
}

/// Where an event is in its session's inbox. It holds until the session next gives out its input buffer.
pub struct EventPlace(Offset);

impl EventPlace {
    #[inline]
    pub(crate) fn new(position: Offset) -> Self {
        Self(position)
    }

    #[inline]
    pub(crate) fn position(&self) -> Offset {
        self.0
    }
}

/// What a subscriber is told between events.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// Events are missing here.
    Gap(Gap),
    /// A subscription that waited for its type is now in force.
    Active(SubscriptionId),
    /// A subscription is gone.
    Ended(SubscriptionId, Refusal),
    /// The router has made a subscription to this type, for a pattern.
    Matched(SubscriptionId, String),
    /// The past has been read, and what follows is live.
    Level,
    /// The subscriber has come to its end.
    End,
    /// A key has left the views.
    Left(Left),
    /// The views have had all the values so far.
    Current,
}

/// A key that has left a client's views.
#[derive(Clone, PartialEq, Eq)]
pub struct Left {
    schema: Arc<Schema>,
    key: Key,
}

impl Left {
    pub(crate) fn new(schema: Arc<Schema>, key: Key) -> Self {
        Self { schema, key }
    }

    /// An event that has the key's fields, and no other.
    pub fn event(&self) -> Event<'_> {
        self.key.event(&self.schema)
    }

    /// The key's type.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }
}

impl fmt::Debug for Left {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event().fmt(f)
    }
}

/// An event, read in place in the inbox.
pub struct Delivery<'a, M> {
    type_id: TypeId,
    schema: &'a Arc<Schema>,
    event: Event<'a>,
    subscriptions: &'a mut Subscriptions<M>,
    /// With the router's name.
    tracker: Option<(&'a Tracker, &'a str)>,
}

impl<'a, M: Matcher> Delivery<'a, M> {
    #[inline]
    pub(crate) fn new(
        type_id: TypeId,
        schema: &'a Arc<Schema>,
        bytes: &'a [u8],
        subscriptions: &'a mut Subscriptions<M>,
        tracker: Option<(&'a Tracker, &'a str)>,
    ) -> Self {
        // The router has checked it, and a view of bad bytes is harmless.
        Self { type_id, schema, event: Event::trusted(schema, bytes), subscriptions, tracker }
    }

    /// The event.
    #[inline]
    pub fn event(&self) -> Event<'a> {
        self.event
    }

    /// The event's type.
    #[inline]
    pub fn schema(&self) -> &'a Arc<Schema> {
        self.schema
    }

    /// The type's id on this connection.
    #[doc(hidden)]
    pub fn type_id(&self) -> TypeId {
        self.type_id
    }

    /// Its position, if those were asked for and it has one.
    pub fn position(&self) -> Option<Position<'a>> {
        self.tracker.and_then(|(tracker, origin)| tracker.position(origin))
    }

    /// The subscriptions that match it, ascending.
    pub fn matched(&mut self) -> &[SubscriptionId] {
        self.subscriptions.matching(self.type_id, self.event)
    }
}

/// A notice that events were lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The type of the lost events, unless they could be of any.
    pub type_name: Option<String>,
    /// Why they were lost.
    pub reason: GapReason,
    /// How many, where that is known. For [`GapReason::Source`] it is the source's count, before any filter.
    pub count: Option<u64>,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_type = self.type_name.as_ref().map(|name| format!(" of `{name}`")).unwrap_or_default();
        match self.count {
            Some(1) => write!(f, "1 event{of_type} was lost: {}", self.reason),
            Some(count) => write!(f, "{count} events{of_type} were lost: {}", self.reason),
            None => write!(f, "events{of_type} may have been lost: {}", self.reason),
        }
    }
}
