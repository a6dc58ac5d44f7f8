//! What a shim hands its parameters to.

use std::collections::HashMap;

use fedkern::Simd;

use super::ShimId;
use crate::base::Result;

/// An optimiser over flat vectors. A closure of the same arguments is one too.
pub trait Optimizer {
    /// Moves `weights`. It may overwrite `gradient`. Any state belongs to the shim `id`.
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()>;
}

impl<F: FnMut(ShimId, &mut [f32], &mut [f32]) -> Result<()>> Optimizer for F {
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()> {
        self(id, weights, gradient)
    }
}

/// One of the kernel's optimisers, with a state for each shim that it meets.
#[derive(Clone, Debug)]
pub struct KeyedOptimizer {
    optimizer: fedkern::Optimizer,
    states: HashMap<ShimId, Vec<f32>>,
}

impl KeyedOptimizer {
    /// Every state starts at zero.
    pub fn new(optimizer: fedkern::Optimizer) -> Self {
        Self { optimizer, states: HashMap::new() }
    }

    /// Changes the learning rate, and keeps the states.
    pub fn set_lr(&mut self, lr: f32) {
        self.optimizer = self.optimizer.lr(lr);
    }
}

impl Optimizer for KeyedOptimizer {
    fn step(&mut self, id: ShimId, weights: &mut [f32], gradient: &mut [f32]) -> Result<()> {
        let state =
            self.states.entry(id).or_insert_with(|| vec![0.0; self.optimizer.state_len(weights.len())]);
        Ok(self.optimizer.step(Simd::best(), weights, gradient, state, None)?)
    }
}
