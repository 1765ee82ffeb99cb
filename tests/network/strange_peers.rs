//! Peers that say what no router of this release would.

use std::sync::Arc;

use tamis_controlplane::tuning::Tuning;
use tamis_kit::machine::Machine;
use tamis_wire::filter::Params;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId};
use tamis_wire::message::link::{Adjacency, Greeting, LinkId, LinkMessage, LinkState, RouterId};
use tamis_wire::message::{DERIVED_KEYS, Request, RequestId, SubscriptionId};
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
    router.control.operate(|it| it.declare(stage(&[I64, Bool]))).unwrap();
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

/// What a peer with these features is told of a subscription to `f0 * f0 > 4`.
fn summary_for(features: u64) -> Vec<Change> {
    let (mut router, schema) = (Machine::new(1, Tuning::default()), stage(&[FieldType::I64]));
    router.control.operate(|it| it.declare(schema.clone())).unwrap();
    let (client, mut stream) = (router.accept(), PREAMBLE.to_vec());
    Request::Hello { features: 0, name: String::new(), token: None }.put_frame(&mut stream);
    let (request, id, type_name, filter) =
        (RequestId(0), SubscriptionId(1), "staged".into(), "f0 * f0 > 4".into());
    Request::Subscribe { request, id, type_name, filter, params: Params::new() }.put_frame(&mut stream);
    router.write(client, &stream);

    let (peer, mut stream, me) = (router.accept(), PREAMBLE.to_vec(), RouterId(1));
    let greeting =
        Greeting { features, router: me, name: "peer".into(), link: LinkId { generation: 1, nonce: 1 } };
    LinkMessage::Hello { greeting, token: None }.put_frame(&mut stream);
    router.write(peer, &stream);
    let Some(LinkMessage::Welcome { greeting }) =
        messages(&router.read(peer)[PREAMBLE.len()..]).into_iter().next()
    else {
        panic!("the peer is not welcome")
    };
    let links = vec![Adjacency { link: greeting.link, peer: greeting.router }];
    let states = vec![LinkState { router: me, version: 1, name: "peer".into(), links }.into()];
    let (id, mut stream) = (TypeId(0), vec![]);
    for message in [
        LinkMessage::States { states },
        LinkMessage::Type { id, schema },
        LinkMessage::Offer { id, offered: true },
    ] {
        message.put_frame(&mut stream);
    }
    router.write(peer, &stream);
    let changes =
        |message| if let LinkMessage::Interest { changes, .. } = message { changes } else { vec![] };
    messages(&router.read(peer)).into_iter().flat_map(changes).collect()
}

fn messages(mut bytes: &[u8]) -> Vec<LinkMessage> {
    let mut messages = vec![];
    while let Some(frame) = Frame::split_off(&mut bytes) {
        messages.extend((frame.header.kind() == Kind::LINK).then(|| frame.decode::<LinkMessage>().unwrap()));
    }
    messages
}

#[test]
fn a_peer_that_knows_no_derived_keys_is_asked_for_all_that_they_might_pass() {
    assert_eq!(summary_for(0), [Change::Add { id: BoxId(0), edits: vec![] }]);
    assert!(matches!(
        &summary_for(DERIVED_KEYS)[..],
        [Change::Key { expression, .. }, Change::Add { edits, .. }] if expression == "f0 * f0" && !edits.is_empty()
    ));
}
