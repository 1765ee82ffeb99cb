//! IP addresses, which events hold as strings, and the networks that filters name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The addresses of one family that share their first `prefix` bits with `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::filter) struct Network {
    address: IpAddr,
    prefix: u8,
}

impl Network {
    /// `ADDRESS/PREFIX`, or one address by itself.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) =
            text.trim().split_once('/').map_or((text.trim(), None), |it| (it.0, Some(it.1)));
        let address: IpAddr = address.parse().ok()?;
        let width = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(width), |digits| digits.parse().ok())?;
        (prefix <= width).then_some(Self { address, prefix })
    }

    pub fn is_ipv4(self) -> bool {
        self.address.is_ipv4()
    }

    /// Its first and last address, as numbers.
    pub fn ends(self) -> [u128; 2] {
        let (bits, all) = match self.address {
            IpAddr::V4(address) => (address.to_bits().into(), u32::MAX.into()),
            IpAddr::V6(address) => (address.to_bits(), u128::MAX),
        };
        let hosts = u128::unbounded_shr(all, self.prefix.into());
        [bits & !hosts, bits | hosts]
    }

    /// Unknown for a string that is no address.
    pub fn contains(self, text: &[u8]) -> Option<bool> {
        let address: IpAddr = str::from_utf8(text).ok()?.parse().ok()?;
        Some(address.is_ipv4() == self.is_ipv4() && Self { address, ..self }.ends() == self.ends())
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

pub(super) fn ipv4(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok().map(Ipv4Addr::to_bits)
}

/// The first 64 bits, and the last.
pub(super) fn ipv6(text: &[u8]) -> Option<[u64; 2]> {
    let bits = str::from_utf8(text).ok()?.parse().map(Ipv6Addr::to_bits).ok()?;
    Some([(bits >> 64) as u64, bits as u64])
}
