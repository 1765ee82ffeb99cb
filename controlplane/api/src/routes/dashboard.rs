//! The dashboard's files, built into the binary. They are public: all data comes through the API.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::Context;

/// A file's route, media type and text.
macro_rules! asset {
    ($name:literal, $media_type:literal) => {
        (
            concat!("/dashboard/", $name),
            concat!($media_type, "; charset=utf-8"),
            include_str!(concat!("../../dashboard/", $name)),
        )
    };
    ($name:literal) => {
        asset!($name, "text/javascript")
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../dashboard/index.html")),
    asset!("style.css", "text/css"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("api.js"),
    asset!("charts.js"),
    asset!("elements.js"),
    asset!("explanation.js"),
    asset!("feed.js"),
    asset!("findings.js"),
    asset!("format.js"),
    asset!("json.js"),
    asset!("main.js"),
    asset!("map.js"),
    asset!("pager.js"),
    asset!("pages/connections.js"),
    asset!("pages/filters.js"),
    asset!("pages/memory.js"),
    asset!("pages/network.js"),
    asset!("pages/overview.js"),
    asset!("pages/streams.js"),
    asset!("pages/subscriptions.js"),
    asset!("pages/tuning.js"),
    asset!("pages/types.js"),
    asset!("table.js"),
    asset!("text.js"),
    asset!("trends.js"),
];

pub fn routes() -> Router<Context> {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
