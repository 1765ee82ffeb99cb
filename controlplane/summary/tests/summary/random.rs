//! Seeded runs of insertions, removals, replacements, retuning and paced sending.

use std::sync::Arc;

use tamis_summary::{Member, Mirror};
use tamis_wire::Event;
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::summary::Change;
use tamis_wire::testing::{Generator, compile};

use crate::Link;

struct Run {
    make: Generator,
    link: Link,
    budget: usize,
    members: Vec<(Member, Arc<FilterBox>)>,
    events: Vec<Vec<u8>>,
    log: Vec<Change>,
}

impl Run {
    fn new(seed: u64, budgets: &[usize]) -> Self {
        let mut make = Generator::new(seed);
        make.spread = make.pick(&[4, 30]);
        let (schema, budget) = (make.schema_of(1 + seed as usize % 4), make.pick(budgets));
        let events = (0..60).map(|_| make.event(&schema)).collect();
        Self { make, link: Link::new(&schema, budget), budget, members: vec![], events, log: vec![] }
    }

    fn any_box(&mut self) -> Arc<FilterBox> {
        loop {
            let parts: Vec<_> =
                (0..self.make.rng.u32(1..=3)).map(|_| self.make.conjunction(&self.link.schema)).collect();
            let text =
                if self.make.one_in(8) { self.make.filter(&self.link.schema) } else { parts.join(" AND ") };
            let last = compile(&self.link.schema, &text).normalize().terms.pop();
            if let Some(term) = last.filter(|term| !term.bounds.has_derived()) {
                return Arc::new(term.bounds);
            }
        }
    }

    fn change_a_member(&mut self, about: usize) {
        let at = self.make.rng.usize(..2 * about);
        if at >= self.members.len() {
            let bounds = self.any_box();
            self.members.push((self.link.summary.insert(bounds.clone()), bounds));
        } else if self.make.rng.bool() {
            self.link.summary.remove(self.members.swap_remove(at).0);
        } else {
            let bounds = self.any_box();
            self.members[at] = (self.link.summary.replace(self.members[at].0, bounds.clone()), bounds);
        }
    }

    /// For each event, whether a member wants it and whether the mirror passes it.
    fn verdicts(&self) -> Vec<(bool, bool)> {
        let events = self.events.iter().map(|bytes| Event::trusted(&self.link.schema, bytes));
        events
            .map(|event| {
                (self.members.iter().any(|(_, bounds)| bounds.matches(&event)), self.link.passes(&event))
            })
            .collect()
    }

    fn send_some(&mut self) {
        let before = self.verdicts();
        let (narrow, max_bytes) = (self.make.rng.bool(), self.make.pick(&[0, 60, 300, 1 << 20]));
        let was_pending = self.link.summary.has_widened() || narrow && self.link.summary.has_narrowed();
        let changes = self.link.send(narrow, max_bytes);
        assert_eq!(!changes.is_empty(), was_pending);
        self.log.extend(changes);
        for ((_, passed), (wanted, passes)) in before.into_iter().zip(self.verdicts()) {
            assert!(
                passes || !wanted || (!passed && self.link.summary.has_widened()),
                "a wanted event is lost"
            );
        }
    }

    fn churn(&mut self, steps: usize, about: usize, budgets: &[usize]) {
        for _ in 0..steps {
            match self.make.rng.u32(..100) {
                0 => {
                    self.budget = self.make.pick(budgets);
                    self.link.summary.set_budget(self.budget);
                }
                1 => {
                    self.link.summary.forget_sent();
                    (self.link.mirror, self.link.pieces) = (Mirror::default(), Default::default());
                }
                2 if self.link.schema.fields().len() < 5 => {
                    self.link.schema = self.make.grown(&self.link.schema);
                    self.link.summary.set_schema(self.link.schema.clone());
                }
                3..10 => _ = self.link.summary.maintain(),
                10..30 => self.send_some(),
                _ => self.change_a_member(about),
            }
        }
    }

    /// Settles in small changes, as a slow link would.
    fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.link.summary.maintain()), "maintenance does not end");
        assert!((0..10_000).any(|_| self.link.send(true, 100).is_empty()), "changes do not end");
        assert_eq!(self.link.settle(), []);
        assert!(self.link.mirror.len() <= self.budget);
        for (_, bounds) in &self.members {
            assert!(self.link.pieces.values().any(|piece| piece.covers(bounds)), "{bounds:?} is not covered");
        }
    }
}

#[test]
fn what_is_sent_always_covers_what_is_wanted() {
    const BUDGETS: [usize; 6] = [1, 2, 3, 8, 20, 4096];
    for seed in 0..200 {
        let mut run = Run::new(seed, &BUDGETS);
        for about in [4, 60, 10] {
            run.churn(150, about, &BUDGETS);
            run.settle();
        }
        run.members.drain(..).for_each(|(member, _)| run.link.summary.remove(member));
        run.settle();
        assert!(run.link.summary.is_empty() && run.link.mirror.is_empty() && run.link.pieces.is_empty());
    }
}

#[test]
fn with_room_for_all_the_summary_is_exact_and_has_no_covered_box() {
    for seed in 0..200 {
        let mut run = Run::new(seed, &[2, 4096]);
        run.churn(250, 30, &[1, 5, 4096]);
        run.budget = 4096;
        run.link.summary.set_budget(4096);
        run.settle();
        for (id, piece) in &run.link.pieces {
            assert!(
                run.members.iter().any(|(_, bounds)| bounds == piece),
                "seed {seed}: no member has {piece:?}"
            );
            assert!(
                !run.link.pieces.iter().any(|(other, cover)| other != id && cover.covers(piece)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_budget_of_one_is_the_least_upper_bound() {
    let is_range_or_list = |bounds: &FilterBox| {
        let odd = |values: &Values| {
            matches!(
                values,
                Values::RangeExcept { .. }
                    | Values::TextsExcept(_)
                    | Values::Suffix(_)
                    | Values::Substring(_)
            )
        };
        !bounds.conditions.iter().any(|condition| odd(&condition.values))
    };
    for seed in 0..300 {
        let mut run = Run::new(seed, &[1]);
        for _ in 0..4 {
            run.churn(40, 5, &[1]);
            for (member, _) in run.members.extract_if(.., |(_, bounds)| !is_range_or_list(bounds)) {
                run.link.summary.remove(member);
            }
            run.settle();
            let mut lub = run.members.iter().map(|(_, bounds)| (**bounds).clone()).reduce(|a, b| a.lub(&b));
            // A list that meets a range counts as its span, even where it has every key of that range.
            for Condition { field, values, .. } in lub.iter_mut().flat_map(|lub| &mut lub.conditions) {
                let mut members = run.members.iter().filter_map(|(_, bounds)| bounds.condition(*field));
                let is_range =
                    |it: &Condition| matches!(it.values, Values::Range { low, high } if low < high);
                if let Some((low, high)) = values.key_span().filter(|_| members.any(is_range)) {
                    *values = Values::Range { low, high };
                }
            }
            for event in run.events.iter().map(|bytes| Event::trusted(&run.link.schema, bytes)) {
                let allowed = lub.as_ref().is_some_and(|lub| lub.matches(&event));
                assert!(
                    allowed || !run.link.passes(&event),
                    "seed {seed}: {:?} is wider than {lub:?}",
                    run.link.pieces
                );
            }
        }
    }
}

#[test]
fn the_same_calls_give_the_same_changes() {
    let [first, second] = [(); 2].map(|()| {
        let mut run = Run::new(7, &[8]);
        run.churn(1000, 50, &[3, 8]);
        run.log
    });
    assert!(first.len() > 50 && first == second);
}
