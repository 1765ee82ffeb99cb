//! Probes, and the router's totals.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use tamis_controlplane::admin::TokenView;
use tamis_controlplane::counters::{CoreCounters, Histogram, Reading};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{Context, Json, Problem, RouterInfo};

pub fn probes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(readiness))
}

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(stats))
}

/// Whether every core and the control thread make progress
#[utoipa::path(get, path = "/healthz", tag = "status", responses((status = OK, description = "Alive", body = str)))]
async fn health(State(context): State<Context>) -> Result<&'static str, Problem> {
    check_progress(context.router().info(), Instant::now()).map(|()| "ok\n")
}

/// Whether the router takes new connections
///
/// After its start it waits for the links to its peers, for `timeout.ready_ms` at most.
#[utoipa::path(get, path = "/readyz", tag = "status", responses((status = OK, description = "Ready", body = str)))]
async fn readiness(State(context): State<Context>) -> Result<&'static str, Problem> {
    let router = context.router().info();
    if router.control.is_stopping() {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the router is stopping"));
    }
    if !router.control.is_ready() {
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the router waits for the links to its peers",
        ));
    }
    check_progress(router, Instant::now()).map(|()| "ready\n")
}

fn check_progress(router: &RouterInfo, now: Instant) -> Result<(), Problem> {
    router.stall(now).map_or(Ok(()), |stall| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, stall)))
}

/// Counts by name.
pub type Counts = BTreeMap<String, u64>;

/// Adds up the readings of each name.
pub fn counts(readings: impl IntoIterator<Item = Reading>) -> Counts {
    let mut counts = Counts::new();
    for Reading { name, value, .. } in readings {
        *counts.entry(name.to_owned()).or_default() += value;
    }
    counts
}

/// The router as a whole. Counts run from its start.
#[derive(Serialize, ToSchema)]
struct Stats {
    name: String,
    version: &'static str,
    /// Where clients and peers connect.
    listen: String,
    /// `uring` or `epoll`: the mode really in use.
    io: String,
    /// Where it takes events by UDP.
    udp: Option<String>,
    /// The XDP mode really in use.
    xdp: Option<String>,
    /// Where it takes shared memory.
    shm: Option<String>,
    cores: usize,
    uptime_seconds: f64,
    types: usize,
    subscriptions: usize,
    /// Clients and links.
    connections: usize,
    connections_opened: u64,
    /// The links that are up.
    links: usize,
    /// Whether the routers agree on their tree.
    settled: bool,
    /// The memory in all queues.
    queue_bytes: usize,
    /// All that is charged to clients, queues included.
    memory_bytes: usize,
    /// What `limit.memory_bytes` comes to.
    memory_limit_bytes: usize,
    /// What history holds, in its folder or else in memory.
    history_bytes: usize,
    /// The keys whose current values entered at this router.
    keys: usize,
    /// The current values that it holds for views, from other routers.
    keys_copied: usize,
    /// The views that it serves, for its clients and for other routers.
    views: usize,
    /// One for each link and each type whose events cannot cross it. `GET /v1/links` says why.
    type_conflicts: usize,
    /// The most that it may.
    history_limit_bytes: usize,
    /// For how long back it has every event.
    history_span_seconds: f64,
    /// How often its folder has not taken events, or has not given them back.
    history_disk_failures: u64,
    /// What each token's holders use.
    tokens: Vec<TokenView>,
    /// `events_in`, `events_out`, `bytes_in` and the rest: the counters of `/metrics`, over all cores.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, u64>)]
    flow: Counts,
    events_dropped: u64,
    /// `events_dropped`, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    drops: Counts,
    /// Datagrams received over UDP or shared memory, by outcome.
    #[schema(value_type = BTreeMap<String, u64>)]
    datagrams: Counts,
    /// Connections that have ended, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    disconnects: Counts,
    /// The time that events spend inside a core.
    transit: Durations,
    /// The time from a change of subscription to its acknowledgement.
    update_delay: Durations,
}

/// A histogram.
#[derive(Serialize, ToSchema)]
pub struct Durations {
    /// Each bucket's upper bound. The last bucket has none.
    pub bounds_ns: Vec<u64>,
    /// Each bucket's own count.
    pub counts: Vec<u64>,
    pub sum_ns: u64,
}

impl Durations {
    pub fn of<'a>(histograms: impl IntoIterator<Item = &'a Histogram>) -> Self {
        let bounds = Histogram::default();
        let bounds_ns: Vec<_> =
            bounds.buckets().filter_map(|(bound, _)| Some(bound?.as_nanos() as u64)).collect();
        let mut all = Self { counts: vec![0; bounds_ns.len() + 1], bounds_ns, sum_ns: 0 };
        for histogram in histograms {
            all.counts.iter_mut().zip(histogram.buckets()).for_each(|(sum, (_, count))| *sum += count);
            all.sum_ns = all.sum_ns.wrapping_add(histogram.sum_ns.get());
        }
        all
    }
}

/// The router's totals
#[utoipa::path(get, path = "/v1/stats", tag = "status", responses((status = OK, description = "The totals", body = Stats)))]
async fn stats(State(context): State<Context>) -> Result<Json<Stats>, Problem> {
    let (overview, update_delay) = context
        .ask(|control| (control.view().overview(), Durations::of([control.view().update_delay()])))
        .await?;
    let RouterInfo { address, io, cores, queue_memory, lanes, history, .. } = context.router().info();
    let total =
        |readings: fn(&CoreCounters) -> Vec<Reading>| counts(cores.iter().flat_map(|core| readings(core)));
    let drops = total(|core| core.drops.readings());
    Ok(Json(Stats {
        name: overview.name,
        version: env!("CARGO_PKG_VERSION"),
        listen: address.to_string(),
        io: io.to_string(),
        udp: lanes.udp.map(|address| address.to_string()),
        xdp: lanes.xdp.clone(),
        shm: lanes.shm.clone(),
        cores: cores.len(),
        uptime_seconds: overview.uptime.as_secs_f64(),
        types: overview.types,
        subscriptions: overview.subscriptions,
        connections: overview.connections,
        connections_opened: overview.connections_opened,
        links: overview.links,
        settled: overview.settled,
        queue_bytes: queue_memory.bytes(),
        memory_bytes: overview.memory_bytes,
        memory_limit_bytes: overview.memory_limit_bytes,
        history_bytes: history.bytes(),
        keys: overview.values.keys,
        keys_copied: overview.values.copies,
        views: overview.views,
        type_conflicts: overview.type_conflicts,
        history_limit_bytes: history.limit_bytes(),
        history_span_seconds: history.span().as_secs_f64(),
        history_disk_failures: history.disk_failures(),
        tokens: overview.tokens,
        flow: total(|core| core.flow.readings()),
        events_dropped: drops.values().sum(),
        drops,
        datagrams: total(|core| core.datagrams.readings()),
        disconnects: counts(overview.disconnects),
        transit: Durations::of(cores.iter().map(|core| &core.transit)),
        update_delay,
    }))
}
