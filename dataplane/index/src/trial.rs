//! Whether one interface wants one event, worked out a slice at a time.

use tamis_wire::Event;

use crate::preload::Preloader;
use crate::{InterfaceId, Table};

/// A rule is asked in one go, so one that would take more work than this is passed over.
pub const MAX_RULE_WORK: usize = 32 << 20;

/// The rules that have yet to be asked about one event. [`Matcher::begin`](crate::Matcher::begin) finds them.
///
/// It may go on with a later snapshot, unless one of the interface's filters has been removed meanwhile.
#[derive(Default)]
pub struct Trial {
    rules: Vec<u32>,
    has_passed_over: bool,
    preloader: Preloader,
}

/// What a slice of a trial came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Whether the interface wants the event. None if the trial must go on.
    pub is_wanted: Option<bool>,
    /// What the slice took.
    pub work: usize,
}

impl Trial {
    /// Enough rules for their cache misses to overlap.
    const BATCH: usize = 64;

    /// Asks more rules, until that has been about `budget` work.
    pub fn resume(
        &mut self,
        table: &Table,
        event: &Event<'_>,
        interface: InterfaceId,
        budget: usize,
    ) -> Progress {
        let mut work = 0;
        while work < budget && !self.rules.is_empty() {
            let batch = self.rules.len().saturating_sub(Self::BATCH);
            self.preloader.load(table, self.rules[batch..].iter().copied());
            while work < budget && self.rules.len() > batch {
                let rule = self.rules.pop().and_then(|id| table.rules.get(id));
                let Some(rule) = rule.filter(|rule| rule.head().interface == interface) else { continue };
                let rule_work = rule.work(event);
                if rule_work > MAX_RULE_WORK {
                    self.has_passed_over = true;
                    continue;
                }
                work += rule_work;
                if rule.matches(table, event) {
                    return Progress { is_wanted: Some(true), work };
                }
            }
        }
        Progress { is_wanted: self.rules.is_empty().then_some(false), work }
    }

    /// Whether a rule was too costly to ask. The interface may then want an event that no other rule does.
    pub fn has_passed_over(&self) -> bool {
        self.has_passed_over
    }

    pub(crate) fn clear(&mut self) {
        self.rules.clear();
        self.has_passed_over = false;
    }

    pub(crate) fn rules_mut(&mut self) -> &mut Vec<u32> {
        &mut self.rules
    }
}
