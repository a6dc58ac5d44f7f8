//! A count that never falls: not in a power cut, and not by decay. `docs/storage.md` gives its layout.
//!
//! It is kept twice, and both copies are written before what they count is done. So either alone is enough. A third
//! block marks the region as used, which tells two copies that have decayed from a first one that was never finished.

use core::ops::Range;

use super::flash::{VECTORS_LEN, check_no_program, failed, read_unless_torn};
use super::{Flash, Geometry, PIECE};
use crate::{Digest, Error, Result};

const MAGIC: [u8; 4] = *b"FKPB";
const VERSION: u32 = 1;
const NAME: &str = "the count of uploads";
const RECORD_LEN: usize = Geometry::COUNT_LEN;
const CHECKSUM_AT: usize = RECORD_LEN - 8;
/// The block after the two copies.
const MARK: u32 = 2;
const ERASED: u8 = 0xff;

type Record = [u8; RECORD_LEN];

#[derive(Debug)]
pub(in crate::link) struct Tally<F> {
    pub flash: F,
    start: u32,
    block_len: u32,
    /// The highest count that it has read or written, which a misread cannot take back.
    highest: u32,
}

/// A new count, and the steps that are left of writing it.
#[derive(Clone, Debug, Default)]
pub(in crate::link) struct Counting {
    count: u32,
    /// The copy that is written first.
    first: u32,
    /// Each block takes two: its erase, and its write.
    steps: Range<u32>,
}

impl Counting {
    pub fn count(&self) -> u32 {
        self.count
    }
}

impl<F: Flash> Tally<F> {
    pub fn open(flash: F, region: Range<u32>) -> Result<Self> {
        let geometry = flash.geometry();
        let len = geometry.pages_in(&region)? * geometry.page();
        let needed = usize::try_from(geometry.budget_len()).unwrap_or(usize::MAX);
        Error::check_room("the budget's region, in bytes,", needed, len as usize)?;
        let block_len = geometry.in_whole_pages(RECORD_LEN as u64) as u32;
        let mut tally = Self { flash, start: region.start, block_len, highest: 0 };
        check_no_program(region.start, tally.read(0)?.as_ref().map(|record| &record[..VECTORS_LEN]))?;
        Ok(tally)
    }

    pub fn count(&mut self) -> Result<u32> {
        Ok(self.survey()?.count)
    }

    /// Begins to add one.
    pub fn next(&mut self) -> Result<Counting> {
        let counting = self.survey()?;
        Ok(Counting { count: counting.count.saturating_add(1), ..counting })
    }

    /// Erases one block, or writes it and reads it back, and tells whether more is to do.
    #[inline(never)]
    pub fn step(&mut self, counting: &mut Counting) -> Result<bool> {
        let Some(step) = counting.steps.clone().next() else { return Ok(false) };
        let block = if step / 2 == MARK { MARK } else { (step / 2) ^ counting.first };
        let offset = self.offset(block);
        if step.is_multiple_of(2) {
            self.flash.erase(offset, offset + self.block_len).map_err(failed("erase", offset))?;
        } else {
            // The mark is a count too, which nothing reads.
            let record = encode(counting.count);
            self.write(offset, &record)?;
            if self.read(block)? != Some(record) {
                return Err(Error::Damaged { what: NAME });
            }
            self.highest = counting.count;
        }
        counting.steps.start += 1;
        Ok(!counting.steps.is_empty())
    }

    /// Starts again from 0, whatever is there.
    pub fn clear(&mut self) -> Result<()> {
        let first = self.survey().map_or(0, |found| found.first);
        let mut counting = Counting { count: 0, first, steps: 0..2 * (MARK + 1) };
        while self.step(&mut counting)? {}
        Ok(())
    }

    /// The count as it is, and what writing one takes.
    #[inline(never)]
    fn survey(&mut self) -> Result<Counting> {
        let copies = [decode(self.read(0)?)?, decode(self.read(1)?)?];
        let is_used = self.read(MARK)? != Some([ERASED; RECORD_LEN]);
        match copies[0].max(copies[1]) {
            None if is_used => return Err(Error::Damaged { what: NAME }),
            found => self.highest = self.highest.max(found.unwrap_or(0)),
        }
        let blocks = if is_used { MARK } else { MARK + 1 };
        // The better copy stays until the other is whole.
        Ok(Counting { count: self.highest, first: (copies[1] < copies[0]).into(), steps: 0..2 * blocks })
    }

    /// Gives `None` if a word of it is torn.
    #[inline(never)]
    fn read(&mut self, block: u32) -> Result<Option<Record>> {
        let mut buffer = [0_u32; PIECE];
        let len = self.flash.geometry().in_whole_words(RECORD_LEN);
        let bytes = &mut bytemuck::cast_slice_mut(&mut buffer)[..len];
        let starts = [0, 1, MARK].map(|block| self.offset(block));
        let is_read = read_unless_torn(&mut self.flash, starts[block as usize], bytes, starts.iter())?;
        Ok(bytes.first_chunk().copied().filter(|_| is_read))
    }

    #[inline(never)]
    fn write(&mut self, offset: u32, record: &Record) -> Result<()> {
        let mut buffer = [u32::MAX; PIECE];
        let len = self.flash.geometry().in_whole_words(RECORD_LEN);
        let bytes = &mut bytemuck::cast_slice_mut(&mut buffer)[..len];
        bytes[..RECORD_LEN].copy_from_slice(record);
        self.flash.write(offset, bytes).map_err(failed("write", offset))
    }

    fn offset(&self, block: u32) -> u32 {
        self.start + block * self.block_len
    }
}

fn encode(count: u32) -> Record {
    let mut record = [0; RECORD_LEN];
    record[..4].copy_from_slice(&MAGIC);
    record[4..8].copy_from_slice(&VERSION.to_le_bytes());
    record[8..12].copy_from_slice(&count.to_le_bytes());
    let checksum = checksum(&record);
    record[CHECKSUM_AT..].copy_from_slice(&checksum);
    record
}

/// The count of a copy that is whole.
fn decode(record: Option<Record>) -> Result<Option<u32>> {
    let is_whole = |record: &Record| record.starts_with(&MAGIC) && record.ends_with(&checksum(record));
    let Some(record) = record.filter(is_whole) else { return Ok(None) };
    let word = |at: usize| u32::from_le_bytes(core::array::from_fn(|byte| record[at + byte]));
    match word(4) {
        VERSION => Ok(Some(word(8))),
        found => Err(Error::Version { what: NAME, found, known: VERSION }),
    }
}

fn checksum(record: &Record) -> [u8; 8] {
    let mut digest = Digest::new();
    digest.update_bytes(&record[..CHECKSUM_AT]);
    digest.finish().to_le_bytes()
}
