//! The router that a benchmark measures, the user's or one of its own, and the load on it.

use std::time::Duration;
use std::{env, fs, process};

use anyhow::bail;
use tamis_client::{Options, Transport};
use tamis_load::drive::{self, Outcome, Pace, Plan};
use tamis_load::process::Server;

use super::library::Library;
use crate::connect::Connect;

/// How much of a run's length is spent before it, untimed, on filling caches and growing buffers.
const WARM_UP_SHARE: u32 = 5;
const LONGEST_WARM_UP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Target {
    /// A tuning key for the router that is started when there is no --router
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "router")]
    set: Vec<String>,
    /// Go through the client library and not raw sockets, as UDP, shared memory and TLS always do
    #[arg(long)]
    library: bool,
    /// One more argument for that router
    #[arg(long = "router-arg", hide = true, allow_hyphen_values = true, conflicts_with = "router")]
    router_args: Vec<String>,
    #[command(flatten)]
    connect: Connect,
}

pub enum Load<'a> {
    Raw(Box<drive::Load<'a>>),
    Library(Box<Library<'a>>),
}

impl Target {
    /// Connects the plan's load. Without `--router` it starts one, which is given back too.
    pub fn load<'a>(&self, plan: &'a Plan) -> anyhow::Result<(Load<'a>, Option<Server>)> {
        super::warn_if_unoptimized();
        let options = self.connect.options("tamis bench")?;
        if let Some(address) = &self.connect.router {
            return Ok((self.connect_to(address, plan, options)?, None));
        }
        let shm = env::temp_dir().join(format!("tamis-bench-{}", process::id())).display().to_string();
        let mut arguments: Vec<_> = self.set.iter().flat_map(|setting| ["--set", setting]).collect();
        arguments.extend(self.router_args.iter().map(String::as_str));
        match options.transport {
            Transport::Udp => arguments.extend(["--udp", "127.0.0.1:0"]),
            Transport::Shm => arguments.extend(["--shm", &shm]),
            _ => {}
        }
        let server = Server::tamis(env::current_exe()?, &arguments)?;
        let load = self.connect_to(&server.address, plan, options);
        // The router will be killed, and nobody else is to connect.
        _ = fs::remove_file(&shm);
        Ok((load?, Some(server)))
    }

    fn connect_to<'a>(&self, address: &str, plan: &'a Plan, options: Options) -> anyhow::Result<Load<'a>> {
        if self.library || options.transport != Transport::Tcp || options.tls_ca.is_some() {
            return Ok(Load::Library(Box::new(Library::connect(plan, address, options)?)));
        }
        let dialect = drive::Tamis::new(plan.workload().schema().clone(), options.token);
        Ok(Load::Raw(Box::new(drive::Load::connect(plan, Box::new(dialect), [address; 2])?)))
    }
}

impl Load<'_> {
    pub fn prepare_churn(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Raw(load) => load.prepare_churn(),
            Self::Library(_) => {
                bail!("--churn needs the raw load: leave out --library, --transport and --tls-ca")
            }
        }
    }

    pub fn run(&mut self, duration: Duration, events: Pace, churn: Pace) -> anyhow::Result<Outcome> {
        match self {
            Self::Raw(load) => load.run(duration, events, churn),
            Self::Library(load) => load.run(duration, events),
        }
    }
}

pub fn warm_up(run: Duration) -> Duration {
    LONGEST_WARM_UP.min(run / WARM_UP_SHARE)
}
