//! What one core passes to another: a burst once, however many of that core's interfaces want it.
//!
//! A batch is a stream of frames of the kinds below, which carry an interface where others carry a
//! type: `FROM a, BURST, TO b, TO c`.

use tamis_index::{Delivery, InterfaceId};
use tamis_wire::frame::{Frame, Header, Kind, TypeId};

use super::burst::Burst;
use crate::Placement;

/// What follows comes from this interface.
const FROM: Kind = Kind(0x80);
/// The body is a burst's frames.
const BURST: Kind = Kind(0x81);
/// The body has a bit for each frame of the last burst that is for this interface.
const TO: Kind = Kind(0x82);
/// This publisher must wait for the last `FROM`.
const HOLD: Kind = Kind(0x83);
/// It need wait for it no longer.
const RELEASE: Kind = Kind(0x84);
/// As `TO`, for frames that have yet to be tested.
const DEFER: Kind = Kind(0x85);
/// The body is the work that this interface's filters have cost the sending core.
const SPENT: Kind = Kind(0x86);

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    from: Option<InterfaceId>,
    /// The number of the last burst that was written.
    burst: u64,
}

impl Batch {
    #[inline]
    fn put(&mut self, kind: Kind, interface: InterfaceId, body: &[u8]) {
        self.bytes.extend_from_slice(&Header::new(kind, TypeId(interface.0), body.len()).to_bytes());
        self.bytes.extend_from_slice(body);
    }

    #[inline]
    fn put_source(&mut self, from: InterfaceId) {
        if self.from.replace(from) != Some(from) || self.bytes.is_empty() {
            self.put(FROM, from, &[]);
        }
    }
}

/// One core's batches for every core, itself included.
pub struct Handoff {
    placement: Placement,
    batches: Vec<Batch>,
    burst: u64,
}

impl Handoff {
    pub fn new(placement: Placement) -> Self {
        Self { placement, batches: (0..placement.cores()).map(|_| Batch::default()).collect(), burst: 0 }
    }

    pub fn batch_for(&mut self, core: usize) -> &mut Vec<u8> {
        &mut self.batches[core].bytes
    }

    /// The deliveries that follow are all of one burst.
    #[inline]
    pub fn next_burst(&mut self) {
        self.burst += 1;
    }

    #[inline]
    pub fn deliver(&mut self, from: InterfaceId, delivery: Delivery, burst: &Burst<'_>) {
        self.put(TO, from, delivery, burst);
    }

    pub fn defer(&mut self, from: InterfaceId, delivery: Delivery, burst: &Burst<'_>) {
        self.put(DEFER, from, delivery, burst);
    }

    pub fn report_spent(&mut self, interface: InterfaceId, work: u64) {
        self.batches[self.placement.core(interface)].put(SPENT, interface, &work.to_ne_bytes());
    }

    #[inline]
    fn put(&mut self, kind: Kind, from: InterfaceId, delivery: Delivery, burst: &Burst<'_>) {
        let batch = &mut self.batches[self.placement.core(delivery.interface)];
        if std::mem::replace(&mut batch.burst, self.burst) != self.burst {
            batch.put_source(from);
            batch.put(BURST, from, burst.frames());
        }
        batch.put(kind, delivery.interface, &delivery.events.to_ne_bytes());
    }

    pub fn hold(&mut self, holder: InterfaceId, publisher: InterfaceId, held: bool) {
        let batch = &mut self.batches[self.placement.core(publisher)];
        batch.put_source(holder);
        batch.put(if held { HOLD } else { RELEASE }, publisher, &[]);
    }
}

pub enum Record<'a> {
    Deliver { from: InterfaceId, delivery: Delivery, burst: &'a Burst<'a> },
    Defer { from: InterfaceId, delivery: Delivery, burst: &'a Burst<'a> },
    Spent { interface: InterfaceId, work: u64 },
    Hold { holder: InterfaceId, publisher: InterfaceId, held: bool },
}

pub fn read(mut batch: &[u8], mut each: impl FnMut(Record<'_>)) {
    let (mut from, mut burst) = (InterfaceId(0), Burst::at(&[]));
    while let Some(Frame { header, body }) = Frame::split_off(&mut batch) {
        let interface = InterfaceId(header.type_id().0);
        let delivery = || Delivery { interface, events: bytemuck::pod_read_unaligned(body) };
        match header.kind() {
            FROM => from = interface,
            BURST => burst = Burst::of(body),
            TO => each(Record::Deliver { from, delivery: delivery(), burst: &burst }),
            DEFER => each(Record::Defer { from, delivery: delivery(), burst: &burst }),
            SPENT => each(Record::Spent { interface, work: bytemuck::pod_read_unaligned(body) }),
            kind => each(Record::Hold { holder: from, publisher: interface, held: kind == HOLD }),
        }
    }
}
