//! A stretch of a capture's time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use tamis_wire::text::{duration, parse_duration, parse_nanos};

use crate::{Nanos, SECOND};

const DAY: Nanos = 86_400 * SECOND;

/// A point in a capture, as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// A date and a time.
    Time(Nanos),
    /// A time on the day of the first event.
    OfDay(Nanos),
    /// So long after the first event.
    After(Duration),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let nanos = |text: &str| Nanos::try_from(parse_nanos(text)?).ok();
        let of_day = || nanos(&format!("1970-01-01T{text}")).filter(|_| text.contains(':')).map(Self::OfDay);
        (parse_duration(text).ok().map(Self::After).or_else(|| nanos(text).map(Self::Time)).or_else(of_day))
            .ok_or("write a time such as 2024-05-17T13:30:00Z or 13:30, or a duration into the capture such as 5m")
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let utc = |time: Nanos| Timestamp::from_nanosecond(time.into()).unwrap_or_default();
        match *self {
            Self::Time(time) => write!(f, "{}", utc(time)),
            Self::OfDay(time) => write!(f, "{}", utc(time).strftime("%H:%M:%S%.f")),
            Self::After(after) => write!(f, "{} in", duration(after)),
        }
    }
}

impl Moment {
    fn resolve(self, first: Nanos) -> Result<Nanos, NoDate> {
        match self {
            Self::Time(_) if first < DAY => Err(NoDate),
            Self::Time(time) => Ok(time),
            Self::OfDay(time) => Ok((first - first % DAY).saturating_add(time)),
            Self::After(duration) => Ok(first.saturating_add(nanos(duration))),
        }
    }
}

/// A date was given for a capture that has none.
#[derive(Debug, thiserror::Error)]
#[error("the capture has no dates: give a time of day such as 09:30, or a duration into it such as 5m")]
pub struct NoDate;

/// The events from one moment on, and before another. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Span {
    since: Option<Moment>,
    until: Option<Moment>,
    length: Option<Duration>,
    /// The same in the capture's time, once its first event has been seen.
    bounds: Option<(Nanos, Nanos)>,
}

/// Where an event lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Before,
    Within,
    After,
}

impl Span {
    /// From one moment to another.
    pub fn between(since: Option<Moment>, until: Option<Moment>) -> Self {
        Self { since, until, ..Self::default() }
    }

    /// From a moment, for so long.
    pub fn lasting(since: Option<Moment>, length: Option<Duration>) -> Self {
        Self { since, length, ..Self::default() }
    }

    /// Whether it leaves nothing out.
    pub fn is_all(&self) -> bool {
        self.since.is_none() && self.until.is_none() && self.length.is_none()
    }

    /// Whether it may begin after the capture does.
    pub fn has_start(&self) -> bool {
        self.since.is_some()
    }

    /// Places an event by its time. The first call must be for the capture's first event.
    #[inline]
    pub fn side(&mut self, time: Nanos) -> Result<Side, NoDate> {
        let (start, end) = match self.bounds {
            Some(bounds) => bounds,
            None => *self.bounds.insert(self.resolve(time)?),
        };
        Ok(match time {
            _ if time < start => Side::Before,
            _ if time < end || end == Nanos::MAX => Side::Within,
            _ => Side::After,
        })
    }

    fn resolve(&self, first: Nanos) -> Result<(Nanos, Nanos), NoDate> {
        let start = self.since.map(|since| since.resolve(first)).transpose()?;
        let lasted = self.length.map(|length| start.unwrap_or(first).saturating_add(nanos(length)));
        let until = self.until.map(|until| until.resolve(first)).transpose()?;
        Ok((start.unwrap_or(0), until.or(lasted).unwrap_or(Nanos::MAX)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.since {
            Some(since) => write!(f, "from {since}")?,
            None => f.write_str("from the start")?,
        }
        match (self.until, self.length) {
            (Some(until), _) => write!(f, " until {until}"),
            (None, Some(length)) => write!(f, " for {}", duration(length)),
            (None, None) => f.write_str(" to the end"),
        }
    }
}

fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
