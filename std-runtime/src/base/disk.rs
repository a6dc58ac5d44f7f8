//! Every lock, write, sync and rename in a run's folder, in one place, so that tests can make each one fail.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

#[cfg(unix)]
use rustix::fs::{AtFlags, Mode, OFlags};
#[cfg(unix)]
use rustix::io::Errno;
use same_file::Handle;

#[cfg(test)]
use super::faults::perform;
use crate::base::{Error, Result};

/// A change to the disk.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    Write(&'a File, u64, &'a [u8]),
    Truncate(&'a File, u64),
    Sync(&'a File),
    SyncFolder(&'a Directory),
    Rename(&'a Directory, &'a Path),
    Lock(&'a File),
}

impl Step<'_> {
    pub(super) fn take(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Write(file, offset, bytes) => file.write_all_at(bytes, offset),
            Self::Truncate(file, len) => file.set_len(len),
            Self::Sync(file) => file.sync_data(),
            Self::SyncFolder(folder) => folder.sync_names(),
            Self::Rename(folder, from) => folder.rename(from, path),
            Self::Lock(file) => Ok(file.try_lock()?),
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
    pub fn readable(path: PathBuf) -> Result<Self> {
        Ok(Self { file: File::open(&path).map_err(Error::file("read", &path))?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(Error::file("read", &self.path))?.len())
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

/// An open folder. What is written through it goes to that folder, even if another has since taken its name.
#[derive(Debug)]
pub(crate) struct Directory {
    handle: Handle,
    /// Where it was when it was opened.
    path: PathBuf,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self> {
        // The parent of a bare file name is empty.
        let handle = Handle::from_path(Path::new(".").join(path)).map_err(Error::file("open", path))?;
        Ok(Self { handle, path: path.into() })
    }

    /// Opens a folder within it.
    pub fn child(&self, name: &str) -> Result<Self> {
        let path = self.path.join(name);
        let handle = self.open_folder(&path).map_err(Error::file("open", &path))?;
        Ok(Self { handle, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        Handle::from_path(Path::new(".").join(&self.path)).is_ok_and(|named| named == self.handle)
    }

    /// Opens a file to read and write, and creates it if it is missing.
    pub fn writable(&self, name: &str) -> Result<DiskFile> {
        let path = self.path.join(name);
        Ok(DiskFile { file: self.open_file(&path).map_err(Error::file("create", &path))?, path })
    }

    /// Replaces a file whole, or not at all. Which of the two is certain after a power cut only once the folder is
    /// [synced](Self::sync).
    pub fn replace(&self, name: impl AsRef<OsStr>, bytes: &[u8]) -> Result<()> {
        self.replace_by(name.as_ref(), bytes, Self::open_file, perform)
    }

    /// As [`replace`](Self::replace), for a file that only its owner can ever have opened.
    pub fn replace_private(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let create_afresh = |folder: &Self, path: &Path| {
            // One that was left there has another mode, or is open elsewhere. If it stays, the next step fails.
            let _ = folder.remove(path);
            folder.create_private(path)
        };
        self.replace_by(name.as_ref(), bytes, create_afresh, perform)
    }

    /// As [`replace`](Self::replace), for a file that no run counts on. It does not wait for the disk, so a power cut
    /// may leave it damaged.
    pub fn replace_unsynced(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.replace_by(name.as_ref(), bytes, Self::open_file, |step, path| match step {
            Step::Sync(_) => Ok(()),
            step => step.take(path),
        })
    }

    fn replace_by(
        &self,
        name: &OsStr,
        bytes: &[u8],
        open: fn(&Self, &Path) -> io::Result<File>,
        perform: fn(Step, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.path.join(name);
        let mut partial = path.clone();
        partial.as_mut_os_string().push(".partial");
        let replaced = open(self, &partial).and_then(|file| {
            file.set_len(0)?;
            perform(Step::Write(&file, 0, bytes), &partial)?;
            perform(Step::Sync(&file), &partial)?;
            drop(file);
            perform(Step::Rename(self, &partial), &path)
        });
        if replaced.is_err() {
            // It would hold on to what little room a full disk has. The first error is the one to report.
            let _ = self.remove(&partial);
        }
        replaced.map_err(Error::file("write", &path))
    }

    /// Makes its names outlast a power cut, and tells whether the file system can do that.
    pub fn sync(&self) -> Result<bool> {
        match perform(Step::SyncFolder(self), &self.path) {
            Ok(()) => Ok(true),
            // Some mounts deny it for every folder. For a lock, the same error may mean that it is taken.
            Err(cause) if is_unsupported(&cause) || cause.kind() == io::ErrorKind::PermissionDenied => {
                Ok(false)
            }
            Err(cause) => Err(Error::file("write", &self.path)(cause)),
        }
    }

    /// Keeps other processes out, by way of the file of that name. It gives no lock if the file system has none.
    pub fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let DiskFile { file, path } = self.writable(name)?;
        match perform(Step::Lock(&file), &path) {
            Ok(()) => Ok(Some(Lock(file))),
            Err(cause) if is_unsupported(&cause) => Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::FolderInUse { path: self.path.clone() })
            }
            Err(cause) => Err(Error::file("lock", &path)(cause)),
        }
    }

    /// Locks the file of that name only to show, by [`is_shown`], that this process is alive. It fails for the moment
    /// in which another process looks.
    pub fn show_life(&self, name: &str) -> io::Result<Lock> {
        let file = self.open_file(&self.path.join(name))?;
        file.try_lock()?;
        Ok(Lock(file))
    }
}

/// Whether a process [shows its life](Directory::show_life) by that file, or `None` if the system cannot tell.
pub(crate) fn is_shown(path: &Path) -> Option<bool> {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(cause) => return (cause.kind() == io::ErrorKind::NotFound).then_some(false),
    };
    match file.try_lock_shared() {
        Ok(()) => {
            drop(Lock(file));
            Some(false)
        }
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// The system releases it when the process ends, however that happens.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough while another thread's child process, just forked, shares the file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// [`Directory::replace`], for a single file.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    Directory::open(path.parent().unwrap_or(path))?.replace(name_of(path), bytes)
}

/// [`Directory::sync`], for a folder that is not open.
pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    Directory::open(path)?.sync().map(drop)
}

/// Whether the mode of that file lets more than its owner read it.
#[cfg(unix)]
pub(crate) fn others_can_read(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|file| file.mode() & 0o044 != 0)
}

#[cfg(not(unix))]
pub(crate) fn others_can_read(_: &Path) -> bool {
    false
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// Whether this is how NFS, CIFS or FUSE say that they cannot lock a file or sync a folder at all.
fn is_unsupported(cause: &io::Error) -> bool {
    #[cfg(unix)]
    if let Some(code) = Errno::from_io_error(cause) {
        // The Linux kernel's own ENOTSUPP, which NFS lets through.
        let leaked = Errno::from_raw_os_error(524);
        let lacking = [Errno::NOLCK, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP, leaked];
        let not_for_this_file = [Errno::INVAL, Errno::BADF, Errno::ISDIR, Errno::PERM];
        return lacking.contains(&code) || not_for_this_file.contains(&code);
    }
    cause.kind() == io::ErrorKind::Unsupported
}

/// Each path that these are given names something directly in the folder.
#[cfg(unix)]
impl Directory {
    fn open_folder(&self, path: &Path) -> io::Result<Handle> {
        Handle::from_file(self.open_within(path, OFlags::RDONLY, Mode::empty())?)
    }

    fn open_file(&self, path: &Path) -> io::Result<File> {
        self.open_within(path, OFlags::RDWR | OFlags::CREATE, Mode::from_raw_mode(0o666))
    }

    fn create_private(&self, path: &Path) -> io::Result<File> {
        self.open_within(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)
    }

    fn open_within(&self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
        Ok(rustix::fs::openat(self.handle.as_file(), name_of(path), flags | OFlags::CLOEXEC, mode)?.into())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let folder = self.handle.as_file();
        Ok(rustix::fs::renameat(folder, name_of(from), folder, name_of(to))?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(self.handle.as_file(), name_of(path), AtFlags::empty())?)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.as_file().sync_all()
    }
}

/// Windows moves no folder that has an open file, and needs none synced, so paths serve.
#[cfg(not(unix))]
impl Directory {
    fn open_folder(&self, path: &Path) -> io::Result<Handle> {
        Handle::from_path(path)
    }

    fn open_file(&self, path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).open(path)
    }

    /// It has the folder's own permissions.
    fn create_private(&self, path: &Path) -> io::Result<File> {
        File::create_new(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }
}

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
        let _turn = CURSOR.lock();
        let mut file = self;
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
        act(&mut file)
    }
}
