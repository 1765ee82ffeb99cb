//! Peers that say what no router of this release would.

use std::sync::Arc;

use tamis_controlplane::tuning::Tuning;
use tamis_kit::machine::Machine;
use tamis_wire::frame::{PREAMBLE, TypeId};
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage, RouterId};
use tamis_wire::summary::{BoxId, Change, Edit, Step};
use tamis_wire::{Field, FieldId, FieldType, Schema};

fn stage(kinds: &[FieldType]) -> Arc<Schema> {
    let fields = kinds.iter().zip(0..).map(|(&kind, nth)| Field::optional(format!("f{nth}"), kind));
    Schema::new("staged", fields.collect()).unwrap().into()
}

#[test]
fn a_peer_that_takes_back_a_field_cannot_bring_its_interest_in_that_field_to_another_type() {
    use FieldType::{Bool, I64, String};
    let mut router = Machine::new(1, Tuning::default());
    router.control.declare(stage(&[I64, Bool])).unwrap();
    let (id, link) = (TypeId(0), LinkId { generation: 1, nonce: 1 });
    let greeting = Greeting { features: 0, router: RouterId(1), name: "strange".into(), link };
    let edits = vec![Edit { field: FieldId(2), step: Step::Absent(false) }];
    let (port, mut stream) = (router.accept(), PREAMBLE.to_vec());
    for message in [
        LinkMessage::Hello { greeting, token: None },
        LinkMessage::Type { id, schema: stage(&[I64, String, I64]) },
        LinkMessage::Interest { id, changes: vec![Change::Add { id: BoxId(0), edits }] },
        LinkMessage::Type { id, schema: stage(&[I64]) },
    ] {
        message.put_frame(&mut stream);
    }
    router.write(port, &stream);
    router.settle();
    assert!(router.is_open(port));
    assert_eq!(router.control.view().type_named("staged").unwrap().interests, 0);
}
