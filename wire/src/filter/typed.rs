//! Internal. Parameters as people type them, on a command line or in a URL.

use super::{Param, Params, parameters};

/// The parameters that `filter` names. One that follows `IN` is a list: its values are split at commas, and
/// it may be given more than once. Of any other, the last value counts.
pub fn typed_params<'a>(filter: &str, assignments: impl Iterator<Item = (&'a str, &'a str)>) -> Params {
    let mut assignments = assignments.peekable();
    if assignments.peek().is_none() {
        return Params::new();
    }
    let is_list = parameters(filter);
    assignments.fold(Params::new(), |params, (name, value)| match is_list.get(name) {
        None => params,
        Some(false) => params.with(name, param(value)),
        Some(true) => {
            let earlier = params.get(name).unwrap_or_default().to_vec();
            params.with_list(name, earlier.into_iter().chain(items(value)))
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
