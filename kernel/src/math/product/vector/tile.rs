//! The dense inner loop: a tile of outputs held in registers while their chains run.

use super::Lanes;
use super::block::{Block, Span, Sums, even_parts};

/// Tiles of one shape: `count` down and across, from the row and column `corner`.
#[derive(Clone, Copy)]
struct Grid {
    corner: [usize; 2],
    count: [usize; 2],
}

/// Computes a whole block, in tiles that fit the registers.
///
/// # Safety
/// The block must be valid, and the rows of its `b` dense.
#[inline(never)]
pub(super) unsafe fn cover<L: Lanes>(lanes: L, block: &Block) {
    let mut widest = L::TILE_VECTORS;
    while L::TILE_ROWS.get(widest).is_some_and(|&most| most >= block.rows) {
        widest += 1;
    }
    let [(wider, width), (narrower, _)] = even_parts(block.cols.div_ceil(L::WIDTH), widest);
    // SAFETY: these strips cover the block's columns.
    unsafe {
        strips(lanes, block, 0, wider, width);
        if narrower > 0 {
            strips(lanes, block, wider * width * L::WIDTH, narrower, width - 1);
        }
    }
}

/// Computes `count` strips from `col` on, each `width` vectors wide.
///
/// # Safety
/// As for [`cover`], and each vector must start inside the block.
#[inline(always)]
unsafe fn strips<L: Lanes>(lanes: L, block: &Block, col: usize, count: usize, width: usize) {
    macro_rules! widths {
        ($($vectors:literal)*) => {
            match width {
                // SAFETY: the caller's promise.
                $($vectors => unsafe { bands::<L, $vectors>(lanes, block, col, count) },)*
                _ => unreachable!("a tile that does not fit the registers"),
            }
        };
    }
    widths!(1 2 3 4 5 6 7 8);
}

/// # Safety
/// As for [`strips`].
#[inline(never)]
unsafe fn bands<L: Lanes, const VECTORS: usize>(lanes: L, block: &Block, col: usize, strips: usize) {
    let [(taller, height), (lower, _)] = even_parts(block.rows, L::TILE_ROWS[VECTORS - 1]);
    // SAFETY: the caller's promise, and these bands cover the block's rows.
    unsafe {
        run::<L, VECTORS>(lanes, block, Grid { corner: [0, col], count: [taller, strips] }, height);
        if lower > 0 {
            let grid = Grid { corner: [taller * height, col], count: [lower, strips] };
            run::<L, VECTORS>(lanes, block, grid, height - 1);
        }
    }
}

/// # Safety
/// As for [`strips`], and the block must hold the grid's rows.
#[inline(always)]
unsafe fn run<L: Lanes, const VECTORS: usize>(lanes: L, block: &Block, grid: Grid, height: usize) {
    macro_rules! heights {
        ($($rows:literal)*) => {
            match height {
                // The constant guards keep what an instruction set never uses out of the binary.
                $($rows if const { $rows <= L::TILE_ROWS[VECTORS - 1] } => lanes.enabled(
                    // SAFETY: the caller's promise.
                    #[inline(always)] move || unsafe { tiles::<L, $rows, VECTORS>(lanes, block, grid) },
                ),)*
                _ => unreachable!("a tile that does not fit the registers"),
            }
        };
    }
    heights!(1 2 3 4 5 6 7 8);
}

/// # Safety
/// As for [`run`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant index loops unroll into registers")]
unsafe fn tiles<L: Lanes, const ROWS: usize, const VECTORS: usize>(
    lanes: L,
    block: &Block,
    Grid { corner, count }: Grid,
) {
    let Block { a_strides: [a_row, a_term], b_strides: [b_term, _], depth, ahead, .. } = *block;
    for band in 0..count[0] {
        let row = corner[0] + band * ROWS;
        // The bands take turns to fetch the lines of the next panel.
        let ahead = ahead + band % (VECTORS * L::WIDTH).div_ceil(16) * 16;
        for strip in 0..count[1] {
            let col = corner[1] + strip * VECTORS * L::WIDTH;
            let span = Span::<L, VECTORS>::new(lanes, block.cols, col);
            // SAFETY: each access is to a row and a term of the block, and a column that the span keeps inside it.
            unsafe {
                let mut sums: Sums<L, ROWS, VECTORS> = block.begin(lanes, row, span);
                block.prefetch_weights::<L, ROWS, VECTORS>(lanes, [row + ROWS, col]);
                let (mut a, mut b) = (block.a.add(row * a_row), block.b);
                for _ in 0..depth {
                    let mut b_row = [lanes.splat(0.0); VECTORS];
                    for v in 0..VECTORS {
                        b_row[v] = lanes.load(b.add(span.col(v)), span.mask);
                    }
                    lanes.prefetch(b.wrapping_add(col + ahead));
                    for r in 0..ROWS {
                        let factor = lanes.splat(*a.add(r * a_row));
                        for v in 0..VECTORS {
                            sums[r][v] = lanes.fma(factor, b_row[v], sums[r][v]);
                        }
                    }
                    (a, b) = (a.wrapping_add(a_term), b.wrapping_add(b_term));
                }
                block.finish(lanes, row, span, sums);
            }
        }
    }
}
