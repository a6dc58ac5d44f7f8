//! A host's stand-in for a device's flash.

use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fedkern::link::{Flash, Geometry};

use crate::base::{Error, Result, disk};

const PAGE: u32 = 4096;
pub(super) const GEOMETRY: Geometry = Geometry::new(4, PAGE);
const ERASED: u8 = 0xff;

/// A region in memory, and in a file if there is one.
#[derive(Debug)]
pub(super) struct HostFlash {
    bytes: Vec<u8>,
    file: Option<PathBuf>,
    /// A write at a multiple of this completes something, and so goes to the file.
    stride: usize,
}

impl HostFlash {
    /// For a store of at least `len` bytes. A shorter file grows, as a region may from one firmware to the next. One that
    /// is not two slots of whole pages is replaced by the first save.
    pub fn of_store(len: u32, file: Option<PathBuf>) -> Result<Self> {
        let is_region = |len: u64| len.is_multiple_of(2 * u64::from(PAGE)) && len <= u32::MAX.into();
        let mut bytes = Vec::new();
        if let Some(path) = &file
            && len_of(path)?.is_some_and(is_region)
        {
            bytes = fs::read(path).map_err(Error::file("read", path))?;
        }
        bytes.resize(bytes.len().max(len as usize), ERASED);
        // A save ends with the header, at the start of its slot. Nothing counts before that.
        Ok(Self { stride: bytes.len() / 2, bytes, file })
    }

    /// For a budget. It gives `None` for a file of another length, which must not pass for a new one.
    pub fn of_budget(file: Option<PathBuf>) -> Result<Option<Self>> {
        let mut bytes = vec![ERASED; GEOMETRY.budget_len() as usize];
        if let Some(path) = &file
            && let Some(len) = len_of(path)?
        {
            if len != GEOMETRY.budget_len() {
                return Ok(None);
            }
            bytes = fs::read(path).map_err(Error::file("read", path))?;
        }
        Ok(Some(Self { bytes, file, stride: PAGE as usize }))
    }

    pub fn region(&self) -> Range<u32> {
        0..self.bytes.len() as u32
    }

    fn part(&mut self, range: Range<usize>) -> Result<&mut [u8], i32> {
        self.bytes.get_mut(range).ok_or(-1)
    }
}

impl Flash for HostFlash {
    fn geometry(&self) -> Geometry {
        GEOMETRY
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
        bytes.copy_from_slice(self.part(offset as usize..offset as usize + bytes.len())?);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        self.part(offset as usize..offset as usize + bytes.len())?.copy_from_slice(bytes);
        let Some(path) = self.file.as_ref().filter(|_| (offset as usize).is_multiple_of(self.stride)) else {
            return Ok(());
        };
        let saved =
            disk::replace(path, &self.bytes).and_then(|()| path.parent().map_or(Ok(()), disk::sync_folder));
        saved.map_err(|error| match error {
            Error::File { cause, .. } => cause.raw_os_error().unwrap_or(-1),
            _ => -1,
        })
    }

    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32> {
        self.part(from as usize..to as usize).map(|part| part.fill(ERASED))
    }
}

/// A file's length, or `None` if it is missing.
fn len_of(path: &Path) -> Result<Option<u64>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata.len())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::file("read", path)(cause)),
    }
}
