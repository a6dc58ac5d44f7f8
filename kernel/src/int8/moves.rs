//! Padding, transposition and concatenation, which only move bytes.

use super::format::{Concatenation, Record, Verdict, Word, require};
use crate::error::check;

pub(super) const fn check_pad(record: &Record, before: &[Word; 3]) -> Verdict {
    let mut axis = 0;
    while axis < before.len() {
        let end = before[axis].count().saturating_add(record.input.dims[axis].count());
        require!(end <= record.output.dims[axis].count(), "a padded input does not fit its output");
        axis += 1;
    }
    Ok(())
}

/// Surrounds the input with the output's zero point.
#[inline(never)]
pub(super) fn pad(record: &Record, before: &[Word; 3], input: &[i8], output: &mut [i8]) {
    output.fill(record.output.zero_point);
    for (position, pixel) in input.chunks_exact(record.input.channels()).enumerate() {
        let y = before[0].count() + position / record.input.width();
        let x = before[1].count() + position % record.input.width();
        let at = (y * record.output.width() + x) * record.output.channels() + before[2].count();
        output[at..][..pixel.len()].copy_from_slice(pixel);
    }
}

pub(super) const fn check_transpose(record: &Record, order: [u8; 3]) -> Verdict {
    let [a, b, c] = order;
    require!(
        a < 3 && b < 3 && c < 3 && a != b && b != c && a != c,
        "a transposition does not name each axis once"
    );
    let mut axis = 0;
    while axis < order.len() {
        let len = record.input.dims[order[axis] as usize].count();
        require!(len == record.output.dims[axis].count(), "a transposition's output does not fit its input");
        axis += 1;
    }
    Ok(())
}

#[inline(never)]
pub(super) fn transpose(record: &Record, order: [u8; 3], input: &[i8], output: &mut [i8]) {
    let strides = [record.input.width() * record.input.channels(), record.input.channels(), 1];
    let stride = |axis: usize| strides[usize::from(order[axis])];
    for (position, pixel) in output.chunks_exact_mut(record.output.channels()).enumerate() {
        let at = position / record.output.width() * stride(0) + position % record.output.width() * stride(1);
        for (channel, value) in pixel.iter_mut().enumerate() {
            *value = input[at + channel * stride(2)];
        }
    }
}

impl Concatenation {
    pub(super) const fn check(&self, record: &Record, room: usize) -> Verdict {
        check!(self.other.check(room));
        check!(self.other.check_apart(&record.output));
        let [first, second] = [record.input.len(), self.other.len()];
        let rows = self.rows.count();
        require!(
            first.is_multiple_of(rows)
                && second.is_multiple_of(rows)
                && first + second == record.output.len(),
            "a concatenation's output does not fit its inputs"
        );
        Ok(())
    }

    /// Copies each row of `part` into the output's row. The parts before it hold `earlier` values.
    #[inline(never)]
    pub(super) fn place(&self, part: &[i8], earlier: usize, output: &mut [i8]) {
        let rows = self.rows.count();
        let output_rows = output.chunks_exact_mut(output.len() / rows);
        for (output, part) in output_rows.zip(part.chunks_exact(part.len() / rows)) {
            output[earlier / rows..][..part.len()].copy_from_slice(part);
        }
    }
}
