//! Answers, held until what they acknowledge is in force, and released in each client's order.

use std::collections::VecDeque;
use std::time::Instant;

use tamis_dataplane::counters::Histogram;
use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::message::{Code, Refusal, Reply};

use super::Control;
use crate::network::Confirmation;
use crate::tuning::{Tuning, ms};

/// Where a request must be in force before its answer leaves.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Here,
    Everywhere { arrived: Instant },
}

struct Answer {
    to: InterfaceId,
    /// The id may name another connection by the time that the answer leaves.
    connection: u64,
    reply: Reply,
    scope: Scope,
}

/// The answers of one commit, which wait for the same probes.
struct Batch {
    answers: Vec<Answer>,
    since: Instant,
    confirmation: Confirmation,
}

#[derive(Default)]
pub(super) struct Answers {
    gathering: Vec<Answer>,
    held: VecDeque<Batch>,
    /// The interfaces to close after this commit's answers, with their last words.
    partings: Vec<(InterfaceId, Option<Refusal>)>,
    /// The time from a change's arrival to its acknowledgement.
    pub delay: Histogram,
    /// When each change arrived whose answer is in the last commit.
    released: Vec<Instant>,
}

impl Answers {
    /// A delay ends when its commit has been applied, which is known only at the next telling of the time.
    pub fn record_delays(&mut self, now: Instant) {
        self.released.drain(..).for_each(|arrived| self.delay.record(now - arrived, 1));
    }

    pub fn is_overdue(&self, now: Instant, tuning: &Tuning) -> bool {
        self.held.front().is_some_and(|batch| now - batch.since >= ms(tuning.ack_ms))
    }
}

impl Control {
    pub(super) fn answer(&mut self, to: InterfaceId, reply: Reply, scope: Scope) {
        let interface = &mut self.interfaces[to];
        if matches!(scope, Scope::Here) && interface.held_answers == 0 {
            return self.state.outbox.after.reply(to, &reply);
        }
        interface.held_answers += 1;
        self.answers.gathering.push(Answer { to, connection: interface.connection, reply, scope });
    }

    pub(super) fn part(&mut self, with: InterfaceId, farewell: Option<Refusal>) {
        self.answers.partings.push((with, farewell));
    }

    pub(super) fn release_answers(&mut self) {
        if !self.answers.gathering.is_empty() {
            let answers = std::mem::take(&mut self.answers.gathering);
            self.answers.held.push_back(Batch {
                answers,
                since: self.state.now,
                confirmation: Confirmation::default(),
            });
        }
        // Every batch is shown, so that its probes leave now. One that is confirmed vouches for those before it.
        let mut confirmed = 0;
        if !self.state.catalog.is_activating() {
            for (count, batch) in (1..).zip(&mut self.answers.held) {
                confirmed =
                    if self.network.is_confirmed(&mut batch.confirmation, None) { count } else { confirmed };
            }
        }
        while confirmed > 0 || self.answers.is_overdue(self.state.now, &self.state.tuning) {
            let answers = self.answers.held.pop_front().into_iter().flat_map(|batch| batch.answers);
            answers.for_each(|answer| self.release(answer, confirmed > 0));
            confirmed -= usize::from(confirmed > 0);
        }
        for (id, farewell) in self.answers.partings.drain(..) {
            farewell
                .into_iter()
                .for_each(|refusal| self.state.outbox.after.reply(id, &Reply::Bye { refusal }));
            self.state.outbox.after.push(id, Command::Close);
        }
    }

    fn release(&mut self, Answer { to, connection, reply, scope }: Answer, confirmed: bool) {
        let Some(interface) = self.interfaces.get_mut(to).filter(|to| to.connection == connection) else {
            return;
        };
        interface.held_answers -= 1;
        if interface.closed_before(self.state.now) {
            return;
        }
        let reply = match (reply, scope) {
            // It answers no request, so it has no way to report a time-out, and no turn to keep.
            (reply @ Reply::Active { id }, _) if !confirmed => {
                if self.state.catalog.get(to, id.0).is_some_and(|(_, interest)| !interest.is_waiting()) {
                    self.answer(to, reply, scope);
                }
                return;
            }
            (Reply::Done { request }, Scope::Everywhere { .. }) if !confirmed => {
                let waited = self.state.tuning.ack_ms;
                let message =
                    format!("this router has it, but other routers did not confirm it within {waited} ms");
                Reply::Refused { request, refusal: Refusal::new(Code::Timeout, message) }
            }
            (reply, _) => reply,
        };
        if let Scope::Everywhere { arrived } = scope {
            self.answers.released.push(arrived);
        }
        self.state.outbox.after.reply(to, &reply);
    }
}
