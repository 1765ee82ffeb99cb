//! The dashboard's files, built into the binary. They are public: all data comes through the API.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::Context;

macro_rules! asset {
    ($path:literal, $name:literal, $media_type:literal) => {
        ($path, concat!($media_type, "; charset=utf-8"), include_str!(concat!("../../dashboard/", $name)))
    };
}

const FILES: [(&str, &str, &str); 9] = [
    asset!("/", "index.html", "text/html"),
    asset!("/dashboard/style.css", "style.css", "text/css"),
    asset!("/dashboard/icon.svg", "icon.svg", "image/svg+xml"),
    asset!("/dashboard/main.js", "main.js", "text/javascript"),
    asset!("/dashboard/common.js", "common.js", "text/javascript"),
    asset!("/dashboard/charts.js", "charts.js", "text/javascript"),
    asset!("/dashboard/network.js", "network.js", "text/javascript"),
    asset!("/dashboard/stream.js", "stream.js", "text/javascript"),
    asset!("/dashboard/tuning.js", "tuning.js", "text/javascript"),
];

pub fn routes() -> Router<Context> {
    FILES.into_iter().fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
