//! A router on a CPU of its own, which its API shares with its core.

use std::cell::OnceCell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tamis_load::drive::{Load, Outcome, Pace, Plan, Tamis};
use tamis_load::process::{Server, loopback_address_after};
use ureq::Agent;

pub struct Router {
    pub server: Server,
    api: String,
    agent: Agent,
}

pub struct Turn {
    pub outcome: Outcome,
    pub dataplane_cpu: Duration,
}

impl Router {
    pub fn start(program: &Path) -> anyhow::Result<Self> {
        let (mut command, api) = (Command::new(program), OnceCell::new());
        command.args([
            "run",
            "--json",
            "--exit-with-parent",
            "--listen",
            "127.0.0.1:0",
            "--api",
            "127.0.0.1:0",
        ]);
        let server = Server::start(command, |line| {
            api.set(loopback_address_after("\"api\"", line)?).ok()?;
            loopback_address_after("\"listen\"", line)
        })?;
        let agent = Agent::config_builder().proxy(None).build().into();
        Ok(Self { server, api: api.into_inner().context("the router has no API")?, agent })
    }

    pub fn load<'a>(&self, plan: &'a Plan) -> anyhow::Result<Load<'a>> {
        let dialect = Box::new(Tamis::new(plan.workload().schema().clone(), None));
        Load::connect(plan, dialect, [&self.server.address; 2])
    }

    /// Publishes at full rate. The load's subscribers must lose nothing.
    pub fn turn(&self, load: &mut Load<'_>, duration: Duration) -> anyhow::Result<Turn> {
        let before = self.server.cpu_time("core")?;
        let outcome = load.run(duration, Pace::Max, Pace::Off)?;
        ensure!(outcome.delivered == outcome.expected, "a healthy subscriber lost {} events", outcome.lost);
        Ok(Turn { outcome, dataplane_cpu: self.server.cpu_time("core")? - before })
    }

    pub fn get(&self, route: &str) -> anyhow::Result<String> {
        Ok(self.agent.get(format!("http://{}{route}", self.api)).call()?.body_mut().read_to_string()?)
    }

    pub fn number(&self, route: &str, member: &str) -> anyhow::Result<u64> {
        serde_json::from_str::<serde_json::Value>(&self.get(route)?)?[member]
            .as_u64()
            .context("no such number")
    }

    /// Fetches a page of the greatest size, and returns where the next starts.
    pub fn subscriptions(&self, from: Option<String>) -> anyhow::Result<Option<String>> {
        #[derive(Deserialize)]
        struct Page {
            next: Option<String>,
        }

        let from = from.map(|from| format!("&from={from}")).unwrap_or_default();
        Ok(serde_json::from_str::<Page>(&self.get(&format!("/v1/subscriptions?limit=1000{from}"))?)?.next)
    }
}
