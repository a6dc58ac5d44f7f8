//! A saved model as an ONNX file: its scaling, a node or a few for each layer, and its targets' units.

mod graph;
#[cfg(test)]
mod tests;

use fedkern::backend::{GROUP_NORM_EPSILON, LayerInfo, Operation, Window};
use fedkern::{Shape, TensorInfo};
use graph::{Graph, INPUT, float, int, ints};
use prost::Message;

use super::proto::{AttributeProto, ModelProto, OperatorSetIdProto, StringStringEntryProto};
use super::{CLASSES, COLUMNS, PRODUCER};
use crate::base::{Error, Result};
use crate::data::Scaling;
use crate::model::{Network, SavedModel};

/// ONNX Runtime has read these since its version 1.13.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// Protobuf's readers take no longer message.
const MAX_BYTES: usize = i32::MAX as usize;

/// PyTorch's gates in ONNX's order. PyTorch has reset, update, new; and input, forget, cell, output.
const GRU_GATES: &[usize] = &[1, 0, 2];
const LSTM_GATES: &[usize] = &[0, 3, 1, 2];

/// The file takes any number of samples, shaped and unscaled as `predict` takes them, and gives the raw outputs.
/// Those of a regression are in the original units.
pub(crate) fn write(saved: &SavedModel) -> Result<Vec<u8>> {
    let network = &saved.network;
    if network.trunk().is_some() {
        return Err(refusal("a model with an int8 trunk cannot be written as ONNX"));
    }
    let model = network.model();
    // It refuses two tensors of one name, as ONNX does.
    network.to_tensors()?;
    let mut writer =
        Writer { network, tensors: network.named_tensors(), graph: Graph::default(), forks: Vec::new() };
    let mut value = writer.scaling(INPUT);
    for layer in model.layers() {
        value = writer.layer(&layer, &value)?;
    }
    value = writer.original_units(&saved.target_scaling, &value)?;
    let file = ModelProto {
        ir_version: IR_VERSION,
        producer_name: PRODUCER.into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        opset_import: vec![OperatorSetIdProto { domain: String::new(), version: OPSET }],
        graph: Some(writer.graph.finish(model.input_shape(), &value, model.output_shape())),
        metadata_props: metadata(saved)?,
    };
    match file.encoded_len() {
        ..=MAX_BYTES => Ok(file.encode_to_vec()),
        len => Err(refusal(format!(
            "the ONNX file would have {len} bytes, and the format's limit is {MAX_BYTES}"
        ))),
    }
}

/// The labels of the outputs and the names of the inputs, each as a JSON list, if the model has them.
fn metadata(saved: &SavedModel) -> Result<Vec<StringStringEntryProto>> {
    let mut entries = Vec::new();
    for (key, names) in [(CLASSES, &saved.classes), (COLUMNS, &saved.columns)] {
        if !names.is_empty() {
            let value = serde_json::to_string(names).map_err(Error::custom)?;
            entries.push(StringStringEntryProto { key: key.into(), value });
        }
    }
    Ok(entries)
}

fn refusal(reason: impl ToString) -> Error {
    Error::setting("lang", reason)
}

/// Each method adds the nodes that follow the value `x`, and gives their result.
struct Writer<'a> {
    network: &'a Network,
    tensors: Vec<(String, TensorInfo)>,
    graph: Graph,
    /// Those that have not been joined yet, the innermost last.
    forks: Vec<Fork>,
}

/// A parallel or a residual layer.
struct Fork {
    is_residual: bool,
    input: String,
    shape: Shape,
    has_open_branch: bool,
    /// The results of the branches that have ended.
    ends: Vec<String>,
}

struct Tensor<'a> {
    name: String,
    shape: Shape,
    values: &'a [f32],
}

impl<'a> Writer<'a> {
    fn scaling(&mut self, x: &str) -> String {
        let model = self.network.model();
        let input = model.input_shape();
        let (mean, std) = model.scaling();
        // ONNX lines shapes up from their last axes.
        let shape = match mean.len() {
            0 => return x.into(),
            1 => Vec::new(),
            len if len == input.len() => input.dims().into(),
            channels if model.has_channels_last() => vec![channels],
            _ => per_channel(input),
        };
        let mean = self.graph.tensor("mean", &shape, mean);
        let std = self.graph.tensor("std", &shape, std);
        let centred = self.graph.node("Sub", &[x, &mean], &[]);
        self.graph.node("Div", &[&centred, &std], &[])
    }

    fn original_units(&mut self, targets: &Scaling, x: &str) -> Result<String> {
        if targets.mean.is_empty() {
            return Ok(x.into());
        }
        let output = self.network.model().output_shape();
        if [targets.mean.len(), targets.std.len()] != [output.len(); 2] {
            return Err(refusal(format!("the targets' scaling does not fit outputs of the shape {output}")));
        }
        let std = self.graph.tensor("target_std", output.dims(), &targets.std);
        let mean = self.graph.tensor("target_mean", output.dims(), &targets.mean);
        let stretched = self.graph.node("Mul", &[x, &std], &[]);
        Ok(self.graph.node("Add", &[&stretched, &mean], &[]))
    }

    fn layer(&mut self, layer: &LayerInfo, x: &str) -> Result<String> {
        let rank = layer.input.rank();
        let graph = &mut self.graph;
        Ok(match layer.operation {
            Operation::Linear => self.with_tensors(layer, "Gemm", x, &[int("transB", 1)]),
            Operation::Conv { window, groups, .. } => {
                let mut attributes = window_attributes(layer, window);
                attributes.extend([ints("dilations", axes(layer, &window.dilation)), int("group", groups)]);
                self.with_tensors(layer, "Conv", x, &attributes)
            }
            Operation::MaxPool(window) => graph.node("MaxPool", &[x], &window_attributes(layer, window)),
            Operation::AvgPool(window) => {
                let mut attributes = window_attributes(layer, window);
                attributes.push(int("count_include_pad", window.count_padding.into()));
                graph.node("AveragePool", &[x], &attributes)
            }
            Operation::GlobalAvgPool => {
                let means = graph.node("GlobalAveragePool", &[x], &[]);
                graph.flatten(&means)
            }
            Operation::GroupNorm { groups, .. } => self.group_norm(layer, groups, x),
            Operation::BatchNorm { eps, .. } => {
                self.with_tensors(layer, "BatchNormalization", x, &[float("epsilon", eps)])
            }
            Operation::Gru { all_steps, .. } => {
                // PyTorch applies the reset gate after the product with the state.
                self.recurrent(layer, "GRU", GRU_GATES, &[int("linear_before_reset", 1)], all_steps, x)
            }
            Operation::Lstm { all_steps, .. } => self.recurrent(layer, "LSTM", LSTM_GATES, &[], all_steps, x),
            Operation::Relu => graph.node("Relu", &[x], &[]),
            Operation::Relu6 => {
                let least = graph.floats(&[], &[0.0]);
                let most = graph.floats(&[], &[6.0]);
                graph.node("Clip", &[x, &least, &most], &[])
            }
            Operation::LeakyRelu { slope } => graph.node("LeakyRelu", &[x], &[float("alpha", slope)]),
            Operation::Silu => {
                let gate = graph.node("Sigmoid", &[x], &[]);
                graph.node("Mul", &[x, &gate], &[])
            }
            Operation::Hardswish => graph.node("HardSwish", &[x], &[]),
            Operation::Tanh => graph.node("Tanh", &[x], &[]),
            Operation::Sigmoid => graph.node("Sigmoid", &[x], &[]),
            // It does nothing outside training.
            Operation::Dropout { .. } => x.into(),
            Operation::Flatten => graph.flatten(x),
            Operation::Reshape => graph.reshape(x, layer.output.dims()),
            Operation::ChannelsFirst => {
                graph.transpose(x, &Vec::from_iter([0, rank].into_iter().chain(1..rank)))
            }
            Operation::ChannelsLast => {
                graph.transpose(x, &Vec::from_iter([0].into_iter().chain(2..=rank).chain([1])))
            }
            Operation::Parallel | Operation::Residual => {
                self.forks.push(Fork {
                    is_residual: layer.operation == Operation::Residual,
                    input: x.into(),
                    shape: layer.input,
                    has_open_branch: false,
                    ends: Vec::new(),
                });
                x.into()
            }
            Operation::Branch { column } => {
                let fork = self.forks.last_mut().expect("the kernel plans no branch outside a fork");
                fork.end_branch(graph, x);
                fork.start_branch(graph, column, layer.input)
            }
            Operation::Join => {
                let mut fork = self.forks.pop().expect("the kernel plans no join outside a fork");
                fork.end_branch(graph, x);
                fork.join(graph)
            }
            _ => return Err(refusal(format!("the layer `{}` cannot be written as ONNX", layer.name))),
        })
    }

    /// An operator that takes the layer's tensors just as PyTorch has them, and in that order.
    fn with_tensors(
        &mut self,
        layer: &LayerInfo,
        operator: &str,
        x: &str,
        attributes: &[AttributeProto],
    ) -> String {
        let tensors = self.tensors_of(layer);
        let constants = Vec::from_iter(
            tensors.iter().map(|tensor| self.graph.tensor(&tensor.name, tensor.shape.dims(), tensor.values)),
        );
        let inputs = Vec::from_iter([x].into_iter().chain(constants.iter().map(String::as_str)));
        self.graph.node(operator, &inputs, attributes)
    }

    /// This opset has no group norm, so each group becomes one channel of an instance norm.
    fn group_norm(&mut self, layer: &LayerInfo, groups: usize, x: &str) -> String {
        let tensors = self.tensors_of(layer);
        let graph = &mut self.graph;
        let grouped = graph.reshape(x, &[groups, layer.input.len() / groups]);
        let ones = graph.floats(&[groups], &vec![1.0; groups]);
        let zeros = graph.floats(&[groups], &vec![0.0; groups]);
        let epsilon = float("epsilon", GROUP_NORM_EPSILON);
        let normalized = graph.node("InstanceNormalization", &[&grouped, &ones, &zeros], &[epsilon]);
        let mut value = graph.reshape(&normalized, layer.input.dims());
        for (operator, tensor) in ["Mul", "Add"].into_iter().zip(tensors) {
            let operand = graph.tensor(&tensor.name, &per_channel(layer.input), tensor.values);
            value = graph.node(operator, &[&value, &operand], &[]);
        }
        value
    }

    fn recurrent(
        &mut self,
        layer: &LayerInfo,
        operator: &str,
        gates: &[usize],
        attributes: &[AttributeProto],
        all_steps: bool,
        x: &str,
    ) -> String {
        let features = layer.input.dims()[0];
        let hidden = layer.output.dims()[0];
        let rows = gates.len() * hidden;
        // The weights on the input and on the state, and then their biases, if any.
        let tensors =
            Vec::from_iter(self.tensors_of(layer).iter().map(|tensor| reordered(tensor.values, gates)));
        let name = self.network.layer_name(layer.index);
        let graph = &mut self.graph;

        // ONNX takes [steps, batch, features], and its tensors have an axis for the directions.
        let mut inputs = vec![
            graph.transpose(x, &[2, 0, 1]),
            graph.tensor(&format!("{name}.W"), &[1, rows, features], &tensors[0]),
            graph.tensor(&format!("{name}.R"), &[1, rows, hidden], &tensors[1]),
        ];
        if tensors.len() > 2 {
            inputs.push(graph.tensor(&format!("{name}.B"), &[1, 2 * rows], &tensors[2..].concat()));
        }
        let inputs = Vec::from_iter(inputs.iter().map(String::as_str));
        let attributes = [attributes, &[int("hidden_size", hidden)]].concat();
        if all_steps {
            // [steps, 1, batch, hidden]
            let steps = graph.node(operator, &inputs, &attributes);
            let steps = graph.squeeze(&steps, 1);
            graph.transpose(&steps, &[1, 2, 0])
        } else {
            // [1, batch, hidden]
            let last = graph.node_with_output(1, operator, &inputs, &attributes);
            graph.squeeze(&last, 0)
        }
    }

    /// In the order of PyTorch's `state_dict`.
    fn tensors_of(&self, layer: &LayerInfo) -> Vec<Tensor<'a>> {
        let network = self.network;
        let own = self.tensors.iter().filter(|(_, info)| info.layer == layer.index);
        let tensor = |(name, info): &(String, TensorInfo)| {
            let parameters = if info.frozen { network.frozen() } else { network.weights() };
            Tensor { name: name.clone(), shape: info.shape, values: &parameters[info.range.clone()] }
        };
        own.map(tensor).collect()
    }
}

impl Fork {
    /// Takes the part of the input that has that shape and starts at the element `column`.
    fn start_branch(&mut self, graph: &mut Graph, column: usize, part: Shape) -> String {
        self.has_open_branch = true;
        let mut value = self.input.clone();
        let mut shape = self.shape.dims().to_vec();
        if part.len() < self.shape.len() {
            let channel_len = self.shape.len() / shape[0];
            shape[0] = part.len() / channel_len;
            let start = graph.indices(&[column / channel_len]);
            let end = graph.indices(&[column / channel_len + shape[0]]);
            let axis = graph.indices(&[1]);
            value = graph.node("Slice", &[&value, &start, &end, &axis], &[]);
        }
        // Several inputs lie side by side in one flat row.
        if shape == part.dims() { value } else { graph.reshape(&value, part.dims()) }
    }

    fn end_branch(&mut self, graph: &mut Graph, x: &str) {
        if self.has_open_branch {
            self.ends.push(if self.is_residual { x.into() } else { graph.flatten(x) });
        }
    }

    fn join(self, graph: &mut Graph) -> String {
        if self.is_residual {
            let sum = self.ends.into_iter().reduce(|sum, end| graph.node("Add", &[&sum, &end], &[]));
            return sum.expect("the kernel plans no fork without a branch");
        }
        let ends = Vec::from_iter(self.ends.iter().map(String::as_str));
        graph.node("Concat", &ends, &[int("axis", 1)])
    }
}

/// What convolutions and pools share.
fn window_attributes(layer: &LayerInfo, window: Window) -> Vec<AttributeProto> {
    let pads = [axes(layer, &window.padding), axes(layer, &window.padding_after)].concat();
    vec![
        ints("kernel_shape", axes(layer, &window.kernel)),
        ints("strides", axes(layer, &window.stride)),
        ints("pads", &pads),
    ]
}

/// A window's `[down, across]`, less the height that a 1-D layer lacks.
fn axes<'a>(layer: &LayerInfo, pair: &'a [usize; 2]) -> &'a [usize] {
    if layer.input.rank() == 2 { &pair[1..] } else { pair }
}

/// The shape of a constant that has a value for each entry of a sample's first axis.
fn per_channel(sample: Shape) -> Vec<usize> {
    let mut shape = vec![1; sample.rank()];
    shape[0] = sample.dims()[0];
    shape
}

/// A recurrent layer's tensor, with its gates in that order.
fn reordered(values: &[f32], gates: &[usize]) -> Vec<f32> {
    let gate_len = values.len() / gates.len();
    gates.iter().flat_map(|gate| &values[gate * gate_len..][..gate_len]).copied().collect()
}
