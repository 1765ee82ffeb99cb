//! A chain of routers, and a record of what its clients hear.

use std::sync::Arc;
use std::time::Duration;

use tamis_controlplane::admin::LinkView;
use tamis_controlplane::tuning::Tuning;
use tamis_simulator::{ClientId, Heard, Host, LinkTraffic, Observer, Path, World};
use tamis_wire::filter::Params;
use tamis_wire::message::{Reply, Request, SubscriptionId};
use tamis_wire::{EventBuilder, Field, FieldType, Schema};

pub const LINK: Path = Path::with_delay(Duration::from_millis(10));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Got {
    Event,
    Gap,
    Done,
    Waiting,
    Active,
    Refused,
}

#[derive(Default)]
struct Record(Vec<(ClientId, Got)>);

impl Observer for Record {
    fn hear(&mut self, _: Duration, client: ClientId, heard: Heard<'_>) {
        let got = match heard {
            Heard::Event(_) => Got::Event,
            Heard::Gap(..) => Got::Gap,
            Heard::Reply(Reply::Done { .. }) => Got::Done,
            Heard::Reply(Reply::Waiting { .. }) => Got::Waiting,
            Heard::Reply(Reply::Active { .. }) => Got::Active,
            Heard::Reply(Reply::Refused { .. }) => Got::Refused,
            _ => return,
        };
        self.0.push((client, got));
    }
}

/// The type `point`, with these optional fields added.
pub fn point(added: &[&str]) -> Arc<Schema> {
    let added = added.iter().map(|&name| Field::optional(name, FieldType::I64));
    let fields = ["x", "y"].map(|name| Field::required(name, FieldType::I64)).into_iter().chain(added);
    Arc::new(Schema::new("point", fields.collect()).unwrap())
}

pub struct Scene {
    pub world: World,
    record: Record,
    subscriptions: u64,
}

impl Scene {
    /// Routers that each dial the one before, and have yet to link.
    pub fn starting(seed: u64, routers: usize, tuning: Tuning) -> Self {
        Self::starting_on(seed, &vec![Host::IDEAL; routers], LINK, tuning)
    }

    pub fn starting_on(seed: u64, hosts: &[Host], link: Path, tuning: Tuning) -> Self {
        let mut world = World::new(seed);
        hosts.iter().enumerate().for_each(|(router, &host)| world.start(router, tuning, host));
        (1..hosts.len()).for_each(|router| drop(world.add_peer(router, router - 1, link)));
        Self { world, record: Record::default(), subscriptions: 0 }
    }

    pub fn chain(routers: usize, tuning: Tuning) -> Self {
        let mut scene = Self::starting(0, routers, tuning);
        scene.settle();
        scene
    }

    /// Returns what crossed links meanwhile.
    pub fn pass(&mut self, milliseconds: u64) -> LinkTraffic {
        self.world.run(Duration::from_millis(milliseconds), &mut self.record);
        self.world.take_traffic()
    }

    pub fn settle(&mut self) -> LinkTraffic {
        self.pass(2_000)
    }

    pub fn client(&mut self, router: usize) -> ClientId {
        self.world.connect(router, Path::with_delay(Duration::ZERO))
    }

    pub fn publisher(&mut self, router: usize, schema: Arc<Schema>) -> ClientId {
        let client = self.client(router);
        self.world.ask(client, |request| Request::Advertise { request, schema });
        client
    }

    pub fn publish(&mut self, publisher: ClientId, x: i64) {
        let mut builder = EventBuilder::new(point(&[]));
        self.world.publish(publisher, builder.put("x", x).unwrap().put("y", 0).unwrap().finish().unwrap());
    }

    pub fn subscribe(&mut self, client: ClientId, filter: &str) -> SubscriptionId {
        self.subscriptions += 1;
        let (id, filter, params) = (SubscriptionId(self.subscriptions), filter.to_owned(), Params::new());
        self.world.ask(client, |request| Request::Subscribe {
            request,
            id,
            type_name: "point".into(),
            filter,
            params,
        });
        id
    }

    pub fn update(&mut self, client: ClientId, id: SubscriptionId, filter: &str) {
        let (filter, params) = (Some(filter.to_owned()), Params::new());
        self.world.ask(client, |request| Request::Update { request, id, filter, params });
    }

    /// What a client has heard since it was last asked.
    pub fn heard(&mut self, client: ClientId) -> Vec<Got> {
        self.record.0.extract_if(.., |(by, _)| *by == client).map(|(_, got)| got).collect()
    }

    /// The sum of one count over a router's links.
    pub fn total(&mut self, router: usize, count: fn(&LinkView) -> usize) -> usize {
        self.world.control(router).view().links().iter().map(count).sum()
    }
}
