//! How well a model does on some rows.

use std::iter::Sum;
use std::ops::Range;

use fedkern::{Loss, LossSum, Samples, Simd};

use super::{Learner, Rows, read_batch};
use crate::base::Result;
use crate::model::Network;

/// Rows are scored in blocks of this many, whose sums are added in order. So no thread count changes a score.
pub(crate) const SCORE_ROWS: usize = 256;

/// A model's loss and accuracy on some rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    loss: f64,
    rows: u64,
    right: u64,
    /// The answers that can be right or wrong: none in a regression.
    answers: u64,
}

impl Score {
    /// The mean loss, or NaN for no rows.
    pub fn loss(&self) -> f64 {
        self.loss / self.rows as f64
    }

    /// The share of right answers, from 0 to 1, unless the targets are values.
    pub fn accuracy(&self) -> Option<f64> {
        (self.answers > 0).then(|| self.right as f64 / self.answers as f64)
    }

    /// The score of one block, from its outputs and the sum of its losses.
    pub(crate) fn of_block(
        rows: &Rows,
        block: Range<usize>,
        loss: Loss,
        outputs: &[f32],
        targets: &[f32],
        total: f32,
    ) -> Result<Self> {
        let mut score = Self { loss: total.into(), rows: block.len() as u64, right: 0, answers: 0 };
        let mut count =
            |right: bool| (score.right, score.answers) = (score.right + u64::from(right), score.answers + 1);
        let (width, target_width) = (outputs.len() / block.len(), targets.len() / block.len());
        for ((row, outputs), targets) in block.zip(outputs.chunks(width)).zip(targets.chunks(target_width)) {
            match rows.dataset().class(rows.place(row)?) {
                Some(class) => count(predicted_class(loss, outputs) == class as usize),
                None if loss == Loss::BceWithLogits => {
                    outputs
                        .iter()
                        .zip(targets)
                        .for_each(|(&logit, &target)| count((logit > 0.0) == (target > 0.5)));
                }
                None => {}
            }
        }
        Ok(score)
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |sum, next| Self {
            loss: sum.loss + next.loss,
            rows: sum.rows + next.rows,
            right: sum.right + next.right,
            answers: sum.answers + next.answers,
        })
    }
}

/// The first of the largest outputs. A single logit of binary cross-entropy stands for class 1 against class 0.
pub(crate) fn predicted_class(loss: Loss, outputs: &[f32]) -> usize {
    match outputs {
        [logit] if loss == Loss::BceWithLogits => usize::from(*logit > 0.0),
        _ => (0..outputs.len())
            .fold(0, |best, class| if outputs[class] > outputs[best] { class } else { best }),
    }
}

fn block_of(rows: &Rows, index: usize) -> Range<usize> {
    index * SCORE_ROWS..rows.len().min((index + 1) * SCORE_ROWS)
}

/// One thread's buffers for scoring.
#[derive(Default)]
pub(crate) struct Scorer {
    features: Vec<f32>,
    targets: Vec<f32>,
    outputs: Vec<f32>,
    gradient: Vec<f32>,
    memory: Vec<f32>,
}

impl Scorer {
    /// The score of the `index`th block of `rows`.
    pub fn block(
        &mut self,
        learner: &dyn Learner,
        loss: Loss,
        simd: Simd,
        weights: &[f32],
        mut rows: Rows,
        index: usize,
    ) -> Result<Score> {
        let Self { features, targets, outputs, gradient, memory } = self;
        let block = block_of(&rows, index);
        let width = learner.outputs();
        let widths = [rows.width(), loss.target_len(width)];
        read_batch(&mut rows, block.clone(), widths, features, targets)?;
        outputs.resize(block.len() * width, 0.0);
        gradient.resize(outputs.len(), 0.0);
        learner.predict(simd, weights, features, outputs, memory)?;
        let mut losses = LossSum::default();
        loss.evaluate(simd, width, outputs, targets, block.len(), gradient, &mut losses)?;
        Score::of_block(&rows, block, loss, outputs, targets, losses.total())
    }

    /// Writes the outputs for the `index`th block of `rows`, of a network that has no trained parameters.
    pub fn frozen_outputs(
        &mut self,
        network: &Network,
        simd: Simd,
        mut rows: Rows,
        index: usize,
        outputs: &mut [f32],
    ) -> Result<()> {
        let block = block_of(&rows, index);
        let widths = [rows.width(), rows.dataset().target_width()];
        read_batch(&mut rows, block, widths, &mut self.features, &mut self.targets)?;
        network.predict_flat(simd, &[], &self.features, outputs, &mut self.memory)
    }

    /// The score of all of `rows`, on this thread.
    pub fn all(
        &mut self,
        learner: &dyn Learner,
        loss: Loss,
        simd: Simd,
        weights: &[f32],
        rows: Rows,
    ) -> Result<Score> {
        (0..rows.len().div_ceil(SCORE_ROWS))
            .map(|index| self.block(learner, loss, simd, weights, rows, index))
            .sum()
    }
}
