//! A router with a folder, driven through the client library.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use rustix::fs::Advice;
use tamis_client::{
    Client, Event, EventBuilder, Field, FieldId, FieldType, Message, Options, Params, Schema, Since, Until,
    Value,
};
use tamis_load::process::Server;
use tamis_wire::frame::{Frame, TypeId, put_event};

const TYPE: &str = "reading";
/// `n` follows time. `key` takes each of its values once, in an order that has nothing to do with time.
const FIELDS: [&str; 8] = ["n", "key", "a", "b", "c", "d", "e", "f"];
const PRIME: u64 = 2_654_435_761;

/// Events of 64 bytes, made beforehand.
pub struct Load {
    schema: Arc<Schema>,
    events: u64,
    frames: Vec<u8>,
}

impl Load {
    pub fn new(events: u64) -> anyhow::Result<Self> {
        let schema =
            Arc::new(Schema::new(TYPE, FIELDS.map(|name| Field::required(name, FieldType::U64)).into())?);
        let (mut builder, mut frames) = (EventBuilder::new(schema.clone()), vec![]);
        for n in 0..events {
            for (field, value) in (0..).map(FieldId).zip([n, n * PRIME % events, n % 7, n % 100, 3, 4, 5, 6])
            {
                builder.set(field, value)?;
            }
            put_event(TypeId(0), builder.finish()?.as_bytes(), &mut frames);
        }
        Ok(Self { schema, events, frames })
    }

    pub fn frames(&self) -> &[u8] {
        &self.frames
    }

    /// Two filters that each select one event in a thousand: by `n`, and by `key`.
    pub fn selective_filters(&self) -> (String, String) {
        let range = format!("BETWEEN {} AND {}", self.events / 2, self.events / 2 + self.events / 1_000 - 1);
        (format!("n {range}"), format!("key {range}"))
    }

    fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let mut frames = &self.frames[..];
        std::iter::from_fn(move || Some(Event::trusted(&self.schema, Frame::split_off(&mut frames)?.body)))
    }
}

pub struct Tamis(Server);

impl Tamis {
    pub fn start(program: &Path, folder: &Path) -> anyhow::Result<Self> {
        let folder = folder.to_str().context("the folder's name is not UTF-8")?;
        Server::tamis(program, &["--history", folder, "--set", "history.bytes=1099511627776"]).map(Self)
    }

    pub fn store(&self, load: &Load) -> anyhow::Result<()> {
        let mut client = self.client(|options| options.durable = true)?;
        let publication = client.advertise(load.schema.clone())?;
        load.events().try_for_each(|event| client.publish(&publication, event))?;
        Ok(client.sync()?)
    }

    /// Reads all of history through a filter, and checks that so many events come, in order.
    pub fn replay(&self, filter: &str, expected: u64) -> anyhow::Result<()> {
        let mut client =
            self.client(|options| (options.since, options.until) = (Since::Start, Until::Now))?;
        client.subscribe(TYPE, filter, Params::new())?;
        let (mut count, mut least) = (0, 0);
        loop {
            match client.recv()? {
                Message::Event(delivery) => match delivery.event().get(FieldId(0)) {
                    Some(Value::UInt(n)) if n >= least => (count, least) = (count + 1, n + 1),
                    other => bail!("{other:?} came out of order"),
                },
                Message::End => break,
                other => bail!("{other:?} came after {count} events"),
            }
        }
        ensure!(count == expected, "{count} events came, and not {expected}");
        Ok(())
    }

    fn client(&self, adjust: impl FnOnce(&mut Options)) -> anyhow::Result<Client> {
        let mut options = Options::default();
        adjust(&mut options);
        Ok(Client::connect_with(&self.0.address, &options)?)
    }
}

/// The seconds from starting a router that was killed with so much history, none of it cached, to its first delivery.
pub fn time_start(program: &Path, folder: &Path, load: &Load, bytes: u64) -> anyhow::Result<f64> {
    let router = Tamis::start(program, folder)?;
    (0..bytes.div_ceil(load.frames.len() as u64)).try_for_each(|_| router.store(load))?;
    drop(router);
    for entry in fs::read_dir(folder.join("00000001"))? {
        rustix::fs::fadvise(fs::File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
    }
    let start = Instant::now();
    let router = Tamis::start(program, folder)?;
    let mut client = router.client(|_| {})?;
    client.subscribe(TYPE, "", Params::new())?;
    let publication = client.advertise(load.schema.clone())?;
    load.events().take(1).try_for_each(|event| client.publish(&publication, event))?;
    ensure!(matches!(client.recv()?, Message::Event(_)), "the event did not come");
    Ok(start.elapsed().as_secs_f64())
}
