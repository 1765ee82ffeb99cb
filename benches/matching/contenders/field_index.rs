//! What both counting algorithms stand on: for each field, an interval tree and hash maps that
//! give the conditions which a value satisfies.
//!
//! They are built once and never updated, so they can be perfectly balanced and give their results
//! as runs of one array. That favours them over the papers' own, which must also take updates.

use foldhash::HashMap;
use tamis_load::{Condition, Test, number};
use tamis_wire::{Event, Schema, Value};

/// Conditions by field. `T` names the filter that a condition belongs to.
pub struct FieldIndexes<T>(Vec<FieldIndex<T>>);

#[derive(Default)]
struct FieldIndex<T> {
    numbers: HashMap<i64, Vec<T>>,
    texts: HashMap<Box<[u8]>, Vec<T>>,
    prefixes: HashMap<Box<[u8]>, Vec<T>>,
    prefix_lengths: Vec<usize>,
    unsorted: Vec<Interval<T>>,
    intervals: IntervalTree<T>,
}

impl<T: Copy + Default> FieldIndexes<T> {
    pub fn new(schema: &Schema) -> Self {
        Self(schema.iter().map(|_| FieldIndex::default()).collect())
    }

    pub fn add(&mut self, condition: &Condition, owner: T) {
        let index = &mut self.0[condition.field.index()];
        match condition.test {
            Test::AtLeast(low) => index.unsorted.push(Interval { low, high: i64::MAX, owner }),
            Test::AtMost(high) => index.unsorted.push(Interval { low: i64::MIN, high, owner }),
            Test::Between(low, high) => index.unsorted.push(Interval { low, high, owner }),
            Test::Equals(number) => index.numbers.entry(number).or_default().push(owner),
            Test::Among(ref list) => {
                list.iter().for_each(|&n| index.numbers.entry(n).or_default().push(owner))
            }
            Test::AmongTexts(ref list) => {
                list.iter()
                    .for_each(|text| index.texts.entry(text.as_bytes().into()).or_default().push(owner));
            }
            Test::Prefix(ref prefix) => {
                index.prefixes.entry(prefix.as_bytes().into()).or_default().push(owner);
                if !index.prefix_lengths.contains(&prefix.len()) {
                    index.prefix_lengths.push(prefix.len());
                }
            }
        }
    }

    /// Builds the trees, after the last [`add`](Self::add).
    pub fn seal(&mut self) {
        for index in &mut self.0 {
            index.intervals.grow(std::mem::take(&mut index.unsorted));
        }
    }

    /// Appends the owners of every condition that the event satisfies, in runs.
    pub fn satisfied<'a>(&'a self, event: &Event<'_>, runs: &mut Vec<&'a [T]>) {
        for field in event.present() {
            let index = &self.0[field.index()];
            match event.get(field) {
                Some(Value::Str(text)) => {
                    let prefixes = index.prefix_lengths.iter().filter_map(|&len| text.as_bytes().get(..len));
                    runs.extend(prefixes.filter_map(|prefix| index.prefixes.get(prefix)).map(Vec::as_slice));
                    runs.extend(index.texts.get(text.as_bytes()).map(Vec::as_slice));
                }
                value => {
                    if let Some(number) = value.and_then(number) {
                        runs.extend(index.numbers.get(&number).map(Vec::as_slice));
                        index.intervals.stab(number, runs);
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Interval<T> {
    low: i64,
    high: i64,
    owner: T,
}

/// A centred interval tree. The root is the last node.
#[derive(Default)]
struct IntervalTree<T> {
    nodes: Vec<Node>,
    /// Each node's intervals twice: by ascending low end, and by descending high end.
    lows: Column<T>,
    highs: Column<T>,
}

#[derive(Default)]
struct Column<T> {
    ends: Vec<i64>,
    owners: Vec<T>,
}

struct Node {
    centre: i64,
    /// Where the columns hold the intervals that contain the centre.
    rows: std::ops::Range<usize>,
    below: Option<usize>,
    above: Option<usize>,
}

impl<T: Copy> IntervalTree<T> {
    fn grow(&mut self, mut intervals: Vec<Interval<T>>) -> Option<usize> {
        let mut ends: Vec<_> = intervals.iter().flat_map(|interval| [interval.low, interval.high]).collect();
        let centre = *(!ends.is_empty()).then(|| ends.select_nth_unstable(intervals.len()).1)?;
        let below = self.grow(intervals.extract_if(.., |interval| interval.high < centre).collect());
        let above = self.grow(intervals.extract_if(.., |interval| interval.low > centre).collect());
        let rows = self.lows.ends.len()..self.lows.ends.len() + intervals.len();
        // The sorts are stable, so filters with equal ends are counted in the order of their counters.
        let mut by_high = intervals.clone();
        by_high.sort_by_key(|interval| std::cmp::Reverse(interval.high));
        intervals.sort_by_key(|interval| interval.low);
        self.lows.extend(intervals.iter().map(|interval| (interval.low, interval.owner)));
        self.highs.extend(by_high.iter().map(|interval| (interval.high, interval.owner)));
        self.nodes.push(Node { centre, rows, below, above });
        Some(self.nodes.len() - 1)
    }

    fn stab<'a>(&'a self, point: i64, runs: &mut Vec<&'a [T]>) {
        let mut next = self.nodes.len().checked_sub(1);
        while let Some(node) = next.map(|at| &self.nodes[at]) {
            if point < node.centre {
                runs.push(self.lows.leading(node, |low| low <= point));
                next = node.below;
            } else {
                runs.push(self.highs.leading(node, |high| high >= point));
                next = node.above;
            }
        }
    }
}

impl<T> Column<T> {
    fn extend(&mut self, rows: impl Iterator<Item = (i64, T)>) {
        for (end, owner) in rows {
            self.ends.push(end);
            self.owners.push(owner);
        }
    }

    fn leading(&self, node: &Node, passes: impl Fn(i64) -> bool) -> &[T] {
        let count = self.ends[node.rows.clone()].partition_point(|&end| passes(end));
        &self.owners[node.rows.start..][..count]
    }
}

/// For each filter, how many of its conditions the current event has yet to satisfy.
#[derive(Default)]
pub struct Counters {
    needed: Vec<u8>,
    lacking: Vec<u8>,
}

impl Counters {
    /// Adds a filter and gives its number.
    pub fn add(&mut self, conditions: usize) -> u32 {
        self.needed.push(conditions as u8);
        self.lacking.push(conditions as u8);
        self.needed.len() as u32 - 1
    }

    /// Counts one condition, and says whether it was the filter's last.
    #[inline]
    pub fn count(&mut self, filter: u32) -> bool {
        let lacking = &mut self.lacking[filter as usize];
        *lacking -= 1;
        *lacking == 0
    }

    /// Counts one condition of each filter, and reports those for which it was the last.
    #[inline]
    pub fn count_all(&mut self, filters: &[u32], mut matched: impl FnMut(u32)) {
        let lacking = &mut self.lacking[..];
        for &filter in filters {
            lacking[filter as usize] -= 1;
            if lacking[filter as usize] == 0 {
                matched(filter);
            }
        }
    }

    /// Makes ready for the next event: one by one if few filters were touched, or else by one copy.
    pub fn reset<T: Copy>(&mut self, runs: &[&[T]], filter_of: impl Fn(T) -> u32) {
        if runs.iter().map(|run| run.len()).sum::<usize>() > self.needed.len() / 64 {
            return self.lacking.copy_from_slice(&self.needed);
        }
        for filter in runs.iter().copied().flatten().map(|&owner| filter_of(owner) as usize) {
            self.lacking[filter] = self.needed[filter];
        }
    }
}
