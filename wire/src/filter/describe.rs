//! Internal. Filters and boxes written back as text, to explain them to people.

mod operands;

use self::operands::disguised;
pub(super) use self::operands::expression;
use super::boxes::{Condition, FilterBox, Text, Values, after_prefix};
use super::derived::{DerivedKey, Reading};
use super::lexer::spell;
use super::like::{ANY_CHAR, ANY_RUN};
use super::predicate::{Operand, Predicate, Relation};
use super::{Filter, NormalForm};
use crate::text::Plain;
use crate::{Event, FieldId, FieldType, Schema, Value, key};

/// One term of a normal form, in the filter language.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct TermText {
    /// The box: one condition per field, and then one per derived key.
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
        explain(&self.predicate, false, event, &mut verdicts);
        verdicts
    }

    /// The filter as text, with its parameters filled in.
    #[doc(hidden)]
    pub fn describe(&self, schema: &Schema) -> String {
        predicate(&self.predicate, schema)
    }

    /// The same for each of the parts that `AND` joins at its top.
    #[doc(hidden)]
    pub fn describe_parts(&self, schema: &Schema) -> Vec<String> {
        let (mut pending, mut parts) = (vec![&*self.predicate], vec![]);
        while let Some(part) = pending.pop() {
            match part {
                Predicate::All(inner) => pending.extend(inner.iter().rev()),
                _ => parts.push(predicate(part, schema)),
            }
        }
        parts
    }
}

impl NormalForm {
    /// Each term as text.
    pub fn describe(&self, schema: &Schema) -> Vec<TermText> {
        let describe = |term: &super::Term| TermText {
            conditions: term.bounds.describe_with(schema, &self.keys),
            residual: term.residual.as_ref().map(|residual| residual.describe(schema)),
        };
        self.terms.iter().map(describe).collect()
    }
}

impl FilterBox {
    /// Each condition as text.
    pub fn describe(&self, schema: &Schema) -> Vec<String> {
        self.describe_with(schema, &[])
    }

    /// The same for a box that may name these derived keys.
    pub fn describe_with(&self, schema: &Schema, keys: &[DerivedKey]) -> Vec<String> {
        let describe = |each: &Condition| match each.field.as_derived().and_then(|nth| keys.get(nth)) {
            Some(key) => keyed(each, key, schema),
            None => {
                let kind = schema.fields().get(each.field.index()).map_or(FieldType::U64, |field| field.kind);
                condition(each, &name(each.field, schema), kind)
            }
        };
        self.conditions.iter().map(describe).collect()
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
        Predicate::InRegion(_, inner) => predicate(inner, schema),
        Predicate::All(parts) => joined(parts, " AND "),
        Predicate::Any(parts) => joined(parts, " OR "),
        _ => test(part, schema),
    }
}

#[inline(never)]
fn test(test: &Predicate, schema: &Schema) -> String {
    let operand = |value: &Operand| expression(value, schema);
    match test {
        Predicate::Compare(left, relation, right) => {
            let kind = left.disguised_type().or(right.disguised_type());
            let [left, right] = [left, right].map(|side| disguised(side, kind, schema));
            format!("{left} {} {right}", relation_sign(*relation))
        }
        Predicate::In(subject, items) => {
            let kind = [subject].into_iter().chain(&items.others).find_map(Operand::disguised_type);
            let items = items.sorted.iter().chain(&items.others).map(|item| disguised(item, kind, schema));
            format!("{} IN {}", disguised(subject, kind, schema), list(items))
        }
        Predicate::Like(subject, pattern) => format!("{} {}", operand(subject), like(pattern.as_bytes())),
        Predicate::Regexp(subject, regexp) => {
            format!("{} REGEXP {}", operand(subject), quoted(regexp.pattern().as_bytes()))
        }
        Predicate::Within(position, area) => {
            format!("within({}, {}, '{area}')", operand(&position[0]), operand(&position[1]))
        }
        Predicate::InNetwork(address, network) => format!("in_cidr({}, '{network}')", operand(address)),
        Predicate::IsNull(subject) => format!("{} IS NULL", operand(subject)),
        Predicate::Keyed(key, each) => keyed(each, key, schema),
        Predicate::Constant(Some(truth)) => literal(Value::Bool(*truth)),
        _ => "NULL".to_owned(),
    }
}

fn keyed(each: &Condition, key: &DerivedKey, schema: &Schema) -> String {
    // A bound on a sum of floats also passes what has no sum, such as the difference of two infinities.
    let absent = each.absent || matches!(key.reading(), Reading::BelowSum | Reading::AboveSum);
    condition(&Condition { absent, ..each.clone() }, &key.describe(schema), key.kind())
}

fn condition(condition: &Condition, name: &str, kind: FieldType) -> String {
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
        Values::TextRange { low, high } => text_range(name, low, high.as_ref()),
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
