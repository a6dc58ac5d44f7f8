//! The products on a Cortex-M with an FPU: covers the output with the [`tiles`] that suit the operands' strides.

#![allow(unsafe_code)]

#[macro_use]
mod tiles;
// After `tiles`, whose macros it uses.
pub(crate) mod nest;

use core::ptr::null;

use tiles::{Lines, Operands, Tile};

pub(super) use super::reference::copy;
use super::{Descent, Start, reference};
use crate::math::matrix::{Matrix, MatrixMut};

/// As many as the widest tile has columns.
static ZEROS: [f32; 16] = [0.0; 16];

/// How the rows of `a`, or the columns of `b`, lie.
#[derive(Clone, Copy)]
enum Layout {
    /// At each term, they are neighbours.
    Across,
    /// Each has its terms side by side.
    Along,
    /// Neither, so a tile takes only one.
    Scattered,
}

impl Layout {
    fn of(lines: &Lines) -> Self {
        match (lines.line_bytes, lines.term_bytes) {
            (4, _) => Self::Across,
            (_, 4) => Self::Along,
            _ => Self::Scattered,
        }
    }
}

/// Tiles of one height with their widths, widest first, down to 1.
type Band = &'static [(usize, Tile)];

#[inline(never)]
pub(super) fn product(mut out: MatrixMut, a: Matrix, b: Matrix, start: Start) {
    use {Layout::*, tiles::*};

    if a.cols() == 0 {
        return reference::product(out, a, b, start);
    }
    let (size, stride) = (out.size(), out.strides()[0]);
    let mut operands = operands(out.data_mut(), stride, &a, &b);
    match start {
        Start::Zero => {}
        Start::Bias(bias) => operands.start = bias.as_ptr(),
        Start::Continue => {
            (operands.start, operands.start_row_bytes) = (operands.out, operands.out_row_bytes)
        }
    }
    let layouts = (Layout::of(&operands.a), Layout::of(&operands.b));
    let tall: Band = match layouts {
        (Across, Across) => &[(4, across_by_across), (1, across_by_one)],
        (Along, Across) => &[(4, along_by_across), (1, along_by_one)],
        (Along, Along) => &[(4, along_by_along), (1, along_by_one)],
        // No layer multiplies across by along.
        (Across, Along) | (Scattered, _) | (_, Scattered) => &[],
    };
    let flat: Band = match layouts.1 {
        Across => {
            &[(16, one_by_sixteen), (8, one_by_eight), (4, one_by_across), (2, one_by_two), (1, one_by_one)]
        }
        Along => &[(4, one_by_along), (1, one_by_one)],
        Scattered => &[(1, one_by_one)],
    };
    // SAFETY: `product` checked the sizes against each other, and these tiles take these layouts.
    unsafe { cover(&mut operands, size, tall, flat) }
}

#[inline(never)]
pub(super) fn descend(weights: &mut [f32], c: Option<&[f32]>, a: &Matrix, b: &Matrix, descent: Descent) {
    use tiles::*;

    if a.cols() == 0 || weights.is_empty() {
        return reference::descend(weights, c, a, b, descent);
    }
    let (rows, mut cols) = (a.rows(), b.cols());
    let mut operands = Operands {
        correction: c.map_or(null(), <[f32]>::as_ptr),
        decays: usize::from(descent.weight_decay != 0.0),
        factors: [-descent.rate, descent.correction_scale, descent.weight_decay],
        ..operands(weights, cols, a, b)
    };
    let across = rows == 1 || matches!(Layout::of(&operands.a), Layout::Across);
    if a.cols() == 1 && across {
        while cols > 0 {
            let (width, strip): (usize, Strip) = match cols {
                16.. if operands.decays == 0 => {
                    (16, if c.is_some() { corrected_strip_of_sixteen } else { plain_strip_of_sixteen })
                }
                8.. => (8, strip_of_eight),
                2.. => (2, strip_of_two),
                _ => (1, strip_of_one),
            };
            // SAFETY: `descend` checked the sizes against each other, and the strip lies inside them.
            unsafe { strip(&operands, rows) };
            operands.move_right(width as isize);
            cols -= width;
        }
        return;
    }
    let tall: Band = if across { &[(4, step_across_by_across), (1, step_across_by_one)] } else { &[] };
    // SAFETY: as above, and the rows of `b` are dense.
    unsafe { cover(&mut operands, [rows, cols], tall, &[(4, step_one_by_across), (1, step_one_by_one)]) }
}

/// The top left corner of a product that starts from zero.
#[inline(always)]
fn operands(out: &mut [f32], stride: usize, a: &Matrix, b: &Matrix) -> Operands {
    let lines = |matrix: &Matrix| {
        let [line, term] = matrix.strides();
        Lines { first: matrix.data().as_ptr(), line_bytes: bytes(line), term_bytes: bytes(term) }
    };
    Operands {
        start: ZEROS.as_ptr(),
        start_row_bytes: 0,
        a: lines(a),
        b: lines(&b.transposed()),
        terms: a.cols(),
        out: out.as_mut_ptr(),
        out_row_bytes: bytes(stride),
        correction: null(),
        decays: 0,
        factors: [0.0; 3],
    }
}

/// The stride of an axis of length 1 may be anything, so this wraps.
fn bytes(stride: usize) -> isize {
    stride.wrapping_mul(size_of::<f32>()) as isize
}

/// Runs `tall` tiles, if there are any, over bands of four rows, and `flat` ones over the rest.
///
/// # Safety
/// The operands must be valid for an output of that size, and lie as the tiles expect.
#[inline(always)]
unsafe fn cover(operands: &mut Operands, [mut rows, cols]: [usize; 2], tall: Band, flat: Band) {
    while rows > 0 && cols > 0 {
        let (height, band) = if rows >= 4 && !tall.is_empty() { (4, tall) } else { (1, flat) };
        let mut left = cols;
        for &(width, tile) in band {
            while left >= width {
                // SAFETY: the tile lies inside the output.
                unsafe { tile(operands) };
                operands.move_right(width as isize);
                left -= width;
            }
        }
        rows -= height;
        if rows > 0 {
            operands.move_right(-(cols as isize));
            operands.move_down(height as isize);
        }
    }
}

impl Operands {
    #[inline(never)]
    fn move_right(&mut self, cols: isize) {
        self.b.skip(cols);
        self.out = self.out.wrapping_offset(cols);
        if self.start != ZEROS.as_ptr() {
            self.start = self.start.wrapping_offset(cols);
        }
        if !self.correction.is_null() {
            self.correction = self.correction.wrapping_offset(cols);
        }
    }

    #[inline(never)]
    fn move_down(&mut self, rows: isize) {
        self.a.skip(rows);
        self.out = self.out.wrapping_byte_offset(rows.wrapping_mul(self.out_row_bytes));
        self.start = self.start.wrapping_byte_offset(rows.wrapping_mul(self.start_row_bytes));
        if !self.correction.is_null() {
            self.correction = self.correction.wrapping_byte_offset(rows.wrapping_mul(self.out_row_bytes));
        }
    }
}

impl Lines {
    #[inline(always)]
    fn skip(&mut self, lines: isize) {
        self.first = self.first.wrapping_byte_offset(lines.wrapping_mul(self.line_bytes));
    }
}
