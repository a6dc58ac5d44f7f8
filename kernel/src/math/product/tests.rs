use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::vec::Vec;

use super::*;
use crate::testing::{cases, noise, same_bits};

/// Row-major or column-major, with or without gaps, or strided both ways; and the elements that this spans.
fn layout([rows, cols]: [usize; 2], style: usize) -> ([usize; 2], usize) {
    let strides = [[cols, 1], [cols + 3, 1], [1, rows], [1, rows + 2], [2 * cols + 1, 2]][style];
    (strides, if rows * cols == 0 { 0 } else { (rows - 1) * strides[0] + (cols - 1) * strides[1] + 1 })
}

/// Checks that a routine leaves the reference's bits in the whole buffer, gaps included, at every level.
macro_rules! assert_levels_agree {
    ($buffer:expr, |$data:ident| $routine:ident($($argument:expr),*)) => {
        let after = |run: &dyn Fn(&mut [f32])| {
            let mut buffer = $buffer;
            run(&mut buffer);
            buffer
        };
        let expected = after(&|$data| reference::$routine($($argument),*));
        for simd in Simd::available().skip(1) {
            assert!(same_bits(&after(&|$data| $routine(simd, $($argument),*)), &expected), "{simd} differs");
        }
        assert!(same_bits(&after(&|$data| integer::$routine($($argument),*)), &expected), "integer differs");
        #[cfg(target_arch = "x86_64")]
        assert!(same_bits(&after(&|$data| vector::$routine(vector::wide::Wide, $($argument),*)), &expected));
    };
}

/// Noise of which that share is zero.
fn thinned(len: usize, zeros: f32) -> Vec<f32> {
    noise(1, len)
        .into_iter()
        .zip(noise(9, len))
        .map(|(value, draw)| if draw.abs() < zeros { 0.0 } else { value })
        .collect()
}

/// Noise, perhaps with one infinity: a skipped zero would hide it.
fn spiked(len: usize, spike: Option<Index>) -> Vec<f32> {
    let mut values = noise(2, len);
    if let Some(spike) = spike.filter(|_| len > 0) {
        *spike.get_mut(&mut values) = f32::INFINITY;
    }
    values
}

#[test]
fn a_small_product_is_right() {
    let (a, b) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [7.0, 8.0, 9.0, 10.0, 11.0, 12.0]);
    for simd in Simd::available() {
        let mut out = [f32::NAN; 4];
        let (a, b) = (Matrix::dense(&a, 2, 3), Matrix::dense(&b, 3, 2));
        product(simd, MatrixMut::dense(&mut out, 2, 2), a, b, Start::Bias(&[0.5, -1.0]));
        assert_eq!(out, [58.5, 63.0, 139.5, 153.0]);
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn fast_products_equal_the_reference(
        (m, n, k) in (0..30_usize, prop_oneof![0..70_usize, 70..300_usize], prop_oneof![0..12_usize, 30..150_usize]),
        styles in (0..2_usize, 0..5_usize, 0..5_usize),
        start in 0..3_usize,
        (zeros, spike) in (select(&[0.0, 0.6, 0.95]), option::weighted(0.1, any::<Index>())),
    ) {
        let (out, a, b) = (layout([m, n], styles.0), layout([m, k], styles.1), layout([k, n], styles.2));
        let (a_data, b_data, bias) = (thinned(a.1, zeros), spiked(b.1, spike), noise(3, n));
        let (a, b) = (Matrix::new(&a_data, [m, k], a.0), Matrix::new(&b_data, [k, n], b.0));
        let start = [Start::Zero, Start::Bias(&bias), Start::Continue][start];
        assert_levels_agree!(noise(4, out.1 + 20), |data| product(MatrixMut::new(data, [m, n], out.0), a, b, start));
    }

    #[test]
    fn fast_descent_equals_the_reference(
        (m, n, k) in (prop_oneof![4 => 0..45_usize, 1 => 100..200_usize], 0..220_usize, prop_oneof![0..12_usize, 20..70_usize]),
        styles in (0..5_usize, 0..2_usize),
        (corrected, weight_decay) in (any::<bool>(), select(&[0.0, 0.01])),
        (zeros, spike) in (select(&[0.0, 0.6, 0.95]), option::weighted(0.1, any::<Index>())),
    ) {
        let (a, b) = (layout([m, k], styles.0), layout([k, n], styles.1));
        let (a_data, b_data, c) = (thinned(a.1, zeros), spiked(b.1, spike), noise(3, m * n));
        let (a, b) = (Matrix::new(&a_data, [m, k], a.0), Matrix::new(&b_data, [k, n], b.0));
        let (c, descent) = (corrected.then_some(&c[..]), Descent { rate: 0.1, weight_decay, correction_scale: 0.3 });
        assert_levels_agree!(noise(4, m * n + 20), |weights| descend(&mut weights[..m * n], c, &a, &b, descent));
    }

    #[test]
    fn a_small_batch_with_zeros_steps_as_the_reference(
        (m, n, k) in (16..140_usize, 57..420_usize, 1..=33_usize),
        (corrected, weight_decay) in (any::<bool>(), select(&[0.0, 0.01])),
        spike in option::weighted(0.1, any::<Index>()),
    ) {
        let (x, dy, c) = (thinned(k * m, 0.7), spiked(k * n, spike), noise(3, m * n));
        let (a, b) = (Matrix::dense(&x, k, m).transposed(), Matrix::dense(&dy, k, n));
        let (c, descent) = (corrected.then_some(&c[..]), Descent { rate: 0.1, weight_decay, correction_scale: 0.3 });
        assert_levels_agree!(noise(4, m * n + 20), |weights| descend(&mut weights[..m * n], c, &a, &b, descent));
    }

    #[test]
    fn fast_copies_equal_the_reference(size in [0..40_usize, 0..40_usize], styles in [0..5_usize, 0..5_usize]) {
        let [to, from] = styles.map(|style| layout(size, style));
        let source = noise(1, from.1);
        let from = Matrix::new(&source, size, from.0);
        assert_levels_agree!(noise(2, to.1 + 20), |data| copy(MatrixMut::new(data, size, to.0), from));
    }
}
