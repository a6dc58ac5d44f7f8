//! `y = (x − μ) / √(σ² + ε) · γ + β` for each channel, where `μ` and `σ²` are fixed.
//!
//! A batch's own statistics would break under federation: each client would normalise by its own skewed rows, and a
//! row's result would depend on how its batch is cut up.

use super::{Compute, Context, Footprint};
use crate::math::blocks;
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::matrix::{Matrix, MatrixMut};
use crate::optim::{Block, Sink};
use crate::{Misfit, Shape, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchNorm {
    pub eps: f32,
}

impl BatchNorm {
    pub const fn footprint(&self, input: &Shape) -> Result<Footprint, Misfit> {
        if !self.eps.is_finite() || self.eps < 0.0 {
            return Err(Misfit::Rule("eps must be finite and not negative"));
        }
        let channels = input.dim(0);
        let weight = Some(Shape::new([channels]));
        Ok(Footprint { output: *input, weight, bias: channels, scratch: Footprint::STEP_SCRATCH })
    }

    fn statistics<'a>(&self, cx: &Context<'a>) -> Statistics<'a> {
        let (means, variances) = cx.statistics.split_at(cx.input.dim(0));
        Statistics { means, variances, eps: self.eps }
    }
}

#[derive(Clone, Copy)]
struct Statistics<'a> {
    means: &'a [f32],
    variances: &'a [f32],
    eps: f32,
}

impl Statistics<'_> {
    fn channels(&self) -> usize {
        self.means.len()
    }

    /// A negative variance gives NaN.
    #[inline(always)]
    fn inverse_deviation(&self, fpu: Fpu, channel: usize) -> f32 {
        1.0 / fpu.sqrt(self.variances[channel] + self.eps)
    }

    /// How far `y` moves with `x`.
    #[inline(always)]
    fn slope(&self, fpu: Fpu, parameters: &[f32], channel: usize) -> f32 {
        parameters[channel] * self.inverse_deviation(fpu, channel)
    }
}

impl Compute for BatchNorm {
    fn forward(&self, cx: &mut Context, parameters: &[f32], x: Matrix, mut y: MatrixMut) {
        let statistics = self.statistics(cx);
        #[cfg(vectors)]
        if channels_last::suits(cx) {
            return channels_last::forward(cx, statistics, parameters, x, y);
        }
        let positions = x.cols() / statistics.channels();
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (channel, plane) in blocks(x.cols(), positions).enumerate() {
                    let mean = statistics.means[channel];
                    let slope = statistics.slope(fpu, parameters, channel);
                    let shift = parameters[statistics.channels() + channel];
                    for row in 0..x.rows() {
                        for (y, x) in y.row_mut(row)[plane.clone()].iter_mut().zip(&x.row(row)[plane.clone()])
                        {
                            *y = fpu.fma(x - mean, slope, shift);
                        }
                    }
                }
            },
        );
    }

    fn input_gradient(
        &self,
        cx: &mut Context,
        parameters: &[f32],
        _x: Matrix,
        dy: Matrix,
        mut dx: MatrixMut,
    ) {
        let statistics = self.statistics(cx);
        #[cfg(vectors)]
        if channels_last::suits(cx) {
            return channels_last::input_gradient(cx, statistics, parameters, dy, dx);
        }
        let positions = dy.cols() / statistics.channels();
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (channel, plane) in blocks(dy.cols(), positions).enumerate() {
                    let slope = statistics.slope(fpu, parameters, channel);
                    for row in 0..dy.rows() {
                        let dy = &dy.row(row)[plane.clone()];
                        for (dx, dy) in dx.row_mut(row)[plane.clone()].iter_mut().zip(dy) {
                            *dx = dy * slope;
                        }
                    }
                }
            },
        );
    }

    fn weight_gradient(&self, cx: &mut Context, x: Matrix, dy: Matrix, mut sink: Sink) {
        let statistics = self.statistics(cx);
        let simd = cx.simd;
        #[cfg(vectors)]
        let continue_chains =
            if channels_last::suits(cx) { channels_last::continue_chains } else { continue_chains };
        for part in blocks(statistics.channels(), sink.room(cx.scratch) / 2) {
            // Row 0 is γ and row 1 is β.
            let block = &Block { first: part.start, size: [2, part.len()], stride: statistics.channels() };
            sink.begin(block, cx.scratch);
            continue_chains(simd, &statistics, part.start, [&x, &dy], &mut sink.chains(block, cx.scratch));
            sink.finish(simd, block, cx.scratch);
        }
    }
}

/// Adds a batch to the gradients of the channels from `first` on.
#[inline(never)]
fn continue_chains(
    simd: Simd,
    statistics: &Statistics,
    first: usize,
    [x, dy]: [&Matrix; 2],
    chains: &mut MatrixMut,
) {
    let positions = x.cols() / statistics.channels();
    simd.vectorize(
        #[inline(always)]
        |fpu| {
            for (chain, channel) in (first..first + chains.cols()).enumerate() {
                let mean = statistics.means[channel];
                let inverse_deviation = statistics.inverse_deviation(fpu, channel);
                let plane = channel * positions..(channel + 1) * positions;
                let mut scale = chains.at(0, chain);
                let mut shift = chains.at(1, chain);
                for row in 0..x.rows() {
                    for (&x, &dy) in x.row(row)[plane.clone()].iter().zip(&dy.row(row)[plane.clone()]) {
                        scale = fpu.fma(dy, (x - mean) * inverse_deviation, scale);
                        shift += dy;
                    }
                }
                chains.set(0, chain, scale);
                chains.set(1, chain, shift);
            }
        },
    );
}

/// The same, a bundle of channels at a time.
#[cfg(vectors)]
mod channels_last {
    use core::array::from_fn;
    use core::ops::Range;

    use super::Statistics;
    use crate::Simd;
    use crate::layer::Context;
    use crate::layer::bundle::{bundle, bundles};
    use crate::layer::room::PANEL;
    use crate::math::blocks;
    use crate::math::fpu::Arithmetic;
    use crate::math::matrix::{Matrix, MatrixMut};

    /// A flat sample is one pixel, so its channels are last too.
    pub fn suits(cx: &Context) -> bool {
        cx.channels_last || cx.simd.has_vectors() && cx.input.len() == cx.input.dim(0)
    }

    /// Cuts a batch into bands of rows that stay in the cache from one bundle to the next.
    fn bands(batch: &Matrix) -> impl Iterator<Item = Range<usize>> + use<> {
        blocks(batch.rows(), PANEL / batch.cols())
    }

    pub fn forward(cx: &Context, statistics: Statistics, parameters: &[f32], x: Matrix, mut y: MatrixMut) {
        let channels = statistics.channels();
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for band in bands(&x) {
                    bundles!([32, 8, 4, 1], channels, |first, N| {
                        let means = bundle::<N>(statistics.means, first);
                        let slopes: [f32; N] =
                            from_fn(|lane| statistics.slope(fpu, parameters, first + lane));
                        let shifts = bundle::<N>(parameters, channels + first);
                        for row in band.clone() {
                            for (y, x) in y
                                .row_mut(row)
                                .chunks_exact_mut(channels)
                                .zip(x.row(row).chunks_exact(channels))
                            {
                                let mut values = bundle::<N>(x, first);
                                for lane in 0..N {
                                    values[lane] =
                                        fpu.fma(values[lane] - means[lane], slopes[lane], shifts[lane]);
                                }
                                y[first..first + N].copy_from_slice(&values);
                            }
                        }
                    });
                }
            },
        );
    }

    pub fn input_gradient(
        cx: &Context,
        statistics: Statistics,
        parameters: &[f32],
        dy: Matrix,
        mut dx: MatrixMut,
    ) {
        let channels = statistics.channels();
        cx.simd.vectorize(
            #[inline(always)]
            |fpu| {
                for band in bands(&dy) {
                    bundles!([32, 8, 4, 1], channels, |first, N| {
                        let slopes: [f32; N] =
                            from_fn(|lane| statistics.slope(fpu, parameters, first + lane));
                        for row in band.clone() {
                            for (dx, dy) in dx
                                .row_mut(row)
                                .chunks_exact_mut(channels)
                                .zip(dy.row(row).chunks_exact(channels))
                            {
                                let mut values = bundle::<N>(dy, first);
                                for lane in 0..N {
                                    values[lane] *= slopes[lane];
                                }
                                dx[first..first + N].copy_from_slice(&values);
                            }
                        }
                    });
                }
            },
        );
    }

    pub fn continue_chains(
        simd: Simd,
        statistics: &Statistics,
        first: usize,
        [x, dy]: [&Matrix; 2],
        chains: &mut MatrixMut,
    ) {
        let channels = statistics.channels();
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for band in bands(x) {
                    bundles!([32, 8, 4, 1], chains.cols(), |chain, N| {
                        let channel = first + chain;
                        let means = bundle::<N>(statistics.means, channel);
                        let inverse_deviations: [f32; N] =
                            from_fn(|lane| statistics.inverse_deviation(fpu, channel + lane));
                        let mut scales = bundle::<N>(chains.row_mut(0), chain);
                        let mut shifts = bundle::<N>(chains.row_mut(1), chain);
                        for row in band.clone() {
                            for (x, dy) in
                                x.row(row).chunks_exact(channels).zip(dy.row(row).chunks_exact(channels))
                            {
                                let x = bundle::<N>(x, channel);
                                let dy = bundle::<N>(dy, channel);
                                for lane in 0..N {
                                    let normalized = (x[lane] - means[lane]) * inverse_deviations[lane];
                                    scales[lane] = fpu.fma(dy[lane], normalized, scales[lane]);
                                    shifts[lane] += dy[lane];
                                }
                            }
                        }
                        chains.row_mut(0)[chain..chain + N].copy_from_slice(&scales);
                        chains.row_mut(1)[chain..chain + N].copy_from_slice(&shifts);
                    });
                }
            },
        );
    }
}
