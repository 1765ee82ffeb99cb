//! What a subscriber receives.

use std::fmt;
use std::sync::Arc;

use tamis_session::{Notice, Ready};

use crate::connection::Session;
use crate::matcher::IndexMatcher;
use crate::{Error, Event, EventType, Gap, Left, Position, Refusal, Schema, SubscriptionId};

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
    /// [`subscribe_all`](crate::Client::subscribe_all) has made a subscription to the type with this name. `Active`
    /// follows, or `Ended` if the filter does not fit the type.
    Matched(SubscriptionId, String),
    /// The past has been read, and what follows is live.
    Level,
    /// The client has come to its [`until`](crate::Options::until), and gets no more events.
    End,
    /// A key has left the client's [views](crate::Options::current): its new value fails their filters, they have moved
    /// away from it, or it was deleted or has expired.
    Left(Left),
    /// The views have had all the values so far, and what follows are changes. It comes again after each change to the
    /// subscriptions, and after a reconnection.
    Current,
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
            Notice::Matched(id, type_name) => Message::Matched(id, type_name),
            Notice::Level => Message::Level,
            Notice::End => Message::End,
            Notice::Left(left) => Message::Left(left),
            Notice::Current => Message::Current,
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

    /// Its position, if the client [asked for those](crate::Options::positions). An event from another router has
    /// none, and neither do those just after a lost datagram.
    pub fn position(&self) -> Option<Position<'a>> {
        self.0.position()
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
