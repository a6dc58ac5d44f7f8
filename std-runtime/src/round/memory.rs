//! What the round loop holds of a model.

use fedkern::{ExactSum, Model};

use crate::base::budget::{check_memory, default_budget};
use crate::base::{Machine, Options, Result, floats};

/// What a simulation may keep of a frozen prefix's outputs, where no run has reckoned its other needs.
pub(crate) fn budget_outside_a_run(options: &Options) -> u64 {
    options.state_memory.map_or_else(|| default_budget(Machine::read(), 0), |size| size.0)
}

/// Refuses, before its weights are drawn, a model that no run could hold.
pub(crate) fn check_model(model: &Model) -> Result<()> {
    let one_thread = 2 * floats(model.trained_len()) + sum_bytes(model.trained_len());
    check_memory(model_bytes(model) + one_thread, Machine::read(), "use a smaller model")
}

/// The set-up, the learner and the round loop each hold the weights, the server steps on a copy, and saving them
/// or turning them into working order makes two more. Frozen ones are shared, but for a copy where a parallel layer is cut behind its prefix.
pub(crate) fn model_bytes(model: &Model) -> u64 {
    6 * floats(model.trained_len()) + 4 * floats(model.frozen_len()) + sum_bytes(model.trained_len())
}

/// An exact sum over that many parameters.
pub(crate) fn sum_bytes(parameters: usize) -> u64 {
    8 * ExactSum::memory_len(parameters) as u64
}
