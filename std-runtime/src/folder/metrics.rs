//! `metrics.csv`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::METRICS_FILE;
use super::table::Table;
use crate::base::{Error, Result};
use crate::model::learner::{Assessment, Score};
use crate::round::RoundReport;

/// How one model does on the sets that are held out, as far as a run has them.
#[derive(Debug, Default)]
pub(crate) struct HeldOutScores {
    pub test: Option<Assessment>,
    pub validation: Option<Score>,
}

/// A row of `metrics.csv`. Each figure but ε is that round's own, and what was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The round, from 1.
    pub round: u32,
    /// The mean data loss over the rows that accepted clients trained on.
    pub train_loss: Option<f64>,
    /// The model's mean loss on the test set.
    pub test_loss: Option<f64>,
    /// Its accuracy there, from 0 to 1.
    pub test_accuracy: Option<f64>,
    /// The updates that counted.
    pub accepted: usize,
    /// The updates that were bad.
    pub rejected: usize,
    /// The bytes of the uploads that arrived.
    pub bytes_up: u64,
    /// The bytes sent to the chosen clients.
    pub bytes_down: u64,
    /// Wall time, without evaluation and file output.
    pub train_seconds: f64,
    /// The round's time under a cost model.
    pub simulated_seconds: Option<f64>,
    /// The mean of the classes' F1 on the test set, from 0 to 1.
    pub test_macro_f1: Option<f64>,
    /// A regression's mean absolute error there.
    pub test_mae: Option<f64>,
    /// The model's mean loss on the validation set.
    pub validation_loss: Option<f64>,
    /// Its accuracy there, from 0 to 1.
    pub validation_accuracy: Option<f64>,
    /// In a private run, the ε that this round and all before it have spent.
    pub epsilon: Option<f64>,
}

impl Metrics {
    pub(crate) fn new(report: &RoundReport, scores: &HeldOutScores) -> Self {
        let test = scores.test.as_ref().map(|test| test.score);
        Self {
            round: report.round,
            train_loss: report.train_loss(),
            test_loss: test.map(|score| score.loss()),
            test_accuracy: test.and_then(|score| score.accuracy()),
            accepted: report.accepted().count(),
            rejected: report.rejected().count(),
            bytes_up: report.bytes_up,
            bytes_down: report.bytes_down,
            train_seconds: report.train_seconds,
            simulated_seconds: report.simulated_seconds,
            test_macro_f1: scores.test.as_ref().and_then(Assessment::macro_f1),
            test_mae: test.and_then(|score| score.mae()),
            validation_loss: scores.validation.map(|score| score.loss()),
            validation_accuracy: scores.validation.and_then(|score| score.accuracy()),
            epsilon: report.epsilon,
        }
    }

    /// The rows in a run's folder.
    pub(crate) fn read(folder: &Path) -> Result<Vec<Self>> {
        let path = folder.join(METRICS_FILE);
        let rows: Vec<Self> = Table::open(&path)?.whole_rows()?;
        if let Some((row, place)) = rows.iter().zip(1..).find(|(row, place)| row.round != *place) {
            return Err(Error::run_file(&path, format!("row {place} is of round {}", row.round)));
        }
        Ok(rows)
    }
}
