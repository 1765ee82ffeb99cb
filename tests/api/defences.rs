//! Other origins' pages, and requests that are merely wrong.

use serde_json::json;

use crate::rig::{Rig, assert_has};

const CHANGE: &str = r#"{"summary.budget": 7}"#;

#[test]
fn another_origin_can_neither_read_nor_change() {
    let rig = Rig::start(&[]);
    for (header, value) in [
        ("origin", "http://elsewhere.invalid"),
        ("origin", "http://127.0.0.1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        let page = rig.with_header(header, value);
        page.send("PATCH", "/v1/tuning", CHANGE).refuses(403, "another origin");
        page.send("POST", "/v1/events/quote", r#"{"symbol":"A","price":1}"#).refuses(403, "another origin");
        page.get("/v1/events/quote").refuses(403, "another origin");
        let preflight = page.send("OPTIONS", "/v1/tuning", "");
        assert!(preflight.status == 403 && !preflight.headers.contains_key("access-control-allow-origin"));
    }
    assert_eq!(rig.get("/v1/tuning").ok()["summary.budget"], 4096);
    rig.with_header("origin", &format!("http://{}", rig.router.api)).send("PATCH", "/v1/tuning", CHANGE).ok();
}

#[test]
fn what_a_form_can_send_is_refused() {
    let rig = Rig::start(&[]);
    for media_type in ["text/plain", "application/x-www-form-urlencoded", "text/plain; x=application/json"] {
        for route in ["/v1/events/quote", "/v1/types", "/v1/links", "/v1/explain"] {
            rig.with_header("content-type", media_type)
                .send("POST", route, "{}")
                .refuses(415, "application/json");
        }
    }
}

#[test]
fn an_open_router_answers_only_to_names_that_it_was_given() {
    let rig = Rig::start(&["--api-host", "tamis.invalid"]);
    let rebound = rig.with_header("host", "elsewhere.invalid:80");
    rebound.get("/v1/stats").refuses(403, "--api-host elsewhere.invalid");
    rebound.get("/v1/events/quote").refuses(403, "--api-host");
    rebound.get("/healthz").ok();
    for host in ["tamis.invalid:80", "LOCALHOST", "[::1]:80"] {
        rig.with_header("host", host).get("/v1/stats").ok();
    }
}

#[test]
fn the_dashboard_may_load_only_its_own_files_and_cannot_be_framed() {
    let rig = Rig::start(&[]);
    let page = rig.with_header("sec-fetch-site", "cross-site").get("/");
    assert_has(&page.text, "dashboard/main.js");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    for rule in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"] {
        assert_has(policy, rule);
    }
    assert_has(rig.get("/dashboard/main.js").headers["content-type"].to_str().unwrap(), "text/javascript");
}

#[test]
fn every_mistake_is_a_problem() {
    let rig = Rig::start(&[]);
    rig.get("/v2/stats").refuses(404, "/openapi.json");
    rig.delete("/v1/stats").refuses(405, "DELETE");
    rig.send("PATCH", "/v1/tuning", "{").refuses(400, "line 1");
    rig.send("PATCH", "/v1/tuning", format!(r#"{{"a":{}"#, "[".repeat(100_000))).refuses(400, "recursion");
    rig.send("POST", "/v1/links", json!({ "pear": "" })).refuses(400, "peer");
    rig.get("/v1/types?limt=1").refuses(400, "limit");
    rig.get("/v1/types/%ff").refuses(400, "UTF-8");
    rig.send("POST", "/v1/explain", json!({ "type": "quote", "filter": "(".repeat(100_000) }))
        .refuses(400, "limit.filter_nesting");
    rig.get("/readyz").ok();
}
