//! Convolutions on the DSP instructions of a Cortex-M4, M7 or M33, which hold two 16-bit lanes in a register.
//!
//! A word of four bytes is widened into its even bytes and its odd ones. Values and weights are split alike, so
//! neither needs reordering.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;

use super::taps::Taps;
use super::{Conv, TILE, patches, plain};
use crate::int8::format::Factor;

/// The channels that a depthwise convolution takes at a time: a word of them.
pub(super) const LANES: usize = 4;

/// The terms of one turn of [`dot_tile`]'s loop.
const TURN: usize = 8;

#[cfg(not(optional_dsp))]
use asm as dsp;

/// `asm!` for a target where the assembler does not assume the DSP instructions.
#[cfg(optional_dsp)]
macro_rules! dsp {
    ($($rest:tt)*) => { asm!(".cpu cortex-m33", $($rest)*) };
}

/// Defines a function for instructions that only compute a word from words.
macro_rules! instructions {
    ($($(#[$doc:meta])* fn $name:ident($($operand:ident),*) = $text:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name($($operand: i32),*) -> i32 {
            let result;
            // SAFETY: it touches only its operands.
            unsafe {
                dsp!($text, lateout(reg) result, $(in(reg) $operand,)* options(pure, nomem, nostack, preserves_flags));
            }
            result
        }
    )*};
}

instructions! {
    /// Bytes 0 and 2, as two lanes.
    fn even(word) = "sxtb16 {}, {}";
    /// Bytes 1 and 3, as two lanes.
    fn odd(word) = "sxtb16 {}, {}, ror #8";
    fn add_even(lanes, word) = "sxtab16 {}, {}, {}";
    fn add_odd(lanes, word) = "sxtab16 {}, {}, {}, ror #8";
    /// Adds the products of both lanes to the sum.
    fn multiply_add_both(left, right, sum) = "smlad {}, {}, {}, {}";
    fn multiply_add_low(left, right, sum) = "smlabb {}, {}, {}, {}";
    fn multiply_add_high(left, right, sum) = "smlatt {}, {}, {}, {}";
}

#[inline(always)]
fn word(bytes: &[i8; 4]) -> i32 {
    i32::from_le_bytes(bytemuck::cast(*bytes))
}

/// Minus the input's zero point, in both lanes.
#[inline(always)]
fn offsets(conv: &Conv) -> i32 {
    let offset = -i32::from(conv.record.input.zero_point);
    offset << 16 | offset & 0xffff
}

#[inline(never)]
pub(super) fn convolve(conv: &Conv, input: &[i8], output: &mut [i8], room: &mut [u32]) {
    patches::convolve(
        conv,
        input,
        output,
        room,
        |patch, slot, tile| widen(offsets(conv), patch, slot, tile),
        |tile, filters, output| filter_tile(conv, tile, filters, output),
        |patch, weights| dot(conv, patch, weights),
    );
    clamp(conv, output);
}

/// For each word of terms, a tile holds the even and the odd lanes of each patch in turn.
#[inline(never)]
fn widen(offsets: i32, patch: &[i8], slot: usize, tile: &mut [u32]) {
    let steps: &mut [[[i32; 2]; TILE]] = bytemuck::cast_slice_mut(tile);
    for (step, values) in steps.iter_mut().zip(patch.as_chunks().0) {
        let values = word(values);
        step[slot % TILE] = [add_even(offsets, values), add_odd(offsets, values)];
    }
}

#[inline(never)]
fn filter_tile(conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]) {
    let terms = conv.terms();
    let turns = terms.div_ceil(TURN);
    let tile = &tile[..turns * TURN * TILE / 2];
    let stride = conv.filters();
    let output = &mut output[..TILE * stride];
    let zero_point = i32::from(conv.record.output.zero_point);
    for filter in filters {
        let weights = &conv.weights[filter * terms..][..turns * TURN];
        // SAFETY: there is a term, so `turns` is not 0, and both slices were just cut to that many.
        let sums = unsafe { dot_tile(tile, weights, turns, conv.biases[filter].integer()) };
        let [a, b, c, d] = rescale(sums, conv.factor(filter), zero_point);
        output[filter] = a;
        output[filter + stride] = b;
        output[filter + 2 * stride] = c;
        output[filter + 3 * stride] = d;
    }
}

/// The bias plus one filter's dot product with each patch, in 28 instructions for 32 multiply-adds.
///
/// # Safety
/// `turns` must not be 0, and `tile` and `weights` must hold that many turns.
#[inline(always)]
unsafe fn dot_tile(tile: &[u32], weights: &[i8], turns: usize, bias: i32) -> [i32; TILE] {
    let mut sums = [bias; TILE];
    // SAFETY: it reads only those turns. It restores r6 and r7, which `asm!` cannot name as operands.
    unsafe {
        dsp!(
            "push {{r6, r7}}",
            "2:",
            ".rept 2",
            "ldr r12, [r10], #4",
            "sxtb16 r11, r12",
            "sxtb16 r12, r12, ror #8",
            "ldmia r8!, {{r4-r7}}",
            "smlad r0, r4, r11, r0",
            "smlad r0, r5, r12, r0",
            "smlad r1, r6, r11, r1",
            "smlad r1, r7, r12, r1",
            "ldmia r8!, {{r4-r7}}",
            "smlad r2, r4, r11, r2",
            "smlad r2, r5, r12, r2",
            "smlad r3, r6, r11, r3",
            "smlad r3, r7, r12, r3",
            ".endr",
            "subs lr, #1",
            "bne 2b",
            "pop {{r6, r7}}",
            inout("r0") sums[0], inout("r1") sums[1], inout("r2") sums[2], inout("r3") sums[3],
            inout("r8") tile.as_ptr() => _, inout("r10") weights.as_ptr() => _, inout("lr") turns => _,
            out("r4") _, out("r5") _, out("r11") _, out("r12") _,
            options(readonly),
        );
    }
    sums
}

#[inline(never)]
fn dot(conv: &Conv, patch: &[i8], weights: &[i8]) -> i32 {
    let offsets = offsets(conv);
    let (value_words, last_values) = patch.as_chunks();
    let (weight_words, last_weights) = weights.as_chunks();
    let mut sum = 0;
    for (values, weights) in value_words.iter().zip(weight_words) {
        let [values, weights] = [word(values), word(weights)];
        sum = multiply_add_both(add_even(offsets, values), even(weights), sum);
        sum = multiply_add_both(add_odd(offsets, values), odd(weights), sum);
    }
    for (value, weight) in last_values.iter().zip(last_weights) {
        sum = plain::multiply_add(sum, *value, conv.record.input.zero_point, *weight);
    }
    sum
}

/// For one filter to a channel, and at least [`LANES`] of them.
#[inline(never)]
pub(super) fn depthwise(conv: &Conv, input: &[i8], output: &mut [i8]) {
    for (position, output) in output.chunks_exact_mut(conv.filters()).enumerate() {
        depthwise_pixel(conv, input, &Taps::new(conv, input, position), output);
    }
    clamp(conv, output);
}

#[inline(never)]
fn depthwise_pixel(conv: &Conv, input: &[i8], taps: &Taps, output: &mut [i8]) {
    let offsets = offsets(conv);
    let zero_point = i32::from(conv.record.output.zero_point);

    for block in 0..output.len().div_ceil(LANES) {
        // The last block may do some channels again.
        let first = (block * LANES).min(output.len() - LANES);
        let biases = &conv.biases[first..first + LANES];
        let mut sums = [biases[0].integer(), biases[1].integer(), biases[2].integer(), biases[3].integer()];
        taps.for_each(
            first,
            #[inline(always)]
            |value_at, weight_at| {
                // SAFETY: each tap has all of its channels inside both slices, as was asserted.
                let values = unsafe { input.as_ptr().add(value_at).cast::<i32>().read_unaligned() };
                // SAFETY: as above.
                let weights = unsafe { conv.weights.as_ptr().add(weight_at).cast::<i32>().read_unaligned() };
                let [even_values, even_weights] = [add_even(offsets, values), even(weights)];
                sums[0] = multiply_add_low(even_values, even_weights, sums[0]);
                sums[2] = multiply_add_high(even_values, even_weights, sums[2]);
                let [odd_values, odd_weights] = [add_odd(offsets, values), odd(weights)];
                sums[1] = multiply_add_low(odd_values, odd_weights, sums[1]);
                sums[3] = multiply_add_high(odd_values, odd_weights, sums[3]);
            },
        );
        let multipliers = &conv.multipliers[first..first + LANES];
        let shifts = &conv.shifts[first..first + LANES];
        let factor = |lane: usize| Factor { multiplier: multipliers[lane], shift: shifts[lane] };
        let output = &mut output[first..first + LANES];
        [output[0]] = rescale([sums[0]], factor(0), zero_point);
        [output[1]] = rescale([sums[1]], factor(1), zero_point);
        [output[2]] = rescale([sums[2]], factor(2), zero_point);
        [output[3]] = rescale([sums[3]], factor(3), zero_point);
    }
}

/// [`Factor::times`], plus the zero point, saturated to a byte.
#[inline(always)]
fn rescale<const N: usize>(mut sums: [i32; N], factor: Factor, zero_point: i32) -> [i8; N] {
    if factor.shift >= 0 {
        let mut bytes = [0; N];
        for (byte, sum) in bytes.iter_mut().zip(&sums) {
            *byte = rescale_upwards(*sum, factor, zero_point);
        }
        return bytes;
    }
    let doubled = factor.multiplier.integer() << 1;
    let right = -i32::from(factor.shift);
    for sum in &mut sums {
        // SAFETY: it touches only its operands and the flags.
        unsafe {
            dsp!(
                // The doubled multiplier is read as signed. If that takes 2^32 from it, the sum is added back.
                "and {back}, {sum}, {doubled}, asr #31",
                "smmlar {sum}, {sum}, {doubled}, {back}",
                // The last bit that is shifted out rounds halves up, so a negative number first loses 1.
                "add {sum}, {sum}, {sum}, asr #31",
                "asrs {sum}, {sum}, {right}",
                "adc {sum}, {sum}, {zero_point}",
                "ssat {sum}, #8, {sum}",
                sum = inout(reg) *sum, back = out(reg) _,
                doubled = in(reg) doubled, right = in(reg) right, zero_point = in(reg) zero_point,
                options(pure, nomem, nostack),
            );
        }
    }
    sums.map(|sum| sum as i8)
}

/// Few filters have a factor of a half or more.
#[cold]
#[inline(never)]
fn rescale_upwards(sum: i32, factor: Factor, zero_point: i32) -> i8 {
    factor.times(sum).saturating_add(zero_point).clamp(-128, 127) as i8
}

/// A converter fits a tensor's range to its activation, so saturation has mostly done this already.
fn clamp(conv: &Conv, output: &mut [i8]) {
    let [low, high] = conv.record.clamp;
    if low > i8::MIN || high < i8::MAX {
        for value in output {
            *value = (*value).max(low).min(high);
        }
    }
}
