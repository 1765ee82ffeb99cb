//! `tamis sub`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use tamis_client::{Client, OnSlow, Options, Since, Until};
use tamis_files::{Printer, Style};
use tamis_wire::filter::parameters;
use tamis_wire::{nearest, text};

use super::params::{self, Assignment};
use super::receiver::{Receiver, Showing};
use super::{ResumeFile, Wish};
use crate::Outcome;
use crate::connect::Connect;
use crate::paid::flags::Buy;

/// A view is always sent the newest values, and those have no positions.
const NOT_FOR_VIEWS: [&str; 6] = ["on_slow", "meta", "since", "until", "resume", "buy"];

/// Print the events that match a filter
///
/// A line that begins `subscribed` on standard error says that the filter is in force, and one that begins
/// `waiting` that the type is not declared yet. The exit status is 3 if any events were lost.
#[derive(clap::Args)]
pub struct Subscribe {
    /// The events' type
    #[arg(value_name = "TYPE", value_parser = super::type_name, required_unless_present = "subscriptions")]
    type_name: Option<String>,
    /// A condition as in SQL's WHERE, such as "symbol IN ('IBM','AAPL') AND price > 100" [default: all events]
    filter: Option<String>,
    /// A file with one filter on each line; events get `_matched`, the lines that matched
    #[arg(long, value_name = "FILE", conflicts_with = "filter", requires = "type_name")]
    filters: Option<PathBuf>,
    /// One more type, on the same connection and in order; events get `_type`. TYPE may end in *
    #[arg(long = "subscribe", value_name = "TYPE[: FILTER]", conflicts_with = "buy")]
    subscriptions: Vec<Wish>,
    /// The value of :NAME; for `IN :NAME`, values between commas
    #[arg(long, value_name = "NAME=VALUE", value_parser = params::assignment)]
    param: Vec<Assignment>,
    /// A field that the type lacks counts as absent until it appears, with a warning
    #[arg(long)]
    late_fields: bool,
    /// End after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this long without an event, counted from the first event
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    idle: Option<f64>,
    /// What the router does if this falls behind: drop, disconnect, block, catch-up or conflate:FIELD
    #[arg(long, value_name = "POLICY", default_value = "drop")]
    on_slow: OnSlow,
    /// If the connection breaks, try for this long to connect again, and resume or else report the gap
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    reconnect: Option<f64>,
    /// How events are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Style,
    /// Add each event's _origin, _source, _stream, _number and _time
    #[arg(long, conflicts_with = "buy")]
    meta: bool,
    /// Begin in the past: at start, a duration ago such as 10s, 5m or 2h, or a time
    #[arg(long, value_name = "WHEN", help_heading = "History")]
    since: Option<Since>,
    /// End there: now, or a time
    #[arg(long, value_name = "WHEN", help_heading = "History")]
    until: Option<Until>,
    /// Keep its place in this file, and go on from there if the file has one
    #[arg(long, value_name = "FILE", help_heading = "History", conflicts_with = "buy")]
    resume: Option<PathBuf>,
    /// A live view of a keyed type: each key's newest event, a line `current` on standard error, and then the changes. A key that leaves is printed with "_left": true
    #[arg(long, help_heading = "Current values", conflicts_with_all = NOT_FOR_VIEWS)]
    current: bool,
    /// End at that line
    #[arg(long, help_heading = "Current values", requires = "current")]
    once: bool,
    /// Print at most one event for each key in this time, the newest: 500ms, 10s, 5m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, help_heading = "Current values", conflicts_with_all = NOT_FOR_VIEWS)]
    every: Option<Duration>,
    #[command(flatten)]
    connect: Connect,
    #[command(flatten)]
    buy: Buy,
}

impl Subscribe {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let wishes = self.read_wishes()?;
        let resume = self.resume.as_deref().map(ResumeFile::open).transpose()?;
        let mut options = self.connect.options("tamis sub")?;
        options.on_slow = self.on_slow.clone();
        (options.current, options.every) = (self.current, self.every.unwrap_or_default());
        options.reconnect = Duration::from_secs_f64(self.reconnect.unwrap_or(0.0));
        let mut client =
            Client::connect_with(self.connect.address(), &self.with_history(&options, resume.as_ref()))?;
        self.check_policy(&mut client, &wishes);
        let buyer = self.buy.start(self.connect.address(), &options, self.count)?;
        let mut printer = Printer::new(io::stdout().lock(), self.format);
        self.suit_policy(&mut printer);
        let showing = Showing {
            file: self.filters.clone(),
            has_types: !self.subscriptions.is_empty(),
            has_meta: self.meta,
            is_view: self.current,
            is_once: self.once,
            count: self.count.unwrap_or(u64::MAX),
            idle: self.idle.map(Duration::from_secs_f64),
        };
        let mut receiver = Receiver::new(showing, printer, resume)?;
        receiver.subscribe(&mut client, &wishes, &self.param, self.late_fields)?;
        let received = match buyer {
            Some(mut buyer) => receiver.buy(&mut client, &mut buyer),
            None => receiver.receive(&mut client),
        };
        receiver.finish(&client, received)
    }

    fn with_history(&self, options: &Options, resume: Option<&ResumeFile>) -> Options {
        let (mut options, cursor) = (options.clone(), resume.and_then(ResumeFile::cursor).cloned());
        options.since = cursor.map(Since::Cursor).or(self.since.clone()).unwrap_or_default();
        options.until = self.until.unwrap_or_default();
        options.positions = self.meta || resume.is_some();
        options.resume = self.reconnect.is_some();
        options
    }

    /// The router takes any field to conflate by, since a type may come later or grow.
    fn check_policy(&self, client: &mut Client, wishes: &[Wish]) {
        let OnSlow::Conflate(field) = &self.on_slow else { return };
        for name in BTreeSet::from_iter(wishes.iter().filter(|it| !it.is_prefix).map(|it| &it.type_name)) {
            // Subscribing will meet any error again, and report it.
            let Ok(Some(schema)) = client.describe(name) else { continue };
            if schema.find(field).is_none() {
                let meant = nearest(field, schema.fields().iter().map(|it| &*it.name));
                let meant = meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
                say!(
                    "warning: type `{name}` has no field `{field}` to conflate by, so the policy is `drop`{meant}"
                );
            }
        }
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

    fn read_wishes(&self) -> anyhow::Result<Vec<Wish>> {
        let filters = match &self.filters {
            Some(path) => Vec::from_iter(
                tamis_files::read_filters(path)?.into_iter().map(|(line, it)| (Some(line), it)),
            ),
            None => vec![(None, self.filter.clone().unwrap_or_default())],
        };
        let own = |(line, filter)| {
            Some(Wish { type_name: self.type_name.clone()?, is_prefix: false, filter, line })
        };
        let wishes =
            Vec::from_iter(filters.into_iter().filter_map(own).chain(self.subscriptions.iter().cloned()));
        if self.format == Style::Csv
            && wishes.iter().any(|it| it.is_prefix || it.type_name != wishes[0].type_name)
        {
            let cause = "CSV has one header, so it takes one type: use --format json or table\n";
            clap::Error::raw(ErrorKind::ArgumentConflict, cause).exit();
        }
        if !self.param.is_empty() {
            let used =
                BTreeSet::from_iter(wishes.iter().flat_map(|wish| parameters(&wish.filter).into_keys()));
            for unused in self.param.iter().filter(|param| !used.contains(&param.name[..])) {
                let meant = nearest(&unused.name, used.iter().copied())
                    .map(|meant| format!("; did you mean :{meant}?"));
                say!("warning: no filter has the parameter :{}{}", unused.name, meant.unwrap_or_default());
            }
        }
        Ok(wishes)
    }
}
