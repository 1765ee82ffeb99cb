//! `tamis run`: reads the settings, and hands them to `tamis-server`.
//!
//! - `settings`: the flags and the config file, which share their keys.
//! - `tokens`: the tokens file, read at the start and again on SIGHUP.
//! - `files`: what a reload reads, and the watch that starts one.
//! - `doctor`: `tamis doctor`, which takes the same settings.

mod doctor;
mod files;
mod settings;
mod tokens;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use serde_json::json;
use tamis_server::{Config, Daemon, Router, RouterInfo, log};

pub use self::doctor::Doctor;
use self::files::{Files, Stamps};
use self::settings::Settings;
use crate::Outcome;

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
    let files = Files::read(args.config, args.settings)?;
    let settings = files.settings();
    let _log = log::start(settings.log_format());
    // Taken first, so that a change during the start is not missed.
    let watched = settings.reloads_on_change().then(|| files.stamps());
    let config = settings.config()?;
    log::tune(&config.tuning);
    if args.check { check(config, args.json) } else { serve(&files, watched, config, args.json) }?;
    Ok(Outcome::Success)
}

fn check(config: Config, json: bool) -> anyhow::Result<()> {
    let config = config.check()?;
    let found = json!({ "listen": config.listen, "api": config.api, "tuning": config.tuning.to_json() });
    let verdict = if json { found.to_string() } else { "the configuration is valid".to_owned() };
    Ok(writeln!(io::stdout(), "{verdict}")?)
}

fn serve(files: &Files, watched: Option<Stamps>, config: Config, json: bool) -> anyhow::Result<()> {
    let daemon = Daemon::start(config)?;
    if json {
        // A router goes on whether or not anybody reads this.
        writeln!(io::stdout(), "{}", addresses(daemon.router())).ok();
    }
    std::thread::scope(|scope| {
        let (_running, stopped) = channel();
        scope.spawn(|| return_memory(stopped));
        let (_watching, stopped) = channel();
        if let Some(loaded) = watched {
            scope.spawn(|| files.watch(loaded, stopped));
        }
        daemon.run(files).map_err(anyhow::Error::msg)
    })
}

fn addresses(router: &Router) -> serde_json::Value {
    let RouterInfo { address, io, lanes, .. } = router.handle().info();
    let api = router.api_address();
    json!({
        "listen": address, "listen_plain": router.plain_address(), "api": api, "io": io,
        "udp": lanes.udp, "xdp": lanes.xdp, "shm": lanes.shm,
    })
}

/// The allocator returns what has been free for a few seconds only in the course of a later call. A
/// router that just forwards makes none, and would keep all that loading its subscriptions took.
fn return_memory(stopped: Receiver<()>) {
    while stopped.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
        mimalloc::collect(false);
    }
}
