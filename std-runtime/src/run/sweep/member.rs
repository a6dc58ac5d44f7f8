//! One run of a sweep, and its folder: what is there already, and how it is filled.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use super::Ended;
use super::readings::Reading;
use super::shares::Appetite;
use crate::base::{Error, Options, Result};
use crate::experiment::{Experiment, Setup};
use crate::folder::{EXPERIMENT_FILE, Folder, Summary};
use crate::model::SavedModel;
use crate::report;
use crate::report::compare::SweepMark;
use crate::report::record::{Record, State};
use crate::round::checkpoint::{self, Manifest};
use crate::run::{Identity, Run};

#[derive(Debug)]
pub(super) struct Member {
    /// The name of its folder.
    pub name: String,
    pub folder: PathBuf,
    pub experiment: Experiment,
    pub mark: SweepMark,
    /// Its place among the sweep's readings.
    pub reading: usize,
    pub appetite: Appetite,
    /// The place of the member that is trained for it, if it is the same run as another.
    pub original: Option<usize>,
}

/// What the sweep and a run under way tell each other.
#[derive(Default)]
pub(super) struct Controls {
    /// The threads that it may have. It takes more by way of a checkpoint, once `pause` is set.
    pub threads: AtomicUsize,
    pub pause: Arc<AtomicBool>,
    /// The last round that it has done, or 0 until it has done one.
    pub round: AtomicU32,
}

impl Member {
    /// Refuses a folder that holds another run. It changes nothing there.
    pub fn check_folder(&self, setup: &Setup) -> Result<()> {
        let path = self.folder.join(EXPERIMENT_FILE);
        let objection = match Manifest::read(&self.folder.join(checkpoint::FOLDER))? {
            Some(mut manifest) => Identity::of(setup)?.objection(&manifest.take_json("identity")?)?,
            None if path.exists() => {
                let text = fs::read_to_string(&path).map_err(Error::file("read", &path))?;
                Identity::of(setup)?.objection_to_experiment(&text)?
            }
            None => None,
        };
        objection.map_or(Ok(()), |objection| Err(Error::cannot_resume(&self.folder, objection)))
    }

    pub fn has_checkpoint(&self) -> bool {
        self.folder.join(checkpoint::FOLDER).exists()
    }

    /// The summary in its folder, if that has all the files of a run that finished, or that would diverge again.
    pub fn earlier_summary(&self) -> Option<Summary> {
        let run = Record::open(&self.folder).ok()?;
        let has_ended =
            run.state() != State::Unfinished && run.setting("rounds") == self.experiment.rounds.to_string();
        let has_files = [SavedModel::FILE, report::FILE].iter().all(|file| self.folder.join(file).exists());
        run.summary.filter(|_| has_ended && has_files)
    }

    /// Trains the rounds that are left. A run that diverges has a summary too, which says so.
    pub fn train(
        &self,
        reading: &Reading,
        options: &Options,
        controls: &Controls,
        stop: &AtomicBool,
    ) -> Result<Summary> {
        let setup = reading.setup(&self.experiment)?;
        loop {
            let threads = controls.threads.load(Ordering::SeqCst).try_into().unwrap_or(options.threads);
            let simulation = setup.simulation()?.options(Options { threads, ..options.clone() }).build()?;
            let run = Run::resume(&setup, simulation, &self.folder, None)?.stop_on(controls.pause.clone());
            self.write_mark()?;
            match run.finish(|report, _| controls.round.store(report.round, Ordering::Relaxed)) {
                Err(Error::Stopped { .. })
                    if !stop.load(Ordering::SeqCst) && controls.pause.swap(false, Ordering::SeqCst) => {}
                Err(error @ Error::Diverged { .. }) => return self.earlier_summary().ok_or(error),
                other => return other,
            }
        }
    }

    /// Fills its folder with the results of the same run, which has ended. The checkpoint stays with that one.
    pub fn copy(&self, original: &Self) -> Result<Summary> {
        let summary = original.earlier_summary().ok_or_else(|| {
            Error::run_file(&original.folder, "it is the same run as this one, and has left no results")
        })?;
        let folder = Folder::lock(&self.folder)?;
        let files = fs::read_dir(&original.folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let files = files.map_err(Error::file("read", &original.folder))?;
        let files = files.iter().filter(|file| file.path().is_file());
        let mut names = Vec::from_iter(files.filter_map(|file| file.file_name().into_string().ok()));
        names.retain(|name| name != SweepMark::FILE && !name.starts_with('.'));
        // The summary shows that the copy is whole.
        names.sort_by_key(|name| name == Summary::FILE);
        self.write_mark()?;
        for name in names {
            let path = original.folder.join(&name);
            folder.write(&name, &fs::read(&path).map_err(Error::file("read", &path))?)?;
        }
        Ok(summary)
    }

    /// Leaves the file as it is, if it says the same.
    pub fn write_mark(&self) -> Result<()> {
        if SweepMark::read(&self.folder).ok().flatten().as_ref() == Some(&self.mark) {
            return Ok(());
        }
        self.mark.write(&self.folder)
    }

    pub fn ended(&self, summary: Result<Summary>) -> Ended {
        Ended {
            name: self.name.clone(),
            folder: self.folder.clone(),
            summary,
            is_from_before: false,
            copy_of: self.mark.copy_of.clone(),
        }
    }
}
