//! What became of every packet.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::units::{counted, grouped};

/// Why a packet gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    /// Its link type is not one that is read.
    UnknownLink,
    /// It is not IP: ARP, for one.
    NotIp,
    /// It is IP, but neither UDP nor TCP.
    OtherProtocol,
    /// It is UDP of no known feed.
    OtherUdp,
    /// It is TCP of another protocol, or of a connection whose start was not captured.
    OtherTcp,
    /// The snapshot length cut it off.
    Truncated,
    /// Its headers or messages contradict themselves.
    Malformed,
    /// It is a fragment of a datagram that never became whole.
    LoneFragment,
    /// It follows bytes of its TCP connection that the capture lacks.
    AfterTcpHole,
    /// It only keeps a feed's session alive, or ends it.
    Heartbeat,
    /// It only opens, acknowledges or closes a TCP connection.
    NoPayload,
    /// Everything in it was seen before.
    Duplicate,
    /// It came from a live feed after its place had been passed.
    Late,
    /// Its messages are all of kinds that the feed's specification lacks.
    UnknownMessage,
    /// It delivers events that were taken from their publisher's connection.
    Delivery,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The counts of one capture or live feed. In the end `packets` is `used` plus all of `skipped`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Packets read. In a file of bare ITCH messages, each is a packet.
    pub packets: u64,
    /// Packets that were decoded.
    pub used: u64,
    /// The other packets, by reason.
    pub skipped: BTreeMap<Skip, u64>,
    /// Events decoded.
    pub events: u64,
    /// Breaks in a sequence that nothing filled in time.
    pub gaps: u64,
    /// The messages that those gaps span, where that is known.
    pub missing: u64,
    /// Messages that came after their place had been passed.
    pub late: u64,
    /// Times that a feed began its numbering again.
    pub restarts: u64,
    /// Messages dropped as certain repeats.
    pub duplicates: u64,
    /// Messages of an unknown kind, or that do not fit their kind.
    pub undecoded: u64,
    /// Packets whose number was far ahead, and which the next did not bear out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub strays: u64,
    /// Requests sent to a re-request server.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub requests: u64,
    /// The messages that those brought.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub recovered: u64,
    /// Events without a `stock`, since nothing had named their locate code.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unnamed: u64,
    /// Sessions that contradicted the directory, and so went on without it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wrong_directories: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tally {
    /// Settles what became of some packets.
    #[inline]
    pub(crate) fn settle(&mut self, packets: u64, fate: Result<(), Skip>) {
        match fate {
            Ok(()) => self.used += packets,
            Err(_) if packets == 0 => {}
            Err(reason) => *self.skipped.entry(reason).or_default() += packets,
        }
    }

    /// The skipped packets as a phrase, such as `2 heartbeat, 1 not_ip`.
    pub fn reasons(&self) -> String {
        let each = self.skipped.iter().map(|(reason, &count)| format!("{} {reason}", grouped(count)));
        each.collect::<Vec<_>>().join(", ")
    }

    /// What was wrong with the sequence of messages as a phrase, which is empty if nothing was.
    pub fn faults(&self) -> String {
        let faults = [
            (self.gaps, format!("{} ({} missing)", counted(self.gaps, "gap"), grouped(self.missing))),
            (self.late, counted(self.late, "late message")),
            (self.restarts, counted(self.restarts, "restart")),
            (self.duplicates, counted(self.duplicates, "duplicate message")),
            (self.undecoded, counted(self.undecoded, "undecoded message")),
            (self.strays, counted(self.strays, "stray packet")),
            (
                self.requests,
                format!("{} recovered by {}", grouped(self.recovered), counted(self.requests, "request")),
            ),
        ];
        let found = faults.into_iter().filter(|&(count, _)| count > 0).map(|(_, phrase)| phrase);
        found.collect::<Vec<_>>().join(", ")
    }

    /// What a user should know about the `stock` field. Each warning keeps its place.
    pub fn stock_warnings(&self) -> [Option<String>; 2] {
        let wrong = "the feed gives a locate code another stock than the directory does, so that is set aside: \
                     is it another day's?";
        let unnamed = || {
            format!(
                "`stock` is absent from {}, so a filter on it misses them: the session had named their locate codes \
                 before it was joined. Give --directory",
                counted(self.unnamed, "event")
            )
        };
        [(self.wrong_directories > 0).then(|| wrong.to_owned()), (self.unnamed > 0).then(unnamed)]
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, more: &Self) {
        more.skipped.iter().for_each(|(&reason, &packets)| self.settle(packets, Err(reason)));
        self.packets += more.packets;
        self.used += more.used;
        self.events += more.events;
        self.gaps += more.gaps;
        self.missing = self.missing.saturating_add(more.missing);
        self.late += more.late;
        self.restarts += more.restarts;
        self.duplicates += more.duplicates;
        self.undecoded += more.undecoded;
        self.strays += more.strays;
        self.requests += more.requests;
        self.recovered += more.recovered;
        self.unnamed += more.unnamed;
        self.wrong_directories += more.wrong_directories;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", counted(self.events, "event"), counted(self.packets, "packet"))?;
        if !self.skipped.is_empty() {
            write!(f, "; skipped {}", self.reasons())?;
        }
        match self.faults().as_str() {
            "" => Ok(()),
            faults => write!(f, "; {faults}"),
        }
    }
}
