//! The protocol, one promise at a time, without sockets.

use std::time::Duration;

use tamis_billing::Desk;
use tamis_client::{Field, FieldId, FieldType, Schema};
use tamis_paid::{Audit, Denial, Log, Verdict};
use tamis_seal::call::{Call, Reply, Request};
use tamis_seal::{Definition, Header, KeyId, Release, Run, Scope, Secret, Wallet, encode};

use crate::market::{Market, denial};
use crate::{PRICE, TYPE, account};

#[test]
fn retries_count_once_on_both_sides_even_across_a_restart() {
    let mut market = Market::new(0, 1);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    // The publisher's first answer is lost, and the network forgets the request.
    assert!(market.ask(&reader, &header).is_none());
    assert_eq!(market.log.answer(&market.publisher, &market.claims).unwrap().len(), 1);
    market.desk = Desk::new(market.ledger.clone());
    for _ in 0..3 {
        market.buy(&reader, &header).unwrap();
    }
    assert_eq!((market.sold(), market.log.requests()), (1, 1));
    assert_eq!(market.ledger.account("newsroom").unwrap().balance, PRICE);
}

#[test]
fn a_retry_on_another_slot_is_refused_before_and_after_the_sale() {
    let mut market = Market::new(0, 2);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    let first = reader.claim(&header, &mut market.rng).unwrap().tag;
    let mut others = header.clone();
    others.slots.retain(|slot| slot.tag != first);
    assert!(market.ask(&reader, &header).is_none());
    assert_eq!(denial(market.ask(&reader, &others)), Denial::OtherSlot);
    assert!(matches!(market.publisher_answers(), Some(Reply::Key(_))));
    assert_eq!(denial(market.ask(&reader, &others)), Denial::OtherSlot);
}

#[test]
fn a_key_that_is_never_delivered_is_not_paid_for() {
    let mut market = Market::new(0, 1);
    let ([first, second], reader) = ([0, 0].map(|m| market.on_sale(m)), market.reader.clone());
    assert!(market.ask(&reader, &first).is_none());
    assert_eq!(denial(market.ask(&reader, &second)), Denial::Balance { price: PRICE, available: 0 });
    assert_eq!(market.claims.len(), 1, "the publisher sees only what can be paid for");

    let (receipt, reply_key) = (market.claims[0].receipt, Secret::random(&mut market.rng));
    assert!(market.call(&market.publisher.clone(), Request::Opened { receipt, reply_key }).is_none());
    market.now += Duration::from_secs(4);
    assert!(market.publisher_answers().is_none(), "the subscriber has gone");
    assert_eq!(market.sold(), 0);
    market.buy(&reader, &second).unwrap();
}

#[test]
fn a_forged_header_is_refused() {
    let mut market = Market::new(3, 1);
    let (header, pinned) = (market.on_sale(3), market.publisher.public_key());
    let (genuine, forged) = (header.sign(&market.publisher), header.sign(&market.reader));
    assert!(genuine.verify(pinned).is_ok() && forged.verify(pinned).is_err());
    assert_eq!(denial(market.list(forged, 3)), Denial::BadHeader);
    for at in 0..genuine.0.0.len() {
        let mut changed = genuine.clone();
        changed.0.0[at] ^= 1;
        assert!(changed.verify(pinned).is_err(), "byte {at}");
    }
}

#[test]
fn a_header_of_version_2_begins_as_version_1_and_cannot_be_cut_down_to_it() {
    let mut market = Market::new(0, 1);
    let (old, pinned) = (market.on_sale(0), market.publisher.public_key());
    let schema = Schema::new(TYPE, vec![Field::required("body", FieldType::Bytes)]).unwrap();
    let scope = Scope { run: Run([7; 16]), ordinal: 9, definition: Definition::new(&schema, FieldId(0)) };
    let mut new = old.clone();
    new.scope = Some(scope.clone());
    assert!(encode(&new).starts_with(&[encode(&old), vec![2]].concat()));

    let signed = new.sign(&market.publisher);
    assert_eq!(signed.verify(pinned).unwrap().scope, Some(scope));
    for at in old.sign(&market.publisher).0.0.len()..signed.0.0.len() {
        let (mut cut, mut changed) = (signed.clone(), signed.clone());
        cut.0.0.truncate(at);
        changed.0.0[at] ^= 1;
        assert!(cut.verify(pinned).is_err() && changed.verify(pinned).is_err(), "byte {at}");
    }
}

#[test]
fn a_wrong_key_is_refused_by_the_subscriber_and_by_the_network() {
    let mut market = Market::new(0, 1);
    let header = market.on_sale(0);
    let claim = market.reader.claim(&header, &mut market.rng).unwrap();
    let reply_key = market.publisher.open_claim(&claim).unwrap();
    let release = Release::new(&Secret::random(&mut market.rng), &reply_key, &mut market.rng);
    assert!(market.reader.collect(&header, &release).is_err());

    // The commitment is the 32 bytes before the count of slots.
    let key = KeyId::random(&mut market.rng);
    let mut bytes = encode(&market.issue(key, vec![]));
    let at = bytes.len() - 4 * 48 - 4 - 1;
    bytes[at] ^= 1;
    let lying = tamis_seal::decode::<Header>(&bytes).unwrap().sign(&market.publisher);
    assert_eq!(denial(market.list(lying, 0)), Denial::BadHeader);
}

#[test]
fn a_network_slot_serves_one_header() {
    let mut market = Market::new(3, 1);
    let (used, fresh) = (market.on_sale(3).key, KeyId::random(&mut market.rng));
    let slots = market.slots(&market.publisher.clone(), used, 3);
    for key in [used, fresh] {
        let header = market.issue(key, slots.clone()).sign(&market.publisher);
        assert_eq!(denial(market.list(header, 3)), Denial::BadSlots);
    }
    let probed = market.slots(&market.reader.clone(), used, 3);
    assert!(probed.iter().all(|slot| !slots.contains(slot)), "a subscriber cannot learn whose a slot is");
}

#[test]
fn another_accounts_request_gains_nothing_and_costs_its_owner_nothing() {
    let mut market = Market::new(0, 1);
    let (header, reader) = (market.on_sale(0), market.reader.clone());
    let other = account(&market.ledger, "other", 100, &mut market.rng);
    let stranger = Wallet::generate(market.ledger.network_key());
    assert!(market.ask(&reader, &header).is_none());
    let copy = Request::Buy { claim: market.claims[0].clone(), max_price: PRICE };
    assert_eq!(denial(market.call(&other, copy.clone())), Denial::BadClaim);
    assert_eq!(denial(market.call(&stranger, copy)), Denial::NoAccount);
    let Some(Reply::Key(release)) = market.publisher_answers() else { panic!() };
    assert!(other.collect(&header, &release).is_err() && reader.collect(&header, &release).is_ok());
    assert_eq!(market.sold(), 1);
}

#[test]
fn what_a_publisher_can_open_has_nothing_of_the_subscriber_or_its_other_requests() {
    let mut market = Market::new(0, 2);
    let reader = market.reader.clone();
    let seen = [0, 0].map(|m| {
        let header = market.on_sale(m);
        assert!(market.ask(&reader, &header).is_none());
        let claim = market.claims.pop().unwrap();
        [encode(&market.publisher.open_claim(&claim).unwrap()), encode(&claim)].concat()
    });
    let shares_a_run = |a: &[u8], b: &[u8]| a.windows(6).any(|run| b.windows(6).any(|other| run == other));
    for known in [&b"reader"[..], &reader.public_key().0, &encode(&market.address), &seen[1]] {
        assert!(!shares_a_run(&seen[0], known));
    }
}

#[test]
fn noise_is_ignored() {
    let mut market = Market::new(3, 1);
    let call = Call {
        number: 0,
        from: market.address.clone(),
        request: Request::Slots { key: KeyId([0; 16]), count: 1 },
    };
    let whole = call.seal(&market.reader, &mut market.rng).unwrap();
    let bodies: Vec<_> = (0..=whole.len()).map(|length| &whole[..length]).collect();
    assert_eq!(market.desk.serve(&bodies, market.now).unwrap().len(), 1);
}

#[test]
fn the_log_and_the_statement_of_many_sales_agree_and_a_torn_line_is_dropped() {
    let mut market = Market::new(2, 0);
    let headers = [2; 10].map(|m| market.on_sale(m));
    for nth in 0..12 {
        let reader = account(&market.ledger, &format!("reader{nth}"), 50, &mut market.rng);
        headers.iter().for_each(|header| _ = market.buy(&reader, header).unwrap());
    }
    let [log, statement] = ["audit.log", "statement.csv"].map(|name| market.directory.path().join(name));
    std::fs::write(&statement, market.ledger.statement("newsroom").unwrap()).unwrap();
    let audit = Audit::of_files(&log, &statement).unwrap();
    assert_eq!((audit.reported, audit.requests), (120, market.log.requests()));
    assert_eq!(Audit::new(audit.requests, 4, 2, 40).unwrap().verdict, Verdict::UnderReported);

    assert!(Log::open(&log, TYPE, 4, 2).is_err(), "it is in use");
    let (whole, torn) = (std::fs::read_to_string(&log).unwrap(), log.with_extension("torn"));
    std::fs::write(&torn, whole.clone() + "0123").unwrap();
    assert_eq!(Log::open(&torn, TYPE, 4, 2).unwrap().requests(), audit.requests);
    assert_eq!(std::fs::read_to_string(&torn).unwrap(), whole);
}
