//! The losses.

use fedkern::Loss;

use super::plan::Planner;
use super::{Network, Pass, Region};
use crate::gpu::{Pointer, arguments};
use crate::sum::Sum;
use crate::{Error, Result};

pub(crate) struct LossStage {
    loss: Loss,
    outputs: Region,
    pub gradient: Region,
    pub targets: Region,
    /// Each row's total for cross-entropy, and else each output's loss.
    terms: Region,
    partials: Region,
}

impl LossStage {
    pub(super) fn plan(planner: &mut Planner, loss: Loss) -> Result<Self> {
        if !matches!(loss, Loss::CrossEntropy | Loss::Mse | Loss::BceWithLogits) {
            return Err(Error::Unsupported { what: format!("the loss {loss:?}") });
        }
        let outputs = planner.current.value;
        Ok(Self {
            loss,
            outputs,
            gradient: planner.current.gradient.map_or_else(|| planner.region(outputs.width), Ok)?,
            targets: planner.region(loss.target_len(outputs.width))?,
            terms: planner.region(loss.target_len(outputs.width))?,
            partials: planner.region(Sum::total(outputs.width).partials_len())?,
        })
    }

    /// Writes each row's loss to `losses`, and the output's gradient.
    ///
    /// # Safety
    /// The pass must be a [sound](Pass) one of this stage's network, with sizes and with targets that are checked.
    /// `losses` must reach a float for each row of each client.
    pub unsafe fn launch(&self, pass: &Pass, losses: Pointer) -> Result<()> {
        let regions = [self.outputs, self.gradient, self.targets, self.terms, self.partials];
        let [outputs, gradient, targets, terms, partials] = regions.map(|region| pass.at(region));
        let Pass { network: Network { gpu, .. }, sizes, rows, .. } = *pass;
        let width = self.outputs.width;
        // SAFETY: the caller's promise, and the regions were planned for this loss and this width.
        unsafe {
            if self.loss == Loss::CrossEntropy {
                pass.for_each("softmax_terms", 1, arguments![gradient, losses, outputs, targets, width])?;
                Sum::total(width).launch(gpu, pass.all_rows(), [terms, gradient, partials])?;
                let arguments = arguments![gradient, losses, terms, targets, width, sizes, rows];
                pass.for_each("cross_entropy", 1, arguments)
            } else {
                let binary = self.loss == Loss::BceWithLogits;
                let arguments = arguments![gradient, terms, outputs, targets, width, sizes, rows, binary];
                pass.for_each("element_loss", width, arguments)?;
                Sum::mean(width).launch(gpu, pass.all_rows(), [losses, terms, partials])
            }
        }
    }
}
