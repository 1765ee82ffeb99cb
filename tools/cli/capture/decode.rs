//! `tamis decode`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use tamis_capture::units::grouped;
use tamis_capture::{Item, Moment, Side, Span};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::{Event, Schema, json, nearest};

use super::Source;
use crate::Outcome;
use crate::events::Wish;

const BATCH_EVENTS: usize = 256;

/// Print a capture's events as JSON Lines
///
/// It needs no router. What became of every packet is told on standard error.
#[derive(clap::Args)]
pub struct Decode {
    #[command(flatten)]
    source: Source,
    /// Print only events of this type [default: every type]
    #[arg(value_name = "TYPE")]
    type_name: Option<String>,
    /// A condition as in SQL's WHERE
    filter: Option<String>,
    /// One more type to print. TYPE may end in *
    #[arg(long = "subscribe", value_name = "TYPE[: FILTER]")]
    subscriptions: Vec<Wish>,
    /// A field that the type lacks counts as absent until it appears
    #[arg(long)]
    late_fields: bool,
    /// Leave out what was captured before: 2024-05-17T13:30:00Z, a time of day such as 13:30, or 5m into the capture
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    /// Leave out what was captured then or later
    #[arg(long, value_name = "WHEN")]
    until: Option<Moment>,
    /// Print no events, and only the counts as one JSON object
    #[arg(long)]
    counts: bool,
}

impl Decode {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let (mut capture, _) = self.source.open()?;
        let (mut selection, mut span) = (self.selection(), Span::between(self.since, self.until));
        let (mut out, mut lines, mut selected) = (io::stdout().lock(), vec![], 0);
        while capture.advance(BATCH_EVENTS) {
            selection.learn(capture.batch().types())?;
            for item in capture.batch().items() {
                let Item::Event { time, kind, event } = item else { continue };
                let choice = &selection.choices[kind.0];
                if span.side(time)? == Side::Within && choice.selects(&event) {
                    selected += 1;
                    if !self.counts {
                        json::write_event(&event, &[("_type", &choice.quoted_name)], &[], &mut lines);
                        lines.push(b'\n');
                    }
                }
            }
            out.write_all(&lines)?;
            lines.clear();
        }
        let (tally, verdict) = (capture.batch().tally(), capture.verdict());
        let selected = (!selection.wishes.is_empty() || !span.is_all()).then_some(selected);
        super::warn_if_cut_short(capture.name(), capture.ending());
        tally.stock_warnings().into_iter().flatten().for_each(|warning| say!("warning: {warning}"));
        if self.counts {
            let mut counts = serde_json::json!(tally);
            selected.into_iter().for_each(|selected| counts["selected"] = selected.into());
            writeln!(out, "{counts}")?;
        } else if verdict.is_ok() || tally.events > 0 {
            say!(
                "{tally}{}",
                selected.map(|count| format!("; printed {}", grouped(count))).unwrap_or_default()
            );
        }
        verdict?;
        selection.check_names(capture.batch().types())?;
        Ok(Outcome::Success)
    }

    fn selection(&self) -> Selection {
        let own = self.type_name.as_deref().map(|name| Wish::of(name, self.filter.as_deref()));
        let params = if self.late_fields { Params::new().with_late_fields() } else { Params::new() };
        Selection {
            wishes: own.into_iter().chain(self.subscriptions.clone()).collect(),
            params,
            choices: vec![],
        }
    }
}

struct Selection {
    wishes: Vec<Wish>,
    params: Params,
    /// For each of the capture's types so far.
    choices: Vec<Choice>,
}

struct Choice {
    quoted_name: String,
    /// None if nothing was asked for, and so everything is printed.
    filters: Option<Vec<Filter>>,
}

impl Choice {
    #[inline]
    fn selects(&self, event: &Event<'_>) -> bool {
        self.filters.as_ref().is_none_or(|filters| filters.iter().any(|filter| filter.matches(event)))
    }
}

impl Selection {
    /// Compiles the filters for the types that are new.
    fn learn(&mut self, types: &[Arc<Schema>]) -> anyhow::Result<()> {
        for schema in &types[self.choices.len()..] {
            let (name, mut filters) = (schema.name(), vec![]);
            for wish in self.wishes.iter().filter(|wish| wish.names(name)) {
                match Filter::compile(schema, &wish.filter, &self.params) {
                    Ok(filter) => filters.push(filter),
                    Err(cause) if wish.is_prefix => {
                        say!("warning: `{name}` is left out, since the filter does not fit it: {cause}");
                    }
                    Err(cause) => return Err(anyhow!("`{name}`: {cause}")),
                }
            }
            let filters = (!self.wishes.is_empty()).then_some(filters);
            self.choices.push(Choice { quoted_name: format!("\"{name}\""), filters });
        }
        Ok(())
    }

    /// Fails if a type was asked for that the whole capture lacks.
    fn check_names(&self, types: &[Arc<Schema>]) -> anyhow::Result<()> {
        let names = || types.iter().map(|schema| schema.name());
        if let Some(wish) = self.wishes.iter().find(|wish| !names().any(|name| wish.names(name))) {
            let meant = nearest(&wish.type_name, names()).map(|meant| format!("; did you mean `{meant}`?"));
            bail!("the capture has no type {wish}{}", meant.unwrap_or_default());
        }
        Ok(())
    }
}
