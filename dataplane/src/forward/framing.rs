//! Cuts a stream into frames. Only a frame that straddles two receive buffers is copied.

use std::sync::Arc;

use tamis_wire::frame::{self, HEADER_BYTES, Header, Kind};
use tamis_wire::message::{Code, Refusal};

use super::spares::Spares;
use crate::memory::{Account, Charge, Term, included};

/// No frame's body is longer, however the limits are tuned.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// A frame up to this size may be put together in the reserve. Any event may straddle two buffers.
const BRIEF_BYTES: usize = 128 << 10;

/// The longest bodies that an interface may send.
#[derive(Clone, Copy)]
pub struct Limits {
    pub event_bytes: usize,
    pub control_bytes: usize,
    /// Whether its frames are taken however short memory is.
    pub is_assured: bool,
}

impl Limits {
    #[inline]
    pub fn allow(self, header: Header) -> bool {
        header.body_bytes()
            <= if header.kind() == Kind::EVENT { self.event_bytes } else { self.control_bytes }
    }
}

/// What comes next in a stream.
pub enum Piece<'a> {
    Nothing,
    /// At least one whole frame starts the caller's bytes.
    InPlace,
    /// A frame that began in an earlier buffer.
    Completed(&'a [u8]),
    /// A frame past its limit. Its body will be skipped.
    Oversized(Header),
    /// A frame for which there is no memory. The rest of it will be skipped.
    Unaffordable(Header, Refusal),
}

pub struct Reassembly {
    greeted: bool,
    partial: Vec<u8>,
    complete: bool,
    skip_bytes: usize,
    charge: Charge,
}

impl Reassembly {
    pub fn new(account: Arc<Account>) -> Self {
        let charge = Charge::including(included::FRAME_BYTES, account);
        Self { greeted: false, partial: vec![], complete: false, skip_bytes: 0, charge }
    }

    pub fn clear(&mut self) {
        (self.partial, self.skip_bytes) = (vec![], 0);
        self.charge.resize(0);
    }

    pub fn is_inside_frame(&self) -> bool {
        !self.partial.is_empty() || self.skip_bytes > 0
    }

    /// Takes bytes up to the next piece. [`recycle`](Self::recycle) follows each call.
    pub fn next(
        &mut self,
        bytes: &mut &[u8],
        limits: Limits,
        spares: &mut Spares,
    ) -> Result<Piece<'_>, Refusal> {
        if self.skip_bytes > 0 {
            let skipped = self.skip_bytes.min(bytes.len());
            self.skip_bytes -= skipped;
            *bytes = &bytes[skipped..];
            return Ok(Piece::Nothing);
        }
        if self.partial.is_empty() {
            let whole = |header: Header| limits.allow(header) && header.frame_bytes() <= bytes.len();
            if self.greeted && Header::peek(bytes).is_some_and(whole) {
                return Ok(Piece::InPlace);
            }
            self.partial = spares.take(HEADER_BYTES);
        }
        if self.partial.len() < HEADER_BYTES {
            if !self.fill(bytes, HEADER_BYTES) {
                return Ok(Piece::Nothing);
            }
            if let Some(piece) = self.judge(limits)? {
                self.complete = true;
                return Ok(piece);
            }
        }
        let header = Header::peek(&self.partial).expect("it has just been filled");
        if let Err(refusal) = self.make_room(header, bytes.len(), limits, spares) {
            (self.complete, self.skip_bytes) = (true, header.frame_bytes() - self.partial.len());
            return Ok(Piece::Unaffordable(header, refusal));
        }
        self.complete = self.fill(bytes, header.frame_bytes());
        Ok(if self.complete { Piece::Completed(&self.partial) } else { Piece::Nothing })
    }

    #[inline]
    pub fn recycle(&mut self, spares: &mut Spares) {
        if std::mem::take(&mut self.complete) {
            spares.give(std::mem::take(&mut self.partial));
            self.charge.resize(0);
        }
    }

    /// Grows only as bytes arrive, so that a false length reserves little.
    fn make_room(
        &mut self,
        header: Header,
        more_bytes: usize,
        limits: Limits,
        spares: &mut Spares,
    ) -> Result<(), Refusal> {
        let needed = header.frame_bytes().min(self.partial.len() + more_bytes);
        if needed <= self.partial.capacity() {
            return Ok(());
        }
        let bytes = header.frame_bytes().min(4 * needed);
        let term = if bytes <= BRIEF_BYTES { Term::Brief } else { Term::Lasting };
        if !limits.is_assured && !self.charge.allows(bytes, term) {
            return Err(self.charge.refusal(bytes, &format!("a frame of {} bytes", header.frame_bytes())));
        }
        let mut larger = spares.take(bytes);
        larger.extend_from_slice(&self.partial);
        self.charge.resize(larger.capacity());
        spares.give(std::mem::replace(&mut self.partial, larger));
        Ok(())
    }

    /// Deals with eight bytes that begin no frame to be kept: the preamble, or an oversized header.
    fn judge(&mut self, limits: Limits) -> Result<Option<Piece<'static>>, Refusal> {
        let Some(header) = Header::peek(&self.partial) else { return Ok(None) };
        if !std::mem::replace(&mut self.greeted, true) {
            frame::check_preamble(header.to_bytes()).map_err(|error| Refusal::new(Code::Protocol, error))?;
            return Ok(Some(Piece::Nothing));
        }
        if limits.allow(header) {
            return Ok(None);
        }
        self.skip_bytes = header.body_bytes();
        Ok(Some(Piece::Oversized(header)))
    }

    fn fill(&mut self, bytes: &mut &[u8], up_to: usize) -> bool {
        let (taken, rest) = bytes.split_at((up_to - self.partial.len()).min(bytes.len()));
        self.partial.extend_from_slice(taken);
        *bytes = rest;
        self.partial.len() == up_to
    }
}
