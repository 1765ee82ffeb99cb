//! What one core passes to another: a burst once, however many of that core's interfaces want it.
//!
//! A batch is a stream of frames of the kinds below, which carry an interface where others carry a
//! type: `FROM a, BURST, STAMP, TO b, TO c`.

use tamis_index::{Delivery, InterfaceId};
use tamis_wire::codec::{Codec, DecodeError, Reader};
use tamis_wire::frame::{Frame, Header, Kind, TypeId, put_message};
use tamis_wire::message::repair::Page;

use super::burst::Burst;
use super::runs::{Feeder, Run};
use super::sources::Stretch;
use crate::{Placement, Ticket};

/// What follows comes from this interface.
const FROM: Kind = Kind(0x80);
/// The body is a burst's frames.
const BURST: Kind = Kind(0x81);
/// The body has a bit for each frame of the last burst that is for this interface.
const TO: Kind = Kind(0x82);
/// This publisher, or the stream of this link that the body names, must wait for the last `FROM`.
const HOLD: Kind = Kind(0x83);
/// It need wait for it no longer.
const RELEASE: Kind = Kind(0x84);
/// As `TO`, for frames that have yet to be tested.
const DEFER: Kind = Kind(0x85);
/// The body is the work that this interface's filters have cost the sending core.
const SPENT: Kind = Kind(0x86);
/// The body is the stamp of the last burst.
const STAMP: Kind = Kind(0x87);
/// The body is a source's stream, a number, a count and an `nth`, and then the frames that this interface has sent as those.
const STRETCH: Kind = Kind(0x88);
/// The body is how many of this interface's events were repeats.
const REPEATS: Kind = Kind(0x89);
/// The body is an origin and an arrival. All before that, of its core with this number, have been handed over.
const HEAD: Kind = Kind(0x8a);
/// The body is a ticket, and a run of that page for this interface.
const FETCHED: Kind = Kind(0x8b);
/// The body is a ticket, and the end of that page.
const PAGE: Kind = Kind(0x8c);
/// The body is a source's stream, and control frames that this publisher of it has sent. They are to go back.
const RELAY: Kind = Kind(0x8d);
/// The same on their way back, or keyed runs that the source's home has made.
const CONTROL: Kind = Kind(0x8e);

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
        self.put_parts(kind, interface, [body, &[]]);
    }

    #[inline]
    fn put_parts(&mut self, kind: Kind, interface: InterfaceId, body: [&[u8]; 2]) {
        // An empty batch is a new one, whose reader knows of no `FROM`.
        self.from = self.from.filter(|_| !self.bytes.is_empty());
        let header = Header::new(kind, TypeId(interface.0), body[0].len() + body[1].len());
        [&header.to_bytes(), body[0], body[1]]
            .into_iter()
            .for_each(|part| self.bytes.extend_from_slice(part));
    }

    #[inline]
    fn put_source(&mut self, from: InterfaceId) {
        if self.from != Some(from) || self.bytes.is_empty() {
            self.put(FROM, from, &[]);
            self.from = Some(from);
        }
    }
}

/// One core's batches for every core, itself included.
pub struct Handoff {
    placement: Placement,
    batches: Vec<Batch>,
    burst: u64,
    scratch: Vec<u8>,
}

impl Handoff {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            batches: (0..placement.cores()).map(|_| Batch::default()).collect(),
            burst: 0,
            scratch: vec![],
        }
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

    pub fn report_repeats(&mut self, interface: InterfaceId, events: u64) {
        self.batches[self.placement.core(interface)].put(REPEATS, interface, &events.to_ne_bytes());
    }

    /// Tells every core how far one of an origin's cores has come.
    pub fn report_head(&mut self, origin: u64, core: u8, head: u64) {
        for batch in &mut self.batches {
            batch.put(HEAD, InterfaceId(core.into()), bytemuck::bytes_of(&[origin, head]));
        }
    }

    pub fn pass_fetched(&mut self, to: InterfaceId, ticket: Ticket, run: Run<'_>) {
        let head = &mut self.scratch;
        head.clear();
        ticket.put(head);
        run.count.put(head);
        run.is_tested.put(head);
        run.stamp.put(head);
        (run.frames.len() as u32).put(head);
        self.batches[self.placement.core(to)].put_parts(FETCHED, to, [head, run.frames]);
    }

    pub fn pass_page(&mut self, to: InterfaceId, ticket: Ticket, page: &Option<Page>) {
        self.scratch.clear();
        ticket.put(&mut self.scratch);
        page.put(&mut self.scratch);
        self.batches[self.placement.core(to)].put(PAGE, to, &self.scratch);
    }

    /// Passes what a copy of a source has sent to that source's `home`.
    pub fn pass_stretch(
        &mut self,
        home: usize,
        stream: u32,
        Stretch { from, number, count, nth, frames }: Stretch<&[u8]>,
    ) {
        let head = [stream.into(), number, count, nth];
        self.batches[home].put_parts(STRETCH, from, [bytemuck::bytes_of(&head), frames]);
    }

    /// Sends a publisher's control frames round by its source's `home`, so that they stay behind its keyed runs.
    pub fn relay(&mut self, home: usize, from: InterfaceId, stream: u32, frames: &[u8]) {
        self.batches[home].put_parts(RELAY, from, [&stream.to_ne_bytes(), frames]);
    }

    /// Passes control frames from a source's home to its publisher's core.
    pub fn pass_control(&mut self, to: InterfaceId, stream: u32, frames: &[u8]) {
        self.batches[self.placement.core(to)].put_parts(CONTROL, to, [&stream.to_ne_bytes(), frames]);
    }

    #[inline]
    fn put(&mut self, kind: Kind, from: InterfaceId, delivery: Delivery, burst: &Burst<'_>) {
        let batch = &mut self.batches[self.placement.core(delivery.interface)];
        if std::mem::replace(&mut batch.burst, self.burst) != self.burst {
            batch.put_source(from);
            batch.put(BURST, from, burst.frames());
            if let Some(stamp) = burst.stamp() {
                put_message(STAMP, TypeId(0), &stamp, &mut batch.bytes);
            }
        }
        batch.put(kind, delivery.interface, &delivery.events.to_ne_bytes());
    }

    pub fn hold(&mut self, holder: InterfaceId, feeder: Feeder, held: bool) {
        let batch = &mut self.batches[self.placement.core(feeder.interface)];
        batch.put_source(holder);
        batch.put(
            if held { HOLD } else { RELEASE },
            feeder.interface,
            bytemuck::bytes_of(&[feeder.origin, feeder.stream.into()]),
        );
    }
}

pub enum Record<'a> {
    Deliver { from: InterfaceId, delivery: Delivery, burst: &'a Burst<'a> },
    Defer { from: InterfaceId, delivery: Delivery, burst: &'a Burst<'a> },
    Spent { interface: InterfaceId, work: u64 },
    Stretch { stream: u32, stretch: Stretch<&'a [u8]> },
    Repeats { interface: InterfaceId, events: u64 },
    Relay { to: InterfaceId, stream: u32, frames: &'a [u8] },
    Control { to: InterfaceId, stream: u32, frames: &'a [u8] },
    Head { origin: u64, core: u8, head: u64 },
    Hold { holder: InterfaceId, feeder: Feeder, held: bool },
    Fetched { to: InterfaceId, ticket: Ticket, run: Run<'a> },
    Page { to: InterfaceId, ticket: Ticket, page: Option<Page> },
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
            STAMP => burst = burst.stamped(Reader::new(body).get().ok()),
            STRETCH => {
                let (head, frames) = body.split_at(size_of::<[u64; 4]>());
                let [stream, number, count, nth]: [u64; 4] = bytemuck::pod_read_unaligned(head);
                each(Record::Stretch {
                    stream: stream as u32,
                    stretch: Stretch { from: interface, number, count, nth, frames },
                });
            }
            REPEATS => each(Record::Repeats { interface, events: bytemuck::pod_read_unaligned(body) }),
            kind @ (RELAY | CONTROL) => {
                let (stream, frames) = body.split_at(size_of::<u32>());
                let (to, stream) = (interface, bytemuck::pod_read_unaligned(stream));
                each(if kind == RELAY {
                    Record::Relay { to, stream, frames }
                } else {
                    Record::Control { to, stream, frames }
                });
            }
            HEAD => {
                let [origin, head] = bytemuck::pod_read_unaligned(body);
                each(Record::Head { origin, core: interface.0 as u8, head });
            }
            kind @ (FETCHED | PAGE) => {
                each(read_of_page(kind, interface, body).expect("a core has written it"))
            }
            kind => {
                let [origin, stream] = bytemuck::pod_read_unaligned(body);
                let feeder = Feeder { interface, origin, stream: stream as u32 };
                each(Record::Hold { holder: from, feeder, held: kind == HOLD });
            }
        }
    }
}

fn read_of_page(kind: Kind, to: InterfaceId, body: &[u8]) -> Result<Record<'_>, DecodeError> {
    let mut body = Reader::new(body);
    let ticket = body.get()?;
    if kind == PAGE {
        return Ok(Record::Page { to, ticket, page: body.get()? });
    }
    let (count, is_tested, stamp) = (body.get()?, body.get()?, body.get()?);
    Ok(Record::Fetched { to, ticket, run: Run { frames: body.counted()?, count, is_tested, stamp } })
}
