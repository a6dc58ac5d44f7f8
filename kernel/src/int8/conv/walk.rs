//! The walks over a convolution that the fast paths share.
//!
//! A patch is all that one position's window meets, in the order of a filter's weights. So each output is a dot
//! product, and a weight that is loaded once serves a whole tile of patches. A depthwise convolution has no weight
//! to share, and reads its input in place, through a list of taps.

use core::ops::Range;

use super::{Conv, STEP, TILE, plain};
use crate::int8::arithmetic::Clamp;

/// The arithmetic of a fast path. A value exists only where the processor has its instructions.
pub(super) trait Path: Copy {
    /// The fewest channels that [`Self::depthwise_pixel`] takes.
    const LANES: usize;

    /// Copies a short run of a patch.
    fn copy(self, from: &[i8], to: &mut [i8]) {
        to.copy_from_slice(from);
    }

    /// Puts a patch into that slot of the tile, as 16-bit steps from the zero point. The patch is filled up with
    /// zero points to a multiple of [`STEP`], so the weights that are read past a filter's end add nothing.
    fn widen(self, patch: &[i8], zero_point: i8, slot: usize, tile: &mut [u32]);

    /// Writes those filters' outputs at the tile's positions, which start `output`.
    fn filter_tile(self, conv: &Conv, tile: &[u32], filters: Range<usize>, output: &mut [i8]);

    /// One output's sum, for the positions that fill no tile.
    fn dot(self, patch: &[i8], zero_point: i8, weights: &[i8]) -> i32;

    /// Writes one position of a depthwise convolution that has one filter to a channel.
    fn depthwise_pixel(self, conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]);
}

/// Where a tap's values start in the input, and where its weights start. Both go on for all channels.
pub(super) type Tap = [u32; 2];

#[inline(never)]
pub(super) fn convolve(path: impl Path, conv: &Conv, input: &[i8], output: &mut [i8], room: &mut [u32]) {
    let terms = conv.terms();
    let positions = output.len() / conv.filters();
    if conv.settings.has_few_rows(conv.record) {
        for row in 0..positions {
            filter_patch(path, conv, &input[row * terms..], 0, &mut output[row * conv.filters()..]);
        }
        return;
    }

    let zero_point = conv.record.input.zero_point;
    let whole_terms = terms.next_multiple_of(STEP);
    let (tile, patch) = room.split_at_mut(whole_terms * TILE / 2);
    let patch = &mut bytemuck::cast_slice_mut(patch)[..whole_terms];
    patch.fill(zero_point);
    for group in 0..conv.groups() {
        for position in 0..positions {
            gather(path, conv, input, position, group, patch);
            let slot = position % TILE;
            let first = position - slot;
            if first + TILE > positions {
                filter_patch(path, conv, patch, group, &mut output[position * conv.filters()..]);
                continue;
            }
            path.widen(patch, zero_point, slot, tile);
            if slot == TILE - 1 {
                path.filter_tile(conv, tile, filters_of(conv, group), &mut output[first * conv.filters()..]);
            }
        }
    }
}

#[inline(always)]
fn filters_of(conv: &Conv, group: usize) -> Range<usize> {
    let count = conv.filters() / conv.groups();
    group * count..(group + 1) * count
}

/// Copies the patch of a group's channels at that position. Padding becomes the zero point.
#[inline(never)]
fn gather(path: impl Path, conv: &Conv, input: &[i8], position: usize, group: usize, patch: &mut [i8]) {
    let image = &conv.record.input;
    let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
    if rows.count * columns.count < conv.window().area() {
        patch.fill(image.zero_point);
    }
    let kernel_width = conv.window().across.kernel.count();
    let depth = image.channels() / conv.groups();
    let is_row_one_run = conv.groups() == 1 && columns.dilation == 1;
    let runs = if is_row_one_run { columns.count.min(1) } else { columns.count };
    let run_len = if is_row_one_run { columns.count * depth } else { depth };
    for (row, y) in rows.meetings() {
        for (column, x) in columns.meetings().take(runs) {
            let from = (y * image.width() + x) * image.channels() + group * depth;
            let to = (row * kernel_width + column) * depth;
            path.copy(&input[from..from + run_len], &mut patch[to..to + run_len]);
        }
    }
}

/// Writes a group's outputs for the patch and the position that start the two slices.
#[inline(never)]
fn filter_patch(path: impl Path, conv: &Conv, patch: &[i8], group: usize, output: &mut [i8]) {
    let clamp = Clamp::of(conv.record);
    let patch = &patch[..conv.terms()];
    for filter in filters_of(conv, group) {
        let weights = &conv.weights[filter * patch.len()..][..patch.len()];
        let sum = path
            .dot(patch, conv.record.input.zero_point, weights)
            .wrapping_add(conv.biases[filter].integer());
        output[filter] = clamp.byte(conv.factor(filter).times(sum));
    }
}

#[inline(never)]
pub(super) fn depthwise<P: Path>(path: P, conv: &Conv, input: &[i8], output: &mut [i8], room: &mut [u32]) {
    let fills_lanes = conv.filters() == conv.record.input.channels() && conv.filters() >= P::LANES;
    for (position, output) in output.chunks_exact_mut(conv.filters()).enumerate() {
        let taps = list_taps(conv, input, position, room.as_chunks_mut().0);
        if fills_lanes {
            path.depthwise_pixel(conv, input, taps, output);
        } else {
            filter_by_filter(conv, input, taps, output);
        }
    }
}

/// The taps that meet the input from that position. Each is asserted to lie inside the input and the weights.
#[inline(never)]
fn list_taps<'r>(conv: &Conv, input: &[i8], position: usize, room: &'r mut [Tap]) -> &'r [Tap] {
    let image = &conv.record.input;
    let kernel_width = conv.window().across.kernel.count();
    let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
    let mut count = 0;
    for (row, y) in rows.meetings() {
        for (column, x) in columns.meetings() {
            let values = (y * image.width() + x) * image.channels();
            let weights = (row * kernel_width + column) * conv.filters();
            assert!(
                input[values..].len() >= image.channels() && conv.weights[weights..].len() >= conv.filters()
            );
            room[count] = [values as u32, weights as u32];
            count += 1;
        }
    }
    &room[..count]
}

/// Writes one position of any depthwise convolution.
#[inline(never)]
pub(super) fn filter_by_filter(conv: &Conv, input: &[i8], taps: &[Tap], output: &mut [i8]) {
    let clamp = Clamp::of(conv.record);
    let zero_point = conv.record.input.zero_point;
    let multiplier = conv.filters() / conv.record.input.channels();
    let mut channel = 0;
    for (filter, output) in output.iter_mut().enumerate() {
        // A division would be a call on a Cortex-M0.
        channel += usize::from(filter == (channel + 1) * multiplier);
        let values = &input[channel..];
        let weights = &conv.weights[filter..];
        let sum = taps.iter().fold(conv.biases[filter].integer(), |sum, [value, weight]| {
            plain::multiply_add(sum, values[*value as usize], zero_point, weights[*weight as usize])
        });
        *output = clamp.byte(conv.factor(filter).times(sum));
    }
}
