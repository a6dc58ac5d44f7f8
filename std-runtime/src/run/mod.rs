//! Runs an experiment to its end, and writes its folder.

mod cadence;
pub mod export;
mod identity;
mod need;
pub mod plan;
mod predictions;
mod replay;
mod resume;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cadence::Cadence;
pub(crate) use identity::Identity;
pub(crate) use need::Need;
#[cfg(feature = "mpi")]
pub(crate) use need::prefix_bytes;
pub use predictions::Predictions;
pub use replay::Replay;

use crate::base::{Error, Machine, Result};
use crate::experiment::Setup;
use crate::folder::{self, AcceptedFile, Folder, Log, Metrics, MetricsFile, Summary, clients, gossip};
use crate::model::SavedModel;
use crate::report::{self, report_html};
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
    summary: Summary,
    replay: Option<Replay>,
    identity: Identity,
    cadence: Cadence,
    /// The round of the folder's checkpoint.
    checkpointed: Option<u32>,
    stop: Arc<AtomicBool>,
    /// Whether it has finished and lost its checkpoint, so that its files can only be left as they are.
    is_closed: bool,
}

/// The files that grow as the rounds pass.
struct Logs {
    metrics: MetricsFile,
    accepted: AcceptedFile,
    nodes: Option<Log>,
}

impl<'a> Run<'a> {
    /// Claims the folder, or a new one under `runs/`. One that holds a run is refused, and so is a run that
    /// does not fit in memory or on that disk.
    pub fn new(setup: &'a Setup, mut simulation: Simulation, folder: Option<&Path>) -> Result<Self> {
        let need = Need::of(setup, &simulation)?;
        let budget = need.grant(&mut simulation, Machine::read())?;
        need.fit_on_disk(&folder.unwrap_or(Path::new(folder::RUNS)).join(checkpoint::FOLDER))?;
        let folder = Folder::claim(folder, setup.algorithm().name())?;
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

    /// Runs the remaining rounds, telling `watch` of each. A run that fails still writes its last good model.
    pub fn finish(mut self, mut watch: impl FnMut(&RoundReport, &Metrics)) -> Result<Summary> {
        if self.is_closed {
            return Ok(self.summary);
        }
        let trained = self.train(&mut watch);
        self.summary.note_end(&trained);
        let written = self.write_results();
        trained.and(written).map(|()| self.summary)
    }

    fn train(&mut self, watch: &mut dyn FnMut(&RoundReport, &Metrics)) -> Result<()> {
        let experiment = self.setup.experiment();
        let mut logs = Logs {
            metrics: MetricsFile::new(self.folder.log(MetricsFile::NAME)?),
            accepted: AcceptedFile::new(self.folder.log(AcceptedFile::NAME)?)?,
            nodes: self.simulation.is_gossip().then(|| gossip::open_nodes(&mut self.folder)).transpose()?,
        };
        while self.simulation.round() < experiment.rounds {
            if self.stop.load(Ordering::Relaxed) {
                self.checkpoint()?;
                return Err(Error::Stopped { round: self.round(), path: self.folder() });
            }
            let stepped = match &self.replay {
                Some(replay) => self.simulation.step_with(&replay.cohort(self.simulation.round() + 1)),
                None => self.simulation.step(),
            };
            if let Err(Error::Diverged { report, .. }) = &stepped {
                watch(report, &self.record(report, true, &mut logs)?);
            }
            let report = stepped?;
            let due = report.round == experiment.rounds || report.round.is_multiple_of(experiment.eval_every);
            let metrics = self.record(&report, due, &mut logs)?;
            if self.cadence.is_due(self.simulation.unsaved_bytes()) {
                self.checkpoint()?;
            }
            watch(&report, &metrics);
        }
        self.checkpoint()
    }

    fn record(&mut self, report: &RoundReport, evaluate: bool, logs: &mut Logs) -> Result<Metrics> {
        let test = self.setup.data().test.as_ref();
        let score = test.filter(|_| evaluate).map(|test| self.simulation.evaluate(test)).transpose()?;
        let metrics = Metrics::new(report, score);
        // In this order, so that a round in the metrics has all its clients on record.
        if let Some(nodes) = logs.nodes.as_mut().filter(|_| evaluate) {
            gossip::append_nodes(nodes, report.round, &mut self.simulation, test)?;
        }
        logs.accepted.append(report)?;
        logs.metrics.append(&metrics)?;
        self.summary.add(report, &metrics);
        Ok(metrics)
    }

    fn write_results(&mut self) -> Result<()> {
        let model = self.setup.saved_model(self.simulation.weights())?;
        self.folder.write(SavedModel::FILE, &model.to_bytes()?)?;
        self.summary.digest = format!("{:016x}", model.network.digest()?);
        if let (Some(test), None) = (&self.setup.data().test, self.summary.test_loss) {
            let score = self.simulation.evaluate(test)?;
            (self.summary.test_loss, self.summary.test_accuracy) = (Some(score.loss()), score.accuracy());
        }
        if self.simulation.is_gossip() {
            gossip::write_contacts(&self.folder, &self.simulation)?;
        }
        clients::write(&self.folder, self.setup, &self.simulation.evaluate_clients()?)?;
        self.folder.write(Summary::FILE, self.summary.to_json().as_bytes())?;
        self.folder.write(report::FILE, report_html(self.folder.path())?.as_bytes())
    }
}
