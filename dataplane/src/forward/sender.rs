//! An interface's queue, with its accounts: the memory that it takes, and what has passed through it.
//!
//! If a plain TCP interface wants 24 KiB in a row and has no backlog, they go to its socket from where they lie. Only
//! what the socket does not take is copied.

use std::sync::Arc;

use tamis_index::InterfaceId;
use tamis_wire::frame::TypeId;
use tamis_wire::message::repair::LinkMark;
use tamis_wire::message::{GapReason, Loss};

use super::boundaries::{Boundaries, Boundary, SPACING_BYTES};
use super::egress::Shared;
use super::pace::Pace;
use super::queue::{CHUNK_BYTES, Parcel, Queue};
use super::round::copy_work;
use crate::counters::{Counter, Drops, Flow, Traffic};
use crate::memory::{Charge, Term, included};

/// A run of events this long is worth a system call of its own, which spares it the copy.
const CUT_THROUGH_BYTES: usize = 24 << 10;
/// The queue of a subscriber that keeps reading may take so much from the reserve.
const BRIEF_BYTES: usize = 4 << 20;

/// Sends two slices in a row without waiting, and says how many of their bytes were taken.
pub type Outlet = Box<dyn FnMut([&[u8]; 2]) -> usize + Send>;

pub struct Sender {
    queue: Queue,
    /// Events queued since the counters were last brought up to date.
    uncounted: u64,
    needs_attention: bool,
    id: InterfaceId,
    traffic: Arc<Traffic>,
    outlet: Option<Outlet>,
    books: Box<Books>,
}

/// Kept out of the fast path's cache lines.
struct Books {
    pace: Pace,
    charge: Charge,
    /// The memory of what waits to join the queue, which is charged with it.
    side_bytes: usize,
    boundaries: Boundaries,
    /// Where in the stream the last gap notice ends.
    last_gap_end: u64,
    /// The last frames of a queue that is cut short as soon as no parcel of it is out.
    goodbye: Option<Vec<u8>>,
}

impl Sender {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        let books = Box::new(Books {
            pace: Pace::default(),
            charge: Charge::including(included::QUEUE_BYTES, traffic.account.clone()),
            side_bytes: 0,
            boundaries: Boundaries::default(),
            last_gap_end: 0,
            goodbye: None,
        });
        Self {
            queue: Queue::default(),
            uncounted: 0,
            needs_attention: false,
            id,
            traffic,
            outlet: None,
            books,
        }
    }

    pub fn id(&self) -> InterfaceId {
        self.id
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The queue, and what waits beside it.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.queue.bytes() + self.books.side_bytes
    }

    #[inline]
    pub fn is_lagging(&self) -> bool {
        self.books.pace.is_lagging()
    }

    pub fn charge(&self) -> &Charge {
        &self.books.charge
    }

    /// What its charge would come to with so many more bytes in the queue, and the term on which it would ask.
    #[inline]
    pub fn need(&self, more_bytes: usize, shared: &Shared) -> (usize, Term) {
        let bytes = self.queue.memory_bytes_with(more_bytes) + self.books.side_bytes;
        let is_brief = bytes <= BRIEF_BYTES && !self.books.pace.is_stalled(shared.now);
        (bytes, if is_brief { Term::Brief } else { Term::Lasting })
    }

    #[inline]
    pub fn can_afford(&self, more_bytes: usize, shared: &Shared) -> bool {
        let (bytes, term) = self.need(more_bytes, shared);
        self.books.charge.allows(bytes, term)
    }

    pub fn set_outlet(&mut self, outlet: Option<Outlet>) {
        self.outlet = outlet;
    }

    /// So much waits beside the queue, because its reader has fallen behind.
    pub fn handle_lag(&mut self, side_bytes: usize, shared: &mut Shared) {
        self.books.pace.handle_lag(shared.now);
        self.shut_fast_path();
        self.set_side_bytes(side_bytes, shared);
    }

    pub fn set_side_bytes(&mut self, bytes: usize, shared: &mut Shared) {
        shared.pool.memory.resize(std::mem::replace(&mut self.books.side_bytes, bytes), bytes);
        self.review(shared);
    }

    /// The fast path: takes events if they fit the open chunk.
    #[inline]
    pub fn try_push(&mut self, frames: &[u8], count: u32) -> bool {
        let fits = self.queue.try_push(frames);
        if fits {
            self.uncounted += u64::from(count);
        }
        fits
    }

    /// The next events take the slow path.
    pub fn shut_fast_path(&mut self) {
        self.queue.set_fast_path(false);
    }

    /// Queues events, or sends them from where they lie, and opens the fast path.
    #[inline]
    pub fn push(&mut self, mut frames: &[u8], count: u32, shared: &mut Shared) {
        // The fast path counts no work, so a chunk that it has filled is counted here.
        shared.round.add(copy_work(self.queue.bytes().min(CHUNK_BYTES)));
        if frames.len() >= CUT_THROUGH_BYTES
            && let Some((outlet, waiting)) = self.outlet.as_mut().zip(self.queue.only_chunk())
        {
            let sent = outlet([waiting, frames]);
            frames = &frames[sent.saturating_sub(waiting.len())..];
            self.queue.forget(sent, &mut shared.pool);
            self.count(|flow| &flow.bytes_out, sent as u64, shared);
        }
        self.write(frames, count, shared);
        self.queue.set_fast_path(true);
    }

    /// Queues whole frames, of which `events` are events.
    #[inline]
    pub fn write(&mut self, frames: &[u8], events: u32, shared: &mut Shared) {
        self.queue.write(frames, &mut shared.pool);
        self.uncounted += u64::from(events);
        self.review(shared);
    }

    pub fn send_mark(&mut self, mark: &LinkMark, shared: &mut Shared) {
        let mut frame = std::mem::take(&mut shared.mark);
        frame.clear();
        mark.put_frame(&mut frame);
        self.write(&frame, 0, shared);
        shared.mark = frame;
    }

    /// All that it has ever been given.
    #[inline]
    pub fn written_bytes(&self) -> u64 {
        self.traffic.flow.bytes_out.get() + self.queue.bytes() as u64
    }

    pub fn write_gaps(&mut self, frames: &[u8], shared: &mut Shared) {
        self.write(frames, 0, shared);
        self.books.last_gap_end = self.end().bytes;
    }

    pub fn take_parcel(&mut self, shared: &Shared) -> Option<Parcel> {
        let parcel = self.queue.take(shared.settings.send_bytes)?;
        self.books.pace.handle_offered(shared.now);
        Some(parcel)
    }

    /// A parcel is back, with this many of its bytes sent.
    pub fn handle_sent(&mut self, parcel: Parcel, bytes: usize, shared: &mut Shared) {
        self.queue.restore(parcel, bytes, &mut shared.pool);
        if bytes > 0 {
            self.count(|flow| &flow.bytes_out, bytes as u64, shared);
            self.books.pace.handle_taken(shared.now);
            self.review(shared);
        }
        if let Some(goodbye) = self.books.goodbye.take() {
            self.truncate(goodbye, shared);
        }
    }

    /// Cuts the queue short, and puts a gap notice and `goodbye` in the place of the rest.
    pub fn truncate(&mut self, goodbye: Vec<u8>, shared: &mut Shared) {
        if self.queue.is_out() {
            self.books.goodbye = Some(goodbye);
            return;
        }
        self.call_attention(shared);
        let (sent_bytes, end) = (self.traffic.flow.bytes_out.get(), self.end());
        let Some(cut) = self.books.boundaries.take_first(sent_bytes).filter(|cut| cut.bytes < end.bytes)
        else {
            return;
        };
        self.queue.truncate((cut.bytes - sent_bytes) as usize, &mut shared.pool);
        let (events, mut frames) = (end.events - cut.events, vec![]);
        self.count_drops(|drops| &drops.closing, events, shared);
        if events > 0 {
            Loss { reason: GapReason::QueueFull, count: Some(events) }.put_frame(TypeId::ANY, &mut frames);
        }
        if self.books.last_gap_end > cut.bytes {
            Loss { reason: GapReason::QueueFull, count: None }.put_frame(TypeId::ANY, &mut frames);
        }
        self.write(&[frames, goodbye].concat(), 0, shared);
    }

    /// Empties the queue for good. A parcel that is out must not come back.
    pub fn discard(&mut self, shared: &mut Shared) {
        self.queue.discard(&mut shared.pool);
        self.books.boundaries = Boundaries::default();
        self.review(shared);
        self.bring_counters_up_to_date(shared);
    }

    #[inline]
    pub fn call_attention(&mut self, shared: &mut Shared) {
        if !std::mem::replace(&mut self.needs_attention, true) {
            shared.attention.push_back(self.id);
        }
    }

    pub fn attend(&mut self, shared: &mut Shared) {
        self.needs_attention = false;
        self.bring_counters_up_to_date(shared);
    }

    #[inline]
    pub fn count(&self, counter: impl Fn(&Flow) -> &Counter, amount: u64, shared: &Shared) {
        counter(&self.traffic.flow).add(amount);
        counter(&shared.counters.flow).add(amount);
    }

    pub fn count_drops(&self, counter: impl Fn(&Drops) -> &Counter, events: u64, shared: &Shared) {
        counter(&self.traffic.drops).add(events);
        counter(&shared.counters.drops).add(events);
    }

    /// Follows every change, when the queue ends with a whole frame.
    #[inline]
    fn review(&mut self, shared: &mut Shared) {
        self.books.charge.resize(self.queue.memory_bytes_with(0) + self.books.side_bytes);
        if self.queue.bytes() >= SPACING_BYTES {
            self.books.boundaries.note(self.end(), self.traffic.flow.bytes_out.get());
        }
        self.call_attention(shared);
    }

    fn end(&self) -> Boundary {
        Boundary { bytes: self.written_bytes(), events: self.traffic.flow.events_out.get() + self.uncounted }
    }

    fn bring_counters_up_to_date(&mut self, shared: &Shared) {
        let events = std::mem::take(&mut self.uncounted);
        self.count(|flow| &flow.events_out, events, shared);
        self.traffic.queued_bytes.set(self.bytes() as u64);
    }
}
