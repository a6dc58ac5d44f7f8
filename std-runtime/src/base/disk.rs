//! Every write, sync and rename in a run's folder, in one place, so that tests can make each one fail.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(test)]
use super::faults::perform;
use crate::base::{Error, Result};

/// A change to the disk.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    Write(&'a File, u64, &'a [u8]),
    Truncate(&'a File, u64),
    Sync(&'a File),
    SyncFolder,
    Rename(&'a Path),
}

impl Step<'_> {
    pub(super) fn take(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Write(file, offset, bytes) => file.write_all_at(bytes, offset),
            Self::Truncate(file, len) => file.set_len(len),
            Self::Sync(file) => file.sync_data(),
            // Only Unix can open a folder, or needs to.
            Self::SyncFolder if cfg!(unix) => File::open(path)?.sync_all(),
            Self::SyncFolder => Ok(()),
            Self::Rename(from) => fs::rename(from, path),
        }
    }
}

#[cfg(not(test))]
fn perform(step: Step, path: &Path) -> io::Result<()> {
    step.take(path)
}

/// An open file that names itself in errors. Threads may read and write different parts of it at once.
#[derive(Debug)]
pub(crate) struct DiskFile {
    file: File,
    path: PathBuf,
}

impl DiskFile {
    /// Opens it to read and write, and creates it if it is missing.
    pub fn writable(path: PathBuf) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.map_err(Error::file("create", &path))?, path })
    }

    pub fn readable(path: PathBuf) -> Result<Self> {
        Ok(Self { file: File::open(&path).map_err(Error::file("read", &path))?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset)
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        perform(Step::Write(&self.file, offset, bytes), &self.path)
    }

    pub fn truncate(&self, len: u64) -> Result<()> {
        perform(Step::Truncate(&self.file, len), &self.path).map_err(Error::file("write", &self.path))
    }

    pub fn sync(&self) -> Result<()> {
        perform(Step::Sync(&self.file), &self.path).map_err(Error::file("write", &self.path))
    }
}

/// Replaces a file whole, or not at all. Which of the two is certain after a power cut only once its folder is
/// [synced](sync_folder).
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let partial = Path::new(&partial);
    let written = File::create(partial).and_then(|file| {
        perform(Step::Write(&file, 0, bytes), partial)?;
        perform(Step::Sync(&file), partial)
    });
    let replaced = written.and_then(|()| perform(Step::Rename(partial), path));
    if replaced.is_err() {
        // It would hold on to what little room a full disk has. The first error is the one to report.
        let _ = fs::remove_file(partial);
    }
    replaced.map_err(Error::file("write", path))
}

/// Makes the names in a folder outlast a power cut.
pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    perform(Step::SyncFolder, path).map_err(Error::file("write", path))
}

#[cfg(unix)]
use std::os::unix::fs::FileExt;

/// Unix's reads and writes at an offset, for systems that have only a cursor.
#[cfg(not(unix))]
trait FileExt {
    fn at<T>(&self, offset: u64, act: impl FnOnce(&mut &File) -> io::Result<T>) -> io::Result<T>;

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.at(offset, |file| io::Read::read_exact(file, bytes))
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.at(offset, |file| io::Write::write_all(file, bytes))
    }
}

#[cfg(not(unix))]
impl FileExt for File {
    fn at<T>(&self, offset: u64, act: impl FnOnce(&mut &File) -> io::Result<T>) -> io::Result<T> {
        static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (_turn, mut file) = (CURSOR.lock(), self);
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
        act(&mut file)
    }
}
