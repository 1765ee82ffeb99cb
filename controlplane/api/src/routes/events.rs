//! Publishing JSON.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tamis_controlplane::memory::Term;
use tamis_session::{Publication, Question, Session};
use tamis_wire::EventBuilder;
use tamis_wire::keyed::no_key;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::connection::Connection;
use crate::{Caller, Context, Json, Path, Problem, Query};

const MEDIA_TYPES: [&str; 3] = ["application/json", "application/x-ndjson", "application/jsonl"];
/// Short objects can stand for long events, so the limit on a body does not bound these.
const MAX_FRAMES_BYTES: usize = 64 << 20;
/// A shorter body is read at once, and does not wait behind other callers' long work.
const LONG_BODY_BYTES: usize = 4 << 10;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(publish))
}

#[derive(Serialize, ToSchema)]
struct Published {
    /// How many events the router has taken.
    published: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Terms {
    /// Answer only once the events are on the router's disk.
    #[serde(default)]
    durable: bool,
}

/// Publish events
///
/// The body is one object, a list of them, or one on each line. If any does not fit the type, none is published.
/// An object with `"_delete": true` deletes its key.
#[utoipa::path(post, path = "/v1/events/{type}", tag = "events", params(("type" = String, Path, example = "quote"), Terms),
    request_body(content((serde_json::Value = "application/json"), (String = "application/x-ndjson"))),
    responses((status = OK, description = "The router has taken them all", body = Published)))]
async fn publish(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    Query(terms): Query<Terms>,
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
    if terms.durable {
        // A router that cannot store says so before anything is published.
        connection.session().make_durable();
        connection.session().sync();
    }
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
            let (event, is_delete) = tamis_wire::json::read_change(object.get(), &mut builder)
                .map_err(|error| Problem::invalid(format!("event {count}: {error}")))?;
            if let Some(field) = event.missing_key() {
                return Err(Problem::invalid(format!("event {count}: {}", no_key(event.schema(), field))));
            }
            if event.as_bytes().len() > max_event_bytes {
                return too_large(format!("event {count} passes `limit.event_bytes`, {max_event_bytes}"));
            }
            let put = if is_delete { Session::delete } else { Session::publish };
            put(connection.session(), publication, event)?;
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
