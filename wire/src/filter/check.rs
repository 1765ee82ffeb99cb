//! The type check: finds fields, fills in parameters, and reads each literal as the kind that it meets.

mod calls;
mod kind;
mod paths;
mod refusals;

use std::ops::Range;
use std::sync::LazyLock;

use self::kind::Kind;
use super::error::excerpt;
use super::functions::Function;
use super::functions::regexp;
use super::lexer::unquote;
use super::like::Pattern;
use super::number::{Number, Operator};
use super::parser::{Node, Syntax};
use super::predicate::{List, Operand, Predicate, Relation};
use super::{FilterError, Param, Params};
use crate::{Event, Schema, text};

/// Each use of a parameter copies it, so a short filter could otherwise be a huge one.
const MAX_PARAM_BYTES: usize = 16 << 20;

/// `BETWEEN` and `CASE` repeat their subject, so nested ones could otherwise grow without bound. This is how
/// many bytes of values may be read for each byte of the text.
const REPEATS: usize = 16;

static NO_FIELDS: LazyLock<Schema> = LazyLock::new(|| Schema::new("none", vec![]).expect("a valid name"));

type Checked<T> = Result<T, FilterError>;

struct Typed {
    operand: Operand,
    kind: Kind,
    span: Range<usize>,
}

pub(super) fn check(root: &Node, text: &str, schema: &Schema, params: &Params) -> Checked<Predicate> {
    Checker::new(text, schema, params).predicate(root)
}

/// The same for a value, such as another router's derived key.
pub(super) fn expression(root: &Node, text: &str, schema: &Schema) -> Checked<Operand> {
    Checker::new(text, schema, &Params::new()).operand(root).map(|value| value.operand)
}

struct Checker<'a> {
    text: &'a str,
    schema: &'a Schema,
    params: &'a Params,
    param_bytes: usize,
    /// How many more bytes of the text may be read as values.
    readable_bytes: usize,
    regexps: regexp::Allowance,
}

impl<'a> Checker<'a> {
    fn new(text: &'a str, schema: &'a Schema, params: &'a Params) -> Self {
        let readable_bytes = REPEATS * (text.len() + 1024);
        Self { text, schema, params, param_bytes: 0, readable_bytes, regexps: Default::default() }
    }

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
            Syntax::ItemOf(parts) => self.item_of(&parts[0], &parts[1])?,
            Syntax::Like(parts) => self.like(&parts[0], &parts[1], parts.get(2))?,
            Syntax::LikeInAnyCase(parts) => match self.like(&parts[0], &parts[1], parts.get(2))? {
                Predicate::Like(subject, pattern) => {
                    Predicate::Like(calls::called(Function::Lower, vec![subject]), pattern.to_lowercase())
                }
                unknown => unknown,
            },
            Syntax::Regexp(parts) => self.regexp(&parts[0], &parts[1])?,
            Syntax::IsNull(subject) => Predicate::IsNull(self.operand(subject)?.operand),
            _ => {
                let flag = self.operand(node)?;
                let flag = self.require(flag, Kind::Bool, "a condition", "compare it with something")?;
                comparison(flag.operand, Relation::Equal, Operand::Number(Number::Signed(1)))
            }
        };
        Ok(folded(test))
    }

    fn compare(&mut self, left: &Node, relation: Relation, right: &Node) -> Checked<Predicate> {
        let (mut left, mut right) = (self.operand(left)?, self.operand(right)?);
        self.unify(&mut left, &mut right)?;
        Ok(comparison(left.operand, relation, right.operand))
    }

    fn membership(&mut self, subject: &Node, items: &[Node]) -> Checked<Predicate> {
        let (mut subject, mut list) = (self.operand(subject)?, List::default());
        if subject.kind == Kind::Json {
            let mut others = vec![];
            self.for_each_item(items, |_, item| {
                others.push(item);
                Ok(())
            })?;
            self.meet_json(&mut subject, &others)?;
        }
        self.for_each_item(items, |checker, mut item| {
            checker.unify(&mut subject, &mut item)?;
            // Floats and exact numbers have no one order, and a literal subject may yet change kind.
            let is_ordered = item.operand.constant().is_some() && item.kind == subject.kind;
            let is_sorted = is_ordered && !subject.operand.is_fixed();
            if is_sorted { &mut list.sorted } else { &mut list.others }.push(item.operand);
            Ok(())
        })?;
        list.sort();
        list.sorted.shrink_to_fit();
        Ok(Predicate::In(subject.operand, list))
    }

    fn for_each_item(
        &mut self,
        items: &[Node],
        mut add: impl FnMut(&Self, Typed) -> Checked<()>,
    ) -> Checked<()> {
        for node in items {
            if let Syntax::Param = node.syntax {
                self.param_values(node)?.iter().try_for_each(|value| add(self, literal(value, node)))?;
            } else {
                let item = self.operand(node)?;
                add(self, item)?;
            }
        }
        Ok(())
    }

    fn like(&mut self, subject: &Node, pattern: &Node, escape: Option<&Node>) -> Checked<Predicate> {
        let subject = self.operand(subject)?;
        let subject = self.require(subject, Kind::String, "a string", "LIKE matches only strings")?;
        let Some(text) = self.fixed_string(pattern, "write LIKE 'abc%'")? else {
            return Ok(Predicate::Constant(None));
        };
        let mut escape_char = None;
        if let Some(escape) = escape {
            let Some(text) = self.fixed_string(escape, "write ESCAPE '\\'")? else {
                return Ok(Predicate::Constant(None));
            };
            let refusal = |_| self.refuse(&escape.span, "ESCAPE takes one character", "write ESCAPE '\\'");
            escape_char = Some(text.parse().map_err(refusal)?);
        }
        let parsed = Pattern::parse(&text, escape_char);
        let parsed = parsed.map_err(|(cause, suggestion)| self.refuse(&pattern.span, cause, suggestion))?;
        Ok(Predicate::Like(subject.operand, parsed))
    }

    fn regexp(&mut self, subject: &Node, pattern: &Node) -> Checked<Predicate> {
        let subject = self.operand(subject)?;
        let subject = self.require(subject, Kind::String, "a string", "REGEXP matches only strings")?;
        let Some(text) = self.fixed_string(pattern, "write REGEXP '^ab+c$'")? else {
            return Ok(Predicate::Constant(None));
        };
        let compiled = self.regexps.compile(&text);
        let compiled =
            compiled.map_err(|(cause, suggestion)| self.refuse(&pattern.span, cause, suggestion))?;
        Ok(Predicate::Regexp(subject.operand, compiled.into()))
    }

    /// A literal's or a parameter's string; none for `NULL`.
    fn fixed_string(&mut self, node: &Node, example: &str) -> Checked<Option<String>> {
        match self.operand(node)?.operand {
            Operand::Text(text) => Ok(Some(String::from_utf8_lossy(&text).into_owned())),
            Operand::Null => Ok(None),
            _ => Err(self.refuse(&node.span, "expected a quoted string or a parameter", example)),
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
            Syntax::Call(..) | Syntax::Cast(..) | Syntax::Case(_) | Syntax::Join(_) | Syntax::Invert(_) => {
                self.computed(node)
            }
            _ => self.value(node),
        }
    }

    #[inline(never)]
    fn step(&self, left: Typed, operator: Operator, right: Typed) -> Checked<Typed> {
        let numeric = |side| match operator.is_bitwise() {
            true => self
                .integer(side, "`&`, `|`, `<<` and `>>` take only integers; join conditions with AND or OR"),
            false => self.require(side, Kind::Exact, "a number", "arithmetic takes only numbers"),
        };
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
        self.readable_bytes = self.readable_bytes.checked_sub(written.len().max(1)).ok_or_else(|| {
            let suggestion = "BETWEEN and `CASE x WHEN` repeat their subject: use them on shorter ones";
            self.refuse(&node.span, "the filter is too long when it is written out", suggestion)
        })?;
        let typed = |operand, kind| Typed { operand, kind, span: node.span.clone() };
        Ok(match &node.syntax {
            Syntax::Name => self.named(written, node)?,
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
        if left.kind == Kind::Json {
            self.meet_json(left, [&*right])?;
        } else if right.kind == Kind::Json {
            self.meet_json(right, [&*left])?;
        }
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
            (_, Kind::Json) => return Ok(()),
            _ if value.kind == Kind::Json => {
                value.operand = Self::json_as(std::mem::replace(&mut value.operand, Operand::Null), kind);
            }
            (Operand::Call(..) | Operand::Case(_), _)
                if matches!(value.kind, Kind::Quoted | Kind::Untyped) =>
            {
                self.read_choices_as(value, kind)?
            }
            (Operand::Number(number), Kind::Float) => {
                value.operand = Operand::Number(Number::Float(number.to_float()))
            }
            (Operand::Text(text), Kind::Bool | Kind::Exact | Kind::Float | Kind::Timestamp) => {
                let text = String::from_utf8_lossy(text);
                let number = match kind {
                    Kind::Bool => text::parse_bool(&text).map(|flag| Number::Signed(flag.into())),
                    Kind::Timestamp => text::parse_nanos(&text).map(Number::Wide),
                    Kind::Float => text.trim().parse().ok().and_then(|float: f64| Number::of(float.into())),
                    _ => Number::parse_literal(text.trim()),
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

/// A condition that is compared with a bool is that condition, or its opposite.
fn comparison(left: Operand, relation: Relation, right: Operand) -> Predicate {
    match (left, relation, right) {
        (Operand::Truth(condition), Relation::Equal | Relation::NotEqual, Operand::Number(flag)) => {
            let is_wanted = (flag == Number::Signed(1)) == (relation == Relation::Equal);
            if is_wanted { *condition } else { Predicate::Not(condition) }
        }
        (left, relation, right) => Predicate::Compare(left, relation, right),
    }
}

/// An event for what reads no field.
fn no_event() -> Event<'static> {
    Event::trusted(&NO_FIELDS, &[])
}

/// Settles a test that reads no field, as the first half of `:side IS NULL OR side = :side`.
fn folded(test: Predicate) -> Predicate {
    let is_fixed = match &test {
        Predicate::Compare(left, _, right) => left.is_fixed() && right.is_fixed(),
        Predicate::In(subject, list) => subject.is_fixed() && list.others.iter().all(Operand::is_fixed),
        Predicate::Like(subject, _)
        | Predicate::Regexp(subject, _)
        | Predicate::InNetwork(subject, _)
        | Predicate::IsNull(subject) => subject.is_fixed(),
        Predicate::Within(position, _) => position.iter().all(Operand::is_fixed),
        _ => false,
    };
    if is_fixed { Predicate::Constant(test.truth(&no_event())) } else { test }
}
