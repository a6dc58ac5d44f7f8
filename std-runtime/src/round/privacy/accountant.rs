//! Rényi accounting of the sampled Gaussian mechanism (Mironov, Talwar and Zhang, 2019).
//!
//! It computes with libm alone, so that the noise for an ε is the same on every machine.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::OnceLock;

use libm::{exp, exp2, expm1, log, log1p, sqrt};

/// The integrand's peaks are this many deviations wide, as far as an f64 can tell.
const REACH: f64 = 10.0;
/// An order that needs more points than this is so high that sampling hardly lowers its cost.
const MAX_POINTS: f64 = 100_000.0;
/// Orders run from 1 + 2⁻⁷ to 1 + 2¹⁸. At a low rate ε moves in steps of their spacing, which is 0.3%.
const ORDERS_AN_OCTAVE: u32 = 256;
const OCTAVES: u32 = 25;
const LOWEST_OCTAVE: f64 = -7.0;
/// The noises that [`Accountant::noise_for`] chooses among have four digits, and run from 0.001 to 10⁶.
const NOISES_A_DECADE: u32 = 9000;
const DECADES: u32 = 9;

/// What any number of rounds of one mechanism cost.
#[derive(Clone)]
pub(crate) struct Accountant {
    rate: f64,
    noise: f64,
    delta: f64,
    /// One round's squared Hellinger distance.
    distance: f64,
    /// One round's divergence at each order that has been tried.
    divergences: Vec<OnceLock<f64>>,
}

impl Accountant {
    /// Each client takes part with the probability `rate`, and the noise's deviation is `noise` times its bound.
    pub fn new(rate: f64, noise: f64, delta: f64) -> Self {
        let divergences = Vec::from_iter((0..=OCTAVES * ORDERS_AN_OCTAVE).map(|_| OnceLock::new()));
        Self { rate, noise, delta, distance: hellinger_distance(rate, noise), divergences }
    }

    pub fn epsilon(&self, rounds: u32) -> f64 {
        if rounds == 0 || self.total_variation(rounds) <= self.delta {
            return 0.0;
        }
        // Every order gives a true ε. They fall and then rise, each being a convex function over `order − 1`.
        let rises = |step| self.epsilon_by(step, rounds) <= self.epsilon_by(step + 1, rounds);
        self.epsilon_by(first_step(0..OCTAVES * ORDERS_AN_OCTAVE, rises), rounds).max(0.0)
    }

    /// The least noise of four digits at which that many rounds stay within `epsilon`, if any does.
    pub fn noise_for(rate: f64, rounds: u32, epsilon: f64, delta: f64) -> Option<f64> {
        let suffices = |step| Self::new(rate, noise_at(step), delta).epsilon(rounds) <= epsilon;
        let step = first_step(0..DECADES * NOISES_A_DECADE, suffices);
        suffices(step).then(|| noise_at(step))
    }

    /// The ε that the order of that step gives (Canonne, Kamath and Steinke, 2020, Proposition 12).
    fn epsilon_by(&self, step: u32, rounds: u32) -> f64 {
        let order = order_at(step);
        let divergence =
            self.divergences[step as usize].get_or_init(|| divergence(self.rate, self.noise, order));
        f64::from(rounds) * divergence + log1p(-1.0 / order) - (log(self.delta) + log(order)) / (order - 1.0)
    }

    /// A bound on how much a client can raise the chance of any outcome. Where δ covers all of that, ε is 0.
    fn total_variation(&self, rounds: u32) -> f64 {
        // Le Cam's inequality. One less the distance is an overlap, and those of the rounds multiply.
        sqrt(-expm1(2.0 * f64::from(rounds) * log1p(-self.distance)))
    }
}

impl std::fmt::Debug for Accountant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Accountant").finish_non_exhaustive()
    }
}

/// The first of `steps` from which on a condition `holds`, or else their end.
fn first_step(mut steps: Range<u32>, holds: impl Fn(u32) -> bool) -> u32 {
    while !steps.is_empty() {
        let middle = steps.start.midpoint(steps.end);
        steps = if holds(middle) { steps.start..middle } else { middle + 1..steps.end };
    }
    steps.end
}

fn noise_at(step: u32) -> f64 {
    let digits = u64::from(1000 + step % NOISES_A_DECADE);
    (digits * 10_u64.pow(step / NOISES_A_DECADE)) as f64 / 1e6
}

fn order_at(step: u32) -> f64 {
    1.0 + exp2(LOWEST_OCTAVE + f64::from(step) / f64::from(ORDERS_AN_OCTAVE))
}

/// One round's Rényi divergence: `ln E[ratio^order] / (order − 1)`.
fn divergence(rate: f64, noise: f64, order: f64) -> f64 {
    let unsampled = order / (2.0 * noise * noise);
    if rate >= 1.0 {
        return unsampled;
    }
    let moment = log_expectation(rate, noise, order, |log_ratio| order * log_ratio);
    moment.map_or(unsampled, |moment| (moment / (order - 1.0)).clamp(0.0, unsampled))
}

/// One round's squared Hellinger distance: `E[(√ratio − 1)²] / 2`. It is never above the `rate`.
fn hellinger_distance(rate: f64, noise: f64) -> f64 {
    // In this form the square neither overflows nor cancels.
    let log_square = |log_ratio: f64| log_ratio.max(0.0) + 2.0 * log(-expm1(-log_ratio.abs() / 2.0));
    log_expectation(rate, noise, 2.0, log_square).map_or(rate, |twice| (exp(twice) / 2.0).min(rate))
}

/// `ln E[f(ratio(x))]` for a standard normal x, unless that takes too many points. `log_f` turns the ratio's logarithm
/// into that of f, which grows no faster than the ratio to that `power`.
///
/// The integrand is smooth and dies away at both ends, so the trapezoid rule is exact to rounding.
fn log_expectation(rate: f64, noise: f64, power: f64, log_f: impl Fn(f64) -> f64) -> Option<f64> {
    let spacing = noise.min(1.0) / 3.0;
    let points = (power / noise + 2.0 * REACH) / spacing;
    if points > MAX_POINTS {
        return None;
    }
    let logarithms = Vec::from_iter((0..=points as u32).map(|point| {
        let x = f64::from(point) * spacing - REACH;
        log_f(log_ratio(rate, (x - 0.5 / noise) / noise)) - x * x / 2.0
    }));
    let largest = logarithms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = logarithms.iter().map(|logarithm| exp(logarithm - largest)).sum();
    Some(largest + log(sum * spacing) - log(TAU) / 2.0)
}

/// `ln(1 − rate + rate·e^loss)`: how much likelier an outcome is with the client than without.
fn log_ratio(rate: f64, loss: f64) -> f64 {
    if loss < 1.0 { log1p(rate * expm1(loss)) } else { loss + log(rate + (1.0 - rate) * exp(-loss)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last two columns are from Google's dp-accounting: its `RdpAccountant`, and its `PLDAccountant`, which is tight.
    #[test]
    fn it_lies_between_the_two_accountants_of_dp_accounting() {
        for (rate, noise, rounds, delta, by_rdp, by_pld) in [
            (0.01, 0.7, 120, 1e-5, 3.23927, 2.46128),
            (0.1, 1.0, 100, 1e-5, 7.90385, 7.04663),
            (0.04, 1.5, 2250, 1e-5, 7.32933, 6.76948),
            (0.001, 1.0, 30_000, 1e-7, 1.41550, 1.15205),
            (1.0, 1.0, 1, 1e-5, 4.72851, 4.37718),
            (1.0, 5.0, 100, 1e-6, 11.6886, 10.9972),
            (0.9, 20.0, 1000, 1e-9, 9.59393, 9.16141),
            (0.5, 2.0, 30, 1e-5, 7.75419, 7.09811),
            (0.25, 0.6, 10, 1e-3, 11.9572, 9.87727),
            (0.05, 100.0, 100_000, 1e-5, 0.615858, 0.561354),
            (0.02, 0.4, 200, 0.1, 9.34564, 5.64375),
            (0.01, 1.1, 1, 1e-10, 1.82173, 1.02826),
            (1e-4, 0.8, 1_000_000, 1e-8, 1.73738, 1.00198),
            (1e-6, 0.5, 1_000_000, 1e-9, 3.13302, 0.566017),
            (1e-5, 0.3, 10, 0.01, 0.0, 0.0),
        ] {
            let epsilon = Accountant::new(rate, noise, delta).epsilon(rounds);
            assert!((by_pld..=by_rdp * 1.0001).contains(&epsilon), "{epsilon} for {rate}");
        }
    }

    /// The gap between those two accountants would hide a divergence that is a little too low.
    #[test]
    fn at_whole_orders_the_divergence_is_a_binomial_sum() {
        for (rate, noise) in [(0.001_f64, 1.0), (0.04, 0.3), (0.5, 8.0), (0.99, 2.0)] {
            for order in [2, 3, 10] {
                let mut ways = 1.0;
                let mut moment = 0.0;
                for drawn in 0..=order {
                    let chance = ways * rate.powi(drawn) * (1.0 - rate).powi(order - drawn);
                    moment += chance * exp(f64::from(drawn * (drawn - 1)) / (2.0 * noise * noise));
                    ways *= f64::from(order - drawn) / f64::from(drawn + 1);
                }
                let expected = log(moment) / f64::from(order - 1);
                let ours = divergence(rate, noise, order.into());
                assert!((ours / expected - 1.0).abs() < 1e-8, "{ours} against {expected} for {rate}");
            }
        }
    }

    #[test]
    fn epsilon_is_0_only_where_delta_covers_the_total_variation() {
        // Without sampling, it is that of two normals which lie `√rounds / noise` deviations apart.
        let unsampled = (1.0, 50.0, 100, libm::erf(0.2 / sqrt(8.0)));
        // In one round, it is the rate times that.
        let sampled = |rate, noise| (rate, noise, 1, rate * libm::erf(1.0 / noise / sqrt(8.0)));
        for (rate, noise, rounds, exact) in [unsampled, sampled(1e-6, 1e4), sampled(0.1, 1.0)] {
            assert!(Accountant::new(rate, noise, 0.999 * exact).epsilon(rounds) > 0.0, "for {rate}");
            assert_eq!(Accountant::new(rate, noise, 1.7 * exact).epsilon(rounds), 0.0, "for {rate}");
        }
    }

    #[test]
    fn at_the_extremes_it_is_finite_and_grows_with_more_rounds_or_less_noise() {
        for rate in [1e-9, 0.01, 1.0] {
            for delta in [5e-324, 1e-5, 1.0 - f64::EPSILON] {
                let table = [1e6, 1.0, 1e-15].map(|noise| {
                    let accountant = Accountant::new(rate, noise, delta);
                    [0, 1, 1000, u32::MAX].map(|rounds| accountant.epsilon(rounds))
                });
                assert!(table.iter().all(|row| row[0] == 0.0 && row.is_sorted() && row[3].is_finite()));
                assert!((0..4).all(|column| table.map(|row| row[column]).is_sorted()), "{table:?}");
            }
        }
    }

    /// A run resumes only with the noise that it had, so these must never change.
    #[test]
    fn the_noise_for_an_epsilon_is_dp_accountings_rounded_up_to_four_digits() {
        // Its `RdpAccountant` gives those ε at 1.48153, 1.51312 and 10.6552.
        assert_eq!(Accountant::noise_for(0.1, 100, 4.0, 1e-5), Some(1.482));
        assert_eq!(Accountant::noise_for(0.01, 1000, 1.0, 1e-5), Some(1.514));
        assert_eq!(Accountant::noise_for(1.0, 20, 2.0, 1e-6), Some(10.66));
    }

    #[test]
    fn the_noise_for_an_epsilon_is_the_least_that_suffices_and_wastes_under_a_percent() {
        for (rate, rounds, target) in [(0.5, 10, 8.0), (1e-3, 30_000, 0.5), (2e-5, 300, 0.09)] {
            let noise = Accountant::noise_for(rate, rounds, target, 1e-7).unwrap();
            let spent = |noise| Accountant::new(rate, noise, 1e-7).epsilon(rounds);
            let last_digit = 10_f64.powf(noise.log10().floor() - 3.0);
            assert!((0.99 * target..=target).contains(&spent(noise)), "{} of {target}", spent(noise));
            assert!(spent(noise - last_digit) > target);
        }
        assert_eq!(Accountant::noise_for(1.0, u32::MAX, 0.01, 1e-7), None);
    }
}
