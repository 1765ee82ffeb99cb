//! What a filter becomes, and why it matches an event or does not.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tamis_controlplane::admin::{KeySlots, residual_work};
use tamis_controlplane::memory::{self, Charge};
use tamis_wire::codec::Codec;
use tamis_wire::filter::boxes::Values;
use tamis_wire::filter::{Filter, NormalForm, Params, TermText, Verdict, warnings};
use tamis_wire::message::SubscriptionId;
use tamis_wire::{EventBuilder, Schema, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::{self, Members};
use super::subscriptions::Key;
use crate::{Caller, Context, Json, Path, Problem};

/// The most memory that compiling and describing a filter takes, for each of its bytes.
const WORKING_FACTOR: usize = 64;
/// A filter that needs no more than this is explained out of the reserve.
const BRIEF_BYTES: usize = 256 << 10;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(explain)).routes(routes!(explain_subscription))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Question {
    #[serde(rename = "type")]
    #[schema(example = "quote")]
    type_name: String,
    #[serde(default)]
    #[schema(example = "price > 100")]
    filter: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Members,
    /// An event to try it on.
    #[schema(value_type = Option<Object>)]
    event: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
struct Explanation {
    /// The filter as it was understood, with its parameters filled in.
    filter: String,
    /// The filter of the caller's token, which is ANDed to it in all that follows.
    entitlement: Option<String>,
    /// What is accepted, but is likely a mistake.
    warnings: Vec<String>,
    /// The filter matches where any of these does.
    normal_form: Vec<Term>,
    cost: Cost,
    /// Whether the event would be delivered; null without an event.
    matches: Option<bool>,
    /// How each test came out for the event, in the order written.
    tests: Vec<Test>,
}

#[derive(Serialize, ToSchema)]
struct Term {
    /// A box, which the index finds: one condition per field or derived key.
    conditions: Vec<String>,
    /// What is then tested on each event in the box.
    residual: Option<String>,
    /// All of these, one by one, each with how this router would test it now.
    plan: Vec<Step>,
}

#[derive(Serialize, ToSchema)]
struct Step {
    condition: String,
    kind: Kind,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = StepKind)]
enum Kind {
    /// On a field, in the index.
    Box,
    /// On an expression that is computed once for an event, in the index.
    DerivedKey,
    /// Evaluated for each event in the box.
    Residual,
}

#[derive(Serialize, ToSchema)]
struct Cost {
    boxes: usize,
    conditions: usize,
    derived_keys: usize,
    residuals: usize,
    /// Boxes with a residual and no condition but `IS NOT NULL`. Each is tested on nearly every event of the type.
    unindexed: usize,
    /// What its residuals are charged for a small event that lies in all of its boxes. See `share.residual_work`.
    work: usize,
}

#[derive(Serialize, ToSchema)]
struct Test {
    condition: String,
    /// Null is unknown, as for an absent field. Only true delivers.
    result: Option<bool>,
}

/// Explain a filter
///
/// It takes the right to read, or to subscribe to the type.
#[utoipa::path(post, path = "/v1/explain", tag = "events", request_body = Question,
    responses((status = OK, description = "The explanation", body = Explanation)))]
async fn explain(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Json(mut question): Json<Question>,
) -> Result<Json<Explanation>, Problem> {
    let subscribes = caller.grant.may_subscribe(&question.type_name);
    if !subscribes {
        caller.require_read()?;
    }
    let (entitlement, members) =
        (caller.grant.filter.clone().filter(|_| subscribes), std::mem::take(&mut question.params));
    work_out(&context, caller, question, move || params::from_json(members), entitlement).await
}

/// Explain a subscription's filter, with its parameters
///
/// It takes the right to read. The filter of the subscriber's token is left out.
#[utoipa::path(get, path = "/v1/subscriptions/{connection}/{id}/explanation", tag = "subscriptions", params(Key),
    responses((status = OK, description = "The explanation", body = Explanation)))]
async fn explain_subscription(
    State(context): State<Context>,
    Extension(caller): Extension<Caller>,
    Path(Key { connection, id }): Path<Key>,
) -> Result<Json<Explanation>, Problem> {
    caller.require_read()?;
    let view =
        context.ask(move |control| control.view().subscription(connection, SubscriptionId(id))).await??;
    let question =
        Question { type_name: view.type_name, filter: view.filter, params: Members::new(), event: None };
    work_out(&context, caller, question, move || Ok(view.params), None).await
}

async fn work_out(
    context: &Context,
    caller: Caller,
    question: Question,
    read_params: impl FnOnce() -> Result<Params, Problem> + Send + 'static,
    entitlement: Option<String>,
) -> Result<Json<Explanation>, Problem> {
    let name = question.type_name.clone();
    let asked = context.ask(move |control| {
        let view = control.view();
        (view.type_named(&name), view.key_slots(&name), control.tuning())
    });
    let (view, slots, tuning) = asked.await?;
    let (schema, slots) = (view?.schema.by_columns(), slots?);
    let answer = context.aside(move || {
        let params = read_params()?;
        let _working = admit(&question.filter, &params, &caller, tuning.filter_bytes)?;
        answer(&question, &params, &schema, entitlement, slots, tuning.filter_nesting as usize)
    });
    answer.await.map(Json)
}

/// Holds a filter to the limit on a subscription's, and charges its caller for the work on it.
fn admit(filter: &str, params: &Params, caller: &Caller, max_bytes: u64) -> Result<Charge, Problem> {
    let mut encoded = vec![];
    params.put(&mut encoded);
    let bytes = filter.len() + encoded.len() - size_of::<u32>();
    if bytes as u64 > max_bytes {
        return Err(Problem::invalid(format!("the filter passes `limit.filter_bytes`, {max_bytes}")));
    }
    let (mut charge, working_bytes) = (Charge::new(caller.account.clone()), bytes * WORKING_FACTOR);
    let term = if working_bytes <= BRIEF_BYTES { memory::Term::Brief } else { memory::Term::Lasting };
    charge.try_resize(working_bytes, term, "explaining the filter").map_err(Problem::busy)?;
    Ok(charge)
}

fn answer(
    question: &Question,
    params: &Params,
    schema: &Arc<Schema>,
    entitlement: Option<String>,
    slots: KeySlots,
    max_nesting: usize,
) -> Result<Explanation, Problem> {
    let own =
        Filter::compile_within(schema, &question.filter, params, max_nesting).map_err(Problem::invalid)?;
    let misfit = |error| Problem::invalid(format!("the token's filter does not fit this type: {error}"));
    let filter = match &entitlement {
        Some(text) => own.and(&Filter::compile(schema, text, &Default::default()).map_err(misfit)?),
        None => own.clone(),
    };
    let mut builder = EventBuilder::new(schema.clone());
    let event = question.event.as_ref().map(|event| json::read_event(event.get(), &mut builder));
    let event = event.transpose().map_err(|error| Problem::invalid(format!("the event: {error}")))?;
    let form = as_indexed(filter.normalize(), slots);
    let verdicts = event.iter().flat_map(|event| filter.explain(event));
    Ok(Explanation {
        filter: own.describe(schema),
        entitlement,
        warnings: warnings(Some(schema), &question.filter, params).iter().map(ToString::to_string).collect(),
        normal_form: terms(&form, schema),
        cost: cost(&form),
        matches: event.map(|event| filter.matches(&event)),
        tests: verdicts.map(|Verdict { condition, result }| Test { condition, result }).collect(),
    })
}

/// The form with only the derived keys that the type has room for. The others are residuals.
fn as_indexed(mut form: NormalForm, mut slots: KeySlots) -> NormalForm {
    let mut placed = vec![];
    for term in &mut form.terms {
        term.move_keys(&form.keys, |key| {
            slots.place(key)?;
            if !placed.contains(key) {
                placed.push(key.clone());
            }
            placed.iter().position(|known| known == key)
        });
    }
    NormalForm { keys: placed.into(), ..form }
}

fn terms(form: &NormalForm, schema: &Schema) -> Vec<Term> {
    let described =
        form.terms.iter().zip(form.describe(schema)).map(|(term, TermText { conditions, residual })| {
            let kinds = term
                .bounds
                .conditions
                .iter()
                .map(|it| it.field.as_derived().map_or(Kind::Box, |_| Kind::DerivedKey));
            let tested = term.residual.iter().flat_map(|residual| residual.describe_parts(schema));
            let steps =
                conditions.iter().cloned().zip(kinds).chain(tested.map(|part| (part, Kind::Residual)));
            Term {
                plan: steps.map(|(condition, kind)| Step { condition, kind }).collect(),
                conditions,
                residual,
            }
        });
    described.collect()
}

fn cost(NormalForm { terms, keys }: &NormalForm) -> Cost {
    let with_residual = || terms.iter().filter(|term| term.residual.is_some());
    Cost {
        boxes: terms.len(),
        conditions: terms.iter().map(|term| term.bounds.conditions.len()).sum(),
        derived_keys: keys.len(),
        residuals: with_residual().count(),
        unindexed: with_residual()
            .filter(|term| term.bounds.conditions.iter().all(|it| it.values == Values::Any))
            .count(),
        work: terms.iter().filter_map(|term| term.residual.as_deref()).map(residual_work).sum(),
    }
}
