//! A follower's side of the other routers' events: a trail for each origin, and what its cursor says of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tamis_wire::frame::{Frame, TypeId};
use tamis_wire::message::history::{Mark, Progress, Stamp};
use tamis_wire::message::repair::{Begin, Page};
use tamis_wire::message::{GapReason, Loss};

use super::egress::Shared;
use super::recipient::Recipient;
use super::runs::{Feeder, Run};
use super::trail::Trail;
use crate::{Origin, RemotePlan, RemoteStart, Routes, Ticket};

/// The pages of all its origins together, and the part of a queue's limit that they may be.
const PAGES_BYTES: usize = 1 << 20;
const PAGES_SHARE: usize = 4;
const LEAST_PAGE_BYTES: usize = 4 << 10;
/// For so long a cursor keeps an origin that no router knows of.
const MEMORY_NS: u64 = 3_600_000_000_000;

pub struct Remotes {
    plan: RemotePlan,
    /// When it began, by this router's clock, and the time from which it wants nothing, by any.
    times: std::ops::Range<u64>,
    /// Until then, an origin that turns up counts as having been there at the start.
    patient_until: Option<Duration>,
    /// The origins as it last saw them.
    origins: Option<Arc<[Origin]>>,
    remotes: BTreeMap<u64, Remote>,
    /// The epochs that its cursor need name no longer, and still does.
    forgotten: Vec<u64>,
    /// The origins of its cursor that have not turned up in time, until it is told.
    ended: Vec<Progress>,
    is_finishing: bool,
}

struct Remote {
    trail: Trail,
    name: Arc<str>,
    is_gone: bool,
    version: u64,
    /// What the subscriber was last told: an epoch, its arrivals, and whether the origin had ended.
    told: Option<(u64, Vec<u64>, bool)>,
}

impl Remotes {
    pub fn new(mut plan: RemotePlan, until_ns: u64, shared: &Shared) -> Self {
        let patience = if plan.is_patient { shared.settings.repair_hold } else { Duration::ZERO };
        Self {
            forgotten: std::mem::take(&mut plan.forgotten),
            plan,
            times: shared.time_ns..until_ns,
            patient_until: Some(shared.now + patience),
            origins: None,
            remotes: BTreeMap::new(),
            ended: vec![],
            is_finishing: false,
        }
    }

    /// Whether it has had all that there was.
    pub fn is_level(&self) -> bool {
        self.plan.origins.iter().all(|unclaimed| unclaimed.is_ended)
            && self.remotes.values().all(|remote| remote.trail.is_level())
    }

    /// The epochs whose past it is fetching.
    pub fn reading(&self) -> impl Iterator<Item = u64> {
        let behind = self.remotes.values().filter(|remote| !remote.trail.is_level());
        behind.map(|remote| remote.trail.progress().epoch)
    }

    /// It fetches what has arrived by now, and then takes nothing more.
    pub fn finish(&mut self) {
        self.is_finishing = true;
        for remote in self.remotes.values_mut().filter(|remote| !remote.is_gone || !remote.trail.is_level()) {
            remote.trail.finish();
        }
    }

    /// Follows the origins as they come and go. Returns whether anything has changed.
    pub fn review(&mut self, routes: &Routes, recipient: &mut Recipient, shared: &mut Shared) -> bool {
        let has_changed = !self.origins.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, &routes.origins));
        if has_changed {
            self.origins = Some(routes.origins.clone());
            let (superseded, others): (Vec<_>, Vec<_>) =
                routes.origins.iter().partition(|it| it.is_superseded);
            others.into_iter().chain(superseded).for_each(|origin| self.meet(origin, recipient));
            let is_known = |epoch: u64| routes.origins.binary_search_by_key(&epoch, |it| it.epoch).is_ok();
            let unknown =
                self.remotes.extract_if(.., |&epoch, remote| !is_known(epoch) && remote.trail.is_level());
            self.forgotten.extend(unknown.map(|(_, remote)| remote.trail.progress().epoch));
        }
        let is_overdue = self.patient_until.take_if(|until| shared.now >= *until).is_some();
        if is_overdue {
            if self.plan.origins.iter().any(|unclaimed| !unclaimed.is_ended) {
                recipient.push_gap(routes, TypeId::ANY, GapReason::Restart, shared);
            }
            // One may turn up yet, and must not then bring again what the subscriber has had.
            let is_old =
                |unclaimed: &mut Progress| shared.time_ns.saturating_sub(unclaimed.time_ns) > MEMORY_NS;
            self.forgotten.extend(self.plan.origins.extract_if(.., is_old).map(|old| old.epoch));
            for unclaimed in self.plan.origins.iter_mut().filter(|unclaimed| !unclaimed.is_ended) {
                unclaimed.is_ended = true;
                self.ended.push(unclaimed.clone());
            }
        }
        has_changed || is_overdue
    }

    /// Whether it follows an origin, and does not take it to be gone.
    pub fn knows(&self, origin: u64) -> bool {
        self.remotes.get(&origin).is_some_and(|remote| !remote.is_gone)
    }

    /// Whether it knows an origin, and is fetching nothing of it.
    pub fn is_level_with(&self, origin: u64) -> bool {
        self.remotes.get(&origin).is_some_and(|remote| !remote.is_gone && remote.trail.is_level())
    }

    /// Takes live events or a gap. Returns whether it has fallen behind.
    pub fn take(
        &mut self,
        routes: &Routes,
        from: Feeder,
        run: Run<'_>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) -> bool {
        let Some(Remote { trail, .. }) = self.remotes.get_mut(&from.origin) else { return false };
        let (has_backlog, output) = (recipient.has_backlog(), recipient.output());
        let falls_behind = trail.is_level()
            && if run.is_events() {
                !has_backlog && output.would_rather_catch_up(run.frames.len(), run.is_tested, shared)
            } else {
                is_skip(run) && output.would_rather_catch_up(0, false, shared)
            };
        if falls_behind {
            trail.fall_behind();
        } else if let Some(run) = trail.take_live(run, shared) {
            recipient.push(routes, Some(from), run, shared);
        }
        falls_behind
    }

    pub fn take_fetched(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        run: Run<'_>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        if let Some(run) = self.trail_of(ticket).and_then(|trail| trail.take_fetched(Stamp::ALL_STREAMS, run))
        {
            let events = if run.is_events() { run.count.into() } else { 0 };
            recipient.output().sender().count(|flow| &flow.events_replayed, events, shared);
            recipient.push(routes, None, run, shared);
        }
    }

    pub fn handle_page(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        page: Option<Page>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        if let Some(trail) = self.trail_of(ticket) {
            trail.handle_page(Stamp::ALL_STREAMS, page, shared, |run, shared| {
                pass_held(routes, run, recipient, shared)
            });
        }
    }

    /// No page will come, and events of these types may be missing.
    pub fn handle_no_page(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        lost: &[TypeId],
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        let Some(trail) = self.trail_of(ticket) else { return };
        let announce = |recipient: &mut Recipient, shared: &mut Shared| {
            lost.iter().for_each(|&type_id| recipient.push_gap(routes, type_id, GapReason::Route, shared));
        };
        announce(recipient, shared);
        let mut has_held = false;
        trail.go_live(Stamp::ALL_STREAMS, shared, |run, shared| {
            has_held = true;
            pass_held(routes, run, recipient, shared);
        });
        // Events may be missing on either side of those.
        if has_held {
            announce(recipient, shared);
        }
    }

    /// Moves on past what nobody wanted. The end that it may have must be still to come.
    pub fn handle_heads(&mut self, shared: &Shared) {
        for (&origin, remote) in &mut self.remotes {
            remote.trail.handle_heads(shared.heads.of(origin));
        }
    }

    /// Asks for the next pages, if the subscriber has room for them.
    pub fn ask(&mut self, recipient: &mut Recipient, shared: &mut Shared) {
        let (behind, all_bytes) =
            (self.reading().count(), PAGES_BYTES.min(shared.queue_capacity() / PAGES_SHARE));
        if behind == 0 || recipient.output().waiting_bytes() > all_bytes {
            return;
        }
        for Remote { trail, .. } in self.remotes.values_mut() {
            if trail.unasked().next().is_some() && !recipient.is_waiting_in(trail.progress().epoch) {
                let bytes = (all_bytes / behind).max(LEAST_PAGE_BYTES);
                let request = trail.ask(Stamp::ALL_STREAMS, shared.next_ticket(), bytes);
                shared.fetch(recipient.output().sender().id(), request);
            }
        }
    }

    /// Whether the subscriber's cursor lacks an epoch whose events may come.
    pub fn has_new_epochs(&self) -> bool {
        self.remotes.values().any(Remote::is_new)
    }

    /// What has moved since it was last told, or only the new epochs, and the epochs that it may forget. It is told
    /// the names for those here.
    pub fn poll_news(
        &mut self,
        only_new: bool,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) -> (Vec<Progress>, Vec<u64>) {
        let mut moved = std::mem::take(&mut self.ended);
        for remote in self.remotes.values_mut().filter(|remote| !only_new || remote.is_new()) {
            let (progress, is_ended) = (remote.trail.progress(), remote.is_gone && remote.trail.is_level());
            if remote.told.as_ref().is_some_and(|told| {
                (told.0, &told.1, told.2) == (progress.epoch, &progress.arrivals, is_ended)
            }) {
                continue;
            }
            if remote.is_new() {
                self.forgotten.extend(remote.told.as_ref().map(|told| told.0));
                recipient.send_mark(
                    &Mark::Origin { epoch: progress.epoch, name: remote.name.to_string() },
                    shared,
                );
            }
            remote.told = Some((progress.epoch, progress.arrivals.clone(), is_ended));
            moved.push(Progress {
                time_ns: shared.time_ns,
                is_remote: true,
                is_ended,
                version: progress.version.max(remote.version),
                ..progress.clone()
            });
        }
        (moved, std::mem::take(&mut self.forgotten))
    }

    fn trail_of(&mut self, ticket: Ticket) -> Option<&mut Trail> {
        let trail = &mut self.remotes.get_mut(&ticket.origin).filter(|_| !ticket.is_relayed)?.trail;
        trail.stream_of(ticket).map(|_| trail)
    }

    /// Starts a trail for an origin that has none, from where the cursor or the plan says.
    fn meet(&mut self, origin: &Origin, recipient: &mut Recipient) {
        let is_gone = origin.gone_ns.is_some();
        if let Some(remote) = self.remotes.get_mut(&origin.epoch) {
            remote.version = origin.version;
            if std::mem::replace(&mut remote.is_gone, is_gone) && !is_gone && !self.is_finishing {
                remote.trail.fall_behind();
            }
            return;
        }
        let there = |time_ns: u64| time_ns.saturating_add_signed(origin.clock_offset_ns);
        let mut epochs = origin.earlier_epochs.iter().chain([&origin.epoch]).rev();
        let claimed = epochs.find_map(|&epoch| self.plan.origins.iter().position(|it| it.epoch == epoch));
        let first_epoch = origin.earlier_epochs.first().copied().unwrap_or(origin.epoch);
        let start = if self.patient_until.is_some() { self.plan.start } else { RemoteStart::Now };
        // The links fetch the recent past of an origin that turns up late, and pass it on as if it were live.
        let live_ns = match self.plan.start {
            RemoteStart::Ago(time_ns) | RemoteStart::Resumed { unknown_ns: time_ns, .. } => there(time_ns),
            RemoteStart::Time(time_ns) => time_ns,
            RemoteStart::Now | RemoteStart::Oldest => there(self.times.start),
        };
        let since = |time_ns: u64| Progress::since(first_epoch, time_ns);
        let (mut progress, begin, live_since_ns) =
            match (claimed.map(|at| self.plan.origins.swap_remove(at)), start) {
                (Some(had), _) => {
                    let is_over = had.is_ended && is_gone;
                    (had, (!is_over).then_some(Begin::Progress { forgiven: vec![] }), 0)
                }
                _ if !origin.is_active || origin.is_superseded => return,
                (None, RemoteStart::Now) if is_gone => return,
                // What a restart has wiped out is not held, but an origin that is merely out of reach may hold much.
                (None, RemoteStart::Oldest) if is_gone && origin.is_replaced => return,
                (
                    None,
                    RemoteStart::Ago(time_ns)
                    | RemoteStart::Time(time_ns)
                    | RemoteStart::Resumed { unknown_ns: time_ns, .. },
                ) if origin.gone_ns.is_some_and(|gone_ns| gone_ns < time_ns) => return,
                (None, RemoteStart::Now) => (Progress::since(origin.epoch, live_ns), None, 0),
                (None, RemoteStart::Oldest) => (since(0), Some(Begin::Oldest), there(self.times.start)),
                (None, RemoteStart::Ago(time_ns)) => {
                    (since(there(time_ns)), Some(Begin::Time { is_owed: true }), there(self.times.start))
                }
                (None, RemoteStart::Time(time_ns)) => {
                    (since(time_ns), Some(Begin::Time { is_owed: true }), there(self.times.start))
                }
                (None, RemoteStart::Resumed { from_ns, .. }) => {
                    (since(there(from_ns)), Some(Begin::Time { is_owed: false }), 0)
                }
            };
        progress.since_ns = progress.since_ns.max(self.plan.floor_ns.map_or(0, there));
        // Live events are wanted at once unless it begins later, however wrong the idea of that clock may be.
        let first_ns =
            Some(progress.since_ns).filter(|&since_ns| since_ns > there(self.times.start)).unwrap_or(0);
        let mut trail =
            Trail::new(origin.epoch, progress, recipient.output().sender().traffic().account.clone());
        trail = trail.with_terms(
            first_ns..self.times.end,
            begin.clone().unwrap_or(Begin::Progress { forgiven: vec![] }),
            live_since_ns,
        );
        if begin.is_some() {
            trail.fall_behind();
        }
        if self.is_finishing && (begin.is_some() || !is_gone) {
            trail.finish();
        }
        self.forgotten.retain(|&epoch| epoch != trail.progress().epoch);
        self.remotes.insert(
            origin.epoch,
            Remote { trail, name: origin.name.clone(), is_gone, version: origin.version, told: None },
        );
    }
}

impl Remote {
    fn is_new(&self) -> bool {
        self.told.as_ref().is_none_or(|told| told.0 != self.trail.progress().epoch)
    }
}

/// An answer may have overtaken the live events that a trail has held, so they are tested again.
fn pass_held(routes: &Routes, run: Run<'_>, recipient: &mut Recipient, shared: &mut Shared) {
    recipient.push(routes, None, Run { is_tested: !run.is_events(), ..run }, shared);
}

/// Whether this is the gap of a link that was too slow, and has skipped what the origin may still hold.
fn is_skip(mut run: Run<'_>) -> bool {
    let loss = Frame::split_off(&mut run.frames).and_then(|frame| frame.decode::<Loss>().ok());
    run.stamp.is_some_and(|stamp| !stamp.is_recorded())
        && loss.is_some_and(|it| it.reason == GapReason::QueueFull)
}
