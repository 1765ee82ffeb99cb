//! The functions, on examples. `sqlite` tries those that SQLite has at random.

use tamis_wire::filter::{Filter, Param, Params, warnings};
use tamis_wire::testing::compile;
use tamis_wire::{EventBuilder, json};

use crate::{sample, schema};

const EVENT: &str = r#"{"symbol": " Éab ", "price": 2.5, "size": 6, "i": -7, "u": 18446744073709551615, "f": 2.675,
    "open": true, "at": "2024-05-17T00:00:00Z", "blob": "/wA="}"#;

fn holds_with(text: &str, params: &Params) -> bool {
    let mut builder = EventBuilder::new(sample());
    let event = json::read_event(EVENT, &mut builder).unwrap();
    let filter = Filter::compile(&sample(), text, params).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(filter.normalize().matches(&event), filter.matches(&event), "the normal form of {text}");
    assert_eq!(
        compile(&sample(), &filter.describe(&sample())).matches(&event),
        filter.matches(&event),
        "{text}"
    );
    filter.matches(&event)
}

#[test]
fn functions_give_what_the_manual_says() {
    for text in [
        "lower(symbol) = ' Éab ' AND UPPER(symbol) = ' ÉAB '",
        "length(symbol) = 5 AND length(blob) = 2",
        "left(symbol, 2) = ' É' AND left(symbol, -1) = ' Éab' AND left(symbol, 99) = symbol",
        "right(symbol, 4) = 'Éab ' AND right(symbol, -2) = 'ab ' AND right(symbol, 0) = ''",
        "substr(symbol, 2, u) = 'Éab ' AND substr(symbol, u) = ''",
        "trim(symbol) || size || '/' || price = 'Éab6/2.5'",
        "concat(fine, 'a') = 'a' AND fine || 'a' IS NULL",
        "symbol ILIKE '_ÉAB_' AND symbol NOT ILIKE '_éab_' AND symbol ILIKE ' ÉA!B%' ESCAPE '!'",
        r"symbol REGEXP '^\s.\w{2}\b' AND symbol REGEXP '(?i)éAB' AND symbol NOT REGEXP '^ab'",
        "symbol LIKE '%' || 'ab' || '%'",
        "round(price) = 3 AND round(-price) = -3 AND round(price / 3, 2) = 0.83 AND round(size) / 4 = 1.5",
        "round(f, 2) = 2.67 AND floor(-price) = -3 AND ceil(price) = 3 AND sqrt(i) IS NULL",
        "abs(-9223372036854775807 - 1) IS NULL",
        "u & 0x8000000000000000 <> 0 AND u >> 60 = 0xf AND ~u & 1 = 0 AND u << 63 = 0x8000000000000000",
        "i >> 1 = -4 AND i << 64 = 0 AND i >> 99 = -1 AND size << -1 = 3 AND 1 + size & 0x1e+1 = 7",
        "coalesce(fine, price, 0) = 2.5 AND coalesce(\"geo.lat\", 1) / 2 = 0.5 AND max(price, fine) IS NULL",
        "max(at, '2024-06-01') = '2024-06-01' AND coalesce(open, FALSE)",
        "CAST(price AS INTEGER) = 2 AND CAST(i AS u32) IS NULL AND CAST(u AS i64) = 9223372036854775807",
        "CAST(f AS DECIMAL(1)) = 2.7 AND CAST('1.25x' AS NUMERIC(5, 1)) = 1.3 AND CAST(size AS DOUBLE PRECISION) / 4 = 1.5",
        "CAST(at AS i64) = 1715904000000000000 AND CAST('2024-05-17' AS timestamp) = at AND CAST(size AS BOOLEAN)",
        "CASE WHEN open THEN size > 5 ELSE size < 5 END AND CASE size WHEN 1 THEN 'a' END IS NULL",
        "CASE WHEN open THEN '2024-05-17' ELSE '2020-01-01' END = at",
        "in_cidr('10.0.0.1', '10.0.0.0/8') = TRUE AND in_cidr(symbol, '::/0') IS NULL",
        "ipv4('1.0.0.2') = 0x01000002 AND ipv6_high('1::2') = 1 << 48 AND ipv6_low('1::2') = 2",
        "size = /* not 5 */ 6 -- AND FALSE\n AND '--' <> '/*'",
        "-- all events",
    ] {
        assert!(holds_with(text, &Params::new()), "{text}");
    }
}

/// XXH64's published values for "" and "a", less their top bit. The others are those of a number's eight bytes.
#[test]
fn hashes_never_change() {
    for text in [
        "hash('') = 0x6f46db3751d8e999 AND hash('a') = 0x524ec4f1a98c6e5b",
        "hash(0) = 0x34c96acdcadb1bbb AND hash(size) = hash(6.0) AND hash(size) = hash(CAST(size AS REAL))",
        "hash(price) = hash(CAST(price AS REAL)) AND hash(price) <> hash(2) AND hash(fine) IS NULL",
    ] {
        assert!(holds_with(text, &Params::new()), "{text}");
    }
}

#[test]
fn text_from_a_command_line_is_read_as_what_a_function_needs() {
    let given = [("nine", "9"), ("ten", "10"), ("mask", "0x4"), ("pattern", "ab")];
    let params = given
        .iter()
        .fold(Params::new(), |params, (name, text)| params.with(*name, Param::Untyped((*text).into())));
    for text in [
        "max(:nine, :ten) = size + 4 AND max(:nine, :ten) = '9'",
        "size & :mask <> 0 AND left(symbol, :nine) = symbol AND symbol REGEXP :pattern",
        "size < CASE WHEN open THEN :ten ELSE :nine END AND coalesce(fine, :nine) = 9",
    ] {
        assert!(holds_with(text, &params), "{text}");
    }
    assert!(holds_with("size & :mask = 4", &Params::new().with("mask", 4.0)));
}

#[test]
fn no_new_word_is_reserved() {
    let names = ["length", "regexp", "ilike", "case", "cast", "when", "end", "left", "within", "as"];
    let schema = schema(&names.map(|name| format!("{name} i32")).join(", "));
    let mut builder = EventBuilder::new(schema.clone());
    names.iter().for_each(|name| _ = builder.put(name, 1).unwrap());
    let event = builder.finish().unwrap();
    for name in names {
        for form in [
            "# = 1",
            "# - 1 = 0",
            "1 = # AND # IN (#)",
            "# NOT BETWEEN 2 AND 3",
            "CASE WHEN # = 1 THEN # END = abs(#)",
        ] {
            assert!(compile(&schema, &form.replace('#', name)).matches(&event), "{form} with {name}");
        }
    }
}

#[test]
fn filters_that_were_misread_select_the_right_rows_or_warn() {
    let schema = schema("id i64, price i64, size i64, name string, tags string, flags i64, ip string");
    let rows = [
        r#"{"id": 1, "price": 101, "size": 5, "name": "Acme Corp", "tags": "[\"red\", \"big\"]", "flags": 6, "ip": "10.1.2.3"}"#,
        r#"{"id": 2, "price": 200, "size": 5, "name": "acme_1", "tags": "[\"blue\"]", "flags": 1, "ip": "2001:db8::1"}"#,
        r#"{"id": 3, "price": 50, "size": 900, "name": "acmeX1", "tags": "[]", "flags": 4, "ip": "192.0.2.7"}"#,
    ];
    let cases: [(&str, &[usize], &[&str]); 19] = [
        ("price > 100 -- size", &[1, 2], &[]),
        ("price > 100 /* floor */", &[1, 2], &[]),
        ("price > 100--size", &[1, 2], &["starts a comment"]),
        ("'red' IN (tags)", &[], &["`--nest`", "`'red' IN tags`", "`tags LIKE '%\"red\"%'`"]),
        ("tags LIKE '%\"red\"%'", &[1], &[]),
        ("'acme_1' IN (name, ip)", &[2], &[]),
        (r"name LIKE 'acme\_1'", &[], &["ESCAPE '\\'"]),
        (r"name LIKE 'acme\_1' ESCAPE '\'", &[2], &[]),
        ("name LIKE 'acme*'", &[], &["write `%`"]),
        ("name = 'Acme\u{A0}Corp'", &[], &["no-break space, U+00A0"]),
        ("name IN ('x', 'acme_1\u{200B}')", &[], &["U+200B"]),
        ("name <> NULL", &[], &["IS NOT NULL"]),
        ("lower(name) = 'Acme Corp'", &[], &["`lower` never gives"]),
        ("lower(name) = 'acme corp'", &[1], &[]),
        ("name ILIKE 'ACME%'", &[1, 2, 3], &[]),
        ("name REGEXP '^acme.[0-9]$'", &[2, 3], &[]),
        ("flags & 0x4 <> 0", &[1, 3], &[]),
        ("abs(price - 100) <= 50", &[1, 3], &[]),
        ("in_cidr(ip, '10.0.0.0/8') OR in_cidr(ip, '2001:db8::/32')", &[1, 2], &[]),
    ];
    let mut builder = EventBuilder::new(schema.clone());
    for (text, expected, phrases) in cases {
        let form = compile(&schema, text).normalize();
        let selected =
            (1..=3).filter(|id| form.matches(&json::read_event(rows[id - 1], &mut builder).unwrap()));
        assert_eq!(Vec::from_iter(selected), expected, "{text}");
        let said =
            String::from_iter(warnings(Some(&schema), text, &Params::new()).iter().map(ToString::to_string));
        assert!(
            said.is_empty() == phrases.is_empty() && phrases.iter().all(|it| said.contains(it)),
            "{text}: {said}"
        );
    }
}

#[test]
fn parameters_get_the_warnings_that_literals_get() {
    let params = Params::new()
        .with_list("names", ["a", "b\u{A0}c"])
        .with("pattern", r"a\%")
        .with("flor", 1)
        .with("floor", 1);
    let found = warnings(None, "a IN :names AND b LIKE :pattern AND c > :floor -- :flor", &params);
    assert_eq!(found.len(), 3);
    for (warning, phrase) in found.iter().zip(["U+00A0", "ESCAPE", "did you mean `:floor`?"]) {
        assert!(warning.to_string().contains(phrase), "{warning}");
    }
}
