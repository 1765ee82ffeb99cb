//! Dates, with or without a time and an offset.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::Readings;
use super::number::Exact;
use crate::Epoch;

/// Forms with one reading. Dotted dates start with the day wherever they are written.
const CLEAR: [&str; 17] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%A, %B %d, %Y",
    "%A, %d %B %Y",
    "%Y年%m月%d日",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"];
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// Nanoseconds since 1970. A time without an offset is in `zone`.
pub fn readings(text: &str, zone: &TimeZone) -> Readings<i128> {
    if !(6..=64).contains(&text.len()) || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return [None, None];
    }
    let read = |formats: &[&str]| formats.iter().find_map(|format| instant(format, text, zone));
    match read(&CLEAR) {
        None => [read(&DAY_FIRST), read(&MONTH_FIRST)],
        clear => [clear, clear],
    }
}

fn instant(format: &str, text: &str, zone: &TimeZone) -> Option<i128> {
    let (date, rest) = date(format, text)?;
    let (time, rest) = if rest.is_empty() { (Time::midnight(), rest) } else { time(rest)? };
    let zone = if rest.is_empty() { zone } else { &offset(rest)? };
    Some(zone.to_timestamp(date.to_datetime(time)).ok()?.as_nanosecond())
}

fn date<'a>(format: &str, text: &'a str) -> Option<(Date, &'a str)> {
    let (parts, len) = BrokenDownTime::parse_prefix(format, text).ok()?;
    // `%Y` also takes a year of fewer digits, which would make a date of the version 1.2.3.
    Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, text.get(len..)?))
}

fn time(text: &str) -> Option<(Time, &str)> {
    let text = text.strip_prefix(['T', 't', ' ', ',', ':'])?.trim_start();
    let formats = if text.contains(['M', 'm']) { &TIMES[..] } else { &TIMES[2..] };
    let (parts, len) = formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())?;
    Some((parts.to_time().ok()?, text.get(len..)?.trim_start()))
}

fn offset(text: &str) -> Option<TimeZone> {
    match ["Z", "z", "UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text) {
        "" => Some(TimeZone::UTC),
        text => {
            let parts = ["%:::z", "%z"].iter().find_map(|format| BrokenDownTime::parse(format, text).ok());
            parts?.offset().map(TimeZone::fixed)
        }
    }
}

/// A date such as `20240131`, which only a field's type tells from a number.
pub fn compact(text: &str, zone: &TimeZone) -> Option<i128> {
    instant("%Y%m%d", text, zone).filter(|_| text.len() == 8)
}

/// The time that a number stands for, in nanoseconds since 1970.
pub fn from_count(count: Exact, epoch: Epoch, zone: &TimeZone) -> Option<i128> {
    match epoch {
        Epoch::S => count.times(1_000_000_000),
        Epoch::Ms => count.times(1_000_000),
        Epoch::Us => count.times(1_000),
        Epoch::Ns => count.times(1),
        // A spreadsheet shows a wall clock, and keeps it to the millisecond.
        Epoch::Spreadsheet => {
            let elapsed = jiff::SignedDuration::from_millis(count.times(86_400_000)?.try_into().ok()?);
            let time = jiff::civil::datetime(1899, 12, 30, 0, 0, 0, 0).checked_add(elapsed).ok()?;
            Some(zone.to_timestamp(time).ok()?.as_nanosecond())
        }
    }
}
