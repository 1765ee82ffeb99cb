//! The two workloads of section IV-D of "Split and Subsume". `docs/measurements.md` says which of
//! their numbers are the paper's.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::index::sample;
use tamis_wire::filter::Params;
use tamis_wire::{Event, EventBuilder, Field, FieldId, FieldType, Schema, Value};

/// The share of updates that change only parameters.
const PARAMETRIC: f64 = 0.4;
const MEASURES: usize = 5;
const NUMBER: FieldId = FieldId(MEASURES as u16);

const TRADING_FIELDS: [&str; MEASURES] = ["price", "volume", "venue", "change", "rating"];
const TRADING_TYPES: usize = 300;
/// So that no subscriber wants more than a fifth of the events.
const TYPES_PER_TRADER: usize = 60;
const BROKERAGES: usize = 15;
const CLEARING_HOUSES: usize = 4;

const TRAFFIC_FIELDS: [&str; MEASURES] = ["x", "y", "kind", "speed", "lane"];
/// Core routers form a grid. Each serves three edge routers, whose cells lie side by side.
const GRID: [usize; 2] = [5, 10];
const CORES: usize = GRID[0] * GRID[1];
const EDGES: usize = 3 * CORES;
const CELL: i32 = 1_000;
const VEHICLES_PER_EDGE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Traffic,
    Trading,
}

/// An event's values.
#[derive(Clone, Copy)]
pub struct Content {
    pub of_type: usize,
    measures: [i32; MEASURES],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    AtLeast,
    AtMost,
    Equals,
}

/// A conjunction. Each condition is a field's number, an operator and a parameter.
#[derive(Clone)]
pub struct Filter(Vec<(usize, Operator, i32)>);

/// What an update sends: a filter's new text, unless it is parametric, and its parameters.
pub struct Update {
    pub text: Option<String>,
    pub params: Params,
}

impl Workload {
    pub fn routers(self) -> usize {
        match self {
            Self::Traffic => CORES + EDGES,
            Self::Trading => 1 + CLEARING_HOUSES + BROKERAGES,
        }
    }

    /// The routers that one dials. Each has a lower number.
    pub fn peers(self, router: usize) -> Vec<usize> {
        match (self, router) {
            (_, 0) => vec![],
            (Self::Traffic, CORES..) => vec![(router - CORES) / 3],
            (Self::Traffic, _) => {
                let west = (!router.is_multiple_of(GRID[0])).then(|| router - 1);
                west.into_iter().chain(router.checked_sub(GRID[0])).collect()
            }
            (Self::Trading, ..=CLEARING_HOUSES) => vec![0],
            (Self::Trading, _) => vec![1 + router % CLEARING_HOUSES],
        }
    }

    /// Each publisher's router.
    pub fn publishers(self) -> Vec<usize> {
        match self {
            Self::Traffic => (0..5 * EDGES).map(|nth| CORES + nth % EDGES).collect(),
            Self::Trading => vec![0; 10],
        }
    }

    /// Each subscriber's router.
    pub fn subscribers(self) -> Vec<usize> {
        match self {
            Self::Traffic => (0..VEHICLES_PER_EDGE * EDGES).map(|nth| CORES + nth % EDGES).collect(),
            Self::Trading => (0..150).map(|nth| 1 + CLEARING_HOUSES + nth % BROKERAGES).collect(),
        }
    }

    /// Of all publishers together.
    pub fn events_per_second(self) -> u64 {
        match self {
            Self::Traffic => 750 * 150,
            Self::Trading => 10 * 6_000,
        }
    }

    /// The paper's rate is that of each of 150: edge routers for traffic, and subscribers for trading.
    pub fn updates_per_second(self, rate: u64) -> u64 {
        150 * rate
    }

    pub fn schemas(self) -> Vec<Arc<Schema>> {
        let schema = |nth| {
            let measures = self.field_names().map(|name| Field::required(name, FieldType::I32));
            let fields = measures.into_iter().chain([Field::required("number", FieldType::U64)]).collect();
            Arc::new(Schema::new(format!("type{nth}"), fields).expect("the type is valid"))
        };
        (0..if self == Self::Trading { TRADING_TYPES } else { 1 }).map(schema).collect()
    }

    pub fn types_published_by(self, publisher: usize) -> std::ops::Range<usize> {
        match self {
            Self::Traffic => 0..1,
            Self::Trading => 30 * publisher..30 * (publisher + 1),
        }
    }

    pub fn draw_types_wanted(self, rng: &mut Rng) -> Vec<usize> {
        match self {
            Self::Traffic => vec![0],
            Self::Trading => sample(rng, TRADING_TYPES, TYPES_PER_TRADER).into_vec(),
        }
    }

    pub fn draw_event(self, publisher: usize, rng: &mut Rng) -> Content {
        let measures = match self {
            Self::Traffic => {
                let [x, y] = draw_place(publisher, rng);
                [x, y, rng.random_range(0..3), rng.random_range(0..200), rng.random_range(0..6)]
            }
            Self::Trading => [10_000, 10_000, 4, 200, 5].map(|values| rng.random_range(0..values)),
        };
        Content { of_type: rng.random_range(self.types_published_by(publisher)), measures }
    }

    pub fn draw_filter(self, subscriber: usize, rng: &mut Rng) -> Filter {
        use Operator::{AtLeast, AtMost, Equals};
        let (mut conditions, optional) = match self {
            Self::Traffic => {
                let ([x, y], reach) = (draw_place(subscriber, rng), rng.random_range(CELL / 2..2 * CELL));
                let area = [
                    (0, AtLeast, x - reach),
                    (0, AtMost, x + reach),
                    (1, AtLeast, y - reach),
                    (1, AtMost, y + reach),
                ];
                let conditions = [&area[..], &[(2, Equals, rng.random_range(0..3))]].concat();
                (conditions, [(3, AtMost, rng.random_range(0..200)), (4, Equals, rng.random_range(0..6))])
            }
            Self::Trading => {
                let (low, high) = (rng.random_range(0..4_000), rng.random_range(6_000..10_000));
                let optional =
                    [(1, AtLeast, rng.random_range(0..10_000)), (2, Equals, rng.random_range(0..4))];
                (vec![(0, AtLeast, low), (0, AtMost, high)], optional)
            }
        };
        conditions.extend(optional.into_iter().filter(|_| rng.random_bool(0.2)));
        Filter(conditions)
    }

    /// Moves a filter's area or band a little, or else draws a new filter.
    pub fn change(self, subscriber: usize, filter: &mut Filter, rng: &mut Rng) -> Update {
        let is_parametric = rng.random_bool(PARAMETRIC);
        if is_parametric {
            let moved = if self == Self::Traffic { 2 } else { 1 };
            let steps = [(); 2].map(|()| rng.random_range(-CELL / 4..=CELL / 4));
            filter
                .0
                .iter_mut()
                .filter(|(field, ..)| *field < moved)
                .for_each(|(field, _, value)| *value += steps[*field]);
        } else {
            *filter = self.draw_filter(subscriber, rng);
        }
        Update { text: (!is_parametric).then(|| self.text(filter)), params: filter.params() }
    }

    pub fn text(self, filter: &Filter) -> String {
        let condition = |(nth, &(field, operator, _)): (usize, &(usize, Operator, i32))| {
            format!("{} {} :p{nth}", self.field_names()[field], [">=", "<=", "="][operator as usize])
        };
        filter.0.iter().enumerate().map(condition).collect::<Vec<_>>().join(" AND ")
    }

    fn field_names(self) -> [&'static str; MEASURES] {
        if self == Self::Trading { TRADING_FIELDS } else { TRAFFIC_FIELDS }
    }
}

/// Somewhere in the cell of a client's edge router.
fn draw_place(client: usize, rng: &mut Rng) -> [i32; 2] {
    let (edge, columns) = (client % EDGES, 3 * GRID[0]);
    [edge % columns, edge / columns].map(|cell| cell as i32 * CELL + rng.random_range(0..CELL))
}

impl Filter {
    pub fn params(&self) -> Params {
        self.0
            .iter()
            .enumerate()
            .fold(Params::new(), |params, (nth, it)| params.with(format!("p{nth}"), it.2))
    }

    pub fn matches(&self, content: &Content) -> bool {
        self.0.iter().all(|&(field, operator, value)| match operator {
            Operator::AtLeast => content.measures[field] >= value,
            Operator::AtMost => content.measures[field] <= value,
            Operator::Equals => content.measures[field] == value,
        })
    }
}

impl Content {
    /// The event, which carries its number among all of a run's.
    pub fn build<'a>(&self, number: usize, builder: &'a mut EventBuilder) -> Event<'a> {
        let measures = (0..).map(FieldId).zip(self.measures.map(Value::from));
        let mut values = measures.chain([(NUMBER, Value::UInt(number as u64))]);
        let set = values.try_for_each(|(field, value)| builder.set(field, value).map(drop));
        set.and_then(|()| builder.finish()).expect("the values fit the type")
    }
}

pub fn number(event: Event<'_>) -> usize {
    match event.get(NUMBER) {
        Some(Value::UInt(number)) => number as usize,
        _ => panic!("{event:?} has no number"),
    }
}
