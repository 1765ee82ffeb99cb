//! What a linked router checks of its history, now and then.

use std::time::{Duration, Instant};

use tamis_store::History;
use tamis_wire::message::history::whole_nanos;

use crate::tuning::{Tuning, ms};

const INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct HistoryWatch {
    checked: Option<Instant>,
}

impl HistoryWatch {
    /// Forgets the names of silent sources, and warns if a failover would find its events gone.
    pub fn handle_tick(&mut self, history: &History, tuning: &Tuning, now: Instant) {
        if self.checked.is_some_and(|at| now - at < INTERVAL) {
            return;
        }
        self.checked = Some(now);
        let now_ns = history.time_ns(now.saturating_duration_since(history.started()));
        history.forget_sources(now_ns.saturating_sub(whole_nanos(ms(tuning.source_ms))));
        if let Some(span) = history.span_since_loss(now_ns).filter(|&span| span < ms(tuning.link_timeout_ms))
        {
            tracing::warn!(
                ?span,
                "history is shorter than `link.timeout_ms`, so a failover may lose events: raise `history.bytes`"
            );
        }
    }
}
