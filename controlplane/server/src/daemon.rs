//! A router that has its process to itself: SIGHUP reloads its credentials, and SIGINT or SIGTERM stops it.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tamis_controlplane::LaneEndpoints;
use tamis_controlplane::access::{Access, Secret};
use tracing::field::display;

use crate::{Config, Router, RouterInfo, StartError, Tls, notify};

/// Where a router's credentials come from. Each call reads them afresh.
pub trait Credentials: Sync {
    /// The tokens to accept, and the one to show to peers.
    fn tokens(&self) -> anyhow::Result<(Access, Option<Secret>)>;
    /// The certificates.
    fn certificates(&self) -> anyhow::Result<Tls>;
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
        let RouterInfo { address, io, lanes: LaneEndpoints { udp, xdp, shm }, cores, .. } =
            router.handle().info();
        let (api, udp) = (router.api_address().map(display), udp.map(display));
        tracing::info!(listen = %address, api, %io, udp, xdp, shm, cores = cores.len(), "listening");
        Ok(Self { router, signals })
    }

    /// The router.
    pub fn router(&self) -> &Router {
        &self.router
    }

    /// Tells the service manager that the router is ready, and returns when it has stopped or failed.
    pub fn run(self, credentials: &impl Credentials) -> Result<(), String> {
        let Self { router, mut signals } = self;
        notify::ready();
        let signal_stream = signals.handle();
        std::thread::scope(|scope| {
            scope.spawn(|| obey(&mut signals, &router, credentials));
            let outcome = router.wait();
            signal_stream.close();
            outcome
        })?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn obey(signals: &mut Signals, router: &Router, credentials: &impl Credentials) {
    let mut stopping = false;
    for signal in signals {
        if signal == SIGHUP {
            notify::reloading();
            reload(router, credentials);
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
fn reload(router: &Router, credentials: &impl Credentials) {
    let tokens = credentials.tokens().and_then(|(access, peer_token)| router.set_access(access, peer_token));
    let certificates = credentials.certificates().and_then(|tls| Ok(router.set_tls(tls)?));
    for (what, outcome) in [("tokens", tokens), ("certificates", certificates)] {
        match outcome {
            Ok(()) => tracing::info!("reloaded the {what}"),
            Err(error) => tracing::error!(cause = format!("{error:#}"), "the old {what} stay in force"),
        }
    }
}
