//! The file that makes a checkpoint: named sections, under one checksum.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use fedkern::ARITHMETIC_VERSION;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::disk::Directory;
use crate::base::{Error, Result, little_endian, read_floats};

const FILE: &str = "manifest";
const MAGIC: [u8; 8] = *b"fedkern\n";
const FORMAT_VERSION: u32 = 1;

/// Each part of a run puts its own sections, and takes them back. One that nobody takes is an error.
#[derive(Debug)]
pub(crate) struct Manifest {
    folder: Directory,
    sections: BTreeMap<String, Vec<u8>>,
}

impl Manifest {
    /// An empty one, for the checkpoint in `folder`.
    pub fn new(folder: Directory) -> Self {
        Self { folder, sections: BTreeMap::new() }
    }

    /// The one in `folder`, if there is one.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::file("read", &path))?,
        };
        let mut manifest = Self::new(Directory::open(folder)?);
        let mut rest = manifest.checked(&bytes)?;
        while !rest.is_empty() {
            let (name, section) =
                next_section(&mut rest).ok_or_else(|| manifest.damaged("a section is cut"))?;
            manifest.put(name, section.into());
        }
        Ok(Some(manifest))
    }

    /// The bytes of the sections, if all around them is right.
    fn checked<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let too_short = || self.damaged(format_args!("it has only {} bytes", bytes.len()));
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(too_short)?;
        let mut rest = covered;
        if next(&mut rest).ok_or_else(too_short)? != MAGIC {
            return Err(self.damaged("it does not start as a manifest does"));
        }
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return Err(self.damaged("its checksum is wrong"));
        }
        for (what, ours) in [("checkpoint format", FORMAT_VERSION), ("arithmetic", ARITHMETIC_VERSION)] {
            let theirs = u32::from_le_bytes(next(&mut rest).ok_or_else(too_short)?);
            if theirs != ours {
                return Err(self.refusal(format_args!(
                    "it has version {theirs} of the {what}, and this fedkern has version {ours}"
                )));
            }
        }
        Ok(rest)
    }

    /// Puts it in the place of the one before. All that it names must be on the disk already.
    pub fn commit(self) -> Result<()> {
        let mut bytes =
            [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &ARITHMETIC_VERSION.to_le_bytes()].concat();
        bytes.reserve(
            self.sections.iter().map(|(name, section)| 16 + name.len() + section.len()).sum::<usize>() + 4,
        );
        for (name, section) in self.sections {
            for field in [name.as_bytes(), &section] {
                bytes.extend((field.len() as u64).to_le_bytes());
                bytes.extend_from_slice(field);
            }
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.folder.replace(FILE, &bytes)?;
        self.folder.sync().map(drop)
    }

    pub fn put(&mut self, name: &str, section: Vec<u8>) {
        self.sections.insert(name.into(), section);
    }

    pub fn take(&mut self, name: &str) -> Result<Vec<u8>> {
        let missing = || format!("it has no section `{name}`, so another kind of run wrote it");
        self.sections.remove(name).ok_or_else(|| self.refusal(missing()))
    }

    pub fn put_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(value).map_err(Error::file("write", &self.folder.path().join(FILE)))?;
        self.put(name, json);
        Ok(())
    }

    pub fn take_json<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.take(name)?)
            .map_err(|cause| self.damaged(format_args!("in its section `{name}`: {cause}")))
    }

    pub fn put_floats(&mut self, name: &str, floats: &[f32]) {
        self.put(name, little_endian(floats).into());
    }

    pub fn take_floats(&mut self, name: &str, floats: &mut [f32]) -> Result<()> {
        let section = self.take_sized(name, size_of_val(floats))?;
        read_floats(floats, |bytes| bytes.copy_from_slice(&section));
        Ok(())
    }

    /// Takes a section that must have the `needed` bytes.
    pub fn take_sized(&mut self, name: &str, needed: usize) -> Result<Vec<u8>> {
        let section = self.take(name)?;
        if section.len() != needed {
            let found = section.len();
            return Err(
                self.refusal(format_args!("its `{name}` has {found} bytes, and this run's has {needed}"))
            );
        }
        Ok(section)
    }

    /// Refuses a section that is left, since the next checkpoint would lose it.
    pub fn finish(self) -> Result<()> {
        match self.sections.keys().next() {
            Some(name) => Err(self.refusal(format_args!(
                "it has a section `{name}`, so another kind of run or a later release wrote it"
            ))),
            None => Ok(()),
        }
    }

    pub fn damaged(&self, reason: impl Display) -> Error {
        Error::damaged(&self.folder.path().join(FILE), reason)
    }

    /// For a checkpoint that is whole, but not this run's.
    pub fn refusal(&self, reason: impl Display) -> Error {
        Error::cannot_resume(self.folder.path(), reason)
    }
}

fn next<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn next_section<'a>(rest: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let mut field = || {
        let len = usize::try_from(u64::from_le_bytes(next(rest)?)).ok()?;
        rest.split_off(..len)
    };
    Some((str::from_utf8(field()?).ok()?, field()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Laid out by hand from `docs/checkpoints.md`. The checksum is Python's `zlib.crc32`.
    const PINNED: &[u8] =
        b"fedkern\n\x01\0\0\0\x01\0\0\0\x01\0\0\0\0\0\0\0w\x04\0\0\0\0\0\0\0\0\0\x80\x3f\x3d\xc1\x5c\x0b";

    fn read(bytes: &[u8]) -> Result<Manifest> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), bytes).unwrap();
        Manifest::read(folder.path()).map(Option::unwrap)
    }

    #[test]
    fn the_format_stays_as_documented() {
        let folder = tempfile::tempdir().unwrap();
        let mut manifest = Manifest::new(Directory::open(folder.path()).unwrap());
        manifest.put_floats("w", &[1.0]);
        manifest.commit().unwrap();
        assert_eq!(fs::read(folder.path().join(FILE)).unwrap(), PINNED);

        let mut manifest = read(PINNED).unwrap();
        let mut floats = [0.0];
        manifest.take_floats("w", &mut floats).unwrap();
        assert!(floats == [1.0] && manifest.finish().is_ok());
        assert!(read(PINNED).unwrap().finish().unwrap_err().to_string().contains("a section `w`"));
    }

    #[test]
    fn any_cut_and_any_flipped_bit_is_damage() {
        for at in 0..PINNED.len() {
            let mut flipped = PINNED.to_vec();
            flipped[at] ^= 1 << (at % 8);
            for bytes in [&PINNED[..at], &flipped] {
                assert!(matches!(read(bytes), Err(Error::Damaged { path, .. }) if path.ends_with(FILE)));
            }
        }
    }

    #[test]
    fn other_versions_are_named() {
        for (at, name) in [(8, "version 9 of the checkpoint format"), (12, "version 9 of the arithmetic")] {
            let mut bytes = PINNED[..PINNED.len() - 4].to_vec();
            bytes[at] = 9;
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
            assert!(read(&bytes).unwrap_err().to_string().contains(name));
        }
    }
}
