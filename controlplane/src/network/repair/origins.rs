//! The other routers as origins: what each has last said, whether it can be reached, and what its going has cost.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::{InterfaceId, Origin};
use tamis_store::digest;
use tamis_wire::message::history::{Progress, whole_nanos};
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::repair::{OriginNews, OriginState, Publisher};
use tamis_wire::message::{Code, Refusal};

use super::MEMORY;
use crate::network::Context;
use crate::network::link::Links;
use crate::network::topology::Tree;
use crate::tuning::ms;

/// Those that have gone count too, and make way first.
const MAX_ORIGINS: usize = 8_192;
const MAX_SOURCES: usize = 1 << 16;
/// A source may have moved to another router, and finished there, so long before its first is missed.
const NOTICING: Duration = Duration::from_secs(10);

/// The types of which events may be missing.
#[derive(Clone)]
pub(super) enum Lost {
    Any,
    /// By the digests of their names.
    Types(BTreeSet<u64>),
}

impl Lost {
    pub fn has(&self, type_name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Types(types) => !types.is_empty() && types.contains(&digest(type_name)),
        }
    }
}

#[derive(Default)]
pub(super) struct Origins {
    /// By epoch.
    known: BTreeMap<u64, Known>,
    /// The version of each that a link's peer has.
    told: BTreeMap<InterfaceId, BTreeMap<u64, u64>>,
    /// By digest: the origin at which each source has last turned up, and when its publishers left there.
    sources: BTreeMap<u64, (u64, Option<Instant>)>,
    has_news: bool,
    is_table_stale: bool,
}

struct Known {
    state: Arc<OriginState>,
    /// Its clock is at least so far ahead of this router's.
    clock_offset_ns: i64,
    absence: Option<Absence>,
}

#[derive(Clone, Copy)]
struct Absence {
    since: Instant,
    /// Whether subscribers here may have missed events of it, and have been told of no gap.
    is_owed: bool,
    is_given_up: bool,
}

impl Origins {
    pub fn get(&self, origin: u64) -> Option<&OriginState> {
        Some(&self.known.get(&origin)?.state)
    }

    pub fn reachable(&self) -> impl Iterator<Item = &OriginState> {
        self.known.values().filter(|known| known.absence.is_none()).map(|known| &*known.state)
    }

    pub fn is_reachable(&self, origin: u64) -> bool {
        self.known.get(&origin).is_some_and(|known| known.absence.is_none())
    }

    pub fn is_given_up(&self, origin: u64) -> bool {
        self.known.get(&origin).and_then(|known| known.absence).is_some_and(|absence| absence.is_given_up)
    }

    /// An error ends the link.
    pub fn handle_news(
        &mut self,
        from: InterfaceId,
        news: OriginNews,
        context: &Context<'_>,
    ) -> Result<(), Refusal> {
        let OriginNews { state, clock_ns, absent_ms } = news;
        let held = self.known.get(&state.epoch);
        if held.is_none() && self.known.len() >= MAX_ORIGINS {
            return Err(Refusal::new(Code::Limit, format!("a network has at most {MAX_ORIGINS} origins")));
        }
        let told = self.told.entry(from).or_default().entry(state.epoch).or_default();
        *told = (state.version.saturating_add(1)).max(*told);
        if held.is_some_and(|held| held.state.version >= state.version) {
            return Ok(());
        }
        let since = context.now.checked_sub(ms(absent_ms).min(MEMORY)).unwrap_or(context.now);
        let fresh = Absence { since, is_owed: since > context.history.started(), is_given_up: false };
        // One that is out of reach has lived on elsewhere, so what it has cost is judged anew.
        let renewed = |old: Absence| Absence {
            since: since.max(old.since),
            is_owed: old.is_owed || fresh.is_owed,
            ..fresh
        };
        let absence = held.map_or(Some(fresh), |held| held.absence.map(renewed));
        let (old, new) = (held.map_or(vec![], |held| held.state.publishers.clone()), &state.publishers);
        for publisher in new.iter().filter(|it| !old.contains(it)) {
            self.handle_listed(state.epoch, publisher, context.now);
        }
        for publisher in old.iter().filter(|it| !new.contains(it)) {
            self.handle_unlisted(state.epoch, publisher, context.now);
        }
        let clock_offset_ns = clock_ns.wrapping_sub(context.now_ns()).cast_signed();
        self.known.insert(state.epoch, Known { state, clock_offset_ns, absence });
        (self.has_news, self.is_table_stale) = (true, true);
        Ok(())
    }

    pub fn handle_listed(&mut self, origin: u64, &Publisher { source, .. }: &Publisher, now: Instant) {
        if self.sources.len() >= MAX_SOURCES {
            self.sources.retain(|_, (_, left)| left.is_none_or(|left| now - left < NOTICING));
            self.sources.pop_first();
        }
        self.sources.insert(source, (origin, None));
    }

    pub fn handle_unlisted(&mut self, origin: u64, Publisher { source, .. }: &Publisher, now: Instant) {
        if let Some((_, left)) = self.sources.get_mut(source).filter(|(at, _)| *at == origin) {
            *left = Some(now);
        }
    }

    pub fn handle_link_left(&mut self, link: InterfaceId) {
        self.told.remove(&link);
    }

    /// There is a new tree, in the place of one that `was_numbered`.
    pub fn handle_tree(&mut self, tree: &Tree, was_numbered: bool, now: Instant) {
        for known in self.known.values_mut().filter(|known| !tree.next_hops.contains_key(&known.state.router))
        {
            known.absence.get_or_insert(Absence { since: now, is_owed: was_numbered, is_given_up: false });
        }
        self.has_news = true;
    }

    /// Gives up those that have been absent for `hold`. Returns the next of them whose loss is yet to be announced,
    /// once it is known how far it had come.
    pub fn poll_given_up(
        &mut self,
        now: Instant,
        hold: Duration,
        has_progress: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        self.known.iter_mut().find_map(|(&origin, known)| {
            let absence = known
                .absence
                .as_mut()
                .filter(|it| !it.is_given_up && now - it.since >= hold && has_progress(origin))?;
            (absence.is_given_up, self.is_table_stale) = (true, true);
            absence.is_owed.then_some(origin)
        })
    }

    /// Forgets those that have been absent for long, and names them.
    pub fn poll_forgotten(&mut self, now: Instant) -> Vec<u64> {
        let memory = if self.known.len() > MAX_ORIGINS / 2 { NOTICING } else { MEMORY };
        let is_old = |_: &u64, known: &mut Known| {
            known.absence.is_some_and(|it| it.is_given_up && now - it.since >= memory)
        };
        let forgotten = Vec::from_iter(self.known.extract_if(.., is_old).map(|(origin, _)| origin));
        for origin in &forgotten {
            self.told.values_mut().for_each(|told| _ = told.remove(origin));
            self.is_table_stale = true;
        }
        forgotten
    }

    /// What somebody with this progress may have missed of an origin that is gone. A source that has gone on
    /// elsewhere is no loss to one who `knows` it, since its numbers tell what is missing.
    pub fn lost(
        &self,
        origin: u64,
        progress: &Progress,
        own: &OriginState,
        knows: impl Fn(u64) -> bool,
    ) -> Lost {
        let Some(Known { state, absence: Some(absence), .. }) = self.known.get(&origin) else {
            return Lost::Any;
        };
        if progress.version > state.version {
            return Lost::Any;
        }
        let has_reached = |arrivals: &[u64]| progress.epoch == origin && progress.has_reached(arrivals);
        if state.last.as_deref().is_some_and(has_reached) {
            return Lost::Types(BTreeSet::new());
        }
        let has_gone_on = |source: u64| {
            let has_finished = |&(at, left): &(u64, Option<Instant>)| {
                at != origin && left.is_some_and(|left| left + NOTICING >= absence.since)
            };
            self.reachable().chain([own]).any(|other| other.publishers.iter().any(|it| it.source == source))
                || self.sources.get(&source).is_some_and(has_finished)
        };
        // A source may have gone on at a router that has gone since. That one's loss is judged in its turn.
        let went_later = |other: &&Known| {
            other.absence.is_some_and(|it| it.since > absence.since && (it.is_owed || !absence.is_owed))
        };
        let is_judged_later = |publisher: &Publisher| {
            self.known.values().filter(went_later).any(|other| other.state.publishers.contains(publisher))
        };
        let cut_off = state.publishers.iter().filter(|it| {
            it.source == 0 || !(knows(it.source) && (has_gone_on(it.source) || is_judged_later(it)))
        });
        let types = BTreeSet::from_iter(cut_off.map(|publisher| publisher.type_digest));
        if has_reached(&state.finished) && !types.contains(&0) { Lost::Types(types) } else { Lost::Any }
    }

    /// Tells each peer in the tree what it does not know, of this router's `own` state too, which may have changed.
    pub fn poll_transmit(
        &mut self,
        (own, has_changed): (&Arc<OriginState>, bool),
        tree: &Tree,
        links: &mut Links,
        context: &mut Context<'_>,
    ) {
        if !std::mem::take(&mut self.has_news) && !has_changed {
            return;
        }
        for known in self.known.values_mut().filter(|known| tree.next_hops.contains_key(&known.state.router))
        {
            self.is_table_stale |= known.absence.take().is_some_and(|absence| absence.is_given_up);
        }
        let (now, now_ns) = (context.now, context.now_ns());
        let others = self.known.values().map(|known| OriginNews {
            state: known.state.clone(),
            clock_ns: now_ns.saturating_add_signed(known.clock_offset_ns),
            absent_ms: known.absence.map_or(0, |absence| (now - absence.since).as_millis() as u64),
        });
        let all =
            Vec::from_iter(others.chain([OriginNews { state: own.clone(), clock_ns: now_ns, absent_ms: 0 }]));
        for link in links.in_tree_mut().filter(|link| link.has_repair()) {
            let told = self.told.entry(link.interface()).or_default();
            // Versions are kept plus one, so that 0 stands for none.
            let mut is_news = |state: &OriginState| {
                let next = state.version.saturating_add(1);
                let known = told.entry(state.epoch).or_default();
                std::mem::replace(known, next.max(*known)) < next
            };
            let origins = Vec::from_iter(all.iter().filter(|news| is_news(&news.state)).cloned());
            if !origins.is_empty() {
                link.send(&LinkMessage::Origins { origins }, context.outbox);
            }
        }
    }

    /// All that are known, as the cores must know them, if that has changed.
    pub fn poll_table(&mut self, own: &OriginState, context: &Context<'_>) -> Option<Arc<[Origin]>> {
        if !std::mem::take(&mut self.is_table_stale) {
            return None;
        }
        let states = self.known.values().map(|known| &*known.state).chain([own]);
        let superseded = BTreeSet::from_iter(states.flat_map(|state| &state.earlier_epochs));
        // A router without a name goes by its address, and every host may have the wildcard.
        let is_wildcard = |name: &str| name.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_unspecified());
        let names = self.reachable().chain([own]).map(|state| &*state.name);
        let names = BTreeSet::from_iter(names.filter(|name| !is_wildcard(name)));
        let table = self.known.values().map(|Known { state, clock_offset_ns, absence }| Origin {
            epoch: state.epoch,
            version: state.version,
            earlier_epochs: state.earlier_epochs.clone(),
            name: state.name.as_str().into(),
            key: state.key.clone(),
            clock_offset_ns: *clock_offset_ns,
            is_active: state.active_since_ns.is_some(),
            is_superseded: superseded.contains(&state.epoch),
            is_replaced: absence.is_some() && names.contains(&*state.name),
            gone_ns: absence
                .filter(|it| it.is_given_up)
                .map(|it| context.now_ns().saturating_sub(whole_nanos(context.now - it.since))),
        });
        Some(table.collect())
    }
}
