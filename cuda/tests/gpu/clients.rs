//! Whole federations.

use fedkern::{FedDyn, FedProx, Layer, Loss, Optimizer, Simd, Training};
use fedkern_cuda::{Rule, Verdict};

use crate::reference::{Setup, Twins};
use crate::{Net, assert_same, cnn, dense, gpu, input, mobile, towers};

/// In batches of 4: short last batches, a whole one, and clients smaller than one.
pub const SIZES: [usize; 5] = [3, 9, 1, 8, 6];
pub const SGD: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(4);

pub fn feddyn() -> Rule {
    Rule::FedDyn(FedDyn::new(0.1).unwrap())
}

fn rules() -> [Rule; 4] {
    [Rule::FedAvg, Rule::FedProx(FedProx::new(0.3).unwrap()), feddyn(), Rule::Scaffold]
}

pub fn tiny() -> Net {
    Net::new(&[input(&[3]), Layer::linear(2)])
}

fn run(setup: Setup) {
    setup.on_both_paths(three_rounds);
}

/// Some clients sit each out.
pub fn three_rounds(mut twins: Twins) {
    for cohort in [&[0, 1, 2, 3][..], &[1, 4], &[0, 1, 2, 3, 4]] {
        assert!(twins.round(cohort).iter().all(|outcome| outcome.verdict == Verdict::Accepted));
    }
    assert_ne!(twins.model, twins.setup.net.weights);
}

fn one_round(setup: Setup, cohort: &[u32]) {
    setup.on_both_paths(|mut twins| drop(twins.round(cohort)));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_dense_model_under_each_algorithm() {
    rules().into_iter().for_each(|rule| run(Setup::new(dense(), SGD.lr_decay(0.9), rule, &SIZES)));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_cnn() {
    run(Setup::new(cnn(), SGD.epochs(2), feddyn(), &SIZES));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_mobile_network() {
    run(Setup::new(mobile(), SGD, feddyn(), &SIZES));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn parallel_towers() {
    run(Setup::new(towers(), SGD, feddyn(), &SIZES));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn plain_sgd_steps_weights_and_biases_of_several_tiles_and_groups() {
    let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05).weight_decay(0.01)).batch(4);
    for rule in [Rule::FedAvg, feddyn()] {
        let layers = [
            input(&[4, 3]),
            Layer::conv1d(70, 2).groups(2),
            Layer::relu(),
            Layer::conv1d(34, 2).bias(false),
            Layer::flatten(),
            Layer::linear(3),
        ];
        run(Setup::new(Net::new(&layers), training, rule, &SIZES));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn shuffles_on_both_sides_of_a_power_of_two() {
    let setup = Setup::new(tiny(), SGD.batch(33).epochs(2), Rule::FedAvg, &[2, 16, 17, 32, 33, 129, 600]);
    one_round(setup, &[0, 1, 2, 3, 4, 5, 6]);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn each_optimiser_with_its_state_fresh_or_kept() {
    for (optimizer, rule) in [
        (Optimizer::sgd(0.1).clip(0.5), Rule::FedAvg),
        (Optimizer::sgd(0.1).momentum(0.9).weight_decay(0.01).clip(1.5), feddyn()),
        (Optimizer::adam(0.01).weight_decay(0.1), Rule::FedAvg),
        (Optimizer::adamw(0.01).weight_decay(0.1), feddyn()),
    ] {
        for keep in [false, true] {
            run(Setup::new(
                dense(),
                Training::new(Loss::CrossEntropy, optimizer).batch(4).keep_state(keep),
                rule,
                &SIZES,
            ));
        }
    }
    // The norm runs over convolutions and frozen layers in the kernel's order too.
    run(Setup::new(towers(), Training::new(Loss::Mse, Optimizer::sgd(0.1).clip(0.01)), feddyn(), &SIZES));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn state_that_decays_below_the_normal_range_becomes_zero() {
    let training = Training::new(Loss::Mse, Optimizer::sgd(0.0).momentum(0.25)).keep_state(true);
    let mut setup =
        Setup::new(Net::new(&[input(&[2]), Layer::linear(1).bias(false)]), training, Rule::FedAvg, &[1]);
    setup.features.fill(0.0);
    setup.on_both_paths(|mut twins| {
        twins.states[0] = vec![2.0 * f32::MIN_POSITIVE, 4.0 * f32::MIN_POSITIVE];
        twins.clients.set_state(0, &twins.states[0]).unwrap();
        twins.round(&[0]);
        assert_eq!(twins.clients.state(0).unwrap(), [0.0, f32::MIN_POSITIVE]);
    });
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn each_loss_and_each_way_to_batch() {
    for loss in [Loss::Mse, Loss::BceWithLogits] {
        let training = Training::new(loss, Optimizer::sgd(0.1)).batch(4);
        for training in [training.steps(3), training.drop_last(true).shuffle(false), training.batch(1000)] {
            run(Setup::new(tiny(), training, Rule::Scaffold, &SIZES));
        }
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn class_weights_and_a_cosine() {
    for training in [SGD.class_weights(&[0.3, 2.5]), SGD.balanced(true).cosine(3)] {
        run(Setup { wave: 2, ..Setup::new(tiny(), training, Rule::Scaffold, &SIZES) });
    }
    let binary = Training::new(Loss::BceWithLogits, Optimizer::sgd(0.1).clip(0.5)).batch(4).balanced(true);
    let mut setup = Setup::new(Net::new(&[input(&[3]), Layer::linear(1)]), binary, feddyn(), &SIZES);
    let refusal = setup.upload(&gpu()).unwrap_err().to_string();
    assert!(refusal.contains("has the label 0."), "{refusal}");
    setup.targets.iter_mut().for_each(|target| *target = target.round());
    run(setup);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn personal_layers_are_refused() {
    let net = Net::new(&[input(&[3]), Layer::linear(2).personal()]);
    let refusal = Setup::new(net, SGD, Rule::FedAvg, &SIZES).upload(&gpu()).unwrap_err();
    assert_eq!(refusal.to_string(), "the layer `linear` with `personal` does not run on the GPU");
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn waves_of_any_length_give_the_same_bits() {
    for (wave, rule) in [1, 2, 3, 2].into_iter().zip(rules()) {
        run(Setup { wave, ..Setup::new(tiny(), SGD, rule, &SIZES) });
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_bad_or_lost_update_changes_nothing() {
    let training = Training::new(Loss::Mse, Optimizer::sgd(0.1).momentum(0.5)).keep_state(true);
    for rule in rules() {
        let mut setup = Setup::new(tiny(), training, rule, &[2; 5]);
        setup.lost = vec![0];
        // Not finite; out of range; and a change that is in range, where SCAFFOLD's ten times larger dₖ is not.
        (setup.features[0], setup.targets[4], setup.targets[8]) = (f32::NAN, 1e9, 4e6);
        setup.on_both_paths(|mut twins| {
            let faults = Vec::from_iter(
                twins.round(&[0, 1, 2, 3, 4]).into_iter().map(|outcome| outcome.verdict != Verdict::Accepted),
            );
            assert_eq!(faults, [true, false, rule == Rule::Scaffold, true, true]);
            assert!(twins.clients.state(4).unwrap().iter().all(|&value| value == 0.0));
        });
    }
    // Adam's second moment overflows, and then moves no weight.
    let mut setup = Setup::new(
        tiny(),
        Training::new(Loss::Mse, Optimizer::adam(0.1)).keep_state(true),
        Rule::FedAvg,
        &[1],
    );
    setup.targets[0] = 1e25;
    setup.on_both_paths(|mut twins| assert!(matches!(twins.round(&[0])[0].verdict, Verdict::Rejected(_))));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn nothing_to_train_is_no_fault() {
    let training = Training::new(Loss::Mse, Optimizer::adam(0.1).clip(1.0)).keep_state(true);
    let frozen = Net::new(&[input(&[3]), Layer::linear(2).frozen()]);
    one_round(Setup::new(frozen, training, feddyn(), &[2, 1]), &[0, 1]);
    for cohort in [&[][..], &[0], &[0, 1]] {
        one_round(Setup::new(tiny(), SGD, Rule::FedAvg, &[0, 3]), cohort);
    }
    one_round(Setup::new(tiny(), Training::new(Loss::Mse, Optimizer::sgd(0.0)), Rule::Scaffold, &[2]), &[0]);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn evaluation_gives_the_kernels_predictions_for_the_rows_asked_for() {
    for net in [dense(), cnn(), towers(), mobile()] {
        let twins = Setup::new(net, SGD, Rule::FedAvg, &SIZES).start(&gpu());
        let (model, rows) = (twins.setup.net.model(), [20, 3, 3, 11]);
        let width = model.input_shape().len();
        let x = rows.map(|row| &twins.setup.features[row as usize * width..][..width]).concat();
        let mut expected = [0.0; 12];
        model
            .predict(Simd::best(), &twins.model, &x, &mut expected, &mut vec![0.0; model.predict_len(4)])
            .unwrap();
        assert_same(
            "the outputs",
            &twins.clients.data().evaluate(&model, &twins.model, &rows).unwrap().outputs,
            &expected,
        );
    }
}
