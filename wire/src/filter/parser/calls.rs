//! Calls, `CAST`, `CASE` and `~`. None of their words is reserved: what follows one tells it from a field.

use std::ops::Range;

use super::{Case, Parsed, Parser, Syntax};
use crate::filter::FilterError;
use crate::filter::functions::Signature;
use crate::filter::lexer::{self, Token};
use crate::{Decimal, FieldType};

/// Each level may hold a string while the next is computed, and takes more stack than a parenthesis.
const MAX_DEPTH: usize = 32;

/// SQL's names for the types of fields, which `CAST` takes beside their own.
const SQL_TYPES: [(&[&str], FieldType); 4] = [
    (&["integer", "int", "bigint"], FieldType::I64),
    (&["real", "double", "float"], FieldType::F64),
    (&["text", "varchar"], FieldType::String),
    (&["boolean"], FieldType::Bool),
];

/// The scale of a `DECIMAL` that names none.
const DEFAULT_SCALE: u8 = 9;

impl Parser<'_> {
    /// Whether the next token is this word, unquoted.
    pub(super) fn is_at(&self, word: &str) -> bool {
        self.token == Token::Name && self.text[self.span.clone()].eq_ignore_ascii_case(word)
    }

    pub(super) fn is_at_call(&self) -> bool {
        let mut ahead = lexer::tokens(&self.text[self.span.end..]);
        let Some((next, span)) = ahead.next().filter(|_| self.token == Token::Name) else {
            return self.token == Token::Invert;
        };
        let word = |span: &Range<usize>| &self.text[self.span.end..][span.clone()];
        let is_one_of = |words: &[&str]| words.iter().any(|known| word(&span).eq_ignore_ascii_case(known));
        match next {
            Token::Open => true,
            _ if !self.is_at("CASE") => false,
            Token::Name if is_one_of(&["ILIKE", "REGEXP", "THEN", "ELSE", "END", "AS"]) => false,
            Token::Name | Token::QuotedName | Token::Path | Token::String | Token::Number | Token::Param => {
                true
            }
            Token::True | Token::False | Token::Null | Token::Invert => true,
            // `case - 1 > 0` subtracts from a field, and `CASE -1 WHEN` does not.
            Token::Operator(sign) if sign.is_additive() => ahead
                .take(MAX_DEPTH)
                .take_while(|(token, _)| !matches!(token, Token::Relation(_) | Token::And | Token::Or))
                .collect::<Vec<_>>()
                .array_windows()
                .any(|[(before, _), (_, span)]| {
                    before.ends_value() && word(span).eq_ignore_ascii_case("WHEN")
                }),
            _ => false,
        }
    }

    #[inline(never)]
    pub(super) fn call(&mut self) -> Parsed {
        if self.calls == MAX_DEPTH {
            let cause = format!("functions nest more than {MAX_DEPTH} deep");
            return Err(
                self.refuse(&cause, "`coalesce`, `concat`, `min`, `max` and CASE take any number of parts")
            );
        }
        self.descend()?;
        self.calls += 1;
        let [is_case, is_cast, is_where] = ["CASE", "CAST", "WHERE"].map(|word| self.is_at(word));
        let (token, name) = (self.token, self.take()?);
        let start = name.start;
        let syntax = match token {
            Token::Invert => Syntax::Invert(Box::new(self.signed()?)),
            _ if is_where => return Err(self.starts_with_where()),
            _ if is_case => Syntax::Case(Box::new(self.case()?)),
            _ if is_cast => self.cast()?,
            _ => self.function(name)?,
        };
        self.calls -= 1;
        self.nesting -= 1;
        Ok(self.node(start, syntax))
    }

    fn function(&mut self, name: Range<usize>) -> Parsed<Syntax> {
        self.take()?;
        let mut arguments = vec![];
        while !self.take_if(Token::Close)? {
            if !arguments.is_empty() {
                self.require(Token::Comma, "`,` or `)`", "write `name(a, b, c)`")?;
            }
            arguments.push(self.disjunction()?);
        }
        match Signature::find(&self.text[name.clone()], arguments.len()) {
            Ok(signature) => Ok(Syntax::Call(signature, arguments)),
            Err((cause, suggestion)) => Err(FilterError::new(self.text, name, cause, suggestion)),
        }
    }

    fn case(&mut self) -> Parsed<Case> {
        const FORM: &str = "write `CASE WHEN condition THEN value ELSE value END`";
        let subject = if self.is_at("WHEN") { None } else { Some(self.sum()?) };
        let mut arms = vec![];
        while arms.is_empty() || self.is_at("WHEN") {
            self.require_word("WHEN", FORM)?;
            let when = self.disjunction()?;
            self.require_word("THEN", FORM)?;
            arms.push([when, self.disjunction()?]);
        }
        let mut otherwise = None;
        if self.is_at("ELSE") {
            self.take()?;
            otherwise = Some(self.disjunction()?);
        }
        self.require_word("END", FORM)?;
        Ok(Case { subject, arms, otherwise })
    }

    fn cast(&mut self) -> Parsed<Syntax> {
        const FORM: &str = "write `CAST(value AS INTEGER)`, or REAL, DECIMAL(2), TEXT, or a field's type";
        self.take()?;
        let value = self.disjunction()?;
        self.require_word("AS", FORM)?;
        let word = self.text[self.span.clone()].to_ascii_lowercase();
        let of_sql = SQL_TYPES.iter().find(|(names, _)| names.contains(&&word[..])).map(|&(_, kind)| kind);
        let kind = match of_sql.or(word.parse().ok()) {
            _ if word == "decimal" || word == "numeric" => {
                self.take()?;
                FieldType::Decimal(self.scale()?)
            }
            Some(kind) if !matches!(kind, FieldType::Bytes | FieldType::Json) => self.take().map(|_| kind)?,
            _ => return Err(self.expected("a type", FORM)),
        };
        if kind == FieldType::F64 && self.is_at("PRECISION") {
            self.take()?;
        }
        self.require(Token::Close, "`)`", FORM)?;
        Ok(Syntax::Cast(Box::new(value), kind))
    }

    /// What follows `DECIMAL`: nothing, `(scale)`, or `(precision, scale)`.
    fn scale(&mut self) -> Parsed<u8> {
        const FORM: &str = "write DECIMAL(2), with up to 18 digits after the point";
        if !self.take_if(Token::Open)? {
            return Ok(DEFAULT_SCALE);
        }
        let after = lexer::next(self.text, self.span.end)?.0;
        if self.token == Token::Number && after == Token::Comma {
            self.take()?;
            self.take()?;
        }
        let scale = self.text[self.span.clone()].parse().ok().filter(|&scale| scale <= Decimal::MAX_SCALE);
        let scale = scale.ok_or_else(|| self.expected("a scale", FORM))?;
        self.take()?;
        self.require(Token::Close, "`)`", FORM)?;
        Ok(scale)
    }

    fn require_word(&mut self, word: &str, suggestion: &str) -> Parsed<()> {
        if self.is_at(word) { self.take().map(drop) } else { Err(self.expected(word, suggestion)) }
    }
}
