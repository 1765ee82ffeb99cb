//! Random types, with filters from the whole language and events with extreme values.

use rand::RngExt;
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
