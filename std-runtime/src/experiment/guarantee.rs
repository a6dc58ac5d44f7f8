//! What a private run claims, in the form that its summary and its plan share.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::round::{NoisePlace, Simulation};

/// The (ε, δ) of some rounds of a private run, and what it rests on. Its `Display` is one line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Guarantee {
    /// What those rounds spend.
    pub epsilon: f64,
    /// The δ at which it is given.
    pub delta: f64,
    /// The noise's deviation in units of `clip`, as it was given or found.
    pub noise: f64,
    /// The largest norm of an update.
    pub clip: f32,
    /// Who adds the noise. Its key is `where`.
    #[serde(rename = "where")]
    pub place: NoisePlace,
    /// The chance to take part that ε counts on. It is 1 where no amplification is claimed.
    pub sampling_rate: f64,
}

// No figure is ever NaN.
impl Eq for Guarantee {}

impl Guarantee {
    /// That of so many rounds, if the simulation is private.
    pub(crate) fn of(simulation: &Simulation, rounds: u32) -> Option<Self> {
        simulation.federation.uplink.privacy.as_ref().map(|privacy| Self {
            epsilon: privacy.epsilon(rounds),
            delta: privacy.delta,
            noise: privacy.noise,
            clip: privacy.clip,
            place: privacy.place,
            sampling_rate: privacy.rate,
        })
    }

    /// An ε to four digits for people to read. It is rounded up, since a lower one would promise too much.
    pub fn rounded_up(epsilon: f64) -> f64 {
        let nearest = format!("{epsilon:.3e}");
        let raised = || {
            let (digits, exponent) = nearest.split_once('e')?;
            let digits: u32 = digits.replace('.', "").parse().ok()?;
            format!("{}e{}", digits + 1, exponent.parse::<i32>().ok()? - 3).parse().ok()
        };
        nearest.parse().ok().filter(|&nearest| nearest >= epsilon).or_else(raised).unwrap_or(epsilon)
    }

    /// What is to be said of the noise, after its multiplier.
    pub(crate) fn terms(&self) -> String {
        let Self { clip, sampling_rate, .. } = *self;
        let adder = match self.place {
            NoisePlace::Server => "the server",
            NoisePlace::Device => "each device",
        };
        let sampling = match sampling_rate {
            1.0 => "no amplification by sampling".into(),
            rate => format!("sampling rate {}", Self::rounded_up(rate)),
        };
        format!("times a clip of {clip}, added by {adder}; {sampling}")
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epsilon, delta, noise, .. } = *self;
        write!(f, "{} at delta {delta:e} (noise {noise} {})", Self::rounded_up(epsilon), self.terms())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epsilon_is_never_rounded_down() {
        for (exact, shown) in [
            (3.23901, 3.24),
            (3.2396, 3.24),
            (4.0, 4.0),
            (4.0_f64.next_up(), 4.001),
            (9.9991, 10.0),
            (0.000_123_41, 0.000_123_5),
            (123_401.0, 123_500.0),
            (0.0, 0.0),
            (f64::INFINITY, f64::INFINITY),
        ] {
            assert_eq!(Guarantee::rounded_up(exact), shown);
        }
    }
}
