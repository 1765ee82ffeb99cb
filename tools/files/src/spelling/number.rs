//! Numbers with either decimal mark, grouped digits, and the minus signs of typesetters and accountants.

use std::borrow::Cow;

use super::Readings;
use crate::DecimalMark;

/// A number as `-1234.5e6`.
pub type Plain<'a> = Cow<'a, str>;

pub fn readings(text: &str) -> Readings<Plain<'_>> {
    let point = plain(text, DecimalMark::Point);
    let comma = if text.bytes().any(|byte| matches!(byte, b'.' | b',')) {
        plain(text, DecimalMark::Comma)
    } else {
        point.clone()
    };
    [point, comma]
}

pub fn plain(text: &str, mark: DecimalMark) -> Option<Plain<'_>> {
    // Most cells are digits and at most one point, or are words.
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let after_run =
        |from: usize| from + digits[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    match (after_run(0), digits.get(after_run(0))) {
        (0, Some(b'A'..=b'z')) => return None,
        (1.., None) => return Some(text.into()),
        (point @ 1.., Some(b'.')) if mark == DecimalMark::Point && after_run(point + 1) == digits.len() => {
            return Some(text.into());
        }
        _ => {}
    }
    let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (negative, unsigned) = split_sign(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let has_groups = !all_digits(whole);
    let is_number = (!whole.is_empty() || !fraction.is_empty())
        && all_digits(fraction)
        && (!has_groups || is_grouped(whole, other))
        && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok());
    if !is_number {
        return None;
    }
    let has_plain_sign = text.strip_prefix('-').unwrap_or(text).len() == unsigned.len();
    if has_plain_sign && !has_groups && !mantissa.contains(',') {
        return Some(text.into());
    }
    let whole = whole.replace(|c: char| !c.is_ascii_digit(), "");
    let (sign, point) = (if negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    Some(format!("{sign}{whole}{point}{fraction}{exponent}").into())
}

fn split_sign(text: &str) -> (bool, &str) {
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '−', '–']).or_else(|| text.strip_suffix('-')).or_else(in_brackets) {
        Some(unsigned) => (true, unsigned),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether digits come in threes with one kind of gap between them.
fn is_grouped(whole: &str, other_mark: char) -> bool {
    let gap = whole.chars().find(|c| !c.is_ascii_digit());
    let gap = gap.filter(|&c| c == other_mark || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’'));
    gap.and_then(|gap| Some((gap, whole.split_once(gap)?))).is_some_and(|(gap, (first, rest))| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(gap).all(|group| group.len() == 3 && all_digits(group))
    })
}

/// Whether the text would lose something as a number: `007`, `+447700900123`, `555 123 456` or `1234e567`.
pub fn is_code(text: &str) -> bool {
    match text.as_bytes() {
        [b'0', b'0'..=b'9', ..] => true,
        [b'+', digits @ ..] if digits.len() >= 8 => digits.iter().all(u8::is_ascii_digit),
        _ if text.contains(['.', ',']) => false,
        _ => text.contains(' ') || text.find(['e', 'E']).is_some_and(|at| at > 2),
    }
}

/// Whether the text is a number but for a sign of money, a percent sign or a short unit: `$101.25`, `-€5`, `12 %`, `4.5 kg`.
pub fn is_amount(text: &str) -> bool {
    let is_sign = |c: char| matches!(c, '$' | '¢'..='¥' | '₠'..='₿' | '%' | '‰' | '°');
    let is_number = |text: &str| readings(text.trim()) != [None, None];
    let is_unit =
        |word: &str| (1..=3).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let bare = text.replace(is_sign, " ");
    (bare != text && is_number(&bare.replace(' ', "")))
        || bare.rsplit_once(' ').is_some_and(|(number, unit)| is_unit(unit) && is_number(number))
        || bare.split_once(' ').is_some_and(|(code, number)| {
            is_unit(code) && code.len() == 3 && number.contains(['.', ',']) && is_number(number)
        })
}

pub fn infinity(text: &str) -> Option<f64> {
    let (negative, word) = split_sign(text);
    let is_infinite = ["inf", "infinity", "∞"].iter().any(|name| name.eq_ignore_ascii_case(word));
    is_infinite.then_some(if negative { f64::NEG_INFINITY } else { f64::INFINITY })
}

/// `digits` × 10^`exponent`, where `digits` does not end in 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exact {
    digits: i128,
    exponent: i32,
}

impl Exact {
    /// A plain number, unless it has more than 38 significant digits.
    pub fn of(plain: &str) -> Option<Self> {
        let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let (mut digits, mut zeros) = (0_i128, 0_i32);
        for digit in mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0') {
            zeros += 1;
            if digit != b'0' {
                let shift = 10_i128.checked_pow(std::mem::take(&mut zeros).unsigned_abs())?;
                digits = digits.checked_mul(shift)?.checked_add((digit - b'0').into())?;
            }
        }
        let exponent = i32::from(exponent.parse::<i16>().ok()?) + zeros - i32::try_from(places).ok()?;
        let sign = if plain.starts_with('-') { -1 } else { 1 };
        Some(Self { digits: sign * digits, exponent: if digits == 0 { 0 } else { exponent } })
    }

    /// How many digits it needs after the point.
    pub fn scale(self) -> u32 {
        self.exponent.min(0).unsigned_abs()
    }

    /// The number × `factor`, to the nearest whole.
    pub fn times(self, factor: i128) -> Option<i128> {
        let (product, power) =
            (self.digits.checked_mul(factor)?, 10_i128.checked_pow(self.exponent.unsigned_abs())?);
        if self.exponent >= 0 {
            product.checked_mul(power)
        } else {
            Some(product.checked_add(power / 2)?.div_euclid(power))
        }
    }
}

/// Whether the nearest `f64` would be printed with other digits than these. Up to 15 always survive.
pub fn loses_digits(plain: &str) -> bool {
    plain.len() > 15
        && plain.parse().is_ok_and(|float: f64| Exact::of(&format!("{float:e}")) != Exact::of(plain))
}

/// Whether a number is neither the shortest digits of its nearest float nor that float written out to as many places.
pub fn is_rounded(plain: &str, float: f64) -> bool {
    let exact = Exact::of(plain);
    let places = exact.map_or(0, |exact| exact.digits.unsigned_abs().checked_ilog10().unwrap_or(0)) as usize;
    exact.is_none() || (loses_digits(plain) && Exact::of(&format!("{float:.places$e}")) != exact)
}

/// Whether it is written as digits alone.
pub fn is_integer(plain: &str) -> bool {
    all_digits(plain.strip_prefix('-').unwrap_or(plain))
}
