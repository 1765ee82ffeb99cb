//! Holds a history to the promises. It knows nothing of trees or summaries.

use std::ops::Range;
use std::time::Duration;

use tamis_wire::message::{Code, GapReason, OnSlow};

use super::Findings;
use super::history::{Answer, Client, History, Item, Publication, Published, Subscription};
use super::plan::{Plan, ms};
use super::wiring::Death;

/// The longest that a deferred event waits for its test: a handoff and a turn, each at the greatest lag of a core.
const DEFERRAL: Duration = Duration::from_millis(4);

pub struct Judge<'a> {
    pub history: &'a History,
    pub plan: Plan,
    pub deaths: &'a [Death],
    /// The routers that dial nobody. Until one is called, it cannot know that it is part of a network.
    pub lone: &'a [usize],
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
                !timed_out || !client.moves.is_empty() || self.plan.is_stormy() || self.is_ever_blocked(),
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
            Some(Code::Slow) if may_be_slow || self.plan.is_stormy() || self.is_ever_blocked() => Ok(()),
            Some(code) => Err(format!("it was disconnected: {code:?}")),
            None => Ok(()),
        }
    }

    /// Promise 7, and its like for routers: nobody loses by another's slowness, or by a router's joining.
    fn gaps_have_a_cause(&self, client: &Client, findings: &mut Findings) -> Result<(), String> {
        for &(at, item) in &client.stream {
            let Item::Gap { loss, .. } = item else { continue };
            let has_cause = match loss.reason {
                GapReason::Restart | GapReason::Source => self.plan.is_stormy(),
                GapReason::Route => {
                    self.plan.is_stormy() || self.plan.is_upgrading || client.router >= self.plan.founders
                }
                // Until a first acknowledgement, links upstream may not know that they are to block.
                _ if self.plan.is_stormy()
                    && !client
                        .requests()
                        .any(|it| it.acknowledged().is_some_and(|answer| answer.at <= at)) =>
                {
                    true
                }
                // What a `block` subscriber held back comes in a rush when it lets go.
                _ if self.plan.is_stormy() || self.is_ever_blocked() => client.on_slow != OnSlow::Block,
                // So does the past that a router fetches when it joins.
                _ if self.plan.has_slow_readers && client.router >= self.plan.founders => {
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
        findings.moves += client.moves.len() as u64;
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
        let (mut next, mut previous, mut announced) = (0, None, vec![]);
        let deferral = if client.has_residual() { DEFERRAL } else { Duration::ZERO };
        let has_moved = !client.moves.is_empty() || !self.history.clients[id].moves.is_empty();
        let reads_history = client.on_slow == OnSlow::CatchUp && client.has_residual();
        let is_disturbed = has_moved || reads_history || self.plan.has_slow_readers;
        let mut check = |missed: Range<usize>, between: Between, announced: &[(Duration, GapReason)]| {
            for number in missed {
                let event = &publication.events[number];
                if let Some(owed) = client
                    .subscriptions
                    .iter()
                    .find(|it| self.is_owed(it, publication, (event, deferral, is_disturbed), between))
                {
                    let router = self.history.clients[id].router;
                    require!(
                        event.at < self.calm
                            && announced.iter().any(|&gap| self.excuses(gap, client, publication)),
                        "event {number} of client {id} at r{router} was lost with the notices {announced:?}\n  \
                         {event:?}\n  {between:?}\n  {owed:?}"
                    );
                    findings.announced_losses += 1;
                }
            }
            Ok(())
        };
        let has_resent = |_: &_| !self.history.clients[id].moves.is_empty();
        let last_death = publication.origin.filter(has_resent).and_then(|origin| self.death_of(origin));
        let mut delivered = 0;
        for (place, &(at, item)) in client.stream.iter().enumerate() {
            match item {
                Item::Gap { of_type, loss } if of_type.is_none_or(|it| it == publication.of_type) => {
                    announced.push((at, loss.reason));
                }
                Item::Event(stamp) if stamp.publisher == id => {
                    require!(stamp.number >= next, "{stamp:?} came at {at:?}, after event {}", next - 1);
                    check(next..stamp.number, Between { previous, next: Some(at) }, &announced)?;
                    (next, previous) = (stamp.number + 1, Some(place));
                    // The notice of its last origin's death may overtake what a source had sent to the others.
                    announced.retain(|&(at, _)| last_death.is_some_and(|death| at >= death.at));
                    delivered += 1;
                }
                _ => {}
            }
        }
        // A source that stops on its way to another router is as any publisher that has not sent all it had.
        // So is one that has gone on at a router which died cut off, since nobody may have heard of that.
        if !client.closed && publication.origin.is_some() && last_death.is_none_or(|death| death.was_linked) {
            check(next..publication.events.len(), Between { previous, next: None }, &announced)?;
        }
        findings.deliveries += delivered;
        Ok(())
    }

    /// Promise 3: whether a gap may stand for events of this publisher, which must otherwise be fetched again.
    fn excuses(
        &self,
        (at, reason): (Duration, GapReason),
        client: &Client,
        publication: &Publication,
    ) -> bool {
        let has_waited = client.moves.first().is_some_and(|&(moved, _)| at >= moved + ms(self.plan.hold_ms));
        let last_move = client.moves.iter().rfind(|&&(moved, _)| moved <= at);
        let is_stranger =
            reason == GapReason::Restart && last_move.is_some_and(|(_, to)| self.lone.contains(to));
        let is_slow = self.plan.has_slow_readers || (self.plan.has_slow_links && self.plan.is_stormy());
        self.plan.is_upgrading
            || is_stranger
            || publication.origin.is_none_or(|origin| self.death_of(origin).is_some())
            || if reason == GapReason::QueueFull { is_slow } else { has_waited }
    }

    /// The first death of a router since some time.
    fn death_of(&self, (router, since): (usize, Duration)) -> Option<&Death> {
        self.deaths.iter().find(|death| death.router == router && death.at >= since)
    }

    /// Whether a subscription was promised an event that did not come. It was not if it may have been tested
    /// against a later filter, which it fails; and it was tested within `deferral` of being read. One that may
    /// have had to be fetched was tested before the next came.
    fn is_owed(
        &self,
        subscription: &Subscription,
        publication: &Publication,
        (event, deferral, is_disturbed): (&Published, Duration, bool),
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
        let next = between.next.unwrap_or(Duration::MAX);
        let tested = if is_disturbed || next >= self.first_fault { next } else { last_read + deferral };
        let mut overlapping = versions[current..].iter().filter(|version| version.asked.at <= tested);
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
