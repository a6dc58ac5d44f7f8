//! The walk over a convolution that the fast paths share.
//!
//! A patch is all that one position's window meets, in the order of a filter's weights. So each output is a dot
//! product, and a weight that is loaded once serves a whole tile of patches.

use core::ops::Range;

use super::{Conv, STEP, TILE};
use crate::int8::arithmetic::Clamp;

/// Walks the output, and leaves the arithmetic to a path.
///
/// - `widen(patch, slot, tile)` puts a patch into the tile, as 16-bit steps from the zero point. The patch is filled
///   up with zero points to a multiple of [`STEP`], which makes the weights that are read past a filter's end idle.
/// - `filter_tile(tile, filters, output)` writes those filters' outputs at the tile's positions.
/// - `dot(patch, weights)` serves the positions that fill no tile.
#[inline(always)]
pub(super) fn convolve(
    conv: &Conv,
    input: &[i8],
    output: &mut [i8],
    room: &mut [u32],
    widen: impl Fn(&[i8], usize, &mut [u32]),
    filter_tile: impl Fn(&[u32], Range<usize>, &mut [i8]),
    dot: impl Fn(&[i8], &[i8]) -> i32,
) {
    let terms = conv.terms();
    if conv.settings.has_few_rows(conv.record) {
        for (row, output) in input.chunks_exact(terms).zip(output.chunks_exact_mut(conv.filters())) {
            filter_patch(conv, row, 0..conv.filters(), output, &dot);
        }
        return;
    }

    let whole_terms = terms.next_multiple_of(STEP);
    let (tile, patch) = room.split_at_mut(whole_terms * TILE / 2);
    let patch = &mut bytemuck::cast_slice_mut(patch)[..whole_terms];
    patch.fill(conv.record.input.zero_point);
    let positions = output.len() / conv.filters();
    let group_filters = conv.filters() / conv.groups();
    for group in 0..conv.groups() {
        let filters = group * group_filters..(group + 1) * group_filters;
        for position in 0..positions {
            gather(conv, input, position, group, &mut patch[..terms]);
            let slot = position % TILE;
            let first = position - slot;
            if first + TILE > positions {
                filter_patch(
                    conv,
                    &patch[..terms],
                    filters.clone(),
                    &mut output[position * conv.filters()..],
                    &dot,
                );
                continue;
            }
            widen(patch, slot, tile);
            if slot == TILE - 1 {
                filter_tile(tile, filters.clone(), &mut output[first * conv.filters()..]);
            }
        }
    }
}

/// Copies the patch of a group's channels at that position. Padding becomes the zero point.
#[inline(never)]
fn gather(conv: &Conv, input: &[i8], position: usize, group: usize, patch: &mut [i8]) {
    let image = &conv.record.input;
    let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
    if rows.count * columns.count < conv.window().area() {
        patch.fill(image.zero_point);
    }
    let kernel_width = conv.window().across.kernel.count();
    let depth = image.channels() / conv.groups();
    let is_row_one_run = conv.groups() == 1 && columns.dilation == 1;
    let (runs, run_len) =
        if is_row_one_run { (columns.count.min(1), columns.count * depth) } else { (columns.count, depth) };
    for (row, y) in rows.meetings() {
        for (column, x) in columns.meetings().take(runs) {
            let from = (y * image.width() + x) * image.channels() + group * depth;
            let to = (row * kernel_width + column) * depth;
            patch[to..to + run_len].copy_from_slice(&input[from..from + run_len]);
        }
    }
}

#[inline(always)]
fn filter_patch(
    conv: &Conv,
    patch: &[i8],
    filters: Range<usize>,
    output: &mut [i8],
    dot: &impl Fn(&[i8], &[i8]) -> i32,
) {
    let clamp = Clamp::of(conv.record);
    for filter in filters {
        let weights = &conv.weights[filter * patch.len()..][..patch.len()];
        let sum = conv.biases[filter].integer().wrapping_add(dot(patch, weights));
        output[filter] = clamp.byte(conv.factor(filter).times(sum));
    }
}
