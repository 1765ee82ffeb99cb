//! Prometheus metrics, read from the counters at each scrape.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::net::SocketAddr;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use tamis_controlplane::admin::{ConnectionView, LinkState, LinkView, Overview, TokenView};
use tamis_controlplane::counters::Flow;
use tamis_store::History;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::connections::{cost, lag, worst};
use super::status::Durations;
use super::streams::StreamView;
use crate::{Context, Problem, RouterInfo, log};

/// Only so many connections get series of their own, however many there are.
const LAGGARDS: usize = 10;
/// And only so many names of sources.
const SOURCES: usize = 1_000;

pub fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(metrics))
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "status", responses((status = OK, description = "The text format", body = str)))]
async fn metrics(State(context): State<Context>) -> Result<impl IntoResponse, Problem> {
    let (overview, links, update_delay) = context
        .ask(|control| {
            (
                control.view().overview(),
                control.view().links(),
                Durations::of([control.view().update_delay()]),
            )
        })
        .await?;
    let mut page = Page::default();
    page.router(context.router().info(), &overview);
    page.cores(context.router().info());
    let help = "The time from a change of subscription to its acknowledgement.";
    page.histogram("update_delay_seconds", help, &update_delay);
    page.history(&context.router().info().history);
    page.links(&links);
    page.tokens(&overview.tokens);
    page.laggards(&worst(&context, lag, LAGGARDS).await?);
    page.costly(&worst(&context, cost, LAGGARDS).await?);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text))
}

/// A metric's name, its help, and where its value is.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

#[derive(Default)]
struct Page {
    text: String,
    /// The metric that samples now go to.
    name: String,
}

impl Page {
    fn router(&mut self, router: &RouterInfo, overview: &Overview) {
        self.metric("info", "Always 1; by `name`, `version` and the `io` mode really in use.");
        self.sample(
            &[("name", &overview.name), ("version", &env!("CARGO_PKG_VERSION")), ("io", &router.io)],
            1,
        );
        self.metric("uptime_seconds", "The time since the router started.");
        self.sample(&[], overview.uptime.as_secs_f64());
        for (name, help, value) in [
            ("types", "Declared types.", overview.types as u64),
            ("subscriptions", "Clients' subscriptions.", overview.subscriptions as u64),
            (
                "type_conflicts",
                "One for each link and each type whose events cannot cross it.",
                overview.type_conflicts as u64,
            ),
            ("keys", "The keys whose current values entered at this router.", overview.values.keys as u64),
            (
                "keys_copied",
                "The current values that it holds for views, from other routers.",
                overview.values.copies as u64,
            ),
            (
                "views",
                "The views that it serves, for its clients and for other routers.",
                overview.views as u64,
            ),
            ("connections", "Open connections, links included.", overview.connections as u64),
            ("connections_opened_total", "Connections ever opened.", overview.connections_opened),
            ("queue_bytes", "The memory in all queues.", router.queue_memory.bytes() as u64),
            (
                "memory_bytes",
                "All that is charged to clients, queues included.",
                overview.memory_bytes as u64,
            ),
            ("memory_limit_bytes", "What `limit.memory_bytes` comes to.", overview.memory_limit_bytes as u64),
            ("network_settled", "1 while the routers agree on their tree.", overview.settled.into()),
            ("log_suppressed_total", "Log records held back by the rate limit.", log::suppressed()),
        ] {
            self.metric(name, help);
            self.sample(&[], value);
        }
        self.metric(
            "certificate_expiry_timestamp_seconds",
            "When the router's TLS certificate expires, in seconds since 1970. Absent without TLS.",
        );
        if let Some(seconds) = router.certificate_expiry.get() {
            self.sample(&[], seconds);
        }
        self.metric("disconnects_total", "Connections that have ended, by `reason`.");
        for reading in &overview.disconnects {
            self.sample(&[("reason", &reading.name)], reading.value);
        }
    }

    fn cores(&mut self, RouterInfo { cores, .. }: &RouterInfo) {
        let flows: Vec<_> = cores.iter().map(|core| core.flow.readings()).collect();
        for (nth, counter) in Flow::default().readings().iter().enumerate() {
            self.metric(&format!("{}_total", counter.name), &format!("{} By `core`.", counter.help));
            for (core, flow) in flows.iter().enumerate() {
                self.sample(&[("core", &core)], flow[nth].value);
            }
        }
        self.metric("events_dropped_total", "Events that were wanted and not sent, by `core` and `reason`.");
        for (core, counters) in cores.iter().enumerate() {
            for reading in counters.drops.readings() {
                self.sample(&[("core", &core), ("reason", &reading.name)], reading.value);
            }
        }
        self.metric(
            "datagrams_in_total",
            "Datagrams received over UDP or shared memory, by `core` and `outcome`.",
        );
        for (core, counters) in cores.iter().enumerate() {
            for reading in counters.datagrams.readings() {
                self.sample(&[("core", &core), ("outcome", &reading.name)], reading.value);
            }
        }
        let help = "For each event, the time from a core's taking its batch to its handing the batch on.";
        self.histogram("transit_seconds", help, &Durations::of(cores.iter().map(|core| &core.transit)));
    }

    fn history(&mut self, history: &History) {
        for (name, help, value) in [
            ("history_bytes", "What history holds, in its folder or else in memory.", history.bytes() as f64),
            ("history_limit_bytes", "The most that history may hold.", history.limit_bytes() as f64),
            (
                "history_span_seconds",
                "For how long back history has every event.",
                history.span().as_secs_f64(),
            ),
            (
                "history_disk_failures_total",
                "How often history's folder has not taken events, or has not given them back.",
                history.disk_failures() as f64,
            ),
        ] {
            self.metric(name, help);
            self.sample(&[], value);
        }
        // A source's runs count as one, so that its series outlive them.
        let mut sources = BTreeMap::<String, (u64, Option<f64>)>::new();
        for StreamView { source, publishers, silent_seconds, .. } in StreamView::all(history, "", (0, 0)) {
            if let Some(name) = source.filter(|name| sources.len() < SOURCES || sources.contains_key(name)) {
                let (all, least) = sources.entry(name).or_default();
                (*all, *least) =
                    (*all + publishers, silent_seconds.into_iter().chain(*least).reduce(f64::min));
            }
        }
        self.metric("source_publishers", "The publishers that are connected, by `source`.");
        sources.iter().for_each(|(name, (publishers, _))| self.sample(&[("source", name)], publishers));
        self.metric("source_silent_seconds", "The time since the newest event arrived, by `source`.");
        for (name, seconds) in sources.iter().filter_map(|(name, (_, seconds))| Some((name, (*seconds)?))) {
            self.sample(&[("source", name)], seconds);
        }
    }

    fn links(&mut self, links: &[LinkView]) {
        // The address of a peer that calls is another with each connection, so an alert goes by its name.
        let mut is_up = BTreeMap::<String, bool>::new();
        links
            .iter()
            .for_each(|link| *is_up.entry(peer_name(link)).or_default() |= link.state != LinkState::Down);
        self.metric("link_up", "1 while a link to it is up, by the name of the `peer`.");
        is_up.iter().for_each(|(peer, &is_up)| self.sample(&[("peer", peer)], u64::from(is_up)));

        let metrics: [Metric<LinkView>; 9] = [
            ("forwarding", "1 while the link is in the tree", |link| {
                (link.state == LinkState::Forwarding).into()
            }),
            ("events_in_total", "Events received", |link| link.events_in),
            ("events_unwanted_total", "Events received that nobody wanted", |link| link.events_unwanted),
            ("events_out_total", "Events sent", |link| link.events_out),
            ("events_repaired_total", "Events sent from history", |link| link.events_repaired),
            ("events_dropped_total", "Events dropped", |link| link.events_dropped),
            ("queued_bytes", "The bytes that wait", |link| link.queued_bytes),
            ("boxes_in", "The boxes in the summaries received", |link| link.summary_boxes_in as u64),
            ("boxes_out", "The boxes in the summaries sent", |link| link.summary_boxes_out as u64),
        ];
        let current = || links.iter().filter(|link| link.dialled || link.state != LinkState::Down);
        for (name, help, value) in metrics {
            self.metric(&format!("link_{name}"), &format!("{help}, by the address of the `peer`."));
            current().for_each(|link| self.sample(&[("peer", &link.peer)], value(link)));
        }
    }

    fn tokens(&mut self, tokens: &[TokenView]) {
        let metrics: [Metric<TokenView>; 3] = [
            ("connections", "Open connections", |token| token.connections),
            ("subscriptions", "Subscriptions", |token| token.subscriptions),
            ("memory_bytes", "The memory that is charged", |token| token.memory_bytes),
        ];
        for (name, help, value) in metrics {
            self.metric(&format!("token_{name}"), &format!("{help}, by `token`."));
            tokens.iter().for_each(|token| self.sample(&[("token", &token.name)], value(token)));
        }
    }

    fn laggards(&mut self, laggards: &[ConnectionView]) {
        let metrics: [Metric<ConnectionView>; 2] = [
            ("laggard_queued_bytes", "The bytes that wait", |view| view.traffic.queued_bytes.get()),
            ("laggard_events_dropped_total", "Events dropped", |view| view.traffic.drops.total()),
        ];
        self.connections(&metrics, "that lag most", laggards);
    }

    fn costly(&mut self, costly: &[ConnectionView]) {
        let metrics: [Metric<ConnectionView>; 2] = [
            ("costly_residual_work_total", "The work of testing filters", |it| {
                it.traffic.flow.residual_work.get()
            }),
            ("costly_untested_bytes", "The bytes that wait to be tested", |it| {
                it.traffic.untested_bytes.get()
            }),
        ];
        self.connections(&metrics, "whose filters have cost most", costly);
    }

    fn connections(&mut self, metrics: &[Metric<ConnectionView>], which: &str, views: &[ConnectionView]) {
        for (name, help, value) in metrics {
            self.metric(
                name,
                &format!("{help} for each of the {LAGGARDS} {which}, by `connection` and `name`."),
            );
            for view in views {
                self.sample(&[("connection", &view.connection), ("name", &view.name)], value(view));
            }
        }
    }

    /// Starts a counter, if the name is that of one, or else a gauge.
    fn metric(&mut self, name: &str, help: &str) {
        self.start(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
    }

    fn start(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("tamis_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.name);
    }

    fn histogram(&mut self, name: &str, help: &str, durations: &Durations) {
        self.start(name, "histogram", help);
        self.name += "_bucket";
        let bounds = durations.bounds_ns.iter().map(|&bound| (bound as f64 / 1e9).to_string());
        let mut count = 0;
        for (bound, own) in bounds.chain(["+Inf".to_owned()]).zip(&durations.counts) {
            count += own;
            self.sample(&[("le", &bound)], count);
        }
        let seconds = durations.sum_ns as f64 / 1e9;
        let _ = writeln!(self.text, "tamis_{name}_sum {seconds}\ntamis_{name}_count {count}");
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.text += &self.name;
        for (nth, (label, text)) in labels.iter().enumerate() {
            let text =
                text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ");
            let _ = write!(self.text, "{}{label}=\"{text}\"", if nth == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

/// The address stands for a peer that has never answered. One that has no name but the address at which it listens
/// on every interface is told from its like by its host.
fn peer_name(link: &LinkView) -> String {
    let Some(name) = &link.name else { return link.peer.clone() };
    match (name.parse::<SocketAddr>(), link.peer.rsplit_once(':')) {
        (Ok(listen), Some((host, _))) if listen.ip().is_unspecified() => format!("{host}:{}", listen.port()),
        _ => name.clone(),
    }
}
