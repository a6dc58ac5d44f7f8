//! The noise and the cohorts of a private run have the distributions that its ε counts on.
//!
//! Each bound is one that true draws would pass for all but one seed in a thousand, or fewer.

use std::f64::consts::TAU;

use fedkern_runtime::Simulation;
use fedkern_runtime::simulation::RoundReport;

use crate::digits;

const IDLE: [&str; 2] = ["algorithm.name=fedavg", "local.lr=0"];
const PRIVATE: [&str; 2] = ["privacy.clip=0.5", "privacy.noise=1.3"];
/// That of the noise in one sum.
const DEVIATION: f64 = 0.5 * 1.3;
/// The standard errors by which an estimate may be off.
const ERRORS: f64 = 4.0;

fn idle_run(changes: &[&[&str]]) -> Simulation {
    digits(&[&IDLE[..], &changes.concat()].concat()).simulation().unwrap().build().unwrap()
}

/// A round's report, and how it moved each weight.
fn change(
    simulation: &mut Simulation,
    step: impl FnOnce(&mut Simulation) -> fedkern_runtime::Result<RoundReport>,
) -> (RoundReport, Vec<f64>) {
    let before = simulation.weights().to_vec();
    let report = step(simulation).unwrap();
    let pairs = simulation.weights().iter().zip(before);
    (report, pairs.map(|(&after, before)| f64::from(after) - f64::from(before)).collect())
}

fn in_units_of(deviation: f64, values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value / deviation).collect()
}

/// The standard normal's distribution function, by its series.
fn share_below(x: f64) -> f64 {
    let mut term = x;
    let mut sum = 0.0;
    let mut odd = 1.0;
    while sum + term != sum {
        sum += term;
        odd += 2.0;
        term *= x * x / odd;
    }
    0.5 + sum * (-x * x / 2.0).exp() / TAU.sqrt()
}

/// Anderson and Darling's distance from the standard normal. It weighs the tails more than Kolmogorov's does.
fn anderson_darling(values: &[f64]) -> f64 {
    let mut shares = Vec::from_iter(values.iter().map(|&value| share_below(value)));
    shares.sort_by(f64::total_cmp);
    let pairs = shares.iter().zip(shares.iter().rev());
    let terms = pairs.zip(0..).map(|((low, high), rank)| f64::from(2 * rank + 1) * (low * (1.0 - high)).ln());
    let count = values.len() as f64;
    -count - terms.sum::<f64>() / count
}

/// Holds the mean of independent `terms` to that of their distribution, which has that variance.
fn assert_mean(what: &str, terms: impl ExactSizeIterator<Item = f64>, expected: f64, variance: f64) {
    let count = terms.len() as f64;
    let mean = terms.sum::<f64>() / count;
    assert!((mean - expected).abs() < ERRORS * (variance / count).sqrt(), "{what} is {mean}, not {expected}");
}

fn assert_share(what: &str, trials: impl ExactSizeIterator<Item = bool>, chance: f64) {
    assert_mean(what, trials.map(f64::from), chance, chance * (1.0 - chance));
}

/// Holds the values of some rounds to be independent draws of the standard normal.
fn assert_white(rounds: &[Vec<f64>]) {
    assert!(rounds.len() >= 15, "only {} rounds", rounds.len());
    let values = rounds.concat();
    for (power, moment, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
        assert_mean(&format!("moment {power}"), values.iter().map(|x| x.powi(power)), moment, variance);
    }
    let distance = anderson_darling(&values);
    assert!(distance < 6.0, "Anderson and Darling's statistic is {distance}");
    for (edge, beyond) in [(2.0, 0.0455), (3.0, 0.0027), (3.5, 0.000465)] {
        assert_share(&format!("the share beyond {edge}"), values.iter().map(|x| x.abs() > edge), beyond);
    }
    // Draws come in pairs, and a device works in pieces of 16.
    for lag in [1, 2, 3, 16, rounds[0].len()] {
        let pairs = values.iter().zip(&values[lag..]);
        assert_mean(&format!("the correlation at {lag}"), pairs.clone().map(|(x, y)| x * y), 0.0, 1.0);
        let squares = pairs.map(|(x, y)| (x * x - 1.0) * (y * y - 1.0));
        assert_mean(&format!("the squares' correlation at {lag}"), squares, 0.0, 4.0);
    }
}

#[test]
fn the_test_of_normality_has_the_table_s_values_and_sees_a_sum_of_uniforms() {
    for (x, share) in [(-3.0, 0.001349898), (0.0, 0.5), (1.0, 0.841344746)] {
        assert!((share_below(x) - share).abs() < 1e-9);
    }
    let mut stream = fedkern::Stream::new(0, fedkern::Purpose::User, 0, 0);
    let sum_of_three = |_| (0..3).map(|_| 2.0 * f64::from(stream.uniform()) - 1.0).sum();
    assert!(anderson_darling(&Vec::from_iter((0..36_000).map(sum_of_three))) > 6.0);
}

#[test]
fn the_server_s_noise_has_the_stated_deviation_whoever_takes_part() {
    let mut simulation = idle_run(&[&PRIVATE, &["clients.per_round=2", "clients.dropout=0.5"]]);
    let mut empty = Vec::new();
    let mut others = Vec::new();
    let mut undrawn = 0;
    for _ in 0..60 {
        let (report, change) = change(&mut simulation, Simulation::step);
        let rounds = if report.accepted().count() == 0 { &mut empty } else { &mut others };
        rounds.push(in_units_of(DEVIATION / 2.0, &change));
        undrawn += usize::from(report.outcomes.is_empty());
    }
    assert!(0 < undrawn && undrawn < empty.len());
    assert_white(&empty);
    assert_white(&others);
}

#[test]
fn the_devices_noise_grows_with_the_root_of_their_number() {
    let mut simulation = idle_run(&[&PRIVATE, &["clients.per_round=2", "privacy.where=device"]]);
    let mut rounds = Vec::new();
    for _ in 0..30 {
        let (report, change) = change(&mut simulation, Simulation::step);
        match report.accepted().count() {
            0 => assert!(change.iter().all(|&change| change == 0.0)),
            devices => rounds.push(in_units_of((devices as f64).sqrt() * DEVIATION / 2.0, &change)),
        }
    }
    assert!(rounds.len() < 30, "no round was empty");
    assert_white(&rounds);
}

#[test]
fn each_attacker_sends_its_own_noise_of_the_deviation_scale() {
    // Each client has nine rows, so the mean of four has half their deviation.
    let attack = ["attack.share=1", "attack.kind=noise", "attack.scale=0.3"];
    let mut simulation = idle_run(&[&attack, &["local.lr=0.1"]]);
    let rounds = (0..20).map(|_| {
        let (report, change) = change(&mut simulation, |simulation| simulation.step_with(&[0, 1, 2, 3]));
        assert!(report.outcomes.iter().all(|outcome| outcome.rows == 9));
        in_units_of(0.3 / 2.0, &change)
    });
    assert_white(&Vec::from_iter(rounds));
}

#[test]
fn each_client_is_drawn_on_its_own_at_the_rate_of_per_round_over_count() {
    const TINY: &str = "model.layers = [{ type = 'global_avg_pool' }, { type = 'linear', out = 10 }]";
    const RATE: f64 = 3.0 / 30.0;
    let uneven = ["clients.partition=dirichlet_by_class", "clients.concentration=0.02"];
    let setup =
        digits(&[&IDLE[..], &PRIVATE, &uneven, &[TINY, "clients.count=30", "clients.per_round=3"]].concat());
    let holders = Vec::from_iter(setup.clients().holders().map(|client| client as u32));
    assert!(holders.len() < 24, "the rate must be seen not to depend on who holds rows");
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    let cohorts =
        Vec::from_iter((0..2000).map(|_| {
            Vec::from_iter(simulation.step().unwrap().outcomes.iter().map(|outcome| outcome.client))
        }));

    for client in &holders {
        let drawn = Vec::from_iter(cohorts.iter().map(|cohort| cohort.contains(client)));
        assert_share(&format!("the rate of client {client}"), drawn.iter().copied(), RATE);
        let twice = drawn.chunks(2).map(|pair| pair[0] && pair[1]);
        assert_share(&format!("that of client {client} twice in a row"), twice, RATE * RATE);
    }
    let mut chance = (1.0 - RATE).powi(holders.len() as i32);
    for size in 0..6 {
        let has_size = cohorts.iter().map(|cohort| cohort.len() == size);
        assert_share(&format!("the share of cohorts of {size}"), has_size, chance);
        chance *= (holders.len() - size) as f64 / (size + 1) as f64 * RATE / (1.0 - RATE);
    }
}
