//! The device's work in one round, between the transfers.

use super::Action;
#[cfg(feature = "budget")]
use super::cache::Spending;
use super::cache::{Cache, Holder, Kept, Tag};
use super::saves::Saves;
use crate::federation::RuleKind;
use crate::link::wire::{Field, Fields, Offer, Outgoing};
use crate::link::{Part, Saving, Source, Stamp};
use crate::{ClientRule, Error, Result, RoundStart, StartVector, Trainer, Turn, Upload, Vector};

const NO_BUDGET: Error = if cfg!(feature = "budget") {
    Error::Order { rule: "a round whose noise the device adds needs a `Budget`" }
} else {
    Error::Feature { name: "budget" }
};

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
    /// Where the committed residual is stored. Without one it is zero.
    residual: Option<Part>,
    /// Whether only the coordinator clips, as θ cannot be stored.
    leaves_clipping: bool,
    /// Whether the correction's state has to be fetched.
    pub lacks_correction: bool,
    /// The candidate of the save that is under way, or none yet for the round's start.
    saving: Option<(Tag, Saving)>,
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
            residual: None,
            leaves_clipping: false,
            lacks_correction: false,
            saving: None,
        }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { run: self.holder.run, round: self.turn.round }
    }

    /// The fields that every message of this round has.
    pub fn fields(&self) -> Fields {
        Fields::of_turn(self.holder.run, self.turn.client, self.turn.round)
    }

    /// Takes the offer's settings, or refuses them if this device cannot follow them. It was built with those
    /// `class_weights`.
    #[inline(never)]
    pub fn configure(
        &mut self,
        offer: &Offer,
        trainer: &mut Trainer,
        rows: usize,
        class_weights: &'static [f32],
        cache: &mut dyn Cache,
    ) -> Result<()> {
        self.rule = offer.rule()?;
        if cfg!(feature = "privacy") && self.leaves_clipping {
            self.rule = self.rule.private(0.0, 0.0);
        }
        if self.rule.noise().is_some() && !has_budget(cache) {
            return Err(NO_BUDGET);
        }
        // Under noise, whether the settings fit must not tell how many rows there are.
        let training =
            offer.training(trainer.training(), if self.adds_noise() { usize::MAX } else { rows })?;
        let training = offer.weighted(training, class_weights)?;
        match trainer.set_training(training) {
            Err(Error::ShortBuffer { .. }) if self.adds_noise() => {
                trainer.set_training(training.batch(trainer.training().batch_size()))?
            }
            outcome => outcome?,
        }
        if let Some(scale) = self.rule.correction_scale() {
            trainer.set_correction_scale(scale)?;
        }
        if self.needs_store(trainer) { cache.require() } else { Ok(()) }
    }

    /// Whether the store is more than a cache in this round.
    pub fn needs_store(&self, trainer: &Trainer) -> bool {
        self.is_packed()
            || self.adds_noise()
            || trainer.keeps_optimizer_state()
            || trainer.has_personal_weights()
    }

    #[inline(always)]
    pub fn adds_noise(&self) -> bool {
        cfg!(feature = "budget") && self.rule.noise().is_some()
    }

    /// Loads the personal weights, and tells whether the store had them.
    #[cfg(feature = "personal")]
    pub fn load_personal(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<bool> {
        self.personal = self.holder.load(cache, trainer, Kept::Personal)?;
        Ok(self.personal.is_some())
    }

    /// Finds the residual of a sparse round, and tells whether it is lost.
    #[cfg(feature = "sparse")]
    #[inline(never)]
    pub fn find_residual(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<bool> {
        if self.rule.top().is_none() {
            return Ok(false);
        }
        self.residual = self.holder.load(cache, trainer, Kept::Residual)?;
        Ok(self.holder.accepted.round > 0 && self.residual.is_none())
    }

    /// Once the weights are θ: loads what the store has of the client's state, and tells whether the optimiser's is lost.
    #[inline(never)]
    pub fn load(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache, saves: &mut Saves) -> Result<bool> {
        trainer.clear(Vector::Correction);
        trainer.clear(Vector::State);
        let has_history = self.holder.accepted.round > 0;
        self.lacks_correction = match self.rule.kind() {
            RuleKind::Plain | RuleKind::FedProx(_) => false,
            RuleKind::FedDyn(_) => {
                has_history && self.holder.load(cache, trainer, Kept::Correction)?.is_none()
            }
            RuleKind::Scaffold | RuleKind::Sent(_) => true,
        };
        if trainer.keeps_optimizer_state() {
            self.kept = self.holder.load(cache, trainer, Kept::State)?;
        }
        self.leaves_clipping = self.may_leave_clipping() && !(cache.exists() && saves.may_begin);
        let lacks_model = self.stores_model() && !cache.holds(Part::Weights, Source::Shared(trainer));
        // A save ahead of the training finds a worn slot out in time. If it passes, the candidate gets the other slot.
        let tries_slot = saves.has_failed && self.needs_store(trainer);
        if lacks_model || tries_slot {
            self.begin_save(Tag::default(), saves);
        }
        Ok(trainer.keeps_optimizer_state() && has_history && self.kept.is_none())
    }

    /// After the save that `load` began has failed: goes on without θ if the round can, and gives what there is to report.
    #[inline(always)]
    pub fn do_without_model(&mut self, trainer: &Trainer, error: Error) -> Result<Option<Action>> {
        let lacks_room = matches!(error, Error::ShortBuffer { .. });
        if !self.may_leave_clipping() || (self.needs_store(trainer) && !lacks_room) {
            return Err(error);
        }
        self.leaves_clipping = true;
        Ok((!lacks_room).then_some(Action::StoreFailed))
    }

    /// Once the correction vector is the client's state: starts to train.
    #[inline(never)]
    pub fn begin(&mut self, trainer: &mut Trainer, rows: usize, cache: &mut dyn Cache) -> Result<()> {
        self.rows = rows;
        self.rule.begin(trainer, self.turn, rows, &mut StoredStart { cache, residual: self.residual })
    }

    /// Makes it the turn of a client without rows.
    #[cfg(feature = "budget")]
    #[inline(never)]
    pub fn discard_training(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<()> {
        cache.load(Part::Weights, trainer, Vector::Weights)?;
        self.begin(trainer, 0, cache)
    }

    /// After training: ends the turn.
    #[inline(never)]
    pub fn finish(&mut self, trainer: &mut Trainer, cache: &mut dyn Cache) -> Result<()> {
        let upload = self.rule.finish(trainer, &mut StoredStart { cache, residual: self.residual });
        #[cfg(feature = "budget")]
        if let Some(budget) = cache.budget() {
            budget.end();
        }
        self.upload = match upload {
            Err(Error::BadState { .. } | Error::BadUpdate { .. }) => None,
            upload => Some(upload?),
        };
        Ok(())
    }

    /// The update of a trainer whose turn is finished, or else one that declines. It is [unread](Outgoing::unread).
    pub fn update(&self, trainer: Option<&Trainer>) -> Outgoing {
        let mut fields = self.fields();
        let Some(trainer) = trainer else { return Outgoing::unread(fields, 0) };
        if self.adds_noise() {
            // The least that a coordinator takes.
            fields[Field::Rows] = 1;
            fields[Field::Steps] = 1;
        } else {
            fields[Field::Rows] = self.rows as u64;
            fields[Field::Steps] = trainer.training().steps_over(self.rows as u32);
            fields[Field::Trained] = trainer.losses().rows();
            fields[Field::LossSum] = trainer.losses().total().to_bits().into();
        }
        Outgoing::unread(fields, self.upload.as_ref().map_or(0, Upload::bytes_len))
    }

    /// Begins to store the state that holds if the update with that checksum is accepted.
    #[inline(never)]
    pub fn begin_candidate(&mut self, receipt: u64, trainer: &Trainer, cache: &dyn Cache, saves: &mut Saves) {
        if self.upload.is_none() {
            // Rows without weights are rejected, as the simulator rejects this update.
            return;
        }
        let candidate = Tag { round: self.turn.round, receipt };
        // A round that is offered again gives the same update, unless the rows have changed.
        let is_stored = cache.record() == Ok(self.holder.record(candidate));
        let caches = self.rule.keeps_state() && cache.exists() && saves.may_begin;
        if !is_stored
            && (caches
                || self.rule.top().is_some()
                || trainer.keeps_optimizer_state()
                || trainer.has_personal_weights())
        {
            self.begin_save(candidate, saves);
        }
    }

    fn begin_save(&mut self, candidate: Tag, saves: &mut Saves) {
        saves.count();
        self.saving = Some((candidate, Saving::new()));
    }

    /// What a slot gets: θ and the candidate's parts, if it `has_candidate`, beside what is committed. The old
    /// correction is not kept: if this round's update does not count, it is fetched again.
    #[inline(never)] // Its frame is off the stack while the store works.
    #[cfg_attr(not(feature = "sparse"), expect(unused_variables))]
    fn slot_parts<'a>(
        &self,
        has_candidate: bool,
        trainer: &'a Trainer,
        upload: Option<&'a Upload>,
    ) -> [(Part, Source<'a>); if cfg!(feature = "sparse") { 8 } else { 6 }] {
        let model = match has_candidate {
            true => self.is_packed().then_some(Source::Stored(Part::Weights)),
            false => self.stores_model().then_some(Source::Shared(trainer)),
        };
        let candidate = |is_kept: bool, source| (has_candidate && is_kept).then_some(source);
        [
            part(Part::Weights, model),
            part(Part::State, self.kept.map(Source::Stored)),
            part(
                Part::CandidateCorrection,
                candidate(self.rule.keeps_state(), Source::Trainer(trainer, Vector::Correction)),
            ),
            part(
                Part::CandidateState,
                candidate(trainer.keeps_optimizer_state(), Source::Trainer(trainer, Vector::State)),
            ),
            part(Part::Personal, self.personal.map(Source::Stored)),
            part(Part::CandidatePersonal, candidate(true, Source::Personal(trainer))),
            #[cfg(feature = "sparse")]
            part(Part::Residual, self.residual.map(Source::Stored)),
            #[cfg(feature = "sparse")]
            part(
                Part::CandidateResidual,
                upload.and_then(|upload| {
                    candidate(self.rule.top().is_some(), Source::Residual(trainer, upload))
                }),
            ),
        ]
    }

    /// Does a step of any save that `load` or `begin_candidate` has begun, and tells whether more is to do.
    #[inline(never)]
    pub fn save_step(&mut self, trainer: &Trainer, cache: &mut dyn Cache, saves: &mut Saves) -> Result<bool> {
        let has_candidate = self.saving.as_ref().is_some_and(|(candidate, _)| candidate.round > 0);
        let parts = self.slot_parts(has_candidate, trainer, self.upload.as_ref());
        let Some((candidate, saving)) = &mut self.saving else { return Ok(false) };
        let outcome = cache.save_step(saving, self.holder.record(*candidate), &parts);
        saves.has_failed |= outcome.is_err();
        if !matches!(outcome, Ok(true)) {
            self.saving = None;
        }
        if matches!(outcome, Ok(false)) {
            self.kept = self.kept.and(Some(Part::State));
            self.personal = self.personal.and(Some(Part::Personal));
            self.residual = self.residual.and(Some(Part::Residual));
        }
        outcome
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
        upload.read(trainer, &mut StoredStart { cache, residual: None }, offset, out)
    }

    /// Whether the upload's bytes are worked out from θ, for as long as it lasts.
    fn is_packed(&self) -> bool {
        self.rule.private(0.0, 0.0).needs_model()
    }

    /// Whether θ would serve only for a clip, which the coordinator does again.
    #[inline(always)]
    fn may_leave_clipping(&self) -> bool {
        self.rule.clip().is_some() && self.rule.noise().is_none() && !self.is_packed()
    }

    fn stores_model(&self) -> bool {
        self.rule.needs_model() && !(cfg!(feature = "privacy") && self.leaves_clipping)
    }
}

#[inline(always)]
fn part(part: Part, source: Option<Source>) -> (Part, Source) {
    (part, source.unwrap_or(Source::Slice(&[])))
}

#[cfg_attr(not(feature = "budget"), expect(unused_variables))]
fn has_budget(cache: &mut dyn Cache) -> bool {
    #[cfg(feature = "budget")]
    return cache.budget().is_some();
    #[cfg(not(feature = "budget"))]
    false
}

#[cfg(feature = "budget")]
pub(super) fn budget_of(cache: &mut dyn Cache) -> Result<&mut dyn Spending> {
    cache.budget().ok_or(NO_BUDGET)
}

/// The θ that a round has stored, and any residual. No offer's rule reads another vector.
struct StoredStart<'a> {
    cache: &'a mut dyn Cache,
    residual: Option<Part>,
}

impl RoundStart for StoredStart<'_> {
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> Result<()> {
        let is_residual = cfg!(feature = "sparse") && vector == StartVector::Residual;
        let Some(part) = (if is_residual { self.residual } else { Some(Part::Weights) }) else {
            out.fill(0.0);
            return Ok(());
        };
        self.cache.read(part, offset, out)
    }

    #[cfg(feature = "budget")]
    fn random(&mut self, words: &mut [u32]) -> Result<()> {
        budget_of(self.cache)?.random(words)
    }

    fn has_controls(&self) -> bool {
        false
    }
}
