//! The type check of names, and of the paths that lead from a `json` field into its value.

use super::calls::called;
use super::{Checked, Checker, Kind, Typed};
use crate::filter::functions::Function;
use crate::filter::functions::json::{self, Taken};
use crate::filter::lexer::{Subscript, split_path};
use crate::filter::like::Pattern;
use crate::filter::number::Number;
use crate::filter::parser::Node;
use crate::filter::predicate::{FieldRef, Operand, Predicate, Relation};
use crate::{FieldId, FieldType};

/// From here on, not every integer is a float.
const LONG_INTEGERS: u128 = 1 << 53;

impl Checker<'_> {
    /// A field, perhaps with a path. A field with the whole of a dotted name goes before a path through a shorter one.
    pub(super) fn named(&self, written: &str, node: &Node) -> Checked<Typed> {
        let typed = |operand, kind| Typed { operand, kind, span: node.span.clone() };
        let (name, subscripts) = split_path(written);
        let dotted = name.rmatch_indices('.').filter(|_| !written.starts_with('"'));
        let mut inside = dotted.filter_map(|(at, _)| Some((self.schema.find(&name[..at])?, &name[at + 1..])));
        let found = self.schema.find(&name).map(|id| (id, None));
        let found =
            found.or_else(|| inside.find(|&(id, _)| self.is_json(id)).map(|(id, rest)| (id, Some(rest))));
        let (id, members) = match found {
            Some(found) => found,
            None if self.params.has_late_fields() && self.schema.new_name(&name).is_none() => {
                return Ok(typed(Operand::Null, Kind::Null));
            }
            None => return Err(self.unknown_field(&name, node)),
        };
        let field = &self.schema.fields()[id.index()];
        let nullable = field.optional || field.kind == FieldType::F64;
        let operand = Operand::Field(FieldRef { id, kind: field.kind, nullable });
        if !self.is_json(id) {
            let cause = || format!("{field} has no parts");
            let suggestion = "lists and objects that are published with `--nest` have";
            return match subscripts.is_empty() {
                true => Ok(typed(operand, Kind::of(field.kind))),
                false => Err(self.refuse(&node.span, cause(), suggestion)),
            };
        }
        let members =
            members.into_iter().flat_map(|rest| rest.split('.')).map(|it| Subscript::Member(it.into()));
        let steps = members.chain(subscripts).map(|step| match step {
            Subscript::Member(name) => Operand::Text(name.as_bytes().into()),
            Subscript::Item(index) => Operand::Number(Number::Signed(index.into())),
        });
        let arguments = [operand].into_iter().chain(steps).collect();
        Ok(typed(Operand::Call(Function::Json(Taken::AsItIs), arguments), Kind::Json))
    }

    /// `json_number(path)` and its like.
    pub(super) fn json_call(&mut self, taken: Taken, node: &Node, usage: &str) -> Checked<(Operand, Kind)> {
        let kind = match taken {
            Taken::Number => Kind::Float,
            Taken::Length => Kind::Exact,
            _ => Kind::String,
        };
        Ok((self.path(taken, node, "a `json` field", usage)?, kind))
    }

    /// `value IN path`.
    pub(super) fn item_of(&mut self, value: &Node, list: &Node) -> Checked<Predicate> {
        const FORM: &str = "write `IN (a, b, c)` or `IN :name`; to search a string, write `field LIKE '%text%'`; \
                            a list that was published with `--nest` can follow IN";
        let (items, mut value) = (self.path(Taken::Items, list, "a list", FORM)?, self.operand(value)?);
        let kind = Kind::Json.shared_with(self.guess(&value)).filter(|&kind| kind != Kind::Json);
        let cause = || format!("a list cannot hold `{}`, {},", self.quote(&value), value.kind.name());
        let kind = kind.ok_or_else(|| self.refuse(&value.span, cause(), Kind::Json.advice()))?;
        // A number keeps its digits, so that a long integer is found exactly.
        self.read_as(&mut value, if kind == Kind::Float { Kind::Exact } else { kind })?;
        Ok(match (value.operand.constant(), &items) {
            (_, Operand::Null) => Predicate::Constant(Some(false)),
            (Some(item), _) => Predicate::Like(items, Pattern::containing(&json::item(&item))),
            (None, _) => {
                let found = Operand::Call(Function::HasItem, vec![items, value.operand.clone()]);
                Predicate::Compare(found, Relation::Equal, Operand::Number(Number::Signed(1)))
            }
        })
    }

    /// Settles the kind of a JSON value by those that it is compared with. Text from a command line is a number, a bool or a
    /// string as it looks.
    pub(super) fn meet_json<'t>(
        &self,
        subject: &mut Typed,
        others: impl IntoIterator<Item = &'t Typed>,
    ) -> Checked<()> {
        let others = Vec::from_iter(others.into_iter().filter(|other| other.kind != Kind::Null));
        let is_long = |other: &&Typed| {
            let number = match &other.operand {
                Operand::Text(text) if other.kind == Kind::Untyped => {
                    str::from_utf8(text).ok().and_then(Number::parse)
                }
                Operand::Number(number) => Some(*number),
                _ => None,
            };
            number.and_then(Number::integer).is_some_and(|integer| integer.unsigned_abs() >= LONG_INTEGERS)
        };
        let kinds = || others.iter().map(|other| self.guess(other));
        match kinds().find(|&kind| kind == Kind::Quoted).or_else(|| kinds().next()) {
            Some(Kind::Exact) if others.iter().any(is_long) => subject.kind = Kind::Exact,
            Some(Kind::Json) => {
                let cause = "cannot compare two JSON values";
                return Err(self.refuse(
                    &subject.span,
                    cause,
                    "say what one is, as in `json_number(x)` or `json_text(x)`",
                ));
            }
            Some(kind) if let Some(kind) = Kind::Json.shared_with(kind) => self.read_as(subject, kind)?,
            _ => {}
        }
        Ok(())
    }

    /// The same JSON value, or the same choice among such, read as `kind`.
    pub(super) fn json_as(value: Operand, kind: Kind) -> Operand {
        let read = |operand| Self::json_as(operand, kind);
        match value {
            Operand::Call(Function::Json(Taken::AsItIs), path) => Operand::Call(
                Function::Json(if kind == Kind::String { Taken::Text } else { Taken::Number }),
                path,
            ),
            Operand::Call(function, choices) => called(function, choices.into_iter().map(read).collect()),
            Operand::Case(arms) => {
                Operand::Case(arms.into_iter().map(|(when, then)| (when, read(then))).collect())
            }
            other => other,
        }
    }

    fn guess(&self, value: &Typed) -> Kind {
        match &value.operand {
            Operand::Text(text) if value.kind == Kind::Untyped => {
                match str::from_utf8(text).unwrap_or_default() {
                    "true" | "false" => Kind::Bool,
                    text if Number::parse(text).is_some() => Kind::Exact,
                    _ => Kind::Quoted,
                }
            }
            _ => value.kind,
        }
    }

    /// What a node that must be a path leads to; `NULL` for a late field.
    fn path(&mut self, taken: Taken, node: &Node, what: &str, suggestion: &str) -> Checked<Operand> {
        let value = self.operand(node)?;
        match value.operand {
            Operand::Call(Function::Json(Taken::AsItIs), path) => {
                Ok(Operand::Call(Function::Json(taken), path))
            }
            Operand::Null => Ok(Operand::Null),
            _ => Err(self.refuse(
                &node.span,
                format!("expected {what}, found `{}`", self.quote(&value)),
                suggestion,
            )),
        }
    }

    fn is_json(&self, id: FieldId) -> bool {
        self.schema.fields()[id.index()].kind == FieldType::Json
    }
}
