//! `tamis pub`.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use tamis_client::{Client, Error};
use tamis_files::{Change, Events, FileError, Options, Source, Target, Watcher};
use tamis_paid::{Sales, Seller};
use tamis_wire::{Event, FieldId, FieldType, Schema, Value};

use super::counted;
use crate::Outcome;
use crate::connect::Connect;
use crate::paid::flags::Sell;

/// Publish the rows of a CSV, TSV or JSON file as events
///
/// The type is the one in --schema, or else the router's, or else it is inferred from the rows and declared.
/// The exit status is 0 only once the router has taken every event.
#[derive(clap::Args)]
pub struct Publish {
    /// The events' type
    #[arg(value_name = "TYPE", value_parser = super::type_name)]
    type_name: String,
    /// The file, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// A schema file that defines the type
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Publish at most this many events a second
    #[arg(long, value_name = "N", value_parser = super::positive)]
    rate: Option<f64>,
    /// Append an optional field to the type for each column that it lacks
    #[arg(long)]
    grow: bool,
    /// If the connection breaks, try for this long to connect again. Only a --source sends its events again
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    reconnect: Option<f64>,
    /// Publish as a named source. Publishers with the same NAME@RUN are copies of one stream, and NAME is a new run
    #[arg(long, value_name = "NAME[@RUN]", help_heading = "History")]
    source: Option<String>,
    /// Take the source's numbers from this field. Repeats are dropped, and a number that no copy has is a gap
    #[arg(long, value_name = "FIELD", requires = "source", help_heading = "History")]
    number: Option<String>,
    /// Succeed only once the events are on the router's disk; it must run with --history
    #[arg(long, help_heading = "History")]
    durable: bool,
    /// Print the count of events as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connect: Connect,
    #[command(flatten)]
    sell: Sell,
}

/// The connection, which the file's reader flushes before it waits on a pipe.
struct Outlet {
    client: RefCell<Client>,
    /// Why such a flush failed.
    failure: Cell<Option<Error>>,
    published: Cell<u64>,
}

impl Watcher for Outlet {
    fn warn(&self, warning: FileError) {
        say!("warning: {warning}");
    }

    fn waiting(&self) -> io::Result<()> {
        let mut client = self.client.borrow_mut();
        // Receiving shows at once an event that was rejected, or a router that has gone.
        let sent = client.flush().and_then(|()| client.recv_timeout(Duration::ZERO).map(drop));
        sent.map_err(|error| {
            self.failure.set(Some(error));
            io::ErrorKind::NotConnected.into()
        })
    }
}

impl Publish {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let defined = self.schema.as_deref().map(|path| self.defined_in(path)).transpose()?;
        let source = Source::open(&self.file)?;
        let mut options = self.connect.options("tamis pub")?;
        options.reconnect = Duration::from_secs_f64(self.reconnect.unwrap_or(0.0));
        (options.source, options.durable) = (self.source.clone(), self.durable);
        let mut client = Client::connect_with(self.connect.address(), &options)?;
        if let Some(schema) = &defined {
            client.declare(schema.clone())?;
        }
        // The router's definition may have more fields than the schema file's.
        let target = match client.describe(&self.type_name)?.or(defined) {
            Some(schema) if self.grow => Target::Growing(schema),
            Some(schema) => Target::Fixed(schema),
            None => Target::Inferred(self.type_name.clone()),
        };
        if self.file == Path::new("-") && io::stdin().is_terminal() {
            say!("reading events from the terminal: type JSON objects or CSV, and end with Ctrl-D");
        }
        let outlet = Outlet { client: client.into(), failure: None.into(), published: 0.into() };
        let mut seller = None;
        let ended = self.publish(source, target, &outlet, &mut seller);
        let published = outlet.published.get();
        let taken = outlet.failure.take().map_or_else(|| outlet.client.borrow_mut().sync(), Err);
        // Even after a bad row, the events before it are out, and their keys are being asked for.
        let seller = seller.filter(|_| taken.is_ok() && (ended.is_ok() || published > 0));
        let sales = seller.map(|seller| seller.finish(self.sell.linger)).transpose();
        match (ended, taken) {
            (Ok(()), Ok(())) => self.report(published, outlet.client.borrow().repeats(), sales?),
            (Ok(()), Err(doubt @ Error::Unconfirmed { .. })) => {
                say!("{doubt}");
                Ok(Outcome::EventsLost)
            }
            (Err(error), Ok(())) => Err(anyhow!("{error:#}\n{} published before this", were(published))),
            (Err(error), Err(_)) if error.is::<Error>() => {
                Err(anyhow!("{error}\n{}", unconfirmed(published)))
            }
            (_, Err(error)) => Err(anyhow!("{error}\n{}", unconfirmed(published))),
        }
    }

    fn defined_in(&self, path: &Path) -> anyhow::Result<Arc<Schema>> {
        let schemas = tamis_files::read_schemas(path)?;
        let names = schemas.iter().map(Schema::name).collect::<Vec<_>>().join("`, `");
        let schema = schemas.into_iter().find(|schema| schema.name() == self.type_name);
        schema
            .map(Arc::new)
            .ok_or_else(|| anyhow!("{} defines `{names}`, but no type `{}`", path.display(), self.type_name))
    }

    fn publish(
        &self,
        source: Source,
        target: Target,
        outlet: &Outlet,
        seller: &mut Option<Seller>,
    ) -> anyhow::Result<()> {
        let file = source.name().to_owned();
        let known = match &target {
            Target::Fixed(schema) | Target::Growing(schema) => schema.fields().len(),
            Target::Inferred(_) => 0,
        };
        let mut events = Events::open(source, &self.options, target, outlet)?;
        let numbers = self.number.as_deref().map(|name| number_field(events.schema(), name)).transpose()?;
        *seller = self.sell.start(&self.connect, events.schema())?;
        let mut publication = outlet.client.borrow_mut().advertise(events.schema().clone())?;
        announce(events.schema(), known);
        let mut pace = self.rate.map(Pace::new);
        while let Some(Change { line, event, is_delete }) = events.read()? {
            let mut client = outlet.client.borrow_mut();
            let known = publication.schema().fields().len();
            if event.schema().fields().len() > known {
                publication = client.advertise(event.schema().clone())?;
                announce(event.schema(), known);
            }
            if let Some(wait) = pace.as_mut().and_then(Pace::wait) {
                client.flush()?;
                std::thread::sleep(wait);
            }
            let place = || format!("{file}, line {line}");
            if let Some(field) = numbers {
                client.set_number(number_of(event, field).with_context(place)?)?;
            }
            if is_delete {
                client.delete(&publication, event).with_context(place)?;
            } else {
                let event =
                    seller.as_mut().map_or(Ok(event), |seller| seller.seal(event)).with_context(place)?;
                client.publish(&publication, event).with_context(place)?;
            }
            outlet.published.update(|count| count + 1);
        }
        Ok(())
    }

    fn report(&self, published: u64, repeats: u64, sales: Option<Sales>) -> anyhow::Result<Outcome> {
        if repeats > 0 {
            say!("{} dropped: the source had had those numbers", counted(repeats, "repeat"));
        }
        if let Some(Sales { keys, requests, .. }) = sales {
            say!("sealed under {}; the audit log has {}", counted(keys, "key"), counted(requests, "request"));
        }
        if self.json {
            let mut counts = serde_json::json!({ "type": self.type_name, "published": published });
            if self.source.is_some() {
                counts["repeats"] = repeats.into();
            }
            writeln!(io::stdout(), "{counts}")?;
        } else {
            say!("published {} of `{}`", counted(published, "event"), self.type_name);
        }
        Ok(Outcome::Success)
    }
}

fn number_field(schema: &Schema, name: &str) -> anyhow::Result<FieldId> {
    let field = schema
        .find(name)
        .with_context(|| format!("--number: type `{}` has no field {name:?}", schema.name()))?;
    match schema.fields()[field.index()].kind {
        FieldType::I32 | FieldType::I64 | FieldType::U32 | FieldType::U64 => Ok(field),
        kind => bail!("--number takes a field of whole numbers, and {name:?} is {kind}"),
    }
}

fn number_of(event: Event<'_>, field: FieldId) -> anyhow::Result<u64> {
    match event.get(field) {
        Some(Value::UInt(number)) => Ok(number),
        Some(Value::Int(number)) => {
            number.try_into().ok().with_context(|| format!("its number, {number}, is negative"))
        }
        _ => bail!("it has no value for --number"),
    }
}

/// Tells of the fields that were just declared, which follow the `known` ones.
fn announce(schema: &Schema, known: usize) {
    let added = schema.fields()[known..].iter().map(|field| format!("{} {}", field.name, field.kind));
    let added = added.collect::<Vec<_>>().join(", ");
    if !added.is_empty() {
        say!("{} `{}`: {added}", if known == 0 { "declared" } else { "added to" }, schema.name());
    }
}

fn were(count: u64) -> String {
    format!("{} {}", counted(count, "event"), if count == 1 { "was" } else { "were" })
}

fn unconfirmed(count: u64) -> String {
    format!("{} sent, and the router may not have taken them all", were(count))
}

/// Spaces events evenly.
struct Pace {
    interval: Duration,
    due: Instant,
}

impl Pace {
    /// Oversleeping is made up for. A longer stall is not, since that would be a burst.
    const MAX_ARREARS: Duration = Duration::from_millis(50);

    fn new(per_second: f64) -> Self {
        Self { interval: Duration::from_secs_f64(per_second.recip()), due: Instant::now() }
    }

    /// How long the next event must wait, if at all.
    fn wait(&mut self) -> Option<Duration> {
        let now = Instant::now();
        if now > self.due + Self::MAX_ARREARS {
            self.due = now;
        }
        let wait = self.due.checked_duration_since(now);
        self.due += self.interval;
        wait.filter(|wait| !wait.is_zero())
    }
}
