//! The receiving side of an interface: what it may send, and whether more is read from it.

use std::sync::Arc;

use foldhash::HashMap;
use tamis_index::{InterfaceId, Table};
use tamis_store::{Recorder, Stream, TrackId};
use tamis_wire::frame::{Header, TypeId, put_event};
use tamis_wire::message::{Refusal, Reply};

use super::egress::{Egress, Shared};
use super::link::LinkInput;
use super::numbering::{Numbering, SourceCopy};
use super::round::{NOTICE_WORK, QUANTUM, Round, copy_work};
use super::sources::Stretch;
use crate::counters::Traffic;
use crate::memory::{Charge, Term, included};
use crate::{KeyedRun, Notice, Quota, Role, Routes};

/// An interface is not read while the control plane has this much of its requests still to do.
const CONTROL_BACKLOG_BYTES: usize = 256 << 10;
/// Keyed events are passed on once there is this much of them. A larger batch would be copied as it grew, and the
/// allocator would split a huge page to trim it.
const KEYED_BATCH_BYTES: usize = 16 << 10;
/// An event of a source is charged this much in advance, for its matching on the source's home core.
const SOURCE_WORK: usize = 16;

pub struct Input {
    id: InterfaceId,
    role: Role,
    ended: bool,
    /// The types that it may publish, by the id under which it sends them.
    admitted: HashMap<TypeId, TypeId>,
    numbering: Numbering,
    /// There is one if it is a link, or was.
    link: Option<Box<LinkInput>>,
    /// Its stream's count of failures to store, as far as it need not hear of them.
    storage_failures: u64,
    /// Whether its events travel in datagrams.
    sends_datagrams: bool,
    lost_events: u64,
    /// Whether it is a client that has published, and whose subscribers have not been told of a break.
    is_in_mid_stream: bool,
    /// Control frames that have yet to be passed on.
    control: Vec<u8>,
    /// Whether it has published a keyed type, whose events are copied among those.
    has_keyed: bool,
    /// For those that the control plane has yet to serve.
    control_backlog: Charge,
    /// The `block` subscribers that hold it back.
    holders: Vec<InterfaceId>,
    /// Whether bytes of its wait for a later round.
    has_stash: bool,
    /// The last round in which it had input, and its work in that.
    spent: (u64, usize),
    traffic: Arc<Traffic>,
}

impl Input {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        Self {
            id,
            role: Role::Stranger,
            ended: false,
            admitted: HashMap::default(),
            numbering: Numbering::None,
            link: None,
            storage_failures: 0,
            sends_datagrams: false,
            lost_events: 0,
            is_in_mid_stream: false,
            control: vec![],
            has_keyed: false,
            control_backlog: Charge::including(included::REQUEST_BYTES, traffic.account.clone()),
            holders: vec![],
            has_stash: false,
            spent: (0, 0),
            traffic,
        }
    }

    #[inline]
    pub fn id(&self) -> InterfaceId {
        self.id
    }

    #[inline]
    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    #[inline]
    pub fn role(&self) -> Role {
        self.role
    }

    #[inline]
    pub fn is_link(&self) -> bool {
        matches!(self.role, Role::Link { .. })
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Returns the role that it had.
    pub fn set_role(&mut self, role: Role) -> Role {
        if let Role::Link { .. } = role {
            self.link.get_or_insert_with(|| Box::new(LinkInput::new(self.id)));
        }
        std::mem::replace(&mut self.role, role)
    }

    #[inline]
    pub fn link(&mut self) -> Option<&mut LinkInput> {
        self.link.as_deref_mut()
    }

    pub fn end(&mut self, shared: &mut Shared) {
        self.ended = true;
        self.numbering.leave(&mut shared.recorder);
        self.link.iter_mut().for_each(|link| link.set_numbered(None, shared));
    }

    /// The track on which its events are numbered. A link's have their numbers, and so do a source's.
    #[inline]
    pub fn track(&mut self, type_id: TypeId, recorder: &mut Recorder) -> Option<TrackId> {
        match self.numbering {
            Numbering::Track(track) => Some(track),
            Numbering::None if self.role == Role::Client && !self.ended => self.join(type_id, recorder),
            _ => None,
        }
    }

    #[cold]
    fn join(&mut self, type_id: TypeId, recorder: &mut Recorder) -> Option<TrackId> {
        let token = self.traffic.account.quota().map_or("", |quota| quota.token());
        let track = self.numbering.join(&token.into(), type_id, recorder);
        self.storage_failures = recorder.stream(track).failures();
        Some(track)
    }

    pub fn set_source(&mut self, stream: Arc<Stream>, home: usize) {
        if matches!(self.numbering, Numbering::None) && !self.ended {
            self.numbering = Numbering::Source(Box::new(SourceCopy::new(stream, home)));
        }
    }

    /// The copy of a source that it publishes, if it does.
    #[inline]
    pub fn copy(&mut self) -> Option<&mut SourceCopy> {
        self.numbering.copy()
    }

    /// Numbers `count` events of a source, and sends their frames to its home, after any types that are new to it.
    pub fn pass_home(&mut self, count: u64, frames: &[u8], shared: &mut Shared) {
        let (from, nth, types) = (self.id, self.events_sent() + 1, self.admitted.len());
        let Some(copy) = self.copy() else { return };
        let (home, stream, is_gap) = (copy.home(), copy.stream().id(), count == 0 && !frames.is_empty());
        let number = if is_gap { 0 } else { copy.take(count) };
        if !is_gap && copy.handle_types(types) {
            for type_id in self.admitted_types() {
                let mut frames = vec![];
                put_event(type_id, &[], &mut frames);
                shared.handoff.pass_stretch(
                    home,
                    stream,
                    Stretch { from, number, count: 0, nth, frames: &frames },
                );
                shared.round.add(NOTICE_WORK);
            }
        }
        shared.handoff.pass_stretch(home, stream, Stretch { from, number, count, nth, frames });
        shared.round.add((count as usize).min(frames.len()) * SOURCE_WORK + copy_work(frames.len()));
    }

    /// Whether all of its events so far have been recorded.
    pub fn is_recorded(&mut self) -> bool {
        self.copy().is_none_or(|copy| copy.is_merged())
    }

    /// Whether some of its stream has failed to reach the disk, since the last call.
    pub fn poll_storage_failure(&mut self, recorder: &Recorder) -> bool {
        let failures = self.numbering.stream(recorder).map_or(0, |stream| stream.failures());
        std::mem::replace(&mut self.storage_failures, failures) != failures
    }

    pub fn admit(&mut self, sent_as: TypeId, type_id: Option<TypeId>) {
        match type_id {
            Some(type_id) => self.admitted.insert(sent_as, type_id),
            None => self.admitted.remove(&sent_as),
        };
    }

    /// The type as which events are taken that it sends under this id.
    #[inline]
    pub fn admitted(&self, sent_as: TypeId) -> Option<TypeId> {
        self.admitted.get(&sent_as).copied().filter(|_| self.role != Role::Link { forwarding: false })
    }

    /// That type for a frame, with its filters.
    #[inline]
    pub fn admitted_table<'r>(&self, header: Header, routes: &'r Routes) -> Option<(TypeId, &'r Table)> {
        let type_id = self.admitted(header.type_id())?;
        Some((type_id, routes.filters.table(type_id)?))
    }

    pub fn admitted_types(&self) -> Vec<TypeId> {
        let mut types: Vec<TypeId> = self.admitted.values().copied().collect();
        types.sort_unstable();
        types
    }

    /// The quota of its token, if that limits its events. A link's does not.
    #[inline]
    pub fn event_quota(&self) -> Option<Arc<Quota>> {
        self.traffic.account.quota().filter(|quota| quota.limits_events() && !self.is_link()).cloned()
    }

    pub fn sends_datagrams(&self) -> bool {
        self.sends_datagrams
    }

    pub fn handle_datagram_lane(&mut self) {
        self.sends_datagrams = true;
    }

    pub fn handle_lost_events(&mut self, events: u64) {
        self.lost_events = self.lost_events.wrapping_add(events);
    }

    /// How many events it has sent, whatever became of them.
    pub fn events_sent(&self) -> u64 {
        let flow = &self.traffic.flow;
        (flow.events_in.get() + flow.events_rejected.get()).wrapping_add(self.lost_events)
    }

    /// The refusal is of the event that is `ahead` of the last one counted.
    pub fn tell_publisher(&self, refusal: Refusal, ahead: u64, egress: &mut Egress) {
        let frame = Reply::Rejected { nth: self.events_sent().wrapping_add(ahead), refusal }.to_frame();
        egress.with_output(self.id, |output, shared| output.answer(&frame, shared));
    }

    #[inline]
    pub fn handle_events(&mut self) {
        self.is_in_mid_stream = self.role == Role::Client;
    }

    /// Some of what it has sent is lost. Returns whether its subscribers have yet to be told.
    pub fn handle_break(&mut self) -> bool {
        std::mem::take(&mut self.is_in_mid_stream)
    }

    pub fn handle_control_frame(&mut self, frame: &[u8]) {
        self.control.extend_from_slice(frame);
    }

    /// It has sent these events of a keyed type, or this delete, of which the first was its `nth`.
    pub fn handle_keyed(&mut self, nth: u64, frames: &[u8], egress: &mut Egress) {
        self.has_keyed = true;
        egress.shared.round.add(copy_work(frames.len()));
        // A source's are passed on by its home, which drops the repeats.
        if self.numbering.copy().is_none() && !frames.is_empty() {
            let token = self.traffic.account.quota().map_or("", |quota| quota.token());
            KeyedRun { token, nth, time_ns: egress.shared.time_ns, is_of_source: false, frames }
                .put_frame(&mut self.control);
            if self.control.len() >= KEYED_BATCH_BYTES {
                self.notify_control(egress);
            }
        }
    }

    /// Passes on the control frames so far, which count until they are [`consumed`](Self::consumed). An error ends
    /// the connection: its requests come faster than it can be stopped, and there is no memory for them.
    #[inline]
    pub fn pass_on_control(&mut self, egress: &mut Egress) -> Result<(), Refusal> {
        if self.control.is_empty() {
            return Ok(());
        }
        if let Some(copy) = self.numbering.copy().filter(|_| self.has_keyed) {
            let frames = std::mem::take(&mut self.control);
            egress.shared.handoff.relay(copy.home(), self.id, copy.stream().id(), &frames);
            return Ok(());
        }
        let bytes = self.control_backlog.bytes() + self.control.len();
        // A publisher is as fast as it likes, and what it can pile up before it is stopped is one round of buffers.
        if !self.is_link() && !self.has_keyed && !self.control_backlog.is_possible(bytes) {
            self.control = vec![];
            return Err(self.control_backlog.refusal(bytes, "its requests"));
        }
        self.notify_control(egress);
        Ok(())
    }

    fn notify_control(&mut self, egress: &mut Egress) {
        let mut frames = std::mem::take(&mut self.control);
        frames.shrink_to_fit();
        self.add_backlog(frames.len());
        egress.shared.notices.push((self.id, Notice::Frames(frames)));
        self.review(egress);
    }

    pub fn add_backlog(&mut self, bytes: usize) {
        self.control_backlog.resize(self.control_backlog.bytes() + bytes);
    }

    pub fn consumed(&mut self, bytes: usize) {
        self.control_backlog.resize(self.control_backlog.bytes().saturating_sub(bytes));
    }

    pub fn set_held(&mut self, holder: InterfaceId, held: bool) {
        self.holders.retain(|&other| other != holder);
        self.holders.extend(held.then_some(holder));
    }

    pub fn set_has_stash(&mut self, has_stash: bool) {
        self.has_stash = has_stash;
    }

    /// What is left of its quantum in this round.
    #[inline]
    pub fn quantum_left(&self, round: &Round) -> usize {
        QUANTUM.saturating_sub(self.work_in(round))
    }

    #[inline]
    pub fn spend(&mut self, round: &Round, work: usize) {
        self.spent = (round.number(), self.work_in(round) + work);
    }

    /// An ended interface is still read, and ignored: closing over unread bytes would reset the
    /// connection, and the other side might never see why it ended.
    pub fn wants_bytes(&self) -> bool {
        self.ended || (self.holders.is_empty() && !self.has_stash && self.has_room_for_requests())
    }

    /// Draws the core's attention if reading should stop or resume.
    pub fn review(&self, egress: &mut Egress) {
        let paused = u64::from(!self.wants_bytes());
        if paused != self.traffic.paused.get() {
            self.traffic.paused.set(paused);
            egress.shared.urgent = true;
            egress.call_attention(self.id);
        }
    }

    /// With no backlog it is always read, as nothing else would wake it.
    fn has_room_for_requests(&self) -> bool {
        let bytes = self.control_backlog.bytes();
        bytes < CONTROL_BACKLOG_BYTES && self.control_backlog.allows(2 * bytes, Term::Brief)
    }

    #[inline]
    fn work_in(&self, round: &Round) -> usize {
        if self.spent.0 == round.number() { self.spent.1 } else { 0 }
    }
}
