//! An update, read a piece at a time, for a device that has θ only in flash.

use core::ops::Range;

use crate::math::sum::sum_pairs;
use crate::math::{blocks, in_standard_mode};
use crate::{Error, Result};

/// The elements that are read at once. A norm adds up its pieces' sums in order, so this is part of the rule.
pub(super) const PIECE: usize = 32;

/// The same where no bit depends on it, and the stack is short. It is even, since noise is drawn in pairs.
pub(super) const SHORT_PIECE: usize = 16;

/// Given an offset, fills its first slice with θ and its second with the trained weights, from that offset on.
pub type ReadUpdate<'a> = dyn FnMut(usize, &mut [f32], &mut [f32]) -> Result<()> + 'a;

/// A [`ReadUpdate`] of two vectors of one length.
pub(super) fn of_slices(
    model: &[f32],
    weights: &[f32],
) -> impl FnMut(usize, &mut [f32], &mut [f32]) -> Result<()> {
    |offset, model_piece, weights_piece| {
        model_piece.copy_from_slice(&model[offset..][..model_piece.len()]);
        weights_piece.copy_from_slice(&weights[offset..][..weights_piece.len()]);
        Ok(())
    }
}

/// `Σ Δ·Δ` over one piece.
#[inline]
pub(super) fn piece_sum(model: &[f32], weights: &[f32]) -> f32 {
    sum_pairs(model, weights, |theta, w| (w - theta) * (w - theta))
}

/// Reads `elements` in pieces of `LEN`, and runs `work` on each in the standard mode.
pub(super) fn each_piece<const LEN: usize>(
    elements: Range<usize>,
    update: &mut ReadUpdate,
    mut work: impl FnMut(usize, &[f32], &[f32]),
) -> Result<()> {
    let (mut model, mut weights) = ([0.0; LEN], [0.0; LEN]);
    for piece in blocks(elements.len(), LEN) {
        let (start, model, weights) =
            (elements.start + piece.start, &mut model[..piece.len()], &mut weights[..piece.len()]);
        update(start, model, weights)?;
        in_standard_mode(|| work(start, model, weights));
    }
    Ok(())
}

/// Refuses `count` elements from `from` on, unless they lie within `len`.
pub(super) fn check_part(from: usize, count: usize, len: usize) -> Result<()> {
    match from.checked_add(count) {
        Some(to) if to <= len => Ok(()),
        to => Err(Error::Boundaries { from, to: to.unwrap_or(usize::MAX), len }),
    }
}
