//! How a trainer carves its one buffer.

use super::{ClassWeights, Training, Weighting};
use crate::math::COMPACT;
use crate::model::Mode;
use crate::{Error, Model, Result};

/// A cache line, in floats.
const LINE: usize = 16;
const SECTIONS: usize = 6;

/// The vectors of a [`Trainer`](crate::Trainer) that its caller can write and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vector {
    /// The trained parameters: the shared ones, and then any personal ones.
    Weights,
    /// The correction's offset, for each shared parameter. It is empty unless the training is [`corrected`](Training::corrected).
    Correction,
    /// The optimiser's state. See [`Optimizer::state_len`](crate::Optimizer::state_len).
    State,
}

#[derive(Debug)]
pub(super) struct Arena<'a> {
    pub weights: &'a mut [f32],
    pub offset: &'a mut [f32],
    pub state: &'a mut [f32],
    pub gradient: &'a mut [f32],
    /// The targets of the rows at hand and, at the very end, any balanced class weights.
    pub targets: &'a mut [f32],
    /// Activations and scratch: all that is left.
    pub workspace: &'a mut [f32],
}

impl Training {
    /// The exact arena that a [`Trainer`](crate::Trainer) needs, in floats, or `usize::MAX` if it is more.
    ///
    /// It never grows in a later release. Up to [`Model::FAST_SCRATCH`] more can make training faster.
    pub const fn arena_len(&self, model: &Model) -> usize {
        let sections = self.sections(model);
        let (mut total, mut index) = (0_usize, 0);
        while index < SECTIONS {
            total = total.saturating_add(sections[index]);
            index += 1;
        }
        total
    }

    /// The lengths of [`Arena`]'s fields.
    const fn sections(&self, model: &Model) -> [usize; SECTIONS] {
        let parameters = model.trained_len();
        let rows = self.rows_at_once();
        let outputs = model.output_shape().len();
        [
            parameters,
            if self.corrected { parameters - model.personal_len() } else { 0 },
            self.optimizer.state_len(parameters),
            if self.needs_gradient_buffer() { parameters } else { 0 },
            rows.saturating_mul(self.loss.target_len(outputs)).saturating_add(self.balanced_len(outputs)),
            model.workspace_len(Mode::Train, rows),
        ]
    }

    /// How many class weights lie in the arena.
    #[inline(always)]
    pub(super) const fn balanced_len(&self, outputs: usize) -> usize {
        if matches!(self.weighting(), Weighting::Balanced) { self.class_weights_len(outputs) } else { 0 }
    }

    /// The class weights in force, given an arena's [`targets`](Arena::targets).
    #[inline(always)]
    pub(super) fn class_weights_in<'a>(&self, targets: &'a [f32], outputs: usize) -> ClassWeights<'a> {
        ClassWeights::new(match self.weighting() {
            Weighting::Equal => &[],
            Weighting::Balanced => &targets[targets.len() - self.balanced_len(outputs)..],
            Weighting::Given(weights) => weights,
        })
    }
}

impl<'a> Arena<'a> {
    /// Each section starts on a cache line if there is room to spare. All but the workspace start at zero.
    pub fn carve(model: &Model, training: &Training, mut memory: &'a mut [f32]) -> Result<Self> {
        Error::check_room("the arena", training.arena_len(model), memory.len())?;
        let aligned = !COMPACT && memory.len() - training.arena_len(model) >= SECTIONS * LINE;
        let [weights, offset, state, gradient, targets, _] = training.sections(model);
        let [_, weights, offset, state, gradient, targets] = [0, weights, offset, state, gradient, targets]
            .map(|len| {
                let (section, rest) = core::mem::take(&mut memory).split_at_mut(len);
                let padding =
                    if aligned { (rest.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE } else { 0 };
                memory = &mut rest[padding..];
                section.fill(0.0);
                section
            });
        Ok(Self { weights, offset, state, gradient, targets, workspace: memory })
    }

    /// Refuses other settings unless they keep the same vectors and fit the rest.
    pub fn check_fits(&self, model: &Model, training: &Training) -> Result<()> {
        let [_, offset, state, gradient, targets, workspace] = training.sections(model);
        Error::check_length("elements of the correction", self.offset.len(), offset)?;
        Error::check_length("elements of the optimiser's state", self.state.len(), state)?;
        Error::check_room("the arena's gradient buffer", gradient, self.gradient.len())?;
        Error::check_room("the arena's room for targets", targets, self.targets.len())?;
        Error::check_room("the arena's workspace", workspace, self.workspace.len())
    }

    pub fn vector(&self, vector: Vector) -> &[f32] {
        match vector {
            Vector::Weights => self.weights,
            Vector::Correction => self.offset,
            Vector::State => self.state,
        }
    }

    pub fn vector_mut(&mut self, vector: Vector) -> &mut [f32] {
        match vector {
            Vector::Weights => self.weights,
            Vector::Correction => self.offset,
            Vector::State => self.state,
        }
    }
}
