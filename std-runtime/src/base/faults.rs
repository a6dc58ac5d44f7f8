//! For tests: makes one step on a folder's disk fail, and shows what a power cut would leave.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use super::disk::Step;

/// What goes wrong at a step. A write gets half way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// That step alone fails.
    Error,
    /// The process ends. All that it wrote stays.
    Kill,
    /// The power goes. Renames stay, but each file holds only what was synced.
    LostWrites,
    /// The power goes. Writes stay, but renames are undone unless their folder was synced.
    LostRenames,
    /// Every lock and every sync of a folder fails with this error number, from that step on.
    Mount(i32),
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::Error, Self::Kill, Self::LostWrites, Self::LostRenames];
}

#[derive(Default)]
struct Disk {
    folder: PathBuf,
    fault: Option<(usize, Fault)>,
    steps: usize,
    /// What each written file held when it was last synced.
    synced: HashMap<PathBuf, Vec<u8>>,
    /// What each name stood for before a rename that is not yet synced.
    replaced: HashMap<PathBuf, Option<Vec<u8>>>,
}

static DISKS: Mutex<Vec<Disk>> = Mutex::new(Vec::new());

/// Watches a folder until it is dropped. Syncs there are only noted, which keeps tests quick.
pub(crate) struct Faults(PathBuf);

impl Faults {
    /// The fault, if any, comes at the step of that number, from 0.
    pub fn watch(folder: &Path, fault: Option<(usize, Fault)>) -> Self {
        DISKS.lock().unwrap().push(Disk { folder: folder.into(), fault, ..Disk::default() });
        Self(folder.into())
    }

    pub fn steps(&self) -> usize {
        DISKS.lock().unwrap().iter().find(|disk| disk.folder == self.0).unwrap().steps
    }
}

impl Drop for Faults {
    fn drop(&mut self) {
        let disk = DISKS.lock().unwrap().extract_if(.., |disk| disk.folder == self.0).next().unwrap();
        match disk.fault {
            Some((_, Fault::LostWrites)) => {
                let left = disk.synced.iter().filter(|(path, _)| path.exists());
                left.for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            }
            Some((_, Fault::LostRenames)) => disk.replaced.iter().for_each(|(path, before)| match before {
                Some(bytes) => fs::write(path, bytes).unwrap(),
                None => fs::remove_file(path).unwrap(),
            }),
            _ => {}
        }
    }
}

pub(super) fn perform(step: Step, path: &Path) -> io::Result<()> {
    let mut disks = DISKS.lock().unwrap();
    match disks.iter_mut().find(|disk| path.starts_with(&disk.folder)) {
        Some(disk) => disk.perform(step, path),
        None => {
            drop(disks);
            step.take(path)
        }
    }
}

impl Disk {
    fn perform(&mut self, step: Step, path: &Path) -> io::Result<()> {
        let number = self.steps;
        self.steps += 1;
        if let Step::Write(..) | Step::Truncate(..) = step {
            self.synced.entry(path.into()).or_insert_with(|| fs::read(path).unwrap());
        }
        match (self.fault, step) {
            (Some((at, Fault::Mount(code))), Step::Lock(_) | Step::SyncFolder(_)) if number >= at => {
                return Err(io::Error::from_raw_os_error(code));
            }
            (Some((_, Fault::Mount(_))), _) => step.take(path)?,
            (Some((at, _)), Step::Write(file, offset, bytes)) if number == at => {
                Step::Write(file, offset, &bytes[..bytes.len() / 2]).take(path)?;
                return Err(io::ErrorKind::StorageFull.into());
            }
            (Some((at, fault)), _) if number == at || number > at && fault != Fault::Error => {
                return Err(io::ErrorKind::StorageFull.into());
            }
            (_, Step::Sync(_)) => drop(self.synced.insert(path.into(), fs::read(path)?)),
            (_, Step::SyncFolder(_)) => self.replaced.retain(|name, _| name.parent() != Some(path)),
            (_, Step::Rename(_, from)) => {
                self.replaced.entry(path.into()).or_insert_with(|| fs::read(path).ok());
                let bytes = self.synced.remove(from).unwrap_or_default();
                self.synced.insert(path.into(), bytes);
                step.take(path)?;
            }
            _ => step.take(path)?,
        }
        Ok(())
    }
}
