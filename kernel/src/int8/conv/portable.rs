//! The fast path of a processor with neither vectors nor DSP instructions, such as a Cortex-M0 or a small RISC-V.

use core::ops::Range;

use super::walk::{self, Path, Tap};
use super::{Conv, TILE, plain};
use crate::int8::arithmetic::Clamp;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Path for Portable {
    const LANES: usize = 1;

    /// For each term, a tile holds that of each patch in turn.
    #[inline(never)]
    fn widen(self, patch: &[i8], zero_point: i8, slot: usize, tile: &mut [u32]) {
        let terms: &mut [[i16; TILE]] = bytemuck::cast_slice_mut(tile);
        for (term, value) in terms.iter_mut().zip(patch) {
            term[slot % TILE] = i16::from(*value) - i16::from(zero_point);
        }
    }

    #[inline(never)]
    fn filter_tile(self, conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]) {
        let clamp = Clamp::of(conv.record);
        let tile = &bytemuck::cast_slice(tile)[..conv.terms()];
        for filter in filters {
            let sums = dot_tile(tile, &conv.weights[filter * tile.len()..], conv.biases[filter].integer());
            for (slot, sum) in sums.iter().enumerate() {
                output[slot * conv.filters() + filter] = clamp.byte(conv.factor(filter).times(*sum));
            }
        }
    }

    #[inline(always)]
    fn dot(self, patch: &[i8], zero_point: i8, weights: &[i8]) -> i32 {
        plain::dot(patch, zero_point, weights)
    }

    #[inline(always)]
    fn depthwise_pixel(self, conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
        walk::filter_by_filter(conv, input, taps, output);
    }
}

/// It is written out and not inlined, so that the sums stay in registers when the build is for size.
#[inline(never)]
fn dot_tile(tile: &[[i16; TILE]], weights: &[i8], bias: i32) -> [i32; TILE] {
    let mut sums = [bias, bias, bias, bias];
    for (values, weight) in tile.iter().zip(weights) {
        let add = |slot: usize| sums[slot].wrapping_add(i32::from(values[slot]) * i32::from(*weight));
        sums = [add(0), add(1), add(2), add(3)];
    }
    sums
}
