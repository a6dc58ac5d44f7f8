//! FedPAQ's quantiser (Reisizadeh et al., AISTATS 2020), and the bytes of a packed upload.
//!
//! An upload is one stream of bits, the lowest bit of each byte first. Each bucket is the 32 bits of its norm, and
//! then a code for each element: its signed level plus s. Zeros fill the last byte.

mod packer;
mod round_trip;
#[cfg(test)]
mod tests;

pub use packer::Packer;

use super::bits::{BitReader, NORM_BITS};
use super::pieces::of_slices;
use crate::math::{blocks, in_standard_mode, positive_zero};
use crate::{Error, Result, Turn};

/// Rounds each element of an update, at random and without bias, to a multiple of its bucket's norm over `levels`.
///
/// Both sides go on with the weights `θ + Q(Δ)`, so it combines with any algorithm.
///
/// ```
/// use fedkern::{Quantizer, Turn};
///
/// let (quantizer, turn) = (Quantizer::new(5, 512)?, Turn { seed: 0, round: 1, client: 0 });
/// let (theta, w) = ([1.0, 1.0], [4.0, -3.0]);
/// let (mut upload, mut decoded) = ([0; 5], [0.0; 2]);
/// quantizer.pack(turn, &theta, &w, &mut upload)?;
/// quantizer.unpack(&upload, &theta, &mut decoded)?;
/// assert_eq!(decoded, w); // 3 and −4 are whole fifths of their norm.
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantizer {
    levels: u32,
    bucket: usize,
}

impl Quantizer {
    /// The most levels: f32 counts no further.
    pub const MAX_LEVELS: u32 = 1 << 24;

    /// `levels` on each side of zero, and a norm for every `bucket` elements. A bucket of 0 is the whole vector.
    pub const fn new(levels: u32, bucket: usize) -> Result<Self> {
        if levels == 0 || levels > Self::MAX_LEVELS {
            return Err(Error::Setting { name: "levels", value: levels as f32, rule: "from 1 to 2^24" });
        }
        Ok(Self { levels, bucket })
    }

    /// The levels on each side of zero.
    pub const fn levels(&self) -> u32 {
        self.levels
    }

    /// The elements that share a norm, or 0 for all.
    pub const fn bucket(&self) -> usize {
        self.bucket
    }

    /// The bytes of an upload for that many parameters.
    pub const fn packed_len(&self, parameters: usize) -> usize {
        let norms = parameters.div_ceil(self.bucket_len(parameters)) as u64;
        let codes = (parameters as u64).saturating_mul(self.code_bits() as u64);
        let bytes = codes.saturating_add(norms.saturating_mul(NORM_BITS as u64)).div_ceil(8);
        if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
    }

    /// The fewest levels, `⌈√bucket / 2⌉`, at which the error dies away when it feeds back through client state.
    pub const fn stable_levels(&self, parameters: usize) -> u32 {
        let bucket = if self.bucket == 0 { parameters } else { self.bucket };
        (bucket.saturating_sub(1).isqrt() / 2) as u32 + 1
    }

    /// Packs a turn's update in pieces, for a device that has neither θ nor the upload in RAM.
    pub fn packer(&self, turn: Turn, parameters: usize) -> Packer {
        Packer::new(*self, turn, parameters)
    }

    /// Writes the whole upload for the update `model → weights`.
    pub fn pack(&self, turn: Turn, model: &[f32], weights: &[f32], upload: &mut [u8]) -> Result<()> {
        Error::check_length("parameters of an update", model.len(), weights.len())?;
        Error::check_length("bytes of a packed upload", self.packed_len(model.len()), upload.len())?;
        self.packer(turn, model.len()).bytes(0, upload, &mut of_slices(model, weights))
    }

    /// Writes `θ + Q(Δ)` for an upload. If that is refused, `weights` holds nothing of use.
    ///
    /// An update that was not finite is a [`BadUpdate`](Error::BadUpdate), at the start of its bucket.
    pub fn unpack(&self, upload: &[u8], model: &[f32], weights: &mut [f32]) -> Result<()> {
        Error::check_length("parameters of an update", model.len(), weights.len())?;
        Error::check_length("bytes of a packed upload", self.packed_len(model.len()), upload.len())?;
        let mut bits = BitReader::new(upload);
        in_standard_mode(|| {
            for bucket in blocks(model.len(), self.bucket_len(model.len())) {
                let norm = f32::from_bits(bits.take(NORM_BITS));
                if !norm.is_finite() {
                    return Err(Error::BadUpdate { index: bucket.start, change: norm });
                }
                bits.require(norm.is_sign_positive(), "a norm is negative")?;
                let step = self.step(norm);
                for (w, &theta) in weights[bucket.clone()].iter_mut().zip(&model[bucket]) {
                    let code = bits.take(self.code_bits());
                    bits.require(code <= 2 * self.levels, "a level is out of range")?;
                    *w = self.decoded(theta, step, code);
                }
            }
            bits.finish()
        })
    }

    /// The bits of one code, which tells 2s + 1 levels apart.
    pub(super) const fn code_bits(&self) -> u32 {
        u32::BITS - (2 * self.levels).leading_zeros()
    }

    const fn bucket_len(&self, parameters: usize) -> usize {
        match self.bucket {
            bucket if bucket != 0 && bucket < parameters => bucket,
            _ if parameters == 0 => 1,
            _ => parameters,
        }
    }

    /// The worth of one level.
    fn step(&self, norm: f32) -> f32 {
        norm / self.levels as f32
    }

    #[inline(always)]
    fn decoded(&self, theta: f32, step: f32, code: u32) -> f32 {
        positive_zero(theta + step * (code as i32 - self.levels as i32) as f32)
    }
}
