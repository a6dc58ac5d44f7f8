//! The ways in which a turn can run, and how many launches each takes.

use fedkern::{Layer, Loss, Optimizer, Training};
use fedkern_cuda::{Choices, Gpu, Rule};

use crate::clients::{SGD, SIZES, feddyn, three_rounds, tiny};
use crate::reference::Setup;
use crate::{DIRECT_PRODUCTS, Net, TILED_PRODUCTS, cnn, gpu, input, launching, mobile};

/// The launches of a round of all clients, on a GPU that no other test counts on.
fn launches(setup: Setup, choose: impl FnOnce(&mut Choices)) -> u64 {
    let gpu = Gpu::open_unchecked(0).unwrap().choosing(choose);
    let cohort = Vec::from_iter(0..setup.rows.len() as u32);
    setup.start(&gpu).round(&cohort);
    gpu.launches()
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn the_self_check_passes_and_counts_as_no_launch() {
    assert_eq!(Gpu::open(0).unwrap().launches(), 0);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_round_of_a_small_model_takes_six_launches_whatever_its_steps() {
    let perceptron = Net::new(&[input(&[64]), Layer::linear(32), Layer::relu(), Layer::linear(10)]);
    for (clients, epochs) in [(1, 1), (3, 1), (3, 5)] {
        let setup = Setup::new(perceptron.clone(), SGD.batch(8).epochs(epochs), feddyn(), &vec![32; clients]);
        assert_eq!(launches(setup, |_| {}), 6);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn two_towers_on_a_sensors_windows_are_resident() {
    let conv = |filters| Layer::conv1d(filters, 5).stride(2);
    let tower = [conv(8), Layer::relu(), conv(16), Layer::relu(), Layer::global_avg_pool()];
    let start = [input(&[6, 128]), Layer::parallel(), Layer::branch_slice(0, 3)];
    let layers =
        [&start[..], &tower, &[Layer::branch_slice(3, 6)], &tower, &[Layer::join(), Layer::linear(6)]];
    let setup = Setup::new(Net::new(&layers.concat()), SGD.batch(16), feddyn(), &[17]);
    assert_eq!(launches(setup, |_| {}), 6);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn launches_do_not_grow_with_the_cohort() {
    let of = |clients| {
        launches(Setup::new(tiny(), SGD, feddyn(), &vec![6; clients]), |choices| choices.shared_bytes = 0)
    };
    assert!(of(1) > 6);
    assert_eq!(of(1), of(70));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_batch_that_shared_memory_cannot_hold_takes_several_passes() {
    let adam = Training::new(Loss::CrossEntropy, Optimizer::adam(0.01).clip(0.5)).keep_state(true);
    for (training, shared_bytes, count) in [(SGD, 16 << 10, 6), (adam, 20 << 10, 9)] {
        // Its activations take 4 KB for each row.
        let setup = Setup::new(cnn(), training.batch(7).balanced(true), feddyn(), &SIZES);
        assert_eq!(launches(setup.clone(), |choices| choices.shared_bytes = shared_bytes), count);
        three_rounds(setup.start(&gpu().choosing(|choices| choices.shared_bytes = shared_bytes)));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn under_a_watchdog_a_long_turn_goes_on_in_the_next_launch() {
    let training = Training::new(Loss::Mse, Optimizer::sgd(0.1).momentum(0.5)).batch(2).steps(7);
    let of = |steps| {
        launches(Setup::new(tiny(), training, feddyn(), &SIZES), |choices| choices.passes_at_once = steps)
    };
    assert_eq!(of(3), of(7) + 2);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_driver_without_graphs_gives_the_same_bits() {
    let gpu = launching().choosing(|choices| choices.graphs = false);
    three_rounds(Setup::new(mobile(), SGD, Rule::Scaffold, &SIZES).start(&gpu));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn every_product_trains_to_the_same_bits() {
    let conv = Layer::conv1d(36, 3).groups(2).stride(2).padding(1);
    let net = Net::new(&[input(&[4, 9]), conv, Layer::relu(), conv, Layer::flatten(), Layer::linear(3)]);
    let paths = [(launching(), &TILED_PRODUCTS[..]), (gpu(), &DIRECT_PRODUCTS)];
    for (gpu, products) in paths {
        for &product in products {
            let gpu = gpu.choosing(|choices| choices.product = Some(product));
            Setup::new(net.clone(), SGD, feddyn(), &[5, 2]).start(&gpu).round(&[0, 1]);
        }
    }
}
