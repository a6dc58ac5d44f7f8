//! A host's stand-in for a device's flash.

use std::ops::Range;
use std::path::Path;

use fedkern::link::{Flash, Geometry};

use crate::base::{Error, Result, disk};

pub(super) const GEOMETRY: Geometry = Geometry::new(4, 4096);
const ERASED: u8 = 0xff;

/// Two slots in memory, and in a file if there is one.
#[derive(Debug)]
pub(super) struct HostFlash<'a> {
    bytes: Vec<u8>,
    file: Option<&'a Path>,
}

impl<'a> HostFlash<'a> {
    /// A file of another length was another experiment's, and is replaced by the first save.
    pub fn open(len: u32, file: Option<&'a Path>) -> Result<Self> {
        let saved = file
            .filter(|path| path.exists())
            .map(|path| std::fs::read(path).map_err(Error::file("read", path)));
        let bytes = saved.transpose()?.filter(|bytes| bytes.len() == len as usize);
        Ok(Self { bytes: bytes.unwrap_or_else(|| vec![ERASED; len as usize]), file })
    }

    fn part(&mut self, range: Range<usize>) -> Result<&mut [u8], i32> {
        self.bytes.get_mut(range).ok_or(-1)
    }
}

impl Flash for HostFlash<'_> {
    fn geometry(&self) -> Geometry {
        GEOMETRY
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
        bytes.copy_from_slice(self.part(offset as usize..offset as usize + bytes.len())?);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        self.part(offset as usize..offset as usize + bytes.len())?.copy_from_slice(bytes);
        // A save ends with the header, at the start of its slot. Nothing counts before that.
        let Some(path) = self.file.filter(|_| (offset as usize).is_multiple_of(self.bytes.len() / 2)) else {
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
