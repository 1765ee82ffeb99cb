//! Takes frames to the interfaces that want them, on this core or another.

use std::collections::VecDeque;
use std::sync::Arc;

use tamis_index::{Delivery, InterfaceId};
use tamis_wire::message::Refusal;

use super::burst::Burst;
use super::handoff::Handoff;
use super::output::Output;
use super::queue::{Parcel, Pool, QueueMemory};
use crate::counters::{CoreCounters, Traffic};
use crate::{Notice, Placement, Routes, Settings};

/// What all of a core's outputs share.
pub struct Commons {
    pub settings: Settings,
    pub counters: Arc<CoreCounters>,
    pub pool: Pool,
    pub handoff: Handoff,
    pub attention: VecDeque<InterfaceId>,
    pub notices: Vec<(InterfaceId, Notice)>,
    /// Interfaces to disconnect for being slow.
    pub evictions: Vec<(InterfaceId, Refusal)>,
}

pub struct Egress {
    pub core: usize,
    placement: Placement,
    /// By slot.
    outputs: Vec<Option<Output>>,
    pub commons: Commons,
}

impl Egress {
    pub fn new(
        core: usize,
        placement: Placement,
        settings: Settings,
        memory: Arc<QueueMemory>,
        counters: Arc<CoreCounters>,
    ) -> Self {
        let commons = Commons {
            settings,
            counters,
            pool: Pool::new(memory),
            handoff: Handoff::new(placement),
            attention: VecDeque::new(),
            notices: vec![],
            evictions: vec![],
        };
        Self { core, placement, outputs: vec![], commons }
    }

    /// Sends a burst's frames where `deliveries` say, and back to `from` only with `echo`. Returns a
    /// bit for each frame that went anywhere.
    #[inline]
    pub fn deliver(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        echo: bool,
        deliveries: &[Delivery],
        burst: &Burst<'_>,
    ) -> u32 {
        let mut wanted = 0;
        self.commons.handoff.next_burst();
        for &delivery in deliveries.iter().filter(|delivery| echo || delivery.interface != from) {
            wanted |= delivery.events;
            if self.placement.core(delivery.interface) == self.core {
                self.deliver_here(routes, from, delivery, burst);
            } else {
                self.commons.handoff.deliver(from, delivery, burst);
            }
        }
        wanted
    }

    #[inline]
    pub fn deliver_here(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        delivery: Delivery,
        burst: &Burst<'_>,
    ) {
        // An interface that has gone stays in the routes for a while.
        let Some(Some(output)) = self.outputs.get_mut(self.placement.slot(delivery.interface)) else {
            return;
        };
        for (frames, count) in burst.runs(delivery.events) {
            output.push(routes, from, frames, count, &mut self.commons);
        }
    }

    pub fn open(&mut self, id: InterfaceId, traffic: Arc<Traffic>) {
        let slot = self.placement.slot(id);
        self.outputs.resize_with(self.outputs.len().max(slot + 1), || None);
        self.outputs[slot] = Some(Output::new(id, traffic));
    }

    pub fn remove(&mut self, id: InterfaceId) {
        if let Some(mut output) = self.outputs.get_mut(self.placement.slot(id)).and_then(Option::take) {
            output.discard(&mut self.commons);
        }
    }

    pub fn with_output(&mut self, id: InterfaceId, action: impl FnOnce(&mut Output, &mut Commons)) {
        if let Some(Some(output)) = self.outputs.get_mut(self.placement.slot(id)) {
            action(output, &mut self.commons);
        }
    }

    pub fn poll_attention(&mut self) -> Option<InterfaceId> {
        let id = self.commons.attention.pop_front()?;
        self.with_output(id, Output::attend);
        Some(id)
    }

    pub fn poll_parcel(&mut self, id: InterfaceId) -> Option<Parcel> {
        self.outputs.get_mut(self.placement.slot(id))?.as_mut()?.take_parcel(&self.commons)
    }

    pub fn is_drained(&self, id: InterfaceId) -> bool {
        self.outputs.get(self.placement.slot(id)).and_then(Option::as_ref).is_none_or(Output::is_drained)
    }
}
