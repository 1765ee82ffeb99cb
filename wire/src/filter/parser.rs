//! Turns tokens into a syntax tree, with one function for each level of precedence.
//!
//! Only parentheses, `CASE` and `~` make the parser recurse. Runs of `AND`, `+` or `NOT` are read in loops into flat
//! nodes, so the limit on nesting also bounds the depth of every later walk over the tree.

mod calls;

use std::ops::Range;

use super::error::excerpt;
use super::functions::Signature;
use super::lexer::{self, KEYWORDS, Token};
use super::number::{Number, Operator};
use super::predicate::Relation;
use super::{FilterError, MAX_NESTING};
use crate::{FieldType, nearest};

pub(super) struct Node {
    pub syntax: Syntax,
    pub span: Range<usize>,
}

/// Names, strings and parameters are read from their spans.
pub(super) enum Syntax {
    /// Quoted or not, and perhaps with a path.
    Name,
    String,
    Timestamp(Range<usize>),
    Param,
    Number(Number),
    Bool(bool),
    Null,
    Arithmetic(Box<Node>, Vec<(Operator, Node)>),
    /// Strings joined by `||`.
    Join(Vec<Node>),
    Invert(Box<Node>),
    Call(&'static Signature, Vec<Node>),
    Cast(Box<Node>, FieldType),
    Case(Box<Case>),
    Compare(Relation, Box<[Node; 2]>),
    Between(Box<[Node; 3]>),
    In(Box<Node>, Vec<Node>),
    /// A value, and the path to a list.
    ItemOf(Box<[Node; 2]>),
    /// The subject, the pattern and perhaps the escape character.
    Like(Vec<Node>),
    /// The same for `ILIKE`.
    LikeInAnyCase(Vec<Node>),
    Regexp(Box<[Node; 2]>),
    IsNull(Box<Node>),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Parenthesized(Box<Node>),
}

pub(super) struct Case {
    /// With a subject, each `WHEN` has a value for it to equal. Without, it has a condition.
    pub subject: Option<Node>,
    pub arms: Vec<[Node; 2]>,
    pub otherwise: Option<Node>,
}

type Parsed<T = Node> = Result<T, FilterError>;

pub(super) fn parse(text: &str, max_nesting: usize) -> Parsed {
    let (token, span) = lexer::next(text, 0)?;
    if token == Token::End {
        return Ok(Node { syntax: Syntax::Bool(true), span });
    }
    let max_nesting = max_nesting.min(MAX_NESTING);
    let mut parser = Parser { text, token, span, taken_to: 0, nesting: 0, max_nesting, calls: 0 };
    let node = parser.disjunction()?;
    match parser.token {
        Token::End => Ok(node),
        Token::Close => Err(parser.refuse("`)` closes nothing", "remove it, or add its `(`")),
        _ if text[node.span].eq_ignore_ascii_case("where") => Err(parser.starts_with_where()),
        _ => Err(parser.expected("an operator or the end", "join conditions with AND or OR")),
    }
}

struct Parser<'a> {
    text: &'a str,
    /// The next token, not taken yet, and its place.
    token: Token,
    span: Range<usize>,
    taken_to: usize,
    nesting: usize,
    max_nesting: usize,
    /// How many of the open levels are calls.
    calls: usize,
}

impl Parser<'_> {
    fn disjunction(&mut self) -> Parsed {
        self.joined(Token::Or, Self::conjunction, Syntax::Any)
    }

    fn conjunction(&mut self) -> Parsed {
        self.joined(Token::And, Self::negation, Syntax::All)
    }

    fn joined(&mut self, by: Token, part: fn(&mut Self) -> Parsed, join: fn(Vec<Node>) -> Syntax) -> Parsed {
        let first = part(self)?;
        if self.token != by {
            return Ok(first);
        }
        let (start, mut parts) = (first.span.start, Vec::with_capacity(4));
        parts.push(first);
        while self.take_if(by)? {
            parts.push(part(self)?);
        }
        Ok(self.node(start, join(parts)))
    }

    fn negation(&mut self) -> Parsed {
        let (start, mut negated) = (self.span.start, false);
        while self.take_if(Token::Not)? {
            negated = !negated;
        }
        let subject = self.sum()?;
        let node = self.test(subject)?;
        Ok(self.negated_if(negated, start, node))
    }

    /// Whatever is asked of `subject`, or else `subject` itself.
    fn test(&mut self, subject: Node) -> Parsed {
        let start = subject.span.start;
        let mut negated = self.take_if(Token::Not)?;
        let syntax = match self.token {
            Token::Between => self.between(subject)?,
            Token::In => match self.take().map(|_| self.token)? {
                Token::Name | Token::QuotedName | Token::Path => {
                    Syntax::ItemOf(Box::new([subject, self.value()?]))
                }
                _ => Syntax::In(Box::new(subject), self.list()?),
            },
            Token::Like => Syntax::Like(self.like(subject)?),
            Token::Name if self.is_at("ILIKE") => Syntax::LikeInAnyCase(self.like(subject)?),
            Token::Name if self.is_at("REGEXP") => {
                self.take()?;
                Syntax::Regexp(Box::new([subject, self.joined_strings()?]))
            }
            _ if negated => {
                return Err(
                    self.expected("BETWEEN, IN, LIKE, ILIKE or REGEXP", "write `<>` or `IS NOT NULL`")
                );
            }
            Token::Relation(relation) => {
                self.take()?;
                Syntax::Compare(relation, Box::new([subject, self.sum()?]))
            }
            Token::Is => {
                self.take()?;
                negated = self.take_if(Token::Not)?;
                self.require(Token::Null, "NULL", "IS goes with NULL; compare values with `=` or `<>`")?;
                Syntax::IsNull(Box::new(subject))
            }
            _ => return Ok(subject),
        };
        if matches!(self.token, Token::Relation(_)) {
            return Err(self.chained(start));
        }
        Ok(self.negated_if(negated, start, self.node(start, syntax)))
    }

    fn between(&mut self, subject: Node) -> Parsed<Syntax> {
        self.take()?;
        let low = self.sum()?;
        self.require(Token::And, "AND", "write `BETWEEN low AND high`")?;
        Ok(Syntax::Between(Box::new([subject, low, self.sum()?])))
    }

    fn list(&mut self) -> Parsed<Vec<Node>> {
        const FORM: &str = "write `IN (a, b, c)` or `IN :name`";
        if self.token == Token::Param {
            return Ok(vec![self.value()?]);
        }
        self.require(Token::Open, "a list", FORM)?;
        let mut items = vec![];
        while !self.take_if(Token::Close)? {
            if !items.is_empty() {
                self.require(Token::Comma, "`,` or `)`", FORM)?;
            }
            items.push(self.sum()?);
        }
        Ok(items)
    }

    fn like(&mut self, subject: Node) -> Parsed<Vec<Node>> {
        self.take()?;
        let mut parts = vec![subject, self.joined_strings()?];
        if self.take_if(Token::Escape)? {
            parts.push(self.value()?);
        }
        Ok(parts)
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(0)
    }

    /// Operands, and the operators between them from this [level](Operator::level) up.
    fn arithmetic(&mut self, least_level: u8) -> Parsed {
        let mut node = self.joined_strings()?;
        while let Token::Operator(first) = self.token
            && first.level() >= least_level
        {
            let mut steps = vec![];
            while let Token::Operator(operator) = self.token
                && operator.level() == first.level()
            {
                self.take()?;
                steps.push((operator, self.arithmetic(first.level() + 1)?));
            }
            node = self.node(node.span.start, Syntax::Arithmetic(Box::new(node), steps));
        }
        Ok(node)
    }

    fn joined_strings(&mut self) -> Parsed {
        self.joined(Token::Join, Self::signed, Syntax::Join)
    }

    fn signed(&mut self) -> Parsed {
        let (start, mut negative) = (self.span.start, false);
        while let Token::Operator(sign @ (Operator::Add | Operator::Subtract)) = self.token {
            self.take()?;
            negative ^= sign == Operator::Subtract;
        }
        let node = match self.token {
            Token::Open => self.parenthesized()?,
            Token::Name | Token::Invert if self.is_at_call() => self.call()?,
            _ => self.value()?,
        };
        Ok(if node.span.start == start { node } else { self.with_sign(negative, start, node) })
    }

    fn with_sign(&self, negative: bool, start: usize, node: Node) -> Node {
        if let Syntax::Number(number) = node.syntax {
            return self.node(start, Syntax::Number(if negative { number.negated() } else { number }));
        }
        let zero = Node { syntax: Syntax::Number(Number::Signed(0)), span: start..start };
        let sign = if negative { Operator::Subtract } else { Operator::Add };
        self.node(start, Syntax::Arithmetic(Box::new(zero), vec![(sign, node)]))
    }

    fn parenthesized(&mut self) -> Parsed {
        self.descend()?;
        let start = self.take()?.start;
        let inner = Box::new(self.disjunction()?);
        self.nesting -= 1;
        self.require(Token::Close, "`)`", "close every `(`, and join conditions with AND or OR")?;
        Ok(self.node(start, Syntax::Parenthesized(inner)))
    }

    /// Opens one more level of nesting.
    fn descend(&mut self) -> Parsed<()> {
        if self.nesting == self.max_nesting {
            let cause = format!("parentheses nest more than {} deep", self.max_nesting);
            return Err(self.refuse(
                &cause,
                "a run of AND or of OR needs no parentheses; `limit.filter_nesting` sets the depth",
            ));
        }
        self.nesting += 1;
        Ok(())
    }

    fn value(&mut self) -> Parsed {
        let word = &self.text[self.span.clone()];
        let syntax = match self.token {
            Token::Name | Token::QuotedName | Token::Path => Syntax::Name,
            Token::String => Syntax::String,
            Token::Param => Syntax::Param,
            Token::True => Syntax::Bool(true),
            Token::False => Syntax::Bool(false),
            Token::Null => Syntax::Null,
            Token::Number => Syntax::Number(Number::parse_literal(word).ok_or_else(|| {
                self.expected("a number", "write it as 12, 1.5, 2e6 or 0x1F; a date goes in 'single quotes'")
            })?),
            _ => return Err(self.expected_value()),
        };
        let start = self.take()?.start;
        let names_a_time = || word.eq_ignore_ascii_case("timestamp") || word.eq_ignore_ascii_case("date");
        let syntax = if self.token == Token::String && names_a_time() {
            Syntax::Timestamp(self.take()?)
        } else {
            syntax
        };
        Ok(self.node(start, syntax))
    }

    fn take(&mut self) -> Parsed<Range<usize>> {
        let taken = self.span.clone();
        self.taken_to = taken.end;
        (self.token, self.span) = lexer::next(self.text, taken.end)?;
        Ok(taken)
    }

    fn take_if(&mut self, token: Token) -> Parsed<bool> {
        if self.token == token { self.take().map(|_| true) } else { Ok(false) }
    }

    fn require(&mut self, token: Token, what: &str, suggestion: &str) -> Parsed<()> {
        if self.take_if(token)? { Ok(()) } else { Err(self.expected(what, suggestion)) }
    }

    fn node(&self, start: usize, syntax: Syntax) -> Node {
        Node { syntax, span: start..self.taken_to }
    }

    fn negated_if(&self, negated: bool, start: usize, node: Node) -> Node {
        if negated { self.node(start, Syntax::Not(Box::new(node))) } else { node }
    }

    #[cold]
    fn chained(&self, start: usize) -> FilterError {
        let mistaken = lexer::tokens(&self.text[start..self.taken_to]).find_map(|(token, _)| match token {
            Token::Join | Token::Operator(Operator::BitOr) => {
                Some("for either of two conditions, write `OR`")
            }
            Token::Operator(Operator::BitAnd) => Some("for both of two conditions, write `AND`"),
            _ => None,
        });
        self.refuse("comparisons do not chain", mistaken.unwrap_or("join them with AND, or use BETWEEN"))
    }

    #[cold]
    fn expected_value(&self) -> FilterError {
        let is_keyword = KEYWORDS.iter().any(|&(_, keyword)| keyword == self.token);
        let suggestion = if is_keyword {
            "give a field, a number or a 'string'; a field named like a keyword goes in \"double quotes\""
        } else {
            "give a field, a number, a 'string' or a :parameter"
        };
        self.expected("a value", suggestion)
    }

    #[cold]
    fn expected(&self, what: &str, suggestion: &str) -> FilterError {
        let word = &self.text[self.span.clone()];
        let found = if word.is_empty() { "the end".to_owned() } else { format!("`{}`", excerpt(word)) };
        let cause = format!("expected {what}, found {found}");
        let keywords = KEYWORDS.map(|(keyword, _)| keyword).into_iter().chain(["ILIKE", "REGEXP"]);
        match nearest(word, keywords).filter(|_| self.token == Token::Name) {
            Some(keyword) => self.refuse(&cause, &format!("did you mean {keyword}? If not, {suggestion}")),
            None => self.refuse(&cause, suggestion),
        }
    }

    #[cold]
    fn starts_with_where(&self) -> FilterError {
        self.refuse("a filter does not start with WHERE", "give only the condition")
    }

    #[cold]
    fn refuse(&self, cause: &str, suggestion: &str) -> FilterError {
        FilterError::new(self.text, self.span.clone(), cause, suggestion)
    }
}
