//! The products on a chip that multiplies floats in integers.
//!
//! They advance a whole row of chains by one term at a time. That row's terms share a factor, which is unpacked once,
//! and the loop that is left walks two pointers.

#![allow(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};

pub(super) use super::reference::copy;
use super::{Descent, Start};
use crate::math::blocks;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::soft_fma::{Factor, fma_of_unusual_factor};

/// The most columns of a gradient that lie on the stack at a time. On a Cortex-M0, twice as many would
/// save one instruction in a hundred.
const STRIP: usize = 16;

#[inline(never)]
pub(super) fn product(mut out: MatrixMut, a: Matrix, b: Matrix, start: Start) {
    if out.cols() == 0 {
        return;
    }
    for row in 0..out.rows() {
        let sums = out.row_mut(row);
        match start {
            Start::Zero => sums.fill(0.0),
            Start::Bias(bias) => sums.copy_from_slice(bias),
            Start::Continue => {}
        }
        run_chains(sums, &a, row, &b, 0);
    }
}

#[inline(never)]
pub(super) fn descend(weights: &mut [f32], c: Option<&[f32]>, a: &Matrix, b: &Matrix, descent: Descent) {
    let mut gradient = [0.0; STRIP];
    for row in 0..a.rows() {
        for cols in blocks(b.cols(), STRIP) {
            let gradient = &mut gradient[..cols.len()];
            gradient.fill(0.0);
            run_chains(gradient, a, row, b, cols.start);

            let first = row * b.cols() + cols.start;
            let weights = &mut weights[first..][..cols.len()];
            step(weights, gradient, c.map(|c| &c[first..]), descent);
        }
    }
}

/// Continues the chains of one row of `a·b`, from `first_col` on.
#[inline(always)]
fn run_chains(sums: &mut [f32], a: &Matrix, row: usize, b: &Matrix, first_col: usize) {
    let [term_stride, col_stride] = b.strides();
    for term in 0..a.cols() {
        let others = &b.data()[term * term_stride + first_col * col_stride..];
        add_multiples(sums, a.at(row, term), others, col_stride);
    }
}

/// [`Descent::stepped`], one operation at a time for a run of weights.
#[inline(always)]
fn step(weights: &mut [f32], gradient: &mut [f32], c: Option<&[f32]>, descent: Descent) {
    if let Some(c) = c {
        add_multiples(gradient, descent.correction_scale, weights, 1);
        for (gradient, c) in gradient.iter_mut().zip(c) {
            *gradient -= c;
        }
    }
    if descent.weight_decay != 0.0 {
        add_multiples(gradient, descent.weight_decay, weights, 1);
    }
    add_multiples(weights, -descent.rate, gradient, 1);
}

/// `sums[i] = fma(factor, others[i·stride], sums[i])`, for at least one sum.
#[inline(always)]
fn add_multiples(sums: &mut [f32], factor: f32, others: &[f32], stride: usize) {
    add_multiples_of_bits(cast_slice_mut(sums), factor.to_bits(), cast_slice(others), stride);
}

#[inline(never)]
fn add_multiples_of_bits(sums: &mut [u32], factor: u32, others: &[u32], stride: usize) {
    assert!(!sums.is_empty() && (sums.len() - 1) * stride < others.len());
    let mut next = others.as_ptr();
    let mut next_other = || {
        // SAFETY: each loop below reads one for each sum, and the last of those lies inside `others`.
        let other = unsafe { next.read() };
        next = next.wrapping_add(stride);
        other
    };

    if let Some(factor) = Factor::new(factor) {
        for sum in sums {
            *sum = factor.fma(next_other(), *sum);
        }
    } else {
        for sum in sums {
            *sum = fma_of_unusual_factor(factor, next_other(), *sum);
        }
    }
}
