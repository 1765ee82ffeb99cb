//! The datagrams that a sender may have to send again, and what their losses say of the path's MTU.

use std::collections::VecDeque;

use tamis_wire::frame::{Header, Kind};

use crate::RESENT;
use crate::datagram::{Batch, ahead};

/// What Ethernet, a tunnel over it, and any IPv6 path take.
const USUAL_SIZES: [u16; 3] = [1_472, 1_372, 1_232];
/// So many requests for large datagrams, with none arriving between them, are no chance.
const STRIKES: u32 = 3;
/// After so many datagrams the agreed size is tried again, since the path may have changed.
const RETRY_DATAGRAMS: u32 = 1 << 20;

pub(crate) struct Unacknowledged {
    /// The number of the oldest.
    first: u32,
    /// Each as it crossed the network, one after another, and their sizes.
    bytes: VecDeque<u8>,
    sizes: VecDeque<u16>,
    agreed_bytes: u16,
    /// The largest that the path is taken to carry, and the number from which it has been.
    fitting: (u16, u32),
    strikes: u32,
}

impl Unacknowledged {
    pub fn new(first: u32, agreed_bytes: u16) -> Self {
        let (bytes, sizes) = Default::default();
        Self { first, bytes, sizes, agreed_bytes, fitting: (agreed_bytes, first), strikes: 0 }
    }

    /// How large the next datagrams should be.
    pub fn fitting_bytes(&self) -> u16 {
        self.fitting.0
    }

    pub fn handle_sent(&mut self, batch: Batch<'_>) {
        self.bytes.extend(batch.bytes);
        self.sizes.extend(batch.padded().map(|datagram| datagram.len() as u16));
    }

    /// All before this number have arrived, or have been sent again.
    pub fn handle_arrived(&mut self, until: u32) {
        let (smaller, mut bytes) = (self.smaller(), 0);
        while let Some(size) = self.pop_before(until) {
            bytes += usize::from(size);
            if smaller.is_some_and(|smaller| size > smaller) {
                self.strikes = 0;
            }
        }
        self.bytes.drain(..bytes);
        if self.first.wrapping_sub(self.fitting.1) >= RETRY_DATAGRAMS {
            self.fitting = (self.agreed_bytes, self.first);
        }
    }

    /// Puts the datagrams `from..until` onto the connection. Each goes only once, so asking costs a client nothing
    /// that it could not have had anyway.
    pub fn resend(&mut self, from: u32, until: u32, stream: &mut Vec<u8>) {
        self.handle_arrived(from);
        let (smaller, mut is_strike) = (self.smaller(), false);
        while let Some(size) = self.pop_before(until) {
            is_strike |= smaller.is_some_and(|smaller| size > smaller) && size <= self.fitting.0;
            stream.extend(Header::new(Kind::LANE, RESENT, size.into()).to_bytes());
            stream.extend(self.bytes.drain(..usize::from(size)));
        }
        self.strikes += u32::from(is_strike);
        if let Some(smaller) = smaller.filter(|_| self.strikes >= STRIKES) {
            (self.fitting, self.strikes) = ((smaller, self.first), 0);
        }
    }

    fn smaller(&self) -> Option<u16> {
        USUAL_SIZES.into_iter().find(|&size| size < self.fitting.0)
    }

    fn pop_before(&mut self, until: u32) -> Option<u16> {
        let size = self.sizes.pop_front_if(|_| ahead(until, self.first) > 0)?;
        self.first = self.first.wrapping_add(1);
        Some(size)
    }
}
