//! How much of what this router has said over one link is known to be in force beyond it.

#[derive(Default)]
pub(super) struct Probes {
    sent: u64,
    echoed: u64,
    /// Whether something has been said, or is about to be, that no probe has followed.
    has_news: bool,
    /// Whether somebody waits for the next probe.
    is_wanted: bool,
    /// Whether a wider summary is still to be sent, which no probe or echo may overtake.
    is_behind: bool,
}

impl Probes {
    /// Something has been said that acknowledgements must wait for.
    pub fn handle_news(&mut self) {
        self.has_news = true;
    }

    pub fn handle_echo(&mut self, version: u64) {
        self.echoed = version;
    }

    pub fn set_behind(&mut self, is_behind: bool) {
        self.is_behind = is_behind;
    }

    /// The number of the probe that follows all that has been said. It is sent, if it has not been.
    pub fn request(&mut self) -> u64 {
        self.is_wanted |= self.has_news;
        self.sent + u64::from(self.has_news)
    }

    /// The number of the probe to send, if one is due.
    pub fn poll_probe(&mut self) -> Option<u64> {
        if !self.is_wanted || self.is_behind {
            return None;
        }
        debug_assert!(self.has_news, "a link over which nothing has changed is not probed");
        self.sent += 1;
        (self.is_wanted, self.has_news) = (false, false);
        Some(self.sent)
    }

    pub fn is_echoed(&self, probe: u64) -> bool {
        self.echoed >= probe
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }
}
