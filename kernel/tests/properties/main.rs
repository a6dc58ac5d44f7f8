//! Seeded property tests of the kernel's public interface, on random models.

mod backward;
mod class_weights;
mod layers;
mod micro_steps;
mod models;
mod no_heap;
mod personal;
mod refusals;
mod scores;
mod training;
mod uploads;

use fedkern::{Purpose, Stream};
use proptest::test_runner::{Config, RngSeed};

fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Values in [−1, 1).
fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut stream = Stream::new(seed, Purpose::User, 0, 0);
    (0..len).map(|_| 2.0 * stream.uniform() - 1.0).collect()
}
