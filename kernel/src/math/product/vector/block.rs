//! A product's operands as raw pointers, and the two ends of every chain.

use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

use super::Lanes;
use crate::math::matrix::Matrix;
use crate::math::product::Descent;

/// `out[rows, cols] = start + a[rows, depth] · b[depth, cols]`.
///
/// It is *valid* if it is not empty, every pointer is good for its size, and `out` overlaps neither `a` nor `b`.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub a: *const f32,
    pub a_strides: [usize; 2],
    pub b: *const f32,
    pub b_strides: [usize; 2],
    /// How far from `b` the part lies that will be needed next, or 0.
    pub ahead: usize,
    /// Where the chains start, and its row stride; else from zero.
    pub start: Option<(*const f32, usize)>,
    pub out: *mut f32,
    pub out_stride: usize,
    /// Whether there are too many weights for them to wait in the first cache.
    pub streams: bool,
    /// If set, `out` holds weights to step, and the pointer their correction, laid out alike.
    pub descent: Option<(Descent, Option<*const f32>)>,
}

/// The sums of one tile, in registers.
pub(super) type Sums<L, const ROWS: usize, const VECTORS: usize> =
    [[<L as crate::math::fpu::Arithmetic>::Value; VECTORS]; ROWS];

/// Runs `$body` for each sum of a tile of `ROWS` and `VECTORS`. The compiler unrolls both loops.
macro_rules! unrolled {
    (|$r:ident, $v:ident| $body:expr) => {
        for $r in 0..ROWS {
            for $v in 0..VECTORS {
                $body;
            }
        }
    };
}
pub(super) use unrolled;

/// Where a tile's vectors lie in a row.
///
/// If the row ends inside the last, that steps back to be whole, and repeats some chains of the one before. It is
/// masked only where no vector comes before it.
#[derive(Clone, Copy)]
pub(super) struct Span<L: Lanes, const VECTORS: usize> {
    first: usize,
    last: usize,
    pub mask: Option<L::Mask>,
}

impl<L: Lanes, const VECTORS: usize> Span<L, VECTORS> {
    /// The vectors from the column `first` on. The last must start inside the `cols` of a row.
    #[inline(always)]
    pub fn new(lanes: L, cols: usize, first: usize) -> Self {
        let last = first + (VECTORS - 1) * L::WIDTH;
        if VECTORS == 1 {
            Self { first, last, mask: Some(lanes.mask(L::WIDTH.min(cols - last))) }
        } else {
            Self { first, last: last.min(cols - L::WIDTH), mask: None }
        }
    }

    #[inline(always)]
    pub fn col(self, vector: usize) -> usize {
        if vector == VECTORS - 1 { self.last } else { self.first + vector * L::WIDTH }
    }
}

impl Block {
    #[inline(always)]
    pub fn new(a: &Matrix, b: &Matrix, out: *mut f32, out_stride: usize) -> Self {
        Self {
            rows: a.rows(),
            cols: b.cols(),
            depth: a.cols(),
            a: a.data().as_ptr(),
            a_strides: a.strides(),
            b: b.data().as_ptr(),
            b_strides: b.strides(),
            ahead: 0,
            streams: false,
            start: None,
            out,
            out_stride,
            descent: None,
        }
    }

    #[inline(always)]
    pub fn has_dense_b(&self) -> bool {
        self.b_strides[1] == 1 || self.cols == 1
    }

    #[inline(always)]
    pub fn rows(&self, rows: Range<usize>) -> Self {
        Self {
            rows: rows.len(),
            a: self.a.wrapping_add(rows.start * self.a_strides[0]),
            ..self.moved(rows.start, 0)
        }
    }

    #[inline(always)]
    pub fn columns(&self, cols: Range<usize>) -> Self {
        Self {
            cols: cols.len(),
            b: self.b.wrapping_add(cols.start * self.b_strides[1]),
            ..self.moved(0, cols.start)
        }
    }

    /// Those terms of the chains, which continue from what the terms before them left in `out`.
    #[inline(always)]
    pub fn terms(&self, terms: Range<usize>) -> Self {
        debug_assert!(self.descent.is_none() || terms.len() == self.depth);
        Self {
            depth: terms.len(),
            a: self.a.wrapping_add(terms.start * self.a_strides[1]),
            b: self.b.wrapping_add(terms.start * self.b_strides[0]),
            start: if terms.start == 0 { self.start } else { Some((self.out.cast_const(), self.out_stride)) },
            ..*self
        }
    }

    #[inline(always)]
    fn moved(&self, row: usize, col: usize) -> Self {
        let offset = row * self.out_stride + col;
        Self {
            start: self.start.map(|(start, stride)| (start.wrapping_add(row * stride + col), stride)),
            out: self.out.wrapping_add(offset),
            descent: self.descent.map(|(descent, c)| (descent, c.map(|c| c.wrapping_add(offset)))),
            ..*self
        }
    }

    /// The first value of each chain of the tile that starts in that row.
    ///
    /// # Safety
    /// The block must be valid, and hold the tile.
    #[inline(always)]
    pub unsafe fn begin<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        row: usize,
        span: Span<L, VECTORS>,
    ) -> Sums<L, ROWS, VECTORS> {
        let mut sums = [[lanes.splat(0.0); VECTORS]; ROWS];
        if let Some((start, stride)) = self.start {
            unrolled!(|r, v| {
                // SAFETY: the caller's promise.
                sums[r][v] = unsafe { lanes.load(start.add((row + r) * stride + span.col(v)), span.mask) };
            });
        }
        sums
    }

    /// Stores a tile's sums, or steps its weights along them.
    ///
    /// # Safety
    /// As for [`Self::begin`].
    #[inline(always)]
    pub unsafe fn finish<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        row: usize,
        span: Span<L, VECTORS>,
        mut sums: Sums<L, ROWS, VECTORS>,
    ) {
        let (Self { out, out_stride, .. }, mask) = (*self, span.mask);
        macro_rules! each {
            (|$sum:ident, $at:ident| $body:expr) => {
                unrolled!(|r, v| {
                    let $at = (row + r) * out_stride + span.col(v);
                    let $sum = &mut sums[r][v];
                    $body;
                })
            };
        }
        // SAFETY: the caller's promise. All loads come before any store, since the last two vectors may overlap.
        unsafe {
            match self.descent {
                None => {}
                Some((descent, Some(c))) if descent.weight_decay == 0.0 => each!(|sum, at| {
                    let w = lanes.load(out.add(at), mask);
                    let c = lanes.load(c.add(at), mask);
                    *sum = descent.moved(lanes, w, descent.corrected(lanes, w, *sum, Some(c)));
                    hold_loads_back();
                }),
                // Else each term has a pass of its own, since code for each mix of them is slow to build.
                Some((descent, c)) => {
                    if let Some(c) = c {
                        each!(|sum, at| {
                            let c = lanes.load(c.add(at), mask);
                            *sum = descent.corrected(lanes, lanes.load(out.add(at), mask), *sum, Some(c));
                        });
                        hold_loads_back();
                    }
                    if descent.weight_decay != 0.0 {
                        each!(|sum, at| *sum = descent.decayed(lanes, lanes.load(out.add(at), mask), *sum));
                        hold_loads_back();
                    }
                    each!(|sum, at| *sum = descent.moved(lanes, lanes.load(out.add(at), mask), *sum));
                }
            }
            each!(|sum, at| lanes.store(out.add(at), mask, *sum));
        }
    }

    /// Asks for the weights and corrections of the tile at `[row, col]`, which may lie outside the block.
    #[inline(always)]
    pub fn prefetch_weights<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        [row, col]: [usize; 2],
    ) {
        let (true, Some((_, c))) = (self.streams, self.descent) else { return };
        for r in 0..ROWS {
            for line in 0..(VECTORS * L::WIDTH).div_ceil(16) {
                let at = (row + r) * self.out_stride + col + line * 16;
                lanes.prefetch(self.out.wrapping_add(at));
                lanes.prefetch(c.unwrap_or(self.out).wrapping_add(at));
            }
        }
    }
}

/// Keeps the compiler from loading weights early, or holding them for the next pass. The sums take all the registers.
#[inline(always)]
fn hold_loads_back() {
    compiler_fence(Ordering::SeqCst);
}

/// Cuts `len` into the fewest parts of at most `most`, as even as can be: so many of one size, and then so many
/// of the next smaller. A short last tile would have too few chains in flight to keep the multipliers busy.
#[inline(always)]
pub(super) fn even_parts(len: usize, most: usize) -> [(usize, usize); 2] {
    if len <= most {
        return [(1, len), (0, 0)];
    }
    // Counting down takes a step or two, and a second division would take as long as a small tile.
    let (parts, mut size) = (len.div_ceil(most), most);
    while (size - 1) * parts >= len {
        size -= 1;
    }
    let shorter = parts * size - len;
    [(parts - shorter, size), (shorter, size - 1)]
}

/// The columns of even strips of at most so many vectors. Only the last ends in a partial vector.
#[inline(always)]
pub(super) fn column_strips<L: Lanes>(cols: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let [(longer, size), (shorter, _)] = even_parts(cols.div_ceil(L::WIDTH), most);
    let start = move |strip: usize| cols.min((strip * size - strip.saturating_sub(longer)) * L::WIDTH);
    (0..longer + shorter).map(move |strip| start(strip)..start(strip + 1))
}
