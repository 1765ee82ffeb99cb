//! Operands written back as text that reads as the same operand.

use super::{literal, name, predicate, quoted};
use crate::filter::functions::json::Taken;
use crate::filter::functions::{Function, Signature};
use crate::filter::number::{Number, Operator, Ratio};
use crate::filter::predicate::{Operand, Predicate};
use crate::{FieldType, Schema, Value, text};

pub(in crate::filter) fn expression(value: &Operand, schema: &Schema) -> String {
    disguised(value, value.disguised_type(), schema)
}

/// Bools and timestamps are held as numbers, so `kind`, the type of what one meets, says how to write it.
pub(super) fn disguised(value: &Operand, kind: Option<FieldType>, schema: &Schema) -> String {
    match value {
        Operand::Null => "NULL".to_owned(),
        Operand::Number(value) => match (kind, value.units(0)) {
            (Some(FieldType::Bool), Some((flag, _))) => literal(Value::Bool(flag != 0)),
            (Some(FieldType::Timestamp), Some((nanos, _))) => format!("'{}'", text::time(nanos)),
            _ => number(*value),
        },
        Operand::Text(text) => quoted(text),
        Operand::Field(field) => name(field.id, schema),
        Operand::Arithmetic(first, steps) => arithmetic(first, steps, schema),
        _ => computed(value, kind, schema),
    }
}

/// Steps apply from the left, so what has been written is closed before each step that binds more tightly.
fn arithmetic(first: &Operand, steps: &[(Operator, Operand)], schema: &Schema) -> String {
    let (mut text, mut opened, mut level) = (enclosed(first, schema), 0, u8::MAX);
    for (operator, right) in steps {
        if operator.level() > level {
            text.push(')');
            opened += 1;
        }
        level = operator.level();
        text.extend([" ", operator_sign(*operator), " ", &enclosed(right, schema)]);
    }
    "(".repeat(opened) + &text
}

/// As an operator's operand, where the kind of a number matters.
fn enclosed(value: &Operand, schema: &Schema) -> String {
    match value {
        Operand::Arithmetic(first, steps) => ["(", &arithmetic(first, steps, schema), ")"].concat(),
        Operand::Number(float @ Number::Float(_)) => ["CAST(", &number(*float), " AS f64)"].concat(),
        Operand::Number(Number::Ratio(Ratio { numerator, denominator: 1 })) => numerator.to_string() + "e0",
        _ => expression(value, schema),
    }
}

#[inline(never)]
fn computed(value: &Operand, kind: Option<FieldType>, schema: &Schema) -> String {
    let argument = |argument: &Operand, kind: Option<FieldType>| match argument {
        Operand::Truth(condition) => predicate(condition, schema),
        _ => disguised(argument, kind.or(argument.disguised_type()), schema),
    };
    match value {
        Operand::Call(Function::Join, parts) => {
            Vec::from_iter(parts.iter().map(|it| enclosed(it, schema))).join(" || ")
        }
        Operand::Call(Function::Json(Taken::AsItIs), steps) => path(steps, schema),
        Operand::Call(function @ Function::Json(_), steps) => {
            format!("{}({})", Signature::name_of(*function).unwrap_or_default(), path(steps, schema))
        }
        Operand::Call(Function::HasItem, parts) if let [Operand::Call(_, list), item] = &parts[..] => {
            format!("CAST(CAST({} IN {} AS bool) AS i64)", expression(item, schema), path(list, schema))
        }
        Operand::Call(Function::Invert, only) => format!("~{}", enclosed(&only[0], schema)),
        Operand::Call(Function::Cast(to), only) => format!("CAST({} AS {to})", argument(&only[0], None)),
        Operand::Call(function, arguments) => {
            let name = Signature::name_of(*function).unwrap_or_default();
            let kind = kind.filter(|_| function.chooses());
            format!("{name}({})", Vec::from_iter(arguments.iter().map(|it| argument(it, kind))).join(", "))
        }
        Operand::Case(arms) => {
            let arm = |(when, then): &(Predicate, Operand)| match when {
                Predicate::Constant(Some(true)) => format!("ELSE {}", argument(then, kind)),
                _ => format!("WHEN {} THEN {}", predicate(when, schema), argument(then, kind)),
            };
            format!("CASE {} END", Vec::from_iter(arms.iter().map(arm)).join(" "))
        }
        Operand::Truth(condition) => format!("CAST({} AS bool)", predicate(condition, schema)),
        _ => disguised(value, kind, schema),
    }
}

/// Members go in brackets, since a dotted name may be that of a field.
fn path(steps: &[Operand], schema: &Schema) -> String {
    let mut steps = steps.iter().map(|step| expression(step, schema));
    steps.next().into_iter().chain(steps.map(|step| format!("[{step}]"))).collect()
}

fn number(number: Number) -> String {
    match number {
        Number::Signed(value) => value.to_string(),
        Number::Wide(value) => value.to_string(),
        Number::Float(value) | Number::Long { nearest: value, .. } => literal(Value::Float(value)),
        Number::Ratio(Ratio { numerator, denominator }) => {
            let scale = denominator.ilog10();
            if 10_i128.pow(scale) != denominator {
                return format!("({numerator}.0 / {denominator})");
            }
            let (sign, width) = (if numerator < 0 { "-" } else { "" }, scale as usize);
            let (whole, fraction) = (numerator / denominator, numerator % denominator);
            format!("{sign}{}.{:0width$}", whole.unsigned_abs(), fraction.unsigned_abs())
        }
    }
}

fn operator_sign(operator: Operator) -> &'static str {
    match operator {
        Operator::Add => "+",
        Operator::Subtract => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Remainder => "%",
        Operator::BitAnd => "&",
        Operator::BitOr => "|",
        Operator::ShiftLeft => "<<",
        Operator::ShiftRight => ">>",
    }
}
