//! Differential privacy for whole clients: DP-FedAvg (McMahan et al., ICLR 2018).
//!
//! ```text
//! each client is drawn on its own → its update is clipped, twice → the sum gets noise → it is divided by `per_round`
//! ```

mod accountant;
mod secret;

pub(crate) use accountant::Accountant;
use fedkern::ExactSum;
use fedkern::backend::add_noise;
pub(crate) use secret::{Draws, Secret};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::algorithm::Updates;
use super::uplink::Population;
use crate::base::{Error, Result};

/// Sums are kept in multiples of 2⁻³², which a bound must lie far above.
const MIN_CLIP: f32 = 1e-6;
/// Its square must not underflow, in the accountant or on a device.
const MIN_NOISE: f64 = 1e-15;
/// No draw reaches ten deviations, so each then fits in a sum.
const MAX_DEVIATION: f64 = ExactSum::MAX_CHANGE as f64 / 16.0;

/// `[privacy]`: hides each client's part in the model. It needs `clip`, and one of `noise` and `epsilon`.
///
/// In a simulation the noise follows the seed, so that is a study, and protects nobody.
#[derive(Clone, Copy, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Privacy {
    /// The largest norm of an update.
    pub clip: Option<f32>,
    /// The noise's deviation, in units of `clip`.
    pub noise: Option<f64>,
    /// The ε of the whole run, from which the noise follows.
    pub epsilon: Option<f64>,
    /// The δ at which ε is given.
    #[default(1e-5)]
    pub delta: f64,
    /// Who adds the noise. Its key is `where`.
    #[serde(rename = "where")]
    pub place: NoisePlace,
}

/// Who adds a private run's noise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoisePlace {
    /// The server adds it to the sum, and so must be trusted.
    #[default]
    Server,
    /// Each device adds it to its own update.
    Device,
}

impl Privacy {
    /// Refuses a value that is missing or out of range, with its key and the reason.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        let refuse = |key, rule: &str, value: &dyn std::fmt::Debug| {
            Err((key, format!("must be {rule}, not {value:?}")))
        };
        let Some(clip) = self.clip else {
            return Err(("privacy.clip", "is needed: it is the largest norm of an update".into()));
        };
        if !(clip.is_finite() && clip >= MIN_CLIP) {
            return refuse("privacy.clip", "finite and at least 1e-6", &clip);
        }
        if !(self.delta > 0.0 && self.delta < 1.0) {
            return refuse("privacy.delta", "above 0 and below 1", &self.delta);
        }
        match (self.noise, self.epsilon) {
            (None, None) => Err(("privacy.noise", "is needed, or else `privacy.epsilon`".into())),
            (Some(noise), Some(epsilon)) => {
                Err(("privacy.epsilon", format!("give epsilon = {epsilon:?} or noise = {noise:?}, not both")))
            }
            (Some(0.0), None) => Err((
                "privacy.noise",
                "must be above 0, or it hides nothing; `server.clip` only clips".into(),
            )),
            (Some(noise), None) if !(noise.is_finite() && noise >= MIN_NOISE) => {
                refuse("privacy.noise", "finite and at least 1e-15", &noise)
            }
            (None, Some(epsilon)) if !(epsilon.is_finite() && epsilon > 0.0) => {
                refuse("privacy.epsilon", "finite and above 0", &epsilon)
            }
            _ => Ok(()),
        }
    }

    /// The multiplier of the noise that a client adds in each of that many `rounds`, which is 0 where the server does.
    /// It claims no amplification, so it needs no population.
    pub(crate) fn device_noise(&self, rounds: u32) -> Result<f32> {
        Ok(if self.place == NoisePlace::Device { self.noise_at(1.0, rounds)? as f32 } else { 0.0 })
    }

    /// The multiplier that it gives, or that its `epsilon` takes for that many `rounds` at that `rate`.
    fn noise_at(&self, rate: f64, rounds: u32) -> Result<f64> {
        let found = || Accountant::noise_for(rate, rounds, self.epsilon?, self.delta);
        self.noise.or_else(found).ok_or_else(|| {
            let reason =
                format!("no noise up to 10^6 brings {rounds} rounds within it; raise it, or `privacy.delta`");
            Error::setting("privacy.epsilon", reason)
        })
    }
}

/// A run's [`Privacy`], with its noise settled.
#[derive(Clone, Debug)]
pub(crate) struct Mechanism {
    pub clip: f32,
    pub noise: f64,
    /// [`Privacy::device_noise`].
    pub device_noise: f32,
    pub delta: f64,
    pub place: NoisePlace,
    /// The chance to take part that ε counts on. It is 1 where no amplification is claimed.
    pub rate: f64,
    /// Whether each client is drawn on its own.
    pub is_poisson: bool,
    /// The rounds that the noise was found for, if it was.
    pub most_rounds: Option<u32>,
    per_round: usize,
    clients: usize,
    accountant: Accountant,
}

impl Mechanism {
    /// For checked settings, and a run of that many `rounds`. It refuses what the analysis does not cover.
    pub fn new(privacy: &Privacy, rounds: u32, population: &Population) -> Result<Self> {
        check_covered(privacy.place, population)?;
        let Privacy { delta, place, .. } = *privacy;
        let clip = privacy.clip.unwrap_or_default();
        let clients = population.clients.len();
        let per_round = population.per_round;
        let is_poisson = !population.first_come;
        let is_amplified = is_poisson && place == NoisePlace::Server;
        let rate = if is_amplified { per_round as f64 / clients as f64 } else { 1.0 };
        let noise = privacy.noise_at(rate, rounds)?;
        if noise * f64::from(clip) > MAX_DEVIATION {
            let reason = format!(
                "the noise times `privacy.clip` must be at most {MAX_DEVIATION}, not {noise:e} times {clip:e}"
            );
            return Err(Error::setting("privacy", reason));
        }
        let most_rounds = privacy.epsilon.map(|_| rounds);
        let accountant = Accountant::new(rate, noise, delta);
        let device_noise = privacy.device_noise(rounds)?;
        Ok(Self {
            clip,
            noise,
            device_noise,
            delta,
            place,
            rate,
            is_poisson,
            most_rounds,
            per_round,
            clients,
            accountant,
        })
    }

    /// What that many rounds have spent.
    pub fn epsilon(&self, rounds: u32) -> f64 {
        self.accountant.epsilon(rounds)
    }

    /// Refuses a round that would spend more than was asked for.
    pub fn check_round(&self, round: u32) -> Result<()> {
        match self.most_rounds {
            Some(most) if round > most => Err(Error::setting(
                "privacy.epsilon",
                format!("is spent, as the noise was found for {most} rounds"),
            )),
            _ => Ok(()),
        }
    }

    /// Every number has its draw, so a client's chance does not depend on who else is there.
    pub fn cohort(&self, holders: &[u32], mut draws: Draws) -> Vec<u32> {
        let drawn = (0..self.clients as u32).filter(|_| draws.below(self.clients) < self.per_round);
        drawn.filter(|client| holders.binary_search(client).is_ok()).collect()
    }

    /// Adds any noise to the round's sum, and has it count as `per_round` updates, however many came.
    pub fn seal_sum(&self, updates: &mut Updates, mut draws: Draws) -> Result<()> {
        let simd = updates.simd();
        let sum = updates.sum(0)?;
        if self.place == NoisePlace::Server {
            let zeros = vec![0.0; sum.parameters()];
            let mut noise = zeros.clone();
            add_noise(simd, self.noise as f32, self.clip, &zeros, &mut noise, &mut |words| {
                draws.fill(words)
            })?;
            sum.add(&noise, 1)?;
        }
        sum.recount(self.per_round as u32);
        Ok(())
    }
}

/// ε holds only if the clients' rows reach the model through the noisy sum, and in no other way.
fn check_covered(place: NoisePlace, population: &Population) -> Result<()> {
    let refuse = |reason: String| Err(Error::setting("privacy", reason));
    if let Err(what) = population.algorithm.check_only_averages() {
        return refuse(format!(
            "its analysis does not cover {what}; use the mean of fedavg, fedprox or fedpaq"
        ));
    }
    if population.personal_len > 0 {
        return refuse(
            "its analysis does not cover `personal` layers, whose mean is saved without noise".into(),
        );
    }
    if place == NoisePlace::Device && population.training.keeps_state() {
        return refuse(
            "with where = \"device\" it does not cover `local.keep_state`, since a state that overflows would tell of the \
             rows"
                .into(),
        );
    }
    Ok(())
}
