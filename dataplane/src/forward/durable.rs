//! Durable syncs that wait for the disk.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tamis_index::InterfaceId;
use tamis_store::{History, Receipt};
use tamis_wire::message::{Code, Refusal, RequestId};

/// The disk's thread is asked so often, since it takes no part in the cores' waiting.
const POLL: Duration = Duration::from_micros(250);
/// Past so many of one interface, a new one takes the place of the last, since its answer stands for both.
const MAX_PER_INTERFACE: usize = 8;

#[derive(Default)]
pub struct DurableSyncs(BTreeMap<InterfaceId, VecDeque<(RequestId, Option<Receipt>)>>);

impl DurableSyncs {
    pub fn handle_request(&mut self, from: InterfaceId, request: RequestId) {
        let waiting = self.0.entry(from).or_default();
        waiting.truncate(MAX_PER_INTERFACE - 1);
        waiting.push_back((request, None));
    }

    pub fn forget(&mut self, id: InterfaceId) {
        self.0.remove(&id);
    }

    /// How soon it must be polled, if at all.
    pub fn patience(&self) -> Option<Duration> {
        (!self.0.is_empty()).then_some(POLL)
    }

    /// The syncs that have their answer. The disk is asked only once all of an interface's events `are_recorded`.
    pub fn poll(
        &mut self,
        history: &History,
        mut are_recorded: impl FnMut(InterfaceId) -> bool,
    ) -> Vec<(InterfaceId, RequestId, Result<(), Refusal>)> {
        let mut answered = vec![];
        self.0.retain(|&id, waiting| {
            for (_, receipt) in waiting.iter_mut().filter(|(_, receipt)| receipt.is_none()) {
                *receipt = are_recorded(id).then(|| history.request_sync()).flatten();
            }
            while let Some(outcome) =
                waiting.front().and_then(|(_, receipt)| receipt.as_ref()?.poll().cloned())
                && let Some((request, _)) = waiting.pop_front()
            {
                answered.push((id, request, outcome.map_err(|cause| not_stored(&cause))));
            }
            !waiting.is_empty()
        });
        answered
    }
}

pub fn not_stored(cause: &str) -> Refusal {
    Refusal::new(
        Code::Storage,
        format!("the router has forwarded the events, but cannot store them all: {cause}"),
    )
}
