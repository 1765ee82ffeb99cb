//! Whatever happens, a client that applies what it gets holds what SQLite selects from the newest row of each key.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rusqlite::{Connection, params};
use rustix::net::{AddressFamily, Shutdown, getsockname, shutdown};
use tamis_client::{Client, Event, EventType, Message, Params, SubscriptionId, Value};
use tamis_kit::network::chain;
use tamis_kit::process::{PATIENCE, Router};
use tamis_kit::ticks::number;

const EXPIRY: Duration = Duration::from_millis(400);

/// Its key has a string, so that it is of no fixed size.
#[derive(EventType)]
#[tamis(name = "lasting")]
struct Row {
    #[tamis(key)]
    fleet: String,
    #[tamis(key)]
    id: i32,
    n: u64,
    x: Option<i64>,
    y: f64,
    name: Option<String>,
    padding: String,
}

#[derive(EventType)]
#[tamis(name = "brief", expire = "400ms")]
struct Brief {
    #[tamis(key)]
    id: i32,
    n: u64,
    x: i64,
}

/// Each key's `n`, by its type and its key.
type Table = BTreeMap<(String, String, i64), u64>;

struct Viewer {
    client: Client,
    /// Each with its type and its filter.
    views: Vec<(SubscriptionId, &'static str, String)>,
    table: Table,
}

struct Run<'a> {
    random: StdRng,
    routers: &'a [Router],
    sqlite: Connection,
    publishers: Vec<Client>,
    viewers: Vec<Viewer>,
    n: u64,
}

fn filter(random: &mut StdRng, type_name: &str) -> String {
    let (a, b, letter) =
        (random.random_range(-50..50), random.random_range(0.0..1.0), random.random_range('a'..'f'));
    let choices = [
        format!("x BETWEEN {a} AND {}", a + 30),
        format!("x % 3 = {} OR id IN (1, 2, {a})", a % 3),
        String::new(),
        format!("x >= {a} AND x < {} AND y > {b}", a + 40),
        format!("x IS NULL OR (y < {b} AND fleet = 'north')"),
        format!("name LIKE '{letter}%' AND NOT (x > {a})"),
        format!("name IN ('{letter}1', 'b2', 'c3') OR name IS NULL AND y > {b}"),
        format!("x * y > {a} AND upper(name) <> 'A1'"),
    ];
    choices[..if type_name == "brief" { 3 } else { choices.len() }].choose(random).unwrap().clone()
}

impl Viewer {
    /// Applies up to so many messages. Returns whether there were any.
    fn read(&mut self, wait: Duration, most: usize) -> bool {
        let key = |event: Event<'_>| {
            let Some(Value::Int(id)) = event.field("id") else { panic!("{event:?}") };
            let fleet = if let Some(Value::Str(fleet)) = event.field("fleet") { fleet } else { "" };
            (event.schema().name().to_owned(), fleet.to_owned(), id)
        };
        for nth in 0..most {
            match self.client.recv_timeout(if nth == 0 { wait } else { Duration::ZERO }).unwrap() {
                Some(Message::Event(delivery)) => {
                    _ = self.table.insert(key(delivery.event()), number(delivery.event(), "n"))
                }
                Some(Message::Left(left)) => {
                    assert!(self.table.remove(&key(left.event())).is_some(), "{left:?} was never shown")
                }
                Some(Message::Current | Message::Active(_)) => {}
                Some(other) => panic!("{other:?}"),
                None => return nth > 0,
            }
        }
        true
    }
}

impl<'a> Run<'a> {
    fn new(seed: u64, routers: &'a [Router]) -> Self {
        let sqlite = Connection::open_in_memory().unwrap();
        let tables = "PRAGMA case_sensitive_like = 1;
            CREATE TABLE lasting (fleet TEXT, id INTEGER, n INTEGER, x INTEGER, y REAL, name TEXT, PRIMARY KEY (fleet, id));
            CREATE TABLE brief (fleet TEXT DEFAULT '', id INTEGER PRIMARY KEY, n INTEGER, x INTEGER)";
        sqlite.execute_batch(tables).unwrap();
        let (random, publishers) =
            (StdRng::seed_from_u64(seed), routers.iter().map(Router::client).collect());
        let mut run = Self { random, routers, sqlite, publishers, viewers: vec![], n: 0 };
        (0..4).for_each(|_| run.add_viewer());
        run
    }

    fn add_viewer(&mut self) {
        let (router, every) =
            (self.routers.choose(&mut self.random).unwrap(), [0, 0, 20].choose(&mut self.random).unwrap());
        let mut client = router.client_with(|it| {
            (it.current, it.reconnect, it.every) = (true, PATIENCE, Duration::from_millis(*every))
        });
        let views = ["lasting", "lasting", "brief"].map(|type_name| {
            let filter = filter(&mut self.random, type_name);
            (client.subscribe(type_name, &filter, Params::new()).unwrap(), type_name, filter)
        });
        self.viewers.push(Viewer { client, views: views.into(), table: Table::new() });
    }

    fn step(&mut self) {
        let viewer = &mut self.viewers[self.random.random_range(0..4)];
        match self.random.random_range(0..12) {
            0..3 => {
                let (id, type_name, held) = &mut viewer.views[self.random.random_range(0..3)];
                *held = filter(&mut self.random, type_name);
                viewer
                    .client
                    .begin_update(*id, held, Params::new())
                    .and_then(|()| viewer.client.flush())
                    .unwrap();
            }
            // While it dials, its descriptor is not a connection's.
            3 if getsockname(&viewer.client).unwrap().address_family() == AddressFamily::INET => {
                _ = shutdown(&viewer.client, Shutdown::Both);
            }
            // The others stall meanwhile.
            4..7 => _ = viewer.read(Duration::ZERO, self.random.random_range(1..2_000)),
            _ => self.publish(),
        }
    }

    /// One publisher's rows follow another's by more than the routers' clocks can differ.
    fn publish(&mut self) {
        let Self { random, sqlite, publishers, n, .. } = self;
        let nth = random.random_range(0..publishers.len());
        for _ in 0..*[1, 20, 400].choose(random).unwrap() {
            *n += 1;
            let (fleet, id) = (
                *["north", "south", "a name too long to lie within a key"].choose(random).unwrap(),
                random.random_range(-200..200),
            );
            let x = random.random_bool(0.9).then(|| random.random_range(-50..50));
            let name = random
                .random_bool(0.9)
                .then(|| format!("{}{}", random.random_range('a'..'f'), random.random_range(0..5)));
            let padding = "p".repeat(random.random_range(0..3_000));
            let row = Row { fleet: fleet.to_owned(), id, n: *n, x, y: random.random(), name, padding };
            match random.random_range(0..10) {
                0 => {
                    publishers[nth].send_delete(&row).unwrap();
                    sqlite
                        .execute("DELETE FROM lasting WHERE fleet = ? AND id = ?", params![fleet, id])
                        .unwrap();
                }
                1 => publishers[nth].send(&Brief { id, n: *n, x: x.unwrap_or(0) }).unwrap(),
                _ => {
                    publishers[nth].send(&row).unwrap();
                    let values = params![fleet, id, *n as i64, x, row.y, row.name];
                    sqlite.execute("REPLACE INTO lasting VALUES (?, ?, ?, ?, ?, ?)", values).unwrap();
                }
            }
        }
        publishers[nth].sync().unwrap();
    }

    /// Of the brief keys, one is kept alive and all others expire.
    fn check(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        self.sqlite.execute("REPLACE INTO brief (id, n, x) VALUES (1, 0, 0)", []).unwrap();
        for viewer in &mut self.viewers {
            let mut due = Table::new();
            for (_, type_name, filter) in &viewer.views {
                let query = format!(
                    "SELECT fleet, id, n FROM {type_name} WHERE {}",
                    if filter.is_empty() { "1" } else { filter }
                );
                let mut select = self.sqlite.prepare(&query).unwrap();
                let rows = select.query_map([], |row| {
                    Ok((((*type_name).to_owned(), row.get(0)?, row.get(1)?), row.get::<_, i64>(2)? as u64))
                });
                due.extend(rows.unwrap().map(Result::unwrap));
            }
            while viewer.table != due {
                let wrong = due
                    .keys()
                    .chain(viewer.table.keys())
                    .find(|key| due.get(key) != viewer.table.get(key))
                    .unwrap();
                assert!(
                    Instant::now() < deadline,
                    "{wrong:?} is {:?}, not {:?}",
                    viewer.table.get(wrong),
                    due.get(wrong)
                );
                self.publishers[0]
                    .send(&Brief { id: 1, n: 0, x: 0 })
                    .and_then(|()| self.publishers[0].sync())
                    .unwrap();
                viewer.read(EXPIRY / 8, usize::MAX);
            }
        }
    }
}

fn run(seed: u64, routers: &[Router]) {
    let mut run = Run::new(seed, routers);
    for _ in 0..4 {
        (0..60).for_each(|_| run.step());
        run.check();
    }
    assert!(run.viewers.iter().map(|viewer| viewer.table.len()).sum::<usize>() > 100);
}

#[test]
fn views_on_one_router_equal_sqlite() {
    (0..2).for_each(|seed| run(seed, &[Router::start(&[])]));
}

#[test]
fn views_equal_sqlite_while_publishers_move_between_routers() {
    run(2, &chain(&[]));
}
