//! The weights that a server would decode, found in vectors and without the upload's bytes.

#![allow(unsafe_code)]

use core::ops::Range;

use super::Quantizer;
use crate::federation::bits::BAD_NORM;
use crate::federation::pieces::{PIECE, piece_sum};
use crate::math::fpu::Fpu;
use crate::math::philox::philox_words;
use crate::math::random::unit;
use crate::math::sum::{LANES, tree};
use crate::math::{blocks, in_standard_mode};
use crate::{Error, Purpose, Result, Simd, Turn};

/// The elements that are rounded at once. Their draws, norms and steps stay in the first cache.
const WINDOW: usize = 1024;

/// A value for each element of a window, and room for the last vector that is stored to reach past it.
type Spread = Aligned<[f32; WINDOW + LANES]>;

/// Keeps vectors from straddling cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned<T>(T);

impl Quantizer {
    /// Turns `weights` into what [`pack`](Self::pack) and then [`unpack`](Self::unpack) give, or fails as they do.
    #[doc(hidden)] // For the simulator, which sends no bytes.
    pub fn round_trip(&self, simd: Simd, turn: Turn, model: &[f32], weights: &mut [f32]) -> Result<()> {
        Error::check_length("parameters of an update", model.len(), weights.len())?;
        Error::check_limit("parameters of an update", crate::MAX_LEN, model.len())?;
        let key = turn.stream(Purpose::Quantize).key();
        let draws = &mut Aligned([[0; 4]; WINDOW / 4]).0;
        let mut scales = Scales::new(*self, model.len());
        in_standard_mode(|| {
            for window in blocks(model.len(), WINDOW) {
                let first_block = (window.start / 4) as u32;
                philox_words(simd, key, [first_block, 0, 0, 0], &mut draws[..window.len().div_ceil(4)]);
                simd.vectorize(
                    #[inline(always)]
                    |fpu| {
                        scales.cover(fpu, window.clone(), model, weights)?;
                        scales.round(draws.as_flattened(), &model[window.clone()], &mut weights[window]);
                        Ok(())
                    },
                )?;
            }
            Ok(())
        })
    }
}

/// Each element's norm and step, so that one loop rounds a window however its buckets lie.
struct Scales {
    quantizer: Quantizer,
    bucket_len: usize,
    /// Where the latest bucket ends.
    bucket_end: usize,
    /// That bucket's norm.
    norm: f32,
    norms: Spread,
    steps: Spread,
}

impl Scales {
    fn new(quantizer: Quantizer, parameters: usize) -> Self {
        let unset = Aligned([0.0; WINDOW + LANES]);
        let bucket_len = quantizer.bucket_len(parameters);
        Self { quantizer, bucket_len, bucket_end: 0, norm: 0.0, norms: unset, steps: unset }
    }

    /// Moves on to the next window. A bucket's norm is taken where it starts, before any of its weights is rounded.
    #[inline(always)]
    fn cover(&mut self, fpu: Fpu, window: Range<usize>, model: &[f32], weights: &[f32]) -> Result<()> {
        let mut at = window.start;
        while at < window.end {
            if at == self.bucket_end {
                self.bucket_end = model.len().min(at + self.bucket_len);
                self.norm = fpu.sqrt(squares(&model[at..], &weights[at..], self.bucket_end - at));
                if !self.norm.is_finite() {
                    return Err(Error::BadUpdate { index: at, change: f32::from_bits(BAD_NORM) });
                }
            }
            let step = self.quantizer.step(self.norm);
            let end = self.bucket_end.min(window.end);
            // Whole vectors. The next bucket overwrites what reaches too far.
            while at < end {
                self.norms.0[at - window.start..][..LANES].copy_from_slice(&[self.norm; LANES]);
                self.steps.0[at - window.start..][..LANES].copy_from_slice(&[step; LANES]);
                at += LANES;
            }
            at = end;
        }
        Ok(())
    }

    /// Rounds the window's weights.
    #[inline(always)]
    fn round(&self, draws: &[u32], model: &[f32], weights: &mut [f32]) {
        let levels = self.quantizer.levels as f32;
        let scales = self.norms.0.iter().zip(&self.steps.0);
        for (((w, &theta), &draw), (&norm, &step)) in weights.iter_mut().zip(model).zip(draws).zip(scales) {
            let change = *w - theta;
            let share = change.abs() / norm;
            // A norm of 0 makes this 1, which does no harm, as the step is then 0 too.
            let exact = if share < 1.0 { share } else { 1.0 } * levels;
            // A cast that saturates would not vectorise.
            // SAFETY: no magnitude or norm is negative, and NaN became 1. So `exact` is from 0 to 2²⁴.
            let below = unsafe { exact.to_int_unchecked::<i32>() } as f32;
            let level = below + if unit(draw) < exact - below { 1.0 } else { 0.0 };
            // Adding zero turns −0 into +0.
            *w = theta + step * level.copysign(change) + 0.0;
        }
    }
}

/// The square of the norm of the first `len` changes, added up as the packer does.
#[inline(always)]
fn squares(model: &[f32], weights: &[f32], len: usize) -> f32 {
    let mut total = 0.0;
    for (model, weights) in model[..len].as_chunks().0.iter().zip(weights.as_chunks().0) {
        total += piece_squares(model, weights, |_| true);
    }
    let rest = len % PIECE;
    if rest == 0 {
        return total;
    }
    // A short piece takes whole vectors too, unless the model ends before them.
    let start = len - rest;
    match model[start..].first_chunk().zip(weights[start..].first_chunk()) {
        Some((model, weights)) => total + piece_squares(model, weights, |at| (at as f32) < rest as f32),
        None => total + piece_sum(&model[start..len], &weights[start..len]),
    }
}

/// [`piece_sum`] in vectors, of the elements of a piece for which `counts` holds.
#[inline(always)]
fn piece_squares(model: &[f32; PIECE], weights: &[f32; PIECE], counts: impl Fn(usize) -> bool) -> f32 {
    let partial = &mut Aligned([0.0; LANES]).0;
    for (lane, partial) in partial.iter_mut().enumerate() {
        let square = |at: usize| {
            let change = weights[at] - model[at];
            let counted = if counts(at) { change } else { 0.0 };
            counted * counted
        };
        *partial = square(lane) + square(lane + LANES);
    }
    // Seen through, the tree's narrow end would have the compiler use narrow vectors above as well.
    tree(core::hint::black_box(partial))
}
