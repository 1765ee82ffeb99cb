//! A router's settings. Each is declared once, and is both a flag and a key of the config file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tamis_api::{Editable, PageOrigin};
use tamis_controlplane::access::{Access, Secret};
use tamis_controlplane::tuning::Tuning;
use tamis_files::Version;
use tamis_server::{Config, IoMode, Tls, XdpMode, log};

use super::tokens;

/// The newest format of the configuration file. Version 1 has no `history`, `allow_origins`, `listen_plain`,
/// `api_plain` or `reload_on_change`.
const VERSION: u64 = 2;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(LOOPBACK, 7420);
const DEFAULT_API: SocketAddr = SocketAddr::new(LOOPBACK, 7421);

#[derive(clap::Args, Deserialize, Default, Clone)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[arg(skip)]
    #[serde(rename = "version")]
    _version: Version<VERSION>,
    /// What operators and other routers know it as [default: its address]
    #[arg(long)]
    name: Option<String>,
    /// Where clients and peers connect [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the HTTP API and the dashboard are [default: 127.0.0.1:7421]
    #[arg(long, value_name = "ADDR")]
    api: Option<SocketAddr>,
    /// A file of types to declare
    #[arg(long = "schema", value_name = "FILE")]
    schemas: Vec<PathBuf>,
    /// Another router's --listen address; naming it on one side is enough. Traffic takes the links of least cost.
    /// With transport=udp the link's events travel as datagrams, between the --udp addresses of both
    #[arg(long = "peer", value_name = "ADDR[,cost=N][,transport=udp]")]
    peers: Vec<String>,
    /// One dataplane thread for each of these CPUs [default: the last that no other router has]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// auto, uring or epoll [default: auto]
    #[arg(long, value_name = "MODE")]
    #[serde(deserialize_with = "io_mode")]
    io: Option<IoMode>,
    /// Take clients' events by UDP here too
    #[arg(long, value_name = "ADDR")]
    udp: Option<SocketAddr>,
    /// Read those datagrams straight from this device's queues, at --udp or else at --listen
    #[arg(long, value_name = "DEVICE")]
    xdp: Option<String>,
    /// Whether that device's frames are copied: auto, copy or zero-copy. The last never falls back [default: auto]
    #[arg(long, value_name = "MODE")]
    #[serde(deserialize_with = "xdp_mode")]
    xdp_mode: Option<XdpMode>,
    /// Take shared memory from clients on this host, at a socket with this path
    #[arg(long, value_name = "PATH")]
    shm: Option<PathBuf>,
    /// Keep the types, links and tuning that are set through the API here
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Keep history here, and not only in memory; the tuning key history.bytes says how much
    #[arg(long, value_name = "DIR")]
    history: Option<PathBuf>,
    /// Keep the accounts of paid streams under --state, and sell their keys; one router does this for all
    #[arg(long)]
    billing: bool,
    /// A tuning key's value; `tamis ctl tuning` lists the keys
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = crate::ctl::assignment)]
    #[serde(deserialize_with = "tuning")]
    tuning: Vec<(String, Value)>,
    /// How the log on standard error is written [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Reload, as on SIGHUP, whenever the config, a schema, a token or a certificate changes on disk
    #[arg(long)]
    reload_on_change: bool,

    /// A file of the tokens to accept, with their rights. TAMIS_ADMIN_TOKEN adds one with every right
    #[arg(long, env = "TAMIS_TOKENS", value_name = "FILE", help_heading = "Access")]
    tokens: Option<PathBuf>,
    /// A file with the token to show to peers; or put the token itself in TAMIS_PEER_TOKEN
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    peer_token_file: Option<PathBuf>,
    /// Take only TLS, on --listen and --api, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_key: Option<PathBuf>,
    /// Take clients and peers without TLS here too, such as a feed on this host
    #[arg(long, value_name = "ADDR", help_heading = "Access")]
    listen_plain: Option<SocketAddr>,
    /// Serve --api without TLS, although there is a certificate
    #[arg(long, help_heading = "Access")]
    api_plain: bool,
    /// Dial peers with TLS, and trust the authorities or self-signed certificates in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback without tokens, or without TLS although there is a certificate
    #[arg(long, help_heading = "Access")]
    insecure: bool,
    /// A DNS name by which the API of a router without tokens may be called
    #[arg(long = "api-host", value_name = "NAME", help_heading = "Access")]
    api_hosts: Vec<String>,
    /// Let pages of this origin, such as https://maps.example, use the WebSocket and the event routes
    #[arg(long = "allow-origin", value_name = "ORIGIN", help_heading = "Access")]
    allow_origins: Vec<PageOrigin>,
}

#[derive(clap::ValueEnum, Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum LogFormat {
    Text,
    Json,
}

impl Settings {
    /// Reads a config file. The paths in it start from its directory.
    fn read(path: &Path) -> anyhow::Result<Self> {
        let mut file = tamis_files::read_toml::<Self, VERSION>(path)?;
        tune(Tuning::default(), &file.tuning).with_context(|| path.display().to_string())?;
        let Self { schemas, shm, state, history, tokens, peer_token_file, tls_cert, tls_key, tls_ca, .. } =
            &mut file;
        let named = [shm, state, history, tokens, peer_token_file, tls_cert, tls_key, tls_ca];
        for named in named.into_iter().flatten().chain(schemas) {
            *named = beside(path, named);
        }
        Ok(file)
    }

    /// These settings over those of a config file, if there is one.
    pub fn over_file(self, path: Option<&Path>) -> anyhow::Result<Self> {
        Ok(match path {
            Some(path) => self.over(Self::read(path)?),
            None => self,
        })
    }

    /// These settings, with those of `file` where they say nothing.
    fn over(self, file: Self) -> Self {
        Self {
            _version: Version,
            name: self.name.or(file.name),
            listen: self.listen.or(file.listen),
            api: self.api.or(file.api),
            schemas: [file.schemas, self.schemas].concat(),
            peers: [file.peers, self.peers].concat(),
            cores: if self.cores.is_empty() { file.cores } else { self.cores },
            io: self.io.or(file.io),
            udp: self.udp.or(file.udp),
            xdp: self.xdp.or(file.xdp),
            xdp_mode: self.xdp_mode.or(file.xdp_mode),
            shm: self.shm.or(file.shm),
            state: self.state.or(file.state),
            history: self.history.or(file.history),
            billing: self.billing || file.billing,
            tuning: [file.tuning, self.tuning].concat(),
            log_format: self.log_format.or(file.log_format),
            reload_on_change: self.reload_on_change || file.reload_on_change,
            tokens: self.tokens.or(file.tokens),
            peer_token_file: self.peer_token_file.or(file.peer_token_file),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            listen_plain: self.listen_plain.or(file.listen_plain),
            api_plain: self.api_plain || file.api_plain,
            tls_ca: self.tls_ca.or(file.tls_ca),
            insecure: self.insecure || file.insecure,
            api_hosts: [file.api_hosts, self.api_hosts].concat(),
            allow_origins: [file.allow_origins, self.allow_origins].concat(),
        }
    }

    /// Reads every file that the settings name, but the state.
    pub fn config(&self) -> anyhow::Result<Config> {
        let Editable { schemas, peers, tuning } = self.editable()?;
        let (access, peer_token) = self.tokens()?;
        Ok(Config {
            name: self.name.clone().unwrap_or_default(),
            listen: self.listen.unwrap_or(DEFAULT_LISTEN),
            cores: self.cores.clone(),
            io: self.io.unwrap_or_default(),
            udp: self.udp,
            xdp: self.xdp.clone(),
            xdp_mode: self.xdp_mode.unwrap_or_default(),
            shm: self.shm.clone(),
            peers,
            schemas,
            tuning,
            access,
            peer_token,
            peer_token_file: self.peer_token_file.clone().filter(|path| path.is_file()),
            tls: self.certificates()?,
            listen_plain: self.listen_plain,
            api_plain: self.api_plain,
            insecure: self.insecure,
            api: Some(self.api.unwrap_or(DEFAULT_API)),
            api_hosts: self.api_hosts.clone(),
            allowed_origins: self.allow_origins.clone(),
            state: self.state.clone(),
            history: self.history.clone(),
            billing: self.billing,
        })
    }

    pub fn log_format(&self) -> log::Format {
        match self.log_format {
            Some(LogFormat::Json) => log::Format::Json,
            Some(LogFormat::Text) | None => log::Format::Text,
        }
    }

    pub fn reloads_on_change(&self) -> bool {
        self.reload_on_change
    }

    /// The keys that differ in `newer`, and that only a start reads.
    pub fn needing_restart(&self, newer: &Self) -> Vec<&'static str> {
        macro_rules! differing {
            ($($key:ident),*) => {{
                // Every key is named, so a new one cannot be forgotten.
                let Self { _version: _, schemas: _, peers: _, tuning: _, $($key),* } = self;
                [$((*$key != newer.$key).then_some(stringify!($key))),*].into_iter().flatten().collect()
            }};
        }
        differing! {
            name, listen, api, cores, io, udp, xdp, xdp_mode, shm, state, history, billing, log_format,
            reload_on_change, tokens, peer_token_file, tls_cert, tls_key, listen_plain, api_plain, tls_ca, insecure,
            api_hosts, allow_origins
        }
    }

    pub fn schema_files(&self) -> &[PathBuf] {
        &self.schemas
    }

    /// The files that hold its tokens and certificates.
    pub fn credential_files(&self) -> Vec<PathBuf> {
        let named = [&self.tokens, &self.peer_token_file, &self.tls_cert, &self.tls_key, &self.tls_ca];
        let secrets = self.tokens.iter().flat_map(|path| tokens::secret_files(path));
        named.into_iter().flatten().cloned().chain(secrets).collect()
    }

    /// Reads the types, and gives them with the peers and the tuning.
    pub fn editable(&self) -> anyhow::Result<Editable> {
        let schemas = self.schemas.iter().map(|path| tamis_files::read_schemas(path));
        Ok(Editable {
            schemas: schemas.collect::<Result<Vec<_>, _>>()?.concat(),
            peers: self.peers.clone(),
            tuning: tune(Tuning::default(), &self.tuning)?,
        })
    }

    pub fn tokens(&self) -> anyhow::Result<(Access, Option<Secret>)> {
        tokens::load(self.tokens.as_deref(), self.peer_token_file.as_deref())
    }

    /// Reads the certificates, with their expiry, or says why they cannot be used.
    pub fn certificates(&self) -> anyhow::Result<Tls> {
        Tls::load(self.tls_cert.as_deref(), self.tls_key.as_deref(), self.tls_ca.as_deref())
    }
}

/// Where a path that is written in `file` leads.
pub fn beside(file: &Path, path: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(path)
}

fn tune(tuning: Tuning, changes: &[(String, Value)]) -> anyhow::Result<Tuning> {
    Ok(tuning.with(changes.iter().map(|(key, value)| (key.as_str(), value)))?)
}

fn io_mode<'de, D: Deserializer<'de>>(from: D) -> Result<Option<IoMode>, D::Error> {
    String::deserialize(from)?.parse().map(Some).map_err(serde::de::Error::custom)
}

/// TOML reads `poll.spin_us = 0` as a table within a table, so the dots are put back.
fn tuning<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, Value)>, D::Error> {
    let dotted = |(group, value): (String, Value)| match value {
        Value::Object(keys) => {
            keys.into_iter().map(|(key, value)| (format!("{group}.{key}"), value)).collect()
        }
        value => vec![(group, value)],
    };
    Ok(Map::deserialize(from)?.into_iter().flat_map(dotted).collect())
}

fn xdp_mode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<XdpMode>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(serde::de::Error::custom)
}
