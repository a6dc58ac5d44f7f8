//! A learner of the user's own, which can spoil its updates.

use std::sync::Arc;

use fedkern::{LossSum, Simd, Training, Turn};
use fedkern_runtime::learner::{Learner, LocalUpdate, NetworkLearner, Worker};
use fedkern_runtime::simulation::SimulationBuilder;
use fedkern_runtime::{Result, Setup, Simulation};

/// Changes the outcome of a local update.
pub type Fault = fn(Turn, &mut [f32], &mut [f32]);

/// A [`Fault`] that may hold values of its own.
type AnyFault = Arc<dyn Fn(Turn, &mut [f32], &mut [f32]) + Send + Sync>;

/// A learner, or one of its workers, whose weights and kept state go through a fault.
struct Faulty<T>(T, AnyFault);

impl Learner for Faulty<NetworkLearner> {
    fn training(&self) -> &Training {
        self.0.training()
    }

    fn parameters(&self) -> usize {
        self.0.parameters()
    }

    fn personal_parameters(&self) -> usize {
        self.0.personal_parameters()
    }

    fn outputs(&self) -> usize {
        self.0.outputs()
    }

    fn worker<'a>(
        &'a self,
        simd: Simd,
        corrected: bool,
        memory: &'a mut Vec<f32>,
    ) -> Result<Box<dyn Worker + 'a>> {
        Ok(Box::new(Faulty(self.0.worker(simd, corrected, memory)?, self.1.clone())))
    }

    fn predict(
        &self,
        simd: Simd,
        weights: &[f32],
        x: &[f32],
        y: &mut [f32],
        memory: &mut Vec<f32>,
    ) -> Result<()> {
        self.0.predict(simd, weights, x, y, memory)
    }
}

impl Worker for Faulty<Box<dyn Worker + '_>> {
    fn train(&mut self, mut update: LocalUpdate) -> Result<LossSum> {
        let losses = self.0.train(update.reborrow())?;
        self.1(update.turn, update.weights, update.kept_state);
        Ok(losses)
    }
}

/// A simulation of the setup's network and clients, and none of its other settings.
pub fn faulty(
    setup: &Setup,
    fault: impl Fn(Turn, &mut [f32], &mut [f32]) + Send + Sync + 'static,
) -> SimulationBuilder {
    let (network, training) = (setup.network(), setup.experiment().training().unwrap());
    let learner = Faulty(NetworkLearner::new(network.clone(), training).unwrap(), Arc::new(fault));
    Simulation::builder(learner, network.weights(), setup.data().train.clone(), setup.clients().clone())
}

pub fn every_fourth_is_bad(turn: Turn, weights: &mut [f32], _: &mut [f32]) {
    if (turn.round + turn.client).is_multiple_of(4) {
        weights[100] = [f32::NAN, f32::INFINITY, 1e9][turn.round as usize % 3];
    }
}
