//! The device's work in one round, between the transfers.

use super::cache::{Cache, Holder, Kept, Tag};
use crate::federation::RuleKind;
use crate::link::wire::{Field, Fields, Outgoing};
use crate::link::{Part, Source};
use crate::{ClientRule, Error, Result, RoundStart, StartVector, Trainer, Turn, Upload, Vector};

/// A round that was offered.
#[derive(Clone, Debug)]
pub(super) struct Work {
    pub holder: Holder,
    pub turn: Turn,
    rule: ClientRule,
    rows: usize,
    upload: Option<Upload>,
    /// Where the committed optimiser state is stored.
    kept: Option<Part>,
    /// Where the committed personal weights are stored.
    personal: Option<Part>,
}

/// What the store could not give.
pub(super) struct Missing {
    pub correction: bool,
    pub optimizer_state: bool,
}

impl Work {
    /// The round that an offer names, before anything is known to fit.
    pub fn new(offer: &Fields) -> Self {
        let accepted = Tag { round: offer.count(Field::Accepted), receipt: offer[Field::Receipt] };
        let client = offer.count(Field::Client);
        Self {
            holder: Holder { run: offer[Field::Run], client, accepted },
            turn: Turn { seed: offer[Field::Seed], round: offer.count(Field::Round), client },
            rule: ClientRule::FEDAVG,
            rows: 0,
            upload: None,
            kept: None,
            personal: None,
        }
    }

    /// The fields that every message of this round has.
    pub fn fields(&self) -> Fields {
        Fields::of_turn(self.holder.run, self.turn.client, self.turn.round)
    }

    /// Takes the offer's settings, or refuses them if this device cannot follow them. It was built with those
    /// `class_weights`.
    pub fn configure(
        &mut self,
        offer: &Fields,
        trainer: &mut Trainer,
        rows: usize,
        class_weights: &'static [f32],
        cache: &dyn Cache,
    ) -> Result<()> {
        self.rule = offer.rule()?;
        let training = offer.training(trainer.training(), rows)?;
        trainer.set_training(offer.weighted(training, class_weights)?)?;
        if let Some(scale) = self.rule.correction_scale() {
            trainer.set_correction_scale(scale)?;
        }
        let needs_store = self.is_quantized() || keeps_state(trainer) || has_personal(trainer);
        if needs_store { cache.require() } else { Ok(()) }
    }

    /// Loads the personal weights, and tells whether the store had them.
    #[cfg(feature = "personal")]
    pub fn load_personal(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<bool> {
        self.personal = self.holder.load(cache, trainer, Kept::Personal)?;
        Ok(self.personal.is_some())
    }

    /// Once the weights are θ: loads what the store has of the client's state.
    pub fn load(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<Missing> {
        trainer.clear(Vector::Correction);
        trainer.clear(Vector::State);
        let has_history = self.holder.accepted.round > 0;
        let correction = match self.rule.kind() {
            RuleKind::Plain | RuleKind::FedProx(_) => false,
            RuleKind::FedDyn(_) => {
                has_history && self.holder.load(cache, trainer, Kept::Correction)?.is_none()
            }
            RuleKind::Scaffold | RuleKind::Sent(_) => true,
        };
        if keeps_state(trainer) {
            self.kept = self.holder.load(cache, trainer, Kept::State)?;
        }
        if self.is_quantized() {
            let parts = [
                (Part::Weights, Some(Source::Shared(trainer))),
                (Part::State, self.kept.map(Source::Stored)),
                (Part::CandidateCorrection, None),
                (Part::CandidateState, None),
                (Part::Personal, self.personal.map(Source::Stored)),
                (Part::CandidatePersonal, None),
            ];
            self.holder.save(cache, Tag::default(), parts)?;
            self.kept = self.kept.and(Some(Part::State));
            self.personal = self.personal.and(Some(Part::Personal));
        }
        Ok(Missing {
            correction,
            optimizer_state: keeps_state(trainer) && has_history && self.kept.is_none(),
        })
    }

    /// Once the correction vector is the client's state: starts to train.
    pub fn begin(&mut self, trainer: &mut Trainer, rows: usize, cache: &mut dyn Cache) -> Result<()> {
        self.rows = rows;
        self.rule.begin(trainer, self.turn, rows, &mut StoredModel(cache))
    }

    /// After training: makes the update, and stores the state that holds if it is accepted.
    pub fn finish(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<Outgoing> {
        self.upload = match self.rule.finish(trainer, &mut StoredModel(cache)) {
            Err(Error::BadState { .. } | Error::BadUpdate { .. }) => None,
            upload => Some(upload?),
        };
        let fields = self
            .fields()
            .with(Field::Rows, self.rows as u64)
            .with(Field::Steps, trainer.training().steps_over(self.rows as u32))
            .with(Field::Trained, trainer.losses().rows())
            .with(Field::LossSum, trainer.losses().total().to_bits());
        let len = self.upload.as_ref().map_or(0, Upload::bytes_len);
        let update =
            Outgoing::new(fields, len, &mut |offset, out| self.payload(trainer, cache, offset, out))?;
        if self.upload.is_none() {
            // Rows without weights are rejected, as the simulator rejects this update.
            return Ok(update);
        }

        let caches = self.rule.keeps_state() && cache.exists();
        if caches || keeps_state(trainer) || has_personal(trainer) {
            // The old correction is not kept: if this update does not count, it is fetched again.
            let parts = [
                (Part::Weights, self.is_quantized().then_some(Source::Stored(Part::Weights))),
                (Part::State, self.kept.map(Source::Stored)),
                (Part::CandidateCorrection, caches.then_some(Source::Trainer(trainer, Vector::Correction))),
                (
                    Part::CandidateState,
                    keeps_state(trainer).then_some(Source::Trainer(trainer, Vector::State)),
                ),
                (Part::Personal, self.personal.map(Source::Stored)),
                (Part::CandidatePersonal, Some(Source::Personal(trainer))),
            ];
            self.holder.save(cache, Tag { round: self.turn.round, receipt: update.checksum() }, parts)?;
        }
        Ok(update)
    }

    /// The update's bytes from `offset` on.
    pub fn payload(
        &mut self,
        trainer: &Trainer,
        cache: &mut dyn Cache,
        offset: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        upload.read(trainer, &mut StoredModel(cache), offset, out)
    }

    fn is_quantized(&self) -> bool {
        matches!(self.rule.quantizer(), Ok(Some(_)))
    }
}

fn keeps_state(trainer: &Trainer) -> bool {
    trainer.training().keeps_state() && trainer.vector_len(Vector::State) > 0
}

pub(super) fn has_personal(trainer: &Trainer) -> bool {
    cfg!(feature = "personal") && trainer.shared_len() < trainer.vector_len(Vector::Weights)
}

/// The θ that a quantised round has stored. No offer's rule reads another vector.
struct StoredModel<'a>(&'a mut dyn Cache);

impl RoundStart for StoredModel<'_> {
    fn read(&mut self, _: StartVector, offset: usize, out: &mut [f32]) -> Result<()> {
        self.0.read(Part::Weights, offset, out)
    }

    fn has_controls(&self) -> bool {
        false
    }
}
