//! Publishing JSON, and subscribing by server-sent events.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tamis_wire::filter::Params;
use tamis_wire::frame::{self, TypeId};
use tamis_wire::message::{Loss, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::{Event, EventBuilder, Schema};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::session::{Answer, Incoming, Session};
use crate::{Caller, Context, Json, Path, Problem, Query};

const MEDIA_TYPES: [&str; 3] = ["application/json", "application/x-ndjson", "application/jsonl"];
/// Short objects can stand for long events, so the limit on a body does not bound these.
const MAX_FRAMES_BYTES: usize = 64 << 20;
/// Proxies end a response that stays silent.
const KEEPALIVE: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 64 << 10;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(publish, subscribe))
}

#[derive(Serialize, ToSchema)]
struct Published {
    /// How many events the router has taken.
    published: u64,
}

/// Publish events
///
/// The body is one object, a list of them, or one on each line. If any does not fit the type, none is published.
#[utoipa::path(post, path = "/v1/events/{type}", tag = "events", params(("type" = String, Path, example = "quote")),
    request_body(content((serde_json::Value = "application/json"), (String = "application/x-ndjson"))),
    responses((status = OK, description = "The router has taken them all", body = Published)))]
async fn publish(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Published>, Problem> {
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type
        .is_some_and(|given| MEDIA_TYPES.iter().any(|known| known.eq_ignore_ascii_case(given.trim())))
    {
        let detail = format!("the Content-Type must be one of {}", MEDIA_TYPES.join(", "));
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    let body = body.map_err(|error| Problem::new(error.status(), error.body_text()))?;
    let mut session = Session::open(&context, &caller, "HTTP publisher").await?;
    session.ask(|request| Request::Describe { request, type_name }).await?;
    let (type_id, schema) =
        session.described.clone().ok_or_else(|| Problem::not_found("the type is gone"))?;
    session.ask(|request| Request::Advertise { request, schema: schema.clone() }).await?;
    let max_event_bytes = session.max_event_bytes;
    let (frames, published) = context.aside(move || encode(&body, type_id, schema, max_event_bytes)).await?;
    session.exchange(frames, Request::Sync { request: RequestId::default() }).await?;
    Ok(Json(Published { published }))
}

/// The body's events as frames, and their number.
fn encode(
    body: &[u8],
    type_id: TypeId,
    schema: Arc<Schema>,
    max_event_bytes: usize,
) -> Result<(Vec<u8>, u64), Problem> {
    let (mut builder, mut frames, mut count) = (EventBuilder::new(schema), vec![], 0);
    let malformed = |error| Problem::invalid(format!("the body is not JSON: {error}"));
    let too_large = |detail: String| Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    for value in serde_json::Deserializer::from_slice(body).into_iter::<&RawValue>() {
        let value = value.map_err(malformed)?;
        let is_list = value.get().starts_with('[');
        for object in
            if is_list { serde_json::from_str(value.get()).map_err(malformed)? } else { vec![value] }
        {
            count += 1;
            let event = tamis_wire::json::read_event(object.get(), &mut builder)
                .map_err(|error| Problem::invalid(format!("event {count}: {error}")))?;
            if event.as_bytes().len() > max_event_bytes {
                return too_large(format!("event {count} passes `limit.event_bytes`, {max_event_bytes}"));
            }
            frame::put_event(type_id, event.as_bytes(), &mut frames);
            if frames.len() > MAX_FRAMES_BYTES {
                return too_large(format!(
                    "the events take over {} MiB: send fewer at once",
                    MAX_FRAMES_BYTES >> 20
                ));
            }
        }
    }
    Ok((frames, count))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wish {
    /// Without it, every event of the type.
    filter: Option<String>,
    /// `drop`, `disconnect`, `block` or `conflate:FIELD`.
    on_slow: Option<String>,
    /// End the stream after this many events.
    #[param(value_type = Option<u64>, minimum = 1)]
    count: Option<NonZeroU64>,
}

/// Subscribe
///
/// The response starts once the subscription is in force, with the comment `: subscribed`; or with `: waiting`
/// if the type is not declared yet. Each event is an unnamed message. A message named `gap` stands where events
/// were lost, with `reason` and `count`; one named `end` is the last, and says why.
#[utoipa::path(get, path = "/v1/events/{type}", tag = "events", params(("type" = String, Path), Wish),
    responses((status = OK, description = "Server-sent events", content(("text/event-stream")))))]
async fn subscribe(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    Query(wish): Query<Wish>,
) -> Result<Response, Problem> {
    let mut session = Session::open(&context, &caller, "HTTP subscriber").await?;
    if let Some(policy) = wish.on_slow.as_deref().map(str::parse).transpose()? {
        session.ask(|request| Request::SetOnSlow { request, policy }).await?;
    }
    let (id, filter, params) = (SubscriptionId(1), wish.filter.unwrap_or_default(), Params::new());
    let answer = session.ask(|request| Request::Subscribe { request, id, type_name, filter, params }).await?;
    let opening = if answer == Answer::Done { SUBSCRIBED } else { b": waiting\n\n" };
    let feed = Feed { session, left: wish.count.map_or(u64::MAX, NonZeroU64::get) };
    let chunks = stream::iter([opening.to_vec()]).chain(stream::unfold(feed, Feed::next_chunk));
    let headers = [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response())
}

const SUBSCRIBED: &[u8] = b": subscribed\n\n";

/// It reads from the router only as fast as the caller reads from it, so a slow caller meets its policy.
struct Feed {
    session: Session,
    /// The events still to send. Zero ends the stream.
    left: u64,
}

impl Feed {
    async fn next_chunk(mut self) -> Option<(Vec<u8>, Self)> {
        let mut chunk = vec![];
        while self.left > 0 && chunk.is_empty() {
            if let Err(problem) = self.gather(&mut chunk).await {
                put_message("end", &problem, &mut chunk);
                self.left = 0;
            }
        }
        (!chunk.is_empty()).then_some((chunk, self))
    }

    async fn gather(&mut self, chunk: &mut Vec<u8>) -> Result<(), Problem> {
        while self.left > 0
            && chunk.len() < CHUNK_BYTES
            && let Some(incoming) = self.session.next()?
        {
            match incoming {
                Incoming::Event(schema, bytes) => {
                    chunk.extend(b"data: ");
                    tamis_wire::json::write_event(&Event::trusted(schema, bytes), &[], &[], chunk);
                    chunk.extend(b"\n\n");
                    self.left -= 1;
                }
                Incoming::Gap(Loss { reason, count }) => {
                    put_message("gap", &json!({ "reason": reason, "count": count }), chunk);
                }
                Incoming::Reply(Reply::Active { .. }) => chunk.extend(SUBSCRIBED),
                Incoming::Reply(Reply::Ended { refusal, .. } | Reply::Bye { refusal }) => {
                    return Err(refusal.into());
                }
                Incoming::Reply(_) => {}
            }
        }
        if chunk.is_empty() {
            match tokio::time::timeout(KEEPALIVE, self.session.fill()).await {
                Ok(filled) => filled?,
                Err(_) => chunk.extend(b":\n\n"),
            }
        }
        Ok(())
    }
}

fn put_message(name: &str, data: &impl Serialize, chunk: &mut Vec<u8>) {
    chunk.extend(format!("event: {name}\ndata: {}\n\n", json!(data)).as_bytes());
}
