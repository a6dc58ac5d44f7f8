//! What hides one client's update: a bound on its norm, and Gaussian noise (McMahan et al., ICLR 2018).

use super::pieces::{PIECE, each_piece, piece_sum};
use super::upload::{change_weights, update};
use super::{RoundStart, StartVector};
use crate::math::fpu::Fpu;
use crate::math::normal::normal_pair;
use crate::math::sum::RunningSum;
use crate::math::{in_standard_mode, positive_zero};
use crate::{Error, Result, Simd, Trainer};

/// Fills a slice with uniform words.
pub type RandomWords<'a> = dyn FnMut(&mut [u32]) -> Result<()> + 'a;

/// Below this, the squares in a norm would underflow before they reached the bound.
pub const MIN_CLIP: f32 = 1e-12;

/// Takes a clipped update so far inside the bound that no rounding of its norm clips it again.
const MARGIN: f32 = 1.0 - 1.0 / (1 << 19) as f32;

/// The sum of an update's squares, piece by piece.
#[derive(Default)]
struct Squares(RunningSum);

/// What a bound makes of an update.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Within,
    /// Its changes are multiplied by this.
    Shortened(f32),
    NotFinite,
}

impl Squares {
    #[inline(always)]
    fn add(&mut self, model: &[f32], weights: &[f32]) {
        self.0.add(piece_sum(model, weights));
    }

    fn fit(&self, bound: f32) -> Fit {
        match Fpu::BASELINE.sqrt(self.0.total()) {
            norm if !norm.is_finite() => Fit::NotFinite,
            norm if norm > bound => Fit::Shortened(bound / norm * MARGIN),
            _ => Fit::Within,
        }
    }
}

impl Fit {
    /// An update that is not finite is left for the server to reject, unless that would tell what noise is to hide.
    #[inline(always)]
    fn apply(self, is_hidden: bool, model: &[f32], weights: &mut [f32]) {
        match self {
            Self::Shortened(scale) => {
                weights.iter_mut().zip(model).for_each(|(w, &theta)| *w = shortened(theta, *w, scale));
            }
            Self::NotFinite if is_hidden => weights.copy_from_slice(model),
            Self::Within | Self::NotFinite => {}
        }
    }
}

/// `θ + scale·Δ`, rounded toward θ. Rounding to nearest could carry a short update past its bound.
#[inline(always)]
fn shortened(theta: f32, w: f32, scale: f32) -> f32 {
    let change = (w - theta) * scale;
    let nearest = theta + change;
    // Bits count up with the magnitude. No branch here keeps the loop from vectorising.
    let toward_theta = if (nearest > theta) == (nearest > 0.0) { u32::MAX } else { 1 };
    let is_too_far = (nearest - theta).abs() > change.abs();
    let step = if is_too_far && nearest != 0.0 { toward_theta } else { 0 };
    positive_zero(f32::from_bits(nearest.to_bits().wrapping_add(step)))
}

/// Refuses a bound that is out of range.
pub fn check_clip(bound: f32) -> Result<()> {
    if bound.is_finite() && bound >= MIN_CLIP {
        return Ok(());
    }
    Err(Error::Setting {
        name: "the bound on an update's norm",
        value: bound,
        rule: "finite and at least 1e-12",
    })
}

/// Shortens the update `model → weights` to a norm of at most `bound`.
pub fn clip_update(simd: Simd, bound: f32, model: &[f32], weights: &mut [f32]) -> Result<()> {
    clip(simd, bound, false, model, weights)
}

/// What a rule that is [`private`](crate::ClientRule::private) makes of an update that is whole in memory.
pub fn hide_update(
    simd: Simd,
    bound: f32,
    noise: f32,
    model: &[f32],
    weights: &mut [f32],
    random: &mut RandomWords,
) -> Result<()> {
    clip(simd, bound, noise > 0.0, model, weights)?;
    if noise > 0.0 {
        add_noise(simd, noise, bound, model, weights, random)?;
    }
    Ok(())
}

fn clip(simd: Simd, bound: f32, is_hidden: bool, model: &[f32], weights: &mut [f32]) -> Result<()> {
    check_clip(bound)?;
    Error::check_length("parameters of an update", model.len(), weights.len())?;
    in_standard_mode(|| {
        simd.vectorize(
            #[inline(always)]
            |_| {
                let mut squares = Squares::default();
                for (model, weights) in model.chunks(PIECE).zip(weights.chunks(PIECE)) {
                    squares.add(model, weights);
                }
                squares.fit(bound).apply(is_hidden, model, weights);
            },
        );
    });
    Ok(())
}

/// Adds Gaussian noise of deviation `noise·unit` to each change. Every two elements take three words.
pub fn add_noise(
    simd: Simd,
    noise: f32,
    unit: f32,
    model: &[f32],
    weights: &mut [f32],
    random: &mut RandomWords,
) -> Result<()> {
    Error::check_length("parameters of an update", model.len(), weights.len())?;
    in_standard_mode(|| {
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                let deviation = noise * unit;
                for (model, weights) in model.chunks(2).zip(weights.chunks_mut(2)) {
                    let mut words = [0; 3];
                    random(&mut words)?;
                    for ((w, &theta), draw) in weights.iter_mut().zip(model).zip(normal_pair(fpu, words)) {
                        // The noise meets the change first, so that a large θ cannot round one away and keep the other.
                        *w = positive_zero(theta + ((*w - theta) + deviation * draw));
                    }
                }
                Ok(())
            },
        )
    })
}

/// [`hide_update`], in a trainer whose θ lies elsewhere.
#[inline(never)]
pub(super) fn hide_in_pieces(
    bound: f32,
    noise: f32,
    trainer: &mut Trainer,
    start: &mut dyn RoundStart,
) -> Result<()> {
    let fit = fit_in_pieces(bound, trainer, start)?;
    let simd = trainer.simd();
    change_weights(trainer, start, StartVector::Model, &mut |start, model, weights| {
        fit.apply(noise > 0.0, model, weights);
        if noise > 0.0 {
            add_noise(simd, noise, bound, model, weights, &mut |words| start.random(words))?;
        }
        Ok(())
    })
}

#[inline(never)]
fn fit_in_pieces(bound: f32, trainer: &Trainer, start: &mut dyn RoundStart) -> Result<Fit> {
    let mut squares = Squares::default();
    let elements = 0..trainer.shared_len();
    each_piece::<PIECE>(elements, &mut update(trainer, start), |_, model, weights| {
        squares.add(model, weights)
    })?;
    Ok(in_standard_mode(|| squares.fit(bound)))
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{cases, noise};

    fn norm(model: &[f32], weights: &[f32]) -> f64 {
        model.iter().zip(weights).map(|(&theta, &w)| f64::from(w - theta).powi(2)).sum::<f64>().sqrt()
    }

    proptest! {
        #![proptest_config(cases(300))]

        /// The bounds reach far below the spacing of θ's floats.
        #[test]
        fn a_clipped_update_is_within_its_bound_and_stays_as_it_is(
            len in 1..3000_usize,
            model_power in -20..10_i32,
            change_power in -20..30_i32,
            bound_power in -39..10_i32,
        ) {
            let model = Vec::from_iter(noise(1, len).iter().map(|value| value * 2_f32.powi(model_power)));
            let changed = |(theta, change): (&f32, f32)| theta + change * 2_f32.powi(change_power);
            let before = Vec::from_iter(model.iter().zip(noise(2, len)).map(changed));
            let bound = 2_f32.powi(bound_power);
            let mut weights = before.clone();
            clip_update(Simd::best(), bound, &model, &mut weights).unwrap();
            prop_assert!(norm(&model, &weights) <= f64::from(bound) * (1.0 + 1e-6));

            let scale = (f64::from(bound) / norm(&model, &before)).min(1.0);
            for ((&theta, &old), &new) in model.iter().zip(&before).zip(&weights) {
                let expected = f64::from(old - theta) * scale;
                let slack = 4e-6 * expected.abs() + f64::from(theta.abs() * f32::EPSILON);
                prop_assert!((f64::from(new) - f64::from(theta) - expected).abs() <= slack);
            }
            let mut again = weights.clone();
            clip_update(Simd::best(), bound, &model, &mut again).unwrap();
            prop_assert_eq!(again, weights);
        }
    }

    #[test]
    fn under_noise_an_update_that_is_not_finite_looks_like_none() {
        let model = [1.0, -2.0, 3.0];
        // By reference: Rust 1.95's optimiser lets a closure that changes an array argument spoil an equal call's.
        let hidden = |weights: &[f32; 3], noise| {
            let mut weights = *weights;
            let random = &mut |words: &mut [u32]| {
                words.fill(0x1234_5678);
                Ok(())
            };
            hide_update(Simd::best(), 1.0, noise, &model, &mut weights, random).unwrap();
            weights
        };
        assert_ne!(hidden(&model, 0.5), model);
        for bad in [f32::NAN, f32::INFINITY, 1e30] {
            assert_eq!(hidden(&[bad, 0.0, 0.0], 0.5), hidden(&model, 0.5));
            assert_eq!(hidden(&[bad, 0.0, 0.0], 0.0).map(f32::to_bits), [bad, 0.0, 0.0].map(f32::to_bits));
        }
    }
}
