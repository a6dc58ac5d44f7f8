//! The round loop, with real devices as its clients.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fedkern::link::wire::{Field, Fields, StateSource};

use super::backend::{Devices, Remote};
use super::coordinator::Coordinator;
use super::id::unique_number;
use super::roster::Roster;
use super::setup::{check_clients, check_model};
use super::{Hub, Notes, Rules, Transport};
use crate::base::sync::lock;
use crate::base::{Error, Options, Result};
use crate::experiment::{AlgorithmName, Experiment, Setup};
use crate::folder::{Metrics, Summary};
use crate::model::SavedModel;
use crate::round::RoundReport;
use crate::run::Run;

/// A [`Run`] whose clients are devices: what `fedkern serve` does.
///
/// Each round is in the checkpoint before any device hears that its update counted, so the process may be killed
/// at any time and resumed.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use fedkern_runtime::fleet::{Rules, Serve, Transport};
/// use fedkern_runtime::{Setup, experiment::Experiment};
///
/// fn serve(experiment: Experiment, radio: Box<dyn Transport>) -> fedkern_runtime::Result<String> {
///     let setup = Setup::for_coordinator(experiment)?;
///     let notes = Arc::new(|note: &str| eprintln!("{note}"));
///     let serve = Serve::resume(&setup, Rules::default(), radio, notes, "runs/fleet")?;
///     Ok(serve.finish(|_, _| {})?.digest)
/// }
/// ```
pub struct Serve<'a> {
    run: Run<'a>,
    hub: Arc<Mutex<Hub>>,
}

impl<'a> Serve<'a> {
    /// As [`Run::new`]. It serves feddyn, fedavg, fedprox, scaffold and fedpaq, and refuses other algorithms.
    pub fn new(
        setup: &'a Setup,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        folder: Option<&Path>,
    ) -> Result<Self> {
        Self::start(setup, rules, transport, notes, unique_number(), |simulation| {
            Run::new(setup, simulation, folder)
        })
    }

    /// As [`Run::resume`].
    pub fn resume(
        setup: &'a Setup,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        folder: impl AsRef<Path>,
    ) -> Result<Self> {
        let folder = folder.as_ref();
        let open = |simulation| Run::resume(setup, simulation, folder, None);
        Self::start(setup, rules, transport, notes, unique_number(), open)
    }

    /// Refuses what [`new`](Self::new) would refuse in an experiment or its rules, before any transport is opened.
    pub fn check(setup: &Setup, rules: &Rules) -> Result<()> {
        state_source(setup.experiment())?;
        let (seats, wait_for) = (seats(setup), rules.wait_for.unwrap_or(1));
        check_clients(setup.clients().len())?;
        check_model(&setup.network().model())?;
        let most = rules.most_devices(seats.len());
        if most == 0 {
            return Err(Error::fleet("the list of devices has none that has not retired"));
        }
        let whose = if most < seats.len() { "listed devices" } else { "clients of the experiment" };
        for (what, count, least) in [("devices to wait for", wait_for, 1), ("answers", rules.min_answers, 0)]
        {
            if !(least..=most).contains(&count) {
                return Err(Error::fleet(format_args!(
                    "the number of {what} is {count}, but must be from {least} to the {most} {whose}"
                )));
            }
        }
        Roster::new(&seats, rules.devices.clone()).map(drop)
    }

    /// A checkpoint's own number for the run replaces `run_id`.
    pub(super) fn start(
        setup: &'a Setup,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        run_id: u64,
        open: impl FnOnce(crate::round::Simulation) -> Result<Run<'a>>,
    ) -> Result<Self> {
        Self::check(setup, &rules)?;
        let (experiment, seats) = (setup.experiment(), seats(setup));
        let roster = Roster::new(&seats, rules.devices.clone())?;
        let wait_for = rules.wait_for.unwrap_or(rules.most_devices(seats.len()));
        let options = Options { state_memory: rules.state_memory, ..Options::default() };
        let coordinator = Coordinator::new(run_id, setup.fingerprint(), roster, rules);
        let hub = Arc::new(Mutex::new(Hub::new(coordinator, transport, wait_for, notes)));

        let (source, quantizer) = (state_source(experiment)?, experiment.quantizer()?);
        let settings = Fields::EMPTY
            .with(Field::Seed, experiment.seed)
            .with(Field::Pull, setup.algorithm().correction_scale().unwrap_or(0.0).to_bits())
            .with(Field::State, source as u8)
            .with(Field::Levels, quantizer.map_or(0, |quantizer| quantizer.levels()))
            .with(Field::Bucket, quantizer.map_or(0, |quantizer| quantizer.bucket() as u64));
        let remote = Remote { hub: hub.clone(), settings, source, training: experiment.training()? };
        let devices = Box::new(Devices { remote, cpu: crate::round::Cpu::new(&options)? });
        let simulation = setup.simulation()?.options(options).build_remote(
            devices,
            seats,
            experiment.clients.per_round,
        )?;
        let run = open(simulation)?.checkpoint_every(Duration::ZERO);
        lock(&hub).open(&run.folder(), run.round())?;
        Ok(Self { run, hub })
    }

    /// Once `flag` is set, it gives up the open round and ends with [`Error::Stopped`].
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        lock(&self.hub).stop = flag;
        self
    }

    /// The number of rounds that are done.
    pub fn round(&self) -> u32 {
        self.run.round()
    }

    /// The output folder.
    pub fn folder(&self) -> PathBuf {
        self.run.folder()
    }

    /// As [`Run::finish`]. It then hands the result to the devices, for at most [`Rules::linger`].
    pub fn finish(self, watch: impl FnMut(&RoundReport, &Metrics)) -> Result<Summary> {
        let folder = self.folder();
        let summary = self.run.finish(watch)?;
        let model = SavedModel::open(folder.join(SavedModel::FILE))?;
        match lock(&self.hub).farewell(summary.rounds, model.network.weights()) {
            Ok(()) | Err(Error::Stopped { .. }) => Ok(summary),
            Err(error) => Err(error),
        }
    }
}

impl std::fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Serve").field("run", &self.run).finish_non_exhaustive()
    }
}

/// The numbers that devices can get: those of the simulator's clients.
fn seats(setup: &Setup) -> Vec<u32> {
    let (clients, has_rows) = (setup.clients(), setup.data().train.len() > 0);
    (0..clients.len())
        .filter(|&client| !has_rows || !clients.rows(client).is_empty())
        .map(|client| client as u32)
        .collect()
}

pub(super) fn state_source(experiment: &Experiment) -> Result<StateSource> {
    let refused = match experiment.algorithm.name {
        AlgorithmName::FedDyn => return Ok(StateSource::Cached),
        AlgorithmName::Scaffold => return Ok(StateSource::Fetched),
        AlgorithmName::FedAvg | AlgorithmName::FedProx | AlgorithmName::FedPaq => {
            return Ok(StateSource::Zero);
        }
        AlgorithmName::Gossip => "gossip",
        AlgorithmName::Central => "central",
    };
    let reason = format!("a fleet runs feddyn, fedavg, fedprox, scaffold or fedpaq, not {refused}");
    Err(Error::setting("algorithm.name", reason))
}
