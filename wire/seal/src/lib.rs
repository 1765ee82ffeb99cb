//! Internal to Tamis: what the three parties to a paid stream share. No I/O and no clock.
//!
//! In the order that a sale meets them; `docs/paid-reference.md` tells the whole story:
//!
//! - [`Wallet`]: an account's secret, and the network that it deals with.
//! - [`Header`]: what a publisher signs for each content key, with its shuffled [`Slot`]s.
//! - [`Scope`]: the part of it that says which events the key is for.
//! - [`content`]: one field of an event, sealed under that key.
//! - [`Claim`]: a subscriber's reply key, sealed to one slot.
//! - [`call`]: how all of those travel to and from the network, as ordinary events.
//! - `crypto`: the only module that names a cipher.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod call;
mod claim;
pub mod content;
mod crypto;
mod header;
mod ids;
mod scope;
mod wallet;

pub use claim::{Claim, Release};
pub use crypto::{Secret, Unreadable};
pub use header::{Header, MAX_SLOTS, SignedHeader, Slot};
pub use ids::{BadHex, Digest, KeyId, NetworkKey, PublicKey, Receipt, Run, Series, Tag};
pub use scope::{Definition, Scope};
pub use wallet::{BadWallet, Wallet};

use tamis_wire::codec::{Codec, Reader};

/// A value's encoding.
pub fn encode(value: &impl Codec) -> Vec<u8> {
    let mut bytes = vec![];
    value.put(&mut bytes);
    bytes
}

/// The value that `bytes` begin with.
pub fn decode<T: Codec>(bytes: &[u8]) -> Result<T, Unreadable> {
    Reader::new(bytes).get().map_err(|_| Unreadable)
}
