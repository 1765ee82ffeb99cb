//! Events of mixed types are sorted and matched together. Their twin is a forwarder that takes them one by one.

mod common;

use std::sync::Arc;
use std::time::Duration;

use tamis_dataplane::counters::Traffic;
use tamis_dataplane::{Command, Forwarder, InterfaceId, Placement, Role, Routes, Settings};
use tamis_index::Writer;
use tamis_wire::Event;
use tamis_wire::frame::{PREAMBLE, TypeId, put_event};
use tamis_wire::testing::{Generator, compile};

const PUBLISHER: InterfaceId = InterfaceId(0);
const INTERFACES: usize = 5;
const EVENT_BYTES: usize = 400;
const SETTINGS: Settings = Settings {
    event_bytes: EVENT_BYTES,
    conflate_bytes: 1 << 20,
    residual_share: 1 << 30,
    ..common::SETTINGS
};

struct Case {
    routes: Routes,
    /// Each type's id on the publisher's connection, and in the router.
    ids: Vec<(TypeId, TypeId)>,
    published: Vec<u8>,
    /// What each subscriber must get, by the filters alone.
    due: Vec<Vec<u8>>,
}

impl Case {
    fn new(make: &mut Generator) -> Self {
        // Up to more types than a stretch holds. Some ids share their low byte.
        let (types, stride) = (make.pick(&[2, 3, 6, 20]), make.pick(&[1, 1, 128]));
        let shift = make.pick(&[0, 0, 1]);
        let ids = Vec::from_iter(
            (0..types).map(|nth| (TypeId((nth + shift) % types * stride), TypeId(nth * stride))),
        );
        let (mut writer, mut published) = (Writer::new(), PREAMBLE.to_vec());
        let types = Vec::from_iter(ids.iter().map(|&(_, id)| {
            let schema = make.schema_of(1 + id.0 as usize % 5);
            writer.declare(id, schema.clone());
            let filters = Vec::from_iter((1..INTERFACES as u32).map(|interface| {
                let filter =
                    compile(&schema, &if interface == 1 { String::new() } else { make.filter(&schema) });
                writer.insert(id, InterfaceId(interface), filter.normalize());
                filter
            }));
            (schema, filters)
        }));
        let (mut due, mut nth) = (vec![PREAMBLE.to_vec(); INTERFACES - 1], 0);
        let (run, flaws) = (make.pick(&[1, 2, 30]), make.pick(&[20, 1_000]));
        for _ in 0..1_500 {
            nth = if make.one_in(run) { make.rng.usize(..types.len()) } else { nth };
            let ((sent_as, id), (schema, filters)) = (ids[nth], &types[nth]);
            let mut bytes = make.event(schema);
            if make.one_in(flaws) {
                bytes.resize(make.pick(&[1, EVENT_BYTES + 1]), 0);
            }
            if make.one_in(flaws) {
                put_event(TypeId(7_777), &bytes, &mut published);
            }
            put_event(sent_as, &bytes, &mut published);
            let event = Event::parse(schema, &bytes).ok().filter(|_| bytes.len() <= EVENT_BYTES);
            for (due, _) in
                due.iter_mut().zip(filters).filter(|(_, it)| event.is_some_and(|event| it.matches(&event)))
            {
                put_event(id, &bytes, due);
            }
        }
        Self { routes: Routes::new(writer.snapshot(), Writer::new().snapshot()), ids, published, due }
    }

    /// What each interface is sent, and the publisher's counts.
    fn forward(&self, settings: Settings, make: &mut Generator) -> (Vec<Vec<u8>>, [u64; 2]) {
        let (routes, traffic) = (&self.routes, [(); INTERFACES].map(|()| Arc::<Traffic>::default()));
        let mut forwarder =
            Forwarder::new(0, Placement::new(1), settings, Arc::default(), Arc::default(), Arc::default());
        for (id, traffic) in (0..).map(InterfaceId).zip(&traffic) {
            forwarder.handle_command(routes, id, Command::Open(traffic.clone()));
            forwarder.handle_command(routes, id, Command::Role(Role::Client));
        }
        for &(sent_as, id) in &self.ids {
            forwarder.handle_command(routes, PUBLISHER, Command::Admit(sent_as, Some(id)));
        }
        let (mut rest, mut sent) = (&self.published[..], vec![vec![]; INTERFACES]);
        while !rest.is_empty() || forwarder.has_work() {
            forwarder.handle_bytes(
                routes,
                PUBLISHER,
                rest.split_off(..make.rng.usize(1..50_000).min(rest.len())).unwrap(),
            );
            forwarder.end_round(routes, Duration::default);
            for (id, sent) in (0..).map(InterfaceId).zip(&mut sent) {
                while let Some(parcel) = forwarder.poll_parcel(id) {
                    let bytes = Vec::from_iter(parcel.slices()).concat();
                    sent.extend(&bytes);
                    forwarder.handle_sent(routes, id, parcel, Some(bytes.len()));
                }
            }
        }
        let flow = &traffic[0].flow;
        (sent, [flow.events_in.get(), flow.events_rejected.get()])
    }
}

#[test]
fn every_interface_gets_what_it_would_get_of_events_taken_one_by_one() {
    for seed in 0..60 {
        let mut make = Generator::new(seed);
        let case = Case::new(&mut make);
        let twin = case.forward(Settings { burst_events: 1, ..SETTINGS }, &mut make);
        assert!(twin.0[1..] == case.due, "seed {seed}");
        // With no share, every residual waits for its test.
        for (burst_events, residual_share) in [(32, 1 << 30), (32, 0), (5, 8)] {
            let settings = Settings { burst_events, residual_share, ..SETTINGS };
            assert!(case.forward(settings, &mut make) == twin, "seed {seed}, {settings:?}");
        }
    }
}
