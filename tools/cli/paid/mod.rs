//! Paid streams.
//!
//! - `flags`: what `tamis pub` and `tamis sub` gain.
//! - `ctl`: the commands for the accounts and prices of a router that runs with `--billing`.
//! - `demo`: `tamis demo paid`. `tamis audit` is here.

pub mod ctl;
pub mod demo;
pub mod flags;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use tamis_paid::{Audit, Verdict};

use crate::Outcome;

/// Check the network's statement against a publisher's audit logs
///
/// The exit status is 1 if the statement reports fewer keys than chance can explain, at α = 0.001.
/// Export the statement after the log's last request, or later sales will seem to be missing from it.
#[derive(clap::Args)]
pub struct AuditArgs {
    /// The log that `tamis pub --audit-log` kept. Several are audited as one, which shows a smaller fraud
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// The CSV file from `tamis ctl statement`
    statement: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl AuditArgs {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let audit = Audit::of_logs(&self.logs, &self.statement)?;
        let report = if self.json { serde_json::to_string(&audit)? } else { audit.to_string() };
        let printed = writeln!(io::stdout(), "{report}");
        // The verdict comes first, since a closed pipe would end the command with success.
        ensure!(audit.verdict != Verdict::UnderReported, "the statement under-reports the keys sold");
        printed?;
        Ok(Outcome::Success)
    }
}
