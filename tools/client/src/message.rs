//! What a subscriber receives.

use std::fmt;
use std::sync::Arc;

use tamis_session::{Notice, Ready};

use crate::connection::Session;
use crate::matcher::IndexMatcher;
use crate::{Error, Event, EventType, Gap, Refusal, Schema, SubscriptionId};

/// The next thing in a subscriber's stream.
#[derive(Debug)]
#[non_exhaustive]
pub enum Message<'a> {
    /// An event that at least one subscription matched.
    Event(Delivery<'a>),
    /// Events are missing here.
    Gap(Gap),
    /// A subscription that waited for its type is now in force.
    Active(SubscriptionId),
    /// A subscription is gone: it did not fit the type that it waited for, or an operator removed it.
    Ended(SubscriptionId, Refusal),
}

/// The message that `session` has just found.
#[inline]
pub fn read_message(session: &mut Session, ready: Ready) -> Result<Message<'_>, Error> {
    match ready {
        Ready::Event(place) => Ok(Message::Event(Delivery(session.delivery(place)?))),
        Ready::Notice(notice) => Ok(match *notice {
            Notice::Gap(gap) => Message::Gap(gap),
            Notice::Active(id) => Message::Active(id),
            Notice::Ended(id, refusal) => Message::Ended(id, refusal),
        }),
    }
}

/// An event, read in place in the client's receive buffer.
pub struct Delivery<'a>(tamis_session::Delivery<'a, IndexMatcher>);

impl<'a> Delivery<'a> {
    /// The event.
    #[inline]
    pub fn event(&self) -> Event<'a> {
        self.0.event()
    }

    /// The event's type, as a handle that can be kept.
    #[inline]
    pub fn schema(&self) -> &'a Arc<Schema> {
        self.0.schema()
    }

    /// The event as a struct, whose members are found by name. `&str` members borrow from the buffer.
    #[inline]
    pub fn decode<T: EventType<'a>>(&self) -> Result<T, Error> {
        T::from_event(self.event())
    }

    /// The subscriptions that match it, ascending. The first call indexes them, in this process.
    pub fn matched(&mut self) -> &[SubscriptionId] {
        self.0.matched()
    }
}

impl fmt::Debug for Delivery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event().fmt(f)
    }
}
