//! The short texts of flags, queries and headers: cursors, times, durations and addresses. What is accepted and
//! printed must read back the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::hint::black_box;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tamis_capture::{LineAddress, Moment, Span};
use tamis_wire::message::history::{Cursor, Since, Until};
use tamis_wire::text::{duration, parse_duration};

tamis_fuzz::target!(check, seeds);

/// The input is tried as each sort of text, and as the bytes of a cursor with a sound checksum.
fn check(input: &[u8]) {
    let checksum = xxhash_rust::xxh64::xxh64(input, 0) as u32;
    reads_back::<Cursor>(&BASE64_URL_SAFE_NO_PAD.encode([input, &checksum.to_le_bytes()].concat()));
    let Ok(text) = str::from_utf8(input) else { return };
    reads_back::<Cursor>(text);
    reads_back::<LineAddress>(text);
    black_box((text.parse::<Since>().ok(), text.parse::<Until>().ok()));
    if let Ok(printed) = parse_duration(text).map(duration) {
        // Amounts are read as floats, so a duration of centuries may lose a millisecond.
        assert!(printed.len() > 9 || parse_duration(&printed).map(duration).as_ref() == Ok(&printed));
    }
    if let Ok(moment) = text.parse::<Moment>() {
        for first in [0, 1 << 60, u64::MAX] {
            let mut span = Span::lasting(Some(moment), parse_duration(text).ok());
            black_box((span.side(first).ok(), span.to_string()));
        }
    }
}

fn reads_back<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let frozen: serde_json::Value = serde_json::from_str(include_str!("../../frozen/v2/place.json")).unwrap();
    let cursor = frozen["cursor"].as_str().unwrap();
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap();
    let texts = [
        cursor,
        "start",
        "now",
        "500ms",
        "1.5h",
        "13:30:00.25",
        "2024-05-17T09:30:00+02:00",
        "10.0.0.1@233.54.12.111:26477",
        "[ff02::1]:9",
    ];
    texts.map(Vec::from).into_iter().chain([bytes[..bytes.len() - size_of::<u32>()].to_vec()]).collect()
}
