//! `tamis sub`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use tamis_client::{Client, Error, Event, GapReason, Message, OnSlow, SubscriptionId};
use tamis_files::{Printer, Style};
use tamis_paid::{Buyer, Denial, Received, Unopened};
use tamis_wire::filter::parameters;
use tamis_wire::nearest;

use super::counted;
use super::params::{self, Assignment};
use crate::Outcome;
use crate::connect::Connect;
use crate::paid::flags::Buy;

/// A file of filters may have the same mistake on every line.
const MAX_WARNINGS: usize = 20;

/// Print the events that match a filter
///
/// A line that begins `subscribed` on standard error says that the filter is in force, and one that begins
/// `waiting` that the type is not declared yet. The exit status is 3 if any events were lost.
#[derive(clap::Args)]
pub struct Subscribe {
    /// The events' type
    #[arg(value_name = "TYPE", value_parser = super::type_name)]
    type_name: String,
    /// A condition as in SQL's WHERE, such as "symbol IN ('IBM','AAPL') AND price > 100" [default: all events]
    filter: Option<String>,
    /// A file with one filter on each line; events get `_matched`, the lines that matched
    #[arg(long, value_name = "FILE", conflicts_with = "filter")]
    filters: Option<PathBuf>,
    /// The value of :NAME; for `IN :NAME`, values between commas
    #[arg(long, value_name = "NAME=VALUE", value_parser = params::assignment)]
    param: Vec<Assignment>,
    /// End after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this long without an event, counted from the first event
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    idle: Option<f64>,
    /// What the router does if this falls behind: drop, disconnect, block or conflate:FIELD
    #[arg(long, value_name = "POLICY", default_value = "drop")]
    on_slow: OnSlow,
    /// If the connection breaks, try for this long to connect again, and report the gap
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    reconnect: Option<f64>,
    /// How events are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Style,
    #[command(flatten)]
    connect: Connect,
    #[command(flatten)]
    buy: Buy,
}

impl Subscribe {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let filters = self.read_filters()?;
        let mut options = self.connect.options("tamis sub")?;
        options.on_slow = self.on_slow.clone();
        options.reconnect = Duration::from_secs_f64(self.reconnect.unwrap_or(0.0));
        let mut client = Client::connect_with(self.connect.address(), &options)?;
        let buyer = self.buy.start(self.connect.address(), &options, self.count)?;
        let mut stream = Stream {
            command: &self,
            printer: Printer::new(io::stdout().lock(), self.format),
            lines: HashMap::new(),
            waiting: HashSet::new(),
            matched: vec![],
            printed: 0,
            has_lost: false,
            has_outgrown_header: false,
            unreviewed: vec![],
            warnings: 0,
        };
        self.suit_policy(&mut stream.printer);
        stream.subscribe(&mut client, &filters)?;
        let received = match buyer {
            Some(mut buyer) => stream.buy(&mut client, &mut buyer),
            None => stream.receive(&mut client),
        };
        stream.review(&client);
        let flushed = stream.printer.flush();
        received?;
        flushed?;
        Ok(if stream.has_lost { Outcome::EventsLost } else { Outcome::Success })
    }

    /// The client must see how fast the output is read: to say that a `block` subscriber is still reading, and to
    /// give a conflating one fresh events. So little is kept between it and the reader.
    fn suit_policy(&self, printer: &mut Printer<impl Write>) {
        const PAGE_BYTES: usize = 4 << 10;
        if matches!(self.on_slow, OnSlow::Block | OnSlow::Conflate(_)) {
            printer.set_batch_bytes(PAGE_BYTES / 2);
        }
        if let OnSlow::Conflate(_) = self.on_slow {
            // It fails, harmlessly, if the output is no pipe.
            rustix::pipe::fcntl_setpipe_size(io::stdout(), PAGE_BYTES).ok();
        }
    }

    /// Each filter with its line.
    fn read_filters(&self) -> anyhow::Result<Vec<(u64, String)>> {
        let filters = match &self.filters {
            Some(path) => tamis_files::read_filters(path)?,
            None => vec![(1, self.filter.clone().unwrap_or_default())],
        };
        if !self.param.is_empty() {
            let used =
                BTreeSet::from_iter(filters.iter().flat_map(|(_, filter)| parameters(filter).into_keys()));
            for unused in self.param.iter().filter(|param| !used.contains(&param.name[..])) {
                let meant = nearest(&unused.name, used.iter().copied())
                    .map(|meant| format!("; did you mean :{meant}?"));
                say!("warning: no filter has the parameter :{}{}", unused.name, meant.unwrap_or_default());
            }
        }
        Ok(filters)
    }

    fn refused(&self, line: Option<u64>, cause: impl std::fmt::Display) -> anyhow::Error {
        match (&self.filters, line) {
            (Some(path), Some(line)) => anyhow!("{}, line {line}: {cause}", path.display()),
            _ => anyhow!("{cause}"),
        }
    }
}

struct Stream<'a, W> {
    command: &'a Subscribe,
    printer: Printer<W>,
    /// The line that each subscription's filter is on.
    lines: HashMap<SubscriptionId, u64>,
    /// Those that wait for the type.
    waiting: HashSet<SubscriptionId>,
    matched: Vec<u64>,
    printed: u64,
    has_lost: bool,
    has_outgrown_header: bool,
    /// Those that have come into force, and have yet to be looked over for mistakes.
    unreviewed: Vec<SubscriptionId>,
    warnings: usize,
}

impl<W: Write> Stream<'_, W> {
    fn subscribe(&mut self, client: &mut Client, filters: &[(u64, String)]) -> anyhow::Result<()> {
        let Subscribe { type_name, param, .. } = self.command;
        for (line, filter) in filters {
            let id = client.begin_subscribe(type_name, filter, params::for_filter(filter, param));
            self.lines.insert(id.map_err(|error| self.command.refused(Some(*line), error))?, *line);
        }
        client.settle().map_err(|error| match error {
            Error::Subscription { id, refusal } => {
                self.command.refused(self.lines.get(&id).copied(), refusal)
            }
            error => error.into(),
        })?;
        self.waiting = self.lines.keys().copied().filter(|&id| client.is_waiting(id)).collect();
        self.unreviewed = self.lines.keys().copied().filter(|id| !self.waiting.contains(id)).collect();
        self.review(client);
        if !self.waiting.is_empty() {
            say!("waiting for type `{type_name}` to be declared");
        } else {
            self.announce();
        }
        Ok(())
    }

    fn review(&mut self, client: &Client) {
        self.unreviewed.sort_unstable();
        for id in self.unreviewed.drain(..) {
            for warning in client.warnings(id) {
                self.warnings += 1;
                match self.warnings {
                    ..=MAX_WARNINGS => {
                        say!("warning: {}", self.command.refused(self.lines.get(&id).copied(), warning))
                    }
                    count if count == MAX_WARNINGS + 1 => say!("warning: further warnings are not shown"),
                    _ => return,
                }
            }
        }
    }

    fn announce(&self) {
        let filters = self
            .command
            .filters
            .as_ref()
            .map(|_| format!(" with {}", counted(self.lines.len() as u64, "filter")));
        say!("subscribed to `{}`{}", self.command.type_name, filters.unwrap_or_default());
    }

    /// Output is written whenever the input runs dry, so it is prompt for a trickle and batched for a flood.
    fn receive(&mut self, client: &mut Client) -> anyhow::Result<()> {
        let idle = self.command.idle.map(Duration::from_secs_f64);
        let (mut deadline, mut printed_by_then) = (None, 0);
        while self.command.count.is_none_or(|count| self.printed < count) {
            if let Some(message) = client.recv_buffered()? {
                self.take(message)?;
                continue;
            }
            self.review(client);
            self.printer.flush()?;
            if self.printed > printed_by_then {
                (deadline, printed_by_then) =
                    (idle.and_then(|idle| Instant::now().checked_add(idle)), self.printed);
            }
            let left = deadline.map_or(Duration::MAX, |deadline: Instant| {
                deadline.saturating_duration_since(Instant::now())
            });
            match client.recv_timeout(left)? {
                Some(message) => self.take(message)?,
                None => break,
            }
        }
        Ok(())
    }

    /// The same for a paid stream, which is not idle while a key is on its way.
    fn buy(&mut self, client: &mut Client, buyer: &mut Buyer) -> anyhow::Result<()> {
        let (mut idle, mut wait) = (Duration::MAX, Duration::ZERO);
        while self.command.count.is_none_or(|count| self.printed < count) {
            let Some(received) = buyer.recv_timeout(client, wait)? else {
                if !wait.is_zero() && !buyer.is_busy() {
                    break;
                }
                self.review(client);
                self.printer.flush()?;
                wait = idle;
                continue;
            };
            wait = Duration::ZERO;
            if !matches!(received, Received::Notice(_)) {
                idle = self.command.idle.map_or(idle, Duration::from_secs_f64);
            }
            match received {
                Received::Opened { event, matched } => self.print(event, matched)?,
                Received::Notice(message) => self.take(message)?,
                Received::Unopened(Unopened::Denied(denial)) if denial != Denial::NoKey => bail!(denial),
                Received::Unopened(cause) => {
                    self.printer.flush()?;
                    self.has_lost = true;
                    say!("gap: an event was not opened: {cause}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, message: Message<'_>) -> anyhow::Result<()> {
        match message {
            Message::Event(mut delivery) => {
                let event = delivery.event();
                self.print(event, if self.command.filters.is_some() { delivery.matched() } else { &[] })?;
            }
            Message::Gap(gap) => {
                self.printer.flush()?;
                // Conflation is what the subscriber asked for.
                self.has_lost |= gap.reason != GapReason::Conflated;
                say!("gap: {gap}");
            }
            Message::Active(id) => {
                let was_waiting = self.waiting.remove(&id);
                self.unreviewed.extend(was_waiting.then_some(id));
                if was_waiting && self.waiting.is_empty() {
                    self.announce();
                }
            }
            Message::Ended(id, refusal) => bail!(self.command.refused(self.lines.get(&id).copied(), refusal)),
            _ => {}
        }
        Ok(())
    }

    fn print(&mut self, event: Event<'_>, matched: &[SubscriptionId]) -> io::Result<()> {
        if self.command.filters.is_some() {
            self.matched.clear();
            self.matched.extend(matched.iter().filter_map(|id| self.lines.get(id)));
        }
        self.printer.print(event, self.command.filters.as_ref().map(|_| &self.matched[..]))?;
        self.printed += 1;
        let unprinted = self.printer.fields().and_then(|printed| event.schema().fields().get(printed));
        if let Some(field) = unprinted
            && !std::mem::replace(&mut self.has_outgrown_header, true)
        {
            say!(
                "warning: the type has gained {field}, which the CSV header lacks; subscribe again to get it"
            );
        }
        Ok(())
    }
}
