//! The part of a capture that one pass plays.

use super::schedule::JITTER;
use crate::{Nanos, NoDate, Side, Span};

/// Follows a pass through its [`Span`], and knows when the rest of the capture need not be read.
pub(super) struct Excerpt {
    span: Span,
    /// Whether the latest event was played.
    is_playing: bool,
    /// The time of the first event past the span.
    passed: Option<Nanos>,
    is_over: bool,
}

impl Excerpt {
    pub fn new(span: &Span) -> Self {
        Self { span: span.clone(), is_playing: !span.has_start(), passed: None, is_over: false }
    }

    /// Whether the next event, captured at this time, is to be played.
    #[inline]
    pub fn admits(&mut self, captured: Nanos) -> Result<bool, NoDate> {
        let side = self.span.side(captured)?;
        if side == Side::After {
            // Another interface may still bring events of the span.
            self.is_over |= captured.saturating_sub(*self.passed.get_or_insert(captured)) > JITTER;
        }
        self.is_playing = side == Side::Within;
        Ok(self.is_playing)
    }

    pub fn is_playing(&self) -> bool {
        self.is_playing
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Moment, SECOND};

    #[test]
    fn an_event_a_little_out_of_order_is_still_played() {
        let second = Duration::from_secs(1);
        let mut excerpt = Excerpt::new(&Span::lasting(Some(Moment::After(second)), Some(second)));
        let mut take = |ms: u64| (excerpt.admits(ms * SECOND / 1000).unwrap(), excerpt.is_over());
        assert_eq!(
            [0, 1000, 2000, 1990, 3001].map(&mut take),
            [(false, false), (true, false), (false, false), (true, false), (false, true)]
        );
    }
}
