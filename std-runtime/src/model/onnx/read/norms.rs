//! Batch norms, and the norms that are all group norms to fedkern.

use std::collections::HashMap;
use std::iter::repeat_n;

use fedkern::backend::GROUP_NORM_EPSILON;
use ndarray::ArrayD;

use super::Reader;
use super::operator::{Operator, Taken, Value, distinct_axes, length, position};
use crate::model::import::Tensor;
use crate::model::onnx::proto::NodeProto;

/// ONNX's default.
const EPSILON: f32 = 1e-5;

/// The type of the node that [`gather_layer_norms`] makes. It reads the tensor, the exponent and the epsilon.
pub(super) const GATHERED_LAYER_NORM: &str = "a layer norm that ends in Div";

impl Reader<'_> {
    pub(super) fn batch_norm(&mut self, op: &Operator) -> Taken<Value> {
        op.ignore("momentum");
        // Before opset 14, only the outputs of the statistics show the mode.
        if op.flag("training_mode", false)? || op.node.output.iter().skip(1).any(|name| !name.is_empty()) {
            return Err("it uses each batch's statistics; call eval() on the module before the export".into());
        }
        let eps = op.float("epsilon", EPSILON)?;
        let tensors = [op.vector(1)?, op.vector(2)?, op.vector(3)?, op.vector(4)?];
        Ok(self.graph.batch_norm(op.computed(0)?, eps, tensors.each_ref().map(Vec::as_slice))?.into())
    }

    /// It has a group for each channel. PyTorch writes a group norm as one of these between two reshapes.
    pub(super) fn instance_norm(&mut self, op: &Operator) -> Taken<Value> {
        check_epsilon(op.float("epsilon", EPSILON)?)?;
        let weight = op.vector(1)?;
        let bias = op.vector(2)?;
        Ok(self.graph.group_norm(op.computed(0)?, weight.len(), [&weight, &bias])?.into())
    }

    pub(super) fn group_norm(&mut self, op: &Operator) -> Taken<Value> {
        // The precision of the statistics.
        op.ignore("stash_type");
        check_epsilon(op.float("epsilon", EPSILON)?)?;
        let groups = length(op.required_int("num_groups")?)?;
        let x = op.computed(0)?;
        let channels = x.len_of(1)?;
        // Before opset 21 there is one scale and one shift for each group.
        let by_channel = |values: Vec<f32>| match channels.checked_div(groups) {
            Some(size) if values.len() == groups => {
                values.iter().flat_map(|&value| repeat_n(value, size)).collect()
            }
            _ => values,
        };
        let weight = by_channel(op.vector(1)?);
        let bias = by_channel(op.vector(2)?);
        Ok(self.graph.group_norm(x, groups, [&weight, &bias])?.into())
    }

    pub(super) fn layer_norm(&mut self, op: &Operator) -> Taken<Value> {
        op.ignore("stash_type");
        check_epsilon(op.float("epsilon", EPSILON)?)?;
        let weight = op.array(1)?;
        let bias = if op.has_input(2) { op.array(2)? } else { ArrayD::zeros(weight.shape()) };
        let x = op.computed(0)?;
        let normed = self.normed_from(x, position(op.int("axis", -1)?, x.dims().len())?)?;
        let scaled = self.graph.scale(&normed, weight.view())?;
        Ok(self.graph.shift(&scaled, bias.view())?.into())
    }

    pub(super) fn gathered_layer_norm(&mut self, op: &Operator) -> Taken<Value> {
        check_epsilon(op.constant(2)?.scalar()? as f32)?;
        let x = op.computed(0)?;
        let rank = x.dims().len();
        let axes = distinct_axes(&op.ints("axes")?.unwrap_or_default(), rank)?;
        let first = rank - axes.len();
        if axes.iter().any(|&axis| axis < first)
            || !op.flag("keepdims", true)?
            || op.constant(1)?.scalar()? != 2.0
        {
            return Err("it is taken only with the mean and the variance of the last axes".into());
        }
        Ok(self.normed_from(x, first)?.into())
    }

    /// A norm of all the axes from `first` on, with no scale or shift. Each index of the earlier ones is a group.
    fn normed_from(&mut self, x: &Tensor, first: usize) -> Taken<Tensor> {
        let (outer, normed) = x.dims().split_at(first);
        let normed: usize = normed.iter().product();
        let groups = outer.iter().product::<usize>() / self.batch;
        if first == x.dims().len() || groups == 0 {
            return Err("it mixes samples".into());
        }
        // With one group each element is a channel, so the norm can take over the scale and the shift.
        let dims = if groups == 1 { vec![self.batch, normed] } else { vec![self.batch, groups, normed] };
        self.allowance.spend(2 * dims[1])?;
        let weight = vec![1.0; dims[1]];
        let bias = vec![0.0; dims[1]];
        Ok(self.graph.group_norm(&x.reshape(&dims)?, groups, [&weight, &bias])?.reshape(x.dims())?)
    }
}

fn check_epsilon(epsilon: f32) -> Taken<()> {
    if epsilon != GROUP_NORM_EPSILON {
        return Err(format!(
            "its epsilon is {epsilon:e}, and that of fedkern's group norm is {GROUP_NORM_EPSILON:e}"
        )
        .into());
    }
    Ok(())
}

/// Before opset 17 PyTorch spells a layer norm out in seven nodes. This makes the last of them stand for all.
pub(super) fn gather_layer_norms(nodes: &mut [NodeProto]) {
    let standard = nodes.iter().filter(|node| node.domain.is_empty());
    let producers = standard.filter_map(|node| Some((node.output.first()?.as_str(), node))).collect();
    let gathered = Vec::from_iter(nodes.iter().map(|node| layer_norm_ending_in(node, &producers)));
    for (node, gathered) in nodes.iter_mut().zip(gathered) {
        if let Some(gathered) = gathered {
            *node = gathered;
        }
    }
}

/// One node for `centered / sqrt(mean(centered ^ exponent) + epsilon)`, where `centered` is `x − mean(x)`.
fn layer_norm_ending_in(last: &NodeProto, producers: &HashMap<&str, &NodeProto>) -> Option<NodeProto> {
    let producer = |name: &str, kind: &str| producers.get(name).copied().filter(|node| node.op_type == kind);
    let inputs = |name: &str, kind: &str| producer(name, kind).map(|node| &node.input[..]);
    let [centered, deviation] = inputs(last.output.first()?, "Div")? else { return None };
    let [x, mean] = inputs(centered, "Sub")? else { return None };
    let [widened] = inputs(deviation, "Sqrt")? else { return None };
    let [variance, epsilon] = inputs(widened, "Add")? else { return None };
    let [squares] = inputs(variance, "ReduceMean")? else { return None };
    let [base, exponent] = inputs(squares, "Pow")? else { return None };
    let mean = producer(mean, "ReduceMean")?;
    let variance = producer(variance, "ReduceMean")?;
    (base == centered && mean.input == [x.as_str()] && mean.attribute == variance.attribute).then(|| {
        NodeProto {
            input: vec![x.clone(), exponent.clone(), epsilon.clone()],
            op_type: GATHERED_LAYER_NORM.into(),
            attribute: mean.attribute.clone(),
            ..last.clone()
        }
    })
}
