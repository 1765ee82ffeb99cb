//! Types.

use std::ops::Bound;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tamis_controlplane::admin::TypeView;
use tamis_wire::{Field, FieldType, Schema, text};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::page::{self, Listed, Page};
use crate::{Context, Json, Path, Problem, Query};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(list_types, declare_type)).routes(routes!(
        show_type,
        put_type,
        remove_type
    ))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Field)]
struct FieldText {
    #[schema(example = "price")]
    name: String,
    #[serde(rename = "type")]
    #[schema(value_type = String, pattern = r"^(bool|[iu](32|64)|f64|decimal\((1[0-8]|[0-9])\)|timestamp|string|bytes|json)$")]
    kind: FieldType,
    #[serde(default)]
    optional: bool,
}

/// A type, as in a schema file.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Definition {
    /// It may be left out where the path has it.
    #[schema(example = "quote")]
    name: Option<String>,
    fields: Vec<FieldText>,
    /// The fields for whose values the router keeps the newest event.
    #[serde(default)]
    key: Vec<String>,
    /// For how long a key lasts without an update, such as `10m`.
    expire: Option<String>,
}

impl Definition {
    fn into_schema(self) -> Result<Schema, Problem> {
        let Self { name, fields, key, expire } = self;
        let name = name.ok_or_else(|| Problem::invalid("the type needs a `name`"))?;
        let field = |FieldText { name, kind, optional }| {
            if optional { Field::optional(name, kind) } else { Field::required(name, kind) }
        };
        let expiry = expire.as_deref().map(text::parse_duration).transpose();
        let expiry = expiry.map_err(|cause| Problem::invalid(format!("`expire`: {cause}")))?;
        let schema = Schema::new(&name, fields.into_iter().map(field).collect())
            .and_then(|it| it.with_key(key, expiry));
        schema.map_err(Problem::invalid)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Replacing {
    /// Make the type so on every router, even if that widens, renames or drops fields.
    #[serde(default)]
    replace: bool,
    /// With `replace`: start it afresh, without its history and values. That is how its key can change.
    #[serde(default)]
    discard: bool,
}

/// A type, and its use on this router.
#[derive(Serialize, ToSchema)]
struct Type {
    name: String,
    fields: Vec<FieldText>,
    /// Only a keyed type has this, and `keys`.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire: Option<String>,
    /// How many of its keys this router is the origin of.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<usize>,
    /// How many times it has been revised, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<usize>,
    /// What a replacement has changed, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<String>>,
    publishers: usize,
    /// Its subscriptions, and the boxes that links have asked for.
    interests: usize,
}

impl From<TypeView> for Type {
    fn from(TypeView { schema, publishers, interests, keys }: TypeView) -> Self {
        let is_keyed = !schema.key().is_empty();
        let text = |field: &Field| FieldText {
            name: field.name.clone(),
            kind: field.kind,
            optional: field.optional,
        };
        Self {
            name: schema.name().to_owned(),
            fields: schema.fields().iter().map(text).collect(),
            key: is_keyed.then(|| schema.key_names().into_iter().map(str::to_owned).collect()),
            expire: schema.expiry().map(text::duration),
            keys: is_keyed.then_some(keys),
            revision: Some(schema.revision()).filter(|&count| count > 0),
            changes: None,
            publishers,
            interests,
        }
    }
}

impl Listed for TypeView {
    fn key(&self) -> String {
        self.schema.name().to_owned()
    }

    fn bytes(&self) -> usize {
        size_of_val(self.schema.fields())
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// The `next` of the page before.
    from: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
}

/// The types, by name
#[utoipa::path(get, path = "/v1/types", tag = "types", params(Listing),
    responses((status = OK, description = "One page", body = Page<Type>)))]
async fn list_types(
    State(context): State<Context>,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<Type>>, Problem> {
    let (limit, from) = (page::limit(listing.limit)?, listing.from.unwrap_or_default());
    let page =
        context.ask(move |control| Page::first(limit, control.view().types(Bound::Included(&from)))).await?;
    Ok(Json(page.map(Type::from)))
}

/// One type
#[utoipa::path(get, path = "/v1/types/{name}", tag = "types", params(("name" = String, Path, example = "quote")),
    responses((status = OK, description = "The type", body = Type)))]
async fn show_type(State(context): State<Context>, Path(name): Path<String>) -> Result<Json<Type>, Problem> {
    Ok(Json(context.ask(move |control| control.view().type_named(&name)).await??.into()))
}

/// Add a type, or append optional fields to one
#[utoipa::path(post, path = "/v1/types", tag = "types", request_body = Definition, responses(
    (status = CREATED, description = "It is new", body = Type),
    (status = OK, description = "It was known, and may have grown", body = Type),
))]
async fn declare_type(
    State(context): State<Context>,
    Json(definition): Json<Definition>,
) -> Result<(StatusCode, Json<Type>), Problem> {
    let schema = definition.into_schema()?;
    let name = schema.name().to_owned();
    let declaring = context.change(move |router, state| {
        let (was_known, view) = router.call(move |control| {
            let was_known = control.view().type_named(&name).is_ok();
            (
                was_known,
                control
                    .operate(|it| it.declare(Arc::new(schema)))
                    .and_then(|()| control.view().type_named(&name)),
            )
        })?;
        let view = view?;
        state.put_type(Schema::clone(&view.schema));
        Ok((if was_known { StatusCode::OK } else { StatusCode::CREATED }, Json(view.into())))
    });
    declaring.await
}

/// Add, grow or replace the type of this name
///
/// In a replacement, a field keeps its values if it keeps its name, if a new one stands in its place, or if `rename.OLD=NEW`
/// says so.
#[utoipa::path(put, path = "/v1/types/{name}", tag = "types", params(("name" = String, Path), Replacing),
    request_body = Definition, responses(
    (status = CREATED, description = "It is new", body = Type),
    (status = OK, description = "It was known, and may have grown", body = Type),
))]
async fn put_type(
    context: State<Context>,
    Path(name): Path<String>,
    Query(Replacing { replace, discard }): Query<Replacing>,
    Query(query): Query<Vec<(String, String)>>,
    Json(mut definition): Json<Definition>,
) -> Result<(StatusCode, Json<Type>), Problem> {
    if *definition.name.get_or_insert_with(|| name.clone()) != name {
        return Err(Problem::invalid("the path and the body name different types"));
    }
    let renames =
        query.into_iter().filter_map(|(key, new)| Some((key.strip_prefix("rename.")?.to_owned(), new)));
    let renames = Vec::from_iter(renames);
    if !replace && (discard || !renames.is_empty()) {
        return Err(Problem::invalid("`discard` and `rename.OLD` go with `replace=true`"));
    }
    let known = name.clone();
    if !replace || context.ask(move |control| control.view().type_named(&known).is_err()).await? {
        return declare_type(context, Json(definition)).await;
    }
    let wanted = definition.into_schema()?;
    let replacing = context.change(move |router, state| {
        let (changes, view) = router.call(move |control| {
            control
                .operate(|it| it.replace_type(&wanted, &renames, discard))
                .and_then(|it| Ok((it, control.view().type_named(&name)?)))
        })??;
        state.put_type(Schema::clone(&view.schema));
        Ok((StatusCode::OK, Json(Type { changes: Some(changes), ..view.into() })))
    });
    replacing.await
}

/// Remove a type that nothing uses
#[utoipa::path(delete, path = "/v1/types/{name}", tag = "types", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Removed")))]
async fn remove_type(
    State(context): State<Context>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let removing = context.change(move |router, state| {
        let removed =
            router.call(move |control| control.operate(|it| it.remove_type(&name)).map(|()| name))??;
        state.remove_type(&removed);
        Ok(StatusCode::NO_CONTENT)
    });
    removing.await
}
