//! The small files that people type: schemas, configuration and filters.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tamis_wire::Schema;
use toml::Spanned;
use unicode_normalization::UnicodeNormalization;

use crate::{FileError, Place, text};

/// These files are read whole, so a device or a data file named by mistake must not fill the memory.
const MAX_BYTES: u64 = 256 << 20;

/// The newest format of a schema file. Version 2 has keys.
const SCHEMA_VERSION: u64 = 2;

/// A file's `version`, which may be left out. Every version up to the newest is read.
#[derive(Deserialize, Default, Clone, Copy)]
#[serde(try_from = "u64")]
pub struct Version<const NEWEST: u64>;

impl<const NEWEST: u64> TryFrom<u64> for Version<NEWEST> {
    type Error = String;

    fn try_from(found: u64) -> Result<Self, String> {
        let known = if NEWEST == 1 { "version 1".to_owned() } else { format!("version 1 to {NEWEST}") };
        let other = || format!("the file has format version {found}, and this release reads {known}");
        (1..=NEWEST).contains(&found).then_some(Self).ok_or_else(other)
    }
}

/// Reads a TOML file into any structure, unless its version is later than `NEWEST`.
pub fn read_toml<T: DeserializeOwned, const NEWEST: u64>(path: &Path) -> Result<T, FileError> {
    read(path, parse_toml::<T, NEWEST>)
}

/// Reads the `[[type]]` tables of a schema file: at least one, and each name once.
pub fn read_schemas(path: &Path) -> Result<Vec<Schema>, FileError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct SchemaFile {
        #[serde(default, rename = "version")]
        _version: Version<SCHEMA_VERSION>,
        #[serde(default, rename = "type")]
        types: Vec<Spanned<Schema>>,
    }

    read(path, |text| {
        // Names are composed, as those of a table's header are, so that the two match.
        let text: String = text.nfc().collect();
        let SchemaFile { types, .. } = parse_toml::<_, SCHEMA_VERSION>(&text)?;
        if types.is_empty() {
            return Err(FileError::new("it has no [[type]] table; `tamis schema infer` writes one"));
        }
        let mut names = std::collections::HashSet::new();
        if let Some(again) = types.iter().find(|schema| !names.insert(schema.get_ref().name())) {
            let cause = format!("type `{}` is defined twice: remove one", again.get_ref().name());
            return Err(marked(&text, again.span(), &cause));
        }
        Ok(types.into_iter().map(Spanned::into_inner).collect())
    })
}

/// Reads one filter per line, each with its line number. Blank lines and comments hold none.
pub fn read_filters(path: &Path) -> Result<Vec<(u64, String)>, FileError> {
    read(path, |text| {
        let is_filter = |line: &str| !line.starts_with('#') && !tamis_wire::filter::is_blank(line);
        let lines = (1..).zip(text.lines()).filter(|(_, line)| is_filter(line.trim()));
        let filters: Vec<_> = lines.map(|(number, line)| (number, line.trim_end().to_owned())).collect();
        if filters.is_empty() {
            return Err(FileError::new("it has no filter: write one on each line"));
        }
        Ok(filters)
    })
}

/// A type as a schema file has it.
pub fn schema_to_toml(schema: &Schema) -> String {
    let string = |text: &str| toml::Value::from(text).to_string();
    let cells = |field: &tamis_wire::Field| (string(&field.name) + ",", string(&field.kind.to_string()));
    let width = schema.fields().iter().map(|field| cells(field).0.chars().count()).max().unwrap_or(0);
    let mut out = format!("[[type]]\nname = {}\n", string(schema.name()));
    out.extend(
        (!schema.key().is_empty()).then(|| format!("key = {}\n", toml::Value::from(schema.key_names()))),
    );
    out.extend(
        schema.expiry().map(|expiry| format!("expire = {}\n", string(&tamis_wire::text::duration(expiry)))),
    );
    out += "fields = [\n";
    for field in schema.fields() {
        let (name, kind) = cells(field);
        let optional = if field.optional { ", optional = true" } else { "" };
        let _ = writeln!(out, "  {{ name = {name:width$} type = {kind}{optional} }},");
    }
    out + "]\n"
}

/// Gives `parse` the file's text, with `\n` for every line end and without a Markdown fence around it.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, FileError>) -> Result<T, FileError> {
    let parsed = || {
        let mut bytes = vec![];
        text::decoded(File::open(path)?, None).take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(FileError::new(format!("it is longer than {} MiB", MAX_BYTES >> 20)));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let before = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
            Place::default().after(&before).fault("this is not UTF-8 text: save the file as UTF-8")
        })?;
        parse(unfenced(&text.replace("\r\n", "\n").replace('\r', "\n")))
    };
    parsed().map_err(|error| error.in_file(path.display()))
}

/// The fence's first line stays as an empty one, which keeps the line numbers.
fn unfenced(text: &str) -> &str {
    let inside = text.strip_prefix("```").and_then(|rest| rest.trim_end().strip_suffix("```"));
    inside.and_then(|inside| Some(&inside[inside.find('\n')?..])).unwrap_or(text)
}

/// The version is read first, since a later one explains any key that is not known.
fn parse_toml<T: DeserializeOwned, const NEWEST: u64>(text: &str) -> Result<T, FileError> {
    #[derive(Deserialize)]
    struct Versioned<const NEWEST: u64> {
        #[serde(default, rename = "version")]
        _version: Version<NEWEST>,
    }

    toml::from_str::<Versioned<NEWEST>>(text).and_then(|_| toml::from_str(text)).map_err(|error| match error
        .span()
    {
        Some(span) => marked(text, span, error.message()),
        None => FileError::new(error.message()),
    })
}

/// An error that shows its line, and points out characters that only look like TOML's own.
fn marked(text: &str, span: Range<usize>, cause: &str) -> FileError {
    let before = &text[..text.floor_char_boundary(span.start)];
    let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
    let hint = if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        " (the line has a no-break space: type a plain one)"
    } else if line.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes: type straight ones)"
    } else {
        ""
    };
    let shown: String = line.trim().chars().filter(|c| !c.is_control()).take(120).collect();
    Place::default().after(before).fault(format!("{}{hint}\n    {shown}", cause.trim_end()).trim_end())
}
