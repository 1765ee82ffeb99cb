//! A core's round is bounded, and a subscriber with costly filters waits for them alone. The forwarder is
//! driven by hand, so these count rounds and need no clock.

mod common;

use std::sync::Arc;
use std::time::Duration;

use tamis_dataplane::counters::Traffic;
use tamis_dataplane::{Command, Forwarder, InterfaceId, Notice, Placement, Role, Routes, Settings};
use tamis_index::{Entry, Writer};
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{Loss, OnSlow, Reply};
use tamis_wire::testing::{Rng, compile};
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value};

use self::common::SETTINGS;

const TYPE: TypeId = TypeId(0);
const PUBLISHER: InterfaceId = InterfaceId(0);
const COSTLY: InterfaceId = InterfaceId(1);
const BYSTANDER: InterfaceId = InterfaceId(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Got {
    Event(u64),
    Gap(Option<u64>),
    Reply,
}

struct Rig {
    forwarder: Forwarder,
    writer: Writer,
    routes: Routes,
    schema: Arc<Schema>,
    traffic: Vec<Arc<Traffic>>,
}

impl Rig {
    /// So many clients, each of which may publish.
    fn new(clients: u32, settings: Settings) -> Self {
        let fields = ["n", "key"].map(|name| Field::required(name, FieldType::U64));
        let (schema, mut writer) = (Arc::new(Schema::new("t", fields.into()).unwrap()), Writer::with_seed(0));
        writer.declare(TYPE, schema.clone());
        let routes = Routes::new(writer.snapshot(), Writer::new().snapshot());
        let forwarder = Forwarder::new(
            0,
            Placement::new(1),
            settings,
            Arc::default(),
            Arc::default(),
            Default::default(),
        );
        let traffic = (0..clients).map(|_| Arc::default()).collect();
        let mut rig = Self { forwarder, writer, routes, schema, traffic };
        for id in (0..clients).map(InterfaceId) {
            rig.command(id, Command::Open(rig.traffic[id.0 as usize].clone()));
            rig.command(id, Command::Role(Role::Client));
            rig.command(id, Command::Admit(TYPE, Some(TYPE)));
            rig.forwarder.handle_bytes(&rig.routes, id, &PREAMBLE);
            assert_eq!(rig.bytes_for(id), PREAMBLE);
        }
        rig
    }

    fn command(&mut self, id: InterfaceId, command: Command) {
        self.forwarder.handle_command(&self.routes, id, command);
    }

    /// Its expressions are residuals, as they are in a type with no room for derived keys.
    fn subscribe(&mut self, id: InterfaceId, filter: &str) -> Entry {
        let mut form = compile(&self.schema, filter).normalize();
        form.terms.iter_mut().for_each(|term| term.move_keys(&form.keys, |_| None));
        self.writer.insert(TYPE, id, form)
    }

    /// Filters that no index can serve, and that match no event.
    fn burden(&mut self, id: InterfaceId, filters: u64) {
        for k in 1..=filters {
            self.subscribe(id, &format!("(n * {k} + key) % {} = key + 1000000", 1_000 + k));
        }
    }

    fn remove(&mut self, id: InterfaceId, entry: Entry) {
        self.writer.remove(entry);
        self.traffic[id.0 as usize].filters_removed_in.set(self.routes.version + 1);
    }

    fn commit(&mut self) {
        while self.writer.maintain() {}
        self.routes.filters = self.writer.snapshot();
        self.routes.version += 1;
    }

    fn publish(&mut self, from: InterfaceId, numbers: impl IntoIterator<Item = u64>) {
        let (mut builder, mut frames) = (EventBuilder::new(self.schema.clone()), vec![]);
        for n in numbers {
            builder.put("n", n).unwrap().put("key", n % 10).unwrap();
            put_event(TYPE, builder.finish().unwrap().as_bytes(), &mut frames);
        }
        self.forwarder.handle_bytes(&self.routes, from, &frames);
    }

    fn round(&mut self) {
        self.forwarder.end_round(&self.routes, Duration::default);
        while self.forwarder.poll_attention().is_some() {}
    }

    /// Returns how many rounds it took.
    fn finish(&mut self) -> usize {
        let mut rounds = 0;
        while self.forwarder.has_work() {
            self.round();
            rounds += 1;
        }
        rounds
    }

    fn bytes_for(&mut self, id: InterfaceId) -> Vec<u8> {
        let mut bytes = vec![];
        while let Some(parcel) = self.forwarder.poll_parcel(id) {
            let start = bytes.len();
            parcel.slices().for_each(|slice| bytes.extend_from_slice(slice));
            self.forwarder.handle_sent(&self.routes, id, parcel, Some(bytes.len() - start));
        }
        bytes
    }

    fn parse(&self, mut bytes: &[u8]) -> Vec<Got> {
        let got = |frame: Frame<'_>| match frame.header.kind() {
            Kind::EVENT => match Event::parse(&self.schema, frame.body).unwrap().field("n") {
                Some(Value::UInt(n)) => Got::Event(n),
                other => panic!("{other:?}"),
            },
            Kind::GAP => Got::Gap(frame.decode::<Loss>().unwrap().count),
            _ => Got::Reply,
        };
        let all = std::iter::from_fn(|| Frame::split_off(&mut bytes)).map(got).collect();
        assert!(bytes.is_empty(), "the stream ends inside a frame");
        all
    }

    fn read(&mut self, id: InterfaceId) -> Vec<Got> {
        let bytes = self.bytes_for(id);
        self.parse(&bytes)
    }
}

fn events(numbers: impl IntoIterator<Item = u64>) -> Vec<Got> {
    numbers.into_iter().map(Got::Event).collect()
}

fn reply() -> Vec<u8> {
    Reply::Heartbeat.to_frame()
}

#[test]
fn a_bystander_is_served_in_the_round_while_a_costly_subscriber_takes_many() {
    let mut rig = Rig::new(3, SETTINGS);
    rig.burden(COSTLY, 3_000);
    rig.subscribe(COSTLY, "(n * 1 + key) % 7 = key");
    rig.subscribe(BYSTANDER, "(n * 1 + key) % 2 = 0 AND n % 3 = key % 3 - key % 3");
    rig.commit();
    rig.publish(PUBLISHER, 0..200);
    rig.round();
    assert_eq!(rig.read(BYSTANDER), events((0..200).step_by(3)));
    assert!(rig.finish() > 20);
    assert_eq!(rig.read(COSTLY), events((0..200).filter(|n| (n + n % 10) % 7 == n % 10)));
    let [costly, bystander] = [1, 2].map(|nth| &rig.traffic[nth].flow);
    assert_eq!([costly.events_deferred.get(), bystander.events_deferred.get()], [200, 0]);
    assert!(costly.residual_work.get() > 100 * bystander.residual_work.get().max(1));
}

#[test]
fn deferred_or_not_each_subscriber_gets_what_its_filters_match_in_order() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(5, Settings { residual_share: [0, 20, 256][rng.usize(..3)], ..SETTINGS });
        let wishes = [1, 2, 3, 4].map(|id| {
            let (modulus, least) = (rng.u64(2..9), rng.u64(..2_000));
            rig.subscribe(InterfaceId(id), &format!("(n * 3 + key) % {modulus} = key AND n >= {least}"));
            rig.subscribe(InterfaceId(id), &format!("key = {id}"));
            rig.burden(InterfaceId(id), [0, 0, 30, 100][rng.usize(..4)]);
            move |n: &u64| n % 10 == u64::from(id) || ((n * 3 + n % 10) % modulus == n % 10 && *n >= least)
        });
        rig.commit();
        let mut published = 0;
        while published < 3_000 {
            let count = rng.u64(1..100);
            rig.publish(PUBLISHER, published..published + count);
            published += count;
            (0..rng.usize(..2)).for_each(|_| rig.round());
        }
        rig.finish();
        for (id, wish) in (1..).map(InterfaceId).zip(wishes) {
            assert_eq!(rig.read(id), events((0..published).filter(wish)), "seed {seed}");
        }
    }
}

#[test]
fn an_answer_overtakes_untested_events_and_none_of_the_old_filter_follows_it() {
    let mut rig = Rig::new(2, SETTINGS);
    rig.burden(COSTLY, 20_000);
    let old = rig.subscribe(COSTLY, "(n * 1 + key) % 20 < key + 2");
    rig.commit();
    rig.publish(PUBLISHER, 0..40);
    rig.command(COSTLY, Command::Answer(reply()));
    rig.round();
    rig.remove(COSTLY, old);
    rig.subscribe(COSTLY, "(n * 1 + key) % 20 = key + 0 * n");
    rig.commit();
    rig.round();
    rig.command(COSTLY, Command::Send(reply()));
    rig.publish(PUBLISHER, [40]);
    rig.finish();
    let mut got = rig.read(COSTLY);
    got.retain(|&it| it != Got::Event(1));
    assert_eq!(got, [Got::Reply, Got::Event(0), Got::Event(20), Got::Reply, Got::Event(40)]);
}

#[test]
fn an_event_that_matches_both_filters_survives_an_update_in_the_middle_of_its_trial() {
    let mut interrupted = 0;
    for position in [0, 5_000, 10_000, 15_000, 20_000] {
        let mut rig = Rig::new(2, Settings { residual_share: 0, ..SETTINGS });
        rig.burden(COSTLY, position);
        let old = rig.subscribe(COSTLY, "(n * 1 + key) % 50 = key * 2");
        rig.burden(COSTLY, 20_000 - position);
        rig.commit();
        rig.publish(PUBLISHER, [3]);
        rig.round();
        interrupted += usize::from(rig.forwarder.has_work());
        rig.subscribe(COSTLY, "(n * 2 + key) % 50 = key * 3");
        rig.remove(COSTLY, old);
        rig.commit();
        rig.finish();
        assert_eq!(rig.read(COSTLY), [Got::Event(3)], "{position}");
    }
    assert!(interrupted > 0);
}

#[test]
fn a_full_backlog_is_under_its_subscriber_s_policy() {
    for policy in [OnSlow::Drop, OnSlow::Disconnect, OnSlow::Block] {
        let mut rig = Rig::new(2, Settings { queue_bytes: 8 << 10, residual_share: 0, ..SETTINGS });
        rig.subscribe(COSTLY, "(n * 1 + key) % 2 = key - key");
        rig.command(COSTLY, Command::OnSlow(policy.clone()));
        rig.commit();
        rig.publish(PUBLISHER, 0..1_024);
        assert_eq!(rig.forwarder.wants_bytes(PUBLISHER), policy != OnSlow::Block);
        rig.finish();
        let (got, has_ended) = (rig.read(COSTLY), rig.forwarder.poll_notices().count() > 0);
        assert!(rig.forwarder.wants_bytes(PUBLISHER) && has_ended == (policy == OnSlow::Disconnect));
        let drops = &rig.traffic[1].drops;
        match policy {
            OnSlow::Block => assert_eq!(got, events(0..1_024)),
            OnSlow::Disconnect => {
                assert_eq!((got, drops.closing.get() + drops.untested.get()), (vec![], 1_024))
            }
            _ => {
                let kept = got.len() as u64 - 1;
                assert_eq!(got, [events(0..kept), vec![Got::Gap(None)]].concat());
                assert_eq!(drops.untested.get(), 1_024 - kept);
            }
        }
    }
}

#[test]
fn a_flood_is_spread_over_rounds_and_its_end_follows_its_last_event() {
    const EVENTS: u64 = 20_000;
    let mut rig = Rig::new(103, SETTINGS);
    (3..103).for_each(|id| _ = rig.subscribe(InterfaceId(id), &format!("n < {EVENTS}")));
    rig.subscribe(BYSTANDER, &format!("n = {EVENTS}"));
    rig.commit();
    rig.publish(PUBLISHER, 0..EVENTS);
    rig.forwarder.handle_end(&rig.routes, PUBLISHER, None);
    rig.publish(BYSTANDER, [EVENTS]);
    rig.round();
    assert_eq!(rig.read(BYSTANDER), events([EVENTS]));
    assert!(rig.traffic[0].flow.events_in.get() < EVENTS / 4 && !rig.forwarder.wants_bytes(PUBLISHER));
    assert_eq!(rig.forwarder.poll_notices().count(), 0);
    rig.finish();
    assert!(matches!(rig.forwarder.poll_notices().next(), Some((PUBLISHER, Notice::Ended(_)))));
    (3..103).for_each(|id| assert_eq!(rig.read(InterfaceId(id)), events(0..EVENTS)));
}

#[test]
fn answers_do_not_end_conflation_and_it_keeps_to_the_limit_on_queues() {
    for (field, limit) in [("key", 1 << 20), ("n", 128 << 10)] {
        let mut rig = Rig::new(2, Settings { queue_bytes: limit, ..SETTINGS });
        rig.subscribe(COSTLY, "");
        rig.command(COSTLY, Command::OnSlow(OnSlow::Conflate(field.into())));
        rig.commit();
        rig.publish(PUBLISHER, 0..1_000);
        let parcel = rig.forwarder.poll_parcel(COSTLY).unwrap();
        for batch in 1..=20 {
            rig.publish(PUBLISHER, batch * 1_000..(batch + 1) * 1_000);
            rig.command(COSTLY, Command::Answer(reply()));
            rig.round();
        }
        assert!(rig.traffic[1].queued_bytes.get() <= limit as u64 + 1_024);
        rig.forwarder.handle_sent(&rig.routes, COSTLY, parcel, Some(0));
        let got = rig.read(COSTLY);
        assert!(matches!(got[1_000], Got::Gap(Some(17_000..))), "{:?}", got[1_000]);
        if field == "key" {
            assert_eq!(got[1_001..], [events(20_990..21_000), vec![Got::Reply; 20]].concat());
        }
    }
}

#[test]
fn a_queue_is_cut_between_two_frames_and_says_how_many_events_went() {
    const EVENTS: u64 = 10_000;
    for sent in [0, 1, 5_001, 16 << 10, 100_003] {
        let mut rig = Rig::new(2, SETTINGS);
        rig.subscribe(COSTLY, "");
        rig.commit();
        (0..EVENTS / 100).for_each(|batch| rig.publish(PUBLISHER, batch * 100..(batch + 1) * 100));
        let parcel = rig.forwarder.poll_parcel(COSTLY).unwrap();
        let mut bytes = Vec::from_iter(parcel.slices()).concat()[..sent].to_vec();
        rig.command(COSTLY, Command::Close);
        rig.command(COSTLY, Command::Truncate(reply()));
        rig.forwarder.handle_sent(&rig.routes, COSTLY, parcel, Some(sent));
        bytes.extend(rig.bytes_for(COSTLY));
        assert!(bytes.len() < sent + (40 << 10));
        let got = rig.parse(&bytes);
        let kept = got.len() as u64 - 2;
        assert_eq!(got, [events(0..kept), vec![Got::Gap(Some(EVENTS - kept)), Got::Reply]].concat());
        assert_eq!(rig.traffic[1].drops.closing.get(), EVENTS - kept);
    }
}
