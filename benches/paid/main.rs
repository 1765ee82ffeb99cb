//! What paid streams cost: `cargo bench --bench paid`. With `-- plot FILE` it draws the audit's precision,
//! and with `-- cheating FILE` how often the audit catches a network that cheats.

mod cheating;
mod plot;
mod site;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tamis_client::{Client, Event, Message};
use tamis_load::Events;
use tamis_load::score::{Scorecard, Target, amount, median, table};
use tamis_paid::{Buyer, Received};
use tamis_seal::content::OVERHEAD_BYTES;

use self::site::Site;

const BODY_BYTES: [usize; 2] = [64, 1024];
const EPOCH_EVENTS: u64 = 1000;
/// Each side of a comparison takes this many turns, in alternation, each at least this long.
const TURNS: usize = 15;
const TURN: Duration = Duration::from_millis(200);
const LAP_EVENTS: u64 = 4000;
const KEYS: u64 = 1500;
const READERS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [] => {}
        [command, file] if command == "plot" => return plot::draw(file.as_ref()),
        [command, file] if command == "cheating" => return cheating::draw(file.as_ref()),
        _ => bail!("give no arguments, `plot FILE` or `cheating FILE`"),
    }
    let (site, mut card, mut rows) = (Site::start(READERS)?, Scorecard::default(), vec![]);
    for bytes in BODY_BYTES {
        let [clear, sealed, ratio] = routing(&site, bytes)?;
        card.judge(
            format!("Sealed against clear, {bytes}-byte bodies"),
            100.0 * ratio,
            Target::AtLeast(95.0),
            "%",
        );
        let opened = end_to_end(&site, bytes)?;
        rows.push(format!("| {bytes} | {} | {} | {} |", amount(clear), amount(sealed), amount(opened)));
    }
    let heads = ["Body, bytes", "Clear, routed/s", "Sealed, routed/s", "Sealed, routed and opened/s"];
    print!("{}", table(&heads, &rows));
    let rates = keys(&site)?.map(amount).join(" | ");
    print!(
        "{}{card}",
        table(
            &["Keys listed/s", "Keys sold/s", "Sold per second of billing's CPU"],
            &[format!("| {rates} |")]
        )
    );
    Ok(())
}

/// Events a second, clear and sealed, and the median of the turns' ratios. Both kinds have one size.
fn routing(site: &Site, bytes: usize) -> anyhow::Result<[f64; 3]> {
    let clear = site.events(LAP_EVENTS, bytes + OVERHEAD_BYTES, None)?;
    let sealed = site.events(LAP_EVENTS, bytes, Some(&mut site.seller(EPOCH_EVENTS)?))?;
    ensure!(clear.get(0).len() == sealed.get(0).len(), "the two kinds differ in size");
    let (mut publisher, mut subscriber) = (site.client()?, site.subscriber()?);
    let reports = publisher.advertise(site.schema.clone())?;
    let mut turn = |events: &Events| {
        let (began, mut laps) = (Instant::now(), 0);
        while began.elapsed() < TURN {
            laps += 1;
            events
                .iter()
                .try_for_each(|event| publisher.publish(&reports, Event::trusted(&site.schema, event)))?;
            publisher.flush()?;
            events.iter().try_for_each(|event| expect(&mut subscriber, event))?;
        }
        anyhow::Ok((laps * events.len()) as f64 / began.elapsed().as_secs_f64())
    };
    let mut turns = vec![];
    for nth in 0..TURNS {
        let mut rates = [0.0; 2];
        for kind in [nth % 2, 1 - nth % 2] {
            rates[kind] = turn([&clear, &sealed][kind])?;
        }
        turns.push([rates[0], rates[1], rates[1] / rates[0]]);
    }
    Ok([0, 1, 2].map(|column| median(turns.iter().map(|turn| turn[column]))))
}

fn expect(subscriber: &mut Client, event: &[u8]) -> anyhow::Result<()> {
    match subscriber.recv_timeout(PATIENCE)? {
        Some(Message::Event(delivery)) if delivery.event().as_bytes() == event => Ok(()),
        other => bail!("the subscriber got {other:?}"),
    }
}

/// Events a second when one core seals them, buys their keys and opens them.
fn end_to_end(site: &Site, bytes: usize) -> anyhow::Result<f64> {
    const LAPS: u64 = 50;
    let (clear, mut seller) = (site.events(LAP_EVENTS, bytes, None)?, site.seller(EPOCH_EVENTS)?);
    let (mut publisher, mut subscriber, mut buyer) = (site.client()?, site.subscriber()?, site.buyer(0)?);
    let (reports, began) = (publisher.advertise(site.schema.clone())?, Instant::now());
    for _ in 0..LAPS {
        for event in clear.iter() {
            publisher.publish(&reports, seller.seal(Event::trusted(&site.schema, event))?)?;
        }
        publisher.flush()?;
        open(&mut buyer, &mut subscriber, LAP_EVENTS)?;
    }
    Ok((LAPS * LAP_EVENTS) as f64 / began.elapsed().as_secs_f64())
}

fn open(buyer: &mut Buyer, subscriber: &mut Client, count: u64) -> anyhow::Result<()> {
    (0..count).try_for_each(|_| match buyer.recv_timeout(subscriber, PATIENCE)? {
        Some(Received::Opened { .. }) => Ok(()),
        other => bail!("a reader got {other:?}"),
    })
}

/// With a key for each event: keys listed a second, sold a second, and sold in a second of billing's CPU time.
fn keys(site: &Site) -> anyhow::Result<[f64; 3]> {
    let (mut seller, began) = (site.seller(1)?, Instant::now());
    let events = site.events(KEYS, BODY_BYTES[0], Some(&mut seller))?;
    let listed = KEYS as f64 / began.elapsed().as_secs_f64();
    let readers = (0..READERS).map(|nth| Ok((site.buyer(nth)?, site.subscriber()?)));
    let (readers, mut publisher) = (readers.collect::<anyhow::Result<Vec<_>>>()?, site.client()?);
    let reports = publisher.advertise(site.schema.clone())?;
    let (began, busy) = (Instant::now(), site.router.cpu_time("billing")?);
    events.iter().try_for_each(|event| publisher.publish(&reports, Event::trusted(&site.schema, event)))?;
    publisher.flush()?;
    let read = |(mut buyer, mut subscriber)| thread::spawn(move || open(&mut buyer, &mut subscriber, KEYS));
    for reader in readers.into_iter().map(read).collect::<Vec<_>>() {
        reader.join().expect("a reader does not panic")?;
    }
    let rate = |time: Duration| KEYS as f64 * READERS as f64 / time.as_secs_f64();
    Ok([listed, rate(began.elapsed()), rate(site.router.cpu_time("billing")? - busy)])
}
