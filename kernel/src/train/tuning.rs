//! Fine-tuning a federation's result on a device's own rows.

use core::ops::Range;

use super::{Trainer, Training, Vector};
use crate::{Error, Model, Result, Simd, TensorInfo};

/// How a device fine-tunes a model. `fedkern export` writes an experiment's `[personalize]` as `TUNING`.
///
/// It gives a [`Trainer`] for one more round, in which only the model's last layers may train.
///
/// ```
/// use fedkern::*;
///
/// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1), Layer::linear(1)];
/// const LAST: Model = model![Layer::input(Shape::new([1])), Layer::linear(1).frozen(), Layer::linear(1)];
/// const TUNING: FineTuning = FineTuning::new(MODEL, LAST, Training::new(Loss::Mse, Optimizer::sgd(0.25)));
///
/// let mut weights = [1.0, 0.0, 1.0, 0.0];
/// let mut arena = [0.0; TUNING.arena_len()];
/// let mut trainer = TUNING.start(&weights, Simd::best(), &mut arena)?;
/// // The round after a federation's last.
/// trainer.run(Turn { seed: 0, round: 21, client: 0 }, &mut Table::new(1, &[1.0_f32], &[2.0_f32])?)?;
/// TUNING.finish(&trainer, &mut weights)?;
/// assert_eq!(weights, [1.0, 0.0, 1.5, 0.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FineTuning<'a> {
    model: Model<'a>,
    /// With the model's own frozen weights, which are too few if it freezes more.
    tuned: Model<'a>,
    training: Training,
}

impl<'a> FineTuning<'a> {
    /// `layers` is the `model` itself, or its layers with more of them frozen. Only their description counts.
    pub const fn new(model: Model<'a>, layers: Model<'a>, training: Training) -> Self {
        let (mean, std) = model.scaling();
        let mut tuned = layers.head().with_frozen(model.frozen()).with_scaling(mean, std);
        if let Some(trunk) = model.trunk() {
            tuned = tuned.with_trunk(trunk);
        }
        Self { model, tuned, training }
    }

    /// The exact arena, in floats. If more layers are frozen than in the model, it holds a copy of all frozen weights.
    pub const fn arena_len(&self) -> usize {
        self.training.arena_len(&self.tuned).saturating_add(self.copied_len())
    }

    /// A trainer that starts from the model's trained `weights`. Its digest is that of the fine-tuned model.
    pub fn start(&self, weights: &[f32], simd: Simd, arena: &'a mut [f32]) -> Result<Trainer<'a>> {
        self.check(weights)?;
        Error::check_room("the arena", self.arena_len(), arena.len())?;
        let (frozen, arena) = arena.split_at_mut(self.copied_len());
        let values =
            |tensor: TensorInfo| &(if tensor.frozen { self.model.frozen() } else { weights })[tensor.range];
        let mut tuned = self.tuned;
        if !frozen.is_empty() {
            for (own, moved) in self.tensors().filter(|(_, moved)| moved.frozen) {
                frozen[moved.range].copy_from_slice(values(own));
            }
            tuned = tuned.with_frozen(frozen);
        }
        let mut trainer = Trainer::new(tuned, self.training, simd, arena)?;
        for (range, offset) in self.trained_tensors() {
            trainer.write(Vector::Weights, offset, &weights[range])?;
        }
        Ok(trainer)
    }

    /// Puts what that trainer has learnt back into the model's trained `weights`.
    pub fn finish(&self, trainer: &Trainer, weights: &mut [f32]) -> Result<()> {
        self.check(weights)?;
        let given = trainer.vector_len(Vector::Weights);
        Error::check_length("weights of the fine-tuning's trainer", self.tuned.trained_len(), given)?;
        self.trained_tensors()
            .try_for_each(|(range, offset)| trainer.read(Vector::Weights, offset, &mut weights[range]))
    }

    const fn copied_len(&self) -> usize {
        if self.tuned.frozen_len() == self.model.frozen_len() { 0 } else { self.tuned.frozen_len() }
    }

    fn check(&self, weights: &[f32]) -> Result<()> {
        self.model.check()?;
        Error::check_length("trained parameters", self.model.trained_len(), weights.len())?;
        let fits = |(own, moved): (TensorInfo, TensorInfo)| {
            own.shape == moved.shape && (moved.frozen || !own.frozen)
        };
        if self.model.tensors().count() == self.tuned.tensors().count() && self.tensors().all(fits) {
            return Ok(());
        }
        Err(Error::Order {
            rule: "a fine-tuning has the model's layers, and trains none that is frozen there",
        })
    }

    /// Each tensor as the model has it, and as the fine-tuning has it.
    fn tensors(&self) -> impl Iterator<Item = (TensorInfo, TensorInfo)> + use<'a> {
        self.model.tensors().zip(self.tuned.tensors())
    }

    /// Each tensor that is fine-tuned: its place among the model's weights, and its offset among the trainer's.
    fn trained_tensors(&self) -> impl Iterator<Item = (Range<usize>, usize)> + use<'a> {
        self.tensors().filter(|(_, moved)| !moved.frozen).map(|(own, moved)| (own.range, moved.range.start))
    }
}
