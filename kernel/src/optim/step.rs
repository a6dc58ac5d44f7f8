//! One optimiser step, element by element.

use core::ops::Range;

use super::{Correction, Optimizer, Rule};
use crate::Simd;
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::product::Descent;
use crate::math::{COMPACT, power};

/// Adam's `1 − β`, which f32 holds more exactly than β.
const FIRST_RATE: f32 = 0.1;
const SECOND_RATE: f32 = 0.001;
const EPSILON: f32 = 1e-8;

/// Weights, with what an optimiser keeps for each. A moment that it does not keep is empty.
///
/// The correction's offset ends where the personal weights start.
pub(crate) struct Parameters<'a> {
    pub weights: &'a mut [f32],
    pub offset: Option<&'a [f32]>,
    first: &'a mut [f32],
    second: &'a mut [f32],
}

impl<'a> Parameters<'a> {
    pub fn new(weights: &'a mut [f32], correction: Option<Correction<'a>>, state: &'a mut [f32]) -> Self {
        let (first, rest) = state.split_at_mut(weights.len().min(state.len()));
        let second = rest.get_mut(..weights.len()).unwrap_or_default();
        Self { weights, offset: correction.map(|correction| correction.offset), first, second }
    }

    /// Where the weights from `start` on end that are all corrected, or all not.
    #[inline(always)]
    pub fn run_end(&self, start: usize) -> usize {
        match self.offset {
            Some(offset) if cfg!(feature = "personal") && start < offset.len() => offset.len(),
            _ => self.weights.len(),
        }
    }

    /// The range lies within one such run.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn part(&mut self, range: Range<usize>) -> Parameters<'_> {
        Parameters {
            weights: &mut self.weights[range.clone()],
            offset: self.offset.and_then(|offset| offset.get(range.clone())),
            first: self.first.get_mut(range.clone()).unwrap_or_default(),
            second: self.second.get_mut(range).unwrap_or_default(),
        }
    }
}

/// The constants of one step.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    descent: Descent,
    /// What clipping multiplies the gradient by.
    scale: f32,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Momentum(f32),
    /// `shrink` is AdamW's `lr·weight_decay`, and `root` is `√(1 − β₂ᵗ)`.
    Adam {
        shrink: f32,
        root: f32,
    },
}

impl Step {
    /// Counts the step in `state`, if the optimiser keeps a count.
    pub fn begin(optimizer: &Optimizer, correction: Option<Correction>, state: &mut [f32]) -> Self {
        let &Optimizer { rule, rate, momentum, .. } = optimizer;
        let mut descent = optimizer.descent(correction.map_or(0.0, |correction| correction.scale));
        let kind = match (rule, state.last_mut()) {
            (Rule::Adam | Rule::AdamW, Some(steps)) if cfg!(feature = "adam") => {
                // The count stops at 2²⁴, long after both bias terms have become 1.
                *steps += 1.0;
                // 1 − βᵗ, without the cancellation: the chance of either of two events is a + b − ab.
                let bias = |rate| power(rate, *steps as u32, 0.0, |a, b| a + (b - a * b));
                descent.rate = rate / bias(FIRST_RATE);
                let decoupled =
                    if rule == Rule::AdamW { core::mem::take(&mut descent.weight_decay) } else { 0.0 };
                Kind::Adam { shrink: rate * decoupled, root: Fpu::BASELINE.sqrt(bias(SECOND_RATE)) }
            }
            _ if momentum != 0.0 => Kind::Momentum(momentum),
            _ => Kind::Plain,
        };
        Self { descent, scale: 1.0, kind }
    }

    /// The step as a product can take it in its registers, if it keeps no state.
    pub fn as_descent(&self) -> Option<&Descent> {
        (!cfg!(any(feature = "momentum", feature = "adam")) || matches!(self.kind, Kind::Plain))
            .then_some(&self.descent)
    }

    /// Adds the correction to the gradient ahead of the step, for a norm to see.
    pub(super) fn correct(&self, simd: Simd, weights: &[f32], offset: &[f32], gradient: &mut [f32]) {
        let descent = self.descent;
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for ((g, &w), &c) in gradient.iter_mut().zip(weights).zip(offset) {
                    *g = descent.corrected(fpu, w, *g, Some(c));
                }
            },
        );
    }

    /// Multiplies the gradient by `min(1, scale)`. NaN gets through, so that the update is seen to be bad.
    pub(super) fn scale_gradient(&mut self, scale: f32) {
        self.scale = if scale > 1.0 { 1.0 } else { scale };
    }

    #[inline(never)]
    pub fn apply(&self, simd: Simd, parameters: Parameters, gradient: &[f32]) {
        let Parameters { weights, offset, first, second } = parameters;
        simd.vectorize(
            #[inline(always)]
            |fpu| match offset {
                // One loop for both takes half the flash.
                _ if COMPACT => {
                    let terms = gradient
                        .iter()
                        .enumerate()
                        .map(|(at, &g)| (g, offset.and_then(|c| c.get(at).copied())));
                    self.apply_terms(fpu, weights, first, second, terms);
                }
                Some(offset) => {
                    let terms = gradient.iter().zip(offset).map(|(&g, &c)| (g, Some(c)));
                    self.apply_terms(fpu, weights, first, second, terms);
                }
                None => self.apply_terms(fpu, weights, first, second, gradient.iter().map(|&g| (g, None))),
            },
        );
    }

    #[inline(always)]
    fn apply_terms(
        self,
        fpu: Fpu,
        weights: &mut [f32],
        first: &mut [f32],
        second: &mut [f32],
        terms: impl Iterator<Item = (f32, Option<f32>)>,
    ) {
        let Self { descent, scale, kind } = self;
        let weights = weights.iter_mut().zip(terms);
        match kind {
            Kind::Plain => {
                for (w, (g, c)) in weights {
                    *w = descent.stepped(fpu, *w, g * scale, c);
                }
            }
            Kind::Momentum(_) if !cfg!(feature = "momentum") => {}
            Kind::Momentum(momentum) => {
                for ((w, (g, c)), velocity) in weights.zip(first) {
                    let g = descent.direction(fpu, *w, g * scale, c);
                    *velocity = normal(fpu.fma(momentum, *velocity, g));
                    *w = descent.moved(fpu, *w, *velocity);
                }
            }
            Kind::Adam { .. } if !cfg!(feature = "adam") => {}
            Kind::Adam { shrink, root } => {
                for (((w, (g, c)), m), v) in weights.zip(first).zip(second) {
                    let g = descent.direction(fpu, *w, g * scale, c);
                    *m = normal(fpu.fma(FIRST_RATE, g - *m, *m));
                    *v = normal(fpu.fma(SECOND_RATE, fpu.fma(g, g, -*v), *v));
                    *w = descent.moved(fpu, fpu.fma(-shrink, *w, *w), *m / (fpu.sqrt(*v) / root + EPSILON));
                }
            }
        }
    }
}

/// State that decays would stick at a subnormal value, which is very slow on some processors.
#[inline(always)]
fn normal(state: f32) -> f32 {
    if state.abs() < f32::MIN_POSITIVE { 0.0 } else { state }
}
