//! The frames for one reader of views, and the window that keeps them few.
//!
//! A reader whose window is shut gets nothing, and later only the newest values. So nothing is ever dropped.

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::codec::Bytes;
use tamis_wire::frame::{Kind, TypeId, put_frame};
use tamis_wire::message::history::Mark;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::{Answer, Item};

use crate::outbox::Outbox;

/// The most that may be in a client's queue.
const CLIENT_WINDOW_BYTES: usize = 256 << 10;
/// The most that a peer may have yet to deal with. It stays below what would stop that reading the link.
pub(super) const LINK_WINDOW_BYTES: usize = 128 << 10;
/// A message on a link is about one turn of a stream.
pub(super) const MESSAGE_BYTES: usize = 8 << 10;

/// A client's connection, or one feed of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub interface: InterfaceId,
    pub feed: Option<u64>,
}

pub(super) struct Outlet {
    address: Address,
    frames: Vec<u8>,
    /// Those of a link's next message.
    items: Vec<u8>,
    count: u32,
    unanswered_bytes: usize,
    /// How many of those were sent before a view that the peer had no memory for was gone.
    outdated_bytes: usize,
    /// How many of those the core will have sent when it says that the queue has drained.
    draining_bytes: Option<usize>,
    is_closed: bool,
}

impl Outlet {
    pub fn new(address: Address) -> Self {
        let (frames, items, count, unanswered_bytes, outdated_bytes, draining_bytes, is_closed) =
            Default::default();
        Self { address, frames, items, count, unanswered_bytes, outdated_bytes, draining_bytes, is_closed }
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn has_room(&self) -> bool {
        let window = if self.address.feed.is_some() { LINK_WINDOW_BYTES } else { CLIENT_WINDOW_BYTES };
        self.is_closed || self.unanswered_bytes < window
    }

    /// It takes anything from now on, and sends nothing.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// A value, or a key that has left.
    pub fn put(&mut self, type_id: TypeId, item: Item<'_>) {
        if self.is_closed {
            return;
        }
        let out = if self.address.feed.is_some() { &mut self.items } else { &mut self.frames };
        let start = out.len();
        match (self.address.feed, item.version) {
            (Some(_), _) => item.put(out),
            (None, Some(_)) => put_frame(Kind::EVENT, type_id, item.bytes, out),
            (None, None) => put_frame(Kind::LEFT, type_id, item.bytes, out),
        }
        self.unanswered_bytes += out.len() - start;
        self.count += 1;
        if self.items.len() >= MESSAGE_BYTES {
            self.end_message();
        }
    }

    /// Tells a client that it has had all the values so far.
    pub fn put_marker(&mut self) {
        Mark::Current.put_frame(&mut self.frames);
    }

    /// Tells a link's peer something, behind the values so far.
    pub fn answer(&mut self, answer: Answer) {
        self.end_message();
        if let Some(feed) = self.address.feed.filter(|_| !self.is_closed) {
            LinkMessage::Answer { feed, answer }.put_frame(&mut self.frames);
        }
    }

    /// A peer has dealt with so many bytes. Returns whether it has had the end of the last view that was shed.
    pub fn handle_taken(&mut self, bytes: usize) -> bool {
        let is_up_to_date = bytes >= self.outdated_bytes;
        self.unanswered_bytes = self.unanswered_bytes.saturating_sub(bytes);
        self.outdated_bytes = self.outdated_bytes.saturating_sub(bytes);
        is_up_to_date
    }

    /// Every key of a view that was shed has left. The peer is short of memory until it has heard all of that.
    pub fn handle_shed(&mut self) {
        self.outdated_bytes = self.unanswered_bytes;
    }

    /// A client's queue is empty.
    pub fn handle_drained(&mut self) {
        self.unanswered_bytes -= self.draining_bytes.take().unwrap_or(0);
    }

    pub fn flush(&mut self, outbox: &mut Outbox) {
        self.end_message();
        let is_due = self.address.feed.is_none() && self.unanswered_bytes >= CLIENT_WINDOW_BYTES / 2;
        let awaits_drain = is_due && self.draining_bytes.is_none();
        self.draining_bytes = self.draining_bytes.or(is_due.then_some(self.unanswered_bytes));
        if !self.frames.is_empty() || awaits_drain {
            let (frames, count) = (std::mem::take(&mut self.frames), std::mem::take(&mut self.count));
            outbox.after().push(self.address.interface, Command::Values { frames, count, awaits_drain });
        }
    }

    fn end_message(&mut self) {
        if !self.items.is_empty() {
            let items = Bytes(std::mem::take(&mut self.items));
            self.answer(Answer::Changes { items });
        }
    }
}

#[test]
fn what_a_peer_says_before_it_has_had_the_end_of_a_shed_view_is_out_of_date() {
    let mut outlet = Outlet::new(Address { interface: InterfaceId(0), feed: Some(1) });
    (0..10).for_each(|_| outlet.put(TypeId(0), Item { version: None, bytes: &[0; 100] }));
    assert!(outlet.handle_taken(100));
    outlet.handle_shed();
    let rest = outlet.unanswered_bytes;
    assert_eq!([rest - 1, 1, 0].map(|bytes| outlet.handle_taken(bytes)), [false, true, true]);
}
