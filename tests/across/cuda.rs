//! The runtime on a GPU, against itself on the CPU.

use std::fs;

use fedkern_runtime::experiment::{Experiment, LayerSpec};
use fedkern_runtime::learner::NetworkLearner;
use fedkern_runtime::ndarray::{ArrayD, IxDyn};
use fedkern_runtime::shim::{KeyedOptimizer, Shim, ShimLearner};
use fedkern_runtime::{Device, Network, Options, Setup, Simulation};

use crate::{TOWERS, digits};

fn on_gpu() -> Options {
    let mut options = Options::default();
    options.device = Device::Cuda(0);
    options
}

fn images(rows: usize) -> ArrayD<f32> {
    ArrayD::from_shape_fn(IxDyn(&[rows, 1, 8, 8]), |at| ((7 * at[0] + 5 * at[2] + 3 * at[3]) % 17) as f32)
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_simulation_has_the_same_state_and_scores_after_every_round() {
    let setup =
        digits(&["clients.count=6", "clients.per_round=3", "local.momentum=0.5", "local.keep_state=true"]);
    let [mut cpu, mut gpu] = [Options::default(), on_gpu()]
        .map(|options| setup.simulation().unwrap().options(options).build().unwrap());
    for _ in 0..3 {
        assert_eq!(gpu.step().unwrap().outcomes, cpu.step().unwrap().outcomes);
        assert_eq!((gpu.weights(), gpu.server_state()), (cpu.weights(), cpu.server_state()));
        for client in 0..6 {
            assert_eq!(gpu.client_state(client).unwrap(), cpu.client_state(client).unwrap());
        }
    }
    // One set's copy on the GPU must never stand in for another's.
    let (data, other) = (setup.data(), digits(&["seed=1"]));
    let test = data.test.as_ref().unwrap();
    let third = digits(&["seed=2"]);
    for set in [test, &other.data().train, &data.train, test, &third.data().train, &other.data().train] {
        assert_eq!(gpu.evaluate(set).unwrap(), cpu.evaluate(set).unwrap());
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_shim_launches_ptx_and_keeps_the_cpus_bits() {
    let mut cpu = Shim::of_network(digits(&[TOWERS]).network().clone()).unwrap();
    let mut gpu = cpu.copy();
    gpu.to_device(Device::Cuda(0)).unwrap();
    let card = gpu.module_mut().gpu().unwrap().clone();

    assert_eq!(gpu.predict(&[images(5).view()]).unwrap(), cpu.predict(&[images(5).view()]).unwrap());
    let forward = card.launches();
    let [on_cpu, on_gpu] = [&mut cpu, &mut gpu].map(|shim| {
        // Two passes are pending at once, and add to one gradient.
        let passes = [3, 2].map(|rows| shim.begin_update(&[images(rows).view()]).unwrap());
        let results = passes.map(|(output, backward)| (backward(output.view()).unwrap(), output));
        shim.finish_update(&mut KeyedOptimizer::new(fedkern::Optimizer::sgd(0.1))).unwrap();
        (results, shim.weights())
    });
    assert_eq!(on_gpu, on_cpu);
    assert!(forward > 0 && card.launches() > 3 * forward);

    assert!(gpu.to_device(Device::Cuda(999)).is_err());
    assert!(gpu.copy().module_mut().gpu().is_some());
    let launches = card.launches();
    gpu.to_device(Device::Cpu).unwrap();
    gpu.predict(&[images(1).view()]).unwrap();
    assert_eq!(card.launches(), launches);
}

/// Trains on both devices, and compares all that comes of it.
fn assert_ends_as_on_the_cpu(setup: &Setup) {
    let [mut cpu, mut gpu] = [Options::default(), on_gpu()]
        .map(|options| setup.simulation().unwrap().options(options).build().unwrap());
    for _ in 0..2 {
        assert_eq!(gpu.step().unwrap().outcomes, cpu.step().unwrap().outcomes);
        assert_eq!(gpu.weights(), cpu.weights());
    }
    assert_ne!(gpu.weights(), setup.network().weights());
    let test = setup.data().test.as_ref().unwrap();
    assert_eq!(gpu.evaluate(test).unwrap(), cpu.evaluate(test).unwrap());
    assert_eq!(gpu.evaluate_clients().unwrap(), cpu.evaluate_clients().unwrap());
}

/// A few of the digits, under those layers and then a linear one.
fn digits_under(layers: &str) -> Setup {
    let layers =
        format!("model.layers = [{layers}, {{ type = 'flatten' }}, {{ type = 'linear', out = 10 }}]");
    digits(&[&layers, "clients.count=12", "clients.per_round=2"])
}

/// Forty rows under a model that has an int8 trunk.
fn under_a_trunk() -> Setup {
    let folder = tempfile::tempdir().unwrap();
    let model = include_bytes!("../models/tflite/branches_int8.tflite");
    fs::write(folder.path().join("model.tflite"), model).unwrap();
    // The model takes 9 steps of 2 channels.
    let mut table = String::from_iter((0..18).map(|column| format!("x{column},"))) + "label\n";
    for row in 0..40 {
        table.extend(
            (0..18).map(|column| format!("{},", f64::from((7 * row + 5 * column) % 23) / 11.0 - 1.0)),
        );
        table += if row % 3 == 0 { "a\n" } else { "b\n" };
    }
    fs::write(folder.path().join("rows.csv"), table).unwrap();
    let text = "rounds = 2\nclients.count = 3\ndata = { train = 'rows.csv', test_fraction = 0.25 }\n\
                model = { from = 'model.tflite', outputs = 2 }";
    Setup::new(Experiment::parse(text, folder.path(), &[]).unwrap()).unwrap()
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn an_int8_trunk_ends_as_on_the_cpu() {
    let setup = under_a_trunk();
    assert!(setup.network().model().trunk().is_some());
    assert_ends_as_on_the_cpu(&setup);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_dropout_after_a_frozen_prefix_draws_the_cpus_masks() {
    let frozen = "{ type = 'conv2d', out = 2, kernel = 5, frozen = true }, { type = 'relu' }";
    let dropout = "{ type = 'dropout', p = 0.3 }";
    for layers in [
        // The head is a stage of the whole network, with frozen weights of its own.
        format!("{frozen}, {dropout}, {{ type = 'conv2d', out = 1, kernel = 2, frozen = true }}"),
        // It is a network of its own, in which flattens keep the dropout in its place.
        format!("{frozen}, {{ type = 'flatten' }}, {dropout}"),
        // It has an input for each tower.
        format!(
            "{{ type = 'parallel', branches = [[{frozen}], [{{ type = 'max_pool2d', kernel = 4 }}]] }}, {dropout}"
        ),
    ] {
        assert_ends_as_on_the_cpu(&digits_under(&layers));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_frozen_recurrent_prefix_ends_as_on_the_cpu() {
    let layers = "{ type = 'reshape', shape = [8, 8] }, { type = 'gru', out = 4, frozen = true }";
    assert_ends_as_on_the_cpu(&digits_under(layers));
}

#[test]
fn a_trunk_with_nothing_to_train_is_refused_by_name() {
    let setup = under_a_trunk();
    let trunk = setup.network().model().trunk().unwrap();
    let features = setup.network().model().head().input_shape();
    let network = Network::new(features.dims(), &[LayerSpec::flatten()], 0).unwrap();
    let network = network.with_trunk(trunk.bytes().to_vec()).unwrap();
    let learner = NetworkLearner::new(network, setup.experiment().training().unwrap()).unwrap();
    let builder = Simulation::builder(learner, &[], setup.data().train.clone(), setup.clients().clone());
    let refusal = builder.options(on_gpu()).build().unwrap_err().to_string();
    assert!(refusal.contains("an int8 trunk with nothing to train after it does not run"), "{refusal}");
}

#[test]
fn a_federation_of_shims_is_refused_by_name() {
    let setup = digits(&[]);
    let layers = [LayerSpec::flatten(), LayerSpec::linear(10)];
    let shim = Shim::of_network(Network::new(&[1, 8, 8], &layers, 0).unwrap()).unwrap();
    let start = shim.weights();
    let learner = ShimLearner::new(&shim, &[1, 8, 8], setup.experiment().training().unwrap()).unwrap();
    let builder = Simulation::builder(learner, &start, setup.data().train.clone(), setup.clients().clone());
    let refusal = builder.options(on_gpu()).build().unwrap_err().to_string();
    assert!(refusal.contains("a model behind a shim, does not run on the GPU"), "{refusal}");
}
