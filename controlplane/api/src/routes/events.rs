//! Publishing JSON, and subscribing by server-sent events.

use std::convert::Infallible;
use std::num::NonZeroU64;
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
use tamis_controlplane::memory::Term;
use tamis_session::{Gap, Notice, Publication, Question, Ready};
use tamis_wire::filter::{Params, Warning, warnings};
use tamis_wire::{EventBuilder, Schema};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::connection::Connection;
use crate::places::Place;
use crate::{Caller, Context, Json, Path, Problem, Query};

const MEDIA_TYPES: [&str; 3] = ["application/json", "application/x-ndjson", "application/jsonl"];
/// Short objects can stand for long events, so the limit on a body does not bound these.
const MAX_FRAMES_BYTES: usize = 64 << 20;
/// Proxies end a response that stays silent.
const KEEPALIVE: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 16 << 10;
/// What a stream holds beside its session: the chunks that wait for its socket, and the socket pair's buffer.
const STREAM_BYTES: usize = 160 << 10;
/// A shorter body is read at once, and does not wait behind other callers' long work.
const LONG_BODY_BYTES: usize = 4 << 10;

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
    let mut connection = Connection::open(&context, &caller, "HTTP publisher").await?;
    let publication = advertise(&mut connection, &type_name).await?;
    let is_long = body.len() > LONG_BODY_BYTES;
    let encoding = move || encode(&body, &publication, &mut connection).map(|count| (connection, count));
    let (mut connection, published) = if is_long { context.aside(encoding).await? } else { encoding()? };
    connection.session().sync();
    connection.settle().await?;
    Ok(Json(Published { published }))
}

/// Prepares to publish a type as the router has it.
async fn advertise(connection: &mut Connection, type_name: &str) -> Result<Publication, Problem> {
    connection.session().ask(Question::Describe(type_name.to_owned()));
    connection.settle().await?;
    let schema = connection.session().schema(type_name).cloned();
    let schema = schema.ok_or_else(|| Problem::not_found("the type is gone"))?;
    connection.session().ask(Question::Advertise(schema.clone()));
    connection.settle().await?;
    Ok(connection.session().publication(schema)?)
}

/// Adds the body's events to the session's output, and returns their number.
fn encode(body: &[u8], publication: &Publication, connection: &mut Connection) -> Result<u64, Problem> {
    let max_event_bytes = connection.session().terms().unwrap_or_default().max_event_bytes;
    let (mut builder, mut count) = (EventBuilder::new(publication.schema().clone()), 0);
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
            connection.session().publish(publication, event)?;
            connection.charge(0, Term::Brief, "the events")?;
            if connection.session().poll_output().len() > MAX_FRAMES_BYTES {
                return too_large(format!(
                    "the events take over {} MiB: send fewer at once",
                    MAX_FRAMES_BYTES >> 20
                ));
            }
        }
    }
    Ok(count)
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
/// if the type is not declared yet. A comment `: warning` follows for each likely mistake in the filter. Each event is an unnamed message. A message named `gap` stands where events
/// were lost, with `reason` and `count`; one named `end` is the last, and says why.
#[utoipa::path(get, path = "/v1/events/{type}", tag = "events", params(("type" = String, Path), Wish),
    responses((status = OK, description = "Server-sent events", content(("text/event-stream")))))]
async fn subscribe(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    Query(wish): Query<Wish>,
    Extension(place): Extension<Place>,
) -> Result<Response, Problem> {
    let mut connection = Connection::open(&context, &caller, "HTTP subscriber").await?;
    connection.charge(STREAM_BYTES, Term::Lasting, "a stream of events")?;
    if let Some(policy) = wish.on_slow.as_deref().map(str::parse).transpose()? {
        connection.session().ask(Question::SetOnSlow(policy));
        connection.settle().await?;
    }
    let filter = wish.filter.unwrap_or_default();
    let id = connection.session().subscribe_unchecked(&type_name, &filter, Params::new());
    connection.settle().await?;
    let opening = if connection.session().is_waiting(id) { b": waiting\n\n" } else { SUBSCRIBED };
    let schema = connection.session().schema(&type_name).cloned();
    let notes = context.aside(move || Ok(warning_comments(schema.as_deref(), &filter))).await?;
    let feed = Feed { connection, left: wish.count.map_or(u64::MAX, NonZeroU64::get) };
    let chunks = stream::iter([[opening, &notes].concat()]).chain(stream::unfold(feed, Feed::next_chunk));
    place.leave();
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        ("x-accel-buffering", "no"),
        ("connection", "close"),
    ];
    Ok((headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response())
}

const SUBSCRIBED: &[u8] = b": subscribed\n\n";

fn warning_comments(schema: Option<&Schema>, filter: &str) -> Vec<u8> {
    let comment = |warning: Warning| format!(": warning: {}\n\n", warning.to_string().replace('\n', "\n: "));
    warnings(schema, filter, &Params::new()).into_iter().flat_map(|it| comment(it).into_bytes()).collect()
}

/// It reads from the router only as fast as the caller reads from it, so a slow caller meets its policy.
struct Feed {
    connection: Connection,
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
        let session = self.connection.session();
        while self.left > 0 && chunk.len() < CHUNK_BYTES {
            match session.poll_message()? {
                Some(Ready::Event(place)) => {
                    let event = session.delivery(place)?.event();
                    chunk.extend(b"data: ");
                    tamis_wire::json::write_event(&event, &[], &[], chunk);
                    chunk.extend(b"\n\n");
                    self.left -= 1;
                }
                Some(Ready::Notice(notice)) => match *notice {
                    Notice::Gap(Gap { reason, count, .. }) => {
                        put_message("gap", &json!({ "reason": reason, "count": count }), chunk);
                    }
                    Notice::Active(_) => chunk.extend(SUBSCRIBED),
                    Notice::Ended(_, refusal) => return Err(refusal.into()),
                },
                None => {
                    session.check_open()?;
                    break;
                }
            }
        }
        // A few large events may wait to be sent, and a chunk of small ones is part of the stream's own memory.
        let large_bytes = if chunk.len() > 2 * CHUNK_BYTES { 2 * chunk.capacity() } else { 0 };
        self.connection.charge(STREAM_BYTES + large_bytes, Term::Brief, "this stream's events")?;
        if chunk.is_empty() {
            match tokio::time::timeout(KEEPALIVE, self.connection.read()).await {
                Ok(read) => read?,
                Err(_) => chunk.extend(b":\n\n"),
            }
        }
        Ok(())
    }
}

fn put_message(name: &str, data: &impl Serialize, chunk: &mut Vec<u8>) {
    chunk.extend(format!("event: {name}\ndata: {}\n\n", json!(data)).as_bytes());
}
