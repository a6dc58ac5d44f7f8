//! Runs an experiment to its end, and writes its folder.

mod cadence;
mod choice;
mod earlier;
mod evaluation;
pub mod export;
mod identity;
mod need;
pub mod plan;
mod predictions;
mod replay;
mod results;
mod resume;
pub mod sweep;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cadence::Cadence;
use choice::Choice;
use earlier::Earlier;
pub use evaluation::Evaluation;
pub(crate) use identity::Identity;
pub(crate) use need::Need;
#[cfg(feature = "mpi")]
pub(crate) use need::prefix_bytes;
pub use predictions::Predictions;
pub use replay::Replay;

use crate::base::{Error, Machine, Result};
use crate::experiment::Setup;
use crate::folder::{self, Folder, HeldOutScores, Logs, Metrics, Summary};
use crate::model::learner::Rows;
use crate::round::{RoundReport, Simulation, checkpoint};

/// An experiment's simulation and its output folder: what `fedkern run` does.
///
/// ```
/// use fedkern_runtime::{Run, Setup, experiment::Experiment};
///
/// let setup = Setup::new(Experiment::builtin(&["rounds=2"])?)?;
/// let folder = tempfile::tempdir()?;
/// let run = Run::new(&setup, setup.simulation()?.build()?, Some(folder.path()))?;
/// let summary = run.finish(|_, metrics| println!("{:?}", metrics.test_accuracy))?;
/// assert!(summary.rounds == 2 && folder.path().join("model.safetensors").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Run<'a> {
    setup: &'a Setup,
    simulation: Simulation,
    folder: Folder,
    logs: Logs,
    summary: Summary,
    /// θ's, if this process has evaluated its round.
    scores: Option<HeldOutScores>,
    choice: Choice,
    replay: Option<Replay>,
    identity: Identity,
    cadence: Cadence,
    /// The round of the folder's checkpoint.
    checkpointed: Option<u32>,
    /// The rounds that it has to repeat for want of a checkpoint, until it has.
    earlier: Option<Earlier>,
    stop: Arc<AtomicBool>,
    /// Whether it has finished and lost its checkpoint, so that its files can only be left as they are.
    is_closed: bool,
}

impl<'a> Run<'a> {
    /// Claims the folder, or a new one under `runs/`. One that holds a run is refused, and so is a run that
    /// does not fit in memory or on that disk.
    ///
    /// If the simulation is not just the setup's, as with another algorithm or seed, the folder says so: see
    /// [`Summary::overrides`].
    pub fn new(setup: &'a Setup, mut simulation: Simulation, folder: Option<&Path>) -> Result<Self> {
        let choice = Choice::new(setup)?;
        let need = Need::of(setup, &simulation)?;
        let budget = need.grant(&mut simulation, Machine::read())?;
        need.fit_on_disk(&folder.unwrap_or(Path::new(folder::RUNS)).join(checkpoint::FOLDER))?;
        let folder = Folder::claim(folder, simulation.federation.algorithm.name())?;
        let mut run = Self::in_folder(setup, simulation, choice, folder)?;
        run.start(budget)?;
        Ok(run)
    }

    /// Takes each round's clients from another run's record, if one is given, and draws no drop-outs. A private run
    /// refuses that.
    pub fn replaying(self, replay: impl Into<Option<Replay>>) -> Self {
        Self { replay: replay.into(), ..self }
    }

    /// Takes a checkpoint after any round that ends this long after the last one: with zero, after every round.
    /// Otherwise they are spaced so as to take about 2% of the time.
    pub fn checkpoint_every(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.cadence.fixed = interval.into();
        self
    }

    /// Once `flag` is set, the run completes its round, takes a checkpoint and ends with [`Error::Stopped`].
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }

    /// The number of rounds that are done.
    pub fn round(&self) -> u32 {
        self.summary.rounds
    }

    /// Whether it has nothing left to train: its rounds are done, or its `patience` has run out.
    pub fn is_finished(&self) -> bool {
        self.round() >= self.setup.experiment().rounds || self.summary.stopped_early
    }

    /// The output folder.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// What the user should know before it trains, such as a protection that the folder's file system lacks.
    pub fn notes(&self) -> Vec<String> {
        let repeat = self.earlier.as_ref().map(|earlier| {
            format!("the folder's files stay as they are until round {} has been repeated", earlier.rounds())
        });
        let stopped = self.summary.stopped_early.then(|| {
            format!(
                "`patience` ran out in round {}, as the validation loss had stopped falling, so the run trains no \
                 further",
                self.round()
            )
        });
        let study = study_note(&self.simulation);
        study.into_iter().chain(self.folder.notes()).chain(repeat).chain(stopped).collect()
    }

    /// Runs the remaining rounds, telling `watch` of each. A run that fails still writes its last good model, or
    /// under `keep = "best"` its best one.
    pub fn finish(mut self, mut watch: impl FnMut(&RoundReport, &Metrics)) -> Result<Summary> {
        if self.is_closed {
            return Ok(self.summary);
        }
        let trained = self.train(&mut watch);
        // The results are made from files that are read by their paths.
        self.folder.check_in_place()?;
        if self.earlier.is_some() {
            // It holds only the records that had no room in memory. Why training ended is the error to report.
            let _ = fs::remove_dir_all(self.folder.file(checkpoint::FOLDER));
            return trained.map(|()| self.summary);
        }
        // A resume repeats a round that has no checkpoint, and ε counts only one of the two models.
        if self.simulation.has_secret() && self.simulation.round() > self.checkpointed.unwrap_or(0) {
            return trained.map(|()| self.summary);
        }
        let written = self.write_results(&trained);
        self.folder.check_in_place()?;
        trained.and(written).map(|()| self.summary)
    }

    fn train(&mut self, watch: &mut dyn FnMut(&RoundReport, &Metrics)) -> Result<()> {
        self.flush_logs()?;
        while !self.is_finished() {
            if self.stop.load(Ordering::Relaxed) || self.folder.check_in_place().is_err() {
                self.checkpoint()?;
                return Err(Error::Stopped { round: self.round(), path: self.folder() });
            }
            let stepped = match &self.replay {
                Some(replay) => self.simulation.step_with(&replay.recorded_cohort(self.round() + 1)?),
                None => self.simulation.step(),
            };
            if let Err(Error::Diverged { report, .. }) = &stepped {
                self.evaluate()?;
                watch(report, &self.record(report)?);
            }
            let report = stepped?;
            self.judge(report.round)?;
            let metrics = self.record(&report)?;
            if self.cadence.is_due(self.simulation.unsaved_bytes() + self.choice.bytes()) {
                self.checkpoint()?;
            }
            watch(&report, &metrics);
        }
        match &self.earlier {
            Some(earlier) => Err(earlier.cut_short(&self.folder, self.round())),
            None => self.checkpoint(),
        }
    }

    /// Evaluates the round that has just been trained, if it is one to evaluate, and sees whether it is the best.
    fn judge(&mut self, round: u32) -> Result<()> {
        let experiment = self.setup.experiment();
        let is_regular = round.is_multiple_of(experiment.eval_every);
        let was_evaluated = self.earlier.as_ref().is_some_and(|earlier| earlier.was_evaluated(round));
        self.scores = None;
        if !(is_regular || round == experiment.rounds || was_evaluated) {
            return Ok(());
        }
        // A longer run would not evaluate this last round, so it must leave no trace in what a checkpoint keeps.
        if let Some(validation) = self.evaluate()?.validation.filter(|_| is_regular) {
            self.choice.consider(round, validation.loss(), self.simulation.weights());
            self.summary.stopped_early = self.choice.is_out_of_patience(round);
        }
        Ok(())
    }

    /// Scores θ, and keeps the scores.
    fn evaluate(&mut self) -> Result<&HeldOutScores> {
        let weights = self.simulation.weights().to_vec();
        let scores = self.score(&weights)?;
        Ok(self.scores.insert(scores))
    }

    fn score(&mut self, weights: &[f32]) -> Result<HeldOutScores> {
        let data = self.setup.data();
        let mut assess = |set| self.simulation.assess(weights, Rows::all(set));
        let test = data.test.as_ref().map(&mut assess).transpose()?;
        let validation = data.validation.as_ref().map(&mut assess).transpose()?;
        Ok(HeldOutScores { test, validation: validation.map(|validation| validation.score) })
    }

    fn record(&mut self, report: &RoundReport) -> Result<Metrics> {
        let mut metrics = Metrics::new(report, self.scores.as_ref().unwrap_or(&HeldOutScores::default()));
        if let Some(earlier) = &self.earlier {
            let digest_after = |round| match self.choice.kept() {
                _ if round == report.round => self.digest(self.simulation.weights()).map(Some),
                Some((best, weights)) if best == round => self.digest(weights).map(Some),
                _ => Ok(None),
            };
            earlier.confirm(&self.folder, &mut metrics, digest_after)?;
            if report.round == earlier.rounds() {
                self.folder.write_experiment(&self.identity.experiment)?;
                self.earlier = None;
            }
        }
        self.summary.add(report, &metrics);
        let has_nodes = self.scores.is_some() && self.simulation.is_gossip();
        let test = self.setup.data().test.as_ref();
        let nodes = if has_nodes { self.simulation.evaluate_nodes(test)? } else { Vec::new() };
        self.logs.append(report, &metrics, &nodes)?;
        self.flush_logs()?;
        Ok(metrics)
    }

    fn flush_logs(&mut self) -> Result<()> {
        if self.earlier.is_some() { Ok(()) } else { self.logs.flush(&self.folder) }
    }
}

/// The note on a private run that has no secret, as only a fleet has.
fn study_note(simulation: &Simulation) -> Option<String> {
    let is_study = simulation.federation.uplink.privacy.is_some() && !simulation.has_secret();
    is_study.then(|| "a simulation's noise follows the seed, so this is a study, and protects nobody".into())
}
