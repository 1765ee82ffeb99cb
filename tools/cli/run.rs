//! `tamis run`: a router.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::Context;
use tamis_controlplane::{Config, IoMode, Router};

use crate::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// What operators and other routers know it as [default: its address]
    #[arg(long)]
    name: Option<String>,
    /// Where clients and peers connect
    #[arg(long, value_name = "ADDR", default_value = crate::connect::DEFAULT_ROUTER)]
    listen: SocketAddr,
    /// Where the HTTP API listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    api: SocketAddr,
    /// A file of types to declare
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
    /// Another router's --listen address; naming it on one side is enough
    #[arg(long, value_name = "ADDR")]
    peer: Vec<String>,
    /// One dataplane thread for each of these CPUs [default: the last]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// auto, uring or epoll
    #[arg(long, value_name = "MODE", default_value_t)]
    io: IoMode,
    /// A tuning key's value
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the addresses as a JSON object once it listens
    #[arg(long)]
    json: bool,
    /// For benchmarks and tests, which must leave no router behind
    #[arg(long, hide = true)]
    exit_with_parent: bool,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    if args.exit_with_parent {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    let mut config = Config {
        listen: args.listen,
        cores: args.cores,
        io: args.io,
        peers: args.peer,
        ..Config::ephemeral()
    };
    config.name = args.name.unwrap_or_default();
    for path in &args.schema {
        config.schemas.extend(tamis_files::read_schemas(path)?);
    }
    for setting in &args.set {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        config.tuning = config.tuning.with([(key, &value.into())])?;
    }
    let _log = tamis_api::log::start(Default::default());
    tamis_api::log::tune(&config.tuning);
    let listener = TcpListener::bind(args.api).with_context(|| format!("cannot listen on {}", args.api))?;
    let api = listener.local_addr()?;
    let router = Router::start(config)?;
    let _api = tamis_api::Api::start(listener, router.handle().clone(), Default::default())?;
    let (listen, io) = (router.address(), router.handle().io);
    tracing::info!(%listen, %api, %io, "listening");
    if args.json {
        println!("{}", serde_json::json!({ "listen": listen, "api": api, "io": io }));
    }
    router.wait().map_err(anyhow::Error::msg)?;
    Ok(Outcome::Success)
}
