//! The losses.

use fedkern::Loss;

use super::Tensor;
use super::sum::LANES;
use crate::gpu::Pointer;
use crate::program::{Builder, Operation, Region, Writes, parameters};
use crate::{Error, Result};

/// Each row's loss, and the gradient of its outputs.
pub(crate) struct Losses {
    pub targets: Region,
    pub losses: Region,
    /// Each label among the targets must be one of the outputs, and have a weight if there are any.
    pub operation: Operation,
}

impl Losses {
    /// Any class weights come with the distance from one client's to the next one's.
    pub fn plan(
        builder: &mut Builder,
        loss: Loss,
        output: Tensor,
        class_weights: Option<(Pointer, usize)>,
    ) -> Result<Self> {
        let (kernel, more) = match loss {
            Loss::CrossEntropy => ("cross_entropy", Vec::new()),
            Loss::Mse | Loss::BceWithLogits => ("element_loss", parameters![loss == Loss::BceWithLogits]),
            _ => return Err(Error::Unsupported { what: format!("the loss {loss:?}") }),
        };
        let columns = output.value.width;
        let gradient = output.gradient.map_or_else(|| builder.rows(columns), Ok)?;
        let targets = builder.rows(loss.target_len(columns))?;
        let losses = builder.rows(1)?;
        let (weights, stride) = class_weights.unwrap_or((Pointer::NULL, 0));
        let mut parameters =
            parameters![Writes(losses), Writes(gradient), output.value, targets, columns, weights, stride];
        parameters.extend(more);
        Ok(Self { targets, losses, operation: Operation::on_rows(kernel, LANES, parameters) })
    }
}
