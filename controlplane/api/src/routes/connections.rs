//! Connections.

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tamis_controlplane::admin::ConnectionView;
use tamis_controlplane::counters::Traffic;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::page::{self, Listed, Page, Search};
use super::status::{Counts, counts};
use crate::{Context, Json, Path, Problem, Query};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(list_connections)).routes(routes!(
        show_connection,
        change_connection,
        end_connection
    ))
}

/// A client's connection, or a link's.
#[derive(Serialize, ToSchema)]
struct Connection {
    id: u64,
    /// `greeting`, `client`, `link` or `closing`.
    phase: &'static str,
    /// What it calls itself.
    name: String,
    address: String,
    /// What carries its events: `tcp`, `udp` or `shm`.
    transport: &'static str,
    /// The name of its token.
    token: String,
    core: usize,
    age_seconds: f64,
    /// `drop`, `disconnect`, `block` or `conflate:FIELD`.
    on_slow: String,
    subscriptions: usize,
    /// The types that it has advertised.
    publishes: Vec<String>,
    /// How far it lags: the bytes that wait to be sent to it.
    queued_bytes: u64,
    /// The bytes of events that wait to be tested, because its filters cost more than its share.
    untested_bytes: u64,
    /// What is charged to it.
    memory_bytes: usize,
    /// How many publishers it is holding back.
    holding: u64,
    /// Whether the router is holding it back.
    paused: bool,
    /// `events_in`, `events_out` and the other counters of `/v1/stats`.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, u64>)]
    flow: Counts,
    events_dropped: u64,
    /// `events_dropped`, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    drops: Counts,
}

impl From<ConnectionView> for Connection {
    fn from(view: ConnectionView) -> Self {
        let drops = counts(view.traffic.drops.readings());
        Self {
            id: view.connection,
            phase: view.phase,
            name: view.name,
            address: view.address,
            transport: view.transport,
            token: view.token,
            core: view.core,
            age_seconds: view.age.as_secs_f64(),
            on_slow: view.on_slow.to_string(),
            subscriptions: view.subscriptions,
            publishes: view.publishes,
            queued_bytes: view.traffic.queued_bytes.get(),
            untested_bytes: view.traffic.untested_bytes.get(),
            memory_bytes: view.traffic.account.bytes(),
            holding: view.traffic.holding.get(),
            paused: view.traffic.paused.get() > 0,
            flow: counts(view.traffic.flow.readings()),
            events_dropped: drops.values().sum(),
            drops,
        }
    }
}

impl Listed for ConnectionView {
    fn key(&self) -> String {
        self.connection.to_string()
    }

    fn bytes(&self) -> usize {
        self.publishes.iter().map(String::len).sum()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// The `next` of the page before.
    from: Option<u64>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
    /// Only those that have bytes queued or have lost events, the worst first, on one page.
    lagging: Option<bool>,
    /// Only those whose filters have cost `residual_work`, the most first, on one page.
    costly: Option<bool>,
    /// Those that are charged the most memory first, on one page.
    largest: Option<bool>,
    /// Only those with this text in their name, address or token, in any letter case. With an order above, it looks at
    /// the first 1,000.
    search: Option<String>,
}

/// The connections, oldest first
#[utoipa::path(get, path = "/v1/connections", tag = "connections", params(Listing),
    responses((status = OK, description = "One page", body = Page<Connection>)))]
async fn list_connections(
    State(context): State<Context>,
    Query(Listing { from, limit, lagging, costly, largest, search }): Query<Listing>,
) -> Result<Json<Page<Connection>>, Problem> {
    let (limit, search, context) = (page::limit(limit)?, Search::new(search)?, &context);
    let is_found = |view: &ConnectionView| {
        search
            .as_ref()
            .is_none_or(|search| [&view.name, &view.address, &view.token].iter().any(|it| search.is_in(it)))
    };
    let fetch = async move |from: Option<String>, limit| {
        let from = from.and_then(|from| from.parse().ok()).unwrap_or(0);
        Ok(context.ask(move |control| Page::first(limit, control.view().connections(from))).await?)
    };
    let ranks: [(_, Ranking); 3] = [(lagging, lag), (costly, cost), (largest, size)];
    let from = from.map(|from| from.to_string());
    let page = match ranks.into_iter().find(|&(is_asked, _)| is_asked == Some(true)) {
        Some((_, rank)) => {
            let ranked = worst(context, rank, if search.is_some() { page::MAX_ITEMS } else { limit }).await?;
            Page::first(limit, ranked.into_iter().filter(is_found).take(limit))
        }
        None if search.is_some() => Page::search((from, limit), &fetch, is_found).await?,
        None => fetch(from, limit).await?,
    };
    Ok(Json(page.map(Connection::from)))
}

/// How badly a connection does. With zeros it is not listed.
type Rank = (u64, u64);
type Ranking = fn(&Traffic) -> Rank;

pub fn lag(traffic: &Traffic) -> Rank {
    (traffic.queued_bytes.get() + traffic.untested_bytes.get(), traffic.drops.total())
}

pub fn cost(traffic: &Traffic) -> Rank {
    (traffic.flow.residual_work.get(), traffic.untested_bytes.get())
}

fn size(traffic: &Traffic) -> Rank {
    (traffic.account.bytes() as u64, 1)
}

/// The `limit` connections that rank highest. The control thread looks through them a stretch at a time.
pub async fn worst(context: &Context, rank: Ranking, limit: usize) -> Result<Vec<ConnectionView>, Problem> {
    const STRETCH: usize = 1024;
    let (mut lags, mut next) = (vec![], Some(0));
    while let Some(from) = next {
        let stretch: Vec<_> =
            context.ask(move |control| control.view().traffic(from).take(STRETCH).collect()).await?;
        next = stretch.get(STRETCH - 1).map(|(last, _)| last + 1);
        let found = stretch.iter().map(|(id, traffic)| (rank(traffic), *id));
        lags.extend(found.filter(|&(lag, _)| lag > (0, 0)));
    }
    lags.sort_unstable_by(|a, b| b.cmp(a));
    lags.truncate(limit);
    Ok(context
        .ask(move |control| lags.iter().filter_map(|&(_, id)| control.view().connection(id).ok()).collect())
        .await?)
}

/// One connection
#[utoipa::path(get, path = "/v1/connections/{id}", tag = "connections", params(("id" = u64, Path)),
    responses((status = OK, description = "The connection", body = Connection)))]
async fn show_connection(
    State(context): State<Context>,
    Path(id): Path<u64>,
) -> Result<Json<Connection>, Problem> {
    Ok(Json(context.ask(move |control| control.view().connection(id)).await??.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ConnectionChange {
    /// `drop`, `disconnect`, `block` or `conflate:FIELD`.
    #[schema(example = "disconnect")]
    on_slow: String,
}

/// Change what happens when a client falls behind
#[utoipa::path(patch, path = "/v1/connections/{id}", tag = "connections", params(("id" = u64, Path)),
    request_body = ConnectionChange, responses((status = OK, description = "Changed", body = Connection)))]
async fn change_connection(
    State(context): State<Context>,
    Path(id): Path<u64>,
    Json(change): Json<ConnectionChange>,
) -> Result<Json<Connection>, Problem> {
    let policy = change.on_slow.parse()?;
    let changed = context
        .ask(move |control| control.change_on_slow(id, policy).and_then(|()| control.view().connection(id)));
    let view = changed.await??;
    context.in_force().await?;
    Ok(Json(view.into()))
}

/// End a connection, once its queue has drained
#[utoipa::path(delete, path = "/v1/connections/{id}", tag = "connections", params(("id" = u64, Path)),
    responses((status = NO_CONTENT, description = "It is closing")))]
async fn end_connection(State(context): State<Context>, Path(id): Path<u64>) -> Result<StatusCode, Problem> {
    context.ask(move |control| control.operate(|it| it.disconnect(id))).await??;
    Ok(StatusCode::NO_CONTENT)
}
