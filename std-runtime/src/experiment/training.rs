//! `[local]` as the kernel's settings.

use std::sync::Mutex;

use fedkern::{Optimizer, Training};

use super::{ClassWeights, Experiment, LossName, OptimizerName, RateSchedule};
use crate::base::sync::lock;
use crate::base::{Error, Result, listed};
use crate::data::{Data, Dataset};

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
        let cosine_rounds = match local.schedule {
            RateSchedule::Constant => 0,
            RateSchedule::Cosine => self.rounds,
        };
        let training =
            Training::new(self.model.loss.into(), local.clip.map_or(optimizer, |norm| optimizer.clip(norm)))
                .lr_decay(local.lr_decay)
                .cosine(cosine_rounds)
                .batch(local.batch)
                .micro_batch(local.micro_batch.unwrap_or(usize::MAX))
                .shuffle(local.shuffle)
                .drop_last(local.drop_last)
                .keep_state(local.keep_state)
                .corrected(self.is_corrected()?);
        let training = match &local.class_weights {
            None => training,
            Some(ClassWeights::Balanced) => training.balanced(true),
            Some(ClassWeights::Given(weights)) => training.class_weights(interned(weights)),
        };
        Ok(match local.steps {
            Some(steps) => training.steps(steps),
            None => training.epochs(local.passes().unwrap_or(1)),
        })
    }

    /// Refuses class weights unless each training row has a class, and a model of that many outputs a weight for each.
    pub(crate) fn check_class_weights(&self, data: &Data, outputs: usize) -> Result<()> {
        let Some(class_weights) = &self.local.class_weights else { return Ok(()) };
        let refuse = |reason: String| Err(Error::setting("local.class_weights", reason));
        let classes = match self.model.loss {
            LossName::CrossEntropy => outputs,
            LossName::Mse => {
                return refuse(
                    "needs the loss cross_entropy or bce_with_logits, but `model.loss` is mse".into(),
                );
            }
            LossName::BceWithLogits if outputs != 1 => {
                let rule = "under bce_with_logits it needs one output, which tells two classes apart";
                return refuse(format!("{rule}, but the model has {outputs}"));
            }
            LossName::BceWithLogits => match first_soft_target(&data.train) {
                Some(target) => return refuse(format!("needs the targets 0 and 1, but a row has {target}")),
                None => 2,
            },
        };
        match class_weights {
            ClassWeights::Given(weights) if weights.len() != classes => {
                let order = match &data.classes[..] {
                    [] => String::new(),
                    names => format!("; the classes are {}", listed(names)),
                };
                let given = weights.len();
                refuse(format!(
                    "needs a weight for each of the model's {classes} classes, not {given}{order}"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The first of a dataset's single targets that is neither 0 nor 1.
fn first_soft_target(dataset: &Dataset) -> Option<f32> {
    let target_of = |row| {
        let mut target = [0.0];
        dataset.target(row, &mut target);
        target[0]
    };
    (0..dataset.len()).map(target_of).find(|&target| target != 0.0 && target != 1.0)
}

/// A copy that lasts as long as the process, as firmware's list does. Equal lists share one.
fn interned(weights: &[f32]) -> &'static [f32] {
    static LISTS: Mutex<Vec<&'static [f32]>> = Mutex::new(Vec::new());
    let bits = |weight: &f32| weight.to_bits();
    let mut lists = lock(&LISTS);
    if let Some(list) = lists.iter().find(|list| list.iter().map(bits).eq(weights.iter().map(bits))) {
        return list;
    }
    let list: &[f32] = weights.to_vec().leak();
    lists.push(list);
    list
}
