use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tamis_wire::{Event, EventBuilder};

use super::iex::Iex;
use super::itch::Itch;
use super::*;

/// The event for a message, which must be what the plain builder makes of the same values.
fn transcode<F: Feed>(types: &[Schema], message: &[u8]) -> Option<(usize, Vec<u8>)> {
    let mut out = [0xee; ROOM_BYTES];
    let (place, length) = F::transcode(message, &mut Symbols::default(), &mut out)?;
    let event = Event::parse(&types[place], &out[..length]).unwrap();
    let mut builder = EventBuilder::new(types[place].clone());
    for field in event.present() {
        builder.set(field, event.get(field).unwrap()).unwrap();
    }
    assert_eq!(builder.finish().unwrap().as_bytes(), event.as_bytes());
    Some((place, event.as_bytes().to_vec()))
}

fn kinds<F: Feed>() -> impl Iterator<Item = (u8, usize)> {
    (0..=255).filter_map(|tag| Some((tag, F::length(tag)?)))
}

fn check_every_kind<F: Feed>(body: &[u8]) {
    let types = F::types();
    for (tag, length) in kinds::<F>() {
        let message = [&[tag], body].concat();
        let exact = transcode::<F>(&types, &message[..length]);
        assert!(exact.is_some() && exact == transcode::<F>(&types, &message), "{}", tag as char);
        assert_eq!(transcode::<F>(&types, &message[..length - 1]), None);
    }
}

/// The bytes of each kind of message that reach no field.
fn ignored_bytes<F: Feed>() -> Vec<(char, usize)> {
    let types = F::types();
    let event = |tag, at, byte| {
        let mut message = [b'a'; 100];
        (message[0], message[at]) = (tag, byte);
        transcode::<F>(&types, &message)
    };
    let places = kinds::<F>().flat_map(|(tag, length)| (1..length).map(move |at| (tag, at)));
    places
        .filter(|&(tag, at)| [0x1e, b'8'].iter().all(|&other| event(tag, at, b'a') == event(tag, at, other)))
        .map(|(tag, at)| (tag as char, at))
        .collect()
}

#[test]
fn the_tables_have_every_kind_and_leave_out_only_reserved_bytes() {
    let tags =
        |kinds: &mut dyn Iterator<Item = (u8, usize)>| String::from_iter(kinds.map(|(tag, _)| tag as char));
    assert_eq!(tags(&mut kinds::<Itch>()), "ABCDEFHIJKLNOPQRSUVWXYh");
    assert_eq!(tags(&mut kinds::<Iex>()), "58ABCDEHILMOPQRSTXa");
    assert_eq!(
        (ignored_bytes::<Itch>(), ignored_bytes::<Iex>()),
        (vec![('H', 20)], vec![('C', 1), ('R', 1)])
    );
}

#[test]
fn text_that_is_not_ascii_makes_no_event() {
    assert_eq!(transcode::<Itch>(&Itch::types(), b"S\0\0\0\0\0\0\0\0\0\0\xe9"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn the_columns_write_what_the_builder_would(body in prop::collection::vec(prop_oneof![Just(b' '), 0..128_u8], 100)) {
        check_every_kind::<Itch>(&body);
        check_every_kind::<Iex>(&body);
    }
}
