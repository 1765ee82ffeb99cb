//! Numbers, dates and missing values as people write them.
//!
//! `1,234` and `03/01/2024` each have two readings. One cell cannot tell which is meant, but its file
//! nearly always can, by another such as `0,5` or `31/01/2024`. Where it cannot, the user is asked.

pub mod date;
pub mod number;

use jiff::tz::TimeZone;

use crate::error::quoted;
use crate::{DateOrder, DecimalMark, Epoch};

/// What a text means by each of two conventions, in the order of [`DecimalMark`] or [`DateOrder`].
pub type Readings<T> = [Option<T>; 2];

/// How one file writes its values. `None` is what nothing has settled.
#[derive(Clone, Debug)]
pub struct Spelling {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
    /// Semicolons separate cells where the comma is taken, so there `1.234` may well be a whole number.
    pub semicolons: bool,
    pub epoch: Option<Epoch>,
    pub zone: TimeZone,
}

impl Spelling {
    /// The number in plain ASCII, if the text is one. The error says that it could be two.
    pub fn number<'a>(&self, text: &'a str) -> Result<Option<number::Plain<'a>>, String> {
        match self.mark {
            Some(mark) => Ok(number::plain(text, mark)),
            None => match number::readings(text) {
                [Some(point), Some(comma)] if point != comma && (self.semicolons || text.contains(',')) => {
                    let text = quoted(text);
                    Err(format!("{text} is {point} or {comma}: pass --decimal point or --decimal comma"))
                }
                [point, comma] => Ok(point.or(comma)),
            },
        }
    }

    /// Nanoseconds since 1970, if the text is a date. The error says that it could be two.
    pub fn date(&self, text: &str) -> Result<Option<i128>, String> {
        match (self.order, date::readings(text, &self.zone)) {
            (Some(order), readings) => Ok(readings[order as usize]),
            (None, [Some(day_first), Some(month_first)]) if day_first != month_first => Err(format!(
                "{} may start with its day or its month: pass --dates day-first or --dates month-first",
                quoted(text)
            )),
            (None, [day_first, month_first]) => Ok(day_first.or(month_first)),
        }
    }
}

pub fn is_number_or_date(text: &str) -> bool {
    number::readings(text) != [None, None] || date::readings(text, &TimeZone::UTC) != [None, None]
}

/// Whether the text stands for no value. In a text field it stays as it is: NA is also Namibia.
pub fn is_missing(text: &str) -> bool {
    const WORDS: [&str; 19] = [
        "n/a", "na", "n.a.", "nan", "nat", "<na>", "null", "none", "\\n", "-", "--", "—", "#n/a", "#div/0!",
        "#value!", "#ref!", "#num!", "#name?", "#null!",
    ];
    !text.starts_with(|c: char| c.is_ascii_digit())
        && WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// `true` or `false`, in any case.
pub fn strict_bool(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|&value| text.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// What a field that is declared `bool` takes.
pub fn any_bool(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_one_of(["true", "t", "yes", "y", "1"]);
    (is_true || is_one_of(["false", "f", "no", "n", "0"])).then_some(is_true)
}
