//! The messages and tags that the recorded exchanges happen to lack.

use std::fmt::Debug;

use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::{Param, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish, Signal};
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Code, GapReason, OnSlow, Refusal, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::summary::{BoxId, Change, Form, Item, Step};
use tamis_wire::{Decimal, Schema};

/// Spaces in `hex` part the fields.
#[track_caller]
pub fn is<T: Codec + Debug + PartialEq>(value: T, hex: &str) {
    let (frozen, mut bytes) = (crate::transcript::unhex(&hex.replace(' ', "")), vec![]);
    value.put(&mut bytes);
    assert!(bytes.starts_with(&frozen), "{value:?} is now {bytes:02x?}");
    assert_eq!(Reader::new(&frozen).get(), Ok(value));
}

#[track_caller]
pub fn count_from<T: Codec + Debug + PartialEq>(first: u8, values: impl IntoIterator<Item = T>) {
    values.into_iter().zip(first..).for_each(|(value, tag)| is(value, &format!("{tag:02x}")));
}

#[test]
fn codes_and_reasons_keep_their_numbers() {
    use Code::*;
    use GapReason::*;
    count_from(1, [Protocol, Denied, NotFound, Conflict, BadFilter, BadEvent, Limit, Timeout, Slow]);
    count_from(10, [Shutdown, Removed, Lost]);
    count_from(1, [QueueFull, Conflated, Route, Reconnect, Source, Datagram]);
}

#[test]
fn requests_and_replies_keep_their_bytes() {
    let (request, id, refusal) = (RequestId(9), SubscriptionId(8), Refusal::new(Code::Limit, "a"));
    let schema = Schema::new("a", vec![]).unwrap().into();
    is(
        Request::Hello { features: 0, name: "a".into(), token: Some("b".into()) },
        "01 0000000000000000 0100000061 01 0100000062",
    );
    is(Request::Declare { request, schema }, "03 09000000 0100000061 00000000");
    is(Request::SetOnSlow { request, policy: OnSlow::Drop }, "08 09000000 00");
    is(OnSlow::Conflate("a".into()), "01 0100000061");
    count_from(2, [OnSlow::Disconnect, OnSlow::Block]);
    is(Reply::Ended { id, refusal: refusal.clone() }, "07 0800000000000000 07 0100000061");
    is(
        Reply::Changed { id, filter: "a".into(), params: Params::new() },
        "08 0800000000000000 0100000061 00000000",
    );
    is(Reply::Rejected { nth: 2, refusal: refusal.clone() }, "09 0200000000000000 07 0100000061");
    is(Reply::Bye { refusal }, "0a 07 0100000061");
}

#[test]
fn parameters_keep_their_bytes() {
    is(Param::Null, "00");
    is(Param::Bool(true), "01 01");
    is(Param::Int(-2), "02 feffffffffffffffffffffffffffffff");
    is(Param::Decimal(Decimal::new(5, 1)), "03 0500000000000000 01");
    is(Param::Float(1.0), "04 000000000000f03f");
    is(Param::Timestamp(3), "05 0300000000000000");
    is(Param::Text("a".into()), "06 0100000061");
    is(Param::Untyped("a".into()), "07 0100000061");
}

#[test]
fn the_messages_of_lanes_keep_their_bytes() {
    let (request, key) = (RequestId(9), LaneKey { core: 1, interface: 2, secret: 3 });
    is(
        Request::OpenLane { request, wish: LaneWish::Udp { datagram_bytes: 4, window: 5 } },
        "0a 09000000 01 0400 05000000",
    );
    is(LaneWish::Shm, "02");
    is(
        Reply::Lane { key, offer: LaneOffer::Shm { path: "a".into() } },
        "0b 01 02000000 0300000000000000 02 0100000061",
    );
    is(LaneOffer::Udp { address: "a".into(), datagram_bytes: 4, window: 5 }, "01 0100000061 0400 05000000");
    is(Signal::Ack { datagrams: 1, lost: 2 }, "02 01000000 02000000");
    is(Signal::Wake, "03");
}

#[test]
fn the_messages_of_links_keep_their_bytes() {
    is(LinkMessage::Heartbeat { interval_ms: 5 }, "03 05000000");
    is(LinkMessage::Standby, "07");
    is(LinkMessage::Forget { id: TypeId(2) }, "0b 02000000");
    is(LinkMessage::Blocking { blocking: true }, "0c 01");
    count_from(15, [LinkMessage::Mark, LinkMessage::Marked]);
    is(Change::Edit { id: BoxId(3), edits: vec![] }, "01 03000000 00000000");
    is(Change::Remove { id: BoxId(3) }, "02 03000000");
    count_from(0, [Form::Range, Form::Listed, Form::Suffix, Form::Substring]);
    is(Step::Absent(true), "00 01");
    is(Step::Form(Form::Suffix), "01 02");
    is(Step::Low(Some(Item::Key(4))), "02 01 00 0400000000000000");
    is(Step::High(None), "03 00");
    for (step, tag) in [Step::List, Step::Unlist, Step::Except, Step::Unexcept].into_iter().zip(4..) {
        is(step(vec![]), &format!("0{tag} 00000000"));
    }
}
