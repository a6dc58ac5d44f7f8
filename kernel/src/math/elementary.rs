//! exp, log, tanh and a schedule's cosine: one definition for every back end. Those that a layer takes have no
//! branches, so that they vectorise.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E};

use super::fpu::{Arithmetic, Fpu};

/// What `LN_2` lacks of ln 2.
const LN_2_LOW: f32 = -1.904_654_2e-9;
/// Adding this rounds a small number to a whole one, and leaves it in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
const ONE_BITS: u32 = 0x3f80_0000;

/// Horner's rule, from the highest power down. A loop would stay one in a build for size.
macro_rules! polynomial {
    ($fpu:expr, $x:expr, [$highest:expr $(, $coefficient:expr)*]) => {{
        let (x, sum) = ($x, $highest);
        $(let sum = $fpu.fma(sum, x, $coefficient);)*
        sum
    }};
}

/// `(2ⁿ, p)` such that `eˣ = 2ⁿ·(1 + p)`, for x in [−87, 88].
#[inline(always)]
fn exp_parts(fpu: Fpu, x: f32) -> (f32, f32) {
    let shifted = fpu.fma(x, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = fpu.fma(n, -LN_2_LOW, fpu.fma(n, -LN_2, x));
    let tail = polynomial!(fpu, r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (f32::from_bits((shifted.to_bits() << 23).wrapping_add(ONE_BITS)), fpu.fma(r * r, tail, r))
}

/// eˣ for x ≤ 0, within 1 ulp. Below −87 it is 0, so it is never subnormal.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn exp(fpu: Fpu, x: f32) -> f32 {
    let (scale, p) = exp_parts(fpu, x);
    if x < -87.0 { 0.0 } else { fpu.fma(scale, p, scale) }
}

/// ln x for x ≥ 1, within 2 ulp. Infinity and NaN pass through.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn log(fpu: Fpu, x: f32) -> f32 {
    // x = 2ⁿ·m with m in [√½, √2), and ln m = 2·atanh(s).
    let n = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> 23;
    let m = f32::from_bits(x.to_bits().wrapping_sub(n << 23));
    let s = (m - 1.0) / (m + 1.0);
    let tail = polynomial!(fpu, s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    // 2s = (m − 1) − s·(m − 1), whose leading term is exact.
    let log_m = fpu.fma(s, fpu.fma(s * s, tail, 1.0 - m), m - 1.0);
    let n = n as i32 as f32;
    if x < f32::INFINITY { fpu.fma(n, LN_2, fpu.fma(n, LN_2_LOW, log_m)) } else { x }
}

/// tanh x, within 3 ulp.
#[inline(always)]
pub(crate) fn tanh(fpu: Fpu, x: f32) -> f32 {
    // Past 10 the result rounds to 1. The comparison lets NaN through.
    let magnitude = if x.abs() > 10.0 { 10.0 } else { x.abs() };
    let (scale, p) = exp_parts(fpu, 2.0 * magnitude);
    let exp_minus_one = fpu.fma(scale, p, scale - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// `1 / (1 + e⁻ˣ)`, within 3 ulp above −87.
#[inline(always)]
pub(crate) fn sigmoid(fpu: Fpu, x: f32) -> f32 {
    let small = exp(fpu, -x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The derivative of [`tanh`] where it gave `y`.
#[inline(always)]
pub(crate) fn tanh_slope(fpu: Fpu, y: f32) -> f32 {
    fpu.fma(-y, y, 1.0)
}

/// The derivative of [`sigmoid`] where it gave `y`.
#[inline(always)]
pub(crate) fn sigmoid_slope(y: f32) -> f32 {
    y * (1.0 - y)
}

/// `(1 + cos(π·done / all)) / 2`, within 8 ulp. It falls from exactly 1 to exactly 0, and stays there.
#[inline(never)]
pub(crate) fn falling_cosine(fpu: Fpu, done: u32, all: u32) -> f32 {
    let left = all.saturating_sub(done);
    if left == done {
        return 0.5;
    }
    // The squared sine of the nearer end's half angle keeps its precision where the cosine would cancel.
    let angle = FRAC_PI_2 * (done.min(left) as f32 / all as f32);
    let square = angle * angle;
    let tail = polynomial!(fpu, square, [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0]);
    let sine = fpu.fma(angle * square, tail, angle);
    if done < left { fpu.fma(-sine, sine, 1.0) } else { sine * sine }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest error in ulps, over a spread of the floats between two of one sign.
    fn worst_error(ours: fn(Fpu, f32) -> f32, exact: fn(f64) -> f64, from: f32, to: f32) -> f64 {
        let error = |x: f32| {
            let expected = exact(x.into());
            let rounded = (expected as f32).abs();
            (f64::from(ours(Fpu::BASELINE, x)) - expected).abs() / f64::from(rounded.next_up() - rounded)
        };
        let errors = (from.to_bits()..=to.to_bits()).step_by(997).map(f32::from_bits).map(error);
        errors.max_by(f64::total_cmp).unwrap()
    }

    #[test]
    fn each_is_within_its_stated_error_of_libm() {
        let logistic = |x: f64| 1.0 / (1.0 + libm::exp(-x));
        assert!(worst_error(exp, libm::exp, -0.0, -87.0) <= 1.0);
        assert!(worst_error(log, libm::log, 1.0, f32::MAX) <= 2.0);
        assert!(worst_error(tanh, libm::tanh, 0.0, f32::MAX) <= 3.0);
        assert!(worst_error(tanh, libm::tanh, -0.0, f32::MIN) <= 3.0);
        assert!(worst_error(sigmoid, logistic, 0.0, f32::MAX) <= 3.0);
        assert!(worst_error(sigmoid, logistic, -0.0, -87.0) <= 3.0);
    }

    #[test]
    fn the_falling_cosine_is_within_its_stated_error_of_libm() {
        for all in (1..400).chain([1000, 65_537, u32::MAX]) {
            for done in (0..all).step_by(all as usize / 5000 + 1) {
                let share_left = f64::from(all - done) / f64::from(all);
                let expected = libm::sin(core::f64::consts::FRAC_PI_2 * share_left).powi(2);
                let ulp = f64::from((expected as f32).next_up() - expected as f32);
                let error = f64::from(falling_cosine(Fpu::BASELINE, done, all)) - expected;
                assert!(error.abs() <= 8.0 * ulp, "{done} of {all}: {} ulp", error / ulp);
            }
        }
        assert_eq!([0, 3, 6, 7].map(|done| falling_cosine(Fpu::BASELINE, done, 6)), [1.0, 0.5, 0.0, 0.0]);
    }

    #[test]
    fn extremes_saturate_and_nan_passes_through() {
        let fpu = Fpu::BASELINE;
        assert_eq!([0.0, -88.0, -1e30, f32::NEG_INFINITY].map(|x| exp(fpu, x)), [1.0, 0.0, 0.0, 0.0]);
        assert_eq!([1.0, f32::INFINITY].map(|x| log(fpu, x)), [0.0, f32::INFINITY]);
        assert_eq!([f32::NEG_INFINITY, 0.0, f32::INFINITY].map(|x| tanh(fpu, x)), [-1.0, 0.0, 1.0]);
        assert_eq!([f32::NEG_INFINITY, 0.0, f32::INFINITY].map(|x| sigmoid(fpu, x)), [0.0, 0.5, 1.0]);
        for function in [exp, log, tanh, sigmoid] {
            assert!(function(fpu, f32::NAN).is_nan());
        }
    }
}
