//! Streams and sources.

use std::time::Duration;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use tamis_store::{History, Stream};
use tamis_wire::Value;
use tamis_wire::text::Plain;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::page::{self, Listed, Page};
use crate::{Context, Json, Problem, Query};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(list_streams))
}

/// An ordered, numbered sequence of events.
#[derive(Serialize, ToSchema)]
pub struct StreamView {
    /// As in `_stream`: a source's full name and its run, or else an epoch and a number.
    pub stream: String,
    /// The router at which its events enter.
    origin: String,
    /// As in `_source`. Null unless a publisher named it.
    pub source: Option<String>,
    /// The name of its publishers' token.
    token: String,
    /// The number of its newest event.
    newest: Option<u64>,
    /// The oldest number that history holds.
    oldest: Option<u64>,
    /// When its newest event arrived.
    last_seen: Option<String>,
    /// How long ago that was.
    pub silent_seconds: Option<f64>,
    /// Whether any publisher is connected.
    connected: bool,
    /// How many are.
    pub publishers: u64,
    #[serde(skip)]
    key: (usize, u32),
}

impl StreamView {
    fn of(key: (usize, u32), stream: &Stream, origin: &str, now_ns: u64) -> Self {
        let name = |source: &str| source.rsplit_once('@').map_or(source, |(name, _)| name).to_owned();
        let publishers = stream.publishers();
        Self {
            stream: stream
                .source()
                .map_or_else(|| format!("{:016x}.{}", stream.epoch(), stream.id()), ToString::to_string),
            origin: origin.to_owned(),
            source: stream.source().map(|source| name(source)),
            token: stream.token().to_string(),
            newest: stream.next().map(|next| next - 1),
            oldest: stream.oldest(),
            last_seen: stream.last_ns().map(|time| Plain(Value::Timestamp(time as i64)).to_string()),
            silent_seconds: stream
                .last_ns()
                .map(|time| Duration::from_nanos(now_ns.saturating_sub(time)).as_secs_f64()),
            connected: publishers > 0,
            publishers,
            key,
        }
    }

    /// The streams from this key on.
    pub fn all(history: &History, origin: &str, from: (usize, u32)) -> impl Iterator<Item = Self> {
        let now_ns = history.now_ns();
        history.streams_from(from).map(move |(key, stream)| Self::of(key, &stream, origin, now_ns))
    }
}

impl Listed for StreamView {
    fn key(&self) -> String {
        ((self.key.0 as u64) << 32 | u64::from(self.key.1)).to_string()
    }

    fn bytes(&self) -> usize {
        self.stream.len()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wish {
    /// An earlier page's `next`.
    from: Option<u64>,
    /// The most items on a page.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

/// Streams and sources, oldest first
#[utoipa::path(get, path = "/v1/streams", tag = "streams", params(Wish),
    responses((status = OK, description = "A page", body = Page<StreamView>)))]
async fn list_streams(
    State(context): State<Context>,
    Query(wish): Query<Wish>,
) -> Result<Json<Page<StreamView>>, Problem> {
    let (limit, from) = (page::limit(wish.limit)?, wish.from.unwrap_or(0));
    let origin = context.ask(|control| control.view().name().to_owned()).await?;
    let streams =
        StreamView::all(&context.router().info().history, &origin, ((from >> 32) as usize, from as u32));
    Ok(Json(Page::first(limit, streams)))
}
