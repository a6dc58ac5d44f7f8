//! Trains a [`Network`] with the kernel's trainer, exactly as a device does.

use fedkern::{LossSum, Model, Simd, Trainer, Training, Vector};

use super::{Learner, LocalUpdate, Worker};
use crate::base::Result;
use crate::model::Network;
use crate::model::network::{rows_within_cache, training_row_len};

/// More floats than these at once would only cost memory, on any back end.
const MOST_ACTIVATIONS: usize = 4 << 20;

/// The [`Learner`] for fedkern's own layers.
#[derive(Clone, Debug)]
pub struct NetworkLearner {
    network: Network,
    training: Training,
}

impl NetworkLearner {
    /// It takes the network's layers, frozen weights and scaling. Each update brings its own trained weights.
    pub fn new(network: Network, training: Training) -> Result<Self> {
        training.check()?;
        training.check_classes(network.model().output_shape().len())?;
        let rows = (MOST_ACTIVATIONS / network.model().head().tape_len(1)).clamp(1, training.rows_at_once());
        Ok(Self { network, training: training.micro_batch(rows) })
    }

    /// The network.
    pub fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn trainer<'a>(
        &'a self,
        simd: Simd,
        training: Training,
        memory: &'a mut Vec<f32>,
    ) -> Result<Trainer<'a>> {
        trainer_in(&self.network, training, simd, memory)
    }
}

fn trainer_in<'a>(
    network: &'a Network,
    training: Training,
    simd: Simd,
    memory: &'a mut Vec<f32>,
) -> Result<Trainer<'a>> {
    let model = network.model();
    memory.resize(memory.len().max(training.arena_len(&model) + Model::FAST_SCRATCH), 0.0);
    Ok(Trainer::new(model, training, simd, memory)?)
}

/// A trainer that takes a batch in parts whose activations fit the processor's cache.
pub(crate) fn trainer_within_cache<'a>(
    network: &'a Network,
    training: Training,
    simd: Simd,
    memory: &'a mut Vec<f32>,
) -> Result<Trainer<'a>> {
    let model = network.model();
    let rows = rows_within_cache(&model, training_row_len(&model), training.rows_at_once());
    trainer_in(network, training.micro_batch(rows), simd, memory)
}

impl Learner for NetworkLearner {
    fn training(&self) -> &Training {
        &self.training
    }

    fn as_network(&self) -> Option<&Network> {
        Some(&self.network)
    }

    fn parameters(&self) -> usize {
        self.network.weights().len()
    }

    fn outputs(&self) -> usize {
        self.network.model().output_shape().len()
    }

    fn worker<'a>(
        &'a self,
        simd: Simd,
        corrected: bool,
        memory: &'a mut Vec<f32>,
    ) -> Result<Box<dyn Worker + 'a>> {
        Ok(Box::new(trainer_within_cache(&self.network, self.training.corrected(corrected), simd, memory)?))
    }

    fn predict(
        &self,
        simd: Simd,
        weights: &[f32],
        inputs: &[f32],
        outputs: &mut [f32],
        memory: &mut Vec<f32>,
    ) -> Result<()> {
        self.network.predict_flat(simd, weights, inputs, outputs, memory)
    }
}

impl Worker for Trainer<'_> {
    fn train(&mut self, update: LocalUpdate) -> Result<LossSum> {
        start_update(self, &update)?;
        while self.step(update.samples)? {}
        finish_update(self, update)
    }
}

pub(crate) fn start_update(trainer: &mut Trainer, update: &LocalUpdate) -> Result<()> {
    trainer.write(Vector::Weights, 0, update.start)?;
    trainer.write(Vector::State, 0, update.kept_state)?;
    if let Some(correction) = update.correction {
        trainer.write(Vector::Correction, 0, correction.offset)?;
        trainer.set_correction_scale(correction.scale)?;
    }
    Ok(trainer.begin(update.turn, update.samples.len())?)
}

pub(crate) fn finish_update(trainer: &Trainer, update: LocalUpdate) -> Result<LossSum> {
    trainer.read(Vector::Weights, 0, update.weights)?;
    trainer.read(Vector::State, 0, update.kept_state)?;
    Ok(trainer.losses())
}
