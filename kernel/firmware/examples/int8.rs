//! Trains the head of an int8 model with FedDyn: once from samples, and once from features that were stored in their
//! place. Both end on the digest of `fedkern run`. It also prints what the trunk and the stack take.
//!
//! `MODEL_DIR` names a folder with a `model.rs` from `fedkern export --start`, and the run's rows as `samples.csv`.

#![no_std]
#![no_main]

#[allow(dead_code)]
mod model {
    include!(concat!(env!("MODEL_DIR", "set MODEL_DIR to the folder of an exported model.rs"), "/model.rs"));
}
#[path = "../src/bin/train/server.rs"]
mod server;

use fedkern::{Model, Result, Samples, Simd, Table, Trainer, Turn, Vector};
use fedkern_firmware::board::println;
use fedkern_firmware::probe;
use model::{ARENA_LEN, FEATURES_LEN, HEAD, HEAD_ARENA_LEN, MODEL, RULE, SEED, TRAINING, TRUNK, WEIGHTS};
use server::Server;

const ROUNDS: u32 = 2;
const DEVICES: usize = 3;
/// Of each device.
const ROWS: usize = 4;
const TRAINED: usize = MODEL.trained_len();
const SAMPLE_LEN: usize = MODEL.input_shape().len();

/// Each device's readings and labels, in flash.
static SAMPLES: [(&[u8], &[u8]); DEVICES] = include!(concat!(env!("OUT_DIR"), "/given.rs"));

/// A device's rows as the trunk's own bytes, which take a quarter of the room of floats.
struct StoredFeatures {
    bytes: [[i8; FEATURES_LEN]; ROWS],
    labels: [u8; ROWS],
}

impl StoredFeatures {
    const EMPTY: Self = Self { bytes: [[0; _]; _], labels: [0; _] };
}

impl Samples for StoredFeatures {
    fn len(&self) -> usize {
        ROWS
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> Result<()> {
        for (feature, &byte) in features.iter_mut().zip(&self.bytes[row]) {
            *feature = (f32::from(byte) - f32::from(model::FEATURE_ZERO_POINT)) * model::FEATURE_SCALE;
        }
        target[0] = f32::from(self.labels[row]);
        Ok(())
    }
}

/// Runs the trunk once on each of a device's samples. No trainer needs the arena yet, so it is the scratch.
#[inline(never)]
fn store_features(device: usize, stored: &mut StoredFeatures, arena: &mut [f32]) -> Result<()> {
    static mut SAMPLE: [f32; SAMPLE_LEN] = [0.0; SAMPLE_LEN];
    // SAFETY: this does not call itself, and nothing else can name it.
    let sample = unsafe { &mut *&raw mut SAMPLE };
    let mut features = [0.0; FEATURES_LEN];
    let (readings, labels) = SAMPLES[device];
    for (bytes, readings) in stored.bytes.iter_mut().zip(readings.chunks(SAMPLE_LEN)) {
        sample.iter_mut().zip(readings).for_each(|(value, &reading)| *value = f32::from(reading));
        MODEL.features(Simd::best(), sample, &mut features, arena)?;
        for (byte, feature) in bytes.iter_mut().zip(features) {
            // The number that is cast is positive, so the cast rounds it down.
            let above_least = feature / model::FEATURE_SCALE + f32::from(model::FEATURE_ZERO_POINT) + 128.5;
            *byte = (above_least as i32 - 128) as i8;
        }
    }
    stored.labels.copy_from_slice(labels);
    Ok(())
}

/// Plays the server and each device, and gives the digest that they end on.
#[inline(never)]
fn federate(model: Model, arena: &mut [f32], devices: &mut [impl Samples; DEVICES]) -> Result<u64> {
    static mut STATES: [[f32; TRAINED]; DEVICES] = [[0.0; TRAINED]; DEVICES];
    static mut SERVER: Server = Server::EMPTY;
    // SAFETY: this does not call itself, and nothing else can name them.
    let (states, server) = unsafe { (&mut *&raw mut STATES, &mut *&raw mut SERVER) };
    states.as_flattened_mut().fill(0.0);
    server.start_from(&WEIGHTS);

    let mut trainer = Trainer::new(model, TRAINING, Simd::best(), arena)?;
    for round in 1..=ROUNDS {
        server.round(|client, weights, upload| {
            trainer.write(Vector::Weights, 0, weights)?;
            trainer.write(Vector::Correction, 0, &states[client])?;
            RULE.begin(&mut trainer, Turn { seed: SEED, round, client: client as u32 }, ROWS, &mut ())?;
            while trainer.step(&mut devices[client])? {}
            RULE.finish(&mut trainer, &mut ())?;
            trainer.read(Vector::Correction, 0, &mut states[client])?;
            trainer.read(Vector::Weights, 0, upload)
        })?;
    }
    model.digest(&server.model)
}

fn train(arena: &mut [f32]) -> Result<()> {
    let table = |device: usize| Table::new(ROWS, SAMPLES[device].0, SAMPLES[device].1);
    println!("digest {:016x}", federate(MODEL, arena, &mut [table(0)?, table(1)?, table(2)?])?);

    static mut STORED: [StoredFeatures; DEVICES] = [StoredFeatures::EMPTY; DEVICES];
    // SAFETY: this runs once, and nothing else can name them.
    let stored = unsafe { &mut *&raw mut STORED };
    for (device, stored) in stored.iter_mut().enumerate() {
        store_features(device, stored, arena)?;
    }
    println!("features-digest {:016x}", federate(HEAD, &mut arena[..HEAD_ARENA_LEN], stored)?);
    Ok(())
}

/// The instructions from one sample's floats to its features.
#[inline(never)]
fn count_trunk(scratch: &mut [f32]) -> Result<u32> {
    for (value, &reading) in TRUNK.input(scratch)?.iter_mut().zip(SAMPLES[0].0) {
        *value = (f32::from(reading) - model::MEAN[0]) / model::STD[0];
    }
    let mut features = [0.0; FEATURES_LEN];
    let (outcome, instructions) = probe::instructions(|| TRUNK.run(Simd::best(), scratch, &mut features));
    outcome.map(|()| instructions)
}

fn run() -> Result<()> {
    static mut ARENA: [f32; ARENA_LEN] = [0.0; ARENA_LEN];
    // SAFETY: this runs once, and nothing else can name it.
    let arena = unsafe { &mut *&raw mut ARENA };
    let (outcome, stack) = probe::stack(&mut || train(arena));
    outcome?;
    println!("stack {stack}");
    println!("instructions {}", count_trunk(arena)?);
    Ok(())
}

fedkern_firmware::program!(run);
