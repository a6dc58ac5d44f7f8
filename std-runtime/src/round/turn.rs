//! One client's part in a round, around a local update that may run anywhere.

use fedkern::{Correction, LossSum, Purpose, Samples, Turn};

use super::{ClientStore, Federation, Outcome, Verdict};
use crate::base::Result;
use crate::model::learner::{LocalUpdate, Worker};
use crate::round::algorithm::{Broadcast, Update, Updates};

/// What every client of a round shares.
pub(crate) struct Round<'a> {
    pub federation: &'a Federation,
    pub server: Broadcast<'a>,
    pub store: &'a ClientStore,
    /// The chance that an update is lost.
    pub dropout: f64,
}

/// A client's vectors while it trains. None of them counts unless its update is accepted.
#[derive(Default)]
pub(crate) struct Candidate {
    pub weights: Vec<f32>,
    pub offset: Vec<f32>,
    pub kept_state: Vec<f32>,
}

impl Round<'_> {
    pub fn is_corrected(&self) -> bool {
        self.federation.algorithm.correction_scale().is_some()
    }

    pub fn turn(&self, client: u32) -> Turn {
        Turn { seed: self.federation.seed, round: self.server.round, client }
    }

    /// Whether the client trains in vain.
    pub fn is_lost(&self, client: u32) -> bool {
        self.dropout > 0.0 && f64::from(self.turn(client).stream(Purpose::Lost).uniform()) < self.dropout
    }

    /// Trains a client on `worker`, with its rows in `samples`.
    ///
    /// If its update arrives and is good, adds it to `updates` and commits its state.
    pub fn take_part(
        &self,
        client: u32,
        samples: &mut dyn Samples,
        worker: &mut dyn Worker,
        candidate: &mut Candidate,
        updates: &mut Updates,
    ) -> Result<Outcome> {
        let mut losses = LossSum::default();
        let mut train = |record: &[f32], candidate: &mut Candidate| -> Result<()> {
            let start = self.prepare(record, candidate)?;
            let Candidate { weights, offset, kept_state, .. } = candidate;
            let correction =
                self.federation.algorithm.correction_scale().map(|scale| Correction { scale, offset });
            let (turn, samples) = (self.turn(client), &mut *samples);
            losses = worker.train(LocalUpdate { turn, samples, start, correction, kept_state, weights })?;
            Ok(())
        };
        let verdict = if self.is_lost(client) {
            train(&self.record(client)?, candidate)?;
            Verdict::Lost
        } else {
            Verdict::of(self.store.update(client, |record| {
                train(record, candidate)?;
                self.conclude(client, record, candidate, updates)
            }))?
        };
        Ok(Outcome {
            client,
            rows: samples.len() as u32,
            trained: losses.rows(),
            loss: losses.total(),
            verdict,
        })
    }

    /// A copy of a client's record: the algorithm's state, and then the optimiser's.
    pub fn record(&self, client: u32) -> Result<Vec<f32>> {
        Ok(self.store.get(client)?.unwrap_or_else(|| vec![0.0; self.federation.record_len()]))
    }

    /// Readies the candidate's correction and optimiser state, and gives the weights to start from.
    pub fn prepare<'a>(&'a self, record: &'a [f32], candidate: &mut Candidate) -> Result<&'a [f32]> {
        let (algorithm, parameters) = (&self.federation.algorithm, self.server.model.len());
        let (state, kept_state) = record.split_at(algorithm.client_state_len(parameters));
        candidate.weights.resize(parameters, 0.0);
        kept_state.clone_into(&mut candidate.kept_state);
        if self.is_corrected() {
            candidate.offset.resize(parameters, 0.0);
            algorithm.correction(&self.server, state, &mut candidate.offset)?;
        }
        Ok(if algorithm.as_gossip().is_some() { state } else { self.server.model })
    }

    /// Sends a trained candidate to the server. If this fails, nothing has changed; see [`Verdict::of`].
    pub fn conclude(
        &self,
        client: u32,
        record: &mut [f32],
        candidate: &mut Candidate,
        updates: &mut Updates,
    ) -> Result<()> {
        let Self { federation, server, .. } = self;
        let turn = self.turn(client);
        let Candidate { weights, kept_state, .. } = candidate;
        fedkern::backend::check_kept_state(kept_state)?;
        if let Some(quantizer) = federation.quantizer {
            quantizer.round_trip(server.simd, turn, server.model, weights)?;
        }
        let rows = federation.rows(client).len();
        let steps = federation.learner.training().batches(turn, rows)?.remaining();
        let update = Update { client, rows: rows as u32, steps, weights };
        federation.algorithm.accept(server, &update, updates)?;

        let (state, committed) = record.split_at_mut(record.len() - kept_state.len());
        federation.algorithm.next_state(server, &update, state)?;
        committed.copy_from_slice(kept_state);
        Ok(())
    }
}
