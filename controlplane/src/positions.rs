//! The clients that have asked for positions: where each may begin, and the passes that let it come back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ring::hmac;
use tamis_dataplane::{InterfaceId, Plan};
use tamis_store::{History, Start};
use tamis_wire::message::history::{Cursor, Pass, Since, Until, nanos, whole_nanos};
use tamis_wire::message::{Code, GapReason, Refusal};

use crate::access::Grant;
use crate::tuning::Tuning;

const SIGNATURE_BYTES: usize = 16;
const PAST: &str = "read events from before it subscribed (`history`)";

pub(crate) struct Positions {
    history: Arc<History>,
    key: hmac::Key,
    /// Each with whether it has a pass.
    followers: BTreeMap<InterfaceId, bool>,
    /// When the router last had a link or a peer. Its history has none of their events.
    linked_ns: Option<u64>,
}

impl Positions {
    pub fn new(history: Arc<History>) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, history.secret());
        Self { history, key, followers: BTreeMap::new(), linked_ns: None }
    }

    pub fn is_following(&self, client: InterfaceId) -> bool {
        self.followers.contains_key(&client)
    }

    /// The router has a link or a peer at this time.
    pub fn handle_linked(&mut self, now: Instant) {
        self.linked_ns = Some(self.time_ns(now));
    }

    pub fn handle_close(&mut self, client: InterfaceId) {
        self.followers.remove(&client);
    }

    /// Works out what a client is to be sent, as far as its token may read it.
    pub fn handle_follow(
        &mut self,
        (client, grant): (InterfaceId, &Grant),
        since: Since,
        until: Until,
        now: Instant,
    ) -> Result<Plan, Refusal> {
        let end_ns = if let Until::Time(time) = until { nanos(time) } else { u64::MAX };
        let mut plan =
            Plan { is_held: true, start: None, times: 0..end_ns, ends_now: until == Until::Now, gap: None };
        let (mut has_pass, is_cursor) = (false, matches!(since, Since::Cursor(_)));
        let since_ns = match since {
            Since::Cursor(cursor) => {
                has_pass = self.resume(&mut plan, &cursor, grant)?;
                Some(cursor.progress.time_ns)
            }
            Since::Start => {
                plan.start = Some(Start::Oldest);
                Some(0)
            }
            Since::Ago(age) => {
                Some(self.go_back(&mut plan, self.time_ns(now).saturating_sub(whole_nanos(age))))
            }
            Since::Time(time) => Some(self.go_back(&mut plan, nanos(time))),
            _ => None,
        };
        plan.is_held = since_ns.is_some();
        grant.require(grant.history || is_cursor || !plan.is_held, PAST)?;
        if since_ns.zip(self.linked_ns).is_some_and(|(since_ns, linked_ns)| since_ns <= linked_ns) {
            plan.gap.get_or_insert(GapReason::Route);
        }
        self.followers.insert(client, has_pass);
        Ok(plan)
    }

    /// Refuses a durable sync if nothing is put on a disk.
    pub fn check_storage(&self, tuning: &Tuning) -> Result<(), Refusal> {
        let cause = match (self.history.is_on_disk(), tuning.history_bytes) {
            (false, _) => "it runs without `--history DIR`",
            (true, 0) => "its `history.bytes` is 0",
            (true, _) => return Ok(()),
        };
        Err(Refusal::new(Code::Conflict, format!("the router cannot store events durably: {cause}")))
    }

    /// The pass for a client that has just subscribed, if it asked for positions and has none.
    pub fn poll_pass(&mut self, client: InterfaceId, grant: &Grant, now: Instant) -> Option<Pass> {
        let had_pass = std::mem::replace(self.followers.get_mut(&client)?, true);
        (!had_pass).then(|| self.sign(grant, self.time_ns(now)))
    }

    fn go_back(&self, plan: &mut Plan, since_ns: u64) -> u64 {
        (plan.start, plan.times.start) = (Some(Start::At(0, vec![])), since_ns);
        plan.gap = (since_ns < self.history.epochs()[0].started_ns).then_some(GapReason::History);
        since_ns
    }

    /// Returns whether the cursor's pass is good.
    fn resume(
        &self,
        plan: &mut Plan,
        Cursor { progress, pass, .. }: &Cursor,
        grant: &Grant,
    ) -> Result<bool, Refusal> {
        let pass = pass.as_ref().filter(|pass| self.is_genuine(pass, grant));
        let (epochs, may_go_back) = (self.history.epochs(), grant.history || pass.is_some());
        plan.times.start =
            progress.since_ns.max(pass.filter(|_| !grant.history).map_or(0, |pass| pass.since_ns));
        match epochs.iter().position(|epoch| epoch.id == progress.epoch) {
            Some(place) => {
                grant.require(may_go_back, format_args!("{PAST}, and the cursor is not its own"))?;
                let arrivals =
                    progress.arrivals.iter().zip(epochs[place].heads()).map(|(&own, head)| own.min(head));
                plan.start = Some(Start::At(place, arrivals.collect()));
            }
            // Only of an epoch that began later is it sure that the client has had nothing.
            None => {
                let later = epochs.iter().position(|epoch| epoch.started_ns > progress.time_ns);
                plan.start = later.filter(|_| may_go_back).map(|place| Start::At(place, vec![]));
                plan.gap = Some(GapReason::Restart);
            }
        }
        Ok(pass.is_some())
    }

    fn sign(&self, grant: &Grant, since_ns: u64) -> Pass {
        let tag = hmac::sign(&self.key, &[&since_ns.to_le_bytes(), grant.name.as_bytes()].concat());
        Pass { since_ns, signature: tag.as_ref()[..SIGNATURE_BYTES].to_vec() }
    }

    /// The signatures are compared through their own, so that the time taken tells nothing of the right one.
    fn is_genuine(&self, pass: &Pass, grant: &Grant) -> bool {
        let expected = hmac::sign(&self.key, &self.sign(grant, pass.since_ns).signature);
        hmac::verify(&self.key, &pass.signature, expected.as_ref()).is_ok()
    }

    fn time_ns(&self, now: Instant) -> u64 {
        self.history.time_ns(now.saturating_duration_since(self.history.started()))
    }
}
