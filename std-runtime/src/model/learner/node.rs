//! A network with data of its own, for the [trainers](crate::trainers).

use fedkern::{Loss, Simd, Training, Turn};

use super::{Learner, LocalUpdate, NetworkLearner, Rows, Scorer, Worker};
use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::model::Network;
use crate::model::trainers::Node;

/// A [`Node`] that trains a [`Network`] on its own rows. Each call to `train` is its next round.
///
/// ```
/// use fedkern_runtime::fedkern::{Loss, Optimizer, Training};
/// use fedkern_runtime::trainers::{Evaluation, parallel_trainer};
/// use fedkern_runtime::{Network, data::Dataset, experiment::LayerSpec, learner::NetworkNode, ndarray::array};
///
/// let network = Network::new(&[1], &[LayerSpec::linear(1)], 0)?;
/// let data = Dataset::regression(&array![[0.0], [1.0]], &array![1.0, 3.0])?;
/// let training = Training::new(Loss::Mse, Optimizer::sgd(0.0).momentum(0.5)).keep_state(true);
/// let node = |client| NetworkNode::new(network.clone(), training, data.clone(), 0, client);
///
/// let (mut nodes, sets) = ([node(0)?, node(1)?], [vec![data.clone()], vec![data.clone()]]);
/// let evaluation = Evaluation::new(&sets, &Loss::Mse);
/// let losses = parallel_trainer(&mut nodes, &[1, 200], &[0.1, 0.1], Some(evaluation), 2)?.unwrap();
/// assert!(losses[0][0] > 0.1 && losses[1][0] < 1e-6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct NetworkNode {
    learner: NetworkLearner,
    data: Dataset,
    simd: Simd,
    turn: Turn,
    weights: Vec<f32>,
    kept_state: Vec<f32>,
}

impl NetworkNode {
    /// A node that starts from the network's weights. `seed` and `client` key its random streams.
    ///
    /// The trainers' steps and rates take the place of the training's length, rate, decay and cosine.
    pub fn new(network: Network, training: Training, data: Dataset, seed: u64, client: u32) -> Result<Self> {
        let weights = network.weights().to_vec();
        let learner = NetworkLearner::new(network, training.batch(training.batch_size().min(data.len())))?;
        let (turn, kept_state) = (Turn { seed, round: 0, client }, vec![0.0; learner.kept_state_len()]);
        Ok(Self { learner, data, simd: Simd::best(), turn, weights, kept_state })
    }

    /// Computes with that instruction set, in place of the best.
    pub fn with_simd(self, simd: Simd) -> Self {
        Self { simd, ..self }
    }

    /// The trained parameters.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The trained parameters, to average them with another node's for instance.
    pub fn weights_mut(&mut self) -> &mut [f32] {
        &mut self.weights
    }

    /// The optimiser's state, if the training keeps it.
    pub fn kept_state(&self) -> &[f32] {
        &self.kept_state
    }

    /// The key of its last round's random streams.
    pub fn turn(&self) -> Turn {
        self.turn
    }
}

impl Node for NetworkNode {
    type Set = Dataset;
    type Loss = Loss;
    type Error = Error;

    fn train(&mut self, steps: u32, rate: f32) -> Result<()> {
        if steps == 0 {
            return Ok(());
        }
        let turn = Turn { round: self.turn.round.wrapping_add(1), ..self.turn };
        let start = self.weights.clone();
        let training = self.learner.training().steps(steps).lr(rate).at_constant_rate().corrected(false);
        let update = LocalUpdate {
            turn,
            samples: &mut Rows::all(&self.data),
            start: &start,
            correction: None,
            kept_state: &mut self.kept_state,
            weights: &mut self.weights,
        };
        self.learner.trainer(self.simd, training, &mut Vec::new())?.train(update)?;
        self.turn = turn;
        Ok(())
    }

    fn evaluate(&mut self, set: &Dataset, loss: &Loss) -> Result<f32> {
        Ok(Scorer::default().all(&self.learner, *loss, self.simd, &self.weights, Rows::all(set))?.loss()
            as f32)
    }
}
