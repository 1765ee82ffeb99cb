//! Subscribing by server-sent events.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tamis_controlplane::memory::Term;
use tamis_session::{Gap, Notice, Question, Ready, Session};
use tamis_wire::filter::{Params, Warning, warnings};
use tamis_wire::message::OnSlow;
use tamis_wire::message::history::{Cursor, PlaceError, Since, Until};
use tamis_wire::message::values::Viewing;
use tamis_wire::{Schema, text};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params;
use crate::connection::Connection;
use crate::places::Place;
use crate::{Caller, Context, Json, Path, Problem, Query};

/// Proxies end a response that stays silent.
const KEEPALIVE: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 16 << 10;
/// What a stream holds beside its session: the chunks that wait for its socket, and the socket pair's buffer.
const STREAM_BYTES: usize = 160 << 10;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(subscribe)).routes(routes!(subscribe_by_post))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wish {
    /// Without it, every event of the type.
    filter: Option<String>,
    /// `drop`, `disconnect`, `block`, `catch-up` or `conflate:FIELD`.
    on_slow: Option<String>,
    /// End the stream after this many events.
    #[param(value_type = Option<u64>, minimum = 1)]
    count: Option<NonZeroU64>,
    /// Begin in the past: `start`, a duration such as `10s`, or a time.
    since: Option<String>,
    /// End there: `now`, or a time.
    until: Option<String>,
    /// Give each event an `id`. A request that has one as its `Last-Event-ID` goes on from there.
    #[serde(default)]
    resume: bool,
    /// A live view of a keyed type: the newest event of each key that matches, and then the changes.
    #[serde(default)]
    current: bool,
    /// At most one event for each key of a keyed type in this time, such as `500ms`: the newest.
    every: Option<String>,
    /// A field that the type lacks counts as absent until it appears.
    #[serde(default)]
    late_fields: bool,
}

impl Wish {
    const KEYS: [&str; 9] =
        ["filter", "on_slow", "count", "since", "until", "resume", "current", "every", "late_fields"];

    /// How it wants to view current values, if it does.
    fn viewing(&self) -> Result<Option<Viewing>, Problem> {
        let every = self.every.as_deref().map(text::parse_duration).transpose();
        let every = every.map_err(|cause| Problem::invalid(format!("`every`: {cause}")))?.unwrap_or_default();
        Ok((self.current || !every.is_zero()).then_some(Viewing { is_current: self.current, every }))
    }

    /// The request for positions, if it needs them.
    fn follow(&self, last_id: Option<&str>, policy: &OnSlow) -> Result<Option<Question>, Problem> {
        let since = parse("`Last-Event-ID`", last_id)?
            .map(Since::Cursor)
            .or(parse("`since`", self.since.as_deref())?);
        let until: Option<Until> = parse("`until`", self.until.as_deref())?;
        let is_needed = self.resume || since.is_some() || until.is_some() || *policy == OnSlow::CatchUp;
        Ok(is_needed.then(|| Question::Follow(since.unwrap_or_default(), until.unwrap_or_default())))
    }
}

fn parse<T: FromStr<Err = PlaceError>>(name: &str, text: Option<&str>) -> Result<Option<T>, Problem> {
    text.map(str::parse).transpose().map_err(|error| Problem::invalid(format!("{name}: {error}")))
}

/// Subscribe
///
/// The response starts once the subscription is in force, with the comment `: subscribed`; or with `: waiting`
/// if the type is not declared yet. A comment `: warning` follows for each likely mistake in the filter. Each event
/// is an unnamed message. A message named `gap` stands where events were lost, with `reason` and `count`. One named
/// `end` is the last, and says why, unless `until` has been reached: then the last is named `done`.
///
/// With `current=true`, a message named `current` follows the values so far, and one named `left` has the fields of a key
/// that has left the view.
///
/// `param.NAME=VALUE` gives the filter's `:NAME` a value; for `IN :NAME`, values between commas.
#[utoipa::path(get, path = "/v1/events/{type}", tag = "events", params(("type" = String, Path), Wish),
    responses((status = OK, description = "Server-sent events", content(("text/event-stream")))))]
async fn subscribe(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    Query(wish): Query<Wish>,
    Query(query): Query<Vec<(String, String)>>,
    Extension(place): Extension<Place>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let last_id =
        headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?")).filter(|id| !id.is_empty());
    let policy = wish.on_slow.as_deref().map(str::parse).transpose()?.unwrap_or_default();
    let (params, follow) = (
        params::from_query(wish.filter.as_deref().unwrap_or_default(), &Wish::KEYS, &query)?,
        wish.follow(last_id, &policy)?,
    );
    let (params, viewing) =
        (if wish.late_fields { params.with_late_fields() } else { params }, wish.viewing()?);
    let mut connection = Connection::open(&context, &caller, "HTTP subscriber").await?;
    connection.charge(STREAM_BYTES, Term::Lasting, "a stream of events")?;
    for question in follow.into_iter().chain((policy != OnSlow::Drop).then_some(Question::SetOnSlow(policy)))
    {
        connection.session().ask(question);
        connection.settle().await?;
    }
    if let Some(viewing) = viewing {
        connection.session().make_viewer(viewing, false)?;
        connection.settle().await?;
    }
    let filter = wish.filter.unwrap_or_default();
    let id = connection.session().subscribe_unchecked(&type_name, &filter, params.clone());
    connection.settle().await?;
    connection.session().start_reading();
    connection.send().await;
    let opening = if connection.session().is_waiting(id) { b": waiting\n\n" } else { SUBSCRIBED };
    let schema = connection.session().schema(&type_name).cloned();
    let notes = context.aside(move || Ok(warning_comments(schema.as_deref(), &filter, &params))).await?;
    let (left, has_ids) = (wish.count.map_or(u64::MAX, NonZeroU64::get), wish.resume || last_id.is_some());
    let feed = Feed { connection, left, ids: has_ids.then(Ids::default) };
    let chunks = stream::iter([[opening, &notes].concat()]).chain(stream::unfold(feed, Feed::next_chunk));
    place.leave();
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        ("x-accel-buffering", "no"),
        ("connection", "close"),
    ];
    Ok((headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LongFilter {
    #[schema(example = "price > 100")]
    filter: String,
}

/// Subscribe with a filter that is too long for a URL
///
/// It is `GET /v1/events/{type}` with the filter in the body.
#[utoipa::path(post, path = "/v1/events/{type}/stream", tag = "events", params(("type" = String, Path), Wish),
    request_body = LongFilter, responses((status = OK, description = "Server-sent events", content(("text/event-stream")))))]
async fn subscribe_by_post(
    (context, caller, place): (State<Context>, Extension<Caller>, Extension<Place>),
    type_name: Path<String>,
    Query(wish): Query<Wish>,
    query: Query<Vec<(String, String)>>,
    headers: HeaderMap,
    Json(LongFilter { filter }): Json<LongFilter>,
) -> Result<Response, Problem> {
    if wish.filter.is_some() {
        return Err(Problem::invalid("the filter is in the body, so the query may have none"));
    }
    subscribe(context, caller, type_name, Query(Wish { filter: Some(filter), ..wish }), query, place, headers)
        .await
}

const SUBSCRIBED: &[u8] = b": subscribed\n\n";

fn warning_comments(schema: Option<&Schema>, filter: &str, params: &Params) -> Vec<u8> {
    let comment = |warning: Warning| format!(": warning: {}\n\n", warning.to_string().replace('\n', "\n: "));
    warnings(schema, filter, params).into_iter().flat_map(|it| comment(it).into_bytes()).collect()
}

/// It reads from the router only as fast as the caller reads from it, so a slow caller meets its policy.
struct Feed {
    connection: Connection,
    /// The events still to send. Zero ends the stream.
    left: u64,
    ids: Option<Ids>,
}

/// The ids of a stream's messages, which are cursors.
#[derive(Default)]
struct Ids {
    last: Option<Cursor>,
}

impl Ids {
    /// The latest sources that an id names. It must fit in a header.
    const SOURCES: usize = 2;
    /// The same for the streams that are ahead of their origins' others. Events of further ones may come again.
    const STREAMS: usize = 64;

    /// Appends an `id` line, if the session has moved on. Returns whether it has.
    fn put(&mut self, session: &Session, chunk: &mut Vec<u8>) -> bool {
        let Some(mut cursor) = session.cursor().cloned() else { return false };
        cursor.sources.drain(..cursor.sources.len().saturating_sub(Self::SOURCES));
        let mut streams_left = Self::STREAMS;
        for origin in &mut cursor.origins {
            origin.ahead.truncate(streams_left);
            streams_left -= origin.ahead.len();
        }
        let has_moved = self.last.as_ref() != Some(&cursor);
        if has_moved {
            chunk.extend(format!("id: {cursor}\n").as_bytes());
            self.last = Some(cursor);
        }
        has_moved
    }

    /// A message with only an id, which moves a browser's own past what did not match.
    fn put_alone(&mut self, session: &Session, chunk: &mut Vec<u8>) {
        if self.put(session, chunk) {
            chunk.push(b'\n');
        }
    }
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
                    self.ids.iter_mut().for_each(|ids| _ = ids.put(session, chunk));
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
                    Notice::End => {
                        self.ids.iter_mut().for_each(|ids| _ = ids.put(session, chunk));
                        put_message("done", &json!({}), chunk);
                        self.left = 0;
                    }
                    Notice::Left(left) => {
                        chunk.extend(b"event: left\ndata: ");
                        tamis_wire::json::write_key(
                            &left.event(),
                            &[],
                            &[(tamis_wire::json::LEFT, "true")],
                            chunk,
                        );
                        chunk.extend(b"\n\n");
                    }
                    Notice::Current => put_message("current", &json!({}), chunk),
                    Notice::Level | Notice::Matched(..) => {}
                },
                None => {
                    self.ids.iter_mut().for_each(|ids| ids.put_alone(session, chunk));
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
