//! The trading workload on 20 real routers, with every delivery checked afterwards.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use hdrhistogram::Histogram;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tamis_client::{Client, EventBuilder, Message, Publication, Schema, SubscriptionId};
use tamis_kit::process::{PATIENCE, Router};
use tamis_load::latency;

use crate::workload::{self, Content, Filter, Update, Workload};

const TRADING: Workload = Workload::Trading;
const UPDATES_PER_SUBSCRIBER: u64 = 50;
/// One publisher's events stay in order, so an event of this type marks the end of them.
const BELL: &str = "bell";

struct Version {
    filter: Filter,
    /// How many updates its subscriber had sent once it was.
    sent: usize,
}

struct Subscriber {
    client: Client,
    wanted: Vec<(usize, SubscriptionId)>,
    /// By type.
    versions: Vec<Vec<Version>>,
    /// When each update was sent.
    sent: Vec<Instant>,
    /// For each update that has been acknowledged, how many events had been published by then.
    acknowledged: Vec<usize>,
    /// Each event's number, and how many updates had been sent when it came.
    received: Vec<(u32, u32)>,
    bells: usize,
}

struct Load {
    rng: Rng,
    publishers: Vec<(Client, Publication)>,
    /// By type.
    publications: Vec<(Publication, EventBuilder)>,
    subscribers: Vec<Subscriber>,
    events: Vec<Content>,
    began: Instant,
    latency_ns: Histogram<u64>,
    acknowledgement_ns: Histogram<u64>,
}

pub fn measure(duration: Duration) -> anyhow::Result<()> {
    let routers = start_routers();
    let mut load = Load::connect(&routers)?;
    let updates = load.run(duration)?;
    let elapsed = load.began.elapsed();
    let [mut owed, mut lost] = [0; 2];
    for subscriber in &load.subscribers {
        let (its_owed, its_lost) = subscriber.audit(&load.events, load.publishers.len())?;
        (owed, lost) = (owed + its_owed, lost + its_lost);
    }
    let delivered: usize = load.subscribers.iter().map(|it| it.received.len()).sum();
    println!(
        "Trading on {} processes for {duration:?}; the last event came after {elapsed:.2?}",
        routers.len()
    );
    println!("  {} events and {updates} updates", load.events.len());
    println!("  {delivered} deliveries; {owed} were owed for certain, and {lost} of those were lost");
    println!("  latency: {}", latency::percentiles(&load.latency_ns));
    println!("  acknowledgement: {}\n", latency::percentiles(&load.acknowledgement_ns));
    ensure!(lost == 0, "events were lost");
    Ok(())
}

fn start_routers() -> Vec<Router> {
    let (mut routers, cpus) = (Vec::<Router>::new(), tamis_kit::network::cpus());
    for router in 0..TRADING.routers() {
        let cpu = cpus[router % cpus.len()].to_string();
        let peers = TRADING.peers(router).into_iter().flat_map(|peer| ["--peer", &routers[peer].address]);
        let args: Vec<_> = peers.chain(["--cores", &cpu, "--set", "log.level=error"]).collect();
        routers.push(Router::start(&args));
    }
    routers.iter().skip(1).for_each(|router| router.client().declare(bell()).expect("the network settles"));
    routers
}

fn bell() -> Schema {
    Schema::new(BELL, vec![]).expect("the type is valid")
}

impl Load {
    fn connect(routers: &[Router]) -> anyhow::Result<Self> {
        let (schemas, mut rng) = (TRADING.schemas(), Rng::seed_from_u64(0));
        let (mut publishers, mut publications, mut subscribers) = (vec![], vec![], vec![]);
        for (nth, router) in TRADING.publishers().into_iter().enumerate() {
            let mut client = routers[router].client();
            for schema in &schemas[TRADING.types_published_by(nth)] {
                publications.push((client.advertise(schema.clone())?, EventBuilder::new(schema.clone())));
            }
            let bell = client.advertise(bell())?;
            publishers.push((client, bell));
        }
        for (nth, router) in TRADING.subscribers().into_iter().enumerate() {
            let (mut client, mut wanted) = (routers[router].client(), vec![]);
            let mut versions: Vec<_> = schemas.iter().map(|_| vec![]).collect();
            for of_type in TRADING.draw_types_wanted(&mut rng) {
                let (name, filter) = (schemas[of_type].name(), TRADING.draw_filter(nth, &mut rng));
                wanted
                    .push((of_type, client.begin_subscribe(name, &TRADING.text(&filter), filter.params())?));
                versions[of_type].push(Version { filter, sent: 0 });
            }
            client.subscribe(BELL, "", Default::default())?;
            let (sent, acknowledged, received) = Default::default();
            subscribers.push(Subscriber { client, wanted, versions, sent, acknowledged, received, bells: 0 });
        }
        let (began, latency_ns, acknowledgement_ns) =
            (Instant::now(), latency::histogram(), latency::histogram());
        Ok(Self {
            rng,
            publishers,
            publications,
            subscribers,
            events: vec![],
            began,
            latency_ns,
            acknowledgement_ns,
        })
    }

    /// Keeps to a schedule that does not slip when the routers are late. Returns how many updates it sent.
    fn run(&mut self, duration: Duration) -> anyhow::Result<usize> {
        let (mut updates, mut now) = (0, Duration::ZERO);
        while now < duration {
            now = self.began.elapsed().min(duration);
            let due = |per_second: u64| (now.as_secs_f64() * per_second as f64) as usize;
            self.publish(due(TRADING.events_per_second()))?;
            while updates < due(TRADING.updates_per_second(UPDATES_PER_SUBSCRIBER)) {
                self.update(updates % self.subscribers.len())?;
                updates += 1;
            }
            self.receive()?;
        }
        for (client, publication) in &mut self.publishers {
            client.publish(publication, EventBuilder::new(bell()).finish()?)?;
            client.flush()?;
        }
        while self.subscribers.iter().any(|it| it.bells < self.publishers.len() || it.client.unanswered() > 0)
        {
            ensure!(self.began.elapsed() < duration + PATIENCE, "the last events did not come");
            self.receive()?;
        }
        Ok(updates)
    }

    fn publish(&mut self, due: usize) -> anyhow::Result<()> {
        for number in self.events.len()..due {
            let publisher = number % self.publishers.len();
            let content = TRADING.draw_event(publisher, &mut self.rng);
            let (publication, builder) = &mut self.publications[content.of_type];
            self.publishers[publisher].0.publish(publication, content.build(number, builder))?;
            self.events.push(content);
        }
        Ok(self.publishers.iter_mut().try_for_each(|(client, _)| client.flush())?)
    }

    fn update(&mut self, nth: usize) -> anyhow::Result<()> {
        let Subscriber { client, wanted, versions, sent, .. } = &mut self.subscribers[nth];
        let (of_type, id) = wanted[self.rng.random_range(0..wanted.len())];
        let mut filter = versions[of_type].last().expect("a subscription has a filter").filter.clone();
        match TRADING.change(nth, &mut filter, &mut self.rng) {
            Update { text: Some(text), params } => client.begin_update(id, &text, params)?,
            Update { text: None, params } => client.begin_update_params(id, params)?,
        }
        sent.push(Instant::now());
        versions[of_type].push(Version { filter, sent: sent.len() });
        Ok(client.flush()?)
    }

    /// Reads what has come, waiting a millisecond at most.
    fn receive(&mut self) -> anyhow::Result<()> {
        let mut sockets: Vec<_> =
            self.subscribers.iter().map(|it| PollFd::new(&it.client, PollFlags::IN)).collect();
        poll(&mut sockets, Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }))?;
        let ready: Vec<bool> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (subscriber, _) in self.subscribers.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            let Subscriber { client, sent, acknowledged, received, bells, .. } = subscriber;
            let (now, mut message) = (Instant::now(), client.recv_timeout(Duration::ZERO)?);
            loop {
                match message {
                    Some(Message::Event(delivery)) if delivery.schema().name() == BELL => *bells += 1,
                    Some(Message::Event(delivery)) => {
                        let number = workload::number(delivery.event());
                        let due = self.began
                            + Duration::from_secs(number as u64) / TRADING.events_per_second() as u32;
                        self.latency_ns
                            .saturating_record(now.saturating_duration_since(due).as_nanos() as u64);
                        received.push((number as u32, sent.len() as u32));
                    }
                    Some(other) => bail!("a subscriber got {other:?}"),
                    None => break,
                }
                message = client.recv_buffered()?;
            }
            for sent in &sent[acknowledged.len()..sent.len() - client.unanswered()] {
                self.acknowledgement_ns.saturating_record((now - *sent).as_nanos() as u64);
                acknowledged.push(self.events.len());
            }
        }
        Ok(())
    }
}

impl Subscriber {
    /// How many events were owed to it, and how many of those did not come. An event is owed if it
    /// matches the filter that was acknowledged when it was published, and each one sent until it
    /// came, or until a later event of its publisher did.
    fn audit(&self, events: &[Content], publishers: usize) -> anyhow::Result<(u64, u64)> {
        let is_owed = |number: usize, sent: usize| {
            let versions = &self.versions[events[number].of_type];
            if versions.is_empty() {
                return false;
            }
            let acknowledged = self.acknowledged.partition_point(|&published| published <= number);
            let [first, last] =
                [acknowledged, sent].map(|count| versions.partition_point(|it| it.sent <= count));
            versions[first - 1..last].iter().all(|version| version.filter.matches(&events[number]))
        };
        let missed = |from: usize, to: usize, sent| {
            (from..to).step_by(publishers).filter(|&it| is_owed(it, sent)).count()
        };
        let (mut next, mut kept, mut lost): (Vec<usize>, _, _) = ((0..publishers).collect(), 0, 0);
        for (number, sent) in self.received.iter().map(|&(number, sent)| (number as usize, sent as usize)) {
            let next = &mut next[number % publishers];
            ensure!(number >= *next, "event {number} came twice, or out of order");
            lost += missed(*next, number, sent) as u64;
            kept += u64::from(is_owed(number, sent));
            *next = number + publishers;
        }
        lost += next.into_iter().map(|next| missed(next, events.len(), self.sent.len()) as u64).sum::<u64>();
        Ok((kept + lost, lost))
    }
}
