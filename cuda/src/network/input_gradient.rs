//! The gradient of a convolution's input.
//!
//! Each input gathers one chain, over the taps that reach it and within a tap over the filters. Inputs that the same
//! taps reach make one part of a product.

use super::conv::Conv;
use super::geometry::Geometry;
use super::moves::rearrange;
use super::padding::{Band, Padding, Reach};
use super::product::{Matrix, Part, Product, nest, offsets};
use super::tiling::Tiling;
use crate::Result;
use crate::layout::{Ending, Header};
use crate::program::{Builder, Operation, Region};

/// The cycles of a multiprocessor that it takes to copy a float: 8 bytes, at about 10 a cycle.
const COPY_CYCLES: f32 = 0.8;

pub(super) fn plan(
    builder: &mut Builder,
    conv: &Conv,
    dx: Region,
    dy: Region,
    ending: (Ending, Option<Region>),
) -> Result<Vec<Operation>> {
    let target = builder.target;
    let mut operations = Vec::new();
    let has_edges = conv.geometry.taps() > 1;
    // In global memory, threads that take neighbouring channels should find their weights side by side.
    let is_turned = !target.is_resident && has_edges && conv.channels > 1;
    let mut weights = conv.parameters;
    if is_turned {
        weights = builder.vector(conv.weights_len())?;
        operations.push(turn_weights(builder, conv, weights)?);
    }
    let product = |reach: &[Reach; 2], padded: Region| {
        let mut parts = Vec::new();
        for high in &reach[0].bands {
            parts.extend(
                reach[1].bands.iter().map(|wide| part(conv, target.rows, reach, [high, wide], is_turned)),
            );
        }
        Product::for_samples(conv.groups, parts, [dx, padded, weights], None, ending)
    };
    let cycles = |reach: &[Reach; 2]| {
        let padding = Padding::of_outputs(reach);
        let copied = if padding.is_empty() { 0.0 } else { padding.width(dy) as f32 };
        let rows_each = (target.rows * target.clients) as f32 / target.gpu.multiprocessors() as f32;
        Tiling::choose(target, &product(reach, dy)).cycles + COPY_CYCLES * copied * rows_each
    };

    // Exact bands waste no term, but those at the edges may leave a large tile nearly empty.
    let Geometry { down, across } = conv.geometry;
    let mut reach = [Reach::new(down, true), Reach::new(across, true)];
    if has_edges && !target.is_resident {
        for is_exact_down in [true, false] {
            let other = [Reach::new(down, is_exact_down), Reach::new(across, false)];
            if cycles(&other) < cycles(&reach) {
                reach = other;
            }
        }
    }
    let padded = Padding::of_outputs(&reach).apply(builder, dy, &mut operations)?;
    operations.push(product(&reach, padded).plan(builder)?);
    Ok(operations)
}

/// Copies the weights as `[group, filter, tap, channel]`.
fn turn_weights(builder: &mut Builder, conv: &Conv, turned: Region) -> Result<Operation> {
    let pick = |at: usize| {
        let term = at % conv.terms();
        let (tap, channel) = (term / conv.channels, term % conv.channels);
        Some(at - term + channel * conv.geometry.taps() + tap)
    };
    Ok(Operation { counter: Header::Active, ..rearrange(builder, turned, conv.parameters, pick)? })
}

/// The part for a band down and a band across, in that many samples.
fn part(
    conv: &Conv,
    samples: usize,
    [down, across]: &[Reach; 2],
    [high, wide]: [&Band; 2],
    is_turned: bool,
) -> Part {
    let Conv { geometry, groups, channels, filters, .. } = *conv;
    let each_filter = |stride: usize| (0..filters).map(move |filter| filter * stride);

    // [sample and input, channel]
    let group_stride = channels * geometry.inputs();
    let starts = offsets(&[(samples, groups * group_stride)]);
    let first = grid(&starts, [&high.inputs, &wide.inputs], [geometry.across.inputs, 1]);
    let out = Matrix { first, second: offsets(&[(channels, geometry.inputs())]), group_stride };

    // [sample and input, tap and filter], over the padded gradient of the outputs
    let plane = down.padded * across.padded;
    let group_stride = filters * plane;
    let starts = offsets(&[(samples, groups * group_stride)]);
    let first = grid(&starts, [&high.first_outputs, &wide.first_outputs], [across.padded, 1]);
    let taps = grid(&[0], [&high.distances, &wide.distances], [across.padded, 1]);
    let a = Matrix { first, second: nest(&taps, each_filter(plane)), group_stride };

    // [channel, tap and filter]
    let (channel_stride, tap_stride) = if is_turned { (1, channels) } else { (geometry.taps(), 1) };
    let first = offsets(&[(channels, channel_stride)]);
    let taps = grid(&[0], [&high.taps, &wide.taps], [geometry.across.taps * tap_stride, tap_stride]);
    let b = Matrix {
        first,
        second: nest(&taps, each_filter(conv.terms())),
        group_stride: filters * conv.terms(),
    };
    Part { out, a, b }
}

/// From each start, the offset of each of those columns in each of those rows.
fn grid(starts: &[u32], [rows, cols]: [&[usize]; 2], [row_stride, col_stride]: [usize; 2]) -> Vec<u32> {
    let lines = nest(starts, rows.iter().map(|row| row * row_stride));
    nest(&lines, cols.iter().map(|col| col * col_stride))
}
