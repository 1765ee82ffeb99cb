//! What the holders of each token use together, against its [quotas](Quotas).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tamis_dataplane::Quota;
use tamis_wire::message::{Code, Refusal};

use crate::access::{Access, Quotas};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// A count with a limit. Sessions and the catalog share it, on the one control thread.
pub(crate) struct Allowance {
    token: Arc<str>,
    what: &'static str,
    limit: AtomicU64,
    used: AtomicU64,
}

impl Allowance {
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Refuses if there is no room for one more.
    pub fn check(&self) -> Result<(), Refusal> {
        let Self { token, what, .. } = self;
        let limit = self.limit.load(Relaxed);
        if self.used() < limit {
            return Ok(());
        }
        let message = format!("token `{token}` has reached its quota of {limit} {what} (`max_{what}`)");
        Err(Refusal::new(Code::Limit, message))
    }

    pub fn take(&self) {
        self.used.store(self.used() + 1, Relaxed);
    }

    pub fn give_back(&self) {
        debug_assert!(self.used() > 0);
        self.used.store(self.used() - 1, Relaxed);
    }

    fn new(token: Arc<str>, what: &'static str) -> Self {
        Self { token, what, limit: AtomicU64::new(u64::MAX), used: AtomicU64::new(0) }
    }
}

/// One token's.
pub(crate) struct Usage {
    pub connections: Allowance,
    pub subscriptions: Allowance,
    /// The part that cores enforce.
    pub quota: Arc<Quota>,
}

/// By name, so a token keeps its usage when its secret or its quotas change.
#[derive(Default)]
pub(crate) struct Tokens {
    usages: BTreeMap<String, Arc<Usage>>,
    /// Those of the tokens that are in force.
    quotas: BTreeMap<String, Quotas>,
    /// The quotas that limit events, each with its rate.
    rates: Vec<(Arc<Quota>, u64)>,
    /// When events were first and last added to those.
    refilled: Option<(Instant, Duration)>,
}

impl Tokens {
    pub fn get(&self, name: &str) -> Option<&Arc<Usage>> {
        self.usages.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Usage)> {
        self.usages.iter().map(|(name, usage)| (name.as_str(), &**usage))
    }

    pub fn quotas(&self, name: &str) -> Quotas {
        self.quotas.get(name).copied().unwrap_or_default()
    }

    /// These are the tokens from now on. One that is gone is kept while it holds anything.
    pub fn handle_access(&mut self, access: &Access) {
        self.usages.retain(|_, usage| Arc::strong_count(usage) > 1 || usage.quota.bytes() > 0);
        self.rates.clear();
        self.quotas.clear();
        let Access::Tokens(grants) = access else { return };
        for grant in grants.values() {
            let usage = self.usages.entry(grant.name.clone()).or_insert_with(|| {
                let [connections, subscriptions] = ["connections", "subscriptions"]
                    .map(|what| Allowance::new(grant.name.as_str().into(), what));
                Arc::new(Usage {
                    connections,
                    subscriptions,
                    quota: Arc::new(Quota::new(grant.name.clone())),
                })
            });
            let Quotas { max_connections, max_subscriptions, max_memory_bytes, max_events_per_second } =
                grant.quotas;
            self.quotas.insert(grant.name.clone(), grant.quotas);
            usage.connections.limit.store(max_connections.unwrap_or(u64::MAX), Relaxed);
            usage.subscriptions.limit.store(max_subscriptions.unwrap_or(u64::MAX), Relaxed);
            usage.quota.set_limits(max_memory_bytes.map(|bytes| bytes as usize), max_events_per_second);
            self.rates.extend(max_events_per_second.map(|rate| (usage.quota.clone(), rate)));
        }
    }

    /// Adds the events that each token has earned. They are counted from the start, so no fraction is lost.
    pub fn handle_tick(&mut self, now: Instant) {
        let (start, last) = self.refilled.unwrap_or((now, Duration::ZERO));
        self.refilled = Some((start, now - start));
        for (quota, rate) in &self.rates {
            let earned = |time: Duration| time.as_nanos() * u128::from(*rate) / NANOS_PER_SECOND;
            quota.add_events((earned(now - start) - earned(last)).try_into().unwrap_or(u64::MAX));
        }
    }
}
