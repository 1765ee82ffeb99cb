//! `tamis run`: a router and its API.
//!
//! - `settings`: the flags and the config file, which share their keys.
//! - `tokens` and `tls`: credentials, read at the start and again on SIGHUP.
//! - `notify`: what a service manager is told.

mod notify;
mod settings;
pub mod tls;
mod tokens;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tamis_api::{Api, State, log};
use tamis_controlplane::access::Access;
use tamis_controlplane::{Config, Handle, Router};

use self::settings::Settings;
use crate::Outcome;
use crate::paid::billing;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file with any of these settings; a flag wins over it, or adds to a list
    #[arg(long, env = "TAMIS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Check the settings and every file that they name, and exit
    #[arg(long, help_heading = None)]
    check: bool,
    /// Print the addresses as a JSON object once it listens
    #[arg(long, help_heading = None)]
    json: bool,
    /// For benchmarks and tests, which must leave no router behind
    #[arg(long, hide = true)]
    exit_with_parent: bool,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    if args.exit_with_parent {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    let settings = match &args.config {
        Some(path) => args.settings.over(Settings::read(path)?),
        None => args.settings,
    };
    let _log = log::start(settings.log_format());
    let config = settings.config()?;
    log::tune(&config.tuning);
    for (flag, address) in settings.addresses() {
        check_exposure(flag, address, &config, settings.insecure)?;
    }
    if args.check { check(&settings, config, args.json) } else { serve(&settings, config, args.json) }?;
    Ok(Outcome::Success)
}

/// Safe by default: what other machines can reach needs tokens, unless the operator says otherwise.
fn check_exposure(flag: &str, address: SocketAddr, config: &Config, insecure: bool) -> anyhow::Result<()> {
    match config.access {
        _ if address.ip().to_canonical().is_loopback() => {}
        Access::Open(_) if insecure => {
            tracing::warn!(%address, "whoever reaches this address may do anything")
        }
        Access::Open(_) => bail!(
            "{flag} {address} can be reached from other machines, and the router has no tokens. \
             Give it --tokens FILE or TAMIS_ADMIN_TOKEN, or --insecure on a network that you trust"
        ),
        Access::Tokens(_) if config.tls.server.is_none() => {
            tracing::warn!(%address, "tokens reach this address in the clear: --tls-cert protects them");
        }
        Access::Tokens(_) => {}
    }
    Ok(())
}

fn check(settings: &Settings, mut config: Config, json: bool) -> anyhow::Result<()> {
    if let Some(directory) = &settings.state {
        State::inspect(directory, &mut config)?;
    }
    config.control()?;
    let found = json!({ "listen": config.listen, "api": settings.api(), "tuning": config.tuning.to_json() });
    let verdict = if json { found.to_string() } else { "the configuration is valid".to_owned() };
    Ok(writeln!(io::stdout(), "{verdict}")?)
}

fn serve(settings: &Settings, mut config: Config, json: bool) -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let state = match &settings.state {
        Some(directory) => State::open(directory, &mut config)?,
        None => State::transient(&config),
    };
    log::tune(&config.tuning);
    let ledger = settings.state.as_deref().filter(|_| settings.billing).map(billing::open).transpose()?;
    let options = tamis_api::Options {
        tls: config.tls.server.clone(),
        hosts: settings.api_hosts.clone(),
        routes: billing::routes(ledger.clone()),
    };
    let router = Router::start(config)?;
    let handle = router.handle().clone();
    let _billing = ledger.map(|ledger| billing::serve(ledger, &handle)).transpose()?;
    let listener = TcpListener::bind(settings.api())
        .with_context(|| format!("cannot listen on {}, which `--api` changes", settings.api()))?;
    let (listen, api_address, io) = (handle.address, listener.local_addr()?, handle.io);
    let api = Api::start(listener, handle.clone(), state, options).context("cannot start the API")?;

    let tamis_controlplane::LaneEndpoints { udp, xdp, shm } = &handle.lanes;
    tracing::info!(%listen, api = %api_address, %io, udp = udp.map(tracing::field::display), xdp, shm, cores = handle.cores.len(), "listening");
    if json {
        let ready =
            json!({ "listen": listen, "api": api_address, "io": io, "udp": udp, "xdp": xdp, "shm": shm });
        // A router goes on whether or not anybody reads this.
        writeln!(io::stdout(), "{ready}").ok();
    }
    notify::ready();
    let listening = signals.handle();
    std::thread::scope(|scope| {
        let (_running, stopped) = channel();
        scope.spawn(|| obey(&mut signals, settings, &handle, &api));
        scope.spawn(|| return_memory(stopped));
        let outcome = router.wait();
        listening.close();
        outcome.map_err(anyhow::Error::msg)
    })?;
    tracing::info!("stopped");
    Ok(())
}

/// The allocator returns what has been free for a few seconds only in the course of a later call. A
/// router that just forwards makes none, and would keep all that loading its subscriptions took.
fn return_memory(stopped: Receiver<()>) {
    while stopped.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
        mimalloc::collect(false);
    }
}

fn obey(signals: &mut Signals, settings: &Settings, router: &Handle, api: &Api) {
    let mut stopping = false;
    for signal in signals {
        if signal == SIGHUP {
            notify::reloading();
            reload(settings, router, api);
            notify::ready();
        } else if std::mem::replace(&mut stopping, true) {
            signal_hook::low_level::emulate_default_handler(signal).ok();
        } else {
            tracing::info!("draining the queues; a second signal stops the router at once");
            notify::stopping();
            router.stop();
        }
    }
}

/// Each is reloaded on its own, so that a bad certificate cannot keep a revoked token alive.
fn reload(settings: &Settings, router: &Handle, api: &Api) {
    let tokens = tokens::load(settings)
        .and_then(|(access, peer_token)| Ok(router.call(|control| control.set_access(access, peer_token))?));
    let certificates = tls::load(settings).and_then(|tls| {
        api.set_tls(tls.server.clone());
        Ok(router.set_tls(tls)?)
    });
    for (what, outcome) in [("tokens", tokens), ("certificates", certificates)] {
        match outcome {
            Ok(()) => tracing::info!("reloaded the {what}"),
            Err(error) => tracing::error!(cause = format!("{error:#}"), "the old {what} stay in force"),
        }
    }
}
