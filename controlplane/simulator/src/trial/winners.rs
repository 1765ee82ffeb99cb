//! Which of a key's writes the network may end up with.

use std::collections::BTreeMap;
use std::time::Duration;

use super::judge::require;
use super::plan::ms;
use super::wiring::Wiring;

/// A router knows another's clock at least this well, once it has heard of it.
const CLOCK_ERROR_MS: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The place of its write.
    pub n: u64,
    pub x: u64,
    pub y: u64,
}

/// By key.
pub type Table = BTreeMap<u64, Row>;

#[derive(Debug)]
pub struct Write {
    pub key: u64,
    /// None for a delete.
    pub row: Option<Row>,
    pub router: usize,
    pub sent: Duration,
    /// When its publisher heard that the router had it.
    pub confirmed: Option<Duration>,
}

/// Holds a table to the writes. Since `calm`, every router has known the others' clocks. Returns how many keys had a
/// certain winner among several routers.
pub fn check_winners(
    table: &Table,
    writes: &[Write],
    wiring: &Wiring,
    calm: Duration,
) -> Result<u64, String> {
    let fastest = (0..wiring.routers()).map(|router| wiring.clock_error(router)).max().unwrap_or_default();
    let deaths = |write: &Write| {
        wiring.deaths().iter().filter(|it| it.router == write.router && it.at >= write.sent).count()
    };
    // A publisher that has not heard of its router's death writes into the void.
    let has_survived = |write: &Write| deaths(write) == 0 && write.confirmed.is_some();
    let (mut by_key, mut contests) = (BTreeMap::<u64, Vec<&Write>>::new(), 0);
    writes.iter().for_each(|write| by_key.entry(write.key).or_default().push(write));
    for (key, writes) in by_key {
        let (held, mut lasts) = (table.get(&key).copied(), BTreeMap::new());
        lasts.extend(writes.iter().filter(|write| has_survived(write)).map(|&write| (write.router, write)));
        let is_possible = lasts.values().any(|last| last.row == held)
            || (held.is_none() && !writes.iter().all(|it| has_survived(it)));
        require!(is_possible, "key {key} has {held:?}, and the routers' last writes were {lasts:?}");
        let Some(last) = writes.last().filter(|last| has_survived(last)) else { continue };
        let lag = if last.sent > calm { Duration::ZERO } else { fastest - wiring.clock_error(last.router) };
        let rivals =
            Vec::from_iter(writes.iter().filter(|write| write.router != last.router || !has_survived(write)));
        if rivals
            .iter()
            .all(|rival| rival.confirmed.is_some_and(|at| at + lag + ms(CLOCK_ERROR_MS) < last.sent))
        {
            require!(held == last.row, "key {key} has {held:?}, and its newest write was {last:?}");
            contests += u64::from(!rivals.is_empty());
        }
    }
    Ok(contests)
}
