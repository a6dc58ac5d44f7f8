//! Linear layers, activations, dropout and reductions.

use ndarray::ArrayD;

use super::Reader;
use super::layout::without;
use super::operator::{Operator, Taken, Value, distinct_axes, position};
use crate::model::LayerSpec;
use crate::model::import::{Reduction, Tensor};

impl<'a> Reader<'a> {
    /// A layer's weights, which are its second input.
    pub(super) fn weights(&mut self, op: &Operator<'a>) -> Taken<ArrayD<f32>> {
        let weights = op.array(1)?;
        let name = &op.node.input[1];
        if !self.weights.insert(name) {
            self.shared_weights.insert(name);
        }
        Ok(weights)
    }

    /// `alpha·x·W + beta·C`.
    pub(super) fn gemm(&mut self, op: &Operator<'a>) -> Taken<Value> {
        let beta = op.float("beta", 1.0)?;
        let weights = self.weights(op)? * op.float("alpha", 1.0)?;
        let weights = if op.flag("transB", false)? { weights } else { weights.reversed_axes() };
        let x = op.computed(0)?;
        let x = x.transpose(if op.flag("transA", false)? { &[1, 0] } else { &[0, 1] })?;
        if !op.has_input(2) {
            return Ok(self.graph.linear(&x, weights.view(), None)?.into());
        }
        if op.value(2)?.is_computed() {
            // An exporter has joined a layer without a bias and a residual sum.
            let product = self.graph.linear(&x, weights.view(), None)?;
            let term = op.computed(2)?;
            let term = if beta == 1.0 { term.clone() } else { self.times(term, beta)? };
            return Ok(self.graph.add(&product, &term)?.into());
        }
        let bias = op.array(2)? * beta;
        let out = weights.shape().first().copied().unwrap_or(0);
        let row = bias.broadcast([1, out]).ok_or("its bias is not the same for every sample")?;
        Ok(self.graph.linear(&x, weights.view(), Some(&Vec::from_iter(row.iter().copied())))?.into())
    }

    /// The graph gives it the `Add` that follows as its bias.
    pub(super) fn mat_mul(&mut self, op: &Operator<'a>) -> Taken<Value> {
        let weights = self.weights(op)?;
        Ok(self.graph.linear(op.computed(0)?, weights.t(), None)?.into())
    }

    pub(super) fn activation(&mut self, op: &Operator, spec: LayerSpec) -> Taken<Value> {
        Ok(self.graph.map(op.computed(0)?, spec)?.into())
    }

    pub(super) fn swish(&mut self, op: &Operator) -> Taken<Value> {
        match op.float("alpha", 1.0)? {
            1.0 => self.activation(op, LayerSpec::silu()),
            alpha => Err(format!("its alpha is {alpha}, and a SiLU's is 1").into()),
        }
    }

    pub(super) fn clip(&mut self, op: &Operator) -> Taken<Value> {
        match (op.number("min", 1, f32::NEG_INFINITY)?, op.number("max", 2, f32::INFINITY)?) {
            (0.0, 6.0) => self.activation(op, LayerSpec::relu6()),
            (0.0, f32::MAX..) => self.activation(op, LayerSpec::relu()),
            (min, max) => {
                Err(format!("it clips to [{min}, {max}], and is taken only as a ReLU or a ReLU6").into())
            }
        }
    }

    /// The newer exporter writes `clamp(min=0)` as a maximum.
    pub(super) fn max(&mut self, op: &Operator) -> Taken<Value> {
        let is_relu = op.node.input.len() == 2 && op.constant(1)?.scalar() == Ok(0.0);
        if is_relu {
            self.activation(op, LayerSpec::relu())
        } else {
            Err("it is taken only as a ReLU".into())
        }
    }

    pub(super) fn hard_sigmoid(&mut self, op: &Operator) -> Taken<Value> {
        let slope = op.float("alpha", 0.2)?;
        let offset = op.float("beta", 0.5)?;
        // A sixth may have been rounded in either direction.
        if offset == 0.5 && (6.0 * slope - 1.0).abs() < 1e-6 {
            Ok(self.graph.hard_sigmoid(op.computed(0)?)?.into())
        } else {
            Err(format!("its alpha and beta are {slope} and {offset}, and a hardswish's are 1/6 and 1/2")
                .into())
        }
    }

    pub(super) fn softmax(&mut self, op: &Operator) -> Taken<Value> {
        // The graph would find this too, but only in a model with no other fault.
        if op.node.output != [self.last] {
            return Err("it is taken only as the model's last operator".into());
        }
        let x = op.computed(0)?;
        x.len_of(position(op.int("axis", -1)?, x.dims().len())?)?;
        Ok(self.graph.softmax(x)?.into())
    }

    /// It does nothing unless the module was exported in training mode.
    pub(super) fn dropout(&mut self, op: &Operator) -> Taken<Value> {
        op.ignore("seed");
        let ratio = op.number("ratio", 1, 0.5)?;
        match op.optional_constant(2)? {
            Some(training) if !training.is_zero() => self.activation(op, LayerSpec::dropout(ratio)),
            _ => op.value(0).cloned(),
        }
    }

    pub(super) fn reduce(&mut self, op: &Operator, kind: Reduction) -> Taken<Tensor> {
        let x = op.computed(0)?;
        let (axes, dims) = reduction(op, x.dims())?;
        Ok(self.graph.reduce(x, &axes, kind)?.reshape(&dims)?)
    }

    /// A mean, times the number of its terms.
    pub(super) fn reduce_sum(&mut self, op: &Operator) -> Taken<Value> {
        let mean = self.reduce(op, Reduction::Mean)?;
        let elements = |tensor: &Tensor| tensor.dims().iter().product::<usize>();
        let terms = elements(op.computed(0)?) / elements(&mean);
        Ok(self.times(&mean, terms as f32)?.into())
    }
}

/// The axes that a `Reduce…` node works along in a tensor of that shape, and the shape of its result.
pub(super) fn reduction(op: &Operator, dims: &[usize]) -> Taken<(Vec<usize>, Vec<usize>)> {
    let mut axes = distinct_axes(&op.list("axes", 1)?.unwrap_or_default(), dims.len())?;
    if !op.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..dims.len());
    }
    let result = if op.flag("keepdims", true)? {
        (0..dims.len()).map(|axis| if axes.contains(&axis) { 1 } else { dims[axis] }).collect()
    } else {
        without(dims, &axes)
    };
    Ok((axes, result))
}
