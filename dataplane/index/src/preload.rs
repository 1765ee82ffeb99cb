//! Loading rules and their residuals ahead of asking them, so that the cache misses of a batch overlap.

use std::mem;
use std::sync::Arc;

use crate::rule::Test;
use crate::simd::{prefetch, prefetch_all};
use crate::snapshot::Table;

/// The rules that are remembered as having been loaded lately.
const RECENT: usize = 256;
/// The most that is loaded of one block of a residual.
const MOST_BYTES: usize = 512;

#[derive(Default)]
pub struct Preloader {
    /// Each id has one place. It is only a hint, so another table's ids do no harm.
    recent: Vec<u32>,
    cold: Vec<u32>,
}

impl Preloader {
    #[inline]
    pub fn load(&mut self, table: &Table, ids: impl Iterator<Item = u32> + Clone) {
        if !table.has_many_residuals() {
            return table.rules.prefetch(ids);
        }
        self.recent.resize(RECENT, u32::MAX);
        self.cold.clear();
        self.cold.extend(ids.filter(|&id| mem::replace(&mut self.recent[id as usize % RECENT], id) != id));
        self.load_cold(table);
    }

    /// A residual is up to three dependent loads beyond its rule. Each pass starts one of them for all rules.
    fn load_cold(&self, Table { rules, .. }: &Table) {
        rules.prefetch(self.cold.iter().copied());
        let residuals = self.cold.iter().filter_map(|&id| match rules.get(id)?.items().last()? {
            Test::Residual(filter) => Some(filter),
            _ => None,
        });
        let load = |(start, bytes): (_, usize)| prefetch_all(start, bytes.min(MOST_BYTES));
        residuals.clone().for_each(|filter| prefetch(Arc::as_ptr(filter)));
        residuals.clone().map(|filter| filter.first_block()).for_each(load);
        residuals.filter_map(|filter| filter.second_block()).for_each(load);
    }
}
