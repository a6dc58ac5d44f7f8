//! A whole step of a small perceptron, on a level with vectors: linear layers with ReLUs between them, a few classes,
//! and plain descent.
//!
//! Such a step takes about a microsecond, and the general passes would spend as long again between their products.
//! It runs the same chains as they do, and so ends on the same bits.

use core::ops::Range;

use super::few_classes::{self, MAX_CLASSES, ROWS};
use super::{Loss, LossSum, Training};
use crate::layer::Activation;
use crate::math::fpu::Arithmetic;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::small::{self, COLUMNS, Ends};
use crate::math::product::{Descent, Start, copy, product};
use crate::model::DenseLayer;
use crate::{Model, Simd};

/// Beyond these the general products, which skip zeros and mind the caches, are as fast. Measured on a Zen 3.
const MAX_WEIGHTS: usize = 8192;
const MAX_ROWS: usize = 32;
/// Each layer is a level of recursion.
const MAX_LAYERS: usize = 8;
/// A cache line, in floats.
const LINE: usize = 16;

/// Whether it can take that training's steps, with so many floats to `spare` in the workspace.
pub(super) fn fits(model: &Model, training: &Training, simd: Simd, spare: usize) -> bool {
    let is_plain = !training.needs_gradient_buffer() && training.optimizer.state_len(1) == 0;
    if !simd.has_vectors() || !is_plain || training.loss != Loss::CrossEntropy || !model.is_perceptron() {
        return false;
    }
    let rows = training.batch_size();
    let hidden_widths = || model.dense_layers().skip(1).map(|layer| layer.inputs);
    (1..MAX_LAYERS).contains(&hidden_widths().count())
        && hidden_widths().all(|width| width.is_multiple_of(COLUMNS))
        && model.dense_layers().all(|layer| layer.inputs * layer.outputs <= MAX_WEIGHTS)
        && model.output_shape().len() <= MAX_CLASSES
        && rows <= MAX_ROWS
        && LINE + MAX_CLASSES * MAX_ROWS + hidden_widths().sum::<usize>() * (2 * rows + ROWS) <= spare
}

/// One step on one batch.
pub(super) struct Step<'a> {
    pub simd: Simd,
    pub descent: Descent,
    pub weights: &'a mut [f32],
    pub correction: Option<&'a [f32]>,
    pub labels: &'a [f32],
    pub losses: &'a mut LossSum,
}

impl Step<'_> {
    /// Takes it from the scaled `inputs`, for a model and a training that [fit](fits).
    pub fn take(mut self, model: &Model, inputs: &[f32], scratch: &mut [f32]) {
        let aligned = scratch.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        let mut layers = model.dense_layers();
        if let Some(first) = layers.next() {
            self.hidden(first, &mut layers, inputs, &mut [], &mut scratch[aligned..]);
        }
    }

    /// Runs a hidden layer forward, then all that comes `after` it, and then itself backward. Its weights are
    /// `[inputs, outputs]`. `dx` is empty for the first layer, and else gets the gradient before the ReLU that gave `x`.
    fn hidden(
        &mut self,
        layer: DenseLayer,
        after: &mut impl Iterator<Item = DenseLayer>,
        x: &[f32],
        dx: &mut [f32],
        scratch: &mut [f32],
    ) {
        let DenseLayer { inputs, outputs, .. } = layer;
        let rows = self.labels.len();
        let x = Matrix::dense(x, rows, inputs);
        let (y, scratch) = scratch.split_at_mut(rows * outputs);
        let (dy, scratch) = scratch.split_at_mut(rows * outputs);

        let bias = layer.bias().map(|bias| &self.weights[bias]);
        small::product(self.simd, y, x, &self.weights[layer.weights()], outputs, Ends::Relu(bias));
        match after.next() {
            Some(next) if next.is_transposed => self.hidden(next, after, y, dy, scratch),
            Some(next) => self.output(next, y, dy, scratch),
            None => unreachable!("a perceptron ends on its output layer"),
        }
        if !dx.is_empty() {
            let weights = Matrix::dense(&self.weights[layer.weights()], inputs, outputs).transposed();
            let mut dx = MatrixMut::dense(dx, rows, inputs);
            product(self.simd, dx.reborrow(), Matrix::dense(dy, rows, outputs), weights, Start::Zero);
            Activation::Relu.backward(self.simd, x, dx);
        }
        self.descend(layer.weights(), x.transposed(), dy, outputs);
        if let Some(bias) = layer.bias() {
            self.descend(bias, Matrix::ones(rows), dy, outputs);
        }
    }

    /// Runs the output layer forward, the loss, and the layer backward. Its weights are `[classes, inputs]`.
    ///
    /// So few classes would leave lanes idle. They spread over the rows in the forward pass, and else over the inputs.
    fn output(&mut self, layer: DenseLayer, x: &[f32], dx: &mut [f32], scratch: &mut [f32]) {
        let DenseLayer { inputs, outputs: classes, .. } = layer;
        let simd = self.simd;
        let rows = self.labels.len();
        let weights = Matrix::dense(&self.weights[layer.weights()], classes, inputs);
        let bias = layer.bias().map(|bias| &self.weights[bias]);

        let (gradient, scratch) = scratch.split_at_mut(classes * MAX_ROWS);
        let mut logits = [[0.0; ROWS]; MAX_CLASSES];
        let turned = &mut scratch[..inputs * ROWS];
        for (block, labels) in self.labels.chunks(ROWS).enumerate() {
            let first = block * ROWS;
            let block_x = Matrix::dense(&x[first * inputs..], labels.len(), inputs);
            copy(
                simd.for_width(ROWS),
                MatrixMut::new(turned, [inputs, labels.len()], [ROWS, 1]),
                block_x.transposed(),
            );
            small::product(
                simd,
                logits[..classes].as_flattened_mut(),
                weights,
                turned,
                ROWS,
                Ends::RowBias(bias),
            );
            few_classes::of_columns(simd, &mut logits, classes, labels, 1.0 / rows as f32, self.losses);
            for (gradient, block) in gradient.chunks_exact_mut(MAX_ROWS).zip(&logits[..classes]) {
                gradient[first..][..ROWS].copy_from_slice(block);
            }
        }

        let dy = Matrix::new(&*gradient, [rows, classes], [1, MAX_ROWS]);
        small::product(simd, dx, dy, &self.weights[layer.weights()], inputs, Ends::ReluGradient(x));
        self.descend(layer.weights(), dy.transposed(), x, inputs);
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (at, of_class) in layer.bias().unwrap_or_default().zip(gradient.chunks_exact(MAX_ROWS)) {
                    let total = of_class[..rows].iter().fold(0.0, |total, &term| fpu.fma(1.0, term, total));
                    let correction = self.correction.map(|correction| correction[at]);
                    self.weights[at] = self.descent.stepped(fpu, self.weights[at], total, correction);
                }
            },
        );
    }

    /// Steps those parameters along the gradient `a · b`, which has so many `cols`.
    #[inline(always)]
    fn descend(&mut self, parameters: Range<usize>, a: Matrix, b: &[f32], cols: usize) {
        let correction = self.correction.map(|correction| &correction[parameters.clone()]);
        let ends = match correction {
            Some(correction) if self.descent.weight_decay == 0.0 => {
                Ends::UndecayedStep(self.descent, correction)
            }
            _ => Ends::Step(self.descent, correction),
        };
        small::product(self.simd, &mut self.weights[parameters], a, b, cols, ends);
    }
}
