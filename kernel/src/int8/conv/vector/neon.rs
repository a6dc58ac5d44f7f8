//! The vector steps of a convolution on NEON.

use core::arch::aarch64::*;

use bytemuck::cast;

use super::{Filters, LANES, STEP, Step, TILE};
use crate::int8::format::Record;

/// A sum in each of [`LANES`] lanes.
type Sums = [int32x4_t; 2];

#[target_feature(enable = "neon")]
#[inline]
pub(super) fn no_sums() -> Sums {
    [vdupq_n_s32(0); 2]
}

#[target_feature(enable = "neon")]
#[inline]
pub(super) fn widen(values: &[i8; STEP], zero_point: i8) -> [i16; STEP] {
    let values = cast(*values);
    let zero_points = vdupq_n_s8(zero_point);
    cast([vsubl_s8(vget_low_s8(values), vget_low_s8(zero_points)), vsubl_high_s8(values, zero_points)])
}

/// The dot products of each patch with two filters.
#[target_feature(enable = "neon")]
#[inline]
pub(super) fn dot_tile(tile: &[Step], first: &[[i8; STEP]], second: &[[i8; STEP]]) -> [[i32; 2]; TILE] {
    let mut sums = [[no_sums(); 2]; TILE];
    for ((step, first), second) in tile.iter().zip(first).zip(second) {
        let filters: [[int16x8_t; 2]; 2] = cast([widen(first, 0), widen(second, 0)]);
        for (sums, values) in sums.iter_mut().zip(step) {
            let values: [int16x8_t; 2] = cast(*values);
            for (sums, weights) in sums.iter_mut().zip(filters) {
                *sums = add_products(add_products(*sums, values[0], weights[0]), values[1], weights[1]);
            }
        }
    }
    let mut totals = [[0; 2]; TILE];
    for (total, [low, high]) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
        *total = vaddvq_s32(vaddq_s32(*low, *high));
    }
    totals
}

/// Turns the results of [`dot_tile`] for neighbouring pairs of filters into the sums of each position.
#[inline]
pub(super) fn by_position(pairs: [[[i32; 2]; TILE]; LANES / 2]) -> [Sums; TILE] {
    core::array::from_fn(|slot| cast(pairs.map(|pair| pair[slot])))
}

/// Adds one product to each lane.
#[target_feature(enable = "neon")]
#[inline]
pub(super) fn multiply_add(sums: Sums, values: &[i8; LANES], zero_point: i8, weights: &[i8; LANES]) -> Sums {
    add_products(sums, vsubl_s8(cast(*values), vdup_n_s8(zero_point)), vmovl_s8(cast(*weights)))
}

#[target_feature(enable = "neon")]
#[inline]
fn add_products([low, high]: Sums, values: int16x8_t, weights: int16x8_t) -> Sums {
    [vmlal_s16(low, vget_low_s16(values), vget_low_s16(weights)), vmlal_high_s16(high, values, weights)]
}

/// Adds the biases, multiplies by the factors as `Factor::times` does, and clamps.
#[target_feature(enable = "neon")]
#[inline]
pub(super) fn rescale(sums: Sums, filters: &Filters, record: &Record) -> [i8; LANES] {
    let biases: Sums = cast(filters.biases);
    let multipliers: Sums = cast(filters.multipliers);
    let shifts = vmovl_s8(cast(filters.shifts));
    let low = times(vaddq_s32(sums[0], biases[0]), multipliers[0], vmovl_s16(vget_low_s16(shifts)));
    let high = times(vaddq_s32(sums[1], biases[1]), multipliers[1], vmovl_high_s16(shifts));
    let steps = vqmovn_high_s32(vqmovn_s32(low), high);
    let bytes = vqmovn_s16(vqaddq_s16(steps, vdupq_n_s16(record.output.zero_point.into())));
    cast(vmin_s8(vmax_s8(bytes, vdup_n_s8(record.clamp[0])), vdup_n_s8(record.clamp[1])))
}

#[target_feature(enable = "neon")]
#[inline]
fn times(values: int32x4_t, multipliers: int32x4_t, shifts: int32x4_t) -> int32x4_t {
    let left = vmaxq_s32(shifts, vdupq_n_s32(0));
    let right = vminq_s32(shifts, vdupq_n_s32(0));
    let high = vqrdmulhq_s32(vshlq_s32(values, left), multipliers);
    // The shift rounds halves up, so a negative number that will be shifted first loses 1.
    vrshlq_s32(vsraq_n_s32::<31>(high, vandq_s32(high, right)), right)
}
