//! A router that has its process to itself: SIGHUP reloads its files, and SIGINT or SIGTERM stops it.

use std::sync::mpsc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tamis_api::Editable;
use tamis_controlplane::LaneEndpoints;
use tamis_controlplane::access::{Access, Secret};
use tracing::field::display;

use crate::{Config, Router, RouterInfo, StartError, Tls, notify, watchdog};

/// Where a reload gets its news. Each call reads afresh.
pub trait Sources: Sync {
    /// The tokens to accept, and the one to show to peers.
    fn tokens(&self) -> anyhow::Result<(Access, Option<Secret>)>;
    /// The certificates.
    fn certificates(&self) -> anyhow::Result<Tls>;
    /// The rest.
    fn settings(&self) -> anyhow::Result<Reconfiguration>;
}

/// A router's settings as they are now.
pub struct Reconfiguration {
    /// The part that can change while it runs.
    pub editable: Editable,
    /// The other keys that have changed since it started.
    pub needing_restart: Vec<&'static str>,
}

/// A router, and the signals that it obeys once it [runs](Self::run).
pub struct Daemon {
    router: Router,
    signals: Signals,
}

impl Daemon {
    /// Starts a router. A signal that comes meanwhile is kept.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let signals = Signals::new([SIGHUP, SIGINT, SIGTERM]).map_err(StartError::Signals)?;
        let router = Router::start(config)?;
        let RouterInfo { address, io, lanes: LaneEndpoints { udp, xdp, shm, .. }, cores, .. } =
            router.handle().info();
        let (api, udp) = (router.api_address().map(display), udp.map(display));
        let listen_plain = router.plain_address().map(display);
        tracing::info!(listen = %address, listen_plain, api, %io, udp, xdp, shm, cores = cores.len(), "listening");
        Ok(Self { router, signals })
    }

    /// The router.
    pub fn router(&self) -> &Router {
        &self.router
    }

    /// Tells the service manager that the router is ready, and returns when it has stopped or failed.
    pub fn run(self, sources: &impl Sources) -> Result<(), String> {
        let Self { router, mut signals } = self;
        notify::ready();
        let signal_stream = signals.handle();
        std::thread::scope(|scope| {
            scope.spawn(|| obey(&mut signals, &router, sources));
            let ((_running, stopped), info) = (mpsc::channel(), router.handle().info());
            scope.spawn(move || watchdog::run(info, &stopped));
            let outcome = router.wait();
            signal_stream.close();
            outcome
        })?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn obey(signals: &mut Signals, router: &Router, sources: &impl Sources) {
    let mut stopping = false;
    for signal in signals {
        if signal == SIGHUP {
            notify::reloading();
            reload(router, sources);
            notify::ready();
        } else if stopping {
            signal_hook::low_level::emulate_default_handler(signal).ok();
        } else {
            stopping = true;
            tracing::info!("draining the queues; a second signal stops the router at once");
            notify::stopping();
            router.handle().stop();
        }
    }
}

/// Each is reloaded on its own, so that a bad certificate cannot keep a revoked token alive.
fn reload(router: &Router, sources: &impl Sources) {
    let tokens = sources.tokens().and_then(|(access, peer_token)| router.set_access(access, peer_token));
    let certificates = sources.certificates().and_then(|tls| Ok(router.set_tls(tls)?));
    let settings = sources.settings().and_then(|Reconfiguration { editable, needing_restart }| {
        if !needing_restart.is_empty() {
            tracing::warn!(keys = needing_restart.join(", "), "these changed settings need a restart");
        }
        router.reconfigure(editable)
    });
    for (what, outcome) in [("tokens", tokens), ("certificates", certificates), ("settings", settings)] {
        match outcome {
            Ok(()) => tracing::info!("reloaded the {what}"),
            Err(error) => tracing::error!(cause = format!("{error:#}"), "the old {what} stay in force"),
        }
    }
}
