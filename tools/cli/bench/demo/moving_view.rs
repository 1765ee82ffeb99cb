//! A subscription as a live query: a map pans over made-up ships, whose positions enter at another router.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{Client, EventType, Message, Options, Params, Value};
use tamis_server::{Config, Router};

const SHIPS: u32 = 10_000;
const FILTER: &str = "lat BETWEEN :south AND :south + 1 AND lon BETWEEN :west AND :west + 1";
const PANS: [(f64, f64); 5] = [(54.0, 2.0), (54.0, 2.3), (54.2, 2.6), (54.7, 2.6), (58.0, 7.0)];
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(EventType, Clone, Copy, PartialEq)]
struct Ship {
    #[tamis(key)]
    mmsi: u32,
    lat: f64,
    lon: f64,
}

pub fn run(out: &mut impl Write) -> anyhow::Result<()> {
    let coast = Router::start(Config::ephemeral())?;
    let office = Router::start(Config { peers: vec![coast.address().to_string()], ..Config::ephemeral() })?;
    let (mut random, mut radar) = (StdRng::seed_from_u64(1), Client::connect(&coast.address().to_string())?);
    let launch =
        |mmsi| Ship { mmsi, lat: random.random_range(50.0..60.0), lon: random.random_range(0.0..10.0) };
    let mut fleet = Vec::from_iter((0..SHIPS).map(launch));
    let mut options = Options::default();
    options.current = true;
    let (mut map, mut view, mut shown) =
        (Client::connect_with(&office.address().to_string(), &options)?, None, BTreeMap::new());
    writeln!(out, "A moving view of {SHIPS} made-up ships, which report to another router:\n  {FILTER}\n")?;
    writeln!(out, "  south  west   ships   came   left      took")?;
    for (south, west) in PANS {
        for ship in &mut fleet {
            (ship.lat, ship.lon) =
                (ship.lat + random.random_range(-0.02..0.02), ship.lon + random.random_range(-0.02..0.02));
            radar.send(ship)?;
        }
        radar.sync()?;
        let (began, before) = (Instant::now(), shown.clone());
        let corner = Params::new().with("south", south).with("west", west);
        match view {
            None => view = Some(map.subscribe_to::<Ship>(FILTER, corner)?),
            Some(view) => map.update_params(view, corner)?,
        }
        follow(&mut map, &mut shown)?;
        let (took, stayed) = (began.elapsed(), shown.keys().filter(|mmsi| before.contains_key(mmsi)).count());
        let is_inside = |ship: &&Ship| {
            (south..=south + 1.0).contains(&ship.lat) && (west..=west + 1.0).contains(&ship.lon)
        };
        ensure!(
            fleet.iter().filter(is_inside).eq(shown.values()),
            "the view differs from the ships in its square"
        );
        let (came, left) = (shown.len() - stayed, before.len() - stayed);
        writeln!(out, "  {south:5.1} {west:5.1} {:7} {came:6} {left:6} {took:>9.1?}", shown.len())?;
    }
    Ok(writeln!(out, "After each pan the view held exactly the ships in its square, where they last were.")?)
}

/// Applies what the map gets, until that is current.
fn follow(map: &mut Client, shown: &mut BTreeMap<u32, Ship>) -> anyhow::Result<()> {
    loop {
        match map.recv_timeout(PATIENCE)?.context("the view did not become current")? {
            Message::Event(delivery) => {
                let ship: Ship = delivery.decode()?;
                shown.insert(ship.mmsi, ship);
            }
            Message::Left(left) if let Some(Value::UInt(mmsi)) = left.event().field("mmsi") => {
                shown.remove(&(mmsi as u32));
            }
            Message::Current => return Ok(()),
            _ => {}
        }
    }
}
