//! A device's name.

use std::str::FromStr;

use crate::base::{Error, clipped};

/// A device's opaque id, written as 32 hexadecimal digits. A UUID's hyphens are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{:032x}", u128::from_be_bytes(*_0))]
pub struct DeviceId(pub [u8; 16]);

impl DeviceId {
    /// The id of a process that stands in for that simulated client: `fedkern-join`, and the number.
    pub fn of_client(client: u32) -> Self {
        let mut id = *b"fedkern-join\0\0\0\0";
        id[12..].copy_from_slice(&client.to_be_bytes());
        Self(id)
    }

    /// One that no other device is likely to have.
    pub fn random() -> Self {
        Self((u128::from(unique_number()) << 64 | u128::from(unique_number())).to_be_bytes())
    }
}

/// A number from the system's randomness. A system without any could not have made a `HashMap` either.
pub(super) fn unique_number() -> u64 {
    getrandom::u64().expect("the system gives random numbers")
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.trim().replace('-', "");
        let is_whole = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let id = u128::from_str_radix(&digits, 16).ok().filter(|_| is_whole);
        id.map(|id| Self(id.to_be_bytes())).ok_or_else(|| {
            Error::fleet(format_args!("{:?} is not an id of 32 hexadecimal digits", clipped(text)))
        })
    }
}
