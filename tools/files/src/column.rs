//! What one column's cells could be, and so the field that holds them all.

use jiff::tz::TimeZone;
use tamis_wire::FieldType;

use crate::rows::{Cell, Form};
use crate::spelling::number::{self, Exact};
use crate::spelling::{Readings, Spelling, date, is_missing, strict_bool};

/// More places than money has are a float that was printed in full.
const MAX_INFERRED_SCALE: u32 = 9;

/// A cell that is kept for a message.
#[derive(Clone, Debug)]
pub struct Sample {
    pub line: u64,
    pub text: String,
}

/// How many cells fit a way of reading them.
#[derive(Clone, Debug, Default)]
struct Tally {
    fits: u64,
    misfit: Option<Sample>,
}

/// The same under two conventions.
#[derive(Clone, Debug, Default)]
pub struct Contest {
    tallies: [Tally; 2],
    /// A cell that means something different under each.
    pub ambiguous: Option<Sample>,
}

/// What a field needs to hold some numbers.
#[derive(Clone, Copy, Debug, Default)]
struct Extent {
    /// The least and the most, rounded outward.
    range: Option<(i128, i128)>,
    scale: u32,
    fractional: bool,
    /// Some need an `f64`: infinity, or more digits than any exact field has.
    unbounded: bool,
    /// Some would be changed by an `f64`.
    long: bool,
    /// Some are whole numbers that an `f64` would change, or are too large for one.
    beyond_floats: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    /// Cells that are neither empty nor a word for a missing value.
    values: u64,
    pub filled: u64,
    quoted: u64,
    code: bool,
    /// How many are JSON lists or objects.
    nested: u64,
    /// How many are numbers beside a sign of money or a unit, and the first of those.
    amounts: (u64, Option<Sample>),
    pub most_words: usize,
    bools: Tally,
    pub numbers: Contest,
    extents: [Extent; 2],
    pub dates: Contest,
}

/// Why a column is text, where that may be a surprise.
#[derive(Clone, Copy, Debug)]
pub enum Doubt<'a> {
    Empty,
    Lists,
    QuotedNumbers,
    TooLong,
    /// Most cells are numbers with a sign of money or a unit, as this one is.
    Amounts(&'a Sample),
    /// Most cells are of this kind, but not this one.
    Mostly(&'static str, &'a Sample),
}

impl Column {
    pub fn add(&mut self, cell: Cell<'_>, line: u64) {
        let text = cell.text.trim();
        self.filled += u64::from(!text.is_empty());
        if text.is_empty() || is_missing(text) {
            return;
        }
        self.values += 1;
        self.quoted += u64::from(cell.form == Form::Quoted);
        self.nested += u64::from(cell.form == Form::Nested);
        let sample = || Sample { line, text: text.to_owned() };
        self.bools.count(strict_bool(text).is_some(), sample);

        let numbers = match cell.form {
            Form::Literal if strict_bool(text).is_none() => [Some(text.into()), Some(text.into())],
            _ => number::readings(text),
        };
        let is_number = numbers != [None, None];
        if !is_number && cell.form != Form::Nested {
            self.most_words = self.most_words.max(1 + text.bytes().filter(|&byte| byte == b' ').count());
            if self.values <= 100 + 2 * self.amounts.0 && number::is_amount(text) {
                self.amounts = (
                    self.amounts.0 + 1,
                    self.amounts.1.take().filter(|first| first.line < line).or_else(|| Some(sample())),
                );
            }
        }
        self.code |= is_number && cell.form != Form::Literal && number::is_code(text);
        if !is_number && number::infinity(text).is_some() {
            self.extents.iter_mut().for_each(|extent| extent.unbounded = true);
            self.numbers.count(&[Some(()), Some(())], sample);
        } else {
            self.numbers.count(&numbers, sample);
        }
        for (extent, plain) in self.extents.iter_mut().zip(&numbers) {
            plain.iter().for_each(|plain| extent.include(plain));
        }

        // Trying every form of date costs too much for a column that is plainly something else.
        let may_be_date = !is_number && self.values <= 100 + 2 * self.dates.best();
        let dates = if may_be_date { date::readings(text, &TimeZone::UTC) } else { [None, None] };
        self.dates.count(&dates.map(|nanos| i64::try_from(nanos?).ok()), sample);
    }

    /// Whether every cell is a number, every cell a date or every cell a truth value.
    pub fn is_typed(&self) -> bool {
        self.values > 0 && [self.bools.fits, self.numbers.best(), self.dates.best()].contains(&self.values)
    }

    /// Whether most cells are numbers, and meant as such.
    pub fn is_numeric(&self) -> bool {
        self.numbers.best() * 2 > self.values && !self.code && self.quoted < self.values
    }

    /// Whether every number lies between 1954 and 2064 as a spreadsheet's count of days.
    pub fn may_count_days(&self) -> bool {
        self.extents.iter().any(|extent| extent.is_within(20_000, 60_000))
    }

    /// The widest field of the cells' kind, since the next file will have other values. If it `nests`, that is `json` for
    /// lists, for objects and for a mixture of JSON's kinds.
    pub fn infer(&self, spelling: &Spelling, nests: bool) -> (FieldType, Option<Doubt<'_>>) {
        let mark = spelling.mark.map_or(0, |mark| mark as usize);
        let numbers = &self.numbers.tallies[mark];
        let dates = &self.dates.tallies[spelling.order.map_or(0, |order| order as usize)];
        let text = |doubt| (FieldType::String, doubt);
        match self.values {
            0 => text(Some(Doubt::Empty)),
            all if nests && (self.nested > 0 || (1..all).contains(&self.quoted)) => (FieldType::Json, None),
            _ if self.nested > 0 => text(Some(Doubt::Lists)),
            all if let (count, Some(first)) = &self.amounts
                && 2 * (count + numbers.fits) > all
                && 2 * count > all - numbers.fits =>
            {
                text(Some(Doubt::Amounts(first)))
            }
            _ if self.code => text(None),
            all if all == dates.fits => (FieldType::Timestamp, None),
            all if all == self.quoted && all == numbers.fits => text(Some(Doubt::QuotedNumbers)),
            all if all == self.bools.fits && all > self.quoted => (FieldType::Bool, None),
            all if all == numbers.fits => {
                self.extents[mark].field().map_or(text(Some(Doubt::TooLong)), |kind| (kind, None))
            }
            all => {
                let unquoted_numbers = if all == self.quoted { 0 } else { self.numbers.best() };
                let kinds = [
                    ("a number", unquoted_numbers, numbers),
                    ("a date from 1678 to 2261", self.dates.best(), dates),
                    ("true or false", self.bools.fits, &self.bools),
                ];
                let most = kinds.into_iter().find(|(_, fits, _)| fits * 2 >= all);
                text(most.and_then(|(kind, _, tally)| Some(Doubt::Mostly(kind, tally.misfit.as_ref()?))))
            }
        }
    }
}

impl Tally {
    fn count(&mut self, fits: bool, sample: impl Fn() -> Sample) {
        if fits {
            self.fits += 1;
        } else {
            self.misfit.get_or_insert_with(sample);
        }
    }
}

impl Contest {
    fn count<T: PartialEq>(&mut self, readings: &Readings<T>, sample: impl Fn() -> Sample) {
        for (tally, reading) in self.tallies.iter_mut().zip(readings) {
            tally.count(reading.is_some(), &sample);
        }
        if matches!(readings, [Some(first), Some(second)] if first != second) {
            self.ambiguous.get_or_insert_with(sample);
        }
    }

    fn best(&self) -> u64 {
        self.tallies[0].fits.max(self.tallies[1].fits)
    }

    /// 1 if more cells fit the first convention, -1 if more fit the second.
    pub fn vote(&self) -> i32 {
        self.tallies[0].fits.cmp(&self.tallies[1].fits) as i32
    }
}

impl Extent {
    fn include(&mut self, plain: &str) {
        let (is_integer, is_long) = (number::is_integer(plain), number::loses_digits(plain));
        self.fractional |= !is_integer;
        self.long |= is_long;
        self.beyond_floats |= is_long && is_integer;
        let Some((exact, nearest)) = Exact::of(plain).and_then(|exact| Some((exact, exact.times(1)?))) else {
            self.unbounded = true;
            self.beyond_floats |= plain.parse().is_ok_and(f64::is_infinite);
            return;
        };
        let rounding = i128::from(exact.scale() > 0);
        let (least, most) = (nearest.saturating_sub(rounding), nearest.saturating_add(rounding));
        self.range = Some(self.range.map_or((least, most), |range| (range.0.min(least), range.1.max(most))));
        self.scale = self.scale.max(exact.scale());
    }

    fn is_within(&self, least: i128, most: i128) -> bool {
        !self.unbounded && self.range.is_some_and(|range| least <= range.0 && range.1 <= most)
    }

    /// None if only text keeps every digit.
    fn field(&self) -> Option<FieldType> {
        let fits_decimal = || {
            let most = i128::from(i64::MAX) / 10_i128.pow(self.scale);
            self.is_within(-most, most)
        };
        match self.fractional {
            false if self.is_within(i64::MIN.into(), i64::MAX.into()) => Some(FieldType::I64),
            false if self.is_within(0, u64::MAX.into()) => Some(FieldType::U64),
            true if self.long && self.scale <= MAX_INFERRED_SCALE && fits_decimal() => {
                Some(FieldType::Decimal(self.scale as u8))
            }
            _ => (!self.beyond_floats).then_some(FieldType::F64),
        }
    }
}
