//! The files that a run writes at its end, and its warnings about the model.

use super::Run;
use crate::base::{Error, Result};
use crate::folder::{Metrics, Summary, clients};
use crate::model::SavedModel;
use crate::model::learner::{Rows, Score};
use crate::report::{self, report_html};

/// A loss that ends this many times as high as it began has blown up. Noise and overfitting stay well below that.
const BLOW_UP_FACTOR: f64 = 10.0;
/// Enough rows to tell a loss within that factor.
const SCREENED_ROWS: usize = 256;

impl Run<'_> {
    pub(super) fn write_results(&mut self, trained: &Result<()>) -> Result<()> {
        let model = self.setup.saved_model(self.simulation.weights())?.to_bytes()?;
        self.folder.write(SavedModel::FILE, &model)?;
        self.summary.model_checksum = Some(crc32fast::hash(&model));
        if self.setup.experiment().model.from.is_some() {
            self.summary.start_checksum = Some(crc32fast::hash(&self.setup.starting_model()?.to_bytes()?));
        }
        self.summary.digest = self.digest()?;
        if let (Some(test), None) = (&self.setup.data().test, self.summary.test_loss) {
            let score = self.simulation.evaluate(test)?;
            self.summary.test_loss = Some(score.loss());
            self.summary.test_accuracy = score.accuracy();
        }
        if let Err(error @ Error::Diverged { .. }) = trained {
            self.summary.diverged = Some(error.to_string());
        }
        // The model needs its summary, even if a damaged log or a lost GPU leaves that without some warnings.
        let scores = self.simulation.evaluate_clients();
        let warned = match &scores {
            Ok(scores) if self.summary.diverged.is_none() => self.add_warnings(scores),
            _ => Ok(()),
        };
        self.folder.write(Summary::FILE, self.summary.to_json().as_bytes())?;
        warned?;
        if self.simulation.is_gossip() {
            clients::write_contacts(&self.folder, &self.simulation)?;
        }
        clients::write(&self.folder, self.setup, &scores?)?;
        self.folder.write(report::FILE, report_html(self.folder.path())?.as_bytes())
    }

    pub(super) fn digest(&self) -> Result<String> {
        Ok(format!("{:016x}", self.setup.network().model().digest(self.simulation.weights())?))
    }

    fn add_warnings(&mut self, clients: &[Score]) -> Result<()> {
        let experiment = self.setup.experiment();
        let done = self.round();
        if done < experiment.rounds {
            self.summary
                .warnings
                .push(format!("training ended after {done} of {} rounds", experiment.rounds));
        }
        // The file also has the rounds before a resume.
        let rows = Metrics::read(self.folder.path())?;
        let losses = self.blown_up_loss(&rows, clients)?;
        let warnings = &mut self.summary.warnings;
        if let Some((first, last)) = losses {
            warnings.push(format!(
                "the loss has grown from {first:.2e} to {last:.2e}; try a lower `local.lr`, or set `local.clip`"
            ));
        }
        let mut untrimmed = rows.iter().filter_map(|row| experiment.cuts_nobody(row.accepted));
        // If no cohort can be large enough, the setup has said so.
        if self.setup.plain_mean_note().is_none()
            && let Some(reason) = untrimmed.next()
        {
            let count = 1 + untrimmed.count();
            warnings.push(format!("{count} of {} rounds had too few updates: {reason}", rows.len()));
        }
        Ok(())
    }

    /// The loss at the start and at the end, if it has blown up. `clients` are the last weights' scores.
    ///
    /// The first round's loss may have blown up already, so the starting weights are measured where there are rows.
    fn blown_up_loss(&mut self, rounds: &[Metrics], clients: &[Score]) -> Result<Option<(f64, f64)>> {
        let has_blown_up = |&(first, last): &(f64, f64)| last > BLOW_UP_FACTOR * first || last.is_nan();
        let data = self.setup.data();
        let samples = data.test.as_ref().unwrap_or(&data.train);
        if samples.len() == 0 {
            let mut losses = rounds.iter().filter_map(|round| round.train_loss);
            return Ok(losses.next().zip(losses.next_back()).filter(has_blown_up));
        }
        let last = self.summary.test_loss.unwrap_or_else(|| clients.iter().copied().sum::<Score>().loss());
        let start = self.setup.network().weights();
        // A pass over all the rows can take longer than a short run's training, so a few of them go first.
        let few = Vec::from_iter((0..samples.len() as u32).step_by(samples.len().div_ceil(SCREENED_ROWS)));
        let estimate = self.simulation.evaluate_weights(start, Rows::new(samples, &few))?.loss();
        if !has_blown_up(&(estimate, last)) {
            return Ok(None);
        }
        let first = self.simulation.evaluate_weights(start, Rows::all(samples))?.loss();
        Ok(Some((first, last)).filter(has_blown_up))
    }
}
