//! A number that stands in for some bytes, where keeping them would cost too much.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

const WORD_BYTES: usize = 16;
/// Enough for every common message of a feed, and for its event.
const WORDS: usize = 5;

/// A feed's lengths come in no order, so a branch on one would be mispredicted. Instead the same
/// number of words is always read, and those past the end read the last one again.
#[inline]
pub(crate) fn fingerprint(bytes: &[u8]) -> u64 {
    if !(WORD_BYTES..=WORDS * WORD_BYTES).contains(&bytes.len()) {
        return FixedState::default().hash_one(bytes);
    }
    let mut hasher = FixedState::default().build_hasher();
    hasher.write_u128(bytes.len() as u128);
    for nth in 0..WORDS {
        let word = bytes[(nth * WORD_BYTES).min(bytes.len() - WORD_BYTES)..].first_chunk();
        hasher.write_u128(word.map_or(0, |&word| u128::from_le_bytes(word)));
    }
    hasher.finish()
}

#[test]
fn every_bit_and_the_length_count() {
    let mut seen = std::collections::HashSet::new();
    for length in 0..100 {
        let zeros = vec![0; length];
        assert!(seen.insert(fingerprint(&zeros)));
        for bit in 0..8 * length {
            let mut bytes = zeros.clone();
            bytes[bit / 8] = 1 << (bit % 8);
            assert!(seen.insert(fingerprint(&bytes)), "bit {bit} of {length} bytes");
        }
    }
}
