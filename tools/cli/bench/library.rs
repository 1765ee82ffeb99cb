//! A load that goes through the client library, and so over any transport and under TLS. It checks
//! as much as the raw load does, and its figures include the library's own cost.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tamis_client::{Client, Message, Options, Params, Publication, Transport};
use tamis_load::Kind;
use tamis_load::drive::{Outcome, Pace, Plan};

const PATIENCE: Duration = Duration::from_secs(30);
const SPIN: Duration = Duration::from_millis(2);
/// The most events that are published between two flushes.
const STRIDE: u64 = 1024;
/// The most deliveries in flight. Datagrams have no flow control, and must fit a socket's buffer.
const STREAM_WINDOW: u64 = 8192;
const DATAGRAM_WINDOW: u64 = 1024;

pub struct Library<'a> {
    plan: &'a Plan,
    publisher: Client,
    publication: Publication,
    subscribers: Vec<Subscriber<'a>>,
    published: u64,
    window: u64,
}

struct Subscriber<'a> {
    client: Client,
    /// The events of the lap that it has yet to get, round and round.
    due: std::iter::Cycle<std::slice::Iter<'a, u32>>,
}

impl<'a> Library<'a> {
    pub fn connect(plan: &'a Plan, address: &str, mut options: Options) -> anyhow::Result<Self> {
        options.spin = SPIN;
        let schema = plan.workload().schema();
        let mut publisher = Client::connect_with(address, &options)?;
        let publication = publisher.advertise(schema.clone())?;
        let mut subscribers = vec![];
        for wanted in plan.wanted() {
            subscribers.push(Subscriber {
                client: Client::connect_with(address, &options)?,
                due: wanted.iter().cycle(),
            });
        }
        for subscription in plan.workload().subscriptions() {
            let client = &mut subscribers[subscription.interface as usize].client;
            client.begin_subscribe(schema.name(), &subscription.filter(schema), Params::new())?;
        }
        subscribers.iter_mut().try_for_each(|subscriber| subscriber.client.settle())?;
        let window = if options.transport == Transport::Udp { DATAGRAM_WINDOW } else { STREAM_WINDOW };
        Ok(Self { plan, publisher, publication, subscribers, published: 0, window })
    }

    pub fn run(&mut self, duration: Duration, pace: Pace) -> anyhow::Result<Outcome> {
        let (first, mut run) = (self.published, Outcome::default());
        let is_timed = self.plan.workload().kind() == Kind::Plain && pace != Pace::Max;
        let (began, mut last_begun) = (Instant::now(), Duration::ZERO);
        loop {
            let (now, arrived) = (began.elapsed(), run.delivered + run.lost);
            ensure!(arrived <= run.expected, "{arrived} events came, where {} were due", run.expected);
            ensure!(
                arrived == run.expected || now < last_begun + PATIENCE,
                "events are missing without a notice"
            );
            let count = pace.due(now, arrived).saturating_sub(run.published).min(STRIDE);
            if now >= duration && arrived == run.expected {
                break;
            } else if now < duration && count > 0 && run.expected - arrived < self.window {
                self.publish(count)?;
                run.published += count;
                run.expected = self.plan.deliveries(self.published) - self.plan.deliveries(first);
                last_begun = now;
            }
            self.subscribers.iter_mut().try_for_each(|subscriber| subscriber.receive(self.plan, &mut run))?;
            if is_timed {
                let events = arrived..run.delivered + run.lost;
                pace.record(events, began, last_begun, &mut run.latency_ns);
            }
        }
        self.publisher.sync()?;
        Ok(Outcome { elapsed: began.elapsed(), ..run })
    }

    fn publish(&mut self, count: u64) -> anyhow::Result<()> {
        let lap = self.plan.lap() as u32;
        let mut nth = (self.published % self.plan.lap()) as u32;
        for _ in 0..count {
            self.publisher.publish(&self.publication, self.plan.event(nth))?;
            nth = if nth + 1 == lap { 0 } else { nth + 1 };
        }
        self.published += count;
        Ok(self.publisher.flush()?)
    }
}

impl Subscriber<'_> {
    /// Reads once, and checks all that came.
    fn receive(&mut self, plan: &Plan, run: &mut Outcome) -> anyhow::Result<()> {
        let mut next = self.client.recv_timeout(Duration::ZERO)?;
        while let Some(message) = next {
            match message {
                Message::Event(delivery) => {
                    let due = self.due.next().map(|&nth| plan.event(nth).as_bytes());
                    ensure!(
                        due == Some(delivery.event().as_bytes()),
                        "{delivery:?} is not the event that was due"
                    );
                    run.delivered += 1;
                }
                Message::Gap(gap) => {
                    let count = gap.count.with_context(|| gap.to_string())?;
                    self.due.by_ref().take(count as usize).for_each(drop);
                    run.lost += count;
                }
                Message::Ended(_, refusal) => bail!("the router ended a subscription: {refusal}"),
                _ => {}
            }
            next = self.client.recv_buffered()?;
        }
        Ok(())
    }
}
