//! What is valid in a filter, but is unlikely to mean what its writer meant.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use super::error::excerpt;
use super::lexer::{self, Token, unquote};
use super::predicate::Relation;
use super::{Filter, FilterError, MAX_NESTING, Param, Params};
use crate::{FieldType, Schema, nearest};

const MAX_WARNINGS: usize = 8;

/// Characters that look like a space or like nothing.
const UNSEEN: [(char, char, &str); 12] = [
    ('\u{A0}', '\u{A0}', "a no-break space"),
    ('\u{AD}', '\u{AD}', "a soft hyphen"),
    ('\u{2000}', '\u{200A}', "a typographic space"),
    ('\u{200B}', '\u{200B}', "a zero-width space"),
    ('\u{200E}', '\u{200F}', "a mark of writing direction"),
    ('\u{2028}', '\u{2029}', "a line separator"),
    ('\u{202A}', '\u{202E}', "a mark of writing direction"),
    ('\u{202F}', '\u{202F}', "a narrow no-break space"),
    ('\u{205F}', '\u{205F}', "a typographic space"),
    ('\u{2060}', '\u{2060}', "a word joiner"),
    ('\u{2066}', '\u{2069}', "a mark of writing direction"),
    ('\u{FEFF}', '\u{FEFF}', "a byte order mark"),
];

/// A likely mistake in a filter that is accepted. It displays as the cause, its place and a suggestion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(String);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The first few likely mistakes in a filter and its parameters. Some are found only with its type.
///
/// ```
/// use tamis_wire::filter::{Params, warnings};
///
/// let found = warnings(None, "price > :floor", &Params::new().with("floor", 1).with("flor", 2));
/// assert!(found[0].to_string().contains("did you mean `:floor`?"));
/// ```
pub fn warnings(schema: Option<&Schema>, text: &str, params: &Params) -> Vec<Warning> {
    let reader = Reader { schema, text, params, tokens: lexer::tokens(text).collect() };
    let mut read_params = BTreeSet::new();
    let in_tokens = (0..=reader.tokens.len()).flat_map(|at| {
        // A parameter's values may be many, so they are read once.
        let is_new = reader.token(at) != Token::Param || read_params.insert(reader.word(at));
        let unseen = if is_new { reader.unseen_character(at) } else { None };
        [
            reader.tight_comment(at),
            unseen,
            reader.null_compared(at),
            reader.pattern(at),
            reader.string_as_list(at),
            reader.other_case(at),
        ]
    });
    let unused = unused_parameters(text, params.iter().map(|(name, _)| name));
    let late =
        schema.filter(|_| params.has_late_fields()).and_then(|schema| late_field(schema, text, params));
    late.into_iter().chain(in_tokens.flatten()).chain(unused).take(MAX_WARNINGS).collect()
}

/// What the filter would be refused for, if its fields could not be late.
fn late_field(schema: &Schema, text: &str, params: &Params) -> Option<Warning> {
    let strict =
        params.iter().fold(Params::new(), |strict, (name, values)| strict.with_list(name, values.to_vec()));
    let error = Filter::compile_within(schema, text, &strict, MAX_NESTING).err()?;
    let name = excerpt(&text[error.span()]);
    let cause = format!("type `{}` has no field `{name}` yet", schema.name());
    Some(Warning(
        FilterError::new(text, error.span(), cause, "it counts as absent until it appears").to_string(),
    ))
}

/// The names of a filter's parameters, each with whether it is used as a list.
pub fn parameters(text: &str) -> BTreeMap<&str, bool> {
    let (mut found, mut before) = (BTreeMap::new(), [Token::End; 2]);
    for (token, span) in lexer::tokens(text) {
        if token == Token::Param {
            *found.entry(&text[span][1..]).or_default() |=
                matches!(before, [_, Token::In] | [Token::In, Token::Open]);
        }
        before = [before[1], token];
    }
    found
}

/// A warning for each of the first few of `given` that the filter does not use.
pub fn unused_parameters<'a>(text: &str, given: impl Iterator<Item = &'a str>) -> Vec<Warning> {
    let used = parameters(text);
    let warning = |name: &str| {
        let suggestion = match nearest(name, used.keys().copied().filter(|name| name.len() <= 255)) {
            Some(meant) => format!("did you mean `:{}`?", excerpt(meant)),
            None => "leave it out, or use it in the filter".to_owned(),
        };
        Warning(format!(
            "the filter has no parameter `:{}`, so its value is ignored\nhelp: {suggestion}",
            excerpt(name)
        ))
    };
    given.filter(|name| !used.contains_key(name)).take(MAX_WARNINGS).map(warning).collect()
}

/// Each check looks at the tokens around one place.
struct Reader<'a> {
    schema: Option<&'a Schema>,
    text: &'a str,
    params: &'a Params,
    tokens: Vec<(Token, Range<usize>)>,
}

impl<'a> Reader<'a> {
    /// `5--1` was meant as a subtraction.
    fn tight_comment(&self, at: usize) -> Option<Warning> {
        let from = self.tokens.get(at.checked_sub(1)?)?.1.end;
        let blank = &self.text[from..self.tokens.get(at).map_or(self.text.len(), |next| next.1.start)];
        let comment = blank.trim_start();
        let is_tight =
            comment.strip_prefix("--")?.starts_with(|c: char| c.is_alphanumeric() || "(:.\"".contains(c));
        let start = from + blank.len() - comment.len();
        let suggestion = "to subtract a negative number, write `- -`; for a comment, put a space after `--`";
        is_tight.then(|| self.warn(start..start + 2, "`--` starts a comment", suggestion))
    }

    fn unseen_character(&self, at: usize) -> Option<Warning> {
        let unseen = |c: char| {
            UNSEEN.iter().find(|&&(first, last, _)| (first..=last).contains(&c)).map(|it| (c, it.2))
        };
        let (character, name) =
            self.strings(at).find_map(|text| text.chars().filter(|c| !c.is_ascii()).find_map(unseen))?;
        let cause = format!("the string has {name}, U+{:04X},", u32::from(character));
        Some(self.warn_at(
            at,
            cause,
            "it matches only that character; if it was pasted by accident, type the string again",
        ))
    }

    fn null_compared(&self, at: usize) -> Option<Warning> {
        let is_beside = |at: usize| matches!(self.token(at), Token::Relation(_));
        (self.token(at) == Token::Null && (is_beside(at.wrapping_sub(1)) || is_beside(at + 1)))
            .then(|| self.warn_at(at, "a comparison with NULL is never true", "write IS NULL or IS NOT NULL"))
    }

    fn pattern(&self, at: usize) -> Option<Warning> {
        let ignores_case =
            self.token(at.wrapping_sub(1)) == Token::Name && self.word(at - 1).eq_ignore_ascii_case("ilike");
        if !ignores_case && self.token(at.wrapping_sub(1)) != Token::Like {
            return None;
        }
        let pattern = self.strings(at).next()?;
        let (cause, suggestion) =
            if self.token(at + 1) != Token::Escape && ["\\_", "\\%"].iter().any(|it| pattern.contains(it)) {
                ("without ESCAPE, `\\` is a character like any other", "add ESCAPE '\\' after the pattern")
            } else if !pattern.contains('%') && (pattern.starts_with('*') || pattern.ends_with('*')) {
                ("in a pattern, `*` is a character like any other", "write `%` for any run of characters")
            } else if ignores_case
                && pattern.chars().any(|c| !c.is_ascii() && (c.is_lowercase() || c.is_uppercase()))
            {
                ("ILIKE ignores the case of A to Z only", "for other letters, write REGEXP '(?i)…'")
            } else {
                return None;
            };
        Some(self.warn_at(at, cause, suggestion))
    }

    /// `'red' IN (tags)`, where `tags` is a JSON list that was published as its text.
    fn string_as_list(&self, at: usize) -> Option<Warning> {
        let list = at + 1 + usize::from(self.token(at + 1) == Token::Not);
        if [0, 1, 3].map(|nth| self.token(list + nth)) != [Token::In, Token::Open, Token::Close] {
            return None;
        }
        let (schema, written) = (self.schema?, self.word(list + 2));
        let name = match self.token(list + 2) {
            Token::Name => written.into(),
            Token::QuotedName => unquote(written),
            _ => return None,
        };
        schema.find(&name).filter(|field| schema.fields()[field.index()].kind == FieldType::String)?;
        let (item, value, name) =
            (excerpt(self.word(at)), excerpt(&self.strings(at).next()?), excerpt(written));
        let suggestion = format!(
            "for the text of a JSON list, write `{name} LIKE '%\"{value}\"%'`; for a list that was published \
             with `--nest`, write `{item} IN {name}`"
        );
        Some(self.warn_at(
            list + 2,
            format!("`{name}` is one string and not a list, so this is `{name} = {item}`"),
            suggestion,
        ))
    }

    /// `lower(name) = 'Acme'`.
    fn other_case(&self, at: usize) -> Option<Warning> {
        let is_compared =
            matches!(self.token(at + 4), Token::Relation(Relation::Equal | Relation::NotEqual) | Token::Like);
        if !is_compared
            || [0, 1, 3].map(|nth| self.token(at + nth)) != [Token::Name, Token::Open, Token::Close]
        {
            return None;
        }
        let (function, text) = (self.word(at).to_ascii_lowercase(), self.strings(at + 5).next()?);
        let is_impossible = match &function[..] {
            "lower" => text.bytes().any(|byte| byte.is_ascii_uppercase()),
            "upper" => text.bytes().any(|byte| byte.is_ascii_lowercase()),
            _ => false,
        };
        let cause = format!("`{function}` never gives a string with these letters");
        is_impossible.then(|| self.warn_at(at + 5, cause, format!("write `{function}` round the string too")))
    }

    fn token(&self, at: usize) -> Token {
        self.tokens.get(at).map_or(Token::End, |(token, _)| *token)
    }

    fn word(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |(_, span)| &self.text[span.clone()])
    }

    /// The string that a token is, or those that it stands for.
    fn strings(&self, at: usize) -> impl Iterator<Item = Cow<'a, str>> {
        let literal = (self.token(at) == Token::String).then(|| unquote(self.word(at)));
        let given = (self.token(at) == Token::Param).then(|| self.params.get(&self.word(at)[1..]));
        literal.into_iter().chain(given.flatten().unwrap_or_default().iter().filter_map(
            |value| match value {
                Param::Text(text) | Param::Untyped(text) => Some(Cow::from(text)),
                _ => None,
            },
        ))
    }

    fn warn_at(&self, at: usize, cause: impl fmt::Display, suggestion: impl fmt::Display) -> Warning {
        self.warn(self.tokens[at].1.clone(), cause, suggestion)
    }

    fn warn(&self, span: Range<usize>, cause: impl fmt::Display, suggestion: impl fmt::Display) -> Warning {
        Warning(FilterError::new(self.text, span, cause, suggestion).to_string())
    }
}
