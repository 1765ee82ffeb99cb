//! Every connection's end has a named reason, and is counted by it.

use tamis_dataplane::{Ending, counters};
use tamis_wire::message::Code;

counters! {
    /// Connections that have ended, by reason.
    Disconnects {
        /// The other side closed it.
        closed,
        /// It failed.
        broken,
        /// It sent a malformed frame.
        protocol,
        /// Its token was missing, wrong, revoked or narrowed.
        denied,
        /// It passed a limit.
        limit,
        /// It did not keep up.
        slow,
        /// It stayed silent, in its handshake or as a link.
        timeout,
        /// An operator ended it, or the router stopped.
        removed,
    }
}

impl Disconnects {
    pub(super) fn count(&self, ending: &Ending) {
        let counter = match ending {
            Ending::Closed => &self.closed,
            Ending::Broken(_) => &self.broken,
            Ending::Refused(refusal) => match refusal.code {
                Code::Denied => &self.denied,
                Code::Limit => &self.limit,
                Code::Slow => &self.slow,
                Code::Timeout => &self.timeout,
                Code::Removed | Code::Shutdown => &self.removed,
                _ => &self.protocol,
            },
        };
        counter.add(1);
    }
}
