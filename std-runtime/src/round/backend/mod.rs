//! The one thing in which back ends differ: how they train a cohort and evaluate.

mod ahead;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod kernel_client;
mod prefix;
#[cfg(feature = "cuda")]
mod upload;

use std::path::Path;

pub(crate) use cpu::Cpu;

use super::{ClientStore, Federation, Outcome, RecordLayout, Round, Secret};
use crate::base::{Device, Options, Result};
use crate::model::learner::{Assessment, Learner, Rows, Score};
use crate::round::algorithm::Updates;
use crate::round::checkpoint::{Manifest, Record};

/// The clients that count as the federation, in order: before a change, and after it.
pub(crate) type Members = [Vec<u32>; 2];

/// The back end for the processor that the options name.
pub(super) fn for_device(federation: &Federation, options: &Options) -> Result<Box<dyn Backend>> {
    match options.device {
        Device::Cpu => Ok(Box::new(Cpu::training(federation, options)?)),
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => Ok(Box::new(cuda::Cuda::new(federation, ordinal, options)?)),
        #[cfg(not(feature = "cuda"))]
        Device::Cuda(ordinal) => Err(crate::base::Error::without_cuda(ordinal)),
    }
}

pub(crate) trait Backend: Send {
    /// What the host keeps for each client, and in which order.
    fn record_layout(&self, federation: &Federation) -> RecordLayout {
        federation.record_layout()
    }

    /// Runs each client's local update, and adds the accepted ones to `updates`. Outcomes come in any order.
    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>>;

    /// How the weights do on each of many sets of rows, most of which may be small.
    fn assess_each(
        &mut self,
        learner: &dyn Learner,
        weights: &[f32],
        sets: &[Rows],
    ) -> Result<Vec<Assessment>>;

    /// Their score on one set.
    fn evaluate(&mut self, learner: &dyn Learner, weights: &[f32], rows: Rows) -> Result<Score> {
        Ok(self.assess_each(learner, weights, &[rows])?[0].score)
    }

    /// The score of each client's own rows.
    fn evaluate_clients(&mut self, federation: &Federation, weights: &[f32]) -> Result<Vec<Score>> {
        let sets = Vec::from_iter((0..federation.clients.len() as u32).map(|client| federation.rows(client)));
        let assessments = self.assess_each(&*federation.learner, weights, &sets)?;
        Ok(assessments.into_iter().map(|assessment| assessment.score).collect())
    }

    /// The memory that it will take for a copy of the training rows.
    fn copied_bytes(&self) -> u64 {
        0
    }

    /// The floats that it would keep for each row, as the outputs of a frozen prefix.
    fn prefix_width(&self) -> usize {
        0
    }

    /// Sets the most bytes of those outputs to keep.
    fn set_prefix_budget(&mut self, _bytes: u64) {}

    /// Before a cohort is drawn, if clients come and go: who has enrolled or retired.
    fn members_before(&mut self) -> Result<Option<Members>> {
        Ok(None)
    }

    /// The same before the server's step, for those who enrolled during the round.
    fn members_after(&mut self, _outcomes: &[Outcome]) -> Option<Members> {
        None
    }

    /// What a private run's cohorts and noise follow, if its clients are real ones.
    fn secret(&self) -> Option<&Secret> {
        None
    }

    /// The number of MPI ranks that it trains on, if it does.
    fn ranks(&self) -> Option<u32> {
        None
    }

    /// Brings `store` up to date, if the back end keeps client state of its own.
    fn write_back(&mut self, _store: &ClientStore) -> Result<()> {
        Ok(())
    }

    /// Those clients' records, wherever it keeps them, in canonical order. A client that has not trained has none.
    fn records(&mut self, store: &ClientStore, clients: &[u32]) -> Result<Vec<Option<Vec<f32>>>> {
        self.write_back(store)?;
        clients.iter().map(|&client| store.get(client)).collect()
    }

    /// On a resume, takes back from `manifest` the sections that it [saved](Self::save).
    fn restore(&mut self, _manifest: &mut Manifest) -> Result<()> {
        Ok(())
    }

    /// Before the first round, gives `store` its folder, its memory and the checkpoint's records.
    fn open_store(
        &mut self,
        store: &mut ClientStore,
        folder: &Path,
        budget: u64,
        saved: &[Record],
    ) -> Result<()> {
        store.open(folder, 0, budget, saved, |_| true)
    }

    /// For a checkpoint, puts every client's record on the disk. It may put sections of its own in `manifest`.
    fn save(&mut self, store: &mut ClientStore, _manifest: &mut Manifest) -> Result<Vec<Record>> {
        self.write_back(store)?;
        store.save()
    }

    /// Hears that the checkpoint is safely on the disk.
    fn committed(&mut self, store: &mut ClientStore, saved: &[Record]) -> Result<()> {
        store.committed(saved);
        store.remove_unused(1, saved)
    }
}
