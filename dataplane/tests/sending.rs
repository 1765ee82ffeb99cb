//! When a forwarder sends: at once from the receive buffer, or after reading on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tamis_dataplane::{Command, Forwarder, InterfaceId, Placement, QueueMemory, Role, Routes, Settings};
use tamis_index::Writer;
use tamis_wire::frame::{Kind, PREAMBLE, TypeId, put_event, put_message};
use tamis_wire::testing::{Rng, compile};
use tamis_wire::{EventBuilder, Field, FieldType, Schema};

const TYPE: TypeId = TypeId(0);
const PUBLISHER: InterfaceId = InterfaceId(0);
/// The subscribers want all, long stretches, and every other event.
const FILTERS: [&str; 3] = ["", "n % 3000 < 2000", "n % 2 = 0"];
const SETTINGS: Settings = Settings {
    is_networked: false,
    repair_hold: Duration::from_secs(5),
    spin: Duration::ZERO,
    burst_events: 32,
    send_bytes: 64 << 10,
    event_bytes: 1 << 20,
    filter_bytes: 1 << 20,
    queue_bytes: 64 << 20,
    queue_total_bytes: 1 << 30,
    block_bytes: 1 << 20,
    conflate_bytes: 1 << 20,
    residual_share: 256,
    source_wait: Duration::ZERO,
    memory_bytes: 1 << 30,
    client_timeout: Duration::from_secs(30),
};

/// All of the bytes, none, or some, as a socket might take.
fn taken(rng: &mut Rng, offered: usize) -> usize {
    [offered, offered, 0, rng.usize(..=offered.min(100)), rng.usize(..=offered)][rng.usize(..5)]
}

#[test]
fn subscribers_get_the_same_bytes_however_much_their_sockets_take_at_once() {
    let fields = vec![Field::required("n", FieldType::U32), Field::required("pad", FieldType::String)];
    let schema = Arc::new(Schema::new("tick", fields).unwrap());
    let (mut writer, mut builder) = (Writer::new(), EventBuilder::new(schema.clone()));
    writer.declare(TYPE, schema.clone());
    let (mut published, mut due) = (PREAMBLE.to_vec(), FILTERS.map(|_| PREAMBLE.to_vec()));
    let filters = FILTERS.map(|text| compile(&schema, text));
    (1..).zip(&filters).for_each(|(id, filter)| _ = writer.insert(TYPE, InterfaceId(id), filter.normalize()));
    for n in 0..20_000_u32 {
        let pad = "x".repeat(if n % 5_000 == 77 { 70_000 } else { n as usize % 90 });
        let event = builder.put("n", n).unwrap().put("pad", pad.as_str()).unwrap().finish().unwrap();
        let streams = due.iter_mut().zip(&filters).filter(|(_, filter)| filter.matches(&event));
        streams
            .map(|(due, _)| due)
            .chain([&mut published])
            .for_each(|out| put_event(TYPE, event.as_bytes(), out));
    }
    let routes = Routes::new(writer.snapshot(), Writer::new().snapshot());

    let cut_through = Arc::new(Mutex::new(0));
    for seed in 0..20 {
        let (mut rng, memory) = (Rng::with_seed(seed), Arc::<QueueMemory>::default());
        let mut forwarder = Forwarder::new(
            0,
            Placement::new(1),
            SETTINGS,
            memory.clone(),
            Arc::default(),
            Default::default(),
        );
        let sockets = [(); 4].map(|()| Arc::new(Mutex::new(vec![])));
        for (id, socket) in (0..).map(InterfaceId).zip(sockets.clone()) {
            forwarder.handle_command(&routes, id, Command::Open(Arc::default()));
            forwarder.handle_command(&routes, id, Command::Role(Role::Client));
            let (mut rng, cut_through) = (rng.fork(), cut_through.clone());
            let outlet = move |slices: [&[u8]; 2]| {
                let offered = slices.concat();
                let bytes = taken(&mut rng, offered.len());
                socket.lock().unwrap().extend_from_slice(&offered[..bytes]);
                *cut_through.lock().unwrap() += bytes;
                bytes
            };
            forwarder.set_outlet(id, Some(Box::new(outlet)));
        }
        forwarder.handle_command(&routes, PUBLISHER, Command::Admit(TYPE, Some(TYPE)));

        let mut rest = &published[..];
        while !rest.is_empty() || memory.bytes() > 0 || forwarder.has_work() {
            let bytes = rest.split_off(..rng.usize(1..200_000).min(rest.len())).unwrap();
            forwarder.handle_bytes(&routes, PUBLISHER, bytes);
            forwarder.end_round(&routes, Duration::default);
            for (id, socket) in (0..).map(InterfaceId).zip(&sockets).cycle().take(4 * rng.usize(..20)) {
                if let Some(parcel) = forwarder.poll_parcel(id) {
                    let offered = Vec::from_iter(parcel.slices()).concat();
                    let bytes = taken(&mut rng, offered.len());
                    socket.lock().unwrap().extend_from_slice(&offered[..bytes]);
                    forwarder.handle_sent(&routes, id, parcel, Some(bytes));
                }
            }
        }
        for (socket, due) in sockets[1..].iter().zip(&due) {
            assert!(*socket.lock().unwrap() == *due, "seed {seed}");
        }
    }
    assert!(*cut_through.lock().unwrap() > 5 * published.len());
}

#[test]
fn a_long_queue_or_a_paused_input_does_not_wait_for_more_to_be_read() {
    let schema = Arc::new(Schema::new("tick", vec![Field::required("n", FieldType::U32)]).unwrap());
    let (mut writer, mut event) = (Writer::new(), vec![]);
    writer.declare(TYPE, schema.clone());
    writer.insert(TYPE, InterfaceId(1), compile(&schema, "").normalize());
    put_event(TYPE, EventBuilder::new(schema).put("n", 1).unwrap().finish().unwrap().as_bytes(), &mut event);
    let routes = Routes::new(writer.snapshot(), Writer::new().snapshot());
    let settings = Settings { queue_bytes: 1 << 20, ..SETTINGS };
    let mut request = vec![];
    put_message(Kind::REQUEST, TypeId(0), &"x".repeat(300 << 10), &mut request);

    for last_straw in [event.repeat((128 << 10) / event.len()), request] {
        let mut forwarder = Forwarder::new(
            0,
            Placement::new(1),
            settings,
            Arc::default(),
            Arc::default(),
            Default::default(),
        );
        for id in [PUBLISHER, InterfaceId(1)] {
            forwarder.handle_command(&routes, id, Command::Open(Arc::default()));
            forwarder.handle_command(&routes, id, Command::Role(Role::Client));
        }
        forwarder.handle_command(&routes, PUBLISHER, Command::Admit(TYPE, Some(TYPE)));
        forwarder.handle_bytes(&routes, PUBLISHER, &[&PREAMBLE[..], &event.repeat(100)].concat());
        assert_eq!(forwarder.patient_interfaces(), Some(2));
        forwarder.handle_bytes(&routes, PUBLISHER, &last_straw);
        assert_eq!(forwarder.patient_interfaces(), None);
        while forwarder.poll_attention().is_some() {}
        assert_eq!(forwarder.patient_interfaces(), Some(0));
    }
}
