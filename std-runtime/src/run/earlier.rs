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

    /// Its summary, if it finished after that many rounds.
    pub fn finished_after(&self, rounds: u32) -> Option<&Summary> {
        self.summary.as_ref().filter(|summary| summary.rounds == rounds && summary.diverged.is_none())
    }

    pub fn was_evaluated(&self, round: u32) -> bool {
        round == self.last_planned || self.row(round).is_some_and(|row| row.test_loss.is_some())
    }

    /// Refuses a repeated round that ended otherwise, and else gives it the time that it took then.
    pub fn confirm(
        &self,
        folder: &Folder,
        metrics: &mut Metrics,
        digest: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let round = metrics.round;
        let refusal = |file: &str| {
            let reason = format!(
                "it has no checkpoint, and round {round} does not repeat what its {file} records, so an input, \
                 `--replay` or that file has changed; its files are as they were"
            );
            Err(Error::cannot_resume(folder.path(), reason))
        };
        if let Some(row) = self.row(round) {
            metrics.train_seconds = row.train_seconds;
            // As text, a NaN equals itself.
            let differ = |then: Option<f64>, now| then.is_some() && format!("{then:?}") != format!("{now:?}");
            if row.accepted != metrics.accepted
                || differ(row.train_loss, metrics.train_loss)
                || differ(row.test_loss, metrics.test_loss)
            {
                return refusal(METRICS_FILE);
            }
        }
        match &self.summary {
            Some(summary) if summary.rounds == round && summary.digest != digest()? => refusal(Summary::FILE),
            _ => Ok(()),
        }
    }

    fn row(&self, round: u32) -> Option<&Metrics> {
        self.rows.get(round as usize - 1)
    }
}
