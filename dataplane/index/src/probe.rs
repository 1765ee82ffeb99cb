//! Probes: the ways to read one 64-bit key from an event. Nodes know nothing else about fields.

use std::hash::{BuildHasher, RandomState};

use bytemuck::{Pod, Zeroable};
use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use tamis_wire::FieldId;

/// The keys from `low` to `high`, both included. An open end is 0 or `u64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub low: u64,
    pub high: u64,
}

impl Span {
    pub const ALL: Self = Self { low: 0, high: u64::MAX };
    pub const NONE: Self = Self { low: u64::MAX, high: 0 };

    pub fn point(key: u64) -> Self {
        Self { low: key, high: key }
    }

    pub fn is_point(self) -> bool {
        self.low == self.high
    }

    /// The ends that are not open.
    pub fn bounds(self) -> impl Iterator<Item = u64> {
        [self.low, self.high].into_iter().filter(|&end| end != 0 && end != u64::MAX)
    }

    #[inline]
    pub fn contains(self, key: u64) -> bool {
        (self.low <= key) & (key <= self.high)
    }

    pub fn covers(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn middle(self) -> u64 {
        self.low.midpoint(self.high)
    }
}

/// Which key of a field a probe reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// A number's order-preserving key, or a string's [`Hasher::text`].
    Value,
    /// Eight bytes of a string, in order, after skipping some from its start.
    Front,
    /// Eight bytes of a string, backwards, after skipping some from its end.
    Back,
    /// No field: the key by which the walk came through an anchor node.
    Anchor,
}

/// A field, a view and the bytes to skip, packed so that a node's handle has room for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Probe(u32);

impl Probe {
    pub const ANCHOR: Self = Self::new(FieldId(0), View::Anchor, 0);
    const FIELD_BITS: u32 = FieldId::derived(crate::derived::SLOTS).0.next_power_of_two().ilog2();
    const SKIP_SHIFT: u32 = Self::FIELD_BITS + 2;

    pub const fn new(field: FieldId, view: View, skip: usize) -> Self {
        let most = (u32::MAX >> Self::SKIP_SHIFT) as usize;
        let skip = if skip < most { skip } else { most } as u32;
        Self(field.0 as u32 | (view as u32) << Self::FIELD_BITS | skip << Self::SKIP_SHIFT)
    }

    #[inline]
    pub fn field(self) -> FieldId {
        FieldId((self.0 % (1 << Self::FIELD_BITS)) as u16)
    }

    /// The field's number, if this is the plain value of one of the first `fields`.
    #[inline]
    pub fn value_field_below(self, fields: usize) -> Option<usize> {
        Some(self.0 as usize).filter(|&field| field < fields)
    }

    #[inline]
    pub fn view(self) -> View {
        [View::Value, View::Front, View::Back, View::Anchor][(self.0 >> Self::FIELD_BITS) as usize % 4]
    }

    #[inline]
    pub fn skip(self) -> usize {
        (self.0 >> Self::SKIP_SHIFT) as usize
    }
}

/// Where an event's many anchor keys come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Each field that it has, with its value: see [`pair`].
    Values,
    /// Each field that it has.
    Fields,
    /// Each run of `len` bytes in one string. The field's number is little-endian.
    Grams { field: [u8; 2], len: u8 },
}

impl Source {
    pub fn is_grams(self) -> bool {
        matches!(self, Self::Grams { .. })
    }
}

/// One key for a field and its value.
#[inline]
pub fn pair(field: FieldId, key: u64) -> u64 {
    key ^ u64::from(field.0).wrapping_mul(GOLDEN)
}

/// 2⁶⁴ ÷ φ. Multiplying by it spreads small numbers over the high bits.
pub const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The first eight bytes as a number that sorts as they do, padded with zeros.
#[inline]
pub fn front(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => short(text).swap_bytes(),
    }
}

/// The last eight bytes, last one first, padded with zeros.
#[inline]
pub fn back(text: &[u8]) -> u64 {
    match text.last_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => short(text).unbounded_shl(8 * (8 - text.len() as u32)),
    }
}

/// Fewer than eight bytes as a little-endian number, by loads that overlap and so need no loop.
#[inline]
fn short(text: &[u8]) -> u64 {
    let len = text.len();
    if let (Some(&head), Some(&tail)) = (text.first_chunk(), text.last_chunk()) {
        u64::from(u32::from_le_bytes(head)) | u64::from(u32::from_le_bytes(tail)) << (8 * (len - 4))
    } else if len > 0 {
        [0, len / 2, len - 1].into_iter().fold(0, |word, at| word | u64::from(text[at]) << (8 * at))
    } else {
        0
    }
}

/// A key that only this string has, if it is short enough: a ticker or a code needs no comparing.
/// The top byte is the length, or else the last of eight characters. Its high bit stays clear.
#[inline]
pub fn word(text: &[u8]) -> Option<u64> {
    match <[u8; 8]>::try_from(text) {
        Ok(bytes) => (8..0x80).contains(&bytes[7]).then(|| u64::from_le_bytes(bytes)),
        Err(_) => (text.len() < 8).then(|| short(text) | (text.len() as u64) << 56),
    }
}

/// Hashing under a secret key, so that nobody can choose values that land together.
#[derive(Clone)]
pub struct Hasher(SeedableRandomState);

impl Hasher {
    pub fn random() -> Self {
        Self(SeedableRandomState::with_seed(RandomState::new().hash_one(0), SharedSeed::global_random()))
    }

    pub fn seeded(seed: u64) -> Self {
        Self(SeedableRandomState::with_seed(seed, SharedSeed::global_fixed()))
    }

    /// A string's key: its [`word`], or else a hash that is no string's word.
    #[inline]
    pub fn text(&self, text: &[u8]) -> u64 {
        word(text).unwrap_or_else(|| self.0.hash_one(text) | 1 << 63)
    }

    /// One of 2^`bits` cells for a key. Nodes above one another differ in `salt`.
    #[inline]
    pub fn cell(&self, key: u64, salt: u8, bits: u8) -> usize {
        self.0.hash_one(key.wrapping_add(u64::from(salt).wrapping_mul(GOLDEN))) as usize & ((1 << bits) - 1)
    }
}
