//! What a filter reads at the end of a path into a `json` field. A call's arguments are the field and then the path's steps.

use std::borrow::Cow;
use std::io::Write;

use super::Str;
use crate::filter::number::Number;
use crate::filter::predicate::{Operand, Scalar};
use crate::json::Unescaped;
use crate::json::nested::{self, Step};
use crate::{Event, Value};

/// How the value there is read. What a filter does with it decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::filter) enum Taken {
    /// As SQLite's `json_extract` gives it: a number, with 1 and 0 for true and false, or else text.
    AsItIs,
    /// As a float, if it is a number.
    Number,
    /// If it is not.
    Text,
    /// How many items it has, or 0 if it is no list.
    Length,
    /// Its items, as one string in which [`item`] finds each. So one derived key serves every `'…' IN tags`.
    Items,
}

const SEPARATOR: u8 = b'|';

pub(super) fn read<'a>(taken: Taken, arguments: &'a [Operand], event: &Event<'a>) -> Option<Scalar<'a>> {
    let [Operand::Field(field), path @ ..] = arguments else { return None };
    let steps = path.iter().map(|step| match step {
        Operand::Text(name) => Step::Member(name),
        _ => Step::Item(step.number(event).and_then(Number::integer).map_or(usize::MAX, |it| it as usize)),
    });
    // A field that has been widened to `json` has plain values in its older events.
    let (json, plain) = match event.typed(field.id) {
        Some(Value::Json(json)) => (nested::find(json, steps), None),
        Some(Value::Str(text)) if path.is_empty() => {
            (None, Some(Scalar::Text(Str::Borrowed(text.as_bytes()))))
        }
        value => (None, value.filter(|_| path.is_empty()).and_then(Number::of).map(Scalar::Number)),
    };
    match taken {
        Taken::Items => Some(Scalar::Text(Str::written(|out| {
            out.push(SEPARATOR);
            let mut put = |item: Option<Scalar<'_>>| item.iter().for_each(|item| write_item(item, out));
            put(plain);
            json.into_iter().for_each(|json| nested::for_each_item(json, |item| put(scalar(item))));
        }))),
        Taken::Length => {
            let mut count = (json.is_some() || plain.is_some()).then_some(0)?;
            json.filter(|it| it.starts_with('['))
                .into_iter()
                .for_each(|it| nested::for_each_item(it, |_| count += 1));
            Some(Scalar::Number(Number::Signed(count)))
        }
        _ => match (taken, plain.or_else(|| scalar(json?))?) {
            (Taken::Number, Scalar::Number(number)) => Some(Scalar::Number(Number::Float(number.to_float()))),
            (Taken::Number, _) | (Taken::Text, Scalar::Number(_)) => None,
            (_, value) => Some(value),
        },
    }
}

/// What the [items](Taken::Items) of a list contain exactly if one of them equals this value.
pub(in crate::filter) fn item(value: &Scalar<'_>) -> Str<'static> {
    Str::written(|out| {
        out.push(SEPARATOR);
        write_item(value, out);
    })
}

fn write_item(value: &Scalar<'_>, out: &mut Vec<u8>) {
    match value {
        Scalar::Number(number) => {
            let is_whole = |whole: &i128| Number::Wide(*whole).compare(*number).is_some_and(|it| it.is_eq());
            _ = match number.as_whole().filter(is_whole) {
                Some(whole) => write!(out, "{whole}"),
                None => write!(out, "{:e}", number.to_float()),
            }
        }
        Scalar::Text(text) => {
            out.push(b'"');
            for &byte in &text[..] {
                match byte {
                    SEPARATOR => out.extend(b"\\/"),
                    b'\\' => out.extend(b"\\\\"),
                    _ => out.push(byte),
                }
            }
            out.push(b'"');
        }
    }
    out.push(SEPARATOR);
}

/// A list or an object stands for its own text, and `null` for nothing.
fn scalar(json: &str) -> Option<Scalar<'_>> {
    Some(match json.as_bytes().first()? {
        b'n' => return None,
        b't' | b'f' => Scalar::Number(Number::Signed((json == "true").into())),
        b'[' | b'{' => Scalar::Text(Str::Borrowed(json.as_bytes())),
        b'"' => Scalar::Text(match serde_json::from_str(json).ok()? {
            Unescaped(Cow::Borrowed(text)) => Str::Borrowed(text.as_bytes()),
            Unescaped(Cow::Owned(text)) => Str::written(|out| out.extend(text.as_bytes())),
        }),
        _ => {
            let integer = json.parse().ok().filter(|it| (i64::MIN.into()..=u64::MAX.into()).contains(it));
            Scalar::Number(integer.map(Number::of_integer).or_else(|| json.parse().ok().map(Number::Float))?)
        }
    })
}
