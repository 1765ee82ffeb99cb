//! The flags with which every client command finds its router.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tamis_client::Options;

pub const DEFAULT_ROUTER: &str = "127.0.0.1:7420";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// The router's --listen address, or several with commas: the first that answers is used [default: 127.0.0.1:7420]
    #[arg(long, env = "TAMIS_ROUTER", value_name = "ADDR")]
    pub router: Option<String>,
    /// How events travel
    #[arg(long, value_enum, default_value_t)]
    transport: Transport,
    #[command(flatten)]
    pub credentials: Credentials,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Transport {
    #[default]
    Tcp,
    Udp,
    Shm,
}

/// A token is never a flag's value, since every user of a machine can read those.
#[derive(clap::Args, Clone, Default)]
pub struct Credentials {
    /// A file that holds the token, read again for each reconnection; or put the token itself in TAMIS_TOKEN
    #[arg(long, env = "TAMIS_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities, or the self-signed certificate, in this PEM file
    #[arg(long, env = "TAMIS_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

impl Credentials {
    /// The same, with the token in `file` if one is given.
    pub fn with_token_file(&self, file: Option<&Path>) -> Self {
        let token_file = file.or(self.token_file.as_deref()).map(Path::to_owned);
        Self { token_file, tls_ca: self.tls_ca.clone() }
    }

    pub fn token(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.token_file else { return Ok(std::env::var("TAMIS_TOKEN").ok()) };
        let token =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(token.trim().to_owned()))
    }

    /// Has `options` use these.
    pub fn apply(&self, options: &mut Options) -> anyhow::Result<()> {
        options.token = self.token()?;
        // A pipe can be read only once.
        options.token_file = self.token_file.clone().filter(|path| path.is_file());
        options.tls_ca.clone_from(&self.tls_ca);
        Ok(())
    }
}

impl Connect {
    pub fn address(&self) -> &str {
        self.router.as_deref().unwrap_or(DEFAULT_ROUTER)
    }

    pub fn transport(&self) -> tamis_client::Transport {
        match self.transport {
            Transport::Tcp => tamis_client::Transport::Tcp,
            Transport::Udp => tamis_client::Transport::Udp,
            Transport::Shm => tamis_client::Transport::Shm,
        }
    }

    /// Options for a connection that operators will see as `name`.
    pub fn options(&self, name: &str) -> anyhow::Result<Options> {
        let mut options = Options::default();
        options.name = name.to_owned();
        options.transport = self.transport();
        self.credentials.apply(&mut options)?;
        Ok(options)
    }
}
