//! Explaining, publishing and subscribing over HTTP.

use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tamis_api::MAX_BODY_BYTES;
use ureq::http::Method;

use super::Params;
use super::http::{Api, escaped};
use super::resources::{items, warn};
use super::show::{Show, line, text};
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Action {
    /// What a filter becomes, and why it matches an event or does not
    Explain {
        #[arg(value_name = "TYPE")]
        type_name: String,
        filter: String,
        #[command(flatten)]
        params: Params,
        /// An event to try it on
        #[arg(long, value_name = "JSON")]
        event: Option<String>,
    },
    /// Publish JSON objects in one request; `tamis pub` is for files of any size
    Publish {
        #[arg(value_name = "TYPE")]
        type_name: String,
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Print events as they come, by server-sent events
    Subscribe {
        #[arg(value_name = "TYPE")]
        type_name: String,
        filter: Option<String>,
        /// Stop after this many events
        #[arg(long, value_name = "N")]
        count: Option<NonZeroU64>,
        /// drop, disconnect, block, catch-up or conflate:FIELD
        #[arg(long, value_name = "POLICY", default_value = "drop")]
        on_slow: String,
    },
}

#[derive(Serialize)]
struct Question {
    #[serde(rename = "type")]
    type_name: String,
    filter: String,
    params: Map<String, Value>,
    /// As it was typed, so that no number is rounded.
    event: Option<Box<RawValue>>,
}

impl Action {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<Outcome> {
        match self {
            Self::Explain { type_name, filter, params, event } => {
                let event = event.map(RawValue::from_string).transpose().context("--event is not JSON")?;
                let question = Question { type_name, filter, params: params.into_json(), event };
                let answer = api.send(Method::POST, "/v1/explain", &question)?;
                warn(&answer);
                if show.json { show.object(&answer) } else { explain(&answer) }?;
            }
            Self::Publish { type_name, file } => {
                let body = read(&file).with_context(|| format!("cannot publish {}", file.display()))?;
                show.object(&api.json(api.open(
                    Method::POST,
                    &format!("/v1/events/{}", escaped(&type_name)),
                    &body,
                )?)?)?;
            }
            Self::Subscribe { type_name, filter, count, on_slow } => {
                let (filter, count) = (filter.unwrap_or_default(), count.unwrap_or(NonZeroU64::MAX));
                let query =
                    format!("filter={}&count={count}&on_slow={}", escaped(&filter), escaped(&on_slow));
                let stream =
                    api.open(Method::GET, &format!("/v1/events/{}?{query}", escaped(&type_name)), &[])?;
                return follow(BufReader::new(stream.into_reader()));
            }
        }
        Ok(Outcome::Success)
    }
}

fn read(file: &std::path::Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut body = vec![];
    source.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
    ensure!(body.len() <= MAX_BODY_BYTES, "it is over {} MiB: use `tamis pub`", MAX_BODY_BYTES >> 20);
    Ok(body)
}

fn explain(answer: &Value) -> anyhow::Result<()> {
    line(format!("filter   {}", text(&answer["filter"])))?;
    if !answer["entitlement"].is_null() {
        line(format!("token    AND {}", text(&answer["entitlement"])))?;
    }
    for (nth, term) in (1..).zip(items(&answer["normal_form"])) {
        let conditions: Vec<_> = items(&term["conditions"]).iter().map(text).collect();
        let bounds = if conditions.is_empty() { "every event".to_owned() } else { conditions.join(" AND ") };
        let residual = term["residual"].as_str().map(|_| format!(", then test {}", text(&term["residual"])));
        line(format!("box {nth:<4} {bounds}{}", residual.unwrap_or_default()))?;
        for step in items(&term["plan"]) {
            line(format!("  {:12} {}", text(&step["kind"]).replace('_', " "), text(&step["condition"])))?;
        }
    }
    line(format!("cost     {}", text(&answer["cost"])))?;
    for test in items(&answer["tests"]) {
        let result = test["result"].as_bool().map_or("unknown".to_owned(), |result| result.to_string());
        line(format!("{result:8} {}", text(&test["condition"])))?;
    }
    let verdict = |matches| line(if matches { "the event matches" } else { "the event does not match" });
    answer["matches"].as_bool().map_or(Ok(()), verdict)
}

fn follow(stream: impl BufRead) -> anyhow::Result<Outcome> {
    let (mut outcome, mut name) = (Outcome::Success, String::new());
    for received in stream.lines() {
        let received = received.map_err(|error| anyhow!("the stream broke: {error}"))?;
        match (received.split_once(": "), name.as_str()) {
            (Some(("", comment)), _) => say!("{}", text(&comment.into())),
            (Some(("event", new)), _) => name = new.to_owned(),
            (Some(("data", event)), "") => line(event)?,
            (Some(("data", gap)), "gap") => {
                say!("lost events: {}", text(&serde_json::from_str(gap)?));
                outcome = Outcome::EventsLost;
            }
            (Some(("data", end)), "end") => bail!("{}", text(&serde_json::from_str::<Value>(end)?["detail"])),
            _ => name.clear(),
        }
    }
    Ok(outcome)
}
