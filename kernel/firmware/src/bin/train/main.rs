//! Trains with FedDyn from a `static` arena, and ends on the digest that `fedkern run` gives for the same experiment.
//!
//! [`local_update`] is a device's whole part. So that the example needs no network, the chip plays both devices
//! and the [`server`].

#![cfg_attr(target_os = "none", no_std, no_main)]

#[allow(dead_code)]
#[rustfmt::skip]
#[cfg_attr(not(feature = "towers"), path = "dense.rs")]
#[cfg_attr(feature = "towers", path = "towers.rs")]
mod model;
mod server;

use fedkern::{Result, Samples, Simd, Table, Trainer, Turn, Vector};
use fedkern_firmware::board::println;
use model::{ARENA_LEN, MODEL, RULE, SEED, TRAINING, WEIGHTS};
use server::Server;

const ROUNDS: u32 = 8;
const DEVICES: usize = 2;
const TRAINED: usize = MODEL.trained_len();

/// Each device's pixels and labels, in flash. `build.rs` takes them from `experiments/samples.csv`.
static SAMPLES: [(&[u8], &[u8]); DEVICES] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));

/// Trains from the server's `model`. Afterwards the trainer's weights are the upload, and `state` is the new gₖ.
fn local_update(
    trainer: &mut Trainer,
    turn: Turn,
    samples: &mut dyn Samples,
    model: &[f32],
    state: &mut [f32],
) -> Result<()> {
    trainer.write(Vector::Weights, 0, model)?;
    trainer.write(Vector::Correction, 0, state)?;
    RULE.begin(trainer, turn, samples.len(), &mut ())?;
    while trainer.step(samples)? {
        // One batch is done: feed the watchdog, or yield to another task.
    }
    RULE.finish(trainer, &mut ())?;
    // A real device keeps this only once the server has accepted its upload.
    trainer.read(Vector::Correction, 0, state)
}

fn run() -> Result<()> {
    // If the chip has too little RAM for these, linking fails.
    static mut ARENA: [f32; ARENA_LEN] = [0.0; ARENA_LEN];
    static mut STATES: [[f32; TRAINED]; DEVICES] = [[0.0; TRAINED]; DEVICES];
    static mut SERVER: Server = Server::EMPTY;
    // SAFETY: this runs once, and nothing else can name them.
    let (arena, states, server) =
        unsafe { (&mut *&raw mut ARENA, &mut *&raw mut STATES, &mut *&raw mut SERVER) };

    let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), arena)?;
    server.start_from(&WEIGHTS);
    for round in 1..=ROUNDS {
        server.round(|client, model, upload| {
            let (pixels, labels) = SAMPLES[client];
            let turn = Turn { seed: SEED, round, client: client as u32 };
            let mut samples = Table::new(labels.len(), pixels, labels)?;
            local_update(&mut trainer, turn, &mut samples, model, &mut states[client])?;
            trainer.read(Vector::Weights, 0, upload)
        })?;
    }
    println!("simd {}", trainer.simd());
    println!("digest {:016x}", MODEL.digest(&server.model)?);
    Ok(())
}

fedkern_firmware::program!(run);
