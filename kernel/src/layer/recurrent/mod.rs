//! A GRU or an LSTM over `[features, steps]`, from a zero state.
//!
//! Each gate of each step starts as a *sum*: one chain over the step's input and then over the state. The layer keeps
//! them in [memory](layout) of its own, where the backward pass turns them into their gradients.

mod cell;
mod layout;

use core::ops::Range;

pub(crate) use cell::Cell;
use cell::SUMS;
use layout::Layout;

use super::{Context, Footprint};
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
    fn state_blocks(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> + use<> {
        let out = self.out;
        let (joint, apart) = match self.cell {
            Cell::Gru => (2 * out, Some((2 * out..3 * out, 3 * out..4 * out))),
            Cell::Lstm => (4 * out, None),
        };
        core::iter::once((0..joint, 0..joint)).chain(apart)
    }
}

/// The passes. Each gets the layer's memory for the whole batch.
impl Recurrent {
    pub fn forward(
        &self,
        cx: &mut Context,
        parameters: &[f32],
        x: Matrix,
        mut y: MatrixMut,
        memory: &mut [f32],
    ) {
        let simd = cx.simd;
        let layout = &Layout::new(self, cx.input, x.rows(), memory);
        let [state, inputs, records] = layout.split_mut(memory);
        let mut scratch = &mut *cx.scratch;
        let state_weight =
            for_many_products(simd, layout.state_weight(parameters).transposed(), &mut scratch);
        let input_weight =
            for_many_products(simd, layout.input_weight(parameters).transposed(), &mut scratch);
        state.fill(0.0);
        for steps in blocks(layout.steps, layout.kept_steps) {
            // The inputs do not wait for the state, so they take as many steps at once as are kept.
            for (sample, kept) in inputs.chunks_mut(steps.len() * layout.features).enumerate() {
                let by_step = Matrix::dense(x.row(sample), layout.features, layout.steps).transposed();
                let kept = MatrixMut::dense(kept, steps.len(), layout.features);
                copy(simd, kept, by_step.block(steps.clone(), 0..layout.features));
            }
            self.start_sums(simd, layout, parameters, [&layout.inputs(inputs), &input_weight], records);
            for (kept_step, step) in steps.enumerate() {
                self.take_step(simd, layout, kept_step, &state_weight, state, records);
                let Some(column) = layout.output_column(step) else { continue };
                for (sample, state) in state.chunks(self.state_len()).enumerate() {
                    let outputs = y.row_mut(sample)[column..].iter_mut().step_by(layout.output_steps);
                    outputs.zip(state).for_each(|(y, hidden)| *y = *hidden);
                }
            }
        }
    }

    /// Takes the sums of all kept steps as far as they go without the state.
    #[inline(never)]
    fn start_sums(
        &self,
        simd: Simd,
        layout: &Layout,
        parameters: &[f32],
        [inputs, weight]: [&Matrix; 2],
        records: &mut [f32],
    ) {
        let gates = 0..self.gate_rows();
        let start = if self.bias {
            Start::Bias(&parameters[layout.input_bias_start()..][gates.clone()])
        } else {
            Start::Zero
        };
        layout.of_all(&mut *records, layout.sums(gates.end..SUMS * self.out)).map(|_| 0.0);
        product(simd, layout.of_all(&mut *records, layout.sums(gates)), *inputs, *weight, start);
        for (rows, sums) in self.state_blocks().filter(|_| self.bias) {
            let mut sums = layout.of_all(&mut *records, layout.sums(sums));
            let bias = Matrix::new(&parameters[layout.state_bias_start()..][rows], sums.size(), [0, 1]);
            simd.vectorize(
                #[inline(always)]
                |_| sums.map_with(bias, |sum, bias| sum + bias),
            );
        }
    }

    #[inline(never)]
    fn take_step(
        &self,
        simd: Simd,
        layout: &Layout,
        kept_step: usize,
        weight: &Matrix,
        state: &mut [f32],
        records: &mut [f32],
    ) {
        let before = layout.running(&*state, self.state_len());
        copy(simd, layout.of_step(&mut *records, kept_step, 0..self.state_len()), before);
        for (rows, sums) in self.state_blocks() {
            let sums = layout.of_step(&mut *records, kept_step, layout.sums(sums));
            product(
                simd,
                sums,
                layout.running(&*state, self.out),
                weight.block(0..self.out, rows),
                Start::Continue,
            );
        }
        let step = layout.of_step(records, kept_step, 0..self.record_len());
        self.cell.forward(simd, step, layout.running(state, self.state_len()));
    }

    /// Goes back through the steps, and turns their gates into the gradients of their sums.
    pub fn backward(&self, cx: &Context, parameters: &[f32], dy: Matrix, memory: &mut [f32]) {
        let layout = &Layout::new(self, cx.input, dy.rows(), memory);
        let [d_state, _, records] = layout.split_mut(memory);
        let weight = layout.state_weight(parameters);
        d_state.fill(0.0);
        for step in (0..layout.steps).rev() {
            if let Some(column) = layout.output_column(step) {
                for (sample, d_state) in d_state.chunks_mut(self.state_len()).enumerate() {
                    let dy = dy.row(sample)[column..].iter().step_by(layout.output_steps);
                    d_state.iter_mut().zip(dy).for_each(|(d_hidden, dy)| *d_hidden += dy);
                }
            }
            let whole_step = layout.of_step(&mut *records, step, 0..self.record_len());
            self.cell.backward(cx.simd, whole_step, layout.running(&mut *d_state, self.state_len()));
            // Nothing wants the gradient of the zeros before the first step.
            for (rows, sums) in self.state_blocks().filter(|_| step > 0) {
                let d_hidden = layout.running(&mut *d_state, self.out);
                let d_sums = layout.of_step(&*records, step, layout.sums(sums));
                product(cx.simd, d_hidden, d_sums, weight.block(rows, 0..self.out), Start::Continue);
            }
        }
    }

    /// It comes after [`Self::backward`].
    pub fn input_gradient(&self, cx: &Context, parameters: &[f32], memory: &[f32], mut dx: MatrixMut) {
        let layout = &Layout::new(self, cx.input, dx.rows(), memory);
        let [_, _, records] = layout.split(memory);
        let weight = layout.input_weight(parameters).transposed();
        let d_sums = layout.of_all(records, layout.sums(0..self.gate_rows()));
        for (sample, steps) in blocks(d_sums.rows(), layout.steps).enumerate() {
            let dx = MatrixMut::dense(dx.row_mut(sample), layout.features, layout.steps);
            product(cx.simd, dx, weight, d_sums.block(steps, 0..self.gate_rows()).transposed(), Start::Zero);
        }
    }

    /// It comes after [`Self::backward`]. It does not read the parameters, so it may step them, or run long after.
    pub fn weight_gradient(&self, cx: &mut Context, samples: usize, memory: &[f32], mut sink: Sink) {
        let layout = &Layout::new(self, cx.input, samples, memory);
        let [_, inputs, records] = layout.split(memory);
        let mut send = |sums: Range<usize>, operands: Matrix, weight_start: usize, bias_start: usize| {
            let d_sums = layout.of_all(records, layout.sums(sums));
            sink.product(cx.simd, weight_start, &d_sums.transposed(), &operands, cx.scratch);
            if self.bias {
                sink.product(cx.simd, bias_start, &Matrix::ones(d_sums.rows()), &d_sums, cx.scratch);
            }
        };
        send(0..self.gate_rows(), layout.inputs(inputs), 0, layout.input_bias_start());
        for (rows, sums) in self.state_blocks() {
            let weight_start = layout.state_weight_start() + rows.start * self.out;
            send(
                sums,
                layout.of_all(records, 0..self.out),
                weight_start,
                layout.state_bias_start() + rows.start,
            );
        }
    }
}

/// The same matrix, with dense rows if vectors want them and `scratch` has room. Else each step's product would lay it
/// out anew.
fn for_many_products<'a>(simd: Simd, weight: Matrix<'a>, scratch: &mut &'a mut [f32]) -> Matrix<'a> {
    let [rows, cols] = weight.size();
    let room = if simd.has_vectors() { scratch.split_off_mut(..rows * cols) } else { None };
    let Some(room) = room else { return weight };
    copy(simd, MatrixMut::dense(room, rows, cols), weight);
    Matrix::dense(room, rows, cols)
}
