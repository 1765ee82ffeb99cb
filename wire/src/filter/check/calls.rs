//! The type check of functions, `CAST`, `CASE`, `||` and `~`.

use super::{Checked, Checker, Kind, Typed, folded, no_event};
use crate::filter::error::excerpt;
use crate::filter::functions::address::Network;
use crate::filter::functions::place::{Area, is_position};
use crate::filter::functions::{Callee, Function, Signature};
use crate::filter::grade::Grade;
use crate::filter::number::Number;
use crate::filter::parser::{Case, Node, Syntax};
use crate::filter::predicate::{Operand, Predicate, Relation, Scalar};
use crate::{Decimal, FieldType};

const POSITION: &str = "a latitude, from -90 to 90, comes before its longitude, from -180 to 180";

/// `trim` compares each character that it takes off with each of these.
const MAX_TRIMMED_BYTES: usize = 256;

impl Checker<'_> {
    /// Kept apart, so that its large frame is not part of the recursion through arithmetic.
    #[inline(never)]
    pub(super) fn computed(&mut self, node: &Node) -> Checked<Typed> {
        let (operand, kind) = match &node.syntax {
            Syntax::Call(signature, arguments) => self.call(signature, arguments)?,
            Syntax::Cast(value, to) => self.cast(value, *to)?,
            Syntax::Case(case) => self.case(case)?,
            Syntax::Join(parts) => {
                let suggestion = "`||` joins strings; for either of two conditions, write `OR`";
                let parts = parts.iter().map(|part| self.printable(part, suggestion));
                (called(Function::Join, parts.collect::<Checked<_>>()?), Kind::String)
            }
            Syntax::Invert(value) => {
                let value = self.operand(value)?;
                let value = self.integer(value, "`~` takes only an integer; for a condition, write NOT")?;
                (called(Function::Invert, vec![value.operand]), Kind::Exact)
            }
            _ => return self.value(node),
        };
        Ok(Typed { operand, kind, span: node.span.clone() })
    }

    /// Requires an integer. A constant may be written as any whole number.
    pub(super) fn integer(&self, value: Typed, suggestion: &str) -> Checked<Typed> {
        let mut value = self.require(value, Kind::Exact, "an integer", suggestion)?;
        if let Operand::Number(number @ Number::Ratio(_)) = value.operand
            && let Some((whole, true)) = number.units(0)
            && u64::try_from(whole.unsigned_abs()).is_ok()
        {
            value.operand = Operand::Number(Number::of_integer(whole));
        }
        if value.operand.grade() != Grade::Integer {
            let cause = format!("expected an integer, but `{}` need not be whole", self.quote(&value));
            return Err(self.refuse(
                &value.span,
                cause,
                format!("{suggestion}; `CAST(x AS INTEGER)` makes one"),
            ));
        }
        Ok(value)
    }

    /// Reads the literals among which a value chooses, now that their kind is known.
    pub(super) fn read_choices_as(&self, value: &mut Typed, kind: Kind) -> Checked<()> {
        let (was, span) = (value.kind, &value.span);
        let read = |operand| {
            let mut choice = Typed { operand, kind: was, span: span.clone() };
            self.read_as(&mut choice, kind).map(|()| choice.operand)
        };
        value.operand = match std::mem::replace(&mut value.operand, Operand::Null) {
            Operand::Call(function, choices) if !matches!(kind, Kind::Quoted | Kind::Untyped) => {
                called(function, choices.into_iter().map(read).collect::<Checked<_>>()?)
            }
            Operand::Case(arms) => Operand::Case(
                arms.into_iter().map(|(when, then)| Ok((when, read(then)?))).collect::<Checked<_>>()?,
            ),
            other => other,
        };
        Ok(())
    }

    /// The parser has counted the arguments.
    fn call(&mut self, signature: &Signature, nodes: &[Node]) -> Checked<(Operand, Kind)> {
        let usage = &signature.usage();
        let condition = match signature.callee {
            Callee::Value(Function::Json(taken)) => return self.json_call(taken, &nodes[0], usage),
            Callee::Value(function) => return self.function(function, nodes, usage),
            Callee::Within => self.within([&nodes[0], &nodes[1]], &nodes[2], usage)?,
            Callee::InCidr => self.in_network(&nodes[0], &nodes[1], usage)?,
        };
        Ok((truth(folded(condition)), Kind::Bool))
    }

    fn function(&mut self, function: Function, nodes: &[Node], usage: &str) -> Checked<(Operand, Kind)> {
        use Function::*;
        if function.chooses() {
            let choices = nodes.iter().map(|node| self.any_value(node)).collect::<Checked<_>>()?;
            let (choices, kind) = self.alike(choices)?;
            let is_unread = matches!(kind, Kind::Quoted | Kind::Untyped) && function != Coalesce;
            return Ok((
                if is_unread { Operand::Call(function, choices) } else { called(function, choices) },
                kind,
            ));
        }
        let (mut arguments, mut first_kind) = (vec![], None);
        for (nth, node) in nodes.iter().enumerate() {
            if function == Concat {
                arguments.push(self.printable(node, usage)?);
                continue;
            }
            let value = self.operand(node)?;
            let value = match (function, nth) {
                (Hash, _) => rounded_if_long(value),
                (Length, _) if value.kind == Kind::Bytes => value,
                (Substr | Left | Right, 1..) => self.integer(value, usage)?,
                (Round, 1) => self.places(value, usage)?,
                (Abs | Round | Floor | Ceil | Sqrt | Distance, _) => {
                    rounded_if_long(self.require(value, Kind::Exact, "a number", usage)?)
                }
                (Trim | TrimStart | TrimEnd, 1) => match &value.operand {
                    Operand::Null => value,
                    Operand::Text(characters) if characters.len() <= MAX_TRIMMED_BYTES => value,
                    _ => return Err(self.refuse(&value.span, "expected a string of up to 256 bytes", usage)),
                },
                _ => self.require(value, Kind::String, "a string", usage)?,
            };
            first_kind.get_or_insert(value.kind);
            arguments.push(value.operand);
        }
        if function == Distance {
            self.check_position(&arguments[..2], &nodes[0])?;
            self.check_position(&arguments[2..], &nodes[2])?;
        }
        let kind = match function {
            Abs | Round | Floor | Ceil if first_kind == Some(Kind::Float) => Kind::Float,
            Sqrt | Distance => Kind::Float,
            _ if function.gives_text() => Kind::String,
            _ => Kind::Exact,
        };
        Ok((called(function, arguments), kind))
    }

    fn places(&self, value: Typed, usage: &str) -> Checked<Typed> {
        let value = self.integer(value, usage)?;
        match value.operand {
            Operand::Null => Ok(value),
            Operand::Number(Number::Signed(places)) if (0..=Decimal::MAX_SCALE.into()).contains(&places) => {
                Ok(value)
            }
            _ => Err(self.refuse(&value.span, "expected a constant from 0 to 18", usage)),
        }
    }

    fn within(&mut self, nodes: [&Node; 2], area: &Node, usage: &str) -> Checked<Predicate> {
        let mut coordinate = |node| {
            let value = self.operand(node)?;
            self.require(value, Kind::Exact, "a number", usage).map(|value| value.operand)
        };
        let position = [coordinate(nodes[0])?, coordinate(nodes[1])?];
        self.check_position(&position, nodes[0])?;
        let Some(text) = self.fixed_string(area, usage)? else { return Ok(Predicate::Constant(None)) };
        let parsed = Area::parse(&text).map_err(|cause| self.refuse(&area.span, cause, usage))?;
        Ok(Predicate::Within(Box::new(position), parsed.into()))
    }

    /// A constant that is no place on Earth is most often a longitude and a latitude the wrong way round.
    fn check_position(&self, position: &[Operand], node: &Node) -> Checked<()> {
        let [lat, lon] =
            [0, 1].map(|nth| if let Operand::Number(it) = position[nth] { it.to_float() } else { 0.0 });
        if is_position(lat, lon) {
            Ok(())
        } else {
            Err(self.refuse(&node.span, "there is no such place", POSITION))
        }
    }

    fn in_network(&mut self, address: &Node, network: &Node, usage: &str) -> Checked<Predicate> {
        let address = self.operand(address)?;
        let address = self.require(address, Kind::String, "a string", usage)?;
        let Some(text) = self.fixed_string(network, usage)? else { return Ok(Predicate::Constant(None)) };
        let refusal = || self.refuse(&network.span, format!("'{}' is not a network", excerpt(&text)), usage);
        Ok(Predicate::InNetwork(address.operand, Network::parse(&text).ok_or_else(refusal)?))
    }

    fn cast(&mut self, node: &Node, to: FieldType) -> Checked<(Operand, Kind)> {
        let (mut value, kind) = (rounded_if_long(self.any_value(node)?), Kind::of(to));
        match (value.kind, kind) {
            (Kind::Quoted | Kind::Untyped, Kind::Timestamp | Kind::Bool) => self.read_as(&mut value, kind)?,
            (Kind::Bool, Kind::Bool) | (Kind::Timestamp, Kind::Timestamp) => {}
            (Kind::String | Kind::Quoted | Kind::Untyped, Kind::String) => self.read_as(&mut value, kind)?,
            (Kind::Bytes, _)
            | (Kind::Timestamp, Kind::String | Kind::Bool)
            | (Kind::String | Kind::Json, Kind::Timestamp | Kind::Bool)
            | (Kind::Bool | Kind::Float, Kind::Timestamp) => {
                let cause = format!("cannot cast `{}`, {}, to {to}", self.quote(&value), value.kind.name());
                return Err(self.refuse(&value.span, cause, value.kind.advice()));
            }
            _ => value.operand = called(Function::Cast(to), vec![value.operand]),
        }
        Ok((value.operand, kind))
    }

    fn case(&mut self, Case { subject, arms, otherwise }: &Case) -> Checked<(Operand, Kind)> {
        let (mut conditions, mut choices) = (vec![], vec![]);
        for [when, then] in arms {
            conditions.push(match subject {
                Some(subject) => folded(self.compare(subject, Relation::Equal, when)?),
                None => self.predicate(when)?,
            });
            choices.push(self.any_value(then)?);
        }
        if let Some(otherwise) = otherwise {
            conditions.push(Predicate::Constant(Some(true)));
            choices.push(self.any_value(otherwise)?);
        }
        let (choices, kind) = self.alike(choices)?;
        let is_reachable =
            |(when, _): &(Predicate, _)| !matches!(when, Predicate::Constant(None | Some(false)));
        let mut arms: Vec<_> = conditions.into_iter().zip(choices).filter(is_reachable).collect();
        let operand = match arms.first() {
            None => Operand::Null,
            Some((Predicate::Constant(_), _)) => arms.swap_remove(0).1,
            Some(_) => Operand::Case(arms),
        };
        Ok((operand, kind))
    }

    /// A value, or a condition as a bool.
    fn any_value(&mut self, node: &Node) -> Checked<Typed> {
        if !node.is_condition() {
            return self.operand(node);
        }
        Ok(Typed { operand: truth(self.predicate(node)?), kind: Kind::Bool, span: node.span.clone() })
    }

    /// A string, or a number to be written as one.
    fn printable(&mut self, node: &Node, suggestion: &str) -> Checked<Operand> {
        let value = self.any_value(node)?;
        match value.kind {
            Kind::Exact | Kind::Float | Kind::Json => Ok(value.operand),
            _ => Ok(self.require(value, Kind::String, "a string or a number", suggestion)?.operand),
        }
    }

    /// Brings values to the one kind that they share. If any is a float, all become floats.
    fn alike(&self, values: Vec<Typed>) -> Checked<(Vec<Operand>, Kind)> {
        let values: Vec<_> = values.into_iter().map(rounded_if_long).collect();
        let (mut kind, mut settled_by) = (Kind::Null, &values[0]);
        for value in &values {
            let shared = kind.shared_with(value.kind).ok_or_else(|| self.unlike(settled_by, value))?;
            if shared != kind && shared != Kind::Null {
                (kind, settled_by) = (shared, value);
            }
        }
        let read = |mut value: Typed| {
            self.read_as(&mut value, kind)?;
            Ok(match (value.kind, kind) {
                (Kind::Exact, Kind::Float) => called(Function::Cast(FieldType::F64), vec![value.operand]),
                _ => value.operand,
            })
        };
        Ok((values.into_iter().map(read).collect::<Checked<_>>()?, kind))
    }
}

impl Node {
    fn is_condition(&self) -> bool {
        let mut node = self;
        while let Syntax::Parenthesized(inner) = &node.syntax {
            node = inner;
        }
        use Syntax::*;
        matches!(
            node.syntax,
            Compare(..)
                | Between(_)
                | In(..)
                | ItemOf(_)
                | Like(_)
                | LikeInAnyCase(_)
                | Regexp(_)
                | IsNull(_)
                | Not(_)
                | All(_)
                | Any(_)
        )
    }
}

/// A call, or its result if that is the same in every event.
pub(super) fn called(function: Function, arguments: Vec<Operand>) -> Operand {
    if !arguments.iter().all(Operand::is_fixed) {
        return Operand::Call(function, arguments);
    }
    match function.call(&arguments, &no_event()) {
        None => Operand::Null,
        Some(Scalar::Number(number)) => Operand::Number(number),
        Some(Scalar::Text(text)) => Operand::Text(text[..].into()),
    }
}

fn truth(condition: Predicate) -> Operand {
    match condition {
        Predicate::Constant(truth) => {
            truth.map_or(Operand::Null, |it| Operand::Number(Number::Signed(it.into())))
        }
        condition => Operand::Truth(Box::new(condition)),
    }
}

/// A literal with too many digits to compute with is a float, as it is in arithmetic.
fn rounded_if_long(value: Typed) -> Typed {
    match value.operand {
        Operand::Number(Number::Long { nearest, .. }) => {
            Typed { operand: Operand::Number(Number::Float(nearest)), kind: Kind::Float, ..value }
        }
        _ => value,
    }
}
