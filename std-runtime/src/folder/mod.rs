//! A run's folder, which one process holds at a time, and the form of each file in it.

mod accepted;
pub(crate) mod clients;
pub(crate) mod gossip;
mod log;
mod metrics;
mod summary;
pub(crate) mod table;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use accepted::AcceptedFile;
use log::Extent;
pub(crate) use log::Log;
pub use metrics::Metrics;
pub(crate) use metrics::MetricsFile;
pub use summary::Summary;

use crate::base::{Error, Result, disk};
use crate::model::SavedModel;
use crate::round::checkpoint;

pub(crate) const EXPERIMENT_FILE: &str = "experiment.toml";
/// Where new folders go.
pub(crate) const RUNS: &str = "runs";
const LOCK_FILE: &str = ".lock";
/// Any of these shows that a folder holds a run.
const RUN_FILES: [&str; 7] = [
    EXPERIMENT_FILE,
    MetricsFile::NAME,
    AcceptedFile::NAME,
    gossip::NODES,
    Summary::FILE,
    SavedModel::FILE,
    checkpoint::FOLDER,
];

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    /// The system releases it when the process ends, however that happens.
    lock: File,
    logs: BTreeMap<&'static str, Log>,
    /// What each log keeps from before a resume.
    kept: BTreeMap<String, Extent>,
}

impl Folder {
    /// Takes `path`, or else the first free `runs/STEM-N`. One that holds a run is refused.
    pub fn claim(path: Option<&Path>, stem: &str) -> Result<Self> {
        let path = path.map_or_else(|| new_folder(stem), |path| Ok(path.into()))?;
        // The first look leaves a refused folder untouched. Only the second is safe from another process.
        check_is_free(&path)?;
        let folder = Self::lock(&path)?;
        check_is_free(&path)?;
        Ok(folder)
    }

    /// Takes `path`, whatever it holds.
    pub fn lock(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::file("create", path))?;
        let name = path.join(LOCK_FILE);
        let lock = File::create(&name).map_err(Error::file("create", &name))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), lock, logs: BTreeMap::new(), kept: BTreeMap::new() }),
            Err(TryLockError::WouldBlock) => Err(Error::FolderInUse { path: path.into() }),
            Err(TryLockError::Error(cause)) => Err(Error::file("lock", &name)(cause)),
        }
    }

    pub fn holds_a_run(&self) -> bool {
        check_is_free(&self.path).is_err()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Replaces a file whole, or not at all.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        disk::replace(&self.file(name), bytes)
    }

    /// Opens a file that grows as the rounds pass. It starts empty, or as it was at the checkpoint.
    pub fn log(&mut self, name: &'static str) -> Result<Log> {
        let log = Log::open(self.file(name), self.kept.get(name).copied().unwrap_or_default())?;
        self.logs.insert(name, log.clone());
        Ok(log)
    }

    /// Puts the logs safely on the disk, and gives each one's number of lines.
    pub fn sync_logs(&self) -> Result<BTreeMap<String, u64>> {
        let lines =
            self.logs.iter().map(|(&name, log)| Ok((name.into(), log.sync()?))).collect::<Result<_>>()?;
        disk::sync_folder(&self.path)?;
        Ok(lines)
    }

    /// Checks that the logs still have those lines, which they will keep when they are opened.
    pub fn keep_logs(&mut self, lines: BTreeMap<String, u64>) -> Result<()> {
        for (name, lines) in lines {
            let extent = Extent::find(&self.file(&name), lines)?;
            self.kept.insert(name, extent);
        }
        Ok(())
    }
}

impl Drop for Folder {
    /// Closing is not enough while another thread's child process, just forked, shares the file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn check_is_free(path: &Path) -> Result<()> {
    match Vec::from_iter(RUN_FILES.into_iter().filter(|name| path.join(name).exists()))[..] {
        [] => Ok(()),
        // One such file alone is more likely the user's own, and there is nothing to resume.
        [name @ (EXPERIMENT_FILE | SavedModel::FILE)] => {
            Err(Error::run_file(path, format!("a run would overwrite its {name}; choose another folder")))
        }
        _ => Err(Error::RunExists { path: path.into() }),
    }
}

fn new_folder(stem: &str) -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    fs::create_dir_all(runs).map_err(Error::file("create", runs))?;
    let mut number = 1;
    loop {
        let path = runs.join(format!("{stem}-{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
            Err(cause) => return Err(Error::file("create", &path)(cause)),
        }
    }
}
