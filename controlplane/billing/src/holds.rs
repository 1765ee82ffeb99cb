//! Money set aside while a publisher is being asked.
//!
//! A publisher counts every claim that it sees, so it is shown only those that can be paid for. Holds
//! live in memory: a restart frees the money, and the subscriber's next retry holds it again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tamis_seal::call::Address;
use tamis_seal::{Claim, KeyId, Receipt};

/// A subscriber retries every second. One that has been silent for this long has gone, and is not charged.
const LIFETIME: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Hold {
    pub buyer: String,
    pub claim: Claim,
    pub price: u64,
    /// The call to answer, and when it last came.
    pub number: u64,
    pub from: Address,
    pub asked: Instant,
}

#[derive(Default)]
pub struct Holds {
    by_receipt: HashMap<Receipt, Hold>,
    by_buyer: HashMap<String, Held>,
}

#[derive(Default)]
struct Held {
    amount: u64,
    receipts: HashMap<KeyId, Receipt>,
}

impl Holds {
    pub fn amount(&self, buyer: &str) -> u64 {
        self.by_buyer.get(buyer).map_or(0, |held| held.amount)
    }

    pub fn get(&self, receipt: Receipt) -> Option<&Hold> {
        self.by_receipt.get(&receipt)
    }

    pub fn find(&self, buyer: &str, key: KeyId) -> Option<&Hold> {
        self.get(*self.by_buyer.get(buyer)?.receipts.get(&key)?)
    }

    /// Its receipt is not held yet, nor its key for this buyer.
    pub fn place(&mut self, hold: Hold) {
        let held = self.by_buyer.entry(hold.buyer.clone()).or_default();
        held.amount += hold.price;
        held.receipts.insert(hold.claim.key, hold.claim.receipt);
        self.by_receipt.insert(hold.claim.receipt, hold);
    }

    pub fn lift(&mut self, receipt: Receipt) -> Option<Hold> {
        let hold = self.by_receipt.remove(&receipt)?;
        let held = self.by_buyer.get_mut(&hold.buyer)?;
        held.amount -= hold.price;
        held.receipts.remove(&hold.claim.key);
        Some(hold)
    }

    pub fn expire(&mut self, now: Instant) {
        let stale = self.by_receipt.iter().filter(|(_, hold)| now > hold.asked + LIFETIME);
        for receipt in stale.map(|(&receipt, _)| receipt).collect::<Vec<_>>() {
            self.lift(receipt);
        }
    }
}
