//! Positions, and where a subscriber begins and ends. `docs/protocol.md` explains them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

pub use super::progress::{Progress, Stamp};
use crate::codec::{Codec, DecodeError, Reader};
use crate::frame::{Header, Kind, TypeId, put_message};
use crate::{codec_enum, codec_struct, text};

/// The format of a [`Cursor`] as text, which people store.
const CURSOR_VERSION: u8 = 1;
/// The most that one [skip](Mark::put_skip) can say.
pub const MAX_SKIP: u64 = 0xff_fffe;

/// Where a subscriber begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Since {
    /// With the events that come once it has subscribed.
    #[default]
    Now,
    /// With the oldest event that the router holds.
    Start,
    /// With those that arrived so long before it connected, by the router's clock.
    Ago(Duration),
    /// With those that arrived at this time.
    Time(SystemTime),
    /// Just after what an earlier connection had received.
    Cursor(Cursor),
}

/// Where a subscriber ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// It does not.
    #[default]
    Never,
    /// With the newest event that has arrived when it begins to receive.
    Now,
    /// With the last event that arrives before this time.
    Time(SystemTime),
}

/// How far a subscriber has got. It can be kept as text, with `to_string` and `parse`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cursor {
    /// One for each origin.
    #[doc(hidden)]
    pub origins: Vec<Progress>,
    #[doc(hidden)]
    pub pass: Option<Pass>,
    /// The sources that it has heard from, latest last. Another router, or one that has crashed, may have their events too.
    #[doc(hidden)]
    pub sources: Vec<SourceProgress>,
}

/// The number that a subscriber expects next from a source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SourceProgress {
    pub name: String,
    pub next: u64,
}

/// A router's word that a token's holder had subscribed by this time, and so may go back to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Pass {
    pub since_ns: u64,
    /// That router's epoch.
    pub signer: u64,
    pub signature: Vec<u8>,
}

/// What travels between events, and speaks of their positions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Mark {
    /// The next event has this stamp, and those after it count up. `source` is empty unless the stream is one.
    /// If it `is_ordered`, no earlier arrival of its core is still to come.
    At { stamp: Stamp, source: String, is_ordered: bool },
    /// The next events have no position, since a router of release 1 is in the network.
    Unnumbered,
    /// How far the subscriber has got with some origins and sources, and the epochs that no longer matter.
    Covered { origins: Vec<Progress>, sources: Vec<SourceProgress>, forgotten: Vec<u64> },
    /// It has had the past, and what follows is live.
    Level,
    /// It has come to its [`Until`].
    End,
    /// From a source's publisher: its next event has this number.
    Number(u64),
    /// The same, and the numbers that it passes over stand for no event. It also tells that the copy has come so far.
    EmptyUntil(u64),
    /// The same as `Number`, from a source that sends its events again. It may be any distance ahead.
    Resent(u64),
    /// The router whose epoch this is has this name.
    Origin { epoch: u64, name: String },
    /// A connection's views have had all the values so far.
    Current,
}

codec_struct!(Cursor { origins, pass, sources });
codec_struct!(SourceProgress { name, next });
codec_struct!(Pass { since_ns, signer, signature });
codec_enum!(Since { 0 => Now, 1 => Start, 2 => Ago(age), 3 => Time(time), 4 => Cursor(cursor) });
codec_enum!(Until { 0 => Never, 1 => Now, 2 => Time(time) });
codec_enum!(Mark {
    1 => At { stamp, source, is_ordered }, 2 => Unnumbered, 3 => Covered { origins, sources, forgotten }, 4 => Level,
    5 => End, 6 => Number(number), 7 => EmptyUntil(number), 8 => Resent(number), 9 => Origin { epoch, name }, 10 => Current,
});

impl Mark {
    /// Appends this mark's frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_message(Kind::MARK, TypeId(0), self, out);
    }

    /// Appends the frame that passes over so many events of the present run, at most [`MAX_SKIP`].
    pub fn put_skip(events: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&Header::new(Kind::MARK, TypeId(events as u32), 0).to_bytes());
    }
}

/// A time in nanoseconds since 1970, as far as that fits.
pub fn nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, whole_nanos)
}

/// A duration in nanoseconds, as far as that fits.
pub fn whole_nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Codec for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        whole_nanos(*self).put(out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get().map(Self::from_nanos)
    }
}

impl Codec for SystemTime {
    fn put(&self, out: &mut Vec<u8>) {
        nanos(*self).put(out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self::UNIX_EPOCH + from.get::<Duration>()?)
    }
}

/// Why a text is no [`Since`], [`Until`] or [`Cursor`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlaceError(String);

/// `start`, a duration such as `10s`, or a time.
impl FromStr for Since {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        const FORMS: &str =
            "write start, a duration such as 500ms, 10s, 5m or 2h, or a time such as 2024-05-17T09:30:00Z";
        let since = match text.trim() {
            "start" => Some(Self::Start),
            text => {
                text::parse_duration(text).ok().map(Self::Ago).or_else(|| parse_time(text).map(Self::Time))
            }
        };
        since.ok_or_else(|| PlaceError(FORMS.to_owned()))
    }
}

/// `now`, or a time.
impl FromStr for Until {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        let until = if text.trim() == "now" { Some(Self::Now) } else { parse_time(text).map(Self::Time) };
        until.ok_or_else(|| PlaceError("write now, or a time such as 2024-05-17T09:30:00Z".to_owned()))
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    let nanos = text::parse_nanos(text.trim())?.clamp(0, u64::MAX.into());
    Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos as u64))
}

/// One word, which is safe in a URL and in a header.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = vec![CURSOR_VERSION];
        self.put(&mut bytes);
        checksum(&bytes).put(&mut bytes);
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Cursor {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        let damaged = || PlaceError("the cursor is damaged, or is not one that Tamis wrote".to_owned());
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| damaged())?;
        let checked = bytes.split_last_chunk().filter(|(body, sum)| checksum(body).to_le_bytes() == **sum);
        match checked.ok_or_else(damaged)?.0 {
            [CURSOR_VERSION, body @ ..] => Reader::new(body).get().map_err(|_| damaged()),
            [found, ..] => Err(PlaceError(format!(
                "the cursor has format version {found}, and this release reads version {CURSOR_VERSION}"
            ))),
            [] => Err(damaged()),
        }
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh64::xxh64(bytes, 0) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_read_as_people_write_it() {
        let ago = |text: &str| text.parse::<Since>().ok();
        for (text, millis) in [("500ms", 500), ("10s", 10_000), ("1.5m", 90_000), ("2h", 7_200_000)] {
            assert_eq!(ago(text), Some(Since::Ago(Duration::from_millis(millis))));
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400 + 60);
        assert_eq!(ago("1970-01-02T01:01:00+01:00"), Some(Since::Time(time)));
        assert_eq!(["10", "-1s", "5 weeks", "1e99h", ""].map(ago), [const { None }; 5]);
    }

    #[test]
    fn a_cursor_survives_as_text_and_any_changed_character_is_noticed() {
        let progress = Progress { arrivals: vec![1, u64::MAX], time_ns: 9, ..Progress::since(7, 8) };
        let cursor = Cursor { origins: vec![progress], ..Cursor::default() };
        let text = cursor.to_string();
        assert_eq!(text.parse(), Ok(cursor));
        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "Q" } else { "A" };
            assert!([&text[..at], other, &text[at + 1..]].concat().parse::<Cursor>().is_err());
        }
    }
}
