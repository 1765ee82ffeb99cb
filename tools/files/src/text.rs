//! Bytes as text.

use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// `bytes` as UTF-8 without a byte-order mark. Invalid UTF-8 passes, to be refused where its line is known.
pub fn decoded(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    let encoding = encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
    DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes)
}
