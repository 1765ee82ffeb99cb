//! The count of what crosses links.

use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::LinkMessage;

/// What routers have read from other routers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkTraffic {
    /// Events, once for each link that they crossed.
    pub events: u64,
    /// Control messages, heartbeats aside.
    pub control_messages: u64,
    /// Their size.
    pub control_bytes: u64,
}

impl LinkTraffic {
    pub(super) fn count(&mut self, frame: Frame<'_>) {
        // Only short messages are decoded, to save time.
        let is_heartbeat =
            || frame.body.len() < 8 && matches!(frame.decode(), Ok(LinkMessage::Heartbeat { .. }));
        match frame.header.kind() {
            Kind::EVENT => self.events += 1,
            Kind::LINK if is_heartbeat() => {}
            _ => {
                self.control_messages += 1;
                self.control_bytes += frame.header.frame_bytes() as u64;
            }
        }
    }
}
