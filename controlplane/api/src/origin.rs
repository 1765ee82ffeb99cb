//! The pages that `--allow-origin` admits to the socket and the event routes.

use std::str::FromStr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::Deserialize;

/// The routes that a page from elsewhere may use. All the others are for operators.
const OPEN_PREFIXES: [&str; 2] = ["/v1/events/", "/v1/current/"];
pub(crate) const SOCKET_PATH: &str = "/v1/socket";

/// A web page's origin, written as its browser writes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PageOrigin(String);

impl FromStr for PageOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "write one origin, as https://maps.example or http://127.0.0.1:8000, with no path and no *";
        let text = text.to_ascii_lowercase();
        let (scheme, host) = text.split_once("://").ok_or(FORM)?;
        let default_port = match scheme {
            "http" => ":80",
            "https" => ":443",
            _ => return Err(FORM),
        };
        let host = host.strip_suffix('/').unwrap_or(host);
        if host.contains(['*', '@']) || host.parse::<Authority>().is_err() {
            return Err(FORM);
        }
        Ok(Self(format!("{scheme}://{}", host.strip_suffix(default_port).unwrap_or(host))))
    }
}

impl TryFrom<String> for PageOrigin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The request's origin, if that may use the route.
pub(crate) fn admitted(request: &Request, allowed: &[PageOrigin]) -> Option<HeaderValue> {
    let (origin, path) = (request.headers().get(header::ORIGIN)?, request.uri().path());
    let is_open = path == SOCKET_PATH || OPEN_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
    (is_open && allowed.iter().any(|allowed| origin == &allowed.0)).then(|| origin.clone())
}

/// Tells the browser that the page may read the response, or make the request that it has asked about.
pub(crate) fn grant(origin: HeaderValue, is_preflight: bool, headers: &mut HeaderMap) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    let terms = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, last-event-id"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
        (HeaderName::from_static("access-control-allow-private-network"), "true"),
    ];
    headers.extend(
        terms.into_iter().filter(|_| is_preflight).map(|(name, it)| (name, HeaderValue::from_static(it))),
    );
}
