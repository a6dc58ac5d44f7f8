//! Finds the runs that some paths stand for: a run's folder, or all that a sweep has put in one.

use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::SweepMark;
use crate::base::{Error, Result};
use crate::folder::{EXPERIMENT_FILE, METRICS_FILE};
use crate::report::record::Record;

/// A run to compare.
pub(super) struct Entry {
    pub run: Record,
    /// What the user called it.
    pub name: Option<String>,
    pub mark: Option<SweepMark>,
}

impl Entry {
    fn open(folder: &Path) -> Result<Self> {
        Ok(Self { run: Record::open(folder)?, name: None, mark: SweepMark::read(folder)? })
    }

    pub fn seed(&self) -> String {
        self.run.setting("seed").into()
    }

    pub fn case(&self) -> Option<String> {
        self.mark.as_ref()?.case.clone()
    }

    pub fn is_copy(&self) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.copy_of.is_some())
    }
}

/// Each run once, under the first name that it was given.
pub(super) fn open(paths: &[(Option<String>, PathBuf)]) -> Result<Vec<Entry>> {
    // `DIR/*` also matches the table and the page that a sweep leaves beside its runs.
    let is_beside_sweep = |file: &Path| {
        paths.iter().any(|(_, other)| other.parent() == file.parent() && SweepMark::is_in(other))
    };
    let mut entries = IndexMap::<PathBuf, Entry>::new();
    for (name, path) in paths.iter().filter(|(_, path)| !(path.is_file() && is_beside_sweep(path))) {
        fs::metadata(path).map_err(Error::file("read", path))?;
        let found = match runs_of_sweep(path, name.as_deref())? {
            Some(runs) => runs,
            None => vec![Entry { name: name.clone(), ..Entry::open(path)? }],
        };
        for mut entry in found {
            let folder = fs::canonicalize(&entry.run.folder).map_err(Error::file("read", path))?;
            let name = entry.name.take();
            let known = entries.entry(folder).or_insert(entry);
            known.name = known.name.take().or(name);
        }
    }
    Ok(entries.into_values().collect())
}

/// The runs in a sweep's folder, in the sweep's order and then any others, if it is such a folder.
fn runs_of_sweep(folder: &Path, name: Option<&str>) -> Result<Option<Vec<Entry>>> {
    if folder.join(METRICS_FILE).exists() {
        return Ok(None);
    }
    let children = fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path());
    let is_run =
        |child: &PathBuf| [EXPERIMENT_FILE, METRICS_FILE].iter().all(|file| child.join(file).exists());
    let mut folders = Vec::from_iter(children.filter(is_run));
    if !folders.iter().any(|folder| SweepMark::is_in(folder)) {
        return Ok(None);
    }
    folders.sort();
    let mut entries = folders.iter().map(|folder| Entry::open(folder)).collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.mark.as_ref().map_or(u64::MAX, |mark| mark.number));
    for entry in &mut entries {
        entry.name = name.map(|name| entry.case().map_or(name.into(), |case| format!("{name}, {case}")));
    }
    Ok(Some(entries))
}
