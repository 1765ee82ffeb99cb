//! `tamis feed`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use clap::builder::PossibleValuesParser;
use tamis_capture::units::counted;
use tamis_capture::{Batch, Item, Live, PATIENCE, Skip, live_feed_names};
use tamis_client::{Client, Publication};

use super::{Limits, Until};
use crate::Outcome;
use crate::connect::Connect;

/// Publish a market feed as it arrives over UDP or multicast
///
/// Give both of a feed's lines, and each fills the other's gaps. What neither brings reaches subscribers as a
/// gap notice. A line that begins `listening` on standard error says that all is ready. Ctrl-C ends it. The
/// exit status is 3 if the feed had gaps.
#[derive(clap::Args)]
pub struct Feed {
    /// The feed
    #[arg(value_parser = PossibleValuesParser::new(live_feed_names()))]
    feed: String,
    /// A multicast group or an address of this host, with its port
    #[arg(long, value_name = "ADDR", required = true, num_args = 1..)]
    from: Vec<SocketAddr>,
    /// The network device on which to join the groups [default: by the routing table]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// How long to hold later packets for one that is missing, before announcing a gap
    #[arg(long, value_name = "MS", default_value_t = PATIENCE.as_millis() as u32)]
    wait_ms: u32,
    #[command(flatten)]
    limits: Limits,
    /// Print the counts as one JSON object at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Feed {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let patience = Duration::from_millis(self.wait_ms.into());
        let mut live = Live::open(&self.feed, &self.from, self.device.as_deref(), patience)?;
        let mut until = Until::new(&self.limits)?;
        let mut client = self.connect.client("tamis feed")?;
        let publications = live.batch().types().iter().map(|schema| client.advertise(schema.clone()));
        let publications = publications.collect::<Result<_, _>>()?;
        let mut publisher = Publisher { client, publications, left: until.count };
        let addresses: Vec<_> = live.addresses().map(|address| address.to_string()).collect();
        say!("listening for {} on {}", self.feed, addresses.join(" and "));
        let mut warnings = Warnings::default();
        while !until.is_reached(live.batch().tally().events) {
            live.advance(Until::TICK)?;
            publisher.publish(live.batch())?;
            warnings.give(live.batch(), &self.feed);
        }
        live.finish();
        publisher.publish(live.batch())?;
        publisher.client.sync()?;
        let tally = live.batch().tally();
        if self.json {
            writeln!(io::stdout(), "{}", serde_json::json!(tally))?;
        } else {
            say!("{tally}");
        }
        Ok(if tally.gaps > 0 { Outcome::EventsLost } else { Outcome::Success })
    }
}

struct Publisher {
    client: Client,
    publications: Vec<Publication>,
    /// How many more events `--count` allows.
    left: u64,
}

impl Publisher {
    fn publish(&mut self, batch: &Batch) -> Result<(), tamis_client::Error> {
        for item in batch.items() {
            match item {
                _ if self.left == 0 => break,
                Item::Event { kind, event, .. } => {
                    self.client.publish(&self.publications[kind.0], event)?;
                    self.left -= 1;
                }
                Item::Gap { kinds, count } => {
                    self.publications[kinds].iter().try_for_each(|it| self.client.announce_gap(it, count))?;
                }
            }
        }
        self.client.flush()?;
        // While the feed is quiet, only a read shows that the router has gone.
        if batch.items().next().is_none() {
            self.client.recv_timeout(Duration::ZERO)?;
        }
        Ok(())
    }
}

/// Tells of trouble as it happens, but at most once a second.
#[derive(Default)]
struct Warnings {
    missing: u64,
    given: Option<Instant>,
    has_named_strangers: bool,
}

impl Warnings {
    fn give(&mut self, batch: &Batch, feed: &str) {
        let tally = batch.tally();
        if tally.missing > self.missing && self.given.is_none_or(|at| at.elapsed().as_secs() > 0) {
            say!("gap: {} came on no line", counted(tally.missing - self.missing, "message"));
            (self.missing, self.given) = (tally.missing, Some(Instant::now()));
        }
        if tally.skipped.contains_key(&Skip::OtherUdp)
            && !std::mem::replace(&mut self.has_named_strangers, true)
        {
            say!("warning: datagrams that are not {feed} are arriving, and are skipped");
        }
    }
}
