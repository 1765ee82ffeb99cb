//! The routers that a replay goes through: its connections to them, and what they say of themselves.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, bail};
use serde_json::Value;
use tamis_capture::replay::Clients;
use tamis_capture::report::{RouterDetails, RouterSetup};
use tamis_client::{Client, Options, Transport};
use tamis_server::{Config, Router};
use tempfile::TempDir;

use crate::connect::{Connect, Credentials};
use crate::ctl::http::Api;

const PUBLISHER: &str = "tamis replay (publisher)";
const SUBSCRIBER: &str = "tamis replay (subscriber)";

#[derive(clap::Args)]
pub struct Routers {
    #[command(flatten)]
    connect: Connect,
    /// The router's --api address, from which the report gets its version and tuning
    #[arg(long, value_name = "ADDR", requires = "router")]
    api: Option<String>,
    /// Subscribe at this other router, to measure the way from --router to it
    #[arg(long, value_name = "ADDR", requires = "router")]
    subscribe_at: Option<String>,
    /// That router's --api address
    #[arg(long, value_name = "ADDR", requires = "subscribe_at")]
    subscribe_api: Option<String>,
    /// A file that holds the subscriber's token [default: the publisher's token]
    #[arg(long, value_name = "FILE", requires = "router")]
    subscribe_token_file: Option<PathBuf>,
    /// Subscribe to nothing and measure no latency, as for a token that may only publish
    #[arg(long, conflicts_with_all = ["subscribe", "subscribe_at", "subscribe_token_file"])]
    publish_only: bool,
}

/// A replay's connections, and what the report records of them.
pub struct Connected {
    pub clients: Clients,
    pub transport: String,
    pub router: RouterSetup,
    pub subscriber_router: Option<RouterSetup>,
    /// It must outlive the replay.
    pub own_router: Option<OwnRouter>,
}

impl Routers {
    pub fn connect(&self) -> anyhow::Result<Connected> {
        match &self.connect.router {
            Some(address) => self.connect_to(address),
            None => self.connect_to_own(),
        }
    }

    fn connect_to(&self, address: &str) -> anyhow::Result<Connected> {
        let options = self.connect.options(PUBLISHER)?;
        let publisher = Client::connect_with(address, &options)?;
        let credentials = self.connect.credentials.with_token_file(self.subscribe_token_file.as_deref());
        let mut subscriber_options = self.connect.options(SUBSCRIBER)?;
        credentials.apply(&mut subscriber_options)?;
        let subscribe_at = self.subscribe_at.as_deref();
        let subscribe = || Client::connect_with(subscribe_at.unwrap_or(address), &subscriber_options);
        let subscriber = (!self.publish_only).then(subscribe).transpose()?;
        let tls = if options.tls_ca.is_some() { ", with TLS" } else { "" };
        Ok(Connected {
            clients: Clients { publisher, subscriber },
            transport: format!("{}{tls}", options.transport),
            router: describe(address, self.api.as_deref(), &self.connect.credentials, PUBLISHER)?,
            subscriber_router: subscribe_at
                .map(|address| describe(address, self.subscribe_api.as_deref(), &credentials, SUBSCRIBER))
                .transpose()?,
            own_router: None,
        })
    }

    fn connect_to_own(&self) -> anyhow::Result<Connected> {
        let mut options = Options::default();
        options.transport = self.connect.transport();
        let own = OwnRouter::start(options.transport)?;
        let connect = || Client::connect_with(&own.router.address().to_string(), &options);
        Ok(Connected {
            clients: Clients {
                publisher: connect()?,
                subscriber: (!self.publish_only).then(connect).transpose()?,
            },
            transport: options.transport.to_string(),
            router: RouterSetup { address: "in the replayer".to_owned(), details: Some(own.details()?) },
            subscriber_router: None,
            own_router: Some(own),
        })
    }
}

/// A router inside this process.
pub struct OwnRouter {
    router: Router,
    /// Holds its socket for shared memory.
    _folder: Option<TempDir>,
}

impl OwnRouter {
    fn start(transport: Transport) -> anyhow::Result<Self> {
        let folder = (transport == Transport::Shm).then(tempfile::tempdir).transpose()?;
        let mut config = Config::ephemeral();
        config.udp = (transport == Transport::Udp).then(|| (Ipv4Addr::LOCALHOST, 0).into());
        config.shm = folder.as_ref().map(|folder| folder.path().join("shm"));
        Ok(Self { router: Router::start(config)?, _folder: folder })
    }

    fn details(&self) -> anyhow::Result<RouterDetails> {
        let handle = self.router.handle();
        Ok(RouterDetails {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            io: handle.info().io.to_string(),
            cores: handle.info().cores.len(),
            tuning: handle.call(|control| control.tuning())?.to_json(),
        })
    }
}

fn describe(
    address: &str,
    api: Option<&str>,
    credentials: &Credentials,
    client: &str,
) -> anyhow::Result<RouterSetup> {
    let details = api.map(|api| ask(&Api::new(api, credentials)?, client)).transpose();
    let details =
        details.with_context(|| format!("cannot record the settings of the router at {address}"))?;
    Ok(RouterSetup { address: address.to_owned(), details })
}

/// An API that does not list the connection named `client` is another router's.
fn ask(api: &Api, client: &str) -> anyhow::Result<RouterDetails> {
    for page in api.pages("/v1/connections?") {
        if page?.iter().any(|connection| connection["name"] == client) {
            let mut stats = api.get("/v1/stats")?;
            let Value::Object(fields) = &mut stats else { bail!("its API did not answer as a router does") };
            fields.insert("tuning".to_owned(), api.get("/v1/tuning")?);
            return Ok(serde_json::from_value(stats)?);
        }
    }
    bail!("the API that was named is another router's")
}
