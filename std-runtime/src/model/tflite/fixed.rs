//! The fixed-point arithmetic of TensorFlow Lite Micro, as far as the constants of a trunk depend on it.
//!
//! `Qn` is an `i32` with `n` bits before the point. A product of a `Qm` and a `Qn` is a `Q(m + n)`.

use super::step::{Quantisation, Taken};
use crate::model::int8::Rescale;

/// The `Q0` that is nearest to 1.
const ONE: i32 = i32::MAX;

/// A real factor as 31 bits and a shift. One that is too small for any shift becomes 0.
pub(super) fn rescale(factor: f64) -> Taken<Rescale> {
    let (fraction, exponent) = libm::frexp(factor);
    let rounded = (fraction * 2_f64.powi(31)).round();
    let (multiplier, shift) =
        if rounded == 2_f64.powi(31) { (1 << 30, exponent + 1) } else { (rounded as i32, exponent) };
    match shift {
        _ if !factor.is_finite() => Err(format!("its scales give the factor {factor}")),
        ..-31 => Ok(Rescale { multiplier: 0, shift: 0 }),
        -31..=30 => Ok(Rescale { multiplier, shift }),
        _ => Err(format!("its scales give the factor {factor:e}, which is too large")),
    }
}

/// A value times a factor, rounded twice.
pub(super) fn rescaled(value: i32, Rescale { multiplier, shift }: Rescale) -> i32 {
    shifted_right(product(shifted_left(value, shift.max(0)), multiplier), (-shift).max(0))
}

/// The byte that is nearest to a real value.
pub(super) fn quantised(value: f32, Quantisation { scale, zero_point }: Quantisation) -> i8 {
    byte(((value / scale).round() as i32).saturating_add(zero_point.into()))
}

pub(super) fn byte(value: i32) -> i8 {
    value.clamp(i8::MIN.into(), i8::MAX.into()) as i8
}

/// The upper half of twice the product. A tie rounds up.
fn product(left: i32, right: i32) -> i32 {
    saturated((i64::from(left) * i64::from(right) + (1 << 30)) >> 31)
}

fn shifted_left(value: i32, bits: i32) -> i32 {
    saturated(i64::from(value) << bits)
}

/// A tie rounds away from zero.
pub(super) fn shifted_right(value: i32, bits: i32) -> i32 {
    let magnitude = (i64::from(value).abs() + (1 << bits >> 1)) >> bits;
    saturated(magnitude * i64::from(value.signum()))
}

fn saturated(value: i64) -> i32 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// The `Q0` that is nearest to a real value.
fn q0(value: f64) -> i32 {
    (value * 2_f64.powi(31)).round() as i32
}

/// The logistic function of a `Q4`, as a `Q0`.
pub(super) fn logistic(x: i32) -> i32 {
    if x == 0 {
        return 1 << 30;
    }
    let of_magnitude = shifted_left(two_over_one_plus(exp_of_negative(-x.saturating_abs(), 4)), 1);
    if x > 0 { of_magnitude } else { ONE - of_magnitude }
}

/// The hyperbolic tangent of a `Q4`, as a `Q0`.
pub(super) fn tanh(x: i32) -> i32 {
    if x == 0 {
        return 0;
    }
    // The same bits as a Q5 are twice the value.
    let exp = exp_of_negative(-x.saturating_abs(), 5);
    shifted_left(two_over_one_plus(exp) - (1 << 29), 2) * x.signum()
}

/// `exp(x)` as a `Q0`, for `x` below 0 with that many bits before its point.
fn exp_of_negative(x: i32, integer_bits: i32) -> i32 {
    let quarter = 1 << (29 - integer_bits);
    let within_quarter = (x & (quarter - 1)) - quarter;
    let mut exp = exp_within_quarter(shifted_left(within_quarter, integer_bits));
    // What is left is whole quarters, and each of its bits is one more factor.
    let quarters = (within_quarter - x) / quarter;
    for bit in (0..integer_bits + 2).filter(|bit| quarters >> bit & 1 == 1) {
        exp = product(exp, q0(libm::exp(-f64::from(1 << bit) / 4.0)));
    }
    exp
}

/// `exp(x)` for a `Q0` from −1/4 to 0, by four terms of its series around −1/8.
fn exp_within_quarter(x: i32) -> i32 {
    let at_centre = q0(libm::exp(-0.125));
    let offset = x + q0(0.125);
    let square = product(offset, offset);
    let cube = product(square, offset);
    let fourth = product(square, square);
    let higher_terms = shifted_right(product(shifted_right(fourth, 2) + cube, q0(1.0 / 3.0)) + square, 1);
    at_centre.saturating_add(product(at_centre, offset + higher_terms))
}

/// `2 / (1 + x)` as a `Q2`, for a `Q0` from 0 to 1, by three of Newton's steps.
fn two_over_one_plus(x: i32) -> i32 {
    let q2 = |value: f64| q0(value / 4.0);
    let half_divisor = saturated((i64::from(x) + i64::from(ONE) + 1) / 2);
    let mut estimate = q2(48.0 / 17.0) + product(half_divisor, q2(-32.0 / 17.0));
    for _ in 0..3 {
        let error = q2(1.0) - product(half_divisor, estimate);
        estimate += shifted_left(product(estimate, error), 2);
    }
    estimate
}
