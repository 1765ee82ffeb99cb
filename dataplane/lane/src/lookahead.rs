//! Takes the frames that mend a lane out of its connection. They cannot wait their turn, since what stands before
//! them may be waiting for them.

use tamis_wire::frame::{Frame, HEADER_BYTES, Header, Kind};
use tamis_wire::message::lane::Signal;

use crate::RESENT;
use crate::merger::{MAX_SIGNAL_BYTES, Malformed};

pub(crate) enum Found<'a> {
    /// A datagram that was lost.
    Resent(&'a [u8]),
    /// It is passed on too, unless it asks for datagrams.
    Signal(Signal),
}

#[derive(Default)]
pub(crate) struct Lookahead {
    /// The start of a header, or of a lane frame.
    partial: Vec<u8>,
    /// What is left of another frame.
    passing_bytes: usize,
}

impl Lookahead {
    /// Moves `bytes` to `stream` as far as the end of the next lane frame, and returns that.
    pub fn next(
        &mut self,
        bytes: &mut &[u8],
        datagram_bytes: u16,
        stream: &mut Vec<u8>,
    ) -> Result<Option<Found<'_>>, Malformed> {
        if Frame::split_off(&mut &self.partial[..]).is_some() {
            self.partial.clear();
        }
        let header = loop {
            let passed = bytes.split_off(..self.passing_bytes.min(bytes.len())).unwrap_or_default();
            stream.extend_from_slice(passed);
            self.passing_bytes -= passed.len();
            self.gather(HEADER_BYTES, bytes);
            match Header::peek(&self.partial) {
                None => return Ok(None),
                Some(header) if header.kind() == Kind::LANE => break header,
                Some(header) => self.passing_bytes = header.body_bytes(),
            }
            stream.append(&mut self.partial);
        };
        let is_resent = header.type_id() == RESENT;
        if header.body_bytes() > if is_resent { datagram_bytes.into() } else { MAX_SIGNAL_BYTES } {
            return Err(Malformed);
        }
        self.gather(header.frame_bytes(), bytes);
        let Some(frame) = Frame::split_off(&mut &self.partial[..]) else { return Ok(None) };
        if is_resent {
            return Ok(Some(Found::Resent(frame.body)));
        }
        let signal = frame.decode().map_err(|_| Malformed)?;
        if !matches!(signal, Signal::Missing { .. }) {
            stream.extend_from_slice(&self.partial);
        }
        Ok(Some(Found::Signal(signal)))
    }

    fn gather(&mut self, wanted: usize, bytes: &mut &[u8]) {
        let missing = wanted.saturating_sub(self.partial.len()).min(bytes.len());
        self.partial.extend_from_slice(bytes.split_off(..missing).unwrap_or_default());
    }
}
