//! `tamis record`.

mod files;

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use tamis_capture::Recorder;
use tamis_capture::units::counted;
use tamis_client::{Client, Code, Message, Params, Since, SubscriptionId};
use tamis_wire::message::Loss;

use self::files::{Destination, Files, Output};
use super::{Limits, Until};
use crate::Outcome;
use crate::connect::Connect;
use crate::events::{ResumeFile, Wish};

/// Write the events that match a filter to a capture
///
/// The file is pcapng, which `tamis decode`, `tamis replay` and Wireshark read. It has each event's time of
/// arrival, and the gaps between them. Ctrl-C ends it. The exit status is 3 if any events were lost.
#[derive(clap::Args)]
pub struct Record {
    /// The events' type
    #[arg(value_name = "TYPE", required_unless_present = "subscriptions")]
    type_name: Option<String>,
    /// A condition as in SQL's WHERE [default: all events]
    filter: Option<String>,
    /// One more type, in order with the others. TYPE may end in *
    #[arg(long = "subscribe", value_name = "TYPE[: FILTER]")]
    subscriptions: Vec<Wish>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    limits: Limits,
    /// If the connection breaks, try for this long to connect again, and resume or else record the gap
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    reconnect: Option<f64>,
    /// Begin in the past: at start, a duration ago such as 10s, 5m or 2h, or a time
    #[arg(long, value_name = "WHEN", help_heading = "History")]
    since: Option<Since>,
    /// Keep its place in this file, and go on from there if the file has one. An existing recording is added to
    #[arg(long, value_name = "FILE", help_heading = "History")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    connect: Connect,
}

impl Record {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let resume = self.resume.as_deref().map(ResumeFile::open).transpose()?;
        let mut client = self.connect(resume.as_ref())?;
        let own = self.type_name.as_deref().map(|name| Wish::of(name, self.filter.as_deref()));
        // First, so that a mistyped filter does not cost an earlier recording.
        let subscriptions = Subscriptions::new(&mut client, own.iter().chain(&self.subscriptions))?;
        let (files, output) = Files::open(&self.destination, resume.is_some())?;
        let recorder = Recorder::new(output).with_context(|| files.cannot_write())?;
        let mut recording =
            Recording { files, recorder, resume, subscriptions, arrived: None, events: 0, has_lost: false };
        let mut until = Until::new(&self.limits)?;
        recording.begin(&mut client)?;
        let mut received = Ok(());
        while received.is_ok() && !until.is_reached(recording.events) {
            received = recording.receive(&mut client, until.count)?;
        }
        recording.checkpoint(&client)?;
        received?;
        say!("recorded {} to {}", counted(recording.events, "event"), recording.files.path().display());
        Ok(if recording.has_lost { Outcome::EventsLost } else { Outcome::Success })
    }

    fn connect(&self, resume: Option<&ResumeFile>) -> anyhow::Result<Client> {
        let mut options = self.connect.options("tamis record")?;
        let cursor = resume.and_then(ResumeFile::cursor).cloned();
        options.since = cursor.map(Since::Cursor).or(self.since.clone()).unwrap_or_default();
        options.reconnect = Duration::from_secs_f64(self.reconnect.unwrap_or(0.0));
        (options.positions, options.resume) = (resume.is_some(), self.reconnect.is_some());
        Ok(Client::connect_with(self.connect.address(), &options)?)
    }
}

struct Subscriptions {
    /// The types of those that name one whole, and of those that a `*` has matched.
    named: HashMap<SubscriptionId, String>,
    matched: HashMap<SubscriptionId, String>,
    /// What to say once none waits for its type.
    announcement: Option<String>,
}

impl Subscriptions {
    fn new<'a>(client: &mut Client, wishes: impl Iterator<Item = &'a Wish>) -> anyhow::Result<Self> {
        let (mut named, mut names) = (HashMap::new(), BTreeSet::new());
        for wish @ Wish { type_name, filter, is_prefix, .. } in wishes {
            names.insert(wish.to_string());
            if *is_prefix {
                client.subscribe_all(type_name, filter, Params::new())?;
            } else {
                named.insert(client.subscribe(type_name, filter, Params::new())?, type_name.clone());
            }
        }
        let announcement = Some(format!("subscribed to {}", Vec::from_iter(names).join(", ")));
        Ok(Self { named, matched: HashMap::new(), announcement })
    }

    fn types(&self, client: &Client, are_waiting: bool) -> BTreeSet<String> {
        let chosen = self.named.iter().filter(|&(&id, _)| client.is_waiting(id) == are_waiting);
        chosen.map(|(_, type_name)| type_name.clone()).collect()
    }
}

struct Recording<'a> {
    files: Files<'a>,
    recorder: Recorder<Output>,
    resume: Option<ResumeFile>,
    subscriptions: Subscriptions,
    /// When the events that are noted and not yet written reached their origin, if the router tells that.
    arrived: Option<SystemTime>,
    events: u64,
    has_lost: bool,
}

impl Recording<'_> {
    fn begin(&mut self, client: &mut Client) -> anyhow::Result<()> {
        for type_name in self.subscriptions.types(client, true) {
            say!("waiting for type `{type_name}` to be declared");
        }
        self.checkpoint(client)?;
        self.describe_types(client)
    }

    /// Notes the types, so that even a recording with no event says what it is of.
    fn describe_types(&mut self, client: &mut Client) -> anyhow::Result<()> {
        for type_name in self.subscriptions.types(client, false) {
            client.describe(&type_name)?.iter().for_each(|schema| self.recorder.describe(schema));
        }
        self.flush()?;
        if self.subscriptions.types(client, true).is_empty()
            && let Some(announcement) = self.subscriptions.announcement.take()
        {
            say!("{announcement}");
        }
        Ok(())
    }

    /// Records what one read brings, up to `count` events in all. The outer error is the file's, after which the
    /// cursor must not be saved, and the inner one the router's.
    fn receive(&mut self, client: &mut Client, count: u64) -> anyhow::Result<anyhow::Result<()>> {
        let (mut next, mut is_first) = (client.recv_timeout(Until::TICK), true);
        loop {
            let message = match next {
                Ok(Some(message)) => message,
                Ok(None) => break,
                Err(error) => return Ok(Err(error.into())),
            };
            if std::mem::take(&mut is_first) && self.events > 0 {
                self.rotate()?;
            }
            match message {
                Message::Active(_) => self.describe_types(client)?,
                Message::Ended(id, refusal) => match self.subscriptions.matched.get(&id) {
                    Some(name) if refusal.code == Code::BadFilter => {
                        say!("warning: `{name}` is left out, since the filter does not fit it: {refusal}");
                    }
                    _ => return Ok(Err(anyhow!(refusal))),
                },
                message => self.note(message)?,
            }
            next = if self.events < count { client.recv_buffered() } else { Ok(None) };
        }
        if self.resume.as_ref().is_some_and(ResumeFile::is_due) {
            self.checkpoint(client)
        } else {
            self.flush()
        }
        .map(Ok)
    }

    fn note(&mut self, message: Message<'_>) -> anyhow::Result<()> {
        match message {
            Message::Event(delivery) => {
                let arrived = delivery.position().map(|position| position.time());
                if arrived != self.arrived {
                    self.write()?;
                    self.arrived = arrived;
                }
                self.recorder.describe(delivery.schema());
                self.recorder.event(delivery.event());
                self.events += 1;
            }
            Message::Gap(gap) => {
                say!("gap: {gap}");
                self.recorder.gap(gap.type_name.as_deref(), Loss { reason: gap.reason, count: gap.count });
                self.has_lost = true;
            }
            Message::Matched(id, type_name) => _ = self.subscriptions.matched.insert(id, type_name),
            _ => {}
        }
        Ok(())
    }

    fn rotate(&mut self) -> anyhow::Result<()> {
        let Some(next) = self.files.rotate(self.recorder.output())? else { return Ok(()) };
        self.recorder.continue_in(next).with_context(|| self.files.cannot_write())
    }

    fn write(&mut self) -> anyhow::Result<()> {
        let time = self.arrived.take().unwrap_or_else(SystemTime::now).duration_since(UNIX_EPOCH)?;
        self.recorder.write(time).with_context(|| self.files.cannot_write())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.write()?;
        self.recorder.output().flush().with_context(|| self.files.cannot_write())
    }

    /// The cursor never gets ahead of what is on the disk.
    fn checkpoint(&mut self, client: &Client) -> anyhow::Result<()> {
        self.flush()?;
        let Some(resume) = &mut self.resume else { return Ok(()) };
        if client.cursor() != resume.cursor() {
            self.files.sync(self.recorder.output())?;
        }
        resume.save(client.cursor())
    }
}
