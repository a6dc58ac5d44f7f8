//! Each client's own model: θ with its personal weights, and perhaps fine-tuned.

use fedkern::Turn;

use super::Simulation;
use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::data::partition::Clients;
use crate::model::FineTuning;
use crate::model::learner::{Assessment, Rows, Scorer};
use crate::model::trainers::run_in_parallel;

/// Clients are taken in groups whose records and models have about this many floats.
const GROUP_FLOATS: usize = 4 << 20;

impl Simulation {
    /// The trained parameters of a client's own model: θ, and then its personal weights. In gossip it is the node's model.
    ///
    /// ```
    /// use fedkern_runtime::{Setup, experiment::Experiment};
    ///
    /// let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 8 }, \
    ///               { type = 'linear', out = 10, personal = true }]";
    /// let setup = Setup::new(Experiment::builtin(&[layers])?)?;
    /// let mut simulation = setup.simulation()?.build()?;
    /// simulation.step_with(&[0, 1])?;
    ///
    /// let shared = setup.network().model().shared_len();
    /// let [first, second] = [simulation.client_weights(0)?, simulation.client_weights(1)?];
    /// assert!(first[..shared] == second[..shared] && first[shared..] != second[shared..]);
    /// # Ok::<(), fedkern_runtime::Error>(())
    /// ```
    pub fn client_weights(&mut self, client: u32) -> Result<Vec<f32>> {
        if client as usize >= self.federation.clients.len() {
            return Err(Error::setting("client", format!("there is no client {client}")));
        }
        Ok(self.own_weights(&self.model.clone(), &[client])?.swap_remove(0))
    }

    /// The same, after the client has fine-tuned them.
    pub(crate) fn fine_tuned_weights(&mut self, client: u32, tuning: &FineTuning) -> Result<Vec<f32>> {
        let mut weights = self.client_weights(client)?;
        tuning.run(self.options.simd, self.last_turn(client), self.federation.rows(client), &mut weights)?;
        Ok(weights)
    }

    /// Whether it knows each client's own model. A coordinator never sees its devices' personal weights.
    pub(crate) fn has_own_models(&self) -> bool {
        self.store.layout().personal_len() == self.federation.personal_len()
    }

    /// How each client's own model does on that client's `share` of a `test` set, where θ is that of `weights`.
    pub(crate) fn assess_own_models(
        &mut self,
        weights: &[f32],
        tuning: Option<&FineTuning>,
        test: &Dataset,
        shares: &Clients,
    ) -> Result<Vec<Assessment>> {
        let test_rows = |client: u32| Rows::new(test, shares.rows(client as usize));
        let tested = Vec::from_iter(shares.holders().map(|client| client as u32));
        let mut assessments = vec![Assessment::default(); self.federation.clients.len()];
        for clients in tested.chunks(self.own_models_at_once()) {
            let of_group = if tuning.is_some() || self.keeps_own_weights() {
                self.assess_apart(weights, tuning, clients, test_rows)?
            } else {
                self.assess_each(weights, &Vec::from_iter(clients.iter().copied().map(test_rows)))?
            };
            for (&client, assessment) in clients.iter().zip(of_group) {
                assessments[client as usize] = assessment;
            }
        }
        Ok(assessments)
    }

    /// How many clients' records and models are in memory at once for that.
    pub(crate) fn own_models_at_once(&self) -> usize {
        (GROUP_FLOATS / (self.record_len() + self.model.len()).max(1)).max(self.options.threads.get())
    }

    /// Whether clients have weights that differ from one to the next, even before any fine-tuning.
    pub(crate) fn keeps_own_weights(&self) -> bool {
        self.federation.personal_len() > 0 || self.is_gossip()
    }

    /// Works on the host's cores, a client to a thread.
    fn assess_apart<'a>(
        &mut self,
        weights: &[f32],
        tuning: Option<&FineTuning>,
        clients: &[u32],
        test_rows: impl Fn(u32) -> Rows<'a> + Sync,
    ) -> Result<Vec<Assessment>> {
        let models = self.own_weights(weights, clients)?;
        let jobs = clients.iter().map(|&client| self.last_turn(client)).zip(models);
        let federation = &self.federation;
        let learner = &*federation.learner;
        let simd = self.options.simd;
        let assess = |(turn, mut model): (Turn, Vec<f32>)| {
            if let Some(tuning) = tuning {
                tuning.run(simd, turn, federation.rows(turn.client), &mut model)?;
            }
            Scorer::default().assess(learner, learner.training().loss(), simd, &model, test_rows(turn.client))
        };
        let assessments = run_in_parallel(assess, jobs, self.options.threads.get());
        assessments.map_err(Error::threads)?.into_iter().collect()
    }

    fn last_turn(&self, client: u32) -> Turn {
        FineTuning::turn(self.federation.seed, self.round, client)
    }

    /// Each of those clients' trained parameters, where θ is that of `weights`.
    fn own_weights(&mut self, weights: &[f32], clients: &[u32]) -> Result<Vec<Vec<f32>>> {
        if !self.keeps_own_weights() {
            return Ok(vec![weights.to_vec(); clients.len()]);
        }
        let records = self.backend.records(&self.store, clients)?;
        let theta = &weights[..self.federation.shared_len()];
        let own = |(&client, record): (&u32, Option<Vec<f32>>)| {
            let state = record.as_deref().map(|record| self.store.layout().split(record));
            let mut model = if self.is_gossip() { self.node_model(client)? } else { theta.to_vec() };
            model.extend_from_slice(state.map_or(&self.federation.personal_start, |state| state.personal));
            Ok(model)
        };
        clients.iter().zip(records).map(own).collect()
    }
}
