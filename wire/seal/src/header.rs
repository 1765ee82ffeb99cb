//! What a publisher signs for each content key.
//!
//! Version 1 ends with the slots. Version 2 goes on with its number and a [`Scope`], which release 1 stores and
//! does not read. The signature covers both, so nobody can make the one into the other.

use rand::CryptoRng;
use rand::seq::SliceRandom;
use tamis_wire::codec::{Codec, DecodeError, Reader};
use tamis_wire::codec_struct;

use crate::call::Network;
use crate::crypto::{self, Blob, Recipient};
use crate::{Digest, KeyId, PublicKey, Scope, Secret, Series, Tag, Unreadable, Wallet, decode, encode};

const VERSION: u8 = 2;

/// The most slots in a header.
pub const MAX_SLOTS: u16 = 256;

/// A public key to seal a request to. Nothing in it tells whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Its name.
    pub tag: Tag,
    pub(crate) public: Digest,
}

impl Slot {
    fn new(owner: &Secret, key: KeyId, tag: Tag) -> Self {
        Self { tag, public: Digest(Self::recipient(owner, key, tag).public) }
    }

    /// A slot's key pair follows from its owner's secret, so neither side stores any, and it follows from
    /// the content key's id, so it is of no use in another header.
    pub(crate) fn recipient(owner: &Secret, key: KeyId, tag: Tag) -> Recipient {
        Recipient::new(&owner.derive("slot", &[&key.0, &tag.0]))
    }
}

/// A content key on sale.
#[derive(Clone, Debug)]
pub struct Header {
    /// The key's name, which each of its events carries.
    pub key: KeyId,
    /// The type of those events.
    pub type_name: String,
    /// The audit log that counts its requests.
    pub series: Series,
    /// The key, sealed to the network.
    sealed_key: Blob,
    commitment: Digest,
    /// The network's slots and the publisher's, shuffled.
    pub slots: Vec<Slot>,
    /// The events that it is for. Version 1 does not say.
    pub scope: Option<Scope>,
}

/// A [`Header`] as it travels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedHeader(#[doc(hidden)] pub Blob);

codec_struct!(Slot { tag, public });
codec_struct!(SignedHeader { 0 });

impl Codec for Header {
    fn put(&self, out: &mut Vec<u8>) {
        self.key.put(out);
        self.type_name.put(out);
        self.series.put(out);
        self.sealed_key.put(out);
        self.commitment.put(out);
        self.slots.put(out);
        if let Some(scope) = &self.scope {
            VERSION.put(out);
            scope.put(out);
        }
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (key, type_name, series) = (from.get()?, from.get()?, from.get()?);
        let (sealed_key, commitment, slots) = (from.get()?, from.get()?, from.get()?);
        let version = if from.is_empty() { None } else { Some(from.get()?) };
        let scope = match version {
            None => None,
            Some(VERSION) => Some(from.get()?),
            Some(other) => return Err(from.error(format_args!("{other} is no version of a header"))),
        };
        Ok(Self { key, type_name, series, sealed_key, commitment, slots, scope })
    }
}

impl Header {
    /// Draws a content key, and adds `own` slots of the publisher's to the network's. It has no scope yet.
    pub fn issue(
        publisher: &Wallet,
        (type_name, series): (&str, Series),
        key: KeyId,
        mut slots: Vec<Slot>,
        own: u16,
        rng: &mut impl CryptoRng,
    ) -> Result<(Self, Secret), Unreadable> {
        slots.extend((0..own).map(|_| Slot::new(&publisher.secret, key, Tag::random(rng))));
        slots.shuffle(rng);
        let content = Secret::random(rng);
        let sealed_key = crypto::seal(&publisher.network.0, "content key", &key.0, &encode(&content), rng)?;
        let commitment = commitment(key, &content);
        let type_name = type_name.to_owned();
        Ok((Self { key, type_name, series, sealed_key, commitment, slots, scope: None }, content))
    }

    /// Signs it.
    pub fn sign(&self, publisher: &Wallet) -> SignedHeader {
        SignedHeader(Blob(publisher.signatory.sign("header", &encode(self))))
    }

    /// Passes the content key only if it is the one that the publisher committed to.
    pub(crate) fn check(&self, content: Secret) -> Result<Secret, Unreadable> {
        (commitment(self.key, &content) == self.commitment).then_some(content).ok_or(Unreadable)
    }
}

fn commitment(key: KeyId, content: &Secret) -> Digest {
    Digest(content.expand("commitment", &[&key.0]))
}

impl SignedHeader {
    /// The header, if this publisher signed it.
    pub fn verify(&self, publisher: PublicKey) -> Result<Header, Unreadable> {
        let header: Header = decode(crypto::verify(publisher, "header", &self.0.0)?)?;
        (1..=MAX_SLOTS.into()).contains(&header.slots.len()).then_some(header).ok_or(Unreadable)
    }

    /// Whether it has this slot. The signature is not checked, so this is for a header that has been verified.
    pub fn has_slot(&self, tag: Tag) -> bool {
        crypto::unverified(&self.0.0)
            .and_then(decode::<Header>)
            .is_ok_and(|header| header.slots.iter().any(|slot| slot.tag == tag))
    }
}

impl Network {
    /// The network's slots for one key of one publisher. Anyone else who asks gets others, and so cannot
    /// learn which in a header are the network's.
    pub fn slots(&self, publisher: PublicKey, key: KeyId, count: u16) -> Vec<Slot> {
        let tag = |nth: u16| Tag(self.secret.expand("tag", &[&publisher.0, &key.0, &nth.to_le_bytes()]));
        (0..count).map(|nth| Slot::new(&self.secret, key, tag(nth))).collect()
    }

    /// The content key in a header, if it is the one committed to.
    pub fn content_key(&self, header: &Header) -> Result<Secret, Unreadable> {
        header.check(decode(&self.recipient.open("content key", &header.key.0, &header.sealed_key.0)?)?)
    }
}
