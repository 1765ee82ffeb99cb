//! What has been received from an interface and did not fit into its round.

use std::sync::Arc;

use super::blocks::Blocks;
use super::spares::Spares;
use crate::memory::{Account, Charge, Term};

/// Nothing more is read while it holds anything, so it is no longer than what was on its way.
pub struct Stash {
    bytes: Blocks,
    charge: Charge,
    /// The stream has ended behind those bytes, cleanly or for this cause.
    end: Option<Option<String>>,
}

impl Stash {
    pub fn new(account: Arc<Account>) -> Self {
        Self { bytes: Blocks::default(), charge: Charge::new(account), end: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Returns false if there is no memory for them.
    pub fn try_push(&mut self, bytes: &[u8], spares: &mut Spares) -> bool {
        let is_affordable = self.charge.allows(self.bytes.memory_bytes_with(bytes.len()), Term::Brief);
        if is_affordable {
            self.bytes.push(bytes, spares);
            self.charge.resize(self.bytes.memory_bytes());
        }
        is_affordable
    }

    pub fn front(&self) -> &[u8] {
        self.bytes.front()
    }

    pub fn advance(&mut self, bytes: usize, spares: &mut Spares) {
        self.bytes.advance(bytes, spares);
        self.charge.resize(self.bytes.memory_bytes());
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.charge.resize(0);
    }

    pub fn handle_end(&mut self, cause: Option<String>) {
        self.end.get_or_insert(cause);
    }

    /// The stream's end, once every byte before it has been taken.
    pub fn poll_end(&mut self) -> Option<Option<String>> {
        self.end.take_if(|_| self.bytes.is_empty())
    }
}
