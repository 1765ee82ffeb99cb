//! A request's body, charged to its caller as it arrives and until it has been answered.

use axum::Extension;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use tamis_controlplane::memory::{Charge, Term};

use crate::{Caller, Problem};

/// The most that a request may carry.
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// A body this small needs no more than any request does.
const FREE_BYTES: usize = 4 << 10;
/// A larger one does not come from the reserve.
const BRIEF_BYTES: usize = 64 << 10;
/// Parsed, a list of digits takes so many times its length.
const PARSED_FACTOR: usize = 48;

/// For routes that parse their body as a whole.
pub async fn hold_parsed(
    caller: Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    hold(&caller, request, next, PARSED_FACTOR).await
}

/// For those that read it piece by piece.
pub async fn hold_raw(caller: Extension<Caller>, request: Request, next: Next) -> Result<Response, Problem> {
    hold(&caller, request, next, 2).await
}

async fn hold(caller: &Caller, request: Request, next: Next, factor: usize) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let (mut pieces, mut bytes) = (body.into_data_stream(), vec![]);
    let mut charge = Charge::including(FREE_BYTES * factor, caller.account.clone());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| Problem::invalid(format!("cannot read the body: {error}")))?;
        let length = bytes.len() + piece.len();
        if length > MAX_BODY_BYTES {
            let detail = format!("a body holds at most {} MiB", MAX_BODY_BYTES >> 20);
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        let term = if length <= BRIEF_BYTES { Term::Brief } else { Term::Lasting };
        charge.try_resize(length * factor, term, "the request's body").map_err(Problem::busy)?;
        bytes.extend_from_slice(&piece);
    }
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}
