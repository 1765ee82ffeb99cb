//! A router with a ledger on one core, and its accounts' clients on the other.

use std::sync::Arc;

use tamis_billing::Ledger;
use tamis_client::{Client, EventBuilder, Field, FieldType, Options, Params, Schema};
use tamis_load::Events;
use tamis_load::process::Server;
use tamis_paid::{Buyer, Offer, Seller, Terms, Wallet};
use tempfile::TempDir;

const TYPE: &str = "report";

pub struct Site {
    pub router: Server,
    pub schema: Arc<Schema>,
    state: TempDir,
    publisher: Wallet,
    readers: Vec<Wallet>,
}

impl Site {
    pub fn start(readers: usize) -> anyhow::Result<Self> {
        // Beside the build, since /tmp may be memory, where a write to disk costs nothing.
        let state = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let ledger = Ledger::open(state.path())?;
        let account = |name: String| {
            let wallet = Wallet::generate(ledger.network_key());
            ledger.open_account(&name, wallet.public_key())?;
            ledger.credit(&name, 1_000_000, None).map(|()| wallet)
        };
        let publisher = account("newsroom".to_owned())?;
        let readers = (0..readers).map(|nth| account(format!("reader{nth}"))).collect::<Result<_, _>>()?;
        ledger.set_price("newsroom", TYPE, Some(1))?;
        drop(ledger);
        let arguments = ["--billing", "--state", &state.path().to_string_lossy()].map(str::to_owned);
        let router = Server::tamis(env!("CARGO_BIN_EXE_tamis"), &arguments.each_ref().map(String::as_str))?;
        let fields =
            vec![Field::required("number", FieldType::U64), Field::required("body", FieldType::Bytes)];
        Ok(Self { router, schema: Arc::new(Schema::new(TYPE, fields)?), state, publisher, readers })
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let mut client = Client::connect(&self.router.address)?;
        client.declare(self.schema.clone())?;
        Ok(client)
    }

    pub fn subscriber(&self) -> anyhow::Result<Client> {
        let mut client = self.client()?;
        client.subscribe(TYPE, "number < 1000000", Params::new())?;
        Ok(client)
    }

    pub fn seller(&self, epoch_events: u64) -> anyhow::Result<Seller> {
        let (mut offer, log) = (Offer::default(), self.state.path().join("audit.log"));
        offer.epoch_events = epoch_events;
        let (wallet, schema) = (self.publisher.clone(), self.schema.clone());
        Ok(Seller::connect(&self.router.address, &Options::default(), wallet, schema, &log, offer)?)
    }

    pub fn buyer(&self, nth: usize) -> anyhow::Result<Buyer> {
        let terms = Terms::new(self.publisher.public_key());
        Ok(Buyer::connect(&self.router.address, &Options::default(), self.readers[nth].clone(), terms)?)
    }

    /// Numbered events with bodies of one size, sealed if there is a seller.
    pub fn events(
        &self,
        count: u64,
        bytes: usize,
        mut seller: Option<&mut Seller>,
    ) -> anyhow::Result<Events> {
        let (mut builder, mut events) = (EventBuilder::new(self.schema.clone()), Events::default());
        for number in 0..count {
            let event = builder.put("number", number)?.put("body", &vec![b'x'; bytes][..])?.finish()?;
            events.push(seller.as_mut().map_or(Ok(event), |seller| seller.seal(event))?.as_bytes());
        }
        Ok(events)
    }
}
