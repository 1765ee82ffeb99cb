//! Cuts a stream into frames. Only a frame that straddles two receive buffers is copied.

use tamis_wire::frame::{self, HEADER_BYTES, Header, Kind};
use tamis_wire::message::{Code, Refusal};

/// No frame's body is longer, however the limits are tuned.
pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// The longest bodies that an interface may send.
#[derive(Clone, Copy)]
pub struct Limits {
    pub event_bytes: usize,
    pub control_bytes: usize,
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
}

/// Buffers for straddling frames, shared so that an idle interface holds none.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    const KEPT: usize = 64;
}

#[derive(Default)]
pub struct Reassembly {
    greeted: bool,
    partial: Vec<u8>,
    complete: bool,
    skip_bytes: usize,
}

impl Reassembly {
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
            self.partial = spares.0.pop().unwrap_or_default();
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
        self.complete =
            Header::peek(&self.partial).is_some_and(|header| self.fill(bytes, header.frame_bytes()));
        Ok(if self.complete { Piece::Completed(&self.partial) } else { Piece::Nothing })
    }

    pub fn recycle(&mut self, spares: &mut Spares) {
        if std::mem::take(&mut self.complete) {
            let mut buffer = std::mem::take(&mut self.partial);
            buffer.clear();
            if spares.0.len() < Spares::KEPT {
                spares.0.push(buffer);
            }
        }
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

    /// Grows only as bytes arrive, so that a false length reserves nothing.
    fn fill(&mut self, bytes: &mut &[u8], up_to: usize) -> bool {
        let (taken, rest) = bytes.split_at((up_to - self.partial.len()).min(bytes.len()));
        self.partial.extend_from_slice(taken);
        *bytes = rest;
        self.partial.len() == up_to
    }
}
