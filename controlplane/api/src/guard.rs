//! Who is calling, from where, and whether they may.
//!
//! A browser will send a request to loopback for any page that asks. Three checks keep such a page out:
//! the browser's own word on where the request comes from; JSON's content type, which needs a preflight
//! that only an [allowed origin](crate::origin) is granted; and, where no token is needed, the `Host`, against DNS rebinding.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tamis_controlplane::access::{Access, Fingerprint, Grant, Secret};
use tamis_controlplane::memory::Account;

use crate::places::Place;
use crate::{Context, Problem, origin};

/// How long a request has to arrive and be answered. A stream of events counts until it starts.
const DEADLINE: Duration = Duration::from_secs(120);
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Whoever made a request. A route takes it as an [`Extension`].
#[derive(Clone, Debug)]
pub struct Caller {
    /// Where it calls from.
    pub address: SocketAddr,
    /// The token that it showed.
    pub token: Option<Secret>,
    /// That token's rights.
    pub grant: Arc<Grant>,
    /// What the request's memory is charged to.
    pub account: Arc<Account>,
}

impl Caller {
    /// Refuses a caller that may not see the router.
    pub fn require_read(&self) -> Result<(), Problem> {
        Ok(self.grant.require(self.grant.read || self.grant.administer, "read the API")?)
    }

    /// Refuses a caller that may not change the router.
    pub fn require_administer(&self) -> Result<(), Problem> {
        Ok(self.grant.require(self.grant.administer, "administer the router")?)
    }
}

/// For every route.
pub(crate) async fn screen(
    State(context): State<Context>,
    Extension(place): Extension<Place>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    place.handle_request();
    let admitted = origin::admitted(&request, context.origins());
    // A link from elsewhere may open the dashboard, which holds no data until its own script asks.
    if admitted.is_none() && request.uri().path() != "/" && is_cross_origin(request.headers()) {
        let detail = "a page from another origin may use only the socket and the event routes, if `--allow-origin` names it";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let is_preflight = admitted.is_some() && request.method() == Method::OPTIONS;
    let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the request took over {DEADLINE:?}"));
    let mut response = match is_preflight {
        true => StatusCode::NO_CONTENT.into_response(),
        false => tokio::time::timeout(DEADLINE, next.run(request)).await.map_err(late).into_response(),
    };
    if let Some(origin) = admitted {
        origin::grant(origin, is_preflight, response.headers_mut());
    }
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(PAGE_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    Ok(response)
}

/// For every route but the public ones: finds the [`Caller`].
pub(crate) async fn identify(
    State(context): State<Context>,
    Extension(address): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let token = bearer(request.headers());
    let fingerprint = token.as_ref().map(|token| Fingerprint::of(&token.0));
    let (grant, is_open) = context
        .ask(move |control| {
            let grant =
                control.access().grant(fingerprint).map(|grant| (control.open_account(&grant), grant));
            (grant, matches!(control.access(), Access::Open(_)))
        })
        .await?;
    if is_open {
        check_host(request.headers(), context.hosts())?;
    }
    let (account, grant) = grant.map_err(|refusal| {
        tracing::warn!(%address, cause = %refusal, "refused a request to the API");
        Problem::new(StatusCode::UNAUTHORIZED, refusal)
    })?;
    request.extensions_mut().insert(Caller { address, token, grant, account });
    Ok(next.run(request).await)
}

/// For operators' routes: looking takes the right to read, and anything else the right to administer.
pub(crate) async fn authorize(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    if method.is_safe() {
        caller.require_read()?;
        return Ok(next.run(request).await);
    }
    caller.require_administer()?;
    let response = next.run(request).await;
    if response.status().is_success() {
        let Caller { address, grant, .. } = caller;
        tracing::info!(%method, path = uri.path(), %address, token = grant.name, "an operator made a change");
    }
    Ok(response)
}

fn bearer(headers: &HeaderMap) -> Option<Secret> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Secret(token.trim().to_owned()))
}

fn is_cross_origin(headers: &HeaderMap) -> bool {
    let is_own = |origin: &HeaderValue| {
        let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        host.zip(headers.get(header::HOST)).is_some_and(|((_, host), own)| own == host)
    };
    // A proxy may rewrite the host, so the origin is compared only for a browser that says no more.
    match headers.get("sec-fetch-site") {
        Some(site) => site != "same-origin" && site != "none",
        None => headers.get(header::ORIGIN).is_some_and(|origin| !is_own(origin)),
    }
}

/// Anybody can point a name of theirs at this router. Nobody can do that with an address or `localhost`.
pub(crate) fn check_host(headers: &HeaderMap, allowed: &[String]) -> Result<(), Problem> {
    let Some(host) = headers.get(header::HOST) else { return Ok(()) };
    let authority =
        Authority::try_from(host.as_bytes()).map_err(|_| Problem::invalid("the Host is malformed"))?;
    let name = authority.host();
    let mut names = allowed.iter().map(String::as_str).chain(["localhost"]);
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|own| own.eq_ignore_ascii_case(name))
    {
        return Ok(());
    }
    let detail =
        format!("this router has no tokens, so call it by its address, or start it with `--api-host {name}`");
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}
