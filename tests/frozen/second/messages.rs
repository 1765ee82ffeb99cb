//! The messages and tags that version 2 added.

use std::time::{Duration, SystemTime};

use tamis_wire::codec::Bytes;
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::filter::derived::Reading;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Cursor, Mark, Pass, Since, SourceProgress, Until};
use tamis_wire::message::lane::{LaneKey, LinkLane, Signal};
use tamis_wire::message::link::{CostedState, LinkMessage, LinkState, RouterId};
use tamis_wire::message::progress::{Progress, Stamp, StreamProgress};
use tamis_wire::message::repair::{Begin, Fetch, Hole, LinkMark, OriginNews, OriginState, Page, Publisher};
use tamis_wire::message::values::{Answer, Ask, Version, Viewing};
use tamis_wire::message::{
    self, Code, GapReason, OnSlow, Refusal, Reply, Request, RequestId, SubscriptionId,
};
use tamis_wire::summary::Change;
use tamis_wire::{FieldId, FieldType};

use crate::messages::{count_from, is};

const STAMP: Stamp =
    Stamp { epoch: 1, core: 2, stream: 3, token: 4, source: 5, number: 6, arrival: 7, time_ns: 8 };
const STAMP_HEX: &str = "0100000000000000 02 03000000 04000000 0500000000000000 \
    0600000000000000 0700000000000000 0800000000000000";
const PROGRESS_HEX: &str = "0100000000000000 01000000 0200000000000000 01000000 03000000 04 0500000000000000 \
    0600000000000000 0700000000000000 01 00 0800000000000000";

fn progress() -> Progress {
    let (arrivals, ahead) = (vec![2], vec![StreamProgress { stream: 3, core: 4, next: 5 }]);
    Progress {
        epoch: 1,
        arrivals,
        ahead,
        since_ns: 6,
        time_ns: 7,
        is_remote: true,
        is_ended: false,
        version: 8,
    }
}

#[test]
fn features_codes_and_reasons_keep_their_numbers() {
    use message::{DERIVED_KEYS, HEARTBEATS, HISTORY, REPAIR, REVISIONS, VALUES, WANTS_LANE};
    let features = [HEARTBEATS, DERIVED_KEYS, HISTORY, REPAIR, VALUES, REVISIONS, WANTS_LANE];
    assert_eq!(features, [1, 2, 4, 8, 16, 32, 64]);
    count_from(13, [Code::Storage]);
    count_from(7, [GapReason::History, GapReason::Restart]);
    count_from(4, [OnSlow::CatchUp]);
    count_from(11, [FieldType::Json]);
}

#[test]
fn requests_keep_their_bytes() {
    let (request, time) = (RequestId(9), SystemTime::UNIX_EPOCH + Duration::from_nanos(3));
    is(
        Request::Heartbeat { taken_bytes: 1, interval_ms: 2, wants_reply: true },
        "0b 0100000000000000 02000000 01",
    );
    is(Request::Follow { request, since: Since::Start, until: Until::Never }, "0c 09000000 01 00");
    is(Request::Read { request }, "0d 09000000");
    is(
        Request::SubscribeAll { request, prefix: "a".into(), filter: "b".into(), params: Default::default() },
        "0e 09000000 0100000061 0100000062 00000000",
    );
    is(Request::Source { request, name: "a".into() }, "0f 09000000 0100000061");
    is(Request::DurableSync { request }, "10 09000000");
    is(
        Request::View { request, viewing: Viewing { is_current: true, every: Duration::from_nanos(2) } },
        "11 09000000 01 0200000000000000",
    );
    is(Since::Now, "00");
    is(Since::Ago(Duration::from_nanos(3)), "02 0300000000000000");
    is(Since::Time(time), "03 0300000000000000");
    is(Until::Now, "01");
    is(Until::Time(time), "02 0300000000000000");
    let mut cursor = Cursor::default();
    (cursor.origins, cursor.sources) = (vec![progress()], vec![SourceProgress { name: "a".into(), next: 2 }]);
    is(Since::Cursor(cursor), &format!("04 01000000 {PROGRESS_HEX} 00 01000000 0100000061 0200000000000000"));
}

#[test]
fn replies_and_marks_keep_their_bytes() {
    is(Reply::Heartbeat, "0c");
    is(
        Reply::Pass(Pass { since_ns: 1, signer: 2, signature: vec![3] }),
        "0d 0100000000000000 0200000000000000 01000000 03",
    );
    is(
        Reply::Matched { id: SubscriptionId(8), prefix: "a".into(), type_name: "b".into() },
        "0e 0800000000000000 0100000061 0100000062",
    );
    is(
        Reply::Source { next: Some(1), repeats: 2, is_shared: true },
        "0f 01 0100000000000000 0200000000000000 01",
    );
    is(Reply::Stored { request: RequestId(9), refusal: None }, "10 09000000 00");
    is(
        Mark::At { stamp: STAMP, source: "a".into(), is_ordered: true },
        &format!("01 {STAMP_HEX} 0100000061 01"),
    );
    is(Mark::Unnumbered, "02");
    is(
        Mark::Covered { origins: vec![progress()], sources: vec![], forgotten: vec![9] },
        &format!("03 01000000 {PROGRESS_HEX} 00000000 01000000 0900000000000000"),
    );
    count_from(4, [Mark::Level, Mark::End]);
    is(Mark::Number(1), "06 0100000000000000");
    is(Mark::EmptyUntil(1), "07 0100000000000000");
    is(Mark::Resent(1), "08 0100000000000000");
    is(Mark::Origin { epoch: 1, name: "a".into() }, "09 0100000000000000 0100000061");
    is(Mark::Current, "0a");
}

#[test]
fn the_messages_of_repair_keep_their_bytes() {
    let (router, name) = (RouterId(1), "a".to_owned());
    let state = LinkState { router, version: 2, name: name.clone(), links: vec![] }.into();
    is(
        LinkMessage::CostedStates { states: vec![CostedState { state, costs: vec![] }] },
        "11 01000000 0100000000000000 0200000000000000 0100000061 00000000 00000000",
    );
    let state = OriginState {
        router,
        version: 2,
        name,
        epoch: 3,
        earlier_epochs: vec![4],
        key: vec![5],
        active_since_ns: Some(6),
        publishers: vec![Publisher { type_digest: 7, source: 8 }],
        finished: vec![9],
        last: None,
    };
    is(
        LinkMessage::Origins { origins: vec![OriginNews { state: state.into(), clock_ns: 1, absent_ms: 2 }] },
        "12 01000000 0100000000000000 0200000000000000 0100000061 0300000000000000 \
         01000000 0400000000000000 01000000 05 01 0600000000000000 \
         01000000 0700000000000000 0800000000000000 01000000 0900000000000000 00 \
         0100000000000000 0200000000000000",
    );
    is(LinkMessage::Join { serial: 9, progress: progress() }, &format!("13 0900000000000000 {PROGRESS_HEX}"));
    is(LinkMessage::Leave { origin: 1 }, "14 0100000000000000");
    let (begin, from, end) = (Begin::Oldest, progress(), vec![4]);
    let fetch = Fetch { origin: 1, begin, from, stream: 2, until_ns: 3, end, live_since_ns: 5, bytes: 6 };
    is(
        LinkMessage::Fetch { id: 9, fetch: fetch.into() },
        &format!(
            "15 0900000000000000 0100000000000000 00 {PROGRESS_HEX} \
             02000000 0300000000000000 01000000 0400000000000000 0500000000000000 06000000"
        ),
    );
    is(Begin::Time { is_owed: true }, "01 01");
    is(Begin::Progress { forgiven: vec![1] }, "02 01000000 0100000000000000");
    is(LinkMessage::Finished { origin: 1 }, "16 0100000000000000");
    is(LinkMessage::BlockingTypes { ids: vec![TypeId(2)] }, "17 01000000 02000000");
    is(Hole::harmless(1, 2), "05 01 0000000000000000 0100000000000000 0200000000000000");
}

#[test]
fn the_marks_of_links_keep_their_bytes() {
    is(
        LinkMark::At { slot: 1, fetch: None, stamp: STAMP, source: "a".into() },
        &format!("01 0100 00 {STAMP_HEX} 0100000061"),
    );
    is(LinkMark::Onward { slot: 1, number: 2, arrival: 3, time_ns: 4 }, "02 0100 02000000 03000000 04000000");
    is(LinkMark::Unnumbered, "03");
    is(LinkMark::Covered { origin: 1, core: 2, arrival: 3 }, "04 0100000000000000 02 0300000000000000");
    is(LinkMark::Joined { origin: 1, serial: 2 }, "05 0100000000000000 0200000000000000");
    let page = Page { epoch: 2, arrivals: vec![3], end: vec![], is_last: true, forgiven: vec![] };
    is(
        LinkMark::Page { fetch: 1, page: Some(page) },
        "06 0100000000000000 01 0200000000000000 01000000 0300000000000000 00000000 01 00000000",
    );
    is(LinkMark::Hold { origin: 1, stream: 2, is_held: true }, "07 0100000000000000 02000000 01");
    is(LinkMark::Taken { bytes: 1 }, "08 0100000000000000");
}

#[test]
fn the_messages_of_current_values_keep_their_bytes() {
    is(
        LinkMessage::Ask { feed: 1, ask: Ask::Open { type_id: TypeId(2) } },
        "18 0100000000000000 01 02000000",
    );
    is(Ask::Close, "02");
    let conditions = vec![Condition { field: FieldId(3), absent: false, values: Values::Any }];
    is(
        Ask::View { id: 1, serial: 2, boxes: vec![FilterBox { conditions }] },
        "03 0100000000000000 0200000000000000 01000000 01000000 0300 00 01",
    );
    is(Ask::Forget { id: 1 }, "04 0100000000000000");
    is(Ask::Claims { items: Bytes(vec![2]) }, "05 01000000 02");
    is(Ask::Reclaim, "06");
    is(Ask::Taken { bytes: 1, is_full: true }, "07 01000000 01");
    is(LinkMessage::Answer { feed: 1, answer: Answer::Refused }, "19 0100000000000000 01");
    is(Answer::Changes { items: Bytes(vec![2]) }, "02 01000000 02");
    is(Answer::Level { id: 1, serial: 2 }, "03 0100000000000000 0200000000000000");
    is(
        Answer::Ended { id: 1, serial: 2, refusal: Refusal::new(Code::Limit, "a") },
        "04 0100000000000000 0200000000000000 07 0100000061",
    );
    is(Answer::Taken { view_bytes: 1, claim_bytes: 2 }, "05 01000000 02000000");
    is(Version { clock_ns: 1, origin: 2 }, "0100000000000000 0200");
}

#[test]
fn the_conditions_of_a_view_keep_their_bytes() {
    let text = || b"a"[..].into();
    count_from(0, [Values::Nothing, Values::Any]);
    is(Values::Range { low: 1, high: 2 }, "02 0100000000000000 0200000000000000");
    is(Values::Keys([1, 2].into()), "03 02000000 0100000000000000 0200000000000000");
    is(
        Values::RangeExcept { low: 1, high: 3, except: [2].into() },
        "04 0100000000000000 0300000000000000 01000000 0200000000000000",
    );
    is(Values::Texts([text()].into()), "05 01000000 0100000061");
    is(Values::TextsExcept([text()].into()), "06 01000000 0100000061");
    is(Values::TextRange { low: text(), high: None }, "07 0100000061 00");
    is(Values::Suffix(text()), "08 0100000061");
    is(Values::Substring(text()), "09 0100000061");
}

#[test]
fn derived_keys_and_lanes_keep_their_bytes() {
    is(
        Change::Key { field: FieldId::derived(0), reading: Reading::Value, expression: "a".into() },
        "03 0004 00 0100000061",
    );
    count_from(1, [Reading::ExactSum, Reading::BelowSum, Reading::AboveSum]);
    is(Signal::Missing { from: 1, until: 2 }, "04 01000000 02000000");
    let lane = LinkLane { key: LaneKey { core: 1, interface: 2, secret: 3 }, datagram_bytes: 4, window: 5 };
    is(LinkMessage::Lane { lane, port: 6 }, "1a 01 02000000 0300000000000000 0400 05000000 0600");
}
