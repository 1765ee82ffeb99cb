//! Tamis's own traffic: connections to a router as tcpdump saw them, and recordings.

mod frames;
pub(crate) mod recording;

use std::collections::HashMap;
use std::net::SocketAddr;

use etherparse::TcpSlice;
use tamis_wire::frame::PREAMBLE;

use self::frames::{Catalog, Frames};
use crate::net::Arrival;
use crate::net::tcp::{Flow, Piece};
use crate::{Batch, Nanos, Skip};

/// Both directions of as many connections as a router takes.
const MAX_FLOWS: usize = 2 << 16;

/// The name that `--feed` takes.
pub(crate) const NAME: &str = "tamis";

#[derive(Default)]
pub(crate) struct Traffic {
    catalog: Catalog,
    /// By source and destination.
    flows: HashMap<(SocketAddr, SocketAddr), (Flow, Frames)>,
    recording: Option<Frames>,
}

impl Traffic {
    /// Whether any Tamis traffic has been seen.
    pub fn is_recognized(&self) -> bool {
        self.catalog.greeted || self.recording.is_some()
    }

    pub fn segment(&mut self, from: SocketAddr, segment: &TcpSlice<'_>, arrival: Arrival, batch: &mut Batch) {
        let (ends, payload) = ((from, arrival.to), segment.payload());
        let sequence = segment.sequence_number().wrapping_add(segment.syn().into());
        if segment.syn() || (payload.starts_with(&PREAMBLE) && !self.flows.contains_key(&ends)) {
            self.open(ends, sequence, batch);
        }
        if payload.is_empty() {
            batch.tally.settle(arrival.packets, Err(Skip::NoPayload));
        }
        let Some((flow, frames)) = self.flows.get_mut(&ends) else {
            return batch
                .tally
                .settle(if payload.is_empty() { 0 } else { arrival.packets }, Err(Skip::OtherTcp));
        };
        if !payload.is_empty() {
            flow.receive(sequence, payload, arrival, &mut |piece| {
                take(piece, frames, &mut self.catalog, batch)
            });
        }
        let finished = segment.fin() && flow.is_at(sequence.wrapping_add(payload.len() as u32));
        if finished || segment.rst() || frames.is_foreign() {
            self.close(ends, batch);
        }
    }

    /// Takes a packet of a recording. Fails if a later version wrote it.
    pub fn recorded(&mut self, packet: &[u8], time: Nanos, batch: &mut Batch) -> Result<(), String> {
        let fate = match recording::frames_of(packet)? {
            None => Err(Skip::UnknownLink),
            Some(bytes) => {
                let frames = self.recording.get_or_insert_with(Frames::of_recording);
                frames.take(bytes, time, &mut self.catalog, batch)
            }
        };
        batch.tally.settle(1, fate);
        Ok(())
    }

    pub fn finish(&mut self, batch: &mut Batch) {
        self.close_flows(self.flows.len(), batch);
    }

    /// Closes first those that never spoke Tamis, as a port scan leaves them.
    fn close_flows(&mut self, count: usize, batch: &mut Batch) {
        let mut open: Vec<_> =
            self.flows.iter().map(|(&ends, (_, frames))| (frames.has_begun(), ends)).collect();
        open.sort_unstable();
        open.into_iter().take(count).for_each(|(_, ends)| self.close(ends, batch));
    }

    fn open(&mut self, ends: (SocketAddr, SocketAddr), sequence: u32, batch: &mut Batch) {
        self.close(ends, batch);
        if self.flows.len() == MAX_FLOWS {
            self.close_flows(MAX_FLOWS / 8, batch);
        }
        self.flows.insert(ends, (Flow::starting_at(sequence), Frames::between(ends)));
    }

    fn close(&mut self, ends: (SocketAddr, SocketAddr), batch: &mut Batch) {
        if let Some((mut flow, mut frames)) = self.flows.remove(&ends) {
            flow.release(Nanos::MAX, &mut |piece| take(piece, &mut frames, &mut self.catalog, batch));
        }
    }
}

fn take(piece: Piece<'_>, frames: &mut Frames, catalog: &mut Catalog, batch: &mut Batch) {
    match piece {
        Piece::Bytes(bytes, arrival) => {
            let fate = frames.take(bytes, arrival.time, catalog, batch);
            batch.tally.settle(arrival.packets, fate);
        }
        Piece::Repeat(arrival) => batch.tally.settle(arrival.packets, Err(Skip::Duplicate)),
        Piece::Hole => frames.lose_place(batch),
    }
}
