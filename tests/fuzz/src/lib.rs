//! What the fuzz targets share. `docs/testing.md` says how to run them.
//!
//! - [`target!`]: a target, with the seeds that it makes for itself.
//! - [`pieces`] and [`joined`]: an input as a sequence of steps.
//! - [`sample`]: a type, its events and some filters.
//! - [`script`]: steps as traffic to a router, which the kit's `Machine` runs without sockets.

pub mod sample;
pub mod script;

use std::fs;
use std::path::Path;

/// Pieces have no lengths, so a mutation can lengthen one without disturbing the next.
const SEPARATOR: &[u8] = b"\xfe\xed\xfa";

/// Declares a target: a function that checks one input, and one that makes the first inputs.
#[macro_export]
macro_rules! target {
    ($check:ident, $seeds:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow(env!("CARGO_BIN_NAME"), $seeds()),
            |input: &[u8]| $check(input)
        );
    };
}

/// Puts seeds where cargo-fuzz looks for a target's corpus.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (nth, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{nth}")), seed).unwrap();
    }
}

/// The pieces of an input, each as its first byte and the rest.
pub fn pieces(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.filter_map(move |end| {
        let (&first, rest) =
            input[std::mem::replace(&mut start, end + SEPARATOR.len())..end].split_first()?;
        Some((first, rest))
    })
}

/// The input that has these pieces.
pub fn joined(pieces: impl IntoIterator<Item = (u8, Vec<u8>)>) -> Vec<u8> {
    Vec::from_iter(pieces.into_iter().map(|(first, rest)| [vec![first], rest].concat())).join(SEPARATOR)
}
