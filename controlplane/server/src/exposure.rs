//! Safe by default: what other machines can reach needs tokens, unless the operator says otherwise.

use std::net::SocketAddr;

use tamis_controlplane::access::Access;

use crate::{Config, StartError};

/// An address beyond loopback, on a router that asks for no token.
#[derive(Debug, thiserror::Error)]
#[error(
    "{flag} {address} can be reached from other machines, and the router has no tokens. \
     Give it --tokens FILE or TAMIS_ADMIN_TOKEN, or --insecure on a network that you trust"
)]
pub struct Exposed {
    flag: &'static str,
    address: SocketAddr,
}

/// Where other machines can reach a router.
pub struct Exposure {
    listeners: Vec<Listener>,
    has_certificate: bool,
    insecure: bool,
}

struct Listener {
    /// The flag that sets its address.
    flag: &'static str,
    address: SocketAddr,
    has_tls: bool,
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Exposure {
    pub fn of(config: &Config) -> Self {
        let has_certificate = config.tls.server.is_some();
        let listeners = [
            ("--listen", Some(config.listen), has_certificate),
            ("--listen-plain", config.listen_plain, false),
            ("--api", config.api, has_certificate && !config.api_plain),
            ("--udp", config.udp, false),
        ];
        let listeners = listeners
            .into_iter()
            .filter_map(|(flag, address, has_tls)| Some(Listener { flag, address: address?, has_tls }))
            .filter(|listener| !is_loopback(listener.address))
            .collect();
        Self { listeners, has_certificate, insecure: config.insecure }
    }

    /// Refuses an `access` that would let other machines in without a token.
    pub fn check(&self, access: &Access) -> Result<(), Exposed> {
        match (access, self.listeners.first()) {
            (Access::Tokens(_), _) | (_, None) => Ok(()),
            _ if self.insecure => Ok(()),
            (_, Some(&Listener { flag, address, .. })) => Err(Exposed { flag, address }),
        }
    }

    /// Refuses to let other machines past the TLS of a router that has it.
    pub fn check_plain(&self) -> Result<(), StartError> {
        let plain = self.listeners.iter().find(|listener| !listener.has_tls);
        match plain.filter(|_| self.has_certificate && !self.insecure) {
            None => Ok(()),
            Some(Listener { flag: "--udp", .. }) => Err(StartError::UdpUnderTls),
            Some(&Listener { flag, address, .. }) => Err(StartError::Plain { flag, address }),
        }
    }

    /// Logs the risks that remain once the checks have passed.
    pub fn warn(&self, access: &Access) {
        for Listener { address, has_tls, .. } in &self.listeners {
            match access {
                Access::Open(_) => tracing::warn!(%address, "whoever reaches this address may do anything"),
                Access::Tokens(_) if *has_tls => {}
                Access::Tokens(_) if self.has_certificate => {
                    tracing::warn!(%address, "tokens reach this address in the clear");
                }
                Access::Tokens(_) => {
                    tracing::warn!(%address, "tokens reach this address in the clear: --tls-cert protects them");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Router;

    fn exposed_by_each_flag() -> [(&'static str, Config); 4] {
        let address = "0.0.0.0:0".parse().unwrap();
        [
            ("--listen", Config { listen: address, ..Config::ephemeral() }),
            ("--listen-plain", Config { listen_plain: Some(address), ..Config::ephemeral() }),
            ("--api", Config { api: Some(address), ..Config::ephemeral() }),
            ("--udp", Config { udp: Some(address), ..Config::ephemeral() }),
        ]
    }

    #[test]
    fn a_router_without_tokens_does_not_start_beyond_loopback() {
        for (flag, config) in exposed_by_each_flag() {
            for refusal in [config.clone().check().err(), Router::start(config).err()] {
                assert!(
                    matches!(refusal, Some(StartError::Exposed(exposed)) if exposed.flag == flag),
                    "{flag}"
                );
            }
        }
    }

    #[test]
    fn tokens_or_the_operators_word_allow_it() {
        for (_, config) in exposed_by_each_flag() {
            Config { access: Access::tokens([]), ..config.clone() }.check().unwrap();
            Config { insecure: true, ..config }.check().unwrap();
        }
    }
}
