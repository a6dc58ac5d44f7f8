//! Pools on one sample that has its channels last, a bundle of them at a time.

use core::hint::select_unpredictable;

use super::{Pool, stays};
use crate::layer::Context;
use crate::layer::bundle::{bundle, each_bundle};

/// The channels of a bundle in a halving pool.
const LANES: usize = 8;

pub(super) fn forward(pool: &Pool, cx: &Context, x: &[f32], y: &mut [f32]) {
    let windows = Windows::new(pool, cx);
    if windows.are_halving {
        return halve(windows, cx, x, y);
    }
    each_bundle!(cx.simd, windows.channels, |first, N| {
        windows.each(
            first,
            #[inline(always)]
            |taps, output| {
                let values: [f32; N] =
                    if pool.max { taps.winners(x).0 } else { taps.means(x, pool.divisor(taps.size)) };
                y[output..output + N].copy_from_slice(&values);
            },
        );
    });
}

pub(super) fn input_gradient(pool: &Pool, cx: &Context, x: &[f32], dy: &[f32], dx: &mut [f32]) {
    let windows = Windows::new(pool, cx);
    let with_relu = cx.with_relu;
    let is_all_written = windows.are_halving && dx.len() == dy.len() * pool.window.taps();
    if !is_all_written {
        dx.fill(0.0);
    }
    if windows.are_halving {
        return halving_gradient(windows, cx, x, dy, dx);
    }
    each_bundle!(cx.simd, windows.channels, |first, N| {
        windows.each(
            first,
            #[inline(always)]
            |taps, output| {
                let mut dy = bundle::<N>(dy, output);
                let mut winners = [0; N];
                if pool.max {
                    let best;
                    (best, winners) = taps.winners(x);
                    dy = through_relu(with_relu, best, dy);
                } else {
                    dy.iter_mut().for_each(|dy| *dy /= pool.divisor(taps.size));
                }
                taps.each(
                    #[inline(always)]
                    |tap| {
                        let winner = if pool.max { tap as u32 } else { 0 };
                        let mut sums = bundle::<N>(dx, taps.corner + tap);
                        for lane in 0..N {
                            sums[lane] += select_unpredictable(winners[lane] == winner, dy[lane], 0.0);
                        }
                        dx[taps.corner + tap..][..N].copy_from_slice(&sums);
                    },
                );
            },
        );
    });
}

fn halve(windows: Windows, cx: &Context, x: &[f32], y: &mut [f32]) {
    cx.simd.vectorize_by_eight(
        #[inline(always)]
        || {
            windows.each_halving(
                #[inline(always)]
                |taps, output| y[output..output + LANES].copy_from_slice(&winners_of_four(x, taps).0),
            );
        },
    );
}

/// No two windows share an input, so this writes where the general loop adds.
fn halving_gradient(windows: Windows, cx: &Context, x: &[f32], dy: &[f32], dx: &mut [f32]) {
    let with_relu = cx.with_relu;
    cx.simd.vectorize_by_eight(
        #[inline(always)]
        || {
            windows.each_halving(
                #[inline(always)]
                |taps, output| {
                    let (best, winners) = winners_of_four(x, taps);
                    let dy = through_relu(with_relu, best, bundle(dy, output));
                    // A window of one line has it twice, and no tap wins the second time, so the first is written last.
                    for tap in [3, 2, 1, 0] {
                        let mut shares = [0.0; LANES];
                        for lane in 0..LANES {
                            shares[lane] = select_unpredictable(winners[lane] == tap as u32, dy[lane], 0.0);
                        }
                        dx[taps[tap]..taps[tap] + LANES].copy_from_slice(&shares);
                    }
                },
            );
        },
    );
}

/// The gradient of a ReLU before a max pool, if it is to be taken here. Only a window's winner gets any.
#[inline(always)]
fn through_relu<const N: usize>(with_relu: bool, best: [f32; N], mut dy: [f32; N]) -> [f32; N] {
    if with_relu {
        for lane in 0..N {
            dy[lane] = select_unpredictable(best[lane] <= 0.0, 0.0, dy[lane]);
        }
    }
    dy
}

/// Each channel's first maximum or first NaN, and which of the `taps` it is.
#[inline(always)]
fn winners_of_four(x: &[f32], taps: [usize; 4]) -> ([f32; LANES], [u32; LANES]) {
    let mut best = bundle(x, taps[0]);
    let mut winners = [0; LANES];
    for tap in [1, 2, 3] {
        challenge(&mut best, &mut winners, bundle(x, taps[tap]), tap);
    }
    (best, winners)
}

/// Makes `tap` the winner of each lane where its value beats the best so far.
#[inline(always)]
fn challenge<const N: usize>(best: &mut [f32; N], winners: &mut [u32; N], values: [f32; N], tap: usize) {
    for lane in 0..N {
        let stays = stays(best[lane], values[lane]);
        best[lane] = select_unpredictable(stays, best[lane], values[lane]);
        winners[lane] = select_unpredictable(stays, winners[lane], tap as u32);
    }
}

#[derive(Clone, Copy)]
struct Windows {
    pool: Pool,
    /// Whether they halve a line or a plane, as most models' do, and have enough channels for the fast loop.
    are_halving: bool,
    channels: usize,
    inputs: [usize; 2],
    outputs: [usize; 2],
}

impl Windows {
    fn new(pool: &Pool, cx: &Context) -> Self {
        let channels = cx.input.dim(0);
        Self {
            pool: *pool,
            are_halving: pool.halves() && channels >= LANES,
            channels,
            inputs: pool.window.extent(cx.input),
            outputs: pool.window.extent(cx.output),
        }
    }

    /// From one row of the input to the next.
    #[inline(always)]
    fn pitch(self) -> usize {
        self.inputs[1] * self.channels
    }

    /// Visits, in order, the taps of each window of that channel, and where its output lies.
    #[inline(always)]
    fn each(self, channel: usize, mut visit: impl FnMut(Taps, usize)) {
        let Self { pool, channels, inputs: [height, width], .. } = self;
        let pitch = self.pitch();
        let mut output = channel;
        for row in 0..self.outputs[0] {
            let lines = pool.inputs_of(row, 0, height);
            for col in 0..self.outputs[1] {
                let cols = pool.inputs_of(col, 1, width);
                let corner = lines.start * pitch + cols.start * channels + channel;
                visit(Taps { corner, size: [lines.len(), cols.len()], pitch, channels }, output);
                output += channels;
            }
        }
    }

    /// Visits where each bundle of each halving window has its four taps, and its output.
    #[inline(always)]
    fn each_halving(self, mut visit: impl FnMut([usize; 4], usize)) {
        let down = self.pool.window.kernel[0];
        let below = (down - 1) * self.pitch();
        for row in 0..self.outputs[0] {
            for col in 0..self.outputs[1] {
                let corner = row * down * self.pitch() + 2 * col * self.channels;
                let output = (row * self.outputs[1] + col) * self.channels;
                for nth in 0..self.channels.div_ceil(LANES) {
                    // The last bundle steps back to be whole, and overlaps the one before.
                    let channel = (nth * LANES).min(self.channels - LANES);
                    let left = corner + channel;
                    let right = left + self.channels;
                    visit([left, right, left + below, right + below], output + channel);
                }
            }
        }
    }
}

/// The taps of one window that meet the input.
#[derive(Clone, Copy)]
struct Taps {
    corner: usize,
    size: [usize; 2],
    pitch: usize,
    channels: usize,
}

impl Taps {
    /// Visits each one's distance from the corner.
    #[inline(always)]
    fn each(self, mut visit: impl FnMut(usize)) {
        // One loop, which the compiler leaves as it is. It would unroll two, for windows larger than any real one.
        let mut line = 0;
        let mut along = 0;
        while line < self.size[0] * self.pitch {
            visit(line + along);
            along += self.channels;
            if along == self.size[1] * self.channels {
                line += self.pitch;
                along = 0;
            }
        }
    }

    /// Each channel's first maximum or first NaN, and its tap.
    #[inline(always)]
    fn winners<const N: usize>(self, x: &[f32]) -> ([f32; N], [u32; N]) {
        let mut best = [f32::NEG_INFINITY; N];
        let mut winners = [0; N];
        self.each(
            #[inline(always)]
            |tap| challenge(&mut best, &mut winners, bundle(x, self.corner + tap), tap),
        );
        (best, winners)
    }

    #[inline(always)]
    fn means<const N: usize>(self, x: &[f32], count: f32) -> [f32; N] {
        let mut sums = [0.0; N];
        self.each(
            #[inline(always)]
            |tap| {
                let values = bundle::<N>(x, self.corner + tap);
                (0..N).for_each(|lane| sums[lane] += values[lane]);
            },
        );
        sums.iter_mut().for_each(|sum| *sum /= count);
        sums
    }
}
