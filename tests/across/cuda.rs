//! The runtime on a GPU, against itself on the CPU.

use std::fs;
use std::path::Path;

use fedkern_runtime::experiment::{Experiment, LayerSpec};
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

#[test]
fn an_int8_trunk_is_refused_by_name() {
    // The model takes 9 steps of 2 channels.
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("models/tflite/branches_int8.tflite");
    let folder = tempfile::tempdir().unwrap();
    let header = String::from_iter((0..18).map(|column| format!("x{column},")));
    let features = "0.5,".repeat(18);
    fs::write(folder.path().join("rows.csv"), format!("{header}label\n{features}a\n{features}b\n")).unwrap();
    let text =
        "rounds = 1\nclients.count = 1\ndata = { train = 'rows.csv', test_fraction = 0 }\nmodel.outputs = 2";
    let experiment = Experiment::parse(text, folder.path(), &[&format!("model.from={}", model.display())]);
    let setup = Setup::new(experiment.unwrap()).unwrap();
    let refusal = setup.simulation().unwrap().options(on_gpu()).build().unwrap_err().to_string();
    assert!(refusal.contains("an int8 trunk does not run on the GPU"), "{refusal}");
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
