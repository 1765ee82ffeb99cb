//! What a router starts with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tamis_api::{Editable, State};
use tamis_controlplane::Control;
use tamis_controlplane::access::{Access, Secret};
use tamis_controlplane::tuning::Tuning;
use tamis_dataplane::{IoMode, Placement};
use tamis_wire::Schema;

use crate::exposure::{Exposure, is_loopback};
use crate::{StartError, Tls, host};

pub const MAX_CORES: usize = 256;
pub const MAX_NAME_BYTES: usize = 128;

/// How a router starts.
#[derive(Clone)]
pub struct Config {
    /// What other routers and operators know it as; its address if empty.
    pub name: String,
    /// Where clients and peers connect.
    pub listen: SocketAddr,
    /// Where they may also connect without TLS.
    pub listen_plain: Option<SocketAddr>,
    /// The CPU of each core. If empty, there is one, on the last CPU that no other router has.
    pub cores: Vec<usize>,
    /// How cores talk to the kernel.
    pub io: IoMode,
    /// Where to take UDP lanes.
    pub udp: Option<SocketAddr>,
    /// The device whose queues the cores read for them, past the kernel.
    pub xdp: Option<String>,
    /// Whether its frames are copied.
    pub xdp_mode: crate::XdpMode,
    /// The socket at which to take shared-memory lanes.
    pub shm: Option<PathBuf>,
    /// The routers to dial.
    pub peers: Vec<String>,
    /// The types to start with.
    pub schemas: Vec<Schema>,
    /// The tuning to start with.
    pub tuning: Tuning,
    /// The tokens that it accepts.
    pub access: Access,
    /// The token that it shows to the peers that it dials.
    pub peer_token: Option<Secret>,
    /// A file from which that token is read again for each call.
    pub peer_token_file: Option<PathBuf>,
    /// Its certificates.
    pub tls: Tls,
    /// Whether it may listen beyond loopback without tokens, or without TLS although it has a certificate.
    pub insecure: bool,
    /// Where to serve the HTTP API and the dashboard.
    pub api: Option<SocketAddr>,
    /// Whether the API goes without TLS although there is a certificate.
    pub api_plain: bool,
    /// The DNS names by which the API of a router without tokens may be called.
    pub api_hosts: Vec<String>,
    /// The pages elsewhere that may use the API's socket and event routes.
    pub allowed_origins: Vec<tamis_api::PageOrigin>,
    /// The directory that keeps what is changed through the API.
    pub state: Option<PathBuf>,
    /// The directory that keeps history. Without it, history is in memory.
    pub history: Option<PathBuf>,
    /// Whether it keeps the accounts of paid streams, in that directory, and sells their keys.
    pub billing: bool,
}

impl Config {
    /// An open router on any free loopback port, without an API.
    pub fn ephemeral() -> Self {
        Self {
            name: String::new(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            listen_plain: None,
            cores: vec![],
            io: IoMode::Auto,
            udp: None,
            xdp: None,
            xdp_mode: crate::XdpMode::Auto,
            shm: None,
            peers: vec![],
            schemas: vec![],
            tuning: Tuning::default(),
            access: Access::default(),
            peer_token: None,
            peer_token_file: None,
            tls: Tls::default(),
            insecure: false,
            api: None,
            api_plain: false,
            api_hosts: vec![],
            allowed_origins: vec![],
            state: None,
            history: None,
            billing: false,
        }
    }

    /// Finds what would keep a router from starting, without opening a socket or writing a file. Returns
    /// the configuration with its state laid over it.
    pub fn check(mut self) -> Result<Self, StartError> {
        self.validate()?;
        if let Some(directory) = &self.state {
            let state = State::inspect(directory, self.editable())?;
            self.overlay(&state);
        }
        self.control()?;
        Ok(self)
    }

    /// The control plane that this describes, or what is wrong with it. It touches no socket.
    pub fn control(&self) -> Result<Control, StartError> {
        if self.cores.len() > MAX_CORES {
            return Err(StartError::Cores);
        }
        let is_local = |udp| self.listen_plain.is_some() && is_loopback(udp);
        if self.tls.server.is_some() && (!self.udp.is_none_or(is_local) || self.xdp.is_some()) {
            return Err(StartError::UdpUnderTls);
        }
        let name = if self.name.is_empty() { self.listen.to_string() } else { self.name.clone() };
        let placement = Placement::new(self.cores.len().max(1));
        let mut control = Control::new(name, self.tuning, placement, rand::random(), Instant::now());
        // The other half is for the allocator, the kernel's socket buffers, and what no client makes grow.
        control.set_default_memory((host::memory_bytes() / 2) as usize);
        control.operate(|it| it.set_access(self.access.clone(), self.peer_token.clone()));
        self.schemas
            .iter()
            .try_for_each(|schema| control.operate(|it| it.declare(Arc::new(schema.clone()))))?;
        self.peers.iter().try_for_each(|peer| control.operate(|it| it.add_peer(peer)).map(drop))?;
        Ok(control)
    }

    /// The checks that come before anything is opened.
    pub(crate) fn validate(&self) -> Result<Exposure, StartError> {
        if self.name.len() > MAX_NAME_BYTES || self.name.contains(char::is_control) {
            return Err(StartError::Name);
        }
        if self.billing && self.state.is_none() {
            return Err(StartError::BillingWithoutState);
        }
        for (flag, folder) in [("--state", &self.state), ("--history", &self.history)] {
            if let Some(path) = folder.clone().filter(|path| path.is_file()) {
                return Err(StartError::NotFolder { flag, path });
            }
        }
        let exposure = Exposure::of(self);
        exposure.check(&self.access)?;
        exposure.check_plain()?;
        exposure.warn(&self.access);
        Ok(exposure)
    }

    /// Takes the state's directory, and lays the changes that it holds over this configuration.
    pub(crate) fn open_state(&mut self) -> Result<State, StartError> {
        let state = match &self.state {
            Some(directory) => State::open(directory, self.editable())?,
            None => State::transient(self.editable()),
        };
        self.overlay(&state);
        Ok(state)
    }

    fn editable(&self) -> Editable {
        Editable { schemas: self.schemas.clone(), peers: self.peers.clone(), tuning: self.tuning }
    }

    fn overlay(&mut self, state: &State) {
        let Editable { schemas, peers, tuning } = state.in_force();
        (self.schemas, self.peers, self.tuning) = (schemas, peers, tuning);
    }
}
