//! Holds a history to the promises. It knows nothing of trees or summaries.

use std::ops::Range;
use std::time::Duration;

use tamis_wire::message::{Code, GapReason, OnSlow};

use super::Findings;
use super::history::{Answer, Client, History, Item, Publication, Published, Subscription};
use super::plan::Weather;

/// The longest that a deferred event waits for its test: a handoff and a turn, each at the greatest lag of a core.
const DEFERRAL: Duration = Duration::from_millis(4);

pub struct Judge<'a> {
    pub history: &'a History,
    pub weather: Weather,
    /// The routers below this number were linked before any client came.
    pub founders: usize,
    /// When the first fault struck.
    pub first_fault: Duration,
    /// When the network had had time to recover from the last.
    pub calm: Duration,
}

macro_rules! require {
    ($holds:expr, $($breach:tt)*) => {
        if !$holds {
            return Err(format!($($breach)*));
        }
    };
}
pub(super) use require;

impl Judge<'_> {
    pub fn judge(&self, findings: &mut Findings) -> Result<(), String> {
        for (id, client) in self.history.clients.iter().enumerate() {
            let mut judge = || {
                self.only_what_matches(client)?;
                self.answers(client, findings)?;
                self.gaps_have_a_cause(client, findings)?;
                self.publications()
                    .try_for_each(|(id, publication)| self.stream(client, id, publication, findings))
            };
            judge().map_err(|breach| format!("client {id} at r{}: {breach}", client.router))?;
        }
        Ok(())
    }

    fn publications(&self) -> impl Iterator<Item = (usize, &Publication)> {
        let clients = self.history.clients.iter().enumerate();
        clients.filter_map(|(id, client)| Some((id, client.publication.as_ref()?)))
    }

    /// Promises 1 and 5: an event matches a filter that has been sent, and whose successor is unanswered.
    fn only_what_matches(&self, client: &Client) -> Result<(), String> {
        for (place, &(at, item)) in client.stream.iter().enumerate() {
            let Item::Event(stamp) = item else { continue };
            let publication =
                self.history.clients[stamp.publisher].publication.as_ref().ok_or("a stray event")?;
            let content = publication.events[stamp.number].content;
            let wants = |Subscription { of_type, versions, .. }: &Subscription| {
                let answered =
                    versions.iter().rposition(|it| it.asked.answer.is_some_and(|it| it.place <= place));
                let mut current = versions[answered.unwrap_or(0)..].iter().filter(|it| it.asked.at <= at);
                *of_type == publication.of_type
                    && current.any(|version| version.wish.as_ref().is_some_and(|wish| wish.matches(content)))
            };
            require!(client.subscriptions.iter().any(wants), "{stamp:?} came at {at:?}, and matches nothing");
        }
        Ok(())
    }

    /// Promises 4 and 6: every wait ends, and only a fault makes it a time-out.
    fn answers(&self, client: &Client, findings: &mut Findings) -> Result<(), String> {
        for asked in client.requests() {
            require!(asked.answer.is_some() || client.closed, "{asked:?} was never answered");
            let timed_out = asked.answer.is_some_and(|answer| answer.timed_out);
            require!(
                !timed_out || self.weather == Weather::Stormy || self.is_ever_blocked(),
                "{asked:?} timed out"
            );
            findings.requests += 1;
            findings.time_outs += u64::from(timed_out);
        }
        for subscription in client.subscriptions.iter().filter(|it| it.waiting && it.wish().is_some()) {
            let is_published = |(id, publication): (usize, &Publication)| {
                publication.of_type == subscription.of_type && !self.history.clients[id].closed
            };
            require!(client.closed || !self.publications().any(is_published), "a subscription still waits");
        }
        let may_be_slow = client.has_stalled && matches!(client.on_slow, OnSlow::Disconnect | OnSlow::Block);
        match client.farewell {
            Some(Code::Slow) if may_be_slow || self.weather == Weather::Stormy || self.is_ever_blocked() => {
                Ok(())
            }
            Some(code) => Err(format!("it was disconnected: {code:?}")),
            None => Ok(()),
        }
    }

    /// Promise 7, and its like for routers: nobody loses by another's slowness, or by a router's joining.
    fn gaps_have_a_cause(&self, client: &Client, findings: &mut Findings) -> Result<(), String> {
        for &(at, item) in &client.stream {
            let Item::Gap { loss, .. } = item else { continue };
            let has_cause = match loss.reason {
                GapReason::Route => self.weather == Weather::Stormy || client.router >= self.founders,
                // Until a first acknowledgement, links upstream may not know that they are to block.
                _ if self.weather == Weather::Stormy
                    && !client
                        .requests()
                        .any(|it| it.acknowledged().is_some_and(|answer| answer.at <= at)) =>
                {
                    true
                }
                // What a `block` subscriber held back comes in a rush when it lets go.
                _ if self.weather == Weather::Stormy || self.is_ever_blocked() => {
                    client.on_slow != OnSlow::Block
                }
                _ => client.has_stalled && client.on_slow == OnSlow::Drop,
            };
            require!(
                has_cause && at < self.calm,
                "nothing caused the gap at {at:?}, under {:?} with the farewell {:?}: {loss:?}",
                client.on_slow,
                client.farewell
            );
            findings.gaps += 1;
        }
        Ok(())
    }

    fn is_ever_blocked(&self) -> bool {
        self.history.clients.iter().any(|client| client.has_stalled && client.on_slow == OnSlow::Block)
    }

    /// Promises 2 to 6, for what one client got from one publisher.
    fn stream(
        &self,
        client: &Client,
        id: usize,
        publication: &Publication,
        findings: &mut Findings,
    ) -> Result<(), String> {
        let (mut next, mut previous, mut announced) = (0, None, false);
        let mut wishes = client.subscriptions.iter().flat_map(|it| &it.versions).flat_map(|it| &it.wish);
        let deferral = if wishes.any(|wish| wish.has_residual) { DEFERRAL } else { Duration::ZERO };
        let mut check = |missed: Range<usize>, between: Between, announced: bool| {
            for number in missed {
                let event = &publication.events[number];
                if let Some(owed) = client
                    .subscriptions
                    .iter()
                    .find(|it| self.is_owed(it, publication, (event, deferral), between))
                {
                    let router = self.history.clients[id].router;
                    require!(
                        announced && event.at < self.calm,
                        "event {number} of client {id} at r{router} was lost unannounced\n  {event:?}\n  {between:?}\n  {owed:?}"
                    );
                    findings.announced_losses += 1;
                }
            }
            Ok(())
        };
        let mut delivered = 0;
        for (place, &(at, item)) in client.stream.iter().enumerate() {
            match item {
                Item::Gap { of_type, .. } => announced |= of_type.is_none_or(|it| it == publication.of_type),
                Item::Event(stamp) if stamp.publisher == id => {
                    require!(stamp.number >= next, "{stamp:?} came at {at:?}, after event {}", next - 1);
                    check(next..stamp.number, Between { previous, next: Some(at) }, announced)?;
                    (next, previous, announced) = (stamp.number + 1, Some(place), false);
                    delivered += 1;
                }
                Item::Event(_) => {}
            }
        }
        if !client.closed {
            check(next..publication.events.len(), Between { previous, next: None }, announced)?;
        }
        findings.deliveries += delivered;
        Ok(())
    }

    /// Whether a subscription was promised an event that did not come. It was not if it may have been tested
    /// against a later filter, which it fails; and it was tested within `deferral` of being read.
    fn is_owed(
        &self,
        subscription: &Subscription,
        publication: &Publication,
        (event, deferral): (&Published, Duration),
        between: Between,
    ) -> bool {
        let (versions, Some(last_read)) = (&subscription.versions, event.last_read) else { return false };
        if subscription.of_type != publication.of_type {
            return false;
        }
        if event.at >= self.calm {
            return subscription.wish().is_some_and(|wish| wish.matches(event.content));
        }
        let before_event = |answer: &Answer| answer.at < event.at;
        let acknowledged = |nth: usize| Some((nth, versions[nth].asked.acknowledged().filter(before_event)?));
        let Some((current, _)) = (0..versions.len()).rev().find_map(acknowledged) else { return false };
        let mut overlapping =
            versions[current..].iter().filter(|version| version.asked.at <= last_read + deferral);
        if !overlapping.all(|version| version.wish.as_ref().is_some_and(|wish| wish.matches(event.content))) {
            return false;
        }
        // A notice is for those who still subscribe when the loss is found.
        let ended = versions.last().filter(|version| version.wish.is_none()).map(|version| version.asked.at);
        if ended.is_some_and(|ended| between.next.is_none_or(|next| ended <= next)) {
            return false;
        }
        // Nothing is owed between two that never reach each other.
        let (_, first) = (0..versions.len()).find_map(acknowledged).expect("the current version is one");
        let advertised = publication.advertised.acknowledged().map_or(event.at, |answer| answer.at);
        between.next.is_some()
            || between.previous.is_some_and(|previous| previous >= first.place)
            || first.at.max(advertised) < self.first_fault
    }
}

/// The delivered events of the same publisher on either side of a missing one.
#[derive(Clone, Copy, Debug)]
struct Between {
    /// Its place in the stream.
    previous: Option<usize>,
    /// When it came.
    next: Option<Duration>,
}
