//! Filters on expressions, circles, polygons and block lists, each against its plainest twin.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tamis_contenders::{Contender, Deliver, Tamis};
use tamis_index::{BURST, InterfaceId, Writer};
use tamis_load::Events;
use tamis_load::latency::nanos;
use tamis_load::score::{Scorecard, Target, figures, noted};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::{BuildError, Decimal, Event, EventBuilder, Field, Schema, Value};

use crate::timing::{EVENTS, Feed, medians};

pub const HEADS: [&str; 5] = ["Filter", "Its twin", "Interfaces matched", "Time", "The twin's"];

const INTERFACES: usize = 256;
/// How many subscriptions an event should match.
const MATCHES: f64 = 4.0;
/// A plain scan is slow, so it checks only so many bursts.
const SCANNED_BURSTS: usize = 2;

/// The side of the square that positions lie in, in degrees, from 40° N and 0° E.
const MAP_DEGREES: f64 = 10.0;
const METRES_PER_DEGREE: f64 = 111_195.0;
const SYMBOLS: u32 = 8_000;
/// Every block list has these, and as many of its own.
const COMMONLY_BLOCKED: u32 = 10;

/// Each field that follows an expression holds its value, for the twin.
const FIELDS: &str = "price decimal(4), size u32, notional decimal(4), bid decimal(4), ask decimal(4), \
    spread decimal(4), float_bid f64, float_ask f64, float_spread f64, name string, lower_name string, \
    ip string, ip_number u32, lat f64, lon f64, symbol string";

/// The values of one event. Subscriptions are centred on such draws too.
struct Draw {
    price: i64,
    size: u32,
    bid: i64,
    spread: i64,
    name: u32,
    ip: u32,
    lat: f64,
    lon: f64,
    symbol: u32,
}

impl Draw {
    fn new(rng: &mut Rng, subscriptions: usize) -> Self {
        Self {
            price: rng.random_range(200_000..10_000_000),
            size: rng.random_range(1..=10_000),
            bid: rng.random_range(200_000..10_000_000),
            spread: rng.random_range(0..10_000_000),
            name: rng.random_range(0..(subscriptions as f64 / MATCHES) as u32),
            ip: 0x0a00_0000 + rng.random_range(0..(subscriptions as f64 / MATCHES) as u32 * 256),
            lat: 40.0 + MAP_DEGREES * rng.random::<f64>(),
            lon: MAP_DEGREES * rng.random::<f64>(),
            symbol: rng.random_range(0..SYMBOLS),
        }
    }

    fn notional(&self) -> i64 {
        self.price * i64::from(self.size)
    }

    /// The event, with those of its values that the builder's type has a field for.
    fn build<'a>(&self, builder: &'a mut EventBuilder) -> Result<Event<'a>, BuildError> {
        let (name, ask) = (format!("Customer {}", self.name), self.bid + self.spread);
        let (lower_name, ip, symbol) =
            (name.to_lowercase(), Ipv4Addr::from_bits(self.ip).to_string(), symbol(self.symbol));
        let float = |ticks: i64| ticks as f64 / 1e4;
        let values: [(_, Value<'_>); _] = [
            ("price", money(self.price).into()),
            ("size", self.size.into()),
            ("notional", money(self.notional()).into()),
            ("bid", money(self.bid).into()),
            ("ask", money(ask).into()),
            ("spread", money(self.spread).into()),
            ("float_bid", float(self.bid).into()),
            ("float_ask", float(ask).into()),
            ("float_spread", float(self.spread).into()),
            ("name", name[..].into()),
            ("lower_name", lower_name[..].into()),
            ("ip", ip[..].into()),
            ("ip_number", self.ip.into()),
            ("lat", self.lat.into()),
            ("lon", self.lon.into()),
            ("symbol", symbol[..].into()),
        ];
        for (name, value) in values {
            if let Some(field) = builder.schema().find(name) {
                builder.set(field, value)?;
            }
        }
        builder.finish()
    }
}

fn money(ticks: i64) -> Decimal {
    Decimal::new(ticks, 4)
}

fn symbol(rank: u32) -> String {
    format!("S{rank:07}")
}

/// What a subscription is drawn from.
struct World {
    rng: Rng,
    subscriptions: usize,
    drawn: usize,
    /// Of a sample of events, ascending.
    notionals: Vec<i64>,
}

impl World {
    fn draw(&mut self) -> Draw {
        Draw::new(&mut self.rng, self.subscriptions)
    }

    /// The share of events that one subscription wants.
    fn share(&mut self) -> f64 {
        MATCHES / self.subscriptions as f64 * self.rng.random_range(0.25..1.75)
    }

    /// The same for a threshold. Were all within reach, the few events that match any would match thousands.
    /// So 16 are, and the others lie beyond every event.
    fn threshold_share(&mut self) -> Option<f64> {
        self.drawn += 1;
        let is_within_reach = self.drawn.is_multiple_of(self.subscriptions / 16 + 1);
        is_within_reach.then(|| self.share() * self.subscriptions as f64 / 16.0)
    }

    fn notional_at(&self, quantile: f64) -> Decimal {
        money(
            self.notionals[((quantile * self.notionals.len() as f64) as usize).min(self.notionals.len() - 1)],
        )
    }

    /// A centre, and the half sides of a box round it in which a shape that fills `fill` of it has its share.
    fn place(&mut self, fill: f64, stretch: impl Fn(f64) -> f64) -> ([f64; 2], [f64; 2], String) {
        let Draw { lat, lon, .. } = self.draw();
        let [lat, lon] = [lat, lon].map(|degrees| (degrees * 1e6).round() / 1e6);
        let north = (MAP_DEGREES * (self.share() / fill / stretch(lat)).sqrt() / 2.0 * 1e6).round() / 1e6;
        let east = north * stretch(lat);
        let twin = format!(
            "lat BETWEEN {} AND {} AND lon BETWEEN {} AND {}",
            lat - north,
            lat + north,
            lon - east,
            lon + east
        );
        ([lat, lon], [north, east], twin)
    }
}

/// A form of filter, what it is measured against, the least ratio of their speeds, and how both are drawn.
type Row = (&'static str, &'static str, f64, fn(&mut World) -> [String; 2]);

const FIELD: &str = "a plain field";
const BOXES: &str = "bounding boxes";

const ROWS: [Row; 10] = [
    ("`price * size BETWEEN :a AND :b`", FIELD, 0.25, |world| {
        let (start, share) = (world.rng.random::<f64>(), world.share());
        let [low, high] = [start, start + share].map(|quantile| world.notional_at(quantile));
        ["price * size", "notional"].map(|subject| format!("{subject} BETWEEN {low} AND {high}"))
    }),
    ("`price * size > :k`", FIELD, 0.25, |world| {
        let beyond = money(world.rng.random_range(100_000_000_000..200_000_000_000));
        let floor = world.threshold_share().map_or(beyond, |share| world.notional_at(1.0 - share));
        ["price * size", "notional"].map(|subject| format!("{subject} > {floor}"))
    }),
    ("`bid > ask - :x`, decimals", FIELD, 0.25, |world| spread(world, "")),
    ("`bid > ask - :x`, floats", FIELD, 0.25, |world| spread(world, "float_")),
    ("`lower(name) = :n`", FIELD, 0.25, |world| {
        let number = world.draw().name;
        ["lower(name)", "lower_name"].map(|subject| format!("{subject} = 'customer {number}'"))
    }),
    ("`in_cidr(ip, :net)`", FIELD, 0.25, |world| {
        let first = world.draw().ip & !255;
        [
            format!("in_cidr(ip, '{}/24')", Ipv4Addr::from_bits(first)),
            format!("ip_number BETWEEN {first} AND {}", first + 255),
        ]
    }),
    ("`distance(lat, lon, :a, :b) < :r`", BOXES, 0.125, |world| {
        let ([lat, lon], [north, _], twin) =
            world.place(std::f64::consts::FRAC_PI_4, |lat| 1.0 / lat.to_radians().cos());
        [format!("distance(lat, lon, {lat}, {lon}) < {:.1}", north * METRES_PER_DEGREE), twin]
    }),
    ("a circle, written out", BOXES, 0.125, |world| {
        let ([a, b], [r, _], twin) = world.place(std::f64::consts::FRAC_PI_4, |_| 1.0);
        [format!("(lat - {a}) * (lat - {a}) + (lon - {b}) * (lon - {b}) < {r} * {r}"), twin]
    }),
    ("`within(lat, lon, :polygon)`, 8 corners", BOXES, 0.125, |world| {
        let ([lat, lon], [reach, _], twin) = world.place(0.55, |_| 1.0);
        let corners = [(1., 0.), (1., 1.), (0., 1.), (-1., 1.), (-1., 0.), (-1., -1.), (0., -1.), (1., -1.)]
            .map(|(x, y)| {
                let reach = if x * y == 0.0 { reach } else { reach * world.rng.random_range(0.2..0.9) };
                format!("{:.6} {:.6}", lon + x * reach, lat + y * reach)
            });
        [format!("within(lat, lon, 'POLYGON(({}, {}))')", corners.join(", "), corners[0]), twin]
    }),
    ("`symbol NOT IN :list`, 20 items", "no filter", 0.125, |world| {
        let ranks = (0..COMMONLY_BLOCKED).flat_map(|common| [common, world.draw().symbol]);
        [format!("symbol NOT IN ('{}')", Vec::from_iter(ranks.map(symbol)).join("', '")), String::new()]
    }),
];

fn spread(world: &mut World, prefix: &str) -> [String; 2] {
    let beyond = -world.rng.random_range(1..10_000_000);
    // Half a tick keeps the twins from differing where floats round.
    let most = (world.threshold_share().map_or(beyond, |share| (share * 1e7) as i64) as f64 + 0.5) / 1e4;
    [format!("{prefix}bid > {prefix}ask - {most:.5}"), format!("{prefix}spread < {most:.5}")]
}

/// Measures every form at so many subscriptions, and gives the rows of times.
pub fn measure(subscriptions: usize, card: &mut Scorecard) -> Vec<String> {
    let mut world = World { rng: Rng::seed_from_u64(0), subscriptions, drawn: 0, notionals: vec![] };
    world.notionals = (0..20 * subscriptions).map(|_| world.draw().notional()).collect();
    world.notionals.sort_unstable();
    ROWS.map(|row| measure_row(row, &mut world, card)).into()
}

fn measure_row((name, twin_name, least, draw): Row, world: &mut World, card: &mut Scorecard) -> String {
    let texts = Vec::from_iter((0..world.subscriptions).map(|_| draw(world)));
    let schema = schema_for(&texts[0].join(" "));
    let (mut builder, mut events) = (EventBuilder::new(schema.clone()), Events::default());
    for _ in 0..EVENTS {
        events.push(world.draw().build(&mut builder).expect("the values fit").as_bytes());
    }
    let mut feed = Feed::of(schema.clone(), events);
    let mut sides = [0, 1].map(|side| {
        let compile = |texts: &[String; 2]| {
            Filter::compile(&schema, &texts[side], &Params::new()).expect("it is valid")
        };
        let filters = Vec::from_iter(texts.iter().map(compile));
        let mut tamis = indexed(&schema, &filters);
        feed.check_bursts(SCANNED_BURSTS, &mut [&mut Scan(&filters), &mut tamis]);
        tamis
    });
    let [tamis, twin] = &mut sides;
    let matches = if twin_name == FIELD { feed.check(&mut [tamis, twin]) } else { feed.check(&mut [tamis]) };
    let times @ [own_ns, twin_ns] = medians(|| sides.each_mut().map(|side| feed.turn::<BURST>(side)));
    card.judge(format!("{name}: speed against {twin_name}"), twin_ns / own_ns, Target::AtLeast(least), "×");
    let times = times.map(|ns| nanos(ns.round() as u64)).join(" | ");
    noted(format!("| {name} | {twin_name} | {} | {times} |", figures(matches)))
}

/// Only the fields that some filters name. Checking others would cost both sides alike, and flatter the ratio.
fn schema_for(filters: &str) -> Arc<Schema> {
    let is_named =
        |name: &str| filters.split(|c: char| !c.is_alphabetic() && c != '_').any(|word| word == name);
    let fields =
        FIELDS.split(", ").filter_map(|field| field.split_once(' ')).filter(|(name, _)| is_named(name));
    let fields = fields.map(|(name, kind)| Field::required(name, kind.parse().expect("a type")));
    Arc::new(Schema::new("derived", fields.collect()).expect("a valid type"))
}

fn interface(nth: usize) -> InterfaceId {
    InterfaceId((nth % INTERFACES) as u32)
}

fn indexed(schema: &Arc<Schema>, filters: &[Filter]) -> Tamis {
    let mut writer = Writer::new();
    writer.declare(TypeId(0), schema.clone());
    for (nth, filter) in filters.iter().enumerate() {
        writer.insert(TypeId(0), interface(nth), filter.normalize());
    }
    while writer.maintain() {}
    Tamis::new(writer.snapshot())
}

/// The plain evaluator, on every filter in turn.
struct Scan<'a>(&'a [Filter]);

impl Contender for Scan<'_> {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        let mut wanted = vec![[false; INTERFACES]; burst.len()];
        for (nth, filter) in self.0.iter().enumerate() {
            for (event, wanted) in burst.iter().zip(&mut wanted) {
                wanted[nth % INTERFACES] = wanted[nth % INTERFACES] || filter.matches(event);
            }
        }
        for (nth, wanted) in wanted.iter().enumerate() {
            deliver(nth, &Vec::from_iter((0..INTERFACES).filter(|&at| wanted[at]).map(interface)));
        }
    }
}
