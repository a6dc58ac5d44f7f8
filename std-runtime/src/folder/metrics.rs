//! `metrics.csv`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::table::Table;
use crate::base::{Error, Result};
use crate::model::learner::Score;
use crate::round::RoundReport;

/// A row of `metrics.csv`. Each figure is that round's own, and what was not measured is `None`.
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
}

impl Metrics {
    pub(crate) fn new(report: &RoundReport, test: Option<Score>) -> Self {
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
        }
    }
}

/// The file, which is written a row at a time so that it can be watched.
pub(crate) struct MetricsFile;

impl MetricsFile {
    pub const NAME: &str = "metrics.csv";
    pub const HEADER: &str = "round,train_loss,test_loss,test_accuracy,accepted,rejected,bytes_up,bytes_down,\
                              train_seconds,simulated_seconds";

    pub fn read(path: &Path) -> Result<Vec<Metrics>> {
        let rows: Vec<Metrics> = Table::open(path)?.whole_rows()?;
        match rows.iter().zip(1..).find(|(row, place)| row.round != *place) {
            Some((row, place)) => {
                Err(Error::run_file(path, format!("row {place} is of round {}", row.round)))
            }
            None => Ok(rows),
        }
    }

    pub fn append(log: &mut Log, metrics: &Metrics) -> Result<()> {
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(&mut log.unwritten);
        writer.serialize(metrics).map_err(Error::custom)?;
        writer.flush().map_err(Error::custom)
    }
}
