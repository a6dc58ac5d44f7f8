//! Two slots of flash, of which one always holds a whole state.
//!
//! A save erases the older slot, writes the vectors, reads them back, and writes the header last. So a slot with a
//! whole header was once whole, and the newer of two such slots has not been touched since.
//!
//! The second slot starts at the region's middle. If the region has grown, the newest state may lie at its former
//! middle, from where a save first moves it to the first slot.

mod flash;
mod header;
#[cfg(test)]
mod tests;

use core::ops::Range;

#[cfg(feature = "embedded-storage")]
pub use flash::Nor;
pub use flash::{Flash, Geometry};
use header::Header;
pub use header::{Part, Record};

use crate::math::{blocks, positive_zero};
use crate::{Digest, Error, Result, Trainer, Vector};

/// The floats that move at a time: a whole number of words of any flash.
const PIECE: usize = Geometry::MAX_WORD as usize / 4;
type Buffer = [f32; PIECE];

const DAMAGED_HEADER: Error = Error::Damaged { what: "the slot's header" };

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn open(flash: F, region: Range<u32>, fingerprint: u64, tag: u32) -> Result<Self> {
        let geometry = flash.geometry();
        geometry.check()?;
        let page = geometry.page();
        if let Some(edge) = [region.start, region.end].into_iter().find(|edge| !edge.is_multiple_of(page)) {
            let (name, rule) = ("an end of the store's region", "a multiple of the flash's page");
            return Err(Error::Setting { name, value: edge as f32, rule });
        }
        let slot_len = region.end.saturating_sub(region.start) / page / 2 * page;
        let Range { start, .. } = region;
        let former_middle = start + slot_len;
        let mut store = Self { flash, start, slot_len, former_middle, fingerprint, tag, newest: None };
        let mut buffer = [0.0; PIECE];
        store.check_fits(1, &[])?;
        store.find_former_middle(&mut buffer)?;
        store.scan(&mut buffer)?;
        Ok(store)
    }

    /// The stored record. Without one, the error is [`Error::NothingStored`], [`Error::OtherModel`] or
    /// [`Error::Version`], as it is from every call that reads.
    pub fn record(&self) -> Result<Record> {
        Ok(self.slot()?.header.record)
    }

    /// The floats in a stored part: 0 if it is absent.
    pub fn part_len(&self, part: Part) -> Result<usize> {
        Ok(self.extent(part)?.len)
    }

    /// Reads a part through, and fails with [`Error::Damaged`] unless it matches its checksum.
    pub fn verify(&mut self, part: Part) -> Result<()> {
        self.verify_extent(self.extent(part)?, &mut [0.0; PIECE])
    }

    /// Fills `out` with a part's elements from `offset` on. A piece has no checksum of its own, so
    /// [`verify`](Self::verify) the part first.
    pub fn read(&mut self, part: Part, offset: usize, out: &mut [f32]) -> Result<()> {
        let (extent, end) = (self.extent(part)?, offset.saturating_add(out.len()));
        if end > extent.len {
            return Err(Error::Boundaries { from: offset, to: end, len: extent.len });
        }
        let (mut buffer, mut at) = ([0.0; PIECE], offset);
        while at < end {
            let piece = at - at % PIECE..end.min(at - at % PIECE + PIECE);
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
    pub fn load_trainer(&mut self, trainer: &mut Trainer) -> Result<Record> {
        self.load_all(lasting(trainer), 0, trainer)?;
        self.record()
    }

    /// Saves a trainer's weights, its correction vector and, if it is kept, its optimiser's state.
    ///
    /// Call it between rounds: during one, the correction vector is not the client's state.
    pub fn save_trainer(&mut self, record: Record, trainer: &Trainer) -> Result<()> {
        let parts = TRAINER_PARTS.map(|(part, vector)| (part, Source::Trainer(trainer, vector)));
        self.save(record, &parts[..lasting(trainer).len()])
    }

    /// Replaces the state, another model's too, with `record` and exactly those parts.
    ///
    /// After an error the flash holds the old state or the new, and the call can be tried again.
    pub fn save(&mut self, record: Record, parts: &[(Part, Source)]) -> Result<()> {
        let mut buffer = [0.0; PIECE];
        // A save that failed may have got its header written all the same.
        self.scan(&mut buffer)?;
        // A larger state could overlap this one from either slot. The same state fits in front of it.
        if let Ok(slot) = self.slot()
            && ![self.start, self.middle()].contains(&slot.start)
        {
            let all = Part::ALL.map(|part| (part, Source::Stored(part)));
            match self.write_slot(slot.header.record, &all, &mut buffer) {
                Ok(()) | Err(Error::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.write_slot(record, parts, &mut buffer)
    }

    /// Erases both slots, the older first. If power is lost, the state is as it was, damaged, or gone.
    pub fn erase(&mut self) -> Result<()> {
        let older = self.next_start();
        self.erase_range(older, self.slot_len)?;
        self.newest = None;
        self.erase_range(self.other_start(older), self.slot_len)
    }

    /// Gives the flash back.
    pub fn into_flash(self) -> F {
        self.flash
    }

    fn write_slot(&mut self, record: Record, parts: &[(Part, Source)], buffer: &mut Buffer) -> Result<()> {
        let mut lens = [0; Part::ALL.len()];
        for (index, &(part, source)) in parts.iter().enumerate() {
            if parts[..index].iter().any(|&(earlier, _)| earlier == part) {
                return Err(Error::Order { rule: "a save names each part at most once" });
            }
            lens[part as usize] = match source {
                Source::Trainer(trainer, vector) => trainer.vector_len(vector),
                Source::Shared(trainer) => trainer.shared_len(),
                Source::Personal(trainer) => trainer.vector_len(Vector::Weights) - trainer.shared_len(),
                Source::Slice(values) => values.len(),
                Source::Stored(old) => {
                    self.verify_extent(self.extent(old)?, buffer)?;
                    self.part_len(old)?
                }
            };
        }
        let version = Header::version_for(&lens);
        self.check_fits(version, &lens)?;

        let mut slot = self.next_slot(version, record, lens.map(|len| len as u32));
        self.erase_range(slot.start, self.flash.geometry().slot_len(version, &lens) as u32)?;
        for &(part, source) in parts {
            let extent = self.extent_in(&slot, part);
            slot.header.checksums[part as usize] = self.write_part(extent, source, buffer)?;
        }
        let bytes = bytemuck::cast_slice_mut(buffer);
        bytes.fill(0xff);
        slot.header.encode(bytes);
        self.program(slot.start, &bytes[..self.padded(Header::len_of(version))])?;
        self.scan(buffer)?;
        if self.newest.as_ref() == Some(&slot) { Ok(()) } else { Err(DAMAGED_HEADER) }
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
            if self.read_bytes(start, Header::MAGIC.len(), buffer)?.starts_with(&Header::MAGIC)
                && let Some(sequence) = self.read_header(start, buffer)?
                && is_newer(sequence, newest)
            {
                newest = Some(sequence);
                self.former_middle = start;
            }
        }
        Ok(())
    }

    /// Only the newest header is decoded, which keeps the others off the stack.
    fn scan(&mut self, buffer: &mut Buffer) -> Result<()> {
        let mut newest = None;
        let mut newest_start = self.start;
        for start in [self.start, self.middle(), self.former_middle] {
            if let Some(sequence) = self.read_header(start, buffer)?
                && is_newer(sequence, newest)
            {
                newest = Some(sequence);
                newest_start = start;
            }
        }
        if newest.is_none() {
            self.newest = None;
            return Ok(());
        }
        self.read_header(newest_start, buffer)?.ok_or(DAMAGED_HEADER)?;
        self.newest =
            Some(Slot { start: newest_start, header: Header::decode(bytemuck::cast_slice(buffer)) });
        Ok(())
    }

    /// Reads a header into `buffer`, and gives its sequence number if it is whole.
    fn read_header(&mut self, start: u32, buffer: &mut Buffer) -> Result<Option<u32>> {
        let len = Header::len_at(self.read_bytes(start, Header::SHORT_LEN, buffer)?);
        Ok(Header::sequence_if_whole(self.read_bytes(start, len.min(self.slot_len as usize), buffer)?))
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

    fn next_slot(&self, version: u32, record: Record, lens: [u32; Part::ALL.len()]) -> Slot {
        let Self { fingerprint, tag, .. } = *self;
        let sequence = self.newest.as_ref().map_or(0, |slot| slot.header.sequence.wrapping_add(1));
        let checksums = [Digest::new().finish(); Part::ALL.len()];
        let header = Header { version, sequence, tag, fingerprint, record, lens, checksums };
        Slot { start: self.next_start(), header }
    }

    fn middle(&self) -> u32 {
        self.start + self.slot_len
    }

    fn next_start(&self) -> u32 {
        self.newest.as_ref().map_or(self.start, |slot| self.other_start(slot.start))
    }

    fn other_start(&self, start: u32) -> u32 {
        if start == self.start { self.middle() } else { self.start }
    }

    fn check_fits(&self, version: u32, lens: &[usize]) -> Result<()> {
        let needed = self.flash.geometry().slot_len(version, lens).saturating_mul(2);
        let needed = usize::try_from(needed).unwrap_or(usize::MAX);
        Error::check_room("the store's region, in bytes,", needed, 2 * self.slot_len as usize)
    }

    fn extent(&self, part: Part) -> Result<Extent> {
        Ok(self.extent_in(self.slot()?, part))
    }

    fn extent_in(&self, slot: &Slot, part: Part) -> Extent {
        let (lens, index) = (slot.header.lens.map(|len| len as usize), part as usize);
        let start = slot.start + self.flash.geometry().end_of(slot.header.version, &lens[..index]) as u32;
        Extent { part, start, len: lens[index], checksum: slot.header.checksums[index] }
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
            let extent = self.extent(part)?;
            for piece in blocks(extent.len, PIECE) {
                self.fetch(extent, piece.clone(), &mut buffer)?;
                trainer.write(vector, offset + piece.start, &buffer[..piece.len()])?;
            }
        }
        Ok(())
    }

    /// Writes a part, reads it back, and gives its checksum.
    fn write_part(&mut self, extent: Extent, source: Source, buffer: &mut Buffer) -> Result<u64> {
        let mut digest = Digest::new();
        for piece in blocks(extent.len, PIECE) {
            let (first, len) = (piece.start, piece.len());
            match source {
                Source::Trainer(trainer, vector) => trainer.read(vector, first, &mut buffer[..len])?,
                Source::Shared(trainer) => trainer.read(Vector::Weights, first, &mut buffer[..len])?,
                Source::Personal(trainer) => {
                    trainer.read(Vector::Weights, trainer.shared_len() + first, &mut buffer[..len])?
                }
                Source::Slice(values) => buffer[..len].copy_from_slice(&values[piece]),
                Source::Stored(old) => self.fetch(self.extent(old)?, piece, buffer)?,
            }
            digest.update(&buffer[..len]);
            buffer[..len].iter_mut().for_each(|value| *value = little_endian(positive_zero(*value)));
            let bytes = bytemuck::cast_slice_mut(buffer);
            bytes[4 * len..].fill(0xff);
            self.program(extent.start + 4 * first as u32, &bytes[..self.padded(4 * len)])?;
        }
        // A copy must match its original's checksum, even if the original was misread on the way.
        let checksum =
            if let Source::Stored(old) = source { self.extent(old)?.checksum } else { digest.finish() };
        self.verify_extent(Extent { checksum, ..extent }, buffer)?;
        Ok(checksum)
    }

    fn verify_extent(&mut self, extent: Extent, buffer: &mut Buffer) -> Result<()> {
        let mut digest = Digest::new();
        for piece in blocks(extent.len, PIECE) {
            self.fetch(extent, piece.clone(), buffer)?;
            digest.update(&buffer[..piece.len()]);
        }
        if digest.finish() == extent.checksum {
            Ok(())
        } else {
            Err(Error::Damaged { what: extent.part.name() })
        }
    }

    /// Reads elements that start at a multiple of [`PIECE`] into the start of `buffer`.
    fn fetch(&mut self, extent: Extent, piece: Range<usize>, buffer: &mut Buffer) -> Result<()> {
        self.read_bytes(extent.start + 4 * piece.start as u32, 4 * piece.len(), buffer)?;
        buffer.iter_mut().for_each(|value| *value = little_endian(*value));
        Ok(())
    }

    /// Reads the words that hold `len` bytes.
    fn read_bytes<'a>(&mut self, offset: u32, len: usize, buffer: &'a mut Buffer) -> Result<&'a [u8]> {
        let bytes = &mut bytemuck::cast_slice_mut(buffer)[..self.padded(len)];
        self.flash.read(offset, bytes).map_err(failed("read", offset))?;
        Ok(bytes)
    }

    fn program(&mut self, offset: u32, bytes: &[u8]) -> Result<()> {
        self.flash.write(offset, bytes).map_err(failed("write", offset))
    }

    fn erase_range(&mut self, offset: u32, len: u32) -> Result<()> {
        self.flash.erase(offset, offset + len).map_err(failed("erase", offset))
    }

    fn padded(&self, bytes: usize) -> usize {
        self.flash.geometry().padded(bytes as u64) as usize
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

fn failed(operation: &'static str, offset: u32) -> impl Fn(i32) -> Error {
    move |code| Error::Flash { operation, offset, code }
}
