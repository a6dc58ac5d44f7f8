//! TFLite and ONNX models through the commands. The readers' own tests check their arithmetic.

use std::fs;
use std::path::Path;

use fedkern_runtime::data::{Dataset, Raw};
use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::ndarray::{ArrayD, array};
use fedkern_runtime::weights::Tensors;
use fedkern_runtime::{SavedModel, Setup};
use serde_json::{Value, json};

use crate::Desk;

const EXPERIMENT: &str = "rounds = 2\nclients.count = 2\nlocal.lr = 0.01\nmodel.from = 'model.bin'
data = { train = 'images-idx3', test_fraction = 0 }";

fn stored(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/models").join(name)).unwrap()
}

/// An IDX file of floats, which can have any shape.
fn idx(axes: &[usize], values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let lengths = axes.iter().flat_map(|&len| (len as u32).to_be_bytes());
    let values = values.into_iter().flat_map(f32::to_be_bytes);
    [0, 0, 0x0D, axes.len() as u8].into_iter().chain(lengths).chain(values).collect()
}

/// Writes eight rows of that shape, whose labels are 0 and 1. Along the last axis, each channel is 1 above the last.
fn write_rows(desk: &Desk, shape: &[usize]) {
    let channels = shape[shape.len() - 1];
    let len = 8 * shape.iter().product::<usize>();
    let values = (0..len).map(|at| (at % channels) as f32 + [-0.5, 0.5][at / channels % 2]);
    desk.write("images-idx3", idx(&[&[8], shape].concat(), values));
    desk.write("labels-idx1", idx(&[8], (0..8).map(|row| (row % 2) as f32)));
}

/// A desk with `it.toml`, which trains that stored model on rows of that shape.
fn desk_with(model: &str, shape: &[usize]) -> Desk {
    let desk = Desk::new();
    desk.write("model.bin", stored(model));
    desk.write("it.toml", EXPERIMENT);
    write_rows(&desk, shape);
    desk
}

fn inspect(desk: &Desk, arguments: &[&str]) -> Value {
    serde_json::from_str(&desk.ok(&[&["inspect", "--json"], arguments].concat())).unwrap()
}

#[test]
fn an_int8_model_predicts_its_files_logits_from_samples_as_they_are() {
    let desk = desk_with("tflite/activity_int8.tflite", &[27, 3]);
    let notes = desk.train("it.toml", "out", &["local.lr=0"]);
    assert!(notes.contains("final softmax is dropped"), "{notes}");
    assert!(desk.read("out/experiment.toml").contains("normalize = \"none\""));
    fs::remove_file(desk.path("model.bin")).unwrap();

    let golden = Tensors::from_bytes(&stored("tflite/activity_int8.safetensors")).unwrap();
    let x = golden.get("x").unwrap();
    desk.write("new", idx(&[x.shape()[0], 81], x.iter().copied()));
    let printed = desk.ok(&["predict", "out", "new"]);
    let logits = printed.lines().skip(1).flat_map(|line| line.split(',').skip(1));
    let logits = Vec::from_iter(logits.map(|cell| cell.parse::<f32>().unwrap()));
    let expected = golden.get("outputs.1").unwrap();
    assert_eq!(logits.len(), expected.len());
    assert!(logits.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4), "{printed}");
}

#[test]
fn a_new_head_on_an_int8_trunk_resumes_without_the_original() {
    let desk = desk_with("tflite/activity_int8.tflite", &[27, 3]);
    desk.train("it.toml", "whole", &["model.outputs=2", "rounds=3"]);
    desk.train("it.toml", "parts", &["model.outputs=2"]);
    fs::remove_file(desk.path("model.bin")).unwrap();
    desk.train("it.toml", "parts", &["model.outputs=2", "rounds=3"]);
    assert_eq!(desk.summary("parts")["digest"], desk.summary("whole")["digest"]);
    assert_eq!(inspect(&desk, &["parts"])["trained_parameters"], 7 * 2 + 2);

    desk.train("it.toml", "next", &["model.from=parts"]);
    desk.assert_refused("it.toml", &["model.from=parts", "model.train_last=2"], &["int8 trunk cannot train"]);
}

#[test]
fn init_points_to_from_for_what_no_layers_describe() {
    let desk = desk_with("tflite/activity_int8.tflite", &[27, 3]);
    desk.train("it.toml", "out", &[]);
    let layers = "model.layers=[{ type = 'flatten' }, { type = 'linear', out = 4 }]";
    desk.assert_refused("it.toml", &[layers, "model.init=model.bin"], &["TFLite", "`model.from`"]);
    desk.assert_refused("it.toml", &[layers, "model.init=out/model.safetensors"], &["trunk", "`model.from`"]);
}

#[test]
fn a_resume_sees_a_change_in_weights_that_lie_beside_an_onnx_file() {
    let desk = desk_with("onnx/images.dynamo_3.onnx", &[2, 9, 7]);
    let mut weights = stored("onnx/images.dynamo_3.onnx.data");
    desk.write("images.dynamo_3.onnx.data", &weights);
    desk.train("it.toml", "out", &[]);
    weights[0] ^= 1;
    desk.write("images.dynamo_3.onnx.data", &weights);
    let message = desk.fails(2, &["run", "it.toml", "--out", "out", "--resume", "--set", "rounds=3"]);
    assert!(message.contains("`model.from` have changed"), "{message}");
}

#[test]
fn arrays_in_memory_get_the_models_shape_and_no_scaling() {
    let desk = desk_with("tflite/activity_int8.tflite", &[1]);
    let setup = |shape: &[usize]| {
        let experiment = Experiment::load(desk.path("it.toml"), &[]).unwrap();
        let rows = Dataset::classification(&ArrayD::<f32>::ones(shape), &array![0, 1]).unwrap();
        let raw = Raw::new(rows, None, &experiment.data).unwrap();
        Setup::with_data(experiment, raw)
    };
    let flat = setup(&[2, 81]).unwrap();
    assert_eq!(flat.data().train.shape(), [27, 3]);
    assert!(flat.network().scaling().mean.is_empty());
    assert!(setup(&[2, 3, 27]).unwrap_err().to_string().contains("channels last"));
}

#[test]
fn scaling_is_by_the_last_axis_of_a_model_that_has_its_channels_there() {
    for model in ["tflite/activity_float.tflite", "tflite/activity_int8.tflite"] {
        let desk = desk_with(model, &[27, 3]);
        let scaling = |run: &str, keys: &[&str]| {
            desk.train("it.toml", run, keys);
            let again = format!("{run}-again");
            desk.train(&format!("{run}/experiment.toml"), &again, &[]);
            assert_eq!(desk.summary(&again)["model_checksum"], desk.summary(run)["model_checksum"]);
            let scaling = SavedModel::open(desk.path(run)).unwrap().network.scaling().clone();
            [scaling.mean, scaling.std]
        };
        assert_eq!(scaling("none", &[]), [[0.0; 0]; 2]);
        assert_eq!(scaling("measured", &["data.normalize=standard"]), [[0.0, 1.0, 2.0], [0.5; 3]]);
        assert_eq!(scaling("given", &["data.mean=[3, 4, 5]", "data.std=2"]), [[3.0, 4.0, 5.0], [2.0; 3]]);
    }
}

#[test]
fn run_and_predict_take_the_same_shapes() {
    let desk = desk_with("tflite/residual_float.tflite", &[6, 6, 2]);
    desk.train("it.toml", "out", &[]);
    let predict = ["predict", "out", "images-idx3"];
    for shape in [&[72][..], &[1, 6, 6, 2]] {
        write_rows(&desk, shape);
        desk.ok(&["plan", "it.toml"]);
        desk.ok(&predict);
    }
    for shape in [[2, 6, 6], [3, 12, 2], [6, 6, 3]] {
        write_rows(&desk, &shape);
        let both = format!("shape {shape:?} do not fit the shape [6, 6, 2]");
        desk.assert_refused("it.toml", &[], &[&both]);
        assert!(desk.fails(2, &predict).contains(&both));
    }
    // A test file is held to the model, and not to flat training rows.
    write_rows(&desk, &[2, 6, 6]);
    fs::rename(desk.path("images-idx3"), desk.path("turned")).unwrap();
    write_rows(&desk, &[72]);
    desk.assert_refused("it.toml", &["data.test=turned", "data.test_labels=labels-idx1"], &["channels last"]);
}

#[test]
fn a_final_sigmoid_chooses_the_loss_unless_the_experiment_does() {
    let desk = desk_with("tflite/temporal_float.tflite", &[13, 2]);
    let cases: [(&[&str], &str); 3] =
        [(&[], "bce_with_logits"), (&["model.loss=mse"], "mse"), (&["model.outputs=2"], "cross_entropy")];
    for (keys, loss) in cases {
        desk.train("it.toml", loss, keys);
        assert!(desk.read(&format!("{loss}/experiment.toml")).contains(&format!("loss = \"{loss}\"")));
    }
}

#[test]
fn an_imported_autoencoder_needs_no_labels_and_keeps_its_sigmoid() {
    let desk = desk_with("tflite/autoencoder_int8.tflite", &[24]);
    fs::remove_file(desk.path("labels-idx1")).unwrap();
    desk.train("it.toml", "int8", &["data.target=input"]);
    assert!(desk.ok(&["predict", "int8", "images-idx3"]).starts_with("error,output_0,"));

    let layers = "model.layers=[{ type = 'linear', out = 24 }, { type = 'sigmoid' }]";
    desk.train("it.toml", "own", &["data.target=input", "data.normalize=none", layers]);
    let onnx = desk.command(&["export", "own", "--lang", "onnx"]).unwrap().stdout;
    desk.write("model.bin", onnx);
    desk.train("it.toml", "back", &["data.target=input", "local.lr=0"]);
    assert_eq!(desk.ok(&["predict", "back", "images-idx3"]), desk.ok(&["predict", "own", "images-idx3"]));
}

#[test]
fn inspect_counts_a_trunk_and_its_head() {
    let desk = desk_with("tflite/ds_cnn_int8.tflite", &[1]);
    let stem = 25 * 5 * 64 * 10 * 4;
    let block = 25 * 5 * 64 * (3 * 3 + 64);
    for (train_last, trained) in [("1", 64 * 12 + 12), ("2", 64 * 12 + 12 + 64 * 64 + 64)] {
        let json = inspect(&desk, &["model.bin", "--train-last", train_last]);
        assert_eq!((&json["input"], &json["channels_last"]), (&json!([49, 10, 1]), &json!(true)));
        assert_eq!(json["multiply_adds"], stem + 4 * block + 64 * 12);
        assert_eq!(json["parameters"], 22_604);
        assert_eq!(json["trained_parameters"], trained);
        assert_eq!(json["layers"][0]["int8"], true);
        assert!(json["notes"].to_string().contains("features are tensor"));
    }
    let table = desk.ok(&["inspect", "model.bin"]);
    assert!(table.starts_with("input [49, 10, 1], channels last\n") && table.contains("of which 780 train"));
    assert!(desk.fails(2, &["inspect", "model.bin", "--train-last", "11"]).contains("the 10 linear"));
}

#[test]
fn inspect_indents_branches_and_counts_each_step_of_a_recurrent_layer() {
    let desk = Desk::new();
    desk.write("it.toml", EXPERIMENT);
    write_rows(&desk, &[1, 3, 5]);
    let layers = "model.layers=[{ type = 'reshape', shape = [3, 5] }, { type = 'residual', branches = [[], [
        { type = 'conv1d', out = 3, kernel = 3, padding = 1, frozen = true }, { type = 'batch_norm' }]] },
        { type = 'gru', out = 2 }]";
    desk.train("it.toml", "out", &[layers]);
    let table = desk.ok(&["inspect", "out"]);
    let expected = "\
input [1, 3, 5], channels first

name   type            output  parameters  multiply-adds  weights  settings
0      reshape         [3, 5]
1      residual        [3, 5]
1.0      branch        [3, 5]
1.1      branch        [3, 5]
1.1.0      conv1d      [3, 5]          30            135  frozen   kernel=3 stride=1 padding=1 groups=1 bias=true
1.1.1      batch_norm  [3, 5]          12                 train    eps=0.00001
2      gru             [2]             42            150  train    bias=true all_steps=false

output [2]
84 parameters, of which 48 train
285 multiply-adds for each sample
";
    assert_eq!(table, expected);
}

#[test]
fn a_refusal_names_every_operator_that_is_not_read() {
    let desk = desk_with("tflite/refused_operators.tflite", &[1]);
    for command in [["inspect", "model.bin"], ["plan", "it.toml"]] {
        let message = desk.fails(2, &command);
        assert!(
            ["model.bin", "ELU", "TRANSPOSE_CONV"].iter().all(|word| message.contains(word)),
            "{message}"
        );
    }
}
