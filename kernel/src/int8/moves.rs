//! The operators that only move bytes.

use super::format::{Concatenation, Record, Tensor, Verdict, Word, require};
use crate::error::check;

/// Checks that `inner` fits into `outer` from that corner.
pub(super) const fn check_inside(inner: &Tensor, outer: &Tensor, corner: &[Word; 3]) -> Verdict {
    let mut axis = 0;
    while axis < corner.len() {
        let end = corner[axis].count().saturating_add(inner.dims[axis].count());
        require!(end <= outer.dims[axis].count(), "a slice or a padded input passes the end of an axis");
        axis += 1;
    }
    Ok(())
}

/// Where `outer` holds the first channel of that position of `inner`.
fn inside(inner: &Tensor, outer: &Tensor, corner: &[Word; 3], position: usize) -> usize {
    let y = corner[0].count() + position / inner.width();
    let x = corner[1].count() + position % inner.width();
    (y * outer.width() + x) * outer.channels() + corner[2].count()
}

/// Surrounds the input with the output's zero point.
#[inline(never)]
pub(super) fn pad(record: &Record, corner: &[Word; 3], input: &[i8], output: &mut [i8]) {
    output.fill(record.output.zero_point);
    for (position, pixel) in input.chunks_exact(record.input.channels()).enumerate() {
        let at = inside(&record.input, &record.output, corner, position);
        output[at..][..pixel.len()].copy_from_slice(pixel);
    }
}

#[inline(never)]
pub(super) fn slice(record: &Record, corner: &[Word; 3], input: &[i8], output: &mut [i8]) {
    for (position, pixel) in output.chunks_exact_mut(record.output.channels()).enumerate() {
        let at = inside(&record.output, &record.input, corner, position);
        pixel.copy_from_slice(&input[at..][..pixel.len()]);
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
