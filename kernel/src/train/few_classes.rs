//! The cross-entropy for rows that are too short to fill a vector, with a lane for each row.

use core::array::from_fn;
use core::hint::black_box;
use core::sync::atomic::{Ordering, compiler_fence};

use super::LossSum;
use super::loss::RowScale;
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
    scale: RowScale,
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

/// The same for the rows of one block, whose logits lie in the first `width` columns and become their gradient. The
/// other columns hold zeros.
pub(super) fn of_columns(
    simd: Simd,
    columns: &mut [Column; MAX_CLASSES],
    width: usize,
    labels: &[f32],
    scale: RowScale,
    losses: &mut LossSum,
) {
    simd.vectorize(
        #[inline(always)]
        |fpu| {
            let mut classes = [-1.0; ROWS];
            match labels.first_chunk() {
                Some(labels) => classes = *labels,
                None => classes[..labels.len()].copy_from_slice(labels),
            }
            let mut row_losses = into_gradient(fpu, columns, width, classes, scale.mean);
            if scale.class_weights.are_present() {
                let weight = |row| labels.get(row).and_then(|&label| scale.class_weights.of(label));
                let weights: Column = from_fn(|row| weight(row).unwrap_or(1.0));
                for column in columns[..width].iter_mut().chain([&mut row_losses]) {
                    *column = each_row(|row| column[row] * weights[row]);
                }
            }
            row_losses[..labels.len()].iter().for_each(|&loss| losses.add(loss));
        },
    );
}

/// Turns the first `width` columns of logits into their gradient, and gives the losses.
#[inline(always)]
fn into_gradient(
    fpu: Fpu,
    columns: &mut [Column; MAX_CLASSES],
    width: usize,
    labels: Column,
    scale: f32,
) -> Column {
    let mut largest = [f32::NEG_INFINITY; ROWS];
    for z in &columns[..width] {
        largest = each_row(|row| if z[row] > largest[row] { z[row] } else { largest[row] });
    }
    let mut chosen = [0.0; ROWS];
    for (class, z) in (0_u8..).zip(&mut columns[..width]) {
        *z = each_row(|row| z[row] - largest[row]);
        chosen = each_row(|row| if labels[row] == f32::from(class) { z[row] } else { chosen[row] });
    }
    for z in columns[..width].as_flattened_mut() {
        *z = exp(fpu, *z);
    }

    let totals = each_row(
        #[inline(always)]
        |row| {
            tree(&from_fn(
                #[inline(always)]
                |class| columns[class][row],
            ))
        },
    );
    let shares = each_row(|row| scale / totals[row]);
    let mut losses = totals;
    // With a count that it does not know, the compiler vectorises this loop, and does not unroll it.
    for (loss, chosen) in black_box(&mut losses[..]).iter_mut().zip(black_box(&chosen[..])) {
        *loss = log(fpu, *loss) - chosen;
    }
    for (class, e) in (0_u8..).zip(&mut columns[..width]) {
        let one_hot = each_row(|row| if labels[row] == f32::from(class) { -scale } else { 0.0 });
        *e = each_row(
            #[inline(always)]
            |row| fpu.fma(e[row], shares[row], one_hot[row]),
        );
    }
    losses
}

/// One vector of values. The fence keeps the compiler from vectorising the loop around it instead.
#[inline(always)]
fn each_row(value: impl Fn(usize) -> f32) -> Column {
    compiler_fence(Ordering::SeqCst);
    let mut column = [0.0; ROWS];
    for (row, place) in column.iter_mut().enumerate() {
        *place = value(row);
    }
    column
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use std::{vec, vec::Vec};

    use super::*;
    use crate::Loss;
    use crate::testing::{cases, noise, same_bits};
    use crate::train::ClassWeights;

    proptest! {
        #![proptest_config(cases(300))]

        #[test]
        fn it_equals_the_plain_cross_entropy(
            (width, rows) in (1..=MAX_CLASSES + 1, 1..3 * ROWS),
            is_weighted in any::<bool>(),
            spread in select(&[1.0, 30.0, 200.0]),
            (place, odd) in (any::<Index>(), select(&[0.0, 0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN])),
        ) {
            let mut logits: Vec<f32> = noise(1, rows * width).iter().map(|value| value * spread).collect();
            *place.get_mut(&mut logits) = odd;
            let labels: Vec<f32> = (0..rows).map(|row| (row * 7 % width) as f32).collect();
            let weights = Vec::from_iter(noise(2, width).iter().filter(|_| is_weighted).map(|weight| weight.abs()));
            let weights = ClassWeights::new(&weights);
            let gradient_and_loss = |simd| {
                let (mut gradient, mut losses) = (vec![9.0; logits.len()], LossSum::default());
                let loss = Loss::CrossEntropy;
                loss.evaluate_checked(weights, simd, width, &logits, &labels, 50, &mut gradient, &mut losses);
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
