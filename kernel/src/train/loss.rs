//! Losses. Each is a mean over the batch, as in PyTorch.

use super::{ClassWeights, few_classes};
use crate::math::elementary::{exp, log, sigmoid};
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::sum::{RunningSum, sum, sum_pairs};
use crate::math::{COMPACT, in_standard_mode};
use crate::{Error, Result, Simd};

/// What training minimises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Softmax cross-entropy on logits. A sample's target is its class, counted from 0.
    CrossEntropy,
    /// The mean squared error. There is a target for each output.
    Mse,
    /// Binary cross-entropy on logits. There is a target from 0 to 1 for each output.
    BceWithLogits,
}

/// The losses of some rows, added in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LossSum {
    sum: RunningSum,
    rows: u64,
}

impl LossSum {
    /// The losses of that many rows, whose total was added up elsewhere and is too large by `excess`.
    #[doc(hidden)] // For the GPU back end.
    pub const fn from_parts(total: f32, excess: f32, rows: u64) -> Self {
        Self { sum: RunningSum::new(total, excess), rows }
    }

    /// The sum of the rows' losses.
    pub fn total(&self) -> f32 {
        self.sum.total()
    }

    /// How many rows were added.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The mean loss, if any row was added.
    pub fn mean(&self) -> Option<f32> {
        (self.rows > 0).then(|| in_standard_mode(|| self.total() / self.rows as f32))
    }

    /// Adds the next row's loss.
    #[inline(always)]
    pub fn add(&mut self, loss: f32) {
        self.sum.add(loss);
        self.rows += 1;
    }
}

impl Loss {
    /// The length of one sample's target, for a model with that many outputs.
    pub const fn target_len(self, outputs: usize) -> usize {
        match self {
            Self::CrossEntropy => 1,
            Self::Mse | Self::BceWithLogits => outputs,
        }
    }

    pub(super) const fn check(self) -> Result<()> {
        Error::check_feature("mse-bce", cfg!(feature = "mse-bce"), !matches!(self, Self::CrossEntropy))
    }

    /// Refuses the target of sample `row` if it is not a class of a model with that many outputs.
    #[inline]
    #[doc(hidden)] // For the GPU back end.
    pub fn check_target(self, row: usize, target: &[f32], outputs: usize) -> Result<()> {
        match (self, target) {
            (Self::CrossEntropy, &[label])
                if label as u32 as f32 != label || label as u32 as usize >= outputs =>
            {
                Err(Error::Label { row, label, classes: outputs })
            }
            _ => Ok(()),
        }
    }

    /// Adds each row's loss to `losses`, and writes the gradient of the mean loss of a batch of `batch` rows.
    /// These rows, each `width` outputs long, may be any part of that batch.
    #[expect(clippy::too_many_arguments, reason = "each is a plain operand")]
    pub fn evaluate(
        self,
        simd: Simd,
        width: usize,
        outputs: &[f32],
        targets: &[f32],
        batch: usize,
        gradient: &mut [f32],
        losses: &mut LossSum,
    ) -> Result<()> {
        self.evaluate_weighted(&[], simd, width, outputs, targets, batch, gradient, losses)
    }

    /// [`evaluate`](Self::evaluate) with a weight for each class, unless there are none.
    #[doc(hidden)] // For the back ends that have no trainer.
    #[expect(clippy::too_many_arguments, reason = "as for `evaluate`")]
    pub fn evaluate_weighted(
        self,
        class_weights: &[f32],
        simd: Simd,
        width: usize,
        outputs: &[f32],
        targets: &[f32],
        batch: usize,
        gradient: &mut [f32],
        losses: &mut LossSum,
    ) -> Result<()> {
        self.check()?;
        Error::check_feature("class-weights", cfg!(feature = "class-weights"), !class_weights.is_empty())?;
        let class_weights = ClassWeights::new(class_weights);
        if class_weights.are_present() {
            Error::check_length("targets of a row that has a class", 1, self.target_len(width))?;
        }
        Error::check_room("a row of outputs", 1, width)?;
        let rows = outputs.len().div_ceil(width);
        Error::check_length("outputs", rows.saturating_mul(width), outputs.len())?;
        Error::check_length("targets", rows * self.target_len(width), targets.len())?;
        Error::check_length("elements of the output's gradient", outputs.len(), gradient.len())?;
        Error::check_limit("rows of a part of a batch", batch, rows)?;
        for (row, target) in targets.chunks(self.target_len(width)).enumerate() {
            self.check_target(row, target, width)?;
            class_weights.check_target(row, target)?;
        }
        in_standard_mode(|| {
            self.evaluate_checked(class_weights, simd, width, outputs, targets, batch, gradient, losses)
        });
        Ok(())
    }

    #[expect(clippy::too_many_arguments, reason = "as for `evaluate`")]
    #[inline(never)]
    pub(super) fn evaluate_checked(
        self,
        class_weights: ClassWeights,
        simd: Simd,
        width: usize,
        outputs: &[f32],
        targets: &[f32],
        batch: usize,
        gradient: &mut [f32],
        losses: &mut LossSum,
    ) {
        if !COMPACT
            && self == Self::CrossEntropy
            && simd != Simd::SCALAR
            && few_classes::pays(width, targets.len())
        {
            return few_classes::cross_entropy(
                simd,
                width,
                outputs,
                targets,
                RowScale { mean: 1.0 / batch as f32, class_weights },
                gradient,
                losses,
            );
        }
        let each_element = 1.0 / (batch as f32 * width as f32);
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                if self == Self::CrossEntropy || !cfg!(feature = "mse-bce") {
                    let scale = RowScale { mean: 1.0 / batch as f32, class_weights };
                    return cross_entropy(fpu, width, outputs, targets, scale, gradient, losses);
                }
                let rows = outputs.chunks(width).zip(targets.chunks(width));
                for ((outputs, targets), gradient) in rows.zip(gradient.chunks_mut(width)) {
                    let elements = gradient.iter_mut().zip(outputs).zip(targets);
                    let total = if self == Self::Mse {
                        elements.for_each(|((g, y), t)| *g = (y - t) * (2.0 * each_element));
                        sum_pairs(outputs, targets, |y, t| (y - t) * (y - t))
                    } else {
                        for ((g, &z), t) in elements {
                            *g = (sigmoid(fpu, z) - t) * each_element;
                        }
                        sum_pairs(
                            outputs,
                            targets,
                            #[inline(always)]
                            |z, t| {
                                fpu.fma(-z, t, if z < 0.0 { 0.0 } else { z })
                                    + log(fpu, 1.0 + exp(fpu, -z.abs()))
                            },
                        )
                    };
                    losses.add(class_weights.weigh(targets[0], total / width as f32, gradient));
                }
            },
        );
    }
}

/// What each row's gradient is multiplied by.
#[derive(Clone, Copy)]
pub(super) struct RowScale<'a> {
    /// One over the batch's size.
    pub mean: f32,
    pub class_weights: ClassWeights<'a>,
}

/// With `e = exp(z − max z)`: the loss is `ln Σe − (z − max z)[label]`, and its gradient `e/Σe − onehot`.
#[inline(always)]
fn cross_entropy(
    fpu: Fpu,
    width: usize,
    logits: &[f32],
    labels: &[f32],
    RowScale { mean: scale, class_weights }: RowScale,
    gradient: &mut [f32],
    losses: &mut LossSum,
) {
    // A few rows at a time, so that exp and log run over long vectors however few the classes are.
    const ROWS: usize = if COMPACT { 1 } else { 8 };
    let blocks =
        logits.chunks(width.saturating_mul(ROWS)).zip(gradient.chunks_mut(width.saturating_mul(ROWS)));
    for ((logits, gradient), labels) in blocks.zip(labels.chunks(ROWS)) {
        let (mut chosen, mut totals) = ([0.0; ROWS], [1.0; ROWS]);
        for (row, (logits, shifted)) in logits.chunks(width).zip(gradient.chunks_mut(width)).enumerate() {
            let largest =
                logits.iter().fold(f32::NEG_INFINITY, |largest, &z| if z > largest { z } else { largest });
            shifted.iter_mut().zip(logits).for_each(|(shifted, z)| *shifted = z - largest);
            chosen[row] = logits[labels[row] as u32 as usize] - largest;
        }
        for value in gradient.iter_mut() {
            *value = exp(fpu, *value);
        }
        for (row, gradient) in gradient.chunks_mut(width).enumerate() {
            totals[row] = sum(gradient, |e| e);
            let (share, label) = (scale / totals[row], labels[row] as u32 as usize);
            let at_label = fpu.fma(gradient[label], share, -scale);
            gradient.iter_mut().for_each(|e| *e *= share);
            gradient[label] = at_label;
        }
        for (total, chosen) in totals.iter_mut().zip(chosen) {
            *total = log(fpu, *total) - chosen;
        }
        if class_weights.are_present() {
            for ((loss, &label), gradient) in totals.iter_mut().zip(labels).zip(gradient.chunks_mut(width)) {
                *loss = class_weights.weigh(label, *loss, gradient);
            }
        }
        totals[..labels.len()].iter().for_each(|&loss| losses.add(loss));
    }
}
