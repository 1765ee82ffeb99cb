//! Numbers of seven bits a byte, lowest first, as MQTT and Zenoh write them.

pub fn put(mut number: usize, out: &mut Vec<u8>) {
    while number > 0x7f {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Takes a number off `bytes`, if all of it is there.
pub fn split_off(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)))
}

/// The same for bytes that follow their count.
pub fn split_off_counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let count = split_off(bytes)?;
    bytes.split_off(..count)
}
