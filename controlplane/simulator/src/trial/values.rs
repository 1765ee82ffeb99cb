//! A trial of current values: publishers of the same keys at every router, and views that move, through the same faults.
//!
//! Once all is calm, a new view of everything gives the network's table. Every other view must hold exactly its part of
//! that, and `winners` holds the table itself to what was published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use tamis_wire::filter::Params;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{Reply, Request, RequestId, SubscriptionId};
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value};

use super::judge::require;
use super::plan::{Plan, Random, ms, outage, pick};
use super::winners::{Row, Table, Write, check_winners};
use super::wiring::Wiring;
use super::{CHURN_MS, RECOVERY_MS};
use crate::{ClientId, Heard, Observer, Path, World};

const SIDE: u64 = 100;
const CLIENT_PATH: Path = Path {
    delay: Duration::from_micros(200),
    jitter: Duration::ZERO,
    window_bytes: 16 << 10,
    bytes_per_second: None,
};

/// What trials have come across, to show that they test something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Findings {
    pub faults: u64,
    pub values: u64,
    pub leaves: u64,
    /// The keys whose winner was certain, though several routers had written them.
    pub contests: u64,
}

/// The corner and the side of a square.
type Square = (u64, u64, u64);

struct Publisher {
    router: usize,
    is_ready: bool,
    /// The place of the write that each sync follows.
    syncs: BTreeMap<u32, usize>,
}

#[derive(Default)]
struct Viewer {
    squares: Vec<Square>,
    table: Table,
    /// Its table at the last marker.
    marked: Option<Table>,
    stalled_until: Duration,
}

#[derive(Default)]
struct Clients {
    publishers: BTreeMap<ClientId, Publisher>,
    viewers: BTreeMap<ClientId, Viewer>,
    writes: Vec<Write>,
    findings: Findings,
    breach: Option<String>,
}

struct Trial {
    plan: Plan,
    random: Random,
    world: World,
    wiring: Wiring,
    clients: Clients,
    builder: EventBuilder,
    keys: u64,
    padding: String,
}

/// Runs the trial that follows from a seed. An error says which promise it broke.
pub fn run(seed: u64, findings: &mut Findings) -> Result<(), String> {
    let mut random = Random::seed_from_u64(seed);
    let (plan, mut world) =
        (Plan { is_upgrading: false, ..Plan::draw(&mut random) }, World::new(random.random()));
    let wiring = Wiring::start(plan, Random::from_rng(&mut random), &mut world);
    let numbers = ["key", "n", "x", "y"].map(|name| Field::required(name, FieldType::U64));
    let fields = numbers.into_iter().chain([Field::required("padding", FieldType::String)]).collect();
    let schema =
        Schema::new("thing", fields).and_then(|it| it.with_key(["key"], None)).expect("the type is valid");
    let (keys, padding) =
        (pick([8, 200, 2_000], &mut random), "x".repeat(if plan.has_slow_readers { 2_000 } else { 0 }));
    let clients = Clients { findings: *findings, ..Clients::default() };
    let mut trial =
        Trial { plan, random, world, wiring, clients, builder: EventBuilder::new(schema), keys, padding };
    let outcome = trial.run();
    *findings = trial.clients.findings;
    trial.clients.breach.map_or(outcome, Err).map_err(|breach| format!("seed {seed}: {breach}"))
}

impl Trial {
    fn run(&mut self) -> Result<(), String> {
        let (faults_per_ms, lead_ms) =
            (pick([0.0005, 0.002, 0.006], &mut self.random), pick([0, 3_000], &mut self.random));
        self.pass(lead_ms);
        for _ in 0..CHURN_MS {
            if self.plan.is_stormy() && self.random.random_bool(faults_per_ms) {
                self.wiring.strike(&mut self.world);
                self.clients.findings.faults += 1;
            }
            self.wiring.repair(self.world.now(), &mut self.world);
            self.churn();
        }
        self.wiring.repair(Duration::MAX, &mut self.world);
        self.settle(RECOVERY_MS);
        self.judge(Duration::MAX)?;
        // Some keys move again, now that every router knows the others' clocks.
        let calm = self.world.now();
        self.keys = self.keys.div_ceil(2);
        (0..CHURN_MS / 4).for_each(|_| self.churn());
        self.settle(RECOVERY_MS);
        let table = self.judge(calm)?;
        self.check_moves(&table)?;
        self.check_rest(&table)
    }

    /// One millisecond.
    fn churn(&mut self) {
        let router = self.random.random_range(0..self.wiring.routers());
        let has_publisher = self.clients.publishers.values().any(|publisher| publisher.router == router);
        match self.random.random_range(0..200) {
            _ if !self.world.is_running(router) => {}
            0..2 if !has_publisher => self.add_publisher(router),
            2 if self.clients.viewers.len() < 12 => {
                let squares = (0..self.random.random_range(1..=2)).map(|_| self.square()).collect();
                self.add_viewer(router, squares);
            }
            3..20 => self.disturb_viewer(),
            20.. => self.publish(router),
            _ => {}
        }
        self.resume_reading(self.world.now());
        self.pass(1);
    }

    fn add_publisher(&mut self, router: usize) {
        let (client, schema) = (self.world.connect(router, CLIENT_PATH), Arc::clone(self.builder.schema()));
        self.world.ask(client, |request| Request::Advertise { request, schema });
        self.clients.publishers.insert(client, Publisher { router, is_ready: false, syncs: BTreeMap::new() });
    }

    fn add_viewer(&mut self, router: usize, squares: Vec<Square>) -> ClientId {
        let (client, viewing) =
            (self.world.connect(router, CLIENT_PATH), Viewing { is_current: true, ..Viewing::default() });
        self.world.ask(client, |request| Request::View { request, viewing });
        for (id, &square) in (0..).map(SubscriptionId).zip(&squares) {
            let (type_name, filter, params) = ("thing".to_owned(), filter(square), Params::new());
            self.world.ask(client, |request| Request::Subscribe { request, id, type_name, filter, params });
        }
        self.clients.viewers.insert(client, Viewer { squares, ..Viewer::default() });
        client
    }

    fn disturb_viewer(&mut self) {
        let nth = self.random.random_range(0..self.clients.viewers.len().max(1));
        let Some((&client, viewer)) = self.clients.viewers.iter_mut().nth(nth) else { return };
        match self.random.random_range(0..20) {
            0 => {
                self.clients.viewers.remove(&client);
                self.world.hang_up(client);
            }
            1 => {
                viewer.stalled_until = self.world.now() + outage(&mut self.random);
                self.world.set_reading(client, false);
            }
            _ => self.move_view(client),
        }
    }

    fn move_view(&mut self, client: ClientId) {
        let square = self.square();
        let Some(Viewer { squares, .. }) = self.clients.viewers.get_mut(&client) else { return };
        let nth = self.random.random_range(0..squares.len());
        squares[nth] = square;
        let (id, filter, params) = (SubscriptionId(nth as u64), Some(filter(square)), Params::new());
        self.world.ask(client, |request| Request::Update { request, id, filter, params });
    }

    fn publish(&mut self, router: usize) {
        let publisher = self.clients.publishers.iter_mut().find(|(_, it)| it.router == router && it.is_ready);
        let Some((&client, publisher)) = publisher else { return };
        let [key, x, y] = [self.keys, SIDE, SIDE].map(|end| self.random.random_range(0..end));
        let (row, is_delete) =
            (Row { n: self.clients.writes.len() as u64, x, y }, self.random.random_bool(0.1));
        for (name, value) in [("key", key), ("n", row.n), ("x", x), ("y", y)] {
            self.builder.put(name, value).expect("it is a field");
        }
        let event =
            self.builder.put("padding", &self.padding[..]).and_then(EventBuilder::finish).expect("it fits");
        if is_delete {
            self.world.delete(client, event)
        } else {
            self.world.publish(client, event)
        }
        let RequestId(sync) = self.world.ask(client, |request| Request::Sync { request });
        publisher.syncs.insert(sync, self.clients.writes.len());
        let (row, sent) = ((!is_delete).then_some(row), self.world.now());
        self.clients.writes.push(Write { key, row, router, sent, confirmed: None });
    }

    /// Returns the network's table. Since `calm`, every router has known the others' clocks.
    fn judge(&mut self, calm: Duration) -> Result<Table, String> {
        let ends = [0, self.wiring.routers() - 1].map(|router| self.add_viewer(router, vec![(0, 0, SIDE)]));
        self.pass(RECOVERY_MS);
        let table = self
            .clients
            .viewers
            .get(&ends[0])
            .and_then(|it| it.marked.clone())
            .ok_or("a new view got no marker")?;
        for (client, viewer) in &self.clients.viewers {
            viewer.check(&viewer.table, &table).map_err(|breach| format!("{client:?} {breach}"))?;
        }
        self.clients.findings.contests += check_winners(&table, &self.clients.writes, &self.wiring, calm)?;
        for client in ends {
            self.clients.viewers.remove(&client);
            self.world.hang_up(client);
        }
        Ok(table)
    }

    /// While nothing is published, a view that has moved is right by its marker.
    fn check_moves(&mut self, table: &Table) -> Result<(), String> {
        for client in Vec::from_iter(self.clients.viewers.keys().copied()) {
            self.clients.viewers.entry(client).and_modify(|viewer| viewer.marked = None);
            self.move_view(client);
        }
        self.pass(RECOVERY_MS);
        let has_type = self.world.control(0).view().type_named("thing").is_ok();
        for (client, viewer) in self.clients.viewers.iter().filter(|_| has_type) {
            let marked = viewer.marked.as_ref().ok_or(format!("{client:?} got no marker"))?;
            viewer.check(marked, table).map_err(|breach| format!("at its marker, {client:?} {breach}"))?;
        }
        Ok(())
    }

    /// Without views, each key is left at one router, and nothing more is said.
    fn check_rest(&mut self, table: &Table) -> Result<(), String> {
        std::mem::take(&mut self.clients.viewers).into_keys().for_each(|client| self.world.hang_up(client));
        self.pass(RECOVERY_MS);
        self.world.take_traffic();
        self.pass(1_000);
        let traffic = self.world.take_traffic();
        require!(traffic.control_messages == 0, "the calm had control traffic: {traffic:?}");
        let overviews = (0..self.wiring.routers()).map(|router| self.world.control(router).view().overview());
        let (keys, rest) =
            overviews.fold((0, 0), |sum, it| (sum.0 + it.values.keys, sum.1 + it.values.copies + it.views));
        require!(
            (keys, rest) == (table.len(), 0),
            "routers hold {keys} of {} keys, and {rest} copies or views",
            table.len()
        );
        Ok(())
    }

    fn settle(&mut self, milliseconds: u64) {
        self.resume_reading(Duration::MAX);
        self.pass(milliseconds);
    }

    fn resume_reading(&mut self, due: Duration) {
        for (&client, viewer) in &mut self.clients.viewers {
            if !viewer.stalled_until.is_zero() && viewer.stalled_until <= due {
                viewer.stalled_until = Duration::ZERO;
                self.world.set_reading(client, true);
            }
        }
    }

    fn square(&mut self) -> Square {
        (
            self.random.random_range(0..SIDE),
            self.random.random_range(0..SIDE),
            pick([5, 20, 60], &mut self.random),
        )
    }

    fn pass(&mut self, milliseconds: u64) {
        self.world.run(ms(milliseconds), &mut self.clients);
    }
}

/// No box can say the last part, so links carry more than their views want.
fn filter((x, y, side): Square) -> String {
    let odd = if side == SIDE { "" } else { " AND (x * y + n) % 5 <> 0" };
    format!("x >= {x} AND x < {} AND y >= {y} AND y < {}{odd}", x + side, y + side)
}

impl Viewer {
    fn check(&self, held: &Table, all: &Table) -> Result<(), String> {
        let wants = |&(x, y, side): &Square, row: &Row| {
            (x..x + side).contains(&row.x)
                && (y..y + side).contains(&row.y)
                && (side == SIDE || !(row.x * row.y + row.n).is_multiple_of(5))
        };
        for key in all.keys().chain(held.keys()) {
            let due = all.get(key).filter(|row| self.squares.iter().any(|square| wants(square, row)));
            require!(held.get(key) == due, "has {:?} for key {key}, and not {due:?}", held.get(key));
        }
        Ok(())
    }
}

impl Observer for Clients {
    fn hear(&mut self, now: Duration, client: ClientId, heard: Heard<'_>) {
        let number = |event: &Event<'_>, name| {
            if let Some(Value::UInt(value)) = event.field(name) { value } else { u64::MAX }
        };
        match (heard, self.publishers.get_mut(&client), self.viewers.get_mut(&client)) {
            (Heard::Closed, ..) => _ = (self.publishers.remove(&client), self.viewers.remove(&client)),
            (Heard::Reply(Reply::Done { request } | Reply::Refused { request, .. }), Some(publisher), _) => {
                publisher.is_ready = true;
                publisher
                    .syncs
                    .remove(&request.0)
                    .into_iter()
                    .for_each(|nth| self.writes[nth].confirmed = Some(now));
            }
            (Heard::Event(event), _, Some(viewer)) => {
                let [key, n, x, y] = ["key", "n", "x", "y"].map(|name| number(&event, name));
                viewer.table.insert(key, Row { n, x, y });
                self.findings.values += 1;
            }
            (Heard::Left(key), _, Some(viewer)) => {
                self.findings.leaves += 1;
                if viewer.table.remove(&number(&key, "key")).is_none() || key.present().count() != 1 {
                    self.breach.get_or_insert(format!(
                        "{client:?} was told that {key:?} has left, which it never had"
                    ));
                }
            }
            (Heard::Current, _, Some(viewer)) => viewer.marked = Some(viewer.table.clone()),
            (heard @ (Heard::Gap(..) | Heard::Reply(Reply::Ended { .. } | Reply::Rejected { .. })), ..) => {
                self.breach.get_or_insert(format!("{client:?} heard {heard:?}"));
            }
            _ => {}
        }
    }
}
