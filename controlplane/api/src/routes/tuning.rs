//! Live tuning.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tamis_controlplane::tuning::{self, KEYS, Range};
use utoipa::openapi::schema::{AdditionalProperties, SchemaType};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{Context, Json, Problem, log};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(show_tuning, change_tuning)).routes(routes!(list_keys))
}

/// Keys with their values.
#[derive(Serialize, Deserialize)]
struct Tuning(Map<String, Value>);

impl ToSchema for Tuning {}

impl PartialSchema for Tuning {
    fn schema() -> RefOr<Schema> {
        let or_null = |kind| ObjectBuilder::new().schema_type(SchemaType::from_iter([kind, Type::Null]));
        let closed = ObjectBuilder::new().additional_properties(Some(AdditionalProperties::FreeForm(false)));
        let object = KEYS.iter().fold(closed, |object, key| {
            let values = match key.range {
                Range::Numbers { min, max } => or_null(Type::Integer).minimum(Some(min)).maximum(Some(max)),
                Range::Words { words } => or_null(Type::String)
                    .enum_values(Some(words.iter().map(|&word| word.into()).chain([Value::Null]))),
            };
            object.property(key.name, values.description(Some(key.help)))
        });
        object.into()
    }
}

/// Every key's value
#[utoipa::path(get, path = "/v1/tuning", tag = "tuning", responses((status = OK, description = "In force", body = Tuning)))]
async fn show_tuning(State(context): State<Context>) -> Result<Json<Tuning>, Problem> {
    Ok(Json(Tuning(context.ask(|control| control.tuning()).await?.to_json())))
}

/// Change some keys, all or none
///
/// `null` returns a key to its configured value. No connection is disturbed.
#[utoipa::path(patch, path = "/v1/tuning", tag = "tuning", request_body = Tuning,
    responses((status = OK, description = "Every key's value", body = Tuning)))]
async fn change_tuning(
    State(context): State<Context>,
    Json(Tuning(patch)): Json<Tuning>,
) -> Result<Json<Tuning>, Problem> {
    let changing = context.change(move |router, state| {
        let tuned = state.patched_tuning(patch).map_err(Problem::invalid)?;
        let tuning = tuned.tuning();
        let before = router.call(move |control| {
            let before = control.tuning();
            control.tune(tuning);
            before
        })?;
        state.set_tuning(tuned);
        log::tune(&tuning);
        for key in KEYS.iter().filter(|key| key.value(before) != key.value(tuning)) {
            tracing::info!(key = key.name, from = %key.value(before), to = %key.value(tuning), "tuned");
        }
        Ok(Json(Tuning(tuning.to_json())))
    });
    changing.await
}

/// What a key means and takes.
#[derive(Serialize, ToSchema)]
struct TuningKey {
    key: &'static str,
    value: Value,
    default: Value,
    /// What the config file and `--set` made it.
    configured: Value,
    /// `min` and `max`, or `words`.
    #[schema(value_type = Object)]
    range: Range,
    help: &'static str,
}

/// Every key, with its meaning and range
#[utoipa::path(get, path = "/v1/tuning/keys", tag = "tuning",
    responses((status = OK, description = "The keys", body = [TuningKey])))]
async fn list_keys(State(context): State<Context>) -> Result<Json<Vec<TuningKey>>, Problem> {
    let configured = context.configured_tuning().await;
    let in_force = context.ask(|control| control.tuning()).await?;
    let describe = |key: &tuning::Key| TuningKey {
        key: key.name,
        value: key.value(in_force),
        default: key.value(tuning::Tuning::default()),
        configured: key.value(configured),
        range: key.range,
        help: key.help,
    };
    Ok(Json(KEYS.iter().map(describe).collect()))
}
