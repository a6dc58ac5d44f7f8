//! A loss by its name in a file.

use serde::{Deserialize, Serialize};

use crate::data::Task;

/// A loss, as PyTorch defines it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossName {
    /// Softmax and negative log-likelihood.
    #[default]
    CrossEntropy,
    /// Mean squared error.
    Mse,
    /// Sigmoid and binary cross-entropy.
    BceWithLogits,
}

impl LossName {
    /// What labels mean to a model with this loss and that many outputs.
    pub(crate) fn task(self, outputs: usize) -> Task {
        match self {
            Self::CrossEntropy => Task::Classes { outputs },
            Self::Mse => Task::Values { outputs },
            Self::BceWithLogits => Task::Binary { outputs },
        }
    }
}

impl From<LossName> for fedkern::Loss {
    fn from(loss: LossName) -> Self {
        match loss {
            LossName::CrossEntropy => Self::CrossEntropy,
            LossName::Mse => Self::Mse,
            LossName::BceWithLogits => Self::BceWithLogits,
        }
    }
}
