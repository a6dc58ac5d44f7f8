//! The files of `tests/models/make_onnx.py` against their recorded outputs, and what is refused.

use std::fs;
use std::path::PathBuf;

use ndarray::{Array2, ArrayD};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;

use super::*;
use crate::model::LayerKind;
use crate::model::import::{self, MAX_OPERATORS};
use crate::model::onnx::proto::{AttributeProto, AttributeType, DataType, Dimension, TensorProto};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/models/onnx")
}

fn names() -> Vec<String> {
    let files =
        fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(files.filter_map(|file| file.strip_suffix(".onnx").map(String::from)));
    assert!(names.len() > 40);
    names.sort();
    names
}

fn open(name: &str) -> Imported {
    let opened = import::open(&folder().join(format!("{name}.onnx")), None);
    opened.unwrap_or_else(|error| panic!("{error}")).unwrap()
}

fn bytes(name: &str) -> Vec<u8> {
    fs::read(folder().join(format!("{name}.onnx"))).unwrap()
}

/// What reading a stored model gives after that change to its graph.
fn read_changed(name: &str, change: impl FnOnce(&mut GraphProto)) -> Result<Imported, Refusal> {
    let mut model = ModelProto::decode(&bytes(name)[..]).unwrap();
    change(model.graph.as_mut().unwrap());
    read(&model.encode_to_vec(), Some(&folder()))
}

#[track_caller]
fn assert_refused(result: Result<Imported, Refusal>, cause: &str) {
    let message = result.map(|_| "a model").unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

fn first<'a>(graph: &'a mut GraphProto, kind: &str) -> &'a mut NodeProto {
    graph.node.iter_mut().find(|node| node.op_type == kind).unwrap()
}

fn set(node: &mut NodeProto, name: &str, value: AttributeProto) {
    node.attribute.retain(|attribute| attribute.name != name);
    node.attribute.push(AttributeProto { name: name.into(), ..value });
}

fn int(value: i64) -> AttributeProto {
    AttributeProto { i: Some(value), r#type: AttributeType::Int.into(), ..Default::default() }
}

fn ints(values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), r#type: AttributeType::Ints.into(), ..Default::default() }
}

fn float(value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), r#type: AttributeType::Float.into(), ..Default::default() }
}

fn text(value: &str) -> AttributeProto {
    AttributeProto { s: Some(value.into()), r#type: AttributeType::String.into(), ..Default::default() }
}

fn input_axes(graph: &mut GraphProto) -> &mut Vec<Dimension> {
    &mut graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape.as_mut().unwrap().dim
}

#[derive(Deserialize)]
struct Recorded {
    shape: Vec<usize>,
    input: Vec<f32>,
    output: Vec<f32>,
}

#[test]
fn every_file_gives_its_recorded_outputs() {
    for name in names().iter().filter(|name| !name.starts_with("unsupported")) {
        let (case, _) = name.split_once('.').unwrap();
        let recorded = fs::read(folder().join(format!("{case}.json"))).unwrap();
        let Recorded { shape, input, output } = serde_json::from_slice(&recorded).unwrap();
        let samples = ArrayD::from_shape_vec([&[3], &shape[..]].concat(), input).unwrap();
        let found = open(name).network.predict(&samples).unwrap();
        assert_eq!(found.len(), output.len(), "{name}");
        for (found, expected) in found.iter().zip(output) {
            assert!((found - expected).abs() < 1e-5, "{name}: {found} is not {expected}");
        }
    }
}

#[test]
fn stacked_cells_are_the_layers_that_one_would_type() {
    let typed = [LayerSpec::gru(4).all_steps(), LayerSpec::gru(4), LayerSpec::linear(2)];
    for export in ["dynamo", "dynamo_1", "dynamo_3", "dynamo_raw", "script", "script_1", "script_3"] {
        assert_eq!(open(&format!("gru.{export}")).network.layers(), typed, "{export}");
    }
}

#[test]
fn a_norm_of_many_nodes_is_one_layer() {
    for (name, groups) in [("mlp.script_3", 1), ("mlp.dynamo", 1), ("signals.script", 2)] {
        let imported = open(name);
        let kinds = Vec::from_iter(imported.network.layers().iter().map(|layer| &layer.kind));
        let norm = kinds.iter().position(|&kind| *kind == LayerKind::GroupNorm { groups }).unwrap();
        assert!(matches!(kinds[norm - 1], LayerKind::Linear { .. } | LayerKind::Conv1d { .. }), "{kinds:?}");
        assert!(matches!(kinds[norm + 1], LayerKind::Tanh | LayerKind::Silu), "{kinds:?}");
    }
}

#[test]
fn notes_tell_what_differs_from_the_file() {
    assert!(open("mlp.dynamo").notes[0].contains("softmax"));
    assert!(open("images.script").dropped_sigmoid);
    assert!(open("steps_first.text").notes[0].contains("each sample is [steps, features]"));
    assert!(open("causal.script").notes.is_empty());

    let tied = read_changed("mlp.script", |graph| {
        let mut twin = graph.node[6].clone();
        twin.output = vec!["twin".into()];
        graph.node[6].input[0] = "twin".into();
        graph.node.insert(6, twin);
    });
    assert!(tied.unwrap().notes[1].contains(r#"share "model.7.weight""#));
}

#[test]
fn dropout_stays_only_in_training_mode() {
    for is_training in [false, true] {
        let imported = read_changed("mlp.script", |graph| {
            let scalar = |name: &str, data_type: DataType, raw_data| TensorProto {
                name: name.into(),
                data_type: data_type.into(),
                raw_data,
                ..Default::default()
            };
            graph.initializer.push(scalar("ratio", DataType::Float, 0.25_f32.to_le_bytes().into()));
            graph.initializer.push(scalar("mode", DataType::Bool, vec![is_training.into()]));
            let node = first(graph, "Tanh");
            node.op_type = "Dropout".into();
            node.input.extend(["ratio".into(), "mode".into()]);
        });
        assert_eq!(imported.unwrap().network.layers().contains(&LayerSpec::dropout(0.25)), is_training);
    }
}

#[test]
fn every_unsupported_operator_is_named_at_once() {
    for (name, elu) in [("unsupported.script", "/Elu"), ("unsupported.dynamo_1", "node_Elu_4")] {
        let Err(Refusal::Operators(faults)) = read(&bytes(name), None) else { panic!("{name}") };
        assert_eq!(Vec::from_iter(faults.iter().map(|fault| &fault.operator)), ["Elu", "LSTM", "Gelu"]);
        assert_eq!(faults[0].place, format!("node 1 {elu:?}"));
        assert!(faults[1].reason.contains("bidirectional"));
    }
}

#[test]
fn a_setting_that_would_change_the_result_is_refused() {
    for (name, kind, attribute, value, cause) in [
        ("mlp.script", "BatchNormalization", "training_mode", int(1), "call eval()"),
        ("mlp.script", "LayerNormalization", "epsilon", float(1e-3), "its epsilon is 1e-3"),
        ("mlp.script", "LayerNormalization", "axis", int(0), "mixes samples"),
        ("mlp.script", "Softmax", "axis", int(0), "mixes samples"),
        ("mlp.script", "Tanh", "gain", float(2.0), r#"attribute "gain" is not supported"#),
        ("mlp.script", "LeakyRelu", "alpha", int(1), "not of the type Float"),
        ("images.script", "Pad", "mode", text("reflect"), "pads only with zeros"),
        ("images.script", "MaxPool", "dilations", ints(&[2, 1]), "no dilation"),
        ("images.script", "Conv", "auto_pad", text("SAME"), "is unknown"),
        ("images.script", "Conv", "strides", ints(&[0, 1]), "from 1 to"),
        ("images.script_3", "HardSigmoid", "alpha", float(0.2), "1/6"),
        ("signals.script", "AveragePool", "pads", ints(&[2, 0]), "ceil_mode"),
        ("gru.script", "GRU", "linear_before_reset", int(0), "PyTorch's cell"),
        ("gru.script", "GRU", "direction", text("reverse"), "run forward"),
        ("gru.script", "GRU", "clip", float(3.0), r#""clip""#),
        ("lstm.script", "LSTM", "input_forget", int(1), "PyTorch's cell"),
        ("towers.script_3", "ReduceMean", "axes", ints(&[0]), "mixes samples"),
    ] {
        assert_refused(read_changed(name, |graph| set(first(graph, kind), attribute, value)), cause);
    }
}

#[test]
fn a_recurrent_layer_has_a_zero_state_and_gives_no_cell_state() {
    let ones = |graph: &mut GraphProto| {
        first(graph, "ConstantOfShape").attribute[0].t.as_mut().unwrap().raw_data =
            1_f32.to_le_bytes().into();
    };
    assert_refused(read_changed("gru.script", ones), "its initial state is not zero");
    let cell_state = |graph: &mut GraphProto| first(graph, "LSTM").output.swap(1, 2);
    assert_refused(read_changed("squeezed_state.script", cell_state), "its cell state is used");
}

#[test]
fn an_operator_of_another_domain_is_not_the_standard_one() {
    let foreign = |graph: &mut GraphProto| first(graph, "Tanh").domain = "com.example".into();
    assert_refused(read_changed("mlp.script", foreign), "com.example.Tanh at node 5");
}

#[test]
fn a_model_has_one_input_of_one_shape_and_one_output() {
    let second_input = |graph: &mut GraphProto| graph.input.push(graph.output[0].clone());
    assert_refused(read_changed("mlp.script", second_input), "must have one input");
    let second_output = |graph: &mut GraphProto| graph.output.push(graph.input[0].clone());
    assert_refused(read_changed("mlp.script", second_output), "must have one output");
    let any_length = |graph: &mut GraphProto| input_axes(graph)[2].dim_value = None;
    assert_refused(read_changed("causal.script", any_length), "axis 2 is dynamic");
}

#[test]
fn weights_must_be_finite_and_fill_their_shape() {
    let nan = |graph: &mut GraphProto| graph.initializer[0].raw_data.fill(0xff);
    assert_refused(read_changed("mlp.script", nan), "NaN");
    let longer = |graph: &mut GraphProto| graph.initializer[0].dims[0] += 1;
    assert_refused(read_changed("mlp.script", longer), "has 120 bytes, and needs 140");
}

#[test]
fn a_data_file_is_whole_and_within_the_folder() {
    let outer = tempfile::tempdir().unwrap();
    let inner = outer.path().join("model");
    fs::create_dir(&inner).unwrap();
    let name = "images.dynamo_3.onnx.data";
    let data = fs::read(folder().join(name)).unwrap();
    let read_from = |location: &Path| {
        let mut model = ModelProto::decode(&bytes("images.dynamo_3")[..]).unwrap();
        let tensors = &mut model.graph.as_mut().unwrap().initializer;
        for entry in tensors.iter_mut().flat_map(|tensor| &mut tensor.external_data) {
            if entry.key == "location" {
                entry.value = location.to_str().unwrap().into();
            }
        }
        read(&model.encode_to_vec(), Some(&inner))
    };

    assert_refused(read_from(Path::new(name)), r#""images.dynamo_3.onnx.data", which is missing"#);
    fs::write(inner.join(name), &data[..data.len() - 1]).unwrap();
    assert_refused(read_from(Path::new(name)), "cut short");
    fs::write(inner.join(name), &data).unwrap();
    read_from(Path::new(name)).unwrap();

    fs::write(outer.path().join(name), &data).unwrap();
    assert_refused(read_from(&Path::new("..").join(name)), "within the model's folder");
    assert_refused(read_from(&outer.path().join(name)), "within the model's folder");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(outer.path().join(name), inner.join("link")).unwrap();
        assert_refused(read_from(Path::new("link")), "within the model's folder");
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let nodes = |graph: &mut GraphProto| graph.node.resize(MAX_OPERATORS + 1, NodeProto::default());
    assert_refused(read_changed("mlp.script", nodes), "limit of 16384 operators");
    // The version, over and over.
    assert_refused(read(&[0x08, 0x01].repeat((1 << 20) + 1), None), "limit of 1048576 protobuf fields");
    let claimed = |graph: &mut GraphProto| graph.initializer[0].dims = vec![1 << 20, 1 << 20];
    assert_refused(read_changed("mlp.script", claimed), "limit of 67108864 weights");
    let wide_state = |graph: &mut GraphProto| input_axes(graph)[0].dim_value = Some(1 << 24);
    assert_refused(read_changed("gru.script", wide_state), "elements of folded constants");
}

#[test]
fn a_file_that_is_cut_short_is_damaged() {
    let whole = bytes("mlp.script");
    // The opset comes after the graph, and is not needed.
    for len in 0..whole.len() - 4 {
        assert_refused(read(&whole[..len], None), "damaged or cut short");
    }
}

#[test]
fn safetensors_that_starts_alike_is_not_recognised() {
    assert!(recognises(&bytes("mlp.script")[..16]));
    assert!(!recognises(b"\x08\x01\x12\0\0\0\0\0{\"a\":{\"d"));
}

fn pick<T>(items: &mut [T], index: usize) -> Option<&mut T> {
    items.get_mut(index % items.len().max(1))
}

/// Changes one thing in a graph and leaves its protobuf whole, which a fuzzer of bytes seldom does.
fn mutate(graph: &mut GraphProto, [kind, a, b, c]: [usize; 4]) -> Option<()> {
    let number = *pick(&mut [0, 1, 2, 3, 4, 7, -1, -2, -5, 1 << 16, 1 << 40, i64::MAX, i64::MIN], c)?;
    let other = pick(&mut graph.node, b)?.clone();
    let node = pick(&mut graph.node, a)?;
    match kind % 10 {
        0 => node.op_type = other.op_type,
        1 => (node.op_type, node.attribute) = (other.op_type, other.attribute),
        2 => node.input.truncate(c % 4),
        3 => pick(&mut node.input, c)?.clone_from(other.input.last()?),
        4 => pick(&mut node.attribute, b)?.i = Some(number),
        5 => *pick(&mut pick(&mut node.attribute, b)?.ints, a)? = number,
        6 => pick(input_axes(graph), a)?.dim_value = Some(number),
        _ => {
            let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
            let literals = attributes.filter_map(|attribute| attribute.t.as_deref_mut());
            let mut tensors = Vec::from_iter(literals.chain(&mut graph.initializer));
            let tensor = pick(&mut tensors, a)?;
            match c % 8 {
                0 => tensor.dims.push(1),
                1 => tensor.dims = vec![tensor.dims.iter().product()],
                2 => (tensor.dims, tensor.raw_data) = (vec![0; b % 4], Vec::new()),
                _ if tensor.raw_data.is_empty() => *pick(&mut tensor.int64_data, b)? = number,
                _ => *pick(tensor.raw_data.as_chunks_mut().0, b)? = number.to_le_bytes(),
            }
        }
    }
    Some(())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_changed_graph_is_refused_or_predicts(
        name in proptest::sample::select(names()),
        changes in proptest::collection::vec([0..1000_usize, 0..1000, 0..1000, 0..1000], 1..4),
    ) {
        let changed = read_changed(&name, |graph| {
            for change in changes {
                mutate(graph, change);
            }
        });
        if let Ok(Imported { network, .. }) = changed
            && network.model().predict_len(1) < 10_000
        {
            network.predict(&Array2::ones((2, network.model().input_shape().len()))).unwrap();
        }
    }
}
