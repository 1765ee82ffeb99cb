//! Internal. Views, and what routers tell each other of current values; `docs/link-protocol.md` explains it.

use std::time::Duration;

use super::Refusal;
use crate::codec::{Bytes, Codec, DecodeError, Reader, put_counted};
use crate::filter::FilterBox;
use crate::frame::TypeId;
use crate::{codec_enum, codec_struct};

/// How a connection wants its views.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Viewing {
    /// Whether it gets the values so far, and hears of the keys that leave. Otherwise it gets only later events.
    pub is_current: bool,
    /// The least time between two events of one key.
    pub every: Duration,
}

/// Of two values of one key, that with the higher version is the newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// When it was written, by the fastest clock that its origin knew of.
    pub clock_ns: u64,
    /// A digest of its origin's identity.
    pub origin: u16,
}

/// One key's news, among the bytes of [`Ask::Claims`] or [`Answer::Changes`].
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    /// Without one, the key has left.
    pub version: Option<Version>,
    /// An event, or only its key.
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    /// Appends it.
    pub fn put(&self, out: &mut Vec<u8>) {
        self.version.put(out);
        put_counted(self.bytes, out);
    }

    /// Each of those in `bytes`. Nothing after an error makes sense.
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, DecodeError>> {
        let mut from = Reader::new(bytes);
        std::iter::from_fn(move || {
            (!from.is_empty()).then(|| Ok(Self { version: from.get()?, bytes: from.counted()? }))
        })
    }
}

/// From the router that has opened a feed, toward the origins of its type.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Ask {
    /// A new feed, of the type that has this id at the sender.
    Open { type_id: TypeId },
    /// The feed is over.
    Close,
    /// Adds a view, or moves it. [`Answer::Level`] repeats the serial.
    View { id: u64, serial: u64, boxes: Vec<FilterBox> },
    /// Removes a view.
    Forget { id: u64 },
    /// Keys that origins on the sender's side have, each with its version.
    Claims { items: Bytes },
    /// Two origins may not have heard each other's claims, so all are to claim their keys again.
    Reclaim,
    /// The sender has dealt with so many more bytes of changes. If it `is_full`, it had no memory for them.
    Taken { bytes: u32, is_full: bool },
}

/// Back along a feed.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Answer {
    /// The type cannot be viewed here.
    Refused,
    /// Values that the feed's views want, and keys that they want no longer.
    Changes { items: Bytes },
    /// A view has had all the values so far.
    Level { id: u64, serial: u64 },
    /// A view is gone.
    Ended { id: u64, serial: u64, refusal: Refusal },
    /// The sender has dealt with so many more bytes of views, and of claims.
    Taken { view_bytes: u32, claim_bytes: u32 },
}

codec_struct!(Viewing { is_current, every });
codec_struct!(Version { clock_ns, origin });
codec_enum!(Ask {
    1 => Open { type_id },
    2 => Close,
    3 => View { id, serial, boxes },
    4 => Forget { id },
    5 => Claims { items },
    6 => Reclaim,
    7 => Taken { bytes, is_full },
});
codec_enum!(Answer {
    1 => Refused,
    2 => Changes { items },
    3 => Level { id, serial },
    4 => Ended { id, serial, refusal },
    5 => Taken { view_bytes, claim_bytes },
});
