//! Runs an experiment to its end, and writes its folder.

mod cadence;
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
use crate::folder::{self, Folder, Logs, Metrics, Summary};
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
        let need = Need::of(setup, &simulation)?;
        let budget = need.grant(&mut simulation, Machine::read())?;
        need.fit_on_disk(&folder.unwrap_or(Path::new(folder::RUNS)).join(checkpoint::FOLDER))?;
        let folder = Folder::claim(folder, simulation.federation.algorithm.name())?;
        let mut run = Self::in_folder(setup, simulation, folder)?;
        run.start(budget)?;
        Ok(run)
    }

    /// Takes each round's clients from another run's record, if one is given, and draws no drop-outs.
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

    /// The output folder.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// What the user should know before it trains, such as a protection that the folder's file system lacks.
    pub fn notes(&self) -> Vec<String> {
        let repeat = self.earlier.as_ref().map(|earlier| {
            format!("the folder's files stay as they are until round {} has been repeated", earlier.rounds())
        });
        self.folder.notes().into_iter().chain(repeat).collect()
    }

    /// Runs the remaining rounds, telling `watch` of each. A run that fails still writes its last good model.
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
        let written = self.write_results(&trained);
        self.folder.check_in_place()?;
        trained.and(written).map(|()| self.summary)
    }

    fn train(&mut self, watch: &mut dyn FnMut(&RoundReport, &Metrics)) -> Result<()> {
        let experiment = self.setup.experiment();
        self.flush_logs()?;
        while self.simulation.round() < experiment.rounds {
            if self.stop.load(Ordering::Relaxed) || self.folder.check_in_place().is_err() {
                self.checkpoint()?;
                return Err(Error::Stopped { round: self.round(), path: self.folder() });
            }
            let stepped = match &self.replay {
                Some(replay) => self.simulation.step_with(&replay.cohort(self.simulation.round() + 1)),
                None => self.simulation.step(),
            };
            if let Err(Error::Diverged { report, .. }) = &stepped {
                watch(report, &self.record(report, true)?);
            }
            let report = stepped?;
            let evaluate = report.round == experiment.rounds
                || report.round.is_multiple_of(experiment.eval_every)
                || self.earlier.as_ref().is_some_and(|earlier| earlier.was_evaluated(report.round));
            let metrics = self.record(&report, evaluate)?;
            if self.cadence.is_due(self.simulation.unsaved_bytes()) {
                self.checkpoint()?;
            }
            watch(&report, &metrics);
        }
        self.checkpoint()
    }

    fn record(&mut self, report: &RoundReport, evaluate: bool) -> Result<Metrics> {
        let test = self.setup.data().test.as_ref();
        let score = test.filter(|_| evaluate).map(|test| self.simulation.evaluate(test)).transpose()?;
        let mut metrics = Metrics::new(report, score);
        if let Some(earlier) = &self.earlier {
            earlier.confirm(&self.folder, &mut metrics, || self.digest())?;
            if report.round == earlier.rounds() {
                self.folder.write_experiment(&self.identity.experiment)?;
                self.earlier = None;
            }
        }
        self.summary.add(report, &metrics);
        let has_nodes = evaluate && self.simulation.is_gossip();
        let nodes = if has_nodes { self.simulation.evaluate_nodes(test)? } else { Vec::new() };
        self.logs.append(report, &metrics, &nodes)?;
        self.flush_logs()?;
        Ok(metrics)
    }

    fn flush_logs(&mut self) -> Result<()> {
        if self.earlier.is_some() { Ok(()) } else { self.logs.flush(&self.folder) }
    }
}
