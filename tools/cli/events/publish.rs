//! `tamis pub`.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tamis_client::{Client, Error};
use tamis_files::{Events, FileError, Options, Source, Target, Watcher};
use tamis_paid::{Sales, Seller};
use tamis_wire::Schema;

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
        let mut client = self.connect.client("tamis pub")?;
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
            (Ok(()), Ok(())) => self.report(published, sales?),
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
        *seller = self.sell.start(&self.connect, events.schema())?;
        let mut publication = outlet.client.borrow_mut().advertise(events.schema().clone())?;
        announce(events.schema(), known);
        let mut pace = self.rate.map(Pace::new);
        while let Some((line, event)) = events.read()? {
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
            let event = seller.as_mut().map_or(Ok(event), |seller| seller.seal(event)).with_context(place)?;
            client.publish(&publication, event).with_context(place)?;
            outlet.published.update(|count| count + 1);
        }
        Ok(())
    }

    fn report(&self, published: u64, sales: Option<Sales>) -> anyhow::Result<Outcome> {
        if let Some(Sales { keys, requests, .. }) = sales {
            say!("sealed under {}; the audit log has {}", counted(keys, "key"), counted(requests, "request"));
        }
        if self.json {
            writeln!(
                io::stdout(),
                "{}",
                serde_json::json!({ "type": self.type_name, "published": published })
            )?;
        } else {
            say!("published {} of `{}`", counted(published, "event"), self.type_name);
        }
        Ok(Outcome::Success)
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
