//! Keeps each row's outputs of a network's frozen prefix, so that only the head runs again.
//!
//! Nothing here changes a result or enters a checkpoint. Rows that find no room go through the whole network.

use fedkern::Samples;

use crate::base::{Result, floats};
use crate::data::Dataset;
use crate::model::Network;
use crate::model::learner::{NetworkLearner, Rows};
use crate::model::network::training_row_len;
use crate::round::Federation;

/// A run evaluates two datasets again and again: the test set and the validation set.
const MOST_SETS: usize = 2;

/// Sets of rows, each with room for its outputs.
pub(super) type Sets<'a> = Vec<(Rows<'a>, &'a mut [f32])>;

pub(super) struct KeptPrefix {
    prefix: Network,
    head: NetworkLearner,
    /// The most bytes of outputs to keep.
    budget: u64,
    used: u64,
    /// Each client's outputs, in the order of its rows. They are empty until it is chosen and finds room.
    clients: Vec<Box<[f32]>>,
    /// The datasets that were evaluated, oldest first, each with its outputs.
    sets: Vec<(Dataset, Box<[f32]>)>,
}

impl KeptPrefix {
    /// As yet with no room. There is none unless the learner trains a network that has a frozen prefix.
    pub fn new(federation: &Federation) -> Result<Option<Self>> {
        let Some(whole) = federation.learner.as_network() else { return Ok(None) };
        let Some(halves) = whole.cut_after_prefix() else { return Ok(None) };
        // In the memory of the whole network's micro-batch, the head can take more rows at once.
        let row_len = |network: &Network| training_row_len(&network.model());
        let training = federation.learner.training();
        let rows = training.rows_at_once().saturating_mul(row_len(whole)) / row_len(&halves.head);
        let training = training.micro_batch(rows.clamp(1, training.batch_size()));
        Ok(Some(Self {
            prefix: halves.prefix,
            head: NetworkLearner::new(halves.head, training)?,
            budget: 0,
            used: 0,
            clients: vec![Box::default(); federation.clients.len()],
            sets: Vec::new(),
        }))
    }

    /// The learner for the rows that are kept.
    pub fn head(&self) -> &NetworkLearner {
        &self.head
    }

    /// The outputs for one row.
    pub fn width(&self) -> usize {
        self.prefix.model().output_shape().len()
    }

    /// Sets the most bytes to keep. What is kept already goes, if it is more.
    pub fn set_budget(&mut self, bytes: u64) {
        self.budget = bytes;
        if self.used > bytes {
            self.clients.fill(Box::default());
            self.sets.clear();
            self.used = 0;
        }
    }

    /// Computes the outputs of the cohort's clients that have none, as far as there is room.
    pub fn keep_clients(
        &mut self,
        federation: &Federation,
        cohort: &[u32],
        compute: impl FnOnce(&Network, Sets) -> Result<()>,
    ) -> Result<()> {
        let mut new = Vec::new();
        for &client in cohort {
            if !self.has(client)
                && let Some(outputs) = self.reserve(federation.rows(client))
            {
                new.push((client, outputs));
            }
        }
        let sets = new.iter_mut().map(|(client, outputs)| (federation.rows(*client), &mut outputs[..]));
        compute(&self.prefix, sets.collect())?;
        for (client, outputs) in new {
            self.clients[client as usize] = outputs;
        }
        Ok(())
    }

    /// Whether that client's outputs are kept.
    pub fn has(&self, client: u32) -> bool {
        !self.clients[client as usize].is_empty()
    }

    /// The head's rows of a client that it [has](Self::has).
    pub fn client_rows<'a>(&'a self, federation: &'a Federation, client: u32) -> Rows<'a> {
        federation.rows(client).with_features(&self.clients[client as usize])
    }

    /// Computes a dataset's outputs, if it has none and there is room. Those of the oldest set may have to go.
    pub fn keep_set(
        &mut self,
        dataset: &Dataset,
        compute: impl FnOnce(&Network, Sets) -> Result<()>,
    ) -> Result<()> {
        if self.set_rows(dataset).is_some() {
            return Ok(());
        }
        if self.sets.len() == MOST_SETS {
            let (_, outputs) = self.sets.remove(0);
            self.used -= floats(outputs.len());
        }
        if let Some(mut outputs) = self.reserve(Rows::all(dataset)) {
            compute(&self.prefix, vec![(Rows::all(dataset), &mut outputs)])?;
            self.sets.push((dataset.clone(), outputs));
        }
        Ok(())
    }

    /// The head's rows of that dataset, if they are kept.
    pub fn set_rows(&self, dataset: &Dataset) -> Option<Rows<'_>> {
        let (kept, outputs) = self.sets.iter().find(|(kept, _)| kept.is_clone_of(dataset))?;
        Some(Rows::all(kept).with_features(outputs))
    }

    /// Room for the outputs of those rows. Rows that do not fit the network get none, and it refuses them itself.
    fn reserve(&mut self, rows: Rows) -> Option<Box<[f32]>> {
        let model = self.prefix.model();
        let len = rows.len().checked_mul(model.output_shape().len())?;
        if rows.width() != model.input_shape().len() || floats(len) > self.budget - self.used {
            return None;
        }
        self.used += floats(len);
        Some(vec![0.0; len].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::{Experiment, Setup};

    #[test]
    fn each_row_is_computed_once_and_within_the_budget() {
        let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 5, frozen = true }, \
                      { type = 'linear', out = 10 }]";
        let setup = Setup::new(Experiment::builtin(&[layers]).unwrap()).unwrap();
        let federation = setup.simulation().unwrap().build().unwrap().federation;
        let mut kept = KeptPrefix::new(&federation).unwrap().unwrap();
        let rows = |client| federation.rows(client).len();
        kept.set_budget(floats(5 * (rows(0) + rows(1) + rows(2))));

        let mut sets_computed = |cohort: &[u32]| {
            let mut count = 0;
            let compute = |_: &Network, sets: Sets| {
                count = sets.len();
                Ok(())
            };
            kept.keep_clients(&federation, cohort, compute).unwrap();
            count
        };
        assert_eq!([&[0, 1][..], &[0, 1], &[1, 2, 3], &[2, 3]].map(&mut sets_computed), [2, 0, 1, 0]);
        assert!(kept.has(2) && !kept.has(3));
        kept.set_budget(0);
        assert!(!kept.has(2));
    }
}
