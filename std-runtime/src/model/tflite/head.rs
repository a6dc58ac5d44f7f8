//! The steps that run in float, as a graph of fedkern's layers. Their constants are dequantised.

use ndarray::{ArrayD, arr0};

use super::step::{Activation, Arithmetic, Operation, Rectifier, Side, Step, Taken, Weights, place};
use super::trunk::features;
use crate::model::LayerSpec;
use crate::model::import::{Graph, Imported, Refusal, Slide, Tensor, Unsupported, elements};

/// The model after the step `last_frozen`, whose output are a trunk's features. With none, it is the whole model.
pub(super) fn import(steps: &[Step], last_frozen: Option<usize>) -> Result<Imported, Refusal> {
    let (graph, output) = lower(steps, last_frozen)?;
    graph.finish(&output)
}

/// What the graph refuses of a model that is refused anyway, and whose steps may stop short of its output.
pub(super) fn faults(steps: &[Step]) -> Vec<Unsupported> {
    match lower(steps, None) {
        Err(Refusal::Operators(faults)) => faults,
        _ => Vec::new(),
    }
}

/// The graph, and the last step's output in it.
fn lower(steps: &[Step], last_frozen: Option<usize>) -> Result<(Graph, Tensor), Refusal> {
    let (mut graph, input) = start(steps, last_frozen)?;
    let first = last_frozen.unwrap_or(0);
    // A step has no tensor if it is frozen, or was refused, or follows one that was.
    let mut tensors = vec![None; first];
    tensors.push(Some(input));
    let mut faults = Vec::new();
    for step in &steps[first + 1..] {
        graph.begin(step.name, &place(step.operator));
        let inputs: Option<Vec<Tensor>> = step.inputs.iter().map(|&input| tensors[input].clone()).collect();
        let output = inputs.map(|inputs| apply(&mut graph, step, &inputs)).transpose();
        tensors.push(output.unwrap_or_else(|reason| {
            faults.push(step.unsupported(reason));
            None
        }));
    }
    match tensors.pop() {
        Some(Some(output)) if faults.is_empty() => Ok((graph, output)),
        _ => Err(Refusal::Operators(faults)),
    }
}

fn start(steps: &[Step], last_frozen: Option<usize>) -> Result<(Graph, Tensor), Refusal> {
    let batch = steps[0].dims[0];
    let Some(last_frozen) = last_frozen else {
        let (mut graph, input) = Graph::new(&steps[0].dims)?;
        let input = graph.channels_last(&input).map_err(Refusal::File)?;
        return Ok((graph, input));
    };
    let step = &steps[last_frozen];
    let (graph, input) = Graph::new(&[vec![batch], features(step, batch)].concat())?;
    Ok((graph, input.reshape(&step.dims).map_err(Refusal::File)?))
}

fn apply(graph: &mut Graph, step: &Step, inputs: &[Tensor]) -> Taken<Tensor> {
    let x = &inputs[0];
    let output = match &step.operation {
        Operation::Input | Operation::Reshape | Operation::Convert => x.clone(),
        Operation::Conv(weights, slides) => convolution(graph, x, weights, [0, 3, 1, 2], slides)?,
        Operation::Depthwise(weights, slides) => convolution(graph, x, weights, [3, 0, 1, 2], slides)?,
        Operation::Dense(weights) => dense(graph, x, weights)?,
        Operation::Pool(pooling, slides) => {
            graph.pool(&x.move_axis(3, 1)?, *pooling, slides)?.move_axis(1, 3)?
        }
        Operation::Reduce(reduction, axes) => graph.reduce(x, axes, *reduction)?,
        Operation::Pad(zeros) => pad(graph, x, zeros)?,
        Operation::Slice(ranges) => {
            let mut ranges = ranges.iter().cloned().enumerate();
            ranges.try_fold(x.clone(), |x, (axis, range)| graph.slice(&x, axis, range))?
        }
        Operation::Transpose(order) => x.transpose(order)?,
        Operation::Concat(axis) => graph.concat(inputs, *axis)?,
        Operation::Arithmetic(kind, sides) => arithmetic(graph, *kind, sides, inputs, &step.dims)?,
        Operation::Activation(activation) => graph.map(x, layer(*activation))?,
        Operation::Softmax(1.0) => graph.softmax(x)?,
        Operation::Softmax(beta) => {
            let logits = graph.scale(x, arr0(*beta).into_dyn().view())?;
            graph.softmax(&logits)?
        }
    };
    let output = output.reshape(&step.dims)?;
    match step.fused {
        Some(rectifier) => graph.map(&output, layer(Activation::Rectifier(rectifier))),
        None => Ok(output),
    }
}

fn layer(activation: Activation) -> LayerSpec {
    match activation {
        Activation::Rectifier(Rectifier::Relu) => LayerSpec::relu(),
        Activation::Rectifier(Rectifier::Relu6) => LayerSpec::relu6(),
        Activation::LeakyRelu(slope) => LayerSpec::leaky_relu(slope),
        Activation::Tanh => LayerSpec::tanh(),
        Activation::Logistic => LayerSpec::sigmoid(),
        Activation::HardSwish => LayerSpec::hardswish(),
    }
}

/// `order` takes the weights' axes to PyTorch's: filters, channels of a group, height, width.
fn convolution(
    graph: &mut Graph,
    x: &Tensor,
    weights: &Weights,
    order: [usize; 4],
    slides: &[Slide],
) -> Taken<Tensor> {
    let weight = weights.weights.floats()?.permuted_axes(&order[..]);
    let groups = x.dims()[3] / weight.shape()[1];
    graph.conv(&x.move_axis(3, 1)?, weight.view(), bias(weights)?.as_deref(), slides, groups)?.move_axis(1, 3)
}

fn dense(graph: &mut Graph, x: &Tensor, weights: &Weights) -> Taken<Tensor> {
    let inputs = weights.weights.shape[1];
    let rows = x.reshape(&[elements(x.dims()) / inputs, inputs])?;
    graph.linear(&rows, weights.weights.floats()?.view(), bias(weights)?.as_deref())
}

fn bias(weights: &Weights) -> Taken<Option<Vec<f32>>> {
    weights.bias.as_ref().map(|bias| Ok(bias.floats()?.into_iter().collect())).transpose()
}

fn pad(graph: &mut Graph, x: &Tensor, zeros: &[[usize; 2]]) -> Taken<Tensor> {
    let [_, positions @ .., [0, 0]] = zeros else { return Err("it pads the channels".into()) };
    let last = zeros.len() - 1;
    graph.pad(&x.move_axis(last, 1)?, positions)?.move_axis(1, last)
}

fn arithmetic(
    graph: &mut Graph,
    kind: Arithmetic,
    sides: &[Side; 2],
    inputs: &[Tensor],
    dims: &[usize],
) -> Taken<Tensor> {
    let (constant, is_first) = match sides {
        [Side::Constant(constant), _] => (constant.floats()?, true),
        [_, Side::Constant(constant)] => (constant.floats()?, false),
        _ => {
            // One may lack the other's leading axes of length 1. One with fewer elements is left to be refused.
            let [left, right] =
                [0, 1].map(|side| inputs[side].reshape(dims).unwrap_or_else(|_| inputs[side].clone()));
            return between_tensors(graph, kind, &left, &right);
        }
    };
    // The constant may bring leading axes of length 1.
    let x = inputs[0].reshape(dims)?;
    match (kind, is_first) {
        (Arithmetic::Add, _) => graph.shift(&x, constant.view()),
        (Arithmetic::Mul, _) => graph.scale(&x, constant.view()),
        (Arithmetic::Sub, false) => graph.shift(&x, (-constant).view()),
        (Arithmetic::Sub, true) => {
            let negated = graph.scale(&x, arr0(-1.0).into_dyn().view())?;
            graph.shift(&negated, constant.view())
        }
        (Arithmetic::Div, false) => graph.scale(&x, reciprocal(constant)?.view()),
        (Arithmetic::Div, true) => Err(DIVIDES.into()),
    }
}

const DIVIDES: &str = "it is taken only as a division by a constant";

fn between_tensors(graph: &mut Graph, kind: Arithmetic, left: &Tensor, right: &Tensor) -> Taken<Tensor> {
    match kind {
        Arithmetic::Add => graph.add(left, right),
        Arithmetic::Mul => graph.multiply(left, right),
        Arithmetic::Sub => Err("it is taken only with a constant".into()),
        Arithmetic::Div => Err(DIVIDES.into()),
    }
}

fn reciprocal(divisor: ArrayD<f32>) -> Taken<ArrayD<f32>> {
    let factor = divisor.mapv_into(f32::recip);
    if factor.iter().all(|factor| factor.is_finite()) { Ok(factor) } else { Err("it divides by zero".into()) }
}
