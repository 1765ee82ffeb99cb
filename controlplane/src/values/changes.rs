//! What has just happened to some keys of one type, kept until the views have heard of it.
//!
//! A view is concerned if it wanted an old value or wants the new one, so a change touches all of those.

use std::ops::Range;

use tamis_dataplane::InterfaceId;
use tamis_wire::message::values::Version;

/// How a key stands after a change.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// It has one value, which this link has brought unless it is the router's own.
    Value {
        version: Version,
        link: Option<InterfaceId>,
    },
    Gone,
    /// It has had several values, among which each view must choose.
    Contested,
}

/// An event that a change has touched. The new value comes first.
pub(super) struct Touch {
    bytes: Range<usize>,
    pub is_first: bool,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Changes {
    bytes: Vec<u8>,
    touches: Vec<Touch>,
}

impl Changes {
    /// More than this is given back after use.
    const KEPT_BYTES: usize = 1 << 20;

    pub fn push<'a>(&mut self, outcome: Outcome, touched: impl Iterator<Item = &'a [u8]>) {
        for (nth, event) in touched.enumerate() {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(event);
            self.touches.push(Touch { bytes: start..self.bytes.len(), is_first: nth == 0, outcome });
        }
    }

    pub fn touches(&self) -> &[Touch] {
        &self.touches
    }

    pub fn bytes(&self, touch: &Touch) -> &[u8] {
        &self.bytes[touch.bytes.clone()]
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT_BYTES);
        self.touches.clear();
    }
}
