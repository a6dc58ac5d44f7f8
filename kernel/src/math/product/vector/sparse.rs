//! The inner loop for an `a` that is largely zeros, as dark pixels, ReLUs and max pools leave it.
//!
//! It takes one row at a time, and skips each term whose factor is zero. While `b` is finite, such a term
//! leaves its chains as they were, so the bits are those of the dense loop.

use super::block::{Block, Span, Sums, column_strips};
use super::{Lanes, MAX_WIDTH, Panel, tile};
use crate::math::blocks;

/// A row's terms are the bits of one word.
const MAX_DEPTH: usize = u64::BITS as usize;
const MIN_VECTORS: usize = 3;
/// Fewer rows would not repay the copy of `b`.
pub(super) const MIN_ROWS: usize = 16;
pub(super) const SAMPLES: usize = 32;

/// Guesses from a sample of `a` whether skipping zeros is faster. A wrong guess costs only time.
///
/// # Safety
/// The block must be valid.
#[inline(always)]
pub(super) unsafe fn pays<L: Lanes>(block: &Block) -> bool {
    let vectors = block.cols.div_ceil(L::WIDTH).min(L::SPARSE_VECTORS);
    if vectors < MIN_VECTORS || block.rows < MIN_ROWS || block.descent.is_some() && block.depth > MAX_DEPTH {
        return false;
    }
    // In the time of one vector multiplication. Fewer than eight sums wait for each other.
    let depth = block.depth.min(MAX_DEPTH);
    let (dense, each_term, each_row) = (depth * vectors, (vectors + 1).max(8), 90);
    // Each multiplication here loads an operand, and a cache cannot deliver whole lines that fast.
    let each_term = if L::WIDTH == MAX_WIDTH { each_term * 3 / 2 } else { each_term };
    // SAFETY: the caller's promise.
    dense > 2 * each_row && each_row + depth * each_term * unsafe { nonzero_samples(block) } / SAMPLES < dense
}

/// # Safety
/// The block must be valid.
#[inline(never)]
pub(super) unsafe fn nonzero_samples(block: &Block) -> usize {
    // Steps of irrational fractions spread evenly over both axes.
    let place = |sample: u32, step: u32, len: usize| {
        ((u64::from(sample.wrapping_mul(step)) * len as u64) >> 32) as usize
    };
    let is_nonzero = |&sample: &u32| {
        let (row, term) = (place(sample, 0xC13F_A9A9, block.rows), place(sample, 0x91E1_0DA5, block.depth));
        // SAFETY: both are below their lengths.
        unsafe { *block.a.add(row * block.a_strides[0] + term * block.a_strides[1]) != 0.0 }
    };
    (0..SAMPLES as u32).filter(is_nonzero).count()
}

/// # Safety
/// The block must be valid, and [`pays`] must have accepted it.
#[inline(never)]
pub(super) unsafe fn run<L: Lanes>(lanes: L, whole: &Block) {
    let (mut for_a, mut for_b) = (Panel::new(), Panel::new());
    // The panel takes whole chains, or as much of them as a row's word of terms does.
    let deepest = whole.depth.min(MAX_DEPTH);
    let widest = L::SPARSE_VECTORS.min(Panel::LEN / deepest / L::WIDTH);
    for terms in blocks(whole.depth, deepest) {
        for cols in column_strips::<L>(whole.cols, widest) {
            // SAFETY: parts of a valid block are valid, and the panels outlive their uses.
            unsafe {
                let part = for_b.take_b(lanes, &whole.columns(cols).terms(terms.clone()));
                if part.b_strides[0] < MIN_VECTORS * L::WIDTH || !is_finite(lanes, &part) {
                    tile::cover(lanes, &part);
                } else if part.a_strides[1] == 1 {
                    rows(lanes, &part);
                } else {
                    blocks(part.rows, 16)
                        .for_each(|band| rows(lanes, &for_a.take_a(lanes, &part.rows(band))));
                }
            }
        }
    }
}

/// # Safety
/// The block's `b` must lie in a panel.
#[inline(always)]
pub(super) unsafe fn is_finite<L: Lanes>(lanes: L, block: &Block) -> bool {
    let mut suspects = 0;
    lanes.enabled(
        #[inline(always)]
        || {
            for at in (0..block.depth * block.b_strides[0]).step_by(L::WIDTH) {
                // SAFETY: a panel's rows are whole vectors, one after another.
                let value = unsafe { lanes.load(block.b.add(at), None) };
                suspects |= lanes.nonzero(lanes.sub(value, value));
            }
        },
    );
    suspects == 0
}

/// # Safety
/// The block must be valid, with dense rows of `a` and its `b` in a panel.
#[inline(never)]
unsafe fn rows<L: Lanes>(lanes: L, block: &Block) {
    macro_rules! widths {
        ($($vectors:literal)*) => {
            match block.b_strides[0] / L::WIDTH {
                $($vectors if const { $vectors <= L::SPARSE_VECTORS } => lanes.enabled(
                    // SAFETY: the caller's promise.
                    #[inline(always)] move || unsafe { rows_of::<L, $vectors>(lanes, block) },
                ),)*
                _ => unreachable!("a row that does not fit the registers"),
            }
        };
    }
    widths!(3 4 5 6 7 8 9 10 11 12 13);
}

/// # Safety
/// As for [`rows`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant index loops unroll into registers")]
unsafe fn rows_of<L: Lanes, const VECTORS: usize>(lanes: L, block: &Block) {
    let span = Span::<L, VECTORS>::new(lanes, block.cols, 0);
    // SAFETY: the span keeps each access inside the block, and a set bit is a term below its depth.
    unsafe {
        let mut next = nonzero_terms(lanes, block, 0);
        for row in 0..block.rows {
            // A row ahead, so that the end of its loop is known long before it is reached.
            let mut terms =
                core::mem::replace(&mut next, nonzero_terms(lanes, block, (row + 1).min(block.rows - 1)));
            let mut sums: Sums<L, 1, VECTORS> = block.begin(lanes, row, span);
            block.prefetch_weights::<L, 1, VECTORS>(lanes, [row + 4, 0]);
            let a = block.a.add(row * block.a_strides[0]);
            while terms != 0 {
                let term = terms.trailing_zeros() as usize;
                let (factor, b) = (lanes.splat(*a.add(term)), block.b.add(term * VECTORS * L::WIDTH));
                for v in 0..VECTORS {
                    sums[0][v] = lanes.fma(factor, lanes.load(b.add(span.col(v)), None), sums[0][v]);
                }
                terms &= terms - 1;
            }
            block.finish(lanes, row, span, sums);
        }
    }
}

/// # Safety
/// As for [`rows`], and the block must have that row.
#[inline(always)]
unsafe fn nonzero_terms<L: Lanes>(lanes: L, block: &Block, row: usize) -> u64 {
    // SAFETY: the caller's promise.
    nonzero_bits(lanes, unsafe {
        core::slice::from_raw_parts(block.a.add(row * block.a_strides[0]), block.depth)
    })
}

/// A bit for each of up to 64 values, set unless it is zero.
#[inline(always)]
pub(super) fn nonzero_bits<L: Lanes>(lanes: L, values: &[f32]) -> u64 {
    let Some(last) = values.len().checked_sub(1) else { return 0 };
    let (first, mut at) = (values.as_ptr(), last / L::WIDTH * L::WIDTH);
    // SAFETY: the mask stops the last vector at the end of the slice.
    unsafe {
        let mut bits =
            u64::from(lanes.nonzero(lanes.load(first.add(at), Some(lanes.mask(values.len() - at)))));
        while at > 0 {
            at -= L::WIDTH;
            bits = bits << L::WIDTH | u64::from(lanes.nonzero(lanes.load(first.add(at), None)));
        }
        bits
    }
}
