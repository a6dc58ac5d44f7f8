//! `y = x̂·γ + β`, where `x̂` is `x` normalised over each group of channels of each sample.

use core::ops::Range;

use super::{Compute, Context, Footprint};
use crate::math::blocks;
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::sum::{sum, sum_pairs};
use crate::optim::{Block, Sink};
use crate::{Misfit, Shape, Simd};

/// What a group norm adds to each variance. It is PyTorch's default.
pub const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GroupNorm {
    pub groups: usize,
}

/// One group's statistics. They are cheaper to compute again than to keep.
#[derive(Clone, Copy)]
struct Moments {
    mean: f32,
    inverse_deviation: f32,
}

impl Moments {
    #[inline(always)]
    fn of(fpu: Fpu, x: &[f32]) -> Self {
        let mean = sum(x, |x| x) / x.len() as f32;
        let variance = sum(x, |x| (x - mean) * (x - mean)) / x.len() as f32;
        Self { mean, inverse_deviation: 1.0 / fpu.sqrt(variance + EPSILON) }
    }

    #[inline(always)]
    fn normalized(self, x: f32) -> f32 {
        (x - self.mean) * self.inverse_deviation
    }
}

impl GroupNorm {
    pub const fn footprint(&self, input: &Shape) -> Result<Footprint, Misfit> {
        let channels = input.dim(0);
        if !channels.is_multiple_of(self.groups) {
            return Err(Misfit::Groups { groups: self.groups, channels });
        }
        let weight = Some(Shape::new([channels]));
        Ok(Footprint { output: *input, weight, bias: channels, scratch: Footprint::STEP_SCRATCH })
    }

    /// The number of channels in a group, and of positions in a channel.
    fn sizes(&self, input: &Shape) -> (usize, usize) {
        (input.dim(0) / self.groups, input.len() / input.dim(0))
    }
}

/// Where those channels lie in a sample.
fn span(channels: &Range<usize>, positions: usize) -> Range<usize> {
    channels.start * positions..channels.end * positions
}

impl Compute for GroupNorm {
    fn forward(&self, cx: &mut Context, parameters: &[f32], x: Matrix, mut y: MatrixMut) {
        let (width, positions) = self.sizes(cx.input);
        let (scales, shifts) = parameters.split_at(cx.input.dim(0));
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for row in 0..x.rows() {
                    for channels in blocks(scales.len(), width) {
                        let moments = Moments::of(fpu, &x.row(row)[span(&channels, positions)]);
                        for channel in channels {
                            let at = span(&(channel..channel + 1), positions);
                            for (y, &x) in y.row_mut(row)[at.clone()].iter_mut().zip(&x.row(row)[at]) {
                                *y = fpu.fma(moments.normalized(x), scales[channel], shifts[channel]);
                            }
                        }
                    }
                }
            },
        );
    }

    /// With `g = dy·γ`: `dx = (g − mean(g) − x̂·mean(g·x̂)) / σ`.
    fn input_gradient(&self, cx: &mut Context, parameters: &[f32], x: Matrix, dy: Matrix, mut dx: MatrixMut) {
        let (width, positions) = self.sizes(cx.input);
        let group_len = width * positions;
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for row in 0..x.rows() {
                    let channels = dx.row_mut(row).chunks_mut(positions).zip(dy.row(row).chunks(positions));
                    for ((g, dy), scale) in channels.zip(parameters) {
                        g.iter_mut().zip(dy).for_each(|(g, dy)| *g = dy * scale);
                    }
                    for (g, x) in dx.row_mut(row).chunks_mut(group_len).zip(x.row(row).chunks(group_len)) {
                        let moments = Moments::of(fpu, x);
                        let mean = sum(g, |g| g) / group_len as f32;
                        let slope = sum_pairs(g, x, |g, x| g * moments.normalized(x)) / group_len as f32;
                        for (g, &x) in g.iter_mut().zip(x) {
                            *g =
                                fpu.fma(-slope, moments.normalized(x), *g - mean) * moments.inverse_deviation;
                        }
                    }
                }
            },
        );
    }

    fn weight_gradient(&self, cx: &mut Context, x: Matrix, dy: Matrix, mut sink: Sink) {
        let ((width, positions), count) = (self.sizes(cx.input), cx.input.dim(0));
        for group in 0..self.groups {
            for part in blocks(width, sink.room(cx.scratch) / 2) {
                // Row 0 is γ and row 1 is β.
                let block =
                    &Block { first: group * width + part.start, size: [2, part.len()], stride: count };
                sink.begin(block, cx.scratch);
                let (group, chains) = (
                    span(&(group * width..(group + 1) * width), positions),
                    &mut sink.chains(block, cx.scratch),
                );
                for row in 0..x.rows() {
                    let (x, dy) = (&x.row(row)[group.clone()], &dy.row(row)[group.clone()]);
                    continue_chains(cx.simd, chains, x, dy, span(&part, positions));
                }
                sink.finish(cx.simd, block, cx.scratch);
            }
        }
    }
}

/// Adds one sample to the gradients of the channels that lie in that `part` of a group.
#[inline(never)]
fn continue_chains(simd: Simd, chains: &mut MatrixMut, x: &[f32], dy: &[f32], part: Range<usize>) {
    simd.vectorize(
        #[inline(always)]
        |fpu| {
            let (moments, positions) = (Moments::of(fpu, x), part.len() / chains.cols());
            for (channel, at) in part.step_by(positions).enumerate() {
                let (mut scale, mut shift) = (chains.at(0, channel), chains.at(1, channel));
                for (&x, &dy) in x[at..at + positions].iter().zip(&dy[at..]) {
                    (scale, shift) = (fpu.fma(dy, moments.normalized(x), scale), shift + dy);
                }
                chains.set(0, channel, scale);
                chains.set(1, channel, shift);
            }
        },
    );
}
