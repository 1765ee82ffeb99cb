//! `tamis record`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, bail};
use tamis_capture::Recorder;
use tamis_capture::units::counted;
use tamis_client::{Client, Message, Params};
use tamis_wire::message::Loss;

use super::{Limits, Until};
use crate::Outcome;
use crate::connect::Connect;

/// Write the events that match a filter to a capture
///
/// The file is pcapng, which `tamis decode`, `tamis replay` and Wireshark read. It has each event's time of
/// arrival, and the gaps between them. Ctrl-C ends it. The exit status is 3 if any events were lost.
#[derive(clap::Args)]
pub struct Record {
    /// The events' type
    #[arg(value_name = "TYPE")]
    type_name: String,
    /// A condition as in SQL's WHERE [default: all events]
    filter: Option<String>,
    /// The file to write; - is standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    connect: Connect,
}

struct Recording {
    recorder: Recorder<BufWriter<Box<dyn Write>>>,
    events: u64,
    has_lost: bool,
}

impl Record {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut client = self.connect.client("tamis record")?;
        // First, so that a mistyped filter does not cost an earlier recording.
        let id =
            client.subscribe(&self.type_name, self.filter.as_deref().unwrap_or_default(), Params::new())?;
        let out: Box<dyn Write> = match self.out == *"-" {
            true => Box::new(io::stdout().lock()),
            false => Box::new(File::create(&self.out).with_context(|| self.cannot_write())?),
        };
        let recorder = Recorder::new(BufWriter::new(out)).with_context(|| self.cannot_write())?;
        let (mut recording, mut until) =
            (Recording { recorder, events: 0, has_lost: false }, Until::new(&self.limits)?);
        if client.is_waiting(id) {
            say!("waiting for type `{}` to be declared", self.type_name);
        } else {
            self.begin(&mut client, &mut recording)?;
        }
        while !until.is_reached(recording.events) {
            let received = self.receive(&mut client, &mut recording, until.count);
            self.write(&mut recording)?;
            received?;
        }
        say!("recorded {} to {}", counted(recording.events, "event"), self.out.display());
        Ok(if recording.has_lost { Outcome::EventsLost } else { Outcome::Success })
    }

    /// Notes the type, so that even a recording with no event says what it is of.
    fn begin(&self, client: &mut Client, recording: &mut Recording) -> anyhow::Result<()> {
        client.describe(&self.type_name)?.iter().for_each(|schema| recording.recorder.describe(schema));
        self.write(recording)?;
        say!("subscribed to `{}`", self.type_name);
        Ok(())
    }

    /// Notes what one read brings, up to `count` events in all.
    fn receive(&self, client: &mut Client, recording: &mut Recording, count: u64) -> anyhow::Result<()> {
        let mut next = client.recv_timeout(Until::TICK)?;
        while let Some(message) = next {
            match message {
                Message::Event(delivery) => {
                    recording.recorder.describe(delivery.schema());
                    recording.recorder.event(delivery.event());
                    recording.events += 1;
                }
                Message::Gap(gap) => {
                    say!("gap: {gap}");
                    recording.recorder.gap(Loss { reason: gap.reason, count: gap.count });
                    recording.has_lost = true;
                }
                Message::Active(_) => self.begin(client, recording)?,
                Message::Ended(_, refusal) => bail!(refusal),
                _ => {}
            }
            next = if recording.events < count { client.recv_buffered()? } else { None };
        }
        Ok(())
    }

    fn write(&self, recording: &mut Recording) -> anyhow::Result<()> {
        recording.recorder.write(UNIX_EPOCH.elapsed()?).with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.out.display())
    }
}
