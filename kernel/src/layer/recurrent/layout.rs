//! Where a recurrent layer has its parameters, and what it keeps of a batch.
//!
//! Its memory has three parts:
//!
//! | Part | A row for each | Holds |
//! |---|---|---|
//! | running | sample | the state, or in the backward pass its gradient |
//! | inputs | kept step of each sample | the step's features |
//! | records | kept step of each sample | the state before the step, and then its sums |
//!
//! So each weight's gradient is one product, whose chains run over samples and then steps. Where no backward pass
//! follows, only the step at hand is kept.

use core::ops::{Deref, Range};

use super::Recurrent;
use crate::Shape;
use crate::math::matrix::{Matrix, Strided};

pub(super) struct Layout<'a> {
    layer: &'a Recurrent,
    samples: usize,
    pub features: usize,
    pub steps: usize,
    /// All steps, or one.
    pub kept_steps: usize,
    /// All steps, or the last.
    pub output_steps: usize,
}

impl<'a> Layout<'a> {
    /// The length of the memory tells whether all steps are kept.
    pub fn new(layer: &'a Recurrent, input: &Shape, samples: usize, memory: &[f32]) -> Self {
        let steps = input.dim(1);
        let keeps_one = memory.len() == samples * layer.memory_len(input, false);
        Self {
            layer,
            samples,
            features: input.dim(0),
            steps,
            kept_steps: if keeps_one { 1 } else { steps },
            output_steps: if layer.all_steps { steps } else { 1 },
        }
    }

    /// Where a step's state lies in each channel of the output, if it does.
    pub fn output_column(&self, step: usize) -> Option<usize> {
        (step + self.output_steps).checked_sub(self.steps)
    }
}

/// The parameters.
impl Layout<'_> {
    pub fn input_weight<'p>(&self, parameters: &'p [f32]) -> Matrix<'p> {
        Matrix::dense(parameters, self.layer.gate_rows(), self.features)
    }

    pub fn state_weight<'p>(&self, parameters: &'p [f32]) -> Matrix<'p> {
        Matrix::dense(&parameters[self.state_weight_start()..], self.layer.gate_rows(), self.layer.out)
    }

    pub fn state_weight_start(&self) -> usize {
        self.layer.gate_rows() * self.features
    }

    pub fn input_bias_start(&self) -> usize {
        self.state_weight_start() + self.layer.gate_rows() * self.layer.out
    }

    pub fn state_bias_start(&self) -> usize {
        self.input_bias_start() + self.layer.gate_rows()
    }
}

/// The memory.
impl Layout<'_> {
    pub fn split<'m>(&self, memory: &'m [f32]) -> [&'m [f32]; 3] {
        let (running, kept) = memory.split_at(self.samples * self.layer.state_len());
        let (inputs, records) = kept.split_at(self.kept_rows() * self.features);
        [running, inputs, records]
    }

    pub fn split_mut<'m>(&self, memory: &'m mut [f32]) -> [&'m mut [f32]; 3] {
        let (running, kept) = memory.split_at_mut(self.samples * self.layer.state_len());
        let (inputs, records) = kept.split_at_mut(self.kept_rows() * self.features);
        [running, inputs, records]
    }

    /// The first columns of each sample's running state.
    pub fn running<D: Deref<Target = [f32]>>(&self, running: D, cols: usize) -> Strided<D> {
        Strided::new(running, [self.samples, cols], [self.layer.state_len(), 1])
    }

    pub fn inputs<'m>(&self, inputs: &'m [f32]) -> Matrix<'m> {
        Matrix::dense(inputs, self.kept_rows(), self.features)
    }

    /// The columns of a record that hold those sums.
    pub fn sums(&self, sums: Range<usize>) -> Range<usize> {
        self.layer.state_len() + sums.start..self.layer.state_len() + sums.end
    }

    /// Some columns of all records.
    pub fn of_all<D: Floats>(&self, records: D, cols: Range<usize>) -> Strided<D> {
        Strided::new(records.skip(cols.start), [self.kept_rows(), cols.len()], [self.layer.record_len(), 1])
    }

    /// Some columns of each sample's record of one step.
    pub fn of_step<D: Floats>(&self, records: D, kept_step: usize, cols: Range<usize>) -> Strided<D> {
        let len = self.layer.record_len();
        Strided::new(
            records.skip(kept_step * len + cols.start),
            [self.samples, cols.len()],
            [self.kept_steps * len, 1],
        )
    }

    fn kept_rows(&self) -> usize {
        self.samples * self.kept_steps
    }
}

/// A slice to read, or one to write.
pub(super) trait Floats: Deref<Target = [f32]> {
    fn skip(self, count: usize) -> Self;
}

impl Floats for &[f32] {
    fn skip(self, count: usize) -> Self {
        &self[count..]
    }
}

impl Floats for &mut [f32] {
    fn skip(self, count: usize) -> Self {
        &mut self[count..]
    }
}
