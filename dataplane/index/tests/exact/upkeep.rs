//! Covering, rebuilding, freeing, and the many types and interfaces of one writer.

use std::sync::{Arc, mpsc};
use std::thread;

use tamis_index::{InterfaceId, Matcher, Writer};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::{EventBuilder, Field, FieldType, Schema};

use crate::model::{Model, Witness};
use crate::{MANY, shapes};

#[test]
fn a_covered_box_leaves_the_tree_and_returns_when_its_cover_goes() {
    let mut model = Model::of_shapes(1);
    model.insert_text(0, "x BETWEEN -500 AND 500");
    model.insert_text(0, "x BETWEEN -300 AND 300 AND y < 900");
    model.insert_text(1, "x BETWEEN -300 AND 300");
    assert_eq!((model.writer.census().pieces, model.writer.census().hidden), (2, 1));
    model.check_shapes();

    model.remove_oldest();
    assert_eq!((model.writer.census().pieces, model.writer.census().hidden), (2, 0));
    model.check_shapes();

    model.insert_text(0, "");
    assert_eq!((model.writer.census().pieces, model.writer.census().hidden), (2, 1));
    model.check_shapes();
    model.finish();
}

#[test]
fn a_filter_with_a_residual_covers_nothing() {
    let mut model = Model::of_shapes(1);
    model.insert_text(0, "x > 0 AND 0 IN (x % 2, y)");
    model.insert_text(0, "x > 10");
    assert_eq!(model.writer.census().hidden, 0);
    model.check_shapes();
}

#[test]
fn derived_keys_are_limited_and_those_that_filters_share_come_first() {
    let mut model = Model::of_shapes(1);
    (1..200).for_each(|own| model.insert_text(own, &format!("x % {own} = 0")));
    assert_eq!(model.writer.census().derived_keys, 16);
    (0..2).for_each(|k| model.insert_text(k, &format!("x * y > {k}")));
    assert_eq!(model.writer.census().derived_keys, 17);
    (2..400).for_each(|nth| model.insert_text(nth, &format!("y % {} = {}", nth / 2, nth % 2)));
    assert_eq!(model.writer.census().derived_keys, 64);
    // Slots pass to other keys, while nodes and older snapshots still name them.
    model.changes(600, |model| {
        model.remove_oldest();
        let (interface, length) = (model.len() as u32, model.deliveries % 30);
        model.insert_text(
            interface,
            &format!("left(path, {length}) > 'sensors/plant/n' AND x & {length} = 1"),
        );
    });
    model.finish();
}

#[test]
fn copies_of_one_filter_take_few_slots() {
    let mut model = Model::of_shapes(1);
    (0..3_000).for_each(|_| model.insert_text(0, "x BETWEEN -500 AND 500"));
    assert_eq!(model.settle().slots, 1);
    model.changes(3_000, Model::remove_oldest);
    model.finish();
}

#[test]
fn a_large_subtree_is_rebuilt_in_steps_and_is_exact_at_each() {
    let mut model = Model::of_shapes(1);
    (0..1_000).for_each(|_| model.insert_shape(shapes::boxes, MANY));
    model.settle();
    while model.writer.census().moves == 0 {
        model.insert_shape(shapes::codes, MANY);
        assert!(model.len() < 10_000, "the drift was never noticed");
    }
    while model.writer.maintain() {
        model.remove_any();
        model.insert_shape(shapes::codes, MANY);
        model.check_shapes();
    }
    assert!(model.history.iter().filter(|census| census.moves > 0).count() > 3);
    assert_eq!(model.writer.census().moves, 0);
    model.finish();
}

#[test]
fn a_long_list_is_in_force_and_out_of_force_at_once_but_placed_in_steps() {
    let mut model = Model::of_shapes(1);
    let evens: Vec<_> = (-500..500).map(|x| (2 * x).to_string()).collect();
    model.insert_text(0, &format!("x IN ({})", evens.join(",")));
    assert_eq!(model.writer.census().pieces, 1);
    while model.writer.maintain() {
        model.check_shapes();
    }
    assert_eq!(model.writer.census().pieces, 1_000);

    model.remove_oldest();
    assert_eq!(model.writer.census().pieces, 1_000);
    while model.writer.maintain() {
        model.check_shapes();
    }
    model.finish();
}

#[test]
fn replication_is_capped() {
    for shape in [shapes::boxes, shapes::wide, shapes::extremes] {
        let mut model = Model::of_shapes(1);
        (0..8_000).for_each(|_| model.insert_shape(shape, MANY));
        let census = model.settle();
        assert!(census.slots <= 4 * census.pieces, "{census:?}");
    }
}

#[test]
fn filters_that_arrive_in_order_grow_no_chain() {
    let mut model = Model::of_shapes(1);
    (0..3_000).for_each(|nth| model.insert_text(nth, &format!("x <> {nth} AND y IS NOT NULL")));
    assert!(model.settle().depth <= 12, "{:?}", model.writer.census());
}

#[test]
fn memory_stays_flat_under_churn_and_is_given_back() {
    let mut model = Model::of_shapes(1);
    (0..1_000).for_each(|_| model.insert_shape(shapes::boxes, MANY));
    let before = model.writer.memory_bytes();
    for _ in 0..10_000 {
        let _snapshot = model.writer.snapshot();
        model.remove_any();
        model.insert_shape(shapes::boxes, MANY);
    }
    assert!(model.writer.memory_bytes() < before * 3 / 2);

    (0..1_000).for_each(|_| model.remove_any());
    model.settle();
    assert!(model.writer.memory_bytes() < before / 20);
}

#[test]
fn another_thread_reads_snapshots_while_the_writer_goes_on() {
    let (sender, receiver) = mpsc::sync_channel::<Witness>(2);
    let reader = thread::spawn(move || {
        let mut matcher = Matcher::default();
        receiver.into_iter().for_each(|witness| witness.check(&mut matcher));
    });
    let mut model = Model::of_shapes(1);
    let mut builder = EventBuilder::new(model.schema.clone());
    for _ in 0..100 {
        (0..20).for_each(|_| model.insert_shape(shapes::codes, 50));
        (0..12).for_each(|_| model.remove_any());
        sender.send(model.witness(|rng| shapes::event(rng, &mut builder))).unwrap();
    }
    drop((model, sender));
    reader.join().unwrap();
}

fn numbers(fields: &[&str]) -> Arc<Schema> {
    let fields = fields.iter().map(|&name| Field::optional(name, FieldType::U32));
    Arc::new(Schema::new("numbers", fields.collect()).unwrap())
}

fn insert(writer: &mut Writer, id: u32, schema: &Schema, interface: u32, text: &str) {
    let form = Filter::compile(schema, text, &Params::default()).unwrap().normalize();
    writer.insert(TypeId(id), InterfaceId(interface), form);
}

#[test]
fn five_thousand_types_and_fifty_thousand_interfaces_are_kept_apart() {
    let (schema, mut writer) = (numbers(&["a"]), Writer::new());
    (0..5_000).for_each(|id| writer.declare(TypeId(id), schema.clone()));
    (0..50_000)
        .for_each(|nth| insert(&mut writer, nth % 5_000, &schema, nth, &format!("a = {}", nth / 5_000)));

    let (snapshot, mut matcher, mut builder) =
        (writer.snapshot(), Matcher::default(), EventBuilder::new(schema));
    for nth in 0..50_000 {
        let event = builder.put("a", nth / 5_000).unwrap().finish().unwrap();
        matcher.run(snapshot.table(TypeId(nth % 5_000)).unwrap(), &[event]);
        assert_eq!(matcher.matched(0), [InterfaceId(nth)]);
    }
    assert!(snapshot.table(TypeId(5_000)).is_none());
}

#[test]
fn a_type_keeps_its_filters_as_it_grows() {
    let (old, new, mut writer) = (numbers(&["a"]), numbers(&["a", "b"]), Writer::new());
    writer.declare(TypeId(0), old.clone());
    insert(&mut writer, 0, &old, 0, "a = 1");
    let before = writer.snapshot();
    writer.declare(TypeId(0), new.clone());
    insert(&mut writer, 0, &new, 1, "b IS NULL");
    insert(&mut writer, 0, &new, 2, "b = 1");

    let (after, mut matcher, mut builder) =
        (writer.snapshot(), Matcher::default(), EventBuilder::new(old.clone()));
    let table = after.table(TypeId(0)).unwrap();
    matcher.run(table, &[builder.put("a", 1).unwrap().finish().unwrap()]);
    assert_eq!(matcher.matched(0), [InterfaceId(0), InterfaceId(1)]);
    assert_eq!((before.table(TypeId(0)).unwrap().schema(), table.schema()), (&old, &new));
}
