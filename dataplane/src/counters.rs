//! Counters. Each is declared once, here; the API, the metrics and the docs take their names from it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tamis_lane::Arrival;

use crate::Pulse;
use crate::memory::Account;

/// A number that one thread writes and any may read, so that adding needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

#[allow(missing_docs)]
impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One counter's name, meaning and value.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Reading {
    pub name: &'static str,
    pub help: &'static str,
    pub value: u64,
}

/// Declares a struct of [`Counter`]s that can list itself.
#[macro_export]
macro_rules! counters {
    ($(#[$attribute:meta])* $name:ident { $(#[doc = $help:literal] $counter:ident,)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Default)]
        pub struct $name {
            $(#[doc = $help] pub $counter: $crate::counters::Counter,)*
        }

        impl $name {
            /// Every counter, in the order of declaration.
            pub fn readings(&self) -> Vec<$crate::counters::Reading> {
                vec![$($crate::counters::Reading {
                    name: stringify!($counter),
                    help: $help.trim(),
                    value: self.$counter.get(),
                }),*]
            }
        }
    };
}

counters! {
    /// What passed through one interface, or through all of a core's.
    Flow {
        /// Events taken from publishers and links.
        events_in,
        /// Events taken that nobody wanted.
        events_unwanted,
        /// Events refused: malformed, too large, of a type not advertised, or past a quota.
        events_rejected,
        /// Events queued for subscribers and links.
        events_out,
        /// Those of them that came from history, for a subscriber.
        events_replayed,
        /// Those that came from history for a link, after a change of route or a full queue.
        events_repaired,
        /// Events of a source that were dropped, because it had had their numbers.
        events_repeated,
        /// Current values that were queued for views and for links, and notices of keys that left.
        values_out,
        /// Bytes received.
        bytes_in,
        /// Bytes sent.
        bytes_out,
        /// Events set aside untested, because a subscriber's filters cost more than its share.
        events_deferred,
        /// The work of testing what the index cannot settle, in words of a filter.
        residual_work,
    }
}

counters! {
    /// Events that were wanted and not sent, by reason.
    Drops {
        /// The interface's queue was full.
        queue_full,
        /// A newer event with the same key replaced it.
        conflated,
        /// It came over a link that was not forwarding.
        route,
        /// Its datagram was lost, on the way in or out.
        datagram,
        /// Its subscriber was being disconnected.
        closing,
        /// Its subscriber's filters were too costly to test it in time. It may not have been wanted.
        untested,
    }
}

impl Drops {
    /// All reasons together.
    pub fn total(&self) -> u64 {
        self.readings().iter().map(|reading| reading.value).sum()
    }
}

counters! {
    /// The datagrams that came to a core, over UDP or through a ring, by what became of them.
    Datagrams {
        /// It had its lane's next number, and was taken.
        due,
        /// It overtook another, and was held for its turn.
        early,
        /// Dropped: its number had been taken, or given up as lost.
        late,
        /// Dropped: one with its number was being held.
        repeated,
        /// Dropped: its number was past the lane's window.
        overrun,
        /// Dropped: it was cut short, larger than agreed, or not made of whole events.
        malformed,
        /// Dropped: its key was no open lane's, or it came from another address than the lane's.
        denied,
    }
}

impl Datagrams {
    /// Counts what a lane's merger did with a datagram.
    pub fn count(&self, arrival: Arrival) {
        match arrival {
            Arrival::Proof => {}
            Arrival::Due => self.due.add(1),
            Arrival::Early => self.early.add(1),
            Arrival::Late => self.late.add(1),
            Arrival::Repeated => self.repeated.add(1),
            Arrival::Overrun => self.overrun.add(1),
            Arrival::Malformed => self.malformed.add(1),
        }
    }
}

/// One interface's counters, and its account. Its core writes them, unless they say otherwise.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Traffic {
    pub flow: Flow,
    pub drops: Drops,
    /// Bytes that wait to be sent to it.
    pub queued_bytes: Counter,
    /// Bytes that wait in a link's queues for its streams, in front of that.
    pub stream_bytes: Counter,
    /// Bytes that have left its queue for TLS or a lane, and that its socket has yet to take.
    pub staged_bytes: Counter,
    /// How many publishers it is holding back.
    pub holding: Counter,
    /// 1 while the router is not reading from it.
    pub paused: Counter,
    /// Bytes of events that wait to be tested against its filters.
    pub untested_bytes: Counter,
    /// What its host has acknowledged, as of the core's last look.
    pub bytes_acknowledged: Counter,
    /// For how long nothing has come from it, if it is [watched](crate::Command::Watch).
    pub silent_ms: Counter,
    /// The version of the last routes from which a filter of its was removed. The control plane writes it.
    pub filters_removed_in: Counter,
    pub account: Arc<Account>,
}

impl Traffic {
    /// All that has yet to reach its socket.
    pub fn unsent_bytes(&self) -> u64 {
        self.queued_bytes.get() + self.staged_bytes.get()
    }
}

/// One core's counters.
#[derive(Debug, Default)]
#[repr(align(128))]
#[allow(missing_docs)]
pub struct CoreCounters {
    pub flow: Flow,
    pub drops: Drops,
    pub datagrams: Datagrams,
    /// For each event, the time from the core's taking its batch to its handing the batch on.
    pub transit: Histogram,
    pub pulse: Pulse,
}

/// Durations, counted in buckets that double from 1.024 µs.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Counter; Self::BUCKETS],
    /// The sum of all that was recorded, in nanoseconds.
    pub sum_ns: Counter,
}

impl Histogram {
    const BUCKETS: usize = 25;
    const FIRST_BITS: u32 = 10;

    /// Counts `duration` this many times.
    pub fn record(&self, duration: Duration, times: u64) {
        let nanos = duration.as_nanos() as u64;
        let bucket = u64::BITS - (nanos.saturating_sub(1) >> Self::FIRST_BITS).leading_zeros();
        self.buckets[(bucket as usize).min(Self::BUCKETS - 1)].add(times);
        self.sum_ns.add(nanos.wrapping_mul(times));
    }

    /// Each bucket's upper bound and its own count. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bound =
            |nth| (nth < Self::BUCKETS - 1).then(|| Duration::from_nanos(1_u64 << Self::FIRST_BITS << nth));
        self.buckets.iter().enumerate().map(move |(nth, count)| (bound(nth), count.get()))
    }
}
