//! Cuts a filter's text into tokens.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use super::FilterError;
use super::error::excerpt;
use super::number::Operator;
use super::predicate::Relation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Name,
    QuotedName,
    /// Either sort of name, and then `[0]`, `['name']` or `.name` any number of times.
    Path,
    String,
    Number,
    Param,
    Relation(Relation),
    Operator(Operator),
    /// `||`
    Join,
    /// `~`
    Invert,
    Open,
    Close,
    Comma,
    And,
    Or,
    Not,
    Between,
    In,
    Like,
    Escape,
    Is,
    Null,
    True,
    False,
    End,
}

impl Token {
    /// Whether a value can end with it.
    pub fn ends_value(self) -> bool {
        matches!(self, Self::Name | Self::QuotedName | Self::Path | Self::Number | Self::Param | Self::Close)
    }
}

pub(super) const KEYWORDS: [(&str, Token); 11] = [
    ("AND", Token::And),
    ("OR", Token::Or),
    ("NOT", Token::Not),
    ("BETWEEN", Token::Between),
    ("IN", Token::In),
    ("LIKE", Token::Like),
    ("ESCAPE", Token::Escape),
    ("IS", Token::Is),
    ("NULL", Token::Null),
    ("TRUE", Token::True),
    ("FALSE", Token::False),
];

/// The first token at or after byte `from`.
pub(super) fn next(text: &str, from: usize) -> Result<(Token, Range<usize>), FilterError> {
    let rest = skip_blanks(&text[from..]);
    let start = text.len() - rest.len();
    let refuse = |len: usize, cause: &str, suggestion: &str| {
        let cause = format!("{cause} `{}`", excerpt(&rest[..len]));
        Err(FilterError::new(text, start..start + len, cause, suggestion))
    };
    let (token, len) = match rest.as_bytes() {
        [] => (Token::End, 0),
        [b'=', b'=', ..] => return refuse(2, "unknown operator", "write `=`"),
        [b'=', b'>', ..] => return refuse(2, "unknown operator", "write `>=`"),
        [b'=', b'<', ..] => return refuse(2, "unknown operator", "write `<=`"),
        [b'&', b'&', ..] => return refuse(2, "unknown operator", "write `AND`"),
        [b'/', b'*', ..] => return refuse(rest.len(), "unclosed comment", "end it with `*/`"),
        [b'|', b'|', ..] => (Token::Join, 2),
        [b'<', b'<', ..] => (Token::Operator(Operator::ShiftLeft), 2),
        [b'>', b'>', ..] => (Token::Operator(Operator::ShiftRight), 2),
        [b'<', b'>', ..] | [b'!', b'=', ..] => (Token::Relation(Relation::NotEqual), 2),
        [b'<', b'=', ..] => (Token::Relation(Relation::AtMost), 2),
        [b'>', b'=', ..] => (Token::Relation(Relation::AtLeast), 2),
        [b'!', ..] => return refuse(1, "unknown operator", "write `NOT`"),
        [b'=', ..] => (Token::Relation(Relation::Equal), 1),
        [b'<', ..] => (Token::Relation(Relation::Less), 1),
        [b'>', ..] => (Token::Relation(Relation::Greater), 1),
        [b'+', ..] => (Token::Operator(Operator::Add), 1),
        [b'-', ..] => (Token::Operator(Operator::Subtract), 1),
        [b'*', ..] => (Token::Operator(Operator::Multiply), 1),
        [b'/', ..] => (Token::Operator(Operator::Divide), 1),
        [b'%', ..] => (Token::Operator(Operator::Remainder), 1),
        [b'&', ..] => (Token::Operator(Operator::BitAnd), 1),
        [b'|', ..] => (Token::Operator(Operator::BitOr), 1),
        [b'~', ..] => (Token::Invert, 1),
        [b'(', ..] => (Token::Open, 1),
        [b')', ..] => (Token::Close, 1),
        [b',', ..] => (Token::Comma, 1),
        [b'\'', ..] => match quoted_len(rest.as_bytes()) {
            Some(len) => (Token::String, len),
            None => return refuse(rest.len(), "unclosed string", "end it with `'`; write `''` for a quote"),
        },
        [b'"', ..] => match quoted_len(rest.as_bytes()) {
            Some(len) => (Token::QuotedName, len),
            None => return refuse(rest.len(), "unclosed name", "end it with `\"`"),
        },
        [b':', ..] => match word_len(&rest[1..]) {
            0 => return refuse(1, "no parameter's name follows", "write it as `:name`"),
            len => (Token::Param, 1 + len),
        },
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Token::Number, number_len(rest)),
        _ => match word_len(rest) {
            0 => {
                let suggestion = "a string goes in 'single quotes', an odd field name in \"double quotes\"";
                return refuse(rest.ceil_char_boundary(1), "unexpected character", suggestion);
            }
            len => (keyword(&rest[..len]).unwrap_or(Token::Name), len),
        },
    };
    if !matches!((token, rest.as_bytes().get(len)), (Token::Name | Token::QuotedName, Some(b'[' | b'.'))) {
        return Ok((token, start..start + len));
    }
    let mut after = &rest[len..];
    while let Some((_, more)) = subscript(after) {
        after = more;
    }
    if after.starts_with('[') {
        let len = rest.len() - after.len() + 1;
        return refuse(
            len,
            "no index follows",
            "write `[0]` for a list's first item, or `['name']` for a member",
        );
    }
    Ok((Token::Path, start..text.len() - after.len()))
}

/// One step of a [`Token::Path`].
pub(super) enum Subscript<'a> {
    Member(Cow<'a, str>),
    Item(u32),
}

/// The name with which a name's or a path's token starts, and the steps after that.
pub(super) fn split_path(token: &str) -> (Cow<'_, str>, Vec<Subscript<'_>>) {
    let quoted = token.starts_with('"').then(|| quoted_len(token.as_bytes())).flatten();
    let (name, mut rest) = token.split_at(quoted.unwrap_or_else(|| word_len(token)));
    let mut steps = vec![];
    while let Some((step, more)) = subscript(rest) {
        steps.push(step);
        rest = more;
    }
    (if quoted.is_some() { unquote(name) } else { name.into() }, steps)
}

/// The step with which a text starts, and what follows it.
fn subscript(text: &str) -> Option<(Subscript<'_>, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        let len = rest[..word_len(rest)].split('.').next().map(str::len).filter(|&len| len > 0)?;
        return Some((Subscript::Member(rest[..len].into()), &rest[len..]));
    }
    let rest = text.strip_prefix('[')?;
    if !rest.starts_with('\'') {
        let (digits, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        return Some((Subscript::Item(digits.parse().ok()?), rest.strip_prefix(']')?));
    }
    let (name, rest) = rest.split_at(quoted_len(rest.as_bytes())?);
    Some((Subscript::Member(unquote(name)), rest.strip_prefix(']')?))
}

/// The tokens of a text, up to its end or to the first that is malformed.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (Token, Range<usize>)> {
    let first = next(text, 0).ok();
    iter::successors(first, |(_, span)| next(text, span.end).ok())
        .take_while(|(token, _)| *token != Token::End)
}

/// What follows any white space and comments. A `/*` that is never closed stays.
#[inline]
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = match text.as_bytes() {
            [b' ', ..] => &text[1..],
            [b'-', b'-', ..] => text.split_once('\n').map_or("", |(_, after)| after),
            [b'/', b'*', ..] if let Some((_, after)) = text[2..].split_once("*/") => after,
            [b'!'..=b'~', ..] => return text,
            _ if text.starts_with(char::is_whitespace) => text.trim_start(),
            _ => return text,
        };
    }
}

/// What a string or a quoted name holds.
pub(super) fn unquote(token: &str) -> Cow<'_, str> {
    let (quote, inner) = (&token[..1], &token[1..token.len() - 1]);
    if inner.contains(quote) { inner.replace(&quote.repeat(2), quote).into() } else { inner.into() }
}

/// A field's name as a filter has to write it.
pub(super) fn spell(name: &str) -> Cow<'_, str> {
    if next(name, 0) == Ok((Token::Name, 0..name.len())) && !name.eq_ignore_ascii_case("case") {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\"")).into()
    }
}

fn keyword(word: &str) -> Option<Token> {
    let first = word.as_bytes().first()?.to_ascii_uppercase();
    let is_word = |keyword: &str| keyword.as_bytes()[0] == first && keyword.eq_ignore_ascii_case(word);
    KEYWORDS.iter().find(|(keyword, _)| is_word(keyword)).map(|&(_, token)| token)
}

fn word_len(text: &str) -> usize {
    /// By byte: whether it is an ASCII character of a word.
    const IN_WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$');
            byte += 1;
        }
        table
    };
    let ascii = text.bytes().position(|byte| !IN_WORD[usize::from(byte)]).unwrap_or(text.len());
    if text.as_bytes().get(ascii).is_none_or(u8::is_ascii) {
        return ascii;
    }
    text.find(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '.' | '$'))).unwrap_or(text.len())
}

/// Takes in any letters that follow, so that `10k` is refused as one bad number.
fn number_len(text: &str) -> usize {
    let len = word_len(text);
    match text.as_bytes()[len - 1..] {
        _ if matches!(text.as_bytes(), [b'0', b'x' | b'X', ..]) => len,
        [b'e' | b'E', b'+' | b'-', ..] => len + 1 + word_len(&text[len + 1..]),
        _ => len,
    }
}

/// Both quotes count. A doubled quote stands for itself.
fn quoted_len(bytes: &[u8]) -> Option<usize> {
    let (quote, mut len) = (bytes[0], 0);
    while bytes.get(len) == Some(&quote) {
        len += 2 + bytes[len + 1..].iter().position(|&byte| byte == quote)?;
    }
    Some(len)
}
