//! Takes one subscriber through the past: epoch by epoch, and within one, the cores' logs merged by time.

use std::ops::AddAssign;
use std::sync::Arc;

use tamis_wire::frame::TypeId;
use tamis_wire::message::GapReason;
use tamis_wire::message::history::{Progress, Stamp};

use crate::merge::{Merge, Terms};
use crate::{Epoch, History, Wants};

/// Where a reader begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// With the oldest event. What has been given up by then is not announced.
    Oldest,
    /// In the epoch with this place, at these arrivals, or at none for a core that has no entry.
    At(usize, Vec<u64>),
}

/// What a reader is to read.
#[derive(Clone, Debug)]
pub struct Range {
    /// Where it begins.
    pub start: Start,
    /// The times of arrival that count.
    pub times: std::ops::Range<u64>,
}

/// Why a reader has stopped before it was level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Its slice of work is done.
    Work,
    /// Its subscriber must read first.
    Queue,
    /// It waits for the disk.
    Disk,
}

/// Some frames from the front of a run.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Taken {
    pub count: u32,
    pub bytes: usize,
}

impl AddAssign for Taken {
    fn add_assign(&mut self, more: Self) {
        (self.count, self.bytes) = (self.count + more.count, self.bytes + more.bytes);
    }
}

/// Where a reader's findings go.
pub trait Sink {
    /// Counts some work, and says whether there may be more.
    fn spend(&mut self, work: usize) -> bool;

    /// Takes events of one type, the first with this stamp. If it does not take all, it says why.
    fn events(
        &mut self,
        type_id: TypeId,
        stamp: Stamp,
        source: Option<&Arc<str>>,
        frames: &[u8],
    ) -> (Taken, Option<Pause>);

    /// Takes a gap that was recorded.
    fn gap_frame(&mut self, frame: &[u8]);

    /// Events of a type may be missing here.
    fn gap(&mut self, type_id: TypeId, reason: GapReason);

    /// What follows is of another epoch.
    fn epoch(&mut self, progress: Progress);
}

/// One subscriber's way through history.
pub struct Reader {
    range: Range,
    /// The arrivals of the present epoch at which it ends. Without them it goes on until it is level.
    end: Option<Vec<u64>>,
    /// The place of the epoch that it is in, and a merge for each core of that.
    epoch: usize,
    merges: Vec<Merge>,
    /// For each log of each epoch, the losses that are not announced.
    forgiven: Vec<Vec<(u64, u64)>>,
    time_ns: u64,
}

impl Reader {
    /// A reader at the start of `range`.
    pub fn new(history: &History, range: Range) -> Self {
        let epochs = history.epochs();
        let (epoch, arrivals, forgiven) = match range.start.clone() {
            Start::At(epoch, arrivals) => (epoch, arrivals, vec![]),
            Start::Oldest => {
                let has_blocks = |epoch: &Epoch| epoch.logs.iter().any(|log| log.block_after(None).is_some());
                let lost = |epoch: &Epoch| {
                    epoch.logs.iter().map(|log| (log.losses(), log.unkept().arrival)).collect()
                };
                let forgiven = epochs.iter().map(lost).collect();
                (epochs.iter().position(has_blocks).unwrap_or(epochs.len() - 1), vec![], forgiven)
            }
        };
        let time_ns = range.times.start.max(epochs[epoch].started_ns);
        let mut reader = Self { range, end: None, epoch, merges: vec![], forgiven, time_ns };
        reader.enter(history, &arrivals);
        reader
    }

    /// Has it end with what has arrived by now.
    pub fn end_here(&mut self, history: &History) {
        self.end.get_or_insert_with(|| history.epoch().heads());
    }

    /// Whether it has been told to.
    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// How far it has got.
    pub fn progress(&self, history: &History) -> Progress {
        let arrivals = self.merges.iter().map(Merge::next).collect();
        Progress {
            epoch: history.epochs()[self.epoch].id,
            arrivals,
            since_ns: self.range.times.start,
            time_ns: self.time_ns,
        }
    }

    /// What it has fetched from the disk.
    pub fn memory_bytes(&self) -> usize {
        self.merges.iter().map(Merge::fetched_bytes).sum()
    }

    /// Its subscriber wants other events, so the blocks ahead must be judged again.
    pub fn handle_new_wants(&mut self) {
        self.merges.iter_mut().for_each(Merge::rewind);
    }

    /// Reads until it must pause, or has had all that had arrived when this call began, or has come to its end.
    pub fn read(&mut self, history: &History, wants: &Wants, sink: &mut impl Sink) -> Result<(), Pause> {
        let terms = Terms { wants, times: self.range.times.clone(), disk: history.disk.as_ref() };
        loop {
            let next_epoch = history.epochs().get(self.epoch + 1);
            let end = self.end.as_deref().filter(|_| next_epoch.is_none()).unwrap_or_default();
            for (core, merge) in self.merges.iter_mut().enumerate() {
                merge.refresh(end.get(core).copied().unwrap_or(u64::MAX));
            }
            self.read_epoch(&terms, sink)?;
            let Some(next_epoch) = next_epoch else { return Ok(()) };
            let epoch = &history.epochs()[self.epoch];
            if !epoch.is_complete
                && terms.times.start < next_epoch.started_ns
                && epoch.started_ns < terms.times.end
            {
                sink.gap(TypeId::ANY, GapReason::Restart);
            }
            (self.epoch, self.time_ns) = (self.epoch + 1, self.time_ns.max(next_epoch.started_ns));
            self.enter(history, &[]);
            sink.epoch(self.progress(history));
        }
    }

    fn read_epoch(&mut self, terms: &Terms<'_>, sink: &mut impl Sink) -> Result<(), Pause> {
        loop {
            let (mut earliest, mut second_ns) = (None, u64::MAX);
            for (core, merge) in self.merges.iter_mut().enumerate() {
                let Some(time_ns) = merge.prepare(terms, sink)? else { continue };
                match earliest {
                    Some((first_ns, _)) if first_ns <= time_ns => second_ns = second_ns.min(time_ns),
                    _ => {
                        second_ns =
                            earliest.replace((time_ns, core)).map_or(u64::MAX, |(first_ns, _)| first_ns)
                    }
                }
            }
            let Some((time_ns, core)) = earliest else { return Ok(()) };
            self.time_ns = self.time_ns.max(time_ns);
            self.merges[core].read(terms, second_ns, sink)?;
        }
    }

    fn enter(&mut self, history: &History, arrivals: &[u64]) {
        let forgiven = self.forgiven.get(self.epoch).map_or(&[][..], Vec::as_slice);
        let merges = history.epochs()[self.epoch].logs.iter().enumerate().map(|(core, log)| {
            let next = arrivals.get(core).copied().unwrap_or(0);
            Merge::new(log.clone(), core, next, forgiven.get(core).copied().unwrap_or_default())
        });
        self.merges = merges.collect();
    }
}
