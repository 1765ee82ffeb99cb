//! Refusals that mark their place in the filter.

use std::fmt;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

/// Characters shown before the mark, of it and after it, so that a huge filter gives a small error.
const SHOWN_CHARS: usize = 40;

/// Why a filter is refused. It displays as the cause, the marked line and a suggestion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    span: Range<usize>,
    report: String,
}

impl FilterError {
    #[cold]
    pub(super) fn new(
        text: &str,
        span: Range<usize>,
        cause: impl fmt::Display,
        suggestion: impl fmt::Display,
    ) -> Self {
        let (before, rest) = text.split_at(span.start);
        let line = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let column = before.chars().count() + 1;
        let place =
            if line > 1 { format!("line {line}, column {column}") } else { format!("column {column}") };

        let rest = rest.split('\n').next().unwrap_or_default();
        let (marked, after) = rest.split_at(span.len().min(rest.len()));
        let (before, marked, after) = (ending(before), excerpt(marked), excerpt(after));
        let mark = " ".repeat(before.width()) + &"^".repeat(marked.width().max(1));
        let report = format!("{cause} at {place}\n  {before}{marked}{after}\n  {mark}\nhelp: {suggestion}");
        Self(Box::new(Details { span, report }))
    }

    /// The bytes of the filter's text that are at fault.
    pub fn span(&self) -> Range<usize> {
        self.0.span.clone()
    }
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.report)
    }
}

impl std::error::Error for FilterError {}

/// The start of a user's text, safe to print on one line.
pub(crate) fn excerpt(text: &str) -> String {
    let mut chars = text.chars().map(printable);
    let mut shown: String = chars.by_ref().take(SHOWN_CHARS).collect();
    shown.extend(chars.next().map(|_| '…'));
    shown
}

fn ending(text: &str) -> String {
    match text.char_indices().nth_back(SHOWN_CHARS) {
        Some((at, last_cut)) => format!("…{}", excerpt(&text[at + last_cut.len_utf8()..])),
        None => excerpt(text),
    }
}

fn printable(c: char) -> char {
    if c.is_control() { ' ' } else { c }
}
