//! The optimiser's step, from `step.ptx` or at the end of each gradient's chain.

use fedkern::backend::Operation as Kind;
use fedkern::{Model, Optimizer, OptimizerKind, OptimizerSettings};

use super::plan::Vectors;
use crate::layout::Header;
use crate::network::{Gradient, Sum};
use crate::program::{Builder, Operation, Region, Writes, parameters};
use crate::{Error, Result};

/// What a pass does about its step.
pub(super) struct Step {
    /// What the backward pass does with the gradient.
    pub gradient: Gradient,
    /// The operations before that pass, and those after it.
    pub before: Vec<Operation>,
    pub after: Vec<Operation>,
}

impl Step {
    /// `scale` is the correction's. A batch takes several passes if it `is_split`.
    pub fn plan(
        builder: &mut Builder,
        model: &Model,
        optimizer: &Optimizer,
        Vectors { weights, mut offsets, states }: Vectors,
        scale: f32,
        is_split: bool,
    ) -> Result<Self> {
        let OptimizerSettings { kind, momentum, weight_decay, clip, .. } = optimizer.settings();
        if !matches!(kind, OptimizerKind::Sgd | OptimizerKind::Adam | OptimizerKind::AdamW) {
            return Err(Error::Unsupported { what: format!("the optimiser {kind:?}") });
        }
        if states.is_none() && clip.is_none() && !is_split {
            let gradient = Gradient::descend(weights, offsets, scale, weight_decay);
            return Ok(Self { gradient, before: Vec::new(), after: Vec::new() });
        }

        let len = weights.len;
        let gradient = builder.vector(len)?;
        let at_the_end = |kernel, width, parameters| Operation::when(Header::Ends, kernel, width, parameters);
        let mut after = Vec::new();
        let mut squares = None;
        if clip.is_some() && len > 0 {
            if let Some(offsets) = offsets.take() {
                after.push(at_the_end(
                    "correct",
                    len,
                    parameters![Writes(gradient), weights, offsets, scale],
                ));
            }
            let order = Some(builder.table(working_order(model))?);
            let norm =
                Sum { counter: Header::Ends, divisor: 1.0, order, squares: true, ..Sum::mean(gradient, len) };
            let total = builder.vector(1)?;
            after.extend(norm.plan(builder, total)?);
            squares = Some(total);
        }
        let mut constants = None::<Region>;
        if let Some(states) = states.filter(|_| kind != OptimizerKind::Sgd) {
            let step_count = states.part(states.len - 1..states.len);
            constants = Some(builder.vector(2)?);
            after.push(at_the_end("count_step", 1, parameters![Writes(constants), Writes(step_count)]));
        }
        let (decay, shrink) =
            if kind == OptimizerKind::AdamW { (0.0, weight_decay) } else { (weight_decay, 0.0) };
        let mut parameters =
            parameters![Writes(weights), gradient, offsets, scale, squares, clip.unwrap_or(0.0)];
        parameters.extend(parameters![decay, Writes(states), momentum, constants, shrink]);
        after.push(at_the_end("step", len, parameters));

        if !is_split {
            return Ok(Self { gradient: Gradient::write(gradient), before: Vec::new(), after });
        }
        let clear = Operation::when(Header::Starts, "clear", len, parameters![Writes(gradient)]);
        Ok(Self { gradient: Gradient::add(gradient), before: vec![clear], after })
    }
}

/// The GPU keeps weights in canonical order. The kernel's trainer has a linear layer's input-major.
fn working_order(model: &Model) -> Vec<u32> {
    let mut order = Vec::from_iter(0..model.trained_len() as u32);
    for layer in model.layers().filter(|layer| layer.operation == Kind::Linear && !layer.frozen) {
        let start = layer.parameters.start;
        let inputs = layer.input.len();
        let outputs = layer.output.len();
        for (at, place) in order[start..][..inputs * outputs].iter_mut().enumerate() {
            *place = (start + at % outputs * inputs + at / outputs) as u32;
        }
    }
    order
}
