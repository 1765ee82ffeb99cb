//! The client protocol over a WebSocket.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use tamis_controlplane::access::{Access, Grant};
use tamis_controlplane::memory::{Charge, Term};
use tungstenite::handshake::derive_accept_key;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::connection::connect;
use crate::places::Place;
use crate::{Context, Problem, guard, tunnel};

/// What a socket holds beside the tunnel's buffers: the socket pair's, and what its own has not sent.
const KERNEL_BYTES: usize = 96 << 10;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(open_socket))
}

/// Open a WebSocket that carries the client protocol
///
/// Binary messages hold the protocol's bytes, cut anywhere. The token goes in the protocol's `Hello`, and not in this request.
#[utoipa::path(get, path = "/v1/socket", tag = "events",
    responses((status = SWITCHING_PROTOCOLS, description = "The socket is open")))]
async fn open_socket(
    State(context): State<Context>,
    Extension(address): Extension<SocketAddr>,
    Extension(place): Extension<Place>,
    request: Request,
) -> Result<Response, Problem> {
    if request.uri().query().is_some() {
        return Err(Problem::invalid("this route takes no query: a token goes in the protocol's `Hello`"));
    }
    let accept = accept_key(request.headers())?;
    let asked = context.ask(|control| {
        (control.open_account(&Grant::default()), matches!(control.access(), Access::Open(_)))
    });
    let (account, is_open) = asked.await?;
    if is_open {
        guard::check_host(request.headers(), context.hosts())?;
    }
    let mut charge = Charge::new(account);
    charge
        .try_resize(tunnel::BUFFER_BYTES + KERNEL_BYTES, Term::Lasting, "a WebSocket")
        .map_err(Problem::busy)?;
    let (router, descriptors) = connect(&context, address)?;
    // From here on it is a connection to the router, under that one's limits.
    place.leave();
    tokio::spawn(async move {
        if let Ok(client) = hyper::upgrade::on(request).await {
            tunnel::run(TokioIo::new(client), router).await;
        }
        drop((charge, descriptors, place));
    });
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// The answer to the request's key, if it asks for a WebSocket of RFC 6455.
fn accept_key(headers: &HeaderMap) -> Result<String, Problem> {
    let has = |name: HeaderName, word: &str| {
        let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split(',')).any(|given| given.trim().eq_ignore_ascii_case(word))
    };
    let is_asked = has(header::CONNECTION, "upgrade")
        && has(header::UPGRADE, "websocket")
        && has(header::SEC_WEBSOCKET_VERSION, "13");
    let key = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_asked);
    let cause = "this route is a WebSocket, of version 13. A proxy before it must pass `Upgrade` on";
    key.map(|key| derive_accept_key(key.as_bytes()))
        .ok_or_else(|| Problem::new(StatusCode::UPGRADE_REQUIRED, cause))
}
