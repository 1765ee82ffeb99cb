use tamis_wire::filter::{Filter, FilterError, Params, check_syntax};
use tamis_wire::testing::Generator;

use crate::sample;

fn refusal(text: &str) -> FilterError {
    Filter::compile(&sample(), text, &Params::new().with("floor", 1).with_list("many", [1, 2]))
        .expect_err(text)
}

#[test]
fn a_refusal_shows_the_cause_the_place_and_a_suggestion() {
    let expected = "\
type `sample` has no field `prise` at line 2, column 22
    symbol <> '日本' AND prise > 5
                         ^^^^^
help: did you mean `price`? For a string, write 'prise'";
    assert_eq!(refusal("size > 1 AND\n  symbol <> '日本' AND prise > 5").to_string(), expected);
}

#[test]
fn common_mistakes_are_marked_and_corrected() {
    for (text, marked, advice) in [
        ("symbol = IBM", "IBM", "write 'IBM'"),
        ("symbol = \"IBM\"", "\"IBM\"", "write 'IBM'"),
        ("symbol = 'IBM", "'IBM", "unclosed string"),
        ("symbol == 'IBM'", "==", "write `=`"),
        ("size > 1 && size < 3", "&&", "write `AND`"),
        ("size > 1 size < 3", "size", "join conditions"),
        ("size BETWEN 1 AND 3", "BETWEN", "did you mean BETWEEN?"),
        ("1 < size < 3", "<", "use BETWEEN"),
        ("size > 10k", "10k", "expected a number"),
        ("size >", "", "found the end"),
        ("(size > 1", "", "expected `)`"),
        ("size > 1)", ")", "closes nothing"),
        ("size IN (1, 2,)", ")", "expected a value"),
        ("size IN 1", "1", "IN (a, b, c)"),
        ("size IS 1", "1", "IS goes with NULL"),
        ("in = 1", "in", "double quotes"),
        ("WHERE size > 1", "size", "WHERE"),
        ("size", "size", "expected a condition"),
        ("(size > 1) + 1 > 0", "size > 1", "found a condition"),
        ("price > '5'", "'5'", "without quotes"),
        ("5 = symbol", "5", "single quotes"),
        ("symbol IN ('a', 5)", "5", "single quotes"),
        ("open = 1", "1", "TRUE or FALSE"),
        ("at > 5", "5", "2024-05-17"),
        ("at > '2024-02-30'", "'2024-02-30'", "not a timestamp"),
        ("blob = 'a'", "'a'", "opaque"),
        ("symbol + 1 > 2", "symbol", "only numbers"),
        ("size LIKE '1%'", "size", "only strings"),
        ("symbol LIKE symbol", "symbol", "quoted string"),
        ("symbol LIKE 'a!' ESCAPE '!'", "'a!'", "ends in its escape"),
        ("symbol LIKE 'a' ESCAPE '!!'", "'!!'", "one character"),
        ("size > :flor", ":flor", "did you mean `:floor`?"),
        ("size > :many", ":many", "a list goes after IN"),
        ("size > 1 /* floor", "/* floor", "unclosed comment"),
        ("size > 1 || size < 0", "<", "write `OR`"),
        ("open || open", "open", "write `OR`"),
        ("size > 1 & size < 3", "<", "write `AND`"),
        ("price & 1 = 1", "price", "only integers"),
        ("size = 0x10000000000000000", "0x10000000000000000", "expected a number"),
        ("'a' IN symbol", "symbol", "LIKE"),
        ("lowr(symbol) = 'a'", "lowr", "did you mean `lower`?"),
        ("lower(size) = 'a'", "size", "lower(string)"),
        ("substr(symbol) = 'a'", "substr", "substr(string, start, length)"),
        ("round(price, -1) = 10", "-1", "from 0 to 18"),
        ("coalesce(price, symbol) = 1", "symbol", "cannot compare"),
        ("CAST(size AS number) = 1", "number", "expected a type"),
        ("CAST(at AS TEXT) = ''", "at", "cannot cast"),
        ("CASE WHEN open THEN 1 = 1", "", "expected END"),
        ("symbol REGEXP '(a'", "'(a'", "unclosed group"),
        ("symbol REGEXP '(?=a)'", "'(?=a)'", "look-around"),
        ("symbol REGEXP '(a{100}){100}'", "'(a{100}){100}'", "more than 64 KiB"),
        ("symbol REGEXP '(?i)[ -\\x{10FFFF}]'", "'(?i)[ -\\x{10FFFF}]'", "wide range"),
        ("distance(f, f, -122.4, 37.8) < 1", "-122.4", "comes before its longitude"),
        ("within(f, f, 'POLYGON((0 0, 1 1))')", "'POLYGON((0 0, 1 1))'", "three corners"),
        (
            "within(f, f, 'POLYGON((37 -122, 38 -122, 38 -121))')",
            "'POLYGON((37 -122, 38 -122, 38 -121))'",
            "a longitude and then",
        ),
        ("in_cidr(symbol, '10.0.0.0/33')", "'10.0.0.0/33'", "not a network"),
        ("symbol = ‘IBM’", "‘", "single quotes"),
    ] {
        let error = refusal(text);
        assert_eq!(&text[error.span()], marked, "{error}");
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn syntax_is_checked_without_a_type() {
    assert_eq!(check_syntax("anything > :later", 8), Ok(()));
    assert_eq!(check_syntax("anything >", 8).unwrap_err().span(), 10..10);
    assert_eq!(check_syntax("nothing(a) > 1", 8).unwrap_err().span(), 0..7);
}

#[test]
fn damaged_filters_never_panic() {
    let mut refused = 0;
    for seed in 0..10_000 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let mut chars: Vec<_> = make.filter(&schema).chars().collect();
        for _ in 0..make.rng.u32(1..4) {
            let at = make.rng.usize(..chars.len());
            chars[at] = make.pick(&[
                '\'', '"', '(', ')', ':', '-', '.', 'e', '9', ' ', '\n', '\0', 'é', '…', '%', '~', '|', '*',
            ]);
        }
        let text = String::from_iter(chars);
        match Filter::compile(&schema, &text, &Params::new()) {
            Ok(filter) => drop(filter.normalize().describe(&schema)),
            Err(error) => {
                assert!(text.get(error.span()).is_some());
                assert_eq!(error.to_string().lines().count(), 4, "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 5000);
}
