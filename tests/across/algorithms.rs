//! What each algorithm promises when updates are lost, bad or quantised.

use std::num::NonZeroUsize;

use fedkern::{Quantizer, Simd, TrimmedMean};
use fedkern_runtime::algorithm::{FedAvg, FedDyn, Scaffold, Server};
use fedkern_runtime::simulation::Verdict;
use fedkern_runtime::{Error, Options};
use proptest::prelude::*;

use crate::faulty::{Fault, every_fourth_is_bad, faulty};
use crate::{cases, digits, simulate, states};

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn the_server_s_state_is_the_mean_of_the_clients_whatever_becomes_of_updates(
        seed in 0..1000_u64,
        scaffold: bool,
        levels in prop::option::of(4..40_u32),
    ) {
        let kept = if scaffold { "local.momentum=0" } else { "local.momentum=0.5" };
        let setup = digits(&["clients.partition=dirichlet_by_class", "local.keep_state=true", "local.lr_decay=0.9", kept]);
        let quantizer = levels.map(|levels| Quantizer::new(levels, 64).unwrap());
        let builder = faulty(&setup, every_fourth_is_bad).seed(seed).per_round(10).dropout(0.3).quantizer(quantizer);
        let builder = if scaffold { builder.algorithm(Scaffold) } else { builder.algorithm(FedDyn::new(0.5).unwrap()) };
        let (mut simulation, holders) = (builder.build().unwrap(), setup.clients().holders().count());
        let (mut lost, mut rejected) = (0, 0);
        for _ in 0..6 {
            let before = states(&mut simulation);
            let (report, after) = (simulation.step().unwrap(), states(&mut simulation));
            lost += report.outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Lost).count();
            rejected += report.rejected().count();
            // This covers the kept momentum, which ends each record.
            for client in 0..20 {
                let counted = report.accepted().any(|outcome| outcome.client as usize == client);
                prop_assert_eq!(before[client] != after[client], counted);
            }
            for (index, own) in simulation.server_state().iter().enumerate() {
                let mean = after.iter().flatten().map(|state| state[index]).sum::<f32>() / holders as f32;
                prop_assert!((own - mean).abs() <= 1e-6, "the server has {own} and the mean is {mean}");
            }
        }
        prop_assert!(lost > 0 && rejected > 0 && simulation.server_state().iter().any(|own| own.abs() > 1e-3));
    }
}

#[test]
fn a_bad_update_leaves_the_kept_optimiser_state_untouched() {
    let faults: [(Fault, &str); 2] = [
        (|turn, weights, _| weights[3] += if turn.round == 2 { f32::NAN } else { 0.0 }, "parameter 3"),
        (|turn, _, kept| kept[5] += if turn.round == 2 { f32::INFINITY } else { 0.0 }, "optimiser's state"),
    ];
    for ((fault, words), optimizer) in faults.into_iter().zip(["local.momentum=0.9", "local.optimizer=adam"])
    {
        let mut simulation = faulty(&digits(&["local.keep_state=true", optimizer]), fault).build().unwrap();
        simulation.step().unwrap();
        let (model, kept) = (simulation.weights().to_vec(), states(&mut simulation));
        assert!(kept.iter().all(|state| state.as_ref().unwrap().iter().any(|&value| value != 0.0)));
        let report = simulation.step().unwrap();
        assert_eq!(report.rejected().filter(|(_, reason)| reason.contains(words)).count(), 20);
        assert_eq!((states(&mut simulation), simulation.weights()), (kept, &model[..]));
        assert_eq!(simulation.step().unwrap().accepted().count(), 20);
    }
}

#[test]
fn only_three_bad_rounds_in_a_row_end_a_run() {
    let fault: Fault = |turn, weights, _| weights[0] += if turn.round == 3 { 0.0 } else { f32::NAN };
    let mut simulation = faulty(&digits(&[]), fault).per_round(2).build().unwrap();
    (0..5).for_each(|_| drop(simulation.step().unwrap()));
    let Err(Error::Diverged { round: 6, report, .. }) = simulation.step() else { panic!("it went on") };
    assert_eq!(report.rejected().count(), 2);
}

#[test]
fn a_server_step_that_overflows_is_undone() {
    let setup = digits(&["algorithm.name=fedavg", "server.lr=3e38", "server.momentum=0.9", "local.lr=100"]);
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    assert!(matches!(simulation.step(), Err(Error::Diverged { round: 1, .. })));
    assert_eq!(simulation.weights(), setup.network().weights());
    assert!(simulation.server_state().iter().all(|&velocity| velocity == 0.0));
}

#[test]
fn a_robust_aggregate_withstands_clients_that_wreck_the_mean() {
    let setup = digits(&["clients.partition=iid", "local.epochs=5"]);
    let fault: Fault =
        |turn, weights, _| weights.iter_mut().filter(|_| turn.client < 2).for_each(|w| *w -= 50.0);
    let [mean, median, trimmed] = [None, Some(TrimmedMean::MEDIAN), TrimmedMean::new(0.1).ok()].map(|rule| {
        let mut simulation =
            faulty(&setup, fault).algorithm(Server::new(FedAvg).aggregate(rule)).build().unwrap();
        (0..30).for_each(|_| drop(simulation.step().unwrap()));
        simulation.evaluate(&setup.data().train).unwrap().accuracy().unwrap()
    });
    assert!(mean < 0.3 && median > 0.6 && trimmed > 0.6, "{mean}, {median}, {trimmed}");
}

#[test]
fn no_thread_count_or_instruction_set_changes_any_algorithm() {
    let runs: [&[&str]; 9] = [
        &["algorithm.name=fedprox", "server.optimizer=adam", "server.lr=0.01"],
        &["algorithm.name=scaffold", "upload.levels=15"],
        &["algorithm.name=feddyn", "upload.levels=7", "upload.bucket=0"],
        &["algorithm.name=fedpaq", "upload.levels=2", "server.aggregate=trimmed_mean", "server.trim=0.25"],
        &["algorithm.name=fedavg", "server.aggregate=median", "server.momentum=0.5"],
        &["algorithm.name=gossip", "algorithm.group=3"],
        &["algorithm.name=feddyn", "upload.top=0.05", "upload.levels=3", "server.clip=0.05"],
        &[
            "algorithm.name=fedavg",
            "privacy.clip=0.05",
            "privacy.noise=1",
            "attack.share=0.3",
            "attack.kind=noise",
        ],
        &["algorithm.name=fedavg", "privacy.clip=0.05", "privacy.noise=1", "privacy.where=device"],
    ];
    for changes in runs {
        let setup = digits(&[changes, &["clients.dropout=0.2"]].concat());
        let ends = Vec::from_iter(Simd::available().chain([Simd::best()]).zip(1..).map(|(simd, threads)| {
            let mut options = Options::default();
            (options.simd, options.threads) = (simd, NonZeroUsize::new(threads).unwrap());
            let mut simulation = simulate(&setup, options);
            (states(&mut simulation), simulation.weights().to_vec(), simulation.server_state().to_vec())
        }));
        assert!(
            ends.iter().all(|end| *end == ends[0]) && ends[0].1 != setup.network().weights(),
            "{changes:?}"
        );
    }
}

#[test]
fn fedprox_without_a_pull_is_fedavg() {
    let [fedavg, fedprox] = ["algorithm.name=fedavg", "algorithm.name=fedprox"]
        .map(|name| simulate(&digits(&[name, "algorithm.mu=0"]), Options::default()));
    assert_eq!(fedavg.weights(), fedprox.weights());
}

#[test]
fn a_round_counts_its_bytes_and_its_simulated_time() {
    let cost = ["cost.seconds_per_sample=0.5", "cost.upload_bytes_per_second=100", "clients.dropout=0.25"];
    let uneven = ["clients.partition=dirichlet_by_class", "clients.per_round=10", "local.epochs=2"];
    // 2,410 parameters. At 4 bits each, in five buckets, they take 1,205 + 20 bytes.
    for (changes, down, up) in [
        (&[][..], 9640, 9640),
        (&["algorithm.name=scaffold"], 19280, 9640),
        (&["upload.levels=7"], 9640, 1225),
    ] {
        let mut simulation =
            digits(&[&cost, &uneven, changes].concat()).simulation().unwrap().build().unwrap();
        let mut arrivals = 0;
        for _ in 0..20 {
            let report = simulation.step().unwrap();
            let (arrived, rows) =
                (report.accepted().count() as u64, report.outcomes.iter().map(|o| u64::from(o.rows)));
            assert_eq!((report.bytes_down, report.bytes_up), (10 * down, arrived * up));
            assert_eq!(report.samples_trained(), 2 * rows.clone().sum::<u64>());
            assert_eq!(
                report.simulated_seconds,
                Some(rows.max().unwrap() as f64 + (arrived * up) as f64 / 100.0)
            );
            arrivals += arrived;
        }
        assert!((130..=170).contains(&arrivals), "{arrivals} of 200 arrived");
    }
}
