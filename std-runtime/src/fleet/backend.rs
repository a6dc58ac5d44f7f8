//! The back end for a fleet: devices train, and the host evaluates.

use std::sync::{Arc, Mutex};

use fedkern::Training;
use fedkern::link::wire::{Field, Fields, StateSource};

use crate::base::Result;
use crate::base::sync::lock;
use crate::fleet::{Call, Hub, Mirror, Upload};
use crate::model::learner::{Learner, Rows, Score};
use crate::round::algorithm::{Update, Updates};
use crate::round::checkpoint::{Manifest, Record};
use crate::round::{Backend, ClientStore, Cpu, Members, Outcome, Round, Verdict};

/// A fleet, and what it is told.
pub(crate) struct Remote {
    pub hub: Arc<Mutex<Hub>>,
    /// The fields that are the same in every round's offer.
    pub settings: Fields,
    pub source: StateSource,
    pub training: Training,
}

pub(super) struct Devices {
    pub remote: Remote,
    pub cpu: Cpu,
}

/// Works out each client's state from its updates, as the device does.
struct RoundMirror<'a> {
    round: &'a Round<'a>,
    source: StateSource,
    updates: &'a mut Updates,
    weights: Vec<f32>,
}

impl Backend for Devices {
    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>> {
        let (Remote { hub, settings, source, training }, server) = (&self.remote, &round.server);
        let (parameters, quantizer) = (server.model.len(), round.federation.quantizer);
        let call = Call {
            round: server.round,
            settings: settings.clone().with_training(training, server.round),
            model: server.model,
            cohort,
            payload_len: quantizer.map_or(4 * parameters, |quantizer| quantizer.packed_len(parameters)),
        };
        lock(hub)
            .run(call, &mut RoundMirror { round, source: *source, updates, weights: vec![0.0; parameters] })
    }

    fn evaluate(&mut self, learner: &dyn Learner, weights: &[f32], rows: Rows) -> Result<Score> {
        self.cpu.evaluate(learner, weights, rows)
    }

    fn members_before(&mut self) -> Result<Option<Members>> {
        lock(&self.remote.hub).gather().map(Some)
    }

    fn members_after(&mut self, outcomes: &[Outcome]) -> Option<Members> {
        Some(lock(&self.remote.hub).newcomers(outcomes))
    }

    fn restore(&mut self, manifest: &mut Manifest) -> Result<()> {
        lock(&self.remote.hub).restore(manifest)
    }

    fn save(&mut self, store: &mut ClientStore, manifest: &mut Manifest) -> Result<Vec<Record>> {
        lock(&self.remote.hub).save(manifest)?;
        store.save()
    }
}

impl Mirror for RoundMirror<'_> {
    fn state(&mut self, client: u32) -> Result<Vec<f32>> {
        let store = self.round.store;
        let mut state = store.get(client)?.unwrap_or_else(|| vec![0.0; store.record_len()]);
        if self.source == StateSource::Fetched {
            self.round.federation.algorithm.correction(&self.round.server, &state.clone(), &mut state)?;
        }
        Ok(state)
    }

    fn add(&mut self, client: u32, upload: &Upload) -> Result<Verdict> {
        let Round { federation, server, store, .. } = self.round;
        if let Some(quantizer) = federation.quantizer {
            if let Err(fault) = quantizer.unpack(&upload.payload, server.model, &mut self.weights) {
                return Ok(Verdict::Rejected(fault.to_string()));
            }
        } else {
            let floats = upload.payload.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            self.weights.iter_mut().zip(floats).for_each(|(weight, float)| *weight = float);
        }
        let fields = upload.message.fields();
        let (rows, steps) = (fields.count(Field::Rows), fields[Field::Steps]);
        let update = Update { client, rows, steps, weights: &self.weights };
        Verdict::of(store.update(client, |record| {
            federation.algorithm.accept(server, &update, self.updates)?;
            federation.algorithm.next_state(server, &update, record)
        }))
    }
}
