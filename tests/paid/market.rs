//! The network's desk and the publisher's log, with the messages carried by hand and time under control.

use std::sync::Arc;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tamis_billing::{Desk, Ledger};
use tamis_paid::{Denial, Log};
use tamis_seal::call::{Address, Call, Mail, Reply, Request};
use tamis_seal::{Claim, Header, KeyId, Secret, SignedHeader, Slot, Wallet, decode, encode};
use tempfile::TempDir;

use crate::{PRICE, TYPE, account};

pub struct Market {
    pub directory: TempDir,
    pub ledger: Arc<Ledger>,
    pub desk: Desk,
    pub now: Instant,
    pub rng: StdRng,
    pub publisher: Wallet,
    pub reader: Wallet,
    pub log: Log,
    /// The callers' address, and what the publisher has been sent and not yet answered.
    pub address: Address,
    pub claims: Vec<Claim>,
}

impl Market {
    /// Headers have 4 slots, and the reader can afford `keys`.
    pub fn new(network_slots: u16, keys: i64) -> Self {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let ledger = Arc::new(Ledger::open(directory.path()).unwrap());
        let publisher = account(&ledger, "newsroom", 0, &mut rng);
        ledger.set_price("newsroom", TYPE, Some(PRICE)).unwrap();
        Self {
            reader: account(&ledger, "reader", keys * PRICE as i64, &mut rng),
            log: Log::open(&directory.path().join("audit.log"), TYPE, 4, network_slots).unwrap(),
            desk: Desk::new(ledger.clone()),
            address: Address::random(&mut rng),
            now: Instant::now(),
            claims: vec![],
            directory,
            ledger,
            rng,
            publisher,
        }
    }

    pub fn call(&mut self, caller: &Wallet, request: Request) -> Option<Reply> {
        let call = Call { number: 0, from: self.address.clone(), request };
        let letters = self.desk.serve(&[call.seal(caller, &mut self.rng).unwrap()], self.now).unwrap();
        assert!(letters.len() <= 1);
        let (letter, claims) = (letters.first()?, Address::for_claims(&self.publisher, self.log.series()));
        let to = if letter.mailbox == claims.mailbox { &claims } else { &self.address };
        match to.unlock(&letter.body).unwrap() {
            Mail::Reply { reply, .. } => return Some(reply),
            Mail::Claim(claim) => self.claims.push(claim),
        }
        None
    }

    pub fn slots(&mut self, caller: &Wallet, key: KeyId, count: u16) -> Vec<Slot> {
        let Some(Reply::Slots(slots)) = self.call(caller, Request::Slots { key, count }) else { panic!() };
        slots
    }

    pub fn issue(&mut self, key: KeyId, slots: Vec<Slot>) -> Header {
        let (stream, own) = ((TYPE, self.log.series()), 4 - slots.len() as u16);
        Header::issue(&self.publisher, stream, key, slots, own, &mut self.rng).unwrap().0
    }

    pub fn list(&mut self, header: SignedHeader, network_slots: u16) -> Option<Reply> {
        let claims = Address::for_claims(&self.publisher, self.log.series());
        self.call(&self.publisher.clone(), Request::List { header, network_slots, claims })
    }

    pub fn on_sale(&mut self, network_slots: u16) -> Header {
        let key = KeyId::random(&mut self.rng);
        let slots = self.slots(&self.publisher.clone(), key, network_slots);
        let header = self.issue(key, slots);
        assert!(matches!(self.list(header.sign(&self.publisher), network_slots), Some(Reply::Listed)));
        header
    }

    pub fn ask(&mut self, buyer: &Wallet, header: &Header) -> Option<Reply> {
        let claim = buyer.claim(header, &mut self.rng).unwrap();
        self.call(buyer, Request::Buy { claim, max_price: PRICE })
    }

    pub fn publisher_answers(&mut self) -> Option<Reply> {
        let answers = self.log.answer(&self.publisher, &std::mem::take(&mut self.claims)).unwrap();
        let (receipt, reply_key) = answers.into_iter().next()?;
        self.call(&self.publisher.clone(), Request::Opened { receipt, reply_key })
    }

    pub fn buy(&mut self, buyer: &Wallet, header: &Header) -> Result<Secret, Denial> {
        match self.ask(buyer, header).or_else(|| self.publisher_answers()) {
            Some(Reply::Key(release)) => Ok(buyer.collect(header, &release).unwrap()),
            reply => Err(denial(reply)),
        }
    }

    pub fn sold(&self) -> u64 {
        self.ledger.check().unwrap().keys
    }
}

pub fn denial(reply: Option<Reply>) -> Denial {
    let Some(Reply::Denied(denial)) = reply else { panic!("{reply:?} is no denial") };
    denial
}

/// A claim on the slot that the buyer chooses.
pub fn claim_on(slot: Slot, buyer: &Wallet, header: &Header, rng: &mut StdRng) -> Claim {
    let mut narrowed = header.clone();
    narrowed.slots = vec![slot];
    buyer.claim(&narrowed, rng).unwrap()
}

/// The same claim, which the slot's owner can no longer open.
pub fn garbled(claim: &Claim) -> Claim {
    let mut bytes = encode(claim);
    *bytes.last_mut().unwrap() ^= 1;
    decode(&bytes).unwrap()
}
