//! The current values of a keyed type, a page at a time.
//!
//! A page is a short-lived view. Values come in no order, so it keeps the least keys, and narrows the view to those as it
//! learns where the page ends. So a page of a million keys does not read them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::value::RawValue;
use tamis_controlplane::memory::Term;
use tamis_session::{Notice, Ready};
use tamis_wire::filter::{Param, Params, is_blank};
use tamis_wire::keyed::Key;
use tamis_wire::message::values::Viewing;
use tamis_wire::{Event, Schema, Value};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::page::{self, MAX_BYTES, Page};
use super::params;
use crate::connection::Connection;
use crate::{Caller, Context, Json, Path, Problem, Query};

/// The view is narrowed after so many values that are not for the page, and at most so often.
const STRAYS: usize = 512;
const MAX_NARROWINGS: usize = 16;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(list_values))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// Without it, every key of the type.
    filter: Option<String>,
    /// The `next` of the page before.
    from: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
}

/// The current values, by key
///
/// Each is the newest event of one key, at any router of the network. `param.NAME=VALUE` gives the filter's `:NAME` a value.
#[utoipa::path(get, path = "/v1/current/{type}", tag = "events", params(("type" = String, Path), Listing),
    responses((status = OK, description = "One page", body = Page<serde_json::Value>)))]
async fn list_values(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(type_name): Path<String>,
    Query(listing): Query<Listing>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Json<Page<Box<RawValue>>>, Problem> {
    let (limit, filter) = (page::limit(listing.limit)?, listing.filter.unwrap_or_default());
    let params = params::from_query(&filter, &["filter", "from", "limit"], &query)?;
    let mut connection = Connection::open(&context, &caller, "HTTP reader of values").await?;
    connection.session().make_viewer(Viewing { is_current: true, ..Viewing::default() }, false)?;
    let id = connection.session().subscribe_unchecked(&type_name, &filter, params.clone());
    connection.settle().await?;
    let schema = connection.session().schema(&type_name).cloned();
    let schema =
        schema.ok_or_else(|| Problem::not_found(format!("type `{type_name:.255}` is not declared")))?;
    let mut least = Least::new(schema, listing.from.as_deref(), limit)?;
    loop {
        let session = connection.session();
        match session.poll_message()? {
            Some(Ready::Event(place)) => least.handle_value(&session.delivery(place)?.event()),
            Some(Ready::Notice(notice)) => match *notice {
                Notice::Left(left) => least.handle_left(&left.event()),
                Notice::Ended(_, refusal) => return Err(refusal.into()),
                Notice::Current => return Ok(Json(least.into_page())),
                _ => {}
            },
            None => {
                session.check_open()?;
                if let Some((filter, params)) = least.poll_narrower(&filter, &params) {
                    session.update(id, Some(&filter), params)?;
                    connection.send().await;
                }
                connection.charge(2 * least.bytes, Term::Brief, "a page of values")?;
                connection.read().await?;
            }
        }
    }
}

/// What orders keys: for each field, its [key](Event::key) or its text.
type Rank = Vec<(Option<u64>, Option<Vec<u8>>)>;

fn rank(event: &Event<'_>) -> Rank {
    event
        .schema()
        .key()
        .iter()
        .map(|&field| (event.key(field), event.text(field).map(<[u8]>::to_vec)))
        .collect()
}

/// The values with the least keys from one on.
struct Least {
    schema: Arc<Schema>,
    limit: usize,
    from: Option<(Rank, Key)>,
    /// The least key for which there was no room.
    next: Option<(Rank, Key)>,
    values: BTreeMap<Rank, (Key, Vec<u8>)>,
    bytes: usize,
    strays: usize,
    /// The greatest value of the key's first field that the view has been narrowed to, each time.
    narrowings: Vec<Option<Param>>,
}

impl Least {
    fn new(schema: Arc<Schema>, from: Option<&str>, limit: usize) -> Result<Self, Problem> {
        let read = |text| Key::parse(&schema, &BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
        let from =
            from.map(|text| read(text).ok_or_else(|| Problem::invalid("`from` is not the `next` of a page")));
        let from = from.transpose()?.map(|key| (rank(&key.event(&schema)), key));
        Ok(Self {
            schema,
            limit,
            from,
            next: None,
            values: BTreeMap::new(),
            bytes: 0,
            strays: 0,
            narrowings: vec![],
        })
    }

    fn handle_value(&mut self, event: &Event<'_>) {
        let rank = rank(event);
        if self.from.as_ref().is_some_and(|(from, _)| rank < *from)
            || self.next.as_ref().is_some_and(|(next, _)| rank >= *next)
        {
            self.strays += 1;
            return;
        }
        let mut json = vec![];
        tamis_wire::json::write_event(event, &[], &[], &mut json);
        self.bytes += json.len();
        self.bytes -= self.values.insert(rank, (Key::of(event), json)).map_or(0, |(_, old)| old.len());
        while (self.values.len() > self.limit || (self.bytes > MAX_BYTES && self.values.len() > 1))
            && let Some((rank, (key, json))) = self.values.pop_last()
        {
            (self.next, self.bytes, self.strays) =
                (Some((rank, key)), self.bytes - json.len(), self.strays + 1);
        }
    }

    fn handle_left(&mut self, key: &Event<'_>) {
        self.bytes -= self.values.remove(&rank(key)).map_or(0, |(_, json)| json.len());
    }

    /// The caller's filter, which the router has accepted by itself, within the keys that may still be on the page.
    fn poll_narrower(&mut self, filter: &str, params: &Params) -> Option<(String, Params)> {
        let field = *self
            .schema
            .key()
            .first()
            .filter(|_| self.strays >= STRAYS && self.narrowings.len() < MAX_NARROWINGS)?;
        let bound = |end: &Option<(Rank, Key)>| param_of(end.as_ref()?.1.event(&self.schema).get(field)?);
        let (low, high) = (bound(&self.from), bound(&self.next));
        if self.narrowings.last() == Some(&high) || (low.is_none() && high.is_none()) {
            return None;
        }
        let (name, mut params) =
            (self.schema.fields()[field.index()].name.replace('"', "\"\""), params.clone());
        let mut parts = Vec::from_iter((!is_blank(filter)).then(|| format!("({filter}\n)")));
        for (relation, parameter, value) in [(">=", "_page_from", low), ("<=", "_page_next", high.clone())] {
            if let Some(value) = value {
                parts.push(format!("\"{name}\" {relation} :{parameter}"));
                params = params.with(parameter, value);
            }
        }
        self.narrowings.push(high);
        self.strays = 0;
        Some((parts.join(" AND "), params))
    }

    fn into_page(self) -> Page<Box<RawValue>> {
        let raw =
            |(_, json): (Key, Vec<u8>)| serde_json::from_slice(&json).expect("an event is written as JSON");
        let next = self.next.map(|(_, key)| BASE64_URL_SAFE_NO_PAD.encode(key.as_bytes()));
        Page::new(self.values.into_values().map(raw).collect(), next)
    }
}

/// A value that a filter can compare by order.
fn param_of(value: Value<'_>) -> Option<Param> {
    match value {
        Value::Int(integer) => Some(Param::Int(integer.into())),
        Value::UInt(integer) => Some(Param::Int(integer.into())),
        Value::Float(float) if float.is_finite() => Some(Param::Float(float)),
        Value::Decimal(decimal) => Some(Param::Decimal(decimal)),
        Value::Timestamp(nanos) => Some(Param::Timestamp(nanos)),
        Value::Str(text) => Some(text.into()),
        _ => None,
    }
}
