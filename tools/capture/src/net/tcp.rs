//! One direction of a TCP connection, put back in order.

use std::collections::BTreeMap;

use crate::net::Arrival;
use crate::{Nanos, SECOND};

/// A retransmission comes sooner than this. What is still lacking, the capture dropped.
const PATIENCE: Nanos = 2 * SECOND;
/// About the largest window that Linux offers.
const MAX_HELD_BYTES: usize = 8 << 20;

/// What a flow gives out.
pub(crate) enum Piece<'a> {
    /// The stream's next bytes.
    Bytes(&'a [u8], Arrival),
    /// A segment with nothing new.
    Repeat(Arrival),
    /// Bytes that the capture lacks.
    Hole,
}

pub(crate) struct Flow {
    /// The sequence number that is due, counted on past 32 bits.
    next: i64,
    /// Segments that are ahead of it, by their start.
    held: BTreeMap<i64, (Box<[u8]>, Arrival)>,
    held_bytes: usize,
}

impl Flow {
    pub fn starting_at(sequence: u32) -> Self {
        Self { next: sequence.into(), held: BTreeMap::new(), held_bytes: 0 }
    }

    /// Whether everything before this sequence number has been given out, and nothing after it.
    pub fn is_at(&self, sequence: u32) -> bool {
        self.next as u32 == sequence && self.held.is_empty()
    }

    pub fn receive(
        &mut self,
        sequence: u32,
        bytes: &[u8],
        arrival: Arrival,
        out: &mut impl FnMut(Piece<'_>),
    ) {
        let start = self.next + i64::from(sequence.wrapping_sub(self.next as u32).cast_signed());
        if start <= self.next {
            self.accept(start, bytes, arrival, out);
        } else if self.held.get(&start).is_some_and(|(held, _)| held.len() >= bytes.len()) {
            out(Piece::Repeat(arrival));
        } else {
            self.held_bytes += bytes.len();
            if let Some((shorter, arrival)) = self.held.insert(start, (bytes.into(), arrival)) {
                self.held_bytes -= shorter.len();
                out(Piece::Repeat(arrival));
            }
        }
        self.release(arrival.time, out);
    }

    /// Gives out what is in order, and passes over the holes that are overdue at `now`.
    pub fn release(&mut self, now: Nanos, out: &mut impl FnMut(Piece<'_>)) {
        while let Some(entry) = self.held.first_entry() {
            if *entry.key() > self.next {
                let waited = now.saturating_sub(entry.get().1.time);
                if now != Nanos::MAX && waited < PATIENCE && self.held_bytes <= MAX_HELD_BYTES {
                    return;
                }
                self.next = *entry.key();
                out(Piece::Hole);
            }
            let (start, (bytes, arrival)) = entry.remove_entry();
            self.held_bytes -= bytes.len();
            self.accept(start, &bytes, arrival, out);
        }
    }

    fn accept(&mut self, start: i64, bytes: &[u8], arrival: Arrival, out: &mut impl FnMut(Piece<'_>)) {
        match bytes.get((self.next - start) as usize..) {
            None | Some([]) => out(Piece::Repeat(arrival)),
            Some(new) => {
                self.next += new.len() as i64;
                out(Piece::Bytes(new, arrival));
            }
        }
    }
}
