//! `LIKE` patterns, matched without backtracking.
//!
//! The `%`s cut a pattern into pieces. The first and last are anchored, and each of the others is
//! best taken at its first occurrence, which leaves the most text for the rest.

use memchr::memmem;

/// `%` and `_`, as two bytes that UTF-8 never uses.
pub(super) const ANY_RUN: u8 = 0xFF;
pub(super) const ANY_CHAR: u8 = 0xFE;

/// A piece with `_` between two `%`s is tried at every position, so its length is limited.
const MAX_FLOATING_BYTES: usize = 256;

/// UTF-8 with [`ANY_RUN`] and [`ANY_CHAR`] among it, and never two runs in a row.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern(Box<[u8]>);

impl Pattern {
    /// The error is a cause and a suggestion.
    pub fn parse(text: &str, escape: Option<char>) -> Result<Self, (&'static str, &'static str)> {
        let (mut bytes, mut chars) = (Vec::with_capacity(text.len()), text.chars());
        while let Some(c) = chars.next() {
            let follows_run = bytes.last() == Some(&ANY_RUN);
            let mut literal = |c: char| bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
            match c {
                _ if Some(c) == escape => literal(chars.next().ok_or((
                    "the pattern ends in its escape character",
                    "double the character to match it",
                ))?),
                '%' if follows_run => {}
                '%' => bytes.push(ANY_RUN),
                '_' => bytes.push(ANY_CHAR),
                _ => literal(c),
            }
        }
        let pattern = Self(bytes.into());
        let is_costly = |piece: &[u8]| piece.len() > MAX_FLOATING_BYTES && piece.contains(&ANY_CHAR);
        if pattern.floating_pieces().any(is_costly) {
            return Err((
                "the pattern has more than 256 bytes between two `%`s, with a `_` among them",
                "shorten that part, or escape the `_`",
            ));
        }
        Ok(pattern)
    }

    pub fn containing(text: &[u8]) -> Self {
        Self([&[ANY_RUN], text, &[ANY_RUN]].concat().into())
    }

    /// The pattern for a subject whose ASCII letters are in lower case.
    pub fn to_lowercase(&self) -> Self {
        Self(self.0.to_ascii_lowercase().into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let mut pieces = self.pieces();
        let Some(rest) = pieces.next().and_then(|first| strip_start(text, first)) else { return false };
        match pieces.next_back() {
            None => rest.is_empty(),
            Some(last) => strip_end(rest, last).and_then(|rest| pieces.try_fold(rest, skip_past)).is_some(),
        }
    }

    fn floating_pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut pieces = self.pieces();
        pieces.next_back();
        pieces.skip(1)
    }

    fn pieces(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == ANY_RUN)
    }
}

pub(super) fn starts_char(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

fn strip_start<'a>(text: &'a [u8], piece: &[u8]) -> Option<&'a [u8]> {
    piece.iter().try_fold(text, |text, &wanted| match text.split_first()? {
        (_, rest) if wanted == ANY_CHAR => {
            Some(&rest[rest.iter().position(starts_char).unwrap_or(rest.len())..])
        }
        (&first, rest) => (first == wanted).then_some(rest),
    })
}

fn strip_end<'a>(text: &'a [u8], piece: &[u8]) -> Option<&'a [u8]> {
    piece.iter().try_rfold(text, |text, &wanted| match wanted {
        ANY_CHAR => Some(&text[..text.iter().rposition(starts_char)?]),
        _ => text.strip_suffix(&[wanted]),
    })
}

/// What follows the first occurrence of `piece`.
fn skip_past<'a>(text: &'a [u8], piece: &[u8]) -> Option<&'a [u8]> {
    if piece.contains(&ANY_CHAR) {
        (0..text.len()).filter(|&at| starts_char(&text[at])).find_map(|at| strip_start(&text[at..], piece))
    } else {
        memmem::find(text, piece).map(|at| &text[at + piece.len()..])
    }
}
