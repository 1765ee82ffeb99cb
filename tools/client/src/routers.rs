//! The routers that a client may use.

use std::collections::VecDeque;

use crate::{Code, Error, Options};

/// Their addresses, in the order in which they are tried. There is at least one.
#[derive(Clone)]
pub(crate) struct Routers(VecDeque<String>);

impl Routers {
    /// From a list with commas.
    pub fn new(addresses: &str) -> Self {
        let listed = VecDeque::from_iter(
            addresses.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned),
        );
        Self(if listed.is_empty() { [addresses.to_owned()].into() } else { listed })
    }

    pub fn first(&self) -> &str {
        &self.0[0]
    }

    /// The same, with the first one last.
    pub fn rotated(&self) -> Self {
        let mut addresses = self.0.clone();
        addresses.rotate_left(1);
        Self(addresses)
    }

    /// Tries each in turn, as the first, while the errors are of a router that is away. Any other error would come
    /// from all of them. If none answers, the error is the last one's.
    pub fn first_that_answers<T>(
        mut self,
        options: &Options,
        open: impl Fn(Self, &Options) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for _ in 1..self.0.len() {
            let rest = self.rotated();
            match open(std::mem::replace(&mut self, rest), options) {
                Err(error) if may_pass(&error) => {}
                outcome => return outcome,
            }
        }
        open(self, options)
    }
}

/// A router that is starting, stopping or full may also cut a handshake short, or say nothing.
pub(crate) fn may_pass(error: &Error) -> bool {
    error.is_outage()
        || matches!(error, Error::Silent(_) | Error::Tls(_))
        || error.code() == Some(Code::Limit)
}
