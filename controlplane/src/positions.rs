//! The clients that have asked for positions: where each may begin, here and with the events of other routers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{InterfaceId, Origin, Plan, RemotePlan, RemoteStart};
use tamis_store::{History, Start, digest};
use tamis_wire::message::history::{Cursor, Pass, Progress, Since, Until, nanos, whole_nanos};
use tamis_wire::message::{Code, GapReason, Refusal};

use crate::access::Grant;
use crate::network::{FIRST_CONTACT, MEMORY};
use crate::passes::{Passes, Verdict};
use crate::tuning::Tuning;

const PAST: &str = "read events from before it subscribed (`history`)";
/// One router knows another's clock less well than this only if their link is very slow.
const CLOCK_ERROR_NS: u64 = 1_000_000_000;
/// The time at which a read from the start begins. In a cursor, 0 says that the read did not go back.
const START_NS: u64 = 1;
/// A cursor that a router has made names no more.
const MAX_ORIGINS: usize = 8_192;
const MAX_SOURCES: usize = 64;

/// How the network stands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// Whether this router has ever had a peer.
    pub is_networked: bool,
    /// Whether a router of release 1 is in view.
    pub is_unnumbered: bool,
    /// Whether this router may have events of its own.
    pub is_active: bool,
}

/// The pass that a follower is to get with its first subscription.
#[derive(Clone, Copy)]
enum PassDue {
    FromThen,
    /// It has shown another router's, which holds from this time.
    From(u64),
    None,
}

pub(crate) struct Positions {
    history: Arc<History>,
    passes: Passes,
    followers: BTreeMap<InterfaceId, PassDue>,
    origins: Arc<[Origin]>,
    standing: Standing,
    /// When events last came from other routers without numbers.
    unnumbered_ns: Option<u64>,
    /// The clients that have resumed since the last poll, each with the digests of the sources in its cursor.
    resumed: Vec<(InterfaceId, BTreeSet<u64>)>,
}

impl Positions {
    pub fn new(history: Arc<History>) -> Self {
        let (followers, origins, standing, unnumbered_ns, resumed) = Default::default();
        Self {
            passes: Passes::new(history.clone()),
            history,
            followers,
            origins,
            standing,
            unnumbered_ns,
            resumed,
        }
    }

    pub fn is_following(&self, client: InterfaceId) -> bool {
        self.followers.contains_key(&client)
    }

    /// Whether every router drops the repeats of a source that has been at another.
    pub fn are_sources_shared(&self) -> bool {
        !self.standing.is_unnumbered
    }

    pub fn handle_standing(&mut self, standing: Standing, now: Instant) {
        self.standing = standing;
        if standing.is_unnumbered {
            self.unnumbered_ns = Some(self.time_ns(now));
        }
    }

    pub fn handle_origins(&mut self, origins: Arc<[Origin]>) {
        self.origins = origins;
    }

    pub fn handle_close(&mut self, client: InterfaceId) {
        self.followers.remove(&client);
        self.resumed.retain(|(other, _)| *other != client);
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
        let remote = RemotePlan { is_patient: self.standing.is_networked, ..RemotePlan::default() };
        let ends_now = until == Until::Now;
        let mut plan = Plan {
            is_held: true,
            start: None,
            times: 0..end_ns,
            ends_now,
            gap: None,
            sources: vec![],
            remote,
        };
        let (mut pass, is_cursor, now_ns) =
            (PassDue::FromThen, matches!(since, Since::Cursor(_)), self.time_ns(now));
        let since_ns = match since {
            Since::Cursor(cursor) => {
                let time_ns = cursor.origins.iter().map(|origin| origin.time_ns).max().unwrap_or(0);
                pass = self.resume(&mut plan, (cursor, time_ns), grant, now_ns)?;
                self.resumed.push((client, plan.sources.iter().map(|source| digest(&source.name)).collect()));
                Some(time_ns)
            }
            Since::Start => {
                (plan.start, plan.times.start, plan.remote.start) =
                    (Some(Start::Oldest), START_NS, RemoteStart::Oldest);
                Some(0)
            }
            Since::Ago(age) => {
                Some(self.go_back(&mut plan, now_ns.saturating_sub(whole_nanos(age)), RemoteStart::Ago))
            }
            Since::Time(time) => Some(self.go_back(&mut plan, nanos(time), RemoteStart::Time)),
            _ => None,
        };
        plan.is_held = since_ns.is_some();
        grant.require(grant.history || is_cursor || !plan.is_held, PAST)?;
        if since_ns.zip(self.unnumbered_ns).is_some_and(|(since_ns, unnumbered_ns)| since_ns <= unnumbered_ns)
        {
            plan.gap.get_or_insert(GapReason::Route);
        }
        self.followers.insert(client, pass);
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

    /// The pass for a client that has just subscribed, if it asked for positions and has none of this router's.
    pub fn poll_pass(&mut self, client: InterfaceId, grant: &Grant, now: Instant) -> Option<Pass> {
        let since_ns = match std::mem::replace(self.followers.get_mut(&client)?, PassDue::None) {
            PassDue::FromThen => self.time_ns(now),
            PassDue::From(since_ns) => since_ns,
            PassDue::None => return None,
        };
        Some(self.passes.sign(grant, since_ns))
    }

    /// The next client that has resumed, with the digests of the sources in its cursor.
    pub fn poll_resumed(&mut self) -> Option<(InterfaceId, BTreeSet<u64>)> {
        self.resumed.pop()
    }

    /// A router that only passes on the events of others has no past of its own to lack.
    fn go_back(&self, plan: &mut Plan, since_ns: u64, remote: fn(u64) -> RemoteStart) -> u64 {
        (plan.start, plan.times.start, plan.remote.start) =
            (Some(Start::of_epoch(0)), since_ns, remote(since_ns));
        let is_origin = self.standing.is_active || !self.origins.iter().any(|origin| origin.is_active);
        plan.gap =
            (is_origin && since_ns < self.history.epochs()[0].started_ns).then_some(GapReason::History);
        since_ns
    }

    /// The cursor was made at about `time_ns`.
    fn resume(
        &self,
        plan: &mut Plan,
        (cursor, time_ns): (Cursor, u64),
        grant: &Grant,
        now_ns: u64,
    ) -> Result<PassDue, Refusal> {
        let began_ns = beginning(&cursor, time_ns).filter(|_| grant.history);
        let Cursor { mut origins, pass, sources, .. } = cursor;
        if origins.len() > MAX_ORIGINS || sources.len() > MAX_SOURCES {
            return Err(Refusal::new(
                Code::Limit,
                "the cursor names more origins or sources than any router would",
            ));
        }
        let verdict = pass.map_or(Verdict::False, |pass| self.passes.check(&pass, grant, &self.origins));
        let (subscribed_ns, pass) = match verdict {
            Verdict::Genuine { since_ns, is_own: true } => (Some(since_ns), PassDue::None),
            Verdict::Genuine { since_ns, .. } => {
                (Some(since_ns.saturating_sub(CLOCK_ERROR_NS)), PassDue::From(since_ns))
            }
            Verdict::Unknown | Verdict::False => (None, PassDue::FromThen),
        };
        let (may_go_back, floor_ns) =
            (grant.history || subscribed_ns.is_some(), subscribed_ns.filter(|_| !grant.history));
        plan.remote.is_patient |= origins.len() > 1;
        let mut own =
            Vec::from_iter(origins.extract_if(.., |origin| self.history.place_of(origin.epoch).is_some()));
        own.sort_by_key(|own| self.history.place_of(own.epoch));
        let is_denied = !may_go_back && !own.is_empty() && verdict == Verdict::False;
        grant.require(!is_denied, format_args!("{PAST}, and the cursor is not its own"))?;
        plan.sources = sources;
        plan.remote.forgotten.extend(own.iter().map(|own| own.epoch));
        if !may_go_back || (own.is_empty() && !plan.remote.is_patient) {
            // Only of an epoch that began later is it sure that the client has had nothing.
            let later = self.history.epochs().iter().position(|epoch| epoch.started_ns > time_ns);
            plan.start = later.filter(|_| may_go_back).map(Start::of_epoch);
            plan.times.start = origins.first().map_or(0, |origin| origin.since_ns).max(floor_ns.unwrap_or(0));
            plan.remote.forgotten.extend(origins.iter().map(|origin| origin.epoch));
            let ended = origins.into_iter().map(|origin| Progress { is_ended: true, ..origin });
            plan.remote.origins = ended.filter(|_| grant.history).collect();
            plan.gap = Some(GapReason::Restart);
            return Ok(pass);
        }
        // The router that made the cursor did not know of the origins that it leaves out, or they had no events.
        let unknown_ns = time_ns
            .saturating_sub(whole_nanos(FIRST_CONTACT))
            .max(subscribed_ns.unwrap_or(0).saturating_sub(CLOCK_ERROR_NS));
        let from_ns = began_ns.unwrap_or(u64::MAX).min(unknown_ns);
        let unknown =
            || Progress { is_remote: true, ..Progress::since(self.history.epochs()[0].id, from_ns) };
        self.resume_here(plan, own.pop().unwrap_or_else(unknown), floor_ns, now_ns);
        let floor_ns = floor_ns.map(|floor_ns| floor_ns.saturating_sub(CLOCK_ERROR_NS));
        let start = RemoteStart::Resumed { unknown_ns, from_ns };
        plan.remote = RemotePlan { origins, start, floor_ns, ..plan.remote.clone() };
        if plan.remote.is_patient && now_ns.saturating_sub(time_ns) > whole_nanos(MEMORY) {
            plan.gap = Some(GapReason::Route);
        }
        Ok(pass)
    }

    fn resume_here(&self, plan: &mut Plan, mut own: Progress, floor_ns: Option<u64>, now_ns: u64) {
        own.since_ns = own.since_ns.max(floor_ns.unwrap_or(0));
        if own.is_remote && self.standing.is_unnumbered {
            self.history.note_unnumbered(now_ns);
        }
        let is_unnumbered = own.is_remote && self.history.pass_unnumbered(&mut own, 0);
        plan.gap = is_unnumbered.then_some(GapReason::Route);
        plan.times.start = own.since_ns;
        plan.start = self.history.place_of(own.epoch).map(|place| Start::At(place, own));
    }

    fn time_ns(&self, now: Instant) -> u64 {
        self.history.time_ns(now.saturating_duration_since(self.history.started()))
    }
}

/// Where in the past the read began that had this cursor at `time_ns`, if it has had nothing of the origins that the
/// cursor leaves out. An older read may have had events of one, and forgotten it.
fn beginning(cursor: &Cursor, time_ns: u64) -> Option<u64> {
    cursor.pass.as_ref().filter(|pass| time_ns.saturating_sub(pass.since_ns) < whole_nanos(MEMORY))?;
    cursor
        .origins
        .iter()
        .filter(|origin| !origin.is_remote && origin.since_ns > 0)
        .map(|origin| origin.since_ns)
        .min()
}
