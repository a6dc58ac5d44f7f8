//! Tests that take the kernel and the runtime together.

mod algorithms;
mod cuda;
mod faults;
mod faulty;
mod federation;
mod golden;
mod gossip;
mod label_flip;
mod layers;
mod noise;
mod personal;
mod personal_devices;
mod pipelines;
mod prefix;
mod same_bits;
mod shim;
mod stored;
mod trunk;
mod turn;
mod uplink;
mod weighting;

use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::{Options, Setup, Simulation};
use proptest::test_runner::{Config, RngSeed};

/// A small convolutional model for the digits, with dropout, a frozen layer and nested branches.
const TOWERS: &str = r#"model.layers = [
  { type = "conv2d", out = 4, kernel = 3, frozen = true },
  { type = "relu" },
  { type = "parallel", splits = [0, 1, 4], branches = [
    [{ type = "avg_pool2d", kernel = 2 }],
    [{ type = "conv2d", out = 6, kernel = 3, padding = 1 }, { type = "group_norm", groups = 2 },
     { type = "parallel", branches = [[{ type = "max_pool2d", kernel = 3 }], [{ type = "global_avg_pool" }]] }],
  ] },
  { type = "dropout", p = 0.2 },
  { type = "linear", out = 17 },
  { type = "tanh" },
  { type = "dropout", p = 0.1 },
  { type = "linear", out = 10 },
]"#;

fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The built-in experiment on a tenth of the digits, for one epoch a round, with those changes.
fn digits(changes: &[&str]) -> Setup {
    let small = ["data.test_fraction=0.9", "local.epochs=1", "rounds=3"];
    Setup::new(Experiment::builtin(&[&small, changes].concat()).unwrap()).unwrap()
}

fn simulate(setup: &Setup, options: Options) -> Simulation {
    let mut simulation = setup.simulation().unwrap().options(options).build().unwrap();
    for _ in 0..setup.experiment().rounds {
        assert_eq!(simulation.step().unwrap().rejected().count(), 0);
    }
    simulation
}

/// The record of each of the 20 clients of [`digits`].
fn states(simulation: &mut Simulation) -> Vec<Option<Vec<f32>>> {
    (0..20).map(|client| simulation.client_state(client).unwrap()).collect()
}
