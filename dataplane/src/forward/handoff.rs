//! What one core passes to another: a frame once, however many of that core's interfaces want it.
//!
//! A batch is a stream of frames. Those of the kinds below have no body, and carry an interface
//! where others carry a type: `FROM a, EVENT, TO b, TO c`.

use tamis_index::InterfaceId;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};

use crate::Placement;

/// What follows comes from this interface.
const FROM: Kind = Kind(0x80);
/// The last event or gap is for this interface.
const TO: Kind = Kind(0x81);
/// This publisher must wait for the last `FROM`.
const HOLD: Kind = Kind(0x82);
/// It need wait for it no longer.
const RELEASE: Kind = Kind(0x83);

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    from: Option<InterfaceId>,
    /// The number of the last frame that was written.
    frame: u64,
}

impl Batch {
    #[inline]
    fn mark(&mut self, kind: Kind, interface: InterfaceId) {
        self.bytes.extend_from_slice(&Header::new(kind, TypeId(interface.0), 0).to_bytes());
    }

    #[inline]
    fn mark_source(&mut self, from: InterfaceId) {
        if self.from.replace(from) != Some(from) || self.bytes.is_empty() {
            self.mark(FROM, from);
        }
    }
}

/// One core's batches for every core, itself included.
pub struct Handoff {
    placement: Placement,
    batches: Vec<Batch>,
    frame: u64,
}

impl Handoff {
    pub fn new(placement: Placement) -> Self {
        Self { placement, batches: (0..placement.cores()).map(|_| Batch::default()).collect(), frame: 0 }
    }

    pub fn batch_for(&mut self, core: usize) -> &mut Vec<u8> {
        &mut self.batches[core].bytes
    }

    /// The deliveries that follow are all of one frame.
    #[inline]
    pub fn next_frame(&mut self) {
        self.frame += 1;
    }

    #[inline]
    pub fn deliver(&mut self, from: InterfaceId, to: InterfaceId, frame: Frame<'_>) {
        let batch = &mut self.batches[self.placement.core(to)];
        if std::mem::replace(&mut batch.frame, self.frame) != self.frame {
            batch.mark_source(from);
            batch.bytes.extend_from_slice(&frame.header.to_bytes());
            batch.bytes.extend_from_slice(frame.body);
        }
        batch.mark(TO, to);
    }

    pub fn hold(&mut self, holder: InterfaceId, publisher: InterfaceId, held: bool) {
        let batch = &mut self.batches[self.placement.core(publisher)];
        batch.mark_source(holder);
        batch.mark(if held { HOLD } else { RELEASE }, publisher);
    }
}

pub enum Record<'a> {
    Deliver { from: InterfaceId, to: InterfaceId, frame: Frame<'a> },
    Hold { holder: InterfaceId, publisher: InterfaceId, held: bool },
}

pub fn records(mut batch: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let (mut from, mut last) = (InterfaceId(0), None);
    std::iter::from_fn(move || {
        loop {
            let frame = Frame::split_off(&mut batch)?;
            let named = InterfaceId(frame.header.type_id().0);
            match frame.header.kind() {
                FROM => from = named,
                TO => return Some(Record::Deliver { from, to: named, frame: last? }),
                kind @ (HOLD | RELEASE) => {
                    return Some(Record::Hold { holder: from, publisher: named, held: kind == HOLD });
                }
                _ => last = Some(frame),
            }
        }
    })
}
