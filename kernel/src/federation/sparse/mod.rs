//! Sparse uploads with error feedback (Stich et al., NeurIPS 2018), and their bytes.
//!
//! The indices are in Elias and Fano's code, so an upload's length does not depend on where they fall. The vector is cut
//! into blocks of a power of two. Each element that is sent is a one, its place in its block, and its value. A zero
//! ends each block.

mod packer;
mod selection;
#[cfg(test)]
mod tests;

pub(super) use packer::SparsePacker;
use selection::Selection;

use super::bits::{BitReader, NORM_BITS};
use super::pieces::of_slices;
use crate::math::fpu::Fpu;
use crate::math::{blocks, in_standard_mode, positive_zero};
use crate::{Error, Quantizer, Result};

/// Sends only the largest changes of an update. The server takes the others as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sparsifier {
    count: usize,
    /// 0 sends the weights themselves.
    levels: u32,
    value_bits: u32,
}

/// The magnitudes that a quantised upload's levels stand for. They run from the least change that is sent to the
/// greatest, and a change takes the nearest. They grow with the level's square, since most changes lie near the least.
///
/// The dense quantiser's random rounding would not do. Its error can exceed the change, and would grow as it is fed back.
#[derive(Clone, Copy, Debug)]
struct Ladder {
    low: f32,
    step: f32,
}

impl Ladder {
    fn new(low: f32, high: f32, levels: u32) -> Self {
        Self { low, step: (high - low) / square(levels) }
    }

    /// The level, and below it a bit for a negative change.
    fn code(self, levels: u32, change: f32) -> u32 {
        let steps = (change.abs() - self.low) / self.step;
        // Halfway from l² to (l + 1)² is (l + ½)² + ¼. Near 0, or where all changes are alike, NaN becomes level 0.
        let level = (Fpu::BASELINE.sqrt(steps - 0.25) + 0.5) as u32;
        level.min(levels) << 1 | u32::from(change < 0.0)
    }

    fn decoded(self, theta: f32, code: u32) -> f32 {
        let magnitude = self.low + self.step * square(code >> 1);
        positive_zero(if code & 1 == 1 { theta - magnitude } else { theta + magnitude })
    }
}

fn square(level: u32) -> f32 {
    level as f32 * level as f32
}

impl Sparsifier {
    /// Sends `count` changes, or all of an update that has fewer. Of a `quantizer` it takes only the levels.
    pub const fn new(count: usize, quantizer: Option<Quantizer>) -> Result<Self> {
        if count == 0 {
            return Err(Error::Setting {
                name: "the changes in a sparse upload",
                value: 0.0,
                rule: "at least 1",
            });
        }
        Ok(match quantizer {
            Some(quantizer) => Self { count, levels: quantizer.levels(), value_bits: quantizer.code_bits() },
            None => Self { count, levels: 0, value_bits: u32::BITS },
        })
    }

    /// How many changes it sends.
    pub const fn count(&self) -> usize {
        self.count
    }

    /// The levels that it rounds them to, or 0.
    pub const fn levels(&self) -> u32 {
        self.levels
    }

    /// The bytes of an upload for that many parameters.
    pub const fn packed_len(&self, parameters: usize) -> usize {
        let entries = (self.sent(parameters) as u64).saturating_mul(self.entry_bits(parameters) as u64);
        let ends = parameters.div_ceil(1 << self.place_bits(parameters)) as u64;
        let bytes = entries.saturating_add(ends).saturating_add(self.head_bits() as u64).div_ceil(8);
        if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
    }

    /// Writes the whole upload for the update `model → weights`, as a device does.
    pub fn pack(&self, model: &[f32], weights: &[f32], upload: &mut [u8]) -> Result<()> {
        self.check_lengths(upload, model, weights)?;
        let update = &mut of_slices(model, weights);
        SparsePacker::new(*self, model.len(), update)?.bytes(0, upload, update)
    }

    /// Writes the weights that an upload stands for. If it is refused, `weights` holds nothing of use.
    pub fn unpack(&self, upload: &[u8], model: &[f32], weights: &mut [f32]) -> Result<()> {
        self.check_lengths(upload, model, weights)?;
        let place_bits = self.place_bits(model.len());
        let mut bits = BitReader::new(upload);
        let mut left = self.sent(model.len());
        weights.copy_from_slice(model);
        in_standard_mode(|| {
            let ladder = self.read_ladder(&mut bits)?;
            for mut rest in blocks(model.len(), 1 << place_bits) {
                let first = rest.start;
                while bits.take(1) == 1 {
                    bits.require(left > 0, "it has too many changes")?;
                    left -= 1;
                    let index = first + bits.take(place_bits) as usize;
                    bits.require(rest.contains(&index), "an index is out of order or out of range")?;
                    rest.start = index + 1;
                    let value = bits.take(self.value_bits);
                    bits.require(ladder.is_none() || value >> 1 <= self.levels, "a level is out of range")?;
                    weights[index] = decoded(ladder, model[index], value);
                }
            }
            bits.require(left == 0, "it has too few changes")?;
            bits.finish()
        })
    }

    /// Does a whole turn's part at once: adds the `residual` to `weights`, turns those into what the server decodes,
    /// and leaves what it lacks as the next `residual`. `keys` is scratch of the same length.
    pub fn round_trip(
        &self,
        model: &[f32],
        weights: &mut [f32],
        residual: &mut [f32],
        keys: &mut [u32],
    ) -> Result<()> {
        for len in [weights.len(), residual.len(), keys.len()] {
            Error::check_length("parameters of an update", model.len(), len)?;
        }
        in_standard_mode(|| {
            feed_back(residual, weights);
            let selection = Selection::of_whole(self.sent(model.len()), model, weights, keys);
            let ladder = self.ladder(&selection);
            if ladder.is_some() {
                check_greatest(selection.greatest())?;
            }
            // Nearly all are kept back, and this loop vectorises.
            for (residual, (&w, &theta)) in residual.iter_mut().zip(weights.iter().zip(model)) {
                *residual = kept_back(w, theta);
            }
            for (index, (w, &theta)) in weights.iter_mut().zip(model).enumerate() {
                let before = core::mem::replace(w, theta);
                if selection.has(index, before - theta) {
                    *w = decoded(ladder, theta, self.value(ladder, theta, before));
                    residual[index] = kept_back(before, *w);
                }
            }
            Ok(())
        })
    }

    fn check_lengths(&self, upload: &[u8], model: &[f32], weights: &[f32]) -> Result<()> {
        Error::check_length("parameters of an update", model.len(), weights.len())?;
        Error::check_limit("parameters of an update", crate::MAX_LEN, model.len())?;
        Error::check_length("bytes of a packed upload", self.packed_len(model.len()), upload.len())
    }

    const fn sent(&self, parameters: usize) -> usize {
        if self.count < parameters { self.count } else { parameters }
    }

    /// The bits of a place in a block. A block then holds about one element that is sent, which makes the code shortest.
    const fn place_bits(&self, parameters: usize) -> u32 {
        ((parameters / self.count) | 1).ilog2()
    }

    const fn entry_bits(&self, parameters: usize) -> u32 {
        1 + self.place_bits(parameters) + self.value_bits
    }

    /// A quantised upload starts with the least and the greatest magnitude.
    const fn head_bits(&self) -> u32 {
        if self.levels > 0 { 2 * NORM_BITS } else { 0 }
    }

    fn ladder(&self, selection: &Selection) -> Option<Ladder> {
        (self.levels > 0).then(|| Ladder::new(selection.least(), selection.greatest(), self.levels))
    }

    fn read_ladder(&self, bits: &mut BitReader) -> Result<Option<Ladder>> {
        if self.levels == 0 {
            return Ok(None);
        }
        let low = f32::from_bits(bits.take(NORM_BITS));
        let high = f32::from_bits(bits.take(NORM_BITS));
        check_greatest(high)?;
        bits.require(low.is_sign_positive() && low <= high, "its magnitudes are negative or out of order")?;
        Ok(Some(Ladder::new(low, high, self.levels)))
    }

    /// What is sent for an element.
    fn value(&self, ladder: Option<Ladder>, theta: f32, w: f32) -> u32 {
        ladder.map_or(positive_zero(w).to_bits(), |ladder| ladder.code(self.levels, w - theta))
    }
}

/// The weight that a value stands for.
fn decoded(ladder: Option<Ladder>, theta: f32, value: u32) -> f32 {
    ladder.map_or(f32::from_bits(value), |ladder| ladder.decoded(theta, value))
}

/// Adds what earlier uploads have kept back to the trained weights.
#[inline(always)]
pub(super) fn feed_back(residual: &[f32], weights: &mut [f32]) {
    weights.iter_mut().zip(residual).for_each(|(w, residual)| *w = positive_zero(*w + residual));
}

/// An element of the next residual.
#[inline(always)]
pub(super) fn kept_back(w: f32, decoded: f32) -> f32 {
    positive_zero(w - decoded)
}

fn check_greatest(change: f32) -> Result<()> {
    if change.is_finite() { Ok(()) } else { Err(Error::BadUpdate { index: 0, change }) }
}
