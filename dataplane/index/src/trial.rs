//! Whether one interface wants one event, worked out a slice at a time.

use tamis_wire::Event;

use crate::{InterfaceId, Table};

/// The rules that have yet to be asked about one event. [`Matcher::begin`](crate::Matcher::begin) finds them.
///
/// It may go on with a later snapshot, unless one of the interface's filters has been removed meanwhile.
#[derive(Default)]
pub struct Trial {
    rules: Vec<u32>,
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
            table.rules.prefetch(self.rules[batch..].iter().copied());
            while work < budget && self.rules.len() > batch {
                let rule = self.rules.pop().and_then(|id| table.rules.get(id));
                let Some(rule) = rule.filter(|rule| rule.head().interface == interface) else { continue };
                work += rule.work(event);
                if rule.matches(table, event) {
                    return Progress { is_wanted: Some(true), work };
                }
            }
        }
        Progress { is_wanted: self.rules.is_empty().then_some(false), work }
    }

    pub(crate) fn rules_mut(&mut self) -> &mut Vec<u32> {
        &mut self.rules
    }
}
