//! What a subscriber receives.

use std::fmt;
use std::sync::Arc;

use tamis_wire::frame::TypeId;

use crate::subscriptions::Subscriptions;
use crate::{Error, Event, EventType, GapReason, Refusal, Schema, SubscriptionId};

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

/// An event, read in place in the client's receive buffer.
pub struct Delivery<'a> {
    pub(crate) type_id: TypeId,
    pub(crate) schema: &'a Arc<Schema>,
    pub(crate) event: Event<'a>,
    pub(crate) subscriptions: &'a mut Subscriptions,
}

impl<'a> Delivery<'a> {
    /// The event.
    #[inline]
    pub fn event(&self) -> Event<'a> {
        self.event
    }

    /// The event's type, as a handle that can be kept.
    #[inline]
    pub fn schema(&self) -> &'a Arc<Schema> {
        self.schema
    }

    /// The event as a struct, whose members are found by name. `&str` members borrow from the buffer.
    #[inline]
    pub fn decode<T: EventType<'a>>(&self) -> Result<T, Error> {
        T::from_event(self.event)
    }

    /// The subscriptions that match it, ascending. The first call indexes them, in this process.
    pub fn matched(&mut self) -> &[SubscriptionId] {
        self.subscriptions.matching(self.type_id, self.event)
    }
}

impl fmt::Debug for Delivery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event.fmt(f)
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
