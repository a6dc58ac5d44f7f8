//! `summary.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{HeldOutScores, Metrics};
use crate::base::Result;
use crate::experiment::{Guarantee, Setup};
use crate::model::SavedModel;
use crate::model::learner::Assessment;
use crate::round::{RoundReport, Simulation};

/// A whole run in a few figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The kernel's digest of the saved model's weights, in hex.
    pub digest: String,
    /// The rounds that were completed.
    pub rounds: u32,
    /// The model's parameters, frozen ones too.
    pub parameters: usize,
    /// The saved model's mean loss on the test set.
    pub test_loss: Option<f64>,
    /// Its accuracy there, from 0 to 1.
    pub test_accuracy: Option<f64>,
    /// The mean of the classes' F1 there, from 0 to 1.
    #[serde(default)]
    pub test_macro_f1: Option<f64>,
    /// A regression's mean absolute error there.
    #[serde(default)]
    pub test_mae: Option<f64>,
    /// Its mean loss on the validation set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_loss: Option<f64>,
    /// Under `keep = "best"`, the round whose model was saved. The digest and the scores are that model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_round: Option<u32>,
    /// Whether `patience` ran out. The run is then finished, though it may have fewer rounds than its experiment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped_early: bool,
    /// Under `hold_out = "each_client"`, the mean over the clients of their own model's loss on their held-out rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub personal_loss: Option<f64>,
    /// The same mean of their accuracies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub personal_accuracy: Option<f64>,
    /// The same mean of their macro F1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub personal_macro_f1: Option<f64>,
    /// The same mean of their mean absolute errors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub personal_mae: Option<f64>,
    /// The mean of the lowest tenth of those accuracies or, without them, of the accuracies on each test client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_tenth_accuracy: Option<f64>,
    /// In a private run, the ε that its rounds have spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    /// The same, with what it rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
    /// The rows that all clients trained on.
    pub samples_trained: u64,
    /// Wall time, without evaluation and file output.
    pub train_seconds: f64,
    /// The updates that were bad.
    pub rejected: usize,
    /// The bytes of the uploads that arrived.
    pub bytes_up: u64,
    /// The bytes sent to clients.
    pub bytes_down: u64,
    /// The instruction set that ran.
    pub simd: String,
    /// The threads that ran.
    pub threads: usize,
    /// The processor that ran.
    pub device: String,
    /// The MPI ranks that ran, each with those threads, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks: Option<u32>,
    /// Why training diverged, if it did.
    #[serde(default)]
    pub diverged: Option<String>,
    /// A sentence for each reason to doubt the model, such as a loss that has grown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What the simulation had in place of the experiment's keys, if a program changed it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub overrides: BTreeMap<String, String>,
    /// The CRC-32 of `model.safetensors`, which unlike the digest covers the scaling and the labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) model_checksum: Option<u32>,
    /// The CRC-32 of `start_model.safetensors`, if the run has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) start_checksum: Option<u32>,
}

impl Summary {
    pub(crate) const FILE: &str = SavedModel::SUMMARY_FILE;

    pub(crate) fn new(setup: &Setup, simulation: &Simulation) -> Result<Self> {
        let network = setup.network();
        let options = simulation.options();
        let pipeline = setup.experiment().pipeline.as_ref();
        Ok(Self {
            parameters: network.parameter_count(),
            simd: options.simd.to_string(),
            threads: pipeline.map_or(options.threads.get(), |pipeline| pipeline.ranks),
            device: options.device.to_string(),
            ranks: simulation.ranks(),
            overrides: setup.overrides(simulation)?,
            ..Self::default()
        })
    }

    /// The one in a run's folder. A run that has never ended has none.
    pub(crate) fn read(folder: &Path) -> Result<Option<Self>> {
        super::read_json(&folder.join(Self::FILE), u64::MAX)
    }

    pub(crate) fn add(&mut self, report: &RoundReport, metrics: &Metrics) {
        self.rounds = metrics.round;
        // The totals so far may come from a file.
        self.samples_trained = self.samples_trained.saturating_add(report.samples_trained());
        self.train_seconds += metrics.train_seconds;
        self.rejected = self.rejected.saturating_add(metrics.rejected);
        self.bytes_up = self.bytes_up.saturating_add(metrics.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(metrics.bytes_down);
    }

    /// Takes what its rounds have spent.
    pub(crate) fn set_privacy(&mut self, simulation: &Simulation) {
        self.privacy = Guarantee::of(simulation, self.rounds);
        self.epsilon = self.privacy.map(|privacy| privacy.epsilon);
    }

    /// Takes the saved model's scores.
    pub(crate) fn set_scores(&mut self, scores: &HeldOutScores) {
        let test = scores.test.as_ref();
        self.test_loss = test.map(|test| test.score.loss());
        self.test_accuracy = test.and_then(|test| test.score.accuracy());
        self.test_macro_f1 = test.and_then(Assessment::macro_f1);
        self.test_mae = test.and_then(|test| test.score.mae());
        self.validation_loss = scores.validation.map(|score| score.loss());
    }

    /// Takes the means of how each client's own model does. A client without held-out rows does not count.
    pub(crate) fn set_personal_scores(&mut self, clients: &[Assessment]) {
        let mean = |figure: fn(&Assessment) -> Option<f64>| {
            let scored = clients.iter().filter(|client| client.score.rows() > 0);
            let figures = Vec::from_iter(scored.filter_map(figure));
            (!figures.is_empty()).then(|| figures.iter().sum::<f64>() / figures.len() as f64)
        };
        self.personal_loss = mean(|client| Some(client.score.loss()));
        self.personal_accuracy = mean(|client| client.score.accuracy());
        self.personal_macro_f1 = mean(Assessment::macro_f1);
        self.personal_mae = mean(|client| client.score.mae());
    }

    /// Takes what it runs on from the summary of a later start.
    pub(crate) fn go_on_as(&mut self, later: Self) {
        self.simd = later.simd;
        self.threads = later.threads;
        self.device = later.device;
        self.ranks = later.ranks;
        self.overrides = later.overrides;
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a summary's only map has text for keys") + "\n"
    }
}
