//! The products on SIMD hosts. An instruction set joins by implementing [`Lanes`].
//!
//! Lanes spread over the columns of the output, never along a chain.

#![allow(unsafe_code)]

mod block;
pub(crate) mod columns;
mod copy;
#[cfg(neon)]
mod neon;
pub(crate) mod nested;
mod panel;
mod shallow;
pub(crate) mod small;
mod sparse;
mod tile;
#[cfg(all(test, target_arch = "x86_64"))]
pub(super) mod wide;
pub(crate) mod windows;
#[cfg(target_arch = "x86_64")]
mod x86;

use block::Block;
pub(super) use copy::copy;
#[cfg(neon)]
pub(super) use neon::Neon;
use panel::Panel;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::{Avx2, Avx512};

use super::{Descent, Start};
use crate::math::fpu::Arithmetic;
use crate::math::matrix::{Matrix, MatrixMut};

/// The widest vector of any instruction set.
const MAX_WIDTH: usize = 16;
/// So many rows fill tiles 4, 6 or 8 high.
const WHOLE_TILES: usize = 24;

/// Runs `$body` with the [`Lanes`] of `$simd`, if it has any.
macro_rules! with_lanes {
    ($simd:expr, |$lanes:ident| $body:expr) => {{
        use $crate::math::simd::Level;
        let simd = $simd;
        match simd.level() {
            Level::Scalar => None,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Some(super::Avx2::of(simd)).map(|$lanes| $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => Some(super::Avx512::of(simd)).map(|$lanes| $body),
            #[cfg(neon)]
            Level::Neon => Some(super::Neon).map(|$lanes| $body),
        }
    }};
}
use with_lanes;

/// A vector instruction set. Holding a value proves that the processor has it.
pub(super) trait Lanes: Arithmetic {
    const WIDTH: usize;
    /// The most rows that fit the registers, for tiles 1, 2, … vectors wide.
    const TILE_ROWS: &[usize];
    /// The width of the best tile, in vectors. Wider ones are for products with few rows.
    const TILE_VECTORS: usize;
    /// The widest single row of sums, in vectors, or 0 if skipping zeros does not pay.
    const SPARSE_VECTORS: usize;
    /// Selects the first few lanes.
    type Mask: Copy;

    /// Runs `body` in a function of its own, built for this instruction set.
    fn enabled(self, body: impl FnOnce());
    /// The first `lanes` lanes, from 1 to `WIDTH`.
    fn mask(self, lanes: usize) -> Self::Mask;
    /// A bit for each lane, set unless it is zero.
    fn nonzero(self, value: Self::Value) -> u32;
    fn add(self, a: Self::Value, b: Self::Value) -> Self::Value;
    /// `x < 0 ? 0 : x`.
    fn relu(self, x: Self::Value) -> Self::Value;
    /// `y ≤ 0 ? 0 : dy`.
    fn relu_gradient(self, y: Self::Value, dy: Self::Value) -> Self::Value;
    /// Transposes the first `WIDTH` vectors.
    fn transpose(self, square: &mut [Self::Value; MAX_WIDTH]);
    /// Hints that an address, valid or not, will be read soon.
    fn prefetch(self, _address: *const f32) {}
    /// Reads the lanes in `mask`, or all. The others are zero.
    ///
    /// # Safety
    /// Those lanes must be readable.
    unsafe fn load(self, from: *const f32, mask: Option<Self::Mask>) -> Self::Value;
    /// Writes the lanes in `mask`, or all.
    ///
    /// # Safety
    /// Those lanes must be writable.
    unsafe fn store(self, to: *mut f32, mask: Option<Self::Mask>, value: Self::Value);
}

pub(super) fn product<L: Lanes>(lanes: L, mut out: MatrixMut, a: Matrix, b: Matrix, start: Start) {
    if a.cols() == 0 || out.rows() == 0 || out.cols() == 0 {
        return super::reference::product(out, a, b, start);
    }
    let (out_stride, out) = (out.strides()[0], out.data_mut().as_mut_ptr());
    let start = match start {
        Start::Zero => None,
        Start::Bias(bias) => Some((bias.as_ptr(), 0)),
        Start::Continue => Some((out.cast_const(), out_stride)),
    };
    let whole = Block { start, ..Block::new(&a, &b, out, out_stride) };
    // SAFETY: the public `product` checked the sizes against each other, and `out` is borrowed mutably.
    unsafe {
        if sparse::pays::<L>(&whole) {
            sparse::run(lanes, &whole);
        } else if whole.has_dense_b() && whole.depth * whole.cols <= Panel::LEN {
            tile::cover(lanes, &whole);
        } else {
            by_panels(lanes, &whole);
        }
    }
}

/// Takes `b` a piece at a time, each small enough to stay in the first cache while every row uses it.
///
/// # Safety
/// `whole` must be valid.
#[inline(never)]
unsafe fn by_panels<L: Lanes>(lanes: L, whole: &Block) {
    let mut panel = Panel::new();
    // Long rows suit the prefetcher, where `b` is read in place.
    let widest = if whole.has_dense_b() { 256 } else { 2 * L::TILE_VECTORS * L::WIDTH };
    let deepest = (Panel::LEN / widest.min(whole.cols.next_multiple_of(L::WIDTH))).min(128) / 8 * 8;
    for terms in crate::math::blocks(whole.depth, deepest) {
        for cols in block::column_strips::<L>(whole.cols, widest / L::WIDTH) {
            let mut part = whole.columns(cols).terms(terms.clone());
            // SAFETY: a part of a valid block is valid, and this one fits the panel.
            unsafe {
                if part.has_dense_b() {
                    part.ahead = deepest * part.b_strides[0];
                } else {
                    part = panel.take_b(lanes, &part);
                }
                tile::cover(lanes, &part);
            }
        }
    }
}

pub(super) fn descend<L: Lanes>(
    lanes: L,
    weights: &mut [f32],
    c: Option<&[f32]>,
    a: &Matrix,
    b: &Matrix,
    descent: Descent,
) {
    if a.cols() == 0 || weights.is_empty() {
        return super::reference::descend(weights, c, a, b, descent);
    }
    let descent = Some((descent, c.map(<[f32]>::as_ptr)));
    let whole = Block {
        descent,
        streams: weights.len() > Panel::LEN,
        ..Block::new(a, b, weights.as_mut_ptr(), b.cols())
    };
    // SAFETY: the public `descend` checked the sizes against each other, and `weights` is borrowed mutably.
    unsafe {
        if shallow::pays::<L>(&whole) {
            shallow::run(lanes, &whole);
        } else if sparse::pays::<L>(&whole) {
            sparse::run(lanes, &whole);
        } else if whole.streams {
            // From the end: the forward pass left that in the cache, and the next will want the start.
            let band = (2 * Panel::LEN / whole.cols).max(1).next_multiple_of(WHOLE_TILES);
            for first in (0..whole.rows).step_by(band).rev() {
                tile::cover(lanes, &whole.rows(first..whole.rows.min(first + band)));
            }
        } else {
            tile::cover(lanes, &whole);
        }
    }
}
