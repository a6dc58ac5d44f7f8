//! What a device keeps in flash. Here is the store: two slots, of which one always holds a whole state.
//!
//! A save erases the older slot, writes the vectors, reads them back, and writes the header last. So a slot with a
//! whole header was once whole, and the newer of two such slots has not been touched since.
//!
//! The second slot starts at the region's middle. If the region has grown, the newest state may lie at its former
//! middle, from where a save first moves it to the first slot.

mod flash;
mod header;
mod kept;
mod mapped;
mod ring;
mod save;
#[cfg(feature = "budget")]
mod tally;
#[cfg(test)]
mod tests;

use core::ops::Range;

#[cfg(feature = "embedded-storage")]
pub use flash::Nor;
pub use flash::{Flash, Geometry};
use flash::{VECTORS_LEN, check_no_program, failed, read_unless_torn};
use header::Header;
pub use header::{Part, Record};
pub use kept::{Keeping, KeptModel, Stamp};
pub use mapped::{Mapped, MappedFlash};
pub use ring::{Element, RowFormat, SampleRing};
pub use save::Saving;
#[cfg(feature = "budget")]
pub(super) use tally::{Counting, Tally};

use crate::math::blocks;
use crate::{Digest, Error, Result, Trainer, Vector};

/// The floats that move at a time: a whole number of words of any flash.
const PIECE: usize = Geometry::MAX_WORD as usize / 4;
type Buffer = [f32; PIECE];
/// The floats in a word of 32 bytes, which few chips exceed.
const SHORT_PIECE: usize = 8;

/// Where [`Store::save`] takes a part from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Source<'a> {
    /// A trainer's vector.
    Trainer(&'a Trainer<'a>, Vector),
    /// Those of a trainer's weights that it shares with the server.
    Shared(&'a Trainer<'a>),
    /// Those of its personal layers.
    Personal(&'a Trainer<'a>),
    /// Floats in canonical order.
    Slice(&'a [f32]),
    /// A part of the state that is stored now: to keep it, or to promote a candidate.
    Stored(Part),
    /// The [residual](crate::Upload::residual) of a trainer's sparse upload, whose θ is the stored [`Part::Weights`].
    #[cfg(feature = "sparse")]
    Residual(&'a Trainer<'a>, &'a crate::Upload),
}

/// All of its weights.
impl<'a> From<&'a Trainer<'_>> for Source<'a> {
    fn from(trainer: &'a Trainer) -> Self {
        Self::Trainer(trainer, Vector::Weights)
    }
}

impl<'a> From<&'a [f32]> for Source<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self::Slice(values)
    }
}

impl<'a, const LEN: usize> From<&'a [f32; LEN]> for Source<'a> {
    fn from(values: &'a [f32; LEN]) -> Self {
        Self::Slice(values)
    }
}

/// A device's committed state. Power lost at any byte of a save leaves the old state or the new.
///
/// Vectors move in pieces of 256 bytes, in canonical order, so no buffer grows with the model.
///
/// ```
/// use fedkern::link::{Flash, Record, Store};
/// use fedkern::{Error, Trainer};
///
/// /// Loads the trainer, and gives the last accepted round.
/// fn boot(store: &mut Store<impl Flash>, trainer: &mut Trainer) -> Result<u32, Error> {
///     match store.load_trainer(trainer) {
///         Ok(record) => Ok(record.round),
///         // A new device, or new firmware with another model. The next save starts afresh.
///         Err(Error::NothingStored | Error::OtherModel { .. }) => Ok(0),
///         Err(error) => Err(error),
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Store<F> {
    flash: F,
    start: u32,
    slot_len: u32,
    /// Where the second slot was before the region grew, or else where it is.
    former_middle: u32,
    fingerprint: u64,
    tag: u32,
    newest: Option<Slot>,
    /// Counts the saves and erases that have begun, so that a save in steps notices another.
    changes: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    start: u32,
    header: Header,
}

/// One part's place in the flash.
#[derive(Clone, Copy)]
struct Extent {
    part: Part,
    start: u32,
    len: usize,
    checksum: u64,
}

impl<F: Flash> Store<F> {
    /// Finds the newest state in a `region` of whole pages, which holds at least [`Geometry::region_len`] bytes.
    /// From one firmware to the next the region keeps its start, and may only grow. It writes nothing.
    ///
    /// Only a state that was saved under the same [`fingerprint`](crate::Model::fingerprint) and `tag` can be
    /// loaded. Change the tag when a state loses its meaning in a way that the model does not show, as with a new
    /// sampling rate.
    ///
    /// Offsets are the driver's, so with a driver of the whole chip `0..` is the program. A region that starts with
    /// a Cortex-M's vector table is refused, but no other part of a program can be told from data.
    pub fn open(flash: F, region: Range<u32>, fingerprint: u64, tag: u32) -> Result<Self> {
        let slot_len = flash.geometry().pages_in(&region)? / 2 * flash.geometry().page();
        let mut buffer = [0.0; PIECE];
        let Range { start, .. } = region;
        let former_middle = start + slot_len;
        let mut store =
            Self { flash, start, slot_len, former_middle, fingerprint, tag, newest: None, changes: 0 };
        store.check_fits(1, &[])?;
        store.find_former_middle(&mut buffer)?;
        store.scan(&mut buffer)?;
        check_no_program(start, store.read_bytes(start, VECTORS_LEN, &mut buffer)?)?;
        Ok(store)
    }

    /// The stored record. Without one, the error is [`Error::NothingStored`], [`Error::OtherModel`] or
    /// [`Error::Version`], as it is from every call that reads.
    pub fn record(&self) -> Result<Record> {
        Ok(self.slot()?.header.record)
    }

    /// The floats in a stored part: 0 if it is absent.
    pub fn part_len(&self, part: Part) -> Result<usize> {
        Ok(self.slot()?.header.lens[part as usize] as usize)
    }

    /// Reads a part through, and fails with [`Error::Damaged`] unless it matches its checksum.
    pub fn verify(&mut self, part: Part) -> Result<()> {
        self.verify_extent(self.extent(part)?, &mut [0.0; PIECE])
    }

    /// Fills `out` with a part's elements from `offset` on. A piece has no checksum of its own, so
    /// [`verify`](Self::verify) the part first.
    pub fn read(&mut self, part: Part, offset: usize, out: &mut [f32]) -> Result<()> {
        let extent = self.extent_in(self.slot()?, part);
        let end = offset.saturating_add(out.len());
        if end > extent.len {
            return Err(Error::Boundaries { from: offset, to: end, len: extent.len });
        }
        // A client reads from under the quantiser's frames, so most flash gets by with a short buffer.
        if self.padded(1) <= 4 * SHORT_PIECE {
            self.read_in_pieces::<SHORT_PIECE>(extent, offset, out)
        } else {
            self.read_in_long_pieces(extent, offset, out)
        }
    }

    #[inline(never)]
    fn read_in_long_pieces(&mut self, extent: Extent, offset: usize, out: &mut [f32]) -> Result<()> {
        self.read_in_pieces::<PIECE>(extent, offset, out)
    }

    #[inline(always)]
    fn read_in_pieces<const LEN: usize>(
        &mut self,
        extent: Extent,
        offset: usize,
        out: &mut [f32],
    ) -> Result<()> {
        let end = offset + out.len();
        let mut buffer = [0.0; LEN];
        let mut at = offset;
        while at < end {
            let piece = at - at % LEN..end.min(at - at % LEN + LEN);
            self.fetch(extent, piece.clone(), &mut buffer)?;
            out[at - offset..piece.end - offset].copy_from_slice(&buffer[at - piece.start..piece.len()]);
            at = piece.end;
        }
        Ok(())
    }

    /// Verifies a part, and then copies it into a trainer's vector of the same length.
    pub fn load(&mut self, part: Part, trainer: &mut Trainer, vector: Vector) -> Result<()> {
        self.load_all(&[(part, vector)], 0, trainer)
    }

    /// The same into the weights of a trainer's personal layers.
    pub fn load_personal(&mut self, part: Part, trainer: &mut Trainer) -> Result<()> {
        self.load_all(&[(part, Vector::Weights)], trainer.shared_len(), trainer)
    }

    /// Loads what [`save_trainer`](Self::save_trainer) saved. All of it is verified before the trainer changes.
    ///
    /// Only after [`Error::Flash`] may the trainer hold a part of it, as with every load.
    pub fn load_trainer(&mut self, trainer: &mut Trainer) -> Result<Record> {
        self.load_all(lasting(trainer), 0, trainer)?;
        self.record()
    }

    /// Saves a trainer's weights, its correction vector and, if it is kept, its optimiser's state.
    ///
    /// Call it between rounds: during one, the correction vector is not the client's state.
    pub fn save_trainer(&mut self, record: Record, trainer: &Trainer) -> Result<()> {
        let mut saving = Saving::new();
        while self.save_trainer_step(&mut saving, record, trainer)? {}
        Ok(())
    }

    /// Does the next [step](Self::save_step) of [`save_trainer`](Self::save_trainer), and tells whether more are
    /// to come.
    pub fn save_trainer_step(
        &mut self,
        saving: &mut Saving,
        record: Record,
        trainer: &Trainer,
    ) -> Result<bool> {
        let parts = TRAINER_PARTS.map(|(part, vector)| (part, Source::Trainer(trainer, vector)));
        self.save_step(saving, record, &parts[..lasting(trainer).len()])
    }

    /// Erases both slots. If power is lost, the state is as it was, damaged, or gone.
    pub fn erase(&mut self) -> Result<()> {
        let older = self.next_start(&mut [0.0; PIECE]);
        let (newest, version) = match &self.newest {
            Some(slot) => (slot.start, slot.header.version),
            None => (self.other_start(older), 1),
        };
        let header_end = newest + self.flash.geometry().slot_len(version, &[]) as u32;
        let end = self.middle() + self.slot_len;
        // The newest header must outlast every other, and a region that has grown may have one at a former middle.
        let (before_header, after_header) = if newest == self.start {
            ([self.middle()..end, header_end..self.middle()], end..end)
        } else {
            ([self.start..newest, end..end], header_end..end)
        };
        self.changes = self.changes.wrapping_add(1);
        self.erase_ranges(before_header)?;
        self.newest = None;
        self.erase_ranges([newest..header_end, after_header])
    }

    /// Gives the flash back.
    pub fn into_flash(self) -> F {
        self.flash
    }

    /// Whether a stored part is whole, and equal to that source.
    pub(crate) fn holds(&mut self, part: Part, source: Source) -> bool {
        let mut buffer = [0.0; PIECE];
        let Ok(Extent { len, checksum, .. }) = self.extent(part) else { return false };
        self.source_len(source).is_ok_and(|given| given == len)
            && [source, Source::Stored(part)]
                .into_iter()
                .all(|source| self.checksum_of(source, len, &mut buffer).is_ok_and(|found| found == checksum))
    }

    /// Looks for a header at each page of the first slot, unless the second slot has shown the region's size.
    fn find_former_middle(&mut self, buffer: &mut Buffer) -> Result<()> {
        if self.read_header(self.middle(), buffer)?.is_some() {
            return Ok(());
        }
        let page = self.flash.geometry().page();
        let mut newest = None;
        for pages in 1..self.slot_len / page {
            let start = self.start + pages * page;
            if let Some(word) = self.read_bytes(start, Header::MAGIC.len(), buffer)?
                && word.starts_with(&Header::MAGIC)
                && let Some(sequence) = self.read_header(start, buffer)?
                && is_newer(sequence, newest)
            {
                newest = Some(sequence);
                self.former_middle = start;
            }
        }
        Ok(())
    }

    /// Turns to any newer header. It never turns back, so a header that it has read once is safe from the next save,
    /// even while it cannot be read.
    #[inline(never)]
    fn scan(&mut self, buffer: &mut Buffer) -> Result<()> {
        for start in [self.start, self.middle(), self.former_middle] {
            if let Some(sequence) = self.read_header(start, buffer)?
                && is_newer(sequence, self.sequence())
            {
                let slot = self.newest.get_or_insert_default();
                slot.start = start;
                slot.header.decode(bytemuck::cast_ref(buffer));
            }
        }
        Ok(())
    }

    /// Reads a header into `buffer`, and gives its sequence number if it is whole.
    fn read_header(&mut self, start: u32, buffer: &mut Buffer) -> Result<Option<u32>> {
        let mut len = Header::SHORT_LEN;
        while len <= self.slot_len as usize && self.read_bytes(start, len, buffer)?.is_some() {
            let words = bytemuck::cast_ref(buffer);
            if Header::len_at(words) <= len {
                return Ok(Header::sequence_if_whole(words));
            }
            len = Header::len_at(words);
        }
        Ok(None)
    }

    fn sequence(&self) -> Option<u32> {
        self.newest.as_ref().map(|slot| slot.header.sequence)
    }

    fn slot(&self) -> Result<&Slot> {
        let slot = self.newest.as_ref().ok_or(Error::NothingStored)?;
        let Header { version, fingerprint, tag, lens, .. } = &slot.header;
        let known = Header::LATEST_VERSION;
        if !(1..=known).contains(version) {
            return Err(Error::Version { what: "the stored state", found: *version, known });
        }
        if (*fingerprint, *tag) != (self.fingerprint, self.tag) {
            return Err(Error::OtherModel { fingerprint: *fingerprint, tag: *tag });
        }
        self.check_fits(*version, &lens.map(|len| len as usize))?;
        Ok(slot)
    }

    fn middle(&self) -> u32 {
        self.start + self.slot_len
    }

    /// The slot that may be erased.
    fn next_start(&mut self, buffer: &mut Buffer) -> u32 {
        if let Some(slot) = &self.newest {
            return self.other_start(slot.start);
        }
        // A torn slot goes first. Were both torn, the flash could not be told from one whose driver has failed.
        if let Ok(None) = self.read_bytes(self.middle(), 1, buffer) { self.middle() } else { self.start }
    }

    fn other_start(&self, start: u32) -> u32 {
        if start == self.start { self.middle() } else { self.start }
    }

    fn check_fits(&self, version: u32, lens: &[usize]) -> Result<()> {
        let geometry = self.flash.geometry();
        let end = geometry.end_of(version, lens);
        // Each read comes by here, and the division below takes stack.
        if end <= self.slot_len.into() {
            return Ok(());
        }
        let needed = geometry.in_whole_pages(end).saturating_mul(2);
        let needed = usize::try_from(needed).unwrap_or(usize::MAX);
        Error::check_room("the store's region, in bytes,", needed, 2 * self.slot_len as usize)
    }

    #[inline(never)]
    fn extent(&self, part: Part) -> Result<Extent> {
        Ok(self.extent_in(self.slot()?, part))
    }

    fn extent_in(&self, slot: &Slot, part: Part) -> Extent {
        let Header { version, lens, checksums, .. } = &slot.header;
        let index = part as usize;
        let before = lens[..index].iter().map(|&len| self.padded(4 * len as usize));
        let start = slot.start + (self.padded(Header::len_of(*version)) + before.sum::<usize>()) as u32;
        Extent { part, start, len: lens[index] as usize, checksum: checksums[index] }
    }

    /// Fills each vector from `offset` on.
    fn load_all(&mut self, parts: &[(Part, Vector)], offset: usize, trainer: &mut Trainer) -> Result<()> {
        let mut buffer = [0.0; PIECE];
        for &(part, vector) in parts {
            let extent = self.extent(part)?;
            Error::check_length(part.name(), trainer.vector_len(vector) - offset, extent.len)?;
            self.verify_extent(extent, &mut buffer)?;
        }
        for &(part, vector) in parts {
            for piece in blocks(trainer.vector_len(vector) - offset, PIECE) {
                self.fetch_verified(part, piece.clone(), &mut buffer)?;
                trainer.write(vector, offset + piece.start, &buffer[..piece.len()])?;
            }
        }
        Ok(())
    }

    fn source_len(&self, source: Source) -> Result<usize> {
        Ok(match source {
            Source::Trainer(trainer, vector) => trainer.vector_len(vector),
            Source::Shared(trainer) => trainer.shared_len(),
            Source::Personal(trainer) => trainer.vector_len(Vector::Weights) - trainer.shared_len(),
            Source::Slice(values) => values.len(),
            Source::Stored(part) => self.part_len(part)?,
            #[cfg(feature = "sparse")]
            Source::Residual(trainer, _) => {
                Error::check_length(
                    Part::Weights.name(),
                    trainer.shared_len(),
                    self.part_len(Part::Weights)?,
                )?;
                trainer.shared_len()
            }
        })
    }

    /// Reads a source's elements that start at a multiple of [`PIECE`] into the start of `buffer`.
    fn read_source(&mut self, source: Source, piece: Range<usize>, buffer: &mut Buffer) -> Result<()> {
        let (trainer, vector, first) = match source {
            Source::Trainer(trainer, vector) => (trainer, vector, 0),
            Source::Shared(trainer) => (trainer, Vector::Weights, 0),
            Source::Personal(trainer) => (trainer, Vector::Weights, trainer.shared_len()),
            Source::Slice(values) => {
                buffer[..piece.len()].copy_from_slice(&values[piece]);
                return Ok(());
            }
            Source::Stored(part) => return self.fetch(self.extent(part)?, piece, buffer),
            #[cfg(feature = "sparse")]
            Source::Residual(trainer, upload) => {
                self.fetch(self.extent(Part::Weights)?, piece.clone(), buffer)?;
                return upload.turn_into_residual(trainer, piece.start, &mut buffer[..piece.len()]);
            }
        };
        trainer.read(vector, first + piece.start, &mut buffer[..piece.len()])
    }

    fn checksum_of(&mut self, source: Source, len: usize, buffer: &mut Buffer) -> Result<u64> {
        let mut digest = Digest::new();
        for piece in blocks(len, PIECE) {
            self.read_source(source, piece.clone(), buffer)?;
            digest.update(&buffer[..piece.len()]);
        }
        Ok(digest.finish())
    }

    fn verify_extent(&mut self, extent: Extent, buffer: &mut Buffer) -> Result<()> {
        let is_whole = self.checksum_of(Source::Stored(extent.part), extent.len, buffer)? == extent.checksum;
        if is_whole { Ok(()) } else { Err(Error::Damaged { what: extent.part.name() }) }
    }

    /// Reads elements that start at a multiple of [`PIECE`] into the start of `buffer`.
    fn fetch(&mut self, extent: Extent, piece: Range<usize>, buffer: &mut [f32]) -> Result<()> {
        let bytes = self.read_bytes(extent.start + 4 * piece.start as u32, 4 * piece.len(), buffer)?;
        bytes.ok_or(Error::Damaged { what: extent.part.name() })?;
        buffer.iter_mut().for_each(|value| *value = little_endian(*value));
        Ok(())
    }

    /// The same for a part that has just been verified, and so has no torn word. It never gives [`Error::Damaged`],
    /// which tells the caller of a load that its trainer is as it was.
    #[inline(never)]
    fn fetch_verified(&mut self, part: Part, piece: Range<usize>, buffer: &mut Buffer) -> Result<()> {
        let offset = self.extent(part)?.start + 4 * piece.start as u32;
        let bytes = &mut bytemuck::cast_slice_mut(buffer)[..self.padded(4 * piece.len())];
        read_unless_torn(&mut self.flash, offset, bytes, core::iter::empty::<u32>())?;
        buffer.iter_mut().for_each(|value| *value = little_endian(*value));
        Ok(())
    }

    /// Reads the words that hold `len` bytes, or gives `None` if one of them is torn.
    fn read_bytes<'a>(&mut self, offset: u32, len: usize, buffer: &'a mut [f32]) -> Result<Option<&'a [u8]>> {
        let controls = [self.start, self.middle(), self.former_middle];
        let bytes = &mut bytemuck::cast_slice_mut(buffer)[..self.padded(len)];
        Ok(read_unless_torn(&mut self.flash, offset, bytes, controls.iter())?.then_some(bytes))
    }

    fn program(&mut self, offset: u32, bytes: &[u8]) -> Result<()> {
        self.flash.write(offset, bytes).map_err(failed("write", offset))
    }

    fn erase_range(&mut self, offset: u32, len: u32) -> Result<()> {
        self.flash.erase(offset, offset + len).map_err(failed("erase", offset))
    }

    fn erase_ranges(&mut self, ranges: [Range<u32>; 2]) -> Result<()> {
        ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .try_for_each(|range| self.erase_range(range.start, range.end - range.start))
    }

    fn padded(&self, bytes: usize) -> usize {
        self.flash.geometry().in_whole_words(bytes)
    }
}

const TRAINER_PARTS: [(Part, Vector); 3] =
    [(Part::Weights, Vector::Weights), (Part::Correction, Vector::Correction), (Part::State, Vector::State)];

/// The vectors that last from one round to the next.
fn lasting(trainer: &Trainer) -> &'static [(Part, Vector)] {
    &TRAINER_PARTS[..if trainer.training().keeps_state() { 3 } else { 2 }]
}

/// Sequence numbers wrap.
fn is_newer(sequence: u32, other: Option<u32>) -> bool {
    other.is_none_or(|other| sequence.wrapping_sub(other).cast_signed() > 0)
}

/// To or from the stored byte order.
fn little_endian(value: f32) -> f32 {
    f32::from_bits(value.to_bits().to_le())
}
