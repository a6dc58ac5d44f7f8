use prost::Message;

use super::{ModelProto, write};
use crate::model::int8::TrunkBuilder;
use crate::model::{LayerSpec, LossName, Network, SavedModel};

fn saved(input: &[usize], layers: &[LayerSpec]) -> SavedModel {
    SavedModel::new(Network::new(input, layers, 0).unwrap(), LossName::Mse)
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
