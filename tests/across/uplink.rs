//! What still holds when updates are clipped, forged, noised or sparse.

use fedkern::Turn;
use fedkern_runtime::algorithm::{Algorithm, FedAvg, FedDyn, Scaffold};
use fedkern_runtime::simulation::Verdict;
use fedkern_runtime::{Setup, Simulation};

use crate::faulty::{Fault, every_fourth_is_bad, faulty};
use crate::{digits, states};

const SMALL: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 10 }]";
const PARAMETERS: usize = 650;
const ALPHA: f32 = 0.5;

/// The setup's simulation, but with a learner of the user's own.
fn with_fault(setup: &Setup, algorithm: impl Algorithm + 'static, fault: Fault) -> Simulation {
    let experiment = setup.experiment();
    faulty(setup, fault)
        .algorithm(algorithm)
        .seed(experiment.seed)
        .per_round(experiment.clients.per_round.unwrap())
        .dropout(experiment.clients.dropout)
        .quantizer(experiment.quantizer().unwrap())
        .top(experiment.upload.top)
        .clip(experiment.server.clip)
        .privacy(experiment.privacy, experiment.rounds)
        .attack(experiment.attack)
        .build()
        .unwrap()
}

/// Runs a round, and gives how it moved each weight.
fn moved(simulation: &mut Simulation) -> (Vec<(u32, Verdict)>, Vec<f64>) {
    let before = simulation.weights().to_vec();
    let outcomes = simulation.step().unwrap().outcomes;
    let pairs = simulation.weights().iter().zip(before);
    let change = pairs.map(|(&after, before)| f64::from(after) - f64::from(before)).collect();
    (outcomes.into_iter().map(|outcome| (outcome.client, outcome.verdict)).collect(), change)
}

/// Each changes what the server takes, under any algorithm.
const DENSE: [&[&str]; 5] = [
    &["server.clip=0.05"],
    &["server.clip=0.05", "upload.levels=15", "upload.bucket=64"],
    &["attack.share=0.3", "attack.kind=sign_flip", "attack.scale=2"],
    &["attack.share=0.3", "attack.kind=noise", "attack.scale=0.02", "server.clip=0.3"],
    &["attack.share=0.3", "attack.kind=label_flip"],
];
const SPARSE: [&[&str]; 3] = [
    &["upload.top=0.05"],
    &["upload.top=0.05", "upload.levels=3"],
    &["upload.top=0.05", "server.clip=0.05", "attack.share=0.3", "attack.kind=sign_flip"],
];

#[test]
fn the_server_s_state_stays_the_mean_of_the_clients() {
    fn check(algorithm: impl Algorithm + 'static, changes: &[&str]) {
        let setup = digits(&[&[SMALL, "clients.per_round=10", "clients.dropout=0.3"], changes].concat());
        let mut simulation = with_fault(&setup, algorithm, every_fourth_is_bad);
        let mut verdicts = Vec::new();
        for _ in 0..6 {
            let before = states(&mut simulation);
            let (outcomes, _) = moved(&mut simulation);
            let after = states(&mut simulation);
            for (client, (before, after)) in (0..).zip(before.iter().zip(&after)) {
                assert_eq!(before != after, outcomes.contains(&(client, Verdict::Accepted)), "{changes:?}");
            }
            for (index, own) in simulation.server_state().iter().enumerate() {
                let mean = after.iter().flatten().map(|state| state[index]).sum::<f32>() / 20.0;
                assert!((own - mean).abs() <= 1e-6, "{changes:?}: the server has {own}, the mean is {mean}");
            }
            verdicts.extend(outcomes.into_iter().map(|(_, verdict)| verdict));
        }
        assert!(verdicts.contains(&Verdict::Lost));
        assert!(verdicts.iter().any(|verdict| matches!(verdict, Verdict::Rejected(_))));
        assert!(simulation.server_state().iter().any(|own| own.abs() > 1e-3));
    }
    for changes in DENSE {
        check(Scaffold, changes);
    }
    for changes in DENSE.into_iter().chain(SPARSE) {
        check(FedDyn::new(ALPHA).unwrap(), changes);
    }
}

#[test]
fn what_was_sent_and_the_residual_add_up_to_the_accepted_changes() {
    fn change(turn: Turn) -> impl Iterator<Item = f32> {
        let mut stream = turn.stream(fedkern::Purpose::User);
        (0..PARAMETERS).map(move |_| (stream.uniform() - 0.5) / 10.0)
    }
    let fault: Fault = |turn, weights, _| {
        weights.iter_mut().zip(change(turn)).for_each(|(weight, change)| *weight += change);
        if turn.round.is_multiple_of(5) {
            weights[100] = if turn.round.is_multiple_of(2) { f32::NAN } else { 1e9 };
        }
    };
    for levels in [&[][..], &["upload.levels=2"]] {
        let alone = ["clients.count=3", "clients.per_round=1", "clients.dropout=0.25", "local.lr=0"];
        let setup = digits(&[&[SMALL, "upload.top=0.1"], &alone[..], levels].concat());
        let mut simulation = with_fault(&setup, FedAvg, fault);
        let mut owed = [[0.0; PARAMETERS]; 3];
        let mut verdicts = Vec::new();
        for round in 1..=30 {
            let (outcomes, sent) = moved(&mut simulation);
            let (client, verdict) = outcomes[0].clone();
            let is_accepted = verdict == Verdict::Accepted;
            assert_eq!(sent.iter().filter(|&&sent| sent != 0.0).count(), if is_accepted { 65 } else { 0 });
            let owed = &mut owed[client as usize];
            if is_accepted {
                let turn = Turn { seed: setup.experiment().seed, round, client };
                for ((owed, change), sent) in owed.iter_mut().zip(change(turn)).zip(sent) {
                    *owed += f64::from(change) - sent;
                }
            }
            let residual = simulation.client_state(client).unwrap().unwrap_or(vec![0.0; PARAMETERS]);
            assert_eq!(residual.len(), PARAMETERS);
            for (kept, owed) in residual.into_iter().zip(owed) {
                assert!((f64::from(kept) - *owed).abs() < 1e-6, "round {round} keeps {kept} of {owed}");
            }
            verdicts.push(verdict);
        }
        assert!(verdicts.contains(&Verdict::Lost));
        assert!(verdicts.iter().any(|verdict| matches!(verdict, Verdict::Rejected(_))));
    }
}

#[test]
fn no_update_moves_a_private_sum_by_more_than_the_clip() {
    const CLIP: f64 = 0.125;
    let private = [SMALL, "algorithm.name=fedavg", "privacy.clip=0.125", "privacy.noise=0.1", "local.lr=0.5"];
    let changes_of = |changes: &[&str]| {
        let setup = digits(&[&private, &["clients.count=1", "clients.per_round=1"][..], changes].concat());
        let mut simulation = setup.simulation().unwrap().build().unwrap();
        [(); 2].map(|()| moved(&mut simulation).1)
    };
    let noises = changes_of(&["clients.dropout=1"]);

    // With each, the least that it must be seen to move. An update whose norm overflows is rejected.
    let clients: [(&[&str], f64); 6] = [
        (&[], 0.5),
        (&["attack.share=1", "attack.kind=sign_flip", "attack.scale=1e4"], 0.999),
        (&["attack.share=1", "attack.kind=noise", "attack.scale=1"], 0.999),
        (&["attack.share=1", "attack.kind=noise", "attack.scale=1e15"], 0.999),
        (&["attack.share=1", "attack.kind=noise", "attack.scale=1e19"], 0.0),
        (&["attack.share=1", "attack.kind=sign_flip", "attack.scale=3e38"], 0.0),
    ];
    // One level lengthens an update, and so does a residual.
    let uploads: [&[&str]; 4] =
        [&[], &["upload.levels=1"], &["upload.top=0.2"], &["upload.top=0.2", "upload.levels=1"]];
    for (client, least) in clients {
        for upload in uploads {
            for (change, noise) in changes_of(&[client, upload].concat()).iter().zip(&noises) {
                let squares = change.iter().zip(noise).map(|(change, noise)| (change - noise).powi(2));
                let share = squares.sum::<f64>().sqrt() / CLIP;
                assert!((least..=1.0 + 1e-6).contains(&share), "{client:?}, {upload:?}: {share} of the clip");
            }
        }
    }
}

#[test]
fn a_learner_of_the_user_s_own_ends_on_the_kernel_s_bits() {
    fn compare(algorithm: impl Algorithm + Copy + 'static, name: &str, changes: &[&str]) {
        // The kernel keeps this model's weights transposed.
        let wide = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 16 }, { type = 'linear', out = 10 }]";
        let setup = digits(&[&[wide, name, "clients.per_round=10", "clients.dropout=0.2"], changes].concat());
        let kernel = setup.simulation().unwrap().algorithm(algorithm).build().unwrap();
        let [kernel, own] = [kernel, with_fault(&setup, algorithm, |_, _, _| {})].map(|mut simulation| {
            let rounds = [(); 3].map(|()| moved(&mut simulation));
            (rounds, simulation.server_state().to_vec(), states(&mut simulation))
        });
        assert!(kernel == own, "{name}, {changes:?}");
        assert!(kernel.0[2].1.iter().any(|&change| change != 0.0));
    }
    for changes in DENSE {
        compare(Scaffold, "algorithm.name=scaffold", changes);
    }
    for changes in SPARSE {
        let kept = ["local.momentum=0.5", "local.keep_state=true"];
        compare(FedDyn::new(ALPHA).unwrap(), "algorithm.name=feddyn", &[changes, &kept].concat());
    }
    for place in ["privacy.where=server", "privacy.where=device"] {
        let private = ["privacy.clip=0.05", "privacy.noise=0.5", place];
        compare(FedAvg, "algorithm.name=fedavg", &private);
        compare(FedAvg, "algorithm.name=fedavg", &[&private, SPARSE[2]].concat());
    }
}
