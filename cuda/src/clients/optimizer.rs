//! Launches `step.ptx`.

use fedkern::backend::Operation;
use fedkern::{Model, Optimizer, OptimizerKind, OptimizerSettings};

use super::Wave;
use crate::gpu::{Buffer, Gpu, arguments};
use crate::network::{Descent, Gradient, Pass};
use crate::sum::Sum;
use crate::{Error, Result};

/// Takes an optimiser's step for the first clients of a wave.
pub(super) struct Stepper {
    parameters: usize,
    pub state_len: usize,
    /// With clipping, the order in which the kernel adds up the norm.
    order: Option<Buffer<u32>>,
}

impl Stepper {
    pub fn new(gpu: &Gpu, model: &Model, optimizer: &Optimizer) -> Result<Self> {
        let OptimizerSettings { kind, clip, .. } = optimizer.settings();
        if !matches!(kind, OptimizerKind::Sgd | OptimizerKind::Adam | OptimizerKind::AdamW) {
            return Err(Error::Unsupported { what: format!("the optimiser {kind:?}") });
        }
        let order = clip.map(|_| gpu.upload("the order of the norm", &working_order(model))).transpose()?;
        let parameters = model.trained_len();
        Ok(Self { parameters, state_len: optimizer.state_len(parameters), order })
    }

    /// What each client needs in [`Wave::scratch`]: Adam's two constants, its squared norm, and that sum's parts.
    pub fn scratch_len(&self) -> usize {
        3 + Sum::total(self.parameters).partials_len()
    }

    /// Plain SGD steps during the backward pass. The others wait for the whole gradient.
    pub fn needs_gradient(&self) -> bool {
        self.state_len > 0 || self.order.is_some()
    }

    /// Runs the backward pass, and takes the step. `scale` is the correction's, if there is one.
    ///
    /// # Safety
    /// The pass must be a [sound](Pass) one over the wave's first slots, and have run forward. The wave must have been
    /// made for this stepper, whose kind of optimiser this is, and with offsets if there is a scale.
    pub unsafe fn descend(
        &self,
        pass: &Pass,
        wave: &Wave,
        optimizer: &Optimizer,
        scale: Option<f32>,
    ) -> Result<()> {
        let Wave { weights, gradient, states, scratch, .. } = wave;
        let OptimizerSettings { kind, momentum, weight_decay, clip, .. } = optimizer.settings();
        let rate = optimizer.learning_rate();
        let mut offsets = scale.map(|_| wave.offsets.pointer());
        let scale = scale.unwrap_or(0.0);
        if !self.needs_gradient() {
            let descent = Descent { rate, decay: weight_decay, scale, offsets };
            // SAFETY: the caller's promise. The offsets lie as the weights do.
            return unsafe { pass.backward(Gradient::Descend(weights.pointer(), descent)) };
        }

        let gpu = &pass.network.gpu;
        let grid = [self.parameters, pass.clients];
        let constants = (kind != OptimizerKind::Sgd).then(|| scratch.pointer());
        let squares = clip.map(|_| scratch.pointer().at(2 * pass.clients));
        let clip = clip.unwrap_or(0.0);
        let (decay, shrink) =
            if kind == OptimizerKind::AdamW { (0.0, weight_decay) } else { (weight_decay, 0.0) };
        // SAFETY: the caller's promise. So each slot has a gradient, `state_len` of state and `scratch_len` of scratch.
        unsafe {
            pass.backward(Gradient::Write(gradient.pointer()))?;
            if let Some(squares) = squares.filter(|_| self.parameters > 0) {
                if let Some(offsets) = offsets.take() {
                    gpu.for_each("correct", grid, arguments![gradient, weights, offsets, scale])?;
                }
                let order = self.order.as_ref().map(Buffer::pointer);
                let norm = Sum { squares: true, order, ..Sum::total(self.parameters) };
                norm.launch(gpu, pass.clients, [squares, gradient.pointer(), squares.at(pass.clients)])?;
            }
            if constants.is_some() {
                let arguments = arguments![constants, states, self.state_len, rate];
                gpu.for_each("count_step", [pass.clients, 1], arguments)?;
            }
            let descent = arguments![weights, gradient, offsets, scale, squares, clip, rate, decay];
            let state = arguments![states, self.state_len, momentum, constants, shrink];
            gpu.for_each("step", grid, &[&descent[..], state].concat())
        }
    }
}

/// The GPU keeps weights in canonical order. The kernel's trainer has a linear layer's input-major.
fn working_order(model: &Model) -> Vec<u32> {
    let mut order = Vec::from_iter(0..model.trained_len() as u32);
    for layer in model.layers().filter(|layer| layer.operation == Operation::Linear && !layer.frozen) {
        let start = layer.parameters.start;
        let inputs = layer.input.len();
        let outputs = layer.output.len();
        for (at, place) in order[start..][..inputs * outputs].iter_mut().enumerate() {
            *place = (start + at % outputs * inputs + at / outputs) as u32;
        }
    }
    order
}
