//! The files that grow by rows as the rounds pass. A checkpoint counts their lines, and a resume cuts them back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::disk::DiskFile;
use crate::base::{Error, Result};

/// A handle to append to one. Whoever buffers it must flush before the round ends.
#[derive(Clone, Debug)]
pub(crate) struct Log(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    file: DiskFile,
    bytes: AtomicU64,
    lines: AtomicU64,
}

/// The start of a log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    bytes: u64,
    lines: u64,
}

impl Extent {
    /// A file's first `lines`, which it must have.
    pub fn find(path: &Path, lines: u64) -> Result<Self> {
        let mut reader = match File::open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(Error::damaged(path, "it is missing"));
            }
            file => BufReader::new(file.map_err(Error::file("read", path))?),
        };
        let (mut bytes, mut line) = (0, Vec::new());
        for found in 0..lines {
            line.clear();
            bytes += reader.read_until(b'\n', &mut line).map_err(Error::file("read", path))? as u64;
            if !line.ends_with(b"\n") {
                let reason = format_args!("it has {found} whole lines, but had {lines} at the checkpoint");
                return Err(Error::damaged(path, reason));
            }
        }
        Ok(Self { bytes, lines })
    }
}

impl Log {
    /// Opens or creates the file, and drops all that follows `kept`.
    pub fn open(path: PathBuf, kept: Extent) -> Result<Self> {
        let file = DiskFile::writable(path)?;
        file.truncate(kept.bytes)?;
        Ok(Self(Arc::new(Shared { file, bytes: kept.bytes.into(), lines: kept.lines.into() })))
    }

    /// Writes these column names, unless it has kept its own.
    pub fn with_header(mut self, columns: &[&str]) -> Result<Self> {
        if self.is_empty() {
            self.append(format!("{}\n", columns.join(",")).as_bytes())?;
        }
        Ok(self)
    }

    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
        self.write_all(lines).map_err(Error::file("write", self.path()))
    }

    pub fn path(&self) -> &Path {
        self.0.file.path()
    }

    /// Whether it still needs its header.
    pub fn is_empty(&self) -> bool {
        self.0.bytes.load(Relaxed) == 0
    }

    /// Puts its lines safely on the disk, and counts them.
    pub fn sync(&self) -> Result<u64> {
        self.0.file.sync()?;
        Ok(self.0.lines.load(Relaxed))
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.file.write_at(self.0.bytes.load(Relaxed), bytes)?;
        self.0.bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.0.lines.fetch_add(bytes.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
