//! The rows above and below a table's data that are no events: units, totals and footnotes. Each is told from an event by
//! the columns of the other rows.

use crate::column::Column;
use crate::rows::{Form, Row};
use crate::spelling::{is_missing, is_number_or_date, strict_bool};

/// Why a row under the data is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trailer {
    Totals,
    Footnote,
}

impl Trailer {
    /// What a row may be, if nothing but such rows follow it.
    pub fn suspected_in(row: &Row) -> Option<Self> {
        const LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];
        let label = row.filled().next().filter(|cell| cell.form == Form::Plain)?;
        if LABELS.iter().any(|total| total.eq_ignore_ascii_case(label.text.trim_end_matches(':'))) {
            return Some(Self::Totals);
        }
        let is_alone = row.cells().len() > 1 && row.filled().count() == 1 && label.column == 0;
        (is_alone && has_only_labels(row)).then_some(Self::Footnote)
    }

    /// Whether it is one, below so many rows of these columns.
    pub fn is_confirmed(self, row: &Row, columns: &[Column], rows: u64) -> bool {
        let Some((label, column)) = row.filled().next().map(|it| (it.text, columns.get(it.column))) else {
            return false;
        };
        let is_always_filled =
            |column: usize| columns.get(column).is_some_and(|column| column.filled >= rows);
        let lacks_a_cell = row.cells().any(|cell| cell.text.is_empty() && is_always_filled(cell.column));
        let is_prose = || {
            let (words, usual) =
                (label.split_whitespace().count(), column.map_or(0, |column| column.most_words));
            let is_marked = label.starts_with(['*', '#', '©', '†', '¹', '(', '[']) || label.contains(": ");
            (is_marked && words > usual) || words > (2 * usual).max(4)
        };
        column.is_some_and(Column::is_typed)
            || match self {
                Self::Totals => lacks_a_cell,
                Self::Footnote => is_named_note(row) || (lacks_a_cell && is_prose()),
            }
    }

    pub fn warning(self) -> &'static str {
        match self {
            Self::Totals => "left out as a row of totals",
            Self::Footnote => "left out as a footnote",
        }
    }
}

/// Whether a row says of itself that it is a footnote.
pub fn is_named_note(row: &Row) -> bool {
    let word = row.filled().next().and_then(|cell| cell.text.split_once(':')).map(|(word, _)| word);
    word.is_some_and(|word| {
        ["source", "sources", "note", "notes"].iter().any(|it| it.eq_ignore_ascii_case(word))
    }) && Trailer::suspected_in(row) == Some(Trailer::Footnote)
}

pub fn has_only_labels(row: &Row) -> bool {
    row.filled().all(|cell| {
        cell.form == Form::Plain && !is_number_or_date(cell.text) && strict_bool(cell.text).is_none()
    })
}

/// Whether a first row of labels gives units. One label among numbers may just be a bad value, so it needs more to go by:
/// that the row has nothing else, or that the label is written as units are.
pub fn gives_units(row: &Row, columns: &[Column]) -> bool {
    let is_odd =
        |text: &str, column: usize| !is_missing(text) && columns.get(column).is_some_and(Column::is_typed);
    match Vec::from_iter(row.filled().filter(|cell| is_odd(cell.text, cell.column)))[..] {
        [] => false,
        [only] => {
            let is_alone = row.filled().count() == 1 && row.cells().len() > 1;
            is_alone
                || only.text.starts_with(['(', '['])
                || only.text.contains(['°', '%', '/'])
                || only.text.starts_with("deg")
        }
        _ => true,
    }
}
