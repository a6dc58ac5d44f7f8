//! The numbers that messages carry, and a round's settings as such numbers.

use core::ops::{Index, IndexMut, Range};

use crate::federation::RuleKind;
use crate::train::{Length, Weighting};
use crate::{ClientRule, Digest, Error, Loss, Optimizer, OptimizerKind, Result, Training};

/// A field's tag. Its value is an unsigned number, or the bits of an `f32` where that is said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The run.
    Run = 2,
    /// The client's number.
    Client,
    /// The round. An offer without one has no work.
    Round,
    /// Bytes 0 to 7 of the device's id.
    IdLow,
    /// Bytes 8 to 15 of the device's id.
    IdHigh,
    /// The model's fingerprint.
    Fingerprint,
    /// The device's arithmetic version.
    Arithmetic,
    /// One more than the client number that the device asks for.
    Wish,
    /// 1 if the device leaves the run.
    Retire,
    /// The checksum of the hello that an offer answers.
    Echo,
    /// Milliseconds to sleep once this offer is dealt with.
    Wait,
    /// The last round in which the client's update was accepted.
    Accepted,
    /// That update's checksum.
    Receipt,
    /// 1 if the run is over, and the round's model is its result.
    Final,
    /// The experiment's seed.
    Seed,
    /// Cross-entropy is 0, the squared error 1, and binary cross-entropy 2.
    Loss,
    /// SGD is 0, Adam 1, and AdamW 2.
    Optimizer,
    /// The round's learning rate, an `f32`.
    Rate,
    /// The momentum, an `f32`.
    Momentum,
    /// The weight decay, an `f32`.
    WeightDecay,
    /// The norm to clip to, an `f32`, or 0 for none.
    Clip,
    /// The rows in a batch.
    Batch,
    /// The passes to make, or 0 to go by steps.
    Epochs,
    /// In an offer, the batches to train on. In an update, those that were trained on.
    Steps,
    /// Shuffle is 1, drop the last batch 2, and keep the optimiser's state 4.
    Flags,
    /// The correction's scale, an `f32`.
    Pull,
    /// A [`StateSource`].
    State,
    /// The quantiser's levels, or 0 for a plain upload.
    Levels,
    /// The quantiser's bucket.
    Bucket,
    /// The rows that the device holds.
    Rows,
    /// The rows that it trained on, each counted as often as it came up.
    Trained,
    /// The sum of their losses, an `f32`.
    LossSum,
    /// 0 without class weights, 1 if they are balanced, and else the checksum of their list.
    Weighting,
    /// The [`Status`](super::Status) with which an offer refuses its hello, where a stop would not do.
    Refusal,
    /// The round whose model a device that follows the run may fetch.
    Current,
    /// How many changes a sparse upload has, or 0 for all.
    Top,
    /// The multiplier of the noise that the device adds, an `f32`.
    Noise,
    /// A number that changes whenever the device is reset. From here on the tags are optional ones.
    Boot = 144,
    /// 1 if the device asks for [`Current`](Self::Current).
    Follow,
    /// The bound on the update's norm, an `f32`. Without [`Noise`](Self::Noise) the coordinator enforces it too.
    Bound,
}

/// Where a device gets the `s` of its correction `a·w − c`, in which `c = fma(a, θ, s)` and `a` is [`Field::Pull`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StateSource {
    /// It is zero.
    Zero,
    /// It is fetched in every round.
    Fetched,
    /// It is FedDyn's gₖ, which the device can also work out and keep.
    Cached,
}

const REQUIRED_TAGS: Range<u8> = Field::Run as u8..Field::Noise as u8 + 1;
const OPTIONAL_TAGS: Range<u8> = Field::Boot as u8..Field::Bound as u8 + 1;
const REQUIRED_COUNT: u8 = REQUIRED_TAGS.end - REQUIRED_TAGS.start;
const COUNT: usize = (REQUIRED_COUNT + OPTIONAL_TAGS.end - OPTIONAL_TAGS.start) as usize;

const LOSSES: [Loss; 3] = [Loss::CrossEntropy, Loss::Mse, Loss::BceWithLogits];
const SHUFFLE: u64 = 1;
const DROP_LAST: u64 = 2;
const KEEP_STATE: u64 = 4;
const BALANCED: u64 = 1;

/// A value for each [`Field`]. One that is 0 is not sent, and one that was not sent is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields([u64; COUNT]);

impl Fields {
    /// All zero.
    pub const EMPTY: Self = Self([0; COUNT]);

    /// The same, with one field set.
    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self[field] = value.into();
        self
    }

    /// Only the run, the client and the round.
    pub fn of_turn(run: u64, client: u32, round: u32) -> Self {
        Self::EMPTY.with(Field::Run, run).with(Field::Client, client).with(Field::Round, round)
    }

    /// A field that counts something, or `u32::MAX` if it is more.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn count(&self, field: Field) -> u32 {
        self[field].try_into().unwrap_or(u32::MAX)
    }

    /// A field that is an `f32`.
    pub fn float(&self, field: Field) -> f32 {
        f32::from_bits(self.count(field))
    }

    /// The device's id.
    pub fn id(&self) -> [u8; 16] {
        (u128::from(self[Field::IdLow]) | u128::from(self[Field::IdHigh]) << 64).to_le_bytes()
    }

    /// The same, with a device's id.
    pub fn with_id(self, id: [u8; 16]) -> Self {
        let id = u128::from_le_bytes(id);
        self.with(Field::IdLow, id as u64).with(Field::IdHigh, (id >> 64) as u64)
    }

    /// The same, with the settings of that round. How a device lays out its memory is not among them.
    pub fn with_training(self, training: &Training, round: u32) -> Self {
        let optimizer = training.optimizer_in(round);
        let settings = optimizer.settings();
        let flag = |set: bool, flag: u64| if set { flag } else { 0 };
        let flags = flag(training.shuffle, SHUFFLE)
            | flag(training.drop_last, DROP_LAST)
            | flag(training.keeps_state(), KEEP_STATE);
        let (length, count) = match training.length {
            Length::Epochs(epochs) => (Field::Epochs, epochs),
            Length::Steps(steps) => (Field::Steps, steps),
        };
        let loss: u8 = match training.loss() {
            Loss::CrossEntropy => 0,
            Loss::Mse => 1,
            Loss::BceWithLogits => 2,
        };
        let kind: u8 = match settings.kind {
            OptimizerKind::Sgd => 0,
            OptimizerKind::Adam => 1,
            OptimizerKind::AdamW => 2,
        };
        self.with(Field::Loss, loss)
            .with(Field::Optimizer, kind)
            .with(Field::Rate, optimizer.learning_rate().to_bits())
            .with(Field::Momentum, settings.momentum.to_bits())
            .with(Field::WeightDecay, settings.weight_decay.to_bits())
            .with(Field::Clip, settings.clip.map_or(0, f32::to_bits))
            .with(Field::Batch, training.batch_size() as u64)
            .with(length, count)
            .with(Field::Flags, flags)
            .with(Field::Weighting, weighting_code(training.weighting()))
    }

    /// An offer's settings, for a device that was built with its `own` and holds that many `rows`.
    pub(crate) fn training(&self, own: &Training, rows: usize) -> Result<Training> {
        let optimizers = [Optimizer::sgd, Optimizer::adam, Optimizer::adamw];
        let optimizer = self.choice(Field::Optimizer, "the offer's optimiser", optimizers)?;
        let optimizer = optimizer(self.float(Field::Rate))
            .momentum(self.float(Field::Momentum))
            .weight_decay(self.float(Field::WeightDecay));
        let flags = self.choice(Field::Flags, "the offer's flags", [0, 1, 2, 3, 4, 5, 6, 7])?;
        let mut training = own
            .at_constant_rate()
            // A batch that is larger than the data trains as one of the data's size does.
            .batch(rows.min(self.count(Field::Batch) as usize))
            .shuffle(flags & SHUFFLE != 0)
            .drop_last(flags & DROP_LAST != 0)
            .keep_state(flags & KEEP_STATE != 0);
        training.loss = self.choice(Field::Loss, "the offer's loss", LOSSES)?;
        training.optimizer =
            if self[Field::Clip] == 0 { optimizer } else { optimizer.clip(self.float(Field::Clip)) };
        Ok(match self.count(Field::Epochs) {
            0 => training.steps(self.count(Field::Steps)),
            epochs => training.epochs(epochs),
        })
    }

    /// The same `training` with the offer's class weights. A list of them must be the device's `own`.
    #[cfg_attr(not(feature = "class-weights"), expect(unused_variables))]
    pub(crate) fn weighted(&self, training: Training, own: &'static [f32]) -> Result<Training> {
        match self[Field::Weighting] {
            #[cfg(feature = "class-weights")]
            code @ (0 | BALANCED) => Ok(training.class_weights(&[]).balanced(code == BALANCED)),
            #[cfg(feature = "class-weights")]
            code if code == weighting_code(Weighting::Given(own)) => Ok(training.class_weights(own)),
            #[cfg(not(feature = "class-weights"))]
            0 => Ok(training),
            _ => Err(Error::Order {
                rule: "the offer's class weights must be those that the device was built with",
            }),
        }
    }

    /// The same, with what a device is to do under that rule.
    #[doc(hidden)] // For the coordinator.
    pub fn with_rule(self, rule: &ClientRule) -> Result<Self> {
        let source = match rule.kind() {
            RuleKind::Plain | RuleKind::FedProx(_) => StateSource::Zero,
            RuleKind::FedDyn(_) => StateSource::Cached,
            RuleKind::Scaffold | RuleKind::Sent(_) => StateSource::Fetched,
        };
        let quantizer = rule.quantizer()?;
        Ok(self
            .with(Field::Pull, rule.correction_scale().unwrap_or(0.0).to_bits())
            .with(Field::State, source as u8)
            .with(Field::Levels, quantizer.map_or(0, |quantizer| quantizer.levels()))
            .with(Field::Bucket, quantizer.map_or(0, |quantizer| quantizer.bucket() as u64))
            .with(Field::Top, rule.top().unwrap_or(0) as u64)
            .with(Field::Bound, rule.clip().map_or(0, f32::to_bits))
            .with(Field::Noise, rule.noise().map_or(0, f32::to_bits)))
    }

    /// What an offer has a device do.
    pub(crate) fn rule(&self) -> Result<ClientRule> {
        let sources = [StateSource::Zero, StateSource::Fetched, StateSource::Cached];
        let scale = self.float(Field::Pull);
        let kind = match self.choice(Field::State, "the offer's source of state", sources)? {
            StateSource::Zero if scale == 0.0 => RuleKind::Plain,
            StateSource::Zero => RuleKind::FedProx(scale),
            StateSource::Fetched => RuleKind::Sent(scale),
            StateSource::Cached => RuleKind::FedDyn(scale),
        };
        let rule =
            ClientRule::of(kind).quantized(self.count(Field::Levels), self.count(Field::Bucket) as usize);
        let rule = rule
            .sparse(self.count(Field::Top) as usize)
            .private(self.float(Field::Bound), self.float(Field::Noise));
        rule.check_settings()?;
        Ok(rule)
    }

    fn choice<T: Copy, const N: usize>(&self, field: Field, name: &'static str, all: [T; N]) -> Result<T> {
        let code = self.count(field);
        let unknown = Error::Setting { name, value: code as f32, rule: "one that this release knows" };
        all.get(code as usize).copied().ok_or(unknown)
    }

    pub(super) fn by_tag(&mut self, tag: u8) -> Option<&mut u64> {
        let is_known = REQUIRED_TAGS.contains(&tag) || OPTIONAL_TAGS.contains(&tag);
        self.0.get_mut(place_of(tag)).filter(|_| is_known)
    }

    /// Each field that is not zero: its tag, its length, and its bytes up to the highest that is not zero.
    pub(super) fn encode(&self, put: &mut dyn FnMut(u8)) {
        for (tag, value) in REQUIRED_TAGS.chain(OPTIONAL_TAGS).zip(&self.0).filter(|(_, value)| **value != 0)
        {
            let bytes = &value.to_le_bytes()[..8 - value.leading_zeros() as usize / 8];
            [tag, bytes.len() as u8].iter().chain(bytes).for_each(|&byte| put(byte));
        }
    }
}

/// Where a known tag's value lies: the optional ones follow the required ones.
#[inline]
const fn place_of(tag: u8) -> usize {
    let skipped =
        if tag < OPTIONAL_TAGS.start { REQUIRED_TAGS.start } else { OPTIONAL_TAGS.start - REQUIRED_COUNT };
    tag.wrapping_sub(skipped) as usize
}

fn weighting_code(weighting: Weighting) -> u64 {
    match weighting {
        Weighting::Equal => 0,
        Weighting::Balanced => BALANCED,
        Weighting::Given(weights) => {
            let mut digest = Digest::new();
            digest.update(weights);
            digest.finish()
        }
    }
}

impl Default for Fields {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Index<Field> for Fields {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.0[place_of(field as u8)]
    }
}

impl IndexMut<Field> for Fields {
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        &mut self.0[place_of(field as u8)]
    }
}
