//! A whole step of a small perceptron, on a level with vectors: linear layers with ReLUs between them, a few classes,
//! and plain descent.
//!
//! Such a step takes about a microsecond, and the general passes would spend as long again between their products.
//! It runs the same chains as they do, and so ends on the same bits.

use core::ops::Range;

use super::few_classes::{self, MAX_CLASSES, ROWS};
use super::loss::RowScale;
use super::{ClassWeights, Loss, LossSum, Training};
use crate::layer::Activation;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::small::{self, COLUMNS, Ends};
use crate::math::product::{Descent, Start, copy, product};
use crate::model::{DenseLayer, Mode};
use crate::{Model, Simd};

/// At these limits it is only 5% to 20% faster than the general products, on a Zen 5. Those skip zeros and mind the caches.
const MAX_WEIGHTS: usize = 8192;
const MAX_ROWS: usize = 32;
const MAX_LAYERS: usize = 4;
/// A cache line, in floats.
const LINE: usize = 16;

/// The layers of a model whose steps can be taken here.
#[derive(Clone, Debug)]
pub(super) struct Perceptron {
    layers: [DenseLayer; MAX_LAYERS],
    len: usize,
}

impl Perceptron {
    /// There is none unless the model and its training suit, and the `workspace` has floats to spare.
    pub fn of(model: &Model, training: &Training, simd: Simd, workspace: usize) -> Option<Self> {
        let is_plain = !training.needs_gradient_buffer() && training.optimizer.state_len(1) == 0;
        if !simd.has_vectors() || !is_plain || training.loss != Loss::CrossEntropy || !model.is_perceptron() {
            return None;
        }
        let mut perceptron = Self { layers: Default::default(), len: 0 };
        for layer in model.dense_layers() {
            *perceptron.layers.get_mut(perceptron.len)? = layer;
            perceptron.len += 1;
        }
        let layers = &perceptron.layers[..perceptron.len];
        let (output, hidden) = layers.split_last()?;
        let rows = training.batch_size();
        let is_small = rows <= MAX_ROWS
            && output.outputs <= MAX_CLASSES
            && layers.iter().all(|layer| layer.inputs * layer.outputs <= MAX_WEIGHTS);
        if !is_small || hidden.is_empty() || !hidden.iter().all(|layer| fills_vectors(layer.outputs)) {
            return None;
        }
        let hidden_len: usize = hidden.iter().map(|layer| layer.outputs * (2 * rows + ROWS)).sum();
        let needed = model.workspace_len(Mode::Train, rows) + LINE + hidden_len + MAX_CLASSES * MAX_ROWS;
        (needed <= workspace).then_some(perceptron)
    }
}

/// Whether a hidden layer's width suits. An odd multiple of eight runs on narrow vectors, which a wide layer would feel.
fn fills_vectors(width: usize) -> bool {
    width.is_multiple_of(if width <= 3 * COLUMNS { COLUMNS } else { 2 * COLUMNS })
}

/// One step on one batch.
pub(super) struct Step<'a> {
    pub simd: Simd,
    pub descent: Descent,
    pub weights: &'a mut [f32],
    /// It ends where the personal weights start.
    pub correction: Option<&'a [f32]>,
    pub labels: &'a [f32],
    pub class_weights: ClassWeights<'a>,
    pub losses: &'a mut LossSum,
}

impl Step<'_> {
    /// Takes it from the scaled `inputs`.
    pub fn take(mut self, perceptron: &Perceptron, inputs: &[f32], scratch: &mut [f32]) {
        let aligned = scratch.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        self.hidden(&perceptron.layers[..perceptron.len], inputs, &mut [], &mut scratch[aligned..]);
    }

    /// Runs the first of the `layers` forward, then all the others, and then itself backward. Its weights are
    /// `[inputs, outputs]`. `dx` is empty for the first layer, and else gets the gradient before the ReLU that gave `x`.
    fn hidden(&mut self, layers: &[DenseLayer], x: &[f32], dx: &mut [f32], scratch: &mut [f32]) {
        let layer = &layers[0];
        let DenseLayer { inputs, outputs, .. } = *layer;
        let rows = self.labels.len();
        let x = Matrix::dense(x, rows, inputs);
        let (y, scratch) = scratch.split_at_mut(rows * outputs);
        let (dy, scratch) = scratch.split_at_mut(rows * outputs);

        let bias = layer.bias().map(|bias| &self.weights[bias]);
        small::product(self.simd, y, x, &self.weights[layer.weights()], outputs, Ends::Relu(bias));
        match &layers[1..] {
            [output] => self.output(output, y, dy, scratch),
            after => self.hidden(after, y, dy, scratch),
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
    fn output(&mut self, layer: &DenseLayer, x: &[f32], dx: &mut [f32], scratch: &mut [f32]) {
        let DenseLayer { inputs, outputs: classes, .. } = *layer;
        let simd = self.simd;
        let rows = self.labels.len();
        let weights = Matrix::dense(&self.weights[layer.weights()], classes, inputs);
        let bias = layer.bias().map(|bias| &self.weights[bias]);

        let (gradient, scratch) = scratch.split_at_mut(classes * MAX_ROWS);
        let mut logits = [[0.0; ROWS]; MAX_CLASSES];
        let mut bias_gradient = [0.0; MAX_CLASSES];
        let scale = RowScale { mean: 1.0 / rows as f32, class_weights: self.class_weights };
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
            few_classes::of_columns(simd, &mut logits, classes, labels, scale, self.losses);
            for (class, block) in logits[..classes].iter().enumerate() {
                gradient[class * MAX_ROWS + first..][..ROWS].copy_from_slice(block);
                let add = |terms: &[f32]| terms.iter().fold(bias_gradient[class], |total, term| total + term);
                // A count that is known unrolls.
                bias_gradient[class] =
                    if labels.len() == ROWS { add(block) } else { add(&block[..labels.len()]) };
            }
        }

        let dy = Matrix::new(&*gradient, [rows, classes], [1, MAX_ROWS]);
        small::product(simd, dx, dy, &self.weights[layer.weights()], inputs, Ends::ReluGradient(x));
        self.descend(layer.weights(), dy.transposed(), x, inputs);
        let Some(bias) = layer.bias() else { return };
        let correction = self.correction.and_then(|correction| correction.get(bias.clone()));
        let descent = self.descent;
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (class, (weight, gradient)) in
                    self.weights[bias].iter_mut().zip(bias_gradient).enumerate()
                {
                    *weight = descent.stepped(
                        fpu,
                        *weight,
                        gradient,
                        correction.map(|correction| correction[class]),
                    );
                }
            },
        );
    }

    /// Steps those parameters along the gradient `a · b`, which has so many `cols`.
    #[inline(always)]
    fn descend(&mut self, parameters: Range<usize>, a: Matrix, b: &[f32], cols: usize) {
        let correction = self.correction.and_then(|correction| correction.get(parameters.clone()));
        let ends = match correction {
            Some(correction) if self.descent.weight_decay == 0.0 => {
                Ends::UndecayedStep(self.descent, correction)
            }
            _ => Ends::Step(self.descent, correction),
        };
        small::product(self.simd, &mut self.weights[parameters], a, b, cols, ends);
    }
}
