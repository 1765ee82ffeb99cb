//! Whether one interface wants one event, for filters so costly that this takes several turns.

use tamis_index::{Matcher, Table, Trial};
use tamis_wire::Event;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{GapReason, Loss};

use super::egress::Shared;
use super::output::Output;
use crate::Routes;

/// Testing one event takes at least this much work.
const TRIAL_WORK: usize = 40;
/// Residuals that must be fetched from memory take so many times as long as their work says.
const UNCACHED_FACTOR: usize = 8;

#[derive(Default)]
pub struct Tester {
    trial: Trial,
    /// The version of the routes on which the trial began, while it goes on.
    version: Option<u64>,
}

impl Tester {
    /// Works on an event for about `budget`. None means that it must be given the same event again. One that is
    /// too costly to test at all is announced as lost.
    pub fn test(
        &mut self,
        (routes, matcher): (&Routes, &mut Matcher),
        (type_id, table, event): (TypeId, &Table, Event<'_>),
        budget: usize,
        output: &mut Output,
        shared: &mut Shared,
    ) -> Option<bool> {
        let factor = if table.has_many_residuals() { UNCACHED_FACTOR } else { 1 };
        let (id, budget) = (output.sender().id(), budget.div_ceil(factor));
        let removed_in = output.sender().traffic().filters_removed_in.get();
        let progress = if self.version.is_some_and(|it| it == routes.version || it >= removed_in) {
            self.trial.resume(table, &event, id, budget)
        } else {
            self.version = Some(routes.version);
            matcher.begin(&mut self.trial, table, event, id, budget)
        };
        shared.round.add(TRIAL_WORK + progress.work * factor);
        output.sender().count(|flow| &flow.residual_work, progress.work as u64, shared);
        self.version = self.version.filter(|_| progress.is_wanted.is_none());
        if progress.is_wanted == Some(false) && self.trial.has_passed_over() {
            output.sender().count_drops(|drops| &drops.untested, 1, shared);
            output.push_gap(type_id, Loss { reason: GapReason::QueueFull, count: None }, shared);
        }
        progress.is_wanted
    }
}
