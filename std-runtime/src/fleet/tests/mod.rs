//! The kernel's client against the real coordinator, round loop and checkpoints, with only the air simulated.

mod clipped;
mod faults;
mod flash;
mod following;
mod forgery;
mod joined;
mod keys;
mod members;
mod noise;
mod operator;
mod peer;
mod personal;
mod planned;
mod private;
mod rounds;
mod sealed;
mod sparse;
mod world;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fedkern::link::wire::{Body, Fields, Frame, Head, Incoming, Outgoing, Progress};
use tempfile::TempDir;
use world::{Air, Board, Flight, World};

use super::coordinator::Ledger;
use super::{DeviceId, FleetKey, Rules, Serve};
use crate::base::faults::{Fault, Faults};
use crate::base::{Result, Size};
use crate::experiment::{Experiment, Setup};
use crate::folder::Summary;
use crate::model::SavedModel;
use crate::model::learner::NetworkLearner;
use crate::round::checkpoint::{self, Manifest};
use crate::round::{RoundReport, Simulation};
use crate::run::{Replay, Run};

const SMALL: &str = r#"
rounds = 3
[data]
train = "builtin:digits"
test_fraction = 0.98
[clients]
count = 3
[model]
layers = [{ type = "max_pool2d", kernel = 4 }, { type = "flatten" }, { type = "linear", out = 10 }]
[local]
batch = 8
lr_decay = 0.9
[algorithm]
alpha = 0.1
"#;
const KEPT_MOMENTUM: [&str; 2] = ["local.momentum=0.5", "local.keep_state=true"];

/// A model of 2,600 bytes, which is eleven chunks.
const WIDE: &str = r#"model.layers=[{type="flatten"},{type="linear",out=10}]"#;

fn experiment(overrides: &[&str]) -> Experiment {
    Experiment::parse(SMALL, ".", &[&["eval_every=0"], overrides].concat()).unwrap()
}

fn setup(overrides: &[&str]) -> &'static Setup {
    Box::leak(Box::new(Setup::new(experiment(overrides)).unwrap()))
}

fn simulated(setup: &Setup) -> String {
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    (0..setup.experiment().rounds).for_each(|_| drop(simulation.step().unwrap()));
    format!("{:016x}", setup.network().model().digest(simulation.weights()).unwrap())
}

/// The digest of the model that each round starts from, and then the result's.
fn simulated_rounds(setup: &Setup) -> Vec<u64> {
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    let mut digests = vec![setup.network().digest().unwrap()];
    for _ in 0..setup.experiment().rounds {
        simulation.step().unwrap();
        digests.push(setup.network().model().digest(simulation.weights()).unwrap());
    }
    digests
}

fn parsed(frame: &[u8]) -> Frame<'_> {
    Frame::parse(frame).unwrap()
}

fn written(head: Head, body: Body) -> Vec<u8> {
    let mut bytes = vec![0; 5000];
    let len = Frame { head, body }.write(&mut bytes).unwrap();
    bytes[..len].into()
}

/// A whole plain message.
fn message_bytes(fields: Fields, payload: &[u8]) -> Vec<u8> {
    let mut read = |offset: usize, out: &mut [u8]| {
        out.copy_from_slice(&payload[offset..][..out.len()]);
        Ok(())
    };
    let message = Outgoing::new(fields, payload.len(), &mut read).unwrap();
    let mut bytes = vec![0; message.end() as usize];
    message.read(0, &mut read, &mut bytes).unwrap();
    bytes
}

/// The fields and the payload of a whole plain message.
fn contents(bytes: &[u8]) -> (Fields, Vec<u8>) {
    let mut message = Incoming::default();
    let mut payload = Vec::new();
    assert_eq!(message.take(0, bytes, &mut |_, bytes| payload.extend(bytes)), Progress::Whole);
    (message.fields().clone(), payload)
}

struct Fleet {
    setup: &'static Setup,
    rules: Rules,
    world: Arc<Mutex<World>>,
    folder: TempDir,
    disk_fault: Option<(usize, Fault)>,
    disk_steps: usize,
    notes: Arc<Mutex<Vec<String>>>,
    starts: u64,
}

impl Fleet {
    fn new(setup: &'static Setup) -> Self {
        Self::over(setup, 244, 0, 0.0)
    }

    fn over(setup: &'static Setup, frame_len: u16, seed: u64, trouble: f32) -> Self {
        let boards = setup.clients().holders().map(|client| Board::new(setup, client as u32, frame_len));
        let (world, folder) = (World::new(boards.collect(), seed, trouble), tempfile::tempdir().unwrap());
        let rules = Rules {
            deadline: Duration::from_secs(36_000),
            linger: Duration::from_secs(36_000),
            ..Rules::default()
        };
        Self {
            setup,
            rules,
            world,
            folder,
            disk_fault: None,
            disk_steps: 0,
            notes: Arc::default(),
            starts: 0,
        }
    }

    /// The same with a new key, and each board with its own.
    fn sealed(mut self) -> Self {
        let key = FleetKey::generate().unwrap();
        for board in &mut self.world().boards {
            board.key = Some(key.of_device(DeviceId::of_client(board.number)));
            board.reset();
        }
        self.rules.keys = vec![key];
        self
    }

    /// Gives every frame that flies from now on.
    fn record(&self) -> Arc<Mutex<Vec<Flight>>> {
        let record = Arc::new(Mutex::new(Vec::new()));
        let flights = record.clone();
        self.world().attacker = Some(Box::new(move |flight| {
            flights.lock().unwrap().push(flight.clone());
            vec![flight]
        }));
        record
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn path(&self) -> PathBuf {
        self.folder.path().into()
    }

    fn serve(&mut self) -> Result<Summary> {
        self.serve_with(|_, _| {})
    }

    /// Starts or resumes the run. After each round it checks the invariant, and calls `between`.
    fn serve_with(&mut self, mut between: impl FnMut(&RoundReport, &mut World)) -> Result<Summary> {
        let (setup, path, notes) = (self.setup, self.path(), self.notes.clone());
        let (air, faults) = (Box::new(Air(self.world.clone())), Faults::watch(&path, self.disk_fault.take()));
        let notes = Arc::new(move |note: &str| notes.lock().unwrap().push(note.into()));
        self.starts += 1;
        let open = |simulation| Run::resume(setup, simulation, &path, None);
        let outcome = Serve::start(
            setup,
            setup.simulation()?,
            self.rules.clone(),
            air,
            notes,
            0xfeed_0000 + self.starts,
            open,
        )?
        .finish(|report, _| {
            let world = &mut *self.world.lock().unwrap();
            check_invariant(setup, &path, report, world);
            between(report, world);
        });
        self.disk_steps = faults.steps();
        outcome
    }

    fn noted(&self, words: &str) -> bool {
        self.notes.lock().unwrap().iter().any(|note| note.contains(words))
    }

    /// Checks that the coordinator and every board that is on ended on that digest.
    fn assert_ends_on(&self, summary: &Summary, digest: &str) {
        assert_eq!(summary.digest, digest);
        for board in self.world().boards.iter().filter(|board| board.is_on) {
            assert_eq!(board.result.map(|digest| format!("{digest:016x}")).as_deref(), Some(digest));
        }
    }

    fn replayed(&self) -> String {
        let (setup, out) = (self.setup, tempfile::tempdir().unwrap());
        let _no_syncs = Faults::watch(out.path(), None);
        let run = Run::new(setup, setup.simulation().unwrap().build().unwrap(), Some(out.path())).unwrap();
        run.replaying(Replay::open(self.path(), setup).unwrap()).finish(|_, _| {}).unwrap().digest
    }
}

/// On the disk, the server's state is the mean of its members' states, and each board that was accepted in this
/// round holds its own state bit for bit.
fn check_invariant(setup: &Setup, run: &Path, report: &RoundReport, world: &mut World) {
    let parameters = setup.network().weights().len();
    if setup.algorithm().client_state_len(parameters) == 0 || setup.data().train.len() == 0 {
        return;
    }
    // A simulation's records hold personal weights, so it cannot open these. Those tests compare every bit instead.
    if setup.has_personal_weights() {
        return;
    }
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(run.join(checkpoint::FOLDER)).unwrap().flatten() {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let mut mirrored = setup.experiment().clone();
    mirrored.local.keep_state = false;
    let learner = NetworkLearner::new(setup.network().clone(), mirrored.training().unwrap()).unwrap();
    let clients = Arc::new(setup.clients().clone());
    let saved = Simulation::builder(learner, setup.network().weights(), setup.data().train.clone(), clients);
    let mut saved =
        saved.shared_algorithm(mirrored.algorithm(setup.clients().len(), &[]).unwrap()).build().unwrap();
    let mut manifest = Manifest::read(copy.path()).unwrap().unwrap();
    let Ledger { members, .. } = manifest.take_json("fleet").unwrap();
    saved.open(copy.path(), u64::MAX, Some(&mut manifest)).unwrap();
    assert_eq!(saved.round(), report.round);

    let mut mean = vec![0.0; parameters];
    for &client in &members {
        let Some(state) = saved.client_state(client).unwrap() else { continue };
        mean.iter_mut().zip(&state).for_each(|(mean, &own)| *mean += f64::from(own) / members.len() as f64);
        let board = world.boards.iter_mut().find(|board| board.client.number() == Some(client));
        if let Some((round, cached)) = board.and_then(Board::cached) {
            let counted = round == report.round && report.accepted().any(|outcome| outcome.client == client);
            assert!(!counted || cached == state, "client {client} has drifted in round {round}");
        }
    }
    let scale = mean.iter().fold(0.0, |largest: f64, mean| largest.max(mean.abs()));
    let worst = mean
        .iter()
        .zip(saved.server_state())
        .map(|(mean, &h)| (mean - f64::from(h)).abs())
        .fold(0.0, f64::max);
    assert!(scale > 1e-4 && worst < 1e-4 * scale, "round {}: off by {worst} in {scale}", report.round);
}
