//! Clients' subscriptions.

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tamis_controlplane::admin::SubscriptionView;
use tamis_wire::filter::warnings;
use tamis_wire::message::SubscriptionId;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::page::{self, Listed, Page, Search};
use super::params::{self, Members};
use crate::{Context, Json, Path, Problem, Query};

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(list_subscriptions)).routes(routes!(
        show_subscription,
        change_subscription,
        remove_subscription
    ))
}

#[derive(Serialize, ToSchema)]
struct Subscription {
    connection: u64,
    /// Its number within its connection.
    id: u64,
    #[serde(rename = "type")]
    type_name: String,
    filter: String,
    #[schema(value_type = Object)]
    params: Members,
    /// Whether its type is yet to be declared.
    waiting: bool,
}

impl From<SubscriptionView> for Subscription {
    fn from(
        SubscriptionView { connection, id, type_name, filter, params, waiting }: SubscriptionView,
    ) -> Self {
        Self { connection, id: id.0, type_name, filter, params: params::to_json(&params), waiting }
    }
}

impl Listed for SubscriptionView {
    fn key(&self) -> String {
        format!("{}-{}", self.connection, self.id)
    }

    fn bytes(&self) -> usize {
        let mut params = vec![];
        tamis_wire::codec::Codec::put(&self.params, &mut params);
        self.filter.len() + params.len()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// The `next` of the page before.
    #[param(pattern = "^[0-9]+-[0-9]+$")]
    from: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
    /// Only this connection's.
    connection: Option<u64>,
    /// Only those with this text in their type, filter or parameters, in any letter case. A page may then be short, or
    /// empty, and not be the last.
    search: Option<String>,
}

/// The subscriptions, by connection
#[utoipa::path(get, path = "/v1/subscriptions", tag = "subscriptions", params(Listing),
    responses((status = OK, description = "One page", body = Page<Subscription>)))]
async fn list_subscriptions(
    State(context): State<Context>,
    Query(Listing { from, limit, connection, search }): Query<Listing>,
) -> Result<Json<Page<Subscription>>, Problem> {
    let (limit, fetch) = (page::limit(limit)?, |from, limit| fetch_page(&context, connection, from, limit));
    let page = match Search::new(search)? {
        Some(search) => Page::search((from, limit), fetch, |view| is_found(view, &search)).await?,
        None => fetch(from, limit).await?,
    };
    Ok(Json(page.map(Subscription::from)))
}

async fn fetch_page(
    context: &Context,
    connection: Option<u64>,
    from: Option<String>,
    limit: usize,
) -> Result<Page<SubscriptionView>, Problem> {
    let key = |from: &str| from.split_once('-').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let from = from.as_deref().map_or(Some((0, 0)), key);
    let from = from.ok_or_else(|| Problem::invalid("`from` takes the `next` of the page before"))?;
    let (first_connection, first) = from.max((connection.unwrap_or(0), 0));
    let page = context.ask(move |control| {
        let all = control.view().subscriptions(first_connection, SubscriptionId(first));
        Page::first(limit, all.take_while(|view| connection.is_none_or(|only| view.connection == only)))
    });
    Ok(page.await?)
}

fn is_found(view: &SubscriptionView, search: &Search) -> bool {
    let params = || serde_json::Value::from(params::to_json(&view.params)).to_string();
    search.is_in(&view.type_name)
        || search.is_in(&view.filter)
        || (view.params.iter().next().is_some() && search.is_in(&params()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Key {
    pub connection: u64,
    pub id: u64,
}

/// One subscription
#[utoipa::path(get, path = "/v1/subscriptions/{connection}/{id}", tag = "subscriptions", params(Key),
    responses((status = OK, description = "The subscription", body = Subscription)))]
async fn show_subscription(
    State(context): State<Context>,
    Path(key): Path<Key>,
) -> Result<Json<Subscription>, Problem> {
    let view = context
        .ask(move |control| control.view().subscription(key.connection, SubscriptionId(key.id)))
        .await??;
    Ok(Json(view.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SubscriptionChange {
    /// Without it, the filter stays.
    filter: Option<String>,
    /// New values for some of its parameters. The others stay.
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Members,
}

#[derive(Serialize, ToSchema)]
struct ChangedSubscription {
    #[serde(flatten)]
    subscription: Subscription,
    /// What was accepted, but is likely a mistake, such as a parameter that the filter lacks. Left out if none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    warnings: Vec<String>,
}

/// Change a subscription's filter or parameters, and tell its client
#[utoipa::path(patch, path = "/v1/subscriptions/{connection}/{id}", tag = "subscriptions", params(Key),
    request_body = SubscriptionChange, responses((status = OK, description = "Changed", body = ChangedSubscription)))]
async fn change_subscription(
    State(context): State<Context>,
    Path(Key { connection, id }): Path<Key>,
    Json(change): Json<SubscriptionChange>,
) -> Result<Json<ChangedSubscription>, Problem> {
    let (id, params) = (SubscriptionId(id), params::from_json(change.params)?);
    let given = params.clone();
    let changed = context.ask(move |control| {
        let old = control.view().subscription(connection, id)?;
        control.change_subscription(
            connection,
            id,
            change.filter.unwrap_or(old.filter),
            old.params.overlaid(params),
        )?;
        let view = control.view().subscription(connection, id);
        view.map(|view| (control.view().type_named(&view.type_name).ok(), view))
    });
    let (of_type, view) = changed.await??;
    context.in_force().await?;
    let answer = context.aside(move || {
        let found = warnings(of_type.as_ref().map(|it| &*it.schema), &view.filter, &given);
        Ok(ChangedSubscription {
            warnings: found.iter().map(ToString::to_string).collect(),
            subscription: view.into(),
        })
    });
    answer.await.map(Json)
}

/// End a subscription, and tell its client
#[utoipa::path(delete, path = "/v1/subscriptions/{connection}/{id}", tag = "subscriptions", params(Key),
    responses((status = NO_CONTENT, description = "Removed")))]
async fn remove_subscription(
    State(context): State<Context>,
    Path(key): Path<Key>,
) -> Result<StatusCode, Problem> {
    context.ask(move |control| control.remove_subscription(key.connection, SubscriptionId(key.id))).await??;
    context.in_force().await?;
    Ok(StatusCode::NO_CONTENT)
}
