//! A simulation's part of a checkpoint.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Simulation;
use super::memory::sum_bytes;
use crate::base::{Result, floats};
use crate::model::learner::{Assessment, Rows, Score};
use crate::round::checkpoint::{Manifest, Record};

#[derive(Serialize, Deserialize)]
struct Progress {
    round: u32,
    failed_rounds: u32,
    algorithm: String,
    record_floats: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    privacy: Option<Spending>,
}

/// What each round of a private run has cost. ε is only true while that stays the same.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Spending {
    noise: f64,
    rate: f64,
}

impl Spending {
    fn shown(this: Option<Self>) -> String {
        match this {
            Some(Self { noise, rate }) => format!("a noise of {noise} at a sampling rate of {rate}"),
            None => "no privacy".into(),
        }
    }
}

impl Simulation {
    /// Has it keep client records in a checkpoint's folder, and go on from that folder's manifest, if given.
    /// `budget` bytes of them stay in memory. After a failure it is of no further use.
    pub(crate) fn open(&mut self, folder: &Path, budget: u64, manifest: Option<&mut Manifest>) -> Result<()> {
        let saved = manifest.map(|manifest| self.restore(manifest)).transpose()?.unwrap_or_default();
        self.backend.open_store(&mut self.store, folder, budget, &saved)
    }

    /// Adds its sections to `manifest`, and makes that the checkpoint.
    pub(crate) fn commit(&mut self, mut manifest: Manifest) -> Result<()> {
        let records = self.backend.save(&mut self.store, &mut manifest)?;
        manifest.put_json("simulation", &self.progress())?;
        manifest.put_floats("model", &self.model);
        manifest.put_floats("server", &self.server_state);
        self.personal_sum.iter_mut().for_each(|sum| sum.save(&mut manifest));
        manifest.put("clients", Record::encode(&records));
        manifest.commit()?;
        self.backend.committed(&mut self.store, &records)
    }

    /// About what [`commit`](Self::commit) would write.
    pub(crate) fn unsaved_bytes(&self) -> u64 {
        let vectors = floats(self.model.len() + self.server_state.len());
        self.store.unsaved_bytes() + vectors + sum_bytes(self.store.layout().personal_len())
    }

    /// The floats in each client's record.
    pub(crate) fn record_len(&self) -> usize {
        self.store.layout().len()
    }

    /// The number of clients that can train. A coordinator may hold none of their rows.
    pub(crate) fn holders(&self) -> usize {
        self.federation.holders.len()
    }

    pub(crate) fn ranks(&self) -> Option<u32> {
        self.backend.ranks()
    }

    /// Before the first round, the weights that a client starts from. Only in gossip do they depend on the client.
    pub(crate) fn start_of(&self, client: u32) -> Result<Vec<f32>> {
        let mut weights = self.model.clone();
        if let Some(start) = self.federation.node_start.as_ref().filter(|_| self.is_gossip()) {
            start(client, &mut weights)?;
        }
        Ok(weights)
    }

    /// How some weights do on some rows.
    pub(crate) fn assess(&mut self, weights: &[f32], rows: Rows) -> Result<Assessment> {
        Ok(self.assess_each(weights, &[rows])?.swap_remove(0))
    }

    /// The same for each of many sets of rows.
    pub(crate) fn assess_each(&mut self, weights: &[f32], sets: &[Rows]) -> Result<Vec<Assessment>> {
        self.backend.assess_each(&*self.federation.learner, weights, sets)
    }

    /// How those weights do on each client's own rows.
    pub(crate) fn evaluate_clients_with(&mut self, weights: &[f32]) -> Result<Vec<Score>> {
        self.backend.evaluate_clients(&self.federation, weights)
    }

    fn progress(&self) -> Progress {
        let privacy = self.federation.uplink.privacy.as_ref();
        Progress {
            round: self.round,
            failed_rounds: self.failed_rounds,
            algorithm: self.federation.algorithm.name().into(),
            record_floats: self.record_len(),
            privacy: privacy.map(|privacy| Spending { noise: privacy.noise, rate: privacy.rate }),
        }
    }

    fn restore(&mut self, manifest: &mut Manifest) -> Result<Vec<Record>> {
        let then: Progress = manifest.take_json("simulation")?;
        let now = self.progress();
        if (&then.algorithm, then.record_floats) != (&now.algorithm, now.record_floats) {
            return Err(manifest.refusal(format_args!(
                "it ran {} with {} floats for each client, and this is {} with {}",
                then.algorithm, then.record_floats, now.algorithm, now.record_floats
            )));
        }
        if then.privacy != now.privacy {
            let [then, now] = [then.privacy, now.privacy].map(Spending::shown);
            return Err(manifest.refusal(format_args!(
                "it ran with {then}, but would go on with {now}; its epsilon holds only while those stay the same, so \
                 give `--first-come` if it was started with that, and only then"
            )));
        }
        self.round = then.round;
        self.failed_rounds = then.failed_rounds;
        manifest.take_floats("model", &mut self.model)?;
        manifest.take_floats("server", &mut self.server_state)?;
        self.personal_sum.iter_mut().try_for_each(|sum| sum.restore(manifest))?;
        self.backend.restore(manifest)?;
        Record::decode(&manifest.take("clients")?)
            .ok_or_else(|| manifest.damaged("its list of clients is cut"))
    }
}
