//! The operators of a [`Graph`] that have no window.

use std::ops::Range;

use ndarray::{ArrayViewD, Axis};

use super::elements;
use super::graph::{Built, Graph, Step, Tensor, tangled};
use super::view::View;
use crate::model::{LayerKind, LayerSpec};

/// The most values that a constant factor or term is spread over. A file may claim any input, and store one number.
const MAX_SCALED_CHANNELS: usize = 1 << 18;

/// What stands for all the values along some axes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Mean,
    Max,
}

/// A kind of recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Gru,
    Lstm,
}

impl Graph {
    /// An activation or a dropout.
    pub fn map(&mut self, x: &Tensor, spec: LayerSpec) -> Built<Tensor> {
        Ok(Tensor { node: self.layer(x.node, spec, Vec::new())?, view: x.view.clone() })
    }

    /// A softmax or a log-softmax. It is taken only as the model's last operator.
    pub fn softmax(&mut self, x: &Tensor) -> Built<Tensor> {
        self.in_place(x, Step::Softmax)
    }

    /// `clamp(x / 6 + 1 / 2, 0, 1)`. It is taken only where it is multiplied by `x`.
    pub fn hard_sigmoid(&mut self, x: &Tensor) -> Built<Tensor> {
        self.in_place(x, Step::HardSigmoid)
    }

    /// The product of two tensors. It is taken only as a SiLU or a hardswish.
    pub fn multiply(&mut self, a: &Tensor, b: &Tensor) -> Built<Tensor> {
        for (x, gate) in [(a, b), (b, a)] {
            let node = &self.nodes[gate.node];
            if node.inputs != [x.node] || gate.view != x.view {
                continue;
            } else if node.kind() == Some(&LayerKind::Sigmoid) {
                return self.map(x, LayerSpec::silu());
            } else if node.step == Step::HardSigmoid {
                return self.map(x, LayerSpec::hardswish());
            }
        }
        Err("two computed tensors are multiplied only as x·sigmoid(x) or x·hardsigmoid(x)".into())
    }

    /// The sum of two tensors of one shape.
    pub fn add(&mut self, a: &Tensor, b: &Tensor) -> Built<Tensor> {
        if a.dims() != b.dims() {
            return Err(format!("it adds the shapes {:?} and {:?}, which must be equal", a.dims(), b.dims()));
        }
        // The later one is a layer's result, whose order the next layer is likely to want too.
        let later = if a.node > b.node { a } else { b };
        let shape = self.nodes[later.node].shape.clone();
        let mut inputs = Vec::new();
        for term in [a, b] {
            let node = self.arrange(term, &later.view)?;
            inputs.push(self.shaped(node, &shape)?);
        }
        Ok(Tensor { node: self.push(Step::Add, inputs, shape)?, view: later.view.clone() })
    }

    /// `x·factor`, where the constant is broadcast as in NumPy.
    pub fn scale(&mut self, x: &Tensor, factor: ArrayViewD<f32>) -> Built<Tensor> {
        let (channels, scale) = self.by_channel(x, factor)?;
        self.affine(x, channels, Step::Affine { shift: vec![0.0; scale.len()], scale })
    }

    /// `x + term`, where the constant is broadcast as in NumPy.
    pub fn shift(&mut self, x: &Tensor, term: ArrayViewD<f32>) -> Built<Tensor> {
        let (channels, shift) = self.by_channel(x, term)?;
        self.affine(x, channels, Step::Affine { scale: vec![1.0; shift.len()], shift })
    }

    /// A linear layer along the last axis. `weight` is `[out, in]`.
    pub fn linear(&mut self, x: &Tensor, weight: ArrayViewD<f32>, bias: Option<&[f32]>) -> Built<Tensor> {
        let axis = x.dims().len().saturating_sub(1);
        let (led, mut parameters) = self.features_first(x, axis, weight.view())?;
        parameters.extend(bias.unwrap_or_default());
        let out = weight.len_of(Axis(0));
        let features = x.dims()[axis];
        let (shape, spec) = match led.view.sample_len() / features {
            1 => (vec![features], LayerSpec::linear(out)),
            steps => (vec![features, steps], LayerSpec::conv1d(out, 1)),
        };
        let input = self.shaped(led.node, &shape)?;
        let node = self.layer(input, spec.bias(bias.is_some()), parameters)?;
        Ok(Tensor { node, view: led.view.with_lead_len(axis, out).ok_or_else(tangled)? })
    }

    /// A recurrent layer from a zero state: `[batch, features, steps]` to `[batch, out, steps]`.
    ///
    /// The weights are PyTorch's `weight_ih` and `weight_hh`, and the biases `bias_ih` and then `bias_hh`.
    pub fn recurrent(
        &mut self,
        x: &Tensor,
        cell: Cell,
        [input_weight, hidden_weight]: [ArrayViewD<f32>; 2],
        biases: Option<&[f32]>,
    ) -> Built<Tensor> {
        let (&[features, steps], &[_, out]) = (self.sample_of(x)?, hidden_weight.shape()) else {
            return Err(format!("its input {:?} or its weights have the wrong number of axes", x.dims()));
        };
        let (led, mut parameters) = self.features_first(x, 1, input_weight)?;
        parameters.extend(hidden_weight.iter().chain(biases.unwrap_or_default()));
        let spec = match cell {
            Cell::Gru => LayerSpec::gru(out),
            Cell::Lstm => LayerSpec::lstm(out),
        };
        // The steps must be in order, whatever the features' is.
        if led.view.with_lead_len(1, features) != Some(View::dense(self.batch, &[features, steps])) {
            return Err(tangled());
        }
        let input = self.shaped(led.node, &[features, steps])?;
        let node = self.layer(input, spec.bias(biases.is_some()).all_steps(), parameters)?;
        Ok(self.dense(node))
    }

    /// A batch norm of axis 1, from its weight, bias, mean and variance.
    pub fn batch_norm(&mut self, x: &Tensor, eps: f32, tensors: [&[f32]; 4]) -> Built<Tensor> {
        if tensors.iter().any(|tensor| tensor.len() != tensors[0].len()) {
            return Err("its scale, shift, mean and variance differ in length".into());
        }
        let led = self.channels_first(x, 1)?;
        Ok(Tensor { node: self.layer(led.node, LayerSpec::batch_norm(eps), tensors.concat())?, ..led })
    }

    /// A group norm of axis 1, from its weight and bias. The reader has seen that its epsilon is fedkern's 1e-5.
    pub fn group_norm(&mut self, x: &Tensor, groups: usize, tensors: [&[f32]; 2]) -> Built<Tensor> {
        if tensors[0].len() != tensors[1].len() {
            return Err("its scale and shift differ in length".into());
        }
        self.sample_of(x)?;
        let led = self.channels_first(x, 1)?;
        Ok(Tensor { node: self.layer(led.node, LayerSpec::group_norm(groups), tensors.concat())?, ..led })
    }

    /// The mean or the maximum along those axes, which stay with a length of 1.
    pub fn reduce(&mut self, x: &Tensor, axes: &[usize], reduction: Reduction) -> Built<Tensor> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        let reduced: usize = axes.iter().map(|&axis| x.len_of(axis)).product::<Built<_>>()?;
        if reduced == 1 {
            return Ok(x.clone());
        }
        let ended = x.view.ended_by(&axes).ok_or_else(tangled)?;
        let kept = ended.sample_len() / reduced;
        let mut input = self.arrange(x, &ended)?;
        if self.nodes[input].shape[0] != kept {
            input = self.shaped(input, &[kept, reduced])?;
        }
        let spec = match (reduction, &self.nodes[input].shape[..]) {
            (Reduction::Mean, _) => LayerSpec::global_avg_pool(),
            (Reduction::Max, &[_, height, width]) => LayerSpec::max_pool2d([height, width]),
            (Reduction::Max, _) => LayerSpec::max_pool1d(reduced),
        };
        let node = self.layer(input, spec, Vec::new())?;
        Ok(Tensor { node, view: ended.without_end(&axes).ok_or_else(tangled)? })
    }

    /// The tensors one after another along that axis.
    pub fn concat(&mut self, parts: &[Tensor], axis: usize) -> Built<Tensor> {
        let [first, others @ ..] = parts else { return Err("it joins nothing".into()) };
        if others.is_empty() {
            return Ok(first.clone());
        }
        first.len_of(axis)?;
        let led = first.view.led_by(axis).ok_or_else(tangled)?;
        let mut inputs = Vec::new();
        let mut total = 0;
        for part in parts {
            let len = part.len_of(axis)?;
            let target = led.with_lead_len(axis, len).ok_or_else(tangled)?;
            if target.dims() != part.dims() {
                return Err(format!("the shapes {:?} and {:?} do not join", first.dims(), part.dims()));
            }
            inputs.push(self.arrange(part, &target)?);
            total += len;
        }
        let flat = total.saturating_mul(led.sample_len() / first.dims()[axis]);
        let node = self.push(Step::Concat, inputs, vec![flat])?;
        Ok(Tensor { node, view: led.with_lead_len(axis, total).ok_or_else(tangled)? })
    }

    /// That part of an axis.
    pub fn slice(&mut self, x: &Tensor, axis: usize, range: Range<usize>) -> Built<Tensor> {
        if x.dims().get(axis).is_some_and(|&len| range == (0..len)) {
            return Ok(x.clone());
        }
        let len = x.len_of(axis)?;
        if range.is_empty() || range.end > len {
            return Err(format!("{range:?} is no part of axis {axis} of {:?}", x.dims()));
        }
        if let Some(shorter) = self.shortened(x, axis, &range)? {
            return Ok(shorter);
        }
        let led = x.view.led_by(axis).ok_or_else(tangled)?;
        let view = led.with_lead_len(axis, range.len()).ok_or_else(tangled)?;
        let inner = led.sample_len() / len;
        let whole = self.arrange(x, &led)?;
        if let Some(node) = self.joined_part(whole, range.start * inner..range.end * inner) {
            return Ok(Tensor { node, view });
        }
        let input = self.channels_first(x, axis)?.node;
        let shape = [&[range.len()], &self.nodes[input].shape[1..]].concat();
        Ok(Tensor { node: self.push(Step::Slice(range), vec![input], shape)?, view })
    }

    /// The input of a concatenation that is exactly those elements of it.
    fn joined_part(&self, node: usize, wanted: Range<usize>) -> Option<usize> {
        let joined = Some(&self.nodes[node]).filter(|node| node.step == Step::Concat)?;
        let mut start = 0;
        joined.inputs.iter().copied().find(|&part| {
            let part = start..start + elements(&self.nodes[part].shape);
            start = part.end;
            part == wanted
        })
    }

    /// A slice along time that the layer before can make by computing less.
    fn shortened(&mut self, x: &Tensor, axis: usize, range: &Range<usize>) -> Built<Option<Tensor>> {
        let node = &self.nodes[x.node];
        let (Some(kind), &[channels, steps]) = (node.kind(), &node.shape[..]) else { return Ok(None) };
        let last = x.dims().len() - 1;
        let time_last = x.move_axis(axis, last)?;
        let Some(others) = self.batch_and_channels(&time_last, channels, steps) else { return Ok(None) };
        let Some(spec) = super::windows::with_fewer_steps(kind, steps, range) else { return Ok(None) };
        let node = self.rewritten(x.node, spec)?;
        let dims = [&time_last.dims()[..last], &[range.len()]].concat();
        let shorter = Tensor { node, view: View::dense(self.batch, &[channels, range.len()]) };
        shorter.transpose(&others)?.reshape(&dims)?.move_axis(last, axis).map(Some)
    }

    /// The order of `[batch, channels, steps]` that a tensor is, if its last axis is those steps.
    fn batch_and_channels(&self, x: &Tensor, channels: usize, steps: usize) -> Option<[usize; 3]> {
        let dense = View::dense(self.batch, &[channels, steps]);
        let fits = |order: &[usize; 3]| {
            dense.transposed(order).is_some_and(|view| view.reshaped(x.dims()) == x.view)
        };
        [[0, 1, 2], [1, 0, 2]].into_iter().find(fits).filter(|_| x.dims().last() == Some(&steps))
    }

    fn in_place(&mut self, x: &Tensor, step: Step) -> Built<Tensor> {
        let shape = self.nodes[x.node].shape.clone();
        Ok(Tensor { node: self.push(step, vec![x.node], shape)?, view: x.view.clone() })
    }

    /// The same tensor, in a node whose first axis is that one.
    fn channels_first(&mut self, x: &Tensor, axis: usize) -> Built<Tensor> {
        let channels = x.len_of(axis)?;
        let view = x.view.led_by(axis).ok_or_else(tangled)?;
        let node = self.arrange(x, &view)?;
        if self.nodes[node].shape[0] == channels {
            return Ok(Tensor { node, view });
        }
        // A next layer is most likely to want the file's own shape.
        let shape = match (self.sample_of(x), view.sample_len() / channels) {
            (_, 1) => vec![channels],
            (Ok(sample), _) if axis == 1 && sample.len() <= 3 && view == View::dense(self.batch, sample) => {
                sample.into()
            }
            (_, positions) => vec![channels, positions],
        };
        Ok(Tensor { node: self.shaped(node, &shape)?, view })
    }

    /// The same tensor with that axis outermost, and `weight` with its columns in the order that the axis then has.
    /// So a flatten of samples with their channels last moves nothing.
    fn features_first(
        &mut self,
        x: &Tensor,
        axis: usize,
        weight: ArrayViewD<f32>,
    ) -> Built<(Tensor, Vec<f32>)> {
        let features = x.len_of(axis)?;
        if !matches!(*weight.shape(), [_, columns] if columns == features) {
            return Err(format!("its weights {:?} do not fit its input {:?}", weight.shape(), x.dims()));
        }
        let view = x.view.led_in_any_order_by(axis).ok_or_else(tangled)?;
        let ranks = view.lead_order(axis).ok_or_else(tangled)?;
        let mut values = vec![0.0; weight.len()];
        for (index, &value) in weight.iter().enumerate() {
            values[index - index % features + ranks[index % features]] = value;
        }
        Ok((Tensor { node: self.arrange(x, &view)?, view }, values))
    }

    /// `x` in a node whose channels are what a broadcast constant varies along, and the constant for each.
    fn by_channel(&mut self, x: &Tensor, constant: ArrayViewD<f32>) -> Built<(Tensor, Vec<f32>)> {
        let misfit = || format!("a constant of shape {:?} does not fit {:?}", constant.shape(), x.dims());
        let skipped = x.dims().len().checked_sub(constant.ndim()).ok_or_else(misfit)?;
        let spread = Vec::from_iter((0..constant.ndim()).filter(|&axis| constant.shape()[axis] != 1));
        if spread.iter().any(|&axis| constant.shape()[axis] != x.dims()[skipped + axis]) {
            return Err(misfit());
        }
        let (Some(&first), Some(&last)) = (spread.first(), spread.last()) else {
            let channels = within_limit(self.nodes[x.node].shape[0])?;
            return Ok((x.clone(), constant.iter().copied().cycle().take(channels).collect()));
        };
        // All the axes that it varies along, and any between them, become one.
        let (before, rest) = x.dims().split_at(skipped + first);
        let (varied, after) = rest.split_at(last - first + 1);
        let merged = x.reshape(&[before, &[within_limit(elements(varied))?], after].concat())?;
        let channels = self.channels_first(&merged, before.len())?;
        let full = [&constant.shape()[..first], varied, &constant.shape()[last + 1..]].concat();
        Ok((channels, constant.broadcast(full).ok_or_else(misfit)?.iter().copied().collect()))
    }

    fn affine(&mut self, x: &Tensor, channels: Tensor, step: Step) -> Built<Tensor> {
        let input = self.regrouped(channels.node)?;
        self.in_place(&Tensor { node: input, ..channels }, step)?.reshape(x.dims())
    }

    /// PyTorch writes a group norm as a bare norm of the groups, then a reshape, and then a scale and a shift for
    /// each channel. This moves the reshape ahead of the norm, which can then take those two over.
    fn regrouped(&mut self, node: usize) -> Built<usize> {
        let reshape = &self.nodes[node];
        if reshape.step != Step::Reshape {
            return Ok(node);
        }
        let norm = &self.nodes[reshape.inputs[0]];
        let bare = |channels: usize| [vec![1.0; channels], vec![0.0; channels]].concat();
        let shape = reshape.shape.clone();
        match norm.kind() {
            Some(&LayerKind::GroupNorm { groups })
                if shape[0].is_multiple_of(groups) && norm.parameters() == bare(norm.shape[0]) =>
            {
                let input = self.shaped(norm.inputs[0], &shape)?;
                self.layer(input, LayerSpec::group_norm(groups), bare(shape[0]))
            }
            _ => Ok(node),
        }
    }
}

fn within_limit(channels: usize) -> Built<usize> {
    if channels > MAX_SCALED_CHANNELS {
        return Err(format!(
            "it applies a constant to {channels} channels, and the limit is {MAX_SCALED_CHANNELS}"
        ));
    }
    Ok(channels)
}
