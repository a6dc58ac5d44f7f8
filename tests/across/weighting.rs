//! Class weights and the schedule of the rate, on each back end.

use fedkern::{Loss, Optimizer, Simd, Training};
use fedkern_runtime::learner::NetworkNode;
use fedkern_runtime::shim::{Shim, ShimLearner};
use fedkern_runtime::trainers::Node;
use fedkern_runtime::{Options, Simulation, Size};

use crate::{digits, simulate};

const WEIGHTS: [&str; 2] =
    ["local.class_weights=balanced", "local.class_weights=[0.5, 2, 1, 0, 3, 1, 1, 0.25, 1, 4]"];
const COSINE: &str = "local.schedule=cosine";
const LAYERS: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 8, frozen = true }, \
                      { type = 'linear', out = 8 }, { type = 'relu' }, { type = 'linear', out = 10 }]";

fn weights_after(changes: &[&str], options: Options) -> Vec<f32> {
    simulate(&digits(&[&[LAYERS, COSINE], changes].concat()), options).weights().to_vec()
}

#[test]
fn no_level_micro_batch_or_kept_prefix_changes_a_bit() {
    let unweighted = weights_after(&[], Options::default());
    for weights in WEIGHTS {
        let mut plain = Options::default();
        plain.simd = Simd::SCALAR;
        plain.state_memory = Some(Size(0));
        let expected = weights_after(&[weights], plain);
        assert_ne!(expected, unweighted);
        assert_eq!(weights_after(&[weights], Options::default()), expected);
        assert_eq!(weights_after(&[weights, "local.micro_batch=3"], Options::default()), expected);
    }
}

#[test]
fn a_pipeline_ends_on_the_trainer_s_bits() {
    let pipeline = "pipeline = { schedule = 'dualpipev', ranks = 2, chunks = 4 }";
    for weights in WEIGHTS {
        let central = [weights, "algorithm.name=central", "local.batch=22"];
        let piped = [&central[..], &[pipeline]].concat();
        assert_eq!(weights_after(&piped, Options::default()), weights_after(&central, Options::default()));
    }
}

#[test]
fn a_shim_ends_on_the_trainer_s_bits() {
    for weights in WEIGHTS {
        let changes = [weights, "algorithm.name=fedavg"];
        let setup = digits(&[&[LAYERS, COSINE], &changes[..]].concat());
        let data = &setup.data().train;
        let shim = Shim::of_network(setup.network().clone()).unwrap();
        let learner = ShimLearner::new(&shim, data.shape(), setup.experiment().training().unwrap()).unwrap();
        let builder = Simulation::builder(learner, &shim.weights(), data.clone(), setup.clients().clone());
        let mut simulation = builder.per_round(5).build().unwrap();
        for _ in 0..3 {
            simulation.step().unwrap();
        }
        assert_eq!(simulation.weights(), weights_after(&changes, Options::default()));
    }
}

#[test]
fn a_node_keeps_its_class_weights_and_takes_the_trainer_s_rate_whole() {
    let setup = digits(&[LAYERS]);
    let train = |training, rate| {
        let data = setup.data().train.clone();
        let mut node = NetworkNode::new(setup.network().clone(), training, data, 0, 0).unwrap();
        node.train(2, rate).unwrap();
        node.train(2, rate).unwrap();
        node.weights().to_vec()
    };
    // Twice the gradient at half the rate is the same step, to the bit.
    let plain = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.0));
    assert_eq!(train(plain.class_weights(&[2.0; 10]).cosine(2), 0.05), train(plain, 0.1));
}

#[test]
fn the_rate_follows_the_cosine_and_the_decay() {
    let setup = digits(&[LAYERS, COSINE, "rounds=4", "local.lr=0.5", "local.lr_decay=0.5"]);
    let training = setup.experiment().training().unwrap();
    // The cosine's factors are 1, (2 + √2)/4, 1/2 and (2 − √2)/4.
    for (round, expected) in (1..).zip([0.5, 0.25 * 0.853_553_4, 0.125 * 0.5, 0.0625 * 0.146_446_6]) {
        let rate = training.optimizer_in(round).learning_rate();
        assert!((rate / expected - 1.0).abs() < 1e-6, "{rate} is not {expected}");
    }
}

#[test]
fn equal_lists_give_equal_settings() {
    let training = |weights| digits(&[weights]).experiment().training().unwrap();
    assert_eq!(training(WEIGHTS[1]), training(WEIGHTS[1]));
    assert_ne!(training(WEIGHTS[1]), training("local.class_weights=[0.5, 2, 1, 0, 3, 1, 1, 0.25, 1, 5]"));
}
