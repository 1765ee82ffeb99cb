//! A scan through a grid finds what a look at every value would.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamis_store::values::{Label, Scan, Slot, Table};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::{EventBuilder, Field, FieldType, Schema};

const LABEL: Label = Label {
    version: tamis_wire::message::values::Version { clock_ns: 0, origin: 0 },
    due_ns: u64::MAX,
    holder: 0,
    is_own: true,
    is_deleted: false,
};

struct Rig {
    table: Table,
    builder: EventBuilder,
    random: StdRng,
    /// The values drift, so that a grid goes stale.
    drift: i64,
}

impl Rig {
    fn new(seed: u64, keys: u64) -> Self {
        let kinds = [
            ("id", FieldType::U64),
            ("x", FieldType::I64),
            ("y", FieldType::F64),
            ("name", FieldType::String),
        ];
        let schema =
            Schema::new("thing", kinds.map(|(name, kind)| Field::optional(name, kind)).into()).unwrap();
        let schema = Arc::new(schema.with_key(["id"], None).unwrap());
        let (table, builder) = (Table::new(schema.clone()), EventBuilder::new(schema));
        let mut rig = Self { table, builder, random: StdRng::seed_from_u64(seed), drift: 0 };
        (0..keys).for_each(|id| _ = rig.write(id, false));
        rig
    }

    fn write(&mut self, id: u64, may_remove: bool) -> Option<Slot> {
        let Self { table, builder, random, drift } = self;
        builder.put("id", id).unwrap().put("y", random.random::<f64>()).unwrap();
        if random.random_bool(0.95) {
            let name = format!("{}{}", "long ".repeat(14 * (id % 2) as usize), random.random_range(0..500));
            builder.put("x", *drift + random.random_range(0..1_000)).unwrap().put("name", &name[..]).unwrap();
        }
        let event = builder.finish().unwrap();
        let hash = table.hash(&event);
        let held = table.find(hash, &event).next().map(|(slot, _)| slot);
        match held {
            Some(slot) if may_remove && random.random_bool(0.2) => table.remove(hash, slot),
            Some(slot) => table.replace(slot, event.as_bytes(), LABEL),
            None => return Some(table.insert(hash, event.as_bytes(), LABEL)),
        }
        held
    }

    fn start(&self, text: &str) -> (Filter, Scan) {
        let filter = Filter::compile(self.table.schema(), text, &Params::new()).unwrap();
        let scan = Scan::new(filter.normalize().terms.into_iter().map(|term| term.bounds).collect());
        (filter, scan)
    }

    fn matching(&self, filter: &Filter) -> BTreeSet<Slot> {
        let matches =
            |&slot: &Slot| self.table.get(slot).is_some_and(|value| filter.matches(&self.table.event(value)));
        (0..self.table.end().0).map(Slot).filter(matches).collect()
    }
}

#[test]
fn a_scan_misses_no_value_that_stays_while_others_change() {
    let mut rig = Rig::new(1, 3_000);
    for round in 0..150 {
        let (x, y, n) = (
            rig.drift + rig.random.random_range(0..1_000),
            rig.random.random::<f64>(),
            rig.random.random_range(0..500),
        );
        let filters = [
            format!("x BETWEEN {x} AND {} AND y > {y}", x + 200),
            format!("x IS NULL OR x IN ({x}, {})", x + 7),
            format!("name = '{}{n}' OR name LIKE '{}%'", "long ".repeat(14), n / 10),
            format!("name > '{n}' AND x <> {x} AND y < {y} AND id < 2000"),
            format!("name LIKE '%{n}' OR y < 0.01"),
        ];
        let text = filters.choose(&mut rig.random).unwrap();
        let ((filter, mut scan), mut found) = (rig.start(text), vec![]);
        let mut due = rig.matching(&filter);
        while !scan.is_done() {
            scan.step(&mut rig.table, if round % 7 == 0 { 0 } else { usize::MAX }, &mut found);
            found.iter().for_each(|slot| _ = due.remove(slot));
            for _ in 0..5 {
                let id = rig.random.random_range(0..3_000 + 40 * round);
                rig.write(id, true).map(|slot| due.remove(&slot));
            }
        }
        assert_eq!(due, BTreeSet::new(), "{text}");
        rig.drift += 50;
    }
}

#[test]
fn a_small_box_looks_at_few_values_even_after_they_have_all_moved() {
    let mut rig = Rig::new(2, 40_000);
    for drift in [0, 1_000_000] {
        rig.drift = drift;
        (0..40_000).for_each(|id| _ = rig.write(id, false));
        let text = format!("x BETWEEN {} AND {} AND y BETWEEN 0.3 AND 0.35", drift + 500, drift + 550);
        let ((filter, mut scan), mut found, mut looked_at) = (rig.start(&text), vec![], 0);
        while !scan.is_done() {
            scan.step(&mut rig.table, usize::MAX, &mut found);
            looked_at += found.len();
        }
        let matching = rig.matching(&filter).len();
        assert!(matching > 50 && looked_at < 5 * matching, "{looked_at} for {matching}");
    }
}
