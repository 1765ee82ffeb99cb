//! What a subscriber is told after a reconnection, and when.
//!
//! It hears of the gap only when every subscription is back, so that whatever it does to catch up overlaps
//! the new stream.

use std::collections::VecDeque;

use tamis_wire::message::GapReason;

use crate::{Gap, Notice};

#[derive(Default)]
pub struct Recovery {
    /// How many of the requests that restore the session have no answer yet.
    unanswered: usize,
    /// These come before anything in the inbox.
    notices: VecDeque<Notice>,
}

impl Recovery {
    /// Whether all that was in force is in force again.
    #[inline]
    pub fn is_restored(&self) -> bool {
        self.unanswered == 0
    }

    /// Whether the inbox's messages must wait.
    #[inline]
    pub fn holds_messages(&self) -> bool {
        !self.notices.is_empty() || self.unanswered > 0
    }

    /// So many requests have been sent on a new connection to restore the session.
    pub fn start(&mut self, requests: usize) {
        self.unanswered = requests;
    }

    pub fn handle_answer(&mut self) {
        debug_assert!(self.unanswered > 0, "only a request that was counted is answered");
        self.unanswered -= 1;
    }

    pub fn push(&mut self, notice: Notice) {
        self.notices.push_back(notice);
    }

    /// One gap stands for every break that the subscriber has not heard of.
    pub fn push_gap(&mut self) {
        if !self
            .notices
            .iter()
            .any(|notice| matches!(notice, Notice::Gap(gap) if gap.reason == GapReason::Reconnect))
        {
            self.push(Notice::Gap(Gap { type_name: None, reason: GapReason::Reconnect, count: None }));
        }
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        if self.is_restored() { self.notices.pop_front() } else { None }
    }
}
