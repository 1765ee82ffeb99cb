//! The servers that are compared, each started afresh for a row, with its load connected.

use std::env;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use tamis_kit::brokers::{Nats, Resp, payload};
use tamis_load::drive::{self, Dialect, Load, Outcome, Pace, Plan};
use tamis_load::process::{Server, loopback_address_after};
use tamis_wire::Event;

use crate::Args;
use crate::relay::Bare;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Relay,
    Nats,
    Valkey,
    Tamis,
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
    pub const ALL: [Self; 5] = [Self::Relay, Self::Nats, Self::Valkey, Self::Tamis, Self::Baseline];

    pub fn name(self) -> &'static str {
        match self {
            Self::Relay => "Bare relay",
            Self::Nats => "NATS",
            Self::Valkey => "Valkey or Redis",
            Self::Tamis => "Tamis",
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
            Self::Tamis => Some(args.tamis.clone()),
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
            Product::Nats => {
                command.args(["-a", "127.0.0.1", "-p", "-1"]);
                let server =
                    Server::start(command, |line| loopback_address_after("client connections", line))?;
                (server, Box::new(Nats(workload.kind())))
            }
            Product::Valkey => {
                // It cannot pick a port itself. If another program takes this one first, it never says "Ready".
                let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
                command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
                command.args(["--save", "", "--maxclients", "11000", "--tcp-backlog", "4096"]);
                let ready = |line: &str| line.contains("Ready to accept").then(|| address.to_string());
                (Server::start(command, ready)?, Box::new(Resp(workload.kind())))
            }
            Product::Tamis | Product::Baseline => {
                let spin: &[_] =
                    if waiting == Waiting::Spins { &["--set", "poll.spin_us=1000"] } else { &[] };
                let server = Server::tamis(program, &args.router_arguments(spin))?;
                (server, Box::new(drive::Tamis::new(workload.schema().clone(), None)))
            }
        };
        let load = Load::connect(plan, dialect, [&server.address; 2]).context(product.name())?;
        Ok(Some(Self { load, server, upstream: None }))
    }

    /// Two Tamis routers on the one core, with the publisher on the first and subscribers on the second.
    pub fn chain(product: Product, plan: &'a Plan, args: &Args) -> anyhow::Result<Option<Self>> {
        let Some(program) = product.program(args) else { return Ok(None) };
        let start = |more: &[&str]| Server::tamis(&program, &args.router_arguments(more));
        let upstream = start(&["--name", "first"])?;
        let server = start(&["--name", "second", "--peer", &upstream.address])?;
        let dialect = Box::new(drive::Tamis::new(plan.workload().schema().clone(), None));
        let load = Load::connect(plan, dialect, [&upstream.address, &server.address])?;
        Ok(Some(Self { load, server, upstream: Some(upstream) }))
    }

    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        self.upstream.iter().chain([&self.server]).map(|server| server.cpu_time("")).sum()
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
