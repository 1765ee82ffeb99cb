//! Summaries of boxes on derived keys.

use tamis_summary::{Member, Mirror};
use tamis_wire::filter::derived::Reading;
use tamis_wire::filter::{Filter, NormalForm};
use tamis_wire::summary::{Change, MAX_KEYS};
use tamis_wire::testing::{Generator, compile};
use tamis_wire::{Event, FieldId};

use crate::{Link, schema};

impl Link {
    fn insert_form(&mut self, form: &NormalForm) -> Vec<Member> {
        let insert = |term: &tamis_wire::filter::Term| {
            let bounds = self.summary.adopt(term.bounds.clone().into(), &form.keys);
            self.summary.insert(bounds)
        };
        form.terms.iter().map(insert).collect()
    }

    fn insert_keyed(&mut self, filter: &str) -> Vec<Member> {
        self.insert_form(&compile(&self.schema, filter).normalize())
    }
}

#[test]
fn a_key_is_sent_once_and_only_to_a_router_that_knows_keys() {
    let schema = schema("symbol string, price decimal(2), size u32");
    let mut links = [(); 2].map(|()| Link::new(&schema, 8));
    links[0].summary.send_keys();
    let changes = links.each_mut().map(|link| {
        link.insert_keyed("symbol = 'A' AND price * size > 10");
        link.insert_keyed("symbol = 'B' AND size * price < 5");
        link.settle().iter().filter(|change| matches!(change, Change::Key { .. })).count()
    });
    assert_eq!(changes, [1, 0]);
    assert_eq!(
        links[0].described(),
        ["symbol = 'A' AND price * size >= 10.01", "symbol = 'B' AND price * size <= 4.99"]
    );
    assert_eq!(links[1].described(), ["symbol = 'A'", "symbol = 'B'"]);
}

#[test]
fn a_number_goes_to_another_key_only_when_no_box_at_the_other_router_names_it() {
    let mut link = Link::new(&schema("a i64"), 4_096);
    link.summary.send_keys();
    let members: Vec<_> = (0..MAX_KEYS).flat_map(|n| link.insert_keyed(&format!("a * {n} = 1"))).collect();
    link.settle();
    members.into_iter().for_each(|member| link.summary.remove(member));
    let early = link.insert_keyed("a % 7 = 1");
    assert!(!link.settle().iter().any(|change| matches!(change, Change::Key { .. })));
    assert_eq!(link.described(), [""]);

    link.summary.remove(early[0]);
    link.insert_keyed("a % 7 = 1");
    link.settle();
    assert_eq!(link.described(), ["a % 7 = 1"]);
}

#[test]
fn what_has_been_sent_passes_every_wanted_event_while_keys_come_and_go() {
    let mut stopped = 0;
    for seed in 0..150 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let mut link = Link::new(&schema, make.pick(&[1, 3, 100]));
        link.summary.send_keys();
        let mut filters: Vec<(Filter, Vec<Member>)> = vec![];
        for _ in 0..40 {
            let filter = compile(&schema, &make.computed_test(&schema));
            filters.push((filter.clone(), link.insert_form(&filter.normalize())));
            while filters.len() > make.rng.usize(1..8) {
                let (_, members) = filters.swap_remove(make.rng.usize(..filters.len()));
                members.into_iter().for_each(|member| link.summary.remove(member));
            }
            link.send(make.rng.bool(), usize::MAX);
            for bytes in [(); 8].map(|()| make.event(&schema)) {
                let event = Event::trusted(&schema, &bytes);
                let is_wanted = filters.iter().any(|(filter, _)| filter.matches(&event));
                assert!(link.passes(&event) || !is_wanted, "seed {seed}: {event:?} {:?}", link.described());
                stopped += u32::from(!link.passes(&event));
            }
        }
    }
    assert!(stopped > 2_000, "{stopped}");
}

#[test]
fn a_bad_definition_is_refused() {
    let (schema, mut mirror) = (schema("a i64, s string"), Mirror::default());
    let mut define = |field, reading, text: &str| {
        mirror.apply(&schema, Change::Key { field, reading, expression: text.to_owned() }).is_ok()
    };
    assert!(define(FieldId::derived(0), Reading::Value, "a * a"));
    let long = format!("a{}", " * a".repeat(100));
    for text in ["lower(s)", "b * 2", "a > 1", "a", "1", "a * :p", "", &long] {
        assert!(!define(FieldId::derived(0), Reading::Value, text), "{text}");
    }
    assert!(!define(FieldId::derived(1), Reading::ExactSum, "a * a + a"));
    assert!(!define(FieldId::derived(2), Reading::Value, "a * 2"));
    assert!(!define(FieldId(0), Reading::Value, "a * 2"));
}
