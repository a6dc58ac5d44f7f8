//! `[local]` as the kernel's settings.

use fedkern::{Optimizer, Training};

use super::{Experiment, OptimizerName};
use crate::base::Result;

impl Experiment {
    /// The kernel's settings for a client of this experiment, as a device takes them.
    pub fn training(&self) -> Result<Training> {
        let local = &self.local;
        let optimizer = match local.optimizer {
            OptimizerName::Sgd => Optimizer::sgd(local.lr).momentum(local.momentum),
            OptimizerName::Adam => Optimizer::adam(local.lr),
            OptimizerName::AdamW => Optimizer::adamw(local.lr),
        }
        .weight_decay(local.weight_decay);
        let training =
            Training::new(self.model.loss.into(), local.clip.map_or(optimizer, |norm| optimizer.clip(norm)))
                .lr_decay(local.lr_decay)
                .batch(local.batch)
                .micro_batch(local.micro_batch.unwrap_or(usize::MAX))
                .shuffle(local.shuffle)
                .drop_last(local.drop_last)
                .keep_state(local.keep_state)
                .corrected(self.is_corrected()?);
        Ok(match local.steps {
            Some(steps) => training.steps(steps),
            None => training.epochs(local.passes().unwrap_or(1)),
        })
    }
}
