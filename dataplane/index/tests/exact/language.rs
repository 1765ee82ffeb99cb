//! Random types, with filters from the whole language and events with extreme values.

use rand::RngExt;
use tamis_wire::FieldType;
use tamis_wire::testing::Generator;

use crate::model::{Model, TYPE};

/// Grows a table to about `size` filters and shrinks it again. Its type grows on the way.
fn churn(seed: u64, fields: usize, size: usize, interfaces: u32) -> usize {
    let mut generator = Generator::new(seed);
    generator.spread = [4, 300, 1 << 30][seed as usize % 3];
    let mut model = Model::new(seed, generator.schema_of(fields));
    for step in 0..4 * size {
        if step == size {
            model.schema = generator.grown(&model.schema);
            model.writer.declare(TYPE, model.schema.clone());
        }
        let schema = model.schema.clone();
        if model.len() == 0 || model.rng.random_bool(if step < 2 * size { 0.75 } else { 0.3 }) {
            let text =
                if generator.one_in(3) { generator.filter(&schema) } else { generator.conjunction(&schema) };
            model.insert_text(generator.rng.u32(..interfaces), &text);
        } else {
            model.remove_any();
        }
        if generator.one_in(size as u32 / 8) {
            model.check(|_| generator.event(&schema));
        }
    }
    let deliveries = model.deliveries;
    model.finish();
    deliveries
}

#[test]
fn tables_of_a_few_filters_are_exact() {
    let deliveries: usize = (0..150).map(|seed| churn(seed, 1 + seed as usize % 6, 12, 10)).sum();
    assert!(deliveries > 10_000);
}

#[test]
fn tables_of_hundreds_of_filters_are_exact() {
    for seed in 0..12 {
        let interfaces = [1, 12, 300, 5_000][seed as usize % 4];
        assert!(churn(seed, 1 + seed as usize / 2, 400, interfaces) > 0);
    }
}

#[test]
fn tables_of_sparse_types_are_exact() {
    for seed in 0..3 {
        assert!(churn(seed, 100, 400, 5_000) > 0);
    }
}

#[test]
fn a_type_whose_fields_are_widened_is_matched_exactly() {
    for (seed, fields) in (0..12).zip([3, 8, 60].into_iter().cycle()) {
        let mut generator = Generator::new(seed);
        let first = generator.schema_of(fields);
        let (mut model, mut later) = (Model::new(seed, first.clone()), first.clone());
        (0..100).for_each(|nth| model.insert_text(nth, &generator.conjunction(&first)));
        for (id, field) in first.iter() {
            let kind = generator.pick(&[FieldType::I64, FieldType::F64, FieldType::Decimal(6), field.kind]);
            later = if field.kind.widens_to(kind) { later.widened(id, kind).unwrap() } else { later };
        }
        model.schema = later.clone().by_columns();
        model.writer.declare(TYPE, model.schema.clone());
        (0..100).for_each(|_| model.remove_any());
        (100..600).for_each(|nth| model.insert_text(nth % 50, &generator.conjunction(&later)));
        (0..8).for_each(|nth| model.check(|_| generator.event(if nth % 2 == 0 { &first } else { &later })));
        assert!(model.deliveries > 0);
    }
}
