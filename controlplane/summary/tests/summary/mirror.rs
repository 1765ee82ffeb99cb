use std::collections::BTreeSet;

use tamis_summary::Mirror;
use tamis_wire::codec::{Codec, Reader};
use tamis_wire::summary::{BoxId, Change, Edit, Form, Item, Step};
use tamis_wire::testing::{Generator, build, compile};
use tamis_wire::{Event, FieldId};

use crate::{Link, schema};

#[test]
fn the_encoding_is_as_documented() {
    let mut link = Link::new(&schema("symbol string, size u32"), 8);
    link.insert("symbol = 'IBM' AND size >= 100");
    let mut bytes = vec![];
    link.settle()[0].put(&mut bytes);
    let documented: [&[u8]; 6] = [
        &[0, 0, 0, 0, 0, 5, 0, 0, 0],
        &[0, 0, 0, 0],
        &[0, 0, 1, 1],
        &[0, 0, 4, 1, 0, 0, 0, 1, 3, 0, 0, 0, b'I', b'B', b'M'],
        &[1, 0, 0, 0],
        &[1, 0, 2, 1, 0, 100, 0, 0, 0, 0, 0, 0, 0],
    ];
    assert_eq!(bytes, documented.concat());
}

#[test]
fn changes_that_do_not_fit_are_refused() {
    let schema = schema("symbol string, size u32");
    let add = |field, steps: &[Step]| Change::Add {
        id: BoxId(1),
        edits: steps.iter().map(|step| Edit { field: FieldId(field), step: step.clone() }).collect(),
    };
    let (key, text) = (Item::Key(1), Item::Text(b"a"[..].into()));
    for (change, cause) in [
        (Change::Add { id: BoxId(0), edits: vec![] }, "already has"),
        (Change::Edit { id: BoxId(1), edits: vec![] }, "does not have"),
        (Change::Remove { id: BoxId(1) }, "does not have"),
        (add(2, &[Step::Absent(false)]), "beyond"),
        (add(0, &[Step::Low(Some(key.clone()))]), "does not suit"),
        (add(1, &[Step::List(vec![text.clone()])]), "does not suit"),
        (add(1, &[Step::List(vec![key.clone(), key.clone()])]), "twice"),
        (add(1, &[Step::Unlist(vec![key])]), "not there"),
        (add(1, &[Step::Form(Form::Suffix)]), "leaves no condition"),
        (add(0, &[Step::Low(Some(text.clone())), Step::Except(vec![text])]), "leaves no condition"),
    ] {
        let mut mirror = Mirror::default();
        mirror.apply(&schema, Change::Add { id: BoxId(0), edits: vec![] }).unwrap();
        let error = mirror.apply(&schema, change).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn damaged_changes_give_an_error_or_valid_boxes() {
    let (mut refused, mut taken) = (0, 0);
    for seed in 0..2000 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let (mut link, mut mirror) = (Link::new(&schema, 2), Mirror::default());
        for _ in 0..4 {
            for term in compile(&schema, &make.conjunction(&schema)).normalize().terms {
                link.summary.insert(term.bounds.into());
            }
            let mut bytes = vec![];
            link.settle().put(&mut bytes);
            let at = make.rng.usize(..bytes.len());
            bytes[at] = make.rng.u8(..8);
            for change in Reader::new(&bytes).get::<Vec<Change>>().unwrap_or_default() {
                let Ok(pieces) = mirror.apply(&schema, change) else {
                    refused += 1;
                    continue;
                };
                taken += 1;
                assert!(
                    pieces.iter().flat_map(|(_, piece)| piece).all(|piece| piece.validate(&schema).is_ok())
                );
            }
        }
    }
    assert!(refused > 500 && taken > 500);
}

#[test]
fn the_pieces_of_a_box_pass_what_the_box_passes() {
    let schema = schema("x u32, y u32");
    let mut make = Generator::new(0);
    let mut link = Link::new(&schema, 1);
    let (mut member, mut listed, mut most_pieces) = (link.insert(""), BTreeSet::from([0]), 0);
    for round in 0..150 {
        let start = make.rng.u32(1..2000);
        for x in (start..start + 400).step_by(make.rng.usize(1..3)) {
            _ = if round % 50 < 25 { listed.insert(x) } else { listed.remove(&x) };
        }
        let items: Vec<_> = listed.iter().map(u32::to_string).collect();
        let text = format!(
            "(x IN ({}) OR {}) AND y > {}",
            items.join(","),
            ["FALSE", "x IS NULL"][round / 7 % 2],
            round / 20
        );
        member = link.replace(member, &text);
        while !link.send(true, make.pick(&[500, 1 << 20])).is_empty() {}
        most_pieces = most_pieces.max(link.pieces.len());
        let filter = compile(&schema, &text);
        for _ in 0..100 {
            let x = (!make.one_in(20)).then(|| make.rng.u32(..2400).into());
            let bytes = build(&schema, &[x, Some(make.rng.u32(..12).into())]);
            let event = Event::trusted(&schema, &bytes);
            assert_eq!(link.passes(&event), filter.matches(&event), "round {round}: {event:?}");
        }
    }
    assert!(most_pieces > 5);
}
