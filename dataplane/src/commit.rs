//! A batch of changes, and the order in which the cores must get it.
//!
//! This is what makes an update atomic. With several cores, a barrier stands on each side of the
//! swap of the routes: a subscriber knows its type before any core can match an event for it, and an
//! answer follows every event that any core matched against the old filter.
//!
//! The committer does not wait at a barrier, but goes on when the last core reports. A lone core keeps the order by
//! itself, and reports only after it has told a client of a new type.

use std::collections::VecDeque;

use tamis_index::InterfaceId;

use crate::{Command, Routes, Settings};

/// One batch of changes. Its parts take effect in this order, and it does before the next.
#[derive(Default)]
pub struct Commit {
    /// New settings. Every core has them by the time that the commit has been handed over.
    pub settings: Option<Settings>,
    /// What must hold before an event meets the new routes, such as a subscriber knowing its type.
    pub before: Vec<(InterfaceId, Command)>,
    /// Whether `before` tells a client of a type that is new to it. An earlier command may make a gap notice,
    /// which goes by the newest routes, so even a lone core must have obeyed them all before it gets those.
    pub introduces_type: bool,
    /// The new routes, if they changed.
    pub routes: Option<Routes>,
    /// What says that they are in force, and so must follow every event that met the old ones.
    pub after: Vec<(InterfaceId, Command)>,
}

/// What a commit is applied to: threads, or a simulation of them. No call waits for a core.
///
/// Each core obeys its orders in turn. It obeys those that were given before a publication before an
/// event meets those routes, and no event meets older routes after an order that followed it.
pub trait Cores {
    /// How many there are.
    fn count(&self) -> usize;

    /// Orders every core to change its settings.
    fn tune(&mut self, settings: Settings);

    /// Orders the interface's core to carry out a command.
    fn command(&mut self, interface: InterfaceId, command: Command);

    /// Orders every core to hand off what it has matched, and then to report. A core takes what it has
    /// been handed before it obeys a later order.
    fn barrier(&mut self);

    /// Swaps the routes.
    fn publish(&mut self, routes: Routes);

    /// Sends the orders that have gathered.
    fn flush(&mut self);
}

enum Step {
    Tune(Settings),
    Commands(Vec<(InterfaceId, Command)>),
    Barrier,
    /// A barrier that even a lone core must pass.
    Confirmation,
    Publish(Routes),
}

/// Applies commits, one after another. It never waits: at a barrier it stops, and goes on when it
/// has been told of each core's report.
#[derive(Default)]
pub struct Committer {
    steps: VecDeque<Step>,
    /// How many cores have yet to report at the barrier.
    reports_due: usize,
}

impl Committer {
    /// Hands over as much of a commit as can go now.
    pub fn handle_commit(&mut self, commit: Commit, cores: &mut impl Cores) {
        let Commit { settings, before, introduces_type, routes, after } = commit;
        // Room to read is the one thing that no event depends on.
        let prepares = before.iter().any(|(_, command)| !matches!(command, Command::Consumed(_)));
        let concludes = routes.is_some() || !after.is_empty();
        self.steps.extend(settings.into_iter().flat_map(|it| [Step::Tune(it), Step::Confirmation]));
        self.steps.push_back(Step::Commands(before));
        self.steps.extend(introduces_type.then_some(Step::Confirmation));
        if let Some(routes) = routes {
            self.steps.extend((prepares && !introduces_type).then_some(Step::Barrier));
            self.steps.push_back(Step::Publish(routes));
        }
        self.steps.extend(concludes.then_some(Step::Barrier));
        self.steps.push_back(Step::Commands(after));
        self.advance(cores);
    }

    /// One core has passed the barrier.
    pub fn handle_barrier_passed(&mut self, cores: &mut impl Cores) {
        debug_assert!(self.reports_due > 0, "a core reports once for each barrier");
        self.reports_due -= 1;
        self.advance(cores);
    }

    /// Whether every commit has been handed over in full.
    pub fn is_idle(&self) -> bool {
        debug_assert_eq!(self.steps.is_empty(), self.reports_due == 0);
        self.steps.is_empty()
    }

    fn advance(&mut self, cores: &mut impl Cores) {
        while self.reports_due == 0
            && let Some(step) = self.steps.pop_front()
        {
            match step {
                Step::Tune(settings) => cores.tune(settings),
                Step::Commands(commands) => {
                    for (interface, command) in commands {
                        cores.command(interface, command);
                    }
                }
                // A lone core keeps that order by itself.
                Step::Barrier if cores.count() == 1 => {}
                Step::Barrier | Step::Confirmation => {
                    cores.barrier();
                    self.reports_due = cores.count();
                }
                Step::Publish(routes) => cores.publish(routes),
            }
        }
        cores.flush();
    }
}

#[cfg(test)]
mod tests {
    use tamis_index::Writer;

    use super::*;

    /// One core, and what it has been handed.
    #[derive(Default)]
    struct Lone(Vec<&'static str>);

    impl Cores for Lone {
        fn count(&self) -> usize {
            1
        }

        fn tune(&mut self, _: Settings) {
            self.0.push("settings");
        }

        fn command(&mut self, _: InterfaceId, _: Command) {
            self.0.push("command");
        }

        fn barrier(&mut self) {
            self.0.push("barrier");
        }

        fn publish(&mut self, _: Routes) {
            self.0.push("routes");
        }

        fn flush(&mut self) {}
    }

    #[test]
    fn a_lone_core_gets_the_routes_only_after_it_has_introduced_a_type() {
        let commit = |introduces_type| Commit {
            before: vec![(InterfaceId(0), Command::Send(vec![]))],
            introduces_type,
            routes: Some(Routes::new(Writer::with_seed(0).snapshot(), Writer::with_seed(0).snapshot())),
            ..Commit::default()
        };
        let (mut committer, mut core) = (Committer::default(), Lone::default());
        committer.handle_commit(commit(false), &mut core);
        assert_eq!(std::mem::take(&mut core.0), ["command", "routes"]);
        committer.handle_commit(commit(true), &mut core);
        assert_eq!(core.0, ["command", "barrier"]);
        committer.handle_barrier_passed(&mut core);
        assert_eq!(core.0, ["command", "barrier", "routes"]);
    }
}
