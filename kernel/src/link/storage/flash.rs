//! The flash that a [`Store`](super::Store) lives in.

use super::header::Header;
use crate::error::{Error, Result, check};

/// NOR flash, or anything that can act as it: an EEPROM, a file.
///
/// A driver that has the `embedded-storage` traits needs only `Nor`, which the feature of that name adds. Offsets
/// and lengths are multiples of the [`Geometry`]'s sizes, buffers are aligned to 4 bytes, and no byte is written
/// twice between erases. An error is a code of the driver's own, which comes back in [`Error::Flash`].
pub trait Flash {
    /// The sizes that it works in.
    fn geometry(&self) -> Geometry;
    /// Fills `bytes`. A word that a power cut left half written may read as anything, but must not be an error.
    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32>;
    /// Programs erased bytes.
    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32>;
    /// Erases `from..to`.
    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32>;
}

impl<F: Flash + ?Sized> Flash for &mut F {
    fn geometry(&self) -> Geometry {
        F::geometry(self)
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
        F::read(self, offset, bytes)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        F::write(self, offset, bytes)
    }

    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32> {
        F::erase(self, from, to)
    }
}

/// The sizes that a flash works in, and what they make of a slot.
///
/// ```
/// // Weights and FedDyn's state for 2410 parameters, in words of 4 bytes and pages of 4096:
/// let flash = fedkern::link::Geometry::new(4, 4096);
/// assert_eq!(flash.written_len(&[2410, 2410]), 19_408);
/// assert_eq!(flash.region_len(&[2410, 2410]), 2 * 5 * 4096);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    word: u32,
    page: u32,
}

impl Geometry {
    /// The largest word, in bytes.
    pub const MAX_WORD: u32 = 256;

    /// Flash that is read and written in multiples of `word` bytes, a power of two, and erased in multiples of
    /// `page` bytes.
    pub const fn new(word: u32, page: u32) -> Self {
        Self { word, page }
    }

    /// The bytes that one save writes, for parts of those many floats. Any after the fifth are in the places of
    /// [`Part::Personal`](super::Part::Personal) and on, which take a longer header.
    pub const fn written_len(&self, parts: &[usize]) -> u64 {
        self.end_of(Header::version_for(parts), parts)
    }

    /// The bytes that one save erases: a slot.
    pub const fn erased_len(&self, parts: &[usize]) -> u64 {
        self.slot_len(Header::version_for(parts), parts)
    }

    /// The bytes that a store needs: two slots.
    pub const fn region_len(&self, parts: &[usize]) -> u64 {
        self.erased_len(parts).saturating_mul(2)
    }

    /// Refuses sizes that a store cannot work in.
    pub const fn check(&self) -> Result<()> {
        check!(Error::check_limit("bytes of a flash word", Self::MAX_WORD as usize, self.word as usize));
        let (name, value, rule) = if !self.word.is_power_of_two() {
            ("the flash's word", self.word, "a power of two")
        } else if self.page == 0 || !self.page.is_multiple_of(self.word) {
            ("the flash's page", self.page, "one or more whole words")
        } else {
            return Ok(());
        };
        Err(Error::Setting { name, value: value as f32, rule })
    }

    /// The floats that take at least the room of a part and the further parts after it, in flash of any word.
    pub(crate) const fn as_one_part(first: usize, further: [usize; 2]) -> usize {
        const WORD: usize = Geometry::MAX_WORD as usize / 4;
        let longer_header = (Header::LONG_LEN - Header::SHORT_LEN) / 4;
        let words = first.div_ceil(WORD) + further[0].div_ceil(WORD) + further[1].div_ceil(WORD);
        words.saturating_mul(WORD).saturating_add(longer_header)
    }

    /// Where those parts end in a slot of that version.
    pub(super) const fn end_of(&self, version: u32, parts: &[usize]) -> u64 {
        let mut total = self.padded(Header::len_of(version) as u64);
        let mut index = 0;
        while index < parts.len() {
            total = total.saturating_add(self.padded((parts[index] as u64).saturating_mul(4)));
            index += 1;
        }
        total
    }

    /// The bytes of the pages that a slot of that version reaches into.
    pub(super) const fn slot_len(&self, version: u32, parts: &[usize]) -> u64 {
        round_up(self.end_of(version, parts), self.page)
    }

    pub(super) const fn page(&self) -> u32 {
        self.page
    }

    pub(super) const fn padded(&self, bytes: u64) -> u64 {
        round_up(bytes, self.word)
    }
}

const fn round_up(bytes: u64, unit: u32) -> u64 {
    match bytes.checked_next_multiple_of(unit as u64) {
        Some(rounded) => rounded,
        None => u64::MAX,
    }
}

/// Makes a [`Flash`] of any [`NorFlash`](embedded_storage::nor_flash::NorFlash) driver.
///
/// Its error codes are 1 for `NotAligned`, 2 for `OutOfBounds` and 3 for any other.
#[cfg(feature = "embedded-storage")]
#[derive(Debug)]
pub struct Nor<F>(pub F);

#[cfg(feature = "embedded-storage")]
mod nor {
    use embedded_storage::nor_flash::{NorFlash, NorFlashError, NorFlashErrorKind};

    use super::{Flash, Geometry, Nor};

    impl<F: NorFlash> Flash for Nor<F> {
        fn geometry(&self) -> Geometry {
            Geometry::new(F::READ_SIZE.max(F::WRITE_SIZE) as u32, F::ERASE_SIZE as u32)
        }

        fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
            self.0.read(offset, bytes).map_err(code)
        }

        fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
            self.0.write(offset, bytes).map_err(code)
        }

        fn erase(&mut self, from: u32, to: u32) -> Result<(), i32> {
            self.0.erase(from, to).map_err(code)
        }
    }

    fn code(error: impl NorFlashError) -> i32 {
        match error.kind() {
            NorFlashErrorKind::NotAligned => 1,
            NorFlashErrorKind::OutOfBounds => 2,
            _ => 3,
        }
    }
}
