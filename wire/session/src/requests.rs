//! Requests that have no answer yet. The router answers them in order.

use std::collections::VecDeque;
use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::message::history::{Since, Until};
use tamis_wire::message::lane::LaneWish;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{OnSlow, Request, RequestId, SubscriptionId};

use crate::Error;

/// A request that concerns no subscription.
#[allow(missing_docs)]
pub enum Question {
    Describe(String),
    Declare(Arc<Schema>),
    Advertise(Arc<Schema>),
    SetOnSlow(OnSlow),
    OpenLane(LaneWish),
    Follow(Since, Until),
    Source(String),
    View(Viewing),
}

impl Question {
    pub(crate) fn to_request(&self, request: RequestId) -> Request {
        match self {
            Self::Describe(name) => Request::Describe { request, type_name: name.clone() },
            Self::Declare(schema) => Request::Declare { request, schema: schema.clone() },
            Self::Advertise(schema) => Request::Advertise { request, schema: schema.clone() },
            Self::SetOnSlow(policy) => Request::SetOnSlow { request, policy: policy.clone() },
            &Self::OpenLane(wish) => Request::OpenLane { request, wish },
            Self::Follow(since, until) => Request::Follow { request, since: since.clone(), until: *until },
            Self::Source(name) => Request::Source { request, name: name.clone() },
            &Self::View(viewing) => Request::View { request, viewing },
        }
    }
}

/// What to do with a request's answer, and enough to ask again.
pub enum Pending {
    Question(Box<Question>),
    Sync { published: u64 },
    Read,
    SubscribeAll(String),
    Subscribe(SubscriptionId),
    Update(SubscriptionId),
    Unsubscribe(SubscriptionId),
    Restore(Restore),
}

impl Pending {
    /// Whether it concerns a subscription. The router then tells a viewer once more that it is current.
    pub fn is_subscribing(&self) -> bool {
        matches!(
            self,
            Self::SubscribeAll(_)
                | Self::Subscribe(_)
                | Self::Update(_)
                | Self::Unsubscribe(_)
                | Self::Restore(Restore::Subscription(_) | Restore::Pattern)
        )
    }
}

/// Something that was in force before a reconnection, and has been asked for again.
pub enum Restore {
    Type,
    Publication(usize),
    Subscription(SubscriptionId),
    Pattern,
}

#[derive(Default)]
pub struct Requests {
    pending: VecDeque<Pending>,
    /// The id of the oldest of those. It wraps.
    oldest: u32,
}

impl Requests {
    pub fn unanswered(&self) -> usize {
        self.pending.len()
    }

    /// Whether the router may still be making subscriptions for one.
    pub fn has_pattern(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending, Pending::SubscribeAll(_)))
    }

    /// Whether any concerns a subscription.
    pub fn has_subscribing(&self) -> bool {
        self.pending.iter().any(Pending::is_subscribing)
    }

    /// The id of the request that is pushed next.
    pub fn next_id(&self) -> RequestId {
        RequestId(self.oldest.wrapping_add(self.pending.len() as u32))
    }

    pub fn push(&mut self, pending: Pending) {
        self.pending.push_back(pending);
    }

    /// Returns the request that an answer is for.
    pub fn handle_answer(&mut self, request: RequestId) -> Result<Pending, Error> {
        let Some(pending) = self.pending.pop_front().filter(|_| request.0 == self.oldest) else {
            return Err(Error::protocol("it answers a request out of turn"));
        };
        self.oldest = self.oldest.wrapping_add(1);
        Ok(pending)
    }

    pub fn into_unanswered(self) -> VecDeque<Pending> {
        self.pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_find_their_requests_across_the_wrap_and_only_in_turn() {
        let mut requests = Requests { oldest: u32::MAX, ..Requests::default() };
        let ids = [1, 2, 3].map(|published| {
            let id = requests.next_id();
            requests.push(Pending::Sync { published });
            id
        });
        assert_eq!(ids, [u32::MAX, 0, 1].map(RequestId));
        assert!(matches!(requests.handle_answer(ids[0]), Ok(Pending::Sync { published: 1 })));
        assert!(matches!(requests.handle_answer(ids[1]), Ok(Pending::Sync { published: 2 })));
        assert!(matches!(requests.handle_answer(ids[1]), Err(Error::Protocol(_))));
    }
}
