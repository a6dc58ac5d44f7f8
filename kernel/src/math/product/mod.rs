//! Matrix products. Each output is one chain of fused multiply-adds in ascending order, so a back end may
//! tile, vectorise, or stop a chain and continue it later, and still end on the same bits.

#[cfg(cortex_m_fpu)]
mod cortex_m;
#[cfg(any(test, integer_fma))]
mod integer;
mod reference;
#[cfg(test)]
mod tests;
#[cfg(vectors)]
mod vector;

#[cfg(cortex_m_fpu)]
pub(crate) use cortex_m::nest;
#[cfg(vectors)]
pub(crate) use vector::{columns, nested, small, windows};

use super::fpu::Arithmetic;
use super::matrix::{Matrix, MatrixMut};
use super::simd::{Level, Simd};

/// Where each output's chain starts.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    Zero,
    /// One value for each column.
    Bias(&'a [f32]),
    /// What the output holds now.
    Continue,
}

/// Plain gradient descent, simple enough to run on a gradient while it is still in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Descent {
    pub rate: f32,
    pub weight_decay: f32,
    /// The `a` of the correction `a·w − c`.
    pub correction_scale: f32,
}

impl Descent {
    /// `g + a·w − c`, or `g` without a `c`.
    #[inline(always)]
    pub(crate) fn corrected<A: Arithmetic>(
        self,
        on: A,
        w: A::Value,
        g: A::Value,
        c: Option<A::Value>,
    ) -> A::Value {
        match c {
            Some(c) => on.sub(on.fma(on.splat(self.correction_scale), w, g), c),
            None => g,
        }
    }

    /// The corrected gradient, plus `weight_decay·w`.
    #[inline(always)]
    pub(crate) fn direction<A: Arithmetic>(
        self,
        on: A,
        w: A::Value,
        g: A::Value,
        c: Option<A::Value>,
    ) -> A::Value {
        let g = self.corrected(on, w, g, c);
        if self.weight_decay == 0.0 { g } else { self.decayed(on, w, g) }
    }

    /// `g + weight_decay·w`.
    #[inline(always)]
    fn decayed<A: Arithmetic>(self, on: A, w: A::Value, g: A::Value) -> A::Value {
        on.fma(on.splat(self.weight_decay), w, g)
    }

    /// `w − rate·direction`.
    #[inline(always)]
    pub(crate) fn moved<A: Arithmetic>(self, on: A, w: A::Value, direction: A::Value) -> A::Value {
        on.fma(on.splat(-self.rate), direction, w)
    }

    /// The weight after one whole step.
    #[inline(always)]
    pub(crate) fn stepped<A: Arithmetic>(
        self,
        on: A,
        w: A::Value,
        g: A::Value,
        c: Option<A::Value>,
    ) -> A::Value {
        self.moved(on, w, self.direction(on, w, g, c))
    }
}

/// Calls the routine of that name in the back end for `simd`.
macro_rules! dispatch {
    ($simd:expr, $routine:ident($($argument:expr),*)) => {
        match $simd.level() {
            #[cfg(integer_fma)]
            Level::Scalar => integer::$routine($($argument),*),
            #[cfg(not(integer_fma))]
            Level::Scalar => reference::$routine($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => vector::$routine(vector::Avx2::of($simd), $($argument),*),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => vector::$routine(vector::Avx512::of($simd), $($argument),*),
            #[cfg(neon)]
            Level::Neon => vector::$routine(vector::Neon, $($argument),*),
            #[cfg(cortex_m_fpu)]
            Level::CortexM => cortex_m::$routine($($argument),*),
        }
    };
}

/// `out[m, n] = start + a[m, k] · b[k, n]`. The rows of `out` are dense; `a` and `b` may have any strides.
#[inline]
pub(crate) fn product(simd: Simd, out: MatrixMut, a: Matrix, b: Matrix, start: Start) {
    assert!(out.size() == [a.rows(), b.cols()] && a.cols() == b.rows() && out.has_dense_rows());
    assert!(!matches!(start, Start::Bias(bias) if bias.len() != out.cols()));
    dispatch!(simd, product(out, a, b, start))
}

/// Steps `weights[m, n]` along the gradient `a[m, k] · b[k, n]`, which is never stored.
///
/// `weights` and the correction `c` are row-major with no gaps, and the rows of `b` are dense.
#[inline]
pub(crate) fn descend(
    simd: Simd,
    weights: &mut [f32],
    c: Option<&[f32]>,
    a: &Matrix,
    b: &Matrix,
    descent: Descent,
) {
    assert!(weights.len() == a.rows() * b.cols() && a.cols() == b.rows() && b.has_dense_rows());
    assert!(c.is_none_or(|c| c.len() == weights.len()));
    dispatch!(simd, descend(weights, c, a, b, descent))
}

/// `to = from`, with any strides on either side.
#[inline]
pub(crate) fn copy(simd: Simd, to: MatrixMut, from: Matrix) {
    assert!(to.size() == from.size());
    dispatch!(simd, copy(to, from))
}

/// Copies as many floats as both have. For some kilobytes the C library takes an instruction that is slow on a Zen 3.
pub fn copy_floats(simd: Simd, to: &mut [f32], from: &[f32]) {
    let len = to.len().min(from.len());
    copy(simd, MatrixMut::dense(to, 1, len), Matrix::dense(from, 1, len));
}
