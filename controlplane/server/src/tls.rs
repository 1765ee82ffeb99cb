//! Certificates, from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ServerConfig};
use x509_parser::certificate::Validity;
use x509_parser::time::ASN1Time;

/// A certificate that has just been issued may come from a clock that is this far ahead.
const CLOCK_SKEW_SECONDS: i64 = 300;

/// TLS in each direction, or none.
#[derive(Clone, Default)]
pub struct Tls {
    /// With this, connections that come in must use TLS, but at an address that was asked to be plain.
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
        Ok(Self { server, client: authorities.map(client).transpose()?, expiry })
    }
}

/// The certificates in a file, which holds at least one.
fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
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
    let expiry = check_dates(&certificates, chain)?;
    let config = ServerConfig::builder_with_provider(tamis_trust::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, private)
        .with_context(|| format!("cannot use {} with {}", key.display(), chain.display()))?;
    Ok((config, expiry))
}

/// Refuses a chain that callers would refuse for its dates, and gives the expiry of its first certificate.
/// A certificate that rustls takes is served even if this parser cannot read it.
fn check_dates(chain: &[CertificateDer<'_>], path: &Path) -> anyhow::Result<Option<i64>> {
    let parse = |nth: usize| Some(x509_parser::parse_x509_certificate(chain.get(nth)?).ok()?.1);
    let Some(own) = parse(0) else { return Ok(None) };
    // Callers ignore a root's dates, and may find another way from the issuer up.
    let issuer = parse(1).filter(|it| it.subject() == own.issuer() && it.subject() != it.issuer());
    let (now, path) = (ASN1Time::now().timestamp(), path.display());
    for (what, certificate) in
        [("the certificate", Some(&own)), ("the issuer's certificate", issuer.as_ref())]
    {
        let Some(Validity { not_before, not_after }) = certificate.map(|it| it.validity()) else { continue };
        ensure!(now <= not_after.timestamp(), "{what} in {path} expired on {not_after}: renew it");
        ensure!(
            not_before.timestamp() <= now + CLOCK_SKEW_SECONDS,
            "{what} in {path} is not valid before {not_before}: wait, or check this host's clock"
        );
    }
    Ok(Some(own.validity().not_after.timestamp()))
}

/// For dialling, with trust in the certificates of this file.
pub fn client(trusted: &Path) -> anyhow::Result<Arc<ClientConfig>> {
    let config = tamis_trust::client_config(trusted).map_err(anyhow::Error::from_boxed);
    Ok(config.with_context(|| format!("cannot read certificates from {}", trusted.display()))?.into())
}
