//! The AF_XDP benchmark: one router on `--udp` and one on `--xdp`, each behind a veth pair.
//! `docs/xdp.md` has the method and the figures.

#[path = "../../tests/xdp/hosts.rs"]
mod hosts;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use hosts::{DEVICE, Host, ROUTER_V4};
use tamis_client::{Client, Event, Gap, Message, Options, Params, Publication, Transport};
use tamis_load::process::{CORES, Server};
use tamis_load::score::{Scorecard, TURNS, Target, amount, median, table};
use tamis_load::{Kind, Workload};

const TURN: Duration = Duration::from_millis(700);

/// How the load fills datagrams.
struct Row {
    name: &'static str,
    datagram_bytes: u32,
    /// The events that the publisher sends at once. The kernel cuts several datagrams from one call.
    burst: u64,
    /// The most events on their way.
    window: u64,
}

const ROWS: [Row; 3] = [
    Row { name: "One event at a time", datagram_bytes: 1408, burst: 1, window: 256 },
    Row { name: "Bursts, 256 B datagrams", datagram_bytes: 256, burst: 192, window: 768 },
    Row { name: "Bursts, 1,408 B datagrams", datagram_bytes: 1408, burst: 720, window: 2880 },
];

struct Contender {
    publisher: Client,
    subscriber: Client,
    publication: Publication,
    router: Server,
    hosts: [Host; 2],
    lost: u64,
}

impl Contender {
    fn start(row: &Row, workload: &Workload, flags: &[&str]) -> anyhow::Result<Self> {
        let hosts = Host::pair(1);
        // As on a cable: datagrams cross one by one, and each end polls for them and may join them.
        for host in &hosts {
            host.run(&format!("ethtool -K {DEVICE} tx-udp-segmentation off tso off gro on"));
        }
        let (address, mut command) = (format!("{ROUTER_V4}:7420"), Command::new(env!("CARGO_BIN_EXE_tamis")));
        command.args([
            "run",
            "--json",
            "--insecure",
            "--api",
            "127.0.0.1:0",
            "--listen",
            &address,
            "--udp",
            &address,
        ]);
        command.args(["--set", &format!("udp.datagram_bytes={}", row.datagram_bytes)]).args(flags);
        command.args(CORES.iter().flat_map(|cores| ["--cores".to_owned(), cores.server.to_string()]));
        let ready = |line: &str| line.contains("\"listen\"").then(|| address.clone());
        let router = hosts[0].enter(|| Server::start(command, ready))?;
        let mut options = Options::default();
        options.transport = Transport::Udp;
        let connect = || hosts[1].enter(|| Client::connect_with(&address, &options));
        let (mut publisher, mut subscriber) = (connect()?, connect()?);
        let publication = publisher.advertise(workload.schema().clone())?;
        subscriber.subscribe(workload.schema().name(), "", Params::new())?;
        Ok(Self { publisher, subscriber, publication, router, hosts, lost: 0 })
    }

    /// Packets in and out of the router, per second and per second of its CPU time, and the events
    /// of each million that were announced as lost.
    fn turn(&mut self, row: &Row, event: Event<'_>) -> anyhow::Result<[f64; 3]> {
        let (packets, cpu, began) = (self.packets()?, self.router.cpu_time("")?, Instant::now());
        let (mut published, mut delivered) = (0, 0);
        while began.elapsed() < TURN {
            while published + row.burst <= delivered + row.window {
                (0..row.burst).try_for_each(|_| self.publisher.publish(&self.publication, event))?;
                self.publisher.flush()?;
                published += row.burst;
            }
            delivered += self.receive(event)?;
        }
        while delivered < published {
            delivered += self.receive(event)?;
        }
        let times = [began.elapsed(), self.router.cpu_time("")? - cpu];
        let packets = self.packets()? - packets;
        let [per_second, per_cpu_second] = times.map(|time| packets as f64 / time.as_secs_f64());
        Ok([per_second, per_cpu_second, 1e6 * std::mem::take(&mut self.lost) as f64 / published as f64])
    }

    fn receive(&mut self, expected: Event<'_>) -> anyhow::Result<u64> {
        let mut next =
            Some(self.subscriber.recv_timeout(Duration::from_secs(10))?.context("events vanished")?);
        let mut count = 0;
        while let Some(message) = next {
            match message {
                Message::Event(delivery) if delivery.event().as_bytes() == expected.as_bytes() => count += 1,
                // A veth device drops what passes its ring of 256 packets.
                Message::Gap(Gap { count: Some(lost), .. }) => (count, self.lost) = (count + lost, self.lost + lost),
                _ => bail!("{message:?} came where an event was due"),
            }
            next = self.subscriber.recv_buffered()?;
        }
        Ok(count)
    }

    /// As the load's device counts them.
    fn packets(&self) -> anyhow::Result<u64> {
        let shown: serde_json::Value =
            serde_json::from_str(&self.hosts[1].run(&format!("ip -j -s link show {DEVICE}")))?;
        let count = |direction| shown[0]["stats64"][direction]["packets"].as_u64();
        ["rx", "tx"].map(count).into_iter().sum::<Option<_>>().context("`ip` gave no packet counts")
    }
}

fn main() -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("xdp: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    if hosts::is_skipped() {
        return Ok(());
    }
    let workload = Workload::new(Kind::Plain, 1);
    let events = workload.events(1);
    let event = Event::parse(workload.schema(), events.get(0))?;
    let (mut lines, mut card) = (vec![], Scorecard::default());
    for row in &ROWS {
        let mut udp = Contender::start(row, &workload, &[])?;
        let mut xdp = Contender::start(row, &workload, &["--xdp", DEVICE])?;
        let round = |_| Ok([udp.turn(row, event)?, xdp.turn(row, event)?]);
        let rounds = (0..=TURNS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
        for (nth, name) in [row.name, "— per CPU-second of the router", "— events lost, of a million"].into_iter().enumerate() {
            let [udp, xdp] = [0, 1].map(|path| median(rounds[1..].iter().map(|round| round[path][nth])));
            lines.push(format!("| {name} | {} | {} |", amount(udp), amount(xdp)));
            if nth == 0 {
                card.judge(name, xdp / udp, Target::AtLeast(1.3), "×");
            }
        }
    }
    print!("{}{card}", table(&["Packets a second", "UDP socket", "AF_XDP"], &lines));
    Ok(())
}
