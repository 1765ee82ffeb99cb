//! The demonstrations' subscribers.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hdrhistogram::Histogram;
use tamis_client::{Client, Message, OnSlow, Options, Params, SubscriptionId, Value};
use tamis_load::{Market, latency};
use tamis_wire::filter::Filter;

use super::exchange::{BELL, now_ns};

const PATIENCE: Duration = Duration::from_secs(10);

/// One connection with one filter on quotes.
pub struct Watcher {
    client: Client,
    subscription: SubscriptionId,
    /// One for each filter that it has had.
    pub spells: Vec<Spell>,
    /// A filter to change to, once so many quotes have come under the present one.
    pub change: Option<(u64, &'static str)>,
    pub latency_ns: Histogram<u64>,
}

/// What came under one filter.
pub struct Spell {
    pub filter: &'static str,
    pub received: u64,
    /// From the first quote received to just after the last.
    ids: Range<u64>,
}

impl Watcher {
    pub fn subscribe(address: &str, filter: &'static str) -> anyhow::Result<Self> {
        let mut options = Options::default();
        options.on_slow = OnSlow::Block;
        let mut client = Client::connect_with(address, &options)?;
        let subscription = client.subscribe("quote", filter, Params::new())?;
        client.subscribe(BELL, "", Params::new())?;
        Ok(Self {
            client,
            subscription,
            spells: vec![Spell::new(filter)],
            change: None,
            latency_ns: latency::histogram(),
        })
    }

    fn watch_until_bell(&mut self, is_timed: bool) -> anyhow::Result<()> {
        loop {
            let quote = match self.client.recv_timeout(PATIENCE)?.context("the closing bell did not come")? {
                Message::Event(delivery) if delivery.schema().name() == BELL => return Ok(()),
                Message::Event(delivery) => delivery.event(),
                Message::Gap(gap) => bail!("{gap}"),
                _ => continue,
            };
            let (Some(Value::UInt(id)), Some(Value::Timestamp(sent))) =
                (quote.get(Market::ID), quote.get(Market::TIME))
            else {
                bail!("this is not a quote: {quote:?}");
            };
            if is_timed {
                self.latency_ns.saturating_record((now_ns() - sent).max(0).cast_unsigned());
            }
            let spell = self.spells.last_mut().expect("a watcher starts with a filter");
            spell.ids = if spell.received == 0 { id } else { spell.ids.start }..id + 1;
            spell.received += 1;
            if let Some((_, filter)) = self.change.take_if(|(after, _)| spell.received == *after) {
                self.client.update(self.subscription, filter, Params::new())?;
                self.spells.push(Spell::new(filter));
            }
        }
    }
}

impl Spell {
    fn new(filter: &'static str) -> Self {
        Self { filter, received: 0, ids: 0..0 }
    }
}

/// Runs `trade` while each watcher receives on a thread of its own.
pub fn watch(
    watchers: &mut [Watcher],
    is_timed: bool,
    trade: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = watchers
            .iter_mut()
            .map(|watcher| scope.spawn(move || watcher.watch_until_bell(is_timed)))
            .collect();
        trade()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("a watcher does not panic"))
    })
}

/// Makes the same quotes up again, and holds every count to the plain evaluator's. A changed filter
/// is held to the quotes that it is known to have been in force for.
pub fn check(watchers: &[Watcher], published: u64) -> anyhow::Result<()> {
    let mut market = Market::default();
    let mut tallies = vec![];
    for Watcher { spells, .. } in watchers {
        for (nth, spell) in spells.iter().enumerate() {
            let start = if nth == 0 { 0 } else { spell.ids.start };
            let end = if nth + 1 == spells.len() { published } else { spell.ids.end };
            tallies.push((
                spell,
                start..end,
                Filter::compile(market.schema(), spell.filter, &Params::new())?,
                0,
            ));
        }
    }
    for id in 0..published {
        let quote = market.quote(0);
        for (_, ids, filter, due) in &mut tallies {
            *due += u64::from(ids.contains(&id) && filter.matches(&quote));
        }
    }
    for (Spell { filter, received, .. }, _, _, due) in tallies {
        ensure!(*received == due, "`{filter}` received {received} quotes, where {due} match it");
    }
    Ok(())
}
