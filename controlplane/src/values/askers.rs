//! The feeds that peers have opened to this router, and how much of what they sent has been dealt with.

use std::collections::{BTreeMap, BTreeSet};

use tamis_dataplane::InterfaceId;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::Answer;
use tamis_wire::message::{Code, Refusal};

use super::feeds::{ASK_WINDOW_BYTES, Feeds};
use crate::outbox::Outbox;

/// A peer that has sent so much more than it was told it might has not kept to its window.
const OVERRUN_BYTES: usize = 2 * tamis_dataplane::MAX_FRAME_BYTES;

struct Asker {
    type_id: TypeId,
    view_bytes: usize,
    claim_bytes: usize,
}

#[derive(Default)]
pub(super) struct Askers {
    /// By link, and the peer's number for the feed.
    askers: BTreeMap<(InterfaceId, u64), Asker>,
    types: BTreeSet<(InterfaceId, TypeId)>,
    /// Those that have much to be told of.
    owed: BTreeSet<(InterfaceId, u64)>,
}

impl Askers {
    pub fn type_of(&self, link: InterfaceId, feed: u64) -> Option<TypeId> {
        Some(self.askers.get(&(link, feed))?.type_id)
    }

    pub fn feeds_of(&self, link: InterfaceId) -> Vec<u64> {
        self.askers.range((link, 0)..=(link, u64::MAX)).map(|(&(_, feed), _)| feed).collect()
    }

    /// An error ends the link.
    pub fn open(&mut self, link: InterfaceId, feed: u64, type_id: TypeId) -> Result<(), Refusal> {
        if self.askers.contains_key(&(link, feed)) || !self.types.insert((link, type_id)) {
            return Err(Refusal::new(Code::Protocol, "the peer opened a feed twice"));
        }
        self.askers.insert((link, feed), Asker { type_id, view_bytes: 0, claim_bytes: 0 });
        Ok(())
    }

    pub fn close(&mut self, link: InterfaceId, feed: u64) {
        if let Some(Asker { type_id, .. }) = self.askers.remove(&(link, feed)) {
            self.types.remove(&(link, type_id));
            self.owed.remove(&(link, feed));
        }
    }

    /// So many more bytes have come. An error ends the link.
    pub fn handle_bytes(
        &mut self,
        link: InterfaceId,
        feed: u64,
        view_bytes: usize,
        claim_bytes: usize,
    ) -> Result<(), Refusal> {
        let Some(asker) = self.askers.get_mut(&(link, feed)) else { return Ok(()) };
        (asker.view_bytes, asker.claim_bytes) =
            (asker.view_bytes + view_bytes, asker.claim_bytes + claim_bytes);
        if asker.claim_bytes > OVERRUN_BYTES {
            return Err(Refusal::new(Code::Protocol, "the peer sends claims past its window"));
        }
        self.owed.extend(
            (asker.view_bytes.max(asker.claim_bytes) >= ASK_WINDOW_BYTES / 4).then_some((link, feed)),
        );
        Ok(())
    }

    /// Opens the peers' windows. That for claims stays shut while those cannot be passed on.
    pub fn poll_transmit(&mut self, feeds: &Feeds, outbox: &mut Outbox) {
        self.owed.retain(|&(link, feed)| {
            let Some(Asker { type_id, view_bytes, claim_bytes }) = self.askers.get_mut(&(link, feed)) else {
                return false;
            };
            let has_room = feeds.has_room_for_claims(*type_id, Some(link));
            let taken = (
                std::mem::take(view_bytes) as u32,
                if has_room { std::mem::take(claim_bytes) as u32 } else { 0 },
            );
            if taken != (0, 0) {
                let answer = Answer::Taken { view_bytes: taken.0, claim_bytes: taken.1 };
                outbox.after().tell(link, &LinkMessage::Answer { feed, answer });
            }
            !has_room
        });
    }
}
