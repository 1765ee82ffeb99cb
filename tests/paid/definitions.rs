//! A router tells a buyer what an event's fields are called and what they hold. It may lie.

use std::sync::Arc;

use tamis_client::{Event, EventBuilder, Field, FieldId, FieldType, Params, Schema, Value};
use tamis_kit::process::{PATIENCE, Router};
use tamis_paid::{Buyer, Received, Seller, Terms, Unopened};
use tamis_wire::Decimal;

use crate::TYPE;
use crate::site::{SECRET, Site, patient};

const SIGNED: &str = "body bytes, bid decimal(2), ask decimal(2), size i32, age i64, ratio f64, note string";
const VALUES: [Value; 7] = [
    Value::Bytes(SECRET),
    Value::Decimal(Decimal::new(10_150, 2)),
    Value::Decimal(Decimal::new(10_175, 2)),
    Value::Int(300),
    Value::Int(-1),
    Value::Float(1.5),
    Value::Str("12"),
];

fn schema(fields: &str) -> Arc<Schema> {
    let fields = fields.split(", ").map(|field| field.split_once(' ').unwrap());
    let fields = fields.map(|(name, kind)| Field::optional(name, kind.parse().unwrap()));
    Arc::new(Schema::new(TYPE, fields.collect()).unwrap())
}

fn build(schema: &Arc<Schema>, values: &[Value]) -> Vec<u8> {
    let mut builder = EventBuilder::new(schema.clone());
    for (id, &value) in (0..).map(FieldId).zip(values) {
        builder.set(id, value).unwrap();
    }
    builder.finish().unwrap().as_bytes().to_vec()
}

fn seal(seller: &mut Seller, schema: &Arc<Schema>, values: &[Value]) -> Vec<u8> {
    seller.seal(Event::parse(schema, &build(schema, values)).unwrap()).unwrap().as_bytes().to_vec()
}

fn site() -> Site {
    Site { schema: schema(SIGNED), ..Site::new() }
}

fn buyer(site: &Site, field: &str) -> Buyer {
    let mut terms = Terms::new(site.publisher.public_key());
    terms.field = Some(field.to_owned());
    Buyer::connect(&site.edge.address, &patient(), site.reader.clone(), terms).unwrap()
}

/// What a buyer makes of an event from a router that has this definition.
fn shown(buyer: &mut Buyer, schema: &Arc<Schema>, event: &[u8]) -> Result<String, Unopened> {
    let router = Router::start(&[]);
    let (mut publisher, mut client) = (router.client(), router.client());
    let reports = publisher.advertise(schema.clone()).unwrap();
    client.subscribe(TYPE, "", Params::new()).unwrap();
    publisher.publish(&reports, Event::parse(schema, event).unwrap()).unwrap();
    publisher.sync().unwrap();
    match buyer.recv_timeout(&mut client, PATIENCE).unwrap() {
        Some(Received::Opened { event, .. }) => Ok(format!("{:?}", event.field("bid"))),
        Some(Received::Unopened(cause)) => Err(cause),
        other => panic!("{other:?}"),
    }
}

fn opened() -> Result<String, Unopened> {
    Ok(format!("{:?}", Some(VALUES[1])))
}

#[test]
fn other_names_scales_and_types_are_refused_before_and_after_the_key_is_bought() {
    let site = site();
    let billing = site.billing();
    let (mut seller, mut buyer) = (site.seller(100), buyer(&site, "body"));
    let lies = [
        ("bid decimal(2), ask", "ask decimal(2), bid"),
        ("size", "lots"),
        ("bid decimal(2)", "bid decimal(4)"),
        ("bid decimal(2)", "bid i64"),
        ("age i64", "age u64"),
        ("age i64", "age timestamp"),
        ("ratio f64", "ratio i64"),
        ("note string", "note bytes"),
        ("note string", "note json"),
    ];
    for bought in [0, 1] {
        let outcomes = lies.map(|(truth, lie)| {
            shown(&mut buyer, &schema(&SIGNED.replace(truth, lie)), &seal(&mut seller, &site.schema, &VALUES))
        });
        assert_eq!(outcomes, lies.map(|_| Err(Unopened::Tampered)));
        assert_eq!(billing.get("/v1/ledger")["keys"], bought);
        assert_eq!(shown(&mut buyer, &site.schema, &seal(&mut seller, &site.schema, &VALUES)), opened());
    }
}

#[test]
fn a_sealed_value_cannot_move_to_another_field() {
    let site = site();
    let _billing = site.billing();
    let (mut seller, grown) = (site.seller(100), schema(&format!("{SIGNED}, draft bytes")));
    let sealed = seal(&mut seller, &grown, &VALUES);
    let (sealed, mut moved) = (Event::parse(&grown, &sealed).unwrap(), EventBuilder::new(grown.clone()));
    for id in sealed.present() {
        moved.set(if id == FieldId(0) { FieldId(7) } else { id }, sealed.get(id).unwrap()).unwrap();
    }
    let moved = moved.finish().unwrap();
    assert_eq!(shown(&mut buyer(&site, "draft"), &grown, moved.as_bytes()), Err(Unopened::Tampered));
}

#[test]
fn a_made_up_revision_cannot_turn_a_floats_bits_into_its_value() {
    let site = site();
    let _billing = site.billing();
    let mut seller = site.seller(100);
    let sealed = seal(&mut seller, &site.schema, &VALUES);
    let revised =
        schema(&SIGNED.replace("ratio f64", "ratio i64")).widened(FieldId(5), FieldType::F64).unwrap();
    assert_eq!(revised.fields(), site.schema.fields());
    assert_eq!(shown(&mut buyer(&site, "body"), &revised, &sealed), Err(Unopened::Tampered));
}

#[test]
fn a_type_may_grow_and_widen_under_a_seller() {
    let site = site();
    let _billing = site.billing();
    let (mut seller, mut buyer) = (site.seller(100), buyer(&site, "body"));
    let grown = site.schema.grown(vec![Field::optional("venue", FieldType::String)]).unwrap();
    let wider = grown.widened(FieldId(3), FieldType::I64).unwrap();
    assert_eq!(shown(&mut buyer, &wider, &seal(&mut seller, &site.schema, &VALUES)), opened());

    let mut values = [&VALUES[..], &[Value::Str("XLON")]].concat();
    let sealed = seal(&mut seller, &grown, &values);
    let renamed = schema(&format!("{SIGNED}, broker string"));
    assert_eq!(shown(&mut buyer, &renamed, &sealed), Err(Unopened::Tampered));
    assert_eq!(shown(&mut buyer, &grown, &sealed), opened());

    let floating = grown.widened(FieldId(3), FieldType::F64).unwrap();
    values[3] = Value::Float(0.5);
    assert_eq!(shown(&mut buyer, &floating, &seal(&mut seller, &floating, &values)), opened());
}
