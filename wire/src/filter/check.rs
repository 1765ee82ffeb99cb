//! The type check: finds fields, fills in parameters, and reads each literal as the kind that it meets.

use std::fmt::Display;
use std::ops::Range;
use std::sync::LazyLock;

use super::error::excerpt;
use super::lexer::{spell, unquote};
use super::like::Pattern;
use super::number::{Number, Operator};
use super::parser::{Node, Syntax};
use super::predicate::{FieldRef, List, Operand, Predicate, Relation};
use super::{FilterError, Param, Params};
use crate::{Event, FieldType, Schema, nearest, text};

/// Each use of a parameter copies it, so a short filter could otherwise be a huge one.
const MAX_PARAM_BYTES: usize = 16 << 20;

type Checked<T> = Result<T, FilterError>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    /// An integer or a decimal.
    Exact,
    Float,
    Timestamp,
    String,
    Bytes,
    /// A literal string, which may spell a timestamp.
    Quoted,
    /// A parameter's text, which may spell anything.
    Untyped,
    Null,
}

impl Kind {
    fn of(field: FieldType) -> Self {
        match field {
            FieldType::Bool => Self::Bool,
            FieldType::F64 => Self::Float,
            FieldType::Timestamp => Self::Timestamp,
            FieldType::String => Self::String,
            FieldType::Bytes => Self::Bytes,
            _ => Self::Exact,
        }
    }

    /// The kind as which two values are compared, if they can be.
    fn shared_with(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Bytes, _) | (_, Self::Bytes) => None,
            (Self::Null | Self::Untyped, kind) | (kind, Self::Null | Self::Untyped) => Some(kind),
            (Self::Exact, Self::Float) | (Self::Float, Self::Exact) => Some(Self::Float),
            (Self::Quoted, kind @ (Self::String | Self::Timestamp))
            | (kind @ (Self::String | Self::Timestamp), Self::Quoted) => Some(kind),
            _ => (self == other).then_some(self),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Bool => "a bool",
            Self::Exact | Self::Float => "a number",
            Self::Timestamp => "a timestamp",
            Self::String | Self::Quoted | Self::Untyped => "a string",
            Self::Bytes => "bytes",
            Self::Null => "NULL",
        }
    }

    /// How to write a value of this kind.
    fn advice(self) -> &'static str {
        match self {
            Self::Bool => "a bool compares with TRUE or FALSE",
            Self::Exact | Self::Float => "a number compares with a number, written without quotes",
            Self::Timestamp => "write a timestamp as '2024-05-17' or '2024-05-17T09:30:00Z'",
            Self::Bytes => "bytes are opaque: only IS NULL and IS NOT NULL apply",
            _ => "a string compares with a string, written in 'single quotes'",
        }
    }
}

struct Typed {
    operand: Operand,
    kind: Kind,
    span: Range<usize>,
}

pub(super) fn check(root: &Node, text: &str, schema: &Schema, params: &Params) -> Checked<Predicate> {
    Checker { text, schema, params, param_bytes: 0 }.predicate(root)
}

struct Checker<'a> {
    text: &'a str,
    schema: &'a Schema,
    params: &'a Params,
    param_bytes: usize,
}

impl<'a> Checker<'a> {
    fn predicate(&mut self, node: &Node) -> Checked<Predicate> {
        match &node.syntax {
            Syntax::Parenthesized(inner) => self.predicate(inner),
            Syntax::Not(inner) => self.predicate(inner).map(|inner| Predicate::Not(Box::new(inner))),
            Syntax::All(parts) => self.predicates(parts).map(Predicate::All),
            Syntax::Any(parts) => self.predicates(parts).map(Predicate::Any),
            _ => self.test(node),
        }
    }

    fn predicates(&mut self, nodes: &[Node]) -> Checked<Vec<Predicate>> {
        let mut parts = Vec::with_capacity(nodes.len());
        for node in nodes {
            parts.push(self.predicate(node)?);
        }
        Ok(parts)
    }

    /// Kept apart, so that its large frame is not part of the recursion.
    #[inline(never)]
    fn test(&mut self, node: &Node) -> Checked<Predicate> {
        let test = match &node.syntax {
            Syntax::Compare(relation, sides) => self.compare(&sides[0], *relation, &sides[1])?,
            Syntax::Between(parts) => Predicate::All(vec![
                folded(self.compare(&parts[0], Relation::AtLeast, &parts[1])?),
                folded(self.compare(&parts[0], Relation::AtMost, &parts[2])?),
            ]),
            Syntax::In(subject, items) => self.membership(subject, items)?,
            Syntax::Like(parts) => self.like(&parts[0], &parts[1], parts.get(2))?,
            Syntax::IsNull(subject) => Predicate::IsNull(self.operand(subject)?.operand),
            _ => {
                let flag = self.operand(node)?;
                let flag = self.require(flag, Kind::Bool, "a condition", "compare it with something")?;
                Predicate::Compare(flag.operand, Relation::Equal, Operand::Number(Number::Signed(1)))
            }
        };
        Ok(folded(test))
    }

    fn compare(&mut self, left: &Node, relation: Relation, right: &Node) -> Checked<Predicate> {
        let (mut left, mut right) = (self.operand(left)?, self.operand(right)?);
        self.unify(&mut left, &mut right)?;
        Ok(Predicate::Compare(left.operand, relation, right.operand))
    }

    fn membership(&mut self, subject: &Node, items: &[Node]) -> Checked<Predicate> {
        let (mut subject, mut list) = (self.operand(subject)?, List::default());
        let mut add = |checker: &Self, mut item: Typed| {
            checker.unify(&mut subject, &mut item)?;
            // Floats and exact numbers have no one order, and a literal subject may yet change kind.
            let is_ordered = item.operand.constant().is_some() && item.kind == subject.kind;
            let is_sorted = is_ordered && !subject.operand.is_fixed();
            if is_sorted { &mut list.sorted } else { &mut list.others }.push(item.operand);
            Ok(())
        };
        for node in items {
            if let Syntax::Param = node.syntax {
                self.param_values(node)?.iter().try_for_each(|value| add(self, literal(value, node)))?;
            } else {
                let item = self.operand(node)?;
                add(self, item)?;
            }
        }
        list.sort();
        list.sorted.shrink_to_fit();
        Ok(Predicate::In(subject.operand, list))
    }

    fn like(&mut self, subject: &Node, pattern: &Node, escape: Option<&Node>) -> Checked<Predicate> {
        let subject = self.operand(subject)?;
        let subject = self.require(subject, Kind::String, "a string", "LIKE matches only strings")?;
        let Some(text) = self.fixed_string(pattern)? else { return Ok(Predicate::Constant(None)) };
        let mut escape_char = None;
        if let Some(escape) = escape {
            let Some(text) = self.fixed_string(escape)? else { return Ok(Predicate::Constant(None)) };
            let refusal = |_| self.refuse(&escape.span, "ESCAPE takes one character", "write ESCAPE '\\'");
            escape_char = Some(text.parse().map_err(refusal)?);
        }
        let parsed = Pattern::parse(&text, escape_char);
        let parsed = parsed.map_err(|(cause, suggestion)| self.refuse(&pattern.span, cause, suggestion))?;
        Ok(Predicate::Like(subject.operand, parsed))
    }

    /// A literal's or a parameter's string; none for `NULL`.
    fn fixed_string(&mut self, node: &Node) -> Checked<Option<String>> {
        match self.operand(node)?.operand {
            Operand::Text(text) => Ok(Some(String::from_utf8_lossy(&text).into_owned())),
            Operand::Null => Ok(None),
            _ => Err(self.refuse(&node.span, "expected a quoted string or a parameter", "write LIKE 'abc%'")),
        }
    }

    fn operand(&mut self, node: &Node) -> Checked<Typed> {
        match &node.syntax {
            Syntax::Parenthesized(inner) => self.operand(inner),
            Syntax::Arithmetic(first, steps) => {
                let mut result = self.operand(first)?;
                for (operator, right) in steps {
                    let right = self.operand(right)?;
                    result = self.step(result, *operator, right)?;
                }
                result.span = node.span.clone();
                Ok(result)
            }
            _ => self.value(node),
        }
    }

    #[inline(never)]
    fn step(&self, left: Typed, operator: Operator, right: Typed) -> Checked<Typed> {
        let numeric = |side| self.require(side, Kind::Exact, "a number", "arithmetic takes only numbers");
        let (left, right) = (numeric(left)?, numeric(right)?);
        let is_float = |side: &Typed| {
            side.kind == Kind::Float || matches!(side.operand, Operand::Number(Number::Long { .. }))
        };
        let kind = if is_float(&left) || is_float(&right) { Kind::Float } else { Kind::Exact };
        let operand = match (left.operand, right.operand) {
            (Operand::Null, _) | (_, Operand::Null) => Operand::Null,
            (Operand::Number(a), Operand::Number(b)) => {
                a.apply(operator, b).map_or(Operand::Null, Operand::Number)
            }
            (Operand::Arithmetic(first, mut steps), right) => {
                steps.push((operator, right));
                Operand::Arithmetic(first, steps)
            }
            (left, right) => Operand::Arithmetic(Box::new(left), vec![(operator, right)]),
        };
        Ok(Typed { operand, kind, span: left.span })
    }

    #[inline(never)]
    fn value(&mut self, node: &Node) -> Checked<Typed> {
        let written = &self.text[node.span.clone()];
        let typed = |operand, kind| Typed { operand, kind, span: node.span.clone() };
        Ok(match &node.syntax {
            Syntax::Name => self.field(written, node)?,
            Syntax::QuotedName => self.field(&unquote(written), node)?,
            Syntax::String => typed(Operand::Text(unquote(written).as_bytes().into()), Kind::Quoted),
            Syntax::Number(number) => typed(Operand::Number(*number), Kind::Exact),
            Syntax::Bool(value) => literal(&Param::Bool(*value), node),
            Syntax::Null => literal(&Param::Null, node),
            Syntax::Timestamp(quoted) => {
                let mut time =
                    typed(Operand::Text(unquote(&self.text[quoted.clone()]).as_bytes().into()), Kind::Quoted);
                self.read_as(&mut time, Kind::Timestamp)?;
                time
            }
            Syntax::Param => match self.param_values(node)? {
                [value] => literal(value, node),
                values => {
                    let cause =
                        format!("`{}` has {} values where one is needed", excerpt(written), values.len());
                    return Err(self.refuse(&node.span, cause, "a list goes after IN"));
                }
            },
            _ => {
                return Err(self.refuse(
                    &node.span,
                    "expected a value, found a condition",
                    "join conditions with AND or OR",
                ));
            }
        })
    }

    fn field(&self, name: &str, node: &Node) -> Checked<Typed> {
        let id = self.schema.find(name).ok_or_else(|| self.unknown_field(name, node))?;
        let field = &self.schema.fields()[id.index()];
        let nullable = field.optional || field.kind == FieldType::F64;
        let operand = Operand::Field(FieldRef { id, kind: field.kind, nullable });
        Ok(Typed { operand, kind: Kind::of(field.kind), span: node.span.clone() })
    }

    fn param_values(&mut self, node: &Node) -> Checked<&'a [Param]> {
        let name = &self.text[node.span.start + 1..node.span.end];
        let values = self.params.get(name).ok_or_else(|| self.unknown_param(name, node))?;
        let bytes = |value: &Param| match value {
            Param::Text(text) | Param::Untyped(text) => 8 + text.len(),
            _ => 8,
        };
        self.param_bytes += values.iter().map(bytes).sum::<usize>();
        if self.param_bytes > MAX_PARAM_BYTES {
            let cause = format!("the parameters come to more than {} MiB", MAX_PARAM_BYTES >> 20);
            return Err(self.refuse(&node.span, cause, "each use counts: name a large one less often"));
        }
        Ok(values)
    }

    /// Makes two values comparable.
    fn unify(&self, left: &mut Typed, right: &mut Typed) -> Checked<()> {
        let kind = left.kind.shared_with(right.kind).ok_or_else(|| self.unlike(left, right))?;
        self.read_as(left, kind)?;
        self.read_as(right, kind)
    }

    fn require(&self, mut value: Typed, kind: Kind, what: &str, suggestion: &str) -> Checked<Typed> {
        let Some(kind) = value.kind.shared_with(kind) else {
            let cause = format!("expected {what}, but `{}` is {}", self.quote(&value), value.kind.name());
            return Err(self.refuse(&value.span, cause, suggestion));
        };
        self.read_as(&mut value, kind).map(|()| value)
    }

    /// Turns a literal into one of `kind`, which it shares with what it meets.
    fn read_as(&self, value: &mut Typed, kind: Kind) -> Checked<()> {
        match (&value.operand, kind) {
            (Operand::Number(number), Kind::Float) => {
                value.operand = Operand::Number(Number::Float(number.to_float()))
            }
            (Operand::Text(text), Kind::Bool | Kind::Exact | Kind::Float | Kind::Timestamp) => {
                let text = String::from_utf8_lossy(text);
                let number = match kind {
                    Kind::Bool => text::parse_bool(&text).map(|flag| Number::Signed(flag.into())),
                    Kind::Timestamp => text::parse_nanos(&text).map(Number::Wide),
                    Kind::Float => text.trim().parse().ok().and_then(|float: f64| Number::of(float.into())),
                    _ => Number::parse(text.trim()),
                };
                let cause = || format!("'{}' is not {}", excerpt(&text), kind.name());
                value.operand =
                    Operand::Number(number.ok_or_else(|| self.refuse(&value.span, cause(), kind.advice()))?);
            }
            (Operand::Text(_), Kind::String) => {}
            _ => return Ok(()),
        }
        value.kind = kind;
        Ok(())
    }

    #[cold]
    fn unlike(&self, left: &Typed, right: &Typed) -> FilterError {
        let (settled, odd) =
            if left.operand.is_fixed() || right.kind == Kind::Bytes { (right, left) } else { (left, right) };
        let cause = format!(
            "cannot compare `{}`, {}, with `{}`, {},",
            self.quote(left),
            left.kind.name(),
            self.quote(right),
            right.kind.name()
        );
        self.refuse(&odd.span, cause, settled.kind.advice())
    }

    #[cold]
    fn unknown_field(&self, name: &str, node: &Node) -> FilterError {
        const LISTED: usize = 12;
        let names = || self.schema.fields().iter().map(|field| field.name.as_str());
        let shown = excerpt(name);
        let fields = match nearest(name, names()) {
            Some(meant) => format!("did you mean `{}`?", spell(meant)),
            None if names().len() == 0 => "the type has no fields.".to_owned(),
            None => {
                let listed: Vec<_> = names().take(LISTED).map(|name| excerpt(&spell(name))).collect();
                format!(
                    "its fields are {}{}",
                    listed.join(", "),
                    if names().len() > LISTED { ", …" } else { "." }
                )
            }
        };
        let cause = format!("type `{}` has no field `{shown}`", self.schema.name());
        self.refuse(&node.span, cause, format!("{fields} For a string, write '{shown}'"))
    }

    #[cold]
    fn unknown_param(&self, name: &str, node: &Node) -> FilterError {
        let suggestion = match nearest(name, self.params.iter().map(|(name, _)| name)) {
            Some(meant) => format!("did you mean `:{}`?", excerpt(meant)),
            None => "give it a value along with the filter".to_owned(),
        };
        self.refuse(&node.span, format!("parameter `:{}` has no value", excerpt(name)), suggestion)
    }

    fn quote(&self, value: &Typed) -> String {
        excerpt(&self.text[value.span.clone()])
    }

    #[cold]
    fn refuse(&self, span: &Range<usize>, cause: impl Display, suggestion: impl Display) -> FilterError {
        FilterError::new(self.text, span.clone(), cause, suggestion)
    }
}

/// A parameter's value, as if it were written in the place of `node`.
fn literal(param: &Param, node: &Node) -> Typed {
    let (operand, kind) = constant_and_kind(param);
    Typed { operand, kind, span: node.span.clone() }
}

pub(super) fn constant(param: &Param) -> Operand {
    constant_and_kind(param).0
}

fn constant_and_kind(param: &Param) -> (Operand, Kind) {
    let number = |number, kind| (Operand::Number(number), kind);
    let written = |digits: String| {
        Number::parse(&digits).map_or((Operand::Null, Kind::Null), |n| number(n, Kind::Exact))
    };
    match param {
        Param::Null => (Operand::Null, Kind::Null),
        Param::Bool(value) => number(Number::Signed((*value).into()), Kind::Bool),
        Param::Int(value) => match i64::try_from(*value) {
            Ok(value) => number(Number::Signed(value), Kind::Exact),
            Err(_) => written(value.to_string()),
        },
        Param::Decimal(value) => match Number::of((*value).into()) {
            Some(value) => number(value, Kind::Exact),
            None => written(value.to_string()),
        },
        Param::Float(value) if value.is_infinite() => written(format!("{}e999", value.signum())),
        // The shortest digits that name the float, so that 0.1 equals a decimal 0.1. NaN has none.
        Param::Float(value) => written(format!("{value:e}")),
        Param::Timestamp(nanos) => number(Number::Signed(*nanos), Kind::Timestamp),
        Param::Text(text) => (Operand::Text(text.as_bytes().into()), Kind::Quoted),
        Param::Untyped(text) => (Operand::Text(text.as_bytes().into()), Kind::Untyped),
    }
}

/// Settles a test that reads no field, as the first half of `:side IS NULL OR side = :side`.
fn folded(test: Predicate) -> Predicate {
    static NO_FIELDS: LazyLock<Schema> = LazyLock::new(|| Schema::new("none", vec![]).expect("a valid name"));
    let is_fixed = match &test {
        Predicate::Compare(left, _, right) => left.is_fixed() && right.is_fixed(),
        Predicate::In(subject, list) => subject.is_fixed() && list.others.iter().all(Operand::is_fixed),
        Predicate::Like(subject, _) | Predicate::IsNull(subject) => subject.is_fixed(),
        _ => false,
    };
    if is_fixed { Predicate::Constant(test.truth(&Event::trusted(&NO_FIELDS, &[]))) } else { test }
}
