//! Bytes as text.

use std::io::{BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_normalization::UnicodeNormalization;

pub type Text<'a> = BufReader<Box<dyn Read + 'a>>;

pub const NOT_UTF8: &str =
    "this is not UTF-8 text: save the file as UTF-8, or name its encoding, as in --encoding windows-1252";

/// `bytes` as UTF-8 without a byte-order mark. Invalid UTF-8 passes, to be refused where its line is known.
pub fn decoded<'a>(bytes: impl Read + 'a, encoding: Option<&'static Encoding>) -> Text<'a> {
    let encoding = encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
    let text =
        DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes);
    BufReader::with_capacity(64 << 10, Box::new(text))
}

/// A column's name as a filter would have it: composed, without padding, and on one line.
pub fn tidy_name(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ").nfc().collect()
}
