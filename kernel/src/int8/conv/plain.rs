//! The loops that define a convolution. Sums wrap, so no order of their terms changes a bit.

use super::Conv;
use crate::int8::arithmetic::Clamp;

#[inline(never)]
pub(super) fn convolve(conv: &Conv, input: &[i8], output: &mut [i8]) {
    let image = &conv.record.input;
    let clamp = Clamp::of(conv.record);
    let kernel_width = conv.window().across.kernel.count();
    let depth = image.channels() / conv.groups();
    let group_filters = conv.filters() / conv.groups();
    let terms = conv.terms();

    for (position, output) in output.chunks_exact_mut(conv.filters()).enumerate() {
        let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
        for (filter, output) in output.iter_mut().enumerate() {
            let input = &input[filter / group_filters * depth..];
            let weights = &conv.weights[filter * terms..];
            let mut sum = conv.biases[filter].integer();
            for (row, y) in rows.meetings() {
                for (column, x) in columns.meetings() {
                    let values = &input[(y * image.width() + x) * image.channels()..][..depth];
                    let weights = &weights[(row * kernel_width + column) * depth..][..depth];
                    sum = sum.wrapping_add(dot(values, image.zero_point, weights));
                }
            }
            *output = clamp.byte(conv.factor(filter).times(sum));
        }
    }
}

#[inline(never)]
pub(super) fn depthwise(conv: &Conv, input: &[i8], output: &mut [i8]) {
    let image = &conv.record.input;
    let clamp = Clamp::of(conv.record);
    let kernel_width = conv.window().across.kernel.count();
    let multiplier = conv.filters() / image.channels();

    for (position, output) in output.chunks_exact_mut(conv.filters()).enumerate() {
        let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
        for (filter, output) in output.iter_mut().enumerate() {
            let channel = filter / multiplier;
            let mut sum = conv.biases[filter].integer();
            for (row, y) in rows.meetings() {
                for (column, x) in columns.meetings() {
                    let value = input[(y * image.width() + x) * image.channels() + channel];
                    let weight = conv.weights[(row * kernel_width + column) * conv.filters() + filter];
                    sum = multiply_add(sum, value, image.zero_point, weight);
                }
            }
            *output = clamp.byte(conv.factor(filter).times(sum));
        }
    }
}

#[inline(always)]
pub(super) fn dot(values: &[i8], zero_point: i8, weights: &[i8]) -> i32 {
    let terms = values.iter().zip(weights);
    terms.fold(0, |sum, (value, weight)| multiply_add(sum, *value, zero_point, *weight))
}

#[inline(always)]
pub(super) fn multiply_add(sum: i32, value: i8, zero_point: i8, weight: i8) -> i32 {
    sum.wrapping_add((i32::from(value) - i32::from(zero_point)) * i32::from(weight))
}
