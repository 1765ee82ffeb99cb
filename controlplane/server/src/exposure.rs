//! Safe by default: what other machines can reach needs tokens, unless the operator says otherwise.

use std::net::SocketAddr;

use tamis_controlplane::access::Access;

use crate::Config;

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
    /// Each with the flag that sets it.
    addresses: Vec<(&'static str, SocketAddr)>,
    insecure: bool,
}

impl Exposure {
    pub fn of(config: &Config) -> Self {
        let addresses = [("--listen", Some(config.listen)), ("--api", config.api), ("--udp", config.udp)]
            .into_iter()
            .filter_map(|(flag, address)| Some((flag, address?)))
            .filter(|(_, address)| !address.ip().to_canonical().is_loopback())
            .collect();
        Self { addresses, insecure: config.insecure }
    }

    /// Refuses an `access` that would let other machines in without a token.
    pub fn check(&self, access: &Access) -> Result<(), Exposed> {
        match (access, self.addresses.first()) {
            (Access::Tokens(_), _) | (_, None) => Ok(()),
            _ if self.insecure => Ok(()),
            (_, Some(&(flag, address))) => Err(Exposed { flag, address }),
        }
    }

    /// Logs the risks that remain once [`check`](Self::check) has passed.
    pub fn warn(&self, access: &Access, has_tls: bool) {
        for (_, address) in &self.addresses {
            match access {
                Access::Open(_) => tracing::warn!(%address, "whoever reaches this address may do anything"),
                Access::Tokens(_) if has_tls => {}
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
    use crate::{Router, StartError};

    fn exposed_by_each_flag() -> [(&'static str, Config); 3] {
        let address = "0.0.0.0:0".parse().unwrap();
        [
            ("--listen", Config { listen: address, ..Config::ephemeral() }),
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
