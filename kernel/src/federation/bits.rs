//! The stream of bits that a packed upload is: the lowest bit of each byte first, and zeros to fill the last.

use crate::{Error, Result};

pub(super) const NORM_BITS: u32 = 32;
/// The norm of an update that is not finite, since a NaN's own bits differ between processors.
pub(super) const BAD_NORM: u32 = 0x7fc0_0000;

/// Sets values of `width` bits from bit `at` of an upload on, as far as they lie in `out`, its bytes from `offset` on.
pub(super) fn put(out: &mut [u8], offset: usize, at: u64, width: u32, values: &[u32]) {
    let mut place = ((at / 8) as usize).wrapping_sub(offset);
    let mut write = |bits: u64| {
        if let Some(byte) = out.get_mut(place) {
            *byte |= bits as u8;
        }
        place = place.wrapping_add(1);
    };
    let (mut held, mut count) = (0, (at % 8) as u32);
    for &value in values {
        (held, count) = (held | u64::from(value) << count, count + width);
        while count >= 8 {
            write(held);
            (held, count) = (held >> 8, count - 8);
        }
    }
    write(held);
}

/// Reads an upload from its start. Past its end come zeros.
pub(super) struct BitReader<'a> {
    bytes: &'a [u8],
    at: usize,
    held: u64,
    count: u32,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, held: 0, count: 0 }
    }

    #[inline(always)]
    pub fn take(&mut self, bits: u32) -> u32 {
        while self.count < bits {
            self.held |= u64::from(self.bytes.get(self.at).copied().unwrap_or(0)) << self.count;
            (self.at, self.count) = (self.at + 1, self.count + 8);
        }
        let value = self.held & ((1 << bits) - 1);
        (self.held, self.count) = (self.held >> bits, self.count - bits);
        value as u32
    }

    #[inline(always)]
    pub fn require(&self, holds: bool, fault: &'static str) -> Result<()> {
        let at = self.at.saturating_sub(1);
        if holds { Ok(()) } else { Err(Error::Malformed { what: "a packed upload", at, fault }) }
    }

    pub fn finish(&self) -> Result<()> {
        self.require(self.held == 0, "the last byte is not filled with zeros")
    }
}
