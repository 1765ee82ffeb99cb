//! The HTTP routes for accounts, prices and the ledger.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tamis_api::axum::extract::FromRequestParts;
use tamis_api::axum::http::{StatusCode, header, request};
use tamis_api::axum::response::IntoResponse;
use tamis_api::axum::{self, Extension};
use tamis_api::utoipa::{self, ToSchema};
use tamis_api::utoipa_axum::router::OpenApiRouter;
use tamis_api::utoipa_axum::routes;
use tamis_api::{Context, Json, Path, Problem, Routes};
use tamis_billing::{AccountView, Error, Ledger, PriceView, Totals};

/// The routes. A router without a ledger has them too, to say so.
pub fn routes(ledger: Option<Arc<Ledger>>) -> Routes {
    let operators = OpenApiRouter::new()
        .routes(routes!(list_accounts, open_account))
        .routes(routes!(show_account))
        .routes(routes!(credit_account))
        .routes(routes!(export_statement))
        .routes(routes!(list_prices))
        .routes(routes!(set_price, remove_price))
        .routes(routes!(check_ledger));
    Routes {
        identified: OpenApiRouter::new().routes(routes!(network_key)).layer(Extension(ledger.clone())),
        operators: operators.layer(Extension(ledger)),
    }
}

/// The way from a route to the ledger.
struct LedgerAccess(Context, Arc<Ledger>);

impl FromRequestParts<Context> for LedgerAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut request::Parts, context: &Context) -> Result<Self, Problem> {
        let ledger = parts.extensions.get::<Option<Arc<Ledger>>>().cloned().flatten();
        let absent =
            || Problem::not_found("this router keeps no accounts: ask the one that runs with --billing");
        Ok(Self(context.clone(), ledger.ok_or_else(absent)?))
    }
}

impl LedgerAccess {
    async fn with<T: Send + 'static>(
        self,
        work: impl FnOnce(&Ledger) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Problem> {
        let Self(context, ledger) = self;
        context.aside(move || work(&ledger).map_err(problem)).await
    }
}

fn problem(error: Error) -> Problem {
    let status = match error {
        Error::Invalid(_) => StatusCode::BAD_REQUEST,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::Conflict(_) => StatusCode::CONFLICT,
        Error::Version(_) | Error::Damaged(_) | Error::Storage(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Problem::new(status, error)
}

/// The network's public key, which key files pin
#[utoipa::path(get, path = "/v1/billing", tag = "billing", responses((status = OK, description = "`network_key`", body = Object)))]
async fn network_key(LedgerAccess(_, ledger): LedgerAccess) -> Json<Value> {
    Json(json!({ "network_key": ledger.network_key().to_string() }))
}

/// Every account, with its balance
#[utoipa::path(get, path = "/v1/accounts", tag = "billing", responses((status = OK, description = "By name", body = [Object])))]
async fn list_accounts(access: LedgerAccess) -> Result<Json<Vec<AccountView>>, Problem> {
    access.with(Ledger::accounts).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAccount {
    name: String,
    /// The public key that `tamis ctl keygen` printed.
    key: String,
}

/// Open an empty account
#[utoipa::path(post, path = "/v1/accounts", tag = "billing", request_body = NewAccount, responses(
    (status = CREATED, description = "It is open", body = Object),
    (status = OK, description = "It was open already", body = Object),
))]
async fn open_account(
    access: LedgerAccess,
    Json(NewAccount { name, key }): Json<NewAccount>,
) -> Result<(StatusCode, Json<AccountView>), Problem> {
    let key = key.parse().map_err(|error| Problem::invalid(format!("`key`: {error}")))?;
    let opening = access.with(move |ledger| Ok((ledger.open_account(&name, key)?, ledger.account(&name)?)));
    let (is_new, account) = opening.await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(account)))
}

/// One account
#[utoipa::path(get, path = "/v1/accounts/{name}", tag = "billing", params(("name" = String, Path)),
    responses((status = OK, description = "The account", body = Object)))]
async fn show_account(access: LedgerAccess, Path(name): Path<String>) -> Result<Json<AccountView>, Problem> {
    access.with(move |ledger| ledger.account(&name)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Credit {
    /// Negative for money paid out.
    amount: i64,
    /// Names the payment, so that sending it again changes nothing.
    reference: Option<String>,
}

/// Record money paid in or out
#[utoipa::path(post, path = "/v1/accounts/{name}/credits", tag = "billing", params(("name" = String, Path)),
    request_body = Credit, responses((status = OK, description = "The account", body = Object)))]
async fn credit_account(
    access: LedgerAccess,
    Path(name): Path<String>,
    Json(Credit { amount, reference }): Json<Credit>,
) -> Result<Json<AccountView>, Problem> {
    let credit =
        move |ledger: &Ledger| ledger.credit(&name, amount, reference).and_then(|()| ledger.account(&name));
    access.with(credit).await.map(Json)
}

/// All that an account has sold and bought
#[utoipa::path(get, path = "/v1/accounts/{name}/statement", tag = "billing", params(("name" = String, Path)),
    responses((status = OK, description = "The statement", body = String, content_type = "text/csv")))]
async fn export_statement(
    access: LedgerAccess,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let statement = access.with(move |ledger| ledger.statement(&name)).await?;
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], statement))
}

/// Every price
#[utoipa::path(get, path = "/v1/prices", tag = "billing", responses((status = OK, description = "By account and type", body = [Object])))]
async fn list_prices(access: LedgerAccess) -> Result<Json<Vec<PriceView>>, Problem> {
    access.with(Ledger::prices).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Price {
    /// For one key.
    price: u64,
}

/// Set the price of the keys that an account lists for a type from now on
#[utoipa::path(put, path = "/v1/prices/{account}/{type}", tag = "billing", request_body = Price,
    params(("account" = String, Path), ("type" = String, Path)), responses((status = OK, description = "The price", body = Object)))]
async fn set_price(
    access: LedgerAccess,
    Path((account, type_name)): Path<(String, String)>,
    Json(Price { price }): Json<Price>,
) -> Result<Json<PriceView>, Problem> {
    let set = move |ledger: &Ledger| {
        ledger.set_price(&account, &type_name, Some(price))?;
        Ok(PriceView { account, type_name, price })
    };
    access.with(set).await.map(Json)
}

/// Let an account list no more keys for a type
#[utoipa::path(delete, path = "/v1/prices/{account}/{type}", tag = "billing",
    params(("account" = String, Path), ("type" = String, Path)), responses((status = NO_CONTENT, description = "Removed")))]
async fn remove_price(
    access: LedgerAccess,
    Path((account, name)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    access.with(move |ledger| ledger.set_price(&account, &name, None)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Check every balance against the credits and the sales
#[utoipa::path(get, path = "/v1/ledger", tag = "billing", responses((status = OK, description = "It balances: its totals", body = Object)))]
async fn check_ledger(access: LedgerAccess) -> Result<Json<Totals>, Problem> {
    access.with(Ledger::check).await.map(Json)
}
