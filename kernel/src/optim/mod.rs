//! Optimisers. They see flat slices and know nothing of layers.

mod sink;
mod step;
#[cfg(test)]
mod tests;

pub(crate) use sink::{Block, Sink};
pub(crate) use step::{Parameters, Step};

use self::OptimizerKind as Rule;
use crate::Simd;
use crate::error::{Error, Result, check};
use crate::math::in_standard_mode;
use crate::math::product::Descent;
use crate::math::sum::sum;

/// PyTorch's SGD, Adam or AdamW, with optional clipping of the gradient's norm.
///
/// ```
/// use fedkern::{Optimizer, Simd};
///
/// let optimizer = Optimizer::sgd(0.5).momentum(0.9);
/// let (mut weights, mut state) = ([1.0], [0.0]);
/// optimizer.step(Simd::best(), &mut weights, &mut [1.0], &mut state, None)?;
/// assert_eq!(weights, [0.5]);
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    rule: Rule,
    rate: f32,
    momentum: f32,
    weight_decay: f32,
    clip: Option<f32>,
}

/// Which optimiser it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimizerKind {
    /// [`Optimizer::sgd`].
    Sgd,
    /// [`Optimizer::adam`].
    Adam,
    /// [`Optimizer::adamw`].
    AdamW,
}

/// What an [`Optimizer`] was built with, for a back end that takes its steps elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct OptimizerSettings {
    /// Which optimiser it is.
    pub kind: OptimizerKind,
    /// SGD's momentum.
    pub momentum: f32,
    /// The weight decay.
    pub weight_decay: f32,
    /// The norm that gradients are clipped to.
    pub clip: Option<f32>,
}

/// The term `scale·w − offset` that FedDyn, FedProx and SCAFFOLD add to the gradient. It is fixed for a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Correction<'a> {
    /// What each weight is multiplied by, the `a` of `a·w − c`.
    pub scale: f32,
    /// One value for each shared parameter. A trainer leaves personal ones uncorrected.
    pub offset: &'a [f32],
}

impl Optimizer {
    /// Stochastic gradient descent at that learning rate.
    pub const fn sgd(lr: f32) -> Self {
        Self { rule: Rule::Sgd, rate: lr, momentum: 0.0, weight_decay: 0.0, clip: None }
    }

    /// Adam, with β = (0.9, 0.999) and ε = 10⁻⁸.
    pub const fn adam(lr: f32) -> Self {
        Self { rule: Rule::Adam, ..Self::sgd(lr) }
    }

    /// Adam, with a weight decay that shrinks the weights directly. The decay is 0 until it is set.
    pub const fn adamw(lr: f32) -> Self {
        Self { rule: Rule::AdamW, ..Self::sgd(lr) }
    }

    /// The same optimiser at another learning rate.
    pub const fn lr(self, lr: f32) -> Self {
        Self { rate: lr, ..self }
    }

    /// SGD's momentum.
    pub const fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Weight decay, on every trained parameter.
    pub const fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }

    /// Scales the corrected gradient down to at most this norm.
    pub const fn clip(self, norm: f32) -> Self {
        Self { clip: Some(norm), ..self }
    }

    /// The learning rate.
    pub const fn learning_rate(&self) -> f32 {
        self.rate
    }

    /// The other settings.
    pub const fn settings(&self) -> OptimizerSettings {
        let Self { rule: kind, momentum, weight_decay, clip, .. } = *self;
        OptimizerSettings { kind, momentum, weight_decay, clip }
    }

    /// Refuses settings that are not finite or out of range.
    pub const fn check(&self) -> Result<()> {
        check!(Error::check_not_negative("lr", self.rate));
        check!(Error::check_not_negative("momentum", self.momentum));
        check!(Error::check_not_negative("weight_decay", self.weight_decay));
        check!(Error::check_feature("adam", cfg!(feature = "adam"), self.is_adam()));
        check!(Error::check_feature("momentum", cfg!(feature = "momentum"), self.momentum != 0.0));
        if self.is_adam() && self.momentum != 0.0 {
            return Err(Error::Setting {
                name: "momentum",
                value: self.momentum,
                rule: "0 with adam and adamw",
            });
        }
        match self.clip {
            Some(norm) => Error::check_positive("clip", norm),
            None => Ok(()),
        }
    }

    /// The length of the state for that many parameters. It starts at zero.
    ///
    /// Momentum keeps a velocity. Adam keeps its two moments and then the number of steps taken.
    pub const fn state_len(&self, parameters: usize) -> usize {
        if self.is_adam() {
            parameters.saturating_mul(2).saturating_add(1)
        } else if self.momentum != 0.0 {
            parameters
        } else {
            0
        }
    }

    /// Corrects and clips `gradient`, takes one step, and leaves the gradient at zero for the next batch.
    pub fn step(
        &self,
        simd: Simd,
        weights: &mut [f32],
        gradient: &mut [f32],
        state: &mut [f32],
        correction: Option<Correction>,
    ) -> Result<()> {
        self.check()?;
        Error::check_length("elements of the gradient", weights.len(), gradient.len())?;
        Error::check_length("elements of the optimiser's state", self.state_len(weights.len()), state.len())?;
        if let Some(Correction { offset, .. }) = correction {
            Error::check_length("elements of the correction", weights.len(), offset.len())?;
        }
        in_standard_mode(|| self.step_checked(simd, weights, gradient, state, correction));
        Ok(())
    }

    /// The correction may end before the weights do.
    pub(crate) fn step_checked(
        &self,
        simd: Simd,
        weights: &mut [f32],
        gradient: &mut [f32],
        state: &mut [f32],
        mut correction: Option<Correction>,
    ) {
        let mut step = Step::begin(self, correction, state);
        if let Some(clip) = self.clip {
            if let Some(Correction { offset, .. }) = correction.take() {
                step.correct(simd, weights, offset, gradient);
            }
            let norm = simd.vectorize(
                #[inline(always)]
                |fpu| fpu.sqrt(sum(gradient, |g| g * g)),
            );
            step.scale_gradient(clip / (norm + 1e-6));
        }
        let mut parameters = Parameters::new(weights, correction, state);
        // In blocks, so that the zeros are written while the gradient is still in the cache.
        let mut start = 0;
        while start < gradient.len() {
            let block = start..parameters.run_end(start).min(start + 2048);
            start = block.end;
            step.apply(simd, parameters.part(block.clone()), &gradient[block.clone()]);
            gradient[block].fill(0.0);
        }
    }

    /// What all its steps have in common, under a correction of that scale.
    pub(crate) const fn descent(&self, correction_scale: f32) -> Descent {
        Descent { rate: self.rate, weight_decay: self.weight_decay, correction_scale }
    }

    /// Whether a step needs the whole gradient before it can move any weight.
    pub(crate) const fn needs_whole_gradient(&self) -> bool {
        self.clip.is_some()
    }

    const fn is_adam(&self) -> bool {
        !matches!(self.rule, Rule::Sgd)
    }
}
