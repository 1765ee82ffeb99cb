//! Answers, held until what they acknowledge is in force, and released in each client's order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Histogram;
use tamis_dataplane::memory::{Account, Charge, Term, included};
use tamis_wire::message::{Code, Refusal, Reply, SubscriptionId};

use crate::network::Confirmation;
use crate::outbox::Outbox;
use crate::table::InterfaceTable;

/// The memory of a held answer, with its refusal if it has one.
const ANSWER_BYTES: usize = 256;

/// Where a request must be in force before its answer leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Here,
    /// Here, and behind every event that waits for the client.
    Synced,
    Everywhere {
        arrived: Instant,
    },
    /// The same for one filter, which waits for nothing but other routers.
    Upstream {
        arrived: Instant,
    },
}

/// A held answer whose wait is over.
#[derive(Debug, PartialEq)]
pub(crate) enum Due {
    Reply(Reply),
    Synced(Reply),
    /// The network has not confirmed a subscription that waited for its type. `Active` answers no
    /// request, so it has no way to report a time-out, and no place in the order to keep.
    UnconfirmedActivation(SubscriptionId, Scope),
}

#[derive(Default)]
pub(crate) struct Acks {
    recipients: InterfaceTable<Recipient>,
    /// The answers of this step.
    gathered: VecDeque<Answer>,
    /// Those of earlier steps, oldest first.
    batches: VecDeque<Batch>,
    /// When each change arrived whose answer is in a commit that is yet to be applied.
    unapplied: Vec<Instant>,
    delay: Histogram,
    /// Whether the router has ever had a peer.
    is_networked: bool,
}

struct Recipient {
    connection: u64,
    held: usize,
    charge: Charge,
}

struct Answer {
    to: InterfaceId,
    /// The id may name another connection by the time that the answer leaves.
    connection: u64,
    reply: Reply,
    scope: Scope,
}

/// The answers of one step, which wait for the same probes.
struct Batch {
    answers: VecDeque<Answer>,
    since: Instant,
    confirmation: Confirmation,
    is_confirmed: bool,
}

impl Acks {
    pub fn handle_open(&mut self, id: InterfaceId, connection: u64, account: Arc<Account>) {
        let charge = Charge::including(included::REQUEST_BYTES, account);
        self.recipients.insert(id, Recipient { connection, held: 0, charge });
    }

    pub fn handle_networked(&mut self) {
        self.is_networked = true;
    }

    /// An error ends the connection: it asks on while the network is slow to answer, and memory is short.
    pub fn check_room(&self, id: InterfaceId) -> Result<(), Refusal> {
        let Recipient { held, charge, .. } = &self.recipients[id];
        let bytes = memory_bytes(held + 1);
        let has_room = charge.allows(bytes, Term::Brief) || charge.is_possible(bytes);
        if has_room { Ok(()) } else { Err(charge.refusal(bytes, "the answers that wait for other routers")) }
    }

    /// The interface has been sent its last frame, so what is still held for it is dropped.
    pub fn handle_close(&mut self, id: InterfaceId) {
        self.recipients.remove(id);
    }

    /// Holds an answer. One that waits for nothing, and has none ahead of it, goes straight to the outbox.
    pub fn handle_answer(&mut self, to: InterfaceId, reply: Reply, scope: Scope, outbox: &mut Outbox) {
        let recipient = &mut self.recipients[to];
        match (scope, recipient.held) {
            (Scope::Here, 0) => outbox.after().answer(to, &reply),
            (Scope::Upstream { arrived }, 0) if !self.is_networked => {
                self.unapplied.push(arrived);
                outbox.after().answer(to, &reply);
            }
            (Scope::Synced, 0) => outbox.after().reply(to, &reply),
            _ => {
                recipient.held += 1;
                recipient.charge.resize(memory_bytes(recipient.held));
                self.gathered.push_back(Answer { to, connection: recipient.connection, reply, scope });
            }
        }
    }

    /// Ends the step's batch, and asks of every batch whether the network has confirmed it. Asking is
    /// what sends a batch's probes. One that is confirmed vouches for those before it.
    pub fn handle_step(&mut self, now: Instant, mut is_confirmed: impl FnMut(&mut Confirmation) -> bool) {
        if !self.gathered.is_empty() {
            let (answers, confirmation) = (std::mem::take(&mut self.gathered), Confirmation::default());
            self.batches.push_back(Batch { answers, since: now, confirmation, is_confirmed: false });
        }
        let mut confirmed = 0;
        for (count, batch) in (1..).zip(&mut self.batches) {
            if is_confirmed(&mut batch.confirmation) {
                confirmed = count;
            }
        }
        for batch in self.batches.range_mut(..confirmed) {
            batch.is_confirmed = true;
        }
    }

    /// The cores have every answer released so far, which ends their delays.
    pub fn handle_applied(&mut self, now: Instant) {
        for arrived in self.unapplied.drain(..) {
            self.delay.record(now - arrived, 1);
        }
    }

    /// The next answer that has been confirmed, or has waited for `timeout`.
    pub fn poll_due(&mut self, now: Instant, timeout: Duration) -> Option<(InterfaceId, Due)> {
        loop {
            let batch = self.batches.front_mut().filter(|it| it.is_confirmed || now - it.since >= timeout)?;
            let timed_out = (!batch.is_confirmed).then_some(timeout);
            let Some(answer) = batch.answers.pop_front() else {
                self.batches.pop_front();
                continue;
            };
            let recipient = self.recipients.get_mut(answer.to);
            if let Some(recipient) = recipient.filter(|it| it.connection == answer.connection) {
                debug_assert!(recipient.held > 0);
                recipient.held -= 1;
                recipient.charge.resize(memory_bytes(recipient.held));
                return Some((answer.to, self.release(answer, timed_out)));
            }
        }
    }

    /// Whether an answer has waited for `timeout`.
    pub fn is_overdue(&self, now: Instant, timeout: Duration) -> bool {
        self.batches.front().is_some_and(|batch| now - batch.since >= timeout)
    }

    pub fn holds_any_for(&self, id: InterfaceId) -> bool {
        self.recipients[id].held > 0
    }

    /// The time from a change's arrival to its acknowledgement.
    pub fn delay(&self) -> &Histogram {
        &self.delay
    }

    fn release(&mut self, Answer { reply, scope, .. }: Answer, timed_out: Option<Duration>) -> Due {
        let arrived = match scope {
            Scope::Here => return Due::Reply(reply),
            Scope::Synced => return Due::Synced(reply),
            Scope::Everywhere { arrived } | Scope::Upstream { arrived } => arrived,
        };
        let reply = match (reply, timed_out) {
            (Reply::Active { id }, Some(_)) => return Due::UnconfirmedActivation(id, scope),
            (Reply::Done { request }, Some(waited)) => {
                let waited = waited.as_millis();
                let message =
                    format!("this router has it, but other routers did not confirm it within {waited} ms");
                Reply::Refused { request, refusal: Refusal::new(Code::Timeout, message) }
            }
            (reply, _) => reply,
        };
        self.unapplied.push(arrived);
        Due::Reply(reply)
    }
}

/// What so many held answers are charged. It moves in steps, since each change touches counts that all threads share.
fn memory_bytes(answers: usize) -> usize {
    (answers * ANSWER_BYTES).next_multiple_of(included::REQUEST_BYTES)
}

#[cfg(test)]
mod tests {
    use tamis_wire::message::RequestId;

    use super::*;

    const CLIENT: InterfaceId = InterfaceId(0);
    const TIMEOUT: Duration = Duration::from_secs(5);

    fn done(request: u32) -> Reply {
        Reply::Done { request: RequestId(request) }
    }

    /// Holds an answer that waits for the network, and a local one behind it.
    fn holding(now: Instant) -> Acks {
        let (mut acks, mut outbox) = (Acks::default(), Outbox::default());
        acks.handle_open(CLIENT, 1, Arc::default());
        acks.handle_answer(CLIENT, done(0), Scope::Everywhere { arrived: now }, &mut outbox);
        acks.handle_answer(CLIENT, done(1), Scope::Here, &mut outbox);
        acks.handle_step(now, |_| false);
        assert!(outbox.poll_commit(None).after.is_empty() && due(&mut acks, now).is_empty());
        acks
    }

    fn due(acks: &mut Acks, now: Instant) -> Vec<Due> {
        std::iter::from_fn(|| acks.poll_due(now, TIMEOUT)).map(|(_, due)| due).collect()
    }

    #[test]
    fn a_confirmation_releases_answers_in_their_order() {
        let now = Instant::now();
        let mut acks = holding(now);
        acks.handle_step(now, |_| true);
        assert_eq!(due(&mut acks, now), [done(0), done(1)].map(Due::Reply));
        assert!(!acks.holds_any_for(CLIENT));
    }

    #[test]
    fn a_time_out_refuses_only_what_waited_for_the_network() {
        let now = Instant::now();
        let due = due(&mut holding(now), now + TIMEOUT);
        assert!(
            matches!(&due[0], Due::Reply(Reply::Refused { refusal, .. }) if refusal.code == Code::Timeout)
        );
        assert_eq!(due[1..], [Due::Reply(done(1))]);
    }

    #[test]
    fn the_next_connection_with_the_same_id_gets_no_answer_of_the_last() {
        let now = Instant::now();
        let mut acks = holding(now);
        acks.handle_close(CLIENT);
        acks.handle_open(CLIENT, 2, Arc::default());
        acks.handle_step(now, |_| true);
        assert_eq!(due(&mut acks, now), []);
    }
}
