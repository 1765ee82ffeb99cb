//! What this router says of itself as an origin: enough for others to tell what they have lost if it dies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ring::signature::KeyPair;
use tamis_store::History;
use tamis_wire::message::link::RouterId;
use tamis_wire::message::repair::{OriginState, Publisher};

use crate::passes::signing_key;

/// More publishers are listed as one of any type.
const MAX_PUBLISHERS: usize = 256;
const MAX_EARLIER_EPOCHS: usize = 16;
/// A publisher stays listed for so long after it has gone, so that one which keeps coming back costs no message.
const LINGER: Duration = Duration::from_secs(1);
/// By then the cores have taken the last events of a router that stops.
const SETTLING: Duration = Duration::from_millis(100);
/// It is sent again so often, since other routers set their idea of its clock by it.
const REFRESH: Duration = Duration::from_secs(600);

pub(super) struct OwnOrigin {
    state: Arc<OriginState>,
    /// Each with how many clients it stands for, and since when those have been none.
    publishers: BTreeMap<Publisher, (usize, Option<Instant>)>,
    has_changed: bool,
    refreshed: Instant,
    stopped: Option<Instant>,
}

impl OwnOrigin {
    pub fn new(router: RouterId, name: String, history: &History) -> Self {
        let earlier = &history.epochs()[..history.epochs().len() - 1];
        let state = OriginState {
            router,
            version: 0,
            name,
            epoch: history.epoch().id,
            earlier_epochs: earlier[earlier.len().saturating_sub(MAX_EARLIER_EPOCHS)..]
                .iter()
                .map(|it| it.id)
                .collect(),
            key: signing_key(history).public_key().as_ref().to_vec(),
            active_since_ns: history.types().next().map(|_| history.epoch().started_ns),
            publishers: vec![],
            finished: vec![],
            last: None,
        };
        Self {
            state: state.into(),
            publishers: BTreeMap::new(),
            has_changed: false,
            refreshed: history.started(),
            stopped: None,
        }
    }

    /// No publisher has come yet.
    pub fn set_history(&mut self, history: &History) {
        *self = Self::new(self.state.router, self.state.name.clone(), history);
    }

    /// As of the last [`poll_changed`](Self::poll_changed).
    pub fn state(&self) -> &Arc<OriginState> {
        &self.state
    }

    pub fn is_active(&self) -> bool {
        self.state.active_since_ns.is_some()
    }

    pub fn add(&mut self, publisher: Publisher, now_ns: u64) {
        if !self.is_active() {
            Arc::make_mut(&mut self.state).active_since_ns = Some(now_ns);
        }
        self.has_changed |= !self.publishers.contains_key(&publisher);
        let (clients, idle_since) = self.publishers.entry(publisher).or_default();
        (*clients, *idle_since) = (*clients + 1, None);
    }

    pub fn remove(&mut self, publisher: Publisher, now: Instant) {
        if let Some((clients, idle_since)) = self.publishers.get_mut(&publisher) {
            *clients -= 1;
            *idle_since = (*clients == 0).then_some(now);
        }
    }

    /// The publishers that this cuts off stay listed, since they have not finished.
    pub fn handle_stop(&mut self, now: Instant) {
        self.stopped.get_or_insert(now);
    }

    /// Returns the publishers that are listed no longer.
    pub fn handle_tick(&mut self, now: Instant, history: &History) -> Vec<Publisher> {
        if let Some(stopped) = self.stopped {
            if self.state.last.is_none() && now - stopped >= SETTLING {
                Arc::make_mut(&mut self.state).last = Some(history.epoch().heads());
                self.has_changed = true;
            }
            return vec![];
        }
        let is_over = |_: &Publisher, (_, idle_since): &mut (usize, Option<Instant>)| {
            idle_since.is_some_and(|since| now - since >= LINGER)
        };
        let finished =
            Vec::from_iter(self.publishers.extract_if(.., is_over).map(|(publisher, _)| publisher));
        if !finished.is_empty() {
            Arc::make_mut(&mut self.state).finished = history.epoch().heads();
        }
        if !finished.is_empty() || now.saturating_duration_since(self.refreshed) >= REFRESH {
            (self.has_changed, self.refreshed) = (true, now);
        }
        finished
    }

    /// Brings its state up to date. Returns whether that has a new version.
    pub fn poll_changed(&mut self) -> bool {
        if self.has_changed {
            let (state, any) = (Arc::make_mut(&mut self.state), Publisher { type_digest: 0, source: 0 });
            state.version += 1;
            state.publishers = if self.publishers.len() > MAX_PUBLISHERS {
                vec![any]
            } else {
                self.publishers.keys().copied().collect()
            };
        }
        std::mem::take(&mut self.has_changed)
    }
}
