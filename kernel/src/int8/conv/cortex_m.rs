//! Convolutions on the DSP instructions of a Cortex-M4, M7 or M33, which hold two 16-bit lanes in a register.
//!
//! A word of four bytes is widened into its even bytes and its odd ones. Values and weights are split alike, so
//! neither needs reordering. The two main loops take every register, so each is one block of assembly.

#![allow(unsafe_code)]

use core::arch::asm;
use core::mem::offset_of;
use core::ops::Range;

use super::walk::{Path, Tap};

use super::{Conv, TILE, plain};
use crate::int8::format::Word;

/// The channels that a depthwise convolution takes at a time: a word of them.
const LANES: usize = 4;

/// The terms of one turn of [`filter_tile`]'s inner loop.
const TURN: usize = 8;

/// The clamp that the assembly applies. A converter fits a tensor's range to its activation, so most have no other.
const SATURATION: [i8; 2] = [i8::MIN, i8::MAX];

#[cfg(not(optional_dsp))]
use asm as dsp;

/// `asm!` for a target where the assembler does not assume the DSP instructions.
#[cfg(optional_dsp)]
macro_rules! dsp {
    ($($rest:tt)*) => { asm!(".cpu cortex-m33", $($rest)*) };
}

/// Defines functions for instructions that only compute a word from words.
macro_rules! instructions {
    ($($(#[$doc:meta])* fn $name:ident($($operand:ident),*) = $text:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name($($operand: i32),*) -> i32 {
            let result;
            // SAFETY: it touches only its operands.
            unsafe {
                dsp!($text, lateout(reg) result, $(in(reg) $operand,)* options(pure, nomem, nostack));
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
    fn multiply_add(left, right, sum) = "smlad {}, {}, {}, {}";
}

/// Runs assembly with its task's address in r12, and again at `[sp, #8]`. It may use every register but r9.
macro_rules! run {
    ($task:expr, $($text:expr),* ; $($operands:tt)*) => {
        dsp!(
            // `asm!` cannot name r6 or r7 as operands.
            "push {{r6, r7, r12, lr}}",
            $($text,)*
            "pop {{r6, r7, r12, lr}}",
            $($operands)*,
            inout("r12") &raw mut $task => _,
            out("r0") _, out("r1") _, out("r2") _, out("r3") _, out("r4") _, out("r5") _, out("r8") _, out("r11") _,
        )
    };
}

/// Turns the sums in these registers into saturated bytes, as `Factor::times` and a zero point do.
/// The multiplier is in r5, the shift in r6, and the zero point in r7. It changes r5, r6 and lr.
macro_rules! rescale {
    ($($sum:literal)*) => { concat!(
        "lsls r5, #1\n",
        "negs r6, r6\n",
        "bgt 8f\n",
        // Few filters have a factor of a half or more, which shifts to the left.
        "negs r6, r6\n",
        $(
            "lsl ", $sum, ", r6\n",
            multiply_high!($sum),
            "qadd ", $sum, ", ", $sum, ", r7\n",
        )*
        "b 9f\n",
        "8:\n",
        $(
            multiply_high!($sum),
            // The last bit that is shifted out rounds halves up, so a negative number first loses 1.
            "add ", $sum, ", ", $sum, ", ", $sum, ", asr #31\n",
            "asrs ", $sum, ", r6\n",
            "adc ", $sum, ", r7\n",
        )*
        "9:\n",
        $("ssat ", $sum, ", #8, ", $sum, "\n",)*
    ) };
}

/// The rounded upper word of a product with the doubled multiplier in r5. The instruction reads that as signed,
/// which can take 2^32 from it. Then the sum itself is added back.
macro_rules! multiply_high {
    ($sum:literal) => {
        concat!("and lr, ", $sum, ", r5, asr #31\n", "smmlar ", $sum, ", ", $sum, ", r5, lr\n")
    };
}

#[inline(always)]
fn word(bytes: &[i8; 4]) -> i32 {
    i32::from_le_bytes(bytemuck::cast(*bytes))
}

/// Minus a zero point, in both lanes.
#[inline(always)]
fn offsets(zero_point: i8) -> i32 {
    let offset = -i32::from(zero_point);
    offset << 16 | offset & 0xffff
}

#[derive(Clone, Copy)]
pub(super) struct Dsp;

impl Path for Dsp {
    const LANES: usize = LANES;

    /// For a short run `memcpy` is slower, and it takes 90 bytes of stack.
    #[inline(always)]
    fn copy(self, from: &[i8], to: &mut [i8]) {
        let to = &mut to[..from.len()];
        // SAFETY: it copies words and then bytes, as many as both slices have.
        unsafe {
            asm!(
                "b 3f",
                "2:",
                "ldr {bytes}, [{from}], #4",
                "str {bytes}, [{to}], #4",
                "3:",
                "subs {left}, #4",
                "bhs 2b",
                "adds {left}, #4",
                "beq 5f",
                "4:",
                "ldrb {bytes}, [{from}], #1",
                "strb {bytes}, [{to}], #1",
                "subs {left}, #1",
                "bne 4b",
                "5:",
                from = inout(reg) from.as_ptr() => _,
                to = inout(reg) to.as_mut_ptr() => _,
                left = inout(reg) from.len() => _,
                bytes = out(reg) _,
                options(nostack),
            );
        }
    }

    /// For each word of terms, a tile holds the even and the odd lanes of each patch in turn.
    #[inline(never)]
    fn widen(self, patch: &[i8], zero_point: i8, slot: usize, tile: &mut [u32]) {
        let offsets = offsets(zero_point);
        let steps: &mut [[[i32; 2]; TILE]] = bytemuck::cast_slice_mut(tile);
        for (step, values) in steps.iter_mut().zip(patch.as_chunks().0) {
            let values = word(values);
            step[slot % TILE] = [add_even(offsets, values), add_odd(offsets, values)];
        }
    }

    #[inline(always)]
    fn filter_tile(self, conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]) {
        filter_tile(conv, tile, filters, output);
    }

    #[inline(always)]
    fn dot(self, patch: &[i8], zero_point: i8, weights: &[i8]) -> i32 {
        let offsets = offsets(zero_point);
        let (value_words, last_values) = patch.as_chunks();
        let (weight_words, last_weights) = weights.as_chunks();
        let mut sum = 0;
        for (values, weights) in value_words.iter().zip(weight_words) {
            let values = word(values);
            let weights = word(weights);
            sum = multiply_add(add_even(offsets, values), even(weights), sum);
            sum = multiply_add(add_odd(offsets, values), odd(weights), sum);
        }
        sum.wrapping_add(plain::dot(last_values, zero_point, last_weights))
    }

    #[inline(always)]
    fn depthwise_pixel(self, conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
        depthwise_pixel(conv, input, taps, output);
    }
}

/// The assembly loads these in their order. What is indexed by the filter is pointed at by its end.
#[repr(C)]
struct TileTask {
    /// Counts up to 0.
    filter: isize,
    biases: *const Word,
    tile: *const u32,
    turns: usize,

    multipliers: *const Word,
    shifts: *const i8,
    zero_point: i32,
    output: *mut i8,
    position_step: usize,
    /// How far a filter's last turn reads into the next filter's weights.
    overrun: usize,
}

/// Its inner loop takes 28 instructions for 32 multiply-adds.
#[inline(never)]
fn filter_tile(conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]) {
    let terms = conv.terms();
    let turns = terms.div_ceil(TURN);
    let overrun = turns * TURN - terms;
    assert!(turns > 0 && !filters.is_empty() && filters.end <= conv.filters());
    let weights = &conv.weights[filters.start * terms..filters.end * terms + overrun];
    let mut task = TileTask {
        filter: -(filters.len() as isize),
        biases: conv.biases.as_ptr().wrapping_add(filters.end),
        tile: tile[..turns * TURN * TILE / 2].as_ptr(),
        turns,
        multipliers: conv.multipliers.as_ptr().wrapping_add(filters.end),
        shifts: conv.shifts.as_ptr().wrapping_add(filters.end),
        zero_point: conv.record.output.zero_point.into(),
        output: output[..TILE * conv.filters()].as_mut_ptr().wrapping_add(filters.end),
        position_step: conv.filters(),
        overrun,
    };
    // SAFETY: neither loop is empty. They stay inside the slices that were cut above, and inside the biases,
    // multipliers and shifts, of which a `Conv` has one for each filter.
    unsafe {
        run!(
            task,
            "2:",
            "ldm r12, {{r4, r5, r8, lr}}",
            // r0–r3 are the sums of the four positions.
            "ldr r0, [r5, r4, lsl #2]",
            "mov r1, r0",
            "mov r2, r0",
            "mov r3, r0",
            "3:",
            ".rept 2",
            "ldr r12, [r10], #4",
            "sxtb16 r11, r12",
            "sxtb16 r12, r12, ror #8",
            "ldm r8!, {{r4-r7}}",
            "smlad r0, r4, r11, r0",
            "smlad r0, r5, r12, r0",
            "smlad r1, r6, r11, r1",
            "smlad r1, r7, r12, r1",
            "ldm r8!, {{r4-r7}}",
            "smlad r2, r4, r11, r2",
            "smlad r2, r5, r12, r2",
            "smlad r3, r6, r11, r3",
            "smlad r3, r7, r12, r3",
            ".endr",
            "subs lr, #1",
            "bne 3b",

            "ldr r12, [sp, #8]",
            "ldr r4, [r12]",
            "add lr, r12, #{second_half}",
            "ldm lr, {{r5, r6, r7, r8, r11, lr}}",
            "sub r10, lr",
            "ldr r5, [r5, r4, lsl #2]",
            "ldrsb r6, [r6, r4]",
            rescale!("r0" "r1" "r2" "r3"),
            "add r8, r4",
            "strb r0, [r8]",
            "strb r2, [r8, r11, lsl #1]",
            "add r8, r11",
            "strb r1, [r8]",
            "strb r3, [r8, r11, lsl #1]",
            "adds r4, #1",
            "str r4, [r12]",
            "bne 2b";
            second_half = const offset_of!(TileTask, multipliers),
            inout("r10") weights.as_ptr() => _
        );
    }
    if conv.record.clamp != SATURATION {
        for slot in 0..TILE {
            clamp(conv, &mut output[slot * conv.filters()..][filters.clone()]);
        }
    }
}

/// The assembly loads these in their order.
#[repr(C)]
struct PixelTask {
    /// The first of four. It counts down to 0, so the last block may do some channels again.
    channel: usize,
    biases: *const Word,
    input: *const i8,
    weights: *const i8,
    taps: *const Tap,
    taps_end: *const Tap,
    offsets: i32,

    zero_point: i32,
    output: *mut i8,
    multipliers: *const Word,
    shifts: *const i8,
}

/// Finishes the channel whose sum is in that register, and moves on to the next.
macro_rules! store_channel {
    ($sum:literal) => {
        concat!("ldr r5, [r10], #4\n", "ldrsb r6, [r11], #1\n", rescale!($sum), "strb ", $sum, ", [r8], #1")
    };
}

#[inline(never)]
fn depthwise_pixel(conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
    assert!(output.len() == conv.filters() && output.len() >= LANES);
    let mut task = PixelTask {
        channel: output.len() - LANES,
        biases: conv.biases.as_ptr(),
        input: input.as_ptr(),
        weights: conv.weights.as_ptr(),
        taps: taps.as_ptr(),
        taps_end: taps.as_ptr_range().end,
        offsets: offsets(conv.record.input.zero_point),
        zero_point: conv.record.output.zero_point.into(),
        output: output.as_mut_ptr(),
        multipliers: conv.multipliers.as_ptr(),
        shifts: conv.shifts.as_ptr(),
    };
    // SAFETY: it touches only the channels that the output has. The walk asserted that each tap has them, and a
    // `Conv` has a bias, a multiplier and a shift for each.
    unsafe {
        run!(
            task,
            "2:",
            "ldm r12, {{r0, r3-r8}}",
            "add r4, r0",
            "add r5, r0",
            // r0–r3 are the sums of the four channels.
            "add r3, r3, r0, lsl #2",
            "ldr r0, [r3]",
            "ldr r1, [r3, #4]",
            "ldr r2, [r3, #8]",
            "ldr r3, [r3, #12]",
            "b 4f",
            "3:",
            "ldm r6!, {{r10, r11}}",
            "ldr r10, [r4, r10]",
            "ldr r11, [r5, r11]",
            "sxtab16 r12, r8, r10",
            "sxtb16 lr, r11",
            "smlabb r0, r12, lr, r0",
            "smlatt r2, r12, lr, r2",
            "sxtab16 r12, r8, r10, ror #8",
            "sxtb16 lr, r11, ror #8",
            "smlabb r1, r12, lr, r1",
            "smlatt r3, r12, lr, r3",
            "4:",
            "cmp r6, r7",
            "bne 3b",

            "ldr r12, [sp, #8]",
            "ldr r4, [r12]",
            "add lr, r12, #{second_half}",
            "ldm lr, {{r7, r8, r10, r11}}",
            "add r8, r4",
            "add r10, r10, r4, lsl #2",
            "add r11, r4",
            store_channel!("r0"),
            store_channel!("r1"),
            store_channel!("r2"),
            store_channel!("r3"),
            "subs r0, r4, #4",
            "usat r0, #31, r0",
            "str r0, [r12]",
            "cmp r4, #0",
            "bne 2b";
            second_half = const offset_of!(PixelTask, zero_point),
            out("r10") _
        );
    }
    if conv.record.clamp != SATURATION {
        clamp(conv, output);
    }
}

fn clamp(conv: &Conv, output: &mut [i8]) {
    let [low, high] = conv.record.clamp;
    for value in output {
        *value = (*value).max(low).min(high);
    }
}
