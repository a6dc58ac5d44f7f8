//! A loss by its name in a file.

use serde::{Deserialize, Serialize};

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

impl From<LossName> for fedkern::Loss {
    fn from(loss: LossName) -> Self {
        match loss {
            LossName::CrossEntropy => Self::CrossEntropy,
            LossName::Mse => Self::Mse,
            LossName::BceWithLogits => Self::BceWithLogits,
        }
    }
}
