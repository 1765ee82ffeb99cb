//! How much one step of the control plane does, which is how long everyone else waits. It is driven by
//! hand, so these count steps and need no clock.

use std::time::{Duration, Instant};

use tamis_client::{Params, SubscriptionId};
use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::{Command, Ending, InterfaceId, Notice, Placement};
use tamis_kit::ticks::schema;
use tamis_wire::frame::Frame;
use tamis_wire::message::{Reply, Request, RequestId};

const REQUEST: RequestId = RequestId(0);
/// More steps than anything here takes.
const STEPS: usize = 500;

struct Plane(Control);

impl Plane {
    fn new(seed: u8) -> Self {
        Self(Control::new(String::new(), Tuning::default(), Placement::new(1), [seed; 32], Instant::now()))
    }

    fn accept(&mut self) -> InterfaceId {
        self.0.open(Origin::Accepted(String::new()), u64::MAX).unwrap()
    }

    fn client(&mut self) -> InterfaceId {
        let id = self.accept();
        self.ask(id, Request::Hello { features: 0, name: String::new(), token: None });
        id
    }

    fn ask(&mut self, from: InterfaceId, request: Request) {
        let mut frames = vec![];
        request.put_frame(&mut frames);
        self.0.handle_notice(from, Notice::Frames(frames));
    }

    fn subscribe(&mut self, from: InterfaceId, id: u64, filter: String) {
        let (id, type_name, params) = (SubscriptionId(id), "tick".to_owned(), Params::new());
        self.ask(from, Request::Subscribe { request: REQUEST, id, type_name, filter, params });
    }

    /// Returns the frames that it sends.
    fn step(&mut self) -> Vec<(InterfaceId, Vec<u8>)> {
        let commit = self.0.step();
        let sent = |(to, command)| {
            if let Command::Send(frames) | Command::Answer(frames) = command {
                Some((to, frames))
            } else {
                None
            }
        };
        commit.before.into_iter().chain(commit.after).filter_map(sent).collect()
    }

    /// Returns whom it acknowledges something to, once for each time.
    fn step_and_answer(&mut self) -> Vec<InterfaceId> {
        let mut answered = vec![];
        for (to, frames) in self.step() {
            let mut rest = &frames[..];
            while let Some(frame) = Frame::split_off(&mut rest) {
                answered.extend(
                    matches!(frame.decode(), Ok(Reply::Done { .. } | Reply::Active { .. })).then_some(to),
                );
            }
        }
        answered
    }

    fn settle(&mut self) {
        (0..STEPS).for_each(|_| drop(self.step()));
    }

    fn interests(&self) -> usize {
        self.0.view().type_named("tick").unwrap().interests
    }
}

/// Runs both, with `links` joining them.
fn exchange(planes: [&mut Plane; 2], links: [InterfaceId; 2]) {
    for from in (0..2).cycle().take(STEPS) {
        for (_, frames) in planes[from].step().into_iter().filter(|(to, _)| *to == links[from]) {
            planes[1 - from].0.handle_notice(links[1 - from], Notice::Frames(frames));
        }
    }
}

fn huge() -> String {
    Vec::from_iter((0..6_000).map(|n| format!("n = {n} AND source = {n}"))).join(" OR ")
}

#[test]
fn clients_that_keep_changing_huge_filters_delay_another_by_one_change() {
    let mut plane = Plane::new(0);
    plane.0.operate(|it| it.declare(schema().into())).unwrap();
    let (heavy, light) = ([(); 3].map(|()| plane.client()), plane.client());
    heavy.iter().for_each(|&client| plane.subscribe(client, 0, huge()));
    plane.settle();
    for client in heavy.repeat(20) {
        plane.ask(
            client,
            Request::Update { request: REQUEST, id: SubscriptionId(0), filter: None, params: Params::new() },
        );
    }
    for id in 0..5 {
        plane.subscribe(light, id, "n = 1".to_owned());
        let answered = [plane.step_and_answer(), plane.step_and_answer()].concat();
        assert!(answered.len() == 2 && answered.contains(&light), "{answered:?}");
    }
}

#[test]
fn huge_filters_come_into_force_and_go_one_in_a_step() {
    let mut plane = Plane::new(0);
    let client = plane.client();
    (0..3).for_each(|id| plane.subscribe(client, id, huge()));
    plane.settle();
    plane.0.operate(|it| it.declare(schema().into())).unwrap();
    assert_eq!([plane.step_and_answer(), plane.step_and_answer()].concat(), []);
    assert_eq!(plane.step_and_answer(), [client; 3]);
    plane.0.handle_notice(client, Notice::Ended(Ending::Closed));
    for left in [2, 1, 0] {
        plane.step();
        assert_eq!(plane.interests(), left);
    }
}

#[test]
fn a_dead_link_s_boxes_go_a_few_in_a_step() {
    const BOXES: usize = 2_000;
    let (mut source, mut sink) = (Plane::new(1), Plane::new(2));
    sink.0.operate(|it| it.add_peer("source:1")).unwrap();
    let links = [source.accept(), sink.0.open(Origin::Dialled("source:1".to_owned()), u64::MAX).unwrap()];
    let (publisher, subscriber) = (source.client(), sink.client());
    source.ask(publisher, Request::Advertise { request: REQUEST, schema: schema().into() });
    (0..BOXES as u64).for_each(|n| sink.subscribe(subscriber, n, format!("n = {n} AND source = {n}")));
    exchange([&mut source, &mut sink], links);
    assert_eq!(source.interests(), BOXES);

    source.0.handle_notice(links[0], Notice::Ended(Ending::Closed));
    source.step();
    assert!(source.interests() >= BOXES - Tuning::default().snapshot_changes as usize);
    assert_eq!(source.0.view().overview().subscriptions, 0);
    source.settle();
    assert_eq!(source.interests(), 0);
}

#[test]
fn a_hello_that_waits_for_its_turn_does_not_time_out() {
    let mut plane = Plane::new(0);
    let crowd = [(); 1_000].map(|()| plane.client());
    plane.0.set_time(Instant::now() + Duration::from_secs(60));
    plane.settle();
    assert_eq!(plane.0.view().connections(0).filter(|view| view.phase == "client").count(), crowd.len());
}
