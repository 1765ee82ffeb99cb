use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::testing::{Generator, compile};
use tamis_wire::{Event, FieldId, Schema};

use crate::{sample, schema};

fn boxes(make: &mut Generator, schema: &Schema) -> Vec<FilterBox> {
    let forms = [(); 12].map(|()| compile(schema, &make.conjunction(schema)).normalize());
    forms.into_iter().flat_map(|form| form.terms).map(|term| term.bounds).collect()
}

#[test]
fn covering_and_lubs_never_lose_an_event() {
    let mut strictly_covered = 0;
    for seed in 0..400 {
        let mut make = Generator::new(seed);
        let schema = make.schema_of(1 + seed as usize % 3);
        let boxes = boxes(&mut make, &schema);
        let events: Vec<_> = (0..30).map(|_| make.event(&schema)).collect();
        for (a, b) in boxes.iter().flat_map(|a| boxes.iter().map(move |b| (a, b))) {
            let (lub, covers) = (a.lub(b), a.covers(b));
            assert_eq!(lub.validate(&schema), Ok(()));
            assert!(lub.covers(a) && lub.covers(b), "{a:?}\n{b:?}\n{lub:?}");
            assert!(!covers || lub == *a, "{a:?}\n{b:?}\n{lub:?}");
            assert!(lub.covers(&b.lub(a)), "{a:?}\n{b:?}");
            strictly_covered += u32::from(covers && a != b);
            for event in events.iter().map(|bytes| Event::trusted(&schema, bytes)) {
                assert!(!b.matches(&event) || lub.matches(&event), "{a:?}\n{b:?}\n{event:?}");
                assert!(!(covers && b.matches(&event)) || a.matches(&event), "{a:?}\n{b:?}\n{event:?}");
            }
        }
    }
    assert!(strictly_covered > 1000);
}

#[test]
fn a_lub_is_no_wider_than_it_must_be() {
    let schema = sample();
    let only_box = |text| compile(&schema, text).normalize().terms.remove(0).bounds;
    for (a, b, lub) in [
        ("size BETWEEN 1 AND 2", "size BETWEEN 8 AND 9", "size BETWEEN 1 AND 9"),
        ("size = 1", "size IN (5, 9)", "size IN (1, 5, 9)"),
        ("size NOT IN (3, 4)", "size = 3", "size <> 4"),
        ("symbol = 'A' AND size > 1", "symbol = 'B'", "symbol IN ('A', 'B')"),
        ("symbol LIKE 'A%'", "symbol LIKE 'C%'", "symbol >= 'A' AND symbol < 'D'"),
        ("size = 1", "size IS NULL", "size = 1 OR size IS NULL"),
        ("size IS NOT NULL", "size IS NULL", ""),
    ] {
        assert_eq!(only_box(a).lub(&only_box(b)), only_box(lub), "{a} with {b}");
    }
}

#[test]
fn a_damaged_box_is_refused_or_harmless() {
    for seed in 0..500 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        for original in boxes(&mut make, &schema) {
            let mut bytes = vec![];
            original.put(&mut bytes);
            assert_eq!(Reader::new(&bytes).get(), Ok(original.clone()));
            let at = make.rng.usize(..bytes.len());
            bytes[at] = make.rng.u8(..12);
            if let Ok(damaged) = Reader::new(&bytes).get::<FilterBox>()
                && damaged.validate(&schema).is_ok()
            {
                assert!(damaged.lub(&original).covers(&damaged));
                assert_eq!(damaged.describe(&schema).len(), damaged.conditions.len());
            }
        }
    }
}

#[test]
fn boxes_that_do_not_fit_their_type_are_refused() {
    let schema = schema("n i64, s string");
    let on = |field, values| Condition { field: FieldId(field), absent: false, values };
    for (conditions, cause) in [
        (vec![on(2, Values::Any)], "beyond"),
        (vec![on(1, Values::Any), on(0, Values::Any)], "out of order"),
        (vec![on(0, Values::Keys([2, 1].into()))], "out of order"),
        (vec![on(0, Values::Range { low: 2, high: 1 })], "out of order"),
        (vec![on(1, Values::Texts([].into()))], "missing"),
        (vec![on(1, Values::Range { low: 1, high: 2 })], "does not suit"),
        (vec![on(0, Values::Nothing)], "nothing"),
    ] {
        let error = FilterBox { conditions }.validate(&schema).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
