//! `tamis decode`.

use std::io::{self, Write};

use tamis_capture::Item;
use tamis_wire::json;

use super::Source;
use crate::Outcome;

const BATCH_EVENTS: usize = 256;

/// Print a capture's events as JSON Lines
///
/// It needs no router. What became of every packet is told on standard error.
#[derive(clap::Args)]
pub struct Decode {
    #[command(flatten)]
    source: Source,
    /// Print no events, and only the counts as one JSON object
    #[arg(long)]
    counts: bool,
}

impl Decode {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut capture = self.source.open()?;
        let (mut out, mut lines, mut quoted_names) = (io::stdout().lock(), vec![], vec![]);
        while capture.advance(BATCH_EVENTS) {
            let batch = capture.batch();
            let new_types = &batch.types()[quoted_names.len()..];
            quoted_names.extend(new_types.iter().map(|schema| format!("\"{}\"", schema.name())));
            for item in batch.items().filter(|_| !self.counts) {
                if let Item::Event { kind, event, .. } = item {
                    json::write_event(&event, &[("_type", &quoted_names[kind.0])], &[], &mut lines);
                    lines.push(b'\n');
                }
            }
            out.write_all(&lines)?;
            lines.clear();
        }
        let (tally, verdict) = (capture.batch().tally(), capture.verdict());
        super::warn_if_cut_short(capture.name(), capture.ending());
        if self.counts {
            writeln!(out, "{}", serde_json::json!(tally))?;
        } else if verdict.is_ok() || tally.events > 0 {
            say!("{tally}");
        }
        verdict?;
        Ok(Outcome::Success)
    }
}
