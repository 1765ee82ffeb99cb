//! Calls to the network and its replies, which routers carry as ordinary events.
//!
//! Such an event shows only a mailbox, to route by, and ciphertext. Delivery is at most once, so a caller
//! repeats a call until it is answered, and every call is safe to repeat.

use rand::CryptoRng;
use tamis_wire::{Event, EventBuilder, Field, FieldId, FieldType, Schema, Value, codec_enum, codec_struct};

use crate::crypto::{self, Recipient};
use crate::{
    Claim, KeyId, NetworkKey, PublicKey, Receipt, Release, Secret, Series, SignedHeader, Slot, Unreadable,
    Wallet, decode, encode,
};

/// The type of the events that go to the network.
pub const CALLS: &str = "tamis.paid.call";
/// The type of those that come from it.
pub const REPLIES: &str = "tamis.paid.reply";

const MAILBOX: FieldId = FieldId(0);
const BODY: FieldId = FieldId(1);

/// The definition of [`CALLS`] or [`REPLIES`].
pub fn schema(name: &'static str) -> Schema {
    let fields = vec![Field::required("mailbox", FieldType::U64), Field::required("body", FieldType::Bytes)];
    Schema::new(name, fields).expect("the definition is valid")
}

/// A number that one party subscribes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mailbox(u64);

impl Mailbox {
    /// A network's own.
    pub fn of(network: NetworkKey) -> Self {
        Self(u64::from_le_bytes(std::array::from_fn(|nth| network.0[nth])))
    }

    /// The filter for its events.
    pub fn filter(self) -> String {
        format!("mailbox = {}", self.0)
    }

    /// An event for it, from a builder of a [`schema`].
    pub fn event<'a>(self, body: &[u8], builder: &'a mut EventBuilder) -> Event<'a> {
        let filled = builder.set(MAILBOX, self.0).and_then(|builder| builder.set(BODY, body));
        filled.and_then(EventBuilder::finish).expect("the values fit the definition")
    }
}

/// The ciphertext in an event of either type.
pub fn body(event: Event<'_>) -> &[u8] {
    if let Some(Value::Bytes(body)) = event.get(BODY) { body } else { &[] }
}

/// Where replies go, and the key that they are locked under.
#[derive(Clone, Debug)]
pub struct Address {
    /// Where.
    pub mailbox: Mailbox,
    secret: Secret,
}

impl Address {
    /// One that has nothing to do with any other.
    pub fn random(rng: &mut impl CryptoRng) -> Self {
        Self::from_seed(&Secret::random(rng))
    }

    /// Where a publisher takes the claims of one series. It is the same after a restart.
    pub fn for_claims(publisher: &Wallet, series: Series) -> Self {
        Self::from_seed(&publisher.secret.derive("claims", &[&series.0]))
    }

    fn from_seed(seed: &Secret) -> Self {
        let mailbox = Mailbox(u64::from_le_bytes(seed.expand("mailbox", &[])));
        Self { mailbox, secret: seed.derive("replies", &[]) }
    }

    /// The body of an event for it.
    pub fn lock(&self, mail: &Mail, rng: &mut impl CryptoRng) -> Vec<u8> {
        self.secret.lock(&encode(mail), rng)
    }

    /// What such a body holds.
    pub fn unlock(&self, body: &[u8]) -> Result<Mail, Unreadable> {
        decode(&self.secret.unlock(body)?)
    }
}

/// A request, with the way back.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Call {
    /// The caller's number for it, which the reply repeats.
    pub number: u64,
    pub from: Address,
    pub request: Request,
}

/// What is asked of the network.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Request {
    /// A publisher asks for the network's slots for a new key.
    Slots { key: KeyId, count: u16 },
    /// A publisher puts a key on sale, and says where claims on its own slots go.
    List { header: SignedHeader, network_slots: u16, claims: Address },
    /// A subscriber asks for a key's header.
    Header { key: KeyId },
    /// A subscriber buys a key.
    Buy { claim: Claim, max_price: u64 },
    /// A publisher has counted a claim, and returns the reply key in it. This has no reply.
    Opened { receipt: Receipt, reply_key: Secret },
}

/// What the network sends.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Mail {
    Reply {
        number: u64,
        reply: Reply,
    },
    /// To a publisher: a claim on one of its slots.
    Claim(Claim),
}

/// The answer to a [`Request`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Reply {
    Slots(Vec<Slot>),
    Listed,
    Header(SignedHeader),
    Key(Release),
    Denied(Denial),
}

/// Why the network said no. Nothing was charged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Denial {
    #[error("no account has this key file's public key; `tamis ctl accounts open` opens one")]
    NoAccount,
    #[error("the account has no price for type `{type_name}`; `tamis ctl prices set` sets one")]
    NoPrice { type_name: String },
    #[error("the balance is too low: the key costs {price}, and the account has {available} to spend")]
    Balance { price: u64, available: u64 },
    #[error("the key costs {price}, which is more than the limit of {max_price}")]
    Price { price: u64, max_price: u64 },
    #[error("the network has no such key on sale")]
    NoKey,
    #[error("the header is not signed by this account, or does not hold the key that it commits to")]
    BadHeader,
    #[error("the header lacks the slots that the network gave for its key; a slot serves one header")]
    BadSlots,
    #[error("the request is not sealed to a slot of this key's header")]
    BadClaim,
    #[error("a retry must repeat the first request's slot and reply key")]
    OtherSlot,
}

codec_struct!(Mailbox { 0 });
codec_struct!(Address { mailbox, secret });
codec_struct!(Call { number, from, request });
codec_enum!(Request {
    1 => Slots { key, count }, 2 => List { header, network_slots, claims }, 3 => Header { key },
    4 => Buy { claim, max_price }, 5 => Opened { receipt, reply_key },
});
codec_enum!(Mail { 1 => Reply { number, reply }, 2 => Claim(claim) });
codec_enum!(Reply { 1 => Slots(slots), 2 => Listed, 3 => Header(header), 4 => Key(release), 5 => Denied(denial) });
codec_enum!(Denial {
    1 => NoAccount, 2 => NoPrice { type_name }, 3 => Balance { price, available },
    4 => Price { price, max_price }, 5 => NoKey, 6 => BadHeader, 7 => BadSlots, 8 => BadClaim, 9 => OtherSlot,
});

impl Call {
    /// The body of its event: signed by the caller, then sealed to the network with the caller's name inside.
    pub fn seal(&self, caller: &Wallet, rng: &mut impl CryptoRng) -> Result<Vec<u8>, Unreadable> {
        self.seal_as(caller.public_key(), caller, rng)
    }

    fn seal_as(
        &self,
        name: PublicKey,
        signer: &Wallet,
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>, Unreadable> {
        // The network's key is signed too, so that one network cannot spend a call at another.
        let signed = signer.signatory.sign("call", &[&signer.network.0[..], &encode(self)].concat());
        Ok(crypto::seal(&signer.network.0, "call", &[], &[&name.0[..], &signed].concat(), rng)?.0)
    }
}

/// The network's secret.
pub struct Network {
    pub(crate) secret: Secret,
    pub(crate) recipient: Recipient,
}

impl Network {
    /// The network that has this secret.
    pub fn new(secret: Secret) -> Self {
        Self { recipient: Recipient::new(&secret.derive("network", &[])), secret }
    }

    /// What its accounts pin.
    pub fn key(&self) -> NetworkKey {
        NetworkKey(self.recipient.public)
    }

    /// The call in an event's body, and who signed it.
    pub fn open_call(&self, body: &[u8]) -> Result<(PublicKey, Call), Unreadable> {
        let opened = self.recipient.open("call", &[], body)?;
        let (&caller, signed) = opened.split_first_chunk().ok_or(Unreadable)?;
        let message = crypto::verify(PublicKey(caller), "call", signed)?;
        Ok((PublicKey(caller), decode(message.strip_prefix(&self.key().0).ok_or(Unreadable)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_in_another_accounts_name_is_refused() {
        let rng = &mut rand::rng();
        let network = Network::new(Secret::random(rng));
        let [owner, other] = [(); 2].map(|()| Wallet::generate(network.key()));
        let request = Request::Header { key: KeyId::random(rng) };
        let call = Call { number: 1, from: Address::random(rng), request };
        let mut caller = |signer| network.open_call(&call.seal_as(owner.public_key(), signer, rng)?);
        assert_eq!(caller(&owner).unwrap().0, owner.public_key());
        assert!(caller(&other).is_err());
    }
}
