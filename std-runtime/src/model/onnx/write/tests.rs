use std::fs;
use std::path::{Path, PathBuf};

use ndarray::Array2;
use prost::Message;

use super::{ModelProto, write};
use crate::data::Scaling;
use crate::model::int8::TrunkBuilder;
use crate::model::onnx::read;
use crate::model::weights::Tensors;
use crate::model::{LayerSpec, LossName, Network, SavedModel};

fn saved(input: &[usize], layers: &[LayerSpec]) -> SavedModel {
    SavedModel::new(Network::new(input, layers, 0).unwrap(), LossName::Mse)
}

/// The model of one of PyTorch's golden files, between which every layer and setting occurs.
fn golden_network(path: &Path) -> Network {
    let file = Tensors::read(path).unwrap();
    let inputs = ["input", "input.0", "input.1"].into_iter().filter_map(|name| file.get(name));
    let shapes = Vec::from_iter(inputs.map(|input| &input.shape()[1..]));
    let layers: Vec<LayerSpec> = serde_json::from_str(&file.metadata()["layers"]).unwrap();
    let mut network = Network::with_inputs(&shapes, &layers, 0).unwrap();
    let mut parameters = Tensors::new();
    for (name, tensor) in file.iter() {
        if let Some(name) = name.strip_prefix("param.") {
            parameters.push(name, tensor.clone()).unwrap();
        }
    }
    network.load(&parameters).unwrap();
    network
}

/// Writes a network and reads it back, and says how the two differ.
fn compare_with_copy(network: &Network) -> Result<(), String> {
    let bytes = write(&SavedModel::new(network.clone(), LossName::Mse)).unwrap();
    let copy = read(&bytes, None).map_err(|refusal| refusal.to_string())?;
    let input = network.model().input_shape();
    assert_eq!(copy.network.model().input_shape(), input);

    let x = Array2::from_shape_fn((2, input.len()), |(row, at)| 7.0 * ((3 * at + row) as f32).sin());
    let expected = network.predict(&x).unwrap();
    let mut outputs = copy.network.predict(&x).unwrap();
    if copy.dropped_sigmoid {
        outputs.mapv_inplace(|logit| 1.0 / (1.0 + (-logit).exp()));
    }
    if outputs.shape() != expected.shape() {
        return Err(format!("the outputs have the shape {:?}, not {:?}", outputs.shape(), expected.shape()));
    }
    let agree = outputs.iter().zip(&expected).all(|(output, expected)| (output - expected).abs() <= 1e-5);
    if agree { Ok(()) } else { Err("the outputs differ".into()) }
}

#[test]
fn every_layer_is_read_back_to_the_same_outputs() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/layers");
    let cases = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!cases.is_empty());
    let fault = |case: &PathBuf| {
        let fault = compare_with_copy(&golden_network(case)).err()?;
        Some(format!("{}: {fault}", case.display()))
    };
    let faults = Vec::from_iter(cases.iter().filter_map(fault));
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn each_kind_of_scaling_is_read_back_to_the_same_outputs() {
    // With equal axes, scaling along the wrong one would still fit.
    let head = [LayerSpec::conv2d(2, [2, 2]).padding(1), LayerSpec::dropout(0.5)];
    let after_transpose = [&[LayerSpec::channels_first()], &head[..]].concat();
    for layers in [&head[..], &after_transpose] {
        for means in [1, 3, 27] {
            let mean = Vec::from_iter((0..means).map(|at| 0.3 * at as f32 - 1.0));
            let std = Vec::from_iter((0..means).map(|at| 0.5 * at as f32 + 2.0));
            let network = Network::new(&[3, 3, 3], layers, 0).unwrap();
            let scaled = network.with_scaling(Scaling { mean, std }).unwrap();
            assert_eq!(compare_with_copy(&scaled), Ok(()), "{means} means before {layers:?}");
        }
    }
}

#[test]
fn scaled_targets_are_read_back_in_their_original_units() {
    let mut model = saved(&[3], &[LayerSpec::linear(4), LayerSpec::tanh(), LayerSpec::linear(2)]);
    model.target_scaling = Scaling::new([1000.0, -5.0], [30.0, 0.5]);
    let copy = read(&write(&model).unwrap(), None).unwrap();
    let x = ndarray::array![[0.5, -1.0, 2.0]];
    let scaled = Vec::from_iter(model.network.predict(&x).unwrap());
    let outputs = Vec::from_iter(copy.network.predict(&x).unwrap());
    assert!((outputs[0] - (1000.0 + 30.0 * scaled[0])).abs() < 1e-3, "{outputs:?} from {scaled:?}");
    assert!((outputs[1] - (-5.0 + 0.5 * scaled[1])).abs() < 1e-5, "{outputs:?} from {scaled:?}");

    model.target_scaling = Scaling::new([0.0; 3], [1.0; 3]);
    assert!(write(&model).unwrap_err().to_string().contains("does not fit outputs"));
}

#[test]
fn labels_and_columns_stay_text() {
    let mut model = saved(&[1], &[LayerSpec::linear(2)]);
    model.classes = vec!["a, \"b\"".into(), "é\n".into()];
    model.columns = vec!["x".into()];
    let file = ModelProto::decode(&write(&model).unwrap()[..]).unwrap();
    let entries = Vec::from_iter(file.metadata_props.iter().map(|entry| (&entry.key[..], &entry.value[..])));
    assert_eq!(entries, [("classes", r#"["a, \"b\"","é\n"]"#), ("columns", r#"["x"]"#)]);
}

#[test]
fn an_int8_trunk_is_refused_by_name() {
    let (mut builder, input) = TrunkBuilder::new(&[4], 0.5, 0).unwrap();
    let features = builder.table(input, &[1; 256], 0).unwrap();
    let mut model = saved(&[4], &[LayerSpec::linear(2)]);
    model.network = model.network.with_trunk(builder.finish(features, 0.5).unwrap()).unwrap();
    let refusal = write(&model).unwrap_err().to_string();
    assert!(refusal.contains("an int8 trunk cannot be written as ONNX"), "{refusal}");
}

#[test]
fn two_tensors_of_one_name_are_refused() {
    let layer = LayerSpec::linear(2).named("fc");
    let refusal = write(&saved(&[2], &[layer.clone(), layer])).unwrap_err().to_string();
    assert!(refusal.contains("fc.weight"), "{refusal}");
}
