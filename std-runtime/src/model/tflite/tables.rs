//! An int8 operator on one byte, as the table of what TensorFlow Lite Micro gives for each.

use super::fixed::{self, byte, quantised, rescale, rescaled, shifted_right};
use super::step::{Activation, Quantisation, Rectifier, Taken};
use crate::model::int8::Rescale;

/// The outputs for −128 to 127.
type Table = [i8; 256];

pub(super) fn requantise(from: Quantisation, to: Quantisation) -> Taken<Table> {
    let factor = rescale(f64::from(from.scale) / f64::from(to.scale))?;
    Ok(table(from, to, |x| rescaled(x, factor)))
}

pub(super) fn activation(activation: Activation, from: Quantisation, to: Quantisation) -> Taken<Table> {
    match activation {
        Activation::Rectifier(Rectifier::Relu) => leaky_relu(0.0, from, to),
        Activation::Rectifier(Rectifier::Relu6) => {
            // It only clamps its input's bytes, whatever the output's scale is.
            let six = quantised(6.0, from);
            Ok(table(from, from, |x| x.max(0)).map(|byte| byte.min(six)))
        }
        Activation::LeakyRelu(slope) => leaky_relu(slope, from, to),
        Activation::Logistic => sigmoid(fixed::logistic, 8, from, Quantisation { zero_point: i8::MIN, ..to }),
        Activation::Tanh => sigmoid(fixed::tanh, 7, from, Quantisation { zero_point: 0, ..to }),
        Activation::HardSwish => hard_swish(from, to),
    }
}

/// `function` takes and gives steps from the zero point.
fn table(from: Quantisation, to: Quantisation, function: impl Fn(i32) -> i32) -> Table {
    std::array::from_fn(|index| {
        let x = index as i32 + i32::from(i8::MIN) - i32::from(from.zero_point);
        byte(function(x).saturating_add(to.zero_point.into()))
    })
}

fn leaky_relu(slope: f32, from: Quantisation, to: Quantisation) -> Taken<Table> {
    let above = rescale((from.scale / to.scale).into())?;
    let below = rescale((from.scale * slope / to.scale).into())?;
    Ok(table(from, to, |x| rescaled(x, if x < 0 { below } else { above })))
}

/// A function from `Q4` to `Q0` that levels off on both sides. Its output has that many bits after the point.
fn sigmoid(function: fn(i32) -> i32, bits: i32, from: Quantisation, to: Quantisation) -> Taken<Table> {
    let to_q4 = rescale(f64::from(from.scale) * 2_f64.powi(27))?;
    let radius = (15.0 * 2_f64.powi(27 - to_q4.shift)) as i32;
    Ok(table(from, to, |x| match x {
        _ if x <= -radius => i32::MIN,
        _ if x >= radius => i32::MAX,
        _ => shifted_right(function(rescaled(x, to_q4)), 31 - bits),
    }))
}

/// `x·gate` in 16 bits, where the gate rises from 0 to 1 as `x` goes from −3 to 3.
fn hard_swish(from: Quantisation, to: Quantisation) -> Taken<Table> {
    let fine_scale = from.scale / 128.0;
    let to_output = rescale((fine_scale / to.scale).into())?;
    let to_gate = rescale((fine_scale / (3.0 / 32768.0)).into())?;
    if to_output.shift > 0 {
        return Err("its output's scale is too fine for its input's".into());
    }
    let short = |value: i64| value.clamp(i16::MIN.into(), i16::MAX.into());
    let times = |value: i64, factor: Rescale| {
        let multiplier = short((i64::from(factor.multiplier) + (1 << 15)) >> 16);
        short((value * multiplier + (1 << 14)) >> 15)
    };
    Ok(table(from, to, |x| {
        let fine = i64::from(x) * 128;
        let signed_gate = match to_gate.shift {
            // The last bit of the shift comes after the product, so that only a gate that is open or shut saturates.
            shift @ 1.. => short(2 * times(short(fine << (shift - 1)), to_gate)),
            shift => shifted_right(times(fine, to_gate) as i32, -shift).into(),
        };
        let gate = (signed_gate + (1 << 15)) >> 1;
        shifted_right((gate * times(fine, to_output) / (1 << 15)) as i32, -to_output.shift)
    }))
}
