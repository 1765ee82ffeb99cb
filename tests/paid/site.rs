//! Router processes for the library's tests. Clients are on one router, and the ledger is on its peer.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tamis_billing::Ledger;
use tamis_client::{Client, Event, EventBuilder, Field, FieldType, Options, Params, Schema, Value};
use tamis_kit::process::{PATIENCE, Router};
use tamis_paid::{Buyer, Offer, Received, Seller, Terms, Unopened, Wallet};
use tempfile::TempDir;

use crate::{PRICE, TYPE, account};

pub const CREDIT: u64 = 100_000;
pub const SECRET: &[u8] = b"for paying readers";

pub struct Site {
    pub edge: Router,
    pub state: TempDir,
    pub publisher: Wallet,
    pub reader: Wallet,
    pub schema: Arc<Schema>,
}

pub fn patient() -> Options {
    let mut options = Options::default();
    options.timeout = PATIENCE;
    options
}

impl Site {
    pub fn new() -> Self {
        let (state, rng) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(2));
        let ledger = Ledger::open(state.path()).unwrap();
        let publisher = account(&ledger, "newsroom", 0, rng);
        let reader = account(&ledger, "the-reader", CREDIT as i64, rng);
        ledger.set_price("newsroom", TYPE, Some(PRICE)).unwrap();
        let fields =
            vec![Field::required("number", FieldType::U64), Field::required("body", FieldType::Bytes)];
        let schema = Arc::new(Schema::new(TYPE, fields).unwrap());
        drop(ledger);
        Self { edge: Router::start(&[]), state, publisher, reader, schema }
    }

    pub fn billing(&self) -> Router {
        Router::start(&[
            "--billing",
            "--state",
            self.state.path().to_str().unwrap(),
            "--peer",
            &self.edge.address,
        ])
    }

    pub fn seller(&self, epoch_events: u64) -> Seller {
        let (mut offer, log) = (Offer::default(), self.state.path().join("audit.log"));
        (offer.slots, offer.network_slots, offer.epoch_events) = (2, 1, epoch_events);
        Seller::connect(
            &self.edge.address,
            &patient(),
            self.publisher.clone(),
            self.schema.clone(),
            &log,
            offer,
        )
        .unwrap()
    }

    pub fn event(&self, number: u64, body: &[u8]) -> Vec<u8> {
        let mut builder = EventBuilder::new(self.schema.clone());
        builder
            .put("number", number)
            .unwrap()
            .put("body", body)
            .unwrap()
            .finish()
            .unwrap()
            .as_bytes()
            .to_vec()
    }

    pub fn view<'a>(&'a self, event: &'a [u8]) -> Event<'a> {
        Event::parse(&self.schema, event).unwrap()
    }

    pub fn sealed(&self, seller: &mut Seller, count: u64) -> Vec<Vec<u8>> {
        let seal = |number| seller.seal(self.view(&self.event(number, SECRET))).unwrap().as_bytes().to_vec();
        (0..count).map(seal).collect()
    }

    pub fn publish(&self, events: &[Vec<u8>]) {
        let mut client = self.edge.client();
        let reports = client.advertise(self.schema.clone()).unwrap();
        events.iter().for_each(|event| client.publish(&reports, self.view(event)).unwrap());
        client.sync().unwrap();
    }

    pub fn reader(&self, pinned: &Wallet) -> Reader {
        let mut client = self.edge.client();
        client.declare(self.schema.clone()).unwrap();
        client.subscribe(TYPE, "", Params::new()).unwrap();
        let terms = Terms::new(pinned.public_key());
        Reader(Buyer::connect(&self.edge.address, &patient(), self.reader.clone(), terms).unwrap(), client)
    }
}

pub struct Reader(pub Buyer, pub Client);

impl Reader {
    /// The next event's number.
    pub fn next(&mut self) -> Result<u64, Unopened> {
        loop {
            match self.0.recv_timeout(&mut self.1, PATIENCE).unwrap().expect("an event is due") {
                Received::Opened { event, .. } => {
                    assert_eq!(event.field("body"), Some(Value::Bytes(SECRET)));
                    let Some(Value::UInt(number)) = event.field("number") else { panic!() };
                    return Ok(number);
                }
                Received::Unopened(cause) => return Err(cause),
                _ => {}
            }
        }
    }
}
