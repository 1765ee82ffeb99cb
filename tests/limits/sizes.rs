//! Large, but within the limits. Each prints what it cost the router.

use std::io::Write;

use tamis_client::{Code, Field, FieldType, Params, Schema};
use tamis_kit::process::raise_descriptor_limit;
use tamis_kit::raw::{Raw, hello};
use tamis_kit::ticks::{Publisher, expect};
use tamis_wire::message::{Reply, Request, RequestId};

use crate::rig::{Rig, assert_refused, sizes};

fn measure(what: &str, largest: usize, load: impl Fn(&Rig, usize)) {
    for size in sizes(largest) {
        let mut rig = Rig::start(&[]);
        let before = rig.router.cpu_time("");
        load(&rig, size);
        println!(
            "{size} {what}: {:.1?}, {} MiB",
            rig.router.cpu_time("") - before,
            rig.router.memory_mib("VmHWM")
        );
        rig.cap_mib = 1_024;
        rig.assert_unharmed();
    }
}

#[test]
fn many_subscriptions() {
    measure("subscriptions", 1_000_000, |rig, count| {
        let mut client = rig.router.client();
        for n in 0..count {
            client.begin_subscribe("tick", &format!("source = 0 AND n = {}", 2 * n), Params::new()).unwrap();
        }
        client.settle().unwrap();
        Publisher::new(rig.router.client(), 0).publish(5);
        expect(&mut client, [0, 2, 4]);
    });
}

#[test]
fn many_types() {
    const LIMIT: usize = 65_536;
    let of_ten_fields = |n| {
        let fields = (0..10).map(|n| Field::required(format!("field_{n}"), FieldType::I64));
        Schema::new(format!("type_{n}"), fields.collect()).unwrap()
    };
    measure("types", LIMIT, |rig, count| {
        let mut raw = Raw::publisher(&rig.router);
        for batch in Vec::from_iter(1..count).chunks(1_000) {
            let mut frames = vec![];
            for &n in batch {
                Request::Declare { request: RequestId(0), schema: of_ten_fields(n).into() }
                    .put_frame(&mut frames);
            }
            raw.socket.write_all(&frames).unwrap();
        }
        raw.finish(&[]);
        assert_eq!(rig.router.stat("types"), count as u64);
        if count == LIMIT {
            assert_refused(rig.router.client().declare(of_ten_fields(0)), Code::Limit, "limit.types");
        }
    });
}

#[test]
fn many_connections() {
    measure("connections", raise_descriptor_limit().min(19_000), |rig, count| {
        let greeted = |_| {
            let mut raw = Raw::connect(&rig.router);
            raw.reset_on_close();
            raw.socket.write_all(&hello()).unwrap();
            raw.read_until(|raw| matches!(raw.replies()[..], [Reply::Welcome { .. }]));
            raw
        };
        let all = Vec::from_iter((0..count).map(greeted));
        assert_eq!(rig.router.stat("connections"), all.len() as u64 + 2);
    });
}

#[test]
fn large_events() {
    measure("bytes in each of 1,000 events", 1_000_000, |rig, bytes| {
        let (mut publisher, mut subscriber) =
            (Publisher::new(rig.router.client(), 0).padded(bytes), rig.router.client());
        subscriber.subscribe("tick", "source = 0", Params::new()).unwrap();
        for first in (0..1_000).step_by(10) {
            publisher.publish(10);
            expect(&mut subscriber, first..first + 10);
        }
    });
}
