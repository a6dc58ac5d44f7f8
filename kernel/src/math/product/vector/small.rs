//! Products so small that choosing a tile for them would take as long as running it.
//!
//! Each is built into its caller, with one shape of tile and with what follows its chains. Rows are whole vectors.

use super::block::unrolled;
use super::{Lanes, with_lanes};
use crate::math::matrix::Matrix;
use crate::math::product::Descent;
use crate::math::simd::Simd;

/// The columns of a product are a multiple of this, which is one vector or two.
pub(crate) const COLUMNS: usize = 8;

/// Where a product's chains start, and what becomes of them.
#[derive(Clone, Copy)]
pub(crate) enum Ends<'a> {
    /// They start from a bias for each column, if there is one, and pass through a ReLU.
    Relu(Option<&'a [f32]>),
    /// They start from a bias for each row, if there is one.
    RowBias(Option<&'a [f32]>),
    /// They are the gradient of a ReLU with these outputs, and pass back through it.
    ReluGradient(&'a [f32]),
    /// They are the gradient of the weights in `out`, which step along it under this correction.
    Step(Descent, Option<&'a [f32]>),
    /// The same with no weight decay. It is apart, as it then has no branch.
    UndecayedStep(Descent, &'a [f32]),
}

/// `out[rows, cols] = a[rows, depth] · b[depth, cols]`, between those `ends`. `out` and `b` have no gaps, and the
/// level must have vectors.
#[inline(always)]
pub(crate) fn product(simd: Simd, out: &mut [f32], a: Matrix, b: &[f32], cols: usize, ends: Ends) {
    assert!(cols.is_multiple_of(COLUMNS) && out.len() == a.rows() * cols && b.len() == a.cols() * cols);
    assert!(match ends {
        Ends::Relu(bias) => bias.is_none_or(|bias| bias.len() == cols),
        Ends::RowBias(bias) => bias.is_none_or(|bias| bias.len() == a.rows()),
        Ends::ReluGradient(outputs) => outputs.len() == out.len(),
        Ends::Step(_, correction) => correction.is_none_or(|correction| correction.len() == out.len()),
        Ends::UndecayedStep(_, correction) => correction.len() == out.len(),
    });
    let operands = Operands { out: out.as_mut_ptr(), a, b: b.as_ptr(), cols };
    let simd = if cols.is_multiple_of(2 * COLUMNS) { simd } else { simd.for_width(COLUMNS) };
    // Each arm is a function of its own, which knows its ends.
    macro_rules! run {
        ($ends:expr) => {
            with_lanes!(simd, |lanes| lanes.enabled(
                // SAFETY: the sizes were checked above, and the columns are whole vectors of this level.
                #[inline(always)]
                move || unsafe { operands.cover(lanes, $ends) }
            ))
        };
    }
    match ends {
        Ends::Relu(bias) => run!(Ends::Relu(bias)),
        Ends::RowBias(bias) => run!(Ends::RowBias(bias)),
        Ends::ReluGradient(outputs) => run!(Ends::ReluGradient(outputs)),
        Ends::UndecayedStep(descent, correction) => run!(Ends::UndecayedStep(descent, correction)),
        Ends::Step(descent, correction) => run!(Ends::Step(descent, correction)),
    };
}

impl Ends<'_> {
    /// What to store at `out`, which is element `at` of the product, for a vector of sums. That vector must lie inside.
    #[inline(always)]
    unsafe fn finish<L: Lanes>(self, lanes: L, sum: L::Value, out: *const f32, at: usize) -> L::Value {
        // SAFETY: each slice here is as long as the product.
        unsafe {
            match self {
                Self::Relu(_) => lanes.relu(sum),
                Self::RowBias(_) => sum,
                Self::ReluGradient(outputs) => {
                    lanes.relu_gradient(lanes.load(outputs.as_ptr().add(at), None), sum)
                }
                Self::Step(descent, None) => descent.stepped(lanes, lanes.load(out, None), sum, None),
                Self::Step(descent, Some(correction)) => {
                    let correction = lanes.load(correction.as_ptr().add(at), None);
                    descent.stepped(lanes, lanes.load(out, None), sum, Some(correction))
                }
                Self::UndecayedStep(descent, correction) => {
                    let weight = lanes.load(out, None);
                    let correction = lanes.load(correction.as_ptr().add(at), None);
                    descent.moved(lanes, weight, descent.corrected(lanes, weight, sum, Some(correction)))
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    out: *mut f32,
    a: Matrix<'a>,
    b: *const f32,
    cols: usize,
}

// Each function here needs operands and ends of the sizes that `product` checks, in whole vectors of its lanes.
impl Operands<'_> {
    /// Eight sums keep two multipliers busy.
    #[inline(always)]
    unsafe fn cover<L: Lanes>(self, lanes: L, ends: Ends) {
        let mut col = 0;
        // SAFETY: each strip lies inside the columns, and each band inside the rows.
        unsafe {
            while col + 2 * L::WIDTH <= self.cols {
                let row = self.bands::<L, 4, 2>(lanes, ends, 0, col);
                let row = self.bands::<L, 2, 2>(lanes, ends, row, col);
                self.bands::<L, 1, 2>(lanes, ends, row, col);
                col += 2 * L::WIDTH;
            }
            if col < self.cols {
                let row = self.bands::<L, 8, 1>(lanes, ends, 0, col);
                let row = self.bands::<L, 2, 1>(lanes, ends, row, col);
                self.bands::<L, 1, 1>(lanes, ends, row, col);
            }
        }
    }

    /// Runs as many tiles as fit from `row` down, in the strip that starts at `col`. It gives the row after them.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant index loops unroll into registers")]
    unsafe fn bands<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        self,
        lanes: L,
        ends: Ends,
        mut row: usize,
        col: usize,
    ) -> usize {
        let [row_stride, term_stride] = self.a.strides();
        while row + ROWS <= self.a.rows() {
            let mut sums = [[lanes.splat(0.0); VECTORS]; ROWS];
            // SAFETY: the tile lies inside the product, and every operand is as large as that needs.
            unsafe {
                unrolled!(|r, v| match ends {
                    Ends::Relu(Some(bias)) =>
                        sums[r][v] = lanes.load(bias.as_ptr().add(col + v * L::WIDTH), None),
                    Ends::RowBias(Some(bias)) => sums[r][v] = lanes.splat(*bias.as_ptr().add(row + r)),
                    _ => {}
                });
                let mut a = self.a.data().as_ptr().wrapping_add(row * row_stride);
                let mut b = self.b.wrapping_add(col);
                for _ in 0..self.a.cols() {
                    unrolled!(|r, v| {
                        let factor = lanes.splat(*a.add(r * row_stride));
                        sums[r][v] = lanes.fma(factor, lanes.load(b.add(v * L::WIDTH), None), sums[r][v]);
                    });
                    a = a.wrapping_add(term_stride);
                    b = b.wrapping_add(self.cols);
                }
                let corner = row * self.cols + col;
                unrolled!(|r, v| {
                    let at = corner + r * self.cols + v * L::WIDTH;
                    let out = self.out.add(at);
                    lanes.store(out, None, ends.finish(lanes, sums[r][v], out, at));
                });
            }
            row += ROWS;
        }
        row
    }
}
