//! Personal models in the simulator, against the kernel's trainer on a model with no personal layer.

use std::collections::BTreeMap;

use fedkern::{Loss, Model, Optimizer, Simd, Trainer, Training, Turn, Vector};
use fedkern_runtime::experiment::LayerSpec;
use fedkern_runtime::learner::Rows;
use fedkern_runtime::simulation::Verdict;
use fedkern_runtime::{Network, Options, Setup, Simulation, Size};

use crate::faulty::faulty;
use crate::{digits, simulate};

const HEAD: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 6 }, { type = 'tanh' }, \
                    { type = 'linear', out = 10, personal = true }]";
const HEAD_SHARED_LEN: usize = 64 * 6 + 6;

/// A frozen prefix, then a personal layer before the shared ones, and another inside a branch.
const SCATTERED: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 9, frozen = true }, \
    { type = 'linear', out = 7, personal = true }, { type = 'dropout', p = 0.1 }, \
    { type = 'residual', branches = [[{ type = 'linear', out = 7 }, { type = 'batch_norm', personal = true }], []] }, \
    { type = 'linear', out = 10 }]";
const SCATTERED_SHARED_LEN: u64 = (7 * 7 + 7) + (7 * 10 + 10);

const ALGORITHMS: [&[&str]; 9] = [
    &["algorithm.name=fedavg", "local.optimizer=adam", "local.lr=0.01", "local.keep_state=true"],
    &["algorithm.name=fedavg", "server.optimizer=adam", "server.lr=0.01", "local.clip=0.5"],
    &["algorithm.name=fedprox", "server.aggregate=median"],
    &["algorithm.name=feddyn", "local.momentum=0.5", "local.keep_state=true", "clients.dropout=0.3"],
    &["algorithm.name=feddyn", "upload.levels=31"],
    &["algorithm.name=scaffold"],
    &["algorithm.name=fedpaq", "upload.levels=7"],
    &["algorithm.name=gossip"],
    &["algorithm.name=local", "local.momentum=0.5", "local.keep_state=true"],
];

fn with_threads(threads: usize) -> Options {
    let mut options = Options::default();
    options.threads = threads.try_into().unwrap();
    options
}

fn own_models(simulation: &mut Simulation) -> Vec<Vec<f32>> {
    (0..20).map(|client| simulation.client_weights(client).unwrap()).collect()
}

/// What the kernel's trainer makes of a network's weights, on a client's rows in that round.
fn train(setup: &Setup, network: &Network, training: Training, round: u32, client: u32) -> Vec<f32> {
    let model = network.model();
    let mut arena = vec![0.0; training.arena_len(&model) + Model::FAST_SCRATCH];
    let mut trainer = Trainer::new(model, training, Simd::best(), &mut arena).unwrap();
    let mut weights = network.weights().to_vec();
    trainer.write(Vector::Weights, 0, &weights).unwrap();
    let rows = &mut Rows::new(&setup.data().train, setup.clients().rows(client as usize));
    trainer.run(Turn { seed: 0, round, client }, rows).unwrap();
    trainer.read(Vector::Weights, 0, &mut weights).unwrap();
    weights
}

/// The same layers and values, with each top-level layer changed.
fn changed(network: &Network, change: impl Fn(usize, &mut LayerSpec)) -> Network {
    let mut layers = network.layers().to_vec();
    layers.iter_mut().enumerate().for_each(|(position, layer)| change(position, layer));
    let other = Network::new(network.model().input_shape().dims(), &layers, 0).unwrap();
    let mut other = other.with_scaling(network.scaling().clone()).unwrap();
    other.load(&network.to_tensors().unwrap()).unwrap();
    other
}

fn assert_is_mean(mean: &[f32], vectors: &[&[f32]]) {
    for (index, &value) in mean.iter().enumerate() {
        let total: f64 = vectors.iter().map(|vector| f64::from(vector[index])).sum();
        let expected = total / vectors.len() as f64;
        assert!(
            (f64::from(value) - expected).abs() <= 1e-7 * expected.abs() + 1e-9,
            "{value}, not {expected}"
        );
    }
}

#[test]
fn a_client_goes_on_from_its_own_head_and_the_server_holds_their_mean() {
    for (algorithm, shared_len) in [("algorithm.name=fedavg", HEAD_SHARED_LEN), ("algorithm.name=local", 0)] {
        let setup = digits(&[HEAD, algorithm, "clients.dropout=0.3", "clients.per_round=8"]);
        let plain = changed(setup.network(), |_, layer| layer.personal = false);
        let training = setup.experiment().training().unwrap();
        let mut simulation = setup.simulation().unwrap().build().unwrap();
        let mut own = vec![plain.weights()[shared_len..].to_vec(); 20];
        let mut turns = BTreeMap::<u32, u32>::new();
        for round in 1..=4 {
            let theta = simulation.weights()[..shared_len].to_vec();
            let report = simulation.step().unwrap();
            for client in report.accepted().map(|outcome| outcome.client) {
                let own = &mut own[client as usize];
                let start = plain.with_weights(&[&theta[..], own].concat()).unwrap();
                *own = train(&setup, &start, training, round, client).split_off(shared_len);
                *turns.entry(client).or_default() += 1;
            }
            assert_eq!(report.bytes_down, 8 * 4 * shared_len as u64);
            assert_eq!(report.bytes_up, (report.accepted().count() * 4 * shared_len) as u64);

            let (theta, mean) = simulation.weights().split_at(shared_len);
            assert_is_mean(mean, &Vec::from_iter(own.iter().map(Vec::as_slice)));
            let expected = Vec::from_iter(own.iter().map(|own| [theta, own].concat()));
            assert_eq!(own_models(&mut simulation), expected);
        }
        assert!(turns.len() < 20 && turns.values().any(|&count| count > 1), "{turns:?}");
    }
}

#[test]
fn clients_without_rows_are_not_in_the_mean() {
    let setup =
        digits(&[HEAD, "clients.partition=dirichlet_by_class", "clients.count=60", "clients.per_round=60"]);
    let holders = Vec::from_iter(setup.clients().holders());
    assert!(holders.len() < 60);
    let mut simulation = simulate(&setup, Options::default());
    let models =
        Vec::from_iter(holders.iter().map(|&client| simulation.client_weights(client as u32).unwrap()));
    assert_is_mean(simulation.weights(), &Vec::from_iter(models.iter().map(Vec::as_slice)));
    assert!(simulation.client_weights(60).unwrap_err().to_string().contains("no client 60"));
}

#[test]
fn no_thread_count_micro_batch_or_kept_prefix_changes_a_bit() {
    for algorithm in ALGORITHMS {
        let setup = digits(&[&[SCATTERED], algorithm].concat());
        let mut first = simulate(&setup, with_threads(1));
        let models = own_models(&mut first);
        assert!(models.iter().any(|model| model != &models[0]), "{algorithm:?}");
        assert_is_mean(first.weights(), &Vec::from_iter(models.iter().map(Vec::as_slice)));

        let mut nothing_kept = with_threads(3);
        nothing_kept.state_memory = Some(Size(0));
        let in_parts = digits(&[&[SCATTERED, "local.micro_batch=3"], algorithm].concat());
        let mut second = simulate(&in_parts, nothing_kept);
        assert_eq!(first.weights(), second.weights(), "{algorithm:?}");
        assert_eq!(models, own_models(&mut second), "{algorithm:?}");
    }
}

#[test]
fn only_the_shared_weights_travel() {
    let model = 4 * SCATTERED_SHARED_LEN;
    let packed = 4 + SCATTERED_SHARED_LEN.div_ceil(2);
    let cases: [(&[&str], [u64; 2]); 4] = [
        (&["algorithm.name=feddyn"], [5 * model, 5 * model]),
        (&["algorithm.name=scaffold"], [5 * model, 10 * model]),
        (&["algorithm.name=fedpaq", "upload.levels=7"], [5 * packed, 5 * model]),
        (&["algorithm.name=gossip"], [model, model]),
    ];
    for (algorithm, bytes) in cases {
        let setup = digits(&[&[SCATTERED], algorithm].concat());
        let report = setup.simulation().unwrap().build().unwrap().step().unwrap();
        assert_eq!([report.bytes_up, report.bytes_down], bytes, "{algorithm:?}");
    }
}

#[test]
fn a_model_that_is_all_personal_trains_as_local_does_under_any_algorithm() {
    let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 10, personal = true }]";
    // Gossip draws no cohort.
    for algorithm in ALGORITHMS.into_iter().filter(|keys| keys[0] != "algorithm.name=gossip") {
        let run = |more: &[&str]| {
            let mut simulation =
                simulate(&digits(&[&[layers], algorithm, more].concat()), Options::default());
            (own_models(&mut simulation), simulation.weights().to_vec())
        };
        assert_eq!(run(&[]), run(&["algorithm.name=local"]), "{algorithm:?}");
    }
}

#[test]
fn central_training_takes_no_notice_of_the_marks() {
    let digest = |layers: &str, more: &[&str]| {
        let setup = digits(&[&[layers, "algorithm.name=central"], more].concat());
        setup.network().model().digest(simulate(&setup, Options::default()).weights()).unwrap()
    };
    let plain = digest(&SCATTERED.replace(", personal = true", ""), &[]);
    assert_eq!(digest(SCATTERED, &[]), plain);
    assert_eq!(digest(SCATTERED, &["pipeline.ranks=2"]), plain);
}

/// FedDyn on every client, with a learner of the user's own that may leave one client's last weight at some value.
fn wrapped(setup: &Setup, fault: Option<(u32, f32)>) -> Simulation {
    let builder = faulty(setup, move |turn, weights, _| {
        if let Some((_, value)) = fault.filter(|&(client, _)| client == turn.client) {
            *weights.last_mut().unwrap() = value;
        }
    });
    builder.algorithm(fedkern::FedDyn::new(0.05).unwrap()).build().unwrap()
}

const KEPT_MOMENTUM: [&str; 4] =
    [SCATTERED, "local.momentum=0.5", "local.keep_state=true", "clients.per_round=20"];

#[test]
fn a_learner_of_the_users_own_keeps_the_same_records() {
    let setup = digits(&KEPT_MOMENTUM);
    let mut own = simulate(&setup, Options::default());
    let mut wrapped = wrapped(&setup, None);
    (0..3).for_each(|_| drop(wrapped.step().unwrap()));
    assert_eq!(own.weights(), wrapped.weights());
    let record = own.client_state(4).unwrap().unwrap();
    assert_eq!(record.len(), 2 * own.weights().len());
    assert_eq!(Some(record), wrapped.client_state(4).unwrap());
}

#[test]
fn a_bad_personal_weight_rejects_the_whole_update() {
    let setup = digits(&KEPT_MOMENTUM);
    let mut without = wrapped(&setup, None);
    without.step_with(&[1, 5]).unwrap();
    for value in [f32::NAN, f32::INFINITY, -1e6] {
        let mut faulty = wrapped(&setup, Some((3, value)));
        let report = faulty.step_with(&[1, 3, 5]).unwrap();
        let last = format!("parameter {}", faulty.weights().len() - 1);
        assert!(matches!(&report.outcomes[1].verdict, Verdict::Rejected(why) if why.contains(&last)));
        assert_eq!(faulty.client_state(3).unwrap(), None);
        assert_eq!(faulty.weights(), without.weights());
    }
}

#[test]
fn fine_tuning_is_one_more_turn_with_a_fresh_optimiser_at_a_fixed_rate() {
    let local = ["local.momentum=0.5", "local.keep_state=true", "local.lr_decay=0.5", "local.clip=2"];
    // Each count of layers, with the first layer that it lets train.
    for (train_last, first) in
        [("personalize.train_last=1", 5), ("personalize.train_last=2", 4), ("seed=0", 2)]
    {
        let personalize = [SCATTERED, "personalize.epochs=2", "personalize.lr=0.03", train_last];
        let setup = digits(&[local, personalize].concat());
        let mut simulation = simulate(&setup, Options::default());
        let global = simulation.weights().to_vec();
        let optimizer = Optimizer::sgd(0.03).momentum(0.5).clip(2.0);
        let training = Training::new(Loss::CrossEntropy, optimizer).batch(8).epochs(2);
        for client in [0, 7, 19] {
            let own = setup.network().with_weights(&simulation.client_weights(client).unwrap()).unwrap();
            let start = changed(&own, |position, layer| layer.frozen |= position < first);
            let expected = start.with_weights(&train(&setup, &start, training, 4, client)).unwrap();
            let tuned =
                own.with_weights(&setup.personalized_weights(&mut simulation, client).unwrap()).unwrap();
            assert_eq!(tuned.digest().unwrap(), expected.digest().unwrap(), "{train_last}");
            assert_ne!(tuned.weights(), own.weights());
        }
        assert_eq!(simulation.weights(), global);
    }
}

#[test]
fn no_epochs_fine_tune_nothing() {
    let setup = digits(&[HEAD, "personalize.epochs=0"]);
    let mut simulation = simulate(&setup, Options::default());
    let own = simulation.client_weights(2).unwrap();
    assert_eq!(setup.personalized_weights(&mut simulation, 2).unwrap(), own);
}
