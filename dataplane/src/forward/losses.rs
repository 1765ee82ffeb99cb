//! Losses that have yet to be announced.

use std::collections::BTreeMap;

use tamis_wire::frame::TypeId;
use tamis_wire::message::Loss;

/// By type and class. A known count is kept apart from an unknown one, which would swallow it.
#[derive(Default)]
pub struct Losses(BTreeMap<(TypeId, u8), Loss>);

impl Losses {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, type_id: TypeId, loss: Loss) {
        let class = (loss.reason as u8) << 1 | u8::from(loss.count.is_some());
        let add =
            |noted: &mut Loss| noted.count = noted.count.zip(loss.count).map(|(a, b)| a.saturating_add(b));
        self.0.entry((type_id, class)).and_modify(add).or_insert(loss);
    }

    /// Their gap frames. It forgets them.
    pub fn take_frames(&mut self) -> Vec<u8> {
        let mut frames = vec![];
        for ((type_id, _), loss) in std::mem::take(&mut self.0) {
            loss.put_frame(type_id, &mut frames);
        }
        frames
    }
}
