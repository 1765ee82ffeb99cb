//! The HTTP API from the command line.
//!
//! - `http`: requests, and problems as errors. `https`: their TLS. `show`: answers as tables or JSON.
//! - `resources`: what is listed and changed. `events`: explaining, publishing and subscribing.

mod events;
pub mod http;
mod https;
mod resources;
pub mod show;

use std::io::{self, Write};

use clap::Subcommand;
use serde_json::{Map, Value, json};

use self::http::Api;
use self::resources::{Connections, Links, Subscriptions, Tuning, Types};
use self::show::Show;
use crate::Outcome;
use crate::connect::Credentials;

#[derive(Subcommand)]
pub enum Command {
    /// Watch and change a running router, through its HTTP API
    Ctl {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        action: Action,
    },
}

/// Which router, and how its answers are printed.
#[derive(clap::Args)]
#[command(mut_args = |flag| flag.global(true))]
pub struct Target {
    /// The router's --api address
    #[arg(long, env = "TAMIS_API", value_name = "ADDR", default_value = "127.0.0.1:7421")]
    api: String,
    #[command(flatten)]
    credentials: Credentials,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
pub enum Action {
    /// The router's totals
    Stats,
    /// Succeed if the router is ready
    Health,
    /// List, declare and remove types
    Types {
        #[command(subcommand)]
        action: Option<Types>,
    },
    /// List, change and end connections
    Connections {
        #[command(subcommand)]
        action: Option<Connections>,
    },
    /// List, change and end subscriptions
    Subscriptions {
        #[command(subcommand)]
        action: Option<Subscriptions>,
    },
    /// List streams and sources, and how much of each history holds
    Streams,
    /// List, add and remove links to other routers
    Links {
        #[command(subcommand)]
        action: Option<Links>,
    },
    /// Every router that this one reaches
    Network,
    /// List and change the tuning keys
    Tuning {
        #[command(subcommand)]
        action: Option<Tuning>,
    },
    #[command(flatten)]
    Events(events::Action),
    #[command(flatten)]
    Paid(crate::paid::ctl::Action),
    /// The Prometheus metrics
    Metrics,
    /// The API's OpenAPI description
    Openapi,
    /// Print a new random secret for a token; this needs no router
    Token,
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let Self::Ctl { target, action } = self;
        let (api, show) = (&Api::new(&target.api, &target.credentials)?, Show { json: target.json });
        match action {
            Action::Stats => show.stats(api.get("/v1/stats")?),
            Action::Health => api.text("/readyz").and_then(|_| show.value("status", &json!("ready"))),
            Action::Types { action } => action.unwrap_or(Types::List).run(api, show),
            Action::Connections { action } => {
                action.unwrap_or(Connections::List { lagging: false, costly: false }).run(api, show)
            }
            Action::Subscriptions { action } => {
                action.unwrap_or(Subscriptions::List { connection: None, search: None }).run(api, show)
            }
            Action::Streams => {
                show.list("stream origin oldest newest last_seen publishers", api.pages("/v1/streams?"))
            }
            Action::Links { action } => action.unwrap_or(Links::List).run(api, show),
            Action::Network => resources::network(api, show),
            Action::Tuning { action } => action.unwrap_or(Tuning::List).run(api, show),
            Action::Events(action) => return action.run(api, show),
            Action::Paid(action) => action.run(api, show),
            Action::Metrics => show.value("metrics", &api.text("/metrics")?.trim_end().into()),
            Action::Openapi => Ok(writeln!(io::stdout(), "{}", api.text("/openapi.json")?)?),
            Action::Token => show.value("token", &new_secret()?.into()),
        }?;
        Ok(Outcome::Success)
    }
}

fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Parses `NAME=VALUE`. The value is JSON, or else text.
pub fn assignment(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no `=` between a name and a value")?;
    Ok((name.trim().to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

#[derive(clap::Args)]
pub struct Params {
    /// A value for the filter's :NAME, such as floor=100 or 'watched=["IBM","AAPL"]'
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, Value)>,
}

impl Params {
    fn into_json(self) -> Map<String, Value> {
        self.params.into_iter().collect()
    }
}
