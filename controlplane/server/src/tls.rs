//! Certificates, from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// TLS in each direction, or none.
#[derive(Clone, Default)]
pub struct Tls {
    /// With this, every connection that comes in must use TLS.
    pub server: Option<Arc<ServerConfig>>,
    /// With this, every peer is dialled with TLS.
    pub client: Option<Arc<ClientConfig>>,
    /// When the router's own certificate expires, in seconds since 1970.
    pub expiry: Option<i64>,
}

impl Tls {
    /// Reads the router's own certificate `chain` and `key`, and the `authorities` that vouch for its peers.
    pub fn load(
        chain: Option<&Path>,
        key: Option<&Path>,
        authorities: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let (server, expiry) = match (chain, key) {
            (Some(chain), Some(key)) => {
                let (config, expiry) = server(chain, key)?;
                (Some(config.into()), expiry)
            }
            (None, None) => (None, None),
            _ => bail!("TLS needs both --tls-cert and --tls-key"),
        };
        Ok(Self { server, client: authorities.map(client).transpose()?.map(Arc::new), expiry })
    }
}

/// The cryptography under every TLS connection.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, and builds far faster than aws-lc")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The certificates in a file, which holds at least one.
pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let all = all.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(all)
}

/// Also gives the expiry of the chain's first certificate, which is the router's own.
fn server(chain: &Path, key: &Path) -> anyhow::Result<(ServerConfig, Option<i64>)> {
    let pem = std::fs::read(key).with_context(|| format!("cannot read {}", key.display()))?;
    // The parser's own error may quote a part of the key.
    let private = PrivateKeyDer::from_pem_slice(&pem).ok();
    let private =
        private.with_context(|| format!("{} holds no unencrypted key in PEM form", key.display()))?;
    let certificates = certificates(chain)?;
    let expiry = certificates.first().and_then(expiry);
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, private)
        .with_context(|| format!("cannot use {} with {}", key.display(), chain.display()))?;
    Ok((config, expiry))
}

/// A certificate that rustls takes is served even if this parser cannot read it.
fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(parsed.validity().not_after.timestamp())
}

fn client(authorities: &Path) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authorities)? {
        roots.add(certificate).with_context(|| authorities.display().to_string())?;
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
