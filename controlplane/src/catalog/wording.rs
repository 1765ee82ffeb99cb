//! A filter's text and parameters, kept small.
//!
//! A million filters are mostly a few sentences with different numbers in them. So a text is kept as
//! its shape, which filters share, and its numbers, at half a byte a digit.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;
use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::Params;
use tamis_wire::message::{Code, Refusal};

/// Stands for a number in a shape. No UTF-8 text has this byte.
const NUMBER: u8 = 0xff;
/// What a number is made of, by half-byte.
const DIGITS: &[u8] = b"0123456789.";
const END_OF_NUMBER: u8 = 0xf;
const SHARED_SHAPES: usize = 1 << 14;
const SHARED_SHAPE_BYTES: usize = 512;

pub(crate) struct Wording {
    shape: Arc<Box<[u8]>>,
    /// The numbers, and then the parameters if there are any.
    values: SmallVec<[u8; 16]>,
}

impl Wording {
    /// About the length of the text and the parameters.
    pub fn bytes(&self) -> usize {
        self.shape.len() + self.values.len()
    }

    /// None if it does not read back. An empty text would match every event, so there is no default.
    pub fn read(&self) -> Option<(String, Params)> {
        let mut halves = self.values.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        let (mut text, mut used) = (Vec::with_capacity(self.shape.len() + 2 * self.values.len()), 0_usize);
        for (nth, words) in self.shape.split(|&byte| byte == NUMBER).enumerate() {
            if nth > 0 {
                let start = text.len();
                text.extend(halves.by_ref().map_while(|half| DIGITS.get(usize::from(half))));
                used += text.len() - start + 1;
            }
            text.extend_from_slice(words);
        }
        let params = self.values.get(used.div_ceil(2)..)?;
        let params = if params.is_empty() { Params::new() } else { Reader::new(params).get().ok()? };
        Some((String::from_utf8(text).ok()?, params))
    }
}

/// The shapes that are shared. There are only so many, so the table never stalls to grow.
#[derive(Default)]
pub(crate) struct Shapes {
    shared: HashSet<Shape>,
    /// How many found no room since the unused ones were last cleared out.
    turned_away: usize,
    /// The last that was found among the shared ones. The next filter mostly has it too.
    last: Option<Arc<Box<[u8]>>>,
    scratch: [Vec<u8>; 2],
}

/// Behind a thin pointer, since every subscription holds one.
#[derive(PartialEq, Eq, Hash)]
struct Shape(Arc<Box<[u8]>>);

impl std::borrow::Borrow<[u8]> for Shape {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Shapes {
    pub fn word(&mut self, text: &str, params: &Params, max_bytes: u64) -> Result<Wording, Refusal> {
        let [mut shape, mut values] = std::mem::take(&mut self.scratch);
        let known = self.last.as_ref().filter(|last| split_as(last, text, &mut values)).cloned();
        if known.is_none() {
            split(text, &mut shape, &mut values);
        }
        pack(&mut values);
        let numbers_bytes = values.len();
        if *params != Params::new() {
            params.put(&mut values);
        }
        let bytes = text.len() + (values.len() - numbers_bytes).saturating_sub(size_of::<u32>());
        if bytes as u64 > max_bytes {
            let message = format!("the filter has {bytes} bytes, and `limit.filter_bytes` is {max_bytes}");
            return Err(Refusal::new(Code::Limit, message));
        }
        let wording = Wording {
            shape: known.unwrap_or_else(|| self.share(&shape)),
            values: SmallVec::from_slice(&values),
        };
        self.scratch = [shape, values];
        Ok(wording)
    }

    fn share(&mut self, shape: &[u8]) -> Arc<Box<[u8]>> {
        if let Some(shared) = self.shared.get(shape) {
            return self.last.insert(shared.0.clone()).clone();
        }
        let shape = Arc::new(Box::<[u8]>::from(shape));
        if self.shared.len() < SHARED_SHAPES && shape.len() <= SHARED_SHAPE_BYTES {
            self.shared.insert(Shape(Arc::clone(&shape)));
        } else if self.turned_away < SHARED_SHAPES {
            self.turned_away += 1;
        } else {
            self.turned_away = 0;
            self.shared.retain(|shared| Arc::strong_count(&shared.0) > 1);
        }
        shape
    }
}

fn is_digit(byte: &u8) -> bool {
    byte.is_ascii_digit() || *byte == b'.'
}

/// Takes the number that starts `text` off it, and appends a byte for each half-byte of that.
#[inline]
fn move_number(text: &mut &[u8], numbers: &mut Vec<u8>) {
    while let [digit, rest @ ..] = *text
        && is_digit(digit)
    {
        numbers.push(if *digit == b'.' { 10 } else { digit - b'0' });
        *text = rest;
    }
    numbers.push(END_OF_NUMBER);
}

fn split(text: &str, shape: &mut Vec<u8>, numbers: &mut Vec<u8>) {
    shape.clear();
    numbers.clear();
    let mut rest = text.as_bytes();
    while let Some(start) = rest.iter().position(is_digit) {
        shape.extend_from_slice(&rest[..start]);
        shape.push(NUMBER);
        rest = &rest[start..];
        move_number(&mut rest, numbers);
    }
    shape.extend_from_slice(rest);
}

/// The same for a text that has this shape. Returns whether it has.
fn split_as(shape: &[u8], text: &str, numbers: &mut Vec<u8>) -> bool {
    numbers.clear();
    let mut rest = text.as_bytes();
    for &wanted in shape {
        match rest {
            [byte, after @ ..] if *byte == wanted => rest = after,
            [byte, ..] if wanted == NUMBER && is_digit(byte) => move_number(&mut rest, numbers),
            _ => return false,
        }
    }
    rest.is_empty()
}

/// Puts two half-bytes into each byte.
fn pack(numbers: &mut Vec<u8>) {
    let bytes = numbers.len().div_ceil(2);
    for at in 0..bytes {
        numbers[at] = numbers[2 * at] << 4 | numbers.get(2 * at + 1).unwrap_or(&0);
    }
    numbers.truncate(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wording_reads_back_as_it_was_written() {
        let mut shapes = Shapes::default();
        for text in ["", "7", "42", "a = 1", "1.50 < \"é.2\" AND s IN ('007', '.') AND n > :n9", "x>1e-3 "] {
            for params in [Params::new(), Params::new().with("n9", 12).with_list("s", ["a", "1"])] {
                assert_eq!(
                    shapes.word(text, &params, 1_000).unwrap().read().unwrap(),
                    (text.to_owned(), params)
                );
            }
        }
    }

    #[test]
    fn a_text_fits_a_shape_exactly_if_it_splits_into_that() {
        let texts = ["", "1", "1.", "a", "a1", "a12", "a1b", "a1b2", "a.b..", "ab", "1a", "é1", "a1 "];
        let parts = texts.map(|text| {
            let (mut shape, mut numbers) = (vec![], vec![]);
            split(text, &mut shape, &mut numbers);
            (shape, numbers)
        });
        for (text, (own_shape, own_numbers)) in texts.iter().zip(&parts) {
            for (shape, _) in &parts {
                let mut numbers = vec![];
                let fits = split_as(shape, text, &mut numbers);
                assert_eq!(fits.then_some(&numbers), (shape == own_shape).then_some(own_numbers), "{text}");
            }
        }
    }

    #[test]
    fn a_wording_that_does_not_read_back_is_no_filter_at_all() {
        let word =
            || Shapes::default().word("a = 12 AND b = :b", &Params::new().with("b", 1), 1_000).unwrap();
        let (mut bad_text, mut cut_params, mut no_numbers) = (word(), word(), word());
        bad_text.shape = Arc::new(Box::new([0xfe]));
        cut_params.values.pop();
        no_numbers.values.clear();
        assert_eq!([bad_text, cut_params, no_numbers].map(|wording| wording.read()), [None, None, None]);
    }

    #[test]
    fn filters_that_differ_in_their_numbers_share_a_shape_while_there_is_room() {
        let mut shapes = Shapes::default();
        let mut word = |text: &str| shapes.word(text, &Params::new(), 1_000).unwrap();
        let kept = word("a = 1");
        for n in 0..3 * SHARED_SHAPES {
            word(&format!("{n:b}").replace('0', "x").replace('1', "y"));
        }
        assert!(Arc::ptr_eq(&kept.shape, &word("a = 25.5").shape));
        assert!(shapes.shared.len() <= SHARED_SHAPES);
    }
}
