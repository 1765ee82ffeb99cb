//! `--param NAME=VALUE`.

use tamis_client::{Param, Params};
use tamis_wire::filter::parameters;

/// A value as it was typed. The filter decides whether it is a number, a date or text.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    value: String,
}

pub fn assignment(text: &str) -> Result<Assignment, &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in floor=100")?;
    Ok(Assignment { name: name.trim().trim_start_matches(':').to_owned(), value: value.to_owned() })
}

/// The parameters that `filter` names. One that follows `IN` is a list: its values are split at commas, and
/// it may be given more than once. Of any other, the last value counts.
pub fn for_filter(filter: &str, assignments: &[Assignment]) -> Params {
    if assignments.is_empty() {
        return Params::new();
    }
    let is_list = parameters(filter);
    assignments.iter().fold(Params::new(), |params, Assignment { name, value }| {
        match is_list.get(&name[..]) {
            None => params,
            Some(false) => params.with(name, param(value)),
            Some(true) => {
                let earlier = params.get(name).unwrap_or_default().to_vec();
                params.with_list(name, earlier.into_iter().chain(items(value)))
            }
        }
    })
}

fn items(list: &str) -> Vec<Param> {
    let list = list.trim();
    let bare = [('(', ')'), ('[', ']')]
        .iter()
        .find_map(|&(open, close)| list.strip_prefix(open)?.strip_suffix(close));
    let mut open_quote = None;
    let mut previous = ',';
    let is_separator = |c: char| {
        match open_quote {
            None if matches!(c, '\'' | '"') && (previous == ',' || previous == c) => open_quote = Some(c),
            Some(quote) if quote == c => open_quote = None,
            _ => {}
        }
        previous = if c == ' ' { previous } else { c };
        c == ',' && open_quote.is_none()
    };
    bare.unwrap_or(list)
        .split(is_separator)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(param)
        .collect()
}

/// Quotes, which the shell usually takes, are not part of the value.
fn param(value: &str) -> Param {
    let unquoted = ["'", "\""].iter().find_map(|&quote| {
        Some(value.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
    });
    Param::Untyped(unquoted.unwrap_or_else(|| value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(filter: &str, given: &[&str]) -> Option<Vec<String>> {
        let given: Vec<_> = given.iter().map(|text| assignment(text).unwrap()).collect();
        let text =
            |param: &Param| if let Param::Untyped(text) = param { text.clone() } else { panic!("{param:?}") };
        for_filter(filter, &given).get("x").map(|values| values.iter().map(text).collect())
    }

    #[test]
    fn only_a_parameter_after_in_is_a_list() {
        assert_eq!(values("a = :x", &["x=Castaic, CA"]).unwrap(), ["Castaic, CA"]);
        assert_eq!(values("origin = :x", &["x=1", "x=a=b"]).unwrap(), ["a=b"]);
        assert_eq!(
            values("a not in :x", &["x=IBM, AAPL", "x=O'Neil,B"]).unwrap(),
            ["IBM", "AAPL", "O'Neil", "B"]
        );
        assert_eq!(values("a IN (:x)", &["x=('a,b', 'it''s, so')"]).unwrap(), ["a,b", "it's, so"]);
        assert_eq!(values("a IN /* a list */ :x", &["x=1,2"]).unwrap(), ["1", "2"]);
        assert_eq!(values("a = ':x' -- :x", &["x=1"]), None);
        assert_eq!(values("a = :xy", &["x=1"]), None);
    }
}
