//! The index gives what the normal form and the plain evaluator give, whatever structure it has
//! chosen, while it changes, and in snapshots that are no longer the newest.

#![cfg(not(loom))]

mod language;
mod model;
mod places;
mod shapes;
mod upkeep;

use model::Model;
use rand::RngExt;
use rand::seq::IndexedRandom;
use shapes::Shape;
use tamis_index::Census;
use tamis_wire::EventBuilder;

const MANY: u32 = 5_000;

impl Model {
    fn of_shapes(seed: u64) -> Self {
        Self::new(seed, shapes::schema())
    }

    fn check_shapes(&mut self) {
        let mut builder = EventBuilder::new(self.schema.clone());
        self.check(|rng| shapes::event(rng, &mut builder));
    }

    fn insert_shape(&mut self, shape: Shape, interfaces: u32) {
        let (interface, text) = (self.rng.random_range(0..interfaces), shape(&mut self.rng));
        self.insert_text(interface, &text);
    }

    /// Makes `count` changes, with steps of upkeep and checks at random among them.
    fn changes(&mut self, count: usize, mut change: impl FnMut(&mut Self)) {
        for _ in 0..count {
            change(self);
            if self.rng.random_bool(0.1) {
                self.writer.maintain();
            }
            if self.rng.random_bool(0.01) {
                self.check_shapes();
            }
        }
        self.check_shapes();
    }

    /// Replaces every filter, oldest first.
    fn turn_into(&mut self, shape: Shape, interfaces: u32) {
        self.changes(self.len(), |model| {
            model.remove_oldest();
            model.insert_shape(shape, interfaces);
        });
    }
}

/// Grows, churns and shrinks a table of one shape, which must call for some structure on the way.
fn live_through(shape: Shape, interfaces: u32, structure: fn(&Census) -> usize) {
    let mut model = Model::of_shapes(interfaces.into());
    model.changes(1_200, |model| model.insert_shape(shape, interfaces));
    model.changes(400, |model| {
        model.remove_any();
        model.insert_shape(shape, interfaces);
    });
    model.changes(1_190, Model::remove_any);
    assert!(model.history.iter().any(|census| structure(census) > 0), "{:#?}", model.history[12]);
    assert!(model.deliveries > 100, "only {} deliveries were compared", model.deliveries);
    model.finish();
}

#[test]
fn narrow_boxes_are_cut_and_copied() {
    live_through(shapes::boxes, MANY, |census| census.cuts.min(census.slots - census.pieces));
}

#[test]
fn strings_of_any_length_are_hashed() {
    live_through(shapes::codes, MANY, |census| census.hashes);
}

#[test]
fn keys_are_exact_at_full_width() {
    live_through(shapes::extremes, MANY, |census| census.depth);
}

#[test]
fn thresholds_on_many_interfaces_are_banded() {
    live_through(shapes::thresholds, MANY, |census| census.bands);
}

#[test]
fn thresholds_on_few_interfaces_cover_one_another() {
    live_through(shapes::thresholds, 20, |census| census.hidden.saturating_sub(census.pieces));
}

#[test]
fn wide_boxes_go_into_bitmaps() {
    live_through(shapes::wide, MANY, |census| census.bitmaps);
}

#[test]
fn sparse_filters_are_anchored() {
    live_through(shapes::sparse, MANY, |census| census.field_anchors);
}

#[test]
fn prefixes_suffixes_and_string_ranges_are_indexed() {
    live_through(shapes::affixes, MANY, |census| census.cuts + census.bands);
}

#[test]
fn substrings_are_anchored() {
    live_through(shapes::substrings, MANY, |census| census.substring_anchors);
}

#[test]
fn negations_are_searched_interface_by_interface() {
    live_through(shapes::negations, 6, |census| census.owners);
}

#[test]
fn block_lists_are_turned_round() {
    for interfaces in [40, MANY] {
        live_through(shapes::blocklists, interfaces, |census| census.blocklists.min(census.hashes));
    }
}

#[test]
fn derived_keys_are_indexed_like_fields() {
    live_through(shapes::derived, MANY, |census| {
        census.cuts.min(census.hashes).min(census.substring_anchors)
    });
}

#[test]
fn absent_values_are_indexed() {
    live_through(shapes::nulls, MANY, |census| census.hashes + census.cuts);
}

#[test]
fn long_lists_are_hashed() {
    live_through(shapes::lists, MANY, |census| census.hashes);
}

#[test]
fn filters_that_no_key_tells_apart_are_spread() {
    live_through(shapes::residuals, MANY, |census| census.spreads);
}

#[test]
fn every_shape_turns_into_every_other() {
    for (seed, from) in (0..).zip(shapes::ALL) {
        let mut model = Model::of_shapes(seed);
        let interfaces = [3, MANY][seed as usize % 2];
        model.changes(150, |model| model.insert_shape(from, interfaces));
        for &to in &shapes::ALL[seed as usize + 1..] {
            model.turn_into(to, interfaces);
            model.turn_into(from, interfaces);
        }
        model.finish();
    }
}

#[test]
fn all_shapes_share_one_table() {
    for (seed, interfaces) in [(1, 4), (2, 200), (3, MANY)] {
        let mut model = Model::of_shapes(seed);
        model.changes(2_500, |model| {
            let shape = *shapes::ALL.choose(&mut model.rng).unwrap();
            model.insert_shape(shape, interfaces);
            if model.rng.random_bool(0.3) {
                model.remove_any();
            }
        });
        model.writer.rebuild();
        model.check_shapes();
        model.finish();
    }
}
