//! Pools and means, which reduce each channel on its own.

use super::arithmetic::Clamp;
use super::format::{Factor, Record, Verdict, Window, require};
use super::window::Reach;
use crate::Simd;
use crate::math::{COMPACT, blocks};

/// The channels that are reduced side by side. Their totals lie on the stack.
const LANES: usize = if COMPACT { 4 } else { 64 };

pub(super) const fn check_pool(record: &Record, window: &Window) -> Verdict {
    require!(record.input.channels() == record.output.channels(), "a pool changes the number of channels");
    window.check(&record.output)
}

pub(super) const fn check_mean(record: &Record, factor: Factor) -> Verdict {
    let kept = record.input.height() * record.input.channels();
    require!(record.output.len() == kept, "a mean's output does not fit its input");
    factor.check()
}

/// The largest value of each window. Padding takes no part.
#[inline(never)]
pub(super) fn max(simd: Simd, record: &Record, window: &Window, input: &[i8], output: &mut [i8]) {
    let [low, high] = record.clamp;
    for_each_position(
        simd,
        record.input.channels(),
        output,
        #[inline(always)]
        move |position, output| {
            output.fill(low);
            let reach = window.reach(&record.input, &record.output, position);
            for_each_pixel(record, reach, input, |pixel| {
                for (largest, value) in output.iter_mut().zip(pixel) {
                    *largest = (*largest).max(*value).min(high);
                }
            });
        },
    );
}

/// The average of each window's bytes, with halves away from zero. Padding takes no part.
#[inline(never)]
pub(super) fn average(simd: Simd, record: &Record, window: &Window, input: &[i8], output: &mut [i8]) {
    let [low, high] = record.clamp;
    for_each_position(
        simd,
        record.input.channels(),
        output,
        #[inline(always)]
        move |position, output| {
            let (rows, columns) = window.reach(&record.input, &record.output, position);
            let count = (rows.count * columns.count).max(1) as i32;
            reduce(record, (rows, columns), input, output, |total| {
                let average = total.wrapping_add(total.signum() * (count / 2)) / count;
                average.max(low.into()).min(high.into()) as i8
            });
        },
    );
}

/// The sum along the middle axis, times a factor that includes the division.
#[inline(never)]
pub(super) fn mean(simd: Simd, record: &Record, factor: Factor, input: &[i8], output: &mut [i8]) {
    let clamp = Clamp::of(record);
    let columns = Reach { tap: 0, at: 0, count: record.input.width(), dilation: 1 };
    let total_of_zeros = i32::from(record.input.zero_point).wrapping_mul(columns.count as i32);
    for_each_position(
        simd,
        record.input.channels(),
        output,
        #[inline(always)]
        move |row, output| {
            let rows = Reach { at: row, count: 1, ..columns };
            reduce(record, (rows, columns), input, output, |total| {
                clamp.byte(factor.times(total.wrapping_sub(total_of_zeros)))
            });
        },
    );
}

/// The compiler builds `visit` for each level.
#[inline(always)]
fn for_each_position(simd: Simd, channels: usize, output: &mut [i8], visit: impl Fn(usize, &mut [i8])) {
    simd.vectorize(
        #[inline(always)]
        move |_| {
            for (position, output) in output.chunks_exact_mut(channels).enumerate() {
                visit(position, output);
            }
        },
    );
}

/// Sums each channel over those rows and columns, and has `finish` make a byte of the total.
#[inline(always)]
fn reduce(
    record: &Record,
    reach: (Reach, Reach),
    input: &[i8],
    output: &mut [i8],
    finish: impl Fn(i32) -> i8,
) {
    for channels in blocks(output.len(), LANES) {
        let mut totals = [0_i32; LANES];
        for_each_pixel(record, reach, input, |pixel| {
            for (total, value) in totals.iter_mut().zip(&pixel[channels.clone()]) {
                *total = total.wrapping_add(i32::from(*value));
            }
        });
        for (output, total) in output[channels].iter_mut().zip(&totals) {
            *output = finish(*total);
        }
    }
}

#[inline(always)]
fn for_each_pixel(
    record: &Record,
    (rows, columns): (Reach, Reach),
    input: &[i8],
    mut visit: impl FnMut(&[i8]),
) {
    let channels = record.input.channels();
    for (_, y) in rows.meetings() {
        for (_, x) in columns.meetings() {
            visit(&input[(y * record.input.width() + x) * channels..][..channels]);
        }
    }
}
