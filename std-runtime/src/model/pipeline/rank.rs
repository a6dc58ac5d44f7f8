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
    pub class_weights: &'a [f32],
    pub count: usize,
    pub rows: usize,
    pub features: &'a [f32],
    pub targets: &'a [f32],
    pub dropout: DropoutKey,
}

impl Chunks<'_> {
    pub fn rows_of(&self, chunk: usize) -> Range<usize> {
        chunk_range(self.rows, self.count, chunk)
    }

    fn part<'v>(&self, values: &'v [f32], chunk: usize) -> &'v [f32] {
        let rows = self.rows_of(chunk);
        let width = values.len() / self.rows;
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
pub(super) struct Channel {
    pub send: Sender<Vec<f32>>,
    pub receive: Receiver<Vec<f32>>,
}

impl Channel {
    fn give(&self, values: Vec<f32>) -> Result<(), Halt> {
        self.send.send(values).or(Err(Halt::NeighbourGone))
    }

    fn take(&self) -> Result<Vec<f32>, Halt> {
        self.receive.recv().or(Err(Halt::NeighbourGone))
    }
}

/// Takes a rank's actions, on its one or two stages.
pub(super) fn run(actions: &[Action], mut stages: Vec<Stage>) -> Result<(), Halt> {
    let first = stages.first().map(|stage| stage.index);
    let place = |stage| usize::from(Some(stage) != first);
    let mut queued = VecDeque::new();
    for &action in actions {
        match action {
            Action::Forward { stage, chunk } => stages[place(stage)].forward(chunk)?,
            Action::Backward { stage, .. } => stages[place(stage)].backward(false)?,
            Action::BackwardInput { stage, .. } => {
                stages[place(stage)].backward(true)?;
                queued.push_back(place(stage));
            }
            Action::Weights => {
                let stage = &mut stages[queued.pop_front().ok_or(fedkern::Error::StoreEmpty)?];
                stage.store.pop(stage.gradient)?;
            }
        }
    }
    Ok(())
}

/// A stage at work on one batch.
pub(super) struct Stage<'a> {
    pub index: usize,
    pub chunks: &'a Chunks<'a>,
    pub model: Model<'a>,
    pub weights: &'a [f32],
    pub gradient: &'a mut [f32],
    /// The first stage reads the batch instead.
    pub before: Option<Channel>,
    /// The last stage takes the loss instead.
    pub after: Option<Channel>,
    pub losses: Option<&'a mut LossSum>,
    pub tape_len: usize,
    pub spare_tapes: &'a mut Vec<Tape<Vec<f32>>>,
    /// The chunks that wait for their backward pass. The last stage already has their output's gradient.
    pub waiting: VecDeque<(Tape<Vec<f32>>, Vec<f32>)>,
    pub store: WeightGradStore<'a>,
}

impl Stage<'_> {
    fn forward(&mut self, chunk: usize) -> Result<(), Halt> {
        let chunks = self.chunks;
        let rows = chunks.rows_of(chunk);
        let received = self.before.as_ref().map(Channel::take).transpose()?;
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
            let Chunks { simd, loss, class_weights, rows, .. } = *chunks;
            let width = self.model.output_shape().len();
            let targets = chunks.part(chunks.targets, chunk);
            loss.evaluate_weighted(
                class_weights,
                simd,
                width,
                output,
                targets,
                rows,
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
        let output_gradient = self.after.as_ref().map_or(Ok(own), Channel::take)?;
        if deferred {
            tape.backward_deferred(self.weights, &output_gradient, &mut self.store)?;
            self.store.flush()?;
        } else {
            tape.backward(&self.model, self.weights, &output_gradient, self.gradient)?;
        }
        if let Some(before) = &self.before {
            // Behind a frozen trunk no gradient is taken, and the stage before does not read it.
            let rows = output_gradient.len() / self.model.output_shape().len();
            let mut values = vec![0.0; rows * self.model.input_shape().len()];
            if let Some(view) = tape.input_gradients(&self.model)?.flatten().next() {
                view.copy_to(&mut values)?;
            }
            before.give(values)?;
        }
        self.spare_tapes.push(tape);
        Ok(())
    }
}
