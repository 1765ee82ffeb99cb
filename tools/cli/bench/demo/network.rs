//! The demonstration of a network: the traffic that summaries save, and a failover.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tamis_client::{Client, Message, Params, Value};
use tamis_controlplane::admin::{LinkState, LinkView};
use tamis_controlplane::tuning::Tuning;
use tamis_load::{Market, latency};
use tamis_server::{Config, Router};

use super::exchange::{Exchange, now_ns};
use super::watcher::{self, Watcher};

const FILTERS: [&str; 4] = [
    "symbol = 'INTC' AND price < 34",
    "symbol = 'MSFT' AND price > 425",
    "symbol IN ('IBM', 'ORCL') AND size >= 4500",
    "symbol IN ('AAPL', 'AMZN') AND size <= 300",
];
const PER_SECOND: u32 = 20_000;
const TRADING: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(out: &mut impl Write) -> anyhow::Result<()> {
    writeln!(out, "Three routers in a row, with made-up quotes at one end and subscribers at the other:\n")?;
    writeln!(out, "    publisher ─► exchange ─── hub ─── desk ─► {} subscribers\n", FILTERS.len())?;
    FILTERS.iter().try_for_each(|filter| writeln!(out, "  {filter}"))?;
    writeln!(out, "\nEach router tells the next a summary of what is wanted behind it.\n")?;
    writeln!(out, "  {:<21} {:>5} {:>9} {:>11} {:>8}", "", "boxes", "published", "on the link", "unwanted")?;
    [1, Tuning::default().summary_budget].into_iter().try_for_each(|budget| show_traffic(budget, out))?;
    writeln!(
        out,
        "\nOne box is a least upper bound per field. Either way, each subscriber got exactly its quotes."
    )?;
    show_failover(out)?;
    Ok(writeln!(out, "\nNext: `tamis run --peer HOST:PORT` links routers of your own.")?)
}

fn show_traffic(budget: u64, out: &mut impl Write) -> anyhow::Result<()> {
    let [source, _hub, desk] = chain(Tuning { summary_budget: budget, ..Tuning::default() })?;
    let (mut exchange, address) =
        (Exchange::open(&source.address().to_string())?, desk.address().to_string());
    let mut watchers =
        FILTERS.iter().map(|filter| Watcher::subscribe(&address, filter)).collect::<Result<Vec<_>, _>>()?;
    watcher::watch(&mut watchers, false, || exchange.trade_steadily(PER_SECOND, TRADING))?;
    watcher::check(&watchers, exchange.published())?;

    // The closing bell is one event more, and one box.
    let link = links(&desk)?.remove(0);
    let (boxes, crossed, published) = (link.summary_boxes_out - 1, link.events_in - 1, exchange.published());
    let (setting, saved) =
        (format!("summary.budget = {budget}"), 100.0 - 100.0 * crossed as f64 / published as f64);
    let unwanted = link.events_unwanted;
    Ok(writeln!(
        out,
        "  {setting:<21} {boxes:>5} {published:>9} {crossed:>11} {unwanted:>8}   {saved:.0}% saved"
    )?)
}

fn show_failover(out: &mut impl Write) -> anyhow::Result<()> {
    let [source, hub, desk] = chain(Tuning::default())?;
    let address = source.address().to_string();
    let (mut publisher, mut market) = (Client::connect(&address)?, Market::default());
    let quotes = publisher.advertise(market.schema().clone())?;
    desk.handle().call(move |control| control.operate(|it| it.add_peer(&address)))??;
    await_links(&desk, &[LinkState::Forwarding, LinkState::Standby])?;
    let mut subscriber = Client::connect(&desk.address().to_string())?;
    subscriber.subscribe("quote", "", Params::new())?;
    writeln!(out, "\nNow the desk also dials the exchange. That makes a cycle, so the new link stands by.")?;
    show_links(&desk, out)?;

    writeln!(out, "\nOne subscriber takes every quote, and the hub crashes:")?;
    let (mut hub, mut crashed, mut due, mut published, mut first_after) =
        (Some(hub), Instant::now(), 0, 0, None);
    while first_after.is_none_or(|first| due <= first) {
        ensure!(crashed.elapsed() < PATIENCE, "quotes did not flow again");
        match subscriber.recv_timeout(Duration::from_secs(1) / PER_SECOND)? {
            None => {
                publisher.publish(&quotes, market.quote(now_ns()))?;
                publisher.flush()?;
                published += 1;
            }
            Some(Message::Gap(gap)) => bail!("where quote {due} was due: {gap}"),
            Some(Message::Event(delivery)) => {
                ensure!(delivery.event().get(Market::ID) == Some(Value::UInt(due)), "quote {due} is missing");
                due += 1;
                if let Some(hub) = hub.take_if(|_| due == 1_000) {
                    (crashed, first_after) = (Instant::now(), Some(published));
                    drop(hub);
                }
            }
            Some(_) => {}
        }
    }
    let outage = latency::nanos(crashed.elapsed().as_nanos() as u64);
    writeln!(out, "  {outage} later, quotes come over the link that stood by. None is missing.")?;
    show_links(&desk, out)
}

fn chain(tuning: Tuning) -> anyhow::Result<[Router; 3]> {
    let start = |name: &str, peer: Option<&Router>| {
        let peers = peer.map(|peer| peer.address().to_string()).into_iter().collect();
        Router::start(Config { name: name.to_owned(), peers, tuning, ..Config::ephemeral() })
    };
    let source = start("exchange", None)?;
    let hub = start("hub", Some(&source))?;
    let desk = start("desk", Some(&hub))?;
    await_links(&hub, &[LinkState::Forwarding; 2])?;
    await_links(&source, &[LinkState::Forwarding])?;
    Ok([source, hub, desk])
}

fn links(router: &Router) -> anyhow::Result<Vec<LinkView>> {
    let mut links = router.handle().call(|control| control.view().links())?;
    links.sort_by_key(|link| link.state as u8);
    Ok(links)
}

fn await_links(router: &Router, states: &[LinkState]) -> anyhow::Result<()> {
    let began = Instant::now();
    while !links(router)?.iter().map(|link| &link.state).eq(states) {
        ensure!(began.elapsed() < PATIENCE, "the routers did not link");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn show_links(desk: &Router, out: &mut impl Write) -> anyhow::Result<()> {
    for LinkView { name, peer, state, .. } in links(desk)? {
        let state = format!("{state:?}").to_lowercase();
        writeln!(out, "    desk ─── {:<16} {state}", name.unwrap_or(peer))?;
    }
    Ok(())
}
