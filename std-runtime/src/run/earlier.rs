//! The rounds of a run that has no checkpoint. They are trained again, and must end as they did.

use crate::base::{Error, Result};
use crate::folder::{Folder, METRICS_FILE, Metrics, Summary};

/// What a folder has on record. Nothing in it is written over until all of that has been repeated.
#[derive(Debug)]
pub(super) struct Earlier {
    rows: Vec<Metrics>,
    summary: Option<Summary>,
    /// The round that the run was to end on.
    last_planned: u32,
}

impl Earlier {
    /// A file that cannot be read counts as missing: a power cut may have torn it, and it will be made again.
    pub fn read(folder: &Folder, last_planned: u32) -> Self {
        Self {
            rows: Metrics::read(folder.path()).unwrap_or_default(),
            summary: Summary::read(folder.path()).unwrap_or_default(),
            last_planned,
        }
    }

    pub fn rounds(&self) -> u32 {
        self.summary.as_ref().map_or(0, |summary| summary.rounds).max(self.rows.len() as u32)
    }

    pub fn has_summary(&self) -> bool {
        self.summary.is_some()
    }

    /// Release 0.1 recorded neither a program's overrides nor the model's checksum.
    pub fn may_be_of_first_release(&self) -> bool {
        self.summary.as_ref().is_none_or(|summary| summary.model_checksum.is_none())
    }

    /// Its summary, if that many rounds would take it no further.
    pub fn finished_after(&self, rounds: u32) -> Option<&Summary> {
        let has_finished = |summary: &&Summary| summary.rounds == rounds || summary.stopped_early;
        self.summary.as_ref().filter(has_finished).filter(|summary| summary.diverged.is_none())
    }

    pub fn was_evaluated(&self, round: u32) -> bool {
        let has_scores = |row: &Metrics| row.test_loss.or(row.validation_loss).is_some();
        round == self.last_planned || self.row(round).is_some_and(has_scores)
    }

    /// Refuses a repeated round that ended otherwise, and else makes its row the one that it had then. `digest` gives
    /// that of the weights after a round: this one, or the best before it.
    pub fn confirm(
        &self,
        folder: &Folder,
        metrics: &mut Metrics,
        digest: impl FnOnce(u32) -> Result<Option<String>>,
    ) -> Result<()> {
        let round = metrics.round;
        if let Some(row) = self.row(round) {
            // As text, a NaN equals itself.
            let differ = |then: Option<f64>, now| then.is_some() && format!("{then:?}") != format!("{now:?}");
            if row.accepted != metrics.accepted
                || differ(row.train_loss, metrics.train_loss)
                || differ(row.test_loss, metrics.test_loss)
                || differ(row.validation_loss, metrics.validation_loss)
            {
                return Err(refusal(folder, round, METRICS_FILE));
            }
            metrics.train_seconds = row.train_seconds;
            // Release 0.1 measured neither, and its rows stay as they were.
            if row.test_loss.is_some() && row.test_macro_f1.or(row.test_mae).is_none() {
                metrics.test_macro_f1 = None;
                metrics.test_mae = None;
            }
        }
        let Some(summary) = self.summary.as_ref().filter(|summary| summary.rounds == round) else {
            return Ok(());
        };
        if digest(summary.best_round.unwrap_or(round))?.as_ref() != Some(&summary.digest) {
            return Err(refusal(folder, round, Summary::FILE));
        }
        Ok(())
    }

    /// For a repeat whose patience ran out in that round, where the record goes on.
    pub fn cut_short(&self, folder: &Folder, round: u32) -> Error {
        refusal(folder, round, if self.row(round + 1).is_some() { METRICS_FILE } else { Summary::FILE })
    }

    fn row(&self, round: u32) -> Option<&Metrics> {
        self.rows.get(round as usize - 1)
    }
}

fn refusal(folder: &Folder, round: u32, file: &str) -> Error {
    let reason = format!(
        "it has no checkpoint, and round {round} does not repeat what its {file} records, so an input, `--replay` or \
         that file has changed; its files are as they were"
    );
    Error::cannot_resume(folder.path(), reason)
}
