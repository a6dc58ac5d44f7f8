//! The back end for a fleet: devices train, and the host evaluates.

use std::path::Path;
use std::sync::{Arc, Mutex};

use fedkern::backend::RuleKind;
use fedkern::link::wire::{Field, Fields};
use fedkern::{ClientRule, Training};

use super::secret::KeptSecret;
use super::{Call, Hub, Mirror, Upload};
use crate::base::sync::lock;
use crate::base::{Error, Options, Outcome, Result, Verdict};
use crate::model::learner::{Assessment, Learner, Rows};
use crate::round::algorithm::{Update, Updates};
use crate::round::checkpoint::{Manifest, Record};
use crate::round::{
    Backend, ClientState, ClientStore, Cpu, Federation, Members, RecordLayout, Round, Secret,
};

pub(super) struct Devices {
    hub: Arc<Mutex<Hub>>,
    rule: ClientRule,
    training: Training,
    cpu: Cpu,
    /// Every private run has one.
    secret: Option<KeptSecret>,
}

impl Devices {
    /// They are told to train with those settings.
    pub fn new(
        hub: Arc<Mutex<Hub>>,
        training: Training,
        federation: &Federation,
        options: &Options,
    ) -> Result<Self> {
        let Federation { algorithm, uplink, .. } = federation;
        let Some(rule) = uplink.device_rule(&**algorithm, federation.shared_len()) else {
            let name = algorithm.name();
            let reason = format!("devices cannot follow {name}, whose `client_rule` is none of theirs");
            return Err(Error::setting("algorithm.name", reason));
        };
        let secret = uplink.privacy.is_some().then(KeptSecret::generate).transpose()?;
        Ok(Self { hub, rule, training, cpu: Cpu::new(options)?, secret })
    }
}

impl Backend for Devices {
    fn record_layout(&self, federation: &Federation) -> RecordLayout {
        federation.record_layout().of_coordinator()
    }

    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>> {
        let Round { federation, server, .. } = round;
        let settings = Fields::EMPTY.with(Field::Seed, federation.seed).with_rule(&self.rule)?;
        let call = Call {
            round: server.round,
            settings: settings.with_training(&self.training, server.round),
            model: server.model,
            personal_start: &federation.personal_start,
            cohort,
            payload_len: federation.uplink.packing.bytes_len(server.model.len()),
        };
        let weights = vec![0.0; server.model.len()];
        lock(&self.hub).run(call, &mut RoundMirror { round, rule: self.rule, updates, weights })
    }

    fn assess_each(
        &mut self,
        learner: &dyn Learner,
        weights: &[f32],
        sets: &[Rows],
    ) -> Result<Vec<Assessment>> {
        self.cpu.assess_each(learner, weights, sets)
    }

    fn members_before(&mut self) -> Result<Option<Members>> {
        lock(&self.hub).gather().map(Some)
    }

    fn members_after(&mut self, outcomes: &[Outcome]) -> Option<Members> {
        Some(lock(&self.hub).newcomers(outcomes))
    }

    fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref().map(KeptSecret::get)
    }

    fn restore(&mut self, manifest: &mut Manifest) -> Result<()> {
        lock(&self.hub).restore(manifest)?;
        self.secret.iter_mut().try_for_each(|secret| secret.restore(manifest))
    }

    fn open_store(
        &mut self,
        store: &mut ClientStore,
        folder: &Path,
        budget: u64,
        saved: &[Record],
    ) -> Result<()> {
        self.secret.iter_mut().try_for_each(|secret| secret.open(folder))?;
        self.cpu.open_store(store, folder, budget, saved)
    }

    fn save(&mut self, store: &mut ClientStore, manifest: &mut Manifest) -> Result<Vec<Record>> {
        lock(&self.hub).save(manifest)?;
        self.secret.iter().for_each(|secret| secret.save(manifest));
        store.save()
    }
}

/// Works out each client's state from its updates, as the device does.
struct RoundMirror<'a> {
    round: &'a Round<'a>,
    rule: ClientRule,
    updates: &'a mut Updates,
    weights: Vec<f32>,
}

impl Mirror for RoundMirror<'_> {
    fn state(&mut self, client: u32) -> Result<Vec<f32>> {
        let Round { federation, server, store, .. } = self.round;
        let state = store.get(client)?.unwrap_or_else(|| vec![0.0; store.layout().len()]);
        // With any other scale, the device adds that multiple of θ to FedDyn's gₖ itself.
        if self.rule.kind() != RuleKind::Sent(0.0) {
            return Ok(state);
        }
        let mut correction = vec![0.0; server.model.len()];
        federation.algorithm.correction(server, &state, &mut correction)?;
        Ok(correction)
    }

    fn add(&mut self, client: u32, upload: &Upload) -> Result<Verdict> {
        let Round { federation, server, store, .. } = self.round;
        if let Err(fault) = federation.uplink.packing.unpack(&upload.payload, server.model, &mut self.weights)
        {
            return Ok(Verdict::Rejected(fault.to_string()));
        }
        federation.uplink.receive(server, &mut self.weights)?;
        let fields = upload.message.fields();
        let update = Update {
            client,
            rows: fields.count(Field::Rows),
            steps: fields[Field::Steps],
            weights: &self.weights,
        };
        Verdict::of(store.update(client, |record| {
            self.round.follow(&update, ClientState::default(), record, self.updates)?;
            Ok(Verdict::Accepted)
        }))
    }
}
