//! Errors as RFC 9457 problems, and extractors that refuse in that form.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tamis_wire::message::{Code, Refusal};
use utoipa::ToSchema;

use crate::Stopped;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";
/// An error that quotes its input stays readable.
const DETAIL_BYTES: usize = 2000;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// The name of the status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// The cause, and what to do about it.
    detail: String,
}

impl Problem {
    /// A problem with this status.
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(DETAIL_BYTES));
        Self { title: status.canonical_reason().unwrap_or_default(), status: status.as_u16(), detail }
    }

    /// The request is wrong in itself.
    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// What it names does not exist.
    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// A limit is in the way for now.
    pub(crate) fn busy(detail: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    /// An event route's connection to the router failed.
    pub(crate) fn broken(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the connection to the router failed: {cause}"))
    }

    /// Well-formed JSON of the wrong shape is as bad a request as any other.
    fn rejected(status: StatusCode, detail: String) -> Self {
        Self::new(
            if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status },
            detail,
        )
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            Code::Denied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict | Code::Removed => StatusCode::CONFLICT,
            Code::Limit => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Storage => StatusCode::INSUFFICIENT_STORAGE,
            Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Code::Shutdown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal)
    }
}

impl From<tamis_session::Error> for Problem {
    fn from(error: tamis_session::Error) -> Self {
        use tamis_session::Error;
        match error {
            Error::Closed(refusal) | Error::Refused(refusal) | Error::Subscription { refusal, .. } => {
                refusal.into()
            }
            Error::Rejected { nth, refusal } => {
                let others = "Any before it were published, and later ones may have been";
                Refusal::new(refusal.code, format!("event {nth} was rejected: {refusal}. {others}")).into()
            }
            Error::Protocol(_) | Error::Unconfirmed { .. } | Error::Misuse(_) => Self::broken(error),
        }
    }
}

impl From<Stopped> for Problem {
    fn from(stopped: Stopped) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, stopped)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A JSON body. A request must say that it is one, which no HTML form can.
pub struct Json<T>(pub T);

/// The parameters in a path.
pub struct Path<T>(pub T);

/// The parameters in a query.
pub struct Query<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let body = axum::Json::from_request(request, state).await;
        body.map(|body| Self(body.0)).map_err(|error| Problem::rejected(error.status(), error.body_text()))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Problem::rejected(error.status(), error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Problem::invalid(error.body_text()))
    }
}
