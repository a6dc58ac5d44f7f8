//! The round loop, with real devices as its clients.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::backend::Devices;
use super::coordinator::Coordinator;
use super::id::unique_number;
use super::roster::Roster;
use super::setup::{check_clients, check_model};
use super::{Hub, Notes, Rules, Transport, privacy};
use crate::base::sync::lock;
use crate::base::{Error, Result};
use crate::experiment::{AlgorithmName, Experiment, Guarantee, Setup};
use crate::folder::{Folder, Metrics, Summary};
use crate::model::SavedModel;
use crate::round::{RoundReport, Simulation, SimulationBuilder, UplinkSettings};
use crate::run::Run;

/// A [`Run`] whose clients are devices: what `fedkern serve` does.
///
/// Each round is in the checkpoint before any device hears that its update counted, so the process may be killed
/// at any time and resumed. [`FleetStatus`](super::FleetStatus) reads from its folder how it is doing.
///
/// In a private run the cohorts and the noise follow a secret from the system, which the checkpoint's folder keeps, and
/// [`Rules::min_answers`] must be 0.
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
#[derive(derive_more::Debug)]
pub struct Serve<'a> {
    run: Run<'a>,
    #[debug(skip)]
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
        Self::new_with(setup, setup.simulation()?, rules, transport, notes, folder)
    }

    /// The same for the parts of a simulation, from [`Setup::simulation`], such as an algorithm of your own.
    ///
    /// Devices can follow one that has a [`client_rule`](crate::algorithm::Algorithm::client_rule), one whose clients
    /// have neither state nor correction, and one whose correction has a scale of 0.
    pub fn new_with(
        setup: &'a Setup,
        parts: SimulationBuilder,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        folder: Option<&Path>,
    ) -> Result<Self> {
        let open = |simulation| Run::new(setup, simulation, folder);
        Self::start(setup, parts, rules, transport, notes, unique_number(), open)
    }

    /// As [`Run::resume`].
    pub fn resume(
        setup: &'a Setup,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        folder: impl AsRef<Path>,
    ) -> Result<Self> {
        Self::resume_with(setup, setup.simulation()?, rules, transport, notes, folder)
    }

    /// Resumes what [`new_with`](Self::new_with) started.
    pub fn resume_with(
        setup: &'a Setup,
        parts: SimulationBuilder,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        folder: impl AsRef<Path>,
    ) -> Result<Self> {
        let open = |simulation| Run::resume(setup, simulation, folder.as_ref(), None);
        Self::start(setup, parts, rules, transport, notes, unique_number(), open)
    }

    /// Refuses what [`new`](Self::new) would refuse in an experiment or its rules, before any transport is opened.
    pub fn check(setup: &Setup, rules: &Rules) -> Result<()> {
        Self::check_with(setup, &setup.uplink.settings, rules)
    }

    /// A program may have given its simulation another `uplink` than the experiment's.
    fn check_with(setup: &Setup, uplink: &UplinkSettings, rules: &Rules) -> Result<()> {
        check_algorithm(setup.experiment())?;
        check_no_attack(uplink)?;
        if uplink.privacy.is_some() {
            privacy::check_rules(rules)?;
        }
        let numbers = client_numbers(setup);
        let wait_for = rules.wait_for.unwrap_or(1);
        check_clients(setup.clients().len())?;
        check_model(&setup.network().model())?;
        let most = rules.most_devices(numbers.len());
        if most == 0 {
            return Err(Error::fleet("the list of devices has none that has not retired"));
        }
        let whose = if most < numbers.len() { "listed devices" } else { "clients of the experiment" };
        for (what, count, least) in [("devices to wait for", wait_for, 1), ("answers", rules.min_answers, 0)]
        {
            if !(least..=most).contains(&count) {
                return Err(Error::fleet(format_args!(
                    "the number of {what} is {count}, but must be from {least} to the {most} {whose}"
                )));
            }
        }
        let roster = Roster::new(&numbers, rules.devices.clone())?;
        if rules.keys.is_empty() {
            let named = |reason| Error::fleet(format_args!("in the list of devices, {reason}"));
            roster.check_needs_no_key().map_err(named)?;
        }
        Ok(())
    }

    /// A checkpoint's own number for the run replaces `run_id`.
    pub(super) fn start(
        setup: &'a Setup,
        mut parts: SimulationBuilder,
        rules: Rules,
        transport: Box<dyn Transport>,
        notes: Notes,
        run_id: u64,
        open: impl FnOnce(Simulation) -> Result<Run<'a>>,
    ) -> Result<Self> {
        Self::check_with(setup, &parts.federation.uplink.settings, &rules)?;
        let numbers = client_numbers(setup);
        let roster = Roster::new(&numbers, rules.devices.clone())?;
        let wait_for = rules.wait_for.unwrap_or(rules.most_devices(numbers.len()));
        parts.options.state_memory = rules.state_memory.or(parts.options.state_memory);
        parts.first_come = rules.first_come;
        let coordinator = Coordinator::new(run_id, setup.fingerprint(), roster, rules.clone());
        let rounds = setup.experiment().rounds;
        let hub = Arc::new(Mutex::new(Hub::new(coordinator, transport, wait_for, rounds, notes.clone())));

        // A coordinator may hold no rows, so its setup cannot tell who is there to be drawn.
        let federation = &mut parts.federation;
        let asked = setup.experiment().clients.per_round;
        if federation.per_round == 0 {
            federation.per_round = asked.unwrap_or(numbers.len());
        }
        federation.holders = numbers;
        let training = setup.experiment().training()?;
        let simulation = parts.build_on(|federation, options| {
            Ok(Box::new(Devices::new(hub.clone(), training, federation, options)?))
        })?;
        let guarantee = Guarantee::of(&simulation, rounds);
        let run = open(simulation)?.checkpoint_every(Duration::ZERO);
        run.notes().iter().for_each(|note| notes(note));
        if let Some(guarantee) = guarantee {
            privacy::notes(&guarantee, setup, &rules, &run.folder()).iter().for_each(|note| notes(note));
        }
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
        let outcome = self.run.finish(watch).and_then(|summary| {
            // The run has let go of its folder, but devices may still enrol.
            let _held = Folder::lock(&folder)?;
            let model = SavedModel::open(folder.join(SavedModel::FILE))?;
            match lock(&self.hub).farewell(summary.rounds, &model.network) {
                Ok(()) | Err(Error::Stopped { .. }) => Ok(summary),
                Err(error) => Err(error),
            }
        });
        lock(&self.hub).end(outcome.as_ref().err());
        outcome
    }
}

/// The numbers that devices can get: those of the simulator's clients.
fn client_numbers(setup: &Setup) -> Vec<u32> {
    let clients = setup.clients();
    let has_rows = setup.data().train.len() > 0;
    (0..clients.len())
        .filter(|&client| !has_rows || !clients.rows(client).is_empty())
        .map(|client| client as u32)
        .collect()
}

pub(super) fn check_algorithm(experiment: &Experiment) -> Result<()> {
    let refused = match experiment.algorithm.name {
        AlgorithmName::Gossip => "gossip",
        AlgorithmName::Central => "central",
        AlgorithmName::Local => "local",
        _ => return Ok(()),
    };
    let reason = format!("a fleet runs feddyn, fedavg, fedprox, scaffold or fedpaq, not {refused}");
    Err(Error::setting("algorithm.name", reason))
}

fn check_no_attack(uplink: &UplinkSettings) -> Result<()> {
    if uplink.attack.is_none() {
        return Ok(());
    }
    Err(Error::setting("attack", "is for simulated clients, and a fleet's are real; `fedkern run` takes it"))
}
