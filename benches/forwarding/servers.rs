//! The servers that are compared, each started afresh for a row, with its load connected.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use tamis_kit::brokers::{Nats, Resp, payload};
use tamis_load::drive::{self, Dialect, Load, Outcome, Pace, Plan};
use tamis_load::process::{CORES, Server, loopback_address_after};
use tamis_wire::Event;

use crate::Args;
use crate::mqtt::Mqtt;
use crate::relay::Bare;
use crate::zenoh::{self, Zenoh};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Relay,
    Nats,
    /// The release of NATS that --new-nats names
    NewNats,
    Valkey,
    Mosquitto,
    Zenoh,
    Tamis,
    /// Tamis with history.bytes=0
    NoHistory,
    /// Another build of Tamis
    Baseline,
}

/// How a server waits for input. The peers can only sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    Sleeps,
    Spins,
}

impl Product {
    pub const ALL: [Self; 9] = {
        use Product::*;
        [Relay, Nats, NewNats, Valkey, Mosquitto, Zenoh, Tamis, NoHistory, Baseline]
    };
    /// The other brokers.
    pub const PEERS: [Self; 5] = [Self::Nats, Self::NewNats, Self::Valkey, Self::Mosquitto, Self::Zenoh];

    pub fn name(self) -> &'static str {
        match self {
            Self::Relay => "Bare relay",
            Self::Nats => "NATS",
            Self::NewNats => "New NATS",
            Self::Valkey => "Valkey",
            Self::Mosquitto => "Mosquitto",
            Self::Zenoh => "Zenoh",
            Self::Tamis => "Tamis",
            Self::NoHistory => "Tamis, no history",
            Self::Baseline => "Baseline",
        }
    }

    /// Its program, unless that is not installed or was not asked for.
    pub fn program(self, args: &Args) -> Option<PathBuf> {
        let on_path = |name| {
            env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
        };
        let program = match self {
            Self::Relay => env::current_exe().ok(),
            Self::Nats => on_path("nats-server"),
            Self::Valkey => on_path("valkey-server").or_else(|| on_path("redis-server")),
            Self::NewNats => args.new_nats.clone(),
            Self::Mosquitto => on_path("mosquitto"),
            Self::Zenoh => on_path("python3").filter(|python| {
                Command::new(python).args(["-c", "import zenoh"]).output().is_ok_and(|it| it.status.success())
            }),
            Self::Tamis | Self::NoHistory => Some(args.tamis.clone()),
            Self::Baseline => args.baseline.clone(),
        };
        program.filter(|_| args.only.is_empty() || args.only.contains(&self))
    }
}

/// A server under load.
pub struct Contender<'a> {
    pub load: Load<'a>,
    pub server: Server,
    /// In a chain, the router before `server`.
    upstream: Option<Server>,
}

impl<'a> Contender<'a> {
    /// None if the product has no [`program`](Product::program).
    pub fn start(
        product: Product,
        waiting: Waiting,
        plan: &'a Plan,
        args: &Args,
    ) -> anyhow::Result<Option<Self>> {
        let Some(program) = product.program(args) else { return Ok(None) };
        let (workload, mut command) = (plan.workload(), Command::new(&program));
        let (server, dialect): (_, Box<dyn Dialect>) = match product {
            Product::Relay => {
                command.args(["--relay", &workload.interfaces().to_string()]);
                command.args((waiting == Waiting::Spins).then_some("--spin"));
                let payload_bytes =
                    payload(Event::parse(workload.schema(), workload.events(1).get(0))?).len();
                (
                    Server::start(command, |line| loopback_address_after("listening", line))?,
                    Box::new(Bare { payload_bytes }),
                )
            }
            Product::Nats | Product::NewNats => {
                command.args(["-a", "127.0.0.1", "-p", "-1"]);
                let server =
                    Server::start(command, |line| loopback_address_after("client connections", line))?;
                (server, Box::new(Nats(workload.kind())))
            }
            Product::Valkey => {
                let address = free_address()?;
                command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
                command.args(["--save", "", "--maxclients", "11000", "--tcp-backlog", "4096"]);
                let ready = |line: &str| line.contains("Ready to accept").then(|| address.to_string());
                (Server::start(command, ready)?, Box::new(Resp(workload.kind())))
            }
            Product::Mosquitto => {
                let (address, config) = (free_address()?, tempfile::NamedTempFile::new()?);
                let settings = "allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\nconnection_messages false";
                fs::write(&config, format!("listener {} 127.0.0.1\n{settings}\n", address.port()))?;
                command.arg("-c").arg(config.path());
                let ready = |line: &str| line.ends_with("running").then(|| address.to_string());
                (Server::start(command, ready)?, Box::new(Mqtt(workload.kind())))
            }
            Product::Zenoh => {
                let address = free_address()?.to_string();
                command.args(["-c", zenoh::ROUTER, &address]);
                let ready = |line: &str| (line == "ready").then(|| address.clone());
                (Server::start(command, ready)?, Box::new(Zenoh::new(workload.kind())))
            }
            Product::Tamis | Product::NoHistory | Product::Baseline => {
                let settings = [
                    (waiting == Waiting::Spins, "poll.spin_us=1000"),
                    (product == Product::NoHistory, "history.bytes=0"),
                ];
                let flags =
                    Vec::from_iter(settings.into_iter().filter(|it| it.0).flat_map(|it| ["--set", it.1]));
                let server = Server::tamis(program, &args.router_arguments(&flags))?;
                (server, Box::new(drive::Tamis::new(workload.schema().clone(), None)))
            }
        };
        let load = Load::connect(plan, dialect, [&server.address; 2]).context(product.name())?;
        Ok(Some(Self { load, server, upstream: None }))
    }

    /// Tamis with a dataplane core on the load's CPU too. Connections go to its two cores in turn.
    pub fn two_cores(plan: &'a Plan, args: &Args) -> anyhow::Result<Self> {
        let cores = CORES.context("there is only one CPU")?;
        let cores = format!("{},{}", cores.server, cores.load);
        let server = Server::tamis(&args.tamis, &args.router_arguments(&["--cores", &cores]))?;
        let dialect = Box::new(drive::Tamis::new(plan.workload().schema().clone(), None));
        Ok(Self { load: Load::connect(plan, dialect, [&server.address; 2])?, server, upstream: None })
    }

    /// Two Tamis routers on the one core, with the publisher on the first and subscribers on the second. Their link
    /// may have a lane.
    pub fn chain(
        product: Product,
        has_lane: bool,
        plan: &'a Plan,
        args: &Args,
    ) -> anyhow::Result<Option<Self>> {
        let Some(program) = product.program(args) else { return Ok(None) };
        let (udp, option): (&[_], _) =
            if has_lane { (&["--udp", "127.0.0.1:0"], ",transport=udp") } else { (&[], "") };
        let start = |more: &[&str]| Server::tamis(&program, &args.router_arguments(&[udp, more].concat()));
        let upstream = start(&["--name", "first"])?;
        let server = start(&["--name", "second", "--peer", &format!("{}{option}", upstream.address)])?;
        let dialect = Box::new(drive::Tamis::new(plan.workload().schema().clone(), None));
        let load = Load::connect(plan, dialect, [&upstream.address, &server.address])?;
        Ok(Some(Self { load, server, upstream: Some(upstream) }))
    }

    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        self.upstream.iter().chain([&self.server]).map(|server| server.cpu_time("")).sum()
    }

    /// One run at full speed. Gives the deliveries per second, and per second of the server's CPU time.
    pub fn rates(&mut self, duration: Duration) -> anyhow::Result<[f64; 2]> {
        let (outcome, cpu) = self.turn(duration, Pace::Max, Pace::Off)?;
        Ok([outcome.elapsed, cpu].map(|time| outcome.delivered as f64 / time.as_secs_f64()))
    }

    /// One run, in which nothing may be lost, and the CPU time that the server spent on it.
    pub fn turn(
        &mut self,
        duration: Duration,
        events: Pace,
        churn: Pace,
    ) -> anyhow::Result<(Outcome, Duration)> {
        let before = self.cpu_time()?;
        let outcome = self.load.run(duration, events, churn)?;
        ensure!(
            outcome.delivered == outcome.expected,
            "{} of {} deliveries were lost",
            outcome.lost,
            outcome.expected
        );
        Ok((outcome, self.cpu_time()?.saturating_sub(before)))
    }
}

/// For a server that cannot pick a port itself. If another program takes it first, the server never says that it is ready.
fn free_address() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
