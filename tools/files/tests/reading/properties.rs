//! Seeded properties over generated files.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tamis_files::Style;

use crate::printing::printed;
use crate::{declared, inferred};

const PIECES: &[&str] = &[
    ",",
    ";",
    "\t",
    "\n",
    "\n",
    "\r",
    "\"",
    "{",
    "}",
    "[",
    "]",
    ":",
    "\\",
    " ",
    "a",
    "é",
    "1",
    "0",
    "234",
    ".",
    "-",
    "e",
    "(",
    ")",
    "#",
    "/",
    "2024",
    "Total",
    "sep=",
    "\u{feff}",
    "\0",
    "99999999999999999999",
    "{\"a\":",
    "a,b\n",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_inferred_type_holds_every_cell_and_nothing_panics(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..40)) {
        let file = pieces.concat();
        let error = inferred(&file).error.unwrap_or_default();
        prop_assert!(!error.contains("is not a") && !error.contains("the field is"), "{error}");
        declared("a timestamp?, b decimal(18)?", &file);
    }

    #[test]
    fn printed_csv_reads_back(rows in prop::collection::vec(("[a-z][a-z\",;\n é]{0,8}[a-z]", any::<i64>(), -1e9..1e9), 1..5)) {
        const FIELDS: &str = "s string, i i64, f f64";
        let object = |(s, i, f): &(String, i64, f64)| serde_json::json!({"s": s, "i": i, "f": f}).to_string();
        let objects: Vec<_> = rows.iter().map(object).collect();
        let csv = printed(FIELDS, &objects.concat(), Style::Csv, None);
        let outcome = declared(FIELDS, csv);
        prop_assert_eq!(outcome.events(), objects);
    }
}
