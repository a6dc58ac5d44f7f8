//! What a host holds private rounds to, and where it counts its uploads.

use std::path::Path;

use fedkern::link::{Action, Budget, Cache, NoiseSource};

use super::{Random, random};
use crate::base::disk::{Directory, Lock};
use crate::base::{Error, Result};
use crate::experiment::{Guarantee, Setup};
use crate::fleet::flash::HostFlash;
use crate::round::Accountant;

const COUNT_FILE: &str = "budget.bin";
const LOCK_FILE: &str = "budget.lock";

/// What a device's own experiment allows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub uploads: u32,
    pub least_noise: f32,
    pub delta: f64,
}

impl Terms {
    /// Only an experiment with `where = "device"` has any.
    pub fn of(setup: &Setup) -> Option<Self> {
        let privacy = setup.uplink.privacy.as_ref().filter(|privacy| privacy.device_noise > 0.0)?;
        Some(Self {
            uploads: setup.experiment().rounds,
            least_noise: privacy.device_noise,
            delta: privacy.delta,
        })
    }

    /// Why a round was declined with that action.
    pub fn reason(&self, action: Action) -> String {
        let Self { uploads, least_noise, .. } = self;
        match action {
            Action::BudgetSpent => {
                format!(
                    "the budget of {uploads} uploads is spent, so rounds are declined; --budget raises it"
                )
            }
            _ => format!(
                "the round is declined, as this device must add noise of at least {least_noise} itself"
            ),
        }
    }
}

/// A host's noise, under its terms if it has any.
pub(super) enum HostNoise {
    Limited { budget: Budget<HostFlash, Random>, _lock: Option<Lock> },
    Unlimited(NoiseSource<Random>),
}

impl HostNoise {
    /// The count is in that folder, or else in memory. It refuses one that is damaged, and says what is spent.
    pub fn open(terms: Option<Terms>, folder: Option<&Path>, notes: &dyn Fn(&str)) -> Result<Self> {
        let Some(Terms { uploads, least_noise, delta }) = terms else {
            return Ok(Self::Unlimited(NoiseSource::new(random)));
        };
        // Two processes would each count from the same number.
        let lock = folder.map(|folder| Directory::open(folder)?.lock(LOCK_FILE)).transpose()?.flatten();
        let file = folder.map(|folder| folder.join(COUNT_FILE));
        let damaged = |cause: &dyn std::fmt::Display| {
            let path = file.as_deref().unwrap_or(Path::new(COUNT_FILE)).display();
            Error::fleet(format_args!(
                "{path}: {cause}; without it this device cannot tell what it has spent"
            ))
        };
        let flash = HostFlash::of_budget(file.clone())?.ok_or_else(|| damaged(&"it has the wrong length"))?;
        let region = flash.region();
        let mut budget = Budget::open(flash, region, uploads, least_noise, random as Random)
            .map_err(|error| damaged(&error))?;
        let spent = budget.spent().map_err(|error| damaged(&error))?;
        let epsilon = Guarantee::rounded_up(Accountant::new(1.0, least_noise.into(), delta).epsilon(uploads));
        notes(&format!(
            "{spent} of {uploads} uploads are spent, and each has noise of at least {least_noise}; all of them come to \
             an epsilon of {epsilon} at a delta of {delta:e}"
        ));
        if folder.is_none() {
            notes("without --state, the count of uploads does not outlast this process");
        } else if lock.is_none() {
            notes(
                "this file system has no locks, so a second process with this --state could spend the budget again",
            );
        }
        Ok(Self::Limited { budget, _lock: lock })
    }

    /// Gives `poll` the cache of that store and this noise.
    pub fn with<T>(&mut self, store: &mut dyn Cache, poll: impl FnOnce(&mut dyn Cache) -> T) -> T {
        match self {
            Self::Limited { budget, .. } => poll(&mut budget.with(store)),
            Self::Unlimited(source) => poll(&mut source.with(store)),
        }
    }
}
