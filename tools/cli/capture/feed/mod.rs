//! `tamis feed`.

mod monitor;
mod publisher;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use tamis_capture::units::{counted, grouped};
use tamis_capture::{Directory, LineAddress, Live, PATIENCE, Wiring, live_feed_names};
use tamis_wire::text::parse_duration;

use self::monitor::Monitor;
use self::publisher::Publisher;
use super::{Limits, Until, directory};
use crate::Outcome;
use crate::connect::Connect;

/// Publish a market feed as it arrives over UDP or multicast
///
/// Give both of a feed's lines, and each fills the other's gaps. Each session is a named source with the
/// exchange's own numbers, so several handlers of one feed give one stream. What none of them has reaches
/// subscribers as a gap notice. A line that begins `listening` on standard error says that all is ready. Ctrl-C
/// ends it. The exit status is 3 if this handler had gaps.
#[derive(clap::Args)]
pub struct Feed {
    /// The feed
    #[arg(value_parser = PossibleValuesParser::new(live_feed_names()))]
    feed: String,
    /// A multicast group or an address of this host, with its port. SENDER@GROUP:PORT joins for one sender only
    #[arg(long, value_name = "ADDR", required = true, num_args = 1..)]
    from: Vec<LineAddress>,
    /// The network device on which to join the groups: one for all, or one for each in order [default: by the routing table]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    device: Vec<String>,
    /// How long to hold later packets for one that is missing, before announcing a gap
    #[arg(long, value_name = "MS", default_value_t = PATIENCE.as_millis() as u32)]
    wait_ms: u32,
    /// A MoldUDP64 re-request server to ask for what no line brings. With several, the next is asked when one is silent
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    rerequest: Vec<SocketAddr>,
    /// How much longer than --wait-ms to hold packets while those servers bring nothing
    #[arg(long, value_name = "MS", default_value_t = 1000, requires = "rerequest", value_parser = clap::value_parser!(u32).range(10..))]
    rerequest_ms: u32,
    /// The sources' name, before the @ and the session's. Handlers with the same one are copies [default: the feed's]
    #[arg(long, value_name = "NAME", value_parser = source_name)]
    source: Option<String>,
    /// If the connection breaks, try for this long to connect again, and send again what the router lacks
    #[arg(long, value_name = "SECONDS", value_parser = super::positive)]
    reconnect: Option<f64>,
    /// A CSV or JSON file with `locate` and `stock`, for an ITCH session that is joined part-way
    #[arg(long, value_name = "FILE")]
    directory: Option<PathBuf>,
    /// The same from the current values of a keyed type
    #[arg(long, value_name = "TYPE", conflicts_with = "directory")]
    directory_from: Option<String>,
    #[command(flatten)]
    limits: Limits,
    /// Print the counts so far, and each line's, this often: 500ms, 10s, 5m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stats: Option<Duration>,
    /// Print the counts as one JSON object at the end, and as one for each --stats
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

fn source_name(text: &str) -> Result<String, &'static str> {
    const MAX_BYTES: usize = 128;
    let is_plain =
        (1..=MAX_BYTES).contains(&text.len()) && !text.contains(|c: char| "@/".contains(c) || c.is_control());
    is_plain
        .then(|| text.to_owned())
        .ok_or("give up to 128 bytes without @ or /: the run is named by the feed's session")
}

impl Feed {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut live = Live::open(&self.feed, &self.wiring())?;
        if let Some(directory) = self.read_directory()? {
            say!("the directory has {}", counted(directory.count() as u64, "stock"));
            live.set_directory(directory);
        }
        let mut until = Until::new(&self.limits)?;
        let mut options = self.connect.options("tamis feed")?;
        options.reconnect = Duration::from_secs_f64(self.reconnect.unwrap_or(0.0));
        let mut publisher =
            Publisher::connect(self.connect.address(), options, live.batch().types(), until.count)?;
        publisher.name_sources(self.source.as_deref(), &self.feed)?;
        let addresses: Vec<_> = live.addresses().map(|address| address.to_string()).collect();
        say!("listening for {} on {}", self.feed, addresses.join(" and "));
        let mut monitor = Monitor::new(&self.feed, self.stats, self.json);
        while !until.is_reached(live.batch().tally().events) {
            live.advance(Until::TICK)?;
            resume_sessions(&mut live, &mut publisher)?;
            publisher.publish(&live)?;
            monitor.watch(&live)?;
        }
        live.finish();
        publisher.publish(&live)?;
        monitor.finish(&live, publisher.finish()?)?;
        Ok(if live.batch().tally().gaps > 0 { Outcome::EventsLost } else { Outcome::Success })
    }

    fn wiring(&self) -> Wiring {
        if ![0, 1, self.from.len()].contains(&self.device.len()) {
            let (devices, lines) = (self.device.len(), counted(self.from.len() as u64, "line"));
            let cause =
                format!("there are {devices} devices for {lines}: give one for all, or one for each\n");
            clap::Error::raw(ErrorKind::WrongNumberOfValues, cause).exit();
        }
        let device = |nth| self.device.get(nth).or(self.device.first()).cloned();
        Wiring {
            lines: self.from.iter().enumerate().map(|(nth, &address)| (address, device(nth))).collect(),
            patience: Duration::from_millis(self.wait_ms.into()),
            servers: self.rerequest.clone(),
            server_patience: Duration::from_millis(self.rerequest_ms.into()),
        }
    }

    fn read_directory(&self) -> anyhow::Result<Option<Directory>> {
        match (&self.directory, &self.directory_from) {
            (Some(path), _) => directory::read_file(path).map(Some),
            (_, Some(type_name)) => directory::read_values(type_name, &self.connect).map(Some),
            _ => Ok(None),
        }
    }
}

/// Has each new session go on from where the router's source is.
fn resume_sessions(live: &mut Live, publisher: &mut Publisher) -> anyhow::Result<()> {
    while let Some((run, first)) = live.poll_joined() {
        let Some(next) = publisher.join(run, first, live)? else { continue };
        live.resume(run, next);
        if next > first {
            let (session, next) = (live.name_of(run), grouped(next));
            say!(
                "note: the router has had session {session} up to number {next}, and drops earlier ones as repeats"
            );
        }
    }
    Ok(())
}
