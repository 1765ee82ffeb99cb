//! `tamis report`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use tamis_capture::report::{self, Run};

use crate::Outcome;
use crate::ctl::show::printable;

/// Lay the reports of several replays over each other
///
/// It prints their figures side by side, with each latency as a multiple of the first run's, and the settings
/// that differ. It writes a page with their curves.
#[derive(clap::Args)]
pub struct Report {
    /// Directories that `tamis replay --report` wrote
    #[arg(value_name = "DIR", required = true)]
    runs: Vec<PathBuf>,
    /// Where to write the page
    #[arg(long, value_name = "FILE", default_value = "comparison.html")]
    out: PathBuf,
    /// Print the figures as one JSON object, by directory
    #[arg(long)]
    json: bool,
}

impl Report {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let load = |path: &PathBuf| Run::load(path).map(|run| (path.display().to_string(), run));
        let runs = self.runs.iter().map(load).collect::<Result<Vec<_>, _>>()?;
        let page = if self.out.is_dir() { self.out.join("comparison.html") } else { self.out };
        std::fs::write(&page, report::page(&runs))
            .with_context(|| format!("cannot write {}", page.display()))?;
        if self.json {
            let by_name = runs.iter().map(|(name, run)| (name.clone(), serde_json::json!(run.summary)));
            writeln!(io::stdout(), "{}", serde_json::Value::Object(by_name.collect()))?;
        } else {
            write!(io::stdout(), "{}", report::comparison(&runs))?;
        }
        for (name, run) in &runs {
            for warning in run.ended_early.iter().chain(&run.summary.warnings()) {
                say!("warning: {name}: {}", printable(warning));
            }
        }
        say!("wrote {}", page.display());
        Ok(Outcome::Success)
    }
}
