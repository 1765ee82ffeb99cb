//! The peers that this router dials, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A name that leads to this router itself may later lead elsewhere, but seldom does.
const SELF_RETRY: Duration = Duration::from_secs(60);

pub(crate) struct Peer {
    /// When to dial next. None while it is being dialled, or is linked.
    due: Option<Instant>,
    backoff: Duration,
    /// Whether the first attempt has ended, either way.
    tried: bool,
    /// Whether this attempt has reached this router itself, and whether the last one did.
    refused_by_itself: bool,
    pub leads_here: bool,
    pub problem: Option<String>,
}

#[derive(Default)]
pub(crate) struct Peers(pub BTreeMap<String, Peer>);

impl Peers {
    /// Returns whether it is new.
    pub fn add(&mut self, address: &str, now: Instant) -> bool {
        let is_new = !self.0.contains_key(address);
        let peer = Peer {
            due: Some(now),
            backoff: FIRST_RETRY,
            tried: false,
            refused_by_itself: false,
            leads_here: false,
            problem: None,
        };
        self.0.entry(address.to_owned()).or_insert(peer);
        is_new
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<String> {
        let take = |(address, peer): (&String, &mut Peer)| {
            peer.due.take_if(|due| *due <= now)?;
            Some(address.clone())
        };
        self.0.iter_mut().filter_map(take).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().filter_map(|peer| peer.due).min()
    }

    /// Until then, a publisher cannot know who might be listening.
    pub fn all_tried(&self) -> bool {
        self.0.values().all(|peer| peer.tried)
    }

    pub fn linked(&mut self, address: &str) {
        if let Some(peer) = self.0.get_mut(address) {
            (peer.tried, peer.leads_here, peer.problem) = (true, false, None);
        }
    }

    /// A link that has lasted is dialled again at once; one that fails at once, ever more slowly.
    pub fn proved(&mut self, address: &str) {
        self.0.entry(address.to_owned()).and_modify(|peer| peer.backoff = FIRST_RETRY);
    }

    /// It is no fault, as every router of a group may be given the same list. The attempt then fails.
    pub fn leads_here(&mut self, address: &str) {
        self.0.entry(address.to_owned()).and_modify(|peer| peer.refused_by_itself = true);
    }

    /// `jitter`, from 0 to 1, keeps routers that lost the same peer from dialling in step.
    pub fn failed(&mut self, address: &str, problem: String, now: Instant, longest: Duration, jitter: f64) {
        let Some(peer) = self.0.get_mut(address) else { return };
        peer.leads_here = std::mem::take(&mut peer.refused_by_itself);
        let problem = if peer.leads_here { super::ITSELF.to_owned() } else { problem };
        if !peer.leads_here && peer.problem.as_ref() != Some(&problem) {
            tracing::warn!(peer = address, problem, "no link to a peer; dialling again");
        }
        let wait = if peer.leads_here { SELF_RETRY } else { peer.backoff.min(longest) };
        peer.due = Some(now + wait.mul_f64(0.5 + jitter / 2.0));
        peer.backoff = (peer.backoff * 2).min(longest);
        (peer.tried, peer.problem) = (true, Some(problem));
    }
}
