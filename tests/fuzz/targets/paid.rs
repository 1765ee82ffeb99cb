//! Payment headers, calls, replies, sealed fields and key files.
//!
//! No fuzzer finds a signature, so the input also stands for an account holder who cheats: it is
//! laid over honest messages before they are signed and sealed. The books must balance all the same.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tamis_billing::{Desk, Ledger};
use tamis_fuzz::sample::{EVENTS, SCHEMA};
use tamis_fuzz::{joined, pieces};
use tamis_seal::call::{Address, Call, Mail, Network, Reply, Request};
use tamis_seal::content::{Label, Sealer};
use tamis_seal::{
    Definition, Header, KeyId, Run, Scope, Secret, Series, SignedHeader, Wallet, decode, encode,
};
use tamis_wire::codec::Codec;
use tamis_wire::{Event, FieldId};

tamis_fuzz::target!(check, seeds);

const BYTES: u8 = 0;
const SALE: u8 = 1;

const KEY: KeyId = KeyId([1; 16]);
const SERIES: Series = Series([2; 16]);
const SEALED: FieldId = FieldId(11);

static NETWORK: LazyLock<Network> = LazyLock::new(|| Network::new(secret(0)));
static WALLET: LazyLock<Wallet> = LazyLock::new(|| Wallet::new(secret(1), NETWORK.key()));

fn secret(byte: u8) -> Secret {
    decode(&[byte; 32]).unwrap()
}

fn check(input: &[u8]) {
    match input.split_first() {
        Some((&BYTES, bytes)) => read(bytes),
        Some((&SALE, changes)) => drop(sell(changes)),
        _ => {}
    }
}

/// Bytes that nobody has signed must open as nothing, and whatever decodes must encode alike.
fn read(bytes: &[u8]) {
    fn round_trip<T: Codec>(bytes: &[u8]) {
        assert!(decode::<T>(bytes).map_or(true, |value| bytes.starts_with(&encode(&value))));
    }
    round_trip::<Call>(bytes);
    round_trip::<Mail>(bytes);
    round_trip::<Header>(bytes);
    if let Ok(definition) = decode::<Definition>(bytes) {
        std::hint::black_box(definition.fits(&SCHEMA, SEALED));
    }
    assert!(NETWORK.open_call(bytes).is_err());
    assert!(Address::for_claims(&WALLET, SERIES).unlock(bytes).is_err());
    assert!(decode::<SignedHeader>(bytes).and_then(|signed| signed.verify(WALLET.public_key())).is_err());
    if let Ok(Ok(wallet)) = str::from_utf8(bytes).map(str::parse::<Wallet>) {
        assert_eq!(wallet.to_key_file().parse::<Wallet>().unwrap().public_key(), wallet.public_key());
    }
    if let Ok(event) = Event::parse(&SCHEMA, bytes) {
        let mut sealer = Sealer::new(SCHEMA.clone(), SEALED);
        assert!(sealer.open(event, &secret(2)).is_err());
        if let Some(sealed) = sealer.seal(event, Label { key: KEY, nth: 1 }, &secret(2)) {
            let sealed = sealed.as_bytes().to_vec();
            let opened = sealer.open(Event::parse(&SCHEMA, &sealed).unwrap(), &secret(2)).unwrap();
            assert_eq!(format!("{opened:?}"), format!("{event:?}"));
        }
    }
}

/// Each piece of `changes` names a message of the sale by its turn, and is laid over it with exclusive or.
fn altered<T: Codec>(honest: &T, turn: u8, changes: &[u8]) -> Option<T> {
    let mut bytes = encode(honest);
    for (_, change) in pieces(changes).filter(|&(named, _)| named == turn) {
        bytes.resize(bytes.len().max(change.len()), 0);
        bytes.iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
    }
    decode(&bytes).ok()
}

fn sell(changes: &[u8]) -> Option<()> {
    let (folder, rng) = (tempfile::tempdir_in("/dev/shm").unwrap(), &mut StdRng::seed_from_u64(1));
    let ledger = Arc::new(Ledger::open(folder.path()).unwrap());
    let [seller, buyer] = [("seller", 1), ("buyer", 2)].map(|(name, byte)| {
        let wallet = Wallet::new(secret(byte), ledger.network_key());
        ledger.open_account(name, wallet.public_key()).unwrap();
        wallet
    });
    ledger.credit("buyer", 5, None).unwrap();
    ledger.set_price("seller", "sample", Some(3)).unwrap();
    let (mut desk, from, mut turn) = (Desk::new(ledger.clone()), Address::random(rng), 0);
    let mut call = |caller: &Wallet, request: Request, rng: &mut StdRng| {
        turn += 1;
        let call = Call { number: 0, from: from.clone(), request: altered(&request, turn, changes)? };
        let letters = desk.serve(&[call.seal(caller, rng).unwrap()], Instant::now()).unwrap();
        assert!(ledger.check().unwrap().keys <= 1, "the buyer can afford one key");
        from.unlock(&letters.first()?.body).ok()
    };
    let Mail::Reply { reply: Reply::Slots(slots), .. } =
        call(&seller, Request::Slots { key: KEY, count: 1 }, rng)?
    else {
        return None;
    };
    let (honest, _) = Header::issue(&seller, ("sample", SERIES), KEY, slots, 1, rng).unwrap();
    let signed = altered(&honest, 0, changes)?.sign(&seller);
    call(&seller, Request::List { header: signed.clone(), network_slots: 1, claims: from.clone() }, rng)?;
    let header = signed.verify(seller.public_key()).ok()?;
    let claim = buyer.claim(&header, rng).ok()?;
    for _ in 0..2 {
        let mut mail = call(&buyer, Request::Buy { claim: claim.clone(), max_price: 3 }, rng)?;
        if let Mail::Claim(claim) = mail {
            let reply_key = seller.open_claim(&claim).ok()?;
            mail = call(&seller, Request::Opened { receipt: claim.receipt, reply_key }, rng)?;
        }
        if let Mail::Reply { reply: Reply::Key(release), .. } = mail {
            assert_eq!(ledger.check().unwrap().keys, 1, "a key was given away");
            std::hint::black_box(buyer.collect(&header, &release)).ok();
        }
    }
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let rng = &mut StdRng::seed_from_u64(1);
    let slots = NETWORK.slots(WALLET.public_key(), KEY, 1);
    let (header, _) = Header::issue(&WALLET, ("sample", SERIES), KEY, slots.clone(), 1, rng).unwrap();
    let request = Request::Buy { claim: WALLET.claim(&header, rng).unwrap(), max_price: 1 };
    let definition = Definition::new(&SCHEMA, SEALED);
    let mut scoped = header.clone();
    scoped.scope = Some(Scope { run: Run([3; 16]), ordinal: 0, definition: definition.clone() });
    let plain = [
        encode(&definition),
        encode(&scoped),
        encode(&Call { number: 1, from: Address::random(rng), request }),
        encode(&Mail::Reply { number: 1, reply: Reply::Slots(slots) }),
        encode(&header),
        WALLET.to_key_file().into(),
    ];
    let plain = plain.into_iter().chain(EVENTS[..4].to_vec()).map(|bytes| [vec![BYTES], bytes].concat());
    let sales = (0..6)
        .map(|turn| [vec![SALE], joined([(turn, vec![0; if turn == 0 { 300 } else { 160 }])])].concat());
    plain.chain(sales).collect()
}
