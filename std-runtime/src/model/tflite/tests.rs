//! The models of `tests/models/make_tflite.py`, against TensorFlow Lite Micro's and LiteRT's numbers.

use std::path::{Path, PathBuf};

use fedkern::Simd;
use ndarray::ArrayD;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::step::{Activation, Quantisation, Rectifier};
use super::{read, recognises, tables};
use crate::model::import::Imported;
use crate::model::weights::Tensors;
use crate::model::{LayerKind, Network};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/models/tflite")
}

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(folder().join(name).with_extension("tflite")).unwrap()
}

fn import(name: &str, train_last: Option<usize>) -> Imported {
    read(&bytes(name), train_last).unwrap_or_else(|refusal| panic!("{name}: {refusal}"))
}

fn refusal(name: &str, train_last: Option<usize>) -> String {
    read(&bytes(name), train_last).unwrap_err().to_string()
}

fn kinds(network: &Network) -> Vec<&LayerKind> {
    network.layers().iter().map(|layer| &layer.kind).collect()
}

fn features(network: &Network, x: &ArrayD<f32>) -> Vec<f32> {
    let model = network.model();
    let mut scratch = vec![0.0; model.predict_len(1)];
    let mut all = Vec::new();
    for sample in x.as_slice().unwrap().chunks(model.input_shape().len()) {
        let mut features = vec![0.0; model.head().input_shape().len()];
        model.features(Simd::best(), sample, &mut features, &mut scratch).unwrap();
        all.extend(features);
    }
    all
}

/// Checks a model at each `train_last` that it has expected values for.
fn check_model(path: &Path) {
    let bytes = std::fs::read(path).unwrap();
    let expected = Tensors::read(path.with_extension("safetensors")).unwrap();
    let x = expected.get("x").unwrap();
    assert!(recognises(&bytes));
    for (name, wanted) in expected.iter().filter(|(name, _)| name.starts_with("outputs")) {
        let case = format!("{}, {name}", path.display());
        let train_last = name.strip_prefix("outputs.").map(|count| count.parse().unwrap());
        let network = read(&bytes, train_last).unwrap_or_else(|refusal| panic!("{case}: {refusal}")).network;
        match expected.get(&format!("features.{}", train_last.unwrap_or(0))) {
            Some(wanted) => assert!(features(&network, x) == wanted.as_slice().unwrap(), "{case}: features"),
            None => assert!(network.trunk().is_none(), "{case}: a trunk"),
        }
        let outputs = network.predict(x).unwrap();
        assert_eq!(outputs.len(), wanted.len(), "{case}");
        let largest = wanted.fold(0.0, |largest, value| value.abs().max(largest));
        for (output, wanted) in outputs.iter().zip(wanted) {
            assert!((output - wanted).abs() <= 1e-5 * largest, "{case}: {output} is not {wanted}");
        }
    }
}

#[test]
fn models_give_their_engines_features_and_outputs() {
    let paths = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let has_expected =
        |path: &PathBuf| path.extension().unwrap() == "tflite" && path.with_extension("safetensors").exists();
    let models = Vec::from_iter(paths.filter(has_expected));
    assert_eq!(models.len(), 22);
    models.iter().for_each(|path| check_model(path));
}

fn check_tables(folder: &Path) {
    let expected = Tensors::read(folder.join("tables.safetensors")).unwrap();
    for name in ["QUANTIZE", "RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH"] {
        let settings = expected.get(&format!("{name}.settings")).unwrap();
        for (settings, wanted) in settings.rows().into_iter().zip(expected.get(name).unwrap().rows()) {
            let from = Quantisation { scale: settings[0], zero_point: settings[1] as i8 };
            let to = Quantisation { scale: settings[2], zero_point: settings[3] as i8 };
            let of = |activation| tables::activation(activation, from, to);
            let table = match name {
                "QUANTIZE" => tables::requantise(from, to),
                "RELU" => of(Activation::Rectifier(Rectifier::Relu)),
                "RELU6" => of(Activation::Rectifier(Rectifier::Relu6)),
                "LEAKY_RELU" => of(Activation::LeakyRelu(settings[4])),
                "LOGISTIC" => of(Activation::Logistic),
                "TANH" => of(Activation::Tanh),
                _ => of(Activation::HardSwish),
            };
            assert_eq!(table.unwrap().map(f32::from)[..], wanted.to_vec(), "{name} of {settings}");
        }
    }
}

#[test]
fn tables_equal_those_of_tflite_micro() {
    check_tables(&folder());
}

#[test]
fn only_the_last_layer_of_an_int8_model_is_float_by_default() {
    let imported = import("ds_cnn_int8", None);
    assert_eq!(kinds(&imported.network), [&LayerKind::Linear { out: 12, bias: true }]);
    assert_eq!(imported.network.model().input_shape().dims(), [49, 10, 1]);
    assert_eq!(imported.notes, ["its final softmax is dropped, since the losses take logits"]);
    assert!(import("temporal_int8", None).dropped_sigmoid);
}

#[test]
fn a_float_model_has_no_trunk_and_keeps_its_channels_last() {
    let network = import("temporal_float", Some(1)).network;
    assert!(network.trunk().is_none() && network.model().has_channels_last());
    assert!(matches!(kinds(&network)[..2], [LayerKind::ChannelsFirst, LayerKind::Conv1d { .. }]));
}

#[test]
fn a_cut_inside_a_residual_block_moves_to_its_start() {
    let inside = import("residual_int8", Some(2));
    let at_start = import("residual_int8", Some(4));
    assert_eq!(inside.network.trunk(), at_start.network.trunk());
    assert!(inside.notes[1].contains("2 of the frozen layers run in float"), "{:?}", inside.notes);
    assert_eq!(at_start.notes.len(), 1);
}

#[test]
fn what_a_trunk_lacks_is_refused_with_the_train_last_that_works() {
    let message = refusal("tapered_int8", None);
    assert!(message.contains("MUL at operator"), "{message}");
    assert!(message.contains("train_last = 2 would run it in float"), "{message}");
    let notes = import("tapered_int8", Some(2)).notes;
    assert!(notes[0].contains("ends ahead of its MUL"), "{notes:?}");
}

#[test]
fn what_float_layers_lack_is_refused() {
    let message = refusal("excited_int8", Some(3));
    assert!(message.contains("MUL at operator 4: two computed tensors"), "{message}");
}

#[test]
fn every_unsupported_operator_is_named_at_once() {
    let lines = [
        "it has operators that fedkern does not support:",
        "  ELU at operator 1",
        "  TILE at operator 3, operator 5",
        "  TRANSPOSE_CONV at operator 8",
    ];
    assert_eq!(refusal("refused_operators", None), lines.join("\n"));
}

#[test]
fn other_kinds_of_model_are_refused_by_name() {
    for (name, cause) in [
        ("refused_int16", "QUANTIZE at operator 0: it gives int16"),
        ("refused_outputs", "one input and one output, and it has 1 and 2"),
        ("refused_outputs", "ELU at operator"),
        ("refused_oddities", "FULLY_CONNECTED at operator 0: one of its tensors is sparse"),
        ("refused_oddities", "CUSTOM ethos-u at operator 1"),
        ("refused_shared", "8 for each byte of its file"),
    ] {
        let message = refusal(name, None);
        assert!(message.contains(cause), "{name}: {message}");
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for name in ["cropped_float", "autoencoder_hybrid"] {
        let bytes = bytes(name);
        for len in (0..bytes.len() * 9 / 10).step_by(37) {
            let message = read(&bytes[..len], None).unwrap_err().to_string();
            assert!(message.starts_with("it is damaged or cut short"), "{name} at {len}: {message}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damage_never_panics(
        name in select(&["excited_int8", "cropped_int8", "temporal_int8", "sequence_float", "mobile_uint8"][..]),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![-2..9_i32, any::<i32>()]), 1..4),
        train_last in 1_usize..4,
    ) {
        let mut bytes = bytes(name);
        let (words, _) = bytes.as_chunks_mut::<4>();
        for (at, word) in edits {
            *at.get_mut(words) = word.to_le_bytes();
        }
        let _ = read(&bytes, Some(train_last));
    }
}
