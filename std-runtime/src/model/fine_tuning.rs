//! A client's last training, of the final model on its own rows.

use std::ops::Range;

use fedkern::{Samples, Simd, TensorInfo, Training, Turn};

use super::learner::{Learner, LocalUpdate, NetworkLearner, Rows, SCORE_ROWS, Scorer};
use super::{LayerSpec, Network};
use crate::base::Result;

/// What is fine-tuned, and how.
#[derive(Clone, Debug)]
pub(crate) struct FineTuning {
    /// The federation's network, in which more layers may be frozen.
    pub network: Network,
    pub training: Training,
    /// Where each tensor that the federation trains lies among its weights, and what that tensor is here.
    tensors: Vec<(Range<usize>, TensorInfo)>,
}

impl FineTuning {
    /// The turn in which a client fine-tunes, which follows the last of that many rounds.
    pub fn turn(seed: u64, rounds: u32, client: u32) -> Turn {
        Turn { seed, round: rounds.wrapping_add(1), client }
    }

    /// The most outputs of a frozen prefix to keep for one client, so that each row passes it only once.
    pub const MOST_KEPT_FLOATS: usize = 4 << 20;

    /// The `layers` are those of the `federated` network, but for more of them being frozen.
    pub fn new(federated: &Network, layers: &[LayerSpec], training: Training) -> Result<Self> {
        let mut network = federated.with_layers(layers, federated.seed(), |_| Ok(()))?;
        network.load(&federated.to_tensors()?)?;
        let pairs = federated.model().tensors().zip(network.model().tensors());
        let tensors =
            pairs.filter(|(there, _)| !there.frozen).map(|(there, here)| (there.range, here)).collect();
        Ok(Self { network, training, tensors })
    }

    /// Fine-tunes a client's `weights`, which lie as the federation's do, on its `rows`.
    pub fn run(&self, simd: Simd, turn: Turn, rows: Rows, weights: &mut [f32]) -> Result<()> {
        if rows.len() == 0 {
            return Ok(());
        }
        let network = self.network_with(weights);
        let outputs_len = |prefix: &Network| rows.len().saturating_mul(prefix.model().output_shape().len());
        let halves = network.cut_after_prefix();
        let tuned = match halves.filter(|halves| outputs_len(&halves.prefix) <= Self::MOST_KEPT_FLOATS) {
            Some(halves) => {
                let features = outputs(&halves.prefix, simd, rows)?;
                self.train(halves.head, simd, turn, rows.with_features(&features))?
            }
            None => self.train(network, simd, turn, rows)?,
        };
        for (place, tensor) in self.tensors.iter().filter(|(_, tensor)| !tensor.frozen) {
            weights[place.clone()].copy_from_slice(&tuned[tensor.range.clone()]);
        }
        Ok(())
    }

    /// Its network, with the values of `weights`, which lie as the federation's do.
    fn network_with(&self, weights: &[f32]) -> Network {
        let mut network = self.network.clone();
        let (trained, frozen) = network.parameters_mut();
        for (place, tensor) in &self.tensors {
            let parameters = if tensor.frozen { &mut *frozen } else { &mut *trained };
            parameters[tensor.range.clone()].copy_from_slice(&weights[place.clone()]);
        }
        network
    }

    fn train(&self, network: Network, simd: Simd, turn: Turn, mut rows: Rows) -> Result<Vec<f32>> {
        // A batch larger than the client trains as one of its size does, in less memory.
        let training = self.training.batch(self.training.batch_size().min(rows.len()));
        let learner = NetworkLearner::new(network, training)?;
        let start = learner.network().weights();
        let mut weights = vec![0.0; start.len()];
        learner.worker(simd, false, &mut Vec::new())?.train(LocalUpdate {
            turn,
            samples: &mut rows,
            start,
            correction: None,
            kept_state: &mut [],
            weights: &mut weights,
        })?;
        Ok(weights)
    }
}

/// What a frozen prefix gives for each row.
fn outputs(prefix: &Network, simd: Simd, rows: Rows) -> Result<Vec<f32>> {
    let width = prefix.model().output_shape().len();
    let mut outputs = vec![0.0; rows.len() * width];
    let mut scorer = Scorer::default();
    for (block, outputs) in outputs.chunks_mut(SCORE_ROWS * width).enumerate() {
        scorer.frozen_outputs(prefix, simd, rows, block, outputs)?;
    }
    Ok(outputs)
}
