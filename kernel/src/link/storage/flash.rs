//! The flash that a [`Store`](super::Store) lives in.

use core::borrow::Borrow;
use core::ops::Range;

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
    /// Fills `bytes`. A word that a power cut left half written may read as anything, or fail.
    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32>;
    /// Programs erased bytes.
    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32>;
    /// Erases `from..to`.
    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32>;
    /// Whether a read that fails with that code may have met a half-written word, as on flash with error correction.
    /// Such a read is tried again, and its bytes count as torn only if it keeps failing while others succeed. Any
    /// other code is passed on at once.
    fn may_be_torn(&self, _code: i32) -> bool {
        true
    }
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

    fn may_be_torn(&self, code: i32) -> bool {
        F::may_be_torn(self, code)
    }
}

/// Fills `bytes`, which are whole words, or gives `false` if one of them is torn or has decayed.
///
/// A driver reports that as it does a fault of its own. But a bad word fails every time, and only where it is. So the
/// read must fail twice before and twice after a word at one of the `controls` is read, which no one outage brings
/// about, however long it is. Without controls, a second failure is the driver's.
#[inline(always)] // A client reads from under its deepest frames.
pub(super) fn read_unless_torn(
    flash: &mut impl Flash,
    offset: u32,
    bytes: &mut [u8],
    controls: impl Iterator<Item = impl Borrow<u32>> + Clone,
) -> Result<bool> {
    let word = flash.geometry().word as usize;
    for attempt in 1..=4 {
        let Err(code) = flash.read(offset, bytes) else { return Ok(true) };
        let is_in_doubt = flash.may_be_torn(code)
            && (attempt % 2 == 1
                || controls.clone().any(|at| flash.read(*at.borrow(), &mut bytes[..word]).is_ok()));
        if !is_in_doubt {
            return Err(failed("read", offset)(code));
        }
    }
    Ok(false)
}

pub(super) fn failed(operation: &'static str, offset: u32) -> impl Fn(i32) -> Error {
    move |code| Error::Flash { operation, offset, code }
}

/// The bytes of a Cortex-M's first four vectors: the top of its stack, and the handlers of reset, NMI and hard fault.
pub(super) const VECTORS_LEN: usize = 16;

/// Refuses a region whose first bytes are such vectors. Random bytes pass for them once in ten million times, and
/// erased, zeroed or half-written ones never do.
pub(super) fn check_no_program(start: u32, bytes: Option<&[u8]>) -> Result<()> {
    let Some(([stack, handlers @ ..], _)) = bytes.map(<[u8]>::as_chunks::<4>) else { return Ok(()) };
    let is_aligned_ram = stack[0] % 4 == 0 && (0x10..0x40).contains(&stack[3]);
    // The address of Thumb code is odd, and one program lies within 16 MB.
    let is_handler =
        |address: &[u8; 4]| address[0] % 2 == 1 && address[3] == handlers[0][3] && address[3] != 0xff;
    if is_aligned_ram && handlers.iter().take(3).all(is_handler) {
        let rule = "clear of the program's vector table";
        return Err(Error::Setting { name: "the region's start", value: start as f32, rule });
    }
    Ok(())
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
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Geometry {
    word: u32,
    page: u32,
}

impl Geometry {
    /// The largest word, in bytes.
    pub const MAX_WORD: u32 = 256;

    /// The bytes of one copy of a budget's count.
    pub(super) const COUNT_LEN: usize = 24;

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

    /// The bytes that a `Budget` needs, whatever it allows: three pages, unless they are shorter than 24 bytes.
    pub const fn budget_len(&self) -> u64 {
        self.in_whole_pages(Self::COUNT_LEN as u64).saturating_mul(3)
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
        self.in_whole_pages(self.end_of(version, parts))
    }

    pub(super) const fn in_whole_pages(&self, bytes: u64) -> u64 {
        round_up(bytes, self.page)
    }

    /// The pages of a region. Refuses one that ends within a page, and sizes that cannot be worked in.
    pub(super) fn pages_in(&self, region: &Range<u32>) -> Result<u32> {
        self.check()?;
        if let Some(edge) =
            [region.start, region.end].into_iter().find(|edge| !edge.is_multiple_of(self.page))
        {
            let rule = "a multiple of the flash's page";
            return Err(Error::Setting { name: "an end of the region", value: edge as f32, rule });
        }
        Ok(region.end.saturating_sub(region.start) / self.page)
    }

    /// The bytes from `position`, which counts from some page's start, to the next page that starts a float.
    pub(super) const fn to_page_end(self, position: u32) -> usize {
        let stride = if self.page.is_multiple_of(4) { self.page } else { self.page.saturating_mul(4) };
        (stride - position % stride) as usize
    }

    pub(super) const fn page(&self) -> u32 {
        self.page
    }

    /// [`padded`](Self::padded) for a checked geometry, without a long division.
    pub(super) const fn in_whole_words(self, bytes: usize) -> usize {
        let below = self.word as usize - 1;
        (bytes + below) & !below
    }

    pub(super) const fn padded(&self, bytes: u64) -> u64 {
        round_up(bytes, self.word)
    }
}

const fn round_up(bytes: u64, unit: u32) -> u64 {
    // A division of 64 bits takes stack, at the end of a client's deepest call.
    if unit.is_power_of_two() && bytes <= u32::MAX as u64 {
        let mask = unit as u64 - 1;
        return (bytes + mask) & !mask;
    }
    match bytes.checked_next_multiple_of(unit as u64) {
        Some(rounded) => rounded,
        None => u64::MAX,
    }
}

/// Makes a [`Flash`] of any [`NorFlash`](embedded_storage::nor_flash::NorFlash) driver.
///
/// Its error codes are 1 for `NotAligned`, 2 for `OutOfBounds` and 3 for any other. Only the last
/// [may be a torn word](Flash::may_be_torn).
#[cfg(feature = "embedded-storage")]
#[derive(Debug)]
pub struct Nor<F>(pub F);

#[cfg(feature = "embedded-storage")]
mod nor {
    use embedded_storage::nor_flash::{NorFlash, NorFlashError, NorFlashErrorKind};

    use super::{Flash, Geometry, Nor};

    const OTHER: i32 = 3;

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

        fn may_be_torn(&self, code: i32) -> bool {
            code == OTHER
        }
    }

    fn code(error: impl NorFlashError) -> i32 {
        match error.kind() {
            NorFlashErrorKind::NotAligned => 1,
            NorFlashErrorKind::OutOfBounds => 2,
            _ => OTHER,
        }
    }
}
