//! What a simulation was built with, for a run to record.

use fedkern::Quantizer;

use super::algorithm::Algorithm;
use super::{Cost, Simulation};
use crate::base::Result;
use crate::data::Dataset;
use crate::data::partition::Clients;
use crate::model::learner::{Learner, Rows, Score};

/// All that decides a simulation's results, but for its starting weights.
pub(crate) struct Settings<'a> {
    pub algorithm: &'a dyn Algorithm,
    pub learner: &'a dyn Learner,
    pub data: &'a Dataset,
    pub clients: &'a Clients,
    pub per_round: usize,
    pub seed: u64,
    pub quantizer: Option<Quantizer>,
    pub dropout: f64,
    pub cost: Cost,
}

impl Simulation {
    pub(crate) fn settings(&self) -> Settings<'_> {
        let federation = &self.federation;
        Settings {
            algorithm: &*federation.algorithm,
            learner: &*federation.learner,
            data: &federation.data,
            clients: &federation.clients,
            per_round: federation.per_round,
            seed: federation.seed,
            quantizer: federation.quantizer,
            dropout: federation.dropout,
            cost: federation.cost,
        }
    }

    /// Before the first round, the weights that a client starts from. Only in gossip do they depend on the client.
    pub(crate) fn start_of(&self, client: u32) -> Result<Vec<f32>> {
        let mut weights = self.model.clone();
        if let Some(start) = self.federation.node_start.as_ref().filter(|_| self.is_gossip()) {
            start(client, &mut weights)?;
        }
        Ok(weights)
    }

    /// How other weights than θ do on a dataset.
    pub(crate) fn evaluate_weights(&mut self, weights: &[f32], data: &Dataset) -> Result<Score> {
        self.backend.evaluate(&*self.federation.learner, weights, Rows::all(data))
    }
}
