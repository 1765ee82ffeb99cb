//! The library, on router processes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_billing::Ledger;
use tamis_client::{Message, Params, Since, Value};
use tamis_kit::process::{PATIENCE, eventually};
use tamis_paid::Unopened;
use tamis_seal::call::{CALLS, REPLIES};

use crate::site::{CREDIT, Reader, SECRET, Site};
use crate::{PRICE, TYPE};

#[test]
fn a_sealed_event_is_sealed_in_history_and_a_buyer_opens_it_from_there() {
    let site = Site::new();
    let _billing = site.billing();
    let mut seller = site.seller(100);
    let sealed = site.sealed(&mut seller, 1);
    site.publish(&sealed);
    let late = || {
        let mut client = site.edge.client_with(|options| options.since = Since::Start);
        client.subscribe(TYPE, "", Params::new()).unwrap();
        client
    };
    let mut stranger = late();
    let Some(Message::Event(delivery)) = stranger.recv_timeout(PATIENCE).unwrap() else { panic!() };
    assert_eq!(delivery.event().as_bytes(), sealed[0]);
    assert_eq!(Reader(site.reader(&site.publisher).0, late()).next(), Ok(0));
}

#[test]
fn forged_tampered_and_repeated_events_are_refused_in_their_places() {
    let site = Site::new();
    let billing = site.billing();
    let mut seller = site.seller(100);
    let sealed = site.sealed(&mut seller, 3);
    let Some(Value::Bytes(body)) = site.view(&sealed[1]).field("body") else { panic!() };
    let mut flipped = body.to_vec();
    flipped[30] ^= 1;

    let mut misled = site.reader(&site.reader);
    site.publish(&sealed[..1]);
    assert_eq!(misled.next(), Err(Unopened::ForgedHeader));
    assert_eq!(billing.get("/v1/ledger")["keys"], 0);

    let mut reader = site.reader(&site.publisher);
    let (events, outcomes): (Vec<_>, Vec<_>) = [
        (sealed[0].clone(), Ok(0)),
        (site.event(1, &flipped), Err(Unopened::Tampered)),
        (site.event(7, body), Err(Unopened::Tampered)),
        (site.event(1, SECRET), Err(Unopened::NotSealed)),
        (sealed[1].clone(), Ok(1)),
        (sealed[1].clone(), Err(Unopened::Replayed)),
        (sealed[2].clone(), Ok(2)),
    ]
    .into_iter()
    .unzip();
    site.publish(&events);
    assert_eq!(events.iter().map(|_| reader.next()).collect::<Vec<_>>(), outcomes);
    assert_eq!(billing.get("/v1/ledger")["keys"], 1, "an epoch is paid for once");
}

#[test]
fn no_byte_that_a_publisher_can_receive_names_the_subscriber() {
    let site = Site::new();
    let _billing = site.billing();
    let mut seller = site.seller(1);
    let mut listener = site.edge.client();
    listener.declare(site.schema.clone()).unwrap();
    for type_name in [CALLS, REPLIES, TYPE] {
        listener.subscribe(type_name, "", Params::new()).unwrap();
    }
    let mut reader = site.reader(&site.publisher);
    site.publish(&site.sealed(&mut seller, 40));
    (0..40).for_each(|number| assert_eq!(reader.next(), Ok(number)));
    assert!(seller.finish(Duration::ZERO).unwrap().requests > 0);

    listener.sync().unwrap();
    let mut seen = std::fs::read(site.state.path().join("audit.log")).unwrap();
    let mut events = 0;
    while let Some(Message::Event(delivery)) = listener.recv_timeout(Duration::ZERO).unwrap() {
        seen.extend(delivery.event().as_bytes());
        events += 1;
    }
    assert!(events > 5 * 40, "it heard {events} events");
    let key = site.reader.public_key();
    for name in [b"the-reader", &key.0[..8], &key.to_string().as_bytes()[..16], SECRET] {
        assert!(!seen.windows(name.len()).any(|run| run == name));
    }
}

#[test]
fn the_ledger_balances_after_kills_at_random_moments() {
    const KILLS: u64 = 5;
    const BATCH: u64 = 40;
    let (site, mut rng) = (Site::new(), StdRng::seed_from_u64(3));
    let mut billing = site.billing();
    let mut seller = site.seller(1);
    let (sealed, mut reader) = (site.sealed(&mut seller, KILLS * BATCH), site.reader(&site.publisher));
    let opened = &AtomicU64::new(0);
    let reach = |count| {
        eventually("the reader catches up", || (opened.load(Ordering::SeqCst) >= count).then_some(()))
    };
    let billing = std::thread::scope(|scope| {
        scope.spawn(move || {
            (0..KILLS * BATCH)
                .for_each(|_| assert_eq!(reader.next(), Ok(opened.fetch_add(1, Ordering::SeqCst))))
        });
        for (round, batch) in (1..).zip(sealed.chunks(BATCH as usize)) {
            site.publish(batch);
            std::thread::sleep(Duration::from_millis(rng.random_range(0..120)));
            drop(billing);
            // A copy shows what the crash left, before any retry can mend it.
            let (released, copy) = (opened.load(Ordering::SeqCst), tempfile::tempdir().unwrap());
            std::fs::copy(site.state.path().join("ledger.redb"), copy.path().join("ledger.redb")).unwrap();
            let charged = Ledger::open(copy.path()).unwrap().check().unwrap().keys;
            assert!((released..=round * BATCH).contains(&charged), "{released} opened, {charged} charged");
            billing = site.billing();
            reach(round * BATCH);
        }
        billing
    });
    assert_eq!(billing.get("/v1/ledger")["keys"], KILLS * BATCH);
    assert_eq!(billing.get("/v1/accounts/the-reader")["balance"], CREDIT - KILLS * BATCH * PRICE);
    assert_eq!(billing.get("/v1/accounts/newsroom")["balance"], KILLS * BATCH * PRICE);
}

#[test]
fn a_replay_is_noticed_after_its_key_has_been_forgotten() {
    // A buyer keeps 4,096 keys.
    const KEYS: u64 = 4200;
    let site = Site::new();
    let billing = site.billing();
    let slow = site.sealed(&mut site.seller(100), 2);
    let mut seller = site.seller(1);
    let (fast, mut reader) = (site.sealed(&mut seller, KEYS + 1), site.reader(&site.publisher));
    // The first seller has gone, and a new one of its series answers for it.
    site.publish(&slow[..1]);
    assert_eq!(reader.next(), Ok(0));
    site.publish(&fast[1..]);
    (1..=KEYS).for_each(|number| assert_eq!(reader.next(), Ok(number)));

    site.publish(&[&fast[1], &fast[50], &fast[0], &slow[0], &slow[1], &slow[1]].map(Vec::clone));
    let replayed = || Err(Unopened::Replayed);
    assert_eq!(
        [(); 6].map(|()| reader.next()),
        [replayed(), replayed(), replayed(), replayed(), Ok(1), replayed()]
    );
    assert_eq!(
        billing.get("/v1/ledger")["keys"],
        KEYS + 1,
        "nothing is paid for an event that comes too late"
    );
}
