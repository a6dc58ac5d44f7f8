//! Max and average pooling. A window is read row by row, and windows are visited in the output's order.
//!
//! Padding is never read: a window that reaches into it is cut down to the taps that meet the input.

#[cfg(vectors)]
mod channels_last;
#[cfg(vectors)]
mod halving;
#[cfg(test)]
mod tests;

use core::hint::select_unpredictable;
use core::ops::Range;

use super::window::Window;
use super::{Compute, Context, Footprint};
use crate::error::check;
use crate::math::COMPACT;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::{MAX_LEN, Misfit, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pool {
    pub max: bool,
    pub window: Window,
}

impl Pool {
    /// Whether this is a max pool of 1×2 or 2×2 whose windows tile the input.
    #[cfg(vectors)]
    fn halves(&self) -> bool {
        let Window { kernel, stride, .. } = self.window;
        self.max && stride == kernel && matches!(kernel, [1 | 2, 2]) && !self.window.is_padded()
    }

    pub const fn new(max: bool, window: Window) -> Self {
        Self { max, window: Window { stride: window.kernel, ..window } }
    }

    pub const fn name(&self) -> &'static str {
        match (self.max, self.window.planar) {
            (true, false) => "max_pool1d",
            (true, true) => "max_pool2d",
            (false, false) => "avg_pool1d",
            (false, true) => "avg_pool2d",
        }
    }

    pub const fn footprint(&self, input: &Shape) -> Result<Footprint, Misfit> {
        let output = check!(self.window.output(input, input.dim(0)));
        let Window { kernel: [height, width], padding: [top, left], padding_after: [bottom, right], .. } =
            self.window;
        if top >= height || bottom >= height || left >= width || right >= width {
            return Err(Misfit::Rule("a pool's padding must be less than its kernel"));
        }
        // Most of a window may be padding, so it can be larger than any input.
        if self.window.taps() > MAX_LEN {
            return Err(Misfit::TooLarge);
        }
        Ok(Footprint::without_parameters(output))
    }

    /// The inputs that an output's window meets along an axis of that length.
    #[inline(always)]
    fn inputs_of(&self, output: usize, axis: usize, len: usize) -> Range<usize> {
        let start = output * self.window.stride[axis];
        let padding = self.window.padding[axis];
        start.saturating_sub(padding)..len.min(start + self.window.kernel[axis] - padding)
    }

    /// What an average is divided by, where so many lines and columns of its window meet the input.
    #[inline(always)]
    fn divisor(&self, inside: [usize; 2]) -> f32 {
        let [height, width] = if self.window.count_padding { self.window.kernel } else { inside };
        (height * width) as f32
    }

    /// Calls `visit` with one run of a sample's windows after another.
    #[inline(always)]
    fn each_run(&self, cx: &Context, mut visit: impl FnMut(Run)) {
        let [height, width] = self.window.extent(cx.input);
        let [rows, cols] = self.window.extent(cx.output);
        let across = self.window.stride[1];
        for channel in 0..cx.input.dim(0) {
            for row in 0..rows {
                let lines = self.inputs_of(row, 0, height);
                let output = (channel * rows + row) * cols;
                let input = (channel * height + lines.start) * width;
                let mut col = 0;
                while col < cols {
                    let first = self.inputs_of(col, 1, width);
                    // A run has only windows of one size, so one that is cut down stands alone.
                    let is_alone = COMPACT || first.len() < self.window.kernel[1];
                    let count = if is_alone { 1 } else { LANES.min(width - first.end + 1).div_ceil(across) };
                    let outputs = output + col..output + col + count;
                    let kernel = [lines.len(), first.len()];
                    visit(Run { outputs, corner: input + first.start, across, kernel, width });
                    col += count;
                }
            }
        }
    }
}

/// Whether a window's maximum so far beats a later value. The first NaN beats everything.
#[inline(always)]
fn stays(best: f32, value: f32) -> bool {
    (value <= best) | best.is_nan()
}

/// Windows are taken at this many neighbouring places at once, which vectorises whatever the stride. Those
/// that the stride passes over are not used.
const LANES: usize = if COMPACT { 1 } else { 16 };

/// Neighbouring outputs of one row, and the place in the sample where the first one's window starts.
struct Run {
    outputs: Range<usize>,
    corner: usize,
    across: usize,
    /// The taps of each window that meet the input.
    kernel: [usize; 2],
    width: usize,
}

impl Run {
    /// Visits each tap's distance from a window's start.
    #[inline(always)]
    fn each_tap(&self, mut visit: impl FnMut(usize)) {
        for down in 0..self.kernel[0] {
            for across in 0..self.kernel[1] {
                visit(down * self.width + across);
            }
        }
    }

    /// The lane of the run's `nth` output.
    #[inline(always)]
    fn lane(&self, nth: usize) -> usize {
        (nth * self.across) & (LANES - 1)
    }

    #[inline(always)]
    fn read(&self, x: &[f32], tap: usize) -> [f32; LANES] {
        let rest = &x[self.corner + tap..];
        let mut padded = [0.0; LANES];
        *rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        })
    }

    /// Each window's first maximum or first NaN, and its tap.
    #[inline(always)]
    fn winners(&self, x: &[f32]) -> ([f32; LANES], [u32; LANES]) {
        let (mut best, mut winners) = ([f32::NEG_INFINITY; LANES], [0; LANES]);
        self.each_tap(
            #[inline(always)]
            |tap| {
                let values = self.read(x, tap);
                for lane in 0..LANES {
                    let stays = stays(best[lane], values[lane]);
                    best[lane] = select_unpredictable(stays, best[lane], values[lane]);
                    winners[lane] = select_unpredictable(stays, winners[lane], tap as u32);
                }
            },
        );
        (best, winners)
    }

    #[inline(always)]
    fn means(&self, x: &[f32], count: f32) -> [f32; LANES] {
        let mut sums = [0.0; LANES];
        self.each_tap(
            #[inline(always)]
            |tap| sums.iter_mut().zip(self.read(x, tap)).for_each(|(sum, value)| *sum += value),
        );
        sums.map(|sum| sum / count)
    }
}

impl Compute for Pool {
    fn forward(&self, cx: &mut Context, _parameters: &[f32], x: Matrix, mut y: MatrixMut) {
        for row in 0..x.rows() {
            let (x, y) = (x.row(row), y.row_mut(row));
            #[cfg(vectors)]
            if cx.channels_last {
                channels_last::forward(self, cx, x, y);
                continue;
            } else if let Some(halving) = halving::Halving::of(self, cx) {
                cx.simd.vectorize_by_eight(
                    #[inline(always)]
                    || halving.forward(x, y),
                );
                continue;
            }
            cx.simd.vectorize(
                #[inline(always)]
                |_| {
                    self.each_run(
                        cx,
                        #[inline(always)]
                        |run| {
                            let values = if self.max {
                                run.winners(x).0
                            } else {
                                run.means(x, self.divisor(run.kernel))
                            };
                            for (nth, y) in y[run.outputs.clone()].iter_mut().enumerate().take(LANES) {
                                *y = values[run.lane(nth)];
                            }
                        },
                    );
                },
            );
        }
    }

    fn input_gradient(
        &self,
        cx: &mut Context,
        _parameters: &[f32],
        x: Matrix,
        dy: Matrix,
        mut dx: MatrixMut,
    ) {
        for row in 0..dy.rows() {
            let (x, dy, dx) = (if self.max { x.row(row) } else { &[] }, dy.row(row), dx.row_mut(row));
            #[cfg(vectors)]
            if cx.channels_last {
                channels_last::input_gradient(self, cx, x, dy, dx);
                continue;
            } else if let Some(halving) = halving::Halving::of(self, cx) {
                cx.simd.vectorize_by_eight(
                    #[inline(always)]
                    || halving.input_gradient(x, dy, dx),
                );
                continue;
            }
            dx.fill(0.0);
            cx.simd.vectorize(
                #[inline(always)]
                |_| {
                    self.each_run(
                        cx,
                        #[inline(always)]
                        |run| {
                            let (dx, outputs) =
                                (&mut dx[run.corner..], dy[run.outputs.clone()].iter().enumerate());
                            if self.max {
                                let winners = run.winners(x).1;
                                outputs.for_each(|(nth, dy)| {
                                    dx[run.lane(nth) + winners[run.lane(nth)] as usize] += dy
                                });
                            } else {
                                let count = self.divisor(run.kernel);
                                outputs.for_each(|(nth, dy)| {
                                    run.each_tap(|tap| dx[run.lane(nth) + tap] += dy / count)
                                });
                            }
                        },
                    );
                },
            );
        }
    }
}
