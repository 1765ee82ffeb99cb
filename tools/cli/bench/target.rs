//! The router that a benchmark measures: the user's, or one of its own.

use std::time::Duration;

use anyhow::ensure;
use tamis_load::drive::{self, Load, Plan};
use tamis_load::process::Server;

use crate::connect::Connect;

/// How much of a run's length is spent before it, untimed, on filling caches and growing buffers.
const WARM_UP_SHARE: u32 = 5;
const LONGEST_WARM_UP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Target {
    /// A tuning key for the router that is started when there is no --router
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "router")]
    set: Vec<String>,
    #[command(flatten)]
    connect: Connect,
}

impl Target {
    /// Connects the plan's load. Without `--router` it starts one, which is given back too.
    pub fn load<'a>(&self, plan: &'a Plan) -> anyhow::Result<(Load<'a>, Option<Server>)> {
        super::warn_if_unoptimized();
        let options = self.connect.options("tamis bench")?;
        ensure!(
            options.tls_ca.is_none(),
            "the benchmark's load does not speak TLS: use a listener without it"
        );
        let settings: Vec<_> = self.set.iter().flat_map(|setting| ["--set", setting]).collect();
        let server = match self.connect.router {
            Some(_) => None,
            None => Some(Server::tamis(std::env::current_exe()?, &settings)?),
        };
        let address = server.as_ref().map_or(self.connect.address(), |server| &server.address);
        let dialect = drive::Tamis::new(plan.workload().schema().clone(), options.token);
        Ok((Load::connect(plan, Box::new(dialect), [address; 2])?, server))
    }
}

pub fn warm_up(run: Duration) -> Duration {
    LONGEST_WARM_UP.min(run / WARM_UP_SHARE)
}
