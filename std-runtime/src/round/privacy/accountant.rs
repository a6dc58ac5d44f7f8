//! Rényi accounting of the sampled Gaussian mechanism (Mironov, Talwar and Zhang, 2019).
//!
//! It computes with libm alone, so that the noise for an ε is the same on every machine.

use std::f64::consts::TAU;

use libm::{exp, expm1, log, log1p, pow};

/// The integrand's peaks are this many deviations wide, as far as an f64 can tell.
const REACH: f64 = 10.0;
/// An order that needs more points than this is so high that sampling hardly lowers its cost.
const MAX_POINTS: f64 = 20_000.0;
/// The noises that [`Accountant::noise_for`] chooses among have four digits, and run from 0.001 to 10⁶.
const NOISES_A_DECADE: u32 = 9000;
const DECADES: u32 = 9;

/// What any number of rounds of one mechanism cost.
#[derive(Clone, Debug)]
pub(crate) struct Accountant {
    /// For each order: one round's divergence, and what turns a divergence into an ε.
    orders: Vec<[f64; 2]>,
}

impl Accountant {
    /// Each client takes part with the probability `rate`, and the noise's deviation is `noise` times its bound.
    pub fn new(rate: f64, noise: f64, delta: f64) -> Self {
        let mut kept = Vec::new();
        let mut least = f64::INFINITY;
        for order in orders() {
            let divergence = divergence(rate, noise, order);
            // Divergence grows with the order, so no later one is best for any number of rounds.
            if divergence > least + 1.0 {
                break;
            }
            // Canonne, Kamath and Steinke, 2020, Proposition 12.
            let conversion = log1p(-1.0 / order) - log(delta * order) / (order - 1.0);
            least = least.min(divergence + conversion);
            kept.push([divergence, conversion]);
        }
        Self { orders: kept }
    }

    pub fn epsilon(&self, rounds: u32) -> f64 {
        if rounds == 0 {
            return 0.0;
        }
        let each =
            self.orders.iter().map(|[divergence, conversion]| f64::from(rounds) * divergence + conversion);
        each.fold(f64::INFINITY, f64::min).max(0.0)
    }

    /// The least noise of four digits at which that many rounds stay within `epsilon`, if any does.
    pub fn noise_for(rate: f64, rounds: u32, epsilon: f64, delta: f64) -> Option<f64> {
        let suffices = |step| Self::new(rate, noise_at(step), delta).epsilon(rounds) <= epsilon;
        let mut steps = 0..DECADES * NOISES_A_DECADE;
        if !suffices(steps.end) {
            return None;
        }
        while !steps.is_empty() {
            let middle = steps.start.midpoint(steps.end);
            steps = if suffices(middle) { steps.start..middle } else { middle + 1..steps.end };
        }
        Some(noise_at(steps.end))
    }
}

fn noise_at(step: u32) -> f64 {
    let digits = u64::from(1000 + step % NOISES_A_DECADE);
    (digits * 10_u64.pow(step / NOISES_A_DECADE)) as f64 / 1e6
}

/// They ascend, most densely where an ε from 1 to 10 is found.
fn orders() -> impl Iterator<Item = f64> {
    let lowest = (1..10).map(|step| 1.0 + f64::from(step) / 100.0);
    let low = (22..220).map(|step| f64::from(step) / 20.0);
    let middle = (22..128).map(|step| f64::from(step) / 2.0);
    let high = (0..=96).map(|step| 64.0 * pow(2.0, f64::from(step) / 8.0));
    lowest.chain(low).chain(middle).chain(high)
}

/// One round's Rényi divergence: `ln E[ratio(x)^order] / (order − 1)`, for a standard normal x.
///
/// The integrand is smooth and dies away at both ends, so the trapezoid rule is exact to rounding, for any order.
fn divergence(rate: f64, noise: f64, order: f64) -> f64 {
    let unsampled = order / (2.0 * noise * noise);
    let spacing = noise.min(1.0) / 3.0;
    let points = (order / noise + 2.0 * REACH) / spacing;
    if rate >= 1.0 || points > MAX_POINTS {
        return unsampled;
    }
    let logarithms = Vec::from_iter((0..=points as u32).map(|point| {
        let x = f64::from(point) * spacing - REACH;
        order * log_ratio(rate, (x - 0.5 / noise) / noise) - x * x / 2.0
    }));
    let largest = logarithms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = logarithms.iter().map(|logarithm| exp(logarithm - largest)).sum();
    let moment = largest + log(sum * spacing) - log(TAU) / 2.0;
    (moment / (order - 1.0)).clamp(0.0, unsampled)
}

/// `ln(1 − rate + rate·e^loss)`: how much likelier an outcome is with the client than without.
fn log_ratio(rate: f64, loss: f64) -> f64 {
    if loss < 1.0 { log1p(rate * expm1(loss)) } else { loss + log(rate + (1.0 - rate) * exp(-loss)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lies_between_the_two_accountants_of_dp_accounting() {
        for (rate, noise, rounds, delta, by_rdp, by_pld) in [
            (0.01, 0.7, 120, 1e-5, 3.23927, 2.46128),
            (0.1, 1.0, 100, 1e-5, 7.90385, 7.04663),
            (0.04, 1.5, 2250, 1e-5, 7.32933, 6.76948),
            (0.001, 1.0, 30_000, 1e-7, 1.41550, 1.15205),
        ] {
            let epsilon = Accountant::new(rate, noise, delta).epsilon(rounds);
            assert!((by_pld..=by_rdp * 1.0001).contains(&epsilon), "{epsilon} for {rate}");
        }
    }
}
