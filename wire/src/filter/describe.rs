//! Internal. Filters and boxes written back as text, to explain them to people.

use super::boxes::{Condition, FilterBox, Text, Values, after_prefix};
use super::lexer::spell;
use super::like::{ANY_CHAR, ANY_RUN};
use super::number::{Number, Operator, Ratio};
use super::predicate::{Operand, Predicate, Relation};
use super::{Filter, NormalForm};
use crate::text::{self, Plain};
use crate::{Event, FieldId, FieldType, Schema, Value, key};

/// One term of a normal form, in the filter language.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct TermText {
    /// The box: one condition per field.
    pub conditions: Vec<String>,
    /// What is tested after the box.
    pub residual: Option<String>,
}

/// How one of a filter's tests came out for one event.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Verdict {
    /// The test, under the `NOT`s that apply to it.
    pub condition: String,
    /// None for unknown.
    pub result: Option<bool>,
}

impl Filter {
    /// The outcome of each test, in the order written.
    #[doc(hidden)]
    pub fn explain(&self, event: &Event<'_>) -> Vec<Verdict> {
        let mut verdicts = vec![];
        explain(&self.0, false, event, &mut verdicts);
        verdicts
    }

    /// The filter as text, with its parameters filled in.
    #[doc(hidden)]
    pub fn describe(&self, schema: &Schema) -> String {
        predicate(&self.0, schema)
    }
}

impl NormalForm {
    /// Each term as text.
    pub fn describe(&self, schema: &Schema) -> Vec<TermText> {
        let describe = |term: &super::Term| TermText {
            conditions: term.bounds.describe(schema),
            residual: term.residual.as_ref().map(|residual| residual.describe(schema)),
        };
        self.terms.iter().map(describe).collect()
    }
}

impl FilterBox {
    /// Each condition as text.
    pub fn describe(&self, schema: &Schema) -> Vec<String> {
        self.conditions.iter().map(|each| condition(each, schema)).collect()
    }
}

fn explain(part: &Predicate, negated: bool, event: &Event<'_>, out: &mut Vec<Verdict>) {
    match part {
        Predicate::Not(inner) => explain(inner, !negated, event, out),
        Predicate::All(parts) | Predicate::Any(parts) => {
            parts.iter().for_each(|part| explain(part, negated, event, out))
        }
        _ => {
            let text = predicate(part, event.schema());
            let condition = if negated { format!("NOT ({text})") } else { text };
            out.push(Verdict { condition, result: part.truth(event).map(|truth| truth != negated) });
        }
    }
}

fn predicate(part: &Predicate, schema: &Schema) -> String {
    let joined = |parts: &[Predicate], word: &str| {
        let each = parts.iter().map(|inner| match (part, inner) {
            (Predicate::All(_), Predicate::Any(_)) if parts.len() > 1 => {
                format!("({})", predicate(inner, schema))
            }
            _ => predicate(inner, schema),
        });
        each.collect::<Vec<_>>().join(word)
    };
    match part {
        Predicate::Not(inner) => format!("NOT ({})", predicate(inner, schema)),
        Predicate::All(parts) => joined(parts, " AND "),
        Predicate::Any(parts) => joined(parts, " OR "),
        _ => test(part, schema),
    }
}

#[inline(never)]
fn test(test: &Predicate, schema: &Schema) -> String {
    // Bools and timestamps are held as numbers, so the field that one meets says how to write it.
    let beside = |value: &Operand, other: &Operand| match (value, other) {
        (Operand::Number(number), Operand::Field(field)) => match (field.kind, number.units(0)) {
            (FieldType::Bool, Some((flag, _))) => literal(Value::Bool(flag != 0)),
            (FieldType::Timestamp, Some((nanos, _))) => format!("'{}'", text::time(nanos)),
            _ => operand(value, schema),
        },
        _ => operand(value, schema),
    };
    match test {
        Predicate::Compare(left, relation, right) => {
            format!("{} {} {}", beside(left, right), relation_sign(*relation), beside(right, left))
        }
        Predicate::In(subject, items) => {
            let all = || items.sorted.iter().chain(&items.others);
            let written = beside(subject, all().find(|item| !item.is_fixed()).unwrap_or(subject));
            let peer = all().find(|item| subject.is_fixed() && !item.is_fixed()).unwrap_or(subject);
            format!("{written} IN {}", list(all().map(|item| beside(item, peer))))
        }
        Predicate::Like(subject, pattern) => {
            format!("{} {}", operand(subject, schema), like(pattern.as_bytes()))
        }
        Predicate::IsNull(subject) => format!("{} IS NULL", operand(subject, schema)),
        Predicate::Constant(Some(truth)) => literal(Value::Bool(*truth)),
        _ => "NULL".to_owned(),
    }
}

fn operand(value: &Operand, schema: &Schema) -> String {
    match value {
        Operand::Null => "NULL".to_owned(),
        Operand::Number(value) => number(*value),
        Operand::Text(text) => quoted(text),
        Operand::Field(field) => name(field.id, schema),
        Operand::Arithmetic(first, steps) => {
            // Steps apply from the left, so a sum is closed before each product that follows it.
            let (mut text, mut opened, mut is_sum) = (operand(first, schema), 0, false);
            for (operator, right) in steps {
                if is_sum && !operator.is_additive() {
                    text.push(')');
                    opened += 1;
                }
                is_sum = operator.is_additive();
                let (sign, written) = (operator_sign(*operator), operand(right, schema));
                text += &match right {
                    Operand::Arithmetic(..) => format!(" {sign} ({written})"),
                    _ => format!(" {sign} {written}"),
                };
            }
            "(".repeat(opened) + &text
        }
    }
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

fn condition(condition: &Condition, schema: &Schema) -> String {
    let name = name(condition.field, schema);
    let kind = schema.fields().get(condition.field.index()).map_or(FieldType::U64, |field| field.kind);
    let key = |key: &u64| match key::to_value(kind, *key) {
        // The key just below zero reads as -0.0, which as a literal would mean zero.
        Some(Value::Float(float)) if float == 0.0 && float.is_sign_negative() => {
            literal(float.next_down().into())
        }
        value => value.map_or_else(|| key.to_string(), literal),
    };
    let range = |low: &u64, high: &u64| match (*low, *high) {
        (0, u64::MAX) => None,
        _ if low == high => Some(format!("{name} = {}", key(low))),
        (0, _) => Some(format!("{name} <= {}", key(high))),
        (_, u64::MAX) => Some(format!("{name} >= {}", key(low))),
        _ => Some(format!("{name} BETWEEN {} AND {}", key(low), key(high))),
    };
    let present = match &condition.values {
        Values::Nothing => return format!("{name} IS NULL"),
        Values::Any => None,
        Values::Range { low, high } => range(low, high),
        Values::Keys(keys) => Some(format!("{name} IN {}", list(keys.iter().map(key)))),
        Values::RangeExcept { low, high, except } => {
            both(range(low, high), Some(format!("{name} NOT IN {}", list(except.iter().map(key)))))
        }
        Values::Texts(texts) if texts.len() == 1 => Some(format!("{name} = {}", quoted(&texts[0]))),
        Values::Texts(texts) => Some(format!("{name} IN {}", list(texts.iter().map(|text| quoted(text))))),
        Values::TextsExcept(texts) => {
            Some(format!("{name} NOT IN {}", list(texts.iter().map(|text| quoted(text)))))
        }
        Values::TextRange { low, high } => text_range(&name, low, high.as_ref()),
        Values::Suffix(text) => Some(format!("{name} {}", like(&[&[ANY_RUN], &text[..]].concat()))),
        Values::Substring(text) => {
            Some(format!("{name} {}", like(&[&[ANY_RUN], &text[..], &[ANY_RUN]].concat())))
        }
    };
    let present = present.unwrap_or_else(|| format!("{name} IS NOT NULL"));
    if condition.absent { format!("({present} OR {name} IS NULL)") } else { present }
}

fn text_range(name: &str, low: &Text, high: Option<&Text>) -> Option<String> {
    if after_prefix(low).as_ref() == high {
        return Some(format!("{name} {}", like(&[&low[..], &[ANY_RUN]].concat())));
    }
    let bound = |text: &Text, as_is: &str, as_successor: &str| match text.strip_suffix(&[0]) {
        Some(before) => format!("{name} {as_successor} {}", quoted(before)),
        None => format!("{name} {as_is} {}", quoted(text)),
    };
    both((!low.is_empty()).then(|| bound(low, ">=", ">")), high.map(|high| bound(high, "<", "<=")))
}

fn both(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first} AND {second}"))
}

fn like(pattern: &[u8]) -> String {
    let needs_escape = pattern.iter().any(|byte| matches!(byte, b'%' | b'_'));
    let mut written = vec![];
    for &byte in pattern {
        match byte {
            ANY_RUN => written.push(b'%'),
            ANY_CHAR => written.push(b'_'),
            b'%' | b'_' | b'\\' if needs_escape => written.extend([b'\\', byte]),
            _ => written.push(byte),
        }
    }
    format!("LIKE {}{}", quoted(&written), if needs_escape { " ESCAPE '\\'" } else { "" })
}

fn literal(value: Value<'_>) -> String {
    match value {
        Value::Bool(flag) => if flag { "TRUE" } else { "FALSE" }.to_owned(),
        // The keys just beyond the infinities read as NaN.
        Value::Float(float) if !float.is_finite() => format!("{}e999", 1.0_f64.copysign(float)),
        Value::Timestamp(_) => format!("'{}'", Plain(value)),
        _ => Plain(value).to_string(),
    }
}

fn name(field: FieldId, schema: &Schema) -> String {
    schema
        .fields()
        .get(field.index())
        .map_or_else(|| format!("#{}", field.0), |field| spell(&field.name).into_owned())
}

fn quoted(text: &[u8]) -> String {
    format!("'{}'", String::from_utf8_lossy(text).replace('\'', "''"))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("({})", items.collect::<Vec<_>>().join(", "))
}

fn relation_sign(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "=",
        Relation::NotEqual => "<>",
        Relation::Less => "<",
        Relation::AtMost => "<=",
        Relation::Greater => ">",
        Relation::AtLeast => ">=",
    }
}

fn operator_sign(operator: Operator) -> char {
    match operator {
        Operator::Add => '+',
        Operator::Subtract => '-',
        Operator::Multiply => '*',
        Operator::Divide => '/',
        Operator::Remainder => '%',
    }
}
