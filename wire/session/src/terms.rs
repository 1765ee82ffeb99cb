//! What a handshake agreed on.

use tamis_wire::codec::Codec;
use tamis_wire::filter::Params;
use tamis_wire::message::{Code, Refusal};

use crate::Error;

/// What a handshake agreed on. The limits are checked here, so that passing one costs a call and not the
/// connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// The optional features that both sides named, one to a bit.
    pub features: u64,
    /// The router's `limit.event_bytes`.
    pub max_event_bytes: usize,
    /// The router's `limit.filter_bytes`, which counts the parameters too.
    pub max_filter_bytes: usize,
}

impl Terms {
    pub(crate) fn check_event(self, bytes: usize) -> Result<(), Error> {
        within(bytes, self.max_event_bytes, "event")
    }

    pub(crate) fn check_filter(
        self,
        filter: &str,
        params: &Params,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let start = scratch.len();
        params.put(scratch);
        // The list's own length does not count.
        let params_bytes = scratch.len() - start - size_of::<u32>();
        scratch.truncate(start);
        within(filter.len() + params_bytes, self.max_filter_bytes, "filter")
    }
}

fn within(bytes: usize, limit: usize, what: &str) -> Result<(), Error> {
    if bytes <= limit {
        return Ok(());
    }
    let message =
        format!("the {what} has {bytes} bytes, and the router takes {limit} (its `limit.{what}_bytes`)");
    Err(Error::Refused(Refusal::new(Code::Limit, message)))
}
