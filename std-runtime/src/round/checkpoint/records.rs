//! Client records on disk, in slots of one size.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use crate::base::disk::{Directory, DiskFile};
use crate::base::sync::lock;
use crate::base::{Error, Result, little_endian, read_floats};

/// Records in neighbouring slots are written together, once they have this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// Where a record lies, and its checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    file: u32,
    slot: u32,
    checksum: u32,
}

/// A manifest's line for one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub client: u32,
    pub place: Place,
}

impl Record {
    pub const BYTES: usize = 16;

    pub fn encode(records: &[Self]) -> Vec<u8> {
        let words = |&Self { client, place }: &Self| [client, place.file, place.slot, place.checksum];
        Vec::from_iter(records.iter().flat_map(words).map(u32::to_le_bytes)).into_flattened()
    }

    pub fn decode(bytes: &[u8]) -> Option<Vec<Self>> {
        let (lines, []) = bytes.as_chunks::<{ Self::BYTES }>() else { return None };
        let record = |line: &[u8; Self::BYTES]| {
            let [client, file, slot, checksum] = bytemuck::cast::<_, [u32; 4]>(*line).map(u32::from_le);
            Self { client, place: Place { file, slot, checksum } }
        };
        Some(lines.iter().map(record).collect())
    }
}

/// One process's view of the record files. It writes to one, and may read from all.
#[derive(Debug)]
pub(crate) struct RecordFiles {
    folder: Directory,
    record_bytes: u64,
    own: u32,
    files: BTreeMap<u32, DiskFile>,
    slots: Mutex<Slots>,
}

/// The slots of a process's own file that may be written.
#[derive(Debug, Default)]
struct Slots {
    /// The gaps, last one first.
    free: Vec<u32>,
    /// This one and all after it.
    end: u32,
}

impl RecordFiles {
    /// Opens the file numbered `own` and those that `saved` names, whose slots it will leave alone.
    pub fn open(folder: &Path, record_len: usize, own: u32, saved: &[Record]) -> Result<Self> {
        let record_bytes = 4 * record_len as u64;
        let mut files = BTreeMap::new();
        for number in BTreeSet::from_iter(saved.iter().map(|record| record.place.file)) {
            let path = folder.join(name_of(number));
            let len = fs::metadata(&path).map_err(Error::saved_file(&path))?.len();
            let is_cut = |place: Place| place.file == number && len / record_bytes <= place.slot.into();
            if let Some(Record { client, .. }) = saved.iter().find(|record| is_cut(record.place)) {
                return Err(Error::damaged(&path, format!("it ends before client {client}'s record does")));
            }
            files.insert(number, DiskFile::readable(path)?);
        }
        let folder = Directory::open(folder)?;
        files.insert(own, folder.writable(&name_of(own))?);
        folder.sync()?;
        let mut files = Self { folder, record_bytes, own, files, slots: Mutex::default() };
        files.keep_only(saved);
        Ok(files)
    }

    /// Frees every slot but those of a manifest that is safely on the disk.
    pub fn keep_only(&mut self, saved: &[Record]) {
        let kept =
            saved.iter().filter(|record| record.place.file == self.own).map(|record| record.place.slot);
        let end = kept.clone().max().map_or(0, |last| last + 1);
        let mut is_free = vec![true; end as usize];
        kept.for_each(|slot| is_free[slot as usize] = false);
        let free = (0..end).rev().filter(|&slot| is_free[slot as usize]).collect();
        self.slots = Mutex::new(Slots { free, end });
    }

    /// Deletes the files that none of `writers` processes writes to, once `saved` no longer names them.
    pub fn remove_unused(&mut self, writers: u32, saved: &[Record]) -> Result<()> {
        if !self.folder.is_in_place() {
            // The files under its name are another run's.
            return Ok(());
        }
        let folder = self.folder.path();
        for entry in fs::read_dir(folder).map_err(Error::file("read", folder))? {
            let path = entry.map_err(Error::file("read", folder))?.path();
            if let Some(number) = number_of(&path).filter(|&number| number >= writers)
                && saved.iter().all(|record| record.place.file != number)
            {
                self.files.remove(&number);
                fs::remove_file(&path).map_err(Error::file("remove", &path))?;
            }
        }
        Ok(())
    }

    pub fn read(&self, Record { client, place }: Record, floats: &mut [f32]) -> Result<()> {
        let file = &self.files[&place.file];
        read_floats(floats, |bytes| {
            file.read_at(self.offset(place.slot), bytes).map_err(Error::file("read", file.path()))?;
            if crc32fast::hash(bytes) != place.checksum {
                return Err(Error::damaged(file.path(), format_args!("client {client}'s checksum is wrong")));
            }
            Ok(())
        })
    }

    /// Writes a record to a free slot, or over one that no manifest names.
    pub fn write(&self, over: Option<Place>, floats: &[f32]) -> Result<Place> {
        let bytes = little_endian(floats);
        let place = self.place(over, &bytes);
        self.write_slots(place.slot, &bytes)?;
        Ok(place)
    }

    /// For many records in a row.
    pub fn batch(&self) -> Batch<'_> {
        Batch { files: self, first: 0, bytes: Vec::new() }
    }

    fn place(&self, over: Option<Place>, bytes: &[u8]) -> Place {
        let free_slot = || {
            let Slots { free, end } = &mut *lock(&self.slots);
            free.pop().unwrap_or_else(|| std::mem::replace(end, *end + 1))
        };
        let slot = over.map_or_else(free_slot, |place| place.slot);
        Place { file: self.own, slot, checksum: crc32fast::hash(bytes) }
    }

    fn write_slots(&self, first: u32, bytes: &[u8]) -> Result<()> {
        let file = &self.files[&self.own];
        file.write_at(self.offset(first), bytes).map_err(Error::file("write", file.path()))
    }

    fn offset(&self, slot: u32) -> u64 {
        u64::from(slot) * self.record_bytes
    }
}

/// Writes records to free slots, in few calls.
pub(crate) struct Batch<'a> {
    files: &'a RecordFiles,
    first: u32,
    bytes: Vec<u8>,
}

impl Batch<'_> {
    pub fn push(&mut self, floats: &[f32]) -> Result<Place> {
        let files = self.files;
        let bytes = little_endian(floats);
        if bytes.len() >= BATCH_BYTES / 4 {
            return files.write(None, floats);
        }
        let place = files.place(None, &bytes);
        let follows = files.offset(place.slot) == files.offset(self.first) + self.bytes.len() as u64;
        if !follows || self.bytes.len() >= BATCH_BYTES {
            self.write_out()?;
            self.first = place.slot;
        }
        self.bytes.extend_from_slice(&bytes);
        Ok(place)
    }

    /// Makes these records, and all that were written before them, outlast a power cut.
    pub fn sync(mut self) -> Result<()> {
        self.write_out()?;
        self.files.files[&self.files.own].sync()
    }

    fn write_out(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            self.files.write_slots(self.first, &self.bytes)?;
            self.bytes.clear();
        }
        Ok(())
    }
}

fn name_of(number: u32) -> String {
    format!("clients-{number}")
}

fn number_of(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("clients-")?.parse().ok()
}
