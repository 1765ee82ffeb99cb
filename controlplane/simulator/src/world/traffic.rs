//! The count of what crosses links.

use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::LinkMessage;

/// What routers have read from other routers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkTraffic {
    /// Events, once for each link that they crossed.
    pub events: u64,
    /// Requests for a page of history.
    pub fetches: u64,
    /// Other control messages, heartbeats aside.
    pub control_messages: u64,
    /// Their size.
    pub control_bytes: u64,
    /// The size of everything but heartbeats: events, the marks and gaps between them, and control messages.
    pub bytes: u64,
}

impl LinkTraffic {
    pub(super) fn count(&mut self, frame: Frame<'_>) {
        // Only short messages are decoded, to save time.
        let is_short = frame.header.kind() == Kind::LINK && frame.body.len() < 512;
        match (frame.header.kind(), is_short.then(|| frame.decode())) {
            (Kind::EVENT, _) => self.events += 1,
            (Kind::MARK | Kind::GAP, _) => {}
            (_, Some(Ok(LinkMessage::Heartbeat { .. }))) => return,
            (_, Some(Ok(LinkMessage::Fetch { .. }))) => self.fetches += 1,
            _ => {
                self.control_messages += 1;
                self.control_bytes += frame.header.frame_bytes() as u64;
            }
        }
        self.bytes += frame.header.frame_bytes() as u64;
    }
}
