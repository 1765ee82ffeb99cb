//! What a router starts with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{IoMode, Placement};
use tamis_wire::Schema;

use super::StartError;
use crate::Control;
use crate::access::{Access, Secret};
use crate::tuning::Tuning;

pub(super) const MAX_CORES: usize = 256;

/// How a router starts.
#[derive(Clone)]
pub struct Config {
    /// What other routers and operators know it as; its address if empty.
    pub name: String,
    /// Where clients and peers connect.
    pub listen: SocketAddr,
    /// The CPU of each core. If empty, there is one, on the last CPU that the process may use.
    pub cores: Vec<usize>,
    /// How cores talk to the kernel.
    pub io: IoMode,
    /// Where to take UDP lanes.
    pub udp: Option<SocketAddr>,
    /// The device whose queues the cores read for them, past the kernel.
    pub xdp: Option<String>,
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
    /// Its certificates.
    pub tls: Tls,
}

/// TLS in each direction, or none.
#[derive(Clone, Default)]
pub struct Tls {
    /// With this, every connection that comes in must use TLS.
    pub server: Option<Arc<rustls::ServerConfig>>,
    /// With this, every peer is dialled with TLS.
    pub client: Option<Arc<rustls::ClientConfig>>,
}

impl Config {
    /// An open router on any free loopback port.
    pub fn ephemeral() -> Self {
        Self {
            name: String::new(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            cores: vec![],
            io: IoMode::Auto,
            udp: None,
            xdp: None,
            shm: None,
            peers: vec![],
            schemas: vec![],
            tuning: Tuning::default(),
            access: Access::default(),
            peer_token: None,
            tls: Tls::default(),
        }
    }

    /// The control plane that this describes, or what is wrong with it. It touches no socket.
    pub fn control(&self) -> Result<Control, StartError> {
        if self.cores.len() > MAX_CORES {
            return Err(StartError::Cores);
        }
        if self.tls.server.is_some() && (self.udp.is_some() || self.xdp.is_some()) {
            return Err(StartError::UdpUnderTls);
        }
        let name = if self.name.is_empty() { self.listen.to_string() } else { self.name.clone() };
        let placement = Placement::new(self.cores.len().max(1));
        let mut control = Control::new(name, self.tuning, placement, rand::random(), Instant::now());
        control.set_access(self.access.clone(), self.peer_token.clone());
        self.schemas.iter().try_for_each(|schema| control.declare(Arc::new(schema.clone())))?;
        self.peers.iter().try_for_each(|peer| control.add_peer(peer).map(drop))?;
        Ok(control)
    }
}
