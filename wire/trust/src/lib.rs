//! Which certificates are accepted by whatever dials a router with TLS. Internal to Tamis.
//!
//! A certificate is accepted if a trusted authority vouches for it, or if it is self-signed and is itself trusted.

#![doc(hidden)]
#![forbid(unsafe_code)]

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

/// The cryptography under every TLS connection. It prefers AES-128, which is as strong as the key exchange, and takes
/// ten rounds where AES-256 takes fourteen.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, and builds far faster than aws-lc")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}

/// Trusts the certificates in this PEM file, and no others. An error does not name the file.
pub fn client_config(trusted: &Path) -> Result<ClientConfig, Box<dyn Error + Send + Sync>> {
    let trusted = CertificateDer::pem_file_iter(trusted)?.collect::<Result<Vec<_>, _>>()?;
    if trusted.is_empty() {
        return Err("it holds no certificate in PEM form".into());
    }
    let mut roots = RootCertStore::empty();
    trusted.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Verifier { trusted, chains });
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_trusted = self.trusted.iter().any(|trusted| trusted == shown);
        let verdict = match self.chains.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificates as authorities. webpki objects to that only after it
            // has checked the dates, and a test holds it to that order.
            Err(error) if is_authority(&error) && is_trusted => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(shown)?, name)
            }
            Err(error) if is_authority(&error) => Err(CertificateError::UnknownIssuer.into()),
            verdict => verdict.map(drop),
        };
        match verdict {
            // Nor does it list any host unless it is told to. Being the very certificate is then the identity.
            Err(error) if is_trusted && lists_no_host(&error) => Ok(ServerCertVerified::assertion()),
            verdict => verdict.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

fn is_authority(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

fn lists_no_host(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
            if presented.is_empty()
    )
}
