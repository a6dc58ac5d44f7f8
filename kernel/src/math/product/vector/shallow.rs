//! The step for a small batch, whose chains are so short that moving the weights costs as much as they do.
//!
//! It skips zeros as [`sparse`] does. But all of `b` fits one panel, so it can take the weights in the order in
//! which they lie, and it reads the few factors of a row where they are.

use super::block::{Block, Span, Sums, even_parts};
use super::{Lanes, Panel, sparse, tile};
use crate::math::blocks;

const MAX_DEPTH: usize = u32::BITS as usize;
/// Fewer sums would wait for each other.
const MIN_VECTORS: usize = 8;
/// The rows whose zeros are looked for at once.
const BAND: usize = 64;

/// Guesses whether this is faster than the tiles.
///
/// # Safety
/// The block must be valid.
#[inline(always)]
pub(super) unsafe fn pays<L: Lanes>(block: &Block) -> bool {
    let vectors = block.cols.div_ceil(L::WIDTH);
    let fits =
        block.a_strides[0] == 1 && block.depth <= MAX_DEPTH && block.depth * vectors * L::WIDTH <= Panel::LEN;
    if !fits || vectors.min(L::SPARSE_VECTORS) < MIN_VECTORS || block.rows < sparse::MIN_ROWS {
        return false;
    }
    // SAFETY: the caller's promise.
    let terms = block.depth * unsafe { sparse::nonzero_samples(block) };
    // A term takes half as long again as in a tile, but a row's ends take less by about one term.
    3 * terms <= (2 * block.depth + 3) * sparse::SAMPLES
}

/// # Safety
/// The block must be valid and have a descent, and [`pays`] must have accepted it.
#[inline(never)]
pub(super) unsafe fn run<L: Lanes>(lanes: L, whole: &Block) {
    let mut panel = Panel::new();
    // SAFETY: the caller's promise, and the panel outlives its uses.
    unsafe {
        let block = &panel.take_b(lanes, whole);
        if !sparse::is_finite(lanes, block) {
            return tile::cover(lanes, block);
        }
        let [(longer, width), _] = even_parts(block.b_strides[0] / L::WIDTH, L::SPARSE_VECTORS);
        macro_rules! widths {
            ($($vectors:literal)*) => {
                match width {
                    $($vectors if const { $vectors <= L::SPARSE_VECTORS } => lanes.enabled(
                        #[inline(always)] move || rows::<L, $vectors, { $vectors - 1 }>(lanes, block, longer),
                    ),)*
                    _ => unreachable!("a strip that does not fit the registers"),
                }
            };
        }
        widths!(7 8 9 10 11 12 13);
    }
}

/// Each row is so many `longer` strips, and then the rest in shorter ones.
///
/// # Safety
/// The block must be valid, with dense columns of `a` and its `b` in a panel, and those strips must cover it.
#[inline(always)]
unsafe fn rows<L: Lanes, const LONG: usize, const SHORT: usize>(lanes: L, block: &Block, longer: usize) {
    let Some(descent) = block.descent else { return };
    let block = Block { start: None, descent: Some(descent), ..*block };
    for band in blocks(block.rows, BAND) {
        // SAFETY: the caller's promise.
        unsafe {
            let nonzero = nonzero_terms(&block.rows(band.clone()));
            for (row, &terms) in band.zip(&nonzero) {
                let (line, mut col) = (block.rows(row..row + 1), 0);
                for _ in 0..longer {
                    strip::<L, LONG>(lanes, &line, terms, col);
                    col += LONG * L::WIDTH;
                }
                while col < block.cols {
                    strip::<L, SHORT>(lanes, &line, terms, col);
                    col += SHORT * L::WIDTH;
                }
            }
        }
    }
}

/// For each row, a bit for each term whose factor is not zero.
///
/// # Safety
/// The block must be valid, with dense columns of `a`.
#[inline(always)]
unsafe fn nonzero_terms(band: &Block) -> [u32; BAND] {
    let mut rows = [0; BAND];
    for term in 0..band.depth {
        // SAFETY: the caller's promise.
        let factors = unsafe { core::slice::from_raw_parts(band.a.add(term * band.a_strides[1]), band.rows) };
        for (terms, &factor) in rows.iter_mut().zip(factors) {
            *terms |= u32::from(factor != 0.0) << term;
        }
    }
    rows
}

/// # Safety
/// As for [`rows`]. The strip's last vector must start inside the line, and `terms` be below the depth.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant index loops unroll into registers")]
unsafe fn strip<L: Lanes, const VECTORS: usize>(lanes: L, line: &Block, mut terms: u32, col: usize) {
    let span = Span::<L, VECTORS>::new(lanes, line.cols, col);
    let mut sums: Sums<L, 1, VECTORS> = [[lanes.splat(0.0); VECTORS]];
    // SAFETY: a panel's rows are whole vectors, and the span keeps the weights inside the line.
    unsafe {
        while terms != 0 {
            let term = terms.trailing_zeros() as usize;
            let factor = lanes.splat(*line.a.add(term * line.a_strides[1]));
            let b = line.b.add(term * line.b_strides[0]);
            for v in 0..VECTORS {
                sums[0][v] = lanes.fma(factor, lanes.load(b.add(span.col(v)), None), sums[0][v]);
            }
            terms &= terms - 1;
        }
        line.finish(lanes, 0, span, sums);
    }
}
