use tamis_wire::Event;
use tamis_wire::filter::{DerivedKey, Filter, NormalForm};
use tamis_wire::testing::{Generator, compile};

use crate::sample;

fn holds_equal(filter: &Filter, form: &NormalForm, text: &str, event: &Event<'_>) -> bool {
    let matched = filter.matches(event);
    assert_eq!(form.matches(event), matched, "{text}\n{event:?}\n{:#?}", form.describe(event.schema()));
    matched
}

#[test]
fn the_normal_form_matches_what_the_plain_evaluator_matches() {
    let (mut matched, mut tried) = (0, 0);
    for seed in 0..1500 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let events: Vec<_> = (0..40).map(|_| make.event(&schema)).collect();
        for _ in 0..15 {
            let text = make.filter(&schema);
            let filter = compile(&schema, &text);
            let form = filter.normalize();
            for term in &form.terms {
                assert_eq!(term.bounds.validate_with(&schema, &form.keys), Ok(()), "{text}");
            }
            for bytes in &events {
                matched += u32::from(holds_equal(&filter, &form, &text, &Event::trusted(&schema, bytes)));
                tried += 1;
            }
        }
    }
    assert!(
        matched > tried / 5 && matched < tried * 4 / 5,
        "{matched} of {tried} is too one-sided to test much"
    );
}

#[test]
fn a_filter_too_large_to_expand_stays_exact() {
    let mut with_residual = 0;
    for seed in 0..200 {
        let mut make = Generator::new(seed);
        let schema = make.schema_of(12);
        let mut choice = || format!("({})", [(); 7].map(|()| make.conjunction(&schema)).join(" OR "));
        let text = [(); 8].map(|()| choice()).join(" AND ");
        let filter = compile(&schema, &text);
        let form = filter.normalize();
        with_residual += u32::from(form.terms.iter().any(|term| term.residual.is_some()));
        assert!(form.terms.iter().map(|term| term.bounds.weight()).sum::<usize>() < 1024 + 8 * text.len());
        for _ in 0..50 {
            holds_equal(&filter, &form, &text, &Event::trusted(&schema, &make.event(&schema)));
        }
    }
    assert!(with_residual > 100);
}

#[test]
fn an_entitlement_narrows_a_filter() {
    for seed in 0..1000 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let [wanted, allowed] = [(); 2].map(|()| compile(&schema, &make.filter(&schema)));
        let both = wanted.and(&allowed);
        let form = both.normalize();
        for _ in 0..20 {
            let bytes = make.event(&schema);
            let event = Event::trusted(&schema, &bytes);
            let expected = wanted.matches(&event) && allowed.matches(&event);
            assert_eq!(holds_equal(&both, &form, &both.describe(&schema), &event), expected);
        }
    }
}

#[test]
fn descriptions_compile_to_the_same_filter() {
    for seed in 0..2000 {
        let mut make = Generator { tame: true, ..Generator::new(seed) };
        let schema = make.schema();
        let filter = compile(&schema, &make.filter(&schema));
        let terms = filter.normalize().describe(&schema).into_iter().map(|term| {
            let parts = term.conditions.into_iter().chain(term.residual.map(|text| format!("({text})")));
            parts.fold(" OR TRUE".to_owned(), |text, part| text + " AND " + &part)
        });
        for text in [filter.describe(&schema), terms.fold("FALSE".to_owned(), |text, term| text + &term)] {
            let described = compile(&schema, &text);
            for _ in 0..20 {
                let bytes = make.event(&schema);
                let event = Event::trusted(&schema, &bytes);
                assert_eq!(
                    described.matches(&event),
                    filter.matches(&event),
                    "{text}\n{event:?}\n{filter:?}"
                );
            }
        }
    }
}

#[test]
fn everyday_filters_become_the_boxes_one_would_draw() {
    let schema = sample();
    let cases: [(&str, &[&str]); 33] = [
        ("", &[""]),
        ("size > 5 AND size < 3", &[]),
        ("symbol = 'S1' AND price BETWEEN 1 AND 2", &["symbol = 'S1'; price BETWEEN 1.0000 AND 2.0000"]),
        ("price > 100 * 2 - 0.00005", &["price >= 200.0000"]),
        ("NOT (size < 5 OR size > 9)", &["size BETWEEN 5 AND 9"]),
        ("size NOT BETWEEN 5 AND 9", &["size <= 4", "size >= 10"]),
        ("size = 3 OR size = 1 OR size IS NULL", &["(size IN (1, 3) OR size IS NULL)"]),
        ("size <> 3 AND size <> 7 AND size <= 7", &["size <= 6 AND size NOT IN (3)"]),
        ("(symbol = 'A' OR symbol = 'B') AND open", &["symbol IN ('A', 'B'); open = TRUE"]),
        ("symbol LIKE 'AB%'", &["symbol LIKE 'AB%'"]),
        ("symbol LIKE '%AB' OR symbol LIKE '%CD%'", &["symbol LIKE '%AB'", "symbol LIKE '%CD%'"]),
        ("symbol LIKE 'A%/17/%'", &["symbol LIKE '%/17/%' | symbol LIKE 'A%/17/%'"]),
        ("symbol LIKE 'A%Z'", &["symbol LIKE 'A%' | symbol LIKE 'A%Z'"]),
        (
            "symbol = 'A' AND i > 2 * size",
            &["symbol = 'A'; (i - (2 * size) >= 0.0 OR i - (2 * size) IS NULL) | i > 2 * size"],
        ),
        ("size * price > 10", &["price * size >= 10.0001"]),
        ("f > price", &["(f - price >= 0.0 OR f - price IS NULL) | f > price"]),
        ("price > size - 2", &["size - price <= 1.9999"]),
        ("i > size - 2", &["i - size >= -1"]),
        ("size > i - 2", &["i >= -9223372036854775806; i - size <= 1"]),
        ("price + 5 < 7", &["price <= 1.9999"]),
        ("abs(price - 100) <= 50", &["price BETWEEN 50.0000 AND 150.0000"]),
        ("price / size > 2", &["price / size >= 2.0 | price / size > 2"]),
        ("size & 4 <> 0 AND hash(symbol) % 8 = 3", &["size & 4 NOT IN (0); hash(symbol) % 8 = 3"]),
        ("symbol ILIKE 'Ab%' OR lower(symbol) = 'c'", &["lower(symbol) LIKE 'ab%'", "lower(symbol) = 'c'"]),
        ("symbol REGEXP '^AB[0-9]'", &["symbol LIKE 'AB%' | symbol REGEXP '^AB[0-9]'"]),
        ("in_cidr(symbol, '0.0.1.0/24')", &["ipv4(symbol) BETWEEN 256 AND 511"]),
        (
            "(i - 5) * (i - 5) + (size - 9) * (size - 9) < 3 * 3",
            &["size BETWEEN 6 AND 12; i BETWEEN 2 AND 8 | (i - 5) * (i - 5) + ((size - 9) * (size - 9)) < 9"],
        ),
        (
            "distance(i, price, 0, 180) < 111200",
            &[
                "price BETWEEN 179.0000 AND 180.0000; i BETWEEN -1 AND 1 | distance(i, price, 0, 180) < 111200.0",
                "price BETWEEN -180.0000 AND -179.0000; i BETWEEN -1 AND 1 | distance(i, price, 0, 180) < 111200.0",
            ],
        ),
        (
            "distance(i, size, 90, 0) < 111200",
            &["size <= 180; i BETWEEN 89 AND 91 | distance(i, size, 90, 0) < 111200.0"],
        ),
        ("at >= '2024-05-17'", &["at >= '2024-05-17T00:00:00Z'"]),
        ("\"odd name\" = 1", &["\"odd name\" = 1"]),
        ("NULL IS NULL OR size = 1", &["", "size = 1"]),
        (
            "(i < 0 OR u > 0) AND (size < 1 OR size > 1) AND size > 0",
            &["size >= 2; i <= -1", "size >= 2; u >= 1"],
        ),
    ];
    for (text, expected) in cases {
        let terms = compile(&schema, text).normalize().describe(&schema).into_iter().map(|term| {
            term.conditions.join("; ")
                + &term.residual.map_or(String::new(), |residual| format!(" | {residual}"))
        });
        assert_eq!(terms.collect::<Vec<_>>(), expected, "{text}");
    }
}

#[test]
fn a_term_whose_keys_find_no_room_matches_the_same_events() {
    for seed in 0..1500 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let text = make.filter(&schema);
        let filter = compile(&schema, &text);
        let mut form = filter.normalize();
        form.terms.iter_mut().for_each(|term| term.move_keys(&form.keys, |_| None));
        form.keys = [].into();
        for _ in 0..20 {
            holds_equal(&filter, &form, &text, &Event::trusted(&schema, &make.event(&schema)));
        }
    }
}

#[test]
fn nearly_every_derived_key_reads_back_from_its_text() {
    let (mut keys, mut changed) = (0, vec![]);
    for seed in 0..3000 {
        let mut make = Generator { tame: true, ..Generator::new(seed) };
        let schema = make.schema();
        for key in compile(&schema, &make.filter(&schema)).normalize().keys.iter() {
            let text = key.describe(&schema);
            keys += 1;
            changed.extend(
                (DerivedKey::parse(&schema, key.reading(), &text).as_ref() != Some(key)).then_some(text),
            );
        }
    }
    assert!(keys > 1000 && changed.len() * 50 < keys, "of {keys}: {changed:#?}");
}
