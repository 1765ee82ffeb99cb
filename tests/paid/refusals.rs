//! What a buyer gets out of requests that are refused, or that are wrong on purpose: nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamis_billing::{Desk, Ledger};
use tamis_paid::Denial;
use tamis_seal::call::{Address, Call, Mail, Reply, Request};
use tamis_seal::{Claim, Header, KeyId, Secret, Series, Wallet, decode, encode};
use tempfile::TempDir;

use crate::market::{Market, claim_on, denial, garbled};
use crate::{PRICE, TYPE, account};

#[test]
fn a_retry_at_a_lower_price_does_not_cancel_the_sale() {
    let mut market = Market::new(0, 1);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    assert!(market.ask(&reader, &header).is_none());
    let retry = Request::Buy { claim: market.claims[0].clone(), max_price: 0 };
    assert_eq!(denial(market.call(&reader, retry)), Denial::Price { price: PRICE, max_price: 0 });
    assert!(matches!(market.publisher_answers(), Some(Reply::Key(_))));
    assert_eq!((market.sold(), market.log.requests()), (1, 1));
}

#[test]
fn a_bad_claim_is_treated_alike_on_every_slot() {
    let mut market = Market::new(2, 1);
    let ([header, other], reader) = ([2, 2].map(|m| market.on_sale(m)), market.reader.clone());
    let seen = Vec::from_iter(header.slots.iter().map(|&slot| {
        market.now += Duration::from_secs(4);
        let claim = garbled(&claim_on(slot, &reader, &header, &mut market.rng));
        let answer = market.call(&reader, Request::Buy { claim, max_price: PRICE });
        // Whoever subscribes to all replies sees that a claim goes to the publisher.
        let passed_on = market.claims.len();
        let later = [market.publisher_answers(), market.ask(&reader, &other)];
        format!("{answer:?} {passed_on} {later:?}")
    }));
    assert_eq!(seen, ["None 1 [None, Some(Denied(Balance { price: 5, available: 0 }))]"; 4]);
    assert_eq!((market.sold(), market.log.requests()), (0, 0));
}

#[test]
fn a_buyer_cannot_answer_in_the_publishers_place() {
    let mut market = Market::new(0, 1);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    let claim = reader.claim(&header, &mut market.rng).unwrap();
    let reply_key = market.publisher.open_claim(&claim).unwrap();
    assert!(market.call(&reader, Request::Buy { claim: garbled(&claim), max_price: PRICE }).is_none());
    assert!(market.call(&reader, Request::Opened { receipt: claim.receipt, reply_key }).is_none());
    assert_eq!(market.sold(), 0);
}

#[test]
fn a_slot_of_the_networks_that_is_not_in_the_header_buys_nothing() {
    let mut market = Market::new(0, 1);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    let slot = market.slots(&reader, header.key, 1)[0];
    let claim = claim_on(slot, &reader, &header, &mut market.rng);
    assert_eq!(denial(market.call(&reader, Request::Buy { claim, max_price: PRICE })), Denial::BadClaim);
}

/// Two desks that start alike. The second is spared whatever the first refuses, so they must stay alike.
struct Twins {
    _directories: [TempDir; 2],
    ledgers: [Arc<Ledger>; 2],
    desks: [Desk; 2],
    now: Instant,
    rng: StdRng,
    address: Address,
    publisher: Wallet,
    buyers: [Wallet; 2],
    headers: Vec<Header>,
    /// What the publisher has been sent.
    claims: Vec<Claim>,
    /// The name of each denial that was met.
    denials: BTreeSet<String>,
}

const BUYERS: [&str; 2] = ["first", "second"];
/// A type that no buyer can afford, so asking for it tells what a buyer has to spend.
const DEAR: &str = "dear";

impl Twins {
    fn new(seed: u64) -> Self {
        let (directories, mut rng) =
            ([(); 2].map(|()| tempfile::tempdir().unwrap()), StdRng::seed_from_u64(seed));
        let ledger = Ledger::open(directories[0].path()).unwrap();
        let publisher = account(&ledger, "newsroom", 0, &mut rng);
        let buyers = BUYERS.map(|name| account(&ledger, name, 2 * PRICE as i64, &mut rng));
        ledger.set_price("newsroom", TYPE, Some(PRICE)).unwrap();
        ledger.set_price("newsroom", DEAR, Some(1 << 40)).unwrap();
        drop(ledger);
        let [original, copy] = directories.each_ref().map(|it| it.path().join("ledger.redb"));
        std::fs::copy(original, copy).unwrap();
        let ledgers = directories.each_ref().map(|it| Arc::new(Ledger::open(it.path()).unwrap()));
        Self {
            _directories: directories,
            desks: ledgers.clone().map(Desk::new),
            now: Instant::now(),
            address: Address::random(&mut rng),
            headers: vec![],
            claims: vec![],
            denials: BTreeSet::new(),
            ledgers,
            rng,
            publisher,
            buyers,
        }
    }

    fn serve(&mut self, desk: usize, caller: &Wallet, request: &Request) -> Option<Mail> {
        let call = Call { number: 0, from: self.address.clone(), request: request.clone() };
        let letters = self.desks[desk].serve(&[call.seal(caller, &mut self.rng).unwrap()], self.now).unwrap();
        letters.first().map(|letter| self.address.unlock(&letter.body).unwrap())
    }

    /// The reply, unless the request is refused, ignored or passed on.
    fn call(&mut self, caller: &Wallet, request: Request) -> Option<Reply> {
        let mail = self.serve(0, caller, &request)?;
        if let Mail::Reply { reply: Reply::Denied(denial), .. } = &mail {
            self.denials.extend(format!("{denial:?}").split(' ').next().map(str::to_owned));
            return None;
        }
        let twin = self.serve(1, caller, &request);
        // A key is locked anew each time.
        let shape = |mail: &Mail| format!("{mail:?}").split("Release").next().map(str::to_owned);
        assert_eq!(shape(&mail), twin.as_ref().and_then(shape), "{request:?}");
        match mail {
            Mail::Reply { reply, .. } => return Some(reply),
            Mail::Claim(claim) => self.claims.push(claim),
        }
        None
    }

    fn issue(&mut self, type_name: &str, key: KeyId) -> Header {
        let reply = self.call(&self.publisher.clone(), Request::Slots { key, count: 1 });
        let Some(Reply::Slots(slots)) = reply else { panic!("{reply:?}") };
        Header::issue(&self.publisher, (type_name, Series([1; 16])), key, slots, 2, &mut self.rng).unwrap().0
    }

    fn list(&mut self, header: Header, signer: &Wallet, network_slots: u16) {
        let request =
            Request::List { header: header.sign(signer), network_slots, claims: self.address.clone() };
        if self.call(&self.publisher.clone(), request).is_some() {
            self.headers.push(header);
        }
    }

    /// A listing that is honest half the time.
    fn offer(&mut self) {
        let (mut key, mut type_name, mut signer, mut slots) =
            (KeyId::random(&mut self.rng), TYPE, self.publisher.clone(), 1);
        match self.rng.random_range(0..8) {
            0 => key = self.headers[0].key,
            1 => type_name = "unpriced",
            2 => signer = self.buyers[0].clone(),
            3 => slots = 2,
            _ => {}
        }
        let header = self.issue(type_name, key);
        self.list(header, &signer, slots);
    }

    /// A first claim, a retry, or somebody else's, on any slot.
    fn claim(&mut self, buyer: &Wallet) -> Claim {
        let header = self.headers.choose(&mut self.rng).unwrap();
        let claim = match (self.rng.random_range(0..8), self.claims.last()) {
            (0..3, Some(earlier)) => earlier.clone(),
            (3, _) => claim_on(*header.slots.choose(&mut self.rng).unwrap(), buyer, header, &mut self.rng),
            _ => buyer.claim(header, &mut self.rng).unwrap(),
        };
        let mut bytes = encode(&claim);
        if self.rng.random_bool(0.2) {
            let at = self.rng.random_range(0..48);
            bytes[at] ^= 1;
        }
        let claim = decode(&bytes).unwrap();
        if self.rng.random_bool(0.1) { garbled(&claim) } else { claim }
    }

    fn step(&mut self) {
        let nth = self.rng.random_range(0..2);
        let mut caller = self.buyers[nth].clone();
        let request = match self.rng.random_range(0..20) {
            0 => return self.now += Duration::from_secs(2),
            1 | 2 => {
                let amount = PRICE as i64 * self.rng.random_range(-2..=2);
                let [first, second] =
                    self.ledgers.each_ref().map(|it| it.credit(BUYERS[nth], amount, None).is_ok());
                return assert_eq!(first, second);
            }
            3 | 4 => return self.offer(),
            5 => Request::Slots {
                key: self.claim(&caller).key,
                count: *[1, 256].choose(&mut self.rng).unwrap(),
            },
            6 => Request::Header { key: self.claim(&caller).key },
            7..10 => {
                let Some(claim) = self.claims.choose(&mut self.rng) else { return };
                let genuine = self.publisher.open_claim(claim).ok().filter(|_| self.rng.random_bool(0.8));
                if self.rng.random_bool(0.8) {
                    caller = self.publisher.clone();
                }
                let reply_key = genuine.unwrap_or_else(|| Secret::random(&mut self.rng));
                Request::Opened { receipt: claim.receipt, reply_key }
            }
            _ => Request::Buy {
                claim: self.claim(&caller),
                max_price: *[0, PRICE, PRICE].choose(&mut self.rng).unwrap(),
            },
        };
        if self.rng.random_bool(0.05) {
            caller = Wallet::new(Secret::random(&mut self.rng), caller.network());
        }
        self.call(&caller, request);
    }

    /// The accounts, and what each buyer has to spend beside its holds.
    fn state(&mut self, desk: usize) -> String {
        let available = self.buyers.clone().map(|buyer| {
            let claim = buyer.claim(&self.headers[0], &mut self.rng).unwrap();
            self.serve(desk, &buyer, &Request::Buy { claim, max_price: u64::MAX })
        });
        format!("{available:?} {:?}", self.ledgers[desk].accounts().unwrap())
    }
}

#[test]
fn a_refused_request_of_any_kind_changes_nothing() {
    let (mut denials, mut sold) = (BTreeSet::new(), 0);
    for seed in 0..4 {
        let mut twins = Twins::new(seed);
        for type_name in [DEAR, TYPE, TYPE] {
            let key = KeyId::random(&mut twins.rng);
            let header = twins.issue(type_name, key);
            twins.list(header, &twins.publisher.clone(), 1);
        }
        for step in 0..120 {
            twins.step();
            assert_eq!(twins.state(0), twins.state(1), "seed {seed}, step {step}");
        }
        let [first, second] = twins.ledgers.each_ref().map(|ledger| ledger.check().unwrap());
        assert_eq!(first, second);
        sold += first.keys;
        denials.append(&mut twins.denials);
    }
    let every = "BadClaim BadHeader BadSlots Balance NoAccount NoKey NoPrice OtherSlot Price";
    assert_eq!(Vec::from_iter(denials).join(" "), every);
    assert!(sold >= 8, "{sold}");
}
