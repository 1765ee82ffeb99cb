//! A router with a keyed type whose values lie evenly on a plane, driven through the client library.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{
    Client, Event, EventBuilder, Field, FieldId, FieldType, Message, Options, Params, Publication, Schema,
    Value,
};
use tamis_load::process::Server;
use tamis_load::score::median;

pub const EVENT_BYTES: usize = 64;
pub const SMALL_FLEET: u64 = 10_000;
const SIDE: u64 = 1 << 20;
const VIEW_KEYS: f64 = 100.0;
const MOVES: usize = 500;
/// So many of the moves are checked against every key's place.
const CHECKED_MOVES: usize = 20;
const FILTER: &str = "x >= :x AND x < :x_end AND y >= :y AND y < :y_end";

pub struct Fleet {
    publisher: Client,
    publication: Publication,
    /// It stays until the end, with its view where that last was.
    viewer: Option<Client>,
    /// By key.
    places: Vec<[u64; 2]>,
    random: StdRng,
    server: Server,
}

/// The key of the `nth` update. They follow no order that a cache would like.
pub fn key_of(nth: u64, keys: u64) -> u64 {
    (nth.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % keys
}

impl Fleet {
    /// A router with the default tuning, which has so many keys.
    pub fn launch(program: &Path, keys: u64) -> anyhow::Result<Self> {
        let mut fleet = Self::empty(program, &[], keys)?;
        fleet.publish(0..keys)?;
        Ok(fleet)
    }

    /// How much a router without history grows for each of so many keys, once a view has made it build a grid.
    pub fn key_bytes(program: &Path, keys: u64) -> anyhow::Result<f64> {
        let mut fleet = Self::empty(program, &["--set", "history.bytes=0"], keys)?;
        let before = fleet.server.memory_bytes()?;
        fleet.publish(0..keys)?;
        fleet.move_view()?;
        Ok((fleet.server.memory_bytes()? - before) as f64 / keys as f64)
    }

    /// Moves so many keys to new places. Returns the rate.
    pub fn update(&mut self, events: u64) -> anyhow::Result<f64> {
        let keys = self.places.len() as u64;
        let seconds = self.publish((0..events).map(|nth| key_of(nth, keys)))?;
        Ok(events as f64 / seconds)
    }

    /// The median time from asking for a view somewhere else to being current there.
    pub fn move_view(&mut self) -> anyhow::Result<f64> {
        let mut options = Options::default();
        options.current = true;
        let mut viewer = Client::connect_with(&self.server.address, &options)?;
        let side = (SIDE as f64 * (VIEW_KEYS / self.places.len() as f64).sqrt()) as u64;
        let square = |[x, y]: [u64; 2]| {
            Params::new().with("x", x).with("x_end", x + side).with("y", y).with("y_end", y + side)
        };
        let (view, mut shown, mut seconds) =
            (viewer.subscribe("ship", FILTER, square([0, 0]))?, BTreeSet::new(), vec![]);
        follow(&mut viewer, &mut shown)?;
        for nth in 0..MOVES {
            let (corner, start) =
                ([(); 2].map(|()| self.random.random_range(0..SIDE - side)), Instant::now());
            viewer.update_params(view, square(corner))?;
            follow(&mut viewer, &mut shown)?;
            seconds.push(start.elapsed().as_secs_f64());
            let is_inside = |place: &[u64; 2]| {
                (0..2).all(|axis| (corner[axis]..corner[axis] + side).contains(&place[axis]))
            };
            let due = (0..).zip(&self.places).filter(|(_, place)| is_inside(place)).map(|(key, _)| key);
            ensure!(
                nth < MOVES - CHECKED_MOVES || due.eq(shown.iter().copied()),
                "the view at {corner:?} is wrong"
            );
        }
        self.viewer = Some(viewer);
        Ok(median(seconds))
    }

    fn empty(program: &Path, args: &[&str], keys: u64) -> anyhow::Result<Self> {
        let wide = ["key", "x", "y", "a", "b", "c", "d"].map(|name| Field::required(name, FieldType::U64));
        let narrow = [("e", FieldType::U32), ("f", FieldType::Bool), ("g", FieldType::Bool)];
        let fields = wide.into_iter().chain(narrow.map(|(name, kind)| Field::required(name, kind)));
        let server = Server::tamis(program, args)?;
        let mut publisher = Client::connect(&server.address)?;
        let publication =
            publisher.advertise(Schema::new("ship", fields.collect())?.with_key(["key"], None)?)?;
        let (places, random) = (vec![[0; 2]; keys as usize], StdRng::seed_from_u64(1));
        Ok(Self { publisher, publication, viewer: None, places, random, server })
    }

    /// Returns the seconds that it took, without making the events.
    fn publish(&mut self, keys: impl Iterator<Item = u64>) -> anyhow::Result<f64> {
        let (schema, mut events) = (self.publication.schema().clone(), vec![]);
        let mut builder = EventBuilder::new(schema.clone());
        for key in keys {
            let [x, y] = [(); 2].map(|()| self.random.random_range(0..SIDE));
            self.places[key as usize] = [x, y];
            for (field, value) in (0..).map(FieldId).zip([key, x, y, 1, 2, 3, 4, 5]) {
                builder.set(field, value)?;
            }
            events.extend_from_slice(
                builder.set(FieldId(8), true)?.set(FieldId(9), false)?.finish()?.as_bytes(),
            );
        }
        let start = Instant::now();
        for event in events.chunks(EVENT_BYTES) {
            self.publisher.publish(&self.publication, Event::trusted(&schema, event))?;
        }
        self.publisher.sync()?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn follow(viewer: &mut Client, shown: &mut BTreeSet<u64>) -> anyhow::Result<()> {
    let key =
        |event: Event<'_>| if let Some(Value::UInt(key)) = event.get(FieldId(0)) { Some(key) } else { None };
    loop {
        match viewer.recv()? {
            Message::Event(delivery) => shown.insert(key(delivery.event()).context("a value has no key")?),
            Message::Left(left) => shown.remove(&key(left.event()).context("a notice has no key")?),
            Message::Current => return Ok(()),
            other => bail!("a view got {other:?}"),
        };
    }
}
