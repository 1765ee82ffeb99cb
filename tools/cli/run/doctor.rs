//! `tamis doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use tamis_server::Config;
use tamis_server::doctor::{Finding, Grade, examine};

use super::settings::Settings;
use crate::Outcome;

/// Check this host for a router, and say what to change
///
/// It takes the settings of `tamis run`, and checks the kernel, the limits, the CPUs, the network card and the
/// certificates. It sees its own user's limits, so run it as the router is run. The exit status is 1 if the
/// router would not start.
#[derive(clap::Args)]
pub struct Doctor {
    /// A TOML file with any of these settings; a flag wins over it, or adds to a list
    #[arg(long, env = "TAMIS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Print the findings as a JSON list
    #[arg(long, help_heading = None)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let findings =
            match self.settings.over_file(self.config.as_deref()).and_then(|settings| settings.config()) {
                Ok(config) => examine(&config),
                // The host is still worth a look, as for a router with no settings.
                Err(error) => {
                    let host = examine(&Config::ephemeral()).into_iter().skip(1);
                    [Finding::problem("settings", format!("{error:#}"))].into_iter().chain(host).collect()
                }
            };
        let printed = if self.json {
            writeln!(io::stdout(), "{}", serde_json::json!(findings))
        } else {
            print(&findings)
        };
        // The verdict comes first, since a closed pipe would end the command with success.
        ensure!(findings.iter().all(|finding| finding.grade != Grade::Problem), "the router would not start");
        Ok(printed.map(|()| Outcome::Success)?)
    }
}

fn print(findings: &[Finding]) -> io::Result<()> {
    findings.iter().try_for_each(|Finding { grade, subject, detail }| {
        writeln!(io::stdout(), "{:8} {subject}: {detail}", format!("{grade:?}").to_lowercase())
    })
}
