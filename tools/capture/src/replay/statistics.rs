//! Latency and rate, in all and over time, in a fixed amount of memory.

use std::io;

use hdrhistogram::Histogram;
use tamis_load::latency;

use super::Sample;
use super::schedule::Late;
use crate::report::{BUCKET_RATIO, Point, Series};
use crate::{Nanos, SECOND};

const SLOTS: usize = 256;

/// Takes the latencies of the events that were due in one second.
type Log<'a> = dyn FnMut(u64, &Histogram<u64>) -> io::Result<()> + 'a;

pub(super) struct Statistics {
    /// Without the present second.
    total: Histogram<u64>,
    second: (u64, Histogram<u64>),
    /// By due time, so that a stall shows where it began.
    latency: Timeline<Histogram<u32>>,
    published: Timeline<u64>,
    delivered: Timeline<u64>,
    lateness: Timeline<Option<Late>>,
}

impl Default for Statistics {
    fn default() -> Self {
        let coarse = Histogram::new_with_bounds(128, 3600 * SECOND, 2).expect("the bounds are valid");
        Self {
            total: latency::histogram(),
            second: (0, latency::histogram()),
            latency: Timeline::new(coarse),
            published: Timeline::new(0),
            delivered: Timeline::new(0),
            lateness: Timeline::new(None),
        }
    }
}

impl Statistics {
    pub fn add(&mut self, sample: &Sample, log: &mut Log<'_>) -> io::Result<()> {
        match *sample {
            Sample::Sent { at, count, mut late } => {
                *self.published.slot(at) += count;
                self.lateness.slot(at).absorb(&mut late);
            }
            Sample::Delivered { due, at, count } => {
                if due / SECOND != self.second.0 {
                    self.close_second(log)?;
                    self.second.0 = due / SECOND;
                }
                let latency = at.saturating_sub(due);
                self.second.1.saturating_record_n(latency, count);
                self.latency.slot(due).saturating_record_n(latency, count as u32);
                *self.delivered.slot(at) += count;
            }
        }
        Ok(())
    }

    pub fn close_second(&mut self, log: &mut Log<'_>) -> io::Result<()> {
        let (second, latencies) = &mut self.second;
        if !latencies.is_empty() {
            log(*second, latencies)?;
            self.total += &*latencies;
            latencies.reset();
        }
        Ok(())
    }

    pub fn finish(self) -> (Histogram<u64>, Series) {
        let over_time = |quantile| {
            let at = |slot: &Histogram<u32>| slot.value_at_quantile(quantile).min(self.total.max()) as f64;
            self.latency.points(|slot, _| (!slot.is_empty()).then(|| at(slot)))
        };
        let rate = |timeline: &Timeline<u64>| timeline.points(|&count, seconds| Some(count as f64 / seconds));
        // Twenty steps to each further nine, until only the slowest event is left.
        let steps = (0..).map(|step| 10_f64.powf(f64::from(step) / 20.0));
        let events = self.total.len() as f64;
        let quantiles = steps.take_while(|&one_in| one_in < events).map(|one_in| 1.0 - 1.0 / one_in);
        let mut curve: Vec<_> = quantiles.map(|it| (it, self.total.value_at_quantile(it) as f64)).collect();
        curve.extend((events > 0.0).then(|| (1.0 - 1.0 / events, self.total.max() as f64)));
        let series = Series {
            curve,
            histogram: buckets(&self.total),
            lateness: self.lateness.points(|late, _| late.map(|it| it.in_all as f64)),
            own_lateness: self.lateness.points(|late, _| late.map(|it| it.own as f64)),
            p50: over_time(0.5),
            p99: over_time(0.99),
            max: over_time(1.0),
            published: rate(&self.published),
            delivered: rate(&self.delivered),
        };
        (self.total, series)
    }
}

/// The count of each bucket that has any, by its lower bound.
fn buckets(latencies: &Histogram<u64>) -> Vec<Point> {
    let mut buckets = Vec::<Point>::new();
    for step in latencies.iter_recorded() {
        let nth = (step.value_iterated_to().max(1) as f64).log(BUCKET_RATIO).floor();
        let (from, count) = (BUCKET_RATIO.powf(nth), step.count_at_value() as f64);
        match buckets.last_mut() {
            Some((same, sum)) if *same == from => *sum += count,
            _ => buckets.push((from, count)),
        }
    }
    buckets
}

trait Slot: Clone {
    /// Adds the other slot to this one, and empties it.
    fn absorb(&mut self, other: &mut Self);
}

impl Slot for u64 {
    fn absorb(&mut self, other: &mut Self) {
        *self += std::mem::take(other);
    }
}

impl Slot for Option<Late> {
    fn absorb(&mut self, other: &mut Self) {
        if let Some(other) = other.take() {
            self.get_or_insert_default().include(other);
        }
    }
}

impl Slot for Histogram<u32> {
    fn absorb(&mut self, other: &mut Self) {
        *self += &*other;
        other.reset();
    }
}

/// Equal stretches of time from zero, which double in width whenever they run out.
struct Timeline<T> {
    slots: Vec<T>,
    width: Nanos,
    end: Nanos,
}

impl<T: Slot> Timeline<T> {
    fn new(empty: T) -> Self {
        Self { slots: vec![empty; SLOTS], width: SECOND / 1000, end: 0 }
    }

    fn slot(&mut self, time: Nanos) -> &mut T {
        while time / self.width >= SLOTS as u64 {
            self.width *= 2;
            for from in 1..SLOTS {
                let (before, rest) = self.slots.split_at_mut(from);
                before[from / 2].absorb(&mut rest[0]);
            }
        }
        self.end = self.end.max(time);
        &mut self.slots[(time / self.width) as usize]
    }

    /// A point in the middle of each slot, whose value `of` makes from it and its width in seconds.
    fn points(&self, of: impl Fn(&T, f64) -> Option<f64>) -> Vec<Point> {
        let seconds = self.width as f64 / SECOND as f64;
        let used = self.slots[..=(self.end / self.width) as usize].iter().zip(0_u32..);
        used.filter_map(|(slot, nth)| Some(((f64::from(nth) + 0.5) * seconds, of(slot, seconds)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_histogram_has_every_latency_in_its_bucket() {
        let mut latencies = latency::histogram();
        for (latency, count) in [(1_010, 3), (1_250, 4), (1_270, 1), (210_000_000, 2)] {
            latencies.saturating_record_n(latency, count);
        }
        let rounded = buckets(&latencies).into_iter().map(|(from, count)| (from.round(), count));
        assert_eq!(Vec::from_iter(rounded), [(1_000.0, 7.0), (1_259.0, 1.0), (199_526_231.0, 2.0)]);
    }

    #[test]
    fn a_timeline_keeps_every_count_in_its_place_as_it_widens() {
        let mut timeline = Timeline::new(0);
        (0..10_240).for_each(|ms| *timeline.slot(ms * SECOND / 1000) += if ms < 5120 { 1 } else { 3 });
        let rates = timeline.points(|&count, seconds| Some((count as f64 / seconds).round()));
        assert_eq!(rates.len(), 160);
        assert!(rates.iter().all(|&(at, rate)| rate == if at < 5.12 { 1000.0 } else { 3000.0 }), "{rates:?}");
    }
}
