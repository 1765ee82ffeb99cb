//! `tamis demo`: routers inside this process, on ports that the system picks, and ordinary clients.

mod exchange;
mod moving_view;
mod network;
mod one_router;
mod watcher;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use tamis_load::Market;
use tamis_wire::json;

use crate::Outcome;

const KEPT_QUOTES: usize = 10_000;

#[derive(clap::Args)]
pub struct Demo {
    /// What to show, in place of a single router
    topic: Option<Topic>,
    /// Keep some of the generated quotes in this directory, as input for `tamis pub`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Topic {
    /// Three routers: the traffic that summaries save, and a failover
    Network,
    /// Only the moving view: a map that pans over ships at another router
    View,
    /// A paid stream, and its audit; --out keeps audit.log and statement.csv
    Paid,
}

impl Demo {
    pub fn run(self) -> anyhow::Result<Outcome> {
        super::warn_if_unoptimized();
        if let Some(directory) = &self.out
            && !matches!(self.topic, Some(Topic::Paid))
        {
            let file = directory.join("quotes.jsonl");
            keep_quotes(directory, &file).with_context(|| format!("cannot write {}", file.display()))?;
            eprintln!("Wrote {KEPT_QUOTES} quotes to {}.", file.display());
        }
        match self.topic {
            None => one_router::run(&mut io::stdout())?,
            Some(Topic::View) => moving_view::run(&mut io::stdout())?,
            Some(Topic::Network) => network::run(&mut io::stdout())?,
            Some(Topic::Paid) => crate::paid::demo::run(self.out.as_deref())?,
        }
        Ok(Outcome::Success)
    }
}

fn keep_quotes(directory: &Path, file: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let (mut market, mut lines) = (Market::default(), vec![]);
    for _ in 0..KEPT_QUOTES {
        json::write_event(&market.quote(exchange::now_ns()), &[], &[], &mut lines);
        lines.push(b'\n');
    }
    fs::write(file, lines)
}
