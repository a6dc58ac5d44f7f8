//! What a device keeps between rounds, and how it knows which of it counts.

#[cfg(feature = "budget")]
use super::Action;
use crate::link::{Flash, Part, Record, Saving, Source, Store};
use crate::{Error, Result, Trainer, Vector};

/// Where a [`Client`](super::Client) keeps its state: a [`Store`] that it has to itself, or `()` for nowhere.
///
/// With `()` it fetches its correction state in every round. It then declines rounds that keep the optimiser's
/// state or train personal layers, and quantised or sparse ones, which need θ again after training. Where the
/// coordinator adds a private round's noise, it also leaves the clipping to the coordinator.
///
/// A device that adds its own noise gives `Budget::with` of its store.
pub trait Cache: sealed::Slots {}

impl<F: Flash> Cache for Store<F> {}
impl Cache for () {}
#[cfg(feature = "budget")]
impl Cache for Budgeted<'_> {}

#[cfg(feature = "budget")]
pub(in crate::link) use sealed::Spending;

/// A store and a budget as one [`Cache`], from [`Budget::with`](super::Budget::with).
#[cfg(feature = "budget")]
pub struct Budgeted<'a> {
    pub(super) store: &'a mut dyn Cache,
    pub(super) budget: &'a mut dyn Spending,
}

#[cfg(feature = "budget")]
impl core::fmt::Debug for Budgeted<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Budgeted")
    }
}

mod sealed {
    use super::*;

    const NO_STORE: Error =
        Error::Order { rule: "`keep_state`, personal layers, noise and packed uploads need a store" };

    pub trait Slots {
        fn exists(&self) -> bool {
            false
        }
        fn record(&self) -> Result<Record> {
            Err(Error::NothingStored)
        }
        fn load(&mut self, _: Part, _: &mut Trainer, _: Vector) -> Result<()> {
            Err(NO_STORE)
        }
        #[cfg(feature = "personal")]
        fn load_personal(&mut self, _: Part, _: &mut Trainer) -> Result<()> {
            Err(NO_STORE)
        }
        fn read(&mut self, _: Part, _: usize, _: &mut [f32]) -> Result<()> {
            Err(NO_STORE)
        }
        fn holds(&mut self, _: Part, _: Source) -> bool {
            false
        }
        fn save_step(&mut self, _: &mut Saving, _: Record, _: &[(Part, Source)]) -> Result<bool> {
            Err(NO_STORE)
        }
        /// Refuses a part that is not whole, or not of that length.
        #[cfg(feature = "sparse")]
        fn check(&mut self, _: Part, _: usize) -> Result<()> {
            Err(NO_STORE)
        }
        #[cfg(feature = "budget")]
        fn budget(&mut self) -> Option<&mut dyn Spending> {
            None
        }
        fn require(&self) -> Result<()> {
            if self.exists() { Ok(()) } else { Err(NO_STORE) }
        }
    }

    impl Slots for () {}

    impl<F: Flash> Slots for Store<F> {
        fn exists(&self) -> bool {
            true
        }
        fn record(&self) -> Result<Record> {
            Store::record(self)
        }
        fn load(&mut self, part: Part, trainer: &mut Trainer, vector: Vector) -> Result<()> {
            Store::load(self, part, trainer, vector)
        }
        #[cfg(feature = "personal")]
        fn load_personal(&mut self, part: Part, trainer: &mut Trainer) -> Result<()> {
            Store::load_personal(self, part, trainer)
        }
        fn read(&mut self, part: Part, offset: usize, out: &mut [f32]) -> Result<()> {
            Store::read(self, part, offset, out)
        }
        fn holds(&mut self, part: Part, source: Source) -> bool {
            Store::holds(self, part, source)
        }
        fn save_step(
            &mut self,
            saving: &mut Saving,
            record: Record,
            parts: &[(Part, Source)],
        ) -> Result<bool> {
            Store::save_step(self, saving, record, parts)
        }
        #[cfg(feature = "sparse")]
        fn check(&mut self, part: Part, len: usize) -> Result<()> {
            Error::check_length("elements of a stored part", len, self.part_len(part)?)?;
            self.verify(part)
        }
    }

    /// What a client asks of its budget. Behind a pointer, so that a client without one links no cipher.
    #[cfg(feature = "budget")]
    pub trait Spending {
        /// Why it does not allow a round with that multiplier, if it does not.
        fn refusal(&mut self, noise: f32) -> Result<Option<Action>>;
        /// Draws the key of one upload's noise, and begins to count that upload.
        fn begin(&mut self) -> Result<()>;
        /// Does a step of counting it, and tells whether more is to do.
        fn step(&mut self) -> Result<bool>;
        fn random(&mut self, words: &mut [u32]) -> Result<()>;
        /// Forgets the key.
        fn end(&mut self);
    }

    #[cfg(feature = "budget")]
    impl Slots for Budgeted<'_> {
        fn exists(&self) -> bool {
            self.store.exists()
        }
        fn record(&self) -> Result<Record> {
            self.store.record()
        }
        fn load(&mut self, part: Part, trainer: &mut Trainer, vector: Vector) -> Result<()> {
            self.store.load(part, trainer, vector)
        }
        #[cfg(feature = "personal")]
        fn load_personal(&mut self, part: Part, trainer: &mut Trainer) -> Result<()> {
            self.store.load_personal(part, trainer)
        }
        fn read(&mut self, part: Part, offset: usize, out: &mut [f32]) -> Result<()> {
            self.store.read(part, offset, out)
        }
        fn holds(&mut self, part: Part, source: Source) -> bool {
            self.store.holds(part, source)
        }
        fn save_step(
            &mut self,
            saving: &mut Saving,
            record: Record,
            parts: &[(Part, Source)],
        ) -> Result<bool> {
            self.store.save_step(saving, record, parts)
        }
        #[cfg(feature = "sparse")]
        fn check(&mut self, part: Part, len: usize) -> Result<()> {
            self.store.check(part, len)
        }
        fn budget(&mut self) -> Option<&mut dyn Spending> {
            Some(self.budget)
        }
    }
}

/// Names the state that an update leads to. The round alone would not: a device that is reset trains a round
/// again, perhaps on other rows, and either upload may be the one that counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tag {
    pub round: u32,
    pub receipt: u64,
}

/// What a client carries from one round to the next.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kept {
    Correction,
    State,
    #[cfg(feature = "personal")]
    Personal,
    /// It stays in the store, and is only verified.
    #[cfg(feature = "sparse")]
    Residual,
}

/// One client's stored state, as an offer sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    pub run: u64,
    pub client: u32,
    /// Its last accepted update.
    pub accepted: Tag,
}

impl Holder {
    /// Loads what the last accepted update led to, and gives the part that held it.
    ///
    /// Gives `None` if the store does not have it whole, or if no update was accepted yet.
    pub fn load(&self, cache: &mut dyn Cache, trainer: &mut Trainer, kept: Kept) -> Result<Option<Part>> {
        let record =
            cache.record().ok().filter(|record| (record.run, record.client) == (self.run, self.client));
        let Some(record) = record.filter(|_| self.accepted.round > 0) else { return Ok(None) };
        let receipts = u128::from_le_bytes(record.extra);
        let committed = Tag { round: record.round, receipt: receipts as u64 };
        let candidate = Tag { round: record.candidate_round, receipt: (receipts >> 64) as u64 };
        let part = match kept {
            Kept::Correction if candidate == self.accepted => Part::CandidateCorrection,
            Kept::State if candidate == self.accepted => Part::CandidateState,
            Kept::State if committed == self.accepted => Part::State,
            #[cfg(feature = "personal")]
            Kept::Personal if candidate == self.accepted => Part::CandidatePersonal,
            #[cfg(feature = "personal")]
            Kept::Personal if committed == self.accepted => Part::Personal,
            #[cfg(feature = "sparse")]
            Kept::Residual if candidate == self.accepted => Part::CandidateResidual,
            #[cfg(feature = "sparse")]
            Kept::Residual if committed == self.accepted => Part::Residual,
            _ => return Ok(None),
        };
        let loaded = match kept {
            Kept::Correction => cache.load(part, trainer, Vector::Correction),
            Kept::State => cache.load(part, trainer, Vector::State),
            #[cfg(feature = "personal")]
            Kept::Personal => cache.load_personal(part, trainer),
            #[cfg(feature = "sparse")]
            Kept::Residual => cache.check(part, trainer.shared_len()),
        };
        match loaded {
            Ok(()) => Ok(Some(part)),
            Err(Error::Damaged { .. } | Error::Length { .. }) => Ok(None),
            // The coordinator has the correction too.
            Err(Error::Flash { .. }) if matches!(kept, Kept::Correction) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The record of a slot that has that candidate.
    pub fn record(&self, candidate: Tag) -> Record {
        let mut record = Record::new(self.run, self.client, self.accepted.round);
        record.candidate_round = candidate.round;
        record.extra =
            (u128::from(self.accepted.receipt) | u128::from(candidate.receipt) << 64).to_le_bytes();
        record
    }
}
