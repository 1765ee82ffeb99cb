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
    /// In the epoch with this place, after what this progress has had of it.
    At(usize, Progress),
}

impl Start {
    /// At the beginning of the epoch with this place.
    pub fn of_epoch(place: usize) -> Self {
        Self::At(place, Progress::default())
    }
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

    /// Takes a gap that was recorded with this stamp.
    fn gap_frame(&mut self, stamp: Stamp, frame: &[u8]);

    /// Events of a type may be missing here.
    fn gap(&mut self, type_id: TypeId, reason: GapReason);

    /// What follows is of another epoch than the `last`.
    fn epoch(&mut self, last: u64, progress: Progress);
}

/// One subscriber's way through history.
pub struct Reader {
    range: Range,
    /// The arrivals of the present epoch at which it ends. Without them it goes on until it is level.
    end: Option<Vec<u64>>,
    /// The place of the epoch that it is in, and a merge for each core of that.
    epoch: usize,
    merges: Vec<Merge>,
    /// What it had had of that epoch when it began.
    had: Progress,
    /// The one stream that it reads, or [`Stamp::ALL_STREAMS`].
    stream: u32,
    /// Two counts for each log of each epoch: the losses that are not announced.
    forgiven: Vec<u64>,
    time_ns: u64,
}

impl Reader {
    /// A reader at the start of `range`.
    pub fn new(history: &History, range: Range) -> Self {
        let epochs = history.epochs();
        let (epoch, had, forgiven) = match range.start.clone() {
            Start::At(epoch, had) => (epoch, had, vec![]),
            Start::Oldest => {
                let has_blocks = |epoch: &Epoch| epoch.logs.iter().any(|log| log.block_after(None).is_some());
                let logs = epochs.iter().flat_map(|epoch| &epoch.logs);
                let forgiven = logs.flat_map(|log| [log.losses(), log.unkept().arrival]).collect();
                (
                    epochs.iter().position(has_blocks).unwrap_or(epochs.len() - 1),
                    Progress::default(),
                    forgiven,
                )
            }
        };
        let time_ns = range.times.start.max(epochs[epoch].started_ns);
        let stream = Stamp::ALL_STREAMS;
        let mut reader = Self { range, end: None, epoch, merges: vec![], had, stream, forgiven, time_ns };
        reader.enter(history);
        reader
    }

    /// The same reader for one stream, or for all, going on where one that had [`forgiven`](Self::forgiven) this stopped.
    #[must_use]
    pub fn resuming(mut self, history: &History, stream: u32, forgiven: Vec<u64>) -> Self {
        (self.stream, self.forgiven) = (stream, forgiven);
        self.enter(history);
        self
    }

    /// What had been given up when it began with the oldest event.
    pub fn forgiven(&self) -> &[u64] {
        &self.forgiven
    }

    /// Has it end at these arrivals of the present epoch.
    pub fn end_at(&mut self, arrivals: Vec<u64>) {
        self.end.get_or_insert(arrivals);
    }

    /// Whether it has been told to.
    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// The id of the epoch that it is in.
    pub fn epoch(&self, history: &History) -> u64 {
        history.epochs()[self.epoch].id
    }

    /// How far it has got.
    pub fn progress(&self, history: &History) -> Progress {
        let arrivals = Vec::from_iter(self.merges.iter().map(Merge::next));
        let mut progress = Progress::since(self.epoch(history), self.range.times.start);
        progress
            .ahead
            .extend(self.had.ahead.iter().filter(|it| arrivals.get(usize::from(it.core)) < Some(&it.next)));
        Progress { arrivals, time_ns: self.time_ns, ..progress }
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
        loop {
            let (times, disk) = (self.range.times.clone(), history.disk.as_ref());
            let terms = Terms { wants, times, had: &self.had, stream: self.stream, disk };
            let next_epoch = history.epochs().get(self.epoch + 1);
            let end = self.end.as_deref().filter(|_| next_epoch.is_none()).unwrap_or_default();
            for (core, merge) in self.merges.iter_mut().enumerate() {
                merge.refresh(end.get(core).copied().unwrap_or(u64::MAX));
            }
            read_epoch(&mut self.merges, &mut self.time_ns, &terms, sink)?;
            let Some(next_epoch) = next_epoch else { return Ok(()) };
            let epoch = &history.epochs()[self.epoch];
            if !epoch.is_complete
                && terms.times.start < next_epoch.started_ns
                && epoch.started_ns < terms.times.end
            {
                sink.gap(TypeId::ANY, GapReason::Restart);
            }
            (self.epoch, self.time_ns) = (self.epoch + 1, self.time_ns.max(next_epoch.started_ns));
            self.had = Progress::default();
            self.enter(history);
            sink.epoch(epoch.id, self.progress(history));
        }
    }

    fn enter(&mut self, history: &History) {
        let (earlier, epoch) = (&history.epochs()[..self.epoch], &history.epochs()[self.epoch]);
        let earlier_logs: usize = earlier.iter().map(|epoch| epoch.logs.len()).sum();
        let merges = epoch.logs.iter().zip(0..=u8::MAX).map(|(log, core)| {
            let forgiven = self.forgiven.as_chunks().0.get(earlier_logs + usize::from(core));
            let next = self.had.of_core(core).min(log.head());
            Merge::new(log.clone(), (epoch.id, core), next, forgiven.copied().unwrap_or_default().into())
        });
        self.merges = merges.collect();
    }
}

/// Reads the logs of one epoch, each time from the one whose next run is the earliest.
fn read_epoch(
    merges: &mut [Merge],
    reached_ns: &mut u64,
    terms: &Terms<'_>,
    sink: &mut impl Sink,
) -> Result<(), Pause> {
    loop {
        let (mut earliest, mut second_ns) = (None, u64::MAX);
        for (core, merge) in merges.iter_mut().enumerate() {
            let Some(time_ns) = merge.prepare(terms, sink)? else { continue };
            match earliest {
                Some((first_ns, _)) if first_ns <= time_ns => second_ns = second_ns.min(time_ns),
                _ => second_ns = earliest.replace((time_ns, core)).map_or(u64::MAX, |(first_ns, _)| first_ns),
            }
        }
        let Some((time_ns, core)) = earliest else { return Ok(()) };
        *reached_ns = time_ns.max(*reached_ns);
        merges[core].read(terms, second_ns, sink)?;
    }
}
