//! Names and public keys: fixed runs of bytes, written in hexadecimal.

use std::fmt;
use std::str::FromStr;

use rand::CryptoRng;
use tamis_wire::codec::{Codec, DecodeError, Reader};

/// Text is not the key or the name that it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it should be {0} hexadecimal digits")]
pub struct BadHex(usize);

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident[$bytes:literal];)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name(#[doc(hidden)] pub [u8; $bytes]);

        impl $name {
            #[doc(hidden)]
            pub fn random(rng: &mut impl CryptoRng) -> Self {
                let mut bytes = [0; $bytes];
                rng.fill_bytes(&mut bytes);
                Self(bytes)
            }
        }

        impl Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.0);
            }

            fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
                from.take($bytes)?.try_into().map(Self).map_err(|error| from.error(error))
            }
        }

        impl FromStr for $name {
            type Err = BadHex;

            fn from_str(text: &str) -> Result<Self, BadHex> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| BadHex(2 * $bytes))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

ids! {
    /// An account's Ed25519 key, which checks its signatures.
    PublicKey[32];
    /// The X25519 key to which everything for the network is sealed.
    NetworkKey[32];
    /// Names a content key.
    KeyId[16];
    /// Names the keys that one audit log counts.
    Series[16];
    /// Names the keys that one seller lists between its start and its end.
    Run[16];
    /// Names a slot.
    Tag[16];
    /// Names a request for a key, the same on every retry.
    Receipt[16];
    /// Thirty-two bytes that stand for something else.
    Digest[32];
}
