//! The cross-entropy for rows that are too short to fill a vector, with a lane for each row.

use core::array::from_fn;

use super::LossSum;
use crate::Simd;
use crate::math::elementary::{exp, log};
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::copy;
use crate::math::sum::{LANES, tree};

pub(super) const ROWS: usize = 8;
/// Each class is then one of a sum's partial sums.
pub(super) const MAX_CLASSES: usize = LANES;

/// A class's value in each row.
type Column = [f32; ROWS];

/// Whether it takes rows of that width, and enough of them to repay the transposes.
pub(super) fn pays(width: usize, rows: usize) -> bool {
    width <= MAX_CLASSES && rows >= 3
}

/// The same bits as the plain cross-entropy in [`super::loss`].
pub(super) fn cross_entropy(
    simd: Simd,
    width: usize,
    logits: &[f32],
    labels: &[f32],
    scale: f32,
    gradient: &mut [f32],
    losses: &mut LossSum,
) {
    let mut columns = [[0.0; ROWS]; MAX_CLASSES];
    for (block, labels) in labels.chunks(ROWS).enumerate() {
        let rows = labels.len();
        let first = block * ROWS * width;
        let turned = MatrixMut::new(columns.as_flattened_mut(), [rows, width], [1, ROWS]);
        copy(simd, turned, Matrix::dense(&logits[first..], rows, width));
        of_columns(simd, &mut columns, width, labels, scale, losses);
        let turned = Matrix::new(columns.as_flattened(), [rows, width], [1, ROWS]);
        copy(simd, MatrixMut::dense(&mut gradient[first..], rows, width), turned);
    }
}

/// The same for the rows of one block, whose logits lie in the first `width` columns and become their gradient.
pub(super) fn of_columns(
    simd: Simd,
    columns: &mut [Column; MAX_CLASSES],
    width: usize,
    labels: &[f32],
    scale: f32,
    losses: &mut LossSum,
) {
    let each_row = simd.vectorize(
        #[inline(always)]
        |fpu| {
            let labels = from_fn(|row| labels.get(row).copied().unwrap_or(0.0));
            into_gradient(fpu, columns, width, labels, scale)
        },
    );
    each_row[..labels.len()].iter().for_each(|&loss| losses.add(loss));
}

/// Turns the first `width` columns of logits into their gradient, and gives the losses. The others hold zeros.
#[inline(always)]
fn into_gradient(
    fpu: Fpu,
    columns: &mut [Column; MAX_CLASSES],
    width: usize,
    labels: Column,
    scale: f32,
) -> Column {
    let (mut largest, mut chosen) = ([f32::NEG_INFINITY; ROWS], [0.0; ROWS]);
    for z in &columns[..width] {
        each_row(
            #[inline(always)]
            |row| largest[row] = if z[row] > largest[row] { z[row] } else { largest[row] },
        );
    }
    for (class, column) in (0_u8..).zip(&mut columns[..width]) {
        each_row(
            #[inline(always)]
            |row| {
                let shifted = column[row] - largest[row];
                chosen[row] = if labels[row] == f32::from(class) { shifted } else { chosen[row] };
                column[row] = exp(fpu, shifted);
            },
        );
    }
    let (mut shares, mut losses) = ([0.0; ROWS], [0.0; ROWS]);
    each_row(
        #[inline(always)]
        |row| {
            let total = tree(&from_fn(
                #[inline(always)]
                |class| columns[class][row],
            ));
            (shares[row], losses[row]) = (scale / total, log(fpu, total) - chosen[row]);
        },
    );
    for (class, e) in (0_u8..).zip(&mut columns[..width]) {
        each_row(
            #[inline(always)]
            |row| {
                e[row] =
                    fpu.fma(e[row], shares[row], if labels[row] == f32::from(class) { -scale } else { 0.0 });
            },
        );
    }
    losses
}

/// A loop that the compiler vectorises. If it knew the count it would unroll this loop, and vectorise the one around it.
#[inline(always)]
fn each_row(mut body: impl FnMut(usize)) {
    for row in 0..core::hint::black_box(ROWS) & ROWS {
        body(row)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use std::{vec, vec::Vec};

    use super::*;
    use crate::Loss;
    use crate::testing::{cases, noise, same_bits};

    proptest! {
        #![proptest_config(cases(300))]

        #[test]
        fn it_equals_the_plain_cross_entropy(
            (width, rows) in (1..=MAX_CLASSES + 1, 1..3 * ROWS),
            spread in select(&[1.0, 30.0, 200.0]),
            (place, odd) in (any::<Index>(), select(&[0.0, 0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN])),
        ) {
            let mut logits: Vec<f32> = noise(1, rows * width).iter().map(|value| value * spread).collect();
            *place.get_mut(&mut logits) = odd;
            let labels: Vec<f32> = (0..rows).map(|row| (row * 7 % width) as f32).collect();
            let gradient_and_loss = |simd| {
                let (mut gradient, mut losses) = (vec![9.0; logits.len()], LossSum::default());
                Loss::CrossEntropy.evaluate_checked(simd, width, &logits, &labels, 50, &mut gradient, &mut losses);
                (gradient, losses.total())
            };
            let plain = gradient_and_loss(Simd::SCALAR);
            for (gradient, loss) in Simd::available().map(gradient_and_loss) {
                prop_assert!(same_bits(&gradient, &plain.0));
                prop_assert!(loss == plain.1 || loss.is_nan() && plain.1.is_nan());
            }
        }
    }
}
