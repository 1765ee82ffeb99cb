//! Schema, configuration and filter files.

use std::path::Path;

use tamis_files::{FileError, read_filters, read_schemas, read_toml, schema_to_toml};

use crate::{assert_contains, schema};

const CLEAN: &str = "[[type]]\nname = \"t\"\nfields = [\n  { name = \"é\", type = \"u32\" },\n]\n";

fn load<T>(read: fn(&Path) -> Result<T, FileError>, bytes: impl AsRef<[u8]>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path()).map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "file"))
}

#[test]
fn every_way_of_saving_a_schema_gives_the_same_type() {
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('é', "e\u{301}"),
        CLEAN.replace("u32", "U32"),
        format!("\u{feff}{CLEAN}"),
        format!("```toml\n{CLEAN}```\n"),
    ];
    for variant in variants {
        assert_eq!(load(read_schemas, variant).unwrap(), [(*schema("é u32")).clone()]);
    }
}

#[test]
fn a_written_schema_reads_back() {
    let written = schema("a \"b\" \\ decimal(4)?, it's bytes");
    assert_eq!(load(read_schemas, schema_to_toml(&written)).unwrap(), [(*written).clone()]);
}

#[test]
fn a_bad_schema_is_named_by_line_and_column() {
    let cases = [
        (CLEAN.replace("u32", "int"), "file, line 4, column 24: \"int\" is not a field type"),
        (CLEAN.replace("fields", "feilds"), "file, line 3, column 1: unknown field `feilds`"),
        (CLEAN.replace("name = \"t", "name\u{a0}= \"t"), "no-break space"),
        (CLEAN.replace("\"t\"", "“t”"), "curly quotes"),
        (CLEAN.repeat(2), "file, line 6, column 1: type `t` is defined twice"),
        (String::new(), "file: it has no [[type]]"),
    ];
    for (file, message) in cases {
        assert_contains(&load(read_schemas, file).unwrap_err(), &[message]);
    }
    let not_text = load(read_toml::<toml::Table, 1>, b"a = 1\nb = \"\xe9\"").unwrap_err();
    assert_contains(&not_text, &["file, line 2, column 6", "UTF-8"]);
}

#[test]
fn filters_keep_their_line_numbers() {
    let filters = load(read_filters, "\u{feff}a > 1\r\n\r\n# cheap\r\n-- dear\r\nb < 2 ").unwrap();
    assert_eq!(filters, [(1, "a > 1".to_owned()), (5, "b < 2".to_owned())]);
    assert_contains(&load(read_filters, "\n").unwrap_err(), &["no filter"]);
}
