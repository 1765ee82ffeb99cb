//! A subscriber's request for a content key.
//!
//! A subscriber takes the key only under its reply key, and only the slot's owner can open that. So
//! the network cannot serve a publisher's slot without showing the publisher the claim.

use rand::CryptoRng;
use tamis_wire::codec_struct;

use crate::call::Network;
use crate::crypto::{self, Blob};
use crate::{Header, KeyId, Receipt, Secret, Slot, Tag, Unreadable, Wallet, decode, encode};

/// A reply key, sealed to one slot. This is all that a publisher sees of a sale.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The content key that is wanted.
    pub key: KeyId,
    /// The slot.
    pub tag: Tag,
    /// Commits to the reply key.
    pub receipt: Receipt,
    sealed: Blob,
}

/// A content key, locked under a reply key.
#[derive(Clone, Debug)]
pub struct Release(Blob);

codec_struct!(Claim { key, tag, receipt, sealed });
codec_struct!(Release { 0 });

impl Release {
    /// Locks `content` for the subscriber who chose `reply_key`.
    pub fn new(content: &Secret, reply_key: &Secret, rng: &mut impl CryptoRng) -> Self {
        Self(Blob(reply_key.lock(&encode(content), rng)))
    }
}

impl Claim {
    /// Whether this is the reply key that it holds.
    pub fn holds(&self, reply_key: &Secret) -> bool {
        receipt(reply_key) == self.receipt
    }

    fn open(&self, owner: &Secret) -> Result<Secret, Unreadable> {
        let opened =
            Slot::recipient(owner, self.key, self.tag).open("reply key", &self.key.0, &self.sealed.0)?;
        Some(decode(&opened)?).filter(|reply_key| self.holds(reply_key)).ok_or(Unreadable)
    }
}

fn receipt(reply_key: &Secret) -> Receipt {
    Receipt(reply_key.expand("receipt", &[]))
}

impl Wallet {
    /// Picks a slot. The pick and the reply key follow from the subscriber's secret and the key's id:
    /// nobody else can foresee them, and every retry repeats them, even after a restart.
    #[doc(hidden)]
    pub fn claim(&self, header: &Header, rng: &mut impl CryptoRng) -> Result<Claim, Unreadable> {
        let (key, reply_key) = (header.key, self.reply_key(header.key));
        let draw = u64::from_le_bytes(self.secret.expand("pick", &[&key.0]));
        let slot = header.slots[draw.checked_rem(header.slots.len() as u64).ok_or(Unreadable)? as usize];
        let sealed = crypto::seal(&slot.public.0, "reply key", &key.0, &encode(&reply_key), rng)?;
        Ok(Claim { key, tag: slot.tag, receipt: receipt(&reply_key), sealed })
    }

    /// The content key in the answer to its claim, if that is the key that the header commits to.
    #[doc(hidden)]
    pub fn collect(&self, header: &Header, release: &Release) -> Result<Secret, Unreadable> {
        header.check(decode(&self.reply_key(header.key).unlock(&release.0.0)?)?)
    }

    /// The reply key in a claim on one of this publisher's slots.
    #[doc(hidden)]
    pub fn open_claim(&self, claim: &Claim) -> Result<Secret, Unreadable> {
        claim.open(&self.secret)
    }

    fn reply_key(&self, key: KeyId) -> Secret {
        self.secret.derive("reply key", &[&key.0])
    }
}

impl Network {
    /// The reply key in a claim on one of the network's slots.
    pub fn open_claim(&self, claim: &Claim) -> Result<Secret, Unreadable> {
        claim.open(&self.secret)
    }
}
