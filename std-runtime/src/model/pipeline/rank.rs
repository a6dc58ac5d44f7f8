//! One rank's work on one batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};

use fedkern::tensor::{View, chunk_range};
use fedkern::{DropoutKey, Loss, LossSum, Model, Shape, Simd, Tape, WeightGradStore};

use super::Action;
use crate::base::Error;

/// A batch, and how it is cut.
pub(super) struct Chunks<'a> {
    pub simd: Simd,
    pub loss: Loss,
    pub count: usize,
    pub rows: usize,
    pub features: &'a [f32],
    pub targets: &'a [f32],
    pub dropout: DropoutKey,
}

impl Chunks<'_> {
    fn rows_of(&self, chunk: usize) -> Range<usize> {
        chunk_range(self.rows, self.count, chunk)
    }

    fn part<'v>(&self, values: &'v [f32], chunk: usize) -> &'v [f32] {
        let (rows, width) = (self.rows_of(chunk), values.len() / self.rows);
        &values[rows.start * width..rows.end * width]
    }
}

/// Why a rank stopped early.
pub(super) enum Halt {
    Failed(Error),
    NeighbourGone,
}

impl From<fedkern::Error> for Halt {
    fn from(error: fedkern::Error) -> Self {
        Self::Failed(error.into())
    }
}

/// Both directions between two stages. Chunks pass in ascending order, so they need no tags.
pub(super) struct Link {
    pub send: Sender<Vec<f32>>,
    pub receive: Receiver<Vec<f32>>,
}

impl Link {
    fn give(&self, values: Vec<f32>) -> Result<(), Halt> {
        self.send.send(values).or(Err(Halt::NeighbourGone))
    }

    fn take(&self) -> Result<Vec<f32>, Halt> {
        self.receive.recv().or(Err(Halt::NeighbourGone))
    }
}

/// What a stage keeps from one batch to the next, so as not to allocate it again.
#[derive(Default)]
pub(super) struct StageMemory {
    /// The most rows that the spare tapes hold.
    rows: usize,
    spare_tapes: Vec<Tape<Vec<f32>>>,
    store: Vec<f32>,
}

pub(super) struct Stage<'a> {
    pub index: usize,
    pub model: Model<'a>,
    pub weights: &'a [f32],
    pub gradient: &'a mut [f32],
    pub memory: &'a mut StageMemory,
    /// The first stage reads the batch instead.
    pub before: Option<Link>,
    /// The last stage takes the loss instead.
    pub after: Option<Link>,
    pub losses: Option<&'a mut LossSum>,
}

pub(super) struct Rank<'a> {
    actions: &'a [Action],
    chunks: &'a Chunks<'a>,
    pub stages: Vec<Stage<'a>>,
}

impl<'a> Rank<'a> {
    pub fn new(actions: &'a [Action], chunks: &'a Chunks<'a>) -> Self {
        Self { actions, chunks, stages: Vec::new() }
    }

    pub fn run(self) -> Result<(), Halt> {
        let Self { actions, chunks, stages } = self;
        let first = stages.first().map(|stage| stage.index);
        let leg = |stage| usize::from(Some(stage) != first);
        let capacity = most_queued(actions);
        let mut legs: Vec<_> =
            stages.into_iter().map(|stage| Leg::new(stage, chunks, capacity)).collect::<Result<_, _>>()?;
        let mut queued = VecDeque::new();
        for &action in actions {
            match action {
                Action::Forward { stage, chunk } => legs[leg(stage)].forward(chunk)?,
                Action::Backward { stage, .. } => legs[leg(stage)].backward(false)?,
                Action::BackwardInput { stage, .. } => {
                    legs[leg(stage)].backward(true)?;
                    queued.push_back(leg(stage));
                }
                Action::Weights => {
                    let Leg { store, gradient, .. } =
                        &mut legs[queued.pop_front().ok_or(fedkern::Error::StoreEmpty)?];
                    store.pop(gradient)?;
                }
            }
        }
        Ok(())
    }
}

fn most_queued(actions: &[Action]) -> usize {
    let lengths = actions.iter().scan(0_usize, |queued, action| {
        *queued += usize::from(matches!(action, Action::BackwardInput { .. }));
        *queued = queued.saturating_sub(usize::from(*action == Action::Weights));
        Some(*queued)
    });
    lengths.max().unwrap_or(0)
}

/// A stage at work.
struct Leg<'a> {
    chunks: &'a Chunks<'a>,
    model: Model<'a>,
    weights: &'a [f32],
    gradient: &'a mut [f32],
    before: Option<Link>,
    after: Option<Link>,
    losses: Option<&'a mut LossSum>,
    tape_len: usize,
    spare_tapes: &'a mut Vec<Tape<Vec<f32>>>,
    /// The chunks that wait for their backward pass. The last stage already has their output's gradient.
    waiting: VecDeque<(Tape<Vec<f32>>, Vec<f32>)>,
    store: WeightGradStore<'a>,
}

impl<'a> Leg<'a> {
    fn new(stage: Stage<'a>, chunks: &'a Chunks<'a>, capacity: usize) -> Result<Self, Halt> {
        let Stage { model, weights, gradient, memory, before, after, losses, .. } = stage;
        let StageMemory { rows, spare_tapes, store } = memory;
        if chunks.rows_of(0).len() > *rows {
            *rows = chunks.rows_of(0).len();
            spare_tapes.clear();
        }
        store.resize(WeightGradStore::memory_len(&model, *rows, capacity) + Model::FAST_SCRATCH, 0.0);
        let store = WeightGradStore::new(model, chunks.simd, *rows, capacity, store)?;
        let (tape_len, waiting) = (model.tape_len(*rows) + Model::FAST_SCRATCH, VecDeque::new());
        Ok(Self {
            chunks,
            model,
            weights,
            gradient,
            before,
            after,
            losses,
            tape_len,
            spare_tapes,
            waiting,
            store,
        })
    }

    fn forward(&mut self, chunk: usize) -> Result<(), Halt> {
        let (chunks, rows) = (self.chunks, self.chunks.rows_of(chunk));
        let received = self.before.as_ref().map(Link::take).transpose()?;
        let input = received.as_deref().unwrap_or_else(|| chunks.part(chunks.features, chunk));
        let input = View::new(input, Shape::new([rows.len(), self.model.input_shape().len()]))?;
        let mut tape =
            self.spare_tapes.pop().unwrap_or_else(|| Tape::new(chunks.simd, vec![0.0; self.tape_len]));
        let output =
            tape.forward(&self.model, self.weights, &[input], Some(chunks.dropout.starting_at(rows.start)))?;

        let mut output_gradient = Vec::new();
        if let Some(after) = &self.after {
            after.give(output.into())?;
        }
        if let Some(losses) = &mut self.losses {
            output_gradient.resize(output.len(), 0.0);
            let (width, targets) = (self.model.output_shape().len(), chunks.part(chunks.targets, chunk));
            chunks.loss.evaluate(
                chunks.simd,
                width,
                output,
                targets,
                chunks.rows,
                &mut output_gradient,
                losses,
            )?;
        }
        self.waiting.push_back((tape, output_gradient));
        Ok(())
    }

    fn backward(&mut self, deferred: bool) -> Result<(), Halt> {
        let rule = "a chunk's backward pass comes after its forward pass";
        let (mut tape, own) = self.waiting.pop_front().ok_or(fedkern::Error::Order { rule })?;
        let output_gradient = self.after.as_ref().map_or(Ok(own), Link::take)?;
        if deferred {
            tape.backward_deferred(self.weights, &output_gradient, &mut self.store)?;
            self.store.flush()?;
        } else {
            tape.backward(&self.model, self.weights, &output_gradient, self.gradient)?;
        }
        if let Some(before) = &self.before {
            // Behind a frozen trunk no gradient is taken, and the stage before does not read it.
            let mut values = vec![
                0.0;
                output_gradient.len() / self.model.output_shape().len()
                    * self.model.input_shape().len()
            ];
            if let Some(view) = tape.input_gradients(&self.model)?.flatten().next() {
                view.copy_to(&mut values)?;
            }
            before.give(values)?;
        }
        self.spare_tapes.push(tape);
        Ok(())
    }
}
