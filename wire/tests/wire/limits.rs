//! The largest and deepest filters, on a test thread's 2 MiB of stack. A step that was quadratic in
//! their length would not finish.

use tamis_wire::filter::{Filter, MAX_NESTING, NormalForm, Params};
use tamis_wire::testing::compile;
use tamis_wire::{EventBuilder, json};

use crate::sample;

const PARTS: usize = 100_000;

fn joined(separator: &str, count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(separator)
}

/// Takes a filter through every walk that there is over it.
fn exercise(text: &str) -> NormalForm {
    let schema = sample();
    let filter = Filter::compile_within(&schema, text, &Params::new(), usize::MAX).unwrap();
    let filter = filter.and(&compile(&schema, ""));
    let mut builder = EventBuilder::new(schema.clone());
    let event = json::read_event(r#"{"i": 1, "u": 2, "size": 3, "symbol": "s"}"#, &mut builder).unwrap();
    let form = filter.normalize();
    assert_eq!(form.matches(&event), filter.matches(&event));
    assert!(!filter.explain(&event).is_empty() && !filter.describe(&schema).is_empty());
    assert!(form.terms.iter().map(|term| term.bounds.weight()).sum::<usize>() < 1024 + 16 * text.len());
    form
}

#[test]
fn long_runs_are_not_deep() {
    exercise(&format!("i{} > 0", " + u * 1".repeat(PARTS)));
    exercise(&format!("{}i > {}1", "NOT ".repeat(PARTS), "- ".repeat(PARTS)));
    assert_eq!(exercise(&joined(" OR ", PARTS, |n| format!("i > {n}"))).terms.len(), PARTS);
}

#[test]
fn long_runs_on_one_field_become_one_set() {
    for text in [
        joined(" OR ", PARTS, |n| format!("symbol = 's{n}'")),
        joined(" AND ", PARTS, |n| format!("i <> {}", n * 2)),
        format!("i IN ({})", joined(",", PARTS, |n| n.to_string())),
    ] {
        let form = exercise(&text);
        assert!(
            matches!(&form.terms[..], [term] if term.residual.is_none() && term.bounds.weight() >= PARTS)
        );
    }
}

#[test]
fn products_do_not_explode() {
    exercise(&joined(" AND ", PARTS / 5, |n| format!("(i > {n} OR u > {n} OR size <> {n})")));
    let (choices, sum) = (joined(" OR ", PARTS / 5, |n| format!("i > -{n}")), " + u".repeat(PARTS));
    assert_eq!(exercise(&format!("({choices}) AND i{sum} < 0")).terms.len(), 1);
}

#[test]
fn the_deepest_nesting_fits_the_stack() {
    let deepest = |opening: &str, core: &str| {
        format!("{}{core}{}", opening.repeat(MAX_NESTING), ")".repeat(MAX_NESTING))
    };
    exercise(&deepest("i = 0 OR u > 0 AND NOT (", "i = 1"));
    exercise(&format!("{} > 0", deepest("i + u * -(", "i")));
    exercise(&format!("{} > 0", deepest("i | i + u * -(", "i")));
    let calls =
        |core: &str| format!("{}{core}{}", "abs(CASE WHEN i < ".repeat(16), " THEN 1 END)".repeat(16));
    exercise(&format!("{} > 0", calls(&format!("{}i{}", "i | i + u * -(".repeat(480), ")".repeat(480)))));
    let nonsense = deepest("i OR i AND NOT i NOT BETWEEN 1 AND i + i * -(", "i");
    assert!(Filter::compile_within(&sample(), &nonsense, &Params::new(), usize::MAX).is_err());
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        Filter::compile(&sample(), &format!("{}open{}", "(".repeat(depth), ")".repeat(depth)), &Params::new())
    };
    assert!(nested(256).is_ok());
    for depth in [257, 1 << 20] {
        assert!(nested(depth).unwrap_err().to_string().contains("more than 256 deep at column 257"));
    }
}

#[test]
fn a_huge_filter_gives_a_small_error() {
    let huge = "é".repeat(1 << 20);
    for text in [
        format!("'{huge}"),
        format!("{huge} = 1"),
        format!("'{huge}' = 1 AND '{huge}'"),
        format!("i = :{huge}"),
    ] {
        let error = Filter::compile(&sample(), &text, &Params::new()).unwrap_err();
        assert!(error.to_string().len() < 1000);
    }
}

#[test]
fn a_parameter_cannot_multiply_a_filter() {
    let params = Params::new().with("big", "x".repeat(1 << 20));
    let error =
        Filter::compile(&sample(), &joined(" OR ", 1000, |_| "symbol = :big".into()), &params).unwrap_err();
    assert!(error.to_string().contains("more than 16 MiB"));
}

#[test]
fn like_does_not_backtrack() {
    let mut builder = EventBuilder::new(sample());
    let event = builder.put("symbol", &"a".repeat(100_000)[..]).unwrap().finish().unwrap();
    assert!(!compile(&sample(), &format!("symbol LIKE '{}%b%'", "%a_".repeat(1000))).matches(&event));
    let costly = format!("symbol LIKE '%{}b%'", "a_".repeat(200));
    assert!(
        Filter::compile(&sample(), &costly, &Params::new()).unwrap_err().to_string().contains("256 bytes")
    );
}

#[test]
fn functions_cannot_multiply_a_filter() {
    let refusal = |text: &str| Filter::compile(&sample(), text, &Params::new()).unwrap_err().to_string();
    let doubling = format!("{}i{} = 1", "CASE WHEN ".repeat(30), " BETWEEN 1 AND 2 THEN 1 END".repeat(30));
    assert!(refusal(&doubling).contains("too long when it is written out"));
    assert!(refusal(&format!("{}i = 1", "~".repeat(PARTS))).contains("more than 32 deep"));
    assert!(
        refusal(&joined(" OR ", 1000, |n| format!("symbol REGEXP '.{{50}}{n}'"))).contains("more than 1 MiB")
    );
    exercise(&format!("i{} > 0", " & u".repeat(PARTS)));
    exercise(&format!("symbol{} > ''", " || symbol".repeat(PARTS)));
    assert_eq!(exercise(&joined(" OR ", 1000, |n| format!("i * {n} = 5"))).keys.len(), 16);
}

#[test]
fn a_regexp_does_not_backtrack_and_a_joined_string_overflows() {
    let mut builder = EventBuilder::new(sample());
    let event = builder.put("symbol", &"a".repeat(20_000)[..]).unwrap().finish().unwrap();
    assert!(!compile(&sample(), "symbol REGEXP '^(a+)+b'").matches(&event));
    assert!(compile(&sample(), &format!("symbol{} IS NULL", " || symbol".repeat(60))).matches(&event));
}
