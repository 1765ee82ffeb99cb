//! The plain demonstration: one router, a few filters, and one of them changed on the way.

use std::io::Write;
use std::time::{Duration, Instant};

use tamis_load::latency;
use tamis_load::score::amount;
use tamis_server::{Config, Router};

use super::exchange::Exchange;
use super::watcher::{self, Watcher};

const FILTERS: [&str; 4] = [
    "symbol = 'KO' AND price < 58",
    "symbol IN ('IBM', 'AAPL') AND price > 155 AND size >= 4000",
    "symbol LIKE 'AM%' AND venue IS NULL",
    "price * size > 1500000",
];
/// What the first filter becomes, after how many quotes.
const CHANGE: (u64, &str) = (100, "symbol = 'MSFT' AND price BETWEEN 400 AND 405");
const STEADY_PER_SECOND: u32 = 5_000;
const STEADY: Duration = Duration::from_secs(2);
const FLAT_OUT: Duration = Duration::from_secs(1);

pub fn run(out: &mut impl Write) -> anyhow::Result<()> {
    let router = Router::start(Config::ephemeral())?;
    let address = router.address().to_string();
    let mut exchange = Exchange::open(&address)?;
    let mut watchers =
        FILTERS.iter().map(|filter| Watcher::subscribe(&address, filter)).collect::<Result<Vec<_>, _>>()?;
    watchers[0].change = Some(CHANGE);
    writeln!(
        out,
        "A router on {address}, one publisher of made-up quotes, and {} subscribers.",
        watchers.len()
    )?;

    writeln!(out, "\nAt {STEADY_PER_SECOND} quotes a second, the time from publisher to subscriber:")?;
    watcher::watch(&mut watchers, true, || exchange.trade_steadily(STEADY_PER_SECOND, STEADY))?;
    let mut latency_ns = latency::histogram();
    watchers.iter().for_each(|watcher| latency_ns += &watcher.latency_ns);
    write!(out, "{}", latency::chart(&latency_ns))?;

    let (before, began) = (exchange.published(), Instant::now());
    watcher::watch(&mut watchers, false, || exchange.trade_flat_out(FLAT_OUT))?;
    let rate = amount((exchange.published() - before) as f64 / began.elapsed().as_secs_f64());
    writeln!(out, "\nFlat out, as fast as one thread makes them up: {rate} quotes a second.")?;

    writeln!(out, "\nOf {} quotes, each subscriber received:", exchange.published())?;
    for (number, watcher) in (1..).zip(&watchers) {
        for (nth, spell) in watcher.spells.iter().enumerate() {
            let (who, note) = if nth == 0 {
                (number.to_string(), "")
            } else {
                (String::new(), "   (changed while quotes flowed)")
            };
            writeln!(out, "  {who:1} {:>8}  {}{note}", spell.received, spell.filter)?;
        }
    }
    watcher::check(&watchers, exchange.published())?;
    writeln!(out, "Every count equals that of the filter tried on each quote in turn.")?;
    writeln!(out)?;
    super::moving_view::run(out)?;
    writeln!(
        out,
        "\nNext: `tamis run`, `tamis sub` and `tamis pub` on your own events, or `tamis bench throughput`."
    )?;
    Ok(())
}
