//! Personal models outside the simulator: by hand from an export, and through `join`.
//!
//! The firmware's `personal.rs` is the export of its `personal.toml`, and `personal.digests` has what the simulator gives
//! each of its clients. `.ci/fleet` holds a chip and C clients to those. `UPDATE_EXPORTS=1` renews both.

#[allow(dead_code)]
#[rustfmt::skip]
#[path = "../../kernel/firmware/src/bin/client/personal.rs"]
mod model;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fedkern::{Error, FineTuning, Simd, Turn};
use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::fleet::{Join, Packet, Rules, Serve, Transport};
use fedkern_runtime::learner::Rows;
use fedkern_runtime::{SavedModel, Setup};

use crate::simulate;

const CLIENTS: u32 = 3;

fn firmware(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernel/firmware").join(path)
}

fn setup(overrides: &[&str]) -> Setup {
    Setup::new(Experiment::load(firmware("experiments/personal.toml"), overrides).unwrap()).unwrap()
}

fn rows_of(setup: &Setup, client: u32) -> Rows<'_> {
    Rows::new(&setup.data().train, setup.clients().rows(client as usize))
}

#[test]
fn the_firmwares_export_and_digests_are_current() {
    let setup = setup(&[]);
    let start = setup.saved_model(setup.network().weights()).unwrap();
    let source = Export::new(start, setup.experiment().clone()).source(Language::Rust).unwrap();
    let mut simulation = simulate(&setup, Default::default());
    let line = |client| {
        let weights = setup.personalized_weights(&mut simulation, client).unwrap();
        format!("client{client} {:016x}\n", setup.network().model().digest(&weights).unwrap())
    };
    let digests = String::from_iter((0..CLIENTS).map(line));
    for (path, text) in [("src/bin/client/personal.rs", source), ("experiments/personal.digests", digests)] {
        if env::var_os("UPDATE_EXPORTS").is_some() {
            fs::write(firmware(path), &text).unwrap();
        }
        assert!(fs::read_to_string(firmware(path)).unwrap().lines().eq(text.lines()), "{path}");
    }
}

#[test]
fn an_exported_fine_tuning_ends_on_the_simulators_bits() {
    let setup = setup(&[]);
    assert_eq!(model::TRAINING, setup.experiment().training().unwrap());
    assert_eq!(model::MODEL.fingerprint(model::LABELS), setup.fingerprint());
    let mut simulation = simulate(&setup, Default::default());
    let mut arena = [f32::NAN; model::TUNING_ARENA_LEN];
    for client in 0..CLIENTS {
        let own = simulation.client_weights(client).unwrap();
        let mut trainer = model::TUNING.start(&own, Simd::best(), &mut arena).unwrap();
        trainer.run(Turn { seed: model::SEED, round: 5, client }, &mut rows_of(&setup, client)).unwrap();
        let mut tuned = own.clone();
        model::TUNING.finish(&trainer, &mut tuned).unwrap();

        assert_eq!(tuned, setup.personalized_weights(&mut simulation, client).unwrap());
        assert_eq!(trainer.digest(), model::MODEL.digest(&tuned));
        let shared = model::MODEL.shared_len();
        assert!(tuned[..shared] == own[..shared] && tuned[shared..] != own[shared..]);
    }
}

#[test]
fn a_fine_tuning_refuses_what_does_not_fit() {
    use fedkern::{Layer, Model, Shape};
    use model::{MODEL, TUNED_LAYERS, TUNING, TUNING_TRAINING, WEIGHTS};

    const OTHER: Model = fedkern::model![Layer::input(Shape::new([64])), Layer::linear(10)];
    let mut arena = vec![0.0; 2 * model::TUNING_ARENA_LEN];
    let short = &mut arena[..model::TUNING_ARENA_LEN - 1];
    assert!(matches!(TUNING.start(&WEIGHTS, Simd::best(), short), Err(Error::ShortBuffer { .. })));
    assert!(matches!(TUNING.start(&WEIGHTS[1..], Simd::best(), &mut arena), Err(Error::Length { .. })));
    let frozen = vec![0.0; TUNED_LAYERS.frozen_len()];
    for (model, layers) in [(MODEL, OTHER), (TUNED_LAYERS.with_frozen(&frozen), MODEL)] {
        let tuning = FineTuning::new(model, layers, TUNING_TRAINING);
        let outcome = tuning.start(&WEIGHTS[..model.trained_len()], Simd::best(), &mut arena);
        assert!(matches!(outcome, Err(Error::Order { .. })));
    }
    // With no more layers frozen, nothing is copied.
    assert_eq!(FineTuning::new(MODEL, MODEL, TUNING_TRAINING).arena_len(), TUNING_TRAINING.arena_len(&MODEL));
}

/// One end of a link between threads, which sends each frame to all the other ends.
struct Line {
    started: Instant,
    inbox: Receiver<Vec<u8>>,
    others: Vec<Sender<Vec<u8>>>,
}

impl Transport for Line {
    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn receive(&mut self, until: u64) -> fedkern_runtime::Result<Option<Packet>> {
        assert!(self.now() < 120_000, "the fleet is stuck");
        let wait = Duration::from_millis(until.saturating_sub(self.now()));
        Ok(self.inbox.recv_timeout(wait).ok().map(|frame| Packet::new("line", frame)))
    }

    fn send(&mut self, frame: &[u8]) -> fedkern_runtime::Result<()> {
        // A device that has finished no longer listens.
        self.others.iter().for_each(|other| drop(other.send(frame.into())));
        Ok(())
    }
}

#[test]
fn join_saves_the_runs_model_and_its_own() {
    // The coordinator's class weights replace the devices' list.
    let cases: [(&[&str], &[&str]); 2] =
        [(&[], &[]), (&["local.class_weights=balanced", "personalize.epochs=0"], &["personalize.epochs=0"])];
    for (served, joined) in cases {
        let (served, joined) = (setup(served), setup(joined));
        let folder = tempfile::tempdir().unwrap();
        let state = |client| folder.path().join(format!("state{client}"));
        let started = Instant::now();
        let (up, inbox) = channel();
        let mut hub = Line { started, inbox, others: Vec::new() };
        thread::scope(|scope| {
            for client in 0..CLIENTS {
                let (down, inbox) = channel();
                hub.others.push(down);
                let mut line = Line { started, inbox, others: vec![up.clone()] };
                let join = Join::new(&joined, Some(client), None, Some(&state(client))).unwrap();
                scope.spawn(move || join.run(&mut line, Arc::new(|_| {})).unwrap());
            }
            let mut rules = Rules::default();
            rules.check_in = Duration::from_millis(10);
            let run = folder.path().join("run");
            let serve = Serve::new(&served, rules, Box::new(hub), Arc::new(|_| {}), Some(&run)).unwrap();
            serve.finish(|_, _| {}).unwrap();
        });

        let weights = |path: PathBuf| SavedModel::open(path).unwrap().network.weights().to_vec();
        let mut simulation = simulate(&served, Default::default());
        for client in 0..CLIENTS {
            assert_eq!(weights(state(client)), weights(folder.path().join("run")));
            let own = served.personalized_weights(&mut simulation, client).unwrap();
            assert_eq!(weights(state(client).join("personal.safetensors")), own);
        }
    }
}
