//! What a filter becomes, and why it matches an event or does not.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tamis_wire::filter::{Filter, NormalForm, TermText, Verdict};
use tamis_wire::{EventBuilder, Schema, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::{self, Members};
use crate::{Caller, Context, Json, Problem};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(explain))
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
    /// A box, which the index finds: one condition per field.
    conditions: Vec<String>,
    /// What is then tested on each event in the box.
    residual: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Cost {
    boxes: usize,
    conditions: usize,
    residuals: usize,
    /// Boxes with a residual and no condition. Each is tested on every event of the type.
    unindexed: usize,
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
    Json(question): Json<Question>,
) -> Result<Json<Explanation>, Problem> {
    let (name, subscribes) = (question.type_name.clone(), caller.grant.may_subscribe(&question.type_name));
    if !subscribes {
        caller.require_read()?;
    }
    let (view, tuning) =
        context.ask(move |control| (control.view().type_named(&name), control.tuning())).await?;
    if question.filter.len() as u64 > tuning.filter_bytes {
        return Err(Problem::invalid(format!(
            "the filter passes `limit.filter_bytes`, {}",
            tuning.filter_bytes
        )));
    }
    let (schema, entitlement) = (view?.schema, caller.grant.filter.clone().filter(|_| subscribes));
    context
        .aside(move || answer(question, &schema, entitlement, tuning.filter_nesting as usize))
        .await
        .map(Json)
}

fn answer(
    question: Question,
    schema: &Arc<Schema>,
    entitlement: Option<String>,
    max_nesting: usize,
) -> Result<Explanation, Problem> {
    let params = params::from_json(question.params)?;
    let own =
        Filter::compile_within(schema, &question.filter, &params, max_nesting).map_err(Problem::invalid)?;
    let misfit = |error| Problem::invalid(format!("the token's filter does not fit this type: {error}"));
    let filter = match &entitlement {
        Some(text) => own.and(&Filter::compile(schema, text, &Default::default()).map_err(misfit)?),
        None => own.clone(),
    };
    let mut builder = EventBuilder::new(schema.clone());
    let event = question.event.map(|event| json::read_event(event.get(), &mut builder));
    let event = event.transpose().map_err(|error| Problem::invalid(format!("the event: {error}")))?;
    let form = filter.normalize();
    let terms = form.describe(schema).into_iter();
    let verdicts = event.iter().flat_map(|event| filter.explain(event));
    Ok(Explanation {
        filter: own.describe(schema),
        entitlement,
        normal_form: terms.map(|TermText { conditions, residual }| Term { conditions, residual }).collect(),
        cost: cost(&form),
        matches: event.map(|event| filter.matches(&event)),
        tests: verdicts.map(|Verdict { condition, result }| Test { condition, result }).collect(),
    })
}

fn cost(NormalForm { terms }: &NormalForm) -> Cost {
    let with_residual = || terms.iter().filter(|term| term.residual.is_some());
    Cost {
        boxes: terms.len(),
        conditions: terms.iter().map(|term| term.bounds.conditions.len()).sum(),
        residuals: with_residual().count(),
        unindexed: with_residual().filter(|term| term.bounds.conditions.is_empty()).count(),
    }
}
