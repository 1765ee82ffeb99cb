//! The ciphers: HPKE (X25519, HKDF-SHA256, ChaCha20-Poly1305), XChaCha20-Poly1305, Ed25519, HKDF and SHA-256.
//!
//! Each use names its `purpose`, so that nothing made for one can pass for another.

use std::fmt;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, XChaCha20Poly1305};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hkdf::Hkdf;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use rand::CryptoRng;
use sha2::{Digest as _, Sha256};
use tamis_wire::codec::{Codec, DecodeError, Reader, put_counted};
use tamis_wire::codec_struct;

use crate::{Digest, PublicKey};

type HpkeAead = hpke::aead::ChaCha20Poly1305;

const DOMAIN: &[u8] = b"tamis paid 1";

/// Bytes were forged, damaged or meant for another key. Which of those cannot be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is forged, damaged or sealed to another key")]
pub struct Unreadable;

/// A key, or the seed of others. It prints as nothing, so that it cannot reach a log.
#[derive(Clone)]
pub struct Secret(pub(crate) Digest);

codec_struct!(Secret { 0 });

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Bytes that are encoded as they are, after their count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl Codec for Blob {
    fn put(&self, out: &mut Vec<u8>) {
        put_counted(&self.0, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.counted().map(|bytes| Self(bytes.to_vec()))
    }
}

impl Secret {
    /// A new one.
    pub fn random(rng: &mut impl CryptoRng) -> Self {
        Self(Digest::random(rng))
    }

    /// Bytes that follow from this secret and reveal nothing of it. One purpose's parts have fixed lengths.
    pub(crate) fn expand<const N: usize>(&self, purpose: &str, parts: &[&[u8]]) -> [u8; N] {
        let (info, mut bytes) = (labelled(purpose, &parts.concat()), [0; N]);
        Hkdf::<Sha256>::new(None, &self.0.0).expand(&info, &mut bytes).expect("N is at most 32");
        bytes
    }

    pub(crate) fn derive(&self, purpose: &str, parts: &[&[u8]]) -> Self {
        Self(Digest(self.expand(purpose, parts)))
    }

    /// Encrypts for whoever else has this secret.
    pub(crate) fn lock(&self, message: &[u8], rng: &mut impl CryptoRng) -> Vec<u8> {
        let mut nonce = [0; 24];
        rng.fill_bytes(&mut nonce);
        let locked = XChaCha20Poly1305::new(&self.0.0.into()).encrypt(&nonce.into(), message);
        [&nonce[..], &locked.expect("a message is far below 256 GiB")].concat()
    }

    pub(crate) fn unlock(&self, locked: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let (&nonce, rest) = locked.split_first_chunk::<24>().ok_or(Unreadable)?;
        XChaCha20Poly1305::new(&self.0.0.into()).decrypt(&nonce.into(), rest).map_err(|_| Unreadable)
    }

    /// Encrypts in place the `nth` message under this secret. No `nth` may be used twice.
    pub(crate) fn lock_nth(&self, nth: u64, context: &[u8], message: &mut Vec<u8>) {
        let cipher = ChaCha20Poly1305::new(&self.0.0.into());
        cipher.encrypt_in_place(&nonce(nth).into(), context, message).expect("an event is far below 256 GiB");
    }

    pub(crate) fn unlock_nth(
        &self,
        nth: u64,
        context: &[u8],
        message: &mut Vec<u8>,
    ) -> Result<(), Unreadable> {
        let cipher = ChaCha20Poly1305::new(&self.0.0.into());
        cipher.decrypt_in_place(&nonce(nth).into(), context, message).map_err(|_| Unreadable)
    }
}

fn nonce(nth: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&nth.to_le_bytes());
    nonce
}

fn labelled(purpose: &str, message: &[u8]) -> Vec<u8> {
    [DOMAIN, b"\0", purpose.as_bytes(), b"\0", message].concat()
}

pub(crate) fn digest(purpose: &str, message: &[u8]) -> Digest {
    Digest(Sha256::digest(labelled(purpose, message)).into())
}

/// A key pair to which anyone can seal.
pub(crate) struct Recipient {
    private: <X25519 as Kem>::PrivateKey,
    pub public: [u8; 32],
}

impl Recipient {
    pub fn new(seed: &Secret) -> Self {
        let (private, public) = X25519::derive_keypair(&seed.0.0);
        Self { private, public: public.to_bytes().into() }
    }

    pub fn open(&self, purpose: &str, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let (ephemeral, rest) = sealed.split_at_checked(32).ok_or(Unreadable)?;
        let ephemeral = Deserializable::from_bytes(ephemeral).map_err(|_| Unreadable)?;
        let (mode, info) = (OpModeR::Base, labelled(purpose, context));
        hpke::single_shot_open::<HpkeAead, HkdfSha256, X25519>(
            &mode,
            &self.private,
            &ephemeral,
            &info,
            rest,
            &[],
        )
        .map_err(|_| Unreadable)
    }
}

/// Seals to a [`Recipient`]. It fails for a public key that no secret has.
pub(crate) fn seal(
    to: &[u8; 32],
    purpose: &str,
    context: &[u8],
    message: &[u8],
    rng: &mut impl CryptoRng,
) -> Result<Blob, Unreadable> {
    let to = Deserializable::from_bytes(to).map_err(|_| Unreadable)?;
    let (mode, info) = (OpModeS::Base, labelled(purpose, context));
    let (ephemeral, sealed) =
        hpke::single_shot_seal_with_rng::<HpkeAead, HkdfSha256, X25519>(&mode, &to, &info, message, &[], rng)
            .map_err(|_| Unreadable)?;
    Ok(Blob([&ephemeral.to_bytes()[..], &sealed].concat()))
}

/// A key pair that signs.
#[derive(Clone)]
pub(crate) struct Signatory(SigningKey);

impl Signatory {
    pub fn new(seed: &Secret) -> Self {
        Self(SigningKey::from_bytes(&seed.0.0))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// The signature, and then the message.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> Vec<u8> {
        [&self.0.sign(&labelled(purpose, message)).to_bytes(), message].concat()
    }
}

/// The message in `signed`, if `signer` signed it.
pub(crate) fn verify<'a>(signer: PublicKey, purpose: &str, signed: &'a [u8]) -> Result<&'a [u8], Unreadable> {
    let (signature, message) = signed.split_first_chunk().ok_or(Unreadable)?;
    VerifyingKey::from_bytes(&signer.0)
        .and_then(|key| key.verify_strict(&labelled(purpose, message), &Signature::from_bytes(signature)))
        .map_or(Err(Unreadable), |()| Ok(message))
}

/// The message in `signed`, whoever signed it.
pub(crate) fn unverified(signed: &[u8]) -> Result<&[u8], Unreadable> {
    signed.get(Signature::BYTE_SIZE..).ok_or(Unreadable)
}
