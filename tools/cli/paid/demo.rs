//! `tamis demo paid`: a publisher, the network's ledger and three readers, on three routers in a row.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, anyhow, bail, ensure};
use tamis_billing::Ledger;
use tamis_client::{Client, EventBuilder, Field, FieldType, Options, Params, Schema, Value};
use tamis_paid::{Audit, Buyer, Offer, PublicKey, Received, Seller, Terms, Wallet};
use tamis_server::{Config, Router};

const PUBLISHER: &str = "newsroom";
const TYPE: &str = "report";
const REPORTS: u32 = 1200;
const PRICE: u64 = 5;
const CREDIT: i64 = 10_000;
/// A report's urgency runs from 0 to 2. Each reader wants those from some urgency up.
const URGENCIES: u32 = 3;
const READERS: [(&str, u32); 3] = [("archive", 0), ("analyst", 1), ("trader", 2)];
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(out: Option<&Path>) -> anyhow::Result<()> {
    let say = |line: String| writeln!(io::stdout(), "{line}");
    if let Some(out) = out {
        fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    }
    let scratch = tempfile::tempdir()?;
    let [log, statement] = ["audit.log", "statement.csv"].map(|name| scratch.path().join(name));
    let routers = three_routers(scratch.path())?;
    let [west, east] = [&routers[0], &routers[2]].map(|router| router.address().to_string());
    let ledger = routers[1].ledger().context("the middle router has no ledger")?;
    say("Three routers in a row: the publisher is on the first, the ledger on the second, readers on the third.".into())?;

    let publisher = account(ledger, PUBLISHER, 0)?;
    ledger.set_price(PUBLISHER, TYPE, Some(PRICE))?;
    let (schema, pinned) = (Arc::new(schema()?), publisher.public_key());
    let mut seller =
        Seller::connect(&west, &Options::default(), publisher, schema.clone(), &log, Offer::default())?;
    let readers =
        READERS.map(|(name, urgency)| Reader::join(&east, account(ledger, name, CREDIT)?, pinned, urgency));
    let readers = readers.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    say(format!("`{PUBLISHER}` seals {REPORTS} reports, each under a key of its own that costs {PRICE}.\n"))?;
    let began = Instant::now();
    let reading: Vec<_> = readers.into_iter().map(|reader| thread::spawn(|| reader.read())).collect();
    publish(&west, schema, &mut seller)?;
    for (reader, (name, urgency)) in reading.into_iter().zip(READERS) {
        let opened = reader.join().map_err(|_| anyhow!("a reader failed"))??;
        let paid = CREDIT.unsigned_abs() - ledger.account(name)?.balance;
        say(format!("  {name:8} urgency >= {urgency}   opened {opened:4}   paid {paid}"))?;
    }
    let (totals, seconds) = (ledger.check()?, began.elapsed().as_secs_f64());
    say(format!(
        "\nThe ledger balances: {} keys sold for {}, in {seconds:.1} s.",
        totals.keys, totals.turnover
    ))?;

    seller.finish(Duration::ZERO)?;
    fs::write(&statement, ledger.statement(PUBLISHER)?)?;
    let audit = Audit::of_files(&log, &statement)?;
    let halved = Audit::new(audit.requests, audit.slots, audit.network_slots, audit.reported / 2)?;
    say(format!("The publisher knows no reader, and checks the network's statement:\n\n{audit}"))?;
    say(format!("\nHad the network kept half of the sales to itself:\n\n{halved}"))?;
    if let Some(out) = out {
        let kept = ["audit.log", "statement.csv"].map(|name| out.join(name));
        for (from, to) in [log, statement].iter().zip(&kept) {
            fs::copy(from, to).with_context(|| format!("cannot write {}", to.display()))?;
        }
        say(format!("\nTo audit it yourself: tamis audit {} {}", kept[0].display(), kept[1].display()))?;
    }
    Ok(())
}

/// The one in the middle does the billing, and keeps its ledger in `state`.
fn three_routers(state: &Path) -> anyhow::Result<Vec<Router>> {
    let mut routers: Vec<Router> = vec![];
    for name in ["west", "middle", "east"] {
        let peers = routers.last().iter().map(|previous| previous.address().to_string()).collect();
        let billing = name == "middle";
        let state = billing.then(|| state.to_owned());
        routers.push(Router::start(Config {
            name: name.to_owned(),
            peers,
            billing,
            state,
            ..Config::ephemeral()
        })?);
    }
    let deadline = Instant::now() + PATIENCE;
    for router in &routers {
        while router.handle().call(|control| control.view().map().len())? < routers.len() {
            ensure!(Instant::now() < deadline, "the routers did not find each other");
            thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(routers)
}

fn schema() -> anyhow::Result<Schema> {
    let fields = [("number", FieldType::U32), ("urgency", FieldType::U32), ("body", FieldType::Bytes)];
    Ok(Schema::new(TYPE, fields.map(|(name, kind)| Field::required(name, kind)).into())?)
}

fn body(number: u32) -> String {
    format!("Report {number}, for paying readers only.")
}

fn account(ledger: &Ledger, name: &str, credit: i64) -> anyhow::Result<Wallet> {
    let wallet = Wallet::generate(ledger.network_key());
    ledger.open_account(name, wallet.public_key())?;
    ledger.credit(name, credit, None)?;
    Ok(wallet)
}

fn publish(router: &str, schema: Arc<Schema>, seller: &mut Seller) -> anyhow::Result<()> {
    let mut client = Client::connect(router)?;
    let (reports, mut builder) = (client.advertise(schema.clone())?, EventBuilder::new(schema));
    for number in 0..REPORTS {
        builder
            .put("number", number)?
            .put("urgency", number % URGENCIES)?
            .put("body", body(number).as_bytes())?;
        client.publish(&reports, seller.seal(builder.finish()?)?)?;
        client.flush()?;
    }
    Ok(client.sync()?)
}

struct Reader {
    client: Client,
    buyer: Buyer,
    urgency: u32,
}

impl Reader {
    fn join(router: &str, wallet: Wallet, publisher: PublicKey, urgency: u32) -> anyhow::Result<Self> {
        let mut client = Client::connect(router)?;
        client.declare(schema()?)?;
        client.subscribe(TYPE, "urgency >= :least", Params::new().with("least", urgency))?;
        let buyer = Buyer::connect(router, &Options::default(), wallet, Terms::new(publisher))?;
        Ok(Self { client, buyer, urgency })
    }

    /// Checks that each report that it wants is opened, in order.
    fn read(mut self) -> anyhow::Result<u32> {
        let mut opened = 0;
        for number in (0..REPORTS).filter(|number| number % URGENCIES >= self.urgency) {
            match self.buyer.recv_timeout(&mut self.client, PATIENCE)? {
                Some(Received::Opened { event, .. })
                    if event.field("body") == Some(Value::Bytes(body(number).as_bytes())) =>
                {
                    opened += 1
                }
                other => bail!("a reader was due report {number}, and got {other:?}"),
            }
        }
        Ok(opened)
    }
}
