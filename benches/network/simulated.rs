//! A workload in the simulator, measured as the paper measures it.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tamis_controlplane::tuning::Tuning;
use tamis_load::score::{Scorecard, Target, amount, figures, noted, table};
use tamis_simulator::{ClientId, Heard, Host, LinkTraffic, Observer, Path, World};
use tamis_wire::EventBuilder;
use tamis_wire::message::{Reply, Request, SubscriptionId};

use crate::workload::{self, Content, Filter, Update, Workload};

const PATH: Path = Path::with_delay(Duration::from_millis(10));
const TICK: Duration = Duration::from_millis(1);
/// Long enough for anything to cross the network and come back, several times over.
const SETTLING: Duration = Duration::from_secs(5);
const HEADS: [&str; 12] = [
    "Updates/s",
    "Budget",
    "Changed by",
    "Events/s per subscriber",
    "Latency, ms",
    "Update delay, ms",
    "Spurious/s per subscriber",
    "Acknowledged, ms",
    "Events/s on links",
    "Control messages/s",
    "Control bytes/s",
    "All bytes/s on links",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Update,
    /// A new subscription, and right behind it the end of the old one.
    Resubscription,
}

/// What the targets are about, for one row.
#[derive(Clone, Copy)]
struct Costs {
    bytes: f64,
    control_bytes: f64,
    acknowledgement_ms: f64,
}

pub fn measure(workload: Workload, rates: &[u64], [warm_up, duration]: [Duration; 2], card: &mut Scorecard) {
    let mut rows = vec![];
    for &rate in rates {
        // Each meets the same tree, the same events and the same changes.
        let default = Tuning::default().summary_budget;
        let variants = [(default, Method::Update), (default, Method::Resubscription), (1, Method::Update)];
        let [updated, resubscribed, coarse] = variants.map(|(budget, method)| {
            let mut run = Run::start(workload, budget);
            run.pass(rate, method, warm_up);
            let (figures, costs) = run.measure(rate, method, duration);
            let name = if method == Method::Update { "update" } else { "re-subscription" };
            rows.push(noted(format!("| {rate} | {budget} | {name} | {} |", figures.join(" | "))));
            costs
        });
        let ratios = [
            ("all bytes on links, against one lub", updated.bytes / coarse.bytes, 0.85),
            ("acknowledgement, against one lub", updated.acknowledgement_ms / coarse.acknowledgement_ms, 1.3),
            (
                "control bytes, against re-subscription",
                updated.control_bytes / resubscribed.control_bytes,
                0.5,
            ),
            (
                "acknowledgement, against that",
                updated.acknowledgement_ms / resubscribed.acknowledgement_ms,
                0.5,
            ),
        ];
        for (what, ratio, most) in ratios.into_iter().filter(|_| workload == Workload::Traffic) {
            card.judge(format!("Traffic at {rate} updates/s: {what}"), ratio, Target::AtMost(most), "×");
        }
    }
    println!(
        "{workload:?}, {duration:?} of virtual time for each row, after {warm_up:?}\n\n{}",
        table(&HEADS, &rows)
    );
}

struct Subscription {
    id: SubscriptionId,
    filter: Filter,
    /// When it changed and from what, until an event comes that only the new filter matches.
    changed: Option<(Duration, Filter)>,
}

#[derive(Default)]
struct Subscriber {
    types: Vec<usize>,
    /// By type.
    subscriptions: Vec<Option<Subscription>>,
    /// When each unanswered request was sent, if it brings a new filter.
    unanswered: std::collections::VecDeque<Option<Duration>>,
}

#[derive(Default)]
struct Mean {
    sum: Duration,
    count: u32,
}

impl Mean {
    fn add(&mut self, sample: Duration) {
        (self.sum, self.count) = (self.sum + sample, self.count + 1);
    }

    fn ms(&self) -> f64 {
        self.sum.as_secs_f64() * 1e3 / f64::from(self.count)
    }
}

#[derive(Default)]
struct Metrics {
    latency: Mean,
    update_delay: Mean,
    acknowledgement: Mean,
    spurious: u32,
}

/// The clients' side of a run. Subscribers connect first, so their ids are their numbers.
#[derive(Default)]
struct Audience {
    subscribers: Vec<Subscriber>,
    events: Vec<(Duration, Content)>,
    metrics: Metrics,
}

impl Observer for Audience {
    fn hear(&mut self, now: Duration, client: ClientId, heard: Heard<'_>) {
        match heard {
            Heard::Event(event) => {
                let (published, content) = &self.events[workload::number(event)];
                let subscription = &mut self.subscribers[client.0].subscriptions[content.of_type];
                let Some(subscription) = subscription.as_mut().filter(|it| it.filter.matches(content)) else {
                    return self.metrics.spurious += 1;
                };
                self.metrics.latency.add(now - *published);
                if let Some((changed, _)) = subscription.changed.take_if(|(_, old)| !old.matches(content)) {
                    self.metrics.update_delay.add(now - changed);
                }
            }
            Heard::Reply(Reply::Done { .. } | Reply::Waiting { .. }) => {
                let sent = self.subscribers.get_mut(client.0).and_then(|it| it.unanswered.pop_front()?);
                sent.into_iter().for_each(|sent| self.metrics.acknowledgement.add(now - sent));
            }
            Heard::Reply(Reply::Welcome { .. } | Reply::Type { .. } | Reply::Active { .. }) => {}
            other => panic!("nothing fails in this run, yet client {} heard {other:?}", client.0),
        }
    }
}

struct Run {
    workload: Workload,
    world: World,
    rng: Rng,
    audience: Audience,
    publishers: Vec<ClientId>,
    /// By type.
    builders: Vec<EventBuilder>,
    subscriptions_made: u64,
}

impl Run {
    fn start(workload: Workload, budget: u64) -> Self {
        let (mut world, mut audience) = (World::new(0), Audience::default());
        for router in 0..workload.routers() {
            world.start(router, Tuning { summary_budget: budget, ..Tuning::default() }, Host::IDEAL);
            workload.peers(router).into_iter().for_each(|peer| drop(world.add_peer(router, peer, PATH)));
        }
        world.run(SETTLING, &mut audience);
        let builders: Vec<_> = workload.schemas().into_iter().map(EventBuilder::new).collect();
        let subscribers: Vec<_> =
            workload.subscribers().into_iter().map(|at| world.connect(at, PATH)).collect();
        let publishers: Vec<_> =
            workload.publishers().into_iter().map(|at| world.connect(at, PATH)).collect();
        let rng = Rng::seed_from_u64(0);
        let mut run = Self { workload, world, rng, audience, publishers, builders, subscriptions_made: 0 };
        for ClientId(nth) in subscribers {
            let types = workload.draw_types_wanted(&mut run.rng);
            let subscriptions = run.builders.iter().map(|_| None).collect();
            run.audience.subscribers.push(Subscriber {
                types: types.clone(),
                subscriptions,
                ..Subscriber::default()
            });
            for of_type in types {
                let filter = workload.draw_filter(nth, &mut run.rng);
                let id = run.subscribe(nth, of_type, &filter);
                run.audience.subscribers[nth].subscriptions[of_type] =
                    Some(Subscription { id, filter, changed: None });
            }
        }
        for (nth, &publisher) in run.publishers.iter().enumerate() {
            for builder in &run.builders[workload.types_published_by(nth)] {
                run.world.ask(publisher, |request| Request::Advertise {
                    request,
                    schema: builder.schema().clone(),
                });
            }
        }
        run.world.run(SETTLING, &mut run.audience);
        run
    }

    fn measure(&mut self, rate: u64, method: Method, duration: Duration) -> ([String; 9], Costs) {
        let subscriptions =
            self.audience.subscribers.iter_mut().flat_map(|it| it.subscriptions.iter_mut().flatten());
        subscriptions.for_each(|subscription| subscription.changed = None);
        self.audience.metrics = Metrics::default();
        self.world.take_traffic();
        self.pass(rate, method, duration);
        let (traffic, metrics) = (self.world.take_traffic(), std::mem::take(&mut self.audience.metrics));
        self.world.run(SETTLING, &mut self.audience);
        assert!(
            self.audience.subscribers.iter().all(|it| it.unanswered.is_empty()),
            "requests are unanswered"
        );

        let seconds = duration.as_secs_f64();
        let each = |count: u32| figures(f64::from(count) / seconds / self.audience.subscribers.len() as f64);
        let LinkTraffic { events, control_messages, control_bytes, bytes, .. } = traffic;
        let costs = Costs {
            bytes: bytes as f64,
            control_bytes: control_bytes as f64,
            acknowledgement_ms: metrics.acknowledgement.ms(),
        };
        let [events, messages, control_bytes, bytes] =
            [events, control_messages, control_bytes, bytes].map(|it| amount(it as f64 / seconds));
        let [latency, delay, acknowledged] =
            [&metrics.latency, &metrics.update_delay, &metrics.acknowledgement]
                .map(|mean| figures(mean.ms()));
        let [delivered, spurious] = [metrics.latency.count, metrics.spurious].map(each);
        ([delivered, latency, delay, spurious, acknowledged, events, messages, control_bytes, bytes], costs)
    }

    fn pass(&mut self, rate: u64, method: Method, duration: Duration) {
        let due = |per_second: u64, tick: u64| (tick + 1) * per_second / 1_000 - tick * per_second / 1_000;
        for tick in 0..duration.as_millis() as u64 {
            (0..due(self.workload.events_per_second(), tick)).for_each(|_| self.publish());
            (0..due(self.workload.updates_per_second(rate), tick)).for_each(|_| self.change(method));
            self.world.run(TICK, &mut self.audience);
        }
    }

    fn publish(&mut self) {
        let number = self.audience.events.len();
        let publisher = number % self.publishers.len();
        let content = self.workload.draw_event(publisher, &mut self.rng);
        self.world
            .publish(self.publishers[publisher], content.build(number, &mut self.builders[content.of_type]));
        self.audience.events.push((self.world.now(), content));
    }

    fn change(&mut self, method: Method) {
        let nth = self.rng.random_range(0..self.audience.subscribers.len());
        let Subscriber { types, subscriptions, .. } = &mut self.audience.subscribers[nth];
        let of_type = types[self.rng.random_range(0..types.len())];
        let Some(Subscription { id: old_id, mut filter, .. }) = subscriptions[of_type].take() else { return };
        let changed = Some((self.world.now(), filter.clone()));
        let Update { text, params } = self.workload.change(nth, &mut filter, &mut self.rng);
        let (id, answer) = if method == Method::Update {
            self.world.ask(ClientId(nth), |request| Request::Update {
                request,
                id: old_id,
                filter: text,
                params,
            });
            (old_id, Some(self.world.now()))
        } else {
            let id = self.subscribe(nth, of_type, &filter);
            self.world.ask(ClientId(nth), |request| Request::Unsubscribe { request, id: old_id });
            (id, None)
        };
        let subscriber = &mut self.audience.subscribers[nth];
        subscriber.unanswered.push_back(answer);
        subscriber.subscriptions[of_type] = Some(Subscription { id, filter, changed });
    }

    fn subscribe(&mut self, nth: usize, of_type: usize, filter: &Filter) -> SubscriptionId {
        self.subscriptions_made += 1;
        let (id, type_name) =
            (SubscriptionId(self.subscriptions_made), self.builders[of_type].schema().name().into());
        let (filter, params) = (self.workload.text(filter), filter.params());
        self.world.ask(ClientId(nth), |request| Request::Subscribe {
            request,
            id,
            type_name,
            filter,
            params,
        });
        self.audience.subscribers[nth].unanswered.push_back(Some(self.world.now()));
        id
    }
}
