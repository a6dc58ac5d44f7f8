//! Takes a shim's model into a federation.

use fedkern::{LossSum, Simd, Training};
use ndarray::{ArrayD, ArrayViewD};

use super::{Module, Shim};
use crate::base::{Error, Result};
use crate::model::learner::{Learner, LocalUpdate, Worker, class_weights_of, read_batch};

/// A [`Learner`] for any [`Module`] with one input. The batches, the loss and the optimiser are the kernel's.
///
/// Each thread trains a copy of the shim. Samples reach it unscaled. All its trained parameters are shared, so a network
/// with personal layers is refused.
#[derive(Debug)]
pub struct ShimLearner<M> {
    shim: Shim<M>,
    sample: Vec<usize>,
    training: Training,
    parameters: usize,
    outputs: usize,
}

impl<M: Module> ShimLearner<M> {
    /// A learner for samples of that shape. It runs one of zeros through the model, to count its outputs.
    pub fn new(shim: &Shim<M>, sample: &[usize], training: Training) -> Result<Self> {
        training.check()?;
        let outputs = shim.predict(&[ArrayD::zeros([&[1], sample].concat()).view()])?.len();
        training.check_classes(outputs)?;
        let mut shim = shim.copy();
        if shim.module_mut().has_personal_layers() {
            let reason = "a model behind a shim cannot have `personal` layers; use a `NetworkLearner`";
            return Err(Error::setting("model.layers", reason));
        }
        let parameters = shim.weights().len();
        Ok(Self { shim, sample: sample.into(), training, parameters, outputs })
    }

    fn sample_len(&self) -> usize {
        self.sample.iter().product()
    }

    fn batch<'a>(&self, features: &'a [f32]) -> Result<ArrayViewD<'a, f32>> {
        let rows = features.len().checked_div(self.sample_len()).unwrap_or(0);
        Error::check_shape("the features", &[rows * self.sample_len()], &[features.len()])?;
        ArrayViewD::from_shape([&[rows], &self.sample[..]].concat(), features).map_err(Error::custom)
    }
}

impl<M: Module> Learner for ShimLearner<M> {
    fn training(&self) -> &Training {
        &self.training
    }

    fn parameters(&self) -> usize {
        self.parameters
    }

    fn outputs(&self) -> usize {
        self.outputs
    }

    fn worker<'a>(
        &'a self,
        simd: Simd,
        _corrected: bool,
        _memory: &'a mut Vec<f32>,
    ) -> Result<Box<dyn Worker + 'a>> {
        Ok(Box::new(ShimWorker { learner: self, shim: self.shim.copy(), simd }))
    }

    fn predict(
        &self,
        _: Simd,
        weights: &[f32],
        inputs: &[f32],
        outputs: &mut [f32],
        _: &mut Vec<f32>,
    ) -> Result<()> {
        let mut shim = self.shim.copy();
        shim.set_weights(weights)?;
        let output = shim.predict(&[self.batch(inputs)?])?;
        Error::check_shape("the model's output, flattened,", &[outputs.len()], &[output.len()])?;
        outputs.iter_mut().zip(&output).for_each(|(out, &value)| *out = value);
        Ok(())
    }
}

struct ShimWorker<'a, M> {
    learner: &'a ShimLearner<M>,
    shim: Shim<M>,
    simd: Simd,
}

impl<M: Module> Worker for ShimWorker<'_, M> {
    fn train(&mut self, update: LocalUpdate) -> Result<LossSum> {
        let Self { learner, ref mut shim, simd } = *self;
        let LocalUpdate { turn, samples, start, correction, kept_state, weights } = update;
        let ShimLearner { ref training, outputs: width, .. } = *learner;
        let loss = training.loss();
        let optimizer = training.optimizer_in(turn.round);
        let mut fresh_state = vec![0.0; optimizer.state_len(start.len())];
        let state = if training.keeps_state() { kept_state } else { &mut fresh_state };
        shim.set_weights(start)?;
        shim.zero_gradients();

        let widths = [learner.sample_len(), loss.target_len(width)];
        let class_weights = class_weights_of(samples, training, learner.sample_len(), width)?;
        let mut features = Vec::new();
        let mut targets = Vec::new();
        let mut losses = LossSum::default();
        for batch in training.batches(turn, samples.len())? {
            read_batch(samples, batch.rows(), widths, &mut features, &mut targets)?;
            shim.module_mut().set_dropout_key(batch.dropout_key());
            let (output, backward) = shim.begin_update(&[learner.batch(&features)?])?;
            let flat = Vec::from_iter(output.iter().copied());
            let mut gradient = vec![0.0; output.len()];
            let rows = batch.rows().len();
            loss.evaluate_weighted(
                &class_weights,
                simd,
                width,
                &flat,
                &targets,
                rows,
                &mut gradient,
                &mut losses,
            )?;
            backward(ArrayViewD::from_shape(output.shape(), &gradient).map_err(Error::custom)?)?;
            shim.finish_update(&mut |_, weights: &mut [f32], gradient: &mut [f32]| {
                Ok(optimizer.step(simd, weights, gradient, state, correction)?)
            })?;
        }
        weights.copy_from_slice(&shim.weights());
        Ok(losses)
    }
}
