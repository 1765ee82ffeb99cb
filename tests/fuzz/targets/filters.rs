//! Filters and their parameters. The normal form and the index must match what the plain evaluator matches.

#![no_main]

use tamis_fuzz::sample::{self, EVENTS, SCHEMA};
use tamis_fuzz::{joined, pieces};
use tamis_index::{BURST, InterfaceId, Matcher, Writer};
use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::{self, DEFAULT_NESTING, Filter, NormalForm, Param, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::{Decimal, Event, EventBuilder};

tamis_fuzz::target!(check, seeds);

const FILTER: u8 = 0;
/// For the filters that follow.
const PARAMS: u8 = 1;
/// One more to match, beside the sample's.
const EVENT: u8 = 2;

fn check(input: &[u8]) {
    let mut events: Vec<_> = EVENTS.iter().map(|bytes| Event::trusted(&SCHEMA, bytes)).collect();
    let (mut params, mut filters, mut index) = (Params::new(), vec![], Writer::with_seed(1));
    index.declare(TypeId(0), SCHEMA.clone());
    for (kind, bytes) in pieces(input) {
        match (kind, str::from_utf8(bytes)) {
            (PARAMS, _) => params = Reader::new(bytes).get().unwrap_or_default(),
            (EVENT, _) => events.extend(Event::parse(&SCHEMA, bytes)),
            (_, Ok(text)) => filters.extend(compile(text, &params)),
            _ => {}
        }
    }
    for (filter, id) in filters.iter().zip(0..) {
        let form = filter.normalize();
        form.terms.iter().for_each(|term| term.bounds.validate_with(&SCHEMA, &form.keys).unwrap());
        std::hint::black_box((filter.describe(&SCHEMA), form.describe(&SCHEMA)));
        events.iter().for_each(|event| assert_eq!(form.matches(event), filter.matches(event), "{event:?}"));
        index.insert(TypeId(0), InterfaceId(id), form);
    }
    let (snapshot, mut matcher) = (index.snapshot(), Matcher::default());
    for burst in events.chunks(BURST).filter(|_| !filters.is_empty()) {
        matcher.run(snapshot.table(TypeId(0)).unwrap(), burst);
        for (nth, event) in burst.iter().enumerate() {
            let mut found = matcher.matched(nth).to_vec();
            found.sort();
            let wanted = filters.iter().zip(0..).filter(|(filter, _)| filter.matches(event));
            assert_eq!(found, Vec::from_iter(wanted.map(|(_, id)| InterfaceId(id))), "{event:?}");
        }
    }
}

fn compile(text: &str, params: &Params) -> Option<Filter> {
    let compiled = Filter::compile(&SCHEMA, text, params).map_err(|error| error.to_string());
    assert!(compiled.is_err() || filter::check_syntax(text, DEFAULT_NESTING).is_ok());
    std::hint::black_box(filter::warnings(Some(&SCHEMA), text, params));
    let sooner =
        NormalForm::compile(&SCHEMA, text, params, DEFAULT_NESTING).map_err(|error| error.to_string());
    let boxes = |form: NormalForm| {
        Vec::from_iter(form.terms.into_iter().map(|it| (it.bounds, it.residual.is_some())))
    };
    assert_eq!(sooner.map(boxes), compiled.clone().map(|filter| boxes(filter.normalize())));
    compiled.ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut params = vec![];
    let list = [Param::Int(1), Param::Float(2.5), Decimal::new(15, 1).into(), Param::Untyped("3".into())];
    Params::new().with_list("l", list).with("p", "a%").with("t", Param::Timestamp(0)).put(&mut params);
    let text = "d IN :l OR s LIKE :p OR \"t\" >= :t OR t < '2024-05-17T09:30:00+02:00'";
    let generated = (0..64).map(|seed| joined([(FILTER, sample::filter(seed).into())]));
    let functions = [
        "n.a[0] > 2 OR 'b' IN n.a OR length(n) = 0 OR n = 'a'",
        "within(f, d, 'POLYGON((0 0, 4 0, 4 3, 0 0))') OR distance(f, d, 89.5, -179) < 90000",
        "in_cidr(s, '10.0.0.0/8') OR in_cidr(r, '2001:db8::/32') OR s REGEXP '^(a|b)+\\d?$'",
    ];
    let functions = functions.map(|text| joined([(FILTER, text.into()), (EVENT, nested_event())]));
    let with_params = joined([(PARAMS, params), (FILTER, text.into()), (EVENT, EVENTS[0].clone())]);
    generated.chain(functions).chain([with_params]).collect()
}

fn nested_event() -> Vec<u8> {
    let mut builder = EventBuilder::new(SCHEMA.clone());
    let json = r#"{"a": [2.5, "b", "\u00e9|", {"a": null}, true]}"#;
    for (name, text) in
        [("s", "10.1.2.3"), ("i", "1"), ("f", "1"), ("d", "3"), ("r", "2001:db8::1"), ("n", json)]
    {
        tamis_wire::text::set(&mut builder, SCHEMA.exact(name).unwrap(), text).unwrap();
    }
    builder.finish().unwrap().as_bytes().to_vec()
}
