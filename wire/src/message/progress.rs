//! Internal. The position of an event, and how far somebody has got with one origin's events.
//!
//! An **epoch** is one run of a router. Each of its cores counts the **arrivals** that it takes, over all of its
//! streams. So progress is one count for each core, and one more for each stream that has got ahead of its core's.

use crate::codec_struct;

/// What an event is known by. The events of a run count up from their first's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The run of the router at which it entered.
    pub epoch: u64,
    /// The core that took it.
    pub core: u8,
    /// Its stream, among those of the epoch.
    pub stream: u32,
    /// A digest of the name of its publisher's token.
    pub token: u32,
    /// A digest of its source's name, or 0 if its stream is no source.
    pub source: u64,
    /// Its number in that stream.
    pub number: u64,
    /// Its place among the core's arrivals.
    pub arrival: u64,
    /// When it arrived, in nanoseconds since 1970.
    pub time_ns: u64,
}

impl Stamp {
    /// No stream has this id. A notice with it concerns all of its origin's streams.
    pub const ALL_STREAMS: u32 = 0;
    /// The arrival of a notice that is not in history. It only keeps its place in its stream.
    pub const UNRECORDED: u64 = u64::MAX;

    /// That of a notice about one of an origin's streams, or about all, which was made on the way.
    pub fn of_notice(epoch: u64, stream: u32) -> Self {
        Self { epoch, stream, arrival: Self::UNRECORDED, ..Self::default() }
    }

    /// Whether it has a place among the arrivals.
    #[inline]
    pub fn is_recorded(&self) -> bool {
        self.arrival != Self::UNRECORDED
    }

    /// That of the event which is so many further on in the same run.
    #[inline]
    #[must_use]
    pub fn after(self, events: u64) -> Self {
        Self {
            number: self.number.wrapping_add(events),
            arrival: self.arrival.saturating_add(events),
            ..self
        }
    }
}

/// Its holder has had all that it wants of an origin's earlier epochs, and of these arrivals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The epoch that it is in.
    pub epoch: u64,
    /// For each core, the arrival before which it has had every stream. A core without an entry has 0.
    pub arrivals: Vec<u64>,
    /// The streams in which it is further than that, by ascending id.
    pub ahead: Vec<StreamProgress>,
    /// It wants nothing that arrived before this time, by the origin's clock.
    pub since_ns: u64,
    /// About when it got there, by the clock of the router that says so.
    pub time_ns: u64,
    /// Whether that router is another than the origin.
    pub is_remote: bool,
    /// Whether the origin is gone, and its holder has been told of whatever that cost it.
    pub is_ended: bool,
    /// The newest state of the origin that its holder's routers have had. One with an older state may not know of every publisher.
    pub version: u64,
}

/// The arrival before which one stream has been had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct StreamProgress {
    pub stream: u32,
    pub core: u8,
    pub next: u64,
}

codec_struct!(Stamp { epoch, core, stream, token, source, number, arrival, time_ns });
codec_struct!(Progress { epoch, arrivals, ahead, since_ns, time_ns, is_remote, is_ended, version });
codec_struct!(StreamProgress { stream, core, next });

impl Progress {
    /// That of somebody who has had nothing of an epoch, and wants what arrived from this time on.
    pub fn since(epoch: u64, since_ns: u64) -> Self {
        Self { epoch, since_ns, ..Self::default() }
    }

    /// The arrival before which it has had all of a core's streams.
    #[inline]
    pub fn of_core(&self, core: u8) -> u64 {
        self.arrivals.get(usize::from(core)).copied().unwrap_or(0)
    }

    /// The same for one stream.
    #[inline]
    pub fn of_stream(&self, core: u8, stream: u32) -> u64 {
        self.find(stream).map_or(0, |at| self.ahead[at].next).max(self.of_core(core))
    }

    /// Whether it has had all arrivals before these.
    pub fn has_reached(&self, heads: &[u64]) -> bool {
        heads.iter().zip(0..=u8::MAX).all(|(&head, core)| head <= self.of_core(core))
    }

    /// Takes `count` events, of which the first has this stamp. Returns how many of them it had had.
    #[inline]
    pub fn take(&mut self, stamp: &Stamp, count: u32) -> u32 {
        let next = self.of_stream(stamp.core, stamp.stream);
        self.raise_stream(stamp.core, stamp.stream, stamp.arrival.saturating_add(count.into()));
        next.saturating_sub(stamp.arrival).min(count.into()) as u32
    }

    /// It has had one stream before this arrival.
    #[inline]
    pub fn raise_stream(&mut self, core: u8, stream: u32, next: u64) {
        match self.find(stream) {
            Ok(at) => self.ahead[at].next = self.ahead[at].next.max(next),
            Err(at) if next > self.of_core(core) => {
                self.ahead.insert(at, StreamProgress { stream, core, next })
            }
            Err(_) => {}
        }
    }

    /// It has had all of a core's streams before this arrival.
    #[inline]
    pub fn raise_core(&mut self, core: u8, next: u64) {
        if next > self.of_core(core) {
            self.arrivals.resize(self.arrivals.len().max(usize::from(core) + 1), 0);
            self.arrivals[usize::from(core)] = next;
            self.ahead.retain(|stream| stream.core != core || stream.next > next);
        }
    }

    /// The same for every core.
    pub fn raise(&mut self, heads: &[u64]) {
        for (&head, core) in heads.iter().zip(0..=u8::MAX) {
            self.raise_core(core, head);
        }
    }

    #[inline]
    fn find(&self, stream: u32) -> Result<usize, usize> {
        self.ahead.binary_search_by_key(&stream, |ahead| ahead.stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_listed_only_while_it_is_ahead_of_its_core() {
        let (mut progress, stamp) = (Progress::default(), Stamp { core: 1, stream: 7, ..Stamp::default() });
        assert_eq!(progress.take(&stamp.after(10), 5), 0);
        assert_eq!(progress.take(&stamp.after(12), 5), 3);
        assert_eq!([7, 8].map(|stream| progress.of_stream(1, stream)), [17, 0]);
        progress.raise(&[99, 16]);
        assert_eq!((progress.ahead.len(), progress.of_stream(1, 8)), (1, 16));
        progress.raise_core(1, 17);
        assert!(
            progress.ahead.is_empty() && progress.has_reached(&[99, 17]) && !progress.has_reached(&[0, 0, 1])
        );
    }
}
