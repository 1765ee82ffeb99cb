//! An account's key file.

use std::str::FromStr;

use crate::crypto::Signatory;
use crate::{NetworkKey, PublicKey, Secret};

const MAGIC: &str = "tamis key file ";
const VERSION: u32 = 1;

/// An account's secret, and the network that it deals with. It is parsed from a key file's text.
///
/// The network's key is pinned here, and never taken from a header: a publisher who could name the
/// network could name itself, and read who asks.
#[derive(Clone)]
pub struct Wallet {
    pub(crate) secret: Secret,
    pub(crate) signatory: Signatory,
    pub(crate) network: NetworkKey,
}

/// Text is not a key file. The message quotes none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadWallet {
    /// It is something else, or damaged.
    #[error("it is not a key file; `tamis ctl keygen` makes one")]
    Malformed,
    /// It is of another version.
    #[error("the key file has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

impl Wallet {
    /// A new secret, for an account with this network.
    pub fn generate(network: NetworkKey) -> Self {
        Self::new(Secret::random(&mut rand::rng()), network)
    }

    #[doc(hidden)]
    pub fn new(secret: Secret, network: NetworkKey) -> Self {
        Self { signatory: Signatory::new(&secret.derive("signing", &[])), secret, network }
    }

    /// What the network knows the account by, and what a publisher's subscribers pin.
    pub fn public_key(&self) -> PublicKey {
        self.signatory.public()
    }

    /// The network that it deals with.
    pub fn network(&self) -> NetworkKey {
        self.network
    }

    /// The text of its key file, secret included.
    pub fn to_key_file(&self) -> String {
        format!(
            "{MAGIC}{VERSION}\npublic {}\nnetwork {}\nsecret {}\n",
            self.public_key(),
            self.network,
            self.secret.0
        )
    }
}

impl FromStr for Wallet {
    type Err = BadWallet;

    fn from_str(text: &str) -> Result<Self, BadWallet> {
        fn value<T: FromStr>(line: &str, name: &str) -> Result<T, BadWallet> {
            line.strip_prefix(name).and_then(|value| value.trim().parse().ok()).ok_or(BadWallet::Malformed)
        }
        let lines: Vec<_> = text.trim().lines().collect();
        let version = value(lines.first().unwrap_or(&""), MAGIC)?;
        if version != VERSION {
            return Err(BadWallet::Version(version));
        }
        let [_, public, network, secret] = lines[..] else { return Err(BadWallet::Malformed) };
        let wallet = Self::new(Secret(value(secret, "secret")?), value(network, "network")?);
        (wallet.public_key() == value(public, "public")?).then_some(wallet).ok_or(BadWallet::Malformed)
    }
}
