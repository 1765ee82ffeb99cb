use std::fmt::Debug;

use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::{Param, Params};
use tamis_wire::testing::Generator;
use tamis_wire::{Decimal, Schema};

/// The whole encoding reads back, no part of it does, and damage causes no panic.
fn assert_encodes<T: Codec + PartialEq + Debug>(value: &T, make: &mut Generator) {
    let mut bytes = vec![];
    value.put(&mut bytes);
    assert_eq!(Reader::new(&bytes).get::<T>().as_ref(), Ok(value));
    for cut in 0..bytes.len() {
        assert!(Reader::new(&bytes[..cut]).get::<T>().is_err());
        let mut damaged = bytes.clone();
        damaged[cut] = make.rng.u8(..);
        drop(Reader::new(&damaged).get::<T>());
    }
}

#[test]
fn types_survive_encoding() {
    for seed in 0..200 {
        let mut make = Generator::new(seed);
        assert_encodes::<Schema>(&make.schema(), &mut make);
    }
}

#[test]
fn parameters_survive_encoding() {
    let values = [
        Param::Null,
        true.into(),
        Param::Int(i128::MIN),
        Decimal::new(-5, 2).into(),
        0.1.into(),
        Param::Timestamp(-1),
        "é".into(),
        Param::Untyped("7".into()),
    ];
    assert_encodes(&Params::new().with_list("all", values).with("one", 1), &mut Generator::new(0));
}

#[test]
fn a_false_count_is_an_error_and_not_an_allocation() {
    assert!(Reader::new(&[0xFF; 64]).get::<Vec<u64>>().is_err());
    assert!(Reader::new(&[0xFF; 64]).get::<String>().is_err());
}
