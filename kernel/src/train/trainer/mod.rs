//! The local update, one batch at a time.

mod phases;

use core::ops::Range;

use phases::Bound;

use super::arena::{Arena, Vector};
#[cfg(vectors)]
use super::perceptron::Perceptron;
use super::samples::Generation;
use super::{Batch, Batches, LossSum, Samples, Scorer, Training, Weighting};
use crate::math::product::copy_floats;
use crate::math::{blocks, in_standard_mode, positive_zero};
use crate::{Error, Model, Optimizer, Result, Simd, Turn};

/// Trains one model in one arena. It allocates nothing and does no I/O.
///
/// Its vectors are working copies, which [`write`](Self::write) and [`read`](Self::read) reach in canonical order,
/// whole or in pieces. A round can be abandoned after any step.
///
/// ```
/// use fedkern::{Layer, Loss, Model, Optimizer, Shape, Simd, Table, Trainer, Training, Turn, Vector, model};
///
/// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
/// const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1)).batch(2).epochs(200);
///
/// let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
/// let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena)?;
/// let mut samples = Table::new(3, &[0_u8, 1, 2], &[1.0_f32, 3.0, 5.0])?;
///
/// trainer.begin(Turn { seed: 0, round: 1, client: 0 }, 3)?;
/// while trainer.step(&mut samples)? {
///     // Feed the watchdog, or yield.
/// }
/// let mut line = [0.0; 2];
/// trainer.read(Vector::Weights, 0, &mut line)?;
/// assert!((line[0] - 2.0).abs() < 1e-3 && (line[1] - 1.0).abs() < 1e-3);
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Debug)]
pub struct Trainer<'a> {
    model: Model<'a>,
    training: Training,
    simd: Simd,
    arena: Arena<'a>,
    correction_scale: f32,
    has_dropout: bool,
    /// The model's layers, if it is small enough to take each step in one pass.
    #[cfg(vectors)]
    perceptron: Option<Perceptron>,
    /// At the round's rate.
    optimizer: Optimizer,
    batches: Option<Batches>,
    generation: Generation,
    losses: LossSum,
    /// The rows of the batch at hand whose gradient is in the buffer. It is 0 between batches.
    rows_done: usize,
    /// What `losses` goes back to if that batch starts again.
    losses_before_batch: LossSum,
    /// The round's rows whose classes are yet to be counted. Without the feature it takes no room.
    uncounted: [usize; cfg!(feature = "class-weights") as usize],
}

/// One batch's gradient, for [`Trainer::step_with`] to have computed elsewhere.
#[derive(Debug)]
#[non_exhaustive]
pub struct GradientTask<'a> {
    /// The trainer's own model. It and its stages know how `weights` and `gradient` lie, which is not canonical.
    pub model: Model<'a>,
    /// The weights.
    pub weights: &'a [f32],
    /// Zeros, to accumulate the gradient of the batch's mean loss into.
    pub gradient: &'a mut [f32],
    /// The rows.
    pub batch: Batch,
    /// Where to add the rows' losses.
    pub losses: &'a mut LossSum,
}

impl<'a> Trainer<'a> {
    /// A trainer whose vectors are all zero. The arena holds at least [`Training::arena_len`] floats.
    pub fn new(model: Model<'a>, training: Training, simd: Simd, arena: &'a mut [f32]) -> Result<Self> {
        model.check()?;
        training.check()?;
        training.check_classes(model.output_len())?;
        let arena = Arena::carve(&model, &training, arena)?;
        #[cfg(vectors)]
        let perceptron = Perceptron::of(&model, &training, simd, arena.workspace.len());
        Ok(Self {
            model: model.working_copy(&training.optimizer),
            training,
            simd,
            arena,
            correction_scale: 0.0,
            has_dropout: cfg!(feature = "dropout") && model.has_dropout(),
            #[cfg(vectors)]
            perceptron,
            optimizer: training.optimizer,
            batches: None,
            generation: Generation::UNSEEN,
            losses: LossSum::default(),
            rows_done: 0,
            losses_before_batch: LossSum::default(),
            uncounted: [0; _],
        })
    }

    /// The settings.
    pub fn training(&self) -> &Training {
        &self.training
    }

    /// Changes the settings and ends any round. The vectors stay, so the new settings must have the same ones.
    pub fn set_training(&mut self, training: Training) -> Result<()> {
        training.check()?;
        training.check_classes(self.model.output_len())?;
        self.arena.check_fits(&self.model, &training)?;
        #[cfg(vectors)]
        {
            let model = self.model.working_copy(&training.optimizer);
            for vector in [Vector::Weights, Vector::Correction] {
                self.model.rearrange_for(&model, self.simd, self.arena.vector_mut(vector));
            }
            self.model = model;
            self.perceptron = Perceptron::of(&model, &training, self.simd, self.arena.workspace.len());
        }
        self.training = training;
        self.batches = None;
        Ok(())
    }

    /// The instruction set that it computes with.
    pub fn simd(&self) -> Simd {
        self.simd
    }

    /// The length of a vector.
    pub fn vector_len(&self, vector: Vector) -> usize {
        self.arena.vector(vector).len()
    }

    /// [`Model::shared_len`]: where any personal parameters start among the weights.
    #[inline(always)]
    pub fn shared_len(&self) -> usize {
        self.arena.weights.len() - self.model.personal_len()
    }

    /// Sets the elements of a vector from `offset` on.
    pub fn write(&mut self, vector: Vector, offset: usize, values: &[f32]) -> Result<()> {
        let pieces = self.pieces(vector, offset, values.len())?;
        self.before_changing(vector);
        for Piece { section, offset, outside } in pieces {
            match &mut self.arena.vector_mut(vector)[section] {
                [only] if cfg!(feature = "adam") => *only = values[outside.start],
                section => self.model.write_canonical(self.simd, section, offset, &values[outside]),
            }
        }
        Ok(())
    }

    /// Fills `out` with the elements of a vector from `offset` on.
    pub fn read(&self, vector: Vector, offset: usize, out: &mut [f32]) -> Result<()> {
        for Piece { section, offset, outside } in self.pieces(vector, offset, out.len())? {
            match &self.arena.vector(vector)[section] {
                [only] if cfg!(feature = "adam") => out[outside.start] = *only,
                section => self.model.read_canonical(self.simd, section, offset, &mut out[outside]),
            }
        }
        self.simd.vectorize(
            #[inline(always)]
            |_| out.iter_mut().for_each(|value| *value = positive_zero(*value)),
        );
        Ok(())
    }

    /// Sets a whole vector to zero.
    pub fn clear(&mut self, vector: Vector) {
        self.before_changing(vector);
        self.arena.vector_mut(vector).fill(0.0);
    }

    /// Sets the [`scale`](crate::Correction::scale) that goes with [`Vector::Correction`].
    pub fn set_correction_scale(&mut self, scale: f32) -> Result<()> {
        Error::check_not_negative("the correction's scale", scale)?;
        if !self.training.corrected {
            return Err(Error::Order { rule: "a correction needs a training that is `corrected`" });
        }
        self.correction_scale = scale;
        Ok(())
    }

    /// Starts a round over that many rows, from the weights as they stand. With no rows it is over at once.
    pub fn begin(&mut self, turn: Turn, rows: usize) -> Result<()> {
        let optimizer = self.training.optimizer_in(turn.round);
        optimizer.check()?;
        self.batches = Some(Batches::new(&self.training, turn, rows)?);
        self.optimizer = optimizer;
        self.generation = Generation::UNSEEN;
        self.restart_batch();
        self.losses = LossSum::default();
        self.uncounted = [if self.training.weighting() == Weighting::Balanced { rows } else { 0 }; _];
        if !self.training.keep_state {
            self.arena.state.fill(0.0);
        }
        Ok(())
    }

    /// Trains on the round's next batch, and tells whether any is left. A step that fails can be tried again.
    /// For shorter calls there is [`micro_step`](Self::micro_step).
    ///
    /// Under balanced class weights, the first steps each count a batch of rows instead.
    pub fn step(&mut self, samples: &mut dyn Samples) -> Result<bool> {
        self.step_within(Bound::Batch, samples)
    }

    /// [`step`](Self::step), but on no more rows than [`Training::micro_batch`], for a caller that must be back soon.
    /// It tells whether the round has any work left, and the round ends on the same bits.
    ///
    /// The weights move with a batch's last micro-batch. In the middle of a batch:
    ///
    /// | Call | Effect |
    /// |---|---|
    /// | one that fails | none, so it can be tried again |
    /// | `step` | finishes the batch. If it fails, the batch starts again |
    /// | `read`, `predict`, `digest`, `scorer` | sees the weights from before the batch, and disturbs nothing |
    /// | `write` or `clear` of the weights | starts the batch again, so that its gradient is of one model |
    /// | `begin`, `set_training` | drops the batch with its round |
    ///
    /// ```
    /// use fedkern::{Layer, Loss, Model, Optimizer, Shape, Simd, Table, Trainer, Training, Turn, model};
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(2)];
    /// const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(4).micro_batch(1);
    ///
    /// let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    /// let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena)?;
    /// let mut samples = Table::new(4, &[0_u8, 1, 2, 3], &[0_u8, 0, 1, 1])?;
    ///
    /// trainer.begin(Turn { seed: 0, round: 1, client: 0 }, 4)?;
    /// let mut calls = 1;
    /// while trainer.micro_step(&mut samples)? {
    ///     calls += 1;
    /// }
    /// assert_eq!(calls, 4);
    /// # Ok::<(), fedkern::Error>(())
    /// ```
    pub fn micro_step(&mut self, samples: &mut dyn Samples) -> Result<bool> {
        self.step_within(Bound::MicroBatch, samples)
    }

    /// Takes a step along a gradient that `compute` accumulates, on other threads for instance.
    /// The training must be [`buffered`](Training::buffered), and any class weights are for `compute` to apply.
    #[doc(hidden)] // For the runtime's pipelines.
    pub fn step_with<E: From<Error>>(
        &mut self,
        compute: impl FnOnce(GradientTask) -> Result<(), E>,
    ) -> Result<bool, E> {
        if !self.training.needs_gradient_buffer() {
            return Err(Error::Order { rule: "`step_with` needs a training that is `buffered`" }.into());
        }
        let Some(&batch) = self.round()?.peek() else { return Ok(false) };
        self.restart_batch();
        self.losses_before_batch = self.losses;
        // Whatever `compute` leaves when it fails is then forgotten.
        self.rows_done = batch.len();
        let Arena { weights, gradient, .. } = &mut self.arena;
        compute(GradientTask { model: self.model, weights, gradient, batch, losses: &mut self.losses })
            .inspect_err(|_| self.restart_batch())?;
        Ok(in_standard_mode(|| self.finish_step()))
    }

    /// A whole round: [`begin`](Self::begin), and every [`step`](Self::step).
    pub fn run(&mut self, turn: Turn, samples: &mut dyn Samples) -> Result<LossSum> {
        self.begin(turn, samples.len())?;
        while self.step(samples)? {}
        Ok(self.losses)
    }

    /// The data loss of the rows trained on so far in this round, without the correction.
    pub fn losses(&self) -> LossSum {
        self.losses
    }

    /// [`Model::digest`] of the weights as they stand.
    pub fn digest(&self) -> Result<u64> {
        self.model.digest(self.arena.weights)
    }

    /// [`Model::predict`] with the weights as they stand, in the arena's own workspace, between steps.
    pub fn predict(&mut self, inputs: &[f32], outputs: &mut [f32]) -> Result<()> {
        self.model.predict(self.simd, self.arena.weights, inputs, outputs, self.arena.workspace)
    }

    /// A scorer of the weights as they stand, under the training's loss, a micro-batch at a time.
    ///
    /// It works in the arena's own workspace, and disturbs no round: before it, or between any two of its steps.
    ///
    /// ```
    /// use fedkern::*;
    ///
    /// /// Whether the model that has just come does at least as well as the one that is kept. NaN does not.
    /// fn is_no_worse(trainer: &mut Trainer, kept: &[f32], samples: &mut dyn Samples) -> Result<bool> {
    ///     let mut new = ScoreSum::new();
    ///     while trainer.scorer().step(&mut new, samples)? {
    ///         // Feed the watchdog, or yield.
    ///     }
    ///     let old = trainer.scorer_of(kept)?.run(samples)?;
    ///     Ok(new.loss() <= old.loss())
    /// }
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
    /// const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1));
    /// let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    /// let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena)?;
    /// trainer.write(Vector::Weights, 0, &[2.0, 0.0])?;
    /// assert!(is_no_worse(&mut trainer, &[1.0, 0.0], &mut Table::new(2, &[1_u8, 2], &[2_u8, 4])?)?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scorer(&mut self) -> Scorer<'_> {
        Scorer {
            model: self.model,
            loss: self.training.loss,
            simd: self.simd,
            weights: self.arena.weights,
            is_one_hot: false,
            rows_at_once: self.training.rows_at_once(),
            targets: self.arena.targets,
            workspace: self.arena.workspace,
            gradient: None,
        }
    }

    /// The same for other trained `weights` of this model, in canonical order, such as those that are kept in flash.
    pub fn scorer_of<'s>(&'s mut self, weights: &'s [f32]) -> Result<Scorer<'s>> {
        Error::check_length("trained parameters", self.arena.weights.len(), weights.len())?;
        Ok(Scorer { model: self.model.canonical_copy(), weights, ..self.scorer() })
    }

    /// A vector as it lies in the arena, in the working order of [`Model::transposed_tensors`].
    #[doc(hidden)] // For the simulator, which keeps whole rounds in that order.
    pub fn working(&self, vector: Vector) -> &[f32] {
        self.arena.vector(vector)
    }

    /// Sets the start of a vector to values that are in that order.
    #[doc(hidden)]
    pub fn set_working(&mut self, vector: Vector, values: &[f32]) -> Result<()> {
        self.set_working_from(vector, 0, values)
    }

    /// The same from `offset` on.
    #[doc(hidden)]
    pub fn set_working_from(&mut self, vector: Vector, offset: usize, values: &[f32]) -> Result<()> {
        let end = offset.saturating_add(values.len());
        Error::check_room("a trainer's vector", end, self.vector_len(vector))?;
        self.before_changing(vector);
        copy_floats(self.simd, &mut self.arena.vector_mut(vector)[offset..], values);
        Ok(())
    }

    /// Closes a round that has no batch left, and gives its turn and its number of rows.
    pub(crate) fn end_round(&mut self) -> Result<(Turn, u32)> {
        let batches = self.round()?;
        if batches.remaining() > 0 {
            return Err(Error::Order { rule: "the round has batches left" });
        }
        let ended = (batches.turn(), batches.client_rows() as u32);
        self.batches = None;
        Ok(ended)
    }

    /// Whether its optimiser has state that lasts from round to round.
    pub(crate) fn keeps_optimizer_state(&self) -> bool {
        self.training.keeps_state() && self.vector_len(Vector::State) > 0
    }

    pub(crate) fn has_personal_weights(&self) -> bool {
        cfg!(feature = "personal") && self.shared_len() < self.vector_len(Vector::Weights)
    }

    /// The rate of the latest round.
    pub(crate) fn learning_rate(&self) -> f32 {
        self.optimizer.learning_rate()
    }

    /// The shared weights and the correction's offset, for a rule that goes element by element.
    pub(crate) fn weights_and_offset(&mut self) -> (&[f32], &mut [f32]) {
        (&self.arena.weights[..self.shared_len()], self.arena.offset)
    }

    fn round(&self) -> Result<&Batches> {
        self.batches.as_ref().ok_or(Error::Order { rule: "a round needs `begin` before its steps" })
    }

    /// Cuts a range of a vector at its sections: runs that lie as the weights do, and Adam's count of steps.
    fn pieces(
        &self,
        vector: Vector,
        offset: usize,
        len: usize,
    ) -> Result<impl Iterator<Item = Piece> + use<>> {
        let total = self.vector_len(vector);
        let end = offset.saturating_add(len);
        if end > total {
            return Err(Error::Boundaries { from: offset, to: end, len: total });
        }
        Ok(blocks(total, self.model.trained_len()).filter_map(move |section| {
            let (from, to) = (section.start.max(offset), section.end.min(end));
            (from < to).then(|| Piece {
                offset: from - section.start,
                section,
                outside: from - offset..to - offset,
            })
        }))
    }
}

struct Piece {
    section: Range<usize>,
    /// Where the piece starts in the section.
    offset: usize,
    /// Where it lies in the caller's slice.
    outside: Range<usize>,
}
