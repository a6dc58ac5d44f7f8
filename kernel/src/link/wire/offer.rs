//! A round's settings as fields: how a coordinator writes them, and how a device reads them.

use core::ops::{Index, IndexMut};

use super::fields::{COUNT, place_of, saturated};
use super::{Field, Fields};
use crate::federation::RuleKind;
use crate::train::{Length, Weighting};
use crate::{ClientRule, Digest, Error, Loss, Optimizer, OptimizerKind, Result, Training};

const LOSSES: [Loss; 3] = [Loss::CrossEntropy, Loss::Mse, Loss::BceWithLogits];
const SHUFFLE: u64 = 1;
const DROP_LAST: u64 = 2;
const KEEP_STATE: u64 = 4;
const BALANCED: u64 = 1;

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

impl Fields {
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
}

/// What a device keeps of an offer while its round lasts, in half the room: each field as its [count](Fields::count).
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    counts: [u32; COUNT],
    /// The only setting that takes more bits.
    weighting: u64,
}

impl Offer {
    pub const NONE: Self = Self { counts: [0; COUNT], weighting: 0 };

    /// In place, it takes no room on the stack.
    pub fn take(&mut self, fields: &Fields) {
        self.counts.iter_mut().zip(&fields.0).for_each(|(count, &value)| *count = saturated(value));
        self.weighting = fields[Field::Weighting];
    }

    /// Whether one has come. Each echoes a hello.
    pub fn exists(&self) -> bool {
        self[Field::Echo] != 0
    }

    /// The multiplier of the noise that the device is to add, in a build that can.
    #[inline(always)]
    pub fn noise(&self) -> Option<f32> {
        Some(self.float(Field::Noise)).filter(|&noise| cfg!(feature = "budget") && noise > 0.0)
    }

    /// Its settings, for a device that was built with its `own` and holds that many `rows`.
    pub fn training(&self, own: &Training, rows: usize) -> Result<Training> {
        let optimizers = [Optimizer::sgd, Optimizer::adam, Optimizer::adamw];
        let optimizer = self.choice(Field::Optimizer, "the offer's optimiser", optimizers)?;
        let optimizer = optimizer(self.float(Field::Rate))
            .momentum(self.float(Field::Momentum))
            .weight_decay(self.float(Field::WeightDecay));
        let flags = self.choice(Field::Flags, "the offer's flags", [0, 1, 2, 3, 4, 5, 6, 7])?;
        let mut training = own
            .at_constant_rate()
            // A batch that is larger than the data trains as one of the data's size does.
            .batch(rows.min(self[Field::Batch] as usize))
            .shuffle(flags & SHUFFLE != 0)
            .drop_last(flags & DROP_LAST != 0)
            .keep_state(flags & KEEP_STATE != 0);
        training.loss = self.choice(Field::Loss, "the offer's loss", LOSSES)?;
        training.optimizer =
            if self[Field::Clip] == 0 { optimizer } else { optimizer.clip(self.float(Field::Clip)) };
        Ok(match self[Field::Epochs] {
            0 => training.steps(self[Field::Steps]),
            epochs => training.epochs(epochs),
        })
    }

    /// The same `training` with the offer's class weights. A list of them must be the device's `own`.
    #[cfg_attr(not(feature = "class-weights"), expect(unused_variables))]
    pub fn weighted(&self, training: Training, own: &'static [f32]) -> Result<Training> {
        match self.weighting {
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

    /// What it has a device do.
    pub fn rule(&self) -> Result<ClientRule> {
        let sources = [StateSource::Zero, StateSource::Fetched, StateSource::Cached];
        let scale = self.float(Field::Pull);
        let kind = match self.choice(Field::State, "the offer's source of state", sources)? {
            StateSource::Zero if scale == 0.0 => RuleKind::Plain,
            StateSource::Zero => RuleKind::FedProx(scale),
            StateSource::Fetched => RuleKind::Sent(scale),
            StateSource::Cached => RuleKind::FedDyn(scale),
        };
        let rule = ClientRule::of(kind).quantized(self[Field::Levels], self[Field::Bucket] as usize);
        // The coordinator clips too, so a build that cannot may leave it.
        let bound = if cfg!(feature = "privacy") { self.float(Field::Bound) } else { 0.0 };
        let rule = rule.sparse(self[Field::Top] as usize).private(bound, self.float(Field::Noise));
        rule.check_settings()?;
        Ok(rule)
    }

    fn choice<T: Copy, const N: usize>(&self, field: Field, name: &'static str, all: [T; N]) -> Result<T> {
        let code = self[field];
        let unknown = Error::Setting { name, value: code as f32, rule: "one that this release knows" };
        all.get(code as usize).copied().ok_or(unknown)
    }

    fn float(&self, field: Field) -> f32 {
        f32::from_bits(self[field])
    }
}

impl Index<Field> for Offer {
    type Output = u32;

    fn index(&self, field: Field) -> &u32 {
        &self.counts[place_of(field as u8)]
    }
}

impl IndexMut<Field> for Offer {
    fn index_mut(&mut self, field: Field) -> &mut u32 {
        &mut self.counts[place_of(field as u8)]
    }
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
