//! Convolutions on AVX2 or NEON.
//!
//! A convolution's lanes run along its terms, so the weights are read in their stored order. A depthwise one's run
//! along its channels.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(neon)]
mod neon;

use core::ops::Range;

#[cfg(target_arch = "x86_64")]
use avx2 as arch;
#[cfg(neon)]
use neon as arch;

use super::walk::{Path, Tap};

use super::{Conv, STEP, TILE, plain};
use crate::Simd;
use crate::int8::format::Word;
use crate::math::blocks;

/// The outputs that are rescaled together.
const LANES: usize = 8;

/// The vectors of channels that a depthwise convolution takes at a time, where it has so many.
const WIDE: usize = 4;

/// One step of terms, for each patch of a tile.
type Step = [[i16; STEP]; TILE];

/// The constants of [`LANES`] neighbouring filters.
struct Filters {
    biases: [i32; LANES],
    multipliers: [i32; LANES],
    shifts: [i8; LANES],
}

impl Filters {
    /// Lanes past the range's end hold zeros.
    #[inline(always)]
    fn new(conv: &Conv, filters: Range<usize>) -> Self {
        let zero = Word { bytes: [0; 4] };
        Self {
            biases: lanes(&conv.biases[filters.clone()], zero).map(Word::integer),
            multipliers: lanes(&conv.multipliers[filters.clone()], zero).map(Word::integer),
            shifts: lanes(&conv.shifts[filters], 0),
        }
    }
}

#[inline(always)]
fn lanes<T: Copy>(values: &[T], filler: T) -> [T; LANES] {
    values.try_into().unwrap_or_else(|_| core::array::from_fn(|lane| *values.get(lane).unwrap_or(&filler)))
}

/// Proof that the processor has AVX2, or NEON.
#[derive(Clone, Copy)]
pub(super) struct Vectors(());

impl Vectors {
    /// Each level with vectors includes one of the two.
    pub fn of(simd: Simd) -> Option<Self> {
        simd.has_vectors().then_some(Self(()))
    }
}

impl Path for Vectors {
    const LANES: usize = LANES;

    fn widen(self, patch: &[i8], zero_point: i8, slot: usize, tile: &mut [u32]) {
        // SAFETY: `self` exists, so the processor has the instructions.
        unsafe { widen(patch, zero_point, slot, bytemuck::cast_slice_mut(tile)) }
    }

    fn filter_tile(self, conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]) {
        // SAFETY: as above.
        unsafe { filter_tile(conv, bytemuck::cast_slice(tile), filters, output) }
    }

    fn dot(self, patch: &[i8], zero_point: i8, weights: &[i8]) -> i32 {
        // SAFETY: as above.
        unsafe { dot(patch, zero_point, weights) }
    }

    fn depthwise_pixel(self, conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
        // SAFETY: as above.
        unsafe { depthwise_pixel(conv, input, taps, output) }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(neon, target_feature(enable = "neon"))]
fn widen(patch: &[i8], zero_point: i8, slot: usize, tile: &mut [Step]) {
    for (step, values) in tile.iter_mut().zip(patch.as_chunks().0) {
        step[slot] = arch::widen(values, zero_point);
    }
}

/// The compiler vectorises this one.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(neon, target_feature(enable = "neon"))]
fn dot(patch: &[i8], zero_point: i8, weights: &[i8]) -> i32 {
    plain::dot(patch, zero_point, weights)
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(neon, target_feature(enable = "neon"))]
fn filter_tile(conv: &Conv, tile: &[Step], filters: Range<usize>, output: &mut [i8]) {
    let terms = conv.terms();
    let weights = |filter: usize| conv.weights[filter * terms..][..tile.len() * STEP].as_chunks().0;
    for block in blocks(filters.len(), LANES) {
        let block = filters.start + block.start..filters.start + block.end;
        let mut pairs = [[[0; 2]; TILE]; LANES / 2];
        for (pair, first) in pairs.iter_mut().zip(block.clone().step_by(2)) {
            // An odd filter is paired with itself.
            let second = (first + 1).min(block.end - 1);
            *pair = arch::dot_tile(tile, weights(first), weights(second));
        }
        let constants = Filters::new(conv, block.clone());
        for (slot, sums) in arch::by_position(pairs).into_iter().enumerate() {
            let bytes = arch::rescale(sums, &constants, conv.record);
            let output = &mut output[slot * conv.filters()..][block.clone()];
            match output.first_chunk_mut() {
                Some(whole) => *whole = bytes,
                None => output.copy_from_slice(&bytes[..block.len()]),
            }
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(neon, target_feature(enable = "neon"))]
fn depthwise_pixel(conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
    let channels = output.len();
    let in_wide_blocks = channels - channels % (WIDE * LANES);
    for first in (0..in_wide_blocks).step_by(WIDE * LANES) {
        depthwise_block::<WIDE>(conv, input, taps, first, output);
    }
    for first in (in_wide_blocks..channels).step_by(LANES) {
        // The last block may do some channels again.
        depthwise_block::<1>(conv, input, taps, first.min(channels - LANES), output);
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(neon, target_feature(enable = "neon"))]
#[inline]
fn depthwise_block<const VECTORS: usize>(
    conv: &Conv,
    input: &[i8],
    taps: &[Tap],
    first: usize,
    output: &mut [i8],
) {
    let zero_point = conv.record.input.zero_point;
    let mut sums = [arch::no_sums(); VECTORS];
    for tap in taps {
        let [values, weights] = tap.map(|at| at as usize + first);
        let values = input[values..values + VECTORS * LANES].as_chunks().0;
        let weights = conv.weights[weights..weights + VECTORS * LANES].as_chunks().0;
        for (vector, sums) in sums.iter_mut().enumerate() {
            *sums = arch::multiply_add(*sums, &values[vector], zero_point, &weights[vector]);
        }
    }
    for (vector, sums) in sums.into_iter().enumerate() {
        let channels = first + vector * LANES..first + (vector + 1) * LANES;
        let constants = Filters::new(conv, channels.clone());
        output[channels].copy_from_slice(&arch::rescale(sums, &constants, conv.record));
    }
}
