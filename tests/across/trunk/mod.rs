//! An int8 trunk as a stage of a model: in the kernel, in the simulator, in files, and in a fleet.
//!
//! `model.*` and `head.*` are what a run of [`EXPERIMENT`] exports. The Rust is compiled in here, and the C by
//! `.ci/c-api`. `UPDATE_EXPORTS=1` renews them.

mod fleet;
#[allow(dead_code)]
#[rustfmt::skip]
mod head;
mod kernel;
#[allow(dead_code)]
#[rustfmt::skip]
mod model;

use std::path::{Path, PathBuf};
use std::{env, fs};

use fedkern::link::Geometry;
use fedkern::{Loss, Optimizer, Simd, Training};
use fedkern_runtime::experiment::{Experiment, LayerSpec};
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::learner::NetworkLearner;
use fedkern_runtime::plan::Plan;
use fedkern_runtime::shim::Shim;
use fedkern_runtime::{Network, Options, Run, SavedModel, Setup, Simulation, Size};
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::simulate;

/// The model takes 9 steps of 2 channels, and each channel has a scaling of its own.
const EXPERIMENT: &str = r#"
seed = 3
rounds = 2
[data]
train = "rows.csv"
client = "owner"
test_fraction = 0
mean = [5, 2]
std = [3, 1.5]
[model]
from = "../../models/tflite/branches_int8.tflite"
outputs = 3
[local]
batch = 3
epochs = 2
lr = 0.05
"#;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("across/trunk").join(name)
}

fn setup(overrides: &[&str]) -> Setup {
    Setup::new(Experiment::parse(EXPERIMENT, file(""), overrides).unwrap()).unwrap()
}

fn run(setup: &Setup) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::new(setup, setup.simulation().unwrap().build().unwrap(), Some(folder.path()));
    run.unwrap().finish(|_, _| {}).unwrap();
    folder
}

fn with_budget(bytes: u64) -> Options {
    let mut options = Options::default();
    options.state_memory = Some(Size(bytes));
    options
}

#[test]
fn the_committed_exports_are_current() {
    let whole = Export::open(run(&setup(&[]))).unwrap();
    for (name, export) in [("head", whole.clone().head().unwrap()), ("model", whole)] {
        for (ending, language) in [("rs", Language::Rust), ("h", Language::C)] {
            let path = file(name).with_extension(ending);
            let source = export.source(language).unwrap();
            if env::var_os("UPDATE_EXPORTS").is_some() {
                fs::write(&path, &source).unwrap();
            }
            assert!(fs::read_to_string(&path).unwrap().lines().eq(source.lines()), "{}", path.display());
        }
    }
}

#[test]
fn the_compiled_exports_are_the_run() {
    let saved = SavedModel::open(run(&setup(&[]))).unwrap();
    assert_eq!(model::MODEL.trunk(), saved.network.model().trunk());
    assert_eq!([model::MODEL.fingerprint(model::LABELS), model::FINGERPRINT], [saved.fingerprint(); 2]);
    assert_eq!(head::FINGERPRINT, saved.fingerprint());
    let digest = saved.network.digest().unwrap();
    assert_eq!([model::MODEL.digest(&model::WEIGHTS), head::MODEL.digest(&head::WEIGHTS)], [Ok(digest); 2]);
    assert_eq!((head::MODEL.trunk(), head::ARENA_LEN), (None, model::HEAD_ARENA_LEN));
    assert_eq!((head::SAMPLE_MEAN, head::SAMPLE_STD), (model::MEAN, model::STD));
}

#[test]
fn kept_features_change_no_result() {
    for train_last in [1, 3] {
        let plain = setup(&[&format!("model.train_last={train_last}")]);
        let results = |budget| {
            let mut simulation = simulate(&plain, with_budget(budget));
            let scores =
                (simulation.evaluate(&plain.data().train).unwrap(), simulation.evaluate_clients().unwrap());
            (simulation.weights().to_vec(), scores)
        };
        let expected = results(0);
        assert_ne!(expected.0, plain.network().weights());
        assert_eq!(results(1 << 20), expected);
    }
}

#[test]
fn a_pipelines_first_stage_runs_the_trunk() {
    let central = ["model.train_last=3", "algorithm.name=central"];
    let piped = [&central[..], &["pipeline.schedule='1f1b'", "pipeline.chunks=2"]].concat();
    let [plain, piped] = [&central[..], &piped].map(|keys| simulate(&setup(keys), Options::default()));
    assert_eq!(piped.weights(), plain.weights());
}

#[test]
fn frozen_layers_after_the_trunk_join_its_prefix() {
    let setup = setup(&[]);
    let features = model::FEATURES_LEN;
    let frozen = LayerSpec::linear(4).frozen();
    let towers = LayerSpec::parallel(vec![vec![frozen.clone()], vec![LayerSpec::linear(2)]]);
    for start in [frozen, towers, LayerSpec::dropout(0.5)] {
        let layers = [start, LayerSpec::dropout(0.25), LayerSpec::linear(3)];
        let network = Network::new(&[features], &layers, 1).unwrap().with_trunk(model::TRUNK.bytes().into());
        let network = network.unwrap().with_scaling(setup.network().scaling().clone()).unwrap();
        let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(3);
        let weights = |budget| {
            let learner = NetworkLearner::new(network.clone(), training).unwrap();
            let builder = Simulation::builder(
                learner,
                network.weights(),
                setup.data().train.clone(),
                setup.clients().clone(),
            );
            let mut simulation = builder.options(with_budget(budget)).build().unwrap();
            simulation.step().unwrap();
            simulation.weights().to_vec()
        };
        assert_eq!(weights(1 << 20), weights(0));
    }
}

#[test]
fn the_plan_counts_the_trunk_once() {
    let plan =
        |batch: &str| Plan::new(&setup(&[batch]), Geometry::new(4, 4096), &Options::default()).unwrap();
    let small = plan("local.batch=3");
    assert_eq!(small.device.ram_bytes, 4 * model::ARENA_LEN as u64);
    assert_eq!(small.device.head_ram_bytes, Some(4 * head::ARENA_LEN as u64));
    let constants = model::TRUNK.bytes().len() + size_of_val(&model::WEIGHTS) + 2 * size_of_val(&model::MEAN);
    assert_eq!(small.device.flash_bytes, constants as u64);
    assert_eq!(small.host.prefix_bytes, 4 * (model::FEATURES_LEN * setup(&[]).data().train.len()) as u64);
    // One more row is its features and its label.
    let row = small.device.ram_bytes - plan("local.batch=2").device.ram_bytes;
    assert_eq!(row, 4 * (model::FEATURES_LEN as u64 + 1));
}

#[test]
fn a_model_file_holds_the_trunk_as_bytes() {
    let folder = run(&setup(&[]));
    let path = folder.path().join(SavedModel::FILE);
    let mut bytes = fs::read(&path).unwrap();
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor("int8_trunk").unwrap();
    assert_eq!((tensor.dtype(), tensor.data()), (Dtype::U8, model::TRUNK.bytes()));
    assert_eq!(SavedModel::open(&path).unwrap().to_bytes().unwrap(), bytes);

    let start = bytes.len() - model::TRUNK.bytes().len();
    bytes[start] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(SavedModel::open(&path).unwrap_err().to_string().contains("its int8 trunk cannot be used"));
}

#[test]
fn what_cannot_take_a_trunk_names_it() {
    let network = setup(&[]).network().clone();
    assert!(Shim::of_network(network.clone()).unwrap_err().to_string().contains("int8 trunk"));

    let tensors = fedkern_runtime::weights::Tensors::read(run(&setup(&[])).path().join(SavedModel::FILE));
    let mut bare = Network::new(&[model::FEATURES_LEN], network.layers(), 0).unwrap();
    assert!(bare.load(&tensors.unwrap()).unwrap_err().to_string().contains("int8 trunk"));

    let wider = Network::new(&[model::FEATURES_LEN + 1], network.layers(), 0).unwrap();
    let error = wider.with_trunk(model::TRUNK.bytes().into()).unwrap_err();
    assert!(error.to_string().contains("features from the trunk"), "{error}");
}

#[test]
fn a_float_models_head_starts_after_its_frozen_layers() {
    let export = |layers: &str| {
        let setup = crate::digits(&[&format!("model.layers = [{{ type = 'flatten' }}, {layers}]")]);
        let saved = setup.saved_model(setup.network().weights()).unwrap();
        (saved.fingerprint(), Export::new(saved, setup.experiment().clone()).head())
    };
    let (fingerprint, head) = export(
        "{ type = 'linear', out = 7, frozen = true }, { type = 'relu' }, { type = 'linear', out = 10 }",
    );
    let source = head.unwrap().source(Language::Rust).unwrap();
    assert!(
        source.contains("model![\n    Layer::input(Shape::new([7])),\n    Layer::linear(10),\n]"),
        "{source}"
    );
    assert!(source.contains("FROZEN: [f32; 0]") && source.contains(&format!("{fingerprint:#018x}")));
    assert!(export("{ type = 'linear', out = 10 }").1.unwrap_err().to_string().contains("no int8 trunk"));
}

/// The features of samples that lie one after another.
fn features_of(samples: &[f32]) -> Vec<f32> {
    let mut all = Vec::new();
    for sample in samples.chunks(model::MODEL.input_shape().len()) {
        let mut features = [0.0; model::FEATURES_LEN];
        model::MODEL
            .features(Simd::best(), sample, &mut features, &mut [f32::NAN; model::SCRATCH_LEN])
            .unwrap();
        all.extend(features);
    }
    all
}
