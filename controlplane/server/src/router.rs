//! The parts of a router, started in order.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use tamis_api::{Api, Editable, Options, State, log};
use tamis_billing::Ledger;
use tamis_controlplane::access::{Access, Secret};

use crate::billing::{self, Billing};
use crate::exposure::Exposure;
use crate::planes::Planes;
use crate::{Config, Handle, StartError, Stopped, Tls};

/// A running router. Dropping it stops it at once, as a crash would; [`Handle::stop`] drains first.
pub struct Router {
    // The planes stop first, which ends the API's streams of events.
    planes: Planes,
    api: Option<(SocketAddr, Api)>,
    is_api_plain: bool,
    billing: Option<Billing>,
    exposure: Exposure,
}

impl Router {
    /// Starts all that `config` asks for, or nothing.
    pub fn start(mut config: Config) -> Result<Self, StartError> {
        let exposure = config.validate()?;
        let state = config.open_state()?;
        log::tune(&config.tuning);
        let ledger_directory = config.state.as_deref().filter(|_| config.billing);
        let mut billing = ledger_directory.map(Billing::open).transpose()?;
        if let Some(billing) = &billing {
            billing.admit(&mut config.access);
        }
        let options = Options {
            tls: config.tls.server.clone().filter(|_| !config.api_plain),
            hosts: config.api_hosts.clone(),
            origins: config.allowed_origins.clone(),
            routes: billing::routes(billing.as_ref().map(|billing| billing.ledger().clone())),
        };
        let (api_address, is_api_plain) = (config.api, config.api_plain);
        let planes = Planes::start(config)?;
        if let Some(billing) = &mut billing {
            billing.serve(planes.handle().clone())?;
        }
        let api =
            api_address.map(|address| start_api(address, planes.handle(), state, options)).transpose()?;
        Ok(Self { planes, api, is_api_plain, billing, exposure })
    }

    /// Where clients and peers connect.
    pub fn address(&self) -> SocketAddr {
        self.handle().info().address
    }

    /// Where they may also connect without TLS.
    pub fn plain_address(&self) -> Option<SocketAddr> {
        self.planes.plain_address()
    }

    /// Where its HTTP API is, if it has one.
    pub fn api_address(&self) -> Option<SocketAddr> {
        self.api.as_ref().map(|&(address, _)| address)
    }

    /// The way to talk to it.
    pub fn handle(&self) -> &Handle {
        self.planes.handle()
    }

    /// Its accounts, if it does the billing.
    pub fn ledger(&self) -> Option<&Arc<Ledger>> {
        self.billing.as_ref().map(Billing::ledger)
    }

    /// Replaces the tokens that it accepts, and the one that it shows to peers.
    pub fn set_access(&self, mut access: Access, peer_token: Option<Secret>) -> anyhow::Result<()> {
        self.exposure.check(&access)?;
        if let Some(billing) = &self.billing {
            billing.admit(&mut access);
        }
        Ok(self.handle().call(|control| control.operate(|it| it.set_access(access, peer_token)))?)
    }

    /// Replaces the certificates for connections yet to be made.
    pub fn set_tls(&self, tls: Tls) -> Result<(), Stopped> {
        if let Some((_, api)) = &self.api {
            api.set_tls(tls.server.clone().filter(|_| !self.is_api_plain));
        }
        self.handle().set_tls(tls)
    }

    /// Replaces the configured types, peers and tuning, or none of them. Logs what cannot take effect.
    pub fn reconfigure(&self, configured: Editable) -> anyhow::Result<()> {
        let (_, api) = self.api.as_ref().context("a router without an API cannot be reconfigured")?;
        let Editable { schemas, peers, tuning } = configured.clone();
        Config { schemas, peers, tuning, ..Config::ephemeral() }.control()?;
        Ok(api.reconfigure(configured)?)
    }

    /// Waits until it has been [stopped](Handle::stop), or has failed.
    pub fn wait(&self) -> Result<(), String> {
        self.planes.wait()
    }
}

/// Also returns the address that it got, which differs if `address` has port 0.
fn start_api(
    address: SocketAddr,
    router: &Handle,
    state: State,
    options: Options,
) -> Result<(SocketAddr, Api), StartError> {
    let unavailable = |cause| StartError::ApiListen { address, cause };
    let listener = TcpListener::bind(address).map_err(unavailable)?;
    let bound = listener.local_addr().map_err(unavailable)?;
    let api = Api::start(listener, Arc::new(router.clone()), state, options).map_err(StartError::Api)?;
    Ok((bound, api))
}
