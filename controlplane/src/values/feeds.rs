//! What this router asks of others. A **feed** is one keyed type on one link that leads to its origins. It carries each
//! view that does not come from that link, and the claims of the origins on this side.

use std::collections::{BTreeMap, VecDeque};

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::codec::Bytes;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::{Ask, Item};

use super::outlet::{LINK_WINDOW_BYTES, MESSAGE_BYTES};
use super::views::Views;
use crate::outbox::Outbox;

/// The most that a peer may have yet to deal with, of views and of claims each.
pub(super) const ASK_WINDOW_BYTES: usize = 48 << 10;

pub(super) struct Feed {
    id: u64,
    holder: u32,
    /// Whether its peer may learn of any key. A token's filter would be no bar to a claim.
    takes_claims: bool,
    is_refused: bool,
    /// The slots of the views that have changed, oldest first.
    unsent: VecDeque<usize>,
    /// Those, and the ones that await their level, with the serial that was sent.
    unanswered: BTreeMap<usize, Option<u64>>,
    /// Messages that wait for the window.
    claims: VecDeque<Vec<u8>>,
    owes_reclaim: bool,
    view_bytes: usize,
    claim_bytes: usize,
    /// The changes that have come and that the peer has yet to be told of.
    taken_bytes: usize,
}

#[derive(Default)]
pub(super) struct Feeds {
    feeds: BTreeMap<(TypeId, InterfaceId), Feed>,
    by_id: BTreeMap<u64, (TypeId, InterfaceId)>,
    last_id: u64,
    /// The slots of the views that may have been answered by every feed.
    ripe: VecDeque<usize>,
}

impl Feeds {
    pub fn count(&self, type_id: TypeId) -> usize {
        self.of_type(type_id).count()
    }

    pub fn contains(&self, type_id: TypeId, link: InterfaceId) -> bool {
        self.feeds.contains_key(&(type_id, link))
    }

    /// The type and the holder of a link's feed, unless that has closed.
    pub fn find(&self, link: InterfaceId, id: u64) -> Option<(TypeId, u32)> {
        let place = self.by_id.get(&id).filter(|(_, own)| *own == link)?;
        Some((place.0, self.feeds[place].holder))
    }

    /// Whether no view awaits anything.
    pub fn are_level(&self) -> bool {
        self.feeds.values().all(|feed| feed.unanswered.is_empty())
    }

    pub fn open(
        &mut self,
        place: (TypeId, InterfaceId),
        holder: u32,
        takes_claims: bool,
        views: &Views,
        outbox: &mut Outbox,
    ) {
        self.last_id += 1;
        let (id, (type_id, link)) = (self.last_id, place);
        let is_foreign =
            |&slot: &usize| views.question(slot).is_some_and(|question| question.link != Some(link));
        let unsent = VecDeque::from_iter(views.slots_of(type_id).filter(is_foreign));
        let unanswered = unsent.iter().map(|&slot| (slot, None)).collect();
        let (claims, is_refused, owes_reclaim, view_bytes, claim_bytes, taken_bytes) = Default::default();
        let feed = Feed {
            id,
            holder,
            takes_claims,
            is_refused,
            unsent,
            unanswered,
            claims,
            owes_reclaim,
            view_bytes,
            claim_bytes,
            taken_bytes,
        };
        self.feeds.insert(place, feed);
        self.by_id.insert(id, place);
        outbox.after().tell(link, &LinkMessage::Ask { feed: id, ask: Ask::Open { type_id } });
    }

    /// Returns its holder, if there was such a feed. The peer is told if there is an `outbox`.
    pub fn close(&mut self, type_id: TypeId, link: InterfaceId, outbox: Option<&mut Outbox>) -> Option<u32> {
        let Feed { id, holder, unanswered, .. } = self.feeds.remove(&(type_id, link))?;
        self.by_id.remove(&id);
        self.ripe.extend(unanswered.into_keys());
        outbox.map(|outbox| outbox.after().tell(link, &LinkMessage::Ask { feed: id, ask: Ask::Close }));
        Some(holder)
    }

    /// The view in a slot has come, moved or gone. Its reader may be this link.
    pub fn handle_view(&mut self, slot: usize, type_id: TypeId, link: Option<InterfaceId>) {
        for feed in self.others(type_id, link) {
            if feed.unanswered.insert(slot, None) != Some(None) {
                feed.unsent.push_back(slot);
            }
        }
        self.ripe.push_back(slot);
    }

    /// Sends each view of a type once more. Its answer then includes the origins that have come into reach.
    pub fn ask_again(&mut self, type_id: TypeId, views: &Views) {
        for (slot, question) in views.slots_of(type_id).filter_map(|slot| Some((slot, views.question(slot)?)))
        {
            self.handle_view(slot, type_id, question.link);
        }
    }

    /// Passes a claim toward every origin of its type, but for those beyond the link that it came by.
    pub fn claim(&mut self, type_id: TypeId, from: Option<InterfaceId>, item: Item<'_>) {
        for Feed { claims, .. } in self.others(type_id, from).filter(|feed| feed.takes_claims) {
            if claims.back().is_none_or(|message| message.len() >= MESSAGE_BYTES) {
                claims.push_back(vec![]);
            }
            claims.back_mut().into_iter().for_each(|message| item.put(message));
        }
    }

    /// Whether few enough of those wait for more to be taken on.
    pub fn has_room_for_claims(&self, type_id: TypeId, from: Option<InterfaceId>) -> bool {
        self.of_type(type_id)
            .all(|(link, feed)| Some(link) == from || feed.claims.len() * MESSAGE_BYTES < ASK_WINDOW_BYTES)
    }

    /// Has those origins claim all of their keys again.
    pub fn reclaim(&mut self, type_id: TypeId, from: Option<InterfaceId>) {
        self.others(type_id, from).for_each(|feed| feed.owes_reclaim = true);
    }

    pub fn handle_refused(&mut self, type_id: TypeId, link: InterfaceId) {
        if let Some(feed) = self.feeds.get_mut(&(type_id, link)) {
            (feed.is_refused, feed.unsent, feed.claims) = (true, VecDeque::new(), VecDeque::new());
            self.ripe.extend(std::mem::take(&mut feed.unanswered).into_keys());
        }
    }

    pub fn handle_level(&mut self, type_id: TypeId, link: InterfaceId, slot: usize, serial: u64) {
        let feed = self.feeds.get_mut(&(type_id, link));
        if let Some(feed) = feed.filter(|feed| feed.unanswered.get(&slot) == Some(&Some(serial))) {
            feed.unanswered.remove(&slot);
            self.ripe.push_back(slot);
        }
    }

    /// The peer has dealt with so many bytes.
    pub fn handle_taken(&mut self, type_id: TypeId, link: InterfaceId, view_bytes: u32, claim_bytes: u32) {
        self.feeds.entry((type_id, link)).and_modify(|feed| {
            feed.view_bytes = feed.view_bytes.saturating_sub(view_bytes as usize);
            feed.claim_bytes = feed.claim_bytes.saturating_sub(claim_bytes as usize);
        });
    }

    /// So many bytes of changes have been dealt with, perhaps with too little memory.
    pub fn handle_changes(
        &mut self,
        type_id: TypeId,
        link: InterfaceId,
        bytes: usize,
        is_full: bool,
        outbox: &mut Outbox,
    ) {
        let Some(feed) = self.feeds.get_mut(&(type_id, link)) else { return };
        feed.taken_bytes += bytes;
        if is_full || feed.taken_bytes >= LINK_WINDOW_BYTES / 4 {
            let ask = Ask::Taken { bytes: std::mem::take(&mut feed.taken_bytes) as u32, is_full };
            outbox.after().tell(link, &LinkMessage::Ask { feed: feed.id, ask });
        }
    }

    /// The next view that every feed has answered.
    pub fn poll_answered(&mut self, views: &Views) -> Option<usize> {
        while let Some(slot) = self.ripe.pop_front() {
            let mut feeds = views.question(slot).map(|question| self.of_type(question.type_id));
            if feeds.as_mut().is_some_and(|feeds| feeds.all(|(_, feed)| !feed.unanswered.contains_key(&slot)))
            {
                return Some(slot);
            }
        }
        None
    }

    /// Sends what the windows have room for.
    pub fn poll_transmit(&mut self, views: &Views, outbox: &mut Outbox) {
        for (&(type_id, link), feed) in &mut self.feeds {
            let frames = feed.poll_frames(type_id, link, views);
            if !frames.is_empty() {
                outbox.after().push(link, Command::Values { frames, count: 0, awaits_drain: false });
            }
        }
    }

    fn of_type(&self, type_id: TypeId) -> impl Iterator<Item = (InterfaceId, &Feed)> {
        let feeds = self.feeds.range((type_id, InterfaceId(0))..=(type_id, InterfaceId(u32::MAX)));
        feeds.map(|(&(_, link), feed)| (link, feed))
    }

    fn others(&mut self, type_id: TypeId, link: Option<InterfaceId>) -> impl Iterator<Item = &mut Feed> {
        let feeds = self.feeds.range_mut((type_id, InterfaceId(0))..=(type_id, InterfaceId(u32::MAX)));
        feeds.filter(move |((_, own), feed)| Some(*own) != link && !feed.is_refused).map(|(_, feed)| feed)
    }
}

impl Feed {
    fn poll_frames(&mut self, type_id: TypeId, link: InterfaceId, views: &Views) -> Vec<u8> {
        let (feed, mut frames) = (self.id, vec![]);
        while self.view_bytes + frames.len() < ASK_WINDOW_BYTES
            && let Some(slot) = self.unsent.pop_front()
        {
            // The slot may be another view's by now.
            let question = views.question(slot).filter(|it| it.type_id == type_id && it.link != Some(link));
            let ask = match question {
                Some(question) => {
                    self.unanswered.insert(slot, Some(question.serial));
                    Ask::View { id: slot as u64, serial: question.serial, boxes: question.boxes.to_vec() }
                }
                None => {
                    self.unanswered.remove(&slot);
                    Ask::Forget { id: slot as u64 }
                }
            };
            LinkMessage::Ask { feed, ask }.put_frame(&mut frames);
        }
        self.view_bytes += frames.len();
        if std::mem::take(&mut self.owes_reclaim) {
            LinkMessage::Ask { feed, ask: Ask::Reclaim }.put_frame(&mut frames);
        }
        while let Some(items) = self.claims.pop_front_if(|_| self.claim_bytes < ASK_WINDOW_BYTES) {
            self.claim_bytes += items.len();
            LinkMessage::Ask { feed, ask: Ask::Claims { items: Bytes(items) } }.put_frame(&mut frames);
        }
        frames
    }
}
