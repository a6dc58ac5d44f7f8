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
use super::cell::Step;
use crate::math::matrix::{Matrix, Strided};
use crate::{Shape, Simd};

/// A layer at work on one batch.
pub(crate) struct Batch<'a> {
    pub(super) layer: &'a Recurrent,
    pub(super) simd: Simd,
    samples: usize,
    pub(super) features: usize,
    pub(super) steps: usize,
    /// All steps, or one.
    pub(super) kept_steps: usize,
}

pub(super) struct Parts<D> {
    pub running: D,
    pub inputs: D,
    pub records: D,
}

impl Recurrent {
    /// Its passes take [`Self::memory_len`] for each of the samples.
    pub fn batch(&self, simd: Simd, input: &Shape, samples: usize, for_backward: bool) -> Batch<'_> {
        let steps = input.dim(1);
        let kept_steps = if for_backward { steps } else { 1 };
        Batch { layer: self, simd, samples, features: input.dim(0), steps, kept_steps }
    }
}

/// The output.
impl Batch<'_> {
    pub(super) fn output_steps(&self) -> usize {
        if self.layer.all_steps { self.steps } else { 1 }
    }

    /// Where a step's state lies in each channel of the output, if it does.
    pub(super) fn output_column(&self, step: usize) -> Option<usize> {
        (step + self.output_steps()).checked_sub(self.steps)
    }
}

/// The parameters.
impl Batch<'_> {
    pub(super) fn input_weight<'p>(&self, parameters: &'p [f32]) -> Matrix<'p> {
        Matrix::dense(parameters, self.layer.gate_rows(), self.features)
    }

    pub(super) fn state_weight<'p>(&self, parameters: &'p [f32]) -> Matrix<'p> {
        Matrix::dense(&parameters[self.state_weight_start()..], self.layer.gate_rows(), self.layer.out)
    }

    pub(super) fn state_weight_start(&self) -> usize {
        self.layer.gate_rows() * self.features
    }

    pub(super) fn input_bias_start(&self) -> usize {
        self.state_weight_start() + self.layer.gate_rows() * self.layer.out
    }

    pub(super) fn state_bias_start(&self) -> usize {
        self.input_bias_start() + self.layer.gate_rows()
    }
}

/// The memory.
impl Batch<'_> {
    pub(super) fn split<'m>(&self, memory: &'m [f32]) -> Parts<&'m [f32]> {
        let (running, kept) = memory.split_at(self.samples * self.layer.state_len());
        let (inputs, records) = kept.split_at(self.kept_rows() * self.features);
        Parts { running, inputs, records }
    }

    pub(super) fn split_mut<'m>(&self, memory: &'m mut [f32]) -> Parts<&'m mut [f32]> {
        let (running, kept) = memory.split_at_mut(self.samples * self.layer.state_len());
        let (inputs, records) = kept.split_at_mut(self.kept_rows() * self.features);
        Parts { running, inputs, records }
    }

    /// The first columns of each sample's running state.
    pub(super) fn running<D: Deref<Target = [f32]>>(&self, running: D, cols: usize) -> Strided<D> {
        Strided::new(running, [self.samples, cols], [self.layer.state_len(), 1])
    }

    pub(super) fn inputs<'m>(&self, inputs: &'m [f32]) -> Matrix<'m> {
        Matrix::dense(inputs, self.kept_rows(), self.features)
    }

    /// The columns of a record that hold those sums.
    pub(super) fn sums(&self, sums: Range<usize>) -> Range<usize> {
        self.layer.state_len() + sums.start..self.layer.state_len() + sums.end
    }

    /// Some columns of all records.
    pub(super) fn of_all<D: Floats>(&self, records: D, cols: Range<usize>) -> Strided<D> {
        Strided::new(records.skip(cols.start), [self.kept_rows(), cols.len()], [self.layer.record_len(), 1])
    }

    /// Some columns of each sample's record of one step.
    pub(super) fn of_step<D: Floats>(&self, records: D, kept_step: usize, cols: Range<usize>) -> Strided<D> {
        let len = self.layer.record_len();
        Strided::new(
            records.skip(kept_step * len + cols.start),
            [self.samples, cols.len()],
            [self.kept_steps * len, 1],
        )
    }

    /// All that a cell needs of one step.
    pub(super) fn step<'m>(&self, kept_step: usize, memory: &'m mut [f32]) -> Step<'m> {
        let Parts { running, records, .. } = self.split_mut(memory);
        let records = self.of_step(records, kept_step, 0..self.layer.record_len());
        Step { records, running }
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
