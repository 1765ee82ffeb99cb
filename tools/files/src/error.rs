//! What is wrong with a file, and where.

use std::{fmt, io};

/// Where in a file something is. Lines and columns count from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The line, unless the whole file is meant.
    pub line: Option<u64>,
    /// The cell of a table's row, or else the character of the line.
    pub column: Option<usize>,
    /// The column's or the JSON member's name.
    pub name: Option<String>,
}

impl Place {
    pub(crate) fn line(line: u64) -> Self {
        Self { line: Some(line), ..Self::default() }
    }

    pub(crate) fn at(line: u64, column: usize) -> Self {
        Self { column: Some(column), ..Self::line(line) }
    }

    /// The place that follows `before`, which starts at this one.
    pub(crate) fn after(&self, before: &str) -> Self {
        let (line, column) = (self.line.unwrap_or(1), self.column.unwrap_or(1));
        match before.rsplit_once('\n') {
            Some((_, last)) => Self::at(line + before.matches('\n').count() as u64, last.chars().count() + 1),
            None => Self::at(line, column + before.chars().count()),
        }
    }

    pub(crate) fn fault(self, cause: impl fmt::Display) -> FileError {
        FileError(Box::new(Fault {
            file: String::new(),
            place: self,
            cause: cause.to_string(),
            pending: false,
            is_fatal: false,
        }))
    }
}

/// Something wrong with a file, or worth a warning: the file, the place, the cause and what to do.
#[derive(Clone, Debug)]
pub struct FileError(Box<Fault>);

#[derive(Clone, Debug)]
struct Fault {
    file: String,
    place: Place,
    cause: String,
    pending: bool,
    is_fatal: bool,
}

impl FileError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Place::default().fault(cause)
    }

    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file = file.to_string();
        self
    }

    /// Whether all that is wrong is that a pipe has not delivered the rest yet.
    pub(crate) fn is_pending(&self) -> bool {
        self.0.pending
    }

    /// It leaves in doubt where the next row starts.
    pub(crate) fn fatal(mut self) -> Self {
        self.0.is_fatal = true;
        self
    }

    /// Whether it is of one row alone, so that reading can go on with the next.
    pub fn is_bad_row(&self) -> bool {
        self.0.place.line.is_some() && !self.0.is_fatal
    }

    /// Where it is.
    pub fn place(&self) -> &Place {
        &self.0.place
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { file, place, cause, .. } = &*self.0;
        f.write_str(file)?;
        place.line.map_or(Ok(()), |line| write!(f, ", line {line}"))?;
        place.column.map_or(Ok(()), |column| write!(f, ", column {column}"))?;
        place.name.as_ref().map_or(Ok(()), |name| write!(f, " (`{name}`)"))?;
        write!(f, ": {cause}")
    }
}

impl std::error::Error for FileError {}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        let mut fault = Self::new(&error);
        fault.0.pending = error.kind() == io::ErrorKind::WouldBlock;
        fault
    }
}

/// Enough of a value to recognize it by, quoted and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// A few names, in backticks.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter().map(|name| format!("`{}`", name.escape_debug()));
    let shown = names.by_ref().take(8).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
