//! The AF_XDP benchmark: one router on `--udp` and one on `--xdp`, each behind a veth pair.
//! `docs/measurements.md` has the method and the figures.

mod ends;
mod links;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ends::{Ends, Fast, Ordinary};
use tamis_client::Event;
use tamis_kit::hosts::{DEVICE, Host, ROUTER_V4};
use tamis_load::process::{CORES, Server};
use tamis_load::score::{Scorecard, TURNS, Target, amount, median, table};
use tamis_load::{Kind, Workload};

const TURN: Duration = Duration::from_millis(700);
const PATIENCE: Duration = Duration::from_secs(10);

/// How the load fills datagrams.
struct Row {
    name: &'static str,
    /// Whether the far end bypasses its kernel. The target is for such ends.
    is_fast: bool,
    datagram_bytes: u32,
    /// The events that the publisher sends at once. The kernel cuts several datagrams from one call.
    burst: u64,
    /// The most events on their way.
    window: u64,
}

const ROWS: [Row; 4] = [
    Row { name: "Fast end, 256 B datagrams", is_fast: true, datagram_bytes: 256, burst: 96, window: 480 },
    Row {
        name: "Fast end, 1,408 B datagrams",
        is_fast: true,
        datagram_bytes: 1408,
        burst: 576,
        window: 2880,
    },
    Row {
        name: "Ordinary ends, one event at a time",
        is_fast: false,
        datagram_bytes: 1408,
        burst: 1,
        window: 256,
    },
    Row {
        name: "Ordinary ends, 1,408 B datagrams",
        is_fast: false,
        datagram_bytes: 1408,
        burst: 720,
        window: 2880,
    },
];

struct Contender<'a> {
    ends: Box<dyn Ends + 'a>,
    router: Server,
    hosts: [Host; 2],
}

impl<'a> Contender<'a> {
    fn start(row: &Row, event: Event<'a>, flags: &[&str]) -> anyhow::Result<Self> {
        let (hosts, address) = (cabled_hosts(), format!("{ROUTER_V4}:7420"));
        let router = start_router(&hosts[0], &address, row.datagram_bytes, flags)?;
        let ends: Box<dyn Ends> = match row.is_fast {
            true => Box::new(hosts[1].enter(|| Fast::connect(&address, event))?),
            false => Box::new(hosts[1].enter(|| Ordinary::connect(&address, event))?),
        };
        Ok(Self { ends, router, hosts })
    }

    /// Packets in and out of the router, per second and per second of its CPU time, and the events
    /// of each million that were announced as lost.
    fn turn(&mut self, row: &Row) -> anyhow::Result<[f64; 3]> {
        let (packets, cpu, began) = (self.packets()?, self.router.cpu_time("")?, Instant::now());
        let [published, lost] = exchange(&mut *self.ends, row.burst, row.window)?;
        let times = [began.elapsed(), self.router.cpu_time("")? - cpu];
        let packets = self.packets()? - packets;
        let [per_second, per_cpu_second] = times.map(|time| packets as f64 / time.as_secs_f64());
        Ok([per_second, per_cpu_second, 1e6 * lost as f64 / published as f64])
    }

    /// As the load's device counts them.
    fn packets(&self) -> anyhow::Result<u64> {
        let shown: serde_json::Value =
            serde_json::from_str(&self.hosts[1].run(&format!("ip -j -s link show {DEVICE}")))?;
        let count = |direction| shown[0]["stats64"][direction]["packets"].as_u64();
        ["rx", "tx"].map(count).into_iter().sum::<Option<_>>().context("`ip` gave no packet counts")
    }
}

/// As on a cable: datagrams cross one by one, and each end polls for them and may join them.
fn cabled_hosts() -> [Host; 2] {
    let hosts = Host::pair(1);
    for host in &hosts {
        host.run(&format!("ethtool -K {DEVICE} tx-udp-segmentation off tso off gro on"));
    }
    hosts
}

fn start_router(host: &Host, address: &str, datagram_bytes: u32, flags: &[&str]) -> anyhow::Result<Server> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamis"));
    command.args([
        "run",
        "--json",
        "--insecure",
        "--api",
        "127.0.0.1:0",
        "--listen",
        address,
        "--udp",
        address,
    ]);
    command.args(["--set", &format!("udp.datagram_bytes={datagram_bytes}")]).args(flags);
    command.args(CORES.iter().flat_map(|cores| ["--cores".to_owned(), cores.server.to_string()]));
    host.enter(|| Server::start(command, |line| line.contains("\"listen\"").then(|| address.to_owned())))
}

/// Publishes for one turn, a `burst` at a time with at most a `window` on their way. Gives how many, and how many were lost.
fn exchange(ends: &mut dyn Ends, burst: u64, window: u64) -> anyhow::Result<[u64; 2]> {
    let (began, mut published, mut came, mut lost) = (Instant::now(), 0, 0, 0);
    while began.elapsed() < TURN || came + lost < published {
        ensure!(began.elapsed() < PATIENCE, "events vanished");
        while published + burst <= came + lost + window && began.elapsed() < TURN {
            ends.publish(burst)?;
            published += burst;
        }
        let more = ends.receive()?;
        (came, lost) = (came + more[0], lost + more[1]);
    }
    ensure!(came + lost == published, "more events came than were published");
    Ok([published, lost])
}

fn main() -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("xdp: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let workload = Workload::new(Kind::Plain, 1);
    let events = workload.events(1);
    let event = Event::parse(workload.schema(), events.get(0))?;
    let (mut lines, mut card) = (vec![], Scorecard::default());
    for row in &ROWS {
        let mut udp = Contender::start(row, event, &[])?;
        let mut xdp = Contender::start(row, event, &["--xdp", DEVICE])?;
        let round = |_| Ok([udp.turn(row)?, xdp.turn(row)?]);
        let rounds = (0..=TURNS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
        for (nth, name) in [row.name, "— per CPU-second of the router", "— events lost, of a million"]
            .into_iter()
            .enumerate()
        {
            let [udp, xdp] = [0, 1].map(|path| median(rounds[1..].iter().map(|round| round[path][nth])));
            lines.push(format!("| {name} | {} | {} |", amount(udp), amount(xdp)));
            if nth == 0 && row.is_fast {
                card.judge(name, xdp / udp, Target::AtLeast(1.3), "×");
            }
        }
    }
    print!("{}", table(&["Packets a second", "UDP socket", "AF_XDP"], &lines));
    print!("{}{card}", table(&links::HEADS, &links::measure(event, &mut card)?));
    Ok(())
}
