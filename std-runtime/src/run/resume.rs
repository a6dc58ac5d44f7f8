//! A run's part of a checkpoint, and how it starts from one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Cadence, Identity, Replay, Run};
use crate::base::{Error, Machine, Result, disk};
use crate::experiment::{Experiment, Setup};
use crate::folder::{AcceptedFile, EXPERIMENT_FILE, Folder, Summary};
use crate::round::Simulation;
use crate::round::checkpoint::{self, Manifest};
use crate::run::Need;

#[derive(Serialize, Deserialize)]
struct Progress {
    /// The lines of each file that grows by rounds.
    logs: BTreeMap<String, u64>,
    /// A checksum of the cohorts that were replayed so far, if they were.
    replay: Option<u32>,
    summary: Summary,
}

impl<'a> Run<'a> {
    /// Goes on with the run in `folder` from its checkpoint, or starts it if it has none yet. `simulation` must be
    /// new, and `replay` the one that the run was [started with](Self::replaying).
    ///
    /// The experiment's `rounds` may have been raised. Any other change, to the data too, is refused, and so is a
    /// damaged checkpoint; the folder then stays as it was.
    ///
    /// ```
    /// use fedkern_runtime::{Run, Setup, experiment::Experiment};
    ///
    /// let folder = tempfile::tempdir()?;
    /// for (rounds, done) in [("rounds=1", 0), ("rounds=2", 1)] {
    ///     let setup = Setup::new(Experiment::builtin(&[rounds])?)?;
    ///     let run = Run::resume(&setup, setup.simulation()?.build()?, folder.path(), None)?;
    ///     assert_eq!(run.round(), done);
    ///     run.finish(|_, _| {})?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn resume(
        setup: &'a Setup,
        mut simulation: Simulation,
        folder: impl AsRef<Path>,
        replay: Option<Replay>,
    ) -> Result<Self> {
        let folder = folder.as_ref();
        let need = Need::of(setup, &simulation)?;
        let budget = need.grant(&mut simulation, Machine::read())?;
        let mut run = Self::in_folder(setup, simulation, Folder::lock(folder)?)?.replaying(replay);
        match Manifest::read(&run.folder.file(checkpoint::FOLDER))? {
            Some(manifest) => run.restore(manifest, &need, budget)?,
            None => run.start_again(&need, budget)?,
        }
        Ok(run)
    }

    pub(super) fn in_folder(setup: &'a Setup, simulation: Simulation, folder: Folder) -> Result<Self> {
        Ok(Self {
            summary: Summary::new(setup, &simulation),
            identity: Identity::of(setup)?,
            setup,
            simulation,
            folder,
            replay: None,
            cadence: Cadence::new(),
            checkpointed: None,
            stop: Default::default(),
            is_closed: false,
        })
    }

    pub(super) fn start(&mut self, budget: u64) -> Result<()> {
        self.folder.write(EXPERIMENT_FILE, self.identity.experiment.as_bytes())?;
        // Until the first checkpoint, that file alone tells a resume which run this is.
        disk::sync_folder(self.folder.path())?;
        let folder = self.folder.file(checkpoint::FOLDER);
        fs::create_dir_all(&folder).map_err(Error::file("create", &folder))?;
        self.simulation.open(&folder, budget, None)
    }

    /// For a folder without a checkpoint: a new one, one whose run ended early, or one that was tidied.
    fn start_again(&mut self, need: &Need, budget: u64) -> Result<()> {
        if self.folder.holds_a_run()
            && let Some(summary) = self.finished_summary()?
        {
            (self.summary, self.is_closed) = (summary, true);
            return Ok(());
        }
        need.fit_on_disk(&self.folder.file(checkpoint::FOLDER))?;
        self.start(budget)
    }

    /// Refuses a folder that holds another run, and gives this one's summary if it has finished.
    fn finished_summary(&self) -> Result<Option<Summary>> {
        let refusal = |reason: &str| Error::cannot_resume(self.folder.path(), reason);
        // A file in any other spelling is somebody's own work. An earlier release's lacks the keys added since.
        let has_trained = self.folder.file(AcceptedFile::NAME).exists();
        let is_ours = |text: &String| {
            Experiment::parse(text, ".", &[])
                .and_then(|read| read.to_toml())
                .is_ok_and(|written| written == *text || (has_trained && is_among(text, &written)))
        };
        let Some(then) = fs::read_to_string(self.folder.file(EXPERIMENT_FILE)).ok().filter(is_ours) else {
            return Err(refusal("it has neither a checkpoint nor an experiment.toml that a run wrote"));
        };
        if let Some(objection) = self.identity.objection_to_experiment(&then)? {
            return Err(refusal(&objection));
        }
        let summary = fs::read(self.folder.file(Summary::FILE)).ok();
        let summary = summary.and_then(|json| serde_json::from_slice::<Summary>(&json).ok());
        Ok(summary
            .filter(|summary| summary.rounds == self.setup.experiment().rounds && summary.diverged.is_none()))
    }

    fn restore(&mut self, mut manifest: Manifest, need: &Need, budget: u64) -> Result<()> {
        let refusal = |reason: &str| Error::cannot_resume(self.folder.path(), reason);
        if let Some(objection) = self.identity.objection(&manifest.take_json("identity")?)? {
            return Err(refusal(&objection));
        }
        let Progress { logs, replay, summary } = manifest.take_json("run")?;
        match (replay, self.replayed(summary.rounds)) {
            (then, now) if then == now => {}
            (None, _) => return Err(refusal("it was started without `--replay`")),
            (_, None) => return Err(refusal("it was started with `--replay`")),
            _ => return Err(refusal("it was started with a `--replay` of other cohorts")),
        }
        self.folder.keep_logs(logs)?;
        let folder = self.folder.file(checkpoint::FOLDER);
        self.simulation.open(&folder, budget, Some(&mut manifest))?;
        if self.simulation.round() != summary.rounds || summary.rounds > self.setup.experiment().rounds {
            return Err(manifest.damaged("its sections are not all of one round of the experiment"));
        }
        manifest.finish()?;

        self.checkpointed = Some(self.simulation.round());
        if summary.rounds == self.setup.experiment().rounds {
            self.summary = summary;
            return Ok(());
        }
        let Summary { simd, threads, device, ranks, .. } = self.summary.clone();
        self.summary = Summary { simd, threads, device, ranks, ..summary };
        need.fit_on_disk(&folder)?;
        self.folder.write(EXPERIMENT_FILE, self.identity.experiment.as_bytes())
    }

    /// Takes one, unless the last is of this round.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        let (started, round) = (Instant::now(), self.simulation.round());
        if self.checkpointed == Some(round) {
            return Ok(());
        }
        let mut manifest = Manifest::new(&self.folder.file(checkpoint::FOLDER));
        let progress = Progress {
            logs: self.folder.sync_logs()?,
            replay: self.replayed(round),
            summary: self.summary.clone(),
        };
        manifest.put_json("identity", &self.identity)?;
        manifest.put_json("run", &progress)?;
        self.simulation.commit(manifest)?;
        self.checkpointed = Some(round);
        self.cadence.taken(started);
        Ok(())
    }

    fn replayed(&self, rounds: u32) -> Option<u32> {
        self.replay.as_ref().map(|replay| replay.checksum(rounds))
    }
}

/// Whether the lines of one `experiment.toml` are among those of another, in order. A value may be spelt in another
/// way, as a path is on another system, but has no comment.
fn is_among(text: &str, longer: &str) -> bool {
    let is_like = |line: &str, other: &str| {
        line == other || (!line.contains('#') && line.split(" = ").next() == other.split(" = ").next())
    };
    let mut others = longer.lines();
    text.lines().all(|line| others.any(|other| is_like(line, other)))
}
