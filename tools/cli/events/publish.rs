//! `tamis pub`.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use tamis_client::{Client, Code, Error, Publication};
use tamis_files::{Change, Events, FileError, Options, Source, Target, Watcher};
use tamis_paid::{Sales, Seller};
use tamis_wire::{Field, Schema};

use super::counted;
use super::numbers::Numbers;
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
    /// Append an optional field to the type for each column that it lacks, and widen a field for a number that it cannot hold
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
    skipped: Cell<u64>,
    publication: RefCell<Option<Publication>>,
}

impl Watcher for Outlet {
    fn warn(&self, warning: FileError) {
        say!("warning: {warning}");
    }

    fn waiting(&self) -> io::Result<()> {
        let mut client = self.client.borrow_mut();
        // Receiving shows at once an event that was rejected, or a router that has gone.
        let sent = client.flush().and_then(|()| client.recv_timeout(Duration::ZERO).map(drop));
        sent.map_err(|error| self.fail(error))
    }

    fn declare(&self, schema: &Arc<Schema>) -> io::Result<Option<Arc<Schema>>> {
        let known = self.publication.borrow().as_ref().map(|it| it.schema().clone());
        let refusal = match self.advertise(schema, known.as_deref()) {
            Ok(true) => return Ok(None),
            Ok(false) => return Ok(self.publication.borrow().as_ref().map(|it| it.schema().clone())),
            Err(Error::Refused(refusal)) if refusal.code == Code::Conflict => refusal,
            Err(error) => return Err(self.fail(error)),
        };
        let newer = self.client.borrow_mut().describe(schema.name()).map_err(|error| self.fail(error))?;
        let newer =
            newer.filter(|newer| Some(newer) != known.as_ref()).ok_or_else(|| io::Error::other(refusal))?;
        self.advertise(&newer, Some(&newer)).map_err(|error| self.fail(error))?;
        Ok(Some(newer))
    }
}

impl Outlet {
    fn fail(&self, error: Error) -> io::Error {
        self.failure.set(Some(error));
        io::ErrorKind::NotConnected.into()
    }

    /// Tells of what is new beside the `known` definition. Returns whether events are laid out as in `schema`.
    fn advertise(&self, schema: &Arc<Schema>, known: Option<&Schema>) -> Result<bool, Error> {
        let publication = self.client.borrow_mut().advertise(schema.clone())?;
        announce(schema, known.map_or(&[], Schema::fields));
        let is_as_given = publication.schema() == schema;
        self.publication.replace(Some(publication));
        Ok(is_as_given)
    }

    /// Returns the error, unless it `may_skip` the row that this is of.
    fn skip(&self, error: anyhow::Error, may_skip: bool) -> anyhow::Result<()> {
        if !may_skip {
            return Err(error);
        }
        say!("skipped: {error:#}");
        self.skipped.update(|count| count + 1);
        Ok(())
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
        let (failure, published, skipped, publication) = Default::default();
        let outlet = Outlet { client: client.into(), failure, published, skipped, publication };
        let mut seller = None;
        let ended = self.publish(source, target, &outlet, &mut seller);
        let published = outlet.published.get();
        let taken = outlet.failure.take().map_or_else(|| outlet.client.borrow_mut().sync(), Err);
        // Even after a bad row, the events before it are out, and their keys are being asked for.
        let seller = seller.filter(|_| taken.is_ok() && (ended.is_ok() || published > 0));
        let sales = seller.map(|seller| seller.finish(self.sell.linger)).transpose();
        match (ended, taken) {
            (Ok(()), Ok(())) => self.report(&outlet, sales?),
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
            Target::Fixed(schema) | Target::Growing(schema) => Some(schema.clone()),
            Target::Inferred(_) => None,
        };
        let mut events = Events::open(source, &self.options, target, outlet)?;
        let mut numbers =
            self.number.as_deref().map(|name| Numbers::new(events.schema(), name)).transpose()?;
        *seller = self.sell.start(&self.connect, events.schema())?;
        if !outlet.advertise(events.schema(), known.as_deref())? {
            bail!("type `{}` has just been declared by somebody else: run the command again", self.type_name);
        }
        let mut pace = self.rate.map(Pace::new);
        loop {
            let Change { line, event, is_delete } = match events.read() {
                Ok(Some(change)) => change,
                Ok(None) => return Ok(()),
                Err(fault) => {
                    let may_skip = self.options.skip_bad && fault.is_bad_row();
                    outlet.skip(fault.into(), may_skip)?;
                    continue;
                }
            };
            let (mut client, publication) = (outlet.client.borrow_mut(), outlet.publication.borrow());
            let publication = publication.as_ref().expect("the type has been advertised");
            if let Some(wait) = pace.as_mut().and_then(Pace::wait) {
                client.flush()?;
                std::thread::sleep(wait);
            }
            let mut send = || {
                if let Some(numbers) = &mut numbers {
                    client.set_number(numbers.read(event, (&file, line))?)?;
                }
                if is_delete {
                    return Ok(client.delete(publication, event)?);
                }
                let event = seller.as_mut().map_or(Ok(event), |seller| seller.seal(event))?;
                anyhow::Ok(client.publish(publication, event)?)
            };
            match send() {
                Ok(()) => outlet.published.update(|count| count + 1),
                Err(error) => {
                    // A row that is too large is refused by the client itself. Any other error of that is the connection's.
                    let is_bad_row = error
                        .downcast_ref()
                        .is_none_or(|error| matches!(error, Error::Refused(it) if it.code == Code::Limit));
                    outlet.skip(
                        error.context(format!("{file}, line {line}")),
                        self.options.skip_bad && is_bad_row,
                    )?;
                }
            }
        }
    }

    fn report(&self, outlet: &Outlet, sales: Option<Sales>) -> anyhow::Result<Outcome> {
        let (published, skipped, repeats) =
            (outlet.published.get(), outlet.skipped.get(), outlet.client.borrow().repeats());
        if skipped > 0 {
            say!("{} skipped", counted(skipped, "bad row"));
        }
        if repeats > 0 {
            say!("{} dropped: the source was already past those numbers", counted(repeats, "repeat"));
        }
        if let Some(Sales { keys, requests, .. }) = sales {
            say!("sealed under {}; the audit log has {}", counted(keys, "key"), counted(requests, "request"));
        }
        if self.json {
            let mut counts = serde_json::json!({ "type": self.type_name, "published": published });
            if self.source.is_some() {
                counts["repeats"] = repeats.into();
            }
            if self.options.skip_bad {
                counts["skipped"] = skipped.into();
            }
            writeln!(io::stdout(), "{counts}")?;
        } else {
            say!("published {} of `{}`", counted(published, "event"), self.type_name);
        }
        Ok(if skipped > 0 { Outcome::EventsLost } else { Outcome::Success })
    }
}

/// Tells of the fields that were just declared, which follow the `known` ones, and of those that were widened.
fn announce(schema: &Schema, known: &[Field]) {
    for (old, new) in known.iter().zip(schema.fields()).filter(|(old, new)| old.kind != new.kind) {
        say!("widened `{}` of `{}` from {} to {}", new.name, schema.name(), old.kind, new.kind);
    }
    let added =
        schema.fields().iter().skip(known.len()).map(|field| format!("{} {}", field.name, field.kind));
    let added = added.collect::<Vec<_>>().join(", ");
    if !added.is_empty() {
        say!("{} `{}`: {added}", if known.is_empty() { "declared" } else { "added to" }, schema.name());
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
