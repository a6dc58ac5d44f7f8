//! A GRU or an LSTM over `[features, steps]`, from a zero state.
//!
//! Each gate of each step starts as a *sum*: one chain over the step's input and then over the state. The layer keeps
//! them in [memory](batch) of its own, where the backward pass turns them into their gradients.

mod batch;
mod cell;

use core::ops::Range;

use batch::{Batch, Parts};
pub(crate) use cell::Cell;
use cell::SUMS;

use super::Footprint;
use crate::math::blocks;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::{Start, copy, product};
use crate::optim::Sink;
use crate::{Misfit, Shape, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Recurrent {
    pub cell: Cell,
    pub out: usize,
    pub bias: bool,
    pub all_steps: bool,
}

impl Recurrent {
    pub const fn name(&self) -> &'static str {
        match self.cell {
            Cell::Gru => "gru",
            Cell::Lstm => "lstm",
        }
    }

    /// Its weight stands for both weights, and its bias for both biases. [`Self::tensors`] tells them apart.
    pub const fn footprint(&self, input: &Shape) -> Result<Footprint, Misfit> {
        let &[features, steps] = input.dims() else {
            return Err(Misfit::Rule("it takes [features, steps]"));
        };
        Ok(Footprint {
            output: if self.all_steps { Shape::new([self.out, steps]) } else { Shape::new([self.out]) },
            weight: Some(Shape::new([self.gate_rows(), features.saturating_add(self.out)])),
            bias: if self.bias { self.gate_rows().saturating_mul(2) } else { 0 },
            scratch: Footprint::STEP_SCRATCH,
        })
    }

    /// The names and shapes of its tensors, in order.
    pub fn tensors(&self, input: &Shape) -> [Option<(&'static str, Shape)>; 4] {
        let rows = self.gate_rows();
        [
            Some(("weight_ih_l0", Shape::new([rows, input.dim(0)]))),
            Some(("weight_hh_l0", Shape::new([rows, self.out]))),
            self.bias.then_some(("bias_ih_l0", Shape::new([rows]))),
            self.bias.then_some(("bias_hh_l0", Shape::new([rows]))),
        ]
    }

    /// The memory that it needs for each sample.
    pub const fn memory_len(&self, input: &Shape, for_backward: bool) -> usize {
        let kept_steps = if for_backward { input.dim(1) } else { 1 };
        (input.dim(0) + self.record_len()).saturating_mul(kept_steps).saturating_add(self.state_len())
    }

    /// The rows of each weight.
    const fn gate_rows(&self) -> usize {
        self.out.saturating_mul(self.cell.gates())
    }

    const fn state_len(&self) -> usize {
        self.out * self.cell.states()
    }

    const fn record_len(&self) -> usize {
        self.state_len() + SUMS * self.out
    }

    /// The rows of the state's weight, in blocks, each with the sums that it adds to. A GRU's last gate has a sum apart
    /// for them, since the reset gate scales it.
    fn state_block(&self, nth: usize) -> Option<(Range<usize>, Range<usize>)> {
        let out = self.out;
        match (self.cell, nth) {
            (Cell::Lstm, 0) => Some((0..4 * out, 0..4 * out)),
            (Cell::Gru, 0) => Some((0..2 * out, 0..2 * out)),
            (Cell::Gru, 1) => Some((2 * out..3 * out, 3 * out..4 * out)),
            _ => None,
        }
    }

    fn state_blocks(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        (0..).map_while(|nth| self.state_block(nth))
    }
}

/// The forward pass. A pass is cut into functions that are not inlined, so the stack holds the locals of one at a time.
impl Batch<'_> {
    /// `y` has no gaps between its samples.
    #[inline(always)]
    pub fn forward<'a>(
        &self,
        parameters: &'a [f32],
        x: &Matrix,
        y: &mut [f32],
        memory: &mut [f32],
        mut scratch: &'a mut [f32],
    ) {
        let state_weight =
            for_many_products(self.simd, self.state_weight(parameters).transposed(), &mut scratch);
        let input_weight =
            for_many_products(self.simd, self.input_weight(parameters).transposed(), &mut scratch);
        self.split_mut(memory).running.fill(0.0);
        for step in 0..self.steps {
            let kept_step = step % self.kept_steps;
            // The inputs do not wait for the state, so they take as many steps at once as are kept.
            if kept_step == 0 {
                self.keep_inputs(x, step, memory);
                self.start_sums(parameters, &input_weight, memory);
                self.add_state_bias(parameters, memory);
            }
            self.finish_sums(kept_step, &state_weight, memory);
            self.advance(kept_step, memory);
            self.give_output(step, memory, y);
        }
    }

    #[inline(never)]
    fn keep_inputs(&self, x: &Matrix, first_step: usize, memory: &mut [f32]) {
        let size = [self.kept_steps, self.features];
        for (sample, kept) in self.split_mut(memory).inputs.chunks_mut(size[0] * size[1]).enumerate() {
            let by_step = Matrix::new(&x.row(sample)[first_step..], size, [1, self.steps]);
            copy(self.simd, MatrixMut::dense(kept, size[0], size[1]), by_step);
        }
    }

    #[inline(never)]
    fn start_sums(&self, parameters: &[f32], weight: &Matrix, memory: &mut [f32]) {
        let Parts { inputs, records, .. } = self.split_mut(memory);
        let bias = parameters.get(self.input_bias_start()..self.state_bias_start());
        let gate_rows = self.layer.gate_rows();
        self.of_all(&mut *records, self.sums(gate_rows..SUMS * self.layer.out)).map(|_| 0.0);
        let sums = self.of_all(records, self.sums(0..gate_rows));
        product(self.simd, sums, self.inputs(inputs), *weight, bias.map_or(Start::Zero, Start::Bias));
    }

    #[inline(never)]
    fn add_state_bias(&self, parameters: &[f32], memory: &mut [f32]) {
        if !self.layer.bias {
            return;
        }
        let records = self.split_mut(memory).records;
        for (rows, sums) in self.layer.state_blocks() {
            let mut sums = self.of_all(&mut *records, self.sums(sums));
            let bias = Matrix::new(&parameters[self.state_bias_start()..][rows], sums.size(), [0, 1]);
            self.simd.vectorize(
                #[inline(always)]
                |_| sums.map_with(bias, |sum, bias| sum + bias),
            );
        }
    }

    #[inline(never)]
    fn finish_sums(&self, kept_step: usize, weight: &Matrix, memory: &mut [f32]) {
        let Parts { running, records, .. } = self.split_mut(memory);
        let out = self.layer.out;
        for (rows, sums) in self.layer.state_blocks() {
            let sums = self.of_step(&mut *records, kept_step, self.sums(sums));
            product(
                self.simd,
                sums,
                self.running(&*running, out),
                weight.block(0..out, rows),
                Start::Continue,
            );
        }
    }

    /// Turns a step's sums into its gates, and the state into the next one.
    #[inline(never)]
    fn advance(&self, kept_step: usize, memory: &mut [f32]) {
        self.layer.cell.forward(self.simd, &mut self.step(kept_step, memory));
    }

    #[inline(never)]
    fn give_output(&self, step: usize, memory: &[f32], y: &mut [f32]) {
        let Some(column) = self.output_column(step) else { return };
        let states = self.split(memory).running.chunks(self.layer.state_len());
        for (y, state) in y.chunks_mut(self.layer.out * self.output_steps()).zip(states) {
            y[column..]
                .iter_mut()
                .step_by(self.output_steps())
                .zip(state)
                .for_each(|(y, hidden)| *y = *hidden);
        }
    }
}

/// The backward pass.
impl Batch<'_> {
    /// Goes back through the steps, and turns their gates into the gradients of their sums.
    #[inline(always)]
    pub fn backward(&self, parameters: &[f32], dy: &Matrix, memory: &mut [f32]) {
        self.split_mut(memory).running.fill(0.0);
        for step in (0..self.steps).rev() {
            self.add_output_gradient(step, dy, memory);
            self.retreat(step, memory);
            // Nothing wants the gradient of the zeros before the first step.
            if step > 0 {
                self.add_gradient_through_weight(step, parameters, memory);
            }
        }
    }

    #[inline(never)]
    fn add_output_gradient(&self, step: usize, dy: &Matrix, memory: &mut [f32]) {
        let Some(column) = self.output_column(step) else { return };
        for (sample, d_state) in self.split_mut(memory).running.chunks_mut(self.layer.state_len()).enumerate()
        {
            let dy = dy.row(sample)[column..].iter().step_by(self.output_steps());
            d_state.iter_mut().zip(dy).for_each(|(d_hidden, dy)| *d_hidden += dy);
        }
    }

    #[inline(never)]
    fn retreat(&self, step: usize, memory: &mut [f32]) {
        self.layer.cell.backward(self.simd, &mut self.step(step, memory));
    }

    #[inline(never)]
    fn add_gradient_through_weight(&self, step: usize, parameters: &[f32], memory: &mut [f32]) {
        let Parts { running, records, .. } = self.split_mut(memory);
        let out = self.layer.out;
        for (rows, sums) in self.layer.state_blocks() {
            let d_sums = self.of_step(&*records, step, self.sums(sums));
            let weight = self.state_weight(parameters).block(rows, 0..out);
            product(self.simd, self.running(&mut *running, out), d_sums, weight, Start::Continue);
        }
    }

    /// It comes after [`Self::backward`].
    pub fn input_gradient(&self, parameters: &[f32], memory: &[f32], dx: &mut MatrixMut) {
        let gates = 0..self.layer.gate_rows();
        let weight = self.input_weight(parameters).transposed();
        let d_sums = self.of_all(self.split(memory).records, self.sums(gates.clone()));
        for (sample, steps) in blocks(d_sums.rows(), self.steps).enumerate() {
            let dx = MatrixMut::dense(dx.row_mut(sample), self.features, self.steps);
            product(self.simd, dx, weight, d_sums.block(steps, gates.clone()).transposed(), Start::Zero);
        }
    }

    /// It comes after [`Self::backward`]. It does not read the parameters, so it may step them, or run long after.
    #[inline(always)]
    pub fn weight_gradient(&self, memory: &[f32], sink: &mut Sink, scratch: &mut [f32]) {
        let mut nth = 0;
        while let Some((first, left, right)) = &self.gradient_product(nth, memory) {
            sink.product(self.simd, *first, left, right, scratch);
            nth += 1;
        }
    }

    /// The first parameter whose gradient a product gives, and its factors. The input's weight has one, and then each
    /// block of the state's weight. Each is followed by that of its bias, if there is one.
    #[inline(never)]
    fn gradient_product<'m>(&self, nth: usize, memory: &'m [f32]) -> Option<(usize, Matrix<'m>, Matrix<'m>)> {
        let Parts { inputs, records, .. } = self.split(memory);
        let (weight, is_bias) = if self.layer.bias { (nth / 2, nth % 2 == 1) } else { (nth, false) };
        let (sums, operands, weight_start, bias_start) = if weight == 0 {
            (0..self.layer.gate_rows(), self.inputs(inputs), 0, self.input_bias_start())
        } else {
            let (rows, sums) = self.layer.state_block(weight - 1)?;
            let hidden = self.of_all(records, 0..self.layer.out);
            let weight_start = self.state_weight_start() + rows.start * self.layer.out;
            (sums, hidden, weight_start, self.state_bias_start() + rows.start)
        };
        let d_sums = self.of_all(records, self.sums(sums));
        Some(match is_bias {
            true => (bias_start, Matrix::ones(d_sums.rows()), d_sums),
            false => (weight_start, d_sums.transposed(), operands),
        })
    }
}

/// The same matrix, with dense rows if vectors want them and `scratch` has room. Else each step's product would lay it
/// out anew.
#[inline(always)]
fn for_many_products<'a>(simd: Simd, weight: Matrix<'a>, scratch: &mut &'a mut [f32]) -> Matrix<'a> {
    let [rows, cols] = weight.size();
    let room = if simd.has_vectors() { scratch.split_off_mut(..rows * cols) } else { None };
    let Some(room) = room else { return weight };
    copy(simd, MatrixMut::dense(room, rows, cols), weight);
    Matrix::dense(room, rows, cols)
}
