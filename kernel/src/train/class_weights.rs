//! Class weights, which multiply the loss and the gradient of each row of their class.

use super::{Loss, Training};
use crate::error::{Error, Result, check};
use crate::math::in_standard_mode;

/// Where a training's class weights come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// There are none.
    Equal,
    /// From the counts of a client's own rows, in each round.
    Balanced,
    /// One for each class.
    Given(&'static [f32]),
}

impl Training {
    /// Multiplies each row's loss by its class's weight. An empty list turns that off.
    ///
    /// A batch's loss is still divided by the batch's size, so the weights also count in batches of 1. The loss is
    /// cross-entropy, or binary cross-entropy on one output, whose two classes are the targets 0 and 1.
    ///
    /// ```
    /// use fedkern::{Loss, Optimizer, Training};
    ///
    /// const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).class_weights(&[1.0, 20.0]);
    /// ```
    #[cfg(feature = "class-weights")]
    pub const fn class_weights(mut self, weights: &'static [f32]) -> Self {
        self.class_weights = weights;
        self.balanced = false;
        self
    }

    /// Whether to take the [class weights](Self::class_weights) from the client's own rows, in place of any list. Each
    /// of the k classes among its n rows gets `n / (k · that class's rows)`.
    ///
    /// It takes a float of the arena for each class. A round's first steps then only count, a batch of rows each.
    #[cfg(feature = "class-weights")]
    pub const fn balanced(mut self, balanced: bool) -> Self {
        if balanced {
            self.class_weights = &[];
        }
        self.balanced = balanced;
        self
    }

    /// What those two set.
    #[doc(hidden)] // For the back ends, and a fleet's offers.
    #[inline(always)]
    pub const fn weighting(&self) -> Weighting {
        #[cfg(feature = "class-weights")]
        if self.balanced {
            return Weighting::Balanced;
        } else if !self.class_weights.is_empty() {
            return Weighting::Given(self.class_weights);
        }
        Weighting::Equal
    }

    /// How many class weights a model of that many outputs trains with. Without any it is 0.
    #[doc(hidden)] // For the back ends that have no trainer.
    #[inline(always)]
    pub const fn class_weights_len(&self, outputs: usize) -> usize {
        match (self.weighting(), self.loss) {
            (Weighting::Equal, _) => 0,
            (_, Loss::BceWithLogits) => 2,
            _ => outputs,
        }
    }

    /// Refuses class weights that do not suit a model of that many outputs.
    #[doc(hidden)] // For the back ends that have no trainer.
    #[inline(always)]
    pub const fn check_classes(&self, outputs: usize) -> Result<()> {
        if matches!(self.weighting(), Weighting::Equal) {
            return Ok(());
        }
        if matches!(self.loss, Loss::BceWithLogits) {
            check!(Error::check_length("outputs under binary cross-entropy with class weights", 1, outputs));
        }
        match self.weighting() {
            Weighting::Given(weights) => {
                Error::check_length("class weights", self.class_weights_len(outputs), weights.len())
            }
            _ => Ok(()),
        }
    }

    /// Writes the class weights of a client whose rows have those labels, as a trainer would find them. `weights` is
    /// [`class_weights_len`](Self::class_weights_len) long.
    #[doc(hidden)] // For the back ends that have no trainer.
    pub fn find_class_weights(
        &self,
        labels: impl Iterator<Item = Result<f32>>,
        weights: &mut [f32],
    ) -> Result<()> {
        match self.weighting() {
            Weighting::Equal => {}
            Weighting::Given(given) => {
                Error::check_length("class weights", weights.len(), given.len())?;
                weights.copy_from_slice(given);
            }
            Weighting::Balanced => {
                let mut counts = Counts(weights);
                counts.clear();
                for (row, label) in labels.enumerate() {
                    counts.add(row, label?)?;
                }
                in_standard_mode(|| counts.balance());
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) const fn check_weighting(&self) -> Result<()> {
        if !matches!(self.weighting(), Weighting::Equal) && matches!(self.loss, Loss::Mse) {
            return Err(Error::Order {
                rule: "class weights need a cross-entropy, and not the mean squared error",
            });
        }
        if let Weighting::Given(mut weights) = self.weighting() {
            while let [weight, rest @ ..] = weights {
                check!(Error::check_not_negative("a class weight", *weight));
                weights = rest;
            }
        }
        Ok(())
    }
}

/// How many rows each class has, in the floats that then become the balanced weights.
pub(super) struct Counts<'a>(pub &'a mut [f32]);

impl Counts<'_> {
    pub fn clear(&mut self) {
        self.0.fill(0.0);
    }

    pub fn add(&mut self, row: usize, label: f32) -> Result<()> {
        Loss::CrossEntropy.check_target(row, &[label], self.0.len())?;
        // A float's own count would stop at 2²⁴.
        let counts: &mut [u32] = bytemuck::cast_slice_mut(self.0);
        counts[label as u32 as usize] += 1;
        Ok(())
    }

    /// A class without rows keeps its 0, which nothing reads.
    pub fn balance(self) {
        let counts = || self.0.iter().map(|count| count.to_bits());
        let rows = counts().sum::<u32>() as f32;
        let held = counts().filter(|&count| count > 0).count() as u32 as f32;
        for count in self.0.iter_mut().filter(|count| count.to_bits() > 0) {
            *count = rows / (held * count.to_bits() as f32);
        }
    }
}

/// The weights in force, one for each class, or none. Without the feature they take no room.
#[derive(Clone, Copy)]
pub(super) struct ClassWeights<'a>([&'a [f32]; cfg!(feature = "class-weights") as usize]);

impl<'a> ClassWeights<'a> {
    #[inline(always)]
    pub const fn new(weights: &'a [f32]) -> Self {
        Self([weights; _])
    }

    /// Refuses the target of sample `row` if there are weights, and it is none of their classes.
    #[inline(always)]
    pub fn check_target(self, row: usize, target: &[f32]) -> Result<()> {
        self.present().map_or(Ok(()), |weights| Loss::CrossEntropy.check_target(row, target, weights.len()))
    }

    /// The weight of a label that was checked, if there are weights.
    #[inline(always)]
    pub fn of(self, label: f32) -> Option<f32> {
        self.present().map(|weights| weights[label as u32 as usize])
    }

    /// Multiplies one row's gradient by the weight of its `label`, and gives its weighted loss.
    #[inline(always)]
    pub fn weigh(self, label: f32, loss: f32, gradient: &mut [f32]) -> f32 {
        let Some(weight) = self.of(label) else { return loss };
        gradient.iter_mut().for_each(|value| *value *= weight);
        loss * weight
    }

    #[inline(always)]
    pub fn are_present(self) -> bool {
        self.present().is_some()
    }

    #[inline(always)]
    fn present(self) -> Option<&'a [f32]> {
        self.0.first().copied().filter(|weights| !weights.is_empty())
    }
}
