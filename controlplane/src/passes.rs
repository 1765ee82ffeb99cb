//! Passes: a router's word that a token's holder had subscribed by some time. Any router of its network can check one.

use std::sync::Arc;

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use tamis_dataplane::Origin;
use tamis_store::History;
use tamis_wire::message::history::Pass;

use crate::access::Grant;

/// It lasts as long as the history does.
pub(crate) fn signing_key(history: &History) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(history.secret()).expect("any 32 bytes are a seed")
}

/// What a pass turns out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It holds from this time, by this router's clock.
    Genuine {
        since_ns: u64,
        is_own: bool,
    },
    /// This router does not know the one that signed it.
    Unknown,
    False,
}

pub(crate) struct Passes {
    history: Arc<History>,
    key: Ed25519KeyPair,
}

impl Passes {
    pub fn new(history: Arc<History>) -> Self {
        Self { key: signing_key(&history), history }
    }

    pub fn sign(&self, grant: &Grant, since_ns: u64) -> Pass {
        let signature = self.key.sign(&statement(grant, since_ns)).as_ref().to_vec();
        Pass { since_ns, signer: self.history.epoch().id, signature }
    }

    pub fn check(&self, pass: &Pass, grant: &Grant, origins: &[Origin]) -> Verdict {
        let is_signed_with = |key: &[u8]| {
            UnparsedPublicKey::new(&ED25519, key)
                .verify(&statement(grant, pass.since_ns), &pass.signature)
                .is_ok()
        };
        let signer =
            origins.iter().find(|it| it.epoch == pass.signer || it.earlier_epochs.contains(&pass.signer));
        match signer {
            _ if is_signed_with(self.key.public_key().as_ref()) => {
                Verdict::Genuine { since_ns: pass.since_ns, is_own: true }
            }
            Some(origin) if is_signed_with(&origin.key) => Verdict::Genuine {
                since_ns: pass.since_ns.saturating_add_signed(origin.clock_offset_ns.saturating_neg()),
                is_own: false,
            },
            None if self.history.place_of(pass.signer).is_none() => Verdict::Unknown,
            _ => Verdict::False,
        }
    }
}

fn statement(grant: &Grant, since_ns: u64) -> Vec<u8> {
    [&since_ns.to_le_bytes(), grant.name.as_bytes()].concat()
}
