//! Keys that move, come and go, and a view that must agree with them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{Client, EventType, Message, Params, SubscriptionId};
use tamis_kit::process::{PATIENCE, Router};
use tamis_kit::ticks::number;

const KEYS: u64 = 5_000;
const WIDTH: u64 = 1_000;
const VIEW_WIDTH: u64 = 200;
const STEP_MOVES: usize = 10;

#[derive(EventType)]
struct Thing {
    #[tamis(key)]
    id: u64,
    x: u64,
}

/// Nothing moves while this is locked.
pub struct Things(Mutex<Writer>);

struct Writer {
    client: Client,
    random: StdRng,
    /// Each key's `x`.
    table: BTreeMap<u64, u64>,
}

impl Things {
    pub fn new(client: Client) -> Self {
        let things =
            Self(Mutex::new(Writer { client, random: StdRng::seed_from_u64(1), table: BTreeMap::new() }));
        things.move_some();
        things
    }

    pub fn move_some(&self) {
        let Writer { client, random, table } = &mut *self.0.lock().unwrap();
        for _ in 0..STEP_MOVES {
            let thing = Thing { id: random.random_range(0..KEYS), x: random.random_range(0..WIDTH) };
            if random.random_ratio(1, 10) {
                client.send_delete(&thing).unwrap();
                table.remove(&thing.id);
            } else {
                client.send(&thing).unwrap();
                table.insert(thing.id, thing.x);
            }
        }
        client.sync().unwrap();
    }
}

pub struct View {
    client: Client,
    id: SubscriptionId,
    table: BTreeMap<u64, u64>,
}

impl View {
    pub fn open(router: &Router, things: &Things) -> Self {
        let mut client = router.client_with(|options| options.current = true);
        let id = client.subscribe("thing", "x >= :low AND x < :high", window(0)).unwrap();
        let mut view = Self { client, id, table: BTreeMap::new() };
        view.pan_and_check(things);
        view
    }

    /// Moves it at random, and reads until it holds exactly the keys there.
    pub fn pan_and_check(&mut self, things: &Things) {
        let low = things.0.lock().unwrap().random.random_range(0..WIDTH - VIEW_WIDTH);
        self.client.update_params(self.id, window(low)).unwrap();
        let (writer, deadline) = (things.0.lock().unwrap(), Instant::now() + PATIENCE);
        let mut due = writer.table.clone();
        due.retain(|_, x| (low..low + VIEW_WIDTH).contains(x));
        while self.table != due {
            assert!(
                Instant::now() < deadline,
                "a view has {} keys, and not its {}",
                self.table.len(),
                due.len()
            );
            self.read();
        }
    }

    fn read(&mut self) {
        while let Some(message) = self.client.recv_timeout(Duration::from_millis(20)).unwrap() {
            match message {
                Message::Event(it) => {
                    _ = self.table.insert(number(it.event(), "id"), number(it.event(), "x"))
                }
                Message::Left(it) => {
                    _ = self.table.remove(&number(it.event(), "id")).expect("it was never shown")
                }
                Message::Gap(gap) => panic!("a view has a gap: {gap}"),
                _ => {}
            }
        }
    }
}

fn window(low: u64) -> Params {
    Params::new().with("low", low).with("high", low + VIEW_WIDTH)
}
